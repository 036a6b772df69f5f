//! Real constraints over the fake back end: verdicts, choices and thinking.

use serde_json::{Value, json};

use super::fake::babble;
use super::*;
use crate::constraint::Thinking;
use crate::engine::FinishReason;

fn choice<S: ToString>(options: impl IntoIterator<Item = S>) -> Spec {
    Spec::Choice(options.into_iter().map(|it| it.to_string()).collect())
}

fn job(spec: &Spec, max_tokens: usize, thinking: Option<Thinking>) -> Job {
    let constraint = Some(COMPILER.compile(spec).unwrap());
    let lead = thinking.map_or(Lead::None, Lead::Thinking);
    Job {
        rules: Rules::new(&COMPILER, constraint, &"".into(), lead),
        stream: true,
        ..Job::new(0, tokens(PROMPT), max_tokens)
    }
}

fn recite(script: &str, job: Job) -> Run {
    run(Fake::new().running(reciting(script)), baseline(), [job])
}

fn note(text: Value) -> Spec {
    json_schema(json!({
        "type": "object",
        "properties": {"note": text, "version": {"const": 1}},
        "required": ["note", "version"],
    }))
}

#[test]
fn the_closing_run_and_the_end_token_cost_no_step() {
    let script = r#"{"note": "hi", "version": 1}"#;
    let run = recite(script, job(&note(json!({"type": "string"})), 50, None));
    let outcome = &run.outcomes[0];
    assert_eq!(outcome.value, Some(json!({"note": "hi", "version": 1})));
    assert_eq!(
        outcome.finish_reason,
        Some(FinishReason::ConstraintComplete)
    );
    assert_eq!((run.log.steps.len(), run.log.reads()), (3, 3));
    assert_eq!(outcome.tokens_forced, script.len() - 3);
}

#[test]
fn an_output_that_needs_no_model_takes_no_step() {
    let run = recite("", job(&json_schema(json!({"const": [1, 2]})), 6, None));
    assert_eq!(run.outcomes[0].value, Some(json!([1, 2])));
    assert!(run.log.steps.is_empty());
}

#[test]
fn a_spent_budget_names_the_open_value_and_keeps_the_text() {
    let spec = note(json!({"type": "string"}));
    let outcome = &recite(r#"{"note": "hello"#, job(&spec, 13, None)).outcomes[0];
    assert_eq!(
        refusal(outcome),
        Some((RefusalKind::Truncated, Some("/note")))
    );
    assert_eq!(outcome.text, r#"{"note": "hel"#);
    assert_eq!(outcome.value, None);
}

#[test]
fn a_loop_is_stopped_unless_the_constraint_bounds_it() {
    let script = format!(r#"{{"note": "{}"#, "la ".repeat(300));
    for settings in [baseline(), EngineSettings::default()] {
        let outcome = |text| {
            let fake = Fake::new().running(reciting(&script));
            let mut run = run(fake, settings.clone(), [job(&note(text), 800, None)]);
            run.outcomes.remove(0)
        };
        let open = outcome(json!({"type": "string"}));
        assert_eq!(
            refusal(&open),
            Some((RefusalKind::Repetition, Some("/note")))
        );
        assert_eq!(open.tokens.len(), 210);
        let bounded = outcome(json!({"type": "string", "maxLength": 300}));
        assert_eq!(bounded.error, None);
        assert_eq!(bounded.revisions.clipped, ["/note"]);
    }
}

#[test]
fn a_thought_comes_before_a_written_or_a_scored_answer() {
    let thinking = Some(Thinking {
        opened: true,
        tags: Default::default(),
        budget: 4,
    });
    for spec in [Spec::Regex("yes|no".into()), choice(["yes", "no"])] {
        for fake in [Fake::new(), recurrent()] {
            let run = run_default(fake, [job(&spec, 50, thinking)]);
            let outcome = &run.outcomes[0];
            assert_eq!(outcome.error, None);
            assert_eq!(outcome.reasoning.as_ref().map(String::len), Some(4));
            assert!(["yes", "no"].contains(&&*outcome.text));
            let streamed = (outcome.tokens.clone(), outcome.text.clone());
            assert_eq!(run.streamed(0), streamed);
        }
    }
}

/// The chance that sampling under the constraint gives `option`, one token at a time.
fn probability(prompt: &[u32], option: &str, options: &[String]) -> f64 {
    let next_of = |option: &str, length| {
        option
            .as_bytes()
            .get(length)
            .copied()
            .map_or(END, u32::from)
    };
    let chance = |length: usize| {
        let logits = babble(&[prompt, &tokens(&option[..length])].concat());
        let alike = options
            .iter()
            .filter(|other| other.starts_with(&option[..length]));
        let ways = std::collections::BTreeSet::from_iter(alike.map(|it| next_of(it, length)));
        let mass = |token: u32| f64::from(logits[token as usize]).exp();
        mass(next_of(option, length)) / ways.into_iter().map(mass).sum::<f64>()
    };
    (0..=option.len()).map(chance).product()
}

#[test]
fn five_hundred_options_get_their_probabilities_on_any_device() {
    let letters = |number: u32| -> String {
        let digits = format!("{number:o}").into_bytes().into_iter();
        digits.map(|digit| (digit - b'0' + b'a') as char).collect()
    };
    let options: Vec<String> = (1..=500)
        .rev()
        .map(|number| format!("-{}", letters(number)))
        .collect();
    let spec = choice(&options);
    let prompt = job(&spec, 9, None).prompt;
    let expected = Vec::from_iter(options.iter().map(|it| probability(&prompt, it, &options)));
    let cramped = |fake: Fake| fake.with(|capabilities| capabilities.cache_bytes = 8000);
    let devices = [
        Fake::new(),
        recurrent(),
        cramped(Fake::new()),
        cramped(recurrent()),
    ];
    let first = run(Fake::new(), baseline(), [job(&spec, 9, None)]);
    for fake in devices {
        let run = run_default(fake, [job(&spec, 9, None)]);
        assert_eq!(run.outcomes[0].choice, first.outcomes[0].choice);
        assert!(run.log.reads() < 40, "{}", run.log.reads());
    }
    let found = first.outcomes[0].choice.as_ref().unwrap();
    for (index, (option, found)) in found.probs.iter().enumerate() {
        assert_eq!(*option, options[index]);
        assert!((found - expected[index]).abs() < 0.025, "{option}");
    }
    let best = (0..options.len()).max_by(|&a, &b| expected[a].total_cmp(&expected[b]));
    assert_eq!(first.outcomes[0].text, options[best.unwrap()]);
}

#[test]
fn an_option_counts_in_either_case_and_the_mass_says_whether_any_was_meant() {
    let found = |script| {
        let mut run = recite(script, job(&choice(["Maybe", "no", "yes"]), 9, None));
        run.outcomes.remove(0).choice.unwrap()
    };
    assert_eq!([found("Yes").best, found("maybe").best], ["yes", "Maybe"]);
    assert!(found("Yes").mass > Some(0.9) && found("I think").mass < Some(0.01));
}

#[test]
fn confidence_runs_from_an_even_split_to_certainty() {
    let confidence = |script| {
        let run = recite(script, job(&choice(["1", "2"]), 9, None));
        run.outcomes[0].choice.as_ref().unwrap().confidence
    };
    assert!(confidence("xx") < 1e-6);
    assert!(confidence("2") > 0.999);
}

#[test]
fn a_choice_keeps_to_the_token_budget() {
    let run = recite("maybe", job(&choice(["maybe", "no"]), 3, None));
    assert_eq!(
        refusal(&run.outcomes[0]),
        Some((RefusalKind::Truncated, None))
    );
}

#[test]
fn a_batch_of_choices_reads_each_prompt_once() {
    let spec = choice(["a", "b", "c", "d"]);
    for device in [Fake::new, recurrent] {
        for prefix_cache in [true, false] {
            let jobs = (0..30).map(|id| Job {
                id: id.into(),
                prompt: [vec![97; 50], vec![id; 40]].concat(),
                ..job(&spec, 9, None)
            });
            let settings = EngineSettings {
                prefix_cache,
                ..EngineSettings::default()
            };
            let log = run(device(), settings, jobs).log;
            let shared = if prefix_cache { 50 } else { 30 * 50 };
            let computed = log.tokens();
            assert!(computed <= shared + 30 * (40 + 4 * 2), "{computed}");
            assert!(log.pages < 40, "{}", log.pages);
        }
    }
}
