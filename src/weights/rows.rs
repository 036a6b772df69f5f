//! A range of a matrix's rows as a matrix of its own, for fused and stacked tensors.

use std::ops::Range;

use super::{Block, Bytes, Decomposed, Dense, Format, Packing, Weight, WeightError};

impl Weight {
    /// A view of the same bytes, except for AWQ and GPTQ: they interleave their rows, so those in
    /// `range` are copied, still packed. AWQ's range must start and end on multiples of 8.
    pub fn rows(&self, range: Range<usize>) -> Result<Self, WeightError> {
        let [rows, _] = self.shape();
        let format = self.format();
        let splits_a_word =
            matches!(format, Format::Awq { .. }) && !(range.start | range.end).is_multiple_of(8);
        if range.is_empty() || range.end > rows || splits_a_word {
            return Err(WeightError::BadRowRange {
                range,
                rows,
                format,
            });
        }
        let slice = RowSlice { range, of: rows };
        Ok(match self {
            Self::Dense(dense) => Self::Dense(slice.of_rows(dense)),
            Self::Block(block) => Self::Block(Block {
                rows: slice.range.len(),
                data: slice.view(&block.data),
                ..*block
            }),
            Self::Decomposed(packed) => Self::Decomposed(slice.of_packed(packed)),
        })
    }
}

/// The same fraction of each array that makes up a weight.
struct RowSlice {
    range: Range<usize>,
    of: usize,
}

impl RowSlice {
    fn within(&self, bytes: usize) -> Range<usize> {
        bytes * self.range.start / self.of..bytes * self.range.end / self.of
    }

    fn view(&self, data: &Bytes) -> Bytes {
        data.slice(self.within(data.len()))
            .expect("a share lies within the whole")
    }

    /// Copies the slice out of each of the `lines` equal parts of `data`.
    fn gather(&self, data: &Bytes, lines: usize) -> Bytes {
        let parts = data
            .chunks(data.len() / lines)
            .map(|line| &line[self.within(line.len())]);
        Bytes::new(parts.collect::<Vec<_>>().concat())
    }

    fn of_rows(&self, dense: &Dense) -> Dense {
        Dense {
            rows: self.range.len(),
            data: self.view(&dense.data),
            ..*dense
        }
    }

    fn of_packed(&self, packed: &Decomposed) -> Decomposed {
        let groups = packed.columns / packed.group;
        let scales_by_group = || Dense {
            columns: self.range.len(),
            data: self.gather(&packed.scales.data, groups),
            ..packed.scales
        };
        let (packing, codes, scales) = match &packed.packing {
            Packing::Mlx { biases } => (
                Packing::Mlx {
                    biases: self.of_rows(biases),
                },
                self.view(&packed.codes),
                self.of_rows(&packed.scales),
            ),
            Packing::Awq { zeros } => (
                Packing::Awq {
                    zeros: self.gather(zeros, groups),
                },
                self.gather(&packed.codes, packed.columns),
                scales_by_group(),
            ),
            Packing::Gptq { zeros, order } => (
                Packing::Gptq {
                    zeros: self.gather(zeros, groups),
                    order: order.clone(),
                },
                self.gather(&packed.codes, packed.columns * packed.bits / 32),
                scales_by_group(),
            ),
        };
        Decomposed {
            packing,
            codes,
            scales,
            rows: self.range.len(),
            ..*packed
        }
    }
}

#[cfg(test)]
mod tests {
    use crate::weights::{Format, WeightError, random};

    #[test]
    fn a_range_holds_the_same_values_in_every_format() {
        for format in Format::all() {
            let whole = random::weight(format, [32, 256], 1);
            let part = whole.rows(8..24).unwrap();
            assert_eq!(part.to_f32(), whole.to_f32()[8 * 256..24 * 256], "{format}");
            assert_eq!(part.byte_size() * 2, whole.byte_size(), "{format}");
            assert!(matches!(
                whole.rows(8..40),
                Err(WeightError::BadRowRange { .. })
            ));
        }
    }
}
