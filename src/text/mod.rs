//! Tokenizer, chat template, streaming decode and stop strings.

mod chat;
mod stop;
mod stream;
mod tokenizer;

pub use chat::{ChatTemplate, Message, Prompt, Role};
pub use stop::{Scanned, StopStrings};
pub use stream::StreamDecoder;
pub use tokenizer::Tokenizer;
