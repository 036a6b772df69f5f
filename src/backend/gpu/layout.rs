//! Every weight format as one of six device layouts.
//!
//! A matrix is cut into tiles of 16 rows, and a tile into chunks of 64 columns. A chunk is ordered
//! as 32 lanes feed a tensor core: lane `4g + t` holds, of each 16 columns, the pairs at `2t` and
//! `2t + 8` of rows `g` and `g + 8`. Each row is scaled by a power of two to the top of f16's range,
//! which makes f16 exact for BF16 and keeps small scales from going subnormal.

use std::sync::Arc;

use crate::weights::{Format, Weight};

pub const TILE_ROWS: usize = 16;
pub const CHUNK_COLUMNS: usize = 64;
/// A matrix is padded with zeros to a multiple of this many tiles.
pub const BLOCK_TILES: usize = 8;

/// Unsigned codes of some bits with an f16 scale and offset for each group, or plain f16.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Layout {
    Half,
    Bits4Group32,
    Bits6Group16,
    Bits8Group32,
    Bits6Group32,
    Bits4Group16,
}

/// The range of a format's unpacked codes.
pub(super) struct Codes {
    bits: usize,
    group: usize,
    /// What to add so that none is negative.
    pub lift: u8,
}

impl Codes {
    /// `None` for floats.
    pub fn of(weight: &Weight) -> Option<Self> {
        let (bits, group, lift) = match weight.format() {
            Format::Float(_) => return None,
            Format::Block(format) => (format.code_bits(), format.group(), format.lift()),
            Format::Awq { group } => (4, group, 0),
            Format::Mlx { bits, group } | Format::Gptq { bits, group, .. } => {
                (bits, group, if bits == 8 { 128 } else { 0 })
            }
        };
        Some(Self { bits, group, lift })
    }
}

impl Layout {
    /// The smallest layout that holds all of `experts`. Codes stay in their stored column order,
    /// so under act-order they need a product that `reorders_input`, and one order for each matrix.
    pub fn of(experts: &[Rows], reorders_input: bool) -> Self {
        let mut needs = Some((0, 32));
        for rows in experts {
            let order = rows.column_order().filter(|_| reorders_input);
            for weight in rows.weights() {
                let codes = Codes::of(weight).filter(|_| weight.column_order() == order);
                needs = (needs.zip(codes))
                    .map(|((bits, group), codes)| (codes.bits.max(bits), codes.group.min(group)));
            }
        }
        match needs {
            Some((..=4, 32)) => Self::Bits4Group32,
            Some((..=4, 16)) => Self::Bits4Group16,
            Some((..=6, 32)) => Self::Bits6Group32,
            Some((..=6, 16)) => Self::Bits6Group16,
            Some((_, 32)) => Self::Bits8Group32,
            _ => Self::Half,
        }
    }

    /// The bits of a weight, and the groups in a chunk's row.
    pub fn bits_and_groups(self) -> (usize, usize) {
        match self {
            Self::Half => (16, 0),
            Self::Bits4Group32 => (4, 2),
            Self::Bits4Group16 => (4, 4),
            Self::Bits6Group32 => (6, 2),
            Self::Bits6Group16 => (6, 4),
            Self::Bits8Group32 => (8, 2),
        }
    }

    pub fn chunk_bytes(self) -> usize {
        let (bits, groups) = self.bits_and_groups();
        bits * 128 + groups * 64
    }

    pub fn tile_bytes(self, columns: usize) -> usize {
        columns.div_ceil(CHUNK_COLUMNS) * self.chunk_bytes()
    }
}

/// The rows of one device matrix.
#[derive(Clone, Copy)]
pub enum Rows<'a> {
    /// Weights one above the other, and a bias for all their rows.
    Stacked(&'a [Weight], Option<&'a [f32]>),
    /// Eight rows of the gate and eight of the up matrix in each tile, so that a lane holds both.
    Gated(&'a Weight, &'a Weight),
}

impl<'a> Rows<'a> {
    pub fn plain(weight: &'a Weight) -> Self {
        Self::Stacked(std::slice::from_ref(weight), None)
    }

    /// That of its first weight.
    pub fn column_order(self) -> Option<&'a Arc<[u32]>> {
        self.weights()[0].column_order()
    }

    fn weights(self) -> Vec<&'a Weight> {
        match self {
            Self::Stacked(weights, _) => weights.iter().collect(),
            Self::Gated(gate, up) => vec![gate, up],
        }
    }

    /// `[outputs, columns]`.
    pub fn shape(self) -> [usize; 2] {
        match self {
            Self::Stacked(weights, _) => [
                weights.iter().map(|weight| weight.shape()[0]).sum(),
                weights[0].shape()[1],
            ],
            Self::Gated(gate, _) => gate.shape(),
        }
    }

    pub fn tile_outputs(self) -> usize {
        match self {
            Self::Stacked(..) => TILE_ROWS,
            Self::Gated(..) => TILE_ROWS / 2,
        }
    }

    /// Without the padding.
    pub fn tiles(self) -> usize {
        self.shape()[0].div_ceil(self.tile_outputs())
    }

    /// The weight, its row and the bias for a row of a tile, unless that is padding.
    pub(super) fn source(self, tile: usize, row: usize) -> Option<(&'a Weight, usize, f32)> {
        match self {
            Self::Stacked(weights, bias) => {
                let output = tile * TILE_ROWS + row;
                let mut row = output;
                for weight in weights {
                    match row.checked_sub(weight.shape()[0]) {
                        Some(rest) => row = rest,
                        None => return Some((weight, row, bias.map_or(0.0, |bias| bias[output]))),
                    }
                }
                None
            }
            Self::Gated(gate, up) => {
                let output = tile * 8 + row % 8;
                (output < gate.shape()[0]).then_some((if row < 8 { gate } else { up }, output, 0.0))
            }
        }
    }
}
