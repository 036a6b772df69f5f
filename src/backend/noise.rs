//! Sampling's Gumbel noise, as a hash of the seed, the position and the token.

use std::f32::consts::LN_2;

pub fn key(seed: u64, position: usize) -> u64 {
    mix(mix(seed) ^ position as u64)
}

#[inline(always)]
pub fn bits(key: u64, id: u32) -> u64 {
    mix(key ^ u64::from(id))
}

pub fn gumbel(bits: u64) -> f32 {
    let uniform = ((bits >> 41) as f32 + 0.5) / (1 << 23) as f32;
    -(-uniform.ln()).ln()
}

/// Hashes below this cannot give noise above `height`, as noise is under `(leading ones + 2) ln 2`.
pub fn least_bits(height: f32) -> u64 {
    !u64::MAX.unbounded_shr((height / LN_2 - 2.0) as u32)
}

/// The SplitMix64 step.
#[inline(always)]
fn mix(value: u64) -> u64 {
    let value = value.wrapping_add(0x9e37_79b9_7f4a_7c15);
    let value = (value ^ (value >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let value = (value ^ (value >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    value ^ (value >> 31)
}
