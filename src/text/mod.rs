//! Tokenizer, chat template, streaming decode and stop strings.
