//! AWQ, GPTQ and MLX modules, whose codes, scales and zeros are separate tensors.
//!
//! A module's bits and group size are read from its shapes, so per-layer overrides need no parsing.

use std::sync::Arc;

use rayon::prelude::*;

use super::Packer;
use crate::weights::catalog::flatten;
use crate::weights::unpack::packed::stream_field;
use crate::weights::{Bytes, Catalog, Decomposed, Dense, Packing, Quantizer, WeightError};

impl Packer {
    /// `None` if this module was left in floats. All dimensions but the last become rows.
    pub fn read(
        self,
        catalog: &Catalog,
        name: &str,
        shape: &[usize],
    ) -> Result<Option<Decomposed>, WeightError> {
        let module = Module {
            catalog,
            name,
            packer: self,
        };
        if !catalog.contains(&module.tensor("scales"))
            && !catalog.contains(&module.tensor("qweight"))
            && !catalog.contains(&module.tensor("biases"))
        {
            return Ok(None);
        }
        match self.quantizer {
            Quantizer::Mlx => module.mlx(shape),
            Quantizer::Awq => module.awq(flatten(shape)),
            Quantizer::Gptq => module.gptq(flatten(shape)),
        }
        .map(Some)
    }
}

struct Module<'a> {
    catalog: &'a Catalog,
    name: &'a str,
    packer: Packer,
}

impl Module<'_> {
    fn tensor(&self, suffix: &str) -> String {
        format!("{}.{suffix}", self.name)
    }

    fn stored_shape(&self, suffix: &str) -> Result<&[usize], WeightError> {
        Ok(&self.catalog.get(&self.tensor(suffix))?.shape)
    }

    fn words(&self, suffix: &str, shape: &[usize]) -> Result<Bytes, WeightError> {
        self.catalog.words(&self.tensor(suffix), shape)
    }

    fn floats(&self, suffix: &str, shape: &[usize]) -> Result<Dense, WeightError> {
        self.catalog.floats(&self.tensor(suffix), shape)
    }

    fn unsupported(&self, reason: String) -> WeightError {
        WeightError::UnsupportedPacking {
            name: self.name.to_owned(),
            reason,
        }
    }

    /// The bits of a code, if `words` hold `columns` of them; else 4, for the shape check to refuse.
    fn bits(words: Option<&usize>, columns: usize, widths: &[usize]) -> usize {
        let fits = |bits: &usize| words == Some(&(columns * bits / 32));
        widths.iter().copied().find(fits).unwrap_or(4)
    }

    fn group(&self, groups: Option<&usize>, columns: usize) -> Result<usize, WeightError> {
        let groups = groups.copied().unwrap_or(1).max(1);
        let default = self
            .packer
            .group
            .filter(|&group| columns.div_ceil(group) == groups);
        let group = default.unwrap_or(columns / groups).min(columns);
        if !group.is_multiple_of(32) || !columns.is_multiple_of(group) {
            return Err(self.unsupported(format!(
                "its groups of {group} must be a multiple of 32 that divides its {columns} inputs"
            )));
        }
        Ok(group)
    }

    fn whole_words(&self, rows: usize) -> Result<(), WeightError> {
        if !rows.is_multiple_of(8) {
            return Err(self.unsupported(format!("its {rows} outputs must be a multiple of 8")));
        }
        Ok(())
    }

    fn mlx(&self, shape: &[usize]) -> Result<Decomposed, WeightError> {
        let [rows, columns] = flatten(shape);
        let ending_in = |last: usize| [&shape[..shape.len() - 1], &[last]].concat();
        let row_words = self.stored_shape("weight")?.last();
        let bits = Self::bits(row_words, columns, &[2, 3, 4, 5, 6, 8]);
        let codes = self.words("weight", &ending_in(columns * bits / 32))?;
        let group = self.group(self.stored_shape("scales")?.last(), columns)?;
        let by_group = |suffix| self.floats(suffix, &ending_in(columns / group));
        let packing = Packing::Mlx {
            biases: by_group("biases")?,
        };
        Ok(Decomposed {
            packing,
            bits,
            group,
            rows,
            columns,
            codes,
            scales: by_group("scales")?,
        })
    }

    fn awq(&self, [rows, columns]: [usize; 2]) -> Result<Decomposed, WeightError> {
        self.whole_words(rows)?;
        let codes = self.words("qweight", &[columns, rows / 8])?;
        let group = self.group(self.stored_shape("scales")?.first(), columns)?;
        let zeros = self.words("qzeros", &[columns / group, rows / 8])?;
        let scales = self.floats("scales", &[columns / group, rows])?;
        Ok(Decomposed {
            packing: Packing::Awq { zeros },
            bits: 4,
            group,
            rows,
            columns,
            codes,
            scales,
        })
    }

    fn gptq(&self, [rows, columns]: [usize; 2]) -> Result<Decomposed, WeightError> {
        self.whole_words(rows)?;
        let bits = Self::bits(self.stored_shape("qweight")?.first(), columns, &[4, 8]);
        let mut codes = self.words("qweight", &[columns * bits / 32, rows])?;
        let group = self.group(self.stored_shape("scales")?.first(), columns)?;
        let scales = self.floats("scales", &[columns / group, rows])?;
        let stored_zeros = self.words("qzeros", &[columns / group, rows * bits / 32])?;
        // The writer subtracted from whole words, so a zero of 0 borrowed from its neighbour.
        let ones = if self.packer.zeros_less_one {
            u32::MAX / ((1 << bits) - 1)
        } else {
            0
        };
        let zeros = words(&stored_zeros).flat_map(|word| {
            let word = word.wrapping_add(ones).to_le_bytes();
            (0..32 / bits).map(move |index| stream_field(&word, bits, index))
        });
        let zeros = Bytes::new(zeros.collect::<Vec<_>>());
        let order = self.column_order(columns, group)?;
        if let Some(order) = &order {
            codes = reorder_columns(&codes, order, bits, rows);
        }
        Ok(Decomposed {
            packing: Packing::Gptq { zeros, order },
            bits,
            group,
            rows,
            columns,
            codes,
            scales,
        })
    }

    /// The inputs sorted by group, unless they already are.
    fn column_order(
        &self,
        columns: usize,
        group: usize,
    ) -> Result<Option<Arc<[u32]>>, WeightError> {
        let name = self.tensor("g_idx");
        if !self.catalog.contains(&name) {
            return Ok(None);
        }
        let group_of: Vec<u32> = words(&self.catalog.words(&name, &[columns])?).collect();
        let mut order: Vec<u32> = (0..columns as u32).collect();
        order.sort_by_key(|&column| group_of[column as usize]);
        let groups = order.iter().map(|&it| group_of[it as usize] as usize);
        if !groups.eq((0..columns).map(|rank| rank / group)) {
            return Err(
                self.unsupported(format!("its `g_idx` must put {group} inputs in each group"))
            );
        }
        Ok((!group_of.is_sorted()).then(|| order.into()))
    }
}

fn words(bytes: &[u8]) -> impl Iterator<Item = u32> {
    let (words, _) = bytes.as_chunks();
    words.iter().map(|&word| u32::from_le_bytes(word))
}

/// GPTQ's codes with column `i` taken from column `order[i]`.
fn reorder_columns(codes: &[u8], order: &[u32], bits: usize, rows: usize) -> Bytes {
    let per_word = 32 / bits;
    let line_bytes = rows * 4;
    let mut sorted = vec![0; codes.len()];
    sorted
        .par_chunks_mut(line_bytes)
        .zip(order.par_chunks(per_word))
        .for_each(|(line, columns)| {
            for (slot, &column) in columns.iter().enumerate() {
                let column = column as usize;
                let source = words(&codes[column / per_word * line_bytes..][..line_bytes]);
                for (word, source) in line.as_chunks_mut().0.iter_mut().zip(source) {
                    let code = source >> (column % per_word * bits) & ((1 << bits) - 1);
                    *word = (u32::from_le_bytes(*word) | code << (slot * bits)).to_le_bytes();
                }
            }
        });
    Bytes::new(sorted)
}
