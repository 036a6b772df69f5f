//! Token bytes to text, as they come.

use encoding_rs::{Decoder, UTF_8};

/// Holds back the bytes of a character until it is whole. The pieces, joined, equal
/// `String::from_utf8_lossy` of all the bytes.
pub struct StreamDecoder(Decoder);

impl Default for StreamDecoder {
    fn default() -> Self {
        Self(UTF_8.new_decoder_without_bom_handling())
    }
}

impl StreamDecoder {
    /// The text that `bytes` complete.
    pub fn push(&mut self, bytes: &[u8]) -> String {
        self.decode(bytes, false)
    }

    pub fn is_holding(&self) -> bool {
        // The decoder answers this only between characters.
        self.0.latin1_byte_compatible_up_to(&[]).is_none()
    }

    /// U+FFFD if the bytes ended inside a character.
    pub fn finish(&mut self) -> String {
        std::mem::take(self).decode(&[], true)
    }

    fn decode(&mut self, bytes: &[u8], is_last: bool) -> String {
        let room = self.0.max_utf8_buffer_length(bytes.len());
        let mut text = String::with_capacity(room.expect("a token is short"));
        // With that much room, it reads every byte.
        let _ = self.0.decode_to_string(bytes, &mut text, is_last);
        text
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
        assert!(!decoder.is_holding());
        assert!(decoder.push(&[0xf0]).is_empty() && decoder.is_holding());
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
