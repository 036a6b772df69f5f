//! A weight as the kernels see it: planes of equally long rows, still in the memory map.

use std::ops::Range;
use std::sync::Arc;

use super::isa::prefetch_all;
use super::kernels::unpack::Rows;
use super::kernels::unpack::affine::Affine;
use super::kernels::{Encoding, Prefetcher, UNIT_ROWS};
use super::repack;
use crate::weights::{Bytes, FloatType, Packing, Weight};

/// How far past a row the kernels may read, in the encodings that do.
const OVERREAD: usize = 32;

pub struct Matrix {
    pub encoding: Encoding,
    pub rows: usize,
    pub columns: usize,
    /// Under act-order, the input that each column multiplies.
    pub order: Option<Arc<[u32]>>,
    /// Codes, then the scales and biases of an affine encoding.
    planes: Vec<Plane>,
}

struct Plane {
    data: Bytes,
    stride: usize,
}

impl Matrix {
    pub fn new(weight: &Weight) -> Self {
        let [rows, columns] = weight.shape();
        let (encoding, planes) = match weight {
            Weight::Dense(dense) => (Encoding::Float(dense.float), vec![dense.data.clone()]),
            Weight::Block(block) => (Encoding::Block(block.format), vec![block.data.clone()]),
            Weight::Decomposed(packed) => {
                let (biases, planes) = match &packed.packing {
                    Packing::Mlx { biases } => (
                        biases.float,
                        [&packed.codes, &packed.scales.data, &biases.data].map(Bytes::clone),
                    ),
                    Packing::Awq { .. } | Packing::Gptq { .. } => {
                        (FloatType::F32, repack::planes(packed))
                    }
                };
                let affine = Affine {
                    bits: packed.bits,
                    group: packed.group,
                    scales: packed.scales.float,
                    biases,
                };
                (Encoding::Affine(affine), planes.into())
            }
        };
        let plane = |data: Bytes| Plane {
            stride: data.len() / rows,
            data,
        };
        let planes: Vec<_> = planes.into_iter().map(plane).collect();
        assert_eq!(planes[0].stride, encoding.bytes(columns));
        Self {
            encoding,
            rows,
            columns,
            order: weight.column_order().cloned(),
            planes,
        }
    }

    /// A copy of these rows.
    pub fn select(&self, rows: &[u32]) -> Self {
        let plane = |plane: &Plane| {
            let rows: Vec<_> = rows
                .iter()
                .map(|&row| plane.rows(row as usize..row as usize + 1))
                .collect();
            Plane {
                data: Bytes::new(rows.concat()),
                stride: plane.stride,
            }
        };
        Self {
            rows: rows.len(),
            order: self.order.clone(),
            planes: self.planes.iter().map(plane).collect(),
            ..*self
        }
    }

    pub fn units(&self) -> usize {
        self.rows.div_ceil(UNIT_ROWS)
    }

    /// The rows of a unit; only the last may have fewer than `UNIT_ROWS`.
    pub fn unit_rows(&self, unit: usize) -> Range<usize> {
        unit * UNIT_ROWS..self.rows.min((unit + 1) * UNIT_ROWS)
    }

    pub fn bytes(&self) -> usize {
        self.planes
            .iter()
            .map(|plane| plane.stride * self.rows)
            .sum()
    }

    /// Whole units of each plane that the kernels may read. Where the matrix ends too soon for
    /// that, they point into padded copies in `spare`.
    pub fn planes(&self, units: Range<usize>, spare: &mut [Vec<u8>; 3]) -> [Rows; 3] {
        let overreads = match self.encoding {
            Encoding::Float(_) => !self.planes[0].stride.is_multiple_of(OVERREAD),
            Encoding::Block(_) => false,
            Encoding::Affine(_) => true,
        };
        let mut planes = [Rows {
            first: std::ptr::null(),
            stride: 0,
        }; 3];
        for ((plane, spare), rows) in self.planes.iter().zip(spare).zip(&mut planes) {
            let needed = units.len() * UNIT_ROWS * plane.stride + usize::from(overreads) * OVERREAD;
            let mut data = &plane.data[units.start * UNIT_ROWS * plane.stride..];
            if data.len() < needed {
                spare.clear();
                spare.extend_from_slice(data);
                spare.resize(needed, 0);
                data = spare;
            }
            *rows = Rows {
                first: data.as_ptr(),
                stride: plane.stride,
            };
        }
        planes
    }

    /// Brings in these columns of the units' codes in the course of `work`, and their scales at once.
    pub fn prefetcher(&self, units: Range<usize>, columns: Range<usize>, work: f32) -> Prefetcher {
        let rows = units.start * UNIT_ROWS..self.rows.min(units.end * UNIT_ROWS);
        for small in self.planes[1..].iter().filter(|_| columns.start == 0) {
            prefetch_all::<2, _>(small.rows(rows.clone()));
        }
        let Plane { data, stride } = &self.planes[0];
        let first = &data[rows.start * stride + self.encoding.bytes(columns.start)..];
        let bytes = self.encoding.bytes(columns.len());
        Prefetcher::new(first.as_ptr(), rows.len(), bytes, *stride, work)
    }
}

impl Plane {
    fn rows(&self, rows: Range<usize>) -> &[u8] {
        &self.data[rows.start * self.stride..rows.end * self.stride]
    }
}
