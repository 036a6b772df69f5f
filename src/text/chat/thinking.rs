//! Whether a model thinks and between which tags, judged by what its template writes.
//!
//! The source alone does not tell: models that never think have templates that carry the thoughts
//! of earlier turns along, and some that always do have no opening tag in theirs.

use super::{Message, Role};
use crate::error::Result;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ThinkTags {
    pub open: &'static str,
    pub close: &'static str,
    /// Stands once on the inner side of each tag, and twice before the answer.
    pub padding: &'static str,
}

impl ThinkTags {
    pub const ALL: [Self; 2] = [
        Self {
            open: "<think>",
            close: "</think>",
            padding: "\n",
        },
        Self {
            open: "[THINK]",
            close: "[/THINK]",
            padding: "",
        },
    ];

    pub(super) fn is_left_open(self, prompt: &str) -> bool {
        prompt.trim_end().ends_with(self.open)
    }

    /// What ends a thought and leads to the answer.
    pub(super) fn ending(self) -> String {
        [self.padding, self.close, self.padding, self.padding].concat()
    }
}

impl Default for ThinkTags {
    fn default() -> Self {
        Self::ALL[0]
    }
}

#[derive(Clone, Copy)]
pub struct ThinkingMode {
    pub tags: ThinkTags,
    /// Whether the model starts a thought of its own, whatever `enable_thinking` says.
    pub has_no_switch: bool,
}

impl ThinkingMode {
    /// `render` takes turns and `enable_thinking`.
    pub fn detect(
        source: &str,
        render: impl Fn(&[Message], bool) -> Result<String>,
    ) -> Option<Self> {
        let is_named = |tags: &ThinkTags| source.contains(tags.open) || source.contains(tags.close);
        let mut named = ThinkTags::ALL.into_iter().filter(is_named);
        named.find_map(|tags| Self::with(tags, &render))
    }

    fn with(tags: ThinkTags, render: impl Fn(&[Message], bool) -> Result<String>) -> Option<Self> {
        const THOUGHT: &str = "Is this thought kept?";
        let mode = |has_no_switch| {
            Some(Self {
                tags,
                has_no_switch,
            })
        };
        let question = [Message::new(Role::User, "Hello")];
        let (Ok(off), Ok(on)) = (render(&question, false), render(&question, true)) else {
            // The real prompt will show what is wrong with the template.
            return mode(false);
        };
        if on.trim_end().ends_with(tags.close) {
            return None;
        }
        if on != off {
            return mode(false);
        }
        // Only templates of models that always think strip the thought from the latest turn too.
        let cuts_thoughts = || {
            let reply = [tags.open, THOUGHT, tags.close, "Hi there"].concat();
            let turns = [question[0].clone(), Message::new(Role::Assistant, reply)];
            render(&turns, true)
                .is_ok_and(|text| text.contains("Hi there") && !text.contains(THOUGHT))
        };
        mode(true).filter(|_| on.contains(tags.open) || cuts_thoughts())
    }
}
