//! Programs of seeded random weights, for tests and for benchmarks that need no files.

use std::sync::Arc;

use crate::backend::Program;
use crate::error::Result;
use crate::weights::architecture::alternating;
use crate::weights::*;

/// Which format each matrix gets. One that the format does not fit is F16, and routers are F32.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mix {
    Only(Format),
    /// Q4_K, with Q6_K for the output matrix and for half of the value and down projections.
    Q4KMedium,
}

/// The header's fields may be changed first, for instance to keep fewer layers.
pub fn program(header: &Header, mix: Mix, seed: u64) -> Result<Program> {
    Ok(super::program(
        &header.spec,
        &RandomTensors { header, mix, seed },
    )?)
}

fn attention(
    architecture: Architecture,
    [heads, kv_heads, head_size]: [usize; 3],
    rotation: Rotation,
) -> AttentionSpec {
    AttentionSpec {
        heads,
        kv_heads,
        head_size,
        scale: (head_size as f32).sqrt().recip(),
        cap: None,
        window: None,
        rotation,
        form: architecture.family().attention,
    }
}

/// A mixture of `experts` has its own output matrix.
fn header(
    architecture: Architecture,
    [vocabulary, hidden, feed_forward]: [usize; 3],
    mixers: Vec<Mixer>,
    experts: Option<ExpertSizes>,
) -> Header {
    let family = architecture.family();
    Header {
        architecture,
        container: Container::Gguf,
        quantizer: None,
        block_formats: Vec::new(),
        spec: ModelSpec {
            context_length: 40_960,
            vocabulary,
            hidden,
            layers: family.layers(mixers, feed_forward, experts),
            tied_embedding: experts.is_none(),
            logit_cap: None,
            norm_epsilon: 1e-6,
            form: family.model,
        },
        variant: None,
    }
}

fn experts(count: usize, chosen: usize, width: usize, shared_width: Option<usize>) -> ExpertSizes {
    ExpertSizes {
        count,
        chosen,
        width,
        shared_width,
        renormalize: true,
    }
}

fn delta_net(key_heads: usize, key_size: usize, value_size: usize) -> Mixer {
    Mixer::DeltaNet(DeltaNetSizes {
        key_heads,
        value_heads: 2 * key_heads,
        key_size,
        value_size,
        taps: 4,
        tiled_heads: true,
    })
}

/// The shapes of published models.
#[cfg(feature = "cuda")]
pub mod shapes {
    use super::Architecture::*;
    use super::*;

    fn qwen3(heads: usize, kv_heads: usize, layers: usize) -> Vec<Mixer> {
        let attention = attention(Qwen3, [heads, kv_heads, 128], Rotation::plain(1e6, 128));
        vec![Mixer::Attention(attention); layers]
    }

    pub fn qwen3_0_6b() -> Header {
        header(Qwen3, [151_936, 1024, 3072], qwen3(16, 8, 28), None)
    }

    pub fn qwen3_4b() -> Header {
        header(Qwen3, [151_936, 2560, 9728], qwen3(32, 8, 36), None)
    }

    /// About 18 GB at four bits.
    pub fn qwen3_30b_a3b() -> Header {
        let experts = Some(experts(128, 8, 768, None));
        header(Qwen3Moe, [151_936, 2048, 0], qwen3(32, 4, 48), experts)
    }

    pub fn qwen35_4b() -> Header {
        let full = Mixer::Attention(attention(Qwen35, [16, 4, 256], Rotation::plain(1e7, 64)));
        let mixers = alternating(&delta_net(16, 128, 128), &full, 4, 32);
        header(Qwen35, [248_320, 2560, 9216], mixers, None)
    }
}

/// Two layers of any architecture, just wide enough for every format.
pub fn tiny(architecture: Architecture) -> Header {
    let hybrid = architecture.is_hybrid();
    let mut full = attention(
        architecture,
        [4, 2, 64],
        Rotation::plain(1e4, if hybrid { 16 } else { 64 }),
    );
    full.rotation.interleaved = architecture == Architecture::Llama;
    let cap = (architecture == Architecture::Gemma2).then_some(2.0);
    full.cap = cap;
    let first = match architecture {
        _ if hybrid => delta_net(2, 32, 64),
        Architecture::Gemma2 => Mixer::Attention(full.sliding(40)),
        Architecture::Gemma3 => Mixer::Attention(AttentionSpec {
            rotation: Rotation::plain(1e3, 64),
            ..full.sliding(40)
        }),
        _ => Mixer::Attention(full.clone()),
    };
    let mixers = alternating(&first, &Mixer::Attention(full), 2, 2);
    let experts = (architecture.has_experts()).then(|| experts(4, 2, 256, hybrid.then_some(256)));
    let mut header = header(architecture, [328, 256, 256], mixers, experts);
    (header.spec.logit_cap, header.spec.tied_embedding) = (cap, false);
    header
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
        let is_q6_k = match part {
            Part::Embedding => self.header.spec.tied_embedding,
            Part::Value | Part::Down | Part::ExpertDown => layer % 2 == 0,
            _ => part == Part::Head,
        };
        let wanted = match self.mix {
            _ if part == Part::Router => Format::Float(FloatType::F32),
            Mix::Only(format) => format,
            Mix::Q4KMedium if is_q6_k => Format::Block(BlockFormat::Q6K),
            Mix::Q4KMedium => Format::Block(BlockFormat::Q4K),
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
        part != Part::Head || !self.header.spec.tied_embedding
    }

    fn is_fused(&self, part: Part) -> bool {
        self.header.architecture.family().fused.contains(&part)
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
        let ungated = !self.header.spec.layers[name.0].form.gated;
        Ok((required || ungated).then(|| Self::uniform(!self.seed(name), length, 0.0, 0.5)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::backend::program::Op;

    #[test]
    fn layers_share_their_buffers_and_only_the_last_narrows() {
        let mut header = tiny(Architecture::Qwen3);
        header.spec.layers.push(header.spec.layers[0].clone());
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
