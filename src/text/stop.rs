//! Stop strings, found across token boundaries.

/// Passes text on up to the stop string that is completed first, however the text is cut.
#[derive(Clone, Debug, Default)]
pub struct StopStrings {
    stops: Vec<String>,
    /// The end of the text so far that a stop string starts with.
    held: String,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Scanned {
    /// Text that is now known to lie before any stop string.
    pub text: String,
    pub stopped: bool,
}

impl StopStrings {
    /// An empty string stops nothing.
    pub fn new(stops: &[String]) -> Self {
        let stops = stops.iter().filter(|stop| !stop.is_empty());
        Self {
            stops: stops.cloned().collect(),
            held: String::new(),
        }
    }

    pub fn push(&mut self, piece: &str) -> Scanned {
        let mut text = std::mem::take(&mut self.held) + piece;
        let found = self.stops.iter().filter_map(|stop| {
            let start = text.find(stop)?;
            Some((start + stop.len(), start))
        });
        if let Some((_, start)) = found.min() {
            text.truncate(start);
            return Scanned {
                text,
                stopped: true,
            };
        }
        let could_stop = |&at: &usize| self.stops.iter().any(|stop| stop.starts_with(&text[at..]));
        if let Some(start) = text.char_indices().map(|(start, _)| start).find(could_stop) {
            self.held = text.split_off(start);
        }
        Scanned {
            text,
            stopped: false,
        }
    }

    pub fn is_holding(&self) -> bool {
        !self.held.is_empty()
    }

    /// What was held back when the output ended.
    pub fn finish(&mut self) -> String {
        std::mem::take(&mut self.held)
    }
}

#[cfg(test)]
mod tests {
    use rand::prelude::*;

    use super::*;

    #[test]
    fn only_the_start_of_a_stop_string_is_held_back() {
        let mut stops = StopStrings::new(&["END".into()]);
        assert_eq!(stops.push("an E").text, "an ");
        assert_eq!(stops.push("Nd EN").text, "ENd ");
        let last = stops.push("D more");
        assert!(last.stopped && last.text.is_empty());
    }

    #[test]
    fn the_result_does_not_depend_on_the_cuts() {
        let mut random = StdRng::seed_from_u64(2);
        for round in 0..2000 {
            let mut word = |length| -> String {
                (0..length)
                    .map(|_| ['a', 'b', 'é'][random.random_range(0..3)])
                    .collect()
            };
            let (stops, text) = ([word(4), word(2)], word(12));
            let mut prefixes = (0..=text.len()).filter_map(|end| text.get(..end));
            let expected =
                prefixes.find_map(|prefix| stops.iter().find_map(|stop| prefix.strip_suffix(stop)));

            let mut scanner = StopStrings::new(&stops);
            let mut passed = String::new();
            let characters: Vec<char> = text.chars().collect();
            let stopped = characters.chunks(1 + round % 5).any(|piece| {
                let scanned = scanner.push(&String::from_iter(piece));
                passed += &scanned.text;
                scanned.stopped
            });
            assert_eq!(stopped, expected.is_some());
            assert_eq!(passed + &scanner.finish(), expected.unwrap_or(&text));
        }
    }
}
