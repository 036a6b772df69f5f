//! What the runtime asks of a kind of model.

use std::sync::Arc;

use super::dispatch::{BackendKind, DevicePreference, Placement};
use super::fit::Input;
use super::options::{Options, RequestSettings};
use super::report::{Report, Shortened};
use super::summary::Summary;
use crate::constraint::{Constraint, Needs, Spec};
use crate::engine::{Job, JobId, Runner};
use crate::error::Result;
use crate::source::ModelFiles;
use crate::text::Tokenizer;

/// A model whose header has been read, and whose weights are mapped but untouched.
pub trait Model {
    fn summary(&self, files: &ModelFiles) -> Summary;

    fn place(&self, preference: DevicePreference, needs: &Needs) -> Result<Placement>;

    fn max_context(&self, backend: BackendKind) -> usize;

    /// Refuses the named setting, which is one for generating, if the model does not generate.
    fn admit_generation(&self, setting: &str) -> Result<()>;

    fn prompter(&self, setup: &Setup) -> Result<Arc<dyn Prompter>>;

    /// Starts whatever is slow to open, so that the tokenizer can be built meanwhile.
    fn start(&self, setup: &Setup) -> Opening;
}

pub type Opening = Box<dyn FnOnce(&Arc<Tokenizer>) -> Result<Box<dyn Runner>>>;

/// Where and how a model is to run.
#[derive(Clone)]
pub struct Setup {
    pub files: ModelFiles,
    pub options: Options,
    pub placement: Placement,
    pub context: usize,
}

/// Turns requests into jobs, on any thread.
pub trait Prompter: Send + Sync {
    fn tokenizer(&self) -> &Arc<Tokenizer>;

    fn template_source(&self) -> Option<&str>;

    fn compile(&self, spec: &Spec) -> Result<Compiled>;

    fn prepare(
        &self,
        id: JobId,
        input: &Input,
        settings: &RequestSettings,
        compiled: Option<&Compiled>,
    ) -> Result<Prepared>;
}

/// A constraint, and the text that shows it to the model.
#[derive(Clone)]
pub struct Compiled {
    pub constraint: Arc<Constraint>,
    /// See `Spec::kind`.
    pub kind: &'static str,
    pub shown: Option<Arc<str>>,
    pub is_shortened: bool,
    /// The tokens of a choice's longest option: each is scored whole, whatever `-n` says.
    pub longest_option: usize,
}

pub struct Prepared {
    pub job: Job,
    /// The prompt as the template wrote it.
    pub rendered: String,
    pub tokens_dropped: usize,
    pub shortened: Vec<Shortened>,
    /// Whether spans must say which of several texts they are in.
    pub names_sources: bool,
}

impl Prepared {
    /// The model's `report`, with what is known of this request.
    pub fn report(&self, report: &Report) -> Report {
        Report {
            request: self.job.id,
            prompt_tokens: Some(self.job.prompt.len()),
            max_tokens: Some(self.job.max_tokens),
            tokens_dropped: self.tokens_dropped,
            shortened: self.shortened.clone(),
            fields: self.job.confidence.then(Default::default),
            span_sources: self.names_sources.then(Default::default),
            ..report.clone()
        }
    }
}
