//! How the options of a choice are put to the model, and the ways in which it may write each.

use std::collections::BTreeSet;

use rustc_hash::{FxHashMap, FxHashSet};

use super::Constraint;
use super::json::stems;

/// The forced start of the answer. Without it the model starts a sentence, and the probability
/// left for the options is noise.
const OPENING: &str = "The best label for this text is \"";
const CLOSERS: [&str; 7] = ["\"", "\".", "\",", ".\"", ",\"", "\".\n", "\"}"];

/// Among this many multi-word labels, a small model overlooks the one that shares the text's words.
const LONG_LIST: usize = 16;
/// Each word that an option shares with the text multiplies its weight by the word's inverse
/// frequency among the options, to this power. The cap is the number of options squared.
const SHARED_WORD_POWER: f64 = 0.5;

/// The options as the model is shown them: `card_arrival` as `card arrival`, unless two would then
/// be alike.
fn labels(options: &[String]) -> Vec<String> {
    let spaced = |option: &String| option.replace('_', " ").trim().to_owned();
    let labels = Vec::from_iter(options.iter().map(spaced));
    let distinct = FxHashSet::from_iter(labels.iter().filter(|label| !label.is_empty()));
    match distinct.len() == options.len() {
        true => labels,
        false => options.to_vec(),
    }
}

/// The labels, sorted so that the order of the options cannot affect the answer.
pub fn sorted_labels(options: &[String]) -> Vec<String> {
    let mut labels = labels(options);
    labels.sort_by_cached_key(|it| (it.parse::<i64>().ok(), it.to_lowercase(), it.clone()));
    labels
}

/// The texts that stand for each option: as it is, and with its first letter in the other case
/// unless that is an option too. Where they were `shown`, the labels follow the opening.
pub fn option_spellings(options: &[String], shown: bool) -> Vec<(usize, String)> {
    let (opening, labels) = match shown {
        true => (OPENING, labels(options)),
        false => ("", options.to_vec()),
    };
    let taken = FxHashSet::from_iter(&labels);
    let mut spellings = Vec::new();
    for (index, label) in labels.iter().enumerate() {
        let (first, rest) = label.split_at(label.ceil_char_boundary(1));
        let mut others = [first.to_lowercase() + rest, first.to_uppercase() + rest].into_iter();
        let other = others.find(|other| !taken.contains(other));
        let texts = [label].into_iter().chain(&other);
        spellings.extend(texts.map(|text| (index, format!("{opening}{text}"))));
    }
    spellings
}

/// The reply of a model that has been shown the options, and chooses `option`.
pub fn shown_reply(options: &[String], option: usize) -> String {
    format!("{OPENING}{}\".", labels(options)[option])
}

/// The factor for each option's probability, by the words that it shares with `text`.
pub fn option_weights(options: &[String], text: &str) -> Vec<f64> {
    let words = Vec::from_iter(options.iter().map(|option| stems(option)));
    let phrases = words.iter().filter(|words| words.len() > 1).count();
    if options.len() < LONG_LIST || 2 * phrases < options.len() {
        return vec![1.0; options.len()];
    }
    let mut holders = FxHashMap::<&String, f64>::default();
    (words.iter().flatten()).for_each(|word| *holders.entry(word).or_default() += 1.0);
    let given = stems(text);
    let weight = |words: &BTreeSet<String>| {
        let count = options.len() as f64;
        let rarities = words.intersection(&given).map(|word| count / holders[word]);
        let rarity: f64 = rarities.product();
        rarity.powf(SHARED_WORD_POWER).min(count.powi(2))
    };
    words.iter().map(weight).collect()
}

impl Constraint {
    /// The tokens with which the model ends an option.
    pub fn option_closers(&self, shown: bool) -> Vec<u32> {
        let tokenizer = &self.vocabulary.tokenizer;
        let quotes = CLOSERS.iter().filter(|_| shown);
        let quotes = quotes.filter_map(|text| tokenizer.token_id(text));
        let ends = tokenizer.end_tokens().iter().copied();
        quotes.chain(ends).collect()
    }
}
