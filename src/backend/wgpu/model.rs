//! A program with its weights and caches on the device.

use std::sync::Arc;

use wgpu::Buffer;

use super::cache::{Shelf, Slots};
use super::device::Device;
use super::matrix::{Shard, Uploader};
use super::product::{Ending, Norm, Product};
use crate::backend::PAGE_TOKENS;
use crate::backend::gpu::layout::{Layout, Rows};
use crate::backend::program::{self, Activation, Op, Program, Rope};
use crate::error::Result;
use crate::weights::Weight;

pub struct Model {
    pub widths: Vec<usize>,
    pub residual: program::Buffer,
    pub embedding: Vec<Shard>,
    pub embedding_scale: f32,
    /// Each with its layer, and the buffers that it reads and writes.
    pub operations: Vec<(usize, Operation, [program::Buffer; 2])>,
    pub head: Product,
    pub ropes: Vec<Arc<Rope>>,
    pub pages: Slots,
    pub states: Slots,
}

pub enum Operation {
    Product(Product),
    AddNormed(Norm),
    Attention(Attention),
    DeltaNet(DeltaNet),
    Experts(Box<Experts>),
    Narrow(Vec<program::Buffer>),
}

pub struct Attention {
    pub op: program::Attention,
    pub norms: Buffer,
    /// An index into `Model::ropes`.
    pub rope: usize,
    pub keys: Shelf,
    pub values: Shelf,
}

pub struct DeltaNet {
    pub op: program::DeltaNet,
    pub constants: Buffer,
    pub history: Shelf,
    pub state: Shelf,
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

impl Model {
    pub fn load(device: &Device, program: &Program) -> Result<Self> {
        let mut loader = Loader {
            device,
            uploader: Uploader::new(device),
            ropes: Vec::new(),
            pages: Slots::default(),
            states: Slots::default(),
        };
        let mut operations = Vec::new();
        for (layer, ops) in program.layers.iter().enumerate() {
            for op in ops {
                let (operation, buffers) = loader.operation(op)?;
                operations.push((layer, operation, buffers));
            }
        }
        let head = loader.product(
            &[Rows::plain(&program.head)],
            Some(&program.head_norm),
            Ending::Store,
        )?;
        let embedding = match program.has_tied_head() {
            true => head.shards.clone(),
            false => loader
                .uploader
                .upload(&[Rows::plain(&program.embedding)], 0)?,
        };
        Ok(Self {
            widths: program.widths.clone(),
            residual: program.residual,
            embedding,
            embedding_scale: program.embedding_scale,
            operations,
            head,
            ropes: loader.ropes,
            pages: loader.pages,
            states: loader.states,
        })
    }

    /// The most floats that a token takes in any buffer.
    pub fn widest_row(&self) -> usize {
        let inner = self
            .operations
            .iter()
            .map(|(_, operation, _)| match operation {
                Operation::Experts(op) => {
                    let routed = op
                        .routed
                        .iter()
                        .map(|product| op.chosen * product.outputs());
                    let others = op
                        .shared
                        .iter()
                        .flatten()
                        .chain([&op.router])
                        .map(Product::outputs);
                    routed.chain(others).max().unwrap_or(0)
                }
                _ => 0,
            });
        inner
            .chain(self.widths.iter().copied())
            .fold(self.head.outputs(), usize::max)
    }
}

struct Loader<'a> {
    device: &'a Device,
    uploader: Uploader<'a>,
    ropes: Vec<Arc<Rope>>,
    pages: Slots,
    states: Slots,
}

impl Loader<'_> {
    fn operation(&mut self, op: &Op) -> Result<(Operation, [program::Buffer; 2])> {
        Ok(match op {
            Op::Linear(op) => {
                let ending = if op.accumulate {
                    Ending::Add
                } else {
                    Ending::Store
                };
                let product =
                    self.stack(&op.weights, op.bias.as_deref(), op.norm.as_ref(), ending)?;
                (Operation::Product(product), [op.input, op.output])
            }
            Op::Glu(op) => {
                let ending = match op.activation {
                    Activation::Silu => Ending::GateSilu,
                    Activation::GeluTanh => Ending::GateGelu,
                };
                let product =
                    self.product(&[Rows::Gated(&op.gate, &op.up)], Some(&op.norm), ending)?;
                (Operation::Product(product), [op.input, op.output])
            }
            Op::AddNormed(op) => (
                Operation::AddNormed(self.norm(&op.norm)?),
                [op.input, op.output],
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

    fn norm(&self, norm: &program::Norm) -> Result<Norm> {
        Ok(Norm {
            weight: self.device.upload(&norm.weight)?,
            epsilon: norm.epsilon,
        })
    }

    fn product(
        &mut self,
        experts: &[Rows],
        norm: Option<&program::Norm>,
        ending: Ending,
    ) -> Result<Product> {
        Ok(Product {
            shards: self.uploader.upload(experts, 0)?,
            norm: norm.map(|norm| self.norm(norm)).transpose()?,
            ending,
        })
    }

    /// Neighbours of one layout become one matrix.
    fn stack(
        &mut self,
        weights: &[Weight],
        bias: Option<&[f32]>,
        norm: Option<&program::Norm>,
        ending: Ending,
    ) -> Result<Product> {
        let mut product = Product {
            shards: Vec::new(),
            norm: norm.map(|norm| self.norm(norm)).transpose()?,
            ending,
        };
        for run in weights.chunk_by(|a, b| Layout::holding([a]) == Layout::holding([b])) {
            let first_output = product.outputs();
            let rows = Rows::Stacked(run, bias.map(|bias| &bias[first_output..]));
            product
                .shards
                .extend(self.uploader.upload(&[rows], first_output)?);
        }
        Ok(product)
    }

    fn attention(&mut self, op: &program::Attention) -> Result<Attention> {
        let known = self
            .ropes
            .iter()
            .position(|rope| Arc::ptr_eq(rope, &op.rope));
        let rope = known.unwrap_or_else(|| {
            self.ropes.push(op.rope.clone());
            self.ropes.len() - 1
        });
        let weights = |norm: &Option<program::Norm>| {
            norm.as_ref()
                .map_or(vec![1.0; op.head_size], |norm| norm.weight.to_vec())
        };
        let page_bytes = 2 * PAGE_TOKENS * op.kv_heads * op.head_size;
        Ok(Attention {
            op: op.clone(),
            norms: self
                .device
                .upload(&[weights(&op.query_norm), weights(&op.key_norm)].concat())?,
            rope,
            keys: self.pages.add_shelf(self.device, page_bytes)?,
            values: self.pages.add_shelf(self.device, page_bytes)?,
        })
    }

    fn delta_net(&mut self, op: &program::DeltaNet) -> Result<DeltaNet> {
        let constants =
            [&op.convolution, &op.decay, &op.decay_bias, &op.norm.weight].map(|values| &values[..]);
        let history = op.convolution.len() / op.taps * (op.taps - 1);
        Ok(DeltaNet {
            op: op.clone(),
            constants: self.device.upload(&constants.concat())?,
            history: self.states.add_shelf(self.device, 4 * history)?,
            state: self.states.add_shelf(
                self.device,
                4 * op.value_heads * op.key_size * op.value_size,
            )?,
        })
    }

    fn experts(&mut self, op: &program::Experts) -> Result<Experts> {
        let shared = op
            .shared
            .as_ref()
            .map(|shared| std::slice::from_ref(&shared.expert));
        Ok(Experts {
            router: self.stack(
                &op.router_and_shared_gate(),
                None,
                Some(&op.norm),
                Ending::Store,
            )?,
            routed: self.expert_products(&op.experts, &op.norm)?,
            shared: shared
                .map(|expert| self.expert_products(expert, &op.norm))
                .transpose()?,
            count: op.experts.len(),
            chosen: op.chosen,
            renormalize: op.renormalize,
        })
    }

    fn expert_products(
        &mut self,
        experts: &[program::Expert],
        norm: &program::Norm,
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
            self.product(&gated, Some(norm), Ending::GateSilu)?,
            self.product(&down, None, Ending::Store)?,
        ])
    }
}
