//! A [`Program`] on candle's operations.

use candle_core::quantized::QMatMul;
use candle_core::{Device, Error, Module, Result, Tensor, bail};
use candle_nn::kv_cache::ConcatKvCache;
use candle_nn::{RmsNorm, ops, rotary_emb};

use super::Decoder;
use super::variables::matrix;
use crate::backend::program::{Activation, Attention, Expert, Experts, Norm, Op, Program, Rope};

/// Runs one operation on the buffers, given the first row's position and `Span::long_rope`.
type Operation = Box<dyn FnMut(&mut [Tensor], (usize, bool)) -> Result<()> + Send>;

pub struct Interpreter {
    program: Program,
    operations: Vec<Operation>,
    head_norm: RmsNorm,
    head: QMatMul,
    long_rope: bool,
}

impl Interpreter {
    pub fn new(program: Program, device: &Device) -> Result<Self> {
        Ok(Self {
            operations: program
                .layers
                .iter()
                .flatten()
                .map(|op| operation(op.clone(), device))
                .collect::<Result<_>>()?,
            head_norm: norm(&program.head_norm, device)?,
            head: matrix(&program.head, device)?,
            program,
            long_rope: false,
        })
    }
}

impl Decoder for Interpreter {
    fn set_long_rope(&mut self, long: bool) {
        self.long_rope = long;
    }

    fn forward(&mut self, tokens: &[u32], start: usize, device: &Device) -> Result<Tensor> {
        let program = &self.program;
        let hidden = program.widths[program.residual];
        let mut rows = vec![0.0; tokens.len() * hidden];
        for (&token, row) in tokens.iter().zip(rows.chunks_mut(hidden)) {
            program
                .embedding
                .read_row(token as usize, row)
                .map_err(Error::msg)?;
        }
        let embedded = (Tensor::from_vec(rows, (tokens.len(), hidden), device)?
            * f64::from(program.embedding_scale))?;
        // The other buffers are written before they are read.
        let mut buffers = vec![embedded; program.widths.len()];
        for operation in &mut self.operations {
            operation(&mut buffers, (start, self.long_rope))?;
        }
        last_row(&buffers[program.residual])?
            .apply(&self.head_norm)?
            .apply(&self.head)
    }
}

fn last_row(buffer: &Tensor) -> Result<Tensor> {
    buffer.narrow(0, buffer.dim(0)? - 1, 1)?.force_contiguous()
}

fn norm(norm: &Norm, device: &Device) -> Result<RmsNorm> {
    Ok(RmsNorm::new(
        Tensor::new(&norm.weight[..], device)?,
        norm.epsilon.into(),
    ))
}

fn optional_norm(weights: &Option<Norm>, device: &Device) -> Result<Option<RmsNorm>> {
    weights.as_ref().map(|it| norm(it, device)).transpose()
}

fn operation(op: Op, device: &Device) -> Result<Operation> {
    Ok(match op {
        Op::Linear(op) => {
            let norm = optional_norm(&op.norm, device)?;
            let parts = op.weights.iter().map(|weight| matrix(weight, device));
            let parts = parts.collect::<Result<Vec<_>>>()?;
            let bias = op
                .bias
                .map(|bias| Tensor::new(&bias[..], device))
                .transpose()?;
            Box::new(move |buffers, _| {
                let input = buffers[op.input].apply(&norm.as_ref())?;
                let products: Result<Vec<_>> = parts.iter().map(|it| it.forward(&input)).collect();
                let mut output = Tensor::cat(&products?, 1)?;
                for addend in bias
                    .iter()
                    .chain(op.accumulate.then(|| &buffers[op.output]))
                {
                    output = output.broadcast_add(addend)?;
                }
                buffers[op.output] = output;
                Ok(())
            })
        }
        Op::Glu(op) => {
            let (Some(weights), Some(gate)) = (&op.norm, &op.gate) else {
                bail!("a feed-forward without a norm or a gate is not supported");
            };
            let norm = norm(weights, device)?;
            let (gate, up) = (matrix(gate, device)?, matrix(&op.up, device)?);
            let activation = match op.activation {
                Activation::Silu => candle_nn::Activation::Silu,
                Activation::GeluTanh => candle_nn::Activation::GeluPytorchTanh,
            };
            Box::new(move |buffers, _| {
                let input = norm.forward(&buffers[op.input])?;
                buffers[op.output] =
                    (input.apply(&gate)?.apply(&activation)? * input.apply(&up)?)?;
                Ok(())
            })
        }
        Op::AddNormed(op) => {
            let norm = norm(&op.norm, device)?;
            Box::new(move |buffers, _| {
                buffers[op.output] = (&buffers[op.output] + norm.forward(&buffers[op.input])?)?;
                Ok(())
            })
        }
        Op::Narrow(kept) => Box::new(move |buffers, _| {
            for &buffer in &kept {
                buffers[buffer] = last_row(&buffers[buffer])?;
            }
            Ok(())
        }),
        Op::Attention(op) => attention(op, device)?,
        Op::Experts(op) => experts(op, device)?,
        Op::DeltaNet(_) => bail!("delta nets are not supported"),
    })
}

fn attention(op: Attention, device: &Device) -> Result<Operation> {
    let query_norm = optional_norm(&op.query_norm, device)?;
    let key_norm = optional_norm(&op.key_norm, device)?;
    let (heads, kv_heads, head_size) = (op.heads, op.kv_heads, op.head_size);
    let mut cache = ConcatKvCache::new(2);
    Ok(Box::new(move |buffers, (start, long_rope)| {
        if start == 0 {
            cache.reset();
        }
        let tokens = buffers[op.input].dim(0)?;
        // [1, heads, tokens, head_size]
        let all_heads = buffers[op.input]
            .reshape((1, tokens, (), head_size))?
            .transpose(1, 2)?;
        let take = |first, count| all_heads.narrow(1, first, count)?.force_contiguous();
        let rope = |heads: Tensor| rotate(&heads, &op.rope, start, long_rope);
        let queries = rope(take(0, heads)?.apply(&query_norm.as_ref())?)?;
        let keys = rope(take(heads, kv_heads)?.apply(&key_norm.as_ref())?)?;
        let (keys, values) = cache.append(&keys, &take(heads + kv_heads, kv_heads)?)?;
        let length = start + tokens;
        let mask_row = |query: usize| {
            let seen = (query + 1).saturating_sub(op.window.unwrap_or(usize::MAX))..=query;
            let bias = |is_seen| if is_seen { 0.0 } else { f32::NEG_INFINITY };
            (0..length).map(move |key| bias(seen.contains(&key)))
        };
        let mask = (start..length).flat_map(mask_row).collect();
        let mask = Tensor::from_vec(mask, (tokens, length), keys.device())?;
        // The queries that share a key-value head are stacked, so the cache is never repeated.
        let scores = (queries
            .reshape((1, kv_heads, (), head_size))?
            .matmul(&keys.t()?)?
            * f64::from(op.scale))?;
        let shares = ops::softmax_last_dim(
            &scores
                .reshape((heads, tokens, length))?
                .broadcast_add(&mask)?,
        )?;
        let mixed = shares.reshape((1, kv_heads, (), length))?.matmul(&values)?;
        buffers[op.output] = mixed
            .reshape((heads, tokens, head_size))?
            .transpose(0, 1)?
            .reshape((tokens, ()))?;
        Ok(())
    }))
}

fn rotate(heads: &Tensor, rope: &Rope, start: usize, long_rope: bool) -> Result<Tensor> {
    let (_, _, tokens, head_size) = heads.dims4()?;
    let pairs = rope.frequencies.len();
    let table = |wave: fn(f32) -> f32| {
        let row = |position| {
            rope.frequencies_for(long_rope)
                .iter()
                .map(move |frequency| wave(position as f32 * frequency) * rope.magnitude)
        };
        let values = (start..start + tokens).flat_map(row).collect();
        Tensor::from_vec(values, (tokens, pairs), heads.device())
    };
    let apply = if rope.interleaved {
        rotary_emb::rope_i
    } else {
        rotary_emb::rope
    };
    let rotated = apply(
        &heads.narrow(3, 0, 2 * pairs)?.contiguous()?,
        &table(f32::cos)?,
        &table(f32::sin)?,
    )?;
    match head_size - 2 * pairs {
        0 => Ok(rotated),
        rest => Tensor::cat(&[rotated, heads.narrow(3, 2 * pairs, rest)?], 3)?.contiguous(),
    }
}

/// A plain product for each expert, over the tokens that chose it.
fn experts(op: Experts, device: &Device) -> Result<Operation> {
    let (norm, router) = (norm(&op.norm, device)?, matrix(&op.router, device)?);
    let load = |Expert { gate, up, down }: &Expert| {
        Ok([
            matrix(gate, device)?,
            matrix(up, device)?,
            matrix(down, device)?,
        ])
    };
    let experts = op.experts.iter().map(load).collect::<Result<Vec<_>>>()?;
    Ok(Box::new(move |buffers, _| {
        let input = norm.forward(&buffers[op.input])?;
        let ratings = ops::softmax_last_dim(&router.forward(&input)?)?.to_vec2::<f32>()?;
        let mut routed = vec![(Vec::new(), Vec::new()); experts.len()];
        for (token, ratings) in (0u32..).zip(ratings) {
            let mut best: Vec<_> = ratings.into_iter().enumerate().collect();
            best.sort_by(|left, right| right.1.total_cmp(&left.1));
            best.truncate(op.chosen);
            let total = if op.renormalize {
                best.iter().map(|(_, rating)| rating).sum()
            } else {
                1.0
            };
            for (expert, rating) in best {
                routed[expert].0.push(token);
                routed[expert].1.push(rating / total);
            }
        }
        for ([gate, up, down], (tokens, shares)) in experts.iter().zip(routed) {
            if tokens.is_empty() {
                continue;
            }
            let tokens = Tensor::new(tokens, input.device())?;
            let shares = Tensor::new(shares, input.device())?.unsqueeze(1)?;
            let rows = input.index_select(&tokens, 0)?;
            let result = (rows.apply(gate)?.silu()? * rows.apply(up)?)?
                .apply(down)?
                .broadcast_mul(&shares)?;
            buffers[op.output] = buffers[op.output].index_add(&tokens, &result, 0)?;
        }
        Ok(())
    }))
}
