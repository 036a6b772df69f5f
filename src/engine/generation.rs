//! A job that is being written: what it asks of a step, and what it makes of the answers.

use std::sync::Arc;

use super::confidence::{self, Candidates};
use super::draft::{DraftBudget, Drafter};
use super::guess::{DraftVerdict, Guess, Transcript};
use super::output::{End, Next, Origin, Output};
use super::reply::Reply;
use super::{Event, Job, Outcome, TokenLogprobs, logits, verdict};
use crate::backend::{Allowed, Draw, ReadRequest, ReadResult, Sampling, cpu::sampler};
use crate::constraint::{self, Proposal};
use crate::error::{Error, Result};
use crate::text::Tokenizer;

/// A place where the model decides.
struct Fork {
    /// How many tokens come before it, the prompt included.
    length: usize,
    /// `None` until the mask is computed, and after that at a dead end.
    allowed: Option<Allowed>,
    /// Whether the constraint must see the logits.
    is_reviewed: bool,
    guesses: Vec<Guess>,
}

pub struct Generation {
    pub output: Output,
    sampling: Sampling,
    repeat_last_n: usize,
    top_logprobs: usize,
    logprobs: Vec<TokenLogprobs>,
    /// Present if confidence is asked for.
    candidates: Option<Vec<Candidates>>,
    reply: Reply,
    transcript: Option<Transcript>,
    /// The tokens before the first are certain; each later one follows a guess. Empty at the end.
    forks: Vec<Fork>,
    end: Option<Result<End>>,
    pub verdicts: Vec<DraftVerdict>,
    pub events: Vec<Event>,
}

impl Generation {
    pub fn new(job: Job, tokenizer: Arc<Tokenizer>, masks_now: bool) -> Self {
        let output = Output::new(tokenizer, job.prompt, job.rules, job.max_tokens);
        let mut generation = Self {
            reply: Reply::new(job.id, job.stream, &job.stop, job.continues, &output),
            output,
            sampling: job.sampling,
            repeat_last_n: job.repeat_last_n,
            top_logprobs: job.logprobs,
            logprobs: Vec::new(),
            candidates: job.confidence.then(Vec::new),
            transcript: None,
            forks: Vec::new(),
            end: None,
            verdicts: Vec::new(),
            events: Vec::new(),
        };
        let next = match generation.output.is_probing() {
            true => Ok(Next::Draw(None)),
            false => generation.output.run_on(masks_now),
        };
        generation.arrive(next, masks_now);
        generation
    }

    pub fn has_ended(&self) -> bool {
        self.end.is_some()
    }

    pub fn fail(&mut self, error: Error) {
        self.drop_draft();
        self.forks.clear();
        self.end.get_or_insert(Err(error));
    }

    /// The positions whose logits are needed, ascending.
    pub fn reads(&self) -> impl Iterator<Item = usize> {
        self.forks.iter().map(|fork| fork.length - 1)
    }

    /// Appends guesses, each with the tokens that it forces, for as long as they pay. `replayed`
    /// is how many tokens a wrong guess would have fed again, if the state cannot be cut back.
    pub fn draft(&mut self, drafter: &Drafter, budget: &mut DraftBudget, replayed: Option<usize>) {
        if let Err(error) = self.try_draft(drafter, budget, replayed) {
            self.fail(error);
        }
    }

    fn try_draft(
        &mut self,
        drafter: &Drafter,
        budget: &mut DraftBudget,
        mut replayed: Option<usize>,
    ) -> Result<()> {
        let mut reached = 1.0;
        while let Some(fork) = self.forks.last_mut() {
            let Some(allowed) = &fork.allowed else { break };
            let transcript = (self.transcript).get_or_insert_with(|| Transcript::new(&self.output));
            transcript.follow(&self.output);
            fork.guesses = drafter.guesses(transcript, allowed, &self.output);
            let Some((guess, chance)) = drafter.likeliest(&fork.guesses) else {
                break;
            };
            let risk = replayed.map_or(0.0, |tokens| reached * (1.0 - chance) * tokens as f32);
            reached *= chance;
            if !budget.pays(reached, 1, risk) {
                break;
            }
            let Some(token) = guess.token(allowed, &self.output.tokenizer) else {
                break;
            };
            let before = fork.length;
            let next = self.output.take(token, Origin::Drafted, true);
            let length = self.output.tokens().len();
            // A guess that ends the output leaves nothing to read, and so saves nothing. An error
            // on a way that the model may never take is not the job's.
            match next {
                Ok(Next::Draw(allowed)) if budget.pays(reached, length - before, risk) => {
                    budget.load += length - before;
                    replayed = replayed.map(|tokens| tokens + length - before);
                    self.push_fork(allowed);
                }
                _ => return self.output.roll_back(before),
            }
        }
        Ok(())
    }

    pub fn drop_draft(&mut self) {
        self.forks.truncate(1);
        let length = self.forks.first().map(|fork| fork.length);
        if let Some(Err(error)) = length.map(|length| self.output.roll_back(length)) {
            self.forks.clear();
            self.end = Some(Err(error));
        }
    }

    /// One for each read. Computes the mask that was put off.
    pub fn requests(&mut self) -> Vec<ReadRequest> {
        if self.output.is_probing() {
            return vec![ReadRequest::Logits];
        }
        if let Some(fork @ Fork { allowed: None, .. }) = self.forks.last_mut() {
            // `absorb` asks again where there is no mask, and meets any error then.
            fork.allowed = self.output.allowed().ok().flatten();
        }
        let request = |fork: &Fork| match self.top_logprobs {
            0 if !fork.is_reviewed && self.candidates.is_none() => {
                ReadRequest::Token(self.draw(fork))
            }
            _ => ReadRequest::Logits,
        };
        self.forks.iter().map(request).collect()
    }

    fn draw(&self, fork: &Fork) -> Draw {
        let mut penalized = Vec::new();
        if self.sampling.repeat_penalty != 1.0 {
            let window = fork.length.saturating_sub(self.repeat_last_n)..fork.length;
            penalized.extend(&self.output.tokens()[window]);
            penalized.sort_unstable();
            penalized.dedup();
        }
        Draw {
            allowed: fork.allowed.clone().unwrap_or(Allowed::Below(1)),
            sampling: self.sampling,
            position: fork.length,
            penalized,
        }
    }

    /// Keeps the guesses that the model confirmed, and takes its token after them.
    pub fn absorb(&mut self, results: &[ReadResult], masks_now: bool) {
        let next = self.follow_results(results, masks_now);
        self.arrive(next, masks_now);
    }

    fn follow_results(&mut self, results: &[ReadResult], masks_now: bool) -> Result<Next> {
        let forks = std::mem::take(&mut self.forks);
        if let (true, [ReadResult::Logits(logits)]) = (self.output.is_probing(), results) {
            self.output.end_probe(logits);
            return self.output.run_on(masks_now);
        }
        let drafted = self.output.tokens()[forks[0].length..].to_vec();
        // A review needs the matcher at its own fork, and can change what the guesses after it led
        // to. So from the first review on they are taken again.
        let mut retaken = None;
        for (fork, pick) in forks.iter().zip(results) {
            let Some(allowed) = &fork.allowed else { break };
            let (before, guesses) = drafted.split_at(fork.length - forks[0].length);
            match retaken {
                Some(Next::Draw(_))
                    if self.output.tokens()[forks[0].length..] == *before
                        && self.output.needs_review() == fork.is_reviewed => {}
                Some(next) => return Ok(next),
                None => {}
            }
            let mut origin = match allowed.only() {
                Some(_) => Origin::Forced,
                None => Origin::Drawn,
            };
            if fork.is_reviewed {
                self.output.roll_back(fork.length)?;
            }
            let token = match pick {
                ReadResult::Token(token) => Some(*token),
                ReadResult::Logits(logits) => self.draw_and_record(fork, logits, origin)?,
            };
            let Some(token) = token else {
                return Ok(Next::End(End::Stuck));
            };
            let bytes = self.output.tokenizer.token_bytes(token);
            let verdicts = fork.guesses.iter().map(|guess| guess.verdict(bytes));
            self.verdicts.extend(verdicts);
            if guesses.first() != Some(&token) {
                self.output.roll_back(fork.length)?;
                return self.output.take(token, origin, masks_now);
            }
            if !fork.is_reviewed && retaken.is_none() {
                continue;
            }
            origin = if origin == Origin::Drawn {
                Origin::Drafted
            } else {
                origin
            };
            retaken = Some(self.output.take(token, origin, true)?);
        }
        retaken.map_or_else(|| self.output.run_on(true), Ok)
    }

    /// `None` if the review finds a dead end.
    fn draw_and_record(
        &mut self,
        fork: &Fork,
        logits: &[f32],
        origin: Origin,
    ) -> Result<Option<u32>> {
        let mut draw = self.draw(fork);
        let mut token = Some(sampler::sample(&draw, logits)?);
        if let (true, Some(drawn)) = (fork.is_reviewed, token) {
            let allowed = std::mem::replace(&mut draw.allowed, Allowed::Below(logits.len() as u32));
            let wish = sampler::sample(&draw, logits)?;
            token = self.output.review(&Proposal {
                logits,
                allowed: &allowed,
                token: drawn,
                wish,
            })?;
        }
        if let (Some(chosen), Origin::Drawn, Some(draws), Some(allowed)) =
            (token, origin, &mut self.candidates, &fork.allowed)
        {
            let step = fork.length - self.output.prompt_length();
            draws.push(Candidates::new(step, chosen, allowed, logits));
        }
        if let (Some(chosen), Origin::Drawn, 1..) = (token, origin, self.top_logprobs) {
            self.logprobs.push(TokenLogprobs {
                step: fork.length - self.output.prompt_length(),
                chosen,
                top: logits::likeliest(logits, self.top_logprobs),
            });
        }
        Ok(token)
    }

    /// Settles at the next fork, or at the end.
    fn arrive(&mut self, next: Result<Next>, masks_now: bool) {
        match next.and_then(|next| self.leave_dead_ends(next, masks_now)) {
            Ok(Next::Draw(allowed)) => self.push_fork(allowed),
            Ok(Next::End(end)) => self.end = Some(Ok(end)),
            Err(error) => self.end = Some(Err(error)),
        }
        let ended = self.has_ended();
        self.reply
            .catch_up(&mut self.output, ended, &mut self.events);
        if self.reply.stopped {
            self.forks.clear();
            self.end = Some(Ok(End::Whole));
        }
    }

    fn leave_dead_ends(&mut self, mut next: Next, masks_now: bool) -> Result<Next> {
        while matches!(next, Next::End(End::Stuck)) && self.output.retreat()? {
            let written = self.output.written().len();
            self.logprobs.retain(|entry| entry.step < written);
            self.candidates
                .iter_mut()
                .for_each(|draws| draws.retain(|it| it.step < written));
            next = self.output.run_on(masks_now)?;
        }
        Ok(next)
    }

    fn push_fork(&mut self, allowed: Option<Allowed>) {
        self.forks.push(Fork {
            length: self.output.tokens().len(),
            allowed,
            is_reviewed: self.output.needs_review(),
            guesses: Vec::new(),
        });
    }

    /// Whether the thought is over and the options of a choice are yet to be scored.
    pub fn awaits_choice(&self) -> bool {
        self.end == Some(Ok(End::Thought))
    }

    /// Fills in all that the generation knows of a job that has ended.
    pub fn conclude(&mut self, outcome: &mut Outcome) {
        self.reply
            .catch_up(&mut self.output, true, &mut self.events);
        let length = self.reply.tokens.min(self.output.written().len());
        let origins = &self.output.origins()[..length];
        let count = |origin| origins.iter().filter(|&&other| other == origin).count();
        outcome.tokens_forced = count(Origin::Forced);
        outcome.tokens_drafted = count(Origin::Drafted);
        outcome.tokens = self.output.written()[..length].to_vec();
        outcome.text = std::mem::take(&mut self.reply.answer);
        outcome.revisions = self.output.revisions();
        outcome.reasoning = (self.output.answer_start() != Some(0))
            .then(|| constraint::reasoning(&self.reply.thought).to_owned());
        // A draft may have run on past a stop string.
        let last_step = length - usize::from(self.reply.stopped);
        self.logprobs.retain(|entry| entry.step <= last_step);
        outcome.logprobs = std::mem::take(&mut self.logprobs);
        let end = self.end.clone().expect("the generation has ended");
        let judged = end.and_then(|end| verdict::judge(outcome, end, &self.output));
        outcome.error = judged.err();
        if let (Some(draws), Some(value)) = (&self.candidates, &outcome.value) {
            outcome.fields = confidence::fields(&mut self.output, draws, value);
        }
    }
}
