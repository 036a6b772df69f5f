mod answers;
mod constrained;
mod equalities;
mod failures;
mod fake;
mod fixtures;
mod maze;
mod thrift;

use std::collections::BTreeMap;
use std::sync::{Arc, LazyLock};

use serde_json::Value;

use self::fake::{END, Fake, LOGITS, Log};
use super::*;
use crate::constraint::{Compiler, Spec};
use crate::error::{ErrorKind, RefusalKind};

static TOKENIZER: LazyLock<Arc<Tokenizer>> = LazyLock::new(|| Arc::new(Tokenizer::for_tests(&[])));

static COMPILER: LazyLock<Compiler> = LazyLock::new(|| Compiler::new(TOKENIZER.clone()).unwrap());

const PROMPT: &str = "A prompt that is longer than a page:\n";

fn json_schema(schema: Value) -> Spec {
    Spec::JsonSchema {
        schema,
        folder: None,
    }
}

fn refusal(outcome: &Outcome) -> Option<(RefusalKind, Option<&str>)> {
    let refusal = outcome.error.as_ref()?.refusal.as_ref()?;
    Some((refusal.kind, refusal.pointer.as_deref()))
}

fn tokens(text: &str) -> Vec<u32> {
    text.bytes().map(u32::from).collect()
}

/// A model that goes on with `script` from the last colon-and-newline, and then ends.
fn reciting(script: &str) -> impl Fn(&[u32]) -> Vec<f32> + use<> {
    let script = tokens(script);
    move |seen| {
        let written = seen.windows(2).rev().position(|it| it == tokens(":\n"));
        let next = written.and_then(|written| script.get(written));
        let mut logits = vec![0.0; LOGITS];
        logits[*next.unwrap_or(&END) as usize] = 10.0;
        logits
    }
}

#[derive(Default)]
struct Run {
    /// In the order of their ids.
    outcomes: Vec<Outcome>,
    events: Vec<Event>,
    log: Log,
}

impl Run {
    /// The tokens and the answer text that were streamed for a job.
    fn streamed(&self, id: JobId) -> (Vec<u32>, String) {
        let (mut tokens, mut answer) = (Vec::new(), String::new());
        for event in &self.events {
            if let Event::Token(event) = event
                && event.request == id
            {
                assert_eq!(event.index, tokens.len());
                tokens.push(event.token);
                answer += if event.thought { "" } else { &event.text };
            }
        }
        (tokens, answer)
    }
}

fn drive(engine: &mut Engine, jobs: impl IntoIterator<Item = Job>) -> Result<Run> {
    let mut jobs = jobs.into_iter().peekable();
    let (mut outcomes, mut run) = (BTreeMap::new(), Run::default());
    for _ in 0..100_000 {
        while let Some(job) = jobs.next_if(|_| engine.has_room()) {
            engine.submit(job);
        }
        if engine.is_idle() {
            run.outcomes = outcomes.into_values().collect();
            return Ok(run);
        }
        for event in engine.step()? {
            match event {
                Event::Finished(it) => assert!(outcomes.insert(it.job, *it).is_none()),
                other => run.events.push(other),
            }
        }
    }
    panic!("the engine makes no progress");
}

fn run(fake: Fake, settings: EngineSettings, jobs: impl IntoIterator<Item = Job>) -> Run {
    let log = fake.log.clone();
    let mut engine = Engine::new(Box::new(fake), TOKENIZER.clone(), settings);
    let mut run = drive(&mut engine, jobs).unwrap();
    run.log = std::mem::take(&mut log.lock().unwrap());
    run
}

fn run_default(fake: Fake, jobs: impl IntoIterator<Item = Job>) -> Run {
    run(fake, EngineSettings::default(), jobs)
}

/// No batching, drafts or prefix cache.
fn baseline() -> EngineSettings {
    EngineSettings {
        batch_size: Some(1),
        drafts: false,
        prefix_cache: false,
        trace: false,
    }
}

fn recurrent() -> Fake {
    Fake::new().with(|capabilities| capabilities.state_bytes = 500)
}
