//! The format of a chat model whose files hold no template, as its turn markers show it.

use crate::error::{ErrorKind, Result};
use crate::text::Tokenizer;

pub struct Format {
    pub name: &'static str,
    /// The control tokens that it needs. The first ends a turn.
    markers: &'static [&'static str],
    /// What stands before and after a turn's text.
    opening: &'static str,
    closing: &'static str,
    /// Its names for the system, user and assistant roles. It may have none for the first.
    roles: [&'static str; 3],
}

const ROLES: [&str; 3] = ["system", "user", "assistant"];

/// One that has all the markers of another comes before it.
const FORMATS: [Format; 5] = [
    Format {
        name: "Phi-4",
        markers: &["<|im_end|>", "<|im_start|>", "<|im_sep|>"],
        opening: "<|im_start|>ROLE<|im_sep|>",
        closing: "<|im_end|>",
        roles: ROLES,
    },
    Format {
        name: "ChatML",
        markers: &["<|im_end|>", "<|im_start|>"],
        opening: "<|im_start|>ROLE\n",
        closing: "<|im_end|>\n",
        roles: ROLES,
    },
    Format {
        name: "Llama 3",
        markers: &["<|eot_id|>", "<|start_header_id|>", "<|end_header_id|>"],
        opening: "<|start_header_id|>ROLE<|end_header_id|>\n\n",
        closing: "<|eot_id|>",
        roles: ROLES,
    },
    Format {
        name: "Gemma",
        markers: &["<end_of_turn>", "<start_of_turn>"],
        opening: "<start_of_turn>ROLE\n",
        closing: "<end_of_turn>\n",
        roles: ["", "user", "model"],
    },
    // Phi-3's markers eat the line ends that its template writes, and Phi-4-mini's has none.
    Format {
        name: "Phi-3",
        markers: &["<|end|>", "<|system|>", "<|user|>", "<|assistant|>"],
        opening: "<|ROLE|>",
        closing: "<|end|>",
        roles: ROLES,
    },
];

/// Only chat models stop at these, and their formats are not known here.
const OTHER_TURN_ENDS: [&str; 3] = ["<|user|>", "<|end_of_turn|>", "<|END_OF_TURN_TOKEN|>"];

impl Format {
    /// `None` for a base model. Base models have turn markers too, so a chat model must also stop
    /// at the end of a turn, or have a `name` that says so.
    pub fn of(tokenizer: &Tokenizer, name: &str) -> Result<Option<&'static Self>> {
        let id = |marker: &&str| tokenizer.control.id(marker);
        let stops_at = |marker: &&str| id(marker).is_some_and(|id| tokenizer.declares_end(id));
        let is_named_for_chat = (name.split(|character: char| !character.is_alphanumeric()))
            .any(|word| matches!(&*word.to_lowercase(), "instruct" | "chat" | "it"));
        let fitting = FORMATS
            .iter()
            .filter(|format| format.markers.iter().all(|it| id(it).is_some()));
        // A fine-tune may add its own markers to those of its base model.
        let format = (fitting.clone().find(|format| stops_at(&format.markers[0])))
            .or_else(|| fitting.clone().next().filter(|_| is_named_for_chat));
        let mut turn_ends = FORMATS
            .iter()
            .map(|format| &format.markers[0])
            .chain(&OTHER_TURN_ENDS);
        if format.is_none() && (is_named_for_chat || turn_ends.any(stops_at)) {
            return Err(ErrorKind::MissingCompanionFile.because(
                "this chat model has no chat template, and its turn markers show no format that \
                 tenon knows; put a chat_template.jinja in its folder (a GGUF file must be named \
                 model.gguf there), or write the whole prompt and add --raw",
            ));
        }
        Ok(format)
    }

    /// As a template, which leaves out the turns that the format has no role for.
    pub fn source(&self) -> String {
        let opening = |role| self.opening.replace("ROLE", role);
        let known = ROLES
            .into_iter()
            .zip(self.roles)
            .filter(|(_, own)| !own.is_empty());
        let turns: String = known
            .map(|(role, own)| {
                let (opening, closing) = (opening(own), self.closing);
                format!(
                    "{{% if turn.role == '{role}' %}}\
                     {{{{ {opening:?} ~ turn.content ~ {closing:?} }}}}{{% endif %}}"
                )
            })
            .collect();
        format!(
            "{{% for turn in messages %}}{turns}{{% endfor %}}\
             {{% if add_generation_prompt %}}{{{{ {:?} }}}}{{% endif %}}",
            opening(self.roles[2])
        )
    }
}
