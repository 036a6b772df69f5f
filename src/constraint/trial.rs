//! A trial run of one regular language, so that what would fail while decoding fails beforehand.

use derivre::RegexAst as Ast;

use super::earley::{check_limits, next_bytes, refuel};
use super::limits::{MAX_TOKEN_WORK, check_limit};
use super::rules::Builder;
use crate::error::Result;

/// Leaves room for tokens that take paths the trial did not.
const MAX_TRIAL_WORK: u64 = MAX_TOKEN_WORK / 2;

/// Whether `language` has any text. Fails if following one for `length` bytes is too costly.
pub fn has_text(language: Ast, length: usize) -> Result<bool> {
    let (mut parser, _) = Builder::new()?.regular(language)?.start();
    refuel(&mut parser);
    for step in 0..=length {
        let next = next_bytes(&mut parser, usize::MAX);
        check_limits(&parser)?;
        let work = parser.lexer_stats().total_fuel_spent as u64;
        check_limit(work, MAX_TRIAL_WORK, "steps of work on regexes")?;
        // Lowercase letters are what models mostly write, and meet few lookaheads: the costly case.
        let letter = next.iter().find(|byte| byte.is_ascii_lowercase());
        match letter.or(next.first()) {
            Some(&byte) if parser.apply_token(&[byte], 0).is_ok() => {}
            _ => return check_limits(&parser).map(|()| step > 0 || parser.is_accepting()),
        }
    }
    Ok(true)
}
