//! Think, then answer: a free thought within a budget, in front of any other matcher.

use std::sync::Arc;

use super::vocabulary::Vocabulary;
use super::{Matcher, Proposal, Revisions, Task};
use crate::backend::Allowed;
use crate::error::Result;
use crate::text::ThinkTags;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Thinking {
    /// Whether the prompt already ends inside the opening tag.
    pub opened: bool,
    /// The same for every job of a model.
    pub tags: ThinkTags,
    /// The most tokens that the thought may take.
    pub budget: usize,
}

/// The thought in the text of the tokens before `Matcher::answer_start`, without its tags.
pub fn reasoning(thought: &str) -> &str {
    let mut all = ThinkTags::ALL.into_iter();
    // A thought may speak of another model's tags, but ends with its own.
    let closing = all.clone().max_by_key(|tags| thought.rfind(tags.close));
    let thought = (all.find_map(|tags| thought.strip_prefix(tags.open))).unwrap_or(thought);
    let closed = closing.and_then(|tags| thought.split_once(tags.close));
    closed.map_or(thought, |(inside, _)| inside).trim()
}

/// How a model with no thinking mode is made to begin.
const PLAIN_OPENING: &str = "Let's think step by step.\n";

/// The tokens around and inside a thought.
pub struct Tags {
    vocabulary: Arc<Vocabulary>,
    /// `None` where the end of the model's turn closes the thought.
    close: Option<&'static str>,
    opening: Vec<u32>,
    /// What ends a thought that has spent its budget.
    closing: Vec<u32>,
    /// What chat templates put between the thought and the answer.
    gap: Vec<u32>,
    inside: Option<Allowed>,
}

impl Tags {
    /// The model reasons in its reply. `follow_up` ends that turn, and asks for the answer.
    pub fn plain(vocabulary: Arc<Vocabulary>, follow_up: &[u32]) -> Self {
        Self {
            close: None,
            opening: vocabulary.split(PLAIN_OPENING.as_bytes(), |_| false),
            closing: follow_up[..1].to_vec(),
            gap: follow_up[1..].to_vec(),
            inside: vocabulary.any_text(),
            vocabulary,
        }
    }

    pub fn new(vocabulary: Arc<Vocabulary>, tags: ThinkTags) -> Self {
        let tokenizer = &vocabulary.tokenizer;
        let text = |text: &str| vocabulary.split(text.as_bytes(), |_| false);
        let tag = |tag| {
            tokenizer
                .token_id(tag)
                .map_or_else(|| text(tag), |token| vec![token])
        };
        let mut inside = toktrie::SimpleVob::alloc(vocabulary.size() as usize);
        let texts = (0..vocabulary.size()).filter(|&token| !vocabulary.text(token).is_empty());
        texts
            .chain(tag(tags.close))
            .for_each(|token| inside.allow_token(token));
        Self {
            close: Some(tags.close),
            opening: [tag(tags.open), text(tags.padding)].concat(),
            closing: [text(tags.padding), tag(tags.close)].concat(),
            gap: text(&tags.padding.repeat(2)),
            inside: vocabulary.allowed(inside, false),
            vocabulary,
        }
    }
}

pub struct Thinker {
    tags: Arc<Tags>,
    answer: Option<Box<dyn Matcher>>,
    /// The token counts at which the thought starts and at which its budget is spent.
    start: usize,
    limit: usize,
    tokens: Vec<u32>,
    /// The token count at which the closing tag was whole.
    closed: Option<usize>,
}

impl Thinker {
    pub fn new(
        tags: Arc<Tags>,
        opened: bool,
        budget: usize,
        answer: Option<Box<dyn Matcher>>,
    ) -> Self {
        let start = if opened { 0 } else { tags.opening.len() };
        Self {
            tags,
            answer,
            start,
            limit: start.saturating_add(budget),
            tokens: Vec::new(),
            closed: None,
        }
    }

    /// The tokens of a tag that must come next.
    fn tag(&self) -> &[u32] {
        let (tag, start) = match self.closed {
            Some(closed) => (&self.tags.gap[..], closed),
            None if self.tokens.len() >= self.limit => (&self.tags.closing[..], self.limit),
            None => (&self.tags.opening[..self.start], 0),
        };
        tag.get(self.tokens.len() - start..).unwrap_or_default()
    }

    fn answering(&mut self) -> Option<&mut Box<dyn Matcher>> {
        self.answer_start().and(self.answer.as_mut())
    }

    fn has_closed(&self) -> bool {
        let Some(close) = self.tags.close else {
            let ends = self.tags.vocabulary.tokenizer.end_tokens();
            return self.tokens.last().is_some_and(|it| ends.contains(it));
        };
        let recent = &self.tokens[self.tokens.len().saturating_sub(close.len())..];
        let bytes = |&token| self.tags.vocabulary.tokenizer.token_bytes(token);
        let text: Vec<u8> = recent.iter().flat_map(bytes).copied().collect();
        text.windows(close.len())
            .any(|window| window == close.as_bytes())
    }
}

impl Matcher for Thinker {
    fn allowed(&mut self) -> Result<Option<Allowed>> {
        if let Some(answer) = self.answering() {
            return answer.allowed();
        }
        Ok(match (self.tag().first(), self.closed) {
            (Some(&next), _) => Some(Allowed::Few(Arc::new([next]))),
            (None, Some(_)) => Some(Allowed::Below(self.tags.vocabulary.size())),
            (None, None) => self.tags.inside.clone(),
        })
    }

    fn forced(&mut self) -> Result<Vec<u32>> {
        match self.answering() {
            Some(answer) => answer.forced(),
            None => Ok(self.tag().to_vec()),
        }
    }

    fn consume(&mut self, token: u32) -> Result<()> {
        if let Some(answer) = self.answering() {
            answer.consume(token)?;
        }
        self.tokens.push(token);
        if self.closed.is_none() && self.has_closed() {
            self.closed = Some(self.tokens.len());
        }
        Ok(())
    }

    fn rollback(&mut self, tokens: usize) -> Result<()> {
        let answered = self
            .answer_start()
            .map_or(0, |start| self.tokens.len() - start);
        if let Some(answer) = self.answering() {
            answer.rollback(tokens.min(answered))?;
        }
        self.tokens.truncate(self.tokens.len() - tokens);
        self.closed = self.closed.filter(|&closed| closed <= self.tokens.len());
        Ok(())
    }

    fn is_complete(&mut self) -> bool {
        self.answering().is_some_and(|answer| answer.is_complete())
    }

    fn is_end(&mut self, _: u32) -> Option<bool> {
        self.answer_start().is_none().then_some(false)
    }

    fn set_task(&mut self, task: Task) {
        self.answer
            .iter_mut()
            .for_each(|answer| answer.set_task(task));
    }

    fn needs_review(&mut self) -> bool {
        self.answering().is_some_and(|answer| answer.needs_review())
    }

    fn review(&mut self, proposal: &Proposal) -> Result<Option<u32>> {
        self.answering()
            .map_or(Ok(Some(proposal.token)), |answer| answer.review(proposal))
    }

    fn piece(&self, index: usize) -> Option<&[u8]> {
        let follow_up = (self.closed.filter(|_| self.tags.close.is_none()))
            .map(|closed| closed - 1..closed + self.tags.gap.len());
        if follow_up.is_some_and(|it| it.contains(&index)) {
            return Some(&[]);
        }
        self.answer
            .as_ref()?
            .piece(index.checked_sub(self.answer_start()?)?)
    }

    fn rest(&mut self) -> Vec<u8> {
        self.answering().map_or(Vec::new(), |answer| answer.rest())
    }

    fn revisions(&self) -> Revisions {
        let of_answer = self.answer.as_ref().map(|answer| answer.revisions());
        Revisions {
            reasoning_cut: self.closed.unwrap_or(self.tokens.len()) > self.limit,
            ..of_answer.unwrap_or_default()
        }
    }

    fn retreat(&mut self) -> Result<Option<usize>> {
        let taken = self
            .answering()
            .map_or(Ok(None), |answer| answer.retreat())?;
        self.tokens.truncate(self.tokens.len() - taken.unwrap_or(0));
        Ok(taken)
    }

    fn unsettled(&self) -> usize {
        self.answer.as_ref().map_or(0, |answer| answer.unsettled())
    }

    fn answer_start(&self) -> Option<usize> {
        let start = self.closed? + self.tags.gap.len();
        (start <= self.tokens.len()).then_some(start)
    }
}
