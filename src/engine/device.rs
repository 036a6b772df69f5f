//! The back end in use, and the CPU that stands in when a GPU fails.

use std::path::PathBuf;

use super::parity;
use super::receipts::Receipt;
use crate::backend::{Backend, ReadRequest, ReadResult};
use crate::error::{Error, ErrorKind, RefusalKind, Result};
use crate::text::Tokenizer;

/// Loads the model on one device.
pub type Open = Box<dyn FnMut() -> Result<Box<dyn Backend>> + Send>;

/// A GPU to try, and the CPU that checks it and stands in for it.
pub struct GpuPlan {
    pub open_gpu: Open,
    /// Called only for a parity check or a fallback.
    pub open_cpu: Open,
    /// If set, any failure of the GPU is `BackendUnavailable` and nothing falls back.
    pub demanded: bool,
    /// With the build and the device, these name a remembered pass of the parity check.
    pub model_files: Vec<PathBuf>,
    /// Where passes are remembered: `store::cache_folder()`, outside tests.
    pub receipts: Option<PathBuf>,
    /// Runs the check even if a pass is remembered.
    pub revalidate: bool,
}

impl GpuPlan {
    /// The GPU's back end, once it is known to agree with the CPU's.
    pub(super) fn open_checked(&mut self, tokenizer: &Tokenizer) -> Result<Box<dyn Backend>> {
        let mut gpu = (self.open_gpu)()?;
        let receipt = (self.receipts.as_deref())
            .and_then(|folder| Receipt::new(folder, &self.model_files, &gpu.capabilities().device));
        if self.revalidate || !receipt.as_ref().is_some_and(Receipt::exists) {
            let verdict = parity::check(&mut *gpu, &mut *(self.open_cpu)()?, tokenizer);
            // A pass that cannot be written down costs only another check.
            let _ = receipt.map(|receipt| receipt.record(verdict.is_ok()));
            verdict?;
        }
        Ok(gpu)
    }

    /// The CPU's back end, in place of a GPU that failed with `error`.
    pub(super) fn fall_back(mut self, error: &Error) -> Result<Box<dyn Backend>> {
        if self.demanded {
            return Err(ErrorKind::BackendUnavailable.because(format!(
                "a GPU was demanded, and cannot be used: {error}; try --no-gpu"
            )));
        }
        (self.open_cpu)()
    }
}

/// Refuses a prompt that the model cannot embed, as when the tokenizer is another model's.
pub fn check_tokens(prompt: &[u32], vocabulary: usize) -> Result<()> {
    match prompt.iter().max() {
        None => Err(ErrorKind::InvalidInput.because("the prompt is empty")),
        Some(&token) if token as usize >= vocabulary => Err(ErrorKind::InvalidInput.because(
            format!("the prompt has token {token}, and the model only ids below {vocabulary}"),
        )),
        Some(_) => Ok(()),
    }
}

/// Checks a device's results against the requests, and cuts the padding from its logits.
pub fn check_results(
    requests: &[ReadRequest],
    results: &mut [ReadResult],
    vocabulary: usize,
) -> Result<()> {
    let failed = |reason| Err(ErrorKind::InferenceFailed.because(reason));
    if requests.len() != results.len() {
        return failed("the device did not answer every read");
    }
    for pair in requests.iter().zip(results) {
        match pair {
            (ReadRequest::Token(draw), ReadResult::Token(token))
                if draw.allowed.contains(*token) => {}
            (ReadRequest::Token(_), ReadResult::Token(token)) => {
                let reason = format!("the device chose token {token}, which is not allowed");
                return Err(RefusalKind::ConstraintRejected.because(reason).into());
            }
            (ReadRequest::Logits, ReadResult::Logits(logits)) => {
                logits.resize(vocabulary, f32::MIN);
                if !logits.iter().all(|logit| logit.is_finite()) {
                    return failed("the model gave logits that are not finite numbers");
                }
            }
            _ => return failed("the device answered a read with the wrong kind of value"),
        }
    }
    Ok(())
}
