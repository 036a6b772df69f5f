//! Tokenizer, chat template, streaming decode and stop strings.

mod bpe;
mod chat;
mod encoder;
pub mod file;
mod jinja;

mod library;
mod load;
mod markers;
mod stop;
mod stream;
mod tokenizer;
mod vocabulary;
mod words;

pub use chat::{ChatTemplate, Function, Message, Prompt, Role, ThinkTags, ToolCall};
pub use jinja::{guard_namespaces, render_guarded};

pub use stop::StopStrings;
pub use stream::StreamDecoder;
pub use tokenizer::Tokenizer;
