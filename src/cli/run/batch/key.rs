//! The `key` and `files_key` of a result: hashes of all that decides it, and of nothing that only limits or places it.

use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom};
use std::path::PathBuf;

use anyhow::Context;
use serde_json::{Map, Value, json};
use sha2::{Digest, Sha256};

use crate::cli::run::request::Wrapping;
use crate::cli::run::session::Session;
use crate::constraint::Spec;
use crate::source::ModelFiles;
use crate::text::ChatTemplate;

/// Reading all of a model would take seconds, and training changes nearly all of its bytes.
const SAMPLES_PER_FILE: u64 = 256;
const SAMPLE_BYTES: u64 = 256;

/// The hash of a run's settings, to be continued with each line.
pub struct Keys {
    run: Sha256,
    lines_are_data: bool,
}

impl Keys {
    pub fn new(session: &Session, template: Option<&str>, keep: &[String]) -> anyhow::Result<Self> {
        let request = session.request;
        let (task, prompting) = (&request.task, request.prompting);
        let sampling = task.sampling;
        let constraint = request.spec.as_ref().map(|spec| match spec {
            Spec::JsonSchema { schema, .. } => json!({"json_schema": schema}),
            Spec::Grammar(grammar) => json!({"grammar": grammar}),
            Spec::Regex(regex) => json!({"regex": regex}),
            Spec::Choice(options) => json!({"choice": options}),
        });
        let settings = json!([
            [constraint, task.system, task.stop, template, keep],
            [
                sampling.temperature,
                sampling.top_k,
                sampling.top_p,
                sampling.min_p
            ],
            [
                sampling.repeat_penalty,
                prompting.repeat_last_n,
                sampling.seed
            ],
            [
                prompting.wrapping == Wrapping::Raw,
                prompting.show_constraint
            ],
            [
                prompting.thinking,
                prompting.thinking_budget,
                prompting.logprobs
            ],
        ]);
        let mut run = Sha256::new_with_prefix(settings.to_string());
        for (path, file) in session.watch.files() {
            sample(file, &mut run).with_context(|| format!("cannot read {}", path.display()))?;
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
    model: &ModelFiles,
    template: Option<&ChatTemplate>,
    referenced: &[(PathBuf, Value)],
) -> anyhow::Result<String> {
    let referenced = Vec::from_iter(referenced.iter().map(|(_, schema)| schema));
    // The template may lie in a weight file, between the samples.
    let texts = json!([template.map(ChatTemplate::source), referenced]);
    let mut hash = Sha256::new_with_prefix(texts.to_string());
    for path in model.companions() {
        hash.update(fs::read(&path).with_context(|| format!("cannot read {}", path.display()))?);
    }
    Ok(hex::encode(&hash.finalize()[..8]))
}

fn sample(mut file: &File, hash: &mut Sha256) -> io::Result<()> {
    let size = file.metadata()?.len();
    let mut bytes = size.to_le_bytes().to_vec();
    for index in 0..SAMPLES_PER_FILE {
        file.seek(SeekFrom::Start(size / SAMPLES_PER_FILE * index))?;
        file.take(SAMPLE_BYTES).read_to_end(&mut bytes)?;
    }
    hash.update(bytes);
    Ok(())
}
