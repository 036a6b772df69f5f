//! What the engine asks of a device, and the devices that answer.
//!
//! A model is a [`Program`]: a list of operations over a few buffers. A [`Backend`] runs that
//! program for one ragged [`Step`] at a time and never owns the decode loop.

pub mod candle;
pub mod cpu;
#[cfg(feature = "cuda")]
pub mod cuda;
#[cfg(any(feature = "cuda", feature = "wgpu"))]
pub mod gpu;
mod noise;
pub mod program;

mod step;
pub mod support;
#[cfg(feature = "wgpu")]
pub mod wgpu;

pub use program::Program;
pub use step::{
    Allowed, Draw, PAGE_TOKENS, PageId, ReadRequest, ReadResult, Sampling, Span, StateId, Step,
};

use crate::error::Result;

#[cfg(any(test, feature = "cuda", feature = "wgpu"))]
fn f32_matrix(values: &[f32], [rows, columns]: [usize; 2]) -> crate::weights::Weight {
    use crate::weights::{Bytes, Dense, FloatType, Weight};
    Weight::Dense(Dense {
        float: FloatType::F32,
        rows,
        columns,
        data: Bytes::new(bytemuck::cast_slice::<_, u8>(values).to_vec()),
    })
}

pub trait Backend: Send {
    fn capabilities(&self) -> &Capabilities;

    /// Runs the layers and stores the step's keys, values and recurrent state. A device may return
    /// before it has finished, so that the caller can compute masks meanwhile.
    fn forward(&mut self, step: &Step) -> Result<()>;

    /// Answers one `ReadRequest` for each read of the last step, in order. Called once after every
    /// `forward`, also with no reads, and returns when the step has finished.
    fn sample(&mut self, requests: &[ReadRequest]) -> Result<Vec<ReadResult>>;

    /// Copies the first `tokens` positions of a page, in every layer.
    fn copy_page(&mut self, from: PageId, to: PageId, tokens: usize) -> Result<()>;

    /// Copies the recurrent state of every layer.
    fn copy_state(&mut self, from: StateId, to: StateId) -> Result<()>;

    /// Starts or stops measuring each operation.
    fn set_timing(&mut self, on: bool);

    /// The operations measured since the last call, in the order in which they ran.
    fn take_timings(&mut self) -> Vec<OpTiming>;
}

/// What the scheduler needs to know of a loaded model on its device.
#[derive(Clone, Debug)]
pub struct Capabilities {
    /// The device in words, for the report.
    pub device: String,
    /// False for CPUs and software adapters.
    pub is_gpu: bool,
    /// Logits per position; may exceed the tokenizer's vocabulary.
    pub vocabulary: usize,
    /// Whether pages can be shared and a sequence cut back. If not, the back end holds one
    /// sequence, which only grows or starts again at position 0.
    pub forks: bool,
    /// Size of one page of keys and values over all layers.
    pub page_bytes: usize,
    /// Size of one recurrent state; 0 for a pure transformer.
    pub state_bytes: usize,
    /// Room for pages and states together. Both are allocated when an id is first used, so ids
    /// are handed out from 0 and reused.
    pub cache_bytes: usize,
    /// Tokens that a step carries for about the price of one.
    pub free_tokens: usize,
    /// Tokens at which a step saturates the arithmetic.
    pub saturating_tokens: usize,
    /// The most tokens in one step.
    pub max_step_tokens: usize,
    /// A sequence that grows past this length must be computed again, with `Span::long_rope`.
    pub long_rope_past: Option<usize>,
}

#[derive(Clone, Debug)]
pub struct OpTiming {
    /// `None` for the embedding and the output head.
    pub layer: Option<usize>,
    pub name: &'static str,
    pub elapsed: std::time::Duration,
    /// Weight and cache bytes read.
    pub bytes: u64,
    pub multiply_adds: u64,
}
