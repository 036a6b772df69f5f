//! `config.json` to a [`Header`].

use serde_json::Value;

use super::Config;
use crate::error::Result;
use crate::weights::architecture::Layers;
use crate::weights::header::{MAX_LAYERS, within};
use crate::weights::settings::Settings;
use crate::weights::{
    ActivationFunction, Architecture, Container, DeltaNetSizes, ExpertSizes, Family, FeedForward,
    Header, Mixer, Quantizer, RopeScaling, Rotation,
};

pub fn header(file: &Config, quantizer: Option<Quantizer>) -> Result<Header> {
    let model_type = file
        .text("model_type")?
        .ok_or_else(|| file.missing("model_type"))?;
    let architecture = Architecture::named(&model_type, Container::Safetensors)?;
    let mut config = file.object("text_config")?.unwrap_or_else(|| file.clone());
    let family = architecture.family();
    config.fill_from(&(family.config_defaults)());
    refuse_variants(&config, family)?;
    let cap = |key| {
        if family.capped {
            config.optional_number(key)
        } else {
            Ok(None)
        }
    };
    let hidden = config.size("hidden_size")?;
    let heads = config.size("num_attention_heads")?;
    let head_size = config.size_or("head_dim", hidden / heads.max(1))?;
    let context_length = config.size("max_position_embeddings")?;
    let rope = config
        .object("rope_parameters")?
        .map_or_else(|| config.object_or_empty("rope_scaling"), Ok)?;
    let rotate = |rope| rotation(&config, rope, head_size, context_length);
    let window_rotation = match rope.object("sliding_attention")? {
        Some(rope) => Some(rotate(rope)?),
        None => config
            .optional_number("rope_local_base_freq")?
            .map(|base| Rotation::plain(base, head_size)),
    };
    let tied = config
        .get("tie_word_embeddings")?
        .or(file.get("tie_word_embeddings")?);
    let epsilon = config
        .optional_number("layer_norm_eps")?
        .or(config.optional_number("norm_epsilon")?);
    Ok(Header {
        architecture,
        container: Container::Safetensors,
        quantizer,
        block_formats: Vec::new(),
        context_length,
        vocabulary: config.size("vocab_size")?,
        hidden,
        feed_forward: config.size_or("intermediate_size", 0)?,
        layers: layers(&config, architecture)?,
        heads,
        kv_heads: config.size_or("num_key_value_heads", heads)?,
        head_size,
        attention_scale: config
            .number_or("query_pre_attn_scalar", head_size as f32)?
            .sqrt()
            .recip(),
        attention_cap: cap("attn_logit_softcapping")?,
        logit_cap: cap("final_logit_softcapping")?,
        norm_epsilon: config.number_or("rms_norm_eps", epsilon.unwrap_or(1e-6))?,
        rotation: Rotation {
            interleaved: family.interleaved_in_folder,
            ..rotate(rope.object("full_attention")?.unwrap_or(rope))?
        },
        window_rotation,
        tied_embedding: tied.unwrap_or(family.tied_by_default),
        experts: architecture
            .has_experts()
            .then(|| experts(&config, architecture))
            .transpose()?,
        delta_net: architecture
            .is_hybrid()
            .then(|| delta_net(&config))
            .transpose()?,
        variant: variant(&config, family)?,
    })
}

fn refuse_variants(config: &Config, family: &Family) -> Result<()> {
    for (key, followed) in [
        ("mlp_bias", family.feed_forward == FeedForward::Ungated),
        ("final_logit_softcapping", family.capped),
        ("attn_logit_softcapping", family.capped),
        ("use_bidirectional_attention", false),
    ] {
        if let Some(found) = config
            .get::<Value>(key)?
            .filter(|found| !followed && *found != false)
        {
            return Err(config.unsupported(key, found, "none"));
        }
    }
    Ok(())
}

/// The setting that leaves this model to candle. Another activation is refused where candle's
/// model would not follow it.
fn variant(config: &Config, family: &Family) -> Result<Option<String>> {
    let key = family.activation_key;
    let names: &[&str] = match family.activation {
        ActivationFunction::Silu => &["silu"],
        ActivationFunction::GeluTanh => &["gelu_pytorch_tanh", "gelu_new"],
    };
    match config.text(key)?.filter(|found| !names.contains(&&**found)) {
        Some(found) if family.candle_has_variants => Ok(Some(format!("`{key}` {found:?}"))),
        Some(found) => Err(config.unsupported(key, found, names[0])),
        None if family.candle_has_variants && config.get("qk_layernorm")? == Some(true) => {
            Ok(Some("`qk_layernorm`".to_owned()))
        }
        None => Ok(None),
    }
}

fn layers(config: &Config, architecture: Architecture) -> Result<Vec<Mixer>> {
    let count = config.size("num_hidden_layers")?;
    within("the number of layers", count, MAX_LAYERS)?;
    let slides = config.get("use_sliding_window")?.unwrap_or(true);
    let sliding = Mixer::Attention {
        window: config
            .optional_size("sliding_window")?
            .filter(|&window| slides && window > 0),
    };
    if let Some(types) = config.get::<Vec<String>>("layer_types")? {
        if types.len() != count {
            return Err(config.unsupported(
                "layer_types",
                format!("a list of {}", types.len()),
                "one for each layer",
            ));
        }
        let mixer = |name: &String| match name.as_str() {
            "full_attention" => Ok(Mixer::FULL),
            "sliding_attention" => Ok(sliding),
            "linear_attention" if architecture.is_hybrid() => Ok(Mixer::DeltaNet),
            other => {
                Err(config.unsupported("layer_types", other, "full_attention or sliding_attention"))
            }
        };
        return types.iter().map(mixer).collect();
    }
    Ok(match architecture.family().layers {
        Layers::Alike => vec![sliding; count],
        Layers::FullAtFirst => {
            let full = config.size("max_window_layers")?;
            let mixer = |layer| if layer < full { Mixer::FULL } else { sliding };
            (0..count).map(mixer).collect()
        }
        Layers::FullEvery(usual) => {
            sliding.between_full_layers(config.size_or("sliding_window_pattern", usual)?, count)
        }
        Layers::Hybrid => {
            let period = config.size_or("full_attention_interval", 4)?;
            Mixer::DeltaNet.between_full_layers(period, count)
        }
    })
}

/// transformers 5 keeps every setting in `rope`; earlier versions keep some beside it.
fn rotation(
    config: &Config,
    rope: Config,
    head_size: usize,
    context_length: usize,
) -> Result<Rotation> {
    let base = rope.number_or("rope_theta", config.number_or("rope_theta", 1e4)?)?;
    let share = rope.number_or(
        "partial_rotary_factor",
        config.number_or("partial_rotary_factor", 1.0)?,
    )?;
    let mut rotation = Rotation::plain(base, (head_size as f32 * share) as usize);
    let original_key = "original_max_position_embeddings";
    let original = config.size_or(original_key, rope.size_or(original_key, context_length)?)?;
    let factor = rope.number_or("factor", context_length as f32 / original as f32)?;
    let list = |key| rope.get::<Vec<f32>>(key)?.ok_or_else(|| rope.missing(key));
    rotation.scaling = match rope.text("rope_type")?.or(rope.text("type")?).as_deref() {
        None | Some("default") => RopeScaling::None,
        Some("linear") => RopeScaling::Linear {
            factor: rope.number("factor")?,
        },
        Some("llama3") => RopeScaling::Llama3 {
            factor,
            original,
            low: rope.number("low_freq_factor")?,
            high: rope.number("high_freq_factor")?,
        },
        Some("yarn") => {
            for key in ["mscale", "mscale_all_dim", "truncate"] {
                if let Some(found) = rope.get::<Value>(key)?.filter(|found| *found != true) {
                    return Err(rope.unsupported(key, found, "plain YaRN"));
                }
            }
            rotation.magnitude =
                rope.number_or("attention_factor", Rotation::yarn_magnitude(factor))?;
            RopeScaling::Yarn {
                factor,
                original,
                fast: rope.number_or("beta_fast", 32.0)?,
                slow: rope.number_or("beta_slow", 1.0)?,
            }
        }
        Some("longrope" | "su") => {
            let magnitude = (1.0 + factor.max(1.0).ln() / (original as f32).ln()).sqrt();
            rotation.magnitude = rope.number_or("attention_factor", magnitude)?;
            RopeScaling::LongRope {
                original,
                short: list("short_factor")?,
                long: list("long_factor")?,
            }
        }
        Some(other) => {
            return Err(rope.unsupported(
                "rope_type",
                other,
                "a RoPE scaling of default, linear, llama3, yarn or longrope",
            ));
        }
    };
    Ok(rotation)
}

fn experts(config: &Config, architecture: Architecture) -> Result<ExpertSizes> {
    let hybrid = architecture.is_hybrid();
    Ok(ExpertSizes {
        count: match config.optional_size("num_local_experts")? {
            Some(count) => count,
            None => config.size("num_experts")?,
        },
        chosen: config.size("num_experts_per_tok")?,
        width: config.size("moe_intermediate_size")?,
        shared_width: hybrid
            .then(|| config.size("shared_expert_intermediate_size"))
            .transpose()?,
        renormalize: hybrid || config.get("norm_topk_prob")?.unwrap_or(false),
    })
}

fn delta_net(config: &Config) -> Result<DeltaNetSizes> {
    Ok(DeltaNetSizes {
        key_heads: config.size("linear_num_key_heads")?,
        value_heads: config.size("linear_num_value_heads")?,
        key_size: config.size("linear_key_head_dim")?,
        value_size: config.size("linear_value_head_dim")?,
        taps: config.size("linear_conv_kernel_dim")?,
        tiled_heads: false,
    })
}
