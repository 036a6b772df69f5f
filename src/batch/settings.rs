//! The settings that a line may give, and the fields that look like settings but are none.

use std::num::NonZeroUsize;

use serde::Deserialize;
use serde_json::{Number, Value};
use sha2::{Digest, Sha256};

use super::fields::{Fields, take, take_whole};
use crate::error::{Error, ErrorKind, Result};
use crate::runtime::RequestSettings;
use crate::runtime::options::{not_negative, positive, share};

const SETTINGS: [&str; 17] = [
    "prompt",
    "messages",
    "system",
    "max_tokens",
    "max_completion_tokens",
    "temperature",
    "top_k",
    "top_p",
    "min_p",
    "repeat_penalty",
    "seed",
    "stop",
    "json_schema",
    "response_format",
    "grammar",
    "regex",
    "choice",
];

/// What other runners call a setting, and what to write in its place.
const FOREIGN: [(&[&str], &str); 11] = [
    (&["schema", "guided_json", "format"], "`json_schema`"),
    (&["choices", "guided_choice"], "`choice`"),
    (&["guided_regex"], "`regex`"),
    (&["guided_grammar"], "`grammar`"),
    (
        &["structured_outputs", "tools", "tool_choice", "functions"],
        "`json_schema`",
    ),
    (
        &[
            "max_new_tokens",
            "max_output_tokens",
            "n_predict",
            "num_predict",
        ],
        "`max_tokens`",
    ),
    (
        &[
            "repetition_penalty",
            "presence_penalty",
            "frequency_penalty",
            "logit_bias",
        ],
        "`repeat_penalty`",
    ),
    (&["stop_sequences", "stop_token_ids"], "`stop`"),
    (&["system_prompt"], "`system`"),
    (
        &[
            "enable_thinking",
            "reasoning_effort",
            "chat_template_kwargs",
            "logprobs",
            "top_logprobs",
        ],
        "the flag --thinking or --logprobs",
    ),
    (
        &["extra_body", "sampling_params"],
        "its fields on the line itself",
    ),
];

/// A shorter name that is one letter off a setting is likelier another word.
const LEAST_MISSPELT_LETTERS: usize = 8;

fn invalid(message: impl ToString) -> Error {
    ErrorKind::InvalidInput.because(message)
}

#[derive(Deserialize)]
#[serde(untagged)]
enum Stop {
    One(String),
    Many(Vec<String>),
}

pub fn take_settings(fields: &mut Fields, task: &mut RequestSettings) -> Result<()> {
    task.system = take(fields, "system", "a string")?.or(task.system.take());
    let [old, new] = ["max_tokens", "max_completion_tokens"].map(|it| take_whole(fields, it, 1));
    let max_tokens = old?.into_iter().chain(new?).min();
    task.max_tokens = max_tokens.map(NonZeroUsize::get).or(task.max_tokens);
    let sampling = &mut task.sampling;
    sampling.top_k = take_whole(fields, "top_k", 0)?.unwrap_or(sampling.top_k);
    type Parse = fn(&str) -> Result<f32, String>;
    for (name, parse, setting) in [
        (
            "temperature",
            not_negative as Parse,
            &mut sampling.temperature,
        ),
        ("top_p", share, &mut sampling.top_p),
        ("min_p", share, &mut sampling.min_p),
        ("repeat_penalty", positive, &mut sampling.repeat_penalty),
    ] {
        if let Some(number) = take::<Number>(fields, name, "a number")? {
            *setting = parse(number.as_str())
                .map_err(|fault| invalid(format!("`{name}` is {number}; {fault}")))?;
        }
    }
    match take(fields, "stop", "a string or a list of strings")? {
        Some(Stop::One(text)) => task.stop = vec![text],
        Some(Stop::Many(texts)) => task.stop = texts,
        None => {}
    }
    if task.stop.iter().any(String::is_empty) {
        return Err(invalid("`stop` holds an empty string"));
    }
    Ok(())
}

/// The seed of a line that has none. It has 53 bits, which every reader of JSON keeps.
pub fn line_seed(run_seed: u64, task_id: Option<&Value>, number: u64) -> u64 {
    let name = match task_id.filter(|id| !id.is_null()) {
        Some(id) => format!("{run_seed} id {id}"),
        None => format!("{run_seed} line {number}"),
    };
    bytemuck::pod_read_unaligned::<u64>(&Sha256::digest(name)[..8]).to_le() >> 11
}

/// Refuses an unused field that its writer probably meant as a setting.
pub fn check_unused(name: &str, value: &Value) -> Result<()> {
    let plain = |name: &str| name.to_lowercase().replace(['_', '-', ' '], "");
    let letters = plain(name);
    let is_alike = |setting: &&&str| {
        let slips = usize::from(letters.len() >= LEAST_MISSPELT_LETTERS);
        letters.len() <= setting.len() + 1
            && strsim::osa_distance(&letters, &plain(setting)) <= slips
    };
    let foreign = FOREIGN.iter().find(|(names, _)| names.contains(&name));
    let instead = match (foreign, SETTINGS.iter().find(is_alike)) {
        _ if asks_nothing(name, value) => return Ok(()),
        (Some((_, instead)), _) => (*instead).to_owned(),
        (None, Some(setting)) => format!("`{setting}`"),
        (None, None) => return Ok(()),
    };
    Err(invalid(format!(
        "the field {name:?} is not a setting, and would have no effect; use {instead}, or if it is \
         data, name it in --keep"
    )))
}

/// Under `--template` a field that is not used is data, unless it looks like a constraint.
pub fn check_unused_data(name: &str, value: &Value) -> Result<()> {
    let is_constraint = match name {
        "grammar" | "regex" | "structured_outputs" => true,
        "choice" | "choices" => value.is_array(),
        "schema" | "format" => value.is_object(),
        _ => name.starts_with("guided_"),
    };
    if !is_constraint || asks_nothing(name, value) {
        return Ok(());
    }
    Err(invalid(format!(
        "the field {name:?} looks like a constraint, and under --template only `json_schema` and \
         `response_format` are; if it is data, use it in the template or name it in --keep"
    )))
}

fn asks_nothing(name: &str, value: &Value) -> bool {
    match value {
        Value::Null | Value::Bool(false) => true,
        Value::Bool(true) => false,
        Value::Number(number) if name == "repetition_penalty" => number.as_f64() == Some(1.0),
        Value::Number(number) => name.ends_with("_penalty") && number.as_f64() == Some(0.0),
        Value::String(text) => text.is_empty() || name == "format" && text != "json",
        Value::Array(items) => items.is_empty(),
        Value::Object(fields) => fields.is_empty(),
    }
}
