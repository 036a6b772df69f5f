//! GGUF's block types. A type is a row of the table and a routine in a file here, whose comment
//! gives the block's fields with their sizes in bytes. Every back end can run it from those alone.

mod fields;
mod fp4;
mod iq4;
mod k_quants;
mod plain;
mod ternary;
mod unpacked;

pub use fp4::{FP4_VALUES, NVFP4_UNIT};
pub use iq4::IQ4_VALUES;

pub use unpacked::Unpacked;

struct Row {
    name: &'static str,
    id: u32,
    weights: usize,
    bytes: usize,
    group: usize,
    code_bits: usize,
    has_minimum: bool,
    /// Appends one block's groups.
    unpack: fn(&[u8], &mut Unpacked),
}

macro_rules! block_formats {
    ($($variant:ident $name:literal $id:literal $weights:literal $bytes:literal $group:literal
       $code_bits:literal $has_minimum:literal $unpack:path;)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum BlockFormat { $($variant),* }

        impl BlockFormat {
            pub const ALL: [Self; ROWS.len()] = [$(Self::$variant),*];
        }

        const ROWS: &[Row] = &[$(Row {
            name: $name, id: $id, weights: $weights, bytes: $bytes, group: $group,
            code_bits: $code_bits, has_minimum: $has_minimum, unpack: $unpack,
        }),*];
    };
}

block_formats! {
    //    name      id weights bytes group bits minimum routine
    Q4_0  "Q4_0"     2    32     18   32    4    false  plain::q4_0;
    Q4_1  "Q4_1"     3    32     20   32    4    true   plain::q4_1;
    Q5_0  "Q5_0"     6    32     22   32    5    false  plain::q5_0;
    Q5_1  "Q5_1"     7    32     24   32    5    true   plain::q5_1;
    Q8_0  "Q8_0"     8    32     34   32    8    false  plain::q8_0;
    Q2K   "Q2_K"    10   256     84   16    2    true   k_quants::q2_k;
    Q3K   "Q3_K"    11   256    110   16    3    false  k_quants::q3_k;
    Q4K   "Q4_K"    12   256    144   32    4    true   k_quants::q4_k;
    Q5K   "Q5_K"    13   256    176   32    5    true   k_quants::q5_k;
    Q6K   "Q6_K"    14   256    210   16    6    false  k_quants::q6_k;
    Iq4Nl "IQ4_NL"  20    32     18   32    8    false  iq4::iq4_nl;
    Iq4Xs "IQ4_XS"  23   256    136   32    8    false  iq4::iq4_xs;
    Mxfp4 "MXFP4"   39    32     17   32    5    false  fp4::mxfp4;
    Nvfp4 "NVFP4"   40    64     36   16    5    false  fp4::nvfp4;
    Tq1_0 "TQ1_0"   34   256     54   32    2    false  ternary::tq1_0;
    Tq2_0 "TQ2_0"   35   256     66   32    3    false  ternary::tq2_0;
}

impl BlockFormat {
    /// The type that a GGUF file names by `id`.
    pub(super) fn with_id(id: u32) -> Option<Self> {
        Self::ALL
            .into_iter()
            .find(|&format| ROWS[format as usize].id == id)
    }

    /// As llama.cpp spells it.
    pub const fn name(self) -> &'static str {
        ROWS[self as usize].name
    }

    /// Weights in one block.
    pub const fn weights(self) -> usize {
        ROWS[self as usize].weights
    }

    /// Size of one block.
    pub const fn bytes(self) -> usize {
        ROWS[self as usize].bytes
    }

    /// Weights that share one scale and offset.
    pub const fn group(self) -> usize {
        ROWS[self as usize].group
    }

    /// The bits that hold any of its [`Unpacked`] codes.
    pub const fn code_bits(self) -> usize {
        ROWS[self as usize].code_bits
    }

    /// Whether its codes count up from a stored minimum, rather than lie around 0.
    pub const fn has_minimum(self) -> bool {
        ROWS[self as usize].has_minimum
    }

    /// What to add to its [`Unpacked`] codes so that none is negative.
    pub const fn lift(self) -> u8 {
        if self.has_minimum() {
            0
        } else {
            1 << (self.code_bits() - 1)
        }
    }

    /// Replaces `output` with the groups of `blocks`.
    pub fn unpack<'a>(self, blocks: impl Iterator<Item = &'a [u8]>, output: &mut Unpacked) {
        output.restart(self.group());
        blocks.for_each(|block| (ROWS[self as usize].unpack)(block, output));
    }
}
