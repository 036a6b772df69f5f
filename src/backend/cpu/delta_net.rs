//! The gated delta rule. A layer's state is the last convolution inputs of each head, then each
//! value head's matrix in strips of columns.

use super::Machine;
use super::disjoint::{Disjoint, grown};
use super::kernels::rows::{DeltaStep, STRIP};
use super::slots::Slots;
use crate::backend::Span;
use crate::backend::program::{Activation, DeltaNet};

const LARGEST_HEAD: usize = 256;

pub struct Recurrence {
    /// Where this layer starts in a state.
    offset: usize,
    /// `[taps, channels]`.
    convolution: Vec<f32>,
}

fn channels(op: &DeltaNet) -> usize {
    2 * op.key_heads * op.key_size + op.value_heads * op.value_size
}

/// The values that a layer takes in a state.
pub fn layer_length(op: &DeltaNet) -> usize {
    (op.taps - 1) * channels(op) + op.value_heads * op.key_size * op.value_size
}

/// A layer's inputs for one step.
#[derive(Clone, Copy)]
pub struct Inputs<'a> {
    pub op: &'a DeltaNet,
    pub rows: &'a [f32],
    /// Each span with its first row.
    pub spans: &'a [(usize, &'a Span)],
    pub states: &'a Slots<f32>,
}

impl Inputs<'_> {
    fn width(&self) -> usize {
        channels(self.op) + self.op.value_heads * (self.op.value_size + 2)
    }

    fn row(&self, row: usize) -> &[f32] {
        &self.rows[row * self.width()..][..self.width()]
    }

    /// Part of a span's state, zeroed if the sequence starts here.
    ///
    /// # Safety
    /// Nothing else may use that part meanwhile.
    #[expect(
        clippy::mut_from_ref,
        reason = "threads share the states, in separate parts"
    )]
    unsafe fn state(&self, span: &Span, start: usize, length: usize) -> &mut [f32] {
        // SAFETY: `pointer` checks the bounds; the caller vouches for sole use.
        let state = unsafe {
            std::slice::from_raw_parts_mut(self.states.pointer(span.state, start, length), length)
        };
        if span.start == 0 {
            state.fill(0.0);
        }
        state
    }
}

impl Recurrence {
    pub fn new(op: &DeltaNet, offset: usize) -> Self {
        let by_tap = |tap| op.convolution.iter().copied().skip(tap).step_by(op.taps);
        Self {
            offset,
            convolution: (0..op.taps).flat_map(by_tap).collect(),
        }
    }

    pub fn run(
        &self,
        machine: &mut Machine,
        inputs: Inputs,
        mixed: &mut Vec<f32>,
        output: &mut [f32],
    ) {
        let (op, tokens) = (inputs.op, inputs.rows.len() / inputs.width());
        let mixed = grown(mixed, tokens * channels(op));
        self.convolve(machine, inputs, mixed);
        self.recur(machine, inputs, mixed, output);
        let matrices = op.value_heads * op.key_size * op.value_size;
        machine.profiler.count(
            4 * inputs.spans.len() * layer_length(op),
            3 * tokens * matrices,
        );
    }

    /// Fills `mixed` with each token's convolved, activated and scaled `q`, `k` and `v`.
    fn convolve(&self, machine: &mut Machine, inputs: Inputs, mixed: &mut [f32]) {
        let (op, kernels, mixed) = (inputs.op, &*machine.kernels, Disjoint::new(mixed));
        let (channels, past) = (channels(op), op.taps - 1);
        let heads = 2 * op.key_heads + op.value_heads;
        machine.pool.run(inputs.spans.len() * heads, |item| {
            let ((first_row, span), head) = (inputs.spans[item / heads], item % heads);
            let (first, size) = match head.checked_sub(2 * op.key_heads) {
                None => (head * op.key_size, op.key_size),
                Some(head) => (
                    2 * op.key_heads * op.key_size + head * op.value_size,
                    op.value_size,
                ),
            };
            // SAFETY: each item has its own channels of its span's state.
            let remembered = unsafe { inputs.state(span, self.offset + past * first, past * size) };
            let fresh = |token: usize| &inputs.row(first_row + token)[first..][..size];
            let sums = &mut [0.0; LARGEST_HEAD][..size];
            for token in 0..span.tokens.len() {
                sums.fill(0.0);
                for (tap, weights) in self.convolution.chunks(channels).enumerate() {
                    let values = match (token + tap).checked_sub(past) {
                        Some(token) => fresh(token),
                        None => &remembered[(token + tap) * size..],
                    };
                    let terms = values.iter().zip(&weights[first..]);
                    sums.iter_mut()
                        .zip(terms)
                        .for_each(|(sum, (value, weight))| *sum += value * weight);
                }
                // SAFETY: each item has its own channels of its span's rows.
                let mixed = unsafe { mixed.part((first_row + token) * channels + first, size) };
                mixed.copy_from_slice(sums);
                kernels.gate(None, sums, mixed);
                if head < 2 * op.key_heads {
                    let size = if head < op.key_heads {
                        size as f32
                    } else {
                        1.0
                    };
                    let scale = 1.0 / ((kernels.dot(mixed, mixed) + 1e-6) * size).sqrt();
                    mixed.iter_mut().for_each(|value| *value *= scale);
                }
            }
            for token in span.tokens.len().saturating_sub(past)..span.tokens.len() {
                if past > 0 {
                    remembered.copy_within(size.., 0);
                    remembered[(past - 1) * size..].copy_from_slice(fresh(token));
                }
            }
        });
    }

    fn recur(&self, machine: &mut Machine, inputs: Inputs, mixed: &[f32], output: &mut [f32]) {
        let (op, kernels, output) = (inputs.op, &*machine.kernels, Disjoint::new(output));
        let (channels, keys) = (channels(op), op.key_heads * op.key_size);
        let (matrix, values) = (op.key_size * op.value_size, op.value_heads * op.value_size);
        machine
            .pool
            .run(inputs.spans.len() * op.value_heads, |item| {
                let ((first_row, span), head) =
                    (inputs.spans[item / op.value_heads], item % op.value_heads);
                let key_head = if op.tiled_heads {
                    head % op.key_heads
                } else {
                    head / (op.value_heads / op.key_heads)
                };
                let rows = first_row..first_row + span.tokens.len();
                let rates = |row: usize| {
                    let tail = &inputs.row(row)[channels + values..];
                    let (a, b) = (
                        tail[head] + op.decay_bias[head],
                        tail[op.value_heads + head],
                    );
                    let softplus = a.max(0.0) + (-a.abs()).exp().ln_1p();
                    ((op.decay[head] * softplus).exp(), 1.0 / (1.0 + (-b).exp()))
                };
                let rates: Vec<_> = rows.clone().map(rates).collect();
                // SAFETY: each item has its own head of its span's rows.
                let result = |row: usize| unsafe {
                    output.part(row * values + head * op.value_size, op.value_size)
                };
                // SAFETY: each item has its own head of its span's state.
                let state = unsafe {
                    inputs.state(
                        span,
                        self.offset + (op.taps - 1) * channels + head * matrix,
                        matrix,
                    )
                };
                // A strip stays in the first-level cache for all the tokens.
                for (strip, state) in state.as_chunks_mut().0.chunks_mut(op.key_size).enumerate() {
                    for (row, &(decay, rate)) in rows.clone().zip(&rates) {
                        let mixed = &mixed[row * channels..];
                        let step = DeltaStep {
                            query: &mixed[key_head * op.key_size..][..op.key_size],
                            key: &mixed[keys + key_head * op.key_size..][..op.key_size],
                            value: &mixed[2 * keys + head * op.value_size + strip * STRIP..],
                            decay,
                            rate,
                        };
                        kernels.delta_rule(&step, state, &mut result(row)[strip * STRIP..]);
                    }
                }
                let read = &mut [0.0; LARGEST_HEAD][..op.value_size];
                for row in rows {
                    let result = result(row);
                    read.copy_from_slice(result);
                    kernels.normalize(&op.norm, read, result);
                    kernels.gate(
                        Some(Activation::Silu),
                        &inputs.row(row)[channels + head * op.value_size..],
                        result,
                    );
                }
            });
    }
}
