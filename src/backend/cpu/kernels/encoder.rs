//! The row operations that only encoders use.

use super::rows::exp;
use super::{Sums, UNIT_ROWS};
use crate::backend::cpu::isa::Isa;

/// The exact GELU, as `max(x, 0) - |x| erfc(|x| / √2) / 2`. `erfc` is formula 7.1.26 of Abramowitz
/// and Stegun, good to 1.5e-7. The length is a multiple of 16.
#[inline(always)]
pub fn gelu<I: Isa>(isa: I, values: &mut [f32]) {
    const SLOPE: f32 = 0.327_591_1 * std::f32::consts::FRAC_1_SQRT_2;
    let one = isa.floats(1.0);
    for values in values.chunks_exact_mut(I::LANES) {
        let x = isa.load(values);
        let size = isa.floats_of_bits(isa.and(isa.float_bits(x), isa.ints(0x7fff_ffff)));
        let t = isa.divide(one, isa.fused(size, isa.floats(SLOPE), one));
        let mut series = isa.floats(1.061_405_4);
        for coefficient in [-1.453_152_1, 1.421_413_8, -0.284_496_72, 0.254_829_6, 0.0] {
            series = isa.fused(series, t, isa.floats(coefficient));
        }
        let half = isa.multiply(size, isa.floats(-0.5));
        let erfc = isa.multiply(series, exp(isa, isa.multiply(half, size)));
        isa.store(values, isa.fused(half, erfc, isa.max(isa.floats(0.0), x)));
    }
}

/// Replaces each score by `exp(score - highest in its column)`, and returns each column's sum.
#[inline(always)]
pub fn softmax_columns<I: Isa>(isa: I, scores: &mut [Sums]) -> Sums {
    let mut totals = Sums([0.0; UNIT_ROWS]);
    for lane in (0..UNIT_ROWS).step_by(I::LANES) {
        let mut highest = isa.floats(f32::MIN);
        for Sums(row) in &*scores {
            highest = isa.max(highest, isa.load(&row[lane..]));
        }
        let mut total = isa.floats(0.0);
        for Sums(row) in &mut *scores {
            let weights = exp(isa, isa.subtract(isa.load(&row[lane..]), highest));
            total = isa.add(total, weights);
            isa.store(&mut row[lane..], weights);
        }
        isa.store(&mut totals.0[lane..], total);
    }
    totals
}
