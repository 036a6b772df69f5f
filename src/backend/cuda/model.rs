//! A program with its weights on the card.

use super::cache::{CacheLayout, padded_head_size};
use super::device::Device;
use super::parameters::{self, Ending};
use super::upload::{Part, Uploader};
use crate::backend::gpu::layout::{CHUNK_COLUMNS, Layout, Rows};
use crate::backend::program::{self, Activation, Buffer, Op, Program};
use crate::error::Result;
use crate::weights::Weight;

pub struct Model {
    pub widths: Vec<usize>,
    pub residual: Buffer,
    pub embedding: Part,
    pub embedding_scale: f32,
    /// Each with its layer, and the buffers that it reads and writes.
    pub operations: Vec<(usize, Operation, [Buffer; 2])>,
    pub head: Product,
    pub cache: CacheLayout,
}

/// The kernels' parameters here lack the addresses that depend on the step.
pub enum Operation {
    Product(Product),
    AddNormed(parameters::Norm),
    Attention(parameters::Attention),
    DeltaNet(parameters::DeltaNet),
    Experts(Box<Experts>),
    Narrow(Vec<Buffer>),
}

/// Matrices that multiply the same input and fill one output row together.
pub struct Product {
    pub parts: Vec<Part>,
    pub columns: usize,
    pub norm: parameters::Norm,
    pub ending: Ending,
}

pub struct Experts {
    /// Its last output is the shared expert's gate, if there is one.
    pub router: Product,
    /// Gate and up, then down.
    pub routed: [Product; 2],
    pub shared: Option<[Product; 2]>,
    pub count: usize,
    pub chosen: usize,
    pub renormalize: bool,
}

impl Product {
    /// Of one expert, if there are several.
    pub fn bytes(&self) -> usize {
        let column_of_chunks = |part: &Part| part.matrix.tiles as usize * part.layout.chunk_bytes();
        self.columns.div_ceil(CHUNK_COLUMNS)
            * self.parts.iter().map(column_of_chunks).sum::<usize>()
    }

    pub fn outputs(&self) -> usize {
        self.parts
            .iter()
            .map(|part| part.matrix.outputs as usize)
            .sum()
    }
}

impl Model {
    pub fn load(device: &Device, program: &Program) -> Result<Self> {
        let mut loader = Loader {
            device,
            uploader: Uploader::new(device)?,
            cache: CacheLayout::default(),
        };
        let mut operations = Vec::new();
        for (layer, ops) in program.layers.iter().enumerate() {
            for op in ops {
                let (operation, buffers) = loader.operation(op)?;
                operations.push((layer, operation, buffers));
            }
        }
        let head_norm = loader.norm(Some(&program.head_norm))?;
        let head = loader.product(&[Rows::plain(&program.head)], head_norm, Ending::Store)?;
        let tied = program.has_tied_head();
        Ok(Self {
            widths: program.widths.clone(),
            residual: program.residual,
            embedding: if tied {
                head.parts[0]
            } else {
                loader.uploader.upload(&[Rows::plain(&program.embedding)])?
            },
            embedding_scale: program.embedding_scale,
            operations,
            head,
            cache: loader.cache,
        })
    }
}

struct Loader<'a> {
    device: &'a Device,
    uploader: Uploader<'a>,
    cache: CacheLayout,
}

impl Loader<'_> {
    fn operation(&mut self, op: &Op) -> Result<(Operation, [Buffer; 2])> {
        Ok(match op {
            Op::Linear(linear) => {
                let norm = self.norm(linear.norm.as_ref())?;
                let ending = if linear.accumulate {
                    Ending::Add
                } else {
                    Ending::Store
                };
                let product = self.stack(&linear.weights, linear.bias.as_deref(), norm, ending)?;
                (Operation::Product(product), [linear.input, linear.output])
            }
            Op::Glu(glu) => {
                let norm = self.norm(Some(&glu.norm))?;
                let ending = match glu.activation {
                    Activation::Silu => Ending::GateSilu,
                    Activation::GeluTanh => Ending::GateGelu,
                };
                let product = self.product(&[Rows::Gated(&glu.gate, &glu.up)], norm, ending)?;
                (Operation::Product(product), [glu.input, glu.output])
            }
            Op::AddNormed(add) => (
                Operation::AddNormed(self.norm(Some(&add.norm))?),
                [add.input, add.output],
            ),
            Op::Attention(op) => (
                Operation::Attention(self.attention(op)?),
                [op.input, op.output],
            ),
            Op::DeltaNet(op) => (
                Operation::DeltaNet(self.delta_net(op)?),
                [op.input, op.output],
            ),
            Op::Experts(op) => (
                Operation::Experts(Box::new(self.experts(op)?)),
                [op.input, op.output],
            ),
            Op::Narrow(buffers) => (Operation::Narrow(buffers.clone()), [buffers[0]; 2]),
        })
    }

    fn norm(&self, norm: Option<&program::Norm>) -> Result<parameters::Norm> {
        let Some(norm) = norm else {
            return Ok(parameters::Norm::default());
        };
        Ok(parameters::Norm {
            weight: self.device.upload(&norm.weight)?,
            epsilon: norm.epsilon,
            unused: 0,
        })
    }

    fn product(
        &mut self,
        experts: &[Rows],
        norm: parameters::Norm,
        ending: Ending,
    ) -> Result<Product> {
        Ok(Product {
            parts: vec![self.uploader.upload(experts)?],
            columns: experts[0].shape()[1],
            norm,
            ending,
        })
    }

    /// Neighbours of one layout become one matrix.
    fn stack(
        &mut self,
        weights: &[Weight],
        bias: Option<&[f32]>,
        norm: parameters::Norm,
        ending: Ending,
    ) -> Result<Product> {
        let mut product = Product {
            parts: Vec::new(),
            columns: weights[0].shape()[1],
            norm,
            ending,
        };
        for run in weights.chunk_by(|a, b| Layout::holding([a]) == Layout::holding([b])) {
            let first_output = product.outputs();
            let mut part = self
                .uploader
                .upload(&[Rows::Stacked(run, bias.map(|bias| &bias[first_output..]))])?;
            part.matrix.first_output = first_output as u32;
            product.parts.push(part);
        }
        Ok(product)
    }

    fn attention(&mut self, op: &program::Attention) -> Result<parameters::Attention> {
        Ok(parameters::Attention {
            frequencies: self.device.upload(&op.rope.frequencies)?,
            norms: [
                self.norm(op.query_norm.as_ref())?,
                self.norm(op.key_norm.as_ref())?,
            ],
            layer_offset: self.cache.add_attention(op),
            heads: op.heads as u32,
            kv_heads: op.kv_heads as u32,
            size: op.head_size as u32,
            padded_size: padded_head_size(op) as u32,
            gated: op.gated.into(),
            window: op
                .window
                .and_then(|window| window.try_into().ok())
                .unwrap_or(u32::MAX),
            pairs: op.rope.frequencies.len() as u32,
            interleaved: op.rope.interleaved.into(),
            magnitude: op.rope.magnitude,
            scale: op.scale * std::f32::consts::LOG2_E,
            ..Default::default()
        })
    }

    fn delta_net(&mut self, op: &program::DeltaNet) -> Result<parameters::DeltaNet> {
        Ok(parameters::DeltaNet {
            convolution: self.device.upload(&op.convolution)?,
            decay: self.device.upload(&op.decay)?,
            decay_bias: self.device.upload(&op.decay_bias)?,
            norm: self.norm(Some(&op.norm))?,
            layer_offset: self.cache.add_delta_net(op),
            key_heads: op.key_heads as u32,
            value_heads: op.value_heads as u32,
            key_size: op.key_size as u32,
            value_size: op.value_size as u32,
            tiled_heads: op.tiled_heads.into(),
            taps: op.taps as u32,
            ..Default::default()
        })
    }

    fn experts(&mut self, op: &program::Experts) -> Result<Experts> {
        let norm = self.norm(Some(&op.norm))?;
        let router = op.router_and_shared_gate();
        let shared = op
            .shared
            .as_ref()
            .map(|shared| std::slice::from_ref(&shared.expert));
        Ok(Experts {
            router: self.stack(&router, None, norm, Ending::Store)?,
            routed: self.expert_products(&op.experts, norm)?,
            shared: shared
                .map(|expert| self.expert_products(expert, norm))
                .transpose()?,
            count: op.experts.len(),
            chosen: op.chosen,
            renormalize: op.renormalize,
        })
    }

    fn expert_products(
        &mut self,
        experts: &[program::Expert],
        norm: parameters::Norm,
    ) -> Result<[Product; 2]> {
        let gated: Vec<_> = experts
            .iter()
            .map(|expert| Rows::Gated(&expert.gate, &expert.up))
            .collect();
        let down: Vec<_> = experts
            .iter()
            .map(|expert| Rows::plain(&expert.down))
            .collect();
        Ok([
            self.product(&gated, norm, Ending::GateSilu)?,
            self.product(&down, parameters::Norm::default(), Ending::Store)?,
        ])
    }
}
