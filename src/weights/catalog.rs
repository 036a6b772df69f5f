//! The tensors of a model's files, under the files' own names.

use std::fmt;

use rustc_hash::FxHashMap;

use super::{Block, BlockFormat, Bytes, Dense, FloatType, Format, Weight, WeightError};
use crate::error::{ErrorKind, Result};

#[derive(Clone, Debug, Default)]
pub struct Catalog(FxHashMap<String, Tensor>);

/// The readers see to it that `data` has the size that the element and the shape imply.
#[derive(Clone, Debug)]
pub struct Tensor {
    pub element: Element,
    /// Outermost first.
    pub shape: Vec<usize>,
    pub data: Bytes,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Element {
    Float(FloatType),
    Block(BlockFormat),
    /// Integers, or floats that tenon does not compute with.
    Other(safetensors::Dtype),
}

impl fmt::Display for Element {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Float(float) => Format::Float(float).fmt(formatter),
            Self::Block(format) => formatter.write_str(format.name()),
            Self::Other(dtype) => dtype.fmt(formatter),
        }
    }
}

impl Catalog {
    pub(super) fn insert(&mut self, name: String, tensor: Tensor) -> Result<()> {
        if self.contains(&name) {
            return Err(
                ErrorKind::InvalidModelFile.because(format!("tensor `{name}` is stored twice"))
            );
        }
        self.0.insert(name, tensor);
        Ok(())
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &Tensor)> {
        self.0.iter().map(|(name, tensor)| (name.as_str(), tensor))
    }

    pub fn contains(&self, name: &str) -> bool {
        self.0.contains_key(name)
    }

    pub fn get(&self, name: &str) -> Result<&Tensor, WeightError> {
        self.0.get(name).ok_or_else(|| WeightError::MissingTensor {
            name: name.to_owned(),
        })
    }

    /// Dimensions of 1 do not count: writers differ in which they keep.
    pub fn shaped(&self, name: &str, shape: &[usize]) -> Result<&Tensor, WeightError> {
        let tensor = self.get(name)?;
        let counts = |size: &&usize| **size != 1;
        let found = tensor.shape.iter().filter(counts);
        if found.ne(shape.iter().filter(counts)) {
            return Err(WeightError::WrongShape {
                name: name.to_owned(),
                found: tensor.shape.clone(),
                expected: shape.to_vec(),
            });
        }
        Ok(tensor)
    }

    /// All dimensions but the last become rows.
    pub fn weight(&self, name: &str, shape: &[usize]) -> Result<Weight, WeightError> {
        let tensor = self.shaped(name, shape)?;
        let [rows, columns] = flatten(shape);
        match tensor.element {
            Element::Block(format) if columns.is_multiple_of(format.weights()) => {
                Ok(Weight::Block(Block {
                    format,
                    rows,
                    columns,
                    data: tensor.data.clone(),
                }))
            }
            _ => self.floats(name, shape).map(Weight::Dense),
        }
    }

    pub(super) fn floats(&self, name: &str, shape: &[usize]) -> Result<Dense, WeightError> {
        let tensor = self.shaped(name, shape)?;
        let [rows, columns] = flatten(shape);
        match tensor.element {
            Element::Float(float) => Ok(Dense {
                float,
                rows,
                columns,
                data: tensor.data.clone(),
            }),
            _ => Err(tensor.is_not(name, "F32, F16 or BF16")),
        }
    }

    pub(super) fn words(&self, name: &str, shape: &[usize]) -> Result<Bytes, WeightError> {
        use safetensors::Dtype::{I32, U32};
        let tensor = self.shaped(name, shape)?;
        match tensor.element {
            Element::Other(I32 | U32) => Ok(tensor.data.clone()),
            _ => Err(tensor.is_not(name, "I32 or U32")),
        }
    }
}

impl Tensor {
    fn is_not(&self, name: &str, expected: &'static str) -> WeightError {
        WeightError::WrongType {
            name: name.to_owned(),
            found: self.element.to_string(),
            expected,
        }
    }
}

pub(super) fn flatten(shape: &[usize]) -> [usize; 2] {
    let (&columns, outer) = shape.split_last().unwrap_or((&1, &[]));
    [outer.iter().product(), columns]
}
