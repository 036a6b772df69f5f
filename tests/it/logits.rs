//! The CPU path against transformers, and against itself at other step sizes and thread counts.

use std::sync::Arc;

use tenon::backend::Program;
use tenon::backend::cpu::Cpu;
use tenon::model::random::{self, Mix};
use tenon::weights::{Architecture, Format};

use crate::fixtures;

#[test]
fn every_architecture_matches_transformers_from_both_containers() {
    for name in fixtures::native() {
        let mut cpu = Cpu::new(fixtures::program(&name), 1).unwrap();
        fixtures::assert_matches_reference(&name, &mut cpu, 1e-2);
    }
}

/// `runs` are pairs of a step size and a thread count.
fn assert_same_bits(name: &str, program: &Arc<Program>, length: usize, runs: &[(usize, usize)]) {
    let tokens: Vec<u32> = (0..length as u32)
        .map(|index| (index * index + 7) % 311)
        .collect();
    let positions: Vec<usize> = (0..length)
        .filter(|position| position % 5 == 0 || position + 1 == length)
        .collect();
    let run = |&(chunk, threads): &(usize, usize)| {
        let mut cpu = Cpu::new(Arc::clone(program), threads).unwrap();
        fixtures::logits(&mut cpu, &tokens, &positions, chunk)
    };
    let expected = run(&runs[0]);
    assert_ne!(expected[0], expected[1], "{name}");
    for settings in &runs[1..] {
        assert!(
            run(settings) == expected,
            "{name}: other bits at (step, threads) = {settings:?}"
        );
    }
}

#[test]
fn fixtures_give_the_same_bits_at_any_step_size_and_thread_count() {
    let runs = [
        (512, 1),
        (1, 1),
        (2, 1),
        (7, 2),
        (33, 3),
        (512, 2),
        (512, 3),
    ];
    for name in [
        "llama",
        "qwen3.gguf",
        "qwen3-moe",
        "qwen35.gguf",
        "qwen35-moe",
        "gemma3",
    ] {
        assert_same_bits(name, &fixtures::program(name), 520, &runs);
    }
}

#[test]
fn every_format_gives_the_same_bits_at_any_step_size_and_thread_count() {
    use Architecture::*;
    let architectures = [Llama, Qwen2, Qwen3Moe, Qwen35, Gemma3, Qwen35Moe, Phi3];
    let mixes = Format::all()
        .into_iter()
        .map(Mix::Only)
        .chain([Mix::Q4KMedium]);
    for (mix, &architecture) in mixes.zip(architectures.iter().cycle()) {
        let program = Arc::new(random::program(&random::tiny(architecture), mix, 1).unwrap());
        let runs = [(512, 1), (1, 2), (2, 1), (7, 3), (33, 2)];
        assert_same_bits(&format!("{architecture} {mix:?}"), &program, 40, &runs);
    }
}
