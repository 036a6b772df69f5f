//! The wgpu back end, on the adapter that `TENON_TEST_WGPU` names, or else on a GPU.

use std::sync::Arc;

use super::{fixtures, packed};
use crate::backend::wgpu::{Device, Wgpu};

fn adapter() -> Arc<Device> {
    Device::open(std::env::var("TENON_TEST_WGPU").ok().as_deref()).unwrap()
}

#[test]
#[ignore = "needs a GPU adapter"]
fn every_tiny_model_gives_its_reference_logits() {
    let device = adapter();
    for name in fixtures::for_gpus().chain(packed::FIXTURES.map(String::from)) {
        let mut wgpu = Wgpu::on(device.clone(), &fixtures::program(&name)).unwrap();
        fixtures::assert_matches_reference(&name, &mut wgpu, 1e-2);
    }
}

#[test]
#[ignore = "needs a GPU adapter"]
fn a_program_that_the_kernels_would_run_wrongly_does_not_load() {
    let device = adapter();
    for name in fixtures::cpu_only() {
        let error = Wgpu::on(device.clone(), &fixtures::program(&name)).err();
        assert!(error.unwrap().message.contains("kernels lack"), "{name}");
    }
}
