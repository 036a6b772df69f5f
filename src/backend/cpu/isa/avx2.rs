//! AVX2 with FMA and F16C, and with AVX-VNNI where `VNNI` is set.

use std::arch::x86_64::*;
use std::mem::transmute;

use super::{Isa, SIGNED, intrinsics, pin};

#[derive(Clone, Copy)]
pub struct Avx2<const VNNI: bool>(());

impl<const VNNI: bool> Avx2<VNNI> {
    pub fn detect() -> Option<Self> {
        let present = is_x86_feature_detected!("avx2")
            && is_x86_feature_detected!("fma")
            && is_x86_feature_detected!("f16c")
            && (!VNNI || is_x86_feature_detected!("avxvnni"));
        present.then_some(Self(()))
    }
}

const EVEN_THEN_ODD: [u8; 16] = [0, 1, 4, 5, 8, 9, 12, 13, 2, 3, 6, 7, 10, 11, 14, 15];

impl<const VNNI: bool> Isa for Avx2<VNNI> {
    const LANES: usize = 8;
    const SIGNED_BIAS: u8 = if VNNI { 128 } else { 0 };
    const HAS_DOT_PER_CODING: bool = !VNNI;
    const INTEGER_SUMS: usize = if VNNI { 10 } else { 8 };
    const FLOAT_SUMS: usize = 12;

    type Ints = __m256i;
    type Floats = __m256;
    type Extra = [u32; 8];

    fn name(self) -> &'static str {
        if VNNI { "avx-vnni" } else { "avx2" }
    }

    #[inline(always)]
    fn vectorize<R>(self, kernel: impl FnOnce() -> R) -> R {
        #[target_feature(enable = "avx2,fma,f16c")]
        #[inline(never)]
        fn plain<R>(kernel: impl FnOnce() -> R) -> R {
            kernel()
        }
        #[target_feature(enable = "avx2,fma,f16c,avxvnni")]
        #[inline(never)]
        fn with_vnni<R>(kernel: impl FnOnce() -> R) -> R {
            kernel()
        }
        // SAFETY: `self` proves that the CPU has these features.
        unsafe {
            if VNNI {
                with_vnni(kernel)
            } else {
                plain(kernel)
            }
        }
    }

    pin!("avx2", ymm_reg, __m256i);

    intrinsics! {
        ints(value: u32) -> __m256i = _mm256_set1_epi32(value as i32);
        and(a: __m256i, b: __m256i) -> __m256i = _mm256_and_si256(a, b);
        or(a: __m256i, b: __m256i) -> __m256i = _mm256_or_si256(a, b);
        xor(a: __m256i, b: __m256i) -> __m256i = _mm256_xor_si256(a, b);
        multiply_ints(a: __m256i, b: __m256i) -> __m256i = _mm256_mullo_epi32(a, b);
        shift_left(a: __m256i, bits: u32) -> __m256i = _mm256_sllv_epi32(a, _mm256_set1_epi32(bits as i32));
        shift_right(a: __m256i, bits: u32) -> __m256i = _mm256_srlv_epi32(a, _mm256_set1_epi32(bits as i32));
        look_up(table: [u8; 16], a: __m256i) -> __m256i =
            _mm256_shuffle_epi8(transmute::<[[u8; 16]; 2], __m256i>([table; 2]), a);
        to_floats(a: __m256i) -> __m256 = _mm256_cvtepi32_ps(a);
        halves(a: __m256i) -> [__m256; 2] = {
            let paired = _mm256_shuffle_epi8(a, transmute::<[[u8; 16]; 2], __m256i>([EVEN_THEN_ODD; 2]));
            let sorted = _mm256_permute4x64_epi64::<0b11_01_10_00>(paired);
            [
                _mm256_cvtph_ps(_mm256_castsi256_si128(sorted)),
                _mm256_cvtph_ps(_mm256_extracti128_si256::<1>(sorted)),
            ]
        };
        floats(value: f32) -> __m256 = _mm256_set1_ps(value);
        add(a: __m256, b: __m256) -> __m256 = _mm256_add_ps(a, b);
        subtract(a: __m256, b: __m256) -> __m256 = _mm256_sub_ps(a, b);
        multiply(a: __m256, b: __m256) -> __m256 = _mm256_mul_ps(a, b);
        divide(a: __m256, b: __m256) -> __m256 = _mm256_div_ps(a, b);
        max(a: __m256, b: __m256) -> __m256 = _mm256_max_ps(a, b);
        min(a: __m256, b: __m256) -> __m256 = _mm256_min_ps(a, b);
        fused(a: __m256, b: __m256, c: __m256) -> __m256 = _mm256_fmadd_ps(a, b, c);
        sum_lanes(a: __m256) -> f32 = {
            let four = _mm_add_ps(_mm256_castps256_ps128(a), _mm256_extractf128_ps::<1>(a));
            let two = _mm_add_ps(four, _mm_movehl_ps(four, four));
            _mm_cvtss_f32(_mm_add_ss(two, _mm_movehdup_ps(two)))
        };
        max_lanes(a: __m256) -> f32 = {
            let four = _mm_max_ps(_mm256_castps256_ps128(a), _mm256_extractf128_ps::<1>(a));
            let two = _mm_max_ps(four, _mm_movehl_ps(four, four));
            _mm_cvtss_f32(_mm_max_ss(two, _mm_movehdup_ps(two)))
        };
    }

    #[inline(always)]
    fn dot<const CODES: u8>(self, sums: __m256i, weights: __m256i, x: __m256i) -> __m256i {
        // SAFETY: `self` proves that the CPU has the instructions.
        unsafe {
            if VNNI {
                return _mm256_dpbusd_avx_epi32(sums, weights, x);
            }
            self.pin(if CODES == SIGNED {
                let pairs = _mm256_maddubs_epi16(x, weights);
                _mm256_add_epi32(sums, _mm256_madd_epi16(pairs, _mm256_set1_epi16(1)))
            } else {
                _mm256_add_epi16(sums, _mm256_maddubs_epi16(weights, x))
            })
        }
    }

    #[inline(always)]
    fn end_dot<const CODES: u8>(self, sums: __m256i, start: __m256i) -> __m256i {
        if !VNNI && CODES != SIGNED {
            // SAFETY: `self` proves that the CPU has the instructions.
            unsafe { _mm256_add_epi32(start, _mm256_madd_epi16(sums, _mm256_set1_epi16(1))) }
        } else {
            sums
        }
    }

    #[inline(always)]
    unsafe fn transposed(self, first: *const u8, stride: usize) -> [__m256i; 4] {
        // SAFETY: the caller vouches for the 8 rows.
        unsafe {
            let mut rows = [_mm256_setzero_si256(); 4];
            for (index, vector) in rows.iter_mut().enumerate() {
                let row = |half: usize| first.add((4 * half + index) * stride).cast();
                *vector = _mm256_loadu2_m128i(row(1), row(0));
            }
            let [a, b, c, d] = rows;
            let (ab_low, ab_high) = (_mm256_unpacklo_epi32(a, b), _mm256_unpackhi_epi32(a, b));
            let (cd_low, cd_high) = (_mm256_unpacklo_epi32(c, d), _mm256_unpackhi_epi32(c, d));
            [
                _mm256_unpacklo_epi64(ab_low, cd_low),
                _mm256_unpackhi_epi64(ab_low, cd_low),
                _mm256_unpacklo_epi64(ab_high, cd_high),
                _mm256_unpackhi_epi64(ab_high, cd_high),
            ]
        }
    }

    #[inline(always)]
    unsafe fn load_halves(self, from: *const u16) -> __m256 {
        // SAFETY: the caller vouches for the memory.
        unsafe { _mm256_cvtph_ps(_mm_loadu_si128(from.cast())) }
    }

    #[inline(always)]
    unsafe fn store_halves(self, to: *mut u16, values: __m256) {
        // SAFETY: the caller vouches for the memory.
        unsafe {
            _mm_storeu_si128(
                to.cast(),
                _mm256_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(values),
            )
        }
    }

    #[inline(always)]
    unsafe fn store_low_bytes(self, to: *mut i8, values: __m256i) {
        // SAFETY: the caller vouches for the memory.
        unsafe {
            let fours = _mm256_shuffle_epi8(values, _mm256_set1_epi32(0x0c08_0400));
            let high = _mm256_extracti128_si256::<1>(fours);
            _mm_storel_epi64(
                to.cast(),
                _mm_unpacklo_epi32(_mm256_castsi256_si128(fours), high),
            );
        }
    }
}
