//! A Laya folder: a ModernBERT encoder and a decision head, each with its own settings file.

use std::sync::Arc;

use crate::error::Result;
use crate::source::ModelFiles;
use crate::weights::bounds::{MAX_LAYERS, positive, within};
use crate::weights::safetensors::{self, Config};
use crate::weights::settings::Settings;
use crate::weights::{Catalog, Weight};

pub const HEAD_SETTINGS: &str = "rl_agent_config.json";
const ENCODER_SETTINGS: &str = "encoder/config.json";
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
    pub fn open(files: &ModelFiles) -> Result<Self> {
        Ok(Self {
            encoder: EncoderSettings::read(&Config::open(files, ENCODER_SETTINGS)?)?,
            head: HeadSettings::read(&Config::open(files, HEAD_SETTINGS)?)?,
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
    fn read(file: &Config) -> Result<Self> {
        file.require("model_type", "modernbert")?;
        file.require("hidden_activation", "gelu")?;
        for key in ["attention_bias", "mlp_bias", "norm_bias"] {
            file.require(key, false)?;
        }
        file.require("rope_scaling", ())?;
        let hidden = count(file, "hidden_size", None, MAX_SIZE)?;
        let heads = count(file, "num_attention_heads", None, MAX_SIZE)?;
        if !hidden.is_multiple_of(2 * heads) {
            let expected = format!("heads of an even size that add up to {hidden}");
            return Err(file.unsupported("num_attention_heads", &heads, &expected));
        }
        Ok(Self {
            vocabulary: count(file, "vocab_size", None, MAX_SIZE)?,
            hidden,
            feed_forward: count(file, "intermediate_size", None, MAX_SIZE)?,
            heads,
            epsilon: positive_number(file, "norm_eps", 1e-5)?,
            slides: slides(file)?,
            reach: file.size_or("local_attention", 128)? / 2,
            global_rope_base: rope_base(file, "full_attention", "global_rope_theta", 160_000.0)?,
            sliding_rope_base: rope_base(file, "sliding_attention", "local_rope_theta", 10_000.0)?,
        })
    }
}

fn slides(file: &Config) -> Result<Vec<bool>> {
    let layers = count(file, "num_hidden_layers", None, MAX_LAYERS)?;
    let Some(kinds) = file.get::<Vec<String>>("layer_types")? else {
        let period = count(file, "global_attn_every_n_layers", Some(3), MAX_SIZE)?;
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
            file.unsupported("layer_types", &format_args!("{kinds:?}"), &expected)
        })
}

/// transformers 5 keeps a kind of layer's rotation under `rope_parameters`.
fn rope_base(file: &Config, kind: &str, older_key: &str, default: f32) -> Result<f32> {
    let all = file.object_or_empty("rope_parameters")?;
    let own = all.object_or_empty(kind)?;
    let mut base = positive_number(file, older_key, default)?;
    for parameters in [all, own] {
        parameters.require("rope_type", "default")?;
        base = positive_number(&parameters, "rope_theta", base)?;
    }
    Ok(base)
}

impl HeadSettings {
    fn read(file: &Config) -> Result<Self> {
        file.require("option_layout", "sequential")?;
        let [general, ..] = file.get::<[f32; 3]>("temperature")?.unwrap_or([1.0; 3]);
        let by_options = file.object_or_empty("temperature_by_options")?;
        let mut temperatures = [general; 4];
        for (temperature, options) in temperatures.iter_mut().zip(["2", "3-5", "6-10", "11+"]) {
            let fitted = by_options.number_or(&format!("choice:{options}"), general)?;
            // As Laya's own package does: one published value would turn a toss-up into certainty.
            *temperature = fitted.clamp(0.5, 5.0);
        }
        Ok(Self {
            layers: file.size_or("head_layers", 2)?,
            context_length: count(file, "max_len", Some(512), MAX_SIZE)?,
            question_length: count(file, "head_max_len", Some(192), MAX_SIZE)?,
            temperatures,
        })
    }

    /// What calibration divides the logits of this many options by.
    pub fn temperature(&self, options: usize) -> f32 {
        self.temperatures[[2, 5, 10].partition_point(|&most| most < options)]
    }
}

fn count(file: &Config, key: &str, default: Option<usize>, most: usize) -> Result<usize> {
    let count = default.map_or_else(|| file.size(key), |default| file.size_or(key, default))?;
    within(&file.describe(key), count, most).map(|()| count)
}

fn positive_number(file: &Config, key: &str, default: f32) -> Result<f32> {
    let number = file.number_or(key, default)?;
    positive(&file.describe(key), number).map(|()| number)
}
