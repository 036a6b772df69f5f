//! Every operation against the CPU, with each build of the kernels that the card can run.

use std::sync::{Mutex, MutexGuard, PoisonError};

use super::*;
use crate::backend::gpu::cases::{self, Case};
use crate::backend::gpu::trials::{self, Expected};
use crate::weights::{FloatType, Format, random};

/// f16 operands carry 11 bits.
const TOLERANCE: f32 = 4e-3;

/// Holds a lock too: a context cannot be synchronized while another thread records a graph.
pub fn card() -> (Arc<CudaContext>, MutexGuard<'static, ()>) {
    static TURN: Mutex<()> = Mutex::new(());
    let turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
    (device::find_card(None).unwrap(), turn)
}

fn images(card: &CudaContext) -> &'static [Image] {
    Image::usable(card.compute_capability().unwrap())
}

fn assert_match_the_cpu(cases: fn() -> Vec<Case>) {
    let (card, _turn) = card();
    let mut failed = Vec::new();
    for case in cases() {
        let expected = Expected::of(&case);
        for &image in images(&card) {
            let (errors, repeats) =
                expected.compare(&mut Cuda::load(&card, image, &case.program).unwrap());
            let worst = errors.iter().copied().max_by(f32::total_cmp).unwrap();
            eprintln!("{}, {image:?}: differs by {worst:.1e}", case.name);
            if worst.is_nan() || worst > TOLERANCE || !repeats {
                failed.push(format!(
                    "{}, {image:?}: repeats: {repeats}, errors by step: {errors:.3?}",
                    case.name
                ));
            }
        }
    }
    assert!(failed.is_empty(), "{}", failed.join("\n"));
}

#[test]
#[ignore = "needs an NVIDIA card"]
fn every_format_matches_the_cpu() {
    assert_match_the_cpu(cases::formats);
}

#[test]
#[ignore = "needs an NVIDIA card"]
fn products_match_the_cpu() {
    assert_match_the_cpu(cases::products);
}

#[test]
#[ignore = "needs an NVIDIA card"]
fn attention_matches_the_cpu() {
    assert_match_the_cpu(cases::attention);
}

#[test]
#[ignore = "needs an NVIDIA card"]
fn delta_nets_match_the_cpu() {
    assert_match_the_cpu(cases::delta_nets);
}

#[test]
#[ignore = "needs an NVIDIA card"]
fn experts_match_the_cpu() {
    assert_match_the_cpu(cases::experts);
}

#[test]
#[ignore = "needs an NVIDIA card"]
fn draws_match_the_host_sampler() {
    let (card, _turn) = card();
    let mut program = cases::delta_nets().swap_remove(1).program;
    for vocabulary in [333, 40_003] {
        program.head = random::weight(
            Format::Float(FloatType::F16),
            [vocabulary, program.widths[0]],
            9,
        );
        for &image in images(&card) {
            let differences =
                trials::sampling_differences(&mut Cuda::load(&card, image, &program).unwrap());
            assert!(differences.is_empty(), "{image:?}: {differences:#?}");
        }
    }
}

#[test]
#[ignore = "needs an NVIDIA card"]
fn logits_that_are_not_numbers_and_unknown_tokens_are_errors() {
    let (_, _turn) = card();
    trials::assert_faults_are_errors(|program| Cuda::new(Arc::new(program), None).unwrap());
}

/// Runs with or without a driver.
#[test]
fn a_card_that_is_not_there_is_unavailable() {
    let program = Arc::new(cases::delta_nets().swap_remove(1).program);
    for name in ["99", "no such card"] {
        let error = Cuda::new(Arc::clone(&program), Some(name)).err().unwrap();
        assert_eq!(error.kind, ErrorKind::BackendUnavailable);
    }
}
