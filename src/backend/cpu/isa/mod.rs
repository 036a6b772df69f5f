//! The few vector operations that the kernels need, once per instruction set.
//!
//! A value of an `Isa` type exists only if the CPU has those instructions, so its methods are safe.

#[cfg(target_arch = "x86_64")]
pub mod avx2;
#[cfg(target_arch = "x86_64")]
pub mod avx512;
#[cfg(target_arch = "aarch64")]
pub mod neon;
pub mod portable;

/// Weight codes under 16, whose products a whole block can sum in 16 bits.
pub const NIBBLE: u8 = 0;
/// Weight codes under 32, or under 64 in groups of 16. Taken from the middle of that range, their
/// products can be summed in 16 bits too.
pub const UNSIGNED: u8 = 1;
/// Any signed byte, plus `Isa::SIGNED_BIAS`.
pub const SIGNED: u8 = 2;

pub trait Isa: Copy + Send + Sync + 'static {
    /// 32-bit lanes in a vector: 4, 8 or 16.
    const LANES: usize;
    /// What a signed code must be raised by, where the dot product takes unsigned weights.
    const SIGNED_BIAS: u8;
    /// Whether `dot` differs between `NIBBLE`, `UNSIGNED` and `SIGNED` codes. For the last it then
    /// takes the activations' magnitudes, and for the others it keeps two 16-bit sums in a lane.
    const HAS_DOT_PER_CODING: bool = false;
    /// Vectors of sums that the quantized and the float matmul keep in registers.
    const INTEGER_SUMS: usize;
    const FLOAT_SUMS: usize;
    /// Whether four vectors of weights fit beside them, which saves loads over taking two at a time.
    const IS_WIDE: bool = Self::FLOAT_SUMS >= 24;

    type Ints: Copy;
    type Floats: Copy;
    /// Room for a byte for each activation of a block, if `HAS_DOT_PER_CODING`.
    type Extra: AsRef<[u32]> + AsMut<[u32]>;

    fn name(self) -> &'static str;

    /// Runs `kernel`, which must be `#[inline(always)]`, compiled for these instructions.
    fn vectorize<R>(self, kernel: impl FnOnce() -> R) -> R;

    fn ints(self, value: u32) -> Self::Ints;
    fn and(self, a: Self::Ints, b: Self::Ints) -> Self::Ints;
    fn or(self, a: Self::Ints, b: Self::Ints) -> Self::Ints;
    fn xor(self, a: Self::Ints, b: Self::Ints) -> Self::Ints;
    fn multiply_ints(self, a: Self::Ints, b: Self::Ints) -> Self::Ints;
    fn shift_left(self, a: Self::Ints, bits: u32) -> Self::Ints;
    fn shift_right(self, a: Self::Ints, bits: u32) -> Self::Ints;
    /// Replaces each byte, which is under 16, by that entry of `table`.
    fn look_up(self, table: [u8; 16], a: Self::Ints) -> Self::Ints;
    fn to_floats(self, a: Self::Ints) -> Self::Floats;
    /// The half floats in the low and the high 16 bits of each lane.
    fn halves(self, a: Self::Ints) -> [Self::Floats; 2];

    fn floats(self, value: f32) -> Self::Floats;
    fn add(self, a: Self::Floats, b: Self::Floats) -> Self::Floats;
    fn subtract(self, a: Self::Floats, b: Self::Floats) -> Self::Floats;
    fn multiply(self, a: Self::Floats, b: Self::Floats) -> Self::Floats;
    fn divide(self, a: Self::Floats, b: Self::Floats) -> Self::Floats;
    /// A NaN in `b` is kept.
    fn max(self, a: Self::Floats, b: Self::Floats) -> Self::Floats;
    /// A NaN in `b` is kept.
    fn min(self, a: Self::Floats, b: Self::Floats) -> Self::Floats;
    /// `a * b + c`, rounded once.
    fn fused(self, a: Self::Floats, b: Self::Floats, c: Self::Floats) -> Self::Floats;
    fn sum_lanes(self, a: Self::Floats) -> f32;
    fn max_lanes(self, a: Self::Floats) -> f32;

    /// Adds to each lane of `sums` the products of its four weight and four activation bytes.
    fn dot<const CODES: u8>(
        self,
        sums: Self::Ints,
        weights: Self::Ints,
        x: Self::Ints,
    ) -> Self::Ints;

    /// Where `dot` keeps 16-bit sums, adds them to `start`.
    #[inline(always)]
    fn end_dot<const CODES: u8>(self, sums: Self::Ints, _start: Self::Ints) -> Self::Ints {
        sums
    }

    /// Makes the compiler finish `value` here. It would otherwise put arithmetic off, or regroup it,
    /// and spill the operands meanwhile.
    #[inline(always)]
    fn pin(self, value: Self::Ints) -> Self::Ints {
        value
    }

    /// Lane `r` of vector `i` is word `i` of the 16 bytes at `first + r * stride`.
    ///
    /// # Safety
    /// Those bytes must be readable.
    unsafe fn transposed(self, first: *const u8, stride: usize) -> [Self::Ints; 4];

    /// As `transposed`, for 32 bytes.
    ///
    /// # Safety
    /// Those bytes must be readable.
    #[inline(always)]
    unsafe fn transposed_wide(self, first: *const u8, stride: usize) -> [Self::Ints; 8] {
        // SAFETY: passed on from the caller.
        let ([a, b, c, d], [e, f, g, h]) = unsafe {
            (
                self.transposed(first, stride),
                self.transposed(first.add(16), stride),
            )
        };
        [a, b, c, d, e, f, g, h]
    }

    /// Lane `r` of vector `i` is half float `i` of the 32 bytes at `first + r * stride`.
    ///
    /// # Safety
    /// Those bytes must be readable.
    #[inline(always)]
    unsafe fn transposed_halves(self, first: *const u8, stride: usize) -> [Self::Floats; 16] {
        let mut columns = [self.floats(0.0); 16];
        // SAFETY: passed on from the caller.
        let words = unsafe { self.transposed_wide(first, stride) };
        for (pair, word) in columns.as_chunks_mut().0.iter_mut().zip(words) {
            *pair = self.halves(word);
        }
        columns
    }

    /// # Safety
    /// `LANES` values must be readable.
    unsafe fn load_halves(self, from: *const u16) -> Self::Floats;

    /// # Safety
    /// `LANES` values must be writable.
    unsafe fn store_halves(self, to: *mut u16, values: Self::Floats);

    /// Stores the lowest byte of each lane.
    ///
    /// # Safety
    /// `LANES` bytes must be writable.
    unsafe fn store_low_bytes(self, to: *mut i8, values: Self::Ints);

    #[inline(always)]
    fn load(self, from: &[f32]) -> Self::Floats {
        // SAFETY: the slice is checked to hold a vector.
        unsafe {
            from[..Self::LANES]
                .as_ptr()
                .cast::<Self::Floats>()
                .read_unaligned()
        }
    }

    #[inline(always)]
    fn store(self, to: &mut [f32], values: Self::Floats) {
        let to = to[..Self::LANES].as_mut_ptr().cast::<Self::Floats>();
        // SAFETY: the slice is checked to hold a vector.
        unsafe { to.write_unaligned(values) }
    }

    #[inline(always)]
    fn float_bits(self, a: Self::Floats) -> Self::Ints {
        // SAFETY: both are `LANES` plain words.
        unsafe { std::mem::transmute_copy(&a) }
    }

    #[inline(always)]
    fn floats_of_bits(self, a: Self::Ints) -> Self::Floats {
        // SAFETY: both are `LANES` plain words.
        unsafe { std::mem::transmute_copy(&a) }
    }
}

/// Defines `Isa` methods whose bodies are register-only intrinsics.
macro_rules! intrinsics {
    ($($name:ident($($argument:ident: $type:ty),*) -> $result:ty = $body:expr;)*) => {$(
        #[inline(always)]
        fn $name(self, $($argument: $type),*) -> $result {
            // SAFETY: `self` proves that the CPU has the instruction.
            unsafe { $body }
        }
    )*};
}
use intrinsics;

/// `prefetch` for every line of `values`.
#[inline(always)]
pub fn prefetch_all<const LEVEL: u8, T>(values: *const [T]) {
    let (first, skew) = (values.cast::<u8>(), values.addr() % 64);
    for offset in (0..skew + values.len() * size_of::<T>()).step_by(64) {
        prefetch::<LEVEL>(first.wrapping_add(offset));
    }
}

/// Defines `Isa::pin` for a class of registers, which only a function with its feature may name.
#[cfg(target_arch = "x86_64")]
macro_rules! pin {
    ($feature:literal, $class:ident, $vector:ty) => {
        #[inline(always)]
        fn pin(self, value: $vector) -> $vector {
            #[target_feature(enable = $feature)]
            #[inline]
            fn pin(mut value: $vector) -> $vector {
                // SAFETY: there is no instruction.
                unsafe { std::arch::asm!("/* {} */", inout($class) value, options(nostack, preserves_flags)) };
                value
            }
            // SAFETY: `self` proves that the CPU has the feature.
            unsafe { pin(value) }
        }
    };
}
#[cfg(target_arch = "x86_64")]
use pin;

/// Asks for the cache line at `address`, which need not be mapped, to be brought into cache level
/// 1 or 2.
#[inline(always)]
pub fn prefetch<const LEVEL: u8>(address: *const u8) {
    // SAFETY: a prefetch reads nothing and cannot fault.
    #[cfg(target_arch = "x86_64")]
    unsafe {
        use std::arch::x86_64::{_MM_HINT_T0, _MM_HINT_T1, _mm_prefetch};
        match LEVEL {
            1 => _mm_prefetch::<_MM_HINT_T0>(address.cast()),
            _ => _mm_prefetch::<_MM_HINT_T1>(address.cast()),
        }
    }
    // SAFETY: as above.
    #[cfg(target_arch = "aarch64")]
    unsafe {
        std::arch::asm!(
            "prfm pldl{level}keep, [{address}]",
            level = const LEVEL,
            address = in(reg) address.addr(),
            options(nostack, readonly, preserves_flags),
        );
    }
}
