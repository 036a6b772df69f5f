//! GGUF metadata to a [`Header`].

use super::Metadata;
use super::cursor::corrupt;
use crate::error::Result;
use crate::weights::architecture::{LayerPattern, alternating};
use crate::weights::bounds::{MAX_LAYERS, within};
use crate::weights::settings::Settings;
use crate::weights::{
    Architecture, AttentionSpec, BlockFormat, Catalog, Container, DeltaNetSizes, Element,
    ExpertSizes, Header, Mixer, ModelSpec, RopeScaling, Rotation,
};

/// The keys under one architecture's prefix.
struct Keys<'a> {
    metadata: &'a Metadata,
    catalog: &'a Catalog,
    architecture: Architecture,
}

impl Settings for Keys<'_> {
    fn describe(&self, key: &str) -> String {
        format!("metadata `{}`", self.full(key))
    }

    /// Ollama lists some sizes by layer, with 0 where a layer has no such part.
    fn optional_size(&self, key: &str) -> Result<Option<usize>> {
        let sizes = self.metadata.integers(&self.full(key))?;
        let largest = sizes.into_iter().flatten().max();
        largest
            .map(|size| usize::try_from(size).map_err(|_| self.unsupported(key, &size, "a size")))
            .transpose()
    }

    fn optional_number(&self, key: &str) -> Result<Option<f32>> {
        self.metadata.float(&self.full(key))
    }
}

/// The refusals of `header` that need no tensors. A later split names no architecture.
pub fn precheck(metadata: &Metadata) -> Result<()> {
    let Some(name) = metadata.string("general.architecture")? else {
        return Ok(());
    };
    let keys = Keys {
        metadata,
        catalog: &Catalog::default(),
        architecture: Architecture::named(name, Container::Gguf)?,
    };
    keys.experts().map(drop)
}

pub fn header(metadata: &Metadata, catalog: &Catalog) -> Result<Header> {
    let name = metadata.string("general.architecture")?;
    let name = name.ok_or_else(|| corrupt("metadata `general.architecture` is missing"))?;
    let architecture = Architecture::named(name, Container::Gguf)?;
    let keys = Keys {
        metadata,
        catalog,
        architecture,
    };
    let hidden = keys.size("embedding_length")?;
    let heads = keys.size("attention.head_count")?;
    let head_size = keys.size_or("attention.key_length", hidden / heads.max(1))?;
    let context_length = keys.size("context_length")?;
    let occurs = |format: &BlockFormat| {
        catalog
            .iter()
            .any(|(_, tensor)| tensor.element == Element::Block(*format))
    };
    let family = architecture.family();
    let attention = AttentionSpec {
        heads,
        kv_heads: keys.size_or("attention.head_count_kv", heads)?,
        head_size,
        scale: (head_size as f32).sqrt().recip(),
        cap: None,
        window: None,
        rotation: keys.rotation(head_size, context_length)?,
        form: family.attention,
    };
    let feed_forward = keys.size_or("feed_forward_length", 0)?;
    let mut spec = ModelSpec {
        context_length,
        vocabulary: catalog.get("token_embd.weight")?.shape[0],
        hidden,
        layers: family.layers(keys.mixers(attention)?, feed_forward, keys.experts()?),
        tied_embedding: !catalog.contains("output.weight"),
        logit_cap: None,
        norm_epsilon: match keys.optional_number("attention.layer_norm_epsilon")? {
            Some(epsilon) => epsilon,
            None => keys.number("attention.layer_norm_rms_epsilon")?,
        },
        form: family.model,
    };
    (family.gguf.amend)(&keys, &mut spec)?;
    spec.check()?;
    Ok(Header {
        architecture,
        container: Container::Gguf,
        quantizer: None,
        block_formats: BlockFormat::ALL.into_iter().filter(occurs).collect(),
        spec,
        variant: None,
    })
}

impl Keys<'_> {
    fn full(&self, key: &str) -> String {
        format!("{}.{key}", self.architecture)
    }

    fn mixers(&self, attention: AttentionSpec) -> Result<Vec<Mixer>> {
        let count = self
            .size("block_count")?
            .saturating_sub(self.size_or("nextn_predict_layers", 0)?);
        within("the number of layers", count, MAX_LAYERS)?;
        let family = self.architecture.family();
        let window = self.size_or("attention.sliding_window", family.gguf.window)?;
        let [sliding, full] = [attention.sliding(window), attention].map(Mixer::Attention);
        let key = self.full("attention.sliding_window_pattern");
        let listed = self.metadata.integers(&key)?;
        Ok(match (family.pattern, listed.as_deref()) {
            (LayerPattern::Hybrid, _) => {
                let period = self.size_or("full_attention_interval", 4)?;
                alternating(&Mixer::DeltaNet(self.delta_net()?), &full, period, count)
            }
            (_, Some(&[period])) => alternating(&sliding, &full, period as usize, count),
            (_, Some(slides)) if slides.len() == count => {
                let mixer = |&slides| if slides == 0 { &full } else { &sliding };
                slides.iter().map(mixer).cloned().collect()
            }
            (LayerPattern::FullEvery(period), _) => alternating(&sliding, &full, period, count),
            _ => vec![sliding; count],
        })
    }

    fn rotation(&self, head_size: usize, context_length: usize) -> Result<Rotation> {
        let base = self.number_or("rope.freq_base", 1e4)?;
        let mut rotation = Rotation::plain(base, self.size_or("rope.dimension_count", head_size)?);
        rotation.interleaved = self.architecture.family().gguf.interleaved_rope;
        rotation.magnitude = self.number_or("rope.scaling.attn_factor", 1.0)?;
        let original = self.size_or("rope.scaling.original_context_length", context_length)?;
        let legacy_factor = self.number_or("rope.scale_linear", 0.0)?;
        let factor = self.number_or("rope.scaling.factor", legacy_factor)?;
        let pairs = rotation.dimensions.max(2) / 2;
        let divisors = |name| self.catalog.weight(name, &[pairs]).map(|it| it.to_f32());
        rotation.scaling = match self.metadata.string(&self.full("rope.scaling.type"))? {
            None | Some("none" | "longrope")
                if self.catalog.contains("rope_factors_long.weight") =>
            {
                RopeScaling::LongRope {
                    original,
                    short: divisors("rope_factors_short.weight")?,
                    long: divisors("rope_factors_long.weight")?,
                }
            }
            None | Some("none") if self.catalog.contains("rope_freqs.weight") => {
                RopeScaling::Divisors(divisors("rope_freqs.weight")?)
            }
            None | Some("linear") if factor != 0.0 => RopeScaling::Linear { factor },
            None | Some("none" | "linear") => RopeScaling::None,
            Some("yarn") => {
                let usual = Rotation::yarn_magnitude(factor);
                rotation.magnitude *= self.number_or("rope.scaling.yarn_attn_factor", usual)?;
                RopeScaling::Yarn {
                    factor,
                    original,
                    fast: self.number_or("rope.scaling.yarn_beta_fast", 32.0)?,
                    slow: self.number_or("rope.scaling.yarn_beta_slow", 1.0)?,
                }
            }
            Some(other) => {
                let expected = "none, linear, yarn or longrope";
                return Err(self.unsupported("rope.scaling.type", &other, expected));
            }
        };
        Ok(rotation)
    }

    fn experts(&self) -> Result<Option<ExpertSizes>> {
        if !self.architecture.has_experts() {
            return match self.size_or("expert_count", 0)? {
                0 => Ok(None),
                count => Err(self.unsupported("expert_count", &count, "none in this architecture")),
            };
        }
        Ok(Some(ExpertSizes {
            count: self.size("expert_count")?,
            chosen: self.size("expert_used_count")?,
            width: self.size("expert_feed_forward_length")?,
            shared_width: self
                .architecture
                .is_hybrid()
                .then(|| self.size("expert_shared_feed_forward_length"))
                .transpose()?,
            renormalize: true,
        }))
    }

    fn delta_net(&self) -> Result<DeltaNetSizes> {
        let value_heads = self.size("ssm.time_step_rank")?;
        Ok(DeltaNetSizes {
            key_heads: self.size("ssm.group_count")?,
            value_heads,
            key_size: self.size("ssm.state_size")?,
            value_size: self.size("ssm.inner_size")? / value_heads.max(1),
            taps: self.size("ssm.conv_kernel")?,
            tiled_heads: true,
        })
    }
}
