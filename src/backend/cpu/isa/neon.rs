//! NEON with the dot product extension: Apple silicon, Graviton 2 and later.

use std::arch::aarch64::*;
use std::arch::{asm, is_aarch64_feature_detected};
use std::mem::transmute;

use super::{Isa, intrinsics};

#[derive(Clone, Copy)]
pub struct Neon(());

impl Neon {
    pub fn detect() -> Option<Self> {
        is_aarch64_feature_detected!("dotprod").then_some(Self(()))
    }
}

/// The intrinsic for this instruction is not stable yet.
#[target_feature(enable = "dotprod")]
#[inline]
fn signed_dot(mut sums: uint32x4_t, a: uint32x4_t, b: uint32x4_t) -> uint32x4_t {
    // SAFETY: registers only.
    unsafe {
        asm!(
            "sdot {0:v}.4s, {1:v}.16b, {2:v}.16b",
            inout(vreg) sums, in(vreg) a, in(vreg) b,
            options(pure, nomem, nostack, preserves_flags),
        );
    }
    sums
}

impl Isa for Neon {
    const LANES: usize = 4;
    const SIGNED_BIAS: u8 = 0;
    const INTEGER_SUMS: usize = 12;
    const FLOAT_SUMS: usize = 24;

    type Ints = uint32x4_t;
    type Floats = float32x4_t;
    type Extra = [u32; 0];

    fn name(self) -> &'static str {
        "neon"
    }

    #[inline(always)]
    fn vectorize<R>(self, kernel: impl FnOnce() -> R) -> R {
        #[target_feature(enable = "dotprod")]
        #[inline(never)]
        fn run<R>(kernel: impl FnOnce() -> R) -> R {
            kernel()
        }
        // SAFETY: `self` proves that the CPU has this feature.
        unsafe { run(kernel) }
    }

    intrinsics! {
        ints(value: u32) -> uint32x4_t = vdupq_n_u32(value);
        and(a: uint32x4_t, b: uint32x4_t) -> uint32x4_t = vandq_u32(a, b);
        or(a: uint32x4_t, b: uint32x4_t) -> uint32x4_t = vorrq_u32(a, b);
        xor(a: uint32x4_t, b: uint32x4_t) -> uint32x4_t = veorq_u32(a, b);
        multiply_ints(a: uint32x4_t, b: uint32x4_t) -> uint32x4_t = vmulq_u32(a, b);
        shift_left(a: uint32x4_t, bits: u32) -> uint32x4_t = vshlq_u32(a, vdupq_n_s32(bits as i32));
        shift_right(a: uint32x4_t, bits: u32) -> uint32x4_t = vshlq_u32(a, vdupq_n_s32(-(bits as i32)));
        look_up(table: [u8; 16], a: uint32x4_t) -> uint32x4_t =
            vreinterpretq_u32_u8(vqtbl1q_u8(transmute::<[u8; 16], uint8x16_t>(table), vreinterpretq_u8_u32(a)));
        to_floats(a: uint32x4_t) -> float32x4_t = vcvtq_f32_s32(vreinterpretq_s32_u32(a));
        halves(a: uint32x4_t) -> [float32x4_t; 2] = [
            vcvt_f32_f16(vreinterpret_f16_u16(vmovn_u32(a))),
            vcvt_f32_f16(vreinterpret_f16_u16(vshrn_n_u32::<16>(a))),
        ];
        floats(value: f32) -> float32x4_t = vdupq_n_f32(value);
        add(a: float32x4_t, b: float32x4_t) -> float32x4_t = vaddq_f32(a, b);
        subtract(a: float32x4_t, b: float32x4_t) -> float32x4_t = vsubq_f32(a, b);
        multiply(a: float32x4_t, b: float32x4_t) -> float32x4_t = vmulq_f32(a, b);
        divide(a: float32x4_t, b: float32x4_t) -> float32x4_t = vdivq_f32(a, b);
        max(a: float32x4_t, b: float32x4_t) -> float32x4_t = vmaxq_f32(a, b);
        min(a: float32x4_t, b: float32x4_t) -> float32x4_t = vminq_f32(a, b);
        fused(a: float32x4_t, b: float32x4_t, c: float32x4_t) -> float32x4_t = vfmaq_f32(c, a, b);
        sum_lanes(a: float32x4_t) -> f32 = vaddvq_f32(a);
        max_lanes(a: float32x4_t) -> f32 = vmaxvq_f32(a);
    }

    #[inline(always)]
    fn dot<const CODES: u8>(
        self,
        sums: uint32x4_t,
        weights: uint32x4_t,
        x: uint32x4_t,
    ) -> uint32x4_t {
        // SAFETY: `self` proves that the CPU has the instruction.
        unsafe { signed_dot(sums, weights, x) }
    }

    #[inline(always)]
    unsafe fn transposed(self, first: *const u8, stride: usize) -> [uint32x4_t; 4] {
        // SAFETY: the caller vouches for the 4 rows.
        unsafe {
            let row = |index: usize| {
                first
                    .add(index * stride)
                    .cast::<uint32x4_t>()
                    .read_unaligned()
            };
            let (ac, bd) = (vzipq_u32(row(0), row(2)), vzipq_u32(row(1), row(3)));
            let (low, high) = (vzipq_u32(ac.0, bd.0), vzipq_u32(ac.1, bd.1));
            [low.0, low.1, high.0, high.1]
        }
    }

    #[inline(always)]
    unsafe fn load_halves(self, from: *const u16) -> float32x4_t {
        // SAFETY: the caller vouches for the memory.
        unsafe { vcvt_f32_f16(vreinterpret_f16_u16(vld1_u16(from))) }
    }

    #[inline(always)]
    unsafe fn store_halves(self, to: *mut u16, values: float32x4_t) {
        // SAFETY: the caller vouches for the memory.
        unsafe { vst1_u16(to, vreinterpret_u16_f16(vcvt_f16_f32(values))) }
    }

    #[inline(always)]
    unsafe fn store_low_bytes(self, to: *mut i8, values: uint32x4_t) {
        // SAFETY: the caller vouches for the memory.
        unsafe {
            let narrow = vmovn_u32(values);
            let bytes = vreinterpret_u32_u8(vmovn_u16(vcombine_u16(narrow, narrow)));
            to.cast::<u32>().write_unaligned(vget_lane_u32::<0>(bytes));
        }
    }
}
