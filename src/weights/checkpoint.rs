//! An opened model: its header, and its tensors under container-independent names.

use std::sync::Arc;

use super::safetensors::{Config, Packer};
use super::{
    Catalog, Container, Header, Name, Part, Tensors, Weight, WeightError, gguf, in_file,
    safetensors,
};
use crate::error::Result;
use crate::source::{ModelFiles, WeightFiles};

/// Opening maps the files and reads their headers, but no weights.
#[derive(Clone, Debug)]
pub struct Checkpoint {
    pub header: Header,
    pub catalog: Catalog,
    /// A folder's `config.json`.
    pub config: Option<Config>,
    packer: Option<Packer>,
    /// What precedes `layers` in a folder's names; models with a vision tower nest theirs.
    prefix: &'static str,
}

const PREFIXES: [&str; 3] = ["model.", "model.language_model.", "language_model.model."];

impl Checkpoint {
    pub fn open(files: &ModelFiles) -> Result<Self> {
        let (header, catalog, config, packer) = match &files.weights {
            WeightFiles::Gguf(splits) => {
                let (metadata, catalog) = gguf::open(splits)?;
                let names = catalog.iter().map(|(name, _)| name);
                let header = gguf::header(&metadata, &catalog)
                    .and_then(|header| gguf::refuse_separate_scales(names).map(|()| header));
                (header, catalog, None, None)
            }
            WeightFiles::Safetensors(shards) => {
                let catalog = safetensors::open(shards)?;
                let config = Config::open(files, "config.json")?;
                let packer = Packer::of(&config, files).map_err(in_file(&files.path))?;
                let header = safetensors::header(&config, packer.map(|packer| packer.quantizer));
                (header, catalog, Some(config), packer)
            }
        };
        let header = header.map_err(in_file(&files.path))?;
        let nests = |prefix: &&str| catalog.contains(&format!("{prefix}embed_tokens.weight"));
        let prefix = PREFIXES.into_iter().find(nests).unwrap_or(PREFIXES[0]);
        Ok(Self {
            header,
            catalog,
            config,
            packer,
            prefix,
        })
    }

    fn is_gguf(&self) -> bool {
        self.header.container == Container::Gguf
    }

    fn in_layer(&self, layer: usize, module: &str) -> String {
        match self.header.container {
            Container::Gguf => format!("blk.{layer}.{module}"),
            Container::Safetensors => format!("{}layers.{layer}.{module}", self.prefix),
        }
    }

    fn module(&self, (layer, part): Name) -> String {
        let (architecture, container) = (self.header.architecture, self.header.container);
        let own_names = architecture.family().folder.names;
        let spelling = match own_names.iter().find(|(it, _)| *it == part) {
            Some((_, own)) if !self.is_gguf() => own,
            _ => part.spelling(container),
        };
        // Where one norm stands between the mixer and the feed-forward, it may be named for either.
        let named_for_mixer = if self.is_gguf() {
            architecture.is_hybrid()
        } else {
            !architecture.family().layer.output_norms
        };
        match part {
            Part::Embedding | Part::HeadNorm | Part::Head if self.is_gguf() => spelling.to_owned(),
            Part::Head if self.prefix.starts_with("language_model.") => {
                format!("language_model.{spelling}")
            }
            Part::Head => spelling.to_owned(),
            Part::Embedding | Part::HeadNorm => format!("{}{spelling}", self.prefix),
            Part::FeedForwardNorm if named_for_mixer => {
                self.in_layer(layer, Part::AfterMixerNorm.spelling(container))
            }
            _ => self.in_layer(layer, spelling),
        }
    }

    /// The tensor that holds a module's numbers: some are stored under the module's own name.
    fn main_tensor(&self, module: &str) -> Option<String> {
        let mut names = [".weight", "", ".qweight"]
            .iter()
            .map(|suffix| format!("{module}{suffix}"));
        names.find(|name| self.catalog.contains(name))
    }

    fn read(&self, module: &str, shape: &[usize]) -> Result<Weight, WeightError> {
        if let Some(packer) = self.packer
            && let Some(packed) = packer.read(&self.catalog, module, shape)?
        {
            return Ok(Weight::Decomposed(packed));
        }
        let name = self
            .main_tensor(module)
            .unwrap_or_else(|| format!("{module}.weight"));
        self.catalog.weight(&name, shape)
    }

    /// Whether norm weights are stored less 1.
    fn has_centred_norms(&self) -> bool {
        // MLX adds the 1 when it converts Qwen3.5, and turns the convolution into [channels, taps, 1].
        let converted = || {
            let module = self.module((0, Part::DeltaConvolution));
            let convolution = self.catalog.get(&format!("{module}.weight"));
            convolution.is_ok_and(|tensor| tensor.shape.last() == Some(&1))
        };
        !self.is_gguf() && self.header.architecture.family().folder.centred_norms && !converted()
    }
}

impl Tensors for Checkpoint {
    fn has(&self, name: Name) -> bool {
        self.main_tensor(&self.module(name)).is_some()
    }

    fn is_fused(&self, part: Part) -> bool {
        self.header.architecture.family().fused.contains(&part)
    }

    fn matrix(&self, name: Name, shape: [usize; 2]) -> Result<Weight, WeightError> {
        self.read(&self.module(name), &shape)
    }

    fn experts(
        &self,
        name: Name,
        count: usize,
        [rows, columns]: [usize; 2],
    ) -> Result<Vec<Weight>, WeightError> {
        let (layer, part) = name;
        let (projection, fused, half) = match part {
            Part::ExpertGate => ("gate_proj", "gate_up_proj", 0),
            Part::ExpertUp => ("up_proj", "gate_up_proj", 1),
            _ => ("down_proj", "down_proj", 0),
        };
        let halves = if part == Part::ExpertDown { 1 } else { 2 };
        let fused = match self.header.container {
            Container::Gguf if halves == 2 => self.in_layer(layer, "ffn_gate_up_exps"),
            Container::Gguf => self.module(name),
            Container::Safetensors => self.in_layer(layer, &format!("mlp.experts.{fused}")),
        };
        let (stack, stride, first) = if self.main_tensor(&fused).is_some() {
            (fused, halves * rows, half * rows)
        } else if self.is_gguf() || self.has(name) {
            (self.module(name), rows, 0)
        } else {
            let module =
                |expert| self.in_layer(layer, &format!("mlp.experts.{expert}.{projection}"));
            return (0..count)
                .map(|expert| self.read(&module(expert), &[rows, columns]))
                .collect();
        };
        let stack = self.read(&stack, &[count, stride, columns])?;
        let starts = (first..).step_by(stride).take(count);
        starts
            .map(|start| stack.rows(start..start + rows))
            .collect()
    }

    fn values(&self, name: Name, shape: &[usize]) -> Result<Arc<[f32]>, WeightError> {
        let (_, part) = name;
        if part == Part::DeltaDecayBias
            && let Some(bias) = self.bias(name, shape[0], false)?
        {
            return Ok(bias);
        }
        let values = self.read(&self.module(name), shape)?.to_f32().into_iter();
        Ok(match part {
            Part::DeltaDecay if !self.is_gguf() => {
                values.map(|logarithm| -logarithm.exp()).collect()
            }
            _ if part.is_norm() && self.has_centred_norms() => {
                values.map(|weight| weight + 1.0).collect()
            }
            _ => values.collect(),
        })
    }

    fn bias(
        &self,
        name: Name,
        length: usize,
        required: bool,
    ) -> Result<Option<Arc<[f32]>>, WeightError> {
        let name = format!("{}.bias", self.module(name));
        let read = || Ok(self.catalog.weight(&name, &[length])?.to_f32().into());
        (required || self.catalog.contains(&name))
            .then(read)
            .transpose()
    }
}
