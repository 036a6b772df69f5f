//! Seeded random weights of any format, for tests and benchmarks.

use half::{bf16, f16};
use rand::rngs::Xoshiro256PlusPlus as Generator;
use rand::seq::SliceRandom;
use rand::{Rng, RngExt, SeedableRng};
use rayon::prelude::*;

use super::{
    Block, BlockFormat, Bytes, Decomposed, Dense, FloatType, Format, NVFP4_UNIT, Packing, Weight,
};

/// Values have a mean near 0 and a deviation near `1 / sqrt(columns)`, so that a product keeps the
/// size of its input.
///
/// # Panics
/// If `columns` is not a multiple of [`Format::column_multiple`], or AWQ's `rows` of 8.
pub fn weight(format: Format, [rows, columns]: [usize; 2], seed: u64) -> Weight {
    assert!(
        columns.is_multiple_of(format.column_multiple()),
        "{columns} columns do not fit {format}"
    );
    let deviation = (columns as f32).sqrt().recip();
    let seeds = &mut Generator::seed_from_u64(seed);
    let (bits, group) = match format {
        Format::Float(float) => {
            let limit = deviation * 3f32.sqrt();
            return Weight::Dense(floats(float, [rows, columns], [-limit, limit], seeds));
        }
        Format::Block(format) => {
            let blocks = rows * columns / format.weights();
            let data = records(blocks, format.bytes(), seeds, |block, generator| {
                set_scales(format, block, deviation * (0.5 + generator.random::<f32>()));
            });
            return Weight::Block(Block {
                format,
                rows,
                columns,
                data,
            });
        }
        Format::Awq { group } => (4, group),
        Format::Mlx { bits, group } | Format::Gptq { bits, group, .. } => (bits, group),
    };
    let groups = columns / group;
    let levels = (1 << bits) as f32;
    let scale = deviation * 12f32.sqrt() / levels;
    let scale_range = [scale * 0.6, scale * 1.1];
    let (packing, scales) = match format {
        Format::Mlx { .. } => {
            let bias_range = scale_range.map(|scale| scale * (1.0 - levels) / 2.0);
            let biases = floats(FloatType::Bf16, [rows, groups], bias_range, seeds);
            let scales = floats(FloatType::Bf16, [rows, groups], scale_range, seeds);
            (Packing::Mlx { biases }, scales)
        }
        Format::Gptq { act_order, .. } => {
            let zeros = records(groups * rows, 1, seeds, |zero, _| zero[0] >>= 8 - bits);
            let order = act_order.then(|| {
                let mut order: Vec<u32> = (0..columns as u32).collect();
                order.shuffle(seeds);
                order.into()
            });
            let scales = floats(FloatType::F16, [groups, rows], scale_range, seeds);
            (Packing::Gptq { zeros, order }, scales)
        }
        _ => {
            assert!(rows.is_multiple_of(8), "{rows} rows do not fit {format}");
            let zeros = records(groups, rows / 2, seeds, |_, _| ());
            let scales = floats(FloatType::F16, [groups, rows], scale_range, seeds);
            (Packing::Awq { zeros }, scales)
        }
    };
    let codes = records(rows, columns * bits / 8, seeds, |_, _| ());
    Weight::Decomposed(Decomposed {
        packing,
        bits,
        group,
        rows,
        columns,
        codes,
        scales,
    })
}

/// `count` records of `size` random bytes, each then passed to `finish`.
fn records(
    count: usize,
    size: usize,
    seeds: &mut Generator,
    finish: impl Fn(&mut [u8], &mut Generator) + Sync,
) -> Bytes {
    const TASK_BYTES: usize = 1 << 18;
    let seed = seeds.next_u64();
    let mut bytes = vec![0; count * size];
    bytes
        .par_chunks_mut(TASK_BYTES.next_multiple_of(size))
        .enumerate()
        .for_each(|(task, bytes)| {
            let mut generator = Generator::seed_from_u64(seed ^ task as u64);
            generator.fill_bytes(bytes);
            for record in bytes.chunks_exact_mut(size) {
                finish(record, &mut generator);
            }
        });
    Bytes::new(bytes)
}

fn floats(
    float: FloatType,
    [rows, columns]: [usize; 2],
    [low, high]: [f32; 2],
    seeds: &mut Generator,
) -> Dense {
    let data = records(rows * columns, float.bytes(), seeds, |bytes, _| {
        let value =
            low + (high - low) * f32::from(u16::from_le_bytes([bytes[0], bytes[1]])) / 65535.0;
        match float {
            FloatType::F32 => bytes.copy_from_slice(&value.to_le_bytes()),
            FloatType::F16 => bytes.copy_from_slice(&f16::from_f32(value).to_le_bytes()),
            FloatType::Bf16 => bytes.copy_from_slice(&bf16::from_f32(value).to_le_bytes()),
        }
    });
    Dense {
        float,
        rows,
        columns,
        data,
    }
}

/// Overwrites the scales of a block of random bytes, so that its values have about this deviation.
fn set_scales(format: BlockFormat, block: &mut [u8], deviation: f32) {
    use BlockFormat::*;
    const FP4_DEVIATION: f32 = 5.9;
    // Where the scale lies, the deviation when it is 1, and the multiple of it that a minimum is.
    let (at, unit_deviation, centring) = match format {
        Q4_0 => (0, 4.6, None),
        Q4_1 => (0, 4.6, Some(-7.5)),
        Q5_0 => (0, 9.2, None),
        Q5_1 => (0, 9.2, Some(-15.5)),
        Q8_0 => (0, 74.0, None),
        Q2K => (80, 14.0, Some(1.5)),
        Q3K => (108, 43.0, None),
        Q4K => (0, 258.0, Some(7.5)),
        Q5K => (0, 527.0, Some(15.5)),
        Q6K => (208, 1367.0, None),
        Iq4Nl => (0, 68.0, None),
        Iq4Xs => (0, 1260.0, None),
        Tq1_0 => (52, 0.82, None),
        Tq2_0 => (64, 1.22, None),
        Mxfp4 => return block[0] = (128.0 + (deviation / FP4_DEVIATION).log2()).round() as u8,
        Nvfp4 => {
            let bits = f16::from_f32(deviation / FP4_DEVIATION / NVFP4_UNIT).to_bits();
            return block[..4].fill(((bits + 64) >> 7) as u8);
        }
    };
    // Real files have scales of both signs, which also evens out lopsided code ranges.
    let sign = if block[at] & 1 == 0 { 1.0 } else { -1.0 };
    let scale = sign * deviation / unit_deviation;
    block[at..at + 2].copy_from_slice(&f16::from_f32(scale).to_le_bytes());
    if let Some(centring) = centring {
        block[at + 2..at + 4].copy_from_slice(&f16::from_f32(scale * centring).to_le_bytes());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_format_is_centred_scaled_and_seeded() {
        for format in Format::all() {
            let made = weight(format, [64, 256], 3);
            assert_eq!(made.format(), format);
            let values = made.to_f32();
            let mean = values.iter().sum::<f32>() / values.len() as f32 * 16.0;
            let power = values.iter().map(|value| value * value).sum::<f32>() / 64.0;
            assert!(
                mean.abs() < 0.2 && (0.5..2.0).contains(&power),
                "{format}: {mean}, {power}"
            );
            assert_eq!(values, weight(format, [64, 256], 3).to_f32());
            assert_ne!(values, weight(format, [64, 256], 4).to_f32());
        }
    }
}
