//! Each operation against candle's, on every instruction set that the CPU has.

use candle_core::{Device, Tensor};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use super::*;
use crate::backend::f32_matrix;
use crate::backend::program::Norm;

fn encoders() -> impl Iterator<Item = Encoder> {
    kernels::available().map(|kernels| Encoder::with_kernels(kernels, 2).unwrap())
}

fn random(rng: &mut StdRng, rows: usize, columns: usize) -> Tensor {
    let values = (0..rows * columns).map(|_| rng.random_range(-1.0..1.5f32));
    Tensor::from_vec(values.collect(), (rows, columns), &Device::Cpu).unwrap()
}

fn flat(tensor: &Tensor) -> Vec<f32> {
    tensor.flatten_all().unwrap().to_vec1().unwrap()
}

fn assert_close(found: &[f32], expected: &[f32], tolerance: f32) {
    assert_eq!(found.len(), expected.len());
    for (found, expected) in found.iter().zip(expected) {
        let error = (found - expected).abs() / expected.abs().max(1.0);
        assert!(error <= tolerance, "{found} is not {expected}");
    }
}

#[test]
fn gelu_is_the_exact_one() {
    let inputs = (-512..512).map(|step| step as f32 / 37.0);
    let inputs = Tensor::from_iter(inputs, &Device::Cpu).unwrap();
    for encoder in encoders() {
        let mut values = flat(&inputs);
        encoder.machine.kernels.gelu(&mut values);
        assert_close(&values, &flat(&inputs.gelu_erf().unwrap()), 1e-6);
    }
}

#[test]
fn feed_forward_layers_match_at_awkward_sizes() -> candle_core::Result<()> {
    let (rng, width, inner) = (&mut StdRng::seed_from_u64(1), 17, 131);
    let [x, scale, shift] = [13, 1, 1].map(|rows| random(rng, rows, width));
    let [gate, up, down] = [(inner, width), (inner, width), (1, inner)]
        .map(|(rows, columns)| (random(rng, rows, columns), random(rng, 1, rows)));
    let apply =
        |(weight, bias): &(Tensor, Tensor), x: &Tensor| x.matmul(&weight.t()?)?.broadcast_add(bias);
    let linear = |(weight, bias): &(Tensor, Tensor)| {
        let (rows, columns) = weight.dims2().unwrap();
        let weight = f32_matrix(&flat(weight), [rows, columns]);
        Linear::new(&weight, Some(flat(bias).into()))
    };
    let normed = candle_nn::ops::layer_norm_slow(&x, &scale, &shift, 1e-5)?;
    let (gates, ups) = (apply(&gate, &normed)?, apply(&up, &normed)?);
    let geglu = Expansion::GeGlu {
        gate: linear(&gate),
        up: linear(&up),
    };
    for (expansion, expanded) in [
        (Expansion::Relu(linear(&up)), ups.relu()?),
        (Expansion::Gelu(linear(&up)), ups.gelu_erf()?),
        (geglu, (gates.gelu_erf()? * &ups)?),
    ] {
        let norm = Norm {
            weight: flat(&scale).into(),
            bias: Some(flat(&shift).into()),
            epsilon: 1e-5,
        };
        let layer = FeedForward {
            norm,
            expansion,
            down: linear(&down),
        };
        for mut encoder in encoders() {
            let mut output = Vec::new();
            encoder.feed_forward(&layer, &flat(&x), &mut output);
            assert_close(&output, &flat(&apply(&down, &expanded)?), 1e-4);
        }
    }
    Ok(())
}

#[test]
fn attention_stays_in_its_sequence_and_window() -> candle_core::Result<()> {
    let (rng, heads, head_size, rows) = (&mut StdRng::seed_from_u64(2), 2, 6, 175);
    let sequences = [0..1, 1..34, 34..rows];
    let [queries, keys, values] = [(); 3].map(|()| random(rng, rows, heads * head_size));
    let by_head = |x: &Tensor| {
        x.reshape((rows, heads, head_size))?
            .transpose(0, 1)?
            .contiguous()
    };
    let scores = (by_head(&queries)?.matmul(&by_head(&keys)?.t()?)? / (head_size as f64).sqrt())?;
    let queries = flat(&queries);
    let keys_and_values = flat(&Tensor::cat(&[&keys, &values], 1)?);
    let segments = sequences.clone().map(|rows| Segment {
        queries: rows.clone(),
        keys: rows,
    });
    for reach in [None, Some(0), Some(5), Some(64)] {
        let mask = (0..rows * rows).map(|index| {
            let (query, key) = (index / rows, index % rows);
            let together = sequences
                .iter()
                .any(|rows| rows.contains(&query) && rows.contains(&key));
            let sees = together && reach.is_none_or(|reach| query.abs_diff(key) <= reach);
            if sees { 0.0 } else { f32::NEG_INFINITY }
        });
        let mask = Tensor::from_vec(mask.collect(), (rows, rows), &Device::Cpu)?;
        let weights = candle_nn::ops::softmax_last_dim(&scores.broadcast_add(&mask)?)?;
        let expected = flat(&weights.matmul(&by_head(&values)?)?.transpose(0, 1)?);
        let op = Attention {
            heads,
            head_size,
            rope: None,
            reach,
        };
        for mut encoder in encoders() {
            let mut output = Vec::new();
            encoder.attend(&op, &segments, &queries, &keys_and_values, &mut output);
            assert_close(&output, &expected, 1e-5);
        }
    }
    Ok(())
}
