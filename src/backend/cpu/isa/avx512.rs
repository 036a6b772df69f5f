//! AVX-512 with VNNI: Ice Lake, Cascade Lake, Zen 4 and later.

use std::arch::x86_64::*;
use std::mem::transmute;

use super::{Isa, intrinsics, pin};

#[derive(Clone, Copy)]
pub struct Avx512(());

impl Avx512 {
    pub fn detect() -> Option<Self> {
        let present = is_x86_feature_detected!("avx512bw")
            && is_x86_feature_detected!("avx512dq")
            && is_x86_feature_detected!("avx512vl")
            && is_x86_feature_detected!("avx512vnni");
        present.then_some(Self(()))
    }
}

const EVEN_THEN_ODD: [u16; 32] = {
    let mut order = [0; 32];
    let mut index = 0;
    while index < 32 {
        order[index] = (index % 16 * 2 + index / 16) as u16;
        index += 1;
    }
    order
};

/// Transposes four by four words within each 128 bits.
#[target_feature(enable = "avx512f")]
#[inline]
fn transposed_quarters([a, b, c, d]: [__m512i; 4]) -> [__m512i; 4] {
    let (ab_low, ab_high) = (_mm512_unpacklo_epi32(a, b), _mm512_unpackhi_epi32(a, b));
    let (cd_low, cd_high) = (_mm512_unpacklo_epi32(c, d), _mm512_unpackhi_epi32(c, d));
    [
        _mm512_unpacklo_epi64(ab_low, cd_low),
        _mm512_unpackhi_epi64(ab_low, cd_low),
        _mm512_unpacklo_epi64(ab_high, cd_high),
        _mm512_unpackhi_epi64(ab_high, cd_high),
    ]
}

/// Within each 128 bits, vector `i` gets the four rows' half `2i`, then their half `2i + 1`.
#[target_feature(enable = "avx512bw")]
#[inline]
fn fours_of_halves([a, b, c, d]: [__m512i; 4]) -> [__m512i; 4] {
    let (ab_low, ab_high) = (_mm512_unpacklo_epi16(a, b), _mm512_unpackhi_epi16(a, b));
    let (cd_low, cd_high) = (_mm512_unpacklo_epi16(c, d), _mm512_unpackhi_epi16(c, d));
    [
        _mm512_unpacklo_epi32(ab_low, cd_low),
        _mm512_unpackhi_epi32(ab_low, cd_low),
        _mm512_unpacklo_epi32(ab_high, cd_high),
        _mm512_unpackhi_epi32(ab_high, cd_high),
    ]
}

impl Isa for Avx512 {
    const LANES: usize = 16;
    const SIGNED_BIAS: u8 = 128;
    const INTEGER_SUMS: usize = 12;
    const FLOAT_SUMS: usize = 24;

    type Ints = __m512i;
    type Floats = __m512;
    type Extra = [u32; 0];

    fn name(self) -> &'static str {
        "avx512"
    }

    #[inline(always)]
    fn vectorize<R>(self, kernel: impl FnOnce() -> R) -> R {
        #[target_feature(enable = "avx512f,avx512bw,avx512dq,avx512vl,avx512vnni")]
        #[inline(never)]
        fn run<R>(kernel: impl FnOnce() -> R) -> R {
            kernel()
        }
        // SAFETY: `self` proves that the CPU has these features.
        unsafe { run(kernel) }
    }

    pin!("avx512f", zmm_reg, __m512i);

    intrinsics! {
        ints(value: u32) -> __m512i = _mm512_set1_epi32(value as i32);
        and(a: __m512i, b: __m512i) -> __m512i = _mm512_and_si512(a, b);
        or(a: __m512i, b: __m512i) -> __m512i = _mm512_or_si512(a, b);
        xor(a: __m512i, b: __m512i) -> __m512i = _mm512_xor_si512(a, b);
        multiply_ints(a: __m512i, b: __m512i) -> __m512i = _mm512_mullo_epi32(a, b);
        shift_left(a: __m512i, bits: u32) -> __m512i = _mm512_sllv_epi32(a, _mm512_set1_epi32(bits as i32));
        shift_right(a: __m512i, bits: u32) -> __m512i = _mm512_srlv_epi32(a, _mm512_set1_epi32(bits as i32));
        look_up(table: [u8; 16], a: __m512i) -> __m512i =
            _mm512_shuffle_epi8(transmute::<[[u8; 16]; 4], __m512i>([table; 4]), a);
        to_floats(a: __m512i) -> __m512 = _mm512_cvtepi32_ps(a);
        halves(a: __m512i) -> [__m512; 2] = {
            let sorted = _mm512_permutexvar_epi16(transmute::<[u16; 32], __m512i>(EVEN_THEN_ODD), a);
            [
                _mm512_cvtph_ps(_mm512_castsi512_si256(sorted)),
                _mm512_cvtph_ps(_mm512_extracti64x4_epi64::<1>(sorted)),
            ]
        };
        floats(value: f32) -> __m512 = _mm512_set1_ps(value);
        add(a: __m512, b: __m512) -> __m512 = _mm512_add_ps(a, b);
        subtract(a: __m512, b: __m512) -> __m512 = _mm512_sub_ps(a, b);
        multiply(a: __m512, b: __m512) -> __m512 = _mm512_mul_ps(a, b);
        divide(a: __m512, b: __m512) -> __m512 = _mm512_div_ps(a, b);
        max(a: __m512, b: __m512) -> __m512 = _mm512_max_ps(a, b);
        min(a: __m512, b: __m512) -> __m512 = _mm512_min_ps(a, b);
        fused(a: __m512, b: __m512, c: __m512) -> __m512 = _mm512_fmadd_ps(a, b, c);
        sum_lanes(a: __m512) -> f32 = _mm512_reduce_add_ps(a);
        max_lanes(a: __m512) -> f32 = _mm512_reduce_max_ps(a);
    }

    #[inline(always)]
    fn dot<const CODES: u8>(self, sums: __m512i, weights: __m512i, x: __m512i) -> __m512i {
        // SAFETY: `self` proves that the CPU has the instruction.
        unsafe { _mm512_dpbusd_epi32(sums, weights, x) }
    }

    #[inline(always)]
    unsafe fn transposed(self, first: *const u8, stride: usize) -> [__m512i; 4] {
        // SAFETY: the caller vouches for the 16 rows.
        unsafe {
            let mut rows = [_mm512_setzero_si512(); 4];
            for (index, vector) in rows.iter_mut().enumerate() {
                let row = |quarter: usize| first.add((4 * quarter + index) * stride).cast();
                *vector = _mm512_castsi128_si512(_mm_loadu_si128(row(0)));
                *vector = _mm512_inserti32x4::<1>(*vector, _mm_loadu_si128(row(1)));
                *vector = _mm512_inserti32x4::<2>(*vector, _mm_loadu_si128(row(2)));
                *vector = _mm512_inserti32x4::<3>(*vector, _mm_loadu_si128(row(3)));
            }
            transposed_quarters(rows)
        }
    }

    #[inline(always)]
    unsafe fn transposed_wide(self, first: *const u8, stride: usize) -> [__m512i; 8] {
        // SAFETY: the caller vouches for the 16 rows.
        unsafe {
            let (mut low, mut high) = ([_mm512_setzero_si512(); 4], [_mm512_setzero_si512(); 4]);
            for index in 0..4 {
                let row = |quarter: usize| first.add((4 * quarter + index) * stride).cast();
                let early = _mm512_castsi256_si512(_mm256_loadu_si256(row(0)));
                let early = _mm512_inserti64x4::<1>(early, _mm256_loadu_si256(row(1)));
                let late = _mm512_castsi256_si512(_mm256_loadu_si256(row(2)));
                let late = _mm512_inserti64x4::<1>(late, _mm256_loadu_si256(row(3)));
                low[index] = _mm512_shuffle_i32x4::<0b10_00_10_00>(early, late);
                high[index] = _mm512_shuffle_i32x4::<0b11_01_11_01>(early, late);
            }
            let ([a, b, c, d], [e, f, g, h]) =
                (transposed_quarters(low), transposed_quarters(high));
            [a, b, c, d, e, f, g, h]
        }
    }

    /// Transposing the halves themselves leaves them as the conversion takes them.
    #[inline(always)]
    unsafe fn transposed_halves(self, first: *const u8, stride: usize) -> [__m512; 16] {
        // SAFETY: the caller vouches for the 16 rows.
        unsafe {
            let mut rows = [_mm512_setzero_si512(); 8];
            for (index, vector) in rows.iter_mut().enumerate() {
                let row = |half: usize| first.add((8 * half + index) * stride).cast();
                let early = _mm512_castsi256_si512(_mm256_loadu_si256(row(0)));
                *vector = _mm512_inserti64x4::<1>(early, _mm256_loadu_si256(row(1)));
            }
            let [a, b, c, d, e, f, g, h] = rows;
            let (early, late) = (fours_of_halves([a, b, c, d]), fours_of_halves([e, f, g, h]));
            let mut columns = [_mm512_setzero_ps(); 16];
            for column in 0..8 {
                let order = [0i64, 8, 4, 12, 2, 10, 6, 14].map(|four| four + column as i64 % 2);
                let order = transmute::<[i64; 8], __m512i>(order);
                let both = _mm512_permutex2var_epi64(early[column / 2], order, late[column / 2]);
                columns[column] = _mm512_cvtph_ps(_mm512_castsi512_si256(both));
                columns[column + 8] = _mm512_cvtph_ps(_mm512_extracti64x4_epi64::<1>(both));
            }
            columns
        }
    }

    #[inline(always)]
    unsafe fn load_halves(self, from: *const u16) -> __m512 {
        // The plain intrinsic suppresses exceptions, a form that cannot take its operand from memory.
        // SAFETY: the caller vouches for the memory.
        unsafe {
            _mm512_cvt_roundph_ps::<_MM_FROUND_CUR_DIRECTION>(_mm256_loadu_si256(from.cast()))
        }
    }

    #[inline(always)]
    unsafe fn store_halves(self, to: *mut u16, values: __m512) {
        // SAFETY: the caller vouches for the memory.
        unsafe {
            _mm256_storeu_si256(
                to.cast(),
                _mm512_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(values),
            )
        }
    }

    #[inline(always)]
    unsafe fn store_low_bytes(self, to: *mut i8, values: __m512i) {
        // SAFETY: the caller vouches for the memory.
        unsafe { _mm_storeu_si128(to.cast(), _mm512_cvtepi32_epi8(values)) }
    }
}
