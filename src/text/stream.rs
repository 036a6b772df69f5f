//! Token bytes to text, as they come.

/// Holds back the bytes of a character until it is whole. The pieces, joined, equal
/// `String::from_utf8_lossy` of all the bytes.
#[derive(Clone, Debug, Default)]
pub struct StreamDecoder {
    pending: Vec<u8>,
}

impl StreamDecoder {
    /// The text that `bytes` complete.
    pub fn push(&mut self, bytes: &[u8]) -> String {
        self.pending.extend_from_slice(bytes);
        let tail = self
            .pending
            .utf8_chunks()
            .last()
            .map_or(&[][..], |chunk| chunk.invalid());
        let unfinished = str::from_utf8(tail).is_err_and(|error| error.error_len().is_none());
        let whole = self.pending.len() - if unfinished { tail.len() } else { 0 };
        let text = String::from_utf8_lossy(&self.pending[..whole]).into_owned();
        self.pending.drain(..whole);
        text
    }

    pub fn is_holding(&self) -> bool {
        !self.pending.is_empty()
    }

    /// U+FFFD if the bytes ended inside a character.
    pub fn finish(&mut self) -> String {
        String::from_utf8_lossy(&std::mem::take(&mut self.pending)).into_owned()
    }
}

#[cfg(test)]
mod tests {
    use rand::prelude::*;

    use super::*;

    #[test]
    fn a_character_comes_out_with_its_last_byte() {
        let mut decoder = StreamDecoder::default();
        let pieces: Vec<_> = "a🦙".bytes().map(|byte| decoder.push(&[byte])).collect();
        assert_eq!(pieces, ["a", "", "", "", "🦙"]);
    }

    #[test]
    fn pieces_join_to_the_lossy_whole() {
        let mut random = StdRng::seed_from_u64(1);
        let alphabet = "aé雪🦙".as_bytes();
        for _ in 0..2000 {
            let bytes: Vec<u8> = (0..10)
                .map(|_| *alphabet.choose(&mut random).unwrap())
                .collect();
            let mut decoder = StreamDecoder::default();
            let pieces = bytes.chunks(random.random_range(1..4));
            let text: String = pieces.map(|piece| decoder.push(piece)).collect();
            assert_eq!(text + &decoder.finish(), String::from_utf8_lossy(&bytes));
        }
    }
}
