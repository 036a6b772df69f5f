//! The candle path against transformers.

use crate::backend::{Backend, Span, Step, candle};
use crate::error::ErrorKind;
use crate::model::{self, random};
use crate::weights::{Architecture, BlockFormat, Checkpoint, Container, Header, Quantizer};

use super::fixtures;

fn load(checkpoint: &Checkpoint, context: usize) -> Box<dyn Backend> {
    let (header, spec) = (&checkpoint.header, &checkpoint.header.spec);
    let interprets = candle::interprets(header, &model::features(spec));
    let program = interprets.then(|| model::program(spec, checkpoint).unwrap());
    let context = context.min(max_context(header));
    candle::load(checkpoint, program, candle::Device::Cpu, context).unwrap()
}

fn max_context(header: &Header) -> usize {
    candle::max_context(header, &model::features(&header.spec))
}

fn step(tokens: Vec<u32>, start: usize) -> Step {
    Step {
        spans: vec![Span {
            tokens,
            start,
            ..Span::default()
        }],
    }
}

#[test]
fn native_architectures_match_transformers() {
    for name in fixtures::for_gpus().filter(|name| !name.starts_with("qwen35")) {
        fixtures::assert_matches_reference(&name, &mut *load(&fixtures::open(&name), 128), 1e-2);
    }
}

#[test]
fn stock_models_match_transformers_within_their_window() {
    for name in ["gemma2", "olmo2", "phi2", "starcoder2"] {
        let checkpoint = fixtures::open(name);
        let reference =
            fixtures::Reference::of(&fixtures::path(name)).cut_to(max_context(&checkpoint.header));
        reference.assert_matched(name, &mut *load(&checkpoint, 128), 1e-2);
    }
}

#[test]
fn what_candle_lacks_is_refused_by_name() {
    let llama = || random::tiny(Architecture::Llama);
    let starcoder = Header {
        container: Container::Safetensors,
        ..random::tiny(Architecture::Starcoder2)
    };
    for (header, name) in [
        (random::tiny(Architecture::Qwen35), "qwen35"),
        (random::tiny(Architecture::Gemma2), "GGUF"),
        (starcoder, "output matrix"),
        (
            Header {
                quantizer: Some(Quantizer::Awq),
                ..llama()
            },
            "AWQ",
        ),
        (
            Header {
                block_formats: vec![BlockFormat::Iq4Xs],
                ..llama()
            },
            "IQ4_XS",
        ),
    ] {
        assert!(
            candle::supports(&header, &model::features(&header.spec))
                .unwrap_err()
                .contains(name),
            "{name}"
        );
    }
}

#[test]
fn a_sequence_cannot_pass_a_window_that_candle_ignores() {
    let mut checkpoint = fixtures::open("gemma2");
    (checkpoint.header.spec).edit_attention(|it| it.window = Some(8));
    assert_eq!(max_context(&checkpoint.header), 8);
    let mut backend = load(&checkpoint, 128);
    backend.forward(&step(vec![5; 8], 0)).unwrap();
    assert_eq!(
        backend.forward(&step(vec![5], 8)).unwrap_err().kind,
        ErrorKind::ContextExceeded
    );
}

#[test]
fn rewinds_and_unknown_tokens_are_errors() {
    let mut backend = load(&fixtures::open("llama"), 128);
    backend.forward(&step(vec![5; 4], 0)).unwrap();
    assert_eq!(
        backend.forward(&step(vec![5], 2)).unwrap_err().kind,
        ErrorKind::InferenceFailed
    );
    assert_eq!(
        backend.forward(&step(vec![320], 4)).unwrap_err().kind,
        ErrorKind::InvalidInput
    );
}
