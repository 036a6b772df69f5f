//! Settled tokens to the text of the thought and of the answer.

use super::output::Output;
use super::{Event, JobId, TokenEvent};
use crate::constraint::Printer;
use crate::text::{StopStrings, StreamDecoder};

pub struct Reply {
    job: JobId,
    stream: bool,
    printer: Option<Printer>,
    decoder: StreamDecoder,
    stops: StopStrings,
    /// Whether a first space is the tokenizer's, and no part of the answer.
    drops_space: bool,
    /// How many written tokens have been turned into text.
    pub tokens: usize,
    pub thought: String,
    pub answer: String,
    /// Whether a stop string ended the answer.
    pub stopped: bool,
    has_ended: bool,
    /// The last token's event, while text is held back that the end of the output would release.
    withheld: Option<Event>,
}

impl Reply {
    pub fn new(
        job: JobId,
        stream: bool,
        stops: &[String],
        continues: bool,
        output: &Output,
    ) -> Self {
        Self {
            job,
            stream,
            printer: output.constraint().and_then(|it| it.printer()),
            decoder: StreamDecoder::default(),
            stops: StopStrings::new(stops),
            drops_space: !continues
                && output.constraint().is_none()
                && output.tokenizer.adds_space_prefix(),
            tokens: 0,
            thought: String::new(),
            answer: String::new(),
            stopped: false,
            has_ended: false,
            withheld: None,
        }
    }

    /// Reads the newly settled tokens; with `ended`, all that are left.
    pub fn catch_up(&mut self, output: &mut Output, ended: bool, events: &mut Vec<Event>) {
        if self.has_ended {
            return;
        }
        self.has_ended = ended;
        let rest = if ended { output.rest() } else { Vec::new() };
        let tokens = if ended {
            output.written()
        } else {
            output.settled()
        };
        let answer_start = output.answer_start().unwrap_or(usize::MAX);
        while let (Some(&token), false) = (tokens.get(self.tokens), self.stopped) {
            events.extend(self.withheld.take());
            let thought = self.tokens < answer_start;
            let mut text = self.read(output.piece(self.tokens), thought);
            if self.tokens + 1 == answer_start {
                // A character that the thought left unfinished is no part of the answer.
                let rest = self.decoder.finish();
                self.thought += &rest;
                text += &rest;
            }
            self.withheld = self.stream.then_some(Event::Token(TokenEvent {
                request: self.job,
                index: self.tokens,
                token,
                text,
                thought,
            }));
            self.tokens += 1;
        }
        if ended && !self.stopped {
            let rest = self.printer.as_mut().map_or(rest.clone(), |printer| {
                [printer.push(&rest), printer.finish()].concat()
            });
            let rest = self.stops.finish() + &self.decoder.push(&rest) + &self.decoder.finish();
            self.text_of(self.tokens <= answer_start).push_str(&rest);
            if let Some(Event::Token(TokenEvent { text, .. })) = &mut self.withheld {
                text.push_str(&rest);
            }
        }
        let is_holding = self.decoder.is_holding()
            || self.stops.is_holding()
            || self.printer.as_ref().is_some_and(Printer::is_holding);
        if ended || self.stopped || !is_holding {
            events.extend(self.withheld.take());
        }
    }

    fn read(&mut self, mut bytes: &[u8], thought: bool) -> String {
        if !thought && std::mem::take(&mut self.drops_space) {
            bytes = bytes.strip_prefix(b" ").unwrap_or(bytes);
        }
        let mut text = match self.printer.as_mut().filter(|_| !thought) {
            Some(printer) => self.decoder.push(&printer.push(bytes)),
            None => self.decoder.push(bytes),
        };
        if !thought {
            let scanned = self.stops.push(&text);
            (text, self.stopped) = (scanned.text, scanned.stopped);
        }
        self.text_of(thought).push_str(&text);
        text
    }

    fn text_of(&mut self, thought: bool) -> &mut String {
        if thought {
            &mut self.thought
        } else {
            &mut self.answer
        }
    }
}
