//! Every instruction set of this machine against plain arithmetic and the portable twin.

use std::sync::Arc;

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use super::kernels::{Kernels, available};
use super::linear::project_one;
use super::machine::Machine;
use super::matrix::Matrix;
use super::packed::Input;
use crate::backend::program::Activation;
use crate::weights::{Block, BlockFormat, Bytes, FloatType, Format, Weight, random};

fn noise(length: usize, spread: f32) -> Vec<f32> {
    let mut rng = StdRng::seed_from_u64(length as u64);
    (0..length)
        .map(|_| rng.random_range(-spread..spread))
        .collect()
}

fn product(kernels: Arc<dyn Kernels>, weight: &Weight, values: &[f32]) -> Vec<f32> {
    let matrix = Matrix::new(weight);
    let rows: Vec<_> = (0..values.len() / matrix.columns).collect();
    let mut output = vec![f32::NAN; rows.len() * matrix.rows];
    let input = Input { values, norm: None };
    let machine = &mut Machine::new(kernels, 2).unwrap();
    project_one(machine, input, &matrix, None, &rows, &mut output);
    output
}

/// Integers with a 127 in every block, which int8 holds exactly.
fn exact_activations(length: usize) -> Vec<f32> {
    let mut values: Vec<_> = noise(length, 127.0).into_iter().map(f32::round).collect();
    values.chunks_mut(32).for_each(|block| block[0] = -127.0);
    values
}

fn assert_multiplies(format: Format, [rows, columns]: [usize; 2], tokens: usize) {
    let weight = random::weight(format, [rows, columns], 7);
    let dense = weight.to_f32();
    let mut values = exact_activations(tokens * columns);
    if let Some(order) = weight.column_order() {
        for row in values.chunks_mut(columns) {
            let sorted = row.to_vec();
            for (&column, value) in order.iter().zip(sorted) {
                row[column as usize] = value;
            }
        }
    }
    let twin = product(available().last().unwrap(), &weight, &values);
    for (index, found) in twin.iter().enumerate() {
        let x = &values[index / rows * columns..];
        let w = &dense[index % rows * columns..][..columns];
        let terms = w.iter().zip(x).map(|(&w, &x)| f64::from(w) * f64::from(x));
        let expected: f64 = terms.sum();
        assert!(
            (f64::from(*found) - expected).abs() < 2e-3,
            "{format}: {found} is not {expected}"
        );
    }
    for kernels in available() {
        let name = kernels.instruction_set();
        assert!(
            product(kernels, &weight, &values) == twin,
            "{format} on {name}"
        );
    }
}

#[test]
fn every_format_multiplies_exactly_and_alike_on_every_instruction_set() {
    for format in Format::all() {
        assert_multiplies(format, [104, 768], 1);
        assert_multiplies(format, [72, 768], 2);
        assert_multiplies(format, [72, 256], 13);
    }
}

#[test]
fn codes_multiply_at_any_token_count() {
    for format in [BlockFormat::Q8_0, BlockFormat::Q2K] {
        for tokens in 2..=7 {
            assert_multiplies(Format::Block(format), [72, 512], tokens);
        }
    }
}

#[test]
fn the_greatest_sums_of_five_and_six_bit_codes_do_not_overflow() {
    let one = half::f16::ONE.to_le_bytes();
    for (fill, five, six) in [(0x00, -16.0, -32.0), (0xff, 15.0, 31.0)] {
        let q5_0 = [&one[..], &[fill; 20]].concat().repeat(8);
        let q6_k = [&[fill; 192][..], &[1; 16], &one].concat();
        for (format, row, value) in [
            (BlockFormat::Q5_0, q5_0, five),
            (BlockFormat::Q6K, q6_k, six),
        ] {
            let weight = Weight::Block(Block {
                format,
                rows: 1,
                columns: 256,
                data: Bytes::new(row),
            });
            for kernels in available() {
                let inputs = [[127.0; 256], [-127.0; 256]];
                let found = product(kernels, &weight, inputs.as_flattened());
                assert_eq!(found, [127.0, -127.0].map(|x| 256.0 * value * x));
            }
        }
    }
}

#[test]
fn floats_multiply_at_any_shape_and_token_count() {
    for float in [FloatType::F32, FloatType::F16, FloatType::Bf16] {
        for tokens in 1..=13 {
            assert_multiplies(Format::Float(float), [13 * tokens, 17 * tokens], tokens);
        }
    }
}

#[test]
fn a_token_has_the_same_bits_alone_and_in_a_step_of_several_slabs() {
    let kernels = available().next().unwrap();
    let values = noise(300 * 2048, 3.0);
    for format in [
        Format::all()[1],
        Format::all()[10],
        Format::Mlx { bits: 3, group: 64 },
    ] {
        let weight = random::weight(format, [40, 2048], 3);
        let together = product(kernels.clone(), &weight, &values);
        for tokens in 1..=7 {
            let alone = product(kernels.clone(), &weight, &values[..tokens * 2048]);
            assert!(
                alone == together[..tokens * 40],
                "{format}, {tokens} tokens"
            );
        }
    }
}

#[test]
fn a_nan_survives_quantization() {
    let weight = random::weight(Format::all()[3], [32, 256], 3);
    let mut values = noise(256, 1.0);
    values[70] = f32::NAN;
    for kernels in available() {
        let found = product(kernels, &weight, &values);
        assert!(found.iter().all(|value| value.is_nan()));
    }
}

#[test]
fn activations_match_their_formulas() {
    let sigmoid = |x: f64| 1.0 / (1.0 + (-x).exp());
    let gates = [noise(480, 8.0), noise(32, 200.0)].concat();
    for kernels in available() {
        for activation in [None, Some(Activation::Silu), Some(Activation::GeluTanh)] {
            let mut values = vec![1.0; gates.len()];
            kernels.gate(activation, &gates, &mut values);
            for (x, found) in gates.iter().map(|&x| f64::from(x)).zip(values) {
                let inner = (2.0 / std::f64::consts::PI).sqrt() * (x + 0.044_715 * x.powi(3));
                let expected = match activation {
                    None => sigmoid(x),
                    Some(Activation::Silu) => x * sigmoid(x),
                    Some(Activation::GeluTanh) => 0.5 * x * (1.0 + inner.tanh()),
                };
                assert!(
                    (f64::from(found) - expected).abs() < 1e-6 * (1.0 + x.abs()),
                    "{activation:?} of {x}"
                );
            }
        }
    }
}

#[test]
fn soft_caps_match_their_formula_wherever_a_value_stands() {
    let values = [
        noise(480, 60.0),
        noise(37, 1e4),
        vec![f32::INFINITY, f32::MIN],
    ]
    .concat();
    for kernels in available() {
        let mut capped = values.clone();
        kernels.soft_cap(30.0, &mut capped);
        for (&value, found) in values.iter().zip(capped) {
            let expected = 30.0 * (f64::from(value) / 30.0).tanh();
            assert!((f64::from(found) - expected).abs() < 30.0 * 2e-7, "{value}");
            let mut alone = [value, f32::NAN];
            kernels.soft_cap(30.0, &mut alone);
            assert!(alone[0] == found && alone[1].is_nan(), "{value}");
        }
    }
}

#[test]
fn masked_scores_weigh_exactly_nothing() {
    for kernels in available() {
        let mut scores = noise(32, 5.0);
        scores[20..].fill(f32::NEG_INFINITY);
        let raw = scores.clone();
        let (highest, total) = kernels.exponentiate(&mut scores);
        let expected: f32 = raw.iter().map(|score| (score - highest).exp()).sum();
        assert!(raw.contains(&highest) && raw.iter().all(|&score| score <= highest));
        assert!((total - expected).abs() < 1e-5);
        assert_eq!(scores[20..], [0.0; 12]);
    }
}
