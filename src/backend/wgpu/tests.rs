//! Every operation against the CPU, on the adapter that `TENON_TEST_WGPU` names.

use std::sync::LazyLock;

use super::*;
use crate::backend::cpu::Cpu;
use crate::backend::gpu::cases::{self, Case};
use crate::backend::gpu::layout::Layout;
use crate::backend::gpu::trials::{self, Expected, step_of};
use crate::weights::{FloatType, Format, random};

/// Scales, keys and values are halves, which carry 11 bits.
const TOLERANCE: f32 = 4e-3;
const F16: Format = Format::Float(FloatType::F16);

/// Without the variable, tests use a GPU.
fn open(binding_bytes: u64) -> Arc<Device> {
    let name = std::env::var("TENON_TEST_WGPU").ok();
    Device::open_limited(name.as_deref(), binding_bytes).unwrap()
}

/// One for all tests that do not break it, so that each kernel is compiled once.
fn device() -> Arc<Device> {
    static DEVICE: LazyLock<Arc<Device>> = LazyLock::new(|| open(u64::MAX));
    DEVICE.clone()
}

fn assert_close(name: &str, errors: &[f32]) {
    let worst = errors.iter().copied().max_by(f32::total_cmp).unwrap();
    eprintln!("{name}: differs by {worst:.1e}");
    assert!(
        errors.iter().all(|&error| error < TOLERANCE),
        "{name}: {errors:.3?}"
    );
}

/// Prefixes of one prompt, of lengths that reach every product kernel.
fn assert_prompts_match(device: &Arc<Device>, case: Case) {
    let mut cpu = Cpu::new(Arc::new(case.twin), 1).unwrap();
    let step = step_of(&mut cpu, 35);
    let expected = trials::logits(&mut cpu, &step);
    let mut wgpu = Wgpu::on(device.clone(), &case.program).unwrap();
    let mut errors = Vec::new();
    for tokens in [1, 7, 17, 35] {
        let step = step_of(&mut wgpu, tokens);
        let found = trials::logits(&mut wgpu, &step);
        errors.extend((0..tokens).map(|row| trials::relative_error(&found[row], &expected[row])));
    }
    assert_close(&case.name, &errors);
}

fn assert_batches_match(cases: fn() -> Vec<Case>) {
    let device = device();
    for case in cases() {
        let mut wgpu = Wgpu::on(device.clone(), &case.program).unwrap();
        let (errors, repeats) = Expected::of(&case).compare(&mut wgpu);
        assert_close(&case.name, &errors);
        assert!(repeats, "{}: a second run gave other bits", case.name);
    }
}

#[test]
#[ignore = "needs a GPU adapter"]
fn products_match_the_cpu_in_every_format() {
    let device = device();
    for case in cases::formats().into_iter().chain(cases::products()) {
        assert_prompts_match(&device, case);
    }
}

#[test]
#[ignore = "needs a GPU adapter"]
fn act_order_weights_stay_packed_and_match_the_cpu() {
    let device = device();
    for case in cases::act_order() {
        let (model, _) = model::load(&device, &case.program).unwrap();
        let products = model.operations.iter().flat_map(|(_, op, _)| match op {
            model::Operation::Product(product) => std::slice::from_ref(product),
            model::Operation::Experts(op) => &op.routed,
            _ => &[],
        });
        let layouts = Vec::from_iter(products.flat_map(|it| &it.parts).map(|part| part.layout));
        assert!(matches!(layouts[..], [_, _, ..]), "{}", case.name);
        assert!(
            layouts.iter().all(|&it| it == Layout::Bits4Group32),
            "{layouts:?}"
        );
        assert_prompts_match(&device, case);
    }
}

#[test]
#[ignore = "needs a GPU adapter"]
fn attention_matches_the_cpu() {
    assert_batches_match(cases::attention);
}

#[test]
#[ignore = "needs a GPU adapter"]
fn delta_nets_match_the_cpu() {
    assert_batches_match(cases::delta_nets);
}

#[test]
#[ignore = "needs a GPU adapter"]
fn experts_match_the_cpu() {
    assert_batches_match(cases::experts);
}

#[test]
#[ignore = "needs a GPU adapter"]
fn matrices_larger_than_a_binding_are_split() {
    const BINDING_BYTES: usize = 300_000;
    let device = open(BINDING_BYTES as u64);
    let mut dense = cases::formats().swap_remove(1);
    let head = random::weight(F16, [1500, 256], 9);
    (dense.program.head, dense.twin.head) = (head.clone(), head);
    for case in [dense, cases::experts().swap_remove(0)] {
        let (model, _) = model::load(&device, &case.program).unwrap();
        let split = match &model.operations[0].1 {
            model::Operation::Experts(op) => &op.routed[0],
            _ => &model.head,
        };
        assert!(split.parts.len() > 1, "{}", case.name);
        assert_prompts_match(&device, case);
    }

    let mut program = cases::formats().swap_remove(1).program;
    program.embedding = random::weight(F16, [1500, 256], 8);
    let mut step = step_of(&mut Wgpu::on(device.clone(), &program).unwrap(), 4);
    step.spans[0].tokens = vec![511, 512, 1024, 1499];
    let [split, whole] = [device, self::device()]
        .map(|device| trials::logits(&mut Wgpu::on(device, &program).unwrap(), &step));
    assert!(split == whole);
}

#[test]
#[ignore = "needs a GPU adapter"]
fn draws_match_the_host_sampler() {
    let device = device();
    let mut program = cases::products().swap_remove(0).program;
    for vocabulary in [333, 9001] {
        program.head = random::weight(F16, [vocabulary, program.widths[0]], 9);
        let differences =
            trials::sampling_differences(&mut Wgpu::on(device.clone(), &program).unwrap());
        assert!(differences.is_empty(), "{differences:#?}");
    }
}

#[test]
#[ignore = "needs a GPU adapter"]
fn timing_names_every_operation_and_changes_no_logit() {
    let device = device();
    let mut wgpu = Wgpu::on(device, &cases::products().swap_remove(0).program).unwrap();
    let step = step_of(&mut wgpu, 1);
    let untimed = trials::logits(&mut wgpu, &step);
    wgpu.set_timing(true);
    assert_eq!(trials::logits(&mut wgpu, &step), untimed);
    let timings = wgpu.take_timings();
    let names: Vec<_> = timings.iter().map(|timing| timing.name).collect();
    assert_eq!(names, ["embedding", "glu", "linear", "head"]);
    assert!(timings.iter().any(|timing| !timing.elapsed.is_zero()));
}

#[test]
#[ignore = "needs a GPU adapter"]
fn logits_that_are_not_numbers_and_unknown_tokens_are_errors() {
    let device = device();
    trials::assert_faults_are_errors(|program| Wgpu::on(device, &program).unwrap());
}

#[test]
#[ignore = "needs a GPU adapter"]
fn a_lost_device_and_an_invalid_call_are_errors() {
    let program = cases::products().swap_remove(0).program;
    let lose: fn(&Device) = |device| device.raw.destroy();
    let misuse: fn(&Device) = |device| device.write(&device.allocate(16).unwrap(), 16, &[0u32]);
    for (fault, words) in [(lose, "lost"), (misuse, "Validation")] {
        let device = open(u64::MAX);
        let mut wgpu = Wgpu::on(device.clone(), &program).unwrap();
        let step = step_of(&mut wgpu, 1);
        wgpu.forward(&step).unwrap();
        fault(&device);
        let error = wgpu.sample(&[ReadRequest::Logits]).unwrap_err();
        assert!(error.message.contains(words), "{error}");
        assert!(wgpu.forward(&step).is_err());
        assert_eq!(
            Wgpu::on(device, &program).err().unwrap().kind,
            ErrorKind::BackendUnavailable
        );
    }
}

#[test]
#[ignore = "needs a GPU adapter"]
fn what_does_not_fit_is_an_error() {
    let device = open(1 << 20);
    let too_wide = cases::products().swap_remove(3).program;
    let error = Wgpu::on(open(1 << 16), &too_wide).err().unwrap();
    assert!(
        error.kind == ErrorKind::BackendUnavailable && error.message.contains("at most 65536"),
        "{error}"
    );

    let mut wgpu = Wgpu::on(device, &cases::attention().swap_remove(1).program).unwrap();
    let mut step = step_of(&mut wgpu, 1);
    step.spans[0].pages[0] = (wgpu.capabilities.cache_bytes / wgpu.capabilities.page_bytes) as u32;
    assert!(wgpu.forward(&step).unwrap_err().message.contains("at most"));
}

#[test]
#[ignore = "needs a GPU adapter"]
fn probing_for_free_memory_leaves_the_device_usable() {
    let device = open(u64::MAX);
    let free = device.free_bytes();
    eprintln!("{} MiB are free", free >> 20);
    assert!(free > 0);
    assert_prompts_match(&device, cases::products().swap_remove(0));
}
