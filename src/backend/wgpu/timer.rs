//! Operations timed by the device's own clock, each in a compute pass of its own.

use std::time::Duration;

use wgpu::{Buffer, BufferUsages, CommandEncoder, ComputePassTimestampWrites};

use super::device::Device;
use super::schedule::Task;
use super::workspace::Workspace;
use crate::backend::OpTiming;
use crate::error::Result;

pub struct Timer {
    timings: Vec<OpTiming>,
    stamps: Buffer,
}

impl Timer {
    pub fn record(
        workspace: &mut Workspace,
        encoder: &mut CommandEncoder,
        tasks: Vec<Task>,
    ) -> Self {
        let device = workspace.device.clone();
        let count = 2 * tasks.len() as u32;
        let query_set = &device.raw.create_query_set(&wgpu::QuerySetDescriptor {
            label: None,
            ty: wgpu::QueryType::Timestamp,
            count,
        });
        let mut timings = Vec::new();
        for (index, (timing, launches)) in (0..).zip(tasks) {
            let writes = ComputePassTimestampWrites {
                query_set,
                beginning_of_pass_write_index: Some(2 * index),
                end_of_pass_write_index: Some(2 * index + 1),
            };
            workspace.record(encoder, launches, Some(writes));
            timings.push(timing);
        }
        let bytes = timings.len() * size_of::<[u64; 2]>();
        let resolved = device.buffer(bytes, BufferUsages::QUERY_RESOLVE | BufferUsages::COPY_SRC);
        let stamps = device.buffer(bytes, BufferUsages::MAP_READ | BufferUsages::COPY_DST);
        encoder.resolve_query_set(query_set, 0..count, &resolved, 0);
        encoder.copy_buffer_to_buffer(&resolved, 0, &stamps, 0, bytes as u64);
        Self { timings, stamps }
    }

    pub fn finish(mut self, device: &Device) -> Result<Vec<OpTiming>> {
        let stamps: Vec<[u64; 2]> = device.read(&self.stamps, self.timings.len())?;
        let tick = f64::from(device.queue.get_timestamp_period());
        for (timing, [start, end]) in self.timings.iter_mut().zip(stamps) {
            timing.elapsed = Duration::from_nanos((end.saturating_sub(start) as f64 * tick) as u64);
        }
        Ok(self.timings)
    }
}
