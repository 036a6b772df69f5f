//! The route of a block format that has no vector routine: its scalar one fills the tile.

use std::cell::RefCell;

use super::{Destination, Rows, Unpacker};
use crate::backend::cpu::isa::{Isa, NIBBLE, SIGNED, UNSIGNED};
use crate::backend::cpu::kernels::UNIT_ROWS;
use crate::backend::cpu::kernels::integer::{BLOCK, Coding};
use crate::weights::{BlockFormat, Unpacked};

thread_local! {
    /// One block of each lane's row, one after the other.
    static LANES: RefCell<Unpacked> = RefCell::default();
}

/// Codes of over 6 bits must come in groups of 32: AVX2 makes up for their signs once a block.
pub fn coding(format: BlockFormat) -> Coding {
    let (codes, zero) = match format.code_bits() {
        ..=4 => (NIBBLE, format.lift()),
        bits if format.group() << bits <= 32 * BLOCK => (UNSIGNED, format.lift()),
        _ => (SIGNED, 0),
    };
    Coding {
        codes,
        zero,
        halved: format.group() < BLOCK,
        has_offset: format.has_minimum(),
        evens_first: false,
    }
}

/// As `blocks::unpack`.
///
/// # Safety
/// As for that.
#[inline(never)]
pub unsafe fn unpack<I: Isa, const TOKENS: usize>(
    isa: I,
    format: BlockFormat,
    rows: Rows,
    blocks: usize,
    mut to: Destination<I>,
) {
    let mut lanes = LANES.take();
    isa.vectorize(
        #[inline(always)]
        || {
            let mut unpacker = Unpacker::<I, TOKENS>::new(isa, coding(format), rows, &to);
            for row in (0..to.rows).step_by(I::LANES) {
                unpacker.begin(row, &to);
                for index in 0..blocks * BLOCK / format.weights() {
                    let block = |lane| {
                        let first = rows.at(row + lane, index * format.bytes()).first;
                        // SAFETY: the caller vouches for the rows.
                        unsafe { std::slice::from_raw_parts(first, format.bytes()) }
                    };
                    format.unpack((0..I::LANES).map(block), &mut lanes);
                    unpacker.put_unpacked(&mut lanes);
                }
                unpacker.end(row, &mut to);
            }
            *to.ahead = unpacker.prefetcher;
        },
    );
    LANES.set(lanes);
}

impl<I: Isa, const TOKENS: usize> Unpacker<I, TOKENS> {
    /// Puts out the equally long rows of `lanes`, and advances past them.
    #[inline(always)]
    fn put_unpacked(&mut self, lanes: &mut Unpacked) {
        let lift = match self.coding.codes {
            SIGNED => I::SIGNED_BIAS,
            _ => self.coding.zero,
        };
        for code in &mut lanes.codes {
            *code = code.wrapping_add_unsigned(lift);
        }
        let (columns, groups) = (lanes.codes.len() / I::LANES, BLOCK / lanes.group);
        for block in 0..columns / BLOCK {
            for half in 0..groups {
                let group = block * groups + half;
                self.put_scale(0, half, self.across(&lanes.scales, group));
                if self.coding.has_offset {
                    self.put_offset(0, half, self.across(&lanes.offsets, group));
                }
            }
            self.from = Rows {
                first: lanes.codes[block * BLOCK..].as_ptr().cast(),
                stride: columns,
            };
            self.put_codes(0, self.wide_words(0));
            self.advance(1);
        }
    }

    /// Each lane's value for `group`, of `[lanes, groups]`.
    #[inline(always)]
    fn across(&self, values: &[f32], group: usize) -> I::Floats {
        let mut vector = [0.0; UNIT_ROWS];
        for lane in 0..I::LANES {
            vector[lane] = values[lane * (values.len() / I::LANES) + group];
        }
        self.isa.load(&vector)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::backend::cpu::isa::portable::Portable;
    use crate::backend::cpu::kernels::integer::{Quantized, TileBlock, quantize};
    use crate::backend::cpu::kernels::unpack::blocks;
    use crate::backend::cpu::kernels::{Prefetcher, Sums};
    use crate::weights::{Format, Weight, random};

    type Routine<I> = unsafe fn(I, BlockFormat, Rows, usize, Destination<I>);

    /// The bits of a unit's product with one token.
    fn product<I: Isa>(
        isa: I,
        format: BlockFormat,
        coding: Coding,
        routine: Routine<I>,
    ) -> [u32; UNIT_ROWS] {
        let Weight::Block(weight) = random::weight(Format::Block(format), [UNIT_ROWS, 512], 1)
        else {
            unreachable!()
        };
        let rows = Rows {
            first: weight.data.as_ptr(),
            stride: weight.row_bytes(),
        };
        let values: Vec<_> = (0..512u16).map(|index| f32::from(index).sin()).collect();
        let mut sums = [Sums([0.0; UNIT_ROWS])];
        // SAFETY: both are plain numbers, and have room for the 16 blocks of a row.
        unsafe {
            let mut x: [Quantized<I>; 16] = std::mem::zeroed();
            let mut tile: [TileBlock<I>; 16] = std::mem::zeroed();
            quantize(isa, coding, values.as_chunks().0, x.as_mut_ptr(), 1);
            let to = Destination {
                tile: tile.as_mut_ptr(),
                rows: UNIT_ROWS,
                x: x.as_ptr(),
                sums: &mut sums,
                ahead: &mut { Prefetcher::IDLE },
            };
            routine(isa, format, rows, 16, to);
        }
        sums[0].0.map(f32::to_bits)
    }

    fn assert_alike<I: Isa>(isa: I) {
        for format in BlockFormat::ALL {
            assert_eq!(
                product(isa, format, coding(format), unpack::<I, 1>),
                product(isa, format, blocks::coding(format), blocks::unpack::<I, 1>),
                "{format:?} on {}",
                isa.name()
            );
        }
    }

    #[test]
    fn it_gives_the_bits_of_each_vector_routine() {
        assert_alike(Portable);
        // The one instruction set with `HAS_DOT_PER_CODING`.
        #[cfg(target_arch = "x86_64")]
        if let Some(isa) = crate::backend::cpu::isa::avx2::Avx2::<false>::detect() {
            assert_alike(isa);
        }
    }
}
