//! The one decode loop. A step is: plan, draft, run, settle.
//!
//! On the CPU a job's tokens depend on the job alone: not on its company, on what is cached, on
//! drafts or on having been preempted.

mod cache;
mod choice;
mod confidence;
mod device;
mod draft;
mod field;
mod guess;
mod job;
mod logits;
mod output;
mod parity;
mod pool;
mod receipts;
mod repetition;
mod reply;
mod run;
mod runner;
mod scheduler;

mod sequence;
mod sharing;
#[cfg(test)]
mod tests;
mod verdict;

mod generation;

use std::sync::Arc;
use std::time::Instant;

use rustc_hash::FxHashMap;

pub use device::{GpuPlan, check_tokens};
pub use job::{
    Choice, EngineSettings, Event, FinishReason, Job, JobId, Lead, Logprob, Outcome, Rules,
    StepTrace, TokenEvent, TokenLogprobs,
};

pub use runner::Runner;

use self::choice::Search;
use self::draft::Drafter;
use self::generation::Generation;
use self::run::{Host, run_step};
use self::scheduler::Scheduler;
use self::sequence::{Sequence, Task};
use crate::backend::{Backend, Capabilities};
use crate::error::{Error, Result};
use crate::text::Tokenizer;

/// From this many sequences on, a GPU would wait for one thread's masks.
const MANY_SEQUENCES: usize = 8;

/// What is known of an unfinished job besides its sequences.
struct Progress {
    prompt_tokens: usize,
    stream: bool,
    /// When it first ran, and how many tokens it found computed.
    started: Option<(Instant, usize)>,
    prefilled: Option<Instant>,
}

pub struct Engine {
    backend: Box<dyn Backend>,
    /// Present while a GPU runs.
    gpu: Option<GpuPlan>,
    fallback_reason: Option<String>,
    tokenizer: Arc<Tokenizer>,
    settings: EngineSettings,
    scheduler: Scheduler,
    drafter: Drafter,
    jobs: FxHashMap<JobId, Progress>,
    submitted: u64,
    events: Vec<Event>,
}

impl Engine {
    pub fn new(
        mut backend: Box<dyn Backend>,
        tokenizer: Arc<Tokenizer>,
        settings: EngineSettings,
    ) -> Self {
        backend.set_timing(settings.trace);
        Self {
            scheduler: Scheduler::new(backend.capabilities(), &settings),
            backend,
            gpu: None,
            fallback_reason: None,
            tokenizer,
            settings,
            drafter: Drafter::default(),
            jobs: FxHashMap::default(),
            submitted: 0,
            events: Vec::new(),
        }
    }

    /// Opens and checks the GPU. If it fails, now or later, a step sends `Event::FellBack`.
    pub fn on_gpu(
        mut plan: GpuPlan,
        tokenizer: Arc<Tokenizer>,
        settings: EngineSettings,
    ) -> Result<Self> {
        match plan.open_checked(&tokenizer) {
            Ok(backend) => Ok(Self {
                gpu: Some(plan),
                ..Self::new(backend, tokenizer, settings)
            }),
            Err(error) => {
                let mut engine = Self::new(plan.fall_back(&error)?, tokenizer, settings);
                engine.announce_fallback(error);
                Ok(engine)
            }
        }
    }

    /// Gathers the progress, the tokens and the verdicts of a step.
    fn collect(&mut self) {
        let now = Instant::now();
        for sequence in &mut self.scheduler.running {
            let progress = (self.jobs.get_mut(&sequence.job)).expect("the job is unfinished");
            if progress.prefilled.is_none() && sequence.scheduled > 0 {
                let (job, total) = (sequence.job, progress.prompt_tokens);
                let done = sequence.blocks.computed.min(total);
                progress.prefilled = (done == total).then_some(now);
                self.events.push(Event::Prefill { job, done, total });
            }
            if let Some(generation) = sequence.generation() {
                self.events.append(&mut generation.events);
                for verdict in generation.verdicts.drain(..) {
                    self.drafter.learn(verdict);
                }
            }
        }
    }

    fn trace(&mut self, began: Instant, lengths: &[usize], drafted: usize) {
        let running = &self.scheduler.running;
        let chosen = running
            .iter()
            .zip(lengths)
            .filter_map(|(sequence, &length)| {
                let added = sequence.tokens().get(length..)?;
                let written = matches!(sequence.task, Task::Generate(_)) && !added.is_empty();
                written.then(|| (sequence.job, added.to_vec()))
            });
        self.events.push(Event::Step(StepTrace {
            elapsed: began.elapsed(),
            sequences: running.iter().filter(|it| it.scheduled > 0).count(),
            tokens: running.iter().map(|it| it.scheduled).sum(),
            drafted,
            chosen: chosen.collect(),
            operations: self.backend.take_timings(),
        }));
    }

    /// After a failed step nothing in the cache is trusted. A GPU gives way to the CPU; on the CPU
    /// the sequences run again one by one, so that only those at fault fail.
    fn recover(&mut self, error: Error) -> Result<()> {
        if let Some(plan) = self.gpu.take() {
            self.backend = plan.fall_back(&error)?;
            self.backend.set_timing(self.settings.trace);
            self.announce_fallback(error);
        } else if self.scheduler.isolated == 0 {
            self.scheduler.isolated = self.scheduler.running.len();
        } else {
            self.scheduler.isolated -= 1;
            for sequence in &mut self.scheduler.running {
                sequence.fail(error.clone());
            }
        }
        self.scheduler
            .start_over(self.backend.capabilities(), &self.settings);
        Ok(())
    }

    fn announce_fallback(&mut self, error: Error) {
        self.fallback_reason = Some(error.message.clone());
        self.events.push(Event::FellBack {
            reason: error.message,
        });
    }

    fn conclude_ended(&mut self) {
        while !self.scheduler.ended.is_empty() {
            for sequence in std::mem::take(&mut self.scheduler.ended) {
                let outcome = match sequence.task {
                    Task::Generate(mut generation) => {
                        self.conclude_generation(sequence.job, sequence.ticket, &mut generation)
                    }
                    Task::Score(search) => Some(self.conclude_search(*search)),
                };
                if let Some(outcome) = outcome {
                    self.finish(outcome);
                }
            }
        }
    }

    /// `None` if the job goes on as the search of a choice.
    fn conclude_generation(
        &mut self,
        job: JobId,
        ticket: u64,
        generation: &mut Generation,
    ) -> Option<Outcome> {
        let mut outcome = Outcome {
            job,
            ..Outcome::default()
        };
        generation.conclude(&mut outcome);
        self.events.append(&mut generation.events);
        if !generation.awaits_choice() {
            self.drafter.remember(&outcome.text);
            return Some(outcome);
        }
        match Search::new(&generation.output, outcome.clone()) {
            Ok(search) => {
                let task = Task::Score(Box::new(search));
                self.scheduler.enqueue([Sequence::new(job, ticket, task)]);
                None
            }
            Err(error) => Some(Outcome {
                finish_reason: None,
                error: Some(error),
                ..outcome
            }),
        }
    }

    fn conclude_search(&mut self, search: Search) -> Outcome {
        let thought = search.outcome.tokens.len();
        let outcome = search.conclude();
        if self.jobs[&outcome.job].stream {
            self.events.extend(choice::token_events(&outcome, thought));
        }
        outcome
    }

    fn finish(&mut self, mut outcome: Outcome) {
        let progress = self
            .jobs
            .remove(&outcome.job)
            .expect("the job is unfinished");
        self.scheduler.cache.end_job(outcome.job);
        outcome.prompt_tokens = progress.prompt_tokens;
        if let Some((started, cached)) = progress.started {
            let prefilled = progress.prefilled.unwrap_or_else(Instant::now);
            outcome.tokens_cached = cached;
            outcome.prefill_time = prefilled - started;
            outcome.generation_time = prefilled.elapsed();
            outcome.used_gpu = self.capabilities().is_gpu;
        }
        self.events.push(Event::Finished(Box::new(outcome)));
    }
}

impl Runner for Engine {
    fn capabilities(&self) -> &Capabilities {
        self.backend.capabilities()
    }

    fn fallback_reason(&self) -> Option<&str> {
        self.fallback_reason.as_deref()
    }

    fn has_room(&self) -> bool {
        self.scheduler.has_room()
    }

    fn is_idle(&self) -> bool {
        self.scheduler.is_idle() && self.events.is_empty()
    }

    fn submit(&mut self, mut job: Job) {
        let id = job.id;
        let progress = Progress {
            prompt_tokens: job.prompt.len(),
            stream: job.stream,
            started: None,
            prefilled: None,
        };
        self.jobs.insert(id, progress);
        let vocabulary = (self.capabilities().vocabulary).min(self.tokenizer.vocabulary_size());
        let fault = check_tokens(&job.prompt, vocabulary).err();
        if fault.is_some() {
            job.rules = Rules::default();
        }
        let masks_now = !self.capabilities().is_gpu;
        if let (false, Some(constraint)) = (masks_now, &job.rules.constraint)
            && self.jobs.len() >= MANY_SEQUENCES
        {
            constraint.expect_threads(rayon::current_num_threads());
        }
        let mut generation = Box::new(Generation::new(job, self.tokenizer.clone(), masks_now));
        if let Some(error) = fault {
            generation.fail(error);
        }
        let sequence = Sequence::new(id, self.submitted, Task::Generate(generation));
        self.submitted += 1;
        self.scheduler.enqueue([sequence]);
    }

    fn cancel(&mut self, job: JobId) {
        self.conclude_ended();
        self.jobs.remove(&job);
        self.scheduler.remove(job);
    }

    fn step(&mut self) -> Result<Vec<Event>> {
        let began = Instant::now();
        self.conclude_ended();
        let load = self.scheduler.plan();
        for (job, cached) in self.scheduler.started.drain(..) {
            let progress = self.jobs.get_mut(&job).expect("the job is unfinished");
            let cached = cached.min(progress.prompt_tokens);
            progress.started.get_or_insert((began, cached));
        }
        let lengths = self.scheduler.running.iter().map(|it| it.tokens().len());
        let lengths: Vec<usize> = lengths.collect();
        let host = match self.capabilities().is_gpu && lengths.len() >= MANY_SEQUENCES {
            true => Host::Parallel,
            false => Host::Serial,
        };
        let drafted = match self.settings.drafts && host == Host::Serial {
            true => self.scheduler.draft(&self.drafter, load),
            false => 0,
        };
        match run_step(
            &mut *self.backend,
            self.scheduler.cache.take_transfers(),
            &mut self.scheduler.running,
            self.tokenizer.vocabulary_size(),
            host,
        ) {
            Ok(()) => {
                self.collect();
                if self.settings.trace && load > 0 {
                    self.trace(began, &lengths, drafted);
                }
                self.scheduler.settle();
            }
            Err(error) => self.recover(error)?,
        }
        self.conclude_ended();
        Ok(std::mem::take(&mut self.events))
    }
}
