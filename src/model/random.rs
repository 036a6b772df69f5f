//! Programs of seeded random weights, for tests and for benchmarks that need no files.

use std::sync::Arc;

use crate::backend::Program;
use crate::error::Result;
use crate::weights::{
    Architecture, BlockFormat, Container, DeltaNetSizes, ExpertSizes, FeedForward, FloatType,
    Format, Header, Mixer, Name, Part, Rotation, Tensors, Weight, WeightError, random,
};

/// Which format each matrix gets. One that the format does not fit is F16, and routers are F32.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mix {
    Only(Format),
    /// Q4_K, with Q6_K for the output matrix and for half of the value and down projections.
    Q4KMedium,
}

/// The header's fields may be changed first, for instance to keep fewer layers.
pub fn program(header: &Header, mix: Mix, seed: u64) -> Result<Program> {
    super::program(header, &RandomTensors { header, mix, seed })
}

pub fn qwen3_0_6b() -> Header {
    Header {
        architecture: Architecture::Qwen3,
        container: Container::Gguf,
        quantizer: None,
        block_formats: Vec::new(),
        context_length: 40_960,
        vocabulary: 151_936,
        hidden: 1024,
        feed_forward: 3072,
        layers: vec![Mixer::FULL; 28],
        heads: 16,
        kv_heads: 8,
        head_size: 128,
        attention_scale: 128f32.sqrt().recip(),
        attention_cap: None,
        logit_cap: None,
        norm_epsilon: 1e-6,
        rotation: Rotation::plain(1e6, 128),
        window_rotation: None,
        tied_embedding: true,
        experts: None,
        delta_net: None,
        variant: None,
    }
}

pub fn qwen3_4b() -> Header {
    Header {
        hidden: 2560,
        feed_forward: 9728,
        layers: vec![Mixer::FULL; 36],
        heads: 32,
        ..qwen3_0_6b()
    }
}

/// The mixture of experts: about 18 GB at four bits.
pub fn qwen3_30b_a3b() -> Header {
    Header {
        architecture: Architecture::Qwen3Moe,
        hidden: 2048,
        feed_forward: 0,
        layers: vec![Mixer::FULL; 48],
        heads: 32,
        kv_heads: 4,
        tied_embedding: false,
        experts: Some(ExpertSizes {
            count: 128,
            chosen: 8,
            width: 768,
            shared_width: None,
            renormalize: true,
        }),
        ..qwen3_0_6b()
    }
}

/// The hybrid.
pub fn qwen35_4b() -> Header {
    Header {
        architecture: Architecture::Qwen35,
        vocabulary: 248_320,
        hidden: 2560,
        feed_forward: 9216,
        layers: Mixer::DeltaNet.between_full_layers(4, 32),
        kv_heads: 4,
        head_size: 256,
        attention_scale: 1.0 / 16.0,
        rotation: Rotation::plain(1e7, 64),
        delta_net: Some(DeltaNetSizes {
            key_heads: 16,
            value_heads: 32,
            key_size: 128,
            value_size: 128,
            taps: 4,
            tiled_heads: true,
        }),
        ..qwen3_0_6b()
    }
}

/// Two layers of any architecture, just wide enough for every format.
pub fn tiny(architecture: Architecture) -> Header {
    let hybrid = architecture.is_hybrid();
    let first_layer = match architecture {
        _ if hybrid => Mixer::DeltaNet,
        Architecture::Gemma2 | Architecture::Gemma3 => Mixer::Attention { window: Some(40) },
        _ => Mixer::FULL,
    };
    let cap = (architecture == Architecture::Gemma2).then_some(2.0);
    let experts = ExpertSizes {
        count: 4,
        chosen: 2,
        width: 256,
        shared_width: hybrid.then_some(256),
        renormalize: true,
    };
    let delta_net = DeltaNetSizes {
        key_heads: 2,
        value_heads: 4,
        key_size: 32,
        value_size: 64,
        taps: 4,
        tiled_heads: true,
    };
    Header {
        architecture,
        vocabulary: 328,
        hidden: 256,
        feed_forward: 256,
        layers: vec![first_layer, Mixer::FULL],
        heads: 4,
        kv_heads: 2,
        head_size: 64,
        attention_scale: 0.125,
        attention_cap: cap,
        logit_cap: cap,
        rotation: Rotation {
            interleaved: architecture == Architecture::Llama,
            ..Rotation::plain(1e4, if hybrid { 16 } else { 64 })
        },
        window_rotation: (architecture == Architecture::Gemma3).then(|| Rotation::plain(1e3, 64)),
        tied_embedding: false,
        experts: architecture.has_experts().then_some(experts),
        delta_net: hybrid.then_some(delta_net),
        ..qwen3_0_6b()
    }
}

struct RandomTensors<'a> {
    header: &'a Header,
    mix: Mix,
    seed: u64,
}

impl RandomTensors<'_> {
    fn seed(&self, (layer, part): Name) -> u64 {
        self.seed << 24 ^ (layer as u64) << 8 ^ part as u64
    }

    fn format(&self, (layer, part): Name, [rows, columns]: [usize; 2]) -> Format {
        let wanted = match (self.mix, part) {
            (_, Part::Router) => Format::Float(FloatType::F32),
            (Mix::Only(format), _) => format,
            (Mix::Q4KMedium, Part::Head) => Format::Block(BlockFormat::Q6K),
            (Mix::Q4KMedium, Part::Embedding) if self.header.tied_embedding => {
                Format::Block(BlockFormat::Q6K)
            }
            (Mix::Q4KMedium, Part::Value | Part::Down | Part::ExpertDown) if layer % 2 == 0 => {
                Format::Block(BlockFormat::Q6K)
            }
            (Mix::Q4KMedium, _) => Format::Block(BlockFormat::Q4K),
        };
        // AWQ and GPTQ pack along the rows too, and leave the embedding and the head alone.
        let packs_rows = matches!(wanted, Format::Awq { .. } | Format::Gptq { .. });
        let left_alone =
            packs_rows && (!rows.is_multiple_of(8) || matches!(part, Part::Embedding | Part::Head));
        if left_alone || !columns.is_multiple_of(wanted.column_multiple()) {
            Format::Float(FloatType::F16)
        } else {
            wanted
        }
    }

    /// Uniform in `centre ± spread`.
    fn uniform(seed: u64, length: usize, centre: f32, spread: f32) -> Arc<[f32]> {
        let column = random::weight(Format::Float(FloatType::F32), [length, 1], seed).to_f32();
        column
            .iter()
            .map(|value| centre + spread * value / 3f32.sqrt())
            .collect()
    }
}

impl Tensors for RandomTensors<'_> {
    fn has(&self, (_, part): Name) -> bool {
        part != Part::Head || !self.header.tied_embedding
    }

    fn matrix(&self, name: Name, shape: [usize; 2]) -> Result<Weight, WeightError> {
        Ok(random::weight(
            self.format(name, shape),
            shape,
            self.seed(name),
        ))
    }

    fn experts(
        &self,
        name: Name,
        count: usize,
        [rows, columns]: [usize; 2],
    ) -> Result<Vec<Weight>, WeightError> {
        let stack = self.matrix(name, [count * rows, columns])?;
        (0..count)
            .map(|expert| stack.rows(expert * rows..(expert + 1) * rows))
            .collect()
    }

    fn values(&self, name: Name, shape: &[usize]) -> Result<Arc<[f32]>, WeightError> {
        let (centre, spread) = match name.1 {
            Part::DeltaDecay => (-0.3, 0.25),
            Part::DeltaDecayBias | Part::DeltaConvolution => (0.0, 0.8),
            Part::SharedRouter => (0.0, 0.05),
            _ => (1.0, 0.3),
        };
        Ok(Self::uniform(
            self.seed(name),
            shape.iter().product(),
            centre,
            spread,
        ))
    }

    fn bias(
        &self,
        name: Name,
        length: usize,
        required: bool,
    ) -> Result<Option<Arc<[f32]>>, WeightError> {
        let ungated = self.header.architecture.family().feed_forward == FeedForward::Ungated;
        Ok((required || ungated).then(|| Self::uniform(!self.seed(name), length, 0.0, 0.5)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::backend::program::Op;

    #[test]
    fn layers_share_their_buffers_and_only_the_last_narrows() {
        let header = Header {
            layers: vec![Mixer::FULL; 3],
            ..tiny(Architecture::Qwen3)
        };
        let program = program(&header, Mix::Q4KMedium, 0).unwrap();
        assert_eq!(program.widths, [256, 512, 256, 256]);
        let narrows = |ops: &Vec<Op>| ops.iter().position(|op| matches!(op, Op::Narrow(_)));
        assert_eq!(
            program.layers.iter().map(narrows).collect::<Vec<_>>(),
            [None, None, Some(2)]
        );
        assert_eq!(program.head.format(), Format::Block(BlockFormat::Q6K));
    }
}
