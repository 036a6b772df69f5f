//! What the input says for a value.

use std::collections::BTreeSet;
use std::sync::{Arc, LazyLock, OnceLock};

use regex::Regex;

/// A larger number in the input is no count of items.
const MAX_COUNT: usize = 1000;
/// How near to a thing its count stands.
const COUNT_BYTES: usize = 20;
/// Words that begin with this many of the same letters are taken for forms of one word.
const STEM_LETTERS: usize = 4;

pub const UNITS: [&str; 21] = [
    "zero",
    "one",
    "two",
    "three",
    "four",
    "five",
    "six",
    "seven",
    "eight",
    "nine",
    "ten",
    "eleven",
    "twelve",
    "thirteen",
    "fourteen",
    "fifteen",
    "sixteen",
    "seventeen",
    "eighteen",
    "nineteen",
    "twenty",
];
const OTHER_NUMBERS: [(&str, usize); 13] = [
    ("twice", 2),
    ("couple", 2),
    ("dozen", 12),
    ("noon", 12),
    ("thirty", 30),
    ("forty", 40),
    ("fifty", 50),
    ("sixty", 60),
    ("seventy", 70),
    ("eighty", 80),
    ("ninety", 90),
    ("hundred", 100),
    ("thousand", 1000),
];

/// A count just before or just after something: `3 x tea`, `tea x3`, `tea three times`.
static COUNTS: LazyLock<[Regex; 3]> = LazyLock::new(|| {
    [
        r"([0-9]+|[a-z]+) ?[x×*]? $",
        r#"^[a-z"']{0,2} ?[x×*] ?([0-9]+)"#,
        r#"^[a-z"']{0,2},? (?:([0-9]+|[a-z]+) times|(twice))"#,
    ]
    .map(|source| Regex::new(source).expect("it is a literal"))
});

/// The number that a lower-case word stands for.
pub fn number(word: &str) -> Option<usize> {
    let named = OTHER_NUMBERS.iter().find(|(name, _)| *name == word);
    let unit = UNITS.iter().position(|name| *name == word);
    unit.or(named.map(|&(_, number)| number))
        .or(word.parse().ok())
}

fn count(word: &str) -> Option<usize> {
    number(word).filter(|&count| count <= MAX_COUNT)
}

/// Runs of letters and runs of digits.
fn words(text: &str) -> impl Iterator<Item = &str> {
    static WORD: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"[0-9]+|[[:alpha:][^\x00-\x7F]]+").expect("it is a literal"));
    WORD.find_iter(text).map(|word| word.as_str())
}

/// What two forms of a word or a number have in common. Zeros at the ends come and go with units.
fn stem(word: &str) -> String {
    match number(word) {
        Some(number) => number.to_string().trim_end_matches('0').to_owned(),
        None => word.chars().take(STEM_LETTERS).collect(),
    }
}

pub fn stems(text: &str) -> BTreeSet<String> {
    words(&text.to_lowercase()).map(stem).collect()
}

/// Each part is worked out when an output first needs it.
pub struct Evidence {
    pub input: Arc<str>,
    lowercase: OnceLock<String>,
    stems: OnceLock<BTreeSet<String>>,
    parts: OnceLock<usize>,
    largest_count: OnceLock<usize>,
}

impl Evidence {
    pub fn new(input: Arc<str>) -> Self {
        Self {
            input,
            lowercase: OnceLock::new(),
            stems: OnceLock::new(),
            parts: OnceLock::new(),
            largest_count: OnceLock::new(),
        }
    }

    fn lowercase(&self) -> &str {
        self.lowercase.get_or_init(|| self.input.to_lowercase())
    }

    pub fn contains(&self, text: &str) -> bool {
        self.lowercase().contains(&text.to_lowercase())
    }

    /// How many times the input gives `text`, with a count beside it taken at its word.
    pub fn mentions(&self, text: &str) -> usize {
        let (input, text) = (self.lowercase(), text.to_lowercase());
        let times = |(at, _): (usize, _)| {
            let before = &input[input.floor_char_boundary(at.saturating_sub(COUNT_BYTES))..at];
            let after = &input[at + text.len()..];
            let counts = COUNTS.iter().zip([before, after, after]);
            let found = counts.filter_map(|(regex, text)| regex.captures(text));
            let words = found.filter_map(|found| found.get(1).or(found.get(2)));
            words
                .filter_map(|word| count(word.as_str()))
                .fold(1, usize::max)
        };
        input.match_indices(&text).map(times).sum()
    }

    /// Its lines, sentences and clauses, each of which could call for an item.
    pub fn parts(&self) -> usize {
        *self.parts.get_or_init(|| {
            let parts = (self.input).split(['\n', '.', ',', ';', '!', '?', '。', '、']);
            parts.filter(|part| !part.trim().is_empty()).count()
        })
    }

    /// The largest number in it that could be a count of items.
    pub fn largest_count(&self) -> usize {
        let counts = || words(self.lowercase()).filter_map(count);
        *(self.largest_count).get_or_init(|| counts().fold(0, usize::max))
    }

    /// Whether `text` could be the input's own in another form: half of it or more is words,
    /// numbers or initials that the input has.
    pub fn supports(&self, text: &str) -> bool {
        let input = self.lowercase();
        let stems = (self.stems).get_or_init(|| stems(input));
        let has = |word: &str| {
            let evening = number(word).and_then(|hour| hour.checked_sub(12).filter(|&it| it < 12));
            stems.contains(&stem(word))
                || evening.is_some_and(|hour| stems.contains(&stem(&hour.to_string())))
                // Other scripts inflect at both ends of a word, or have no spaces.
                || (!word.is_ascii() && input.contains(word.split_at(word.ceil_char_boundary(4)).0))
        };
        let lowercase = text.to_lowercase();
        let own = Vec::from_iter(words(&lowercase).filter(|word| !stem(word).is_empty()));
        let letters =
            |words: &mut dyn Iterator<Item = &&str>| words.map(|it| it.len()).sum::<usize>();
        let (found, all) = (
            letters(&mut own.iter().filter(|it| has(it))),
            letters(&mut own.iter()),
        );
        let initials = String::from_iter(own.iter().filter_map(|word| word.chars().next()));
        // A date or a time has parts that its text may leave out, such as the year.
        let is_numeric = own.len() > 1
            && own
                .iter()
                .all(|word| word.len() == 1 || number(word).is_some());
        let is_abbreviated =
            own.len() > 1 && words(&self.input).any(|word| word == initials.to_uppercase());
        match own.is_empty() {
            // A sign such as `$` may be a value, but JSON's own are what is left of an empty one.
            true => {
                !text.chars().all(|it| " ,:[]{}".contains(it)) && input.contains(lowercase.trim())
            }
            false => 2 * found >= all || (is_numeric && found > 0) || is_abbreviated,
        }
    }
}
