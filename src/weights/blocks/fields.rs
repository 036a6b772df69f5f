//! The numbers that blocks are made of.

use half::f16;

#[inline]
pub fn half(block: &[u8], at: usize) -> f32 {
    f16::from_le_bytes([block[at], block[at + 1]]).to_f32()
}

/// Field `index` of `BITS` bits, where each run of `RUN` bytes holds `RUN` fields in its lowest
/// bits, the next `RUN` above them, and so on.
#[inline]
pub fn field<const BITS: usize, const RUN: usize>(bytes: &[u8], index: usize) -> i8 {
    let planes = 8 / BITS;
    let plane = index / RUN;
    let byte = bytes[plane / planes * RUN + index % RUN];
    (byte >> (plane % planes * BITS) & ((1 << BITS) - 1)) as i8
}
