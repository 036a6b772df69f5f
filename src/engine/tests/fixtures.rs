//! The engine on the CPU back end, with the tiny checkpoints.

use serde_json::json;

use super::*;
use crate::backend::Sampling;
use crate::backend::cpu::Cpu;
use crate::constraint::{Compiler, Spec};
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
    let folder = None;
    let specs = [
        Some(Spec::JsonSchema { schema, folder }),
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
    let files = source::resolve(&path, true, &mut |_| ()).unwrap();
    let checkpoint = Checkpoint::open(&files).unwrap();
    let program = Arc::new(model::program(&checkpoint.header, &checkpoint, 256).unwrap());
    let tokenizer = Arc::new(Tokenizer::load(&files).unwrap());
    let compiler = Compiler::new(tokenizer.clone()).unwrap();
    let outcomes = |settings, threads| {
        let cpu = Box::new(Cpu::new(program.clone(), threads).unwrap());
        let mut engine = Engine::new(cpu, tokenizer.clone(), settings);
        let run = drive(&mut engine, batch(&tokenizer, &compiler));
        run.unwrap().outcomes
    };
    let alone = outcomes(plainly(), 1);
    for (batch_size, threads) in [(None, 2), (Some(1), 1)] {
        let settings = Settings {
            batch_size,
            ..Settings::default()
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
