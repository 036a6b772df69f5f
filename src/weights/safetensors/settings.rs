//! `config.json` to a [`Header`].

use serde_json::Value;

use super::Config;
use crate::error::Result;
use crate::weights::architecture::{Family, LayerPattern, alternating};
use crate::weights::bounds::{MAX_LAYERS, within};
use crate::weights::settings::Settings;
use crate::weights::{
    Activation, Architecture, AttentionSpec, Container, DeltaNetSizes, ExpertSizes, Header, Mixer,
    ModelSpec, Quantizer, RopeScaling, Rotation,
};

pub fn header(file: &Config, quantizer: Option<Quantizer>) -> Result<Header> {
    let model_type = file
        .text("model_type")?
        .ok_or_else(|| file.missing("model_type"))?;
    let architecture = Architecture::named(&model_type, Container::Safetensors)?;
    let mut config = file.object("text_config")?.unwrap_or_else(|| file.clone());
    let family = architecture.family();
    config.fill_from(&(family.folder.defaults)());
    refuse_variants(&config, family)?;
    let cap = |key| match family.folder.soft_caps {
        true => config.optional_number(key),
        false => Ok(None),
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
    let scalar = config.number_or("query_pre_attn_scalar", head_size as f32)?;
    let attention = AttentionSpec {
        heads,
        kv_heads: config.size_or("num_key_value_heads", heads)?,
        head_size,
        scale: scalar.sqrt().recip(),
        cap: cap("attn_logit_softcapping")?,
        window: None,
        rotation: Rotation {
            interleaved: family.folder.interleaved_rope,
            ..rotate(rope.object("full_attention")?.unwrap_or(rope))?
        },
        form: family.attention,
    };
    let spec = ModelSpec {
        context_length,
        vocabulary: config.size("vocab_size")?,
        hidden,
        layers: family.layers(
            mixers(&config, architecture, attention, window_rotation)?,
            config.size_or("intermediate_size", 0)?,
            (family.experts.then(|| experts(&config, architecture))).transpose()?,
        ),
        tied_embedding: tied.unwrap_or(family.folder.tied_by_default),
        logit_cap: cap("final_logit_softcapping")?,
        norm_epsilon: config.number_or("rms_norm_eps", epsilon.unwrap_or(1e-6))?,
        form: family.model,
    };
    spec.check()?;
    Ok(Header {
        architecture,
        container: Container::Safetensors,
        quantizer,
        block_formats: Vec::new(),
        spec,
        variant: variant(&config, family)?,
    })
}

fn refuse_variants(config: &Config, family: &Family) -> Result<()> {
    for (key, followed) in [
        ("mlp_bias", !family.layer.gated),
        ("final_logit_softcapping", family.folder.soft_caps),
        ("attn_logit_softcapping", family.folder.soft_caps),
        ("use_bidirectional_attention", false),
    ] {
        let found = config.get::<Value>(key)?;
        if let Some(found) = found.filter(|found| !followed && *found != false) {
            return Err(config.unsupported(key, &found, "none"));
        }
    }
    Ok(())
}

/// The setting that leaves this model to candle. Another activation is refused where candle's
/// model would not follow it.
fn variant(config: &Config, family: &Family) -> Result<Option<String>> {
    let key = family.folder.activation_key;
    let names: &[&str] = match family.layer.activation {
        Activation::Silu => &["silu"],
        Activation::GeluTanh => &["gelu_pytorch_tanh", "gelu_new"],
    };
    match config.text(key)?.filter(|found| !names.contains(&&**found)) {
        Some(found) if family.folder.candle_has_variants => Ok(Some(format!("`{key}` {found:?}"))),
        Some(found) => Err(config.unsupported(key, &found, names[0])),
        None if family.folder.candle_has_variants && config.get("qk_layernorm")? == Some(true) => {
            Ok(Some("`qk_layernorm`".to_owned()))
        }
        None => Ok(None),
    }
}

fn mixers(
    config: &Config,
    architecture: Architecture,
    attention: AttentionSpec,
    window_rotation: Option<Rotation>,
) -> Result<Vec<Mixer>> {
    let count = config.size("num_hidden_layers")?;
    within("the number of layers", count, MAX_LAYERS)?;
    let slides = config.get("use_sliding_window")?.unwrap_or(true);
    let window = config.size_or("sliding_window", 0)?;
    let mut sliding = attention.sliding(if slides { window } else { 0 });
    if let Some(rotation) = window_rotation.filter(|_| sliding.window.is_some()) {
        sliding.rotation = rotation;
    }
    let [sliding, full] = [sliding, attention].map(Mixer::Attention);
    if let Some(types) = config.get::<Vec<String>>("layer_types")? {
        if types.len() != count {
            let found = format!("a list of {}", types.len());
            return Err(config.unsupported("layer_types", &found, "one for each layer"));
        }
        let mixer = |name: &String| match name.as_str() {
            "full_attention" => Ok(full.clone()),
            "sliding_attention" => Ok(sliding.clone()),
            "linear_attention" if architecture.is_hybrid() => delta_net(config),
            other => Err(config.unsupported(
                "layer_types",
                &other,
                "full_attention or sliding_attention",
            )),
        };
        return types.iter().map(mixer).collect();
    }
    Ok(match architecture.family().pattern {
        LayerPattern::Alike => vec![sliding; count],
        LayerPattern::FullAtFirst => {
            let first = config.size("max_window_layers")?;
            let mixer = |layer| if layer < first { &full } else { &sliding };
            (0..count).map(mixer).cloned().collect()
        }
        LayerPattern::FullEvery(usual) => {
            let period = config.size_or("sliding_window_pattern", usual)?;
            alternating(&sliding, &full, period, count)
        }
        LayerPattern::Hybrid => {
            let period = config.size_or("full_attention_interval", 4)?;
            alternating(&delta_net(config)?, &full, period, count)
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
    let share_key = "partial_rotary_factor";
    let share = rope.number_or(share_key, config.number_or(share_key, 1.0)?)?;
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
                    return Err(rope.unsupported(key, &found, "plain YaRN"));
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
            let expected = "a RoPE scaling of default, linear, llama3, yarn or longrope";
            return Err(rope.unsupported("rope_type", &other, expected));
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

fn delta_net(config: &Config) -> Result<Mixer> {
    Ok(Mixer::DeltaNet(DeltaNetSizes {
        key_heads: config.size("linear_num_key_heads")?,
        value_heads: config.size("linear_num_value_heads")?,
        key_size: config.size("linear_key_head_dim")?,
        value_size: config.size("linear_value_head_dim")?,
        taps: config.size("linear_conv_kernel_dim")?,
        tiled_heads: false,
    }))
}
