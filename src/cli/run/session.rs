//! A request's plan, and the loading of its model.

use std::sync::Arc;
use std::thread::{self, JoinHandle};

use anyhow::Context;
use serde_json::{Value, json};

use super::prepare::Preparer;
use super::request::Request;
use crate::backend::Backend;
use crate::cli::console;
use crate::cli::load::{self, ModelFlags};
use crate::constraint::{self, Needs};
use crate::dispatch::{self, Features, Path, Plan, Wish};
use crate::engine::{self, Engine, GpuPlan};
use crate::error::{ErrorKind, Result};
use crate::report::BackendReport;
use crate::text::Tokenizer;

pub struct Session<'a> {
    pub request: &'a Request,
    pub model: Arc<load::Model>,
    pub plan: Plan,
    pub context: usize,
}

/// A back end that opens while the tokenizer and the constraint are built.
pub type Opening = JoinHandle<Result<Box<dyn Backend>>>;

impl<'a> Session<'a> {
    /// Reads the model's header and nothing more. A dry run downloads nothing.
    pub fn plan(request: &'a Request, dry_run: bool) -> anyhow::Result<Self> {
        // What can be refused without the model is refused before it is downloaded.
        dispatch::candidates(Features::BUILT, request.wish)?;
        let needs = (request.spec.as_ref()).map_or(Ok(Needs::default()), constraint::analyze)?;
        let files = if dry_run && !request.model.offline {
            let local = ModelFlags {
                offline: true,
                ..request.model.clone()
            };
            match local.resolve() {
                Err(miss) if miss.kind == ErrorKind::ValidationFailed => {
                    Err(miss).context("--dry-run downloads nothing, so run `tenon pull` first")?
                }
                found => found?,
            }
        } else {
            request.model.resolve()?
        };
        let model = load::Model::read(files)?;
        let plan = dispatch::dispatch(Features::BUILT, request.wish, &model.obstacles(), &needs)?;
        let header = &model.checkpoint.header;
        let longest = if plan.path.is_candle() {
            crate::model::candle::max_context(header)
        } else {
            header.context_length
        };
        let context = request.context.unwrap_or(longest);
        if context > longest {
            Err(ErrorKind::InvalidInput.because(format!(
                "--context {context} is past the model's own on the {} path, {longest}",
                plan.path
            )))?;
        }
        if request.revalidate && !plan.gpu_attempted() {
            console::notice("note: the plan uses no GPU, so --revalidate has no check to repeat");
        }
        let session = Self {
            request,
            model: Arc::new(model),
            plan,
            context,
        };
        if request.verbose && !dry_run {
            console::notice(super::fields_as_text(&session.describe()));
        }
        Ok(session)
    }

    pub fn describe(&self) -> Value {
        let stands_in = self.plan.reference.filter(|_| !self.plan.gpu_demanded);
        json!({
            "status": "ok",
            "model": self.request.model.name,
            "path": self.plan.path,
            "fallback": stands_in,
            "gpu_attempted": self.plan.gpu_attempted(),
            "constraint": self.request.spec.as_ref().map(kind_of),
            "context_length": self.context,
        })
    }

    pub fn preparer(&self) -> Result<Preparer> {
        let prompting = self.request.prompting;
        Preparer::new(&self.model.files, prompting, self.plan.path, self.context)
    }

    fn opener(&self, path: Path) -> impl Fn() -> Result<Box<dyn Backend>> + Send + use<> {
        let (model, device) = (self.model.clone(), self.request.device.clone());
        let context = self.context;
        move || model.open(path, &device, context)
    }

    pub fn start_opening(&self) -> Opening {
        thread::spawn(self.opener(self.plan.path))
    }

    pub fn engine(&self, opening: Opening, tokenizer: Arc<Tokenizer>) -> Result<Engine> {
        let settings = self.request.engine.clone();
        let Some(reference) = self.plan.reference else {
            return Ok(Engine::new(super::join(opening)?, tokenizer, settings));
        };
        let (mut opening, open_again) = (Some(opening), self.opener(self.plan.path));
        let plan = GpuPlan {
            open_gpu: Box::new(move || opening.take().map_or_else(&open_again, super::join)),
            open_cpu: Box::new(self.opener(reference)),
            demanded: self.plan.gpu_demanded,
            model_files: self.model.weight_files().to_vec(),
            receipts: engine::receipt_folder(),
            revalidate: self.request.revalidate,
        };
        Engine::on_gpu(plan, tokenizer, settings)
    }

    /// What runs now, on what, and why not the GPU.
    pub fn backend_report(&self, engine: &Engine) -> BackendReport {
        let fallback_reason = engine.fallback_reason().map(str::to_owned);
        let stand_in = self.plan.reference.filter(|_| fallback_reason.is_some());
        BackendReport {
            requested: requested(self.request.wish),
            ran: Some(if engine.traits().is_gpu { "gpu" } else { "cpu" }),
            fell_back: fallback_reason.is_some(),
            path: Some(stand_in.unwrap_or(self.plan.path).to_string()),
            device: Some(engine.traits().device.clone()),
            fallback_reason,
        }
    }
}

pub fn requested(wish: Wish) -> &'static str {
    match wish {
        Wish::Any => "default",
        Wish::Gpu => "gpu",
        Wish::Path(path) if path.is_gpu() => "gpu",
        Wish::NoGpu | Wish::Path(_) => "cpu",
    }
}

pub fn notice_fallback(reason: &str) {
    console::notice(format_args!("warning: falling back to the CPU: {reason}"));
}

fn kind_of(spec: &constraint::Spec) -> &'static str {
    match spec {
        constraint::Spec::JsonSchema { .. } => "json_schema",
        constraint::Spec::Grammar(_) => "grammar",
        constraint::Spec::Regex(_) => "regex",
        constraint::Spec::Choice(_) => "choice",
    }
}
