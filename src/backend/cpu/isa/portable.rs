//! Plain Rust: the twin that the other instruction sets are tested against, and the last resort.

use std::array::from_fn;

use half::f16;

use super::Isa;

#[derive(Clone, Copy)]
pub struct Portable;

type Ints = [u32; 4];
type Floats = [f32; 4];

macro_rules! lanewise {
    ($($name:ident($($argument:ident: $type:ty),*) -> $result:ty = |$lane:pat_param| $body:expr;)*) => {$(
        #[inline]
        fn $name(self, $($argument: $type),*) -> $result {
            from_fn(|$lane| $body)
        }
    )*};
}

impl Isa for Portable {
    const LANES: usize = 4;
    const SIGNED_BIAS: u8 = 0;
    const INTEGER_SUMS: usize = 2;
    const FLOAT_SUMS: usize = 4;

    type Ints = Ints;
    type Floats = Floats;
    type Extra = [u32; 0];

    fn name(self) -> &'static str {
        "portable"
    }

    fn vectorize<R>(self, kernel: impl FnOnce() -> R) -> R {
        kernel()
    }

    lanewise! {
        ints(value: u32) -> Ints = |_| value;
        and(a: Ints, b: Ints) -> Ints = |i| a[i] & b[i];
        or(a: Ints, b: Ints) -> Ints = |i| a[i] | b[i];
        xor(a: Ints, b: Ints) -> Ints = |i| a[i] ^ b[i];
        multiply_ints(a: Ints, b: Ints) -> Ints = |i| a[i].wrapping_mul(b[i]);
        shift_left(a: Ints, bits: u32) -> Ints = |i| a[i] << bits;
        shift_right(a: Ints, bits: u32) -> Ints = |i| a[i] >> bits;
        look_up(table: [u8; 16], a: Ints) -> Ints =
            |i| u32::from_le_bytes(a[i].to_le_bytes().map(|code| table[usize::from(code & 15)]));
        to_floats(a: Ints) -> Floats = |i| a[i] as i32 as f32;
        halves(a: Ints) -> [Floats; 2] = |half| a.map(|pair| f16::from_bits((pair >> (16 * half)) as u16).to_f32());
        floats(value: f32) -> Floats = |_| value;
        add(a: Floats, b: Floats) -> Floats = |i| a[i] + b[i];
        subtract(a: Floats, b: Floats) -> Floats = |i| a[i] - b[i];
        multiply(a: Floats, b: Floats) -> Floats = |i| a[i] * b[i];
        divide(a: Floats, b: Floats) -> Floats = |i| a[i] / b[i];
        max(a: Floats, b: Floats) -> Floats = |i| if a[i] > b[i] { a[i] } else { b[i] };
        min(a: Floats, b: Floats) -> Floats = |i| if a[i] < b[i] { a[i] } else { b[i] };
        fused(a: Floats, b: Floats, c: Floats) -> Floats = |i| a[i].mul_add(b[i], c[i]);
    }

    fn sum_lanes(self, a: Floats) -> f32 {
        a.iter().sum()
    }

    fn max_lanes(self, a: Floats) -> f32 {
        a.into_iter().fold(f32::NEG_INFINITY, f32::max)
    }

    fn dot<const CODES: u8>(self, sums: Ints, weights: Ints, x: Ints) -> Ints {
        from_fn(|i| {
            let pairs = weights[i].to_le_bytes().into_iter().zip(x[i].to_le_bytes());
            let products = pairs.map(|(w, x)| i32::from(w as i8) * i32::from(x as i8));
            sums[i].wrapping_add_signed(products.sum())
        })
    }

    unsafe fn transposed(self, first: *const u8, stride: usize) -> [Ints; 4] {
        // SAFETY: the caller vouches for the 4 rows.
        let word = |offset| unsafe { first.add(offset).cast::<u32>().read_unaligned() };
        from_fn(|index| from_fn(|row| word(row * stride + 4 * index)))
    }

    unsafe fn load_halves(self, from: *const u16) -> Floats {
        // SAFETY: the caller vouches for the memory.
        unsafe { from.cast::<[f16; 4]>().read() }.map(f16::to_f32)
    }

    unsafe fn store_halves(self, to: *mut u16, values: Floats) {
        // SAFETY: the caller vouches for the memory.
        unsafe { to.cast::<[f16; 4]>().write(values.map(f16::from_f32)) }
    }

    unsafe fn store_low_bytes(self, to: *mut i8, values: Ints) {
        // SAFETY: the caller vouches for the memory.
        unsafe { to.cast::<[i8; 4]>().write(values.map(|value| value as i8)) }
    }
}
