//! An open model, and the requests that are running on it.

use std::sync::Arc;
use std::time::Instant;

use rustc_hash::FxHashMap;
use serde_json::json;

use super::fit::Input;
use super::model::{Opening, Prepared, Prompter};
use super::options::{Options, RequestSettings};
use super::plan::{Expected, Plan, resolve};
use super::report::{BackendReport, Determinism, Report};
use crate::backend::Capabilities;
use crate::constraint::Spec;
use crate::engine::{self, JobId, Runner, StepTrace, TokenEvent};
use crate::error::{ErrorKind, Result};
use crate::text::Message;

#[derive(Clone, Debug, Default)]
pub struct Request {
    pub messages: Vec<Message>,
    pub constraint: Option<Spec>,
    pub settings: RequestSettings,
}

#[derive(Debug)]
pub enum Event {
    /// A request's prompt, if steps are traced.
    Prompt {
        request: JobId,
        tokens: Vec<u32>,
    },
    /// `done` of the prompt's `total` tokens have been read.
    Prefill {
        request: JobId,
        done: usize,
        total: usize,
    },
    Token(TokenEvent),
    Step(StepTrace),
    /// The GPU was given up for this reason, and the CPU carries on.
    FellBack(String),
    /// Comes once for each request, last.
    Finished(Box<Report>),
}

/// A model whose back end is opening. Requests can be prepared meanwhile.
pub(crate) struct Loading {
    pub plan: Plan,
    pub prompter: Arc<dyn Prompter>,
    opening: Opening,
    started: Instant,
}

impl Loading {
    pub fn start(plan: Plan) -> Result<Self> {
        let (started, opening) = (Instant::now(), plan.model.start(&plan.setup));
        Ok(Self {
            prompter: plan.prompter()?,
            plan,
            opening,
            started,
        })
    }

    /// Waits for the back end, and checks a GPU against the CPU.
    pub fn finish(mut self) -> Result<Runtime> {
        let waiting = Instant::now();
        let runner = (self.opening)(self.prompter.tokenizer())?;
        let report = &mut self.plan.report;
        report.load_ms = Some(self.started.elapsed().as_millis());
        report.setup_ms = (report.gpu_attempted).then(|| waiting.elapsed().as_millis());
        Ok(Runtime {
            plan: self.plan,
            prompter: self.prompter,
            runner,
            running: FxHashMap::default(),
            submitted: 0,
            events: Vec::new(),
        })
    }
}

pub struct Runtime {
    plan: Plan,
    prompter: Arc<dyn Prompter>,
    runner: Box<dyn Runner>,
    running: FxHashMap<JobId, Report>,
    submitted: JobId,
    events: Vec<Event>,
}

impl Runtime {
    /// Opens a model by any name that `tenon run` takes, and downloads it if need be.
    pub fn open(name: &str, options: Options) -> Result<Self> {
        let offline = options.offline;
        let files = || resolve(name, offline, &mut |_| ());
        Loading::start(Plan::new(name, options, Expected::Varied, files)?)?.finish()
    }

    /// Queues a request, or refuses it. Its events carry the number that is returned.
    pub fn submit(&mut self, request: Request) -> Result<JobId> {
        let compiled = request.constraint.map(|spec| self.prompter.compile(&spec));
        let (compiled, input) = (compiled.transpose()?, Input::Turns(request.messages));
        let id = self.submitted;
        self.enqueue((self.prompter).prepare(id, &input, &request.settings, compiled.as_ref())?);
        self.submitted += 1;
        Ok(id)
    }

    /// The request finishes with the error `Cancelled`, unless it has finished already.
    pub fn cancel(&mut self, request: JobId) {
        if let Some(mut report) = self.running.remove(&request) {
            self.runner.cancel(request);
            report.set_error(ErrorKind::Cancelled.because("the request was cancelled"));
            self.events.push(Event::Finished(Box::new(report)));
        }
    }

    /// Whether another request would be started soon. More may be submitted, and wait.
    pub fn has_room(&self) -> bool {
        self.runner.has_room()
    }

    /// Whether every request has finished and every event has been read.
    pub fn is_idle(&self) -> bool {
        self.runner.is_idle() && self.events.is_empty()
    }

    /// Advances all requests together. After an error the runtime is of no more use.
    pub fn step(&mut self) -> Result<Vec<Event>> {
        let events = self.runner.step();
        self.plan.watch.check()?;
        for event in events? {
            let event = match event {
                engine::Event::Step(step) => Some(Event::Step(step)),
                engine::Event::FellBack { reason } => Some(Event::FellBack(reason)),
                engine::Event::Prefill { job, done, total } => (self.running.contains_key(&job))
                    .then_some(Event::Prefill {
                        request: job,
                        done,
                        total,
                    }),
                engine::Event::Token(token) => {
                    (self.running.contains_key(&token.request)).then_some(Event::Token(token))
                }
                engine::Event::Finished(outcome) => {
                    self.running.remove(&outcome.job).map(|mut report| {
                        report.backend = self.backend();
                        Event::Finished(Box::new(report.finish(*outcome)))
                    })
                }
            };
            self.events.extend(event);
        }
        Ok(std::mem::take(&mut self.events))
    }

    pub(crate) fn enqueue(&mut self, prepared: Prepared) {
        let (mut report, job) = (self.report_before(&prepared), prepared.job);
        if job.logprobs > 0 {
            report.logprobs = Some(json!({"top_k": job.logprobs, "prompt_token_ids": job.prompt}));
        }
        if self.plan.setup.options.engine.trace {
            let (request, tokens) = (job.id, job.prompt.clone());
            self.events.push(Event::Prompt { request, tokens });
        }
        self.running.insert(job.id, report);
        self.runner.submit(job);
    }

    /// All that is known of a request before it runs.
    pub(crate) fn report_before(&self, prepared: &Prepared) -> Report {
        let (mut report, sampling) = (prepared.report(&self.plan.report), prepared.job.sampling);
        // A later fallback changes nothing: the tokens before it came from the GPU.
        let deterministic = !report.gpu_attempted || self.runner.fallback_reason().is_some();
        report.determinism = Some(Determinism {
            deterministic,
            seed: (!sampling.is_greedy()).then_some(sampling.seed),
            reason: (!deterministic).then_some("gpu_not_guaranteed"),
        });
        report
    }

    pub(crate) fn capabilities(&self) -> &Capabilities {
        self.runner.capabilities()
    }

    /// What runs now, on what, and why not the GPU.
    pub fn backend(&self) -> BackendReport {
        let placement = self.plan.setup.placement;
        let fallback_reason = self.runner.fallback_reason().map(str::to_owned);
        let stand_in = placement.reference.filter(|_| fallback_reason.is_some());
        BackendReport {
            requested: self.plan.report.backend.requested,
            ran: Some(if self.capabilities().is_gpu {
                "gpu"
            } else {
                "cpu"
            }),
            fell_back: fallback_reason.is_some(),
            path: Some(stand_in.unwrap_or(placement.backend).to_string()),
            device: Some(self.capabilities().device.clone()),
            fallback_reason,
        }
    }
}
