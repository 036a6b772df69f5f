//! The vector kernels, each written once over `Isa`, behind one object chosen at run time.

mod encoder;
pub mod float;
pub mod integer;
mod peaks;
mod prefetch;
mod product;
pub mod rows;
pub mod unpack;

use std::ops::Range;
use std::sync::Arc;

use bytemuck::{Pod, Zeroable};
use half::f16;

use self::integer::{BLOCK, Coding, Quantized};
pub use self::prefetch::Prefetcher;
pub use self::product::Product;
use self::rows::{DeltaStep, STRIP, Scatter};
use self::unpack::affine::{self, Affine};
use self::unpack::blocks;
use super::isa::{self, Isa};
use crate::backend::program::{Activation, Norm};
use crate::error::{ErrorKind, Result};
use crate::weights::{BlockFormat, FloatType};

/// Weight rows that are multiplied together: one activation block of the next matmul.
pub const UNIT_ROWS: usize = 32;
/// The most units in a tile.
pub const TILE_UNITS: usize = 2;
/// Unpacking a block of a unit takes about as long as multiplying it by this many tokens.
pub const UNPACK_WORK: f32 = 4.0;
/// Up to so many tokens, weights are multiplied straight from the registers, with no tile.
const FEW_FOR_CODES: usize = 2;
const FEW_FOR_FLOATS: usize = 4;
/// Floats from one row of attention's scratch to the next: room for the largest head or a block of
/// positions, and no multiple of the cache's way size.
pub const ATTENTION_STRIDE: usize = 272;

/// The environment variable that caps the instruction set.
const CAP_VARIABLE: &str = "TENON_ISA";

/// One token's outputs of one unit.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, align(64))]
pub struct Sums(pub [f32; UNIT_ROWS]);

/// Room for the unpacked weights of any format and instruction set.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, align(64))]
pub struct Tile([[f32; UNIT_ROWS]; TILE_UNITS * float::TILE_COLUMNS]);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Encoding {
    Float(FloatType),
    Block(BlockFormat),
    Affine(Affine),
}

impl Encoding {
    /// `None` for floats, whose activations are not quantized.
    pub fn coding(self) -> Option<Coding> {
        match self {
            Self::Float(_) => None,
            Self::Block(format) => Some(blocks::coding(format)),
            Self::Affine(affine) => Some(affine::coding(affine.bits)),
        }
    }

    pub fn needs_tile(self, tokens: usize) -> bool {
        match self {
            Self::Float(_) => tokens > FEW_FOR_FLOATS,
            _ => tokens > FEW_FOR_CODES,
        }
    }

    /// The size of the first `columns` codes of a row.
    pub fn bytes(self, columns: usize) -> usize {
        match self {
            Self::Float(float) => columns * float.bytes(),
            Self::Block(format) => columns / format.weights() * format.bytes(),
            Self::Affine(affine) => columns * affine.bits / 8,
        }
    }
}

pub trait Kernels: Send + Sync {
    fn instruction_set(&self) -> &'static str;

    /// The size of a block of quantized activations, in floats.
    fn block_words(&self) -> usize;

    /// # Safety
    /// See `integer::quantize`.
    unsafe fn quantize(&self, coding: Coding, values: &[[f32; BLOCK]], to: *mut f32, stride: usize);

    /// Adds the product to `sums`, which is `[units, tokens]`. Each tile is unpacked once.
    ///
    /// # Safety
    /// The planes must hold whole units, followed by 32 readable bytes if they are affine or a row is
    /// no multiple of 32 bytes of floats; `x` must hold whole tiles for each token.
    unsafe fn multiply(
        &self,
        product: Product,
        tile: &mut Tile,
        sums: &mut [Sums],
        ahead: &mut Prefetcher,
    );

    /// # Safety
    /// See `rows::scatter`.
    unsafe fn scatter(&self, sums: &[Sums], to: Scatter);

    /// A product with cached keys or values, on rows of `ATTENTION_STRIDE`.
    fn multiply_cached(&self, operands: float::Operands<f16>, ahead: &mut Prefetcher);

    /// A product with a tile of f32, on rows of `TILE_COLUMNS` and sums of `UNIT_ROWS`.
    fn multiply_plain(&self, operands: float::Operands<f32>);

    fn gelu(&self, values: &mut [f32]);
    fn softmax_columns(&self, scores: &mut [Sums]) -> Sums;
    fn gate(&self, activation: Option<Activation>, gates: &[f32], values: &mut [f32]);
    fn activate(&self, activation: Activation, values: &mut [f32]);
    fn soft_cap(&self, cap: f32, values: &mut [f32]);
    fn dot(&self, a: &[f32], b: &[f32]) -> f32;
    fn normalize(&self, norm: &Norm, from: &[f32], to: &mut [f32]);
    fn exponentiate(&self, scores: &mut [f32]) -> (f32, f32);
    fn highest_noise(&self, key: u64, ids: &[u32]) -> u64;
    fn blend(&self, total: &mut [f32], keep: f32, part: &[f32], weight: f32);
    fn narrow(&self, from: &[f32], to: &mut [f16]);
    fn rotate(&self, interleaved: bool, angles: &[f32], head: &mut [f32]);
    fn delta_rule(&self, step: &DeltaStep, state: &mut [[f32; STRIP]], output: &mut [f32]);

    fn read(&self, bytes: &[u8]);
    fn peak_integers(&self) -> usize;
    fn peak_floats(&self) -> usize;
}

/// Defines `Kernels` methods whose bodies are compiled for the instruction set.
macro_rules! row_kernels {
    ($isa:ident: $(fn $name:ident($($argument:ident: $type:ty),*) $(-> $result:ty)? = $body:expr;)*) => {$(
        fn $name(&self, $($argument: $type),*) $(-> $result)? {
            let $isa = *self;
            $isa.vectorize(#[inline(always)] move || $body)
        }
    )*};
}

impl<I: Isa> Kernels for I {
    fn instruction_set(&self) -> &'static str {
        self.name()
    }

    fn block_words(&self) -> usize {
        size_of::<Quantized<I>>() / size_of::<f32>()
    }

    unsafe fn quantize(
        &self,
        coding: Coding,
        values: &[[f32; BLOCK]],
        to: *mut f32,
        stride: usize,
    ) {
        // SAFETY: passed on from the caller.
        self.vectorize(
            #[inline(always)]
            || unsafe { integer::quantize(*self, coding, values, to.cast(), stride) },
        );
    }

    unsafe fn multiply(
        &self,
        product: Product,
        tile: &mut Tile,
        sums: &mut [Sums],
        ahead: &mut Prefetcher,
    ) {
        // SAFETY: passed on from the caller.
        unsafe { product::multiply(*self, product, tile, sums, ahead) }
    }

    unsafe fn scatter(&self, sums: &[Sums], to: Scatter) {
        // SAFETY: passed on from the caller.
        self.vectorize(
            #[inline(always)]
            || unsafe { rows::scatter(*self, sums, to) },
        );
    }

    fn multiply_cached(&self, operands: float::Operands<f16>, ahead: &mut Prefetcher) {
        float::multiply::<I, f16, ATTENTION_STRIDE, ATTENTION_STRIDE, 1>(*self, operands, ahead);
    }

    fn multiply_plain(&self, operands: float::Operands<f32>) {
        let mut ahead = Prefetcher::IDLE;
        float::multiply::<I, f32, { float::TILE_COLUMNS }, UNIT_ROWS, 1>(
            *self, operands, &mut ahead,
        );
    }

    row_kernels! { isa:
        fn gelu(values: &mut [f32]) = encoder::gelu(isa, values);
        fn softmax_columns(scores: &mut [Sums]) -> Sums = encoder::softmax_columns(isa, scores);
        fn gate(activation: Option<Activation>, gates: &[f32], values: &mut [f32]) = rows::gate(isa, activation, gates, values);
        fn activate(activation: Activation, values: &mut [f32]) = rows::activate(isa, activation, values);
        fn soft_cap(cap: f32, values: &mut [f32]) = rows::soft_cap(isa, cap, values);
        fn dot(a: &[f32], b: &[f32]) -> f32 = rows::dot(isa, a, b);
        fn normalize(norm: &Norm, from: &[f32], to: &mut [f32]) = rows::normalize(isa, norm, from, to);
        fn exponentiate(scores: &mut [f32]) -> (f32, f32) = rows::exponentiate(isa, scores);
        fn highest_noise(key: u64, ids: &[u32]) -> u64 = rows::highest_noise(key, ids);
        fn blend(total: &mut [f32], keep: f32, part: &[f32], weight: f32) = rows::blend(total, keep, part, weight);
        fn narrow(from: &[f32], to: &mut [f16]) = rows::narrow(isa, from, to);
        fn rotate(interleaved: bool, angles: &[f32], head: &mut [f32]) = rows::rotate(interleaved, angles, head);
        fn delta_rule(step: &DeltaStep, state: &mut [[f32; STRIP]], output: &mut [f32]) = rows::delta_rule(isa, step, state, output);
        fn read(bytes: &[u8]) = peaks::read(isa, bytes);
        fn peak_integers() -> usize = peaks::integers(isa);
        fn peak_floats() -> usize = peaks::floats(isa);
    }
}

/// Each instruction set of this architecture, best first, with its kernels if the CPU has it.
pub fn all() -> Vec<(&'static str, Option<Arc<dyn Kernels>>)> {
    fn shared(isa: Option<impl Isa>) -> Option<Arc<dyn Kernels>> {
        isa.map(|isa| Arc::new(isa) as _)
    }
    vec![
        #[cfg(target_arch = "x86_64")]
        ("avx512", shared(isa::avx512::Avx512::detect())),
        #[cfg(target_arch = "x86_64")]
        ("avx-vnni", shared(isa::avx2::Avx2::<true>::detect())),
        #[cfg(target_arch = "x86_64")]
        ("avx2", shared(isa::avx2::Avx2::<false>::detect())),
        #[cfg(target_arch = "aarch64")]
        ("neon", shared(isa::neon::Neon::detect())),
        ("portable", shared(Some(isa::portable::Portable))),
    ]
}

/// The kernels that this CPU has, the portable ones last.
#[cfg(test)]
pub fn available() -> impl Iterator<Item = Arc<dyn Kernels>> {
    all().into_iter().filter_map(|(_, kernels)| kernels)
}

/// The best kernels that the CPU has and the environment allows.
pub fn best() -> Result<Arc<dyn Kernels>> {
    let cap = std::env::var(CAP_VARIABLE).unwrap_or_default();
    let names = Vec::from_iter(all().into_iter().map(|(name, _)| name)).join(", ");
    all()
        .into_iter()
        .skip_while(|(name, _)| !cap.is_empty() && !name.eq_ignore_ascii_case(&cap))
        .find_map(|(_, kernels)| kernels)
        .ok_or_else(|| {
            let reason = format!("{CAP_VARIABLE} is {cap:?}; expected one of {names}");
            ErrorKind::InvalidInput.because(reason)
        })
}

/// The unit and the lane of row `row + side * LANES`.
#[inline(always)]
fn unit_and_lane<I: Isa>(row: usize, side: usize) -> (usize, usize) {
    // Divided separately, so that the second terms are constants. No carry is lost: vectors that
    // span two units start at a unit's first row.
    let offset = side * I::LANES;
    (
        row / UNIT_ROWS + offset / UNIT_ROWS,
        row % UNIT_ROWS + offset % UNIT_ROWS,
    )
}

/// Cuts `0..count` into the fewest groups of at most `most`, all within one of each other. Gives
/// each size with the range that its groups fill.
pub fn even_runs(count: usize, most: usize) -> impl Iterator<Item = (usize, Range<usize>)> {
    let groups = count.div_ceil(most).max(1);
    let (small, border) = (count / groups, count % groups * (count / groups + 1));
    [(small + 1, 0..border), (small, border..count)]
        .into_iter()
        .filter(|(_, range)| !range.is_empty())
}

/// The groups of `even_runs`, one by one.
pub fn even_groups(count: usize, most: usize) -> impl Iterator<Item = Range<usize>> {
    even_runs(count, most)
        .flat_map(|(size, run)| run.step_by(size).map(move |first| first..first + size))
}

/// A loop whose index must be a constant, as a shift count, and that the compiler would not unroll.
macro_rules! unrolled {
    ($index:ident in [$($value:literal),*] $body:block) => {$({
        let $index: usize = $value;
        $body
    })*};
}
use unrolled;

/// Evaluates `body` with a run-time value from 1 to 12 as a constant.
macro_rules! with_constant {
    ($name:ident = $value:expr, at most $most:expr, $body:expr) => {
        $crate::backend::cpu::kernels::with_constant!($name, $value, $most, $body, 1 2 3 4 5 6 7 8 9 10 11 12)
    };
    ($name:ident, $value:expr, $most:expr, $body:expr, $($each:literal)*) => {
        match $value {
            $($each => if const { $each <= $most } {
                const $name: usize = $each;
                $body
            } else {
                unreachable!()
            })*
            _ => unreachable!(),
        }
    };
}
use with_constant;
