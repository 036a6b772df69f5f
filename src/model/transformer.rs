//! The one decoder, which `ModelSpec` configures for each architecture.

use std::sync::Arc;

use super::{features, rope};
use crate::backend::program::{
    AddNormed, Attention, Buffer, DeltaNet, Expert, Experts, Glu, Linear, Norm, Op, Program, Rope,
    SharedExpert,
};
use crate::weights::{
    AttentionSpec, DeltaNetSizes, ExpertSizes, LayerSpec, Mixer, ModelSpec, Part, QueryKeyNorms,
    Rotation, Tensors, Weight, WeightError,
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
    spec: &'a ModelSpec,
    tensors: &'a dyn Tensors,
    ropes: Vec<(&'a Rotation, Arc<Rope>)>,
    buffers: Vec<(Role, usize)>,
    layer: usize,
    ops: Vec<Op>,
}

/// The model as operations on its mapped weights.
pub fn program(spec: &ModelSpec, tensors: &dyn Tensors) -> Result<Program> {
    let mut builder = Builder {
        spec,
        tensors,
        ropes: Vec::new(),
        buffers: vec![(Role::Residual, spec.hidden)],
        layer: 0,
        ops: Vec::new(),
    };
    let embedding = builder.matrix(Part::Embedding, spec.vocabulary, spec.hidden)?;
    let head = if spec.tied_embedding && !builder.has(Part::Head) {
        embedding.clone()
    } else {
        builder.matrix(Part::Head, spec.vocabulary, spec.hidden)?
    };
    let layers = (0..spec.layers.len())
        .map(|layer| builder.layer(layer))
        .collect::<Result<_>>()?;
    Ok(Program {
        features: features(spec),
        widths: builder.buffers.iter().map(|&(_, width)| width).collect(),
        residual: RESIDUAL,
        embedding,
        embedding_scale: if spec.form.scaled_embedding {
            (spec.hidden as f32).sqrt()
        } else {
            1.0
        },
        layers,
        head_norm: builder.norm(Part::HeadNorm, spec.hidden)?,
        head,
        head_bias: builder.required_bias(spec.form.logit_bias, Part::Head, spec.vocabulary)?,
        logit_cap: spec.logit_cap,
    })
}

impl<'a> Builder<'a> {
    fn current(&self) -> &'a LayerSpec {
        &self.spec.layers[self.layer]
    }

    fn layer(&mut self, layer: usize) -> Result<Vec<Op>> {
        self.layer = layer;
        let LayerSpec {
            mixer,
            experts,
            form,
            ..
        } = self.current();
        let (mixed, output) = match mixer {
            Mixer::Attention(spec) => (self.attention(spec)?, Part::AttentionOutput),
            Mixer::DeltaNet(sizes) => (self.delta_net(*sizes)?, Part::DeltaOutput),
        };
        if layer + 1 == self.spec.layers.len() {
            self.ops.push(Op::Narrow(vec![RESIDUAL, mixed]));
        }
        if form.parallel_residual {
            // It goes first, while the residual is still the layer's input.
            self.feed_forward(Part::MixerNorm)?;
        }
        self.add_to_residual(mixed, output, Part::AfterMixerNorm)?;
        match *experts {
            _ if form.parallel_residual => {}
            // A mixture of experts may keep some layers dense.
            Some(sizes) if self.has(Part::Router) || !self.has(Part::Down) => {
                self.experts(sizes)?
            }
            _ => self.feed_forward(Part::FeedForwardNorm)?,
        }
        Ok(std::mem::take(&mut self.ops))
    }

    fn rope(&mut self, rotation: &'a Rotation) -> Arc<Rope> {
        let known = self.ropes.iter().find(|(known, _)| *known == rotation);
        let table = known.map_or_else(|| Arc::new(rope::table(rotation)), |it| it.1.clone());
        self.ropes.push((rotation, table.clone()));
        table
    }

    fn attention(&mut self, spec: &'a AttentionSpec) -> Result<Buffer> {
        let (heads, kv_heads, head_size) = (spec.heads, spec.kv_heads, spec.head_size);
        let (gated, rope) = (spec.form.gated, self.rope(&spec.rotation));
        let queries = heads * head_size * if gated { 2 } else { 1 };
        let keys = kv_heads * head_size;
        let fused = self.tensors.is_fused(Part::QueryKeyValue)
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
        let norms = spec.form.query_key_norms;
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
            rope,
            scale: spec.scale,
            cap: spec.cap,
            window: spec.window,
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
        let (width, form) = (self.current().feed_forward, self.current().form);
        let is_fused = self.tensors.is_fused(Part::Up);
        let rows = if is_fused { 2 * width } else { width };
        let matrix = |part| self.matrix(part, rows, self.spec.hidden);
        let (gate, up) = if is_fused {
            let both = matrix(Part::Up)?;
            (Some(both.rows(0..width)?), both.rows(width..rows)?)
        } else {
            let gate = form.gated.then(|| matrix(Part::Gate));
            (gate.transpose()?, matrix(Part::Up)?)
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
            activation: form.activation,
            output,
        }));
        self.add_to_residual(output, Part::Down, Part::AfterFeedForwardNorm)
    }

    fn experts(&mut self, sizes: ExpertSizes) -> Result<()> {
        let (count, width, hidden) = (sizes.count, sizes.width, self.spec.hidden);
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
            chosen: sizes.chosen,
            renormalize: sizes.renormalize,
            shared: sizes.shared_width.map(shared).transpose()?,
            output: RESIDUAL,
        };
        self.ops.push(Op::Experts(experts));
        Ok(())
    }

    /// Projects the normed residual through `parts`, each of so many rows, into one buffer.
    fn mixer_input(&mut self, parts: &[(Part, usize)]) -> Result<Buffer> {
        let hidden = self.spec.hidden;
        let required = matches!(&self.current().mixer, Mixer::Attention(it) if it.form.biases);
        let mut weights = Vec::new();
        let mut biases = Vec::new();
        for &(part, rows) in parts {
            weights.push(self.matrix(part, rows, hidden)?);
            let bias = self.tensors.bias((self.layer, part), rows, required)?;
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
        let hidden = self.spec.hidden;
        let normed = self.current().form.output_norms;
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
        let known = self.buffers.iter().position(|&it| it == (role, width));
        known.unwrap_or_else(|| {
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

    /// A bias that the file must hold if the family `has` one, and that is otherwise not read.
    fn required_bias(&self, has: bool, part: Part, length: usize) -> Result<Option<Arc<[f32]>>> {
        if !has {
            return Ok(None);
        }
        self.tensors.bias((self.layer, part), length, true)
    }

    fn input_norm(&self, part: Part) -> Result<Option<Norm>> {
        let norm = || self.norm(part, self.spec.hidden);
        self.current().form.input_norms.then(norm).transpose()
    }

    fn norm(&self, part: Part, width: usize) -> Result<Norm> {
        Ok(Norm {
            weight: self.values(part, &[width])?,
            bias: self.required_bias(self.spec.form.layer_norms, part, width)?,
            epsilon: self.spec.norm_epsilon,
        })
    }
}
