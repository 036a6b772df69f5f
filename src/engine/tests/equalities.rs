//! Whatever the scheduler does, a job gets the tokens of the plainest possible loop.

use rand::prelude::*;

use super::fake::babble;
use super::maze::Maze;
use super::*;
use crate::backend::{Allowed, Draw, Sampling, cpu::sampler};
use crate::constraint::Matcher;
use crate::engine::FinishReason;

#[derive(Clone)]
pub struct Case {
    prompt: Vec<u32>,
    max_tokens: usize,
    sampling: Sampling,
    maze: Option<Maze>,
    stop: Option<&'static str>,
    logprobs: usize,
}

const WINDOW: usize = 5;

pub fn cases(random: &mut StdRng, count: usize) -> Vec<Case> {
    let letters = |random: &mut StdRng, most| -> Vec<u32> {
        let length = random.random_range(1..most);
        (0..length).map(|_| random.random_range(97..105)).collect()
    };
    let mut prompts = vec![letters(random, 90), letters(random, 90)];
    let mut case = |_| {
        let mut prompt = prompts.choose(random).unwrap().clone();
        prompt.truncate(random.random_range(1..120));
        if random.random_ratio(4, 5) {
            prompt.extend(letters(random, 30));
        }
        prompts.push(prompt.clone());
        let maze = Maze::new(random.random(), 40, random.random_range(0..6));
        let maze = random.random_ratio(1, 2).then_some(maze);
        Case {
            prompt,
            max_tokens: random.random_range(0..60),
            sampling: Sampling {
                temperature: *[0.0, 0.9].choose(random).unwrap(),
                repeat_penalty: *[1.0, 1.0, 1.5].choose(random).unwrap(),
                seed: random.random(),
                ..Sampling::GREEDY
            },
            stop: (maze.is_none() && random.random_ratio(1, 3)).then_some("ab"),
            maze,
            logprobs: *[0, 0, 0, 2].choose(random).unwrap(),
        }
    };
    (0..count).map(&mut case).collect()
}

pub fn jobs(cases: &[Case]) -> impl Iterator<Item = Job> {
    (0..).zip(cases).map(|(id, case)| Job {
        sampling: case.sampling,
        repeat_last_n: WINDOW,
        rules: Rules {
            matcher: (case.maze.clone()).map(|maze| Box::new(maze) as Box<dyn Matcher>),
            ..Rules::default()
        },
        stop: case.stop.into_iter().map(String::from).collect(),
        logprobs: case.logprobs,
        stream: true,
        ..Job::new(id, case.prompt.clone(), case.max_tokens)
    })
}

/// One token at a time, with no cache.
fn plain_loop(case: &Case) -> (Vec<u32>, FinishReason) {
    let (mut all, mut maze) = (case.prompt.clone(), case.maze.clone());
    let mut forced: Vec<u32> = Vec::new();
    let reason = loop {
        let written = &all[case.prompt.len()..];
        let stopped = case.stop.is_some_and(|it| written.ends_with(&tokens(it)));
        if stopped || forced.is_empty() && maze.as_mut().is_some_and(Maze::is_complete) {
            break FinishReason::Stop;
        }
        if written.len() == case.max_tokens {
            let complete = maze.as_mut().is_some_and(Maze::is_complete);
            break [FinishReason::Length, FinishReason::Stop][usize::from(complete)];
        }
        let mut allowed = Allowed::Below(END + 1);
        if let (Some(maze), true) = (&mut maze, forced.is_empty()) {
            forced = maze.forced().unwrap();
            match maze.allowed().unwrap() {
                _ if !forced.is_empty() => {}
                Some(tokens) => allowed = tokens,
                None => match maze.retreat().unwrap() {
                    Some(taken_back) => {
                        all.truncate(all.len() - taken_back);
                        continue;
                    }
                    None => break FinishReason::DeadEnd,
                },
            }
        }
        let window = all.iter().rev().take(WINDOW).copied();
        let draw = Draw {
            allowed,
            sampling: case.sampling,
            position: all.len(),
            penalized: Vec::from_iter(std::collections::BTreeSet::from_iter(window)),
        };
        let token =
            (forced.pop()).unwrap_or_else(|| sampler::sample(&draw, &babble(&all)).unwrap());
        if token == END {
            break FinishReason::Stop;
        }
        maze.iter_mut().for_each(|it| it.consume(token).unwrap());
        all.push(token);
    };
    (all.split_off(case.prompt.len()), reason)
}

pub fn assert_plain(cases: &[Case], run: &Run, context: &str) {
    assert_eq!(run.outcomes.len(), cases.len(), "{context}");
    for (case, outcome) in cases.iter().zip(&run.outcomes) {
        let (tokens, reason) = plain_loop(case);
        let found = (&outcome.tokens, outcome.finish_reason);
        let context = format!("{context}, job {}: {:?}", outcome.job, outcome.error);
        assert_eq!(found, (&tokens, Some(reason)), "{context}");
        let streamed = run.streamed(outcome.job);
        assert_eq!(streamed, (tokens, outcome.text.clone()), "{context}");
    }
}

/// Runs seeded batches under seeded settings, and returns the tokens cached and drafted.
fn holds_on(device: impl Fn(&mut StdRng) -> Fake) -> (usize, usize) {
    let (mut cached, mut drafted) = (0, 0);
    for seed in 0..25 {
        let random = &mut StdRng::seed_from_u64(seed);
        let count = random.random_range(1..20);
        let cases = cases(random, count);
        let fake = device(random).with(|capabilities| {
            capabilities.free_tokens = random.random_range(1..12);
            capabilities.saturating_tokens = random.random_range(1..70);
            capabilities.max_step_tokens =
                capabilities.saturating_tokens + random.random_range(0..70);
        });
        let settings = EngineSettings {
            batch_size: *[None, Some(1), Some(3), Some(50)].choose(random).unwrap(),
            drafts: random.random_ratio(4, 5),
            prefix_cache: random.random_ratio(4, 5),
            trace: random.random(),
        };
        let busy = run(fake, settings, jobs(&cases));
        assert_plain(&cases, &busy, &format!("seed {seed}"));
        let alone = run(Fake::new(), baseline(), jobs(&cases));
        for (busy, alone) in busy.outcomes.iter().zip(alone.outcomes) {
            assert_eq!(busy.logprobs, alone.logprobs, "seed {seed}");
            assert_eq!(busy.tokens_forced, alone.tokens_forced, "seed {seed}");
            cached += busy.tokens_cached;
            drafted += busy.tokens_drafted;
        }
    }
    (cached, drafted)
}

fn assert_cache_and_drafts_were_used((cached, drafted): (usize, usize)) {
    assert!(cached > 500 && drafted > 50, "{cached}, {drafted}");
}

#[test]
fn a_transformer_gives_the_plain_tokens() {
    assert_cache_and_drafts_were_used(holds_on(|_| Fake::new()));
}

#[test]
fn a_recurrent_model_gives_the_plain_tokens() {
    assert_cache_and_drafts_were_used(holds_on(|_| recurrent()));
}

#[test]
fn preemption_changes_no_token() {
    assert_cache_and_drafts_were_used(holds_on(|random| {
        Fake::new().with(|it| it.cache_bytes = random.random_range(7000..14_000))
    }));
}

#[test]
fn a_recurrent_model_short_of_memory_gives_the_plain_tokens() {
    assert_cache_and_drafts_were_used(holds_on(|random| {
        recurrent().with(|capabilities| {
            capabilities.state_bytes = random.random_range(1000..7000);
            capabilities.cache_bytes = random.random_range(14_000..20_000);
        })
    }));
}

#[test]
fn masks_computed_while_a_gpu_works_change_no_token() {
    assert_cache_and_drafts_were_used(holds_on(|random| {
        let fake = if random.random() {
            recurrent()
        } else {
            Fake::new()
        };
        fake.with(|it| it.is_gpu = true)
    }));
}

#[test]
fn a_back_end_that_cannot_fork_runs_one_growing_sequence() {
    let unforked = |_: &mut StdRng| Fake::new().with(|it| it.forks = false);
    assert_eq!(holds_on(unforked), (0, 0));
}
