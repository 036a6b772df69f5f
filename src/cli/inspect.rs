//! `tenon inspect`: what a model is, from its headers alone.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::process::ExitCode;

use indicatif::{HumanBytes, HumanCount};
use serde::Serialize;

use super::console;
use super::load::{Model, ModelFlags};
use crate::dispatch::Obstacles;
use crate::error::Result;
use crate::source::ModelFiles;
use crate::text::{ChatTemplate, LayaFormat, Tokenizer};
use crate::weights::{Catalog, Container, LayaCheckpoint, Mixer};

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

#[derive(Default, Serialize)]
struct Summary {
    path: String,
    architecture: &'static str,
    container: &'static str,
    quantizer: Option<String>,
    context_length: usize,
    vocabulary_size: usize,
    hidden_size: usize,
    feed_forward_size: usize,
    layers: usize,
    sliding_window_layers: usize,
    delta_net_layers: usize,
    heads: usize,
    kv_heads: usize,
    head_size: usize,
    experts: Option<Experts>,
    decision_head: Option<DecisionHead>,
    weight_bytes: u64,
    /// Largest first.
    weight_types: Vec<WeightType>,
    end_tokens: Vec<EndToken>,
    chat_template: Option<String>,
    /// The built-in format that `chat_template` is, where the model has no template of its own.
    chat_format: Option<&'static str>,
    /// Why the tokenizer or the template cannot be used; the rest is still worth showing.
    text_error: Option<String>,
    /// Why `cpu` cannot run the model.
    native_obstacle: Option<String>,
    /// Why `cuda` and `wgpu` cannot.
    gpu_obstacle: Option<String>,
    /// Why `candle` and `metal` cannot.
    candle_obstacle: Option<String>,
}

#[derive(Serialize)]
struct Experts {
    count: usize,
    per_token: usize,
    size: usize,
}

/// Laya's; its layers follow the encoder's.
#[derive(Serialize)]
struct DecisionHead {
    layers: usize,
    /// The tokens that the instructions and the options share.
    question_length: usize,
}

#[derive(Serialize)]
struct WeightType {
    name: String,
    tensors: usize,
    bytes: u64,
}

#[derive(Serialize)]
struct EndToken {
    id: u32,
    text: String,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let files = args.model.resolve()?;
    let summary = if LayaCheckpoint::is_in(&files) {
        Summary::of_laya(&files, &LayaCheckpoint::open(&files)?)
    } else {
        Summary::of(&Model::read(files)?)
    };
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
    fn of(model: &Model) -> Self {
        let header = &model.checkpoint.header;
        let count = |wanted: fn(&&Mixer) -> bool| header.layers.iter().filter(wanted).count();
        let weight_types = weight_types(&model.checkpoint.catalog);
        let (end_tokens, template) = (end_tokens(model), ChatTemplate::load(&model.files));
        let text_error = end_tokens
            .as_ref()
            .err()
            .or(template.as_ref().err())
            .map(ToString::to_string);
        let (obstacles, template) = (model.obstacles(), template.ok().flatten());
        Self {
            path: model.files.path.display().to_string(),
            architecture: header.architecture.name(),
            container: match header.container {
                Container::Gguf => "gguf",
                Container::Safetensors => "safetensors",
            },
            quantizer: header.quantizer.map(|quantizer| quantizer.to_string()),
            context_length: header.context_length,
            vocabulary_size: header.vocabulary,
            hidden_size: header.hidden,
            feed_forward_size: header.feed_forward,
            layers: header.layers.len(),
            sliding_window_layers: count(|mixer| {
                matches!(mixer, Mixer::Attention { window: Some(_) })
            }),
            delta_net_layers: count(|mixer| matches!(mixer, Mixer::DeltaNet)),
            heads: header.heads,
            kv_heads: header.kv_heads,
            head_size: header.head_size,
            experts: header.experts.map(|sizes| Experts {
                count: sizes.count,
                per_token: sizes.chosen,
                size: sizes.width,
            }),
            decision_head: None,
            weight_bytes: weight_types.iter().map(|kind| kind.bytes).sum(),
            weight_types,
            end_tokens: end_tokens.unwrap_or_default(),
            chat_format: template.as_ref().and_then(ChatTemplate::built_in_format),
            chat_template: template.map(|template| template.source().to_owned()),
            text_error,
            native_obstacle: obstacles.cpu,
            gpu_obstacle: obstacles.gpu,
            candle_obstacle: obstacles.candle,
        }
    }

    fn of_laya(files: &ModelFiles, checkpoint: &LayaCheckpoint) -> Self {
        let LayaCheckpoint {
            encoder,
            head,
            catalog,
        } = checkpoint;
        let (weight_types, obstacles) = (weight_types(catalog), Obstacles::of_laya());
        let format = LayaFormat::load(files, head.question_length);
        Self {
            path: files.path.display().to_string(),
            architecture: "laya",
            container: "safetensors",
            context_length: head.context_length,
            vocabulary_size: encoder.vocabulary,
            hidden_size: encoder.hidden,
            feed_forward_size: encoder.feed_forward,
            layers: encoder.slides.len(),
            sliding_window_layers: encoder.slides.iter().filter(|&&slides| slides).count(),
            heads: encoder.heads,
            kv_heads: encoder.heads,
            head_size: encoder.hidden / encoder.heads,
            decision_head: Some(DecisionHead {
                layers: head.layers,
                question_length: head.question_length,
            }),
            weight_bytes: weight_types.iter().map(|kind| kind.bytes).sum(),
            weight_types,
            text_error: format.err().map(|error| error.message),
            native_obstacle: obstacles.cpu,
            gpu_obstacle: obstacles.gpu,
            candle_obstacle: obstacles.candle,
            ..Self::default()
        }
    }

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

fn weight_types(catalog: &Catalog) -> Vec<WeightType> {
    let mut totals = BTreeMap::<String, (usize, u64)>::new();
    for (_, tensor) in catalog.iter() {
        let (tensors, bytes) = totals.entry(tensor.element.to_string()).or_default();
        *tensors += 1;
        *bytes += tensor.data.len() as u64;
    }
    let mut types: Vec<_> = totals
        .into_iter()
        .map(|(name, (tensors, bytes))| WeightType {
            name,
            tensors,
            bytes,
        })
        .collect();
    types.sort_by_key(|kind| Reverse(kind.bytes));
    types
}

fn end_tokens(model: &Model) -> Result<Vec<EndToken>> {
    let tokenizer = Tokenizer::load(&model.files)?;
    let describe = |&id: &u32| EndToken {
        id,
        text: String::from_utf8_lossy(tokenizer.token_bytes(id)).into_owned(),
    };
    Ok(tokenizer.end_tokens().iter().map(describe).collect())
}
