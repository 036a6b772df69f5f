//! Operations along one row of floats.

use half::f16;

use super::integer::MAGIC;
use super::{Sums, TILE_UNITS, UNIT_ROWS};
use crate::backend::cpu::isa::{Isa, prefetch};
use crate::backend::noise;
use crate::backend::program::{Activation, Norm};

/// Good to 2 units in the last place, and exactly 0 below -88.
#[inline(always)]
pub fn exp<I: Isa>(isa: I, x: I::Floats) -> I::Floats {
    let x = isa.min(isa.floats(88.0), isa.max(isa.floats(-88.0), x));
    // The sum's lowest bits are the biased exponent of the nearest power of two.
    let shift = isa.floats(MAGIC + 127.0);
    let biased = isa.fused(x, isa.floats(std::f32::consts::LOG2_E), shift);
    let power = isa.subtract(biased, shift);
    let rest = isa.fused(power, isa.floats(-355.0 / 512.0), x);
    let rest = isa.fused(power, isa.floats(2.121_944_4e-4), rest);
    let mut series = isa.floats(1.0 / 720.0);
    for coefficient in [1.0 / 120.0, 1.0 / 24.0, 1.0 / 6.0, 0.5, 1.0, 1.0] {
        series = isa.fused(series, rest, isa.floats(coefficient));
    }
    isa.multiply(
        series,
        isa.floats_of_bits(isa.shift_left(isa.float_bits(biased), 23)),
    )
}

/// The `d` in `activation(x) = x / d`, or with no activation in `sigmoid(x) = 1 / d`.
#[inline(always)]
fn divisor<I: Isa>(isa: I, activation: Option<Activation>, x: I::Floats) -> I::Floats {
    const GELU: f32 = -2.0 * 0.797_884_6;
    // GELU's `(1 + tanh(u)) / 2` is `sigmoid(2u)`.
    let (linear, cubic) = match activation {
        Some(Activation::GeluTanh) => (GELU, GELU * 0.044_715),
        _ => (-1.0, 0.0),
    };
    let slope = isa.fused(isa.multiply(x, isa.floats(cubic)), x, isa.floats(linear));
    isa.add(isa.floats(1.0), exp(isa, isa.multiply(x, slope)))
}

/// `values = activation(gates) * values`, or `sigmoid(gates) * values` with none. The length is a
/// multiple of 16.
#[inline(always)]
pub fn gate<I: Isa>(isa: I, activation: Option<Activation>, gates: &[f32], values: &mut [f32]) {
    for (gates, values) in gates
        .chunks_exact(I::LANES)
        .zip(values.chunks_exact_mut(I::LANES))
    {
        let x = isa.load(gates);
        let below = divisor(isa, activation, x);
        let mut above = isa.load(values);
        if activation.is_some() {
            above = isa.multiply(above, x);
        }
        isa.store(values, isa.divide(above, below));
    }
}

/// `values = activation(values)`. The length is a multiple of 16.
#[inline(always)]
pub fn activate<I: Isa>(isa: I, activation: Activation, values: &mut [f32]) {
    for values in values.chunks_exact_mut(I::LANES) {
        let x = isa.load(values);
        isa.store(values, isa.divide(x, divisor(isa, Some(activation), x)));
    }
}

/// `values = cap * tanh(values / cap)`, good to 2e-7 of the cap. A value's bits do not depend on
/// its place.
#[inline(always)]
pub fn soft_cap<I: Isa>(isa: I, cap: f32, values: &mut [f32]) {
    let (whole, rest) = values.split_at_mut(values.len() / I::LANES * I::LANES);
    soft_cap_vectors(isa, cap, whole);
    if !rest.is_empty() {
        let padded = &mut [0.0; 16][..I::LANES];
        padded[..rest.len()].copy_from_slice(rest);
        soft_cap_vectors(isa, cap, padded);
        rest.copy_from_slice(&padded[..rest.len()]);
    }
}

#[inline(always)]
fn soft_cap_vectors<I: Isa>(isa: I, cap: f32, values: &mut [f32]) {
    let (one, slope) = (isa.floats(1.0), isa.floats(2.0 / cap));
    for values in values.chunks_exact_mut(I::LANES) {
        let power = exp(isa, isa.multiply(isa.load(values), slope));
        let tanh = isa.divide(isa.subtract(power, one), isa.add(power, one));
        isa.store(values, isa.multiply(tanh, isa.floats(cap)));
    }
}

#[inline(always)]
pub fn dot<I: Isa>(isa: I, a: &[f32], b: &[f32]) -> f32 {
    let (a_vectors, b_vectors) = (a.chunks_exact(I::LANES), b.chunks_exact(I::LANES));
    let rest = a_vectors.remainder().iter().zip(b_vectors.remainder());
    let mut sums = isa.floats(0.0);
    for (a, b) in a_vectors.zip(b_vectors) {
        sums = isa.fused(isa.load(a), isa.load(b), sums);
    }
    rest.fold(isa.sum_lanes(sums), |sum, (a, b)| sum + a * b)
}

#[inline(always)]
pub fn normalize<I: Isa>(isa: I, norm: &Norm, from: &[f32], to: &mut [f32]) {
    if let Some(bias) = &norm.bias {
        return layer_norm(isa, norm, bias, from, to);
    }
    let scale = 1.0 / (dot(isa, from, from) / from.len() as f32 + norm.epsilon).sqrt();
    for ((to, from), weight) in to.iter_mut().zip(from).zip(&norm.weight[..]) {
        *to = from * scale * weight;
    }
}

#[inline(always)]
fn layer_norm<I: Isa>(isa: I, norm: &Norm, bias: &[f32], from: &[f32], to: &mut [f32]) {
    let vectors = from.chunks_exact(I::LANES);
    let rest: f32 = vectors.remainder().iter().sum();
    let mut sums = isa.floats(0.0);
    for values in vectors {
        sums = isa.add(sums, isa.load(values));
    }
    let mean = (isa.sum_lanes(sums) + rest) / from.len() as f32;
    for (to, from) in to.iter_mut().zip(from) {
        *to = from - mean;
    }
    let scale = 1.0 / (dot(isa, to, to) / from.len() as f32 + norm.epsilon).sqrt();
    for ((to, weight), bias) in to.iter_mut().zip(&norm.weight[..]).zip(bias) {
        *to = *to * scale * weight + bias;
    }
}

/// Replaces `scores`, a multiple of 16, by `exp(score - highest)`. Returns the highest and the sum.
#[inline(always)]
pub fn exponentiate<I: Isa>(isa: I, scores: &mut [f32]) -> (f32, f32) {
    let mut highest = isa.floats(f32::NEG_INFINITY);
    for scores in scores.chunks_exact(I::LANES) {
        highest = isa.max(highest, isa.load(scores));
    }
    let highest = isa.max_lanes(highest);
    let mut sums = isa.floats(0.0);
    for scores in scores.chunks_exact_mut(I::LANES) {
        let weights = exp(isa, isa.subtract(isa.load(scores), isa.floats(highest)));
        sums = isa.add(sums, weights);
        isa.store(scores, weights);
    }
    (highest, isa.sum_lanes(sums))
}

#[inline(always)]
pub fn highest_noise(key: u64, ids: &[u32]) -> u64 {
    let mut highest = 0;
    for &id in ids {
        highest = highest.max(noise::bits(key, id));
    }
    highest
}

/// `total = total * keep + part * weight`.
#[inline(always)]
pub fn blend(total: &mut [f32], keep: f32, part: &[f32], weight: f32) {
    for (total, part) in total.iter_mut().zip(part) {
        *total = *total * keep + part * weight;
    }
}

/// Saturates, since an infinity in the cache would spoil even the positions that are masked out.
/// The length is a multiple of 16.
#[inline(always)]
pub fn narrow<I: Isa>(isa: I, from: &[f32], to: &mut [f16]) {
    let limit = f16::MAX.to_f32();
    for (from, to) in from
        .chunks_exact(I::LANES)
        .zip(to.chunks_exact_mut(I::LANES))
    {
        let clamped = isa.min(
            isa.floats(limit),
            isa.max(isa.floats(-limit), isa.load(from)),
        );
        // SAFETY: `to` holds `LANES` values.
        unsafe { isa.store_halves(to.as_mut_ptr().cast(), clamped) };
    }
}

/// Rotates pairs by `angles`: their cosines, then their sines.
#[inline(always)]
pub fn rotate(interleaved: bool, angles: &[f32], head: &mut [f32]) {
    let (cosines, sines) = angles.split_at(angles.len() / 2);
    let angles = cosines.iter().zip(sines);
    if interleaved {
        for ([a, b], (cosine, sine)) in head.as_chunks_mut().0.iter_mut().zip(angles) {
            (*a, *b) = (*a * cosine - *b * sine, *a * sine + *b * cosine);
        }
    } else {
        let (first, second) = head.split_at_mut(cosines.len());
        for ((a, b), (cosine, sine)) in first.iter_mut().zip(second).zip(angles) {
            (*a, *b) = (*a * cosine - *b * sine, *a * sine + *b * cosine);
        }
    }
}

/// The same few columns of each token's row.
pub struct Scatter {
    pub first: *mut f32,
    pub stride: usize,
    /// At most `UNIT_ROWS`.
    pub width: usize,
    /// Adds to what is there.
    pub accumulate: bool,
}

/// # Safety
/// Those columns must exist for each of `sums`, and nothing else may use them meanwhile.
#[inline(always)]
pub unsafe fn scatter<I: Isa>(isa: I, sums: &[Sums], to: Scatter) {
    for (token, Sums(sums)) in sums.iter().enumerate() {
        // SAFETY: passed on from the caller.
        let row =
            unsafe { std::slice::from_raw_parts_mut(to.first.add(token * to.stride), to.width) };
        // The next tile's place, which is far from the cache when there are many tokens.
        for line in [0, 16] {
            prefetch::<2>(
                row.as_ptr()
                    .wrapping_add(TILE_UNITS * UNIT_ROWS + line)
                    .cast(),
            );
        }
        match row.first_chunk_mut::<UNIT_ROWS>() {
            Some(row) => {
                for lane in (0..UNIT_ROWS).step_by(I::LANES) {
                    let mut values = isa.load(&sums[lane..]);
                    if to.accumulate {
                        values = isa.add(values, isa.load(&row[lane..]));
                    }
                    isa.store(&mut row[lane..], values);
                }
            }
            None if to.accumulate => blend(row, 1.0, sums, 1.0),
            None => row.copy_from_slice(&sums[..to.width]),
        }
    }
}

/// Value columns that one strip of a delta-net state holds.
pub const STRIP: usize = 16;

/// One token's inputs to one strip of a delta-net head.
pub struct DeltaStep<'a> {
    pub query: &'a [f32],
    pub key: &'a [f32],
    pub value: &'a [f32],
    pub decay: f32,
    pub rate: f32,
}

/// Advances `state`, `[key_size, STRIP]` with `key_size` a multiple of 4, and writes `Sᵀq`.
#[inline(always)]
pub fn delta_rule<I: Isa>(
    isa: I,
    step: &DeltaStep,
    state: &mut [[f32; STRIP]],
    output: &mut [f32],
) {
    let (keys, queries) = (step.key.as_chunks::<4>().0, step.query.as_chunks::<4>().0);
    let (state, decay) = (state.as_chunks_mut::<4>().0, isa.floats(step.decay));
    for lane in (0..STRIP).step_by(I::LANES) {
        // Four partial sums hide the latency of the additions.
        let mut parts = [isa.floats(0.0); 4];
        for (rows, keys) in state.iter().zip(keys) {
            for part in 0..4 {
                parts[part] = isa.fused(
                    isa.load(&rows[part][lane..]),
                    isa.floats(keys[part]),
                    parts[part],
                );
            }
        }
        let recalled = isa.add(isa.add(parts[0], parts[1]), isa.add(parts[2], parts[3]));
        let missing = isa.subtract(isa.load(&step.value[lane..]), isa.multiply(recalled, decay));
        let change = isa.multiply(missing, isa.floats(step.rate));
        parts = [isa.floats(0.0); 4];
        for ((rows, keys), queries) in state.iter_mut().zip(keys).zip(queries) {
            for part in 0..4 {
                let kept = isa.multiply(isa.load(&rows[part][lane..]), decay);
                let row = isa.fused(isa.floats(keys[part]), change, kept);
                isa.store(&mut rows[part][lane..], row);
                parts[part] = isa.fused(row, isa.floats(queries[part]), parts[part]);
            }
        }
        let read = isa.add(isa.add(parts[0], parts[1]), isa.add(parts[2], parts[3]));
        isa.store(&mut output[lane..], read);
    }
}
