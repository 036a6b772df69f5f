//! `tenon inspect`: what a model is, from its headers alone.

use std::process::ExitCode;

use indicatif::{HumanBytes, HumanCount};

use super::console;
use super::load::ModelFlags;
use crate::runtime::{self, Summary};

const EXAMPLES: &str = "\
Examples:
  tenon inspect model.gguf
  tenon inspect HuggingFaceTB/SmolLM2-360M-Instruct --json | jq -r .chat_template";

#[derive(clap::Args)]
#[command(before_help = EXAMPLES)]
pub struct Args {
    #[command(flatten)]
    model: ModelFlags,
    /// Print one JSON object, with the chat template's source
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let files = args.model.resolve()?;
    let summary = runtime::read_model(&files)?.summary(&files);
    if args.json {
        console::print(serde_json::to_string(&summary)?)?;
    } else {
        for (label, value) in summary.rows() {
            console::print(format_args!("{label:<16}{value}"))?;
        }
    }
    Ok(ExitCode::SUCCESS)
}

impl Summary {
    fn rows(&self) -> Vec<(&'static str, String)> {
        let number = |value: usize| HumanCount(value as u64).to_string();
        let among_layers = |count: usize| (count > 0).then(|| format!("{count} of the layers"));
        let verdict = |obstacle: &Option<String>| {
            Some(
                obstacle
                    .as_ref()
                    .map_or("yes".to_owned(), |reason| format!("no: {reason}")),
            )
        };
        let types = self
            .weight_types
            .iter()
            .map(|kind| format!("{} {}", kind.name, HumanBytes(kind.bytes)));
        let ends = self
            .end_tokens
            .iter()
            .map(|token| format!("{} {:?}", token.id, token.text));
        let template = (self.chat_template.as_ref()).map(|source| match self.chat_format {
            Some(format) => format!("none, so {format} is used, as the turn markers show"),
            None => format!("{} bytes; --json prints it", number(source.len())),
        });
        let rows = [
            ("path", Some(self.path.clone())),
            ("architecture", Some(self.architecture.to_owned())),
            ("container", Some(self.container.to_owned())),
            ("quantizer", self.quantizer.clone()),
            ("context length", Some(number(self.context_length))),
            ("vocabulary", Some(number(self.vocabulary_size))),
            ("hidden size", Some(number(self.hidden_size))),
            (
                "feed-forward",
                (self.feed_forward_size > 0).then(|| number(self.feed_forward_size)),
            ),
            ("layers", Some(number(self.layers))),
            ("sliding window", among_layers(self.sliding_window_layers)),
            ("delta net", among_layers(self.delta_net_layers)),
            (
                "heads",
                Some(format!(
                    "{} of size {}, {} for keys and values",
                    self.heads, self.head_size, self.kv_heads
                )),
            ),
            (
                "experts",
                self.experts.as_ref().map(|experts| {
                    format!(
                        "{} of size {}, {} a token",
                        experts.count, experts.size, experts.per_token
                    )
                }),
            ),
            (
                "decision head",
                self.decision_head.as_ref().map(|head| {
                    format!(
                        "{} layers, {} tokens for the question",
                        head.layers, head.question_length
                    )
                }),
            ),
            ("weights", Some(HumanBytes(self.weight_bytes).to_string())),
            ("weight types", Some(types.collect::<Vec<_>>().join(", "))),
            (
                "end tokens",
                (!self.end_tokens.is_empty()).then(|| ends.collect::<Vec<_>>().join(", ")),
            ),
            ("chat template", template.or(Some("none".to_owned()))),
            ("text error", self.text_error.clone()),
            ("cpu", verdict(&self.native_obstacle)),
            ("cuda, wgpu", verdict(&self.gpu_obstacle)),
            ("candle, metal", verdict(&self.candle_obstacle)),
        ];
        rows.into_iter()
            .filter_map(|(label, value)| Some((label, value?)))
            .collect()
    }
}
