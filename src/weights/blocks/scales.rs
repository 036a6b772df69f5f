//! How a block of random bytes gets scales that suit a model.

use half::f16;

#[derive(Clone, Copy)]
pub enum Scales {
    /// A half float at this byte, and the deviation of random codes' values when it is 1.
    Half(usize, f32),
    /// The same, followed by a minimum: the multiple of the scale that centres the values.
    Pair(usize, f32, f32),
    Other(fn(&mut [u8], f32)),
}

impl Scales {
    pub fn set(self, block: &mut [u8], deviation: f32) {
        let (at, unit_deviation, centring) = match self {
            Self::Half(at, unit_deviation) => (at, unit_deviation, None),
            Self::Pair(at, unit_deviation, centring) => (at, unit_deviation, Some(centring)),
            Self::Other(set) => return set(block, deviation),
        };
        // Real files have scales of both signs, which also evens out lopsided code ranges.
        let sign = if block[at] & 1 == 0 { 1.0 } else { -1.0 };
        let scale = sign * deviation / unit_deviation;
        block[at..at + 2].copy_from_slice(&f16::from_f32(scale).to_le_bytes());
        if let Some(centring) = centring {
            block[at + 2..at + 4].copy_from_slice(&f16::from_f32(scale * centring).to_le_bytes());
        }
    }
}
