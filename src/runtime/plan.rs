//! From a model's name to the plan for running it, which reads only headers and probes no device.

use std::sync::Arc;

use serde_json::{Value, json};

use super::decoder::Decoder;
use super::dispatch::{self, Build};
use super::laya;
use super::model::{Model, Prompter, Setup};
use super::options::{Options, RequestSettings};
use super::prompter;
use super::report::Report;
use crate::constraint::{self, Needs, Spec};
use crate::error::{ErrorKind, Result};
use crate::source::{self, ModelFiles, Precheck, Progress};
use crate::weights::{Watch, precheck};

/// Room for a template's own text and a schema's sketch.
const TEMPLATE_BYTES: usize = 512;

pub const PRECHECK: Precheck = Precheck {
    settings: |files| match laya::is_in(files) {
        true => read_model(files).map(drop),
        false => precheck::settings(files),
    },
    header: precheck::header,
};

pub fn read_model(files: &ModelFiles) -> Result<Box<dyn Model>> {
    Ok(match laya::is_in(files) {
        true => Box::new(laya::Laya::read(files)?),
        false => Box::new(Decoder::read(files)?),
    })
}

pub fn read_decoder(files: &ModelFiles) -> Result<Decoder> {
    laya::refuse(files)?;
    Decoder::read(files)
}

/// Finds the model's files, and downloads them unless it could not be run.
pub fn resolve(
    name: &str,
    offline: bool,
    progress: &mut dyn FnMut(Progress),
) -> Result<ModelFiles> {
    source::resolve(name, offline, PRECHECK, progress)
}

/// What is known of the requests to come, so that a path is chosen that can serve them.
#[derive(Clone, Copy)]
pub enum Expected<'a> {
    /// All have this constraint, or none.
    Alike(Option<&'a Spec>),
    /// Each is admitted by itself.
    Varied,
}

pub struct Plan {
    pub model: Box<dyn Model>,
    pub watch: Watch,
    pub setup: Setup,
    /// What every report of this model begins with.
    pub report: Report,
}

impl Plan {
    /// `files` is not called for what can be refused without a model.
    pub fn new(
        name: &str,
        options: Options,
        expected: Expected,
        files: impl FnOnce() -> Result<ModelFiles>,
    ) -> Result<Self> {
        dispatch::candidates(Build::BUILT, options.preference)?;
        let needs = match expected {
            Expected::Alike(Some(spec)) => constraint::analyze(spec)?,
            Expected::Alike(None) => Needs::default(),
            Expected::Varied => Needs {
                closed_set: Some(Vec::new()),
                rewind: None,
            },
        };
        let files = files()?;
        let watch = Watch::new(files.weights.paths())?;
        let model = read_model(&files)?;
        let placement = model.place(options.preference, &needs)?;
        let longest = model.max_context(placement.backend);
        let context = options.context.unwrap_or(longest);
        if context > longest {
            return Err(ErrorKind::InvalidInput.because(format!(
                "--context {context} is past the model's own on the {} path, {longest}",
                placement.backend
            )));
        }
        let report = Report {
            model_digest: files.digest.clone(),
            cached: files.cached,
            context_length: Some(context),
            gpu_attempted: placement.gpu_attempted(),
            ..Report::new(name, options.preference)
        };
        let setup = Setup {
            files,
            options,
            placement,
            context,
        };
        Ok(Self {
            model,
            watch,
            setup,
            report,
        })
    }

    pub fn describe(&self, spec: Option<&Spec>) -> Value {
        let placement = self.setup.placement;
        json!({
            "status": "ok",
            "model": self.report.model,
            "path": placement.backend,
            "fallback": placement.reference.filter(|_| !placement.gpu_demanded),
            "gpu_attempted": placement.gpu_attempted(),
            "constraint": spec.map(Spec::kind),
            "context_length": self.setup.context,
        })
    }

    pub fn prompter(&self) -> Result<Arc<dyn Prompter>> {
        self.model.prompter(&self.setup)
    }

    /// Refuses settings that cannot be followed, without loading the tokenizer.
    pub fn check_settings(
        &self,
        settings: &RequestSettings,
        spec_kind: Option<&str>,
    ) -> Result<()> {
        prompter::check_settings(
            prompter::template(&self.setup)?.as_ref(),
            settings,
            spec_kind,
        )
    }

    /// Whether the prompt fits, judged without the tokenizer: a token takes a byte or more.
    pub fn surely_fits(
        &self,
        prompt: &str,
        settings: &RequestSettings,
        spec: Option<&Spec>,
    ) -> bool {
        let longest_option = match spec {
            Some(Spec::Choice(options)) => options.iter().map(String::len).max(),
            _ => None,
        };
        let reply = settings.max_tokens.max(longest_option).unwrap_or(0);
        let bytes = prompt.len() + settings.system.as_ref().map_or(0, String::len) + TEMPLATE_BYTES;
        !laya::is_in(&self.setup.files)
            && settings.examples.is_none()
            && bytes.saturating_add(reply) <= self.setup.context / 2
    }
}
