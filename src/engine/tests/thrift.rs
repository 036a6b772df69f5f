//! The work and the memory that the engine saves, counted at the back end.

use super::maze::Maze;
use super::*;

/// `length` tokens. The first is `seed % 97`, so nearby seeds share no prefix.
fn text(seed: u32, length: u32) -> Vec<u32> {
    let letter = |index| (fake::hash(seed.into(), &[index]) % 26) as u32 + 97;
    [seed % 97]
        .into_iter()
        .chain((1..length).map(letter))
        .collect()
}

fn sharing(prefix: &[u32], id: u32, max_tokens: usize) -> Job {
    Job::new(id.into(), [prefix, &text(id, 10)].concat(), max_tokens)
}

#[test]
fn lines_that_start_together_compute_their_prefix_once_to_the_token() {
    for fake in [Fake::new(), recurrent()] {
        for is_gpu in [false, true] {
            let fake = fake.clone().with(|it| it.is_gpu = is_gpu);
            let jobs = (0..40).map(|id| sharing(&text(90, 201), id, 1));
            let run = run_default(fake, jobs);
            assert_eq!(run.log.tokens(), 201 + 40 * 10);
            assert!(run.outcomes[1..].iter().all(|it| it.tokens_cached == 201));
        }
    }
}

#[test]
fn prefixes_that_take_turns_on_a_live_stream_are_both_kept() {
    for fake in [Fake::new(), recurrent()] {
        let mut engine = Engine::new(Box::new(fake), TOKENIZER.clone(), EngineSettings::default());
        let mut cached = (0..8).map(|id| {
            let job = sharing(&text(90 + id % 2, 100), id, 3);
            drive(&mut engine, [job]).unwrap().outcomes[0].tokens_cached
        });
        assert_eq!(Vec::from_iter(cached.by_ref())[4..], [100; 4]);
    }
}

#[test]
fn memory_does_not_grow_with_the_number_of_lines() {
    for fake in [Fake::new, recurrent] {
        let peak = |lines| {
            let jobs = (0..lines).map(|id| sharing(&text(id / 3, 70), id, 4));
            let log = run_default(fake(), jobs).log;
            log.pages + log.states
        };
        assert!(peak(600) <= peak(150) + 2);
    }
}

#[test]
fn lines_that_share_nothing_reuse_one_anothers_pages() {
    let jobs = (0..20).map(|id| Job::new(id.into(), text(id, 90), 2));
    let one_by_one = EngineSettings {
        batch_size: Some(1),
        ..EngineSettings::default()
    };
    assert_eq!(run(Fake::new(), one_by_one, jobs).log.pages, 3);
}

#[test]
fn the_queue_has_a_cap() {
    let fake = Box::new(Fake::new());
    let mut engine = Engine::new(fake, TOKENIZER.clone(), EngineSettings::default());
    let taken = (0..1000).take_while(|&id| {
        engine.submit(Job::new(id, vec![97], 1));
        engine.has_room()
    });
    assert!(taken.count() <= 32);
}

#[test]
fn a_batch_fills_steps_to_saturation_and_no_further() {
    let jobs = (0..60).map(|id| Job::new(id.into(), text(id, 40), 4));
    let small = Fake::new().with(|it| it.saturating_tokens = 8);
    let run = run_default(small, jobs);
    let size = |step: &crate::backend::Step| step.spans.iter().map(|it| it.tokens.len()).sum();
    let sizes: Vec<usize> = run.log.steps.iter().map(size).collect();
    assert!(sizes[1..40].iter().all(|&size| size == 32), "{sizes:?}");
    assert!(run.outcomes[..30].iter().all(|it| it.tokens_drafted == 0));
}

#[test]
fn a_gpu_is_fed_hundreds_of_sequences_a_step() {
    let gpu = Fake::new().with(|capabilities| {
        capabilities.is_gpu = true;
        capabilities.max_step_tokens = 2048;
    });
    let jobs = (0..400).map(|id| sharing(&text(90, 40), id, 6));
    let steps = run_default(gpu, jobs).log.steps;
    assert_eq!(steps.iter().map(|it| it.spans.len()).max(), Some(256));
}

#[test]
fn forced_tokens_are_never_read() {
    let jobs = (0..20).map(|id| Job {
        rules: Rules {
            matcher: Some(Box::new(Maze::new(id, 30, 0))),
            ..Rules::default()
        },
        logprobs: 1,
        ..Job::new(id, tokens("abc"), 50)
    });
    let run = run(Fake::new(), baseline(), jobs);
    let forced: usize = run.outcomes.iter().map(|it| it.tokens_forced).sum();
    let draws: usize = run.outcomes.iter().map(|it| it.logprobs.len()).sum();
    assert!(forced > 50);
    assert_eq!(run.log.reads(), draws);
}

#[test]
fn copying_from_the_prompt_takes_few_steps() {
    let passage = "It was the best of quays, where ships from Oslo would unload by night.";
    for fake in [Fake::new(), recurrent()] {
        let job = Job::new(0, tokens(&format!("{passage} Again:\n")), 100);
        let run = run_default(fake.running(reciting(passage)), [job]);
        assert_eq!(run.outcomes[0].text, passage);
        assert!(run.log.steps.len() * 3 < passage.len());
    }
}

#[test]
fn guesses_that_keep_failing_are_given_up() {
    let unguessable = |seen: &[u32]| {
        let mut logits = vec![0.0; LOGITS];
        logits[97 + (fake::hash(0, seen) >> 20) as usize % 26] = 10.0;
        logits
    };
    let fake = Fake::new().with(|it| it.free_tokens = 1);
    let job = Job::new(0, text(1, 300), 600);
    let log = run_default(fake.running(unguessable), [job]).log;
    assert!(log.tokens() < 900 + 40, "{}", log.tokens());
}

#[test]
fn a_trace_accounts_for_every_token() {
    let settings = EngineSettings {
        trace: true,
        ..EngineSettings::default()
    };
    let run = run(Fake::new(), settings, [Job::new(0, text(1, 300), 30)]);
    let (mut computed, mut chosen, mut progress) = (0, Vec::new(), Vec::new());
    for event in run.events {
        match event {
            Event::Step(step) => {
                computed += step.tokens;
                chosen.extend(step.chosen.into_iter().flat_map(|(_, tokens)| tokens));
            }
            Event::Prefill { done, .. } => progress.push(done),
            _ => {}
        }
    }
    assert_eq!(computed, run.log.tokens());
    assert_eq!(chosen, run.outcomes[0].tokens);
    assert_eq!(progress, [128, 256, 300]);
}
