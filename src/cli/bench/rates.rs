//! Prefill and decode rates on arbitrary tokens, measured as llama.cpp's `llama-bench` does.

use std::num::NonZeroUsize;
use std::time::{Duration, Instant};

use serde_json::{Map, Value};

use super::{rounded, step};
use crate::backend::{Allowed, Backend, Draw, OpTiming, ReadRequest, Sampling};
use crate::cli::console;
use crate::cli::run::profile::Table;
use crate::engine::StepTrace;
use crate::error::Result;

#[derive(clap::Args)]
pub struct RateFlags {
    /// Tokens to prefill
    #[arg(short = 'p', long, value_name = "N", default_value_t = 512)]
    prompt_tokens: usize,
    /// Decode steps
    #[arg(short = 'n', long, value_name = "N", default_value_t = 64)]
    steps: usize,
    /// Tokens in each decode step, as when a draft is checked
    #[arg(long, value_name = "N", default_value = "1")]
    step_tokens: NonZeroUsize,
    /// Tokens already in the cache
    #[arg(short, long, value_name = "N", default_value_t = 0)]
    depth: usize,
    /// Timed runs, after one that warms up; the median counts
    #[arg(short, long, value_name = "N", default_value = "3")]
    repetitions: NonZeroUsize,
    /// Print the time of each operation on stderr
    #[arg(long)]
    profile: bool,
}

impl RateFlags {
    pub fn positions(&self) -> usize {
        let decoded = self.steps.saturating_mul(self.step_tokens.get());
        self.depth.saturating_add(self.prompt_tokens.max(decoded))
    }
}

/// Tokens fed in steps of one size.
#[derive(Clone, Copy)]
struct Phase {
    start: usize,
    tokens: usize,
    step_tokens: usize,
    /// Whether every position draws a token, or only the last.
    reads_all: bool,
}

pub fn measure(backend: &mut dyn Backend, flags: &RateFlags) -> Result<Value> {
    let step_tokens = backend.capabilities().max_step_tokens;
    let fill = Phase {
        start: 0,
        tokens: flags.depth,
        step_tokens,
        reads_all: false,
    };
    let prefill = Phase {
        start: flags.depth,
        tokens: flags.prompt_tokens,
        ..fill
    };
    let step_tokens = flags.step_tokens.get();
    let decode = Phase {
        start: flags.depth,
        tokens: flags.steps * step_tokens,
        step_tokens,
        reads_all: true,
    };
    let (mut fields, mut is_filled) = (Map::new(), false);
    for (name, phase) in [("prefill", prefill), ("decode", decode)] {
        if phase.tokens == 0 {
            continue;
        }
        let mut run = |timing: bool| {
            if !std::mem::replace(&mut is_filled, backend.capabilities().forks) {
                fill.run(backend)?;
            }
            backend.take_timings();
            backend.set_timing(timing);
            phase.run(backend)
        };
        let warm_up = run(true)?;
        let mut times = Vec::new();
        for _ in 0..flags.repetitions.get() {
            times.push(
                run(false)?
                    .iter()
                    .map(|step| step.elapsed)
                    .sum::<Duration>(),
            );
        }
        times.sort();
        let per_second =
            |count: f64| Value::from(rounded(count / times[times.len() / 2].as_secs_f64()));
        let billions = |count: fn(&OpTiming) -> u64| {
            warm_up
                .iter()
                .flat_map(|step| &step.operations)
                .map(count)
                .sum::<u64>() as f64
                / 1e9
        };
        fields.insert(format!("{name}_tok_s"), per_second(phase.tokens as f64));
        let work = [
            ("gb_s", billions(|operation| operation.bytes)),
            ("gmac_s", billions(|operation| operation.multiply_adds)),
        ];
        // candle's models do not count their work.
        for (unit, count) in work.into_iter().filter(|(_, count)| *count > 0.0) {
            fields.insert(format!("{name}_{unit}"), per_second(count));
        }
        if flags.profile {
            let mut table = Table::new();
            run(true)?
                .iter()
                .for_each(|step| table.add(step, |operation| operation.name));
            console::alert(table.render(name, ToString::to_string).unwrap_or_default());
        }
    }
    Ok(fields.into())
}

impl Phase {
    fn run(self, backend: &mut dyn Backend) -> Result<Vec<StepTrace>> {
        let (vocabulary, end) = (backend.capabilities().vocabulary, self.start + self.tokens);
        let greedy = ReadRequest::Token(Draw {
            allowed: Allowed::Below(vocabulary as u32),
            sampling: Sampling::GREEDY,
            position: 0,
            penalized: Vec::new(),
        });
        let mut steps = Vec::new();
        for start in (self.start..end).step_by(self.step_tokens) {
            let positions = start..end.min(start + self.step_tokens);
            let reads = if self.reads_all {
                positions.len()
            } else {
                usize::from(positions.end == end)
            };
            // A large prime spreads the tokens over the vocabulary.
            let tokens: Vec<_> = positions
                .map(|position| (position * 104_729 % vocabulary) as u32)
                .collect();
            let started = Instant::now();
            step(backend, start, &tokens, &vec![greedy.clone(); reads])?;
            steps.push(StepTrace {
                elapsed: started.elapsed(),
                sequences: 1,
                tokens: tokens.len(),
                drafted: 0,
                chosen: Vec::new(),
                operations: backend.take_timings(),
            });
        }
        Ok(steps)
    }
}
