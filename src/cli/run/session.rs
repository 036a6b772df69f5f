//! A request's plan, and the loading of its model.

use std::sync::Arc;
use std::thread::{self, JoinHandle};

use serde_json::{Value, json};

use super::prepare::Preparer;
use super::request::Request;
use crate::backend::Backend;
use crate::cli::console;
use crate::cli::load::{self, ModelFlags};
use crate::constraint::{self, Needs};
use crate::dispatch::{self, Features, Obstacles, Path, Plan, Wish};
use crate::engine::{self, Engine, GpuPlan, Runner, Scorer, Watched};
use crate::error::{ErrorKind, Result};
use crate::report::BackendReport;
use crate::source::ModelFiles;
use crate::text::{LayaFormat, Tokenizer};
use crate::weights::{LayaCheckpoint, Watch};

pub struct Session<'a> {
    pub request: &'a Request,
    pub files: ModelFiles,
    pub watch: Arc<Watch>,
    model: Model,
    pub plan: Plan,
    pub context: usize,
}

enum Model {
    Decoder(Arc<load::Model>),
    Laya(LayaCheckpoint),
}

/// A back end that opens while the tokenizer and the constraint are built.
type Loading = JoinHandle<Result<Box<dyn Backend>>>;

pub enum Opening<'a> {
    Decoder(&'a Arc<load::Model>, Loading),
    /// It has nothing slow to open.
    Laya(&'a LayaCheckpoint),
}

impl Model {
    fn read(files: &ModelFiles) -> Result<Self> {
        Ok(if LayaCheckpoint::is_in(files) {
            Self::Laya(LayaCheckpoint::open(files)?)
        } else {
            Self::Decoder(Arc::new(load::Model::read(files.clone())?))
        })
    }

    fn obstacles(&self) -> Obstacles {
        match self {
            Self::Decoder(model) => model.obstacles(),
            Self::Laya(_) => Obstacles::of_laya(),
        }
    }

    fn longest_context(&self, path: Path) -> usize {
        match self {
            Self::Decoder(model) if path.is_candle() => {
                crate::model::candle::max_context(&model.checkpoint.header)
            }
            Self::Decoder(model) => model.checkpoint.header.context_length,
            Self::Laya(checkpoint) => checkpoint.head.context_length,
        }
    }
}

impl<'a> Session<'a> {
    /// Reads the model's header and nothing more. A dry run downloads nothing.
    pub fn plan(request: &'a Request, dry_run: bool) -> anyhow::Result<Self> {
        // What can be refused without the model is refused before it is downloaded.
        dispatch::candidates(Features::BUILT, request.wish)?;
        let needs = match &request.spec {
            Some(spec) => constraint::analyze(spec)?,
            // Lines are admitted one by one, so nothing is held against them yet.
            None => Needs {
                closed_set: request.lines_constrain.then(Vec::new),
                ..Needs::default()
            },
        };
        let files = if dry_run && !request.model.offline {
            let local = ModelFlags {
                offline: true,
                ..request.model.clone()
            };
            match local.resolve() {
                Err(miss) if miss.kind == ErrorKind::ValidationFailed => {
                    Err(miss.kind.because(format!(
                        "{} is not in the cache, and --dry-run downloads nothing; fetch it first \
                         with `tenon pull`",
                        local.shown()
                    )))?
                }
                found => found?,
            }
        } else {
            request.model.resolve()?
        };
        let watch = Arc::new(Watch::new(files.weights.paths())?);
        let model = Model::read(&files)?;
        let plan = dispatch::dispatch(Features::BUILT, request.wish, &model.obstacles(), &needs)?;
        if let (Path::Laya, Some(flag)) = (plan.path, request.generating_flag) {
            Err(super::laya::refuse(flag))?;
        }
        let longest = model.longest_context(plan.path);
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
            files,
            watch,
            model,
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
            "model": self.request.model.shown(),
            "path": self.plan.path,
            "fallback": stands_in,
            "gpu_attempted": self.plan.gpu_attempted(),
            "constraint": self.request.spec.as_ref().map(kind_of),
            "context_length": self.context,
        })
    }

    pub fn preparer(&self) -> Result<Preparer> {
        let prompting = self.request.prompting;
        let Model::Laya(checkpoint) = &self.model else {
            return Preparer::new(&self.files, prompting, self.plan.path, self.context);
        };
        let format = LayaFormat::load(&self.files, checkpoint.head.question_length)?;
        Ok(Preparer::for_laya(format, prompting, self.context))
    }

    fn opener(
        &self,
        model: &Arc<load::Model>,
        path: Path,
    ) -> impl Fn() -> Result<Box<dyn Backend>> + Send + use<> {
        let (model, device) = (model.clone(), self.request.device.clone());
        let context = self.context;
        move || model.open(path, &device, context)
    }

    pub fn start_opening(&self) -> Opening<'_> {
        match &self.model {
            Model::Decoder(model) => {
                Opening::Decoder(model, thread::spawn(self.opener(model, self.plan.path)))
            }
            Model::Laya(checkpoint) => Opening::Laya(checkpoint),
        }
    }

    pub fn engine(&self, opening: Opening, preparer: &Preparer) -> Result<Box<dyn Runner>> {
        let runner: Box<dyn Runner> = match opening {
            Opening::Decoder(model, loading) => {
                Box::new(self.decoder(model, loading, preparer.tokenizer.clone())?)
            }
            Opening::Laya(checkpoint) => {
                let questioner = preparer.questioner.as_ref().expect("made for this model");
                let (threads, settings) =
                    (self.request.device.threads(), self.request.engine.clone());
                Box::new(Scorer::new(
                    checkpoint,
                    questioner.format.marker,
                    threads,
                    settings,
                )?)
            }
        };
        Ok(Box::new(Watched(runner, self.watch.clone())))
    }

    fn decoder(
        &self,
        model: &Arc<load::Model>,
        opening: Loading,
        tokenizer: Arc<Tokenizer>,
    ) -> Result<Engine> {
        let settings = self.request.engine.clone();
        let Some(reference) = self.plan.reference else {
            return Ok(Engine::new(super::join(opening)?, tokenizer, settings));
        };
        let (mut opening, open_again) = (Some(opening), self.opener(model, self.plan.path));
        let plan = GpuPlan {
            open_gpu: Box::new(move || opening.take().map_or_else(&open_again, super::join)),
            open_cpu: Box::new(self.opener(model, reference)),
            demanded: self.plan.gpu_demanded,
            model_files: self.files.weights.paths().to_vec(),
            receipts: engine::receipt_folder(),
            revalidate: self.request.revalidate,
        };
        Engine::on_gpu(plan, tokenizer, settings)
    }

    /// What runs now, on what, and why not the GPU.
    pub fn backend_report(&self, engine: &dyn Runner) -> BackendReport {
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

fn kind_of(spec: &constraint::Spec) -> &'static str {
    match spec {
        constraint::Spec::JsonSchema { .. } => "json_schema",
        constraint::Spec::Grammar(_) => "grammar",
        constraint::Spec::Regex(_) => "regex",
        constraint::Spec::Choice(_) => "choice",
    }
}
