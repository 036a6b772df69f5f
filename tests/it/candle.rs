//! The candle path against transformers.

use tenon::backend::{Backend, Span, Step};
use tenon::error::ErrorKind;
use tenon::model::{candle, random};
use tenon::weights::{Architecture, BlockFormat, Checkpoint, Container, Header, Mixer, Quantizer};

use crate::fixtures;

fn load(checkpoint: &Checkpoint, context: usize) -> Box<dyn Backend> {
    candle::load(
        checkpoint,
        candle::Device::Cpu,
        context,
        candle_core::utils::get_num_threads(),
    )
    .unwrap()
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
        let reference = fixtures::Reference::of(&fixtures::path(name))
            .cut_to(candle::max_context(&checkpoint.header));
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
            candle::supports(&header).unwrap_err().contains(name),
            "{name}"
        );
    }
}

#[test]
fn a_sequence_cannot_pass_a_window_that_candle_ignores() {
    let mut checkpoint = fixtures::open("gemma2");
    checkpoint.header.layers[0] = Mixer::Attention { window: Some(8) };
    assert_eq!(candle::max_context(&checkpoint.header), 8);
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
