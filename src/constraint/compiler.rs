//! Constraints for one vocabulary, compiled once and shared.

use std::sync::{Arc, Mutex, OnceLock};

use indexmap::IndexMap;

use super::index::RegexIndex;
use super::preamble::{Preamble, Prefaced};
use super::prepared::{Prepared, Source};
use super::schema::Keys;
use super::think::{Tags, Thinker, Thinking};
use super::vocabulary::Vocabulary;
use super::{Constraint, Matcher, Spec};
use crate::error::{RefusalKind, Result};
use crate::text::Tokenizer;

const MAX_CACHED: usize = 1024;
const MAX_CACHED_BYTES: usize = 256 << 20;
/// An estimate of what the grammar and the validator take for each byte of their source.
const BYTES_PER_SOURCE_BYTE: usize = 128;

/// Compiles constraints, and keeps the most recently used. `Send + Sync`.
pub struct Compiler {
    vocabulary: Arc<Vocabulary>,
    cached: Mutex<Cache>,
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
        let known = cached().get(&key);
        let compiled = known.unwrap_or_else(|| self.build(spec));
        cached().keep(key, compiled.clone(), MAX_CACHED_BYTES);
        compiled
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

    /// A matcher that lets a sentence which the model begins come ahead of `answer`.
    pub fn preface(&self, preamble: Preamble, answer: Box<dyn Matcher>) -> Box<dyn Matcher> {
        Box::new(Prefaced::new(answer, preamble, self.vocabulary.clone()))
    }

    /// A matcher that allows a free thought, closes it, and then hands over to `answer`.
    pub fn think(&self, thinking: Thinking, answer: Option<Box<dyn Matcher>>) -> Box<dyn Matcher> {
        let tags =
            (self.tags).get_or_init(|| Arc::new(Tags::new(self.vocabulary.clone(), thinking.tags)));
        Box::new(Thinker::new(
            tags.clone(),
            thinking.opened,
            thinking.budget,
            answer,
        ))
    }

    /// As `think`, for a model with no thinking mode. `follow_up` ends its turn and asks for the answer.
    pub fn reason(
        &self,
        budget: usize,
        follow_up: &[u32],
        answer: Option<Box<dyn Matcher>>,
    ) -> Box<dyn Matcher> {
        let tags = Tags::plain(self.vocabulary.clone(), follow_up);
        Box::new(Thinker::new(tags.into(), false, budget, answer))
    }
}

/// Constraints and refusals by fingerprint, the most recently used last.
#[derive(Default)]
struct Cache(IndexMap<String, Result<Arc<Constraint>>>);

impl Cache {
    fn get(&self, key: &str) -> Option<Result<Arc<Constraint>>> {
        self.0.get(key).cloned()
    }

    /// Makes this entry the latest, and drops the oldest others that do not fit. All are weighed
    /// anew, since a constraint grows as it is used.
    fn keep(&mut self, key: String, compiled: Result<Arc<Constraint>>, max_bytes: usize) {
        self.0.insert_before(self.0.len(), key, compiled);
        let mut total = 0;
        let latest_first = self.0.iter().rev().take(MAX_CACHED);
        let fitting = latest_first.take_while(|(key, compiled)| {
            total += key.len() * BYTES_PER_SOURCE_BYTE + compiled.as_deref().map_or(0, table_bytes);
            total <= max_bytes
        });
        let excess = self.0.len() - fitting.count().max(1);
        self.0.drain(..excess);
    }
}

fn table_bytes(constraint: &Constraint) -> usize {
    constraint.prepared.rules.bytes() + constraint.index.as_deref().map_or(0, RegexIndex::bytes)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn compiler() -> Compiler {
        Compiler::new(Tokenizer::for_tests(&[]).into()).unwrap()
    }

    fn text_of_up_to(length: usize) -> Spec {
        let schema = json!({"type": "string", "maxLength": length});
        let folder = None;
        Spec::JsonSchema { schema, folder }
    }

    #[test]
    fn hundreds_of_schemas_in_turn_compile_once_each() {
        let compiler = compiler();
        let round = || (1..=200).map(|length| compiler.compile(&text_of_up_to(length)).unwrap());
        let first: Vec<_> = round().collect();
        assert!(round().zip(first).all(|(a, b)| Arc::ptr_eq(&a, &b)));
    }

    #[test]
    fn the_least_recently_used_goes_when_the_count_is_reached() {
        let mut cache = Cache::default();
        let refusal = RefusalKind::SchemaInvalid.because("malformed");
        for key in (0..MAX_CACHED).chain([0, MAX_CACHED]) {
            cache.keep(key.to_string(), Err(refusal.clone().into()), usize::MAX);
        }
        assert_eq!(cache.0.len(), MAX_CACHED);
        assert!(cache.get("0").is_some() && cache.get("1").is_none());
    }

    #[test]
    fn what_a_constraint_gathers_in_use_counts_toward_the_memory() {
        let [old, new] = [50, 51].map(|length| compiler().build(&text_of_up_to(length)).unwrap());
        let room = table_bytes(&old) + table_bytes(&new) + 6 * BYTES_PER_SOURCE_BYTE;
        let mut cache = Cache::default();
        cache.keep("old".into(), Ok(old.clone()), room);
        cache.keep("new".into(), Ok(new.clone()), room);
        assert!(cache.get("old").is_some());

        let mut matcher = old.start(&"".into());
        for byte in *b"\"some text" {
            matcher.allowed().unwrap();
            matcher.consume(byte.into()).unwrap();
        }
        cache.keep("new".into(), Ok(new.clone()), room);
        assert!(cache.get("old").is_none());
        cache.keep("new".into(), Ok(new), 0);
        assert!(cache.get("new").is_some());
    }
}
