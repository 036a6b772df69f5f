//! The `laya` path: a job is one pass of an encoder, and a step packs the jobs that wait.

use std::collections::VecDeque;
use std::time::Instant;

use super::checkpoint::{HeadSettings, LayaCheckpoint};
use super::network::{Batch, Network};
use crate::backend::Capabilities;
use crate::backend::cpu::encoder::Encoder;
use crate::constraint::Constraint;
use crate::engine::{
    Choice, EngineSettings, Event, FinishReason, Job, JobId, Outcome, Runner, StepTrace,
};
use crate::error::{ErrorKind, Result};

/// More would gain little on widening the weights, and push the activations out of the cache.
const STEP_TOKENS: usize = 256;

pub struct Scorer {
    model: Network,
    cpu: Encoder,
    head: HeadSettings,
    marker: u32,
    settings: EngineSettings,
    capabilities: Capabilities,
    waiting: VecDeque<Job>,
}

impl Scorer {
    /// A job's prompt is to hold `marker` once for each member of its constraint's closed set.
    pub fn new(
        checkpoint: &LayaCheckpoint,
        marker: u32,
        threads: usize,
        settings: EngineSettings,
    ) -> Result<Self> {
        let mut cpu = Encoder::new(threads)?;
        cpu.set_timing(settings.trace);
        let capabilities = Capabilities {
            device: cpu.device(),
            is_gpu: false,
            vocabulary: checkpoint.encoder.vocabulary,
            forks: false,
            page_bytes: 0,
            state_bytes: 0,
            cache_bytes: 0,
            free_tokens: 1,
            saturating_tokens: STEP_TOKENS,
            max_step_tokens: STEP_TOKENS.max(checkpoint.head.context_length),
            long_rope_past: None,
        };
        Ok(Self {
            model: Network::load(checkpoint)?,
            cpu,
            head: checkpoint.head.clone(),
            marker,
            settings,
            capabilities,
            waiting: VecDeque::new(),
        })
    }

    fn decide(&self, constraint: &Constraint, logits: &[f32]) -> Result<Outcome> {
        let outputs = constraint.needs().closed_set.as_deref().unwrap_or_default();
        if logits.len() != outputs.len() || !logits.iter().all(|logit| logit.is_finite()) {
            return Err(ErrorKind::InferenceFailed.because(format!(
                "the model did not give a finite score for each of the {} options; its files may \
                 be damaged",
                outputs.len()
            )));
        }
        let temperature = f64::from(self.head.temperature(logits.len()));
        let scores = Vec::from_iter(logits.iter().map(|&logit| f64::from(logit) / temperature));
        let (best, mut choice) = Choice::of(&constraint.labels(), &scores);
        let probabilities = choice.probs.iter_mut().map(|(_, probability)| probability);
        for figure in probabilities.chain([&mut choice.confidence]) {
            *figure = (*figure * 1e4).round() / 1e4;
        }
        Ok(Outcome {
            text: outputs[best].clone(),
            value: constraint.validate(&outputs[best])?,
            choice: Some(choice),
            finish_reason: Some(FinishReason::ConstraintComplete),
            ..Outcome::default()
        })
    }
}

impl Runner for Scorer {
    fn capabilities(&self) -> &Capabilities {
        &self.capabilities
    }

    fn fallback_reason(&self) -> Option<&str> {
        None
    }

    fn has_room(&self) -> bool {
        let tokens: usize = self.waiting.iter().map(|job| job.prompt.len()).sum();
        tokens < STEP_TOKENS
            && (self.settings.batch_size).is_none_or(|most| self.waiting.len() < most)
    }

    fn is_idle(&self) -> bool {
        self.waiting.is_empty()
    }

    fn submit(&mut self, job: Job) {
        self.waiting.push_back(job);
    }

    fn cancel(&mut self, job: JobId) {
        self.waiting.retain(|it| it.id != job);
    }

    fn step(&mut self) -> Result<Vec<Event>> {
        let (began, mut batch, mut jobs) = (Instant::now(), Batch::default(), Vec::new());
        while let Some(job) = (self.waiting)
            .pop_front_if(|job| jobs.is_empty() || batch.tokens() + job.prompt.len() <= STEP_TOKENS)
        {
            jobs.push((batch.push(&job.prompt, self.marker), job));
        }
        if jobs.is_empty() {
            return Ok(Vec::new());
        }
        let logits = self.model.logits(&mut self.cpu, &batch)?;
        let elapsed = began.elapsed();
        let trace = self.settings.trace.then(|| StepTrace {
            elapsed,
            sequences: jobs.len(),
            tokens: batch.tokens(),
            drafted: 0,
            chosen: Vec::new(),
            operations: self.cpu.take_timings(),
        });
        let outcomes = jobs.into_iter().map(|(markers, job)| {
            let constraint = job
                .rules
                .constraint
                .expect("dispatch admits only closed sets");
            let outcome = self.decide(&constraint, &logits[markers]);
            Event::Finished(Box::new(Outcome {
                job: job.id,
                prompt_tokens: job.prompt.len(),
                prefill_time: elapsed,
                ..outcome.unwrap_or_else(|error| Outcome {
                    error: Some(error),
                    ..Outcome::default()
                })
            }))
        });
        Ok(trace.map(Event::Step).into_iter().chain(outcomes).collect())
    }
}
