//! The tokens as a flat trie, walked against a parser.
//!
//! It is built in one pass over the sorted tokens, several times faster than llguidance's own,
//! which matters because every constrained run waits for it.

use toktrie::{Recognizer, SimpleVob};

const NO_TOKEN: u32 = u32::MAX;

/// In depth-first order. Tokens with the same bytes are siblings.
pub struct Trie(Vec<Node>);

#[derive(Clone, Copy)]
struct Node {
    byte: u8,
    /// How many bytes come before `byte`.
    depth: u16,
    token: u32,
    /// The first node that is not under this one.
    next: u32,
}

/// The tokens that have any text, in the order of their texts.
pub fn sorted<'a>(size: u32, text: impl Fn(u32) -> &'a [u8]) -> Vec<u32> {
    let key = |text: &[u8]| {
        let start = text.iter().chain(&[0; 8]).take(8);
        start.fold(0u64, |key, &byte| key << 8 | u64::from(byte))
    };
    let texts = (0..size).map(|token| (text(token), token));
    let texts = texts.filter(|(text, _)| !text.is_empty());
    let mut keyed: Vec<_> = texts.map(|(text, token)| (key(text), token)).collect();
    keyed.sort_unstable_by_key(|&(key, _)| key);
    for alike in keyed.chunk_by_mut(|a, b| a.0 == b.0) {
        alike.sort_unstable_by_key(|&(_, token)| text(token));
    }
    keyed.into_iter().map(|(_, token)| token).collect()
}

impl Trie {
    pub fn new<'a>(sorted: impl Iterator<Item = (u32, &'a [u8])>) -> Self {
        let mut nodes: Vec<Node> = Vec::new();
        let mut path: Vec<usize> = Vec::new();
        for (token, text) in sorted {
            let same = (path.iter().zip(text)).take_while(|&(&at, &byte)| nodes[at].byte == byte);
            let shared = same.count().min(text.len() - 1);
            let next = nodes.len() as u32;
            path.drain(shared..)
                .for_each(|left| nodes[left].next = next);
            for (depth, &byte) in text.iter().enumerate().skip(shared) {
                path.push(nodes.len());
                let is_last = depth + 1 == text.len();
                nodes.push(Node {
                    byte,
                    depth: depth as u16,
                    token: if is_last { token } else { NO_TOKEN },
                    next: u32::MAX,
                });
            }
        }
        Self(nodes)
    }

    /// Adds to `mask` each token that `find` visits.
    pub fn allow(&self, mask: &mut SimpleVob, parser: &mut impl Recognizer, forced: &[u8]) {
        self.find(parser, forced, |token, _| {
            mask.allow_token(token);
            false
        });
    }

    /// Visits each token that fits, with its length, until `stop` says so; returns whether it did.
    /// A token must agree with `forced`, which the parser has taken, and then suit the parser.
    pub fn find(
        &self,
        parser: &mut impl Recognizer,
        forced: &[u8],
        mut stop: impl FnMut(u32, usize) -> bool,
    ) -> bool {
        parser.trie_started("tokens");
        let (mut index, mut pushed, mut stopped) = (0, 0, false);
        while !stopped && let Some(node) = self.0.get(index) {
            let depth = usize::from(node.depth);
            let fits = match forced.get(depth) {
                Some(&byte) => byte == node.byte,
                None => {
                    let kept = depth - forced.len();
                    parser.pop_bytes(pushed - kept);
                    let fits = parser.try_push_byte(node.byte);
                    pushed = kept + usize::from(fits);
                    fits
                }
            };
            index = if fits { index + 1 } else { node.next as usize };
            stopped = fits && node.token != NO_TOKEN && stop(node.token, depth + 1);
        }
        parser.pop_bytes(pushed);
        parser.trie_finished();
        stopped
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn finds_every_token_that_agrees_with_the_forced_text() {
        let texts = ["ab", "", "a", "b", "ab", "abcdefghz", "abcdefgha", "ac"].map(str::as_bytes);
        let text = |token: u32| texts[token as usize];
        let trie = Trie::new(sorted(8, text).into_iter().map(|it| (it, text(it))));
        let mut found = Vec::new();
        trie.find(&mut toktrie::AnythingGoes, b"ab", |token, _| {
            found.push(token);
            false
        });
        found.sort_unstable();
        assert_eq!(found, [0, 2, 4, 5, 6]);
    }
}
