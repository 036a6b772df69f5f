//! The flags that give a constraint.

use std::path::Path;

use super::{console, input};
use crate::constraint::Spec;
use crate::error::{Error, RefusalKind, Result};

#[derive(clap::Args)]
#[group(id = "constraint", multiple = false)]
pub struct ConstraintFlags {
    /// A JSON Schema, or an OpenAI envelope that holds one
    #[arg(long, alias = "schema", value_name = "JSON|@PATH")]
    json_schema: Option<String>,
    /// A grammar in Lark or GBNF
    #[arg(long, value_name = "TEXT|@PATH")]
    grammar: Option<String>,
    /// A regular expression for the whole output
    #[arg(long, value_name = "REGEX|@PATH", allow_hyphen_values = true)]
    regex: Option<String>,
    /// One allowed answer; repeats. A file holds one a line
    #[arg(long, value_name = "TEXT|@PATH", allow_negative_numbers = true)]
    choice: Vec<String>,
}

impl ConstraintFlags {
    /// As they were typed.
    pub fn values(&self) -> impl Iterator<Item = &String> {
        let texts = [&self.json_schema, &self.grammar, &self.regex];
        texts.into_iter().flatten().chain(&self.choice)
    }

    pub fn spec(&self) -> Result<Option<Spec>> {
        Ok(if let Some(schema) = &self.json_schema {
            let path = schema.strip_prefix('@').map(Path::new);
            let folder = path
                .and_then(Path::parent)
                .map(|folder| Path::new(".").join(folder));
            Some(Spec::parse_schema(&source(schema)?, folder)?)
        } else if let Some(grammar) = &self.grammar {
            Some(Spec::Grammar(source(grammar)?))
        } else if let Some(regex) = &self.regex {
            let text = source(regex)?;
            if regex.starts_with('@') && text.trim().is_empty() {
                let reason = format!("{} is empty; expected a regex", &regex[1..]);
                return Err(RefusalKind::SchemaInvalid.because(reason).into());
            }
            Some(Spec::Regex(text.trim_start_matches('\n').into()))
        } else if self.choice.is_empty() {
            None
        } else {
            Some(Spec::Choice(self.options()?))
        })
    }

    fn options(&self) -> Result<Vec<String>> {
        let mut options = Vec::new();
        for value in &self.choice {
            if value.starts_with('@') {
                let text = source(value)?;
                let lines = text.lines().map(str::trim).filter(|line| !line.is_empty());
                options.extend(lines.map(str::to_owned));
            } else if self.choice.len() == 1 {
                options.push(source(value)?);
                console::notice("note: there is only one option; repeat --choice for each");
            } else {
                // Among several options, the name of a file is an answer like any other.
                options.push(value.clone());
            }
        }
        Ok(options)
    }
}

fn source(value: &str) -> Result<String> {
    input::inline_or_file(value)
        .map_err(|error| Error::from(RefusalKind::SchemaInvalid.because(error)))
}
