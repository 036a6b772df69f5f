//! How sure the model was of each value: the chance of drawing its tokens, in any layout.

use std::ops::Range;

use serde_json::{Map, Value, json};

use super::trail;
use crate::constraint::schema::{Inside, Schema};

/// One token that the model chose.
pub struct Drawn<'a> {
    /// What it added to the normalized text.
    pub piece: Range<usize>,
    pub chosen: &'a [u8],
    /// The likeliest tokens and the chosen one, with their probabilities under no constraint.
    pub candidates: Vec<(&'a [u8], f64)>,
}

impl Drawn<'_> {
    fn decides(&self, value: &Range<usize>) -> bool {
        let Range { start, end } = self.piece;
        match self.chosen.trim_ascii().is_empty() {
            // Only a number has the space before it as a token of its own.
            true if end == value.start => end - start == 1,
            // The digits of a number add nothing until it ends.
            is_blank if start == end => {
                !is_blank && (value.start.saturating_sub(1)..value.end).contains(&start)
            }
            _ => start < value.end && end > value.start,
        }
    }
}

/// The part of `token` that belongs to a value of which `written` is there. `lead` is the syntax
/// before the value that the token must begin with.
fn own_part<'a>(mut token: &'a [u8], lead: &[u8], written: &[u8]) -> Option<&'a [u8]> {
    for sign in lead.iter().filter(|it| **it != b' ') {
        token = token.trim_ascii_start().strip_prefix(&[*sign])?;
    }
    let mut inside = (written.iter()).fold(Inside::Nothing, |inside, &byte| inside.after(byte));
    if written.is_empty() {
        token = token.trim_ascii_start();
    }
    let is_list = written.first().or(token.first()) == Some(&b'[');
    for (index, &byte) in token.iter().enumerate() {
        let before = inside;
        inside = before.after(byte);
        match (before, byte) {
            (Inside::String, b'"') => return Some(&token[..=index]),
            (Inside::Nothing, b']') if is_list => return Some(&token[..=index]),
            (Inside::Nothing, b',' | b']' | b'}' | b' ' | b'\n') => return Some(&token[..index]),
            _ => {}
        }
    }
    Some(token)
}

/// `{confidence}` by the pointer of each leaf of the normalized `text`, with `probs` where the
/// schema lists what else it could have been.
pub fn fields(schema: &Schema, text: &[u8], draws: &[Drawn]) -> Map<String, Value> {
    let rounded = |it: f64| (it.min(1.0) * 1e4).round() / 1e4;
    let mut fields = Map::new();
    for (range, parents) in trail::leaves(text) {
        let (site, value) = (schema.site(text, &parents), &text[range.clone()]);
        let options = site.options();
        let spellings = Vec::from_iter(options.iter().map(|it| it.to_string().into_bytes()));
        let (mut chance, mut chances, mut written) = (1.0, vec![0.0; options.len()], Vec::new());
        let first = draws.partition_point(|it| it.piece.end + 1 < range.start);
        let near = draws[first..]
            .iter()
            .take_while(|it| it.piece.start < range.end);
        for draw in near.filter(|it| it.decides(&range)) {
            let lead = &text[draw.piece.start.min(range.start)..draw.piece.end.min(range.start)];
            let chosen = own_part(draw.chosen, lead, &written);
            let mut agreeing = 0.0;
            for &(token, probability) in &draw.candidates {
                let part = own_part(token, lead, &written);
                let begun = part
                    .filter(|it| !it.is_empty())
                    .map(|it| [&written, it].concat());
                let follows = |&index: &usize| {
                    begun
                        .as_ref()
                        .is_some_and(|it| spellings[index].starts_with(it))
                };
                let reached = Vec::from_iter((0..options.len()).filter(follows));
                if part == chosen || reached.iter().any(|&index| spellings[index] == value) {
                    agreeing += probability;
                } else {
                    let share = chance * probability / reached.len() as f64;
                    reached.iter().for_each(|&index| chances[index] += share);
                }
            }
            chance *= agreeing;
            written.extend(chosen.unwrap_or_default());
        }
        let mut field = json!({"confidence": rounded(chance)});
        let own = spellings.iter().position(|it| it == value);
        own.inspect(|&index| chances[index] += chance);
        // Beside a free value, null is the only option, and does not have all the probability.
        let is_closed = own.is_some() && options.len() > 1;
        let total = if is_closed {
            chances.iter().sum::<f64>().max(f64::MIN_POSITIVE)
        } else {
            1.0
        };
        for (option, chance) in options.iter().zip(chances) {
            let name = option
                .as_str()
                .map_or_else(|| option.to_string(), str::to_owned);
            field["probs"][name] = rounded(chance / total).into();
        }
        fields.insert(site.pointer, field);
    }
    fields
}
