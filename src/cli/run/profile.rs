//! Measured operations, summed into the tables of `--profile` and `--trace-level layer`.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::time::Duration;

use crate::backend::OpTiming;
use crate::engine::StepTrace;

#[derive(Clone, Copy, Default)]
struct Sum {
    calls: u64,
    elapsed: Duration,
    bytes: u64,
    multiply_adds: u64,
}

impl Sum {
    fn add(&mut self, operation: &OpTiming) {
        self.calls += 1;
        self.elapsed += operation.elapsed;
        self.bytes += operation.bytes;
        self.multiply_adds += operation.multiply_adds;
    }
}

/// Some steps, with their operations grouped by `K`.
pub struct Table<K> {
    steps: usize,
    tokens: usize,
    elapsed: Duration,
    rows: BTreeMap<K, Sum>,
}

impl<K: Ord> Table<K> {
    pub fn new() -> Self {
        Self {
            steps: 0,
            tokens: 0,
            elapsed: Duration::ZERO,
            rows: BTreeMap::new(),
        }
    }

    pub fn add(&mut self, step: &StepTrace, group: impl Fn(&OpTiming) -> K) {
        self.steps += 1;
        self.tokens += step.tokens;
        self.elapsed += step.elapsed;
        for operation in &step.operations {
            self.rows
                .entry(group(operation))
                .or_default()
                .add(operation);
        }
    }

    /// `None` if there was no step.
    pub fn render(&self, title: &str, label: impl Fn(&K) -> String) -> Option<String> {
        let total = self.elapsed.as_secs_f64();
        let mut table = format!(
            "{title}: {} steps, {} tokens, {:.2} ms\n{:<20}{:>9}{:>12}{:>8}{:>9}{:>10}",
            self.steps,
            self.tokens,
            total * 1e3,
            "",
            "calls",
            "ms",
            "share",
            "GB/s",
            "GMAC/s"
        );
        let measured = self.rows.values().map(|sum| sum.elapsed).sum();
        let rest = Sum {
            calls: self.steps as u64,
            elapsed: self.elapsed.saturating_sub(measured),
            ..Sum::default()
        };
        let rows = self.rows.iter().map(|(key, sum)| (label(key), *sum));
        for (label, sum) in rows.chain([("outside operations".to_owned(), rest)]) {
            let seconds = sum.elapsed.as_secs_f64();
            let rate = |count: u64| match count {
                1.. if seconds > 0.0 => format!("{:.1}", count as f64 / seconds / 1e9),
                _ => "-".to_owned(),
            };
            write!(
                table,
                "\n{label:<20}{:>9}{:>12.3}{:>7.1}%{:>9}{:>10}",
                sum.calls,
                seconds * 1e3,
                seconds / total * 100.0,
                rate(sum.bytes),
                rate(sum.multiply_adds)
            )
            .ok()?;
        }
        (self.steps > 0).then_some(table)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_operation_is_summed_over_layers() {
        let operation = |layer| OpTiming {
            layer: Some(layer),
            name: "glu",
            elapsed: Duration::from_millis(1),
            bytes: 20_000_000,
            multiply_adds: 300_000_000,
        };
        let step = StepTrace {
            elapsed: Duration::from_millis(4),
            sequences: 1,
            tokens: 5,
            drafted: 0,
            chosen: Vec::new(),
            operations: (0..3).map(operation).collect(),
        };
        let mut table = Table::new();
        table.add(&step, |operation| operation.name);
        let text = table.render("all", |name| name.to_string()).unwrap();
        let cells: Vec<_> = text
            .lines()
            .skip(2)
            .flat_map(str::split_whitespace)
            .collect();
        assert_eq!(
            cells.join(" "),
            "glu 3 3.000 75.0% 20.0 300.0 outside operations 1 1.000 25.0% - -"
        );
    }
}
