//! GGUF's block types, a row each.

use super::unpack::{Unpacked, blocks};

struct Row {
    name: &'static str,
    weights: usize,
    bytes: usize,
    group: usize,
    code_bits: usize,
    has_minimum: bool,
    unpack: fn(&[u8], &mut Unpacked),
}

macro_rules! block_formats {
    ($($variant:ident $name:literal $weights:literal $bytes:literal $group:literal
       $code_bits:literal $has_minimum:literal $unpack:path;)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum BlockFormat { $($variant),* }

        impl BlockFormat {
            pub const ALL: [Self; ROWS.len()] = [$(Self::$variant),*];
        }

        const ROWS: &[Row] = &[$(Row {
            name: $name, weights: $weights, bytes: $bytes, group: $group,
            code_bits: $code_bits, has_minimum: $has_minimum, unpack: $unpack,
        }),*];
    };
}

block_formats! {
    //    name     weights bytes group bits minimum
    Q4_0  "Q4_0"    32      18   32    4    false  blocks::q4_0;
    Q4_1  "Q4_1"    32      20   32    4    true   blocks::q4_1;
    Q5_0  "Q5_0"    32      22   32    5    false  blocks::q5_0;
    Q5_1  "Q5_1"    32      24   32    5    true   blocks::q5_1;
    Q8_0  "Q8_0"    32      34   32    8    false  blocks::q8_0;
    Q2K   "Q2_K"   256      84   16    2    true   blocks::q2_k;
    Q3K   "Q3_K"   256     110   16    3    false  blocks::q3_k;
    Q4K   "Q4_K"   256     144   32    4    true   blocks::q4_k;
    Q5K   "Q5_K"   256     176   32    5    true   blocks::q5_k;
    Q6K   "Q6_K"   256     210   16    6    false  blocks::q6_k;
    Iq4Nl "IQ4_NL"  32      18   32    8    false  blocks::iq4_nl;
    Iq4Xs "IQ4_XS" 256     136   32    8    false  blocks::iq4_xs;
    Mxfp4 "MXFP4"   32      17   32    5    false  blocks::mxfp4;
}

impl BlockFormat {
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

    /// Appends one block's groups.
    pub(super) fn unpacker(self) -> fn(&[u8], &mut Unpacked) {
        ROWS[self as usize].unpack
    }
}
