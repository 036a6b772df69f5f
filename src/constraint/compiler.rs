//! Constraints for one vocabulary, compiled once and shared.

use std::sync::{Arc, Mutex, OnceLock};

use indexmap::IndexMap;

use super::index::RegexIndex;
use super::prepared::{Prepared, Source};
use super::schema::Keys;
use super::think::{Tags, Thinker, Thinking};
use super::vocabulary::Vocabulary;
use super::{Constraint, Matcher, Spec};
use crate::error::{RefusalKind, Result};
use crate::text::Tokenizer;

const MAX_CACHED: usize = 16;

/// Compiles constraints, and keeps the most recently used. `Send + Sync`.
pub struct Compiler {
    vocabulary: Arc<Vocabulary>,
    cached: Mutex<IndexMap<String, Result<Arc<Constraint>>>>,
    tags: OnceLock<Arc<Tags>>,
    /// Whether its constraints will guide a decoder.
    decodes: bool,
}

impl Compiler {
    pub fn new(tokenizer: Arc<Tokenizer>) -> Result<Self> {
        if tokenizer.end_tokens().is_empty() {
            let reason = "the vocabulary has no token that ends an output";
            return Err(RefusalKind::ConstraintVocab.because(reason).into());
        }
        Ok(Self {
            decodes: true,
            ..Self::for_scoring(tokenizer)
        })
    }

    /// For a model that scores a closed set, and so needs no end token and no masks.
    pub fn for_scoring(tokenizer: Arc<Tokenizer>) -> Self {
        Self {
            vocabulary: Arc::new(Vocabulary::new(tokenizer)),
            cached: Mutex::default(),
            tags: OnceLock::new(),
            decodes: false,
        }
    }

    pub fn compile(&self, spec: &Spec) -> Result<Arc<Constraint>> {
        let key = spec.fingerprint()?;
        let cached = || self.cached.lock().expect("no holder panics");
        let known = {
            let mut cached = cached();
            let last = cached.len().saturating_sub(1);
            cached.get_index_of(&key).map(|index| {
                cached.move_index(index, last);
                cached[last].clone()
            })
        };
        known.unwrap_or_else(|| {
            let compiled = self.build(spec);
            let mut cached = cached();
            if cached.len() >= MAX_CACHED {
                cached.shift_remove_index(0);
            }
            cached.insert(key, compiled.clone());
            compiled
        })
    }

    fn build(&self, spec: &Spec) -> Result<Arc<Constraint>> {
        let prepared = Prepared::new(spec, Keys::Listed)?;
        let index = match &prepared.source {
            Source::Regex(source, _) => RegexIndex::new(source, &self.vocabulary).map(Arc::new),
            _ => None,
        };
        if self.decodes && index.is_none() && !matches!(spec, Spec::Choice(_)) {
            // Now, while the weights are still loading, rather than at the first token.
            self.vocabulary.tries();
        }
        let vocabulary = self.vocabulary.clone();
        Ok(Arc::new(Constraint {
            prepared,
            index,
            vocabulary,
        }))
    }

    /// A matcher that allows a free thought, closes it, and then hands over to `answer`.
    pub fn think(&self, thinking: Thinking, answer: Option<Box<dyn Matcher>>) -> Box<dyn Matcher> {
        let tags = (self.tags).get_or_init(|| Arc::new(Tags::new(self.vocabulary.clone())));
        Box::new(Thinker::new(tags.clone(), thinking, answer))
    }
}
