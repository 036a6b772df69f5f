//! The one decoder that every architecture is a setting of.

use std::sync::Arc;

use super::rope;
use crate::backend::program::{
    Activation, AddNormed, Attention, Buffer, DeltaNet, Expert, Experts, Glu, Linear, Norm, Op,
    Program, Rope, SharedExpert,
};
use crate::weights::{
    ActivationFunction, DeltaNetSizes, ExpertSizes, Family, FeedForward, Header, Mixer, Part,
    QueryKeyNorms, Tensors, Weight, WeightError,
};

type Result<T> = std::result::Result<T, WeightError>;

const RESIDUAL: Buffer = 0;

/// Layers share a buffer where its role and width agree.
#[derive(Clone, Copy, PartialEq)]
enum Role {
    Residual,
    MixerInput,
    MixerOutput,
    Activations,
    /// A sublayer's output, waiting for its norm.
    Branch,
}

struct Builder<'a> {
    header: &'a Header,
    family: &'static Family,
    tensors: &'a dyn Tensors,
    rope: Arc<Rope>,
    window_rope: Option<Arc<Rope>>,
    buffers: Vec<(Role, usize)>,
    layer: usize,
    ops: Vec<Op>,
}

pub fn build(header: &Header, tensors: &dyn Tensors) -> Result<Program> {
    let family = header.architecture.family();
    let table = |rotation| Arc::new(rope::table(rotation));
    let mut builder = Builder {
        header,
        family,
        tensors,
        rope: table(&header.rotation),
        window_rope: header.window_rotation.as_ref().map(table),
        buffers: vec![(Role::Residual, header.hidden)],
        layer: 0,
        ops: Vec::new(),
    };
    let embedding = builder.matrix(Part::Embedding, header.vocabulary, header.hidden)?;
    let head = if header.tied_embedding && !builder.has(Part::Head) {
        embedding.clone()
    } else {
        builder.matrix(Part::Head, header.vocabulary, header.hidden)?
    };
    let layers = (0..header.layers.len())
        .map(|layer| builder.layer(layer))
        .collect::<Result<_>>()?;
    Ok(Program {
        widths: builder.buffers.iter().map(|&(_, width)| width).collect(),
        residual: RESIDUAL,
        embedding,
        embedding_scale: if family.scaled_embedding {
            (header.hidden as f32).sqrt()
        } else {
            1.0
        },
        layers,
        head_norm: builder.norm(Part::HeadNorm, header.hidden)?,
        head,
        head_bias: builder.required_bias(family.head_bias, Part::Head, header.vocabulary)?,
        logit_cap: header.logit_cap,
    })
}

impl Builder<'_> {
    fn layer(&mut self, layer: usize) -> Result<Vec<Op>> {
        self.layer = layer;
        let (mixed, output) = match self.header.layers[layer] {
            Mixer::Attention { window } => (self.attention(window)?, Part::AttentionOutput),
            Mixer::DeltaNet => {
                let sizes = self
                    .header
                    .delta_net
                    .expect("a hybrid's header has its sizes");
                (self.delta_net(sizes)?, Part::DeltaOutput)
            }
        };
        if layer + 1 == self.header.layers.len() {
            self.ops.push(Op::Narrow(vec![RESIDUAL, mixed]));
        }
        if self.family.parallel_residual {
            // It goes first, while the residual is still the layer's input.
            self.feed_forward(Part::MixerNorm)?;
        }
        self.add_to_residual(mixed, output, Part::AfterMixerNorm)?;
        match self.header.experts {
            _ if self.family.parallel_residual => {}
            // A mixture of experts may keep some layers dense.
            Some(sizes) if self.has(Part::Router) || !self.has(Part::Down) => {
                self.experts(sizes)?
            }
            _ => self.feed_forward(Part::FeedForwardNorm)?,
        }
        Ok(std::mem::take(&mut self.ops))
    }

    fn attention(&mut self, window: Option<usize>) -> Result<Buffer> {
        let &Header {
            heads,
            kv_heads,
            head_size,
            ..
        } = self.header;
        let gated = self.family.gated_attention;
        let queries = heads * head_size * if gated { 2 } else { 1 };
        let keys = kv_heads * head_size;
        let fused = self.family.fused_attention
            || (!self.has(Part::Query) && self.has(Part::QueryKeyValue));
        let input = if fused {
            self.mixer_input(&[(Part::QueryKeyValue, queries + 2 * keys)])?
        } else {
            self.mixer_input(&[
                (Part::Query, queries),
                (Part::Key, keys),
                (Part::Value, keys),
            ])?
        };
        let output = self.buffer(Role::MixerOutput, heads * head_size);
        let norms = self.family.query_key_norms;
        let head_norm = |part, all_heads| {
            let norm = norms.map(|norms| match norms {
                QueryKeyNorms::PerHead => self.norm(part, head_size),
                QueryKeyNorms::AcrossHeads => self.norm(part, all_heads),
            });
            norm.transpose()
        };
        let attention = Attention {
            input,
            heads,
            kv_heads,
            head_size,
            query_norm: head_norm(Part::QueryNorm, queries)?,
            key_norm: head_norm(Part::KeyNorm, keys)?,
            norms_across_heads: norms == Some(QueryKeyNorms::AcrossHeads),
            rope: Arc::clone(window.and(self.window_rope.as_ref()).unwrap_or(&self.rope)),
            scale: self.header.attention_scale,
            cap: self.header.attention_cap,
            window,
            gated,
            output,
        };
        self.ops.push(Op::Attention(attention));
        Ok(output)
    }

    fn delta_net(&mut self, sizes: DeltaNetSizes) -> Result<Buffer> {
        let DeltaNetSizes {
            key_heads,
            value_heads,
            key_size,
            value_size,
            taps,
            tiled_heads,
        } = sizes;
        let values = value_heads * value_size;
        let channels = 2 * key_heads * key_size + values;
        let input = self.mixer_input(&[
            (Part::DeltaInput, channels),
            (Part::DeltaGate, values),
            (Part::DeltaAlpha, value_heads),
            (Part::DeltaBeta, value_heads),
        ])?;
        let output = self.buffer(Role::MixerOutput, values);
        self.ops.push(Op::DeltaNet(DeltaNet {
            input,
            key_heads,
            value_heads,
            key_size,
            value_size,
            tiled_heads,
            convolution: self.values(Part::DeltaConvolution, &[channels, taps])?,
            taps,
            decay: self.values(Part::DeltaDecay, &[value_heads])?,
            decay_bias: self.values(Part::DeltaDecayBias, &[value_heads])?,
            norm: self.norm(Part::DeltaNorm, value_size)?,
            output,
        }));
        Ok(output)
    }

    fn feed_forward(&mut self, norm: Part) -> Result<()> {
        let &Header {
            hidden,
            feed_forward: width,
            ..
        } = self.header;
        let form = self.family.feed_forward;
        let rows = if form == FeedForward::Fused {
            2 * width
        } else {
            width
        };
        let matrix = |part| self.matrix(part, rows, hidden);
        let (gate, up) = match form {
            FeedForward::Gated => (Some(matrix(Part::Gate)?), matrix(Part::Up)?),
            FeedForward::Fused => {
                let both = matrix(Part::Up)?;
                (Some(both.rows(0..width)?), both.rows(width..rows)?)
            }
            FeedForward::Ungated => (None, matrix(Part::Up)?),
        };
        let bias = self.bias(Part::Up, rows)?;
        if gate.is_some() && (bias.is_some() || self.bias(Part::Gate, rows)?.is_some()) {
            return Err(WeightError::FeedForwardBias { layer: self.layer });
        }
        let output = self.buffer(Role::Activations, width);
        self.ops.push(Op::Glu(Glu {
            input: RESIDUAL,
            norm: self.input_norm(norm)?,
            gate,
            up,
            bias,
            activation: match self.family.activation {
                ActivationFunction::Silu => Activation::Silu,
                ActivationFunction::GeluTanh => Activation::GeluTanh,
            },
            output,
        }));
        self.add_to_residual(output, Part::Down, Part::AfterFeedForwardNorm)
    }

    fn experts(&mut self, sizes: ExpertSizes) -> Result<()> {
        let ExpertSizes {
            count,
            chosen,
            width,
            shared_width,
            renormalize,
        } = sizes;
        let hidden = self.header.hidden;
        let stack = |part, shape| self.tensors.experts((self.layer, part), count, shape);
        let gates = stack(Part::ExpertGate, [width, hidden])?;
        let ups = stack(Part::ExpertUp, [width, hidden])?;
        let downs = stack(Part::ExpertDown, [hidden, width])?;
        let experts = gates.into_iter().zip(ups).zip(downs);
        let shared = |width| {
            let expert = Expert {
                gate: self.matrix(Part::SharedGate, width, hidden)?,
                up: self.matrix(Part::SharedUp, width, hidden)?,
                down: self.matrix(Part::SharedDown, hidden, width)?,
            };
            Ok(SharedExpert {
                expert,
                gate: self.values(Part::SharedRouter, &[1, hidden])?,
            })
        };
        let experts = Experts {
            input: RESIDUAL,
            norm: self.norm(Part::FeedForwardNorm, hidden)?,
            router: self.matrix(Part::Router, count, hidden)?,
            experts: experts
                .map(|((gate, up), down)| Expert { gate, up, down })
                .collect(),
            chosen,
            renormalize,
            shared: shared_width.map(shared).transpose()?,
            output: RESIDUAL,
        };
        self.ops.push(Op::Experts(experts));
        Ok(())
    }

    /// Projects the normed residual through `parts`, each of so many rows, into one buffer.
    fn mixer_input(&mut self, parts: &[(Part, usize)]) -> Result<Buffer> {
        let hidden = self.header.hidden;
        let mut weights = Vec::new();
        let mut biases = Vec::new();
        for &(part, rows) in parts {
            weights.push(self.matrix(part, rows, hidden)?);
            let bias = self
                .tensors
                .bias((self.layer, part), rows, self.family.attention_biases)?;
            biases.extend(bias.unwrap_or_else(|| vec![0.0; rows].into()).iter());
        }
        let output = self.buffer(Role::MixerInput, biases.len());
        self.ops.push(Op::Linear(Linear {
            input: RESIDUAL,
            norm: self.input_norm(Part::MixerNorm)?,
            weights,
            bias: biases
                .iter()
                .any(|&bias| bias != 0.0)
                .then(|| biases.into()),
            output,
            accumulate: false,
        }));
        Ok(output)
    }

    /// Ends a sublayer: `residual += projection(input)`, through `norm` in families that have one.
    fn add_to_residual(&mut self, input: Buffer, projection: Part, norm: Part) -> Result<()> {
        let hidden = self.header.hidden;
        let normed = self.family.output_norms;
        let output = if normed {
            self.buffer(Role::Branch, hidden)
        } else {
            RESIDUAL
        };
        self.ops.push(Op::Linear(Linear {
            input,
            norm: None,
            weights: vec![self.matrix(projection, hidden, self.buffers[input].1)?],
            bias: self.bias(projection, hidden)?,
            output,
            accumulate: !normed,
        }));
        if normed {
            self.ops.push(Op::AddNormed(AddNormed {
                input: output,
                norm: self.norm(norm, hidden)?,
                output: RESIDUAL,
            }));
        }
        Ok(())
    }

    fn buffer(&mut self, role: Role, width: usize) -> Buffer {
        self.buffers
            .iter()
            .position(|&buffer| buffer == (role, width))
            .unwrap_or_else(|| {
                self.buffers.push((role, width));
                self.buffers.len() - 1
            })
    }

    fn has(&self, part: Part) -> bool {
        self.tensors.has((self.layer, part))
    }

    fn matrix(&self, part: Part, rows: usize, columns: usize) -> Result<Weight> {
        self.tensors.matrix((self.layer, part), [rows, columns])
    }

    fn values(&self, part: Part, shape: &[usize]) -> Result<Arc<[f32]>> {
        self.tensors.values((self.layer, part), shape)
    }

    /// `None` also for the biases of zeros that GPTQ's writers add to every module.
    fn bias(&self, part: Part, length: usize) -> Result<Option<Arc<[f32]>>> {
        let bias = self.tensors.bias((self.layer, part), length, false)?;
        Ok(bias.filter(|bias| bias.iter().any(|&value| value != 0.0)))
    }

    /// The bias of a part that, in this family, either has one or has none.
    fn required_bias(&self, has: bool, part: Part, length: usize) -> Result<Option<Arc<[f32]>>> {
        if !has {
            return Ok(None);
        }
        self.tensors.bias((self.layer, part), length, true)
    }

    fn input_norm(&self, part: Part) -> Result<Option<Norm>> {
        let norm = || self.norm(part, self.header.hidden);
        self.family.input_norms.then(norm).transpose()
    }

    fn norm(&self, part: Part, width: usize) -> Result<Norm> {
        Ok(Norm {
            weight: self.values(part, &[width])?,
            bias: self.required_bias(self.family.layer_norms, part, width)?,
            epsilon: self.header.norm_epsilon,
        })
    }
}
