//! AWQ, GPTQ and MLX checkpoints against the tools that wrote them.

use std::path::{Path, PathBuf};

use crate::backend::cpu::Cpu;
use crate::weights::{Format, Part, Tensors, WeightError};
use safetensors::SafeTensors;

use super::fixtures::{self, Reference};

pub const FIXTURES: [&str; 5] = [
    "llama-awq",
    "llama-gptq",
    "llama-gptq8",
    "llama-mlx",
    "qwen35-moe-mlx",
];

/// The fixtures, and the real models that `make_packed.py` wrote to `TENON_PACKED_MODELS`.
fn models() -> Vec<PathBuf> {
    let real = std::env::var_os("TENON_PACKED_MODELS")
        .map(|folder| ["awq", "gptq", "mlx"].map(|name| Path::new(&folder).join(name)));
    FIXTURES
        .map(fixtures::path)
        .into_iter()
        .chain(real.into_iter().flatten())
        .collect()
}

#[test]
fn rows_equal_the_tools_own_bit_for_bit() {
    let modules = [
        (Part::Embedding, "embed_tokens"),
        (Part::Query, "q_proj"),
        (Part::Key, "k_proj"),
        (Part::Value, "v_proj"),
        (Part::AttentionOutput, "o_proj"),
        (Part::Gate, "mlp.gate_proj"),
        (Part::Up, "mlp.up_proj"),
        (Part::Down, "mlp.down_proj"),
        (Part::DeltaOutput, "out_proj"),
        (Part::Router, "mlp.gate"),
    ];
    let mut formats = Vec::new();
    for model in models() {
        let checkpoint = fixtures::open_path(&model).unwrap();
        let header = &checkpoint.header.spec;
        let attention = header.attention().next().unwrap();
        let file = Reference::file(&model);
        for (name, tensor) in SafeTensors::deserialize(&file).unwrap().iter() {
            let Some(&(part, _)) = modules.iter().find(|(_, ending)| name.ends_with(ending)) else {
                continue;
            };
            let layer = name
                .split('.')
                .find_map(|word| word.parse().ok())
                .unwrap_or(0);
            let rows = match part {
                Part::Embedding => header.vocabulary,
                Part::Key | Part::Value => attention.kv_heads * attention.head_size,
                Part::Gate | Part::Up => header.layers[0].feed_forward,
                Part::Router => header.layers[0].experts.unwrap().count,
                _ => header.hidden,
            };
            let columns = tensor.shape()[1];
            let weight = checkpoint.matrix((layer, part), [rows, columns]).unwrap();
            let mut found = vec![0.0; columns];
            for (row, expected) in fixtures::values::<f32>(&file, name)
                .chunks(columns)
                .enumerate()
            {
                weight.read_row(row, &mut found).unwrap();
                // The other two tools multiply a zero difference by a negative scale into -0.
                let mlx = matches!(weight.format(), Format::Mlx { .. });
                let same = |(found, expected): (&f32, &f32)| {
                    found.to_bits() == expected.to_bits() || !mlx && found == expected
                };
                assert!(
                    found.iter().zip(expected).all(same),
                    "{model:?}: {name}, row {row}"
                );
            }
            formats.push(weight.format());
        }
    }
    let group = 32;
    let others = [
        Format::Awq { group },
        Format::Gptq {
            bits: 4,
            group,
            act_order: true,
        },
        Format::Gptq {
            bits: 8,
            group,
            act_order: false,
        },
    ];
    for format in [2, 3, 4, 5, 6, 8]
        .map(|bits| Format::Mlx { bits, group })
        .into_iter()
        .chain(others)
    {
        assert!(formats.contains(&format), "no fixture holds {format}");
    }
}

fn log_softmax(logits: &[f32]) -> impl Iterator<Item = f64> {
    let total = logits
        .iter()
        .map(|&logit| f64::from(logit).exp())
        .sum::<f64>()
        .ln();
    logits.iter().map(move |&logit| f64::from(logit) - total)
}

#[test]
fn next_token_distributions_match_the_tools_own() {
    for model in models() {
        let program = fixtures::program_of(&fixtures::open_path(&model).unwrap()).unwrap();
        let reference = Reference::of(&model);
        let found = fixtures::logits(
            &mut Cpu::new(program, 1).unwrap(),
            &reference.tokens,
            &reference.positions,
            512,
        );
        let pairs = found.iter().zip(reference.logits.chunks(found[0].len()));
        let terms =
            pairs.flat_map(|(found, expected)| log_softmax(found).zip(log_softmax(expected)));
        let divergence = terms
            .map(|(found, expected)| expected.exp() * (expected - found))
            .sum::<f64>()
            / found.len() as f64;
        eprintln!("{}: mean KL {divergence:.6}", model.display());
        assert!(divergence < 0.005, "{model:?}: mean KL {divergence}");
    }
}

#[test]
fn a_missing_and_a_misshapen_mlx_tensor_are_distinct_errors() {
    let checkpoint = fixtures::open("llama-mlx");
    assert!(matches!(
        checkpoint.matrix((0, Part::Head), [320, 64]),
        Err(WeightError::MissingTensor { .. })
    ));
    assert!(matches!(
        checkpoint.matrix((0, Part::Embedding), [321, 64]),
        Err(WeightError::WrongShape { .. })
    ));
}
