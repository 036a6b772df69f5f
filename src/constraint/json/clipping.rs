//! Where to end a string that the model would have made longer than its bound.

/// A string is cut no further back than this.
pub const REACH: usize = 160;

/// The lengths to which `text` may be cut, the best first: a sentence that keeps at least half of
/// it, and then each word. `wish` is what the model wanted to add, and `input` what it was given.
pub fn cuts(text: &str, wish: &str, input: &str) -> Vec<usize> {
    let whole = format!("{text}{wish}");
    let word = &whole[whole.rfind(char::is_whitespace).map_or(0, |at| at + 1)..];
    // A full stop ends `Paris.` but not `Margaret.`, if the input goes on with `Hamilton`.
    let goes_on = input
        .match_indices(word)
        .any(|(at, _)| wish == "." && input[at + word.len()..].starts_with(char::is_alphanumeric));
    let is_border = |&end: &usize| {
        let (kept, dropped) = whole.split_at(end);
        let Some(last) = kept.chars().next_back() else {
            return false;
        };
        let after_punctuation = dropped.trim_start_matches([',', ';', ':', '.', '!', '?']);
        let ends_word = match after_punctuation.chars().next() {
            Some(next) => next.is_whitespace() && !dropped.starts_with(['.', '!', '?']),
            None => !goes_on,
        };
        let is_dangling = last.is_whitespace() || ",;:([{-=+*/&、，".contains(last);
        !is_dangling && (ends_word || is_unspaced(last) || dropped.starts_with(is_unspaced))
    };
    let ends = (text.len().saturating_sub(REACH)..=text.len()).rev();
    let words = Vec::from_iter(ends.filter(|&end| whole.is_char_boundary(end) && is_border(&end)));
    let ends_sentence = |&&end: &&usize| {
        let kept = text[..end].trim_end_matches(['"', '\'', ')', '”', '」']);
        2 * end >= text.len() && kept.ends_with(['.', '!', '?', '。', '！', '？'])
    };
    let sentences = words.iter().filter(ends_sentence);
    sentences.chain(&words).copied().collect()
}

/// Whether its script puts no spaces between words: Thai, Lao, Tibetan, Burmese, Khmer, Japanese
/// and Chinese.
pub fn is_unspaced(character: char) -> bool {
    matches!(
        u32::from(character),
        0x0E00..=0x109F | 0x1780..=0x17FF | 0x2E80..=0x312F | 0x3190..=0x9FFF | 0xF900..=0xFAFF
            | 0xFF00..=0xFFEF | 0x20000..=0x3FFFF
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    fn cut<'a>(text: &'a str, wish: &str) -> Option<&'a str> {
        let cuts = cuts(text, wish, "Write to Margaret.Hamilton in Paris.");
        cuts.first().map(|&end| &text[..end])
    }

    #[test]
    fn a_string_ends_at_a_late_sentence_or_else_at_a_word() {
        assert_eq!(
            cut("It rained all day. We", " sat"),
            Some("It rained all day.")
        );
        assert_eq!(cut("No. It rained all d", "ay"), Some("No. It rained all"));
        assert_eq!(cut("apples, pears, pl", "ums"), Some("apples, pears"));
        assert_eq!(cut("Paris", ","), Some("Paris"));
        assert_eq!(cut("Paris", "."), Some("Paris"));
        assert_eq!(cut("今日は雨", "です"), Some("今日は雨"));
    }

    #[test]
    fn an_only_word_has_no_cut() {
        assert_eq!(cut("Margaret.Ham", "ilton"), None);
        assert_eq!(cut("Margaret", "."), None);
        assert_eq!(cut("", "Margaret"), None);
    }
}
