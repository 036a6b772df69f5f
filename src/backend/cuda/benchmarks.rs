//! Rates on random weights of real shapes. They assert nothing about time, and run only when
//! asked: `cargo test --release --features cuda --lib cuda::benchmarks -- --ignored --nocapture --test-threads 1`.

use std::time::Instant;

use super::tests::card;
use super::*;
use crate::backend::gpu::trials::{Sequences, greedy, logits};
use crate::backend::program::{Expert, Op};
use crate::model::random::{self, Mix};
use crate::weights::{FloatType, Format, Header};

const BF16: Mix = Mix::Only(Format::Float(FloatType::Bf16));
const PROMPT: usize = 512;

/// Runs a step with greedy draws, and gives its seconds.
fn run(all: &mut Sequences, spans: &[(usize, usize)]) -> f64 {
    let spans: Vec<_> = spans
        .iter()
        .map(|&(sequence, count)| all.span(sequence, count, Some(count)))
        .collect();
    let requests = vec![greedy(all.backend.capabilities().vocabulary as u32); spans.len()];
    let start = Instant::now();
    all.backend.forward(&Step { spans }).unwrap();
    all.backend.sample(&requests).unwrap();
    start.elapsed().as_secs_f64()
}

fn median(repeats: usize, mut seconds: impl FnMut() -> f64) -> f64 {
    let mut times: Vec<_> = (0..repeats).map(|_| seconds()).collect();
    times.sort_by(f64::total_cmp);
    times[repeats / 2]
}

/// The seconds of a step in which `batch` forks of a prompt each take `tokens` tokens.
fn decode(
    cuda: &mut Cuda,
    prompt: usize,
    [batch, tokens]: [usize; 2],
    steps: usize,
    timed: bool,
) -> f64 {
    let mut all = Sequences::new(cuda);
    let parent = all.start();
    for start in (0..prompt).step_by(PROMPT) {
        run(&mut all, &[(parent, PROMPT.min(prompt - start))]);
    }
    let forks: Vec<_> = (0..batch).map(|_| (all.fork(parent), tokens)).collect();
    all.backend.set_timing(timed);
    median(steps, || run(&mut all, &forks))
}

fn prefill(cuda: &mut Cuda, tokens: usize, repeats: usize) -> f64 {
    median(repeats, || {
        let mut all = Sequences::new(cuda);
        let sequence = all.start();
        run(&mut all, &[(sequence, tokens)])
    })
}

/// Prints the mean time of the operations measured, alike ones together, and gives their multiply-adds.
fn profile(cuda: &mut Cuda) -> u64 {
    cuda.set_timing(false);
    let timings = cuda.take_timings();
    let mut kinds: Vec<(&OpTiming, Vec<f64>)> = Vec::new();
    for timing in &timings {
        let key = |timing: &OpTiming| {
            let work = [timing.bytes, timing.multiply_adds];
            (timing.name, (timing.name != "attention").then_some(work))
        };
        let seconds = timing.elapsed.as_secs_f64();
        match kinds
            .iter_mut()
            .find(|(first, _)| key(first) == key(timing))
        {
            Some((_, times)) => times.push(seconds),
            None => kinds.push((timing, vec![seconds])),
        }
    }
    for (first, times) in kinds
        .iter()
        .filter(|(first, times)| times.len() > 3 || first.name == "head")
    {
        let seconds = times.iter().sum::<f64>() / times.len() as f64;
        let (bytes, operations) = (first.bytes as f64, 2.0 * first.multiply_adds as f64);
        println!(
            "    {:10} {:6.1} MB {:7.1} us {:5.0} GB/s {:4.0} TFLOP/s",
            first.name,
            bytes / 1e6,
            seconds * 1e6,
            bytes / seconds / 1e9,
            operations / seconds / 1e12
        );
    }
    timings.iter().map(|timing| timing.multiply_adds).sum()
}

/// The bytes of the file's matrices that one token reads.
fn bytes_read(program: &Program) -> usize {
    let expert =
        |expert: &Expert| expert.gate.byte_size() + expert.up.byte_size() + expert.down.byte_size();
    let bytes = |op: &Op| match op {
        Op::Linear(op) => op.weights.iter().map(|weight| weight.byte_size()).sum(),
        Op::Glu(op) => op.gate.as_ref().map_or(0, |gate| gate.byte_size()) + op.up.byte_size(),
        Op::Experts(op) => op.router.byte_size() + op.chosen * expert(&op.experts[0]),
        _ => 0,
    };
    program.layers.iter().flatten().map(bytes).sum::<usize>() + program.head.byte_size()
}

/// The largest KL divergence between a sequence's logits alone and in a batch.
fn divergence(cuda: &mut Cuda, batch: usize) -> f64 {
    let mut run = |batch: usize| {
        let mut all = Sequences::new(cuda);
        let sequences: Vec<_> = (0..batch).map(|_| all.start()).collect();
        let mut step = |count| {
            let spans = sequences
                .iter()
                .map(|&sequence| all.span(sequence, count, (sequence == 0).then_some(count)))
                .collect();
            logits(all.backend, &Step { spans }).remove(0)
        };
        [4, 4, 4, 1, 1, 1, 1, 1].map(&mut step)
    };
    let log_softmax = |logits: &Vec<f32>| {
        let logits = logits.iter().copied().map(f64::from);
        let total = logits.clone().map(f64::exp).sum::<f64>().ln();
        logits.map(|logit| logit - total).collect::<Vec<_>>()
    };
    let between = |(alone, together)| {
        (log_softmax(alone).iter().zip(log_softmax(together)))
            .map(|(p, q)| p.exp() * (p - q))
            .sum()
    };
    let (alone, together) = (run(1), run(batch));
    alone
        .iter()
        .zip(&together)
        .map(between)
        .max_by(f64::total_cmp)
        .unwrap()
}

fn report(header: &Header, mix: Mix) {
    let (_, _turn) = card();
    let program = Arc::new(random::program(header, mix, 1).unwrap());
    let bytes = bytes_read(&program) as f64;
    let start = Instant::now();
    let cuda = &mut Cuda::new(program, None).unwrap();
    println!(
        "\n  loaded in {:.2?}; a token reads {:.3} GB",
        start.elapsed(),
        bytes / 1e9
    );
    for prompt in [32, PROMPT, 4096] {
        let seconds = decode(cuda, prompt, [1, 1], 64, false);
        println!(
            "  decode after {prompt}: {:.3} ms, {:.0} tokens/s, {:.0} GB/s",
            seconds * 1e3,
            1.0 / seconds,
            bytes / seconds / 1e9
        );
    }
    decode(cuda, PROMPT, [1, 1], 4, true);
    profile(cuda);
    for shape in [
        [1, 4],
        [1, 8],
        [1, 16],
        [8, 1],
        [32, 1],
        [64, 1],
        [128, 1],
        [256, 1],
        [1024, 1],
    ] {
        if shape[0] * cuda.capabilities.state_bytes < cuda.capabilities.cache_bytes / 2 {
            let seconds = decode(cuda, PROMPT, shape, 9, false);
            println!(
                "  {} sequences of {}: {:.3} ms",
                shape[0],
                shape[1],
                seconds * 1e3
            );
        }
    }
    for tokens in [PROMPT, cuda.capabilities.max_step_tokens] {
        let seconds = prefill(cuda, tokens, 7);
        println!(
            "  prefill of {tokens}: {:.2} ms, {:.0} tokens/s",
            seconds * 1e3,
            tokens as f64 / seconds
        );
    }
    cuda.set_timing(true);
    prefill(cuda, cuda.capabilities.max_step_tokens, 1);
    println!(
        "  that prefill is {:.2} TFLOP",
        2e-12 * profile(cuda) as f64
    );
    let divergences = [8, 64, 256].map(|batch| divergence(cuda, batch));
    println!(
        "  KL from a batch of 1 to 8, 64 and 256: {:.1e}, {:.1e}, {:.1e}",
        divergences[0], divergences[1], divergences[2]
    );
    // A near tie among experts may fall either way.
    assert!(
        header.architecture.has_experts()
            || divergences.iter().all(|&divergence| divergence < 1e-3)
    );
}

macro_rules! benchmarks {
    ($($name:ident: $header:ident, $mix:expr;)*) => {$(
        #[test]
        #[ignore = "a benchmark"]
        fn $name() {
            report(&random::shapes::$header(), $mix);
        }
    )*};
}

benchmarks! {
    qwen3_0_6b_bf16: qwen3_0_6b, BF16;
    qwen3_4b_bf16: qwen3_4b, BF16;
    qwen3_4b_q4_k_m: qwen3_4b, Mix::Q4KMedium;
    qwen3_30b_a3b_q4_k_m: qwen3_30b_a3b, Mix::Q4KMedium;
    qwen35_4b_q4_k_m: qwen35_4b, Mix::Q4KMedium;
}
