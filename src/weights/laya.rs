//! A Laya folder: a ModernBERT encoder and a decision head, each with its own settings file.

use std::sync::Arc;

use super::safetensors::{self, Config};
use super::settings::Settings;
use super::{Catalog, Weight};
use crate::error::{ErrorKind, Result};
use crate::source::{ModelFiles, WeightFiles};

const HEAD_SETTINGS: &str = "rl_agent_config.json";
const ENCODER_SETTINGS: &str = "encoder/config.json";
const MAX_LAYERS: usize = 1024;
const MAX_SIZE: usize = 1 << 24;

/// Opening maps the file and reads its header, but no weights.
#[derive(Clone, Debug)]
pub struct LayaCheckpoint {
    pub encoder: EncoderSettings,
    pub head: HeadSettings,
    pub catalog: Catalog,
}

#[derive(Clone, Debug)]
pub struct EncoderSettings {
    pub vocabulary: usize,
    pub hidden: usize,
    pub feed_forward: usize,
    pub heads: usize,
    pub epsilon: f32,
    /// For each layer, whether it slides.
    pub slides: Vec<bool>,
    /// How many positions a sliding layer sees to either side.
    pub reach: usize,
    pub global_rope_base: f32,
    pub sliding_rope_base: f32,
}

#[derive(Clone, Debug)]
pub struct HeadSettings {
    pub layers: usize,
    /// The most tokens in a sequence.
    pub context_length: usize,
    /// The tokens that the instructions and the options share.
    pub question_length: usize,
    /// For a choice among up to 2, 5, 10 and any number of options.
    temperatures: [f32; 4],
}

impl LayaCheckpoint {
    pub fn is_in(files: &ModelFiles) -> bool {
        matches!(files.weights, WeightFiles::Safetensors(_))
            && files.companion(HEAD_SETTINGS).is_some()
    }

    pub fn open(files: &ModelFiles) -> Result<Self> {
        let file = |name| {
            Ok::<_, crate::error::Error>(File {
                name,
                config: Config::open(&files.required_companion(name)?)?,
            })
        };
        Ok(Self {
            encoder: EncoderSettings::read(&file(ENCODER_SETTINGS)?)?,
            head: HeadSettings::read(&file(HEAD_SETTINGS)?)?,
            catalog: safetensors::open(files.weights.paths())?,
        })
    }

    pub fn matrix(&self, name: &str, shape: [usize; 2]) -> Result<Weight> {
        Ok(self.catalog.weight(name, &shape)?)
    }

    pub fn vector(&self, name: &str, length: usize) -> Result<Arc<[f32]>> {
        Ok(self.catalog.weight(name, &[length])?.to_f32().into())
    }
}

impl EncoderSettings {
    fn read(file: &File) -> Result<Self> {
        file.require("model_type", "modernbert")?;
        file.require("hidden_activation", "gelu")?;
        for key in ["attention_bias", "mlp_bias", "norm_bias"] {
            file.require(key, false)?;
        }
        file.require("rope_scaling", ())?;
        let hidden = file.count("hidden_size", None, MAX_SIZE)?;
        let heads = file.count("num_attention_heads", None, MAX_SIZE)?;
        if !hidden.is_multiple_of(2 * heads) {
            let expected = format!("heads of an even size that add up to {hidden}");
            return Err(file.unsupported("num_attention_heads", heads, &expected));
        }
        Ok(Self {
            vocabulary: file.count("vocab_size", None, MAX_SIZE)?,
            hidden,
            feed_forward: file.count("intermediate_size", None, MAX_SIZE)?,
            heads,
            epsilon: file.number_or("norm_eps", 1e-5)?,
            slides: slides(file)?,
            reach: file.size_or("local_attention", 128)? / 2,
            global_rope_base: rope_base(file, "full_attention", "global_rope_theta", 160_000.0)?,
            sliding_rope_base: rope_base(file, "sliding_attention", "local_rope_theta", 10_000.0)?,
        })
    }
}

fn slides(file: &File) -> Result<Vec<bool>> {
    let layers = file.count("num_hidden_layers", None, MAX_LAYERS)?;
    let Some(kinds) = file.get::<Vec<String>>("layer_types")? else {
        let period = file.count("global_attn_every_n_layers", Some(3), MAX_SIZE)?;
        return Ok((0..layers).map(|layer| layer % period != 0).collect());
    };
    let slides = kinds.iter().map(|kind| match kind.as_str() {
        "full_attention" => Some(false),
        "sliding_attention" => Some(true),
        _ => None,
    });
    let slides: Option<Vec<_>> = slides.collect();
    slides
        .filter(|slides| slides.len() == layers)
        .ok_or_else(|| {
            let expected = format!("{layers} of full_attention and sliding_attention");
            file.unsupported("layer_types", format_args!("{kinds:?}"), &expected)
        })
}

/// transformers 5 keeps a kind of layer's rotation under `rope_parameters`.
fn rope_base(file: &File, kind: &str, older_key: &str, default: f32) -> Result<f32> {
    let all = file.object("rope_parameters")?;
    let own = all.object(kind)?;
    let mut base = file.number_or(older_key, default)?;
    for parameters in [all, own] {
        parameters.require("rope_type", "default")?;
        base = parameters.number_or("rope_theta", base)?;
    }
    Ok(base)
}

impl HeadSettings {
    fn read(file: &File) -> Result<Self> {
        file.require("option_layout", "sequential")?;
        let [general, ..] = file.get::<[f32; 3]>("temperature")?.unwrap_or([1.0; 3]);
        let by_options = file.object("temperature_by_options")?;
        let mut temperatures = [general; 4];
        for (temperature, options) in temperatures.iter_mut().zip(["2", "3-5", "6-10", "11+"]) {
            let fitted = by_options.number_or(&format!("choice:{options}"), general)?;
            // As Laya's own package does: one published value would turn a toss-up into certainty.
            *temperature = fitted.clamp(0.5, 5.0);
        }
        Ok(Self {
            layers: file.size_or("head_layers", 2)?,
            context_length: file.count("max_len", Some(512), MAX_SIZE)?,
            question_length: file.count("head_max_len", Some(192), MAX_SIZE)?,
            temperatures,
        })
    }

    /// What calibration divides the logits of this many options by.
    pub fn temperature(&self, options: usize) -> f32 {
        self.temperatures[[2, 5, 10].partition_point(|&most| most < options)]
    }
}

/// An object of one of the settings files.
struct File {
    name: &'static str,
    config: Config,
}

impl File {
    fn get<T: serde::de::DeserializeOwned>(&self, key: &str) -> Result<Option<T>> {
        self.config.get_as(key, || self.describe(key))
    }

    /// Empty if absent.
    fn object(&self, key: &str) -> Result<Self> {
        Ok(Self {
            name: self.name,
            config: Config(self.get(key)?.unwrap_or_default()),
        })
    }

    /// Refuses any other value of a setting that tenon knows one value of.
    fn require(&self, key: &str, expected: impl Into<serde_json::Value>) -> Result<()> {
        let expected = expected.into();
        match self.config.0.get(key) {
            Some(found) if *found != expected => {
                Err(self.unsupported(key, found, &expected.to_string()))
            }
            _ => Ok(()),
        }
    }

    fn count(&self, key: &str, default: Option<usize>, most: usize) -> Result<usize> {
        let count = default.map_or_else(|| self.size(key), |default| self.size_or(key, default))?;
        if !(1..=most).contains(&count) {
            return Err(self.unsupported(key, count, &format!("1 to {most}")));
        }
        Ok(count)
    }
}

impl Settings for File {
    fn describe(&self, key: &str) -> String {
        format!("`{key}` in {}", self.name)
    }

    fn optional_size(&self, key: &str) -> Result<Option<usize>> {
        self.get(key)
    }

    fn optional_number(&self, key: &str) -> Result<Option<f32>> {
        self.get(key)
    }
}

/// Refuses a Laya folder where a model that generates is needed.
pub(super) fn refuse(files: &ModelFiles) -> Result<()> {
    if LayaCheckpoint::is_in(files) {
        return Err(ErrorKind::NotImplemented.because(format!(
            "{} is a Laya model, which scores options and does not generate; use it with \
             `tenon run --choice`",
            files.path.display()
        )));
    }
    Ok(())
}
