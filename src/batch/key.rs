//! The `key` and `files_key` of a result: hashes of all that decides it, and of nothing that only limits or places it.

use std::fs;

use anyhow::Context;
use serde_json::{Map, Value, json};
use sha2::{Digest, Sha256};

use super::options::Options;
use crate::runtime::model::{Compiled, Prompter};
use crate::runtime::{Plan, RequestSettings, Spec, Wrapping};
use crate::store::hash_weights;

/// The hash of a run's settings, to be continued with each line.
pub struct Keys {
    run: Sha256,
    lines_are_data: bool,
}

impl Keys {
    pub fn new(
        plan: &Plan,
        batch: &Options,
        task: &RequestSettings,
        spec: Option<&Spec>,
    ) -> anyhow::Result<Self> {
        let (options, sampling) = (&plan.setup.options, task.sampling);
        let template = batch.template.as_ref().map(|it| &it.source);
        let constraint = spec.map(|spec| match spec {
            Spec::JsonSchema { schema, .. } => json!({spec.kind(): schema}),
            Spec::Grammar(text) | Spec::Regex(text) => json!({spec.kind(): text}),
            Spec::Choice(options) => json!({spec.kind(): options}),
        });
        let (top_k, top_p, min_p) = (sampling.top_k, sampling.top_p, sampling.min_p);
        let settings = json!([
            [constraint, task.system, task.stop, template, batch.keep],
            [sampling.temperature, top_k, top_p, min_p],
            [sampling.repeat_penalty, task.repeat_last_n, sampling.seed],
            [
                options.wrapping == Wrapping::Raw,
                options.shows_constraint()
            ],
            [task.thinking, task.thinking_budget, task.logprobs],
        ]);
        let mut run = Sha256::new_with_prefix(settings.to_string());
        // Settings that came later count only when they are given, so that older keys still match.
        for (name, is_given) in [("verbatim", task.verbatim), ("confidence", task.confidence)] {
            run.update(if is_given { name } else { "" });
        }
        if let Some(examples) = &task.examples {
            run.update(serde_json::to_vec(&examples.all)?);
        }
        for (path, file) in plan.watch.files() {
            hash_weights(file, &mut run)
                .with_context(|| format!("cannot read {}", path.display()))?;
        }
        Ok(Self {
            run,
            lines_are_data: template.is_some(),
        })
    }

    pub fn of(&self, fields: &Map<String, Value>) -> String {
        let counts = |(name, _): &(&String, _)| self.lines_are_data || *name != "max_tokens";
        let mut fields: Vec<_> = fields.iter().filter(counts).collect();
        fields.sort_unstable_by_key(|(name, _)| *name);
        let line = serde_json::to_vec(&fields).expect("JSON values can be written");
        let hash = self.run.clone().chain_update(line).finalize();
        hex::encode(&hash[..16])
    }
}

/// A hash of the files that a run reads without naming them, the same for all its lines.
pub fn files_key(
    plan: &Plan,
    prompter: &dyn Prompter,
    compiled: Option<&Compiled>,
) -> anyhow::Result<String> {
    let referenced = compiled.iter().flat_map(|it| it.constraint.referenced());
    let referenced = Vec::from_iter(referenced.map(|(_, schema)| schema));
    // The template may lie in a weight file, between the samples.
    let texts = json!([prompter.template_source(), referenced]);
    let mut hash = Sha256::new_with_prefix(texts.to_string());
    for path in plan.setup.files.companions() {
        hash.update(fs::read(&path).with_context(|| format!("cannot read {}", path.display()))?);
    }
    Ok(hex::encode(&hash.finalize()[..8]))
}
