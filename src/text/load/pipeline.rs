//! What the steps around the model in `tokenizer.json` amount to.

use serde_json::Value;

use crate::text::encoder::SpacePrefix;
use crate::text::vocabulary::{SPACE_SIGN, Spelling};
use crate::text::words::{DIGIT_RUNS, EACH_DIGIT, GPT2, Splitter};

#[derive(Default)]
pub struct Pipeline {
    pub nfc: bool,
    pub prefix: SpacePrefix,
    pub splitters: Vec<Splitter>,
    /// Set by the step that respells the text for the model.
    pub spelling: Option<Spelling>,
    /// Whether a step is none of the above.
    pub unusual: bool,
}

impl Pipeline {
    pub fn new(normalizer: &Value, pre_tokenizer: &Value) -> Self {
        let mut pipeline = Self::default();
        let normalizers = steps(normalizer, "normalizers");
        for step in [normalizers, steps(pre_tokenizer, "pretokenizers")].concat() {
            pipeline.unusual |= pipeline.add(step).is_none();
        }
        pipeline
    }

    fn add(&mut self, step: &Value) -> Option<()> {
        let is_first_cut = self.splitters.is_empty() && self.prefix == SpacePrefix::Never;
        match step["type"].as_str()? {
            "NFC" => self.nfc = true,
            "Prepend" if step["prepend"] == SPACE_SIGN => self.prefix = SpacePrefix::Always,
            "Replace" if step["pattern"]["String"] == " " && step["content"] == SPACE_SIGN => {
                self.spelling = Some(Spelling::Pieces)
            }
            // Gemma's: no space is left to split at.
            "Split"
                if step["pattern"]["String"] == " "
                    && step["invert"] != true
                    && self.spelling.is_some() => {}
            "Split" if step["behavior"] == "Isolated" && self.spelling.is_none() => {
                self.cut(step["pattern"]["Regex"].as_str()?)?
            }
            "Digits" if self.spelling != Some(Spelling::ByteLevel) => {
                let individual = step["individual_digits"] == true;
                self.cut(if individual { EACH_DIGIT } else { DIGIT_RUNS })?;
            }
            "ByteLevel" => {
                if self.spelling.replace(Spelling::ByteLevel).is_some() {
                    return None;
                }
                if step["add_prefix_space"] == true {
                    self.prefix = is_first_cut.then_some(SpacePrefix::WhereMissing)?;
                }
                if step["use_regex"] != false {
                    self.cut(GPT2)?;
                }
            }
            "Metaspace" if step["replacement"] == SPACE_SIGN && is_first_cut => {
                self.spelling = Some(Spelling::Pieces);
                self.prefix = match step["prepend_scheme"].as_str() {
                    _ if step["add_prefix_space"] == false => SpacePrefix::Never,
                    Some("never") => SpacePrefix::Never,
                    Some("first") => SpacePrefix::WhereMissingAtStart,
                    _ => SpacePrefix::WhereMissing,
                };
                if step["split"] != false {
                    self.cut(" [^ ]*")?;
                }
            }
            _ => return None,
        }
        Some(())
    }

    fn cut(&mut self, pattern: &str) -> Option<()> {
        self.splitters.push(Splitter::new(pattern)?);
        Some(())
    }
}

/// Flattens `Sequence` steps, whose parts are under `key`.
pub fn steps<'a>(step: &'a Value, key: &str) -> Vec<&'a Value> {
    match step[key].as_array() {
        Some(parts) => parts.iter().flat_map(|part| steps(part, key)).collect(),
        None if step.is_null() => Vec::new(),
        None => vec![step],
    }
}

/// The token that the post-processor puts before the text.
pub fn leading_token(post_processor: &Value) -> Option<u32> {
    steps(post_processor, "processors")
        .into_iter()
        .find_map(|step| {
            let name = step["single"][0]["SpecialToken"]["id"].as_str()?;
            u32::try_from(step["special_tokens"][name]["ids"][0].as_u64()?).ok()
        })
}
