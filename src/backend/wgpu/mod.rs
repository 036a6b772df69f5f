//! GPUs through Vulkan, Metal and DX12.

mod adapter;
mod cache;
mod device;
mod kernel;
mod matrix;
mod model;
mod product;
mod sample;
mod schedule;
mod tables;
#[cfg(test)]
mod tests;
mod timer;
mod workspace;

use std::sync::Arc;

pub use self::device::Device;
use self::model::{Context, Model};
use self::product::MATVEC_ROWS;
use self::schedule::{ATTENTION_ROWS, schedule};
use self::timer::Timer;
use self::workspace::Workspace;
use super::gpu::tables::{SplitKv, StepTables};
use super::{
    Backend, Capabilities, OpTiming, PageId, Program, ReadRequest, ReadResult, StateId, Step,
};
use crate::error::{ErrorKind, Result};

const MOST_STEP_TOKENS: usize = 512;
/// Attention workgroups that fill a large GPU. wgpu does not tell a device's size.
const ATTENTION_WORKGROUPS: usize = 512;

pub struct Wgpu {
    capabilities: Capabilities,
    model: Model,
    context: Context,
    workspace: Workspace,
    split_kv: SplitKv,
    embedded_tokens: usize,
    timing: bool,
    /// Of the running step.
    timer: Option<Timer>,
    timings: Vec<OpTiming>,
}

impl Wgpu {
    /// Loads `program` on the adapter that [`Device::open`] finds. Fails with `BackendUnavailable`
    /// when there is none, or it has too little memory.
    pub fn new(program: Arc<Program>, device: Option<&str>) -> Result<Self> {
        Self::on(Device::open(device)?, &program)
    }

    pub fn on(device: Arc<Device>, program: &Program) -> Result<Self> {
        Self::load(device, program).map_err(|error| ErrorKind::BackendUnavailable.because(error))
    }

    fn load(device: Arc<Device>, program: &Program) -> Result<Self> {
        let (model, mut context) = model::load(&device, program)?;
        device.submit(device.encoder())?;
        let room = device.room();
        // The engine gives states at most half of the cache.
        let for_states = context.states.limit_to(&device, room / 2);
        let cache_bytes = context.pages.limit_to(&device, 2 * for_states);
        let (page_bytes, state_bytes) = (context.pages.slot_bytes(), context.states.slot_bytes());
        if cache_bytes < page_bytes + state_bytes {
            return Err(device.failed("the weights leave too little memory for a cache"));
        }
        let max_step_tokens =
            (device.binding_bytes / (4 * model::widest_row(&model))).clamp(1, MOST_STEP_TOKENS);
        device.check()?;
        Ok(Self {
            capabilities: Capabilities {
                device: adapter::name(&device.info),
                is_gpu: adapter::is_gpu(&device.info),
                vocabulary: model.head.outputs,
                forks: true,
                page_bytes,
                state_bytes,
                cache_bytes,
                free_tokens: MATVEC_ROWS,
                saturating_tokens: max_step_tokens.min(128),
                max_step_tokens,
                long_rope_past: program.long_rope_past(),
            },
            model,
            context,
            workspace: Workspace::new(device),
            split_kv: divide_attention(program),
            embedded_tokens: program.embedding.shape()[0],
            timing: false,
            timer: None,
            timings: Vec::new(),
        })
    }
}

fn divide_attention(program: &Program) -> SplitKv {
    let (group, kv_heads) = program.attention_heads();
    SplitKv {
        stretch_tokens: (ATTENTION_ROWS / group).max(1),
        stretches: ATTENTION_WORKGROUPS.div_ceil(kv_heads),
    }
}

impl Backend for Wgpu {
    fn capabilities(&self) -> &Capabilities {
        &self.capabilities
    }

    fn forward(&mut self, step: &Step) -> Result<()> {
        step.check(self.capabilities.max_step_tokens, self.embedded_tokens)?;
        let workspace = &mut self.workspace;
        let pages = step.spans.iter().flat_map(|span| &span.pages).copied();
        let mut copies = self.context.pages.prepare(workspace, pages)?;
        let states = step.spans.iter().map(|span| span.state);
        copies.extend(self.context.states.prepare(workspace, states)?);
        let tables = StepTables::new(step, self.split_kv, u64::from, u64::from);
        let tasks = schedule(&self.model, &self.context, workspace, &tables)?;
        let mut encoder = workspace.device.encoder();
        if self.timing {
            workspace.record(&mut encoder, copies, None);
            self.timer = Some(Timer::record(workspace, &mut encoder, tasks));
        } else {
            let launches = tasks.into_iter().flat_map(|(_, launches)| launches);
            workspace.record(&mut encoder, copies.into_iter().chain(launches), None);
        }
        workspace.device.submit(encoder)
    }

    fn sample(&mut self, requests: &[ReadRequest]) -> Result<Vec<ReadResult>> {
        let results = sample::sample(&mut self.workspace, requests, self.capabilities.vocabulary)?;
        if let Some(timer) = self.timer.take() {
            self.timings.extend(timer.finish(&self.workspace.device)?);
        }
        Ok(results)
    }

    /// Copies the whole page: the slots past `tokens` may hold anything.
    fn copy_page(&mut self, from: PageId, to: PageId, _tokens: usize) -> Result<()> {
        self.context.pages.copy(from, to);
        Ok(())
    }

    fn copy_state(&mut self, from: StateId, to: StateId) -> Result<()> {
        self.context.states.copy(from, to);
        Ok(())
    }

    fn set_timing(&mut self, on: bool) {
        let features = self.workspace.device.raw.features();
        self.timing = on && features.contains(wgpu::Features::TIMESTAMP_QUERY);
    }

    fn take_timings(&mut self) -> Vec<OpTiming> {
        std::mem::take(&mut self.timings)
    }
}
