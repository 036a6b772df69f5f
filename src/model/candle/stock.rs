//! The models of candle-transformers, a row each, and the checkpoints that they compute exactly.

use std::io::Cursor;

use candle_core::quantized::gguf_file::{Content, Value};
use candle_core::{DType, Device, Error, Result, Tensor};
use candle_nn::VarBuilder;
use candle_transformers::models::{
    gemma2, glm4_new, llama, olmo2, phi, quantized_llama, quantized_qwen2, qwen2, qwen3, starcoder2,
};
use serde::de::DeserializeOwned;
use serde_json::json;

use super::variables::Variables;
use super::{Decoder, shortest_window};
use crate::weights::{Architecture, Checkpoint, Container, Description, Header, RopeScaling};

type Loaded = Result<Box<dyn Decoder>>;

#[derive(Clone, Copy)]
pub enum Loader {
    Folder(fn(Settings, VarBuilder) -> Loaded),
    Gguf(fn(Content, &mut Cursor<&[u8]>, &Device) -> Loaded),
}

/// The model for this header, or why candle-transformers has none that is right for it.
pub fn loader(header: &Header, context: usize) -> std::result::Result<Loader, String> {
    use Architecture::*;
    use Container::{Gguf, Safetensors};
    let architecture = header.architecture;
    let loader = match (architecture, header.container) {
        (Llama, Safetensors) => Loader::Folder(load_llama),
        (Qwen2, Safetensors) => Loader::Folder(|config, tensors| {
            boxed(qwen2::ModelForCausalLM::new(&config.parse()?, tensors))
        }),
        (Qwen3, Safetensors) => Loader::Folder(|config, tensors| {
            boxed(qwen3::ModelForCausalLM::new(&config.parse()?, tensors))
        }),
        (Gemma2, Safetensors) => Loader::Folder(|config, tensors| {
            boxed(gemma2::Model::new(false, &config.parse()?, tensors))
        }),
        (Glm4, Safetensors) => Loader::Folder(|config, tensors| {
            boxed(glm4_new::ModelForCausalLM::new(&config.parse()?, tensors))
        }),
        (Olmo2, Safetensors) => {
            Loader::Folder(|config, tensors| boxed(olmo2::Model::new(&config.parse()?, tensors)))
        }
        (Phi2, Safetensors) => {
            Loader::Folder(|config, tensors| boxed(phi::Model::new(&config.parse()?, tensors)))
        }
        (Starcoder2, Safetensors) => Loader::Folder(|config, tensors| {
            boxed(starcoder2::Model::new(&config.parse()?, tensors))
        }),
        (Llama, Gguf) => Loader::Gguf(|content, file, device| {
            boxed(quantized_llama::ModelWeights::from_gguf(
                content, file, device,
            ))
        }),
        (Qwen2, Gguf) => Loader::Gguf(|content, file, device| {
            boxed(quantized_qwen2::ModelWeights::from_gguf(
                content, file, device,
            ))
        }),
        // quantized_qwen3 is left out: when several tokens follow a single one, they miss its key.
        (_, Gguf) => {
            return Err(format!(
                "candle runs {architecture} from a Hugging Face folder, not from GGUF"
            ));
        }
        (_, Safetensors) => return Err(format!("candle lacks the {architecture} architecture")),
    };
    let rotation = &header.rotation;
    let plain_rope = match rotation.scaling {
        RopeScaling::None => rotation.magnitude == 1.0,
        RopeScaling::Llama3 { .. } => architecture == Llama,
        _ => false,
    };
    let gaps = [
        (!plain_rope, "this RoPE scaling"),
        (
            rotation.dimensions != header.head_size && !matches!(architecture, Glm4 | Phi2),
            "partial RoPE",
        ),
        (
            header.heads * header.head_size != header.hidden
                && !matches!(architecture, Qwen3 | Gemma2 | Glm4),
            "heads of this size",
        ),
        (
            !header.tied_embedding && matches!(architecture, Gemma2 | Starcoder2),
            "an output matrix of its own",
        ),
        (
            shortest_window(header).is_some_and(|window| window < context),
            "a sliding window",
        ),
        (
            (architecture, header.container) == (Llama, Gguf)
                && context > quantized_llama::MAX_SEQ_LEN,
            "a context this long",
        ),
    ];
    match gaps.into_iter().find(|(present, _)| *present) {
        Some((_, gap)) => Err(format!(
            "candle's {architecture} model does not support {gap}"
        )),
        None => Ok(loader),
    }
}

/// Among the models that our program can stand in for: candle reads one GGUF file, and only Qwen2's
/// and GLM-4's biases.
pub fn reads_every_tensor(checkpoint: &Checkpoint) -> bool {
    let split = checkpoint
        .gguf_metadata()
        .is_some_and(|metadata| metadata.contains("split.count"));
    let biased = checkpoint
        .catalog
        .iter()
        .any(|(name, _)| name.ends_with(".bias"));
    !split
        && (!biased
            || matches!(
                checkpoint.header.architecture,
                Architecture::Qwen2 | Architecture::Glm4
            ))
}

pub fn load(loader: Loader, checkpoint: &Checkpoint, context: usize, device: &Device) -> Loaded {
    let Checkpoint {
        header, catalog, ..
    } = checkpoint;
    match (loader, &checkpoint.description) {
        (Loader::Folder(load), Description::Config(config)) => {
            let tensors = VarBuilder::from_backend(
                Box::new(Variables { catalog, header }),
                DType::F32,
                device.clone(),
            );
            load(
                Settings::new(config.values.clone(), checkpoint, context),
                tensors,
            )
        }
        (Loader::Gguf(load), Description::Gguf(metadata)) => {
            let mut file = Cursor::new(metadata.file());
            let mut content = Content::read(&mut file)?;
            // candle tabulates RoPE for the whole context.
            content.metadata.insert(
                format!("{}.context_length", header.architecture),
                Value::U32(context as u32),
            );

            load(content, &mut file, device)
        }
        _ => unreachable!("the loader was chosen by container"),
    }
}

/// `config.json` with its defaults filled in and its keys where candle looks for them.
pub struct Settings(serde_json::Map<String, serde_json::Value>);

impl Settings {
    fn new(
        mut config: serde_json::Map<String, serde_json::Value>,
        checkpoint: &Checkpoint,
        context: usize,
    ) -> Self {
        let header = &checkpoint.header;
        let rope_scaling = match header.rotation.scaling {
            RopeScaling::Llama3 {
                factor,
                original,
                low,
                high,
            } => json!({
                "rope_type": "llama3", "factor": factor, "original_max_position_embeddings": original,
                "low_freq_factor": low, "high_freq_factor": high,
            }),
            _ => json!(null),
        };
        let attention_bias = checkpoint
            .catalog
            .contains("model.layers.0.self_attn.q_proj.bias");
        config.extend(
            [
                ("attention_bias", json!(attention_bias)),
                ("attn_logit_softcapping", json!(header.attention_cap)),
                ("eos_token_id", json!(null)),
                ("final_logit_softcapping", json!(header.logit_cap)),
                ("head_dim", json!(header.head_size)),
                // candle's Llama takes its cache to be full when the heads outnumber this.
                (
                    "max_position_embeddings",
                    json!(context.max(header.kv_heads)),
                ),
                ("max_window_layers", json!(header.layers.len())),
                ("num_key_value_heads", json!(header.kv_heads)),
                (
                    "partial_rotary_factor",
                    json!(header.rotation.dimensions as f64 / header.head_size as f64),
                ),
                ("rms_norm_eps", json!(header.norm_epsilon)),
                ("rope_scaling", rope_scaling),
                ("rope_theta", json!(header.rotation.base)),
                ("sliding_window", json!(context)),
                (
                    "tie_word_embeddings",
                    json!(header.tied_embedding && !checkpoint.catalog.contains("lm_head.weight")),
                ),
                ("use_sliding_window", json!(false)),
            ]
            .map(|(key, value)| (key.to_owned(), value)),
        );
        config.entry("hidden_act").or_insert(json!("silu"));
        Self(config)
    }

    fn parse<T: DeserializeOwned>(self) -> Result<T> {
        serde_json::from_value(self.0.into())
            .map_err(|error| Error::msg(format!("config.json: {error}")))
    }
}

fn boxed(model: Result<impl Decoder + 'static>) -> Loaded {
    Ok(Box::new(model?))
}

fn batch_of_one(tokens: &[u32], device: &Device) -> Result<Tensor> {
    Tensor::from_slice(tokens, (1, tokens.len()), device)
}

macro_rules! decoders {
    ($($model:ty),*) => {$(
        impl Decoder for $model {
            fn forward(&mut self, tokens: &[u32], start: usize, device: &Device) -> Result<Tensor> {
                if start == 0 {
                    self.clear_kv_cache();
                }
                <$model>::forward(self, &batch_of_one(tokens, device)?, start)
            }
        }
    )*};
}

decoders!(
    qwen2::ModelForCausalLM,
    qwen3::ModelForCausalLM,
    gemma2::Model,
    glm4_new::ModelForCausalLM,
    olmo2::Model,
    starcoder2::Model,
    quantized_llama::ModelWeights,
    quantized_qwen2::ModelWeights
);

impl Decoder for phi::Model {
    fn forward(&mut self, tokens: &[u32], start: usize, device: &Device) -> Result<Tensor> {
        if start == 0 {
            self.clear_kv_cache();
            return phi::Model::forward(self, &batch_of_one(tokens, device)?);
        }
        // Its causal mask leaves out the cached positions, so later tokens go in one by one.
        let mut next = |token: &[u32]| phi::Model::forward(self, &batch_of_one(token, device)?);
        let (earlier, last) = tokens.split_at(tokens.len() - 1);
        earlier
            .chunks(1)
            .try_for_each(|token| next(token).map(drop))?;
        next(last)
    }
}

/// candle's Llama keeps its cache outside the model.
struct Llama {
    model: llama::Llama,
    empty: llama::Cache,
    cache: llama::Cache,
}

fn load_llama(config: Settings, tensors: VarBuilder) -> Loaded {
    let config = config.parse::<llama::LlamaConfig>()?.into_config(false);
    let empty = llama::Cache::new(true, DType::F32, &config, tensors.device())?;
    Ok(Box::new(Llama {
        model: llama::Llama::load(tensors, &config)?,
        cache: empty.clone(),
        empty,
    }))
}

impl Decoder for Llama {
    fn forward(&mut self, tokens: &[u32], start: usize, device: &Device) -> Result<Tensor> {
        if start == 0 {
            self.cache = self.empty.clone();
        }
        self.model
            .forward(&batch_of_one(tokens, device)?, start, &mut self.cache)
    }
}
