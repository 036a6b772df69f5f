//! What a lowered program is made of on the card.

use super::Cuda;
use super::cache::{CacheLayout, padded_head_size};
use super::device::Device;
use super::parameters;
use super::upload::{Part, Uploader};
use crate::backend::gpu::layout::{Layout, Rows};
use crate::backend::gpu::model::{self, Target, Upload};
use crate::backend::program::{self, Program};
use crate::error::Result;

pub type Model = model::Model<Cuda>;
pub type Operation = model::Operation<Cuda>;
pub type Product = model::Product<Cuda>;
pub type Experts = model::Experts<Cuda>;

/// The kernels' parameters here lack the addresses that depend on the step.
impl Target for Cuda {
    type Part = Part;
    type Norm = parameters::Norm;
    type Attention = (program::Attention, parameters::Attention);
    type DeltaNet = (program::DeltaNet, parameters::DeltaNet);
    const REORDERS_INPUT: bool = false;
}

pub fn load(device: &Device, program: &Program) -> Result<(Model, CacheLayout)> {
    let mut loader = Loader {
        device,
        uploader: Uploader::new(device)?,
        cache: CacheLayout::default(),
    };
    Ok((Model::load(&mut loader, program)?, loader.cache))
}

struct Loader<'a> {
    device: &'a Device,
    uploader: Uploader<'a>,
    cache: CacheLayout,
}

impl Loader<'_> {
    fn optional_norm(&mut self, norm: &Option<program::Norm>) -> Result<parameters::Norm> {
        norm.as_ref()
            .map_or(Ok(Default::default()), |norm| self.norm(norm))
    }
}

impl Upload<Cuda> for Loader<'_> {
    fn matrix(
        &mut self,
        experts: &[Rows],
        layout: Layout,
        first_output: usize,
    ) -> Result<Vec<Part>> {
        Ok(vec![self.uploader.upload(experts, layout, first_output)?])
    }

    fn norm(&mut self, norm: &program::Norm) -> Result<parameters::Norm> {
        Ok(parameters::Norm {
            weight: self.device.upload(&norm.weight)?,
            epsilon: norm.epsilon,
            unused: 0,
        })
    }

    fn attention(
        &mut self,
        op: &program::Attention,
    ) -> Result<(program::Attention, parameters::Attention)> {
        let frequencies = [false, true].map(|long| op.rope.frequencies_for(long));
        let parameters = parameters::Attention {
            frequencies: self.device.upload(&frequencies.concat())?,
            norms: [
                self.optional_norm(&op.query_norm)?,
                self.optional_norm(&op.key_norm)?,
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
        };
        Ok((op.clone(), parameters))
    }

    fn delta_net(
        &mut self,
        op: &program::DeltaNet,
    ) -> Result<(program::DeltaNet, parameters::DeltaNet)> {
        let parameters = parameters::DeltaNet {
            convolution: self.device.upload(&op.convolution)?,
            decay: self.device.upload(&op.decay)?,
            decay_bias: self.device.upload(&op.decay_bias)?,
            norm: self.norm(&op.norm)?,
            layer_offset: self.cache.add_delta_net(op),
            key_heads: op.key_heads as u32,
            value_heads: op.value_heads as u32,
            key_size: op.key_size as u32,
            value_size: op.value_size as u32,
            tiled_heads: op.tiled_heads.into(),
            taps: op.taps as u32,
            ..Default::default()
        };
        Ok((op.clone(), parameters))
    }
}
