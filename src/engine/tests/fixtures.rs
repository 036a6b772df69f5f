//! The engine on the CPU back end, with the tiny checkpoints.

use serde_json::json;

use super::*;
use crate::backend::cpu::Cpu;
use crate::backend::{Sampling, candle};
use crate::weights::Checkpoint;
use crate::{model, source};

fn batch(tokenizer: &Tokenizer, compiler: &Compiler) -> Vec<Job> {
    let schema = json!({
        "type": "object",
        "properties": {
            "name": {"type": "string", "minLength": 6, "maxLength": 6},
            "tags": {"type": "array", "items": {"enum": ["a", "b", "c"]},
                     "minItems": 3, "maxItems": 3, "uniqueItems": true},
        },
        "required": ["name", "tags"],
    });
    let specs = [
        Some(json_schema(schema)),
        Some(Spec::Choice(
            ["no", "none", "not so"].map(From::from).into(),
        )),
        Some(Spec::Regex("(the cat |the hat ){3}".into())),
        None,
    ];
    let job = |(id, spec): (u64, &Option<Spec>)| {
        let prompt = format!("Every line begins with these same words, and then: the cat {id}");
        let constraint = spec.as_ref().map(|it| compiler.compile(it).unwrap());
        let max_tokens = if spec.is_some() { 90 } else { 12 };
        Job {
            sampling: Sampling {
                temperature: if id < 4 { 0.0 } else { 0.8 },
                seed: id,
                ..Sampling::GREEDY
            },
            rules: Rules::new(compiler, constraint, &prompt.as_str().into(), Lead::None),
            logprobs: id as usize % 3,
            ..Job::new(id, tokenizer.encode(&prompt).unwrap(), max_tokens)
        }
    };
    (0..8).zip(specs.iter().cycle()).map(job).collect()
}

fn a_batch_equals_its_one_shots(fixture: &str) {
    let path = format!("{}/tests/fixtures/{fixture}", env!("CARGO_MANIFEST_DIR"));
    let files = source::local(&path).unwrap();
    let checkpoint = Checkpoint::open(&files).unwrap();
    let program = Arc::new(model::program(&checkpoint.header.spec, &checkpoint).unwrap());
    let tokenizer = Arc::new(Tokenizer::load(&files).unwrap());
    let compiler = Compiler::new(tokenizer.clone()).unwrap();
    let outcomes = |settings, threads| {
        let cpu = Box::new(Cpu::new(program.clone(), threads).unwrap());
        let mut engine = Engine::new(cpu, tokenizer.clone(), settings);
        let run = drive(&mut engine, batch(&tokenizer, &compiler));
        run.unwrap().outcomes
    };
    let alone = outcomes(baseline(), 1);
    for (batch_size, threads) in [(None, 2), (Some(1), 1)] {
        let settings = EngineSettings {
            batch_size,
            ..EngineSettings::default()
        };
        let together = outcomes(settings, threads);
        assert!(together[7].tokens_cached > 0);
        for (together, alone) in together.iter().zip(&alone) {
            assert_eq!((&together.error, &alone.error), (&None, &None));
            assert_eq!(together.tokens, alone.tokens);
            assert_eq!(together.logprobs, alone.logprobs);
            assert_eq!(together.choice, alone.choice);
        }
    }
}

#[test]
fn a_dense_batch_equals_its_one_shots() {
    a_batch_equals_its_one_shots("qwen3");
}

#[test]
fn a_mixture_batch_equals_its_one_shots() {
    a_batch_equals_its_one_shots("qwen3-moe");
}

#[test]
fn a_hybrid_batch_equals_its_one_shots() {
    a_batch_equals_its_one_shots("qwen35");
}

/// transformers rotates every position with the long factors once the sequence is past 32 tokens.
#[test]
fn longrope_follows_the_length_of_each_sequence() {
    let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures");
    let file = std::fs::read(format!("{folder}/logits/phi3-growing.safetensors")).unwrap();
    let reference = safetensors::SafeTensors::deserialize(&file).unwrap();
    let bytes = |name| reference.tensor(name).unwrap().data();
    let [tokens, positions]: [Vec<u32>; 2] =
        ["tokens", "positions"].map(|name| bytemuck::pod_collect_to_vec(bytes(name)));
    let logits: Vec<f32> = bytemuck::pod_collect_to_vec(bytes("logits"));

    let files = source::local(format!("{folder}/phi3")).unwrap();
    let checkpoint = Checkpoint::open(&files).unwrap();
    let program = Arc::new(model::program(&checkpoint.header.spec, &checkpoint).unwrap());
    let tokenizer = Arc::new(Tokenizer::load(&files).unwrap());
    let cpu = || -> Box<dyn Backend> { Box::new(Cpu::new(program.clone(), 1).unwrap()) };
    let candle = || {
        let program = Some((*program).clone());
        candle::load(&checkpoint, program, candle::Device::Cpu, 64).unwrap()
    };
    let backends: [&dyn Fn() -> Box<dyn Backend>; 2] = [&cpu, &candle];
    for backend in backends {
        let outcomes = |prompts: Vec<Vec<u32>>, max_tokens| {
            let job = |(id, prompt)| Job {
                logprobs: 5,
                ..Job::new(id, prompt, max_tokens)
            };
            let mut engine = Engine::new(backend(), tokenizer.clone(), EngineSettings::default());
            let jobs = (0..).zip(prompts).map(job);
            drive(&mut engine, jobs).unwrap().outcomes
        };
        let prompts = positions
            .iter()
            .map(|&last| tokens[..=last as usize].to_vec());
        let rows = logits.chunks(logits.len() / positions.len());
        for (outcome, expected) in outcomes(prompts.collect(), 1).iter().zip(rows) {
            for top in &outcome.logprobs[0].top {
                let error = top.logit - expected[top.token_id as usize];
                assert!(error.abs() < 1e-2, "{}: {error}", outcome.prompt_tokens);
            }
        }

        let grown = outcomes(vec![tokens[..26].to_vec()], 14).remove(0);
        let prompts = (0..14).map(|length| [&tokens[..26], &grown.tokens[..length]].concat());
        for (fresh, step) in outcomes(prompts.collect(), 1).iter().zip(&grown.logprobs) {
            let [fresh, step] = [fresh.logprobs[0].top[0], step.top[0]];
            assert_eq!(fresh.token_id, step.token_id);
            assert!((fresh.logit - step.logit).abs() < 1e-4);
        }
    }
}
