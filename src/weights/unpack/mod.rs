//! The plain reading of every format: a row as small integers with a scale and offset per group.
//!
//! The fast kernels are tested against this, and devices convert with it.

pub(super) mod packed;

use half::{bf16, f16};

use super::{Block, Dense, FloatType, Unpacked, Weight, WeightError};

impl Weight {
    /// Replaces `output` with a row of a quantized weight, in stored column order (see
    /// [`Weight::column_order`]).
    #[cfg(any(test, feature = "cuda", feature = "wgpu"))]
    pub fn unpack_row(&self, row: usize, output: &mut Unpacked) {
        match self {
            Self::Dense(_) => unreachable!("floats have no codes"),
            Self::Block(block) => block.unpack_row(row, output),
            Self::Decomposed(weight) => {
                let centre = if weight.bits == 8 { 128 } else { 0 };
                packed::unpack_row(weight, row, centre, output);
            }
        }
    }

    /// A row's values in input order: the embedding look-up.
    pub fn read_row(&self, row: usize, output: &mut [f32]) -> Result<(), WeightError> {
        let [rows, columns] = self.shape();
        if row >= rows {
            return Err(WeightError::RowOutOfRange { row, rows });
        }
        if output.len() != columns {
            return Err(WeightError::WrongOutputLength {
                found: output.len(),
                expected: columns,
            });
        }
        let mut unpacked = Unpacked::default();
        match self {
            Self::Dense(dense) => {
                dense.read(row * columns, output);
                return Ok(());
            }
            Self::Block(block) => block.unpack_row(row, &mut unpacked),
            // Centring would round the offset, and MLX's values are promised bit for bit.
            Self::Decomposed(weight) => packed::unpack_row(weight, row, 0, &mut unpacked),
        }
        let unsigned = matches!(self, Self::Decomposed(_));
        let order = self.column_order();
        for (group, codes) in unpacked.codes.chunks(unpacked.group).enumerate() {
            let (scale, offset) = (unpacked.scales[group], unpacked.offsets[group]);
            for (column, &code) in (group * unpacked.group..).zip(codes) {
                let code = if unsigned {
                    f32::from(code as u8)
                } else {
                    f32::from(code)
                };
                output[order.map_or(column, |order| order[column] as usize)] =
                    code * scale + offset;
            }
        }
        Ok(())
    }

    /// Every value, row-major. For small tensors: matrices stay in their own format.
    pub fn to_f32(&self) -> Vec<f32> {
        let [rows, columns] = self.shape();
        let mut values = vec![0.0; rows * columns];
        for (row, output) in values.chunks_mut(columns).enumerate() {
            self.read_row(row, output)
                .expect("the row and the length come from the shape");
        }
        values
    }
}

impl Block {
    fn unpack_row(&self, row: usize, output: &mut Unpacked) {
        let bytes = &self.data[row * self.row_bytes()..][..self.row_bytes()];
        self.format
            .unpack(bytes.chunks_exact(self.format.bytes()), output);
    }
}

impl Dense {
    /// Widens the values from row-major index `start` on.
    pub fn read(&self, start: usize, output: &mut [f32]) {
        fn widen<const SIZE: usize>(
            bytes: &[u8],
            output: &mut [f32],
            convert: impl Fn([u8; SIZE]) -> f32,
        ) {
            for (value, &bytes) in output.iter_mut().zip(bytes.as_chunks().0) {
                *value = convert(bytes);
            }
        }
        let size = self.float.bytes();
        let bytes = &self.data[start * size..][..output.len() * size];
        match self.float {
            FloatType::F32 => widen(bytes, output, f32::from_le_bytes),
            FloatType::F16 => widen(bytes, output, |bytes| f16::from_le_bytes(bytes).to_f32()),
            FloatType::Bf16 => widen(bytes, output, |bytes| bf16::from_le_bytes(bytes).to_f32()),
        }
    }

    pub fn value(&self, row: usize, column: usize) -> f32 {
        let mut value = [0.0];
        self.read(row * self.columns + column, &mut value);
        value[0]
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::weights::{Format, random};

    #[test]
    fn codes_scales_and_offsets_give_the_values() {
        let mut unpacked = Unpacked::default();
        for format in Format::all() {
            let weight = random::weight(format, [8, 512], 7);
            if let Weight::Dense(_) = weight {
                continue;
            }
            weight.unpack_row(5, &mut unpacked);
            let values = &weight.to_f32()[5 * 512..];
            assert_eq!(unpacked.codes.len(), 512);
            for (column, &code) in unpacked.codes.iter().enumerate() {
                let group = column / unpacked.group;
                let value = unpacked.scales[group] * f32::from(code) + unpacked.offsets[group];
                let input = weight
                    .column_order()
                    .map_or(column, |order| order[column] as usize);
                assert!(
                    (value - values[input]).abs() < 1e-7,
                    "{format}, column {column}"
                );
            }
        }
    }

    #[test]
    fn look_up_faults_are_distinct_errors() {
        let weight = random::weight(Format::Mlx { bits: 4, group: 32 }, [8, 64], 0);
        assert_eq!(
            weight.read_row(8, &mut [0.0; 64]),
            Err(WeightError::RowOutOfRange { row: 8, rows: 8 })
        );
        assert_eq!(
            weight.read_row(7, &mut [0.0; 63]),
            Err(WeightError::WrongOutputLength {
                found: 63,
                expected: 64
            })
        );
    }
}
