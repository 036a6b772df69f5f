//! What a lowered program is made of on the device.

use std::sync::Arc;

use wgpu::Buffer;

use super::Wgpu;
use super::cache::{BufferId, Slots};
use super::device::Device;
use super::matrix::{Shard, Uploader};
use crate::backend::PAGE_TOKENS;
use crate::backend::gpu::layout::{Layout, Rows};
use crate::backend::gpu::model::{self, Target, Upload};
use crate::backend::program::{self, Program, Rope};
use crate::error::Result;

pub type Model = model::Model<Wgpu>;
pub type Operation = model::Operation<Wgpu>;
pub type Product = model::Product<Wgpu>;
pub type Experts = model::Experts<Wgpu>;

impl Target for Wgpu {
    type Part = Shard;
    type Norm = Norm;
    type Attention = Attention;
    type DeltaNet = DeltaNet;
    const REORDERS_INPUT: bool = true;
}

#[derive(Clone)]
pub struct Norm {
    pub weight: Buffer,
    pub epsilon: f32,
}

pub struct Attention {
    pub op: program::Attention,
    pub norms: Buffer,
    /// An index into `Context::ropes`.
    pub rope: usize,
    pub keys: BufferId,
    pub values: BufferId,
}

pub struct DeltaNet {
    pub op: program::DeltaNet,
    pub constants: Buffer,
    pub history: BufferId,
    pub state: BufferId,
}

/// The RoPE tables, the KV cache and the recurrent states.
#[derive(Default)]
pub struct Context {
    pub ropes: Vec<Arc<Rope>>,
    pub pages: Slots,
    pub states: Slots,
}

pub fn load(device: &Device, program: &Program) -> Result<(Model, Context)> {
    let mut loader = Loader {
        device,
        uploader: Uploader::new(device),
        context: Context::default(),
    };
    Ok((Model::load(&mut loader, program)?, loader.context))
}

/// The most floats that a token takes in any buffer.
pub fn widest_row(model: &Model) -> usize {
    let mut widths = model.widths.clone();
    for (_, operation, _) in &model.operations {
        if let Operation::Experts(op) = operation {
            let others = op.shared.iter().flatten().chain([&op.router]);
            widths.extend(others.map(|product| product.outputs));
            widths.extend(op.routed.iter().map(|product| op.chosen * product.outputs));
        }
    }
    widths.into_iter().fold(model.head.outputs, usize::max)
}

struct Loader<'a> {
    device: &'a Device,
    uploader: Uploader<'a>,
    context: Context,
}

impl Upload<Wgpu> for Loader<'_> {
    fn matrix(
        &mut self,
        experts: &[Rows],
        layout: Layout,
        first_output: usize,
    ) -> Result<Vec<Shard>> {
        self.uploader.upload(experts, layout, first_output)
    }

    fn norm(&mut self, norm: &program::Norm) -> Result<Norm> {
        Ok(Norm {
            weight: self.device.upload(&norm.weight)?,
            epsilon: norm.epsilon,
        })
    }

    fn attention(&mut self, op: &program::Attention) -> Result<Attention> {
        let Context { ropes, pages, .. } = &mut self.context;
        let known = ropes.iter().position(|rope| Arc::ptr_eq(rope, &op.rope));
        let rope = known.unwrap_or_else(|| {
            ropes.push(op.rope.clone());
            ropes.len() - 1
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
            keys: pages.add_buffer(self.device, page_bytes)?,
            values: pages.add_buffer(self.device, page_bytes)?,
        })
    }

    fn delta_net(&mut self, op: &program::DeltaNet) -> Result<DeltaNet> {
        let constants =
            [&op.convolution, &op.decay, &op.decay_bias, &op.norm.weight].map(|values| &values[..]);
        let states = &mut self.context.states;
        Ok(DeltaNet {
            op: op.clone(),
            constants: self.device.upload(&constants.concat())?,
            history: states.add_buffer(self.device, 4 * op.history_values())?,
            state: states.add_buffer(self.device, 4 * op.state_values())?,
        })
    }
}
