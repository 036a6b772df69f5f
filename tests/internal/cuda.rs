//! The tiny models on the CUDA back end.

use crate::backend::cuda::Cuda;

use super::fixtures;

#[test]
#[ignore = "needs an NVIDIA card"]
fn every_tiny_model_gives_its_reference_logits() {
    for name in fixtures::for_gpus() {
        let mut cuda = Cuda::new(fixtures::program(&name), None).unwrap();
        fixtures::assert_matches_reference(&name, &mut cuda, 0.02);
    }
}
