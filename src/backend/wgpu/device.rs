//! An open adapter: its buffers, its compiled kernels, and its failures as errors.

use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use bytemuck::Pod;
use rustc_hash::FxHashMap;
use wgpu::{
    BindGroupLayout, Buffer, BufferUsages, CommandEncoder, ComputePipeline, Features, Limits,
};

use super::adapter;
use super::kernel::{Kernel, Launch};
use crate::backend::cpu::cache_room;
use crate::error::{Error, ErrorKind, Result};

const WORKGROUP_BYTES: u32 = 32 << 10;
/// A card's free memory is found in pieces of this size, up to this many.
const PROBE_BYTES: usize = 256 << 20;
const MOST_PROBES: usize = 32;

/// Models that are loaded on one device share its compiled kernels.
pub struct Device {
    pub(super) raw: wgpu::Device,
    pub(super) queue: wgpu::Queue,
    pub(super) info: wgpu::AdapterInfo,
    /// The size of the largest buffer that a kernel can be given.
    pub(super) binding_bytes: usize,
    /// The first error, or the loss of the device. Nothing is trusted after it.
    failure: Arc<OnceLock<String>>,
    pipelines: Mutex<FxHashMap<Kernel, (ComputePipeline, BindGroupLayout)>>,
}

impl Device {
    /// The GPU with this index, the adapter with this in its name, or else the best GPU.
    pub fn open(wanted: Option<&str>) -> Result<Arc<Self>> {
        Self::open_limited(wanted, u64::MAX)
    }

    pub(super) fn open_limited(wanted: Option<&str>, binding_bytes: u64) -> Result<Arc<Self>> {
        let adapter = adapter::find(wanted)?;
        let (info, offered) = (adapter.get_info(), adapter.limits());
        let binding_bytes = binding_bytes
            .min(offered.max_storage_buffer_binding_size)
            .min(offered.max_buffer_size)
            / 16
            * 16;
        let descriptor = wgpu::DeviceDescriptor {
            required_features: Features::IMMEDIATES
                | (adapter.features() & Features::TIMESTAMP_QUERY),
            required_limits: Limits {
                max_storage_buffer_binding_size: binding_bytes,
                max_compute_workgroup_storage_size: WORKGROUP_BYTES,
                ..offered
            },
            ..Default::default()
        };
        let (raw, queue) =
            pollster::block_on(adapter.request_device(&descriptor)).map_err(|error| {
                ErrorKind::BackendUnavailable
                    .because(format!("{} cannot be used: {error}", adapter::name(&info)))
            })?;
        let failure = Arc::new(OnceLock::new());
        let (on_error, on_loss) = (failure.clone(), failure.clone());
        raw.on_uncaptured_error(Arc::new(move |error| {
            on_error.get_or_init(|| match error {
                wgpu::Error::OutOfMemory { .. } => "it is out of memory".to_owned(),
                _ => error.to_string(),
            });
        }));
        raw.set_device_lost_callback(move |_, reason| {
            on_loss.get_or_init(|| format!("the device was lost {reason}"));
        });
        Ok(Arc::new(Self {
            raw,
            queue,
            info,
            binding_bytes: binding_bytes as usize,
            failure,
            pipelines: Mutex::default(),
        }))
    }

    pub(super) fn failed(&self, reason: impl ToString) -> Error {
        let (name, reason) = (adapter::name(&self.info), reason.to_string());
        let reason = self.failure.get().unwrap_or(&reason).trim();
        ErrorKind::InferenceFailed.because(format!("{name} failed: {reason}"))
    }

    pub(super) fn check(&self) -> Result<()> {
        self.failure
            .get()
            .map_or(Ok(()), |reason| Err(self.failed(reason)))
    }

    pub(super) fn buffer(&self, bytes: usize, usage: BufferUsages) -> Buffer {
        let size = bytes.max(1).next_multiple_of(16) as u64;
        self.raw.create_buffer(&wgpu::BufferDescriptor {
            label: None,
            size,
            usage,
            mapped_at_creation: false,
        })
    }

    pub(super) fn allocate(&self, bytes: usize) -> Result<Buffer> {
        if bytes > self.binding_bytes {
            return Err(self.failed(format!(
                "a buffer of {bytes} bytes is needed, and it binds at most {}",
                self.binding_bytes
            )));
        }
        let buffer = self.buffer(
            bytes,
            BufferUsages::STORAGE | BufferUsages::COPY_SRC | BufferUsages::COPY_DST,
        );
        self.check().map(|()| buffer)
    }

    pub(super) fn upload<T: Pod>(&self, values: &[T]) -> Result<Buffer> {
        let buffer = self.allocate(size_of_val(values))?;
        self.write(&buffer, 0, values);
        Ok(buffer)
    }

    /// Takes effect before the next submission.
    pub(super) fn write<T: Pod>(&self, buffer: &Buffer, offset: usize, values: &[T]) {
        self.queue
            .write_buffer(buffer, offset as u64, bytemuck::cast_slice(values));
    }

    pub(super) fn encoder(&self) -> CommandEncoder {
        self.raw.create_command_encoder(&Default::default())
    }

    pub(super) fn submit(&self, encoder: CommandEncoder) -> Result<()> {
        self.queue.submit([encoder.finish()]);
        self.check()
    }

    pub(super) fn wait(&self) -> Result<()> {
        // `wgpu::Device::poll` panics if the device is lost; the layer below returns that.
        let core = self
            .raw
            .as_core()
            .expect("a native build has no other kind of device");
        core.poll(wgpu::wgt::PollType::wait_indefinitely())
            .map_err(|error| self.failed(error))?;
        self.check()
    }

    /// Waits for all work, and returns the start of a mappable buffer.
    pub(super) fn read<T: Pod>(&self, buffer: &Buffer, count: usize) -> Result<Vec<T>> {
        let bytes = ..(count * size_of::<T>()) as u64;
        // If the mapping fails, `get_mapped_range` reports it.
        buffer.map_async(wgpu::MapMode::Read, bytes, |_| ());
        self.wait()?;
        let values = bytemuck::pod_collect_to_vec(
            &buffer
                .get_mapped_range(bytes)
                .map_err(|error| self.failed(error))?,
        );
        buffer.unmap();
        Ok(values)
    }

    /// Memory for caches.
    pub(super) fn room(&self) -> usize {
        match self.info.device_type {
            // The rest is for activations, and for caches that grow ahead of their use.
            wgpu::DeviceType::DiscreteGpu => self.free_bytes() / 4 * 3,
            _ => cache_room(),
        }
    }

    /// wgpu cannot ask how much memory is free, so that is found by allocating.
    pub(super) fn free_bytes(&self) -> usize {
        let probe = || {
            let scope = self.raw.push_error_scope(wgpu::ErrorFilter::OutOfMemory);
            let buffer = self.buffer(PROBE_BYTES, BufferUsages::STORAGE);
            pollster::block_on(scope.pop()).is_none().then_some(buffer)
        };
        let held: Vec<_> = std::iter::from_fn(probe).take(MOST_PROBES).collect();
        held.len() * PROBE_BYTES
    }

    /// Compiles a kernel when it is first launched.
    pub(super) fn pipeline(&self, launch: &Launch) -> (ComputePipeline, BindGroupLayout) {
        let mut pipelines = self
            .pipelines
            .lock()
            .unwrap_or_else(PoisonError::into_inner);
        pipelines
            .entry(launch.kernel)
            .or_insert_with(|| self.compile(launch))
            .clone()
    }

    fn compile(&self, launch: &Launch) -> (ComputePipeline, BindGroupLayout) {
        let entry_point = Some(launch.kernel.entry_point_and_text().0);
        let shader = wgpu::ShaderModuleDescriptor {
            label: entry_point,
            source: wgpu::ShaderSource::Wgsl(launch.source().into()),
        };
        let checks = wgpu::ShaderRuntimeChecks {
            force_loop_bounding: false,
            ..wgpu::ShaderRuntimeChecks::checked()
        };
        // SAFETY: every loop in the shaders counts up or down to a bound. The guard against endless
        // ones would keep drivers from unrolling them, and so the sums out of registers.
        let module = unsafe { self.raw.create_shader_module_trusted(shader, checks) };
        let entry = |index: usize| wgpu::BindGroupLayoutEntry {
            binding: index as u32,
            visibility: wgpu::ShaderStages::COMPUTE,
            ty: wgpu::BindingType::Buffer {
                ty: wgpu::BufferBindingType::Storage {
                    read_only: index < launch.read_only,
                },
                has_dynamic_offset: false,
                min_binding_size: None,
            },
            count: None,
        };
        let entries: Vec<_> = (0..launch.buffers.len()).map(entry).collect();
        let bindings = self
            .raw
            .create_bind_group_layout(&wgpu::BindGroupLayoutDescriptor {
                label: None,
                entries: &entries,
            });
        let layout = self
            .raw
            .create_pipeline_layout(&wgpu::PipelineLayoutDescriptor {
                label: None,
                bind_group_layouts: &[Some(&bindings)],
                immediate_size: size_of_val(&launch.parameters[..]) as u32,
            });
        let pipeline = self
            .raw
            .create_compute_pipeline(&wgpu::ComputePipelineDescriptor {
                label: entry_point,
                layout: Some(&layout),
                module: &module,
                entry_point,
                compilation_options: wgpu::PipelineCompilationOptions {
                    constants: &[],
                    zero_initialize_workgroup_memory: false,
                },
                cache: None,
            });
        (pipeline, bindings)
    }
}
