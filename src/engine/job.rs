//! What goes into the engine and what comes out.

use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::backend::{OpTiming, Sampling};
use crate::constraint::{
    Compiler, Constraint, Matcher, Passage, Preamble, Revisions, Span, Task, TaskInput, Thinking,
    option_weights,
};
use crate::error::Error;

/// The caller's name for a job; no two unfinished jobs share one.
pub type JobId = u64;

/// One answer to make. On the CPU its tokens depend on nothing else.
pub struct Job {
    pub id: JobId,
    pub prompt: Vec<u32>,
    /// Whether the prompt ends inside the answer's text, so that a first space is part of it.
    pub continues: bool,
    /// The caller keeps the prompt and these within the model's context.
    pub max_tokens: usize,
    pub sampling: Sampling,
    /// How many of the last tokens the repeat penalty applies to.
    pub repeat_last_n: usize,
    pub rules: Rules,
    /// The answer ends before the first of these.
    pub stop: Vec<String>,
    /// How many of the likeliest tokens to report at each draw.
    pub logprobs: usize,
    /// Whether to say how sure the model was of each value of a schema.
    pub confidence: bool,
    /// Whether to send `Event::Token`.
    pub stream: bool,
}

impl Job {
    /// A greedy job with no constraint.
    pub fn new(id: JobId, prompt: Vec<u32>, max_tokens: usize) -> Self {
        Self {
            id,
            prompt,
            continues: false,
            max_tokens,
            sampling: Sampling::GREEDY,
            repeat_last_n: 0,
            rules: Rules::default(),
            stop: Vec::new(),
            logprobs: 0,
            confidence: false,
            stream: false,
        }
    }
}

/// What an output must follow; by default nothing.
#[derive(Default)]
pub struct Rules {
    pub constraint: Option<Arc<Constraint>>,
    pub(super) matcher: Option<Box<dyn Matcher>>,
    /// For a choice whose options the prompt shows: what their probabilities are multiplied by.
    pub(super) option_weights: Option<Vec<f64>>,
    /// What the model is made to begin with, and then forgets, to learn what its task is.
    pub(super) probe: Vec<u32>,
    pub(super) passage: Option<Arc<Passage>>,
}

/// What may come between a prompt and its answer.
pub enum Lead {
    None,
    Thinking(Thinking),
    /// A thought in the reply itself, and the tokens that then ask for the answer.
    Reasoning {
        budget: usize,
        follow_up: Vec<u32>,
    },
    Preamble(Preamble),
}

impl Rules {
    pub fn new(
        compiler: &Compiler,
        constraint: Option<Arc<Constraint>>,
        input: &TaskInput,
        lead: Lead,
    ) -> Self {
        // A choice is scored, not written.
        let written = constraint.as_ref().filter(|it| it.choices().is_none());
        let answer = written.map(|constraint| constraint.start(input));
        let matcher = match lead {
            Lead::Thinking(thinking) => Some(compiler.think(thinking, answer)),
            Lead::Reasoning { budget, follow_up } => {
                Some(compiler.reason(budget, &follow_up, answer))
            }
            Lead::Preamble(preamble) => answer.map(|answer| compiler.preface(preamble, answer)),
            Lead::None => answer,
        };
        Self {
            constraint,
            matcher,
            passage: input.passage.clone(),
            ..Self::default()
        }
    }

    /// For a prompt that shows the constraint, and asks about `text`.
    pub fn shown(self, text: &str) -> Self {
        let option_weights = self.choices().map(|options| option_weights(options, text));
        Self {
            option_weights,
            ..self
        }
    }

    /// Multiplies the probability of each option that is shown by its `weight`.
    pub fn weigh_options(&mut self, weight: impl Fn(&str) -> f64) {
        let options = self.constraint.iter().flat_map(|it| it.choices()).flatten();
        for (option, factor) in options.zip(self.option_weights.iter_mut().flatten()) {
            *factor *= weight(option);
        }
    }

    /// Finds out what the task is, from `input` or else by `probe`, which spells `TASK_OPENING`.
    pub fn probing(mut self, input: &str, probe: Vec<u32>) -> Self {
        match (Task::of_input(input), &mut self.matcher) {
            (Task::Unknown, _) | (_, None) => self.probe = probe,
            (task, Some(matcher)) => matcher.set_task(task),
        }
        self
    }

    /// A closed set that is scored whole, and needs no matcher.
    pub fn scored(constraint: Arc<Constraint>) -> Self {
        Self {
            constraint: Some(constraint),
            ..Self::default()
        }
    }

    pub(super) fn choices(&self) -> Option<&[String]> {
        self.constraint.as_ref()?.choices()
    }
}

/// How to run jobs. Nothing here changes a result.
#[derive(Clone, Debug)]
pub struct EngineSettings {
    /// The most sequences at once; by default as many as saturate the device.
    pub batch_size: Option<usize>,
    pub drafts: bool,
    pub prefix_cache: bool,
    /// Whether to send `Event::Step`.
    pub trace: bool,
}

impl Default for EngineSettings {
    fn default() -> Self {
        Self {
            batch_size: None,
            drafts: true,
            prefix_cache: true,
            trace: false,
        }
    }
}

#[derive(Debug)]
pub enum Event {
    Token(TokenEvent),
    /// `done` of the prompt's `total` tokens have been read.
    Prefill {
        job: JobId,
        done: usize,
        total: usize,
    },
    Step(StepTrace),
    /// The GPU was given up, and the CPU carries on.
    FellBack {
        reason: String,
    },
    /// Sent once for each job, after its tokens.
    Finished(Box<Outcome>),
}

/// A token that can no longer be taken back. The texts of a request's answer tokens add up to its
/// whole text, so one may be empty, or carry text that earlier tokens held back.
#[derive(Debug)]
pub struct TokenEvent {
    pub request: JobId,
    /// From 0.
    pub index: usize,
    pub token: u32,
    pub text: String,
    /// Whether the text belongs to the reasoning.
    pub thought: bool,
}

/// One measured step.
#[derive(Clone, Debug)]
pub struct StepTrace {
    /// With the host's work.
    pub elapsed: Duration,
    pub sequences: usize,
    /// Tokens fed, drafts among them.
    pub tokens: usize,
    pub drafted: usize,
    /// The tokens that the step added to each job, forced ones too.
    pub chosen: Vec<(JobId, Vec<u32>)>,
    pub operations: Vec<OpTiming>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FinishReason {
    Stop,
    Length,
    ConstraintComplete,
    DeadEnd,
}

/// The verdict on a job. Without `error`, a constrained text is complete and valid.
#[derive(Clone, Debug, Default)]
pub struct Outcome {
    pub job: JobId,
    /// Reasoning and answer, without the end token.
    pub tokens: Vec<u32>,
    /// The answer; partial where there is an error.
    pub text: String,
    pub reasoning: Option<String>,
    /// `None` where an error cut the job short.
    pub finish_reason: Option<FinishReason>,
    /// The parsed result of a schema.
    pub value: Option<serde_json::Value>,
    pub revisions: Revisions,
    /// Where the verbatim values stand, if any had to be.
    pub spans: Option<Vec<Span>>,
    /// The confidence in each value, by its pointer.
    pub fields: Option<serde_json::Map<String, serde_json::Value>>,
    pub choice: Option<Choice>,
    /// One for each drawn token; a forced token has no logits.
    pub logprobs: Vec<TokenLogprobs>,
    /// Carries the refusal, if the constraint was not kept.
    pub error: Option<Error>,
    pub prompt_tokens: usize,
    /// Prompt tokens that were not computed again.
    pub tokens_cached: usize,
    /// Tokens that the constraint left no choice about.
    pub tokens_forced: usize,
    /// Guessed tokens that the model confirmed.
    pub tokens_drafted: usize,
    /// From the job's first step to the end of its prompt.
    pub prefill_time: Duration,
    /// From there to its end.
    pub generation_time: Duration,
    /// Whether a GPU finished the job.
    pub used_gpu: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Choice {
    pub best: String,
    /// In the order given; they sum to 1.
    pub probs: Vec<(String, f64)>,
    /// `1 - entropy / ln(options)`.
    pub confidence: f64,
    /// The share of the model's probability that the options held, where it could answer otherwise.
    pub mass: Option<f64>,
}

/// The model's own distribution at one draw, before constraint, penalty and temperature.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct TokenLogprobs {
    /// The index of the token in the output.
    pub step: usize,
    pub chosen: u32,
    pub top: Vec<Logprob>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Logprob {
    pub token_id: u32,
    pub logit: f32,
    pub logprob: f32,
}
