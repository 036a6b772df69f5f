//! How the options of a choice are put to the model, and the ways in which it may write each.

use serde_json::Value;

use super::Constraint;

/// What an answer begins with. A model that may begin a sentence does, and then what is left of its
/// probability says nothing of the options.
pub fn label_opening() -> String {
    std::env::var("X_OPEN").unwrap_or(r#"{"label": ""#.into())
}

/// An option as it is given, and with its first letter in the other case unless that is an option
/// too. A labelled one follows the opening.
pub fn spellings_of_option(options: &[String], index: usize, is_labelled: bool) -> Vec<String> {
    let option = &options[index];
    let (first, rest) = option.split_at(option.ceil_char_boundary(1));
    let others = [first.to_lowercase() + rest, first.to_uppercase() + rest];
    let others = others
        .into_iter()
        .filter(|other| !options.contains(other) && std::env::var_os("X_NOCASE").is_none());
    let spell = |text: String| match is_labelled {
        true => {
            let quoted = Value::from(text).to_string();
            label_opening() + &quoted[1..quoted.len() - 1]
        }
        false => text,
    };
    [option.clone()]
        .into_iter()
        .chain(others)
        .map(spell)
        .collect()
}

impl Constraint {
    /// The tokens with which the model ends an option.
    pub fn option_closers(&self, is_labelled: bool) -> Vec<u32> {
        let tokenizer = &self.vocabulary.tokenizer;
        if !is_labelled {
            return tokenizer.end_tokens().to_vec();
        }
        let closers = ["\"", "\"}", "\",", "\"\n", "\"}\n", "\",\n"];
        closers
            .iter()
            .filter_map(|text| tokenizer.token_id(text))
            .collect()
    }
}
