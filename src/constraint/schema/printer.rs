//! Turns decoded JSON into printed JSON as it comes: tags go back to their places, and optional
//! keys that were given `null` are left out.

use std::sync::Arc;

use super::outline::{Branch, Object, Outline};
use super::scan::{Event, Scanner};
use super::shape::Goal;

pub struct Printer {
    outline: Arc<Outline>,
    scanner: Scanner,
    decoded: Vec<u8>,
    /// One for each of the scanner's levels.
    frames: Vec<Frame>,
    /// The comma and the key of a member whose value has not begun.
    pending: Vec<u8>,
}

#[derive(Default)]
struct Frame {
    goal: Option<Goal>,
    fate: Fate,
    /// The value of an object's tag, once it is known.
    tag: Option<String>,
    /// The tag's member, until its place comes.
    deferred: Vec<u8>,
    has_members: bool,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Fate {
    #[default]
    Printed,
    Deferred,
    Dropped,
}

impl Frame {
    fn branch<'a>(&self, object: &'a Object) -> &'a Branch {
        let tagged = self.tag.as_ref().and_then(|tag| object.tagged.get(tag));
        tagged.unwrap_or(&object.untagged)
    }

    fn print_member(&mut self, member: &[u8], printed: &mut Vec<u8>) {
        if !member.is_empty() && std::mem::replace(&mut self.has_members, true) {
            printed.extend(b", ");
        }
        printed.extend(member);
    }

    fn print_deferred(&mut self, printed: &mut Vec<u8>) {
        let member = std::mem::take(&mut self.deferred);
        self.print_member(&member, printed);
    }
}

impl Printer {
    pub(super) fn new(outline: Arc<Outline>) -> Self {
        Self {
            outline,
            scanner: Scanner::default(),
            decoded: Vec::new(),
            frames: Vec::new(),
            pending: Vec::new(),
        }
    }

    /// Takes decoded bytes, and returns the text that can be printed now.
    pub fn push(&mut self, bytes: &[u8]) -> Vec<u8> {
        let mut printed = Vec::new();
        for &byte in bytes {
            let offset = self.decoded.len();
            self.decoded.push(byte);
            if self.scanner.ends_word(byte) {
                self.close(offset);
            }
            let event = self.scanner.push(byte, offset);
            if event == Some(Event::Opened) {
                self.open(byte, &mut printed);
            }
            let innermost = self.scanner.levels.last();
            let is_in_object = innermost.is_some_and(|it| it.opener == b'{');
            match (&mut self.frames[..], event) {
                ([.., object], Some(Event::Closed(_))) if is_in_object => {
                    object.print_deferred(&mut printed);
                    printed.push(byte);
                }
                (_, None | Some(Event::Key)) if is_in_object => self.pending.push(byte),
                ([.., object, value], _) if value.fate == Fate::Deferred => {
                    object.deferred.push(byte)
                }
                ([.., value], _) if value.fate == Fate::Dropped => {}
                _ => printed.push(byte),
            }
            if let Some(Event::Closed(end)) = event {
                self.close(end);
            }
        }
        printed
    }

    pub fn is_holding(&self) -> bool {
        !self.pending.is_empty() || self.frames.iter().any(|frame| !frame.deferred.is_empty())
    }

    /// The comma and key still held back when an output stops early.
    pub fn finish(&mut self) -> Vec<u8> {
        std::mem::take(&mut self.pending)
    }

    fn open(&mut self, opener: u8, printed: &mut Vec<u8>) {
        let mut frame = Frame::default();
        let (outline, levels) = (&self.outline, &self.scanner.levels);
        match (self.frames.last_mut(), &levels[..]) {
            (Some(parent), [.., level, _]) if level.opener == b'{' => {
                let (key, pending) = (level.key(&self.decoded), std::mem::take(&mut self.pending));
                let member = pending.strip_prefix(b", ").unwrap_or(&pending);
                let object = parent.goal.and_then(|goal| outline.objects.get(&goal));
                let branch = object.map(|object| parent.branch(object));
                let child = branch.and_then(|branch| branch.members.get(&*key));
                frame.goal = child.map_or(branch.and_then(|it| it.others), |child| child.goal);
                if object.is_some_and(|object| object.tag.as_deref() == Some(&key)) {
                    (frame.fate, parent.deferred) = (Fate::Deferred, member.to_vec());
                } else if opener == b'n' && child.is_some_and(|child| child.drops_null) {
                    frame.fate = Fate::Dropped;
                } else {
                    if !child.is_some_and(|child| child.precedes_tag) {
                        parent.print_deferred(printed);
                    }
                    parent.print_member(member, printed);
                }
            }
            (Some(parent), [.., level, _]) => {
                let arrays = parent.goal.and_then(|goal| outline.arrays.get(&goal));
                let index = level.children - 1;
                frame.goal = arrays.map(|it| *it.prefix.get(index).unwrap_or(&it.rest));
            }
            _ => frame.goal = Some(outline.root),
        }
        self.frames.push(frame);
    }

    fn close(&mut self, end: usize) {
        let start = self.scanner.levels.last().map_or(0, |level| level.start);
        self.scanner.close();
        if let Some(closed) = self.frames.pop()
            && closed.fate == Fate::Deferred
            && let Some(object) = self.frames.last_mut()
        {
            object.tag = Some(String::from_utf8_lossy(&self.decoded[start..end]).into_owned());
        }
    }
}
