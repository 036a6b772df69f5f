//! The models of candle-transformers, for the families whose features the interpreter lacks.

use candle_core::{DType, Device, Error, Result, Tensor};
use candle_nn::VarBuilder;
use candle_transformers::models::{gemma2, olmo2, phi, starcoder2};
use serde::de::DeserializeOwned;
use serde_json::{Map, Value, json};

use super::Decoder;
use super::variables::Variables;
use crate::weights::{Architecture, Checkpoint, Container, Header, RopeScaling};

type Loaded = Result<Box<dyn Decoder>>;
type Loader = fn(Map<String, Value>, VarBuilder) -> Loaded;

/// The model for this header, or why candle-transformers has none that is right for it.
pub fn loader(header: &Header) -> std::result::Result<Loader, String> {
    use Architecture::*;
    let (architecture, spec) = (header.architecture, &header.spec);
    let loader: Loader = match architecture {
        _ if header.container == Container::Gguf => {
            return Err(format!(
                "candle runs {architecture} from a Hugging Face folder, not from GGUF"
            ));
        }
        Gemma2 => |config, tensors| boxed(gemma2::Model::new(false, &parse(config)?, tensors)),
        Olmo2 => |config, tensors| boxed(olmo2::Model::new(&parse(config)?, tensors)),
        Phi2 => |config, tensors| boxed(phi::Model::new(&parse(config)?, tensors)),
        Starcoder2 => |config, tensors| boxed(starcoder2::Model::new(&parse(config)?, tensors)),
        _ => return Err(format!("candle lacks the {architecture} architecture")),
    };
    for attention in spec.attention() {
        let (rotation, size) = (&attention.rotation, attention.head_size);
        let gap = if rotation.scaling != RopeScaling::None || rotation.magnitude != 1.0 {
            "this RoPE scaling"
        } else if rotation.dimensions != size && architecture != Phi2 {
            "partial RoPE"
        } else if attention.heads * size != spec.hidden && architecture != Gemma2 {
            "heads of this size"
        } else if !spec.tied_embedding && matches!(architecture, Gemma2 | Starcoder2) {
            "an output matrix of its own"
        } else {
            continue;
        };
        return Err(format!(
            "candle's {architecture} model does not support {gap}"
        ));
    }
    Ok(loader)
}

pub fn load(loader: Loader, checkpoint: &Checkpoint, context: usize, device: &Device) -> Loaded {
    let (spec, catalog) = (&checkpoint.header.spec, &checkpoint.catalog);
    let (Some(config), Some(attention)) = (&checkpoint.config, spec.attention().next()) else {
        unreachable!("only folders of transformers have a loader");
    };
    // `config.json` with its defaults filled in, and its keys where candle looks for them.
    let mut config = config.values.clone();
    let settled = json!({
        "attention_bias": catalog.contains("model.layers.0.self_attn.q_proj.bias"),
        "attn_logit_softcapping": attention.cap,
        "final_logit_softcapping": spec.logit_cap,
        "head_dim": attention.head_size,
        "max_position_embeddings": context,
        "num_key_value_heads": attention.kv_heads,
        "partial_rotary_factor": attention.rotation.dimensions as f64 / attention.head_size as f64,
        "rms_norm_eps": spec.norm_epsilon,
        "rope_scaling": null,
        "rope_theta": attention.rotation.base,
        "sliding_window": context,
        "tie_word_embeddings": spec.tied_embedding && !catalog.contains("lm_head.weight"),
    });
    config.extend(settled.as_object().cloned().unwrap_or_default());
    config.entry("hidden_act").or_insert(json!("silu"));
    let variables = Variables {
        catalog,
        tied_embedding: spec.tied_embedding,
        query_scale: attention.scale / (attention.head_size as f32).sqrt().recip(),
    };
    let tensors = VarBuilder::from_backend(Box::new(variables), DType::F32, device.clone());
    loader(config, tensors)
}

fn parse<T: DeserializeOwned>(config: Map<String, Value>) -> Result<T> {
    serde_json::from_value(config.into())
        .map_err(|error| Error::msg(format!("config.json: {error}")))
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

decoders!(gemma2::Model, olmo2::Model, starcoder2::Model);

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
