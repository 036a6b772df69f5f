//! Tells a list that is caught in a loop from one whose repeats the input accounts for.

use std::ops::Range;

use serde_json::Value;

use super::evidence::Evidence;
use super::revision::{Cause, Made, Revision, Steer};
use super::trail::{Item, Step, Trail};
use crate::constraint::schema::{Level, Schema, Site};

/// How many surplus items in a row are a loop, where the input spells them and where it does not.
const LEAST_QUOTED_RUN: usize = 3;
const LEAST_INVENTED_RUN: usize = 4;
/// Numbers and options repeat by chance, so they must do so for longer, and in a fixed cycle.
const LEAST_CLOSED_RUN: usize = 24;
const MAX_PERIOD: usize = 6;
/// How often a list may go on with a new item after a loop.
const MAX_FRESH_STARTS: usize = 2;

/// What the input has to say of an item.
enum Support {
    /// It gives the item's text this many times.
    Quoted(usize),
    /// The item has free text, none of which it gives.
    Invented,
    /// The item has only numbers, booleans and options.
    Closed,
}

/// Whether the next item after the offset `after` stands in place of a loop.
fn is_fresh_start(made: &[Made], after: usize) -> bool {
    let is_it = |made: &Made| matches!(made.cause, Cause::Looped { end, .. } if end == after);
    made.iter().any(is_it)
}

/// How much of `text` stays whatever the lists that are open at `step` give back.
pub fn settled(text: &[u8], step: &Step, trail: &Trail, made: &[Made]) -> usize {
    let (text, levels) = (&text[..step.length], &step.scanner.levels);
    let lists = (levels.iter().enumerate()).filter(|(_, level)| level.opener == b'[');
    let mut held = lists.filter_map(|(depth, list)| {
        let items = trail.items_of(list.start, Some(step));
        let last = items.clone().next()?;
        let open = levels
            .get(depth + 1)
            .map_or(&[][..], |item| &text[item.start..]);
        let may_repeat = (items.clone()).any(|item| text[item.range.clone()].starts_with(open));
        let kept = items.clone().nth(last.surplus).or(items.last())?;
        (may_repeat || is_fresh_start(made, last.range.end)).then_some(kept.range.end)
    });
    held.next().unwrap_or(step.length)
}

/// The innermost open value, which is a list.
pub struct List<'a> {
    pub text: &'a [u8],
    pub level: &'a Level,
    pub parents: &'a [Level],
    pub made: &'a [Made],
    pub schema: &'a Schema,
    pub evidence: &'a Evidence,
}

impl List<'_> {
    fn spelling(&self, item: &Item) -> &[u8] {
        &self.text[item.range.clone()]
    }

    fn site(&self) -> Site<'_> {
        self.schema.site(self.text, self.parents)
    }

    /// The free strings of an item that have letters.
    fn texts(&self, item: &[u8]) -> Vec<String> {
        let mut texts = self.schema.free_scalars(item);
        texts.retain(|text| text.contains(char::is_alphabetic));
        texts
    }

    fn support(&self, item: &[u8]) -> Support {
        let mut texts = self.texts(item);
        texts.sort_by_key(|text| std::cmp::Reverse(text.len()));
        let mut mentions = texts.iter().map(|text| self.evidence.mentions(text));
        match mentions.find(|&times| times > 0) {
            Some(times) => Support::Quoted(times),
            None if texts.is_empty() => Support::Closed,
            None => Support::Invented,
        }
    }

    fn revision(&self, last_kept: &Item, fresh_start: Option<Steer>) -> Revision {
        let (list, end) = (self.level.start, last_kept.range.end);
        let closed = Steer::toward(&self.text[..end], b"]");
        Revision {
            cause: Cause::Looped { list, end },
            pointer: self.site().pointer,
            ways: fresh_start.into_iter().chain([closed]).collect(),
        }
    }

    /// Closes the list if an item that stands in place of a loop is no better than the loop.
    pub fn add_item(&self, trail: &mut Trail, range: Range<usize>) -> Option<Revision> {
        let (item, index) = (&self.text[range.clone()], self.level.children - 1);
        let earlier = || trail.items_of(self.level.start, None);
        let copies = earlier().filter(|it| self.spelling(it) == item).count();
        let is_surplus = copies > 0
            && index >= self.site().min_items()
            && match self.support(item) {
                Support::Quoted(times) => copies >= times,
                Support::Invented => index >= self.evidence.parts(),
                Support::Closed => {
                    index >= self.evidence.parts().max(self.evidence.largest_count())
                }
            };
        let last = earlier().next();
        let surplus = usize::from(is_surplus) * (1 + last.map_or(0, |last| last.surplus));
        let is_quoted = |item| matches!(self.support(item), Support::Quoted(_));
        let revision = last
            .filter(|last| is_fresh_start(self.made, last.range.end))
            .filter(|last| copies > 0 || (is_quoted(self.spelling(last)) && !is_quoted(item)))
            .map(|last| self.revision(last, None));
        trail.items.push(Item {
            list: self.level.start,
            range,
            surplus,
        });
        revision
    }

    /// The revision of a list that goes on after a loop.
    pub fn end_loop(&self, trail: &Trail) -> Option<Revision> {
        let items = trail.items_of(self.level.start, None);
        let surplus = items.clone().next()?.surplus;
        let items = Vec::from_iter(items.filter(|_| surplus >= LEAST_QUOTED_RUN));
        let cycle = |period| {
            let pairs = items.iter().zip(items.iter().skip(period));
            pairs
                .take_while(|(a, b)| self.spelling(a) == self.spelling(b))
                .count()
        };
        let (run, least) = match self.support(self.spelling(items.first()?)) {
            Support::Quoted(_) => (surplus, LEAST_QUOTED_RUN),
            Support::Invented => (surplus, LEAST_INVENTED_RUN),
            Support::Closed => ((1..=MAX_PERIOD).map(cycle).max()?, LEAST_CLOSED_RUN),
        };
        let run = Some(run.min(surplus).min(items.len() - 1)).filter(|&run| run >= least)?;
        let (last_kept, repeat) = (items[run], items[run - 1]);
        let is_own = |made: &&Made| matches!(made.cause, Cause::Looped { list, .. } if list == self.level.start);
        let may_go_on = self.made.iter().filter(is_own).count() < MAX_FRESH_STARTS;
        let texts = self.texts(self.spelling(repeat));
        let fresh_start = texts.first().filter(|_| may_go_on).and_then(|text| {
            let spelled = Value::from(&**text).to_string();
            let string = memchr::memmem::find(self.spelling(repeat), spelled.as_bytes())?;
            let string = repeat.range.start + string;
            let end = trail.first_token_end(&(string..string + spelled.len()));
            Some(Steer::away_from(&self.text[..end], last_kept.range.end))
        });
        Some(self.revision(last_kept, fresh_start))
    }
}
