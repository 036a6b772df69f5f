//! The `%json` schemas in a Lark grammar, rewritten as any other schema is.
//!
//! Each is replaced by a nested grammar with a rule that matches nothing. Once llguidance has read
//! the whole, that rule gets the schema's grammar as a second alternative.

use std::ops::Range;
use std::sync::LazyLock;

use llguidance::api::{GrammarWithLexer, TopLevelGrammar};
use regex::Regex;
use serde_json::Value;

use super::Position;
use super::rules::Builder;
use super::schema::Schema;
use crate::error::{Error, RefusalKind, Result};

/// `%json`, and the strings, comments and regexes in which it is only text.
static PIECES: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r#""(\\.|[^"\\])*"|(#|//).*|/(\\.|[^/\\])+/|%json"#).expect("it is a literal")
});

pub fn read_lark(source: &str) -> Result<Builder> {
    let (lark, schemas) = take_out_schemas(source)?;
    let mut whole = TopLevelGrammar::from_lark(lark);
    for &(offset, _) in &schemas {
        let slot = slot_name(offset);
        let empty =
            format!("start: {slot} | NOTHING\n{slot}: NOTHING NOTHING\nNOTHING: \"a\" & \"b\"");
        whole.grammars.push(GrammarWithLexer {
            name: Some(slot),
            ..GrammarWithLexer::from_lark(empty)
        });
    }
    let mut rules = Builder::reading(whole)?;
    let names = rules.names();
    for (offset, schema) in schemas {
        let root = Schema::embed(&schema, &mut rules).map_err(|e| placed(e, source, offset))?;
        rules.add(names[&slot_name(offset)], vec![root])?;
    }
    Ok(rules)
}

fn slot_name(offset: usize) -> String {
    format!("embedded_schema_at_{offset}")
}

/// The grammar with a slot for each schema, and the schemas with their offsets.
fn take_out_schemas(source: &str) -> Result<(String, Vec<(usize, Value)>)> {
    let (mut lark, mut schemas) = (String::new(), Vec::new());
    let (mut copied, mut searched) = (0, 0);
    // A schema's line breaks move to the next line end, so later errors keep their line numbers.
    let mut owed_lines = 0;
    let copy = |lark: &mut String, range: Range<usize>, owed_lines: &mut usize| {
        let text = &source[range];
        let breaks = text.contains('\n').then(|| std::mem::take(owed_lines));
        *lark += &text.replacen('\n', &"\n".repeat(breaks.unwrap_or(0) + 1), 1);
    };
    while let Some(piece) = PIECES.find_at(source, searched) {
        searched = piece.end();
        if piece.as_str() != "%json" {
            continue;
        }
        let offset = piece.start();
        let mut values = serde_json::Deserializer::from_str(&source[searched..]).into_iter();
        let Some(Ok(schema)) = values.next() else {
            let fault = RefusalKind::SchemaInvalid.because("the schema is not JSON");
            return Err(placed(fault.into(), source, offset));
        };
        searched += values.byte_offset();
        copy(&mut lark, copied..offset, &mut owed_lines);
        owed_lines += source[offset..searched].matches('\n').count();
        lark += &format!("@{}", slot_name(offset));
        copied = searched;
        schemas.push((offset, schema));
    }
    copy(&mut lark, copied..source.len(), &mut owed_lines);
    Ok((lark, schemas))
}

fn placed(mut error: Error, source: &str, offset: usize) -> Error {
    let place = format!(", in the `%json` at {}", Position::of(source, offset));
    error.message += &place;
    if let Some(refusal) = &mut error.refusal {
        refusal.message += &place;
    }
    error
}
