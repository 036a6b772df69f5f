//! A matrix as its file stores it: `rows` outputs by `columns` inputs.

use std::sync::Arc;

use super::{BlockFormat, Bytes, FloatType, Format};

#[derive(Clone, Debug)]
pub enum Weight {
    Dense(Dense),
    Block(Block),
    Decomposed(Decomposed),
}

/// Row-major floats.
#[derive(Clone, Debug)]
pub struct Dense {
    pub float: FloatType,
    pub rows: usize,
    pub columns: usize,
    pub data: Bytes,
}

/// Row-major GGUF blocks; `columns` is a whole number of blocks.
#[derive(Clone, Debug)]
pub struct Block {
    pub format: BlockFormat,
    pub rows: usize,
    pub columns: usize,
    pub data: Bytes,
}

/// Packed integers with separate scales and zeros or biases. `group` is a multiple of 32 that
/// divides `columns`.
#[derive(Clone, Debug)]
pub struct Decomposed {
    pub packing: Packing,
    pub bits: usize,
    pub group: usize,
    pub rows: usize,
    pub columns: usize,
    pub codes: Bytes,
    pub scales: Dense,
}

#[derive(Clone, Debug)]
pub enum Packing {
    /// `codes` is one low-bit-first stream a row; `scales` and `biases` are `[rows, groups]`.
    /// `w = code * scale + bias`.
    Mlx { biases: Dense },
    /// `codes` is `[columns, rows / 8]` words whose nibbles hold rows 0, 2, 4, 6, 1, 3, 5, 7;
    /// `scales` is `[groups, rows]`; `zeros` is `[groups, rows / 8]` words packed as the codes are.
    /// `w = (code - zero) * scale`.
    Awq { zeros: Bytes },
    /// `codes` is `[columns * bits / 32, rows]` words, lowest column first; `scales` is
    /// `[groups, rows]`; `zeros` is `[groups, rows]` bytes holding the true zero.
    /// `w = (code - zero) * scale`. Under act-order the columns were sorted by group at load, and
    /// stored column `i` multiplies input `order[i]`.
    Gptq {
        zeros: Bytes,
        order: Option<Arc<[u32]>>,
    },
}

impl Weight {
    /// `[rows, columns]`.
    pub fn shape(&self) -> [usize; 2] {
        match self {
            Self::Dense(dense) => [dense.rows, dense.columns],
            Self::Block(block) => [block.rows, block.columns],
            Self::Decomposed(packed) => [packed.rows, packed.columns],
        }
    }

    pub fn format(&self) -> Format {
        match self {
            Self::Dense(dense) => Format::Float(dense.float),
            Self::Block(block) => Format::Block(block.format),
            &Self::Decomposed(Decomposed {
                ref packing,
                bits,
                group,
                ..
            }) => match packing {
                Packing::Mlx { .. } => Format::Mlx { bits, group },
                Packing::Awq { .. } => Format::Awq { group },
                Packing::Gptq { order, .. } => Format::Gptq {
                    bits,
                    group,
                    act_order: order.is_some(),
                },
            },
        }
    }

    /// What a pass over the whole matrix reads.
    #[cfg(test)]
    pub fn byte_size(&self) -> usize {
        match self {
            Self::Dense(dense) => dense.data.len(),
            Self::Block(block) => block.data.len(),
            Self::Decomposed(packed) => {
                let offsets = match &packed.packing {
                    Packing::Mlx { biases } => &biases.data,
                    Packing::Awq { zeros } | Packing::Gptq { zeros, .. } => zeros,
                };
                packed.codes.len() + packed.scales.data.len() + offsets.len()
            }
        }
    }

    /// Under act-order, the input that each stored column multiplies.
    pub fn column_order(&self) -> Option<&Arc<[u32]>> {
        let Self::Decomposed(packed) = self else {
            return None;
        };
        match &packed.packing {
            Packing::Gptq { order, .. } => order.as_ref(),
            _ => None,
        }
    }
}

impl Block {
    pub fn row_bytes(&self) -> usize {
        self.columns / self.format.weights() * self.format.bytes()
    }
}
