//! The CPU path against transformers, and against itself at other step sizes and thread counts.

use std::sync::Arc;

use crate::backend::cpu::Cpu;
use crate::backend::program::Op;
use crate::backend::{
    Allowed, Backend, Draw, Program, ReadRequest, ReadResult, Sampling, Span, Step, cpu::sampler,
};
use crate::model::{
    self,
    random::{self, Mix},
};
use crate::weights::{Architecture, Format};

use super::fixtures;

#[test]
fn every_architecture_matches_transformers_from_both_containers() {
    for name in fixtures::native() {
        let mut cpu = Cpu::new(fixtures::program(&name), 1).unwrap();
        fixtures::assert_matches_reference(&name, &mut cpu, 1e-2);
    }
}

#[test]
fn each_soft_cap_changes_the_fixtures_logits() {
    let reference = fixtures::Reference::of(&fixtures::path("gemma2"));
    let [mut first, mut second] = ["gemma2"; 2].map(fixtures::open);
    first.header.spec.edit_attention(|it| it.cap = None);
    second.header.spec.logit_cap = None;
    for checkpoint in [first, second] {
        let mut cpu = Cpu::new(fixtures::program_of(&checkpoint).unwrap(), 1).unwrap();
        assert!(reference.error(&mut cpu, 72) > 0.1);
    }
}

#[test]
fn gpus_decline_the_models_that_need_more_than_their_kernels() {
    let verdict = |name: &str| {
        crate::backend::support::GPU.check(&model::features(&fixtures::open(name).header.spec))
    };
    assert!(fixtures::for_gpus().all(|name| verdict(&name).is_ok()));
    assert!(fixtures::cpu_only().all(|name| verdict(&name).is_err()));
}

#[test]
fn a_few_allowed_tokens_get_the_heads_bias_and_cap() {
    let tokens = vec![5, 80, 200];
    for name in ["gemma2", "phi2"] {
        let mut cpu = Cpu::new(fixtures::program(name), 1).unwrap();
        let logits = fixtures::logits(&mut cpu, &tokens, &[2], 3).remove(0);
        let spans = vec![Span {
            tokens: tokens.clone(),
            pages: vec![0],
            reads: vec![2],
            ..Span::default()
        }];
        let step = Step { spans };
        for seed in 0..200 {
            let draw = Draw {
                allowed: Allowed::Few((seed % 7..300).step_by(7).collect()),
                sampling: Sampling {
                    temperature: 1.0,
                    top_k: 0,
                    top_p: 1.0,
                    min_p: 0.0,
                    repeat_penalty: 1.0,
                    seed: seed.into(),
                },
                position: 2,
                penalized: Vec::new(),
            };
            let expected = sampler::sample(&draw, &logits).unwrap();
            cpu.forward(&step).unwrap();
            let results = cpu.sample(&[ReadRequest::Token(draw)]).unwrap();
            assert!(
                matches!(results[..], [ReadResult::Token(token)] if token == expected),
                "{name}, seed {seed}"
            );
        }
    }
}

#[test]
fn an_ungated_feed_forward_gives_the_same_bits_stored_as_packed() {
    let packed = fixtures::program("starcoder2");
    let mut stored = Program::clone(&packed);
    // The two halves of a feed-forward are run as one only within a layer.
    let parts = |ops: &Vec<Op>| {
        Vec::from_iter(
            ops.split_inclusive(|op| matches!(op, Op::Glu(_)))
                .map(<[Op]>::to_vec),
        )
    };
    stored.layers = packed.layers.iter().flat_map(parts).collect();
    let [packed, stored] = [packed, Arc::new(stored)].map(|program| {
        fixtures::logits(
            &mut Cpu::new(program, 1).unwrap(),
            &[5, 80, 200],
            &[0, 2],
            3,
        )
    });
    assert!(packed == stored);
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
        "gemma2",
        "glm4.gguf",
        "olmo2",
        "phi2-head80.gguf",
        "starcoder2",
    ] {
        assert_same_bits(name, &fixtures::program(name), 520, &runs);
    }
}

#[test]
fn every_format_gives_the_same_bits_at_any_step_size_and_thread_count() {
    use Architecture::*;
    let architectures = [
        Llama, Qwen2, Qwen3Moe, Qwen35, Gemma3, Qwen35Moe, Phi3, Gemma2, Glm4, Olmo2, Phi2,
        Starcoder2,
    ];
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
