//! How a weight is encoded, apart from its shape and data.

use std::fmt;

use super::BlockFormat;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FloatType {
    F32,
    F16,
    Bf16,
}

impl FloatType {
    pub const fn bytes(self) -> usize {
        match self {
            Self::F32 => 4,
            Self::F16 | Self::Bf16 => 2,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Float(FloatType),
    Block(BlockFormat),
    Mlx {
        bits: usize,
        group: usize,
    },
    Awq {
        group: usize,
    },
    Gptq {
        bits: usize,
        group: usize,
        act_order: bool,
    },
}

impl Format {
    /// Every float and block type, and every packing at each of its bit widths. All of them fit a
    /// matrix whose rows are a multiple of 8 and whose columns are a multiple of 256.
    pub fn all() -> Vec<Self> {
        let floats = [FloatType::F32, FloatType::F16, FloatType::Bf16].map(Self::Float);
        let mlx = [(2, 32), (3, 64), (4, 64), (5, 128), (6, 32), (8, 64)]
            .map(|(bits, group)| Self::Mlx { bits, group });
        let awq = [32, 128].map(|group| Self::Awq { group });
        let gptq = [
            (4, 128, false),
            (4, 32, true),
            (8, 64, false),
            (8, 128, true),
        ]
        .map(|(bits, group, act_order)| Self::Gptq {
            bits,
            group,
            act_order,
        });
        [
            &floats[..],
            &BlockFormat::ALL.map(Self::Block),
            &mlx,
            &awq,
            &gptq,
        ]
        .concat()
    }

    /// What the number of columns is a multiple of.
    pub const fn column_multiple(self) -> usize {
        match self {
            Self::Float(_) => 1,
            Self::Block(format) => format.weights(),
            Self::Mlx { group, .. } | Self::Awq { group } | Self::Gptq { group, .. } => group,
        }
    }
}

impl fmt::Display for Format {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Float(FloatType::F32) => formatter.write_str("F32"),
            Self::Float(FloatType::F16) => formatter.write_str("F16"),
            Self::Float(FloatType::Bf16) => formatter.write_str("BF16"),
            Self::Block(format) => formatter.write_str(format.name()),
            Self::Mlx { bits, group } => write!(formatter, "MLX {bits}-bit, group {group}"),
            Self::Awq { group } => write!(formatter, "AWQ 4-bit, group {group}"),
            Self::Gptq {
                bits,
                group,
                act_order,
            } => {
                let order = if act_order { ", act-order" } else { "" };
                write!(formatter, "GPTQ {bits}-bit, group {group}{order}")
            }
        }
    }
}
