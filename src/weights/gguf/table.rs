//! A GGUF file's table of tensors.

use super::Metadata;
use super::cursor::{Cursor, corrupt};
use crate::error::Result;
use crate::weights::{BlockFormat, Catalog, Element, FloatType, Tensor};

pub struct Entry<'a> {
    pub name: &'a str,
    shape: Vec<usize>,
    type_id: u32,
    offset: u64,
}

impl Entry<'_> {
    pub fn element(&self) -> Result<(Element, usize, usize)> {
        element(self.name, self.type_id)
    }
}

/// The table's entries, and where it ends.
pub fn entries(metadata: &Metadata) -> Result<(Vec<Entry<'_>>, usize)> {
    let mut cursor = Cursor::new(&metadata.file, metadata.end);
    let mut entries = Vec::new();
    for _ in 0..metadata.tensor_count {
        let name = cursor.name()?;
        let rank = cursor.u32()?;
        if !(1..=5).contains(&rank) {
            return Err(corrupt(format!(
                "tensor `{name}` has {rank} dimensions, expected 1 to 5"
            )));
        }
        let sizes = (0..rank).map(|_| cursor.count("values along one side of a tensor", 1 << 31));
        let mut shape = sizes.collect::<Result<Vec<_>>>()?;
        shape.reverse();
        entries.push(Entry {
            name,
            shape,
            type_id: cursor.u32()?,
            offset: cursor.u64()?,
        });
    }
    Ok((entries, cursor.position))
}

pub fn read(metadata: &Metadata, catalog: &mut Catalog) -> Result<()> {
    let file = &metadata.file;
    let (entries, end) = entries(metadata)?;
    let alignment = metadata.integer("general.alignment")?.unwrap_or(32);
    if !(1..=1 << 24).contains(&alignment) {
        return Err(corrupt(format!(
            "`general.alignment` is {alignment}, expected a size such as 32"
        )));
    }
    let data_start = end.next_multiple_of(alignment as usize);
    for entry in entries {
        let (element, block_weights, block_bytes) = entry.element()?;
        let (name, shape, offset) = (entry.name, entry.shape, entry.offset);
        if shape.contains(&0) || !shape[shape.len() - 1].is_multiple_of(block_weights) {
            return Err(corrupt(format!(
                "tensor `{name}` has shape {shape:?}, whose rows are not whole {element} blocks"
            )));
        }
        let weights = shape
            .iter()
            .fold(1, |product: usize, &size| product.saturating_mul(size));
        let start = data_start.saturating_add(offset as usize);
        let end = start.saturating_add((weights / block_weights).saturating_mul(block_bytes));
        let data = file.slice(start..end).ok_or_else(|| {
            corrupt(format!(
                "the file is cut off or corrupt: it has {} bytes, but tensor `{name}` ends at byte {end}; download it again",
                file.len()
            ))
        })?;
        catalog.insert(
            name.to_owned(),
            Tensor {
                element,
                shape,
                data,
            },
        )?;
    }
    Ok(())
}

/// The type with ggml's `id`, and the weights and bytes in one of its blocks.
fn element(tensor: &str, id: u32) -> Result<(Element, usize, usize)> {
    let float = |float: FloatType| Ok((Element::Float(float), 1, float.bytes()));
    match id {
        0 => return float(FloatType::F32),
        1 => return float(FloatType::F16),
        30 => return float(FloatType::Bf16),
        _ => {}
    }
    if let Some(format) = BlockFormat::with_id(id) {
        return Ok((Element::Block(format), format.weights(), format.bytes()));
    }
    let name = OTHER_TYPES.iter().find(|(known, _)| *known == id);
    Err(corrupt(format!(
        "tensor `{tensor}` has weight type {}, which tenon does not read; use a file of F32, F16, BF16, {}",
        name.map_or_else(|| format!("number {id}"), |(_, name)| name.to_string()),
        BlockFormat::ALL.map(BlockFormat::name).join(", ")
    )))
}

/// Names for the message that refuses a type.
#[rustfmt::skip]
const OTHER_TYPES: &[(u32, &str)] = &[
    (9, "Q8_1"), (15, "Q8_K"), (16, "IQ2_XXS"), (17, "IQ2_XS"), (18, "IQ3_XXS"), (19, "IQ1_S"),
    (21, "IQ3_S"), (22, "IQ2_S"), (24, "I8"), (25, "I16"), (26, "I32"), (27, "I64"), (28, "F64"),
    (29, "IQ1_M"), (41, "Q1_0"),
];
