//! NVIDIA GPUs of compute capability 7.5 and up, through the driver alone.

#[cfg(test)]
mod benchmarks;
mod cache;
mod device;
mod model;
mod parameters;
mod product;
mod schedule;
mod scratch;
#[cfg(test)]
mod tests;
mod upload;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use cudarc::driver::sys::CUevent_flags::CU_EVENT_DEFAULT;
use cudarc::driver::{CudaContext, CudaEvent};

use self::cache::Cache;
use self::device::{Device, Graph, Image, Launch, Pinned, StagingBuffer};
use self::model::Model;
use self::parameters::{Kernel, Sample};
use self::schedule::{TableAddresses, Task, schedule};
use self::scratch::{Area, Scratch, logit_width};
use super::gpu::NONE;
use super::gpu::draws::Draws;
use super::gpu::tables::{SplitKv, StepTables};
use super::{
    Backend, Capabilities, OpTiming, PageId, Program, ReadRequest, ReadResult, StateId, Step,
    cpu::sampler,
};
use crate::error::{ErrorKind, Result};

/// The rows of an attention block: tokens times the query heads that share a key-value head.
const ATTENTION_ROWS: usize = 64;
/// Recording costs as much as several steps launched one kernel at a time.
const RUNS_BEFORE_CAPTURE: usize = 3;
/// Larger steps take the card longer to run than the host to launch.
const MOST_RECORDED_TOKENS: usize = 512;
const MOST_GRAPHS: usize = 64;
const MOST_COUNTED_SHAPES: usize = 4096;
/// Left free for the driver's graphs and for tables that grow.
const RESERVED_BYTES: usize = 384 << 20;

pub struct Cuda {
    capabilities: Capabilities,
    model: Model,
    scratch: Scratch,
    cache: Cache,
    split_kv: SplitKv,
    embedded_tokens: usize,
    step_staging: StagingBuffer,
    draw_staging: StagingBuffer,
    drawn: Pinned,
    shape_runs: HashMap<TableAddresses, usize>,
    graphs: HashMap<TableAddresses, Graph>,
    timing: bool,
    /// The running step's tasks, between the events that time them.
    timed: Vec<(OpTiming, [CudaEvent; 2])>,
    timings: Vec<OpTiming>,
    device: Device,
}

impl Cuda {
    /// Loads `program` on the card with this index or with this in its name, or else on the first.
    /// Fails with `BackendUnavailable` when there is no driver, no such card or too little memory.
    pub fn new(program: Arc<Program>, device: Option<&str>) -> Result<Self> {
        let load = || {
            let card = device::find_card(device)?;
            let (major, minor) = card.compute_capability()?;
            let Some(&image) = Image::usable((major, minor)).first() else {
                let name = card.name()?;
                return Err(ErrorKind::BackendUnavailable.because(format!(
                    "{name} has compute capability {major}.{minor}; 7.5 or later is needed"
                )));
            };
            Self::load(&card, image, &program)
        };
        load().map_err(|error| ErrorKind::BackendUnavailable.because(error))
    }

    fn load(card: &Arc<CudaContext>, image: Image, program: &Program) -> Result<Self> {
        let device = Device::new(card, image)?;
        let split_kv = divide_attention(program, device.multiprocessors)?;
        let (model, layout) = model::load(&device, program)?;
        let scratch = Scratch::new(&device, &model, split_kv)?;
        let cache = Cache::new(&device, layout.clone())?;
        card.synchronize()?;
        let (free, _) = card.mem_get_info()?;
        let cache_bytes = free.saturating_sub(RESERVED_BYTES + layout.slab_bytes());
        if cache_bytes < layout.slab_bytes() + layout.state_bytes {
            let free = free >> 20;
            return Err(ErrorKind::BackendUnavailable.because(format!(
                "the weights leave {free} MiB of the card's memory, too little for a cache"
            )));
        }
        Ok(Self {
            capabilities: Capabilities {
                device: card.name()?,
                is_gpu: true,
                vocabulary: model.head.outputs,
                forks: true,
                page_bytes: layout.page_bytes,
                state_bytes: layout.state_bytes,
                // States are allocated one by one, and the driver rounds each up.
                cache_bytes: cache_bytes / 10 * 9,
                free_tokens: product::MATVEC_TOKENS,
                saturating_tokens: scratch
                    .tokens
                    .min(8 * device.multiprocessors.next_power_of_two()),
                max_step_tokens: scratch.tokens,
                long_rope_past: program.long_rope_past(),
            },
            embedded_tokens: program.embedding.shape()[0],
            step_staging: StagingBuffer::new(&device, 1 << 20)?,
            draw_staging: StagingBuffer::new(&device, 1 << 20)?,
            drawn: Pinned::new(&device, 4 * scratch.tokens)?,
            model,
            scratch,
            cache,
            split_kv,
            shape_runs: HashMap::new(),
            graphs: HashMap::new(),
            timing: false,
            timed: Vec::new(),
            timings: Vec::new(),
            device,
        })
    }

    /// Refuses what would make a kernel leave its buffers, and allocates the step's pages and states.
    fn admit(&mut self, step: &Step) -> Result<()> {
        step.check(self.scratch.tokens, self.embedded_tokens)?;
        let page = step.spans.iter().flat_map(|span| &span.pages).max();
        let state = step.spans.iter().map(|span| span.state).max();
        self.cache
            .reserve(&self.device, page.copied().unwrap_or(0), state.unwrap_or(0))
    }

    fn run_timed(&mut self, tasks: Vec<Task>) -> Result<()> {
        let mark = || self.device.stream.record_event(Some(CU_EVENT_DEFAULT));
        for (timing, launches) in tasks {
            let start = mark()?;
            self.device.run(&launches)?;
            self.timed.push((timing, [start, mark()?]));
        }
        Ok(())
    }

    /// Counts a step of this shape, and says whether it has come often enough to be recorded.
    fn recurs(&mut self, addresses: TableAddresses) -> bool {
        if self.shape_runs.len() >= MOST_COUNTED_SHAPES || self.graphs.len() >= MOST_GRAPHS {
            self.shape_runs.clear();
            self.graphs.clear();
        }
        let runs = self.shape_runs.entry(addresses).or_default();
        *runs += 1;
        *runs >= RUNS_BEFORE_CAPTURE && addresses.shape.tokens <= MOST_RECORDED_TOKENS
    }

    fn start_draws(&mut self, requests: &[ReadRequest]) -> Result<()> {
        let draws = Draws::new(requests, self.capabilities.vocabulary);
        if draws.entries.is_empty() {
            return Ok(());
        }
        let mut tables: Vec<&[u8]> = vec![bytemuck::cast_slice(&draws.entries)];
        for list in &draws.lists {
            tables.push(bytemuck::cast_slice(list));
        }
        let start = self.draw_staging.send(&self.device, &tables)?;
        let sample = Sample {
            draws: start,
            words: start + tables[0].len() as u64,
            logits: self.scratch[Area::Logits],
            tokens: self.drawn.address(),
            width: logit_width(&self.model) as u32,
            unused: 0,
        };
        let launch = Launch::new(Kernel::Sample, [draws.entries.len(), 1, 1], 1024, sample);
        self.device.run([&launch.with_shared(9 << 10)])
    }
}

fn divide_attention(program: &Program, multiprocessors: usize) -> Result<SplitKv> {
    let (group, kv_heads) = program.attention_heads();
    if group > ATTENTION_ROWS {
        return Err(ErrorKind::BackendUnavailable.because(format!(
            "{group} query heads share a key-value head; the CUDA kernels take {ATTENTION_ROWS}"
        )));
    }
    Ok(SplitKv {
        stretch_tokens: ATTENTION_ROWS / group,
        stretches: (2 * multiprocessors).div_ceil(kv_heads),
    })
}

impl Backend for Cuda {
    fn capabilities(&self) -> &Capabilities {
        &self.capabilities
    }

    fn forward(&mut self, step: &Step) -> Result<()> {
        self.device.card().bind_to_thread()?;
        self.admit(step)?;
        let tables = StepTables::new(
            step,
            self.split_kv,
            |id| self.cache.page(id),
            |id| self.cache.state(id),
        );
        let addresses = TableAddresses {
            start: self
                .step_staging
                .send(&self.device, &TableAddresses::bytes(&tables))?,
            shape: tables.shape(),
        };
        if self.timing || !self.graphs.contains_key(&addresses) {
            let tasks = schedule(&self.device, &self.model, &self.scratch, &tables, addresses)?;
            if self.timing {
                return self.run_timed(tasks);
            }
            let launches = tasks.iter().flat_map(|(_, launches)| launches);
            if !self.recurs(addresses) {
                return self.device.run(launches);
            }
            self.graphs.insert(addresses, self.device.record(launches)?);
        }
        Ok(self.graphs[&addresses].0.launch()?)
    }

    fn sample(&mut self, requests: &[ReadRequest]) -> Result<Vec<ReadResult>> {
        self.device.card().bind_to_thread()?;
        self.start_draws(requests)?;
        self.device.stream.synchronize()?;
        for (timing, [start, end]) in self.timed.drain(..) {
            self.timings.push(OpTiming {
                elapsed: Duration::from_secs_f32(start.elapsed_ms(&end)? / 1e3),
                ..timing
            });
        }
        let mut drawn = bytemuck::cast_slice::<_, u32>(self.drawn.bytes())
            .iter()
            .copied();
        let answer = |(row, request): (usize, &ReadRequest)| match request {
            ReadRequest::Token(_) => drawn
                .next()
                .filter(|&token| token != NONE)
                .map(ReadResult::Token)
                .ok_or_else(sampler::not_finite),
            ReadRequest::Logits => {
                let start =
                    self.scratch[Area::Logits] + (4 * row * logit_width(&self.model)) as u64;
                self.device
                    .download(start, self.capabilities.vocabulary)
                    .map(ReadResult::Logits)
            }
        };
        requests.iter().enumerate().map(answer).collect()
    }

    fn copy_page(&mut self, from: PageId, to: PageId, tokens: usize) -> Result<()> {
        self.device.card().bind_to_thread()?;
        self.cache.copy_page(&self.device, from, to, tokens)
    }

    fn copy_state(&mut self, from: StateId, to: StateId) -> Result<()> {
        self.device.card().bind_to_thread()?;
        self.cache.copy_state(&self.device, from, to)
    }

    fn set_timing(&mut self, on: bool) {
        self.timing = on;
    }

    fn take_timings(&mut self) -> Vec<OpTiming> {
        std::mem::take(&mut self.timings)
    }
}
