//! The buffers that a step works in, which grow to the largest step so far, and the recording of
//! launches over them.

use std::sync::Arc;

use bytemuck::Pod;
use rustc_hash::FxHashMap;
use wgpu::{
    BindGroup, Buffer, BufferUsages, CommandEncoder, ComputePassTimestampWrites, ComputePipeline,
};

use super::device::Device;
use super::kernel::{Kernel, Launch};
use crate::backend::program;
use crate::error::Result;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Area {
    Rows(program::Buffer),
    Narrowed(program::Buffer),
    Tables,
    Queries,
    Partials,
    Mixed,
    RouterLogits,
    Choices,
    Shares,
    Lists,
    Hidden,
    Results,
    SharedResults,
    Logits,
    Draws,
    Shortlists,
    /// What the host reads; no kernel can use it.
    Download,
}

pub struct Workspace {
    pub device: Arc<Device>,
    areas: FxHashMap<Area, Buffer>,
    bound: FxHashMap<(Kernel, Vec<Buffer>), (ComputePipeline, BindGroup)>,
}

impl Workspace {
    pub fn new(device: Arc<Device>) -> Self {
        Self {
            device,
            areas: FxHashMap::default(),
            bound: FxHashMap::default(),
        }
    }

    /// Keeps its contents only if it already had this many words.
    pub fn area(&mut self, area: Area, words: usize) -> Result<Buffer> {
        let bytes = 4 * words;
        if let Some(buffer) = self
            .areas
            .get(&area)
            .filter(|buffer| buffer.size() >= bytes as u64)
        {
            return Ok(buffer.clone());
        }
        let roomy = bytes
            .next_power_of_two()
            .min(self.device.binding_bytes)
            .max(bytes);
        let buffer = match area {
            Area::Download => self
                .device
                .buffer(roomy, BufferUsages::MAP_READ | BufferUsages::COPY_DST),
            _ => self.device.allocate(roomy)?,
        };
        if self.areas.insert(area, buffer.clone()).is_some() {
            self.unbind();
        }
        Ok(buffer)
    }

    pub fn send<T: Pod>(&mut self, area: Area, values: &[T]) -> Result<Buffer> {
        let buffer = self.area(area, size_of_val(values) / 4)?;
        self.device.write(&buffer, 0, values);
        Ok(buffer)
    }

    /// Lets go of buffers that have been replaced.
    pub fn unbind(&mut self) {
        self.bound.clear();
    }

    /// Records one compute pass.
    pub fn record(
        &mut self,
        encoder: &mut CommandEncoder,
        launches: impl IntoIterator<Item = Launch>,
        timestamp_writes: Option<ComputePassTimestampWrites>,
    ) {
        let mut pass = encoder.begin_compute_pass(&wgpu::ComputePassDescriptor {
            label: None,
            timestamp_writes,
        });
        for launch in launches {
            let key = (launch.kernel, launch.buffers.clone());
            let (pipeline, group) = self
                .bound
                .entry(key)
                .or_insert_with(|| bind(&self.device, &launch));
            let [x, y, z] = launch.grid.map(|count| count as u32);
            pass.set_pipeline(pipeline);
            pass.set_bind_group(0, &*group, &[]);
            pass.set_immediates(0, bytemuck::cast_slice(&launch.parameters));
            pass.dispatch_workgroups(x, y, z);
        }
    }
}

fn bind(device: &Device, launch: &Launch) -> (ComputePipeline, BindGroup) {
    let (pipeline, layout) = device.pipeline(launch);
    let entries: Vec<_> = ((0..).zip(&launch.buffers))
        .map(|(binding, buffer)| wgpu::BindGroupEntry {
            binding,
            resource: buffer.as_entire_binding(),
        })
        .collect();
    let group = device.raw.create_bind_group(&wgpu::BindGroupDescriptor {
        label: None,
        layout: &layout,
        entries: &entries,
    });
    (pipeline, group)
}
