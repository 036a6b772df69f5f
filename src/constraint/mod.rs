//! Schemas, grammars, regexes and choices as matchers; the final validation.

mod matcher;

pub use matcher::Matcher;
