//! The syntax of ECMAScript regexes, in which `\d` and `\w` are ASCII.

use regex_syntax::hir::{Class, ClassUnicode, ClassUnicodeRange, Hir, HirKind};

use super::fold::fold;
use super::part::{After, Fault, Part};
use crate::constraint::language::range;
use crate::constraint::limits::{MAX_NESTING, MAX_PROPERTIES, MAX_REPEAT};

const MAX_PATTERN_BYTES: usize = 100_000;
/// The work on an intersection can double with each of them.
const MAX_LOOKAHEADS: usize = 10;
/// Validators disagree on whether a few characters are spaces, so those fit neither `\s` nor `\S`.
const SURE_SPACES: &str = r"[\s--\x85]";
const POSSIBLE_SPACES: &str = r"[\s\x1C-\x1F\x{FEFF}]";
const ASCII_WORD: &str = "[0-9A-Za-z_]";
const ANY_WORD: &str = r"[0-9A-Za-z_[^\x00-\x7F]]";

pub fn lookaheads(source: &str) -> usize {
    source.matches("(?=").chain(source.matches("(?!")).count()
}

pub fn parse(source: &str) -> Result<Part, Fault> {
    if source.len() > MAX_PATTERN_BYTES {
        return Err(Fault::Unsupported("more than 100000 bytes"));
    }
    if lookaheads(source) > MAX_LOOKAHEADS {
        return Err(Fault::Unsupported("more than 10 lookaheads"));
    }
    if source.matches(r"\p").chain(source.matches(r"\P")).count() > MAX_PROPERTIES {
        return Err(Fault::Unsupported("more than 2000 Unicode properties"));
    }
    let mut parser = Parser {
        rest: source,
        ignores_case: false,
    };
    let part = parser.either(0)?;
    match parser.rest {
        "" => fold(part),
        _ => Err(Fault::Malformed("a `)` closes nothing")),
    }
}

fn only(class: &ClassUnicode) -> Option<char> {
    match class.ranges() {
        [range] if range.start() == range.end() => Some(range.start()),
        _ => None,
    }
}

/// A class in the syntax of Rust's regexes.
fn named(syntax: &str, wanted: bool) -> Result<ClassUnicode, Fault> {
    let unknown = || Fault::Malformed("an unknown Unicode property");
    let mut class = match regex_syntax::parse(syntax).map(Hir::into_kind) {
        Ok(HirKind::Class(Class::Unicode(class))) => class,
        Ok(HirKind::Literal(text)) => {
            let only = String::from_utf8_lossy(&text.0).parse();
            only.map(|it| range(it, it)).map_err(|_| unknown())?
        }
        _ => return Err(unknown()),
    };
    if !wanted {
        class.negate();
    }
    Ok(class)
}

/// Validators disagree on whether letters past ASCII belong to words, so none may stand beside `\b`.
fn word_boundary() -> Result<Part, Fault> {
    let case = |characters, starts_word, next| After {
        characters,
        or_start: starts_word,
        then: Some(Part::Ahead {
            wanted: starts_word,
            part: Box::new(Part::Class(next)),
        }),
    };
    Ok(Part::Behind(vec![
        case(named(ANY_WORD, false)?, true, named(ASCII_WORD, true)?),
        case(named(ASCII_WORD, true)?, false, named(ANY_WORD, true)?),
    ]))
}

fn lookbehind(part: &Part, wanted: bool) -> Result<Part, Fault> {
    let longer = Fault::Unsupported("a lookbehind of more than one character");
    let mut characters = part.as_class().ok_or(longer)?;
    if !wanted {
        characters.negate();
    }
    Ok(Part::Behind(vec![After {
        characters,
        or_start: !wanted,
        then: None,
    }]))
}

struct Parser<'a> {
    rest: &'a str,
    ignores_case: bool,
}

impl<'a> Parser<'a> {
    fn eat(&mut self, prefix: &str) -> bool {
        let rest = self.rest.strip_prefix(prefix);
        self.rest = rest.unwrap_or(self.rest);
        rest.is_some()
    }

    fn next(&mut self) -> Result<char, Fault> {
        let mut characters = self.rest.chars();
        let next = characters.next();
        self.rest = characters.as_str();
        next.ok_or(Fault::Malformed("it ends inside a class or an escape"))
    }

    fn until(&mut self, end: char) -> Result<&'a str, Fault> {
        let split = self.rest.split_once(end);
        let (taken, rest) = split.ok_or(Fault::Malformed("a name is not closed"))?;
        self.rest = rest;
        Ok(taken)
    }

    fn either(&mut self, depth: usize) -> Result<Part, Fault> {
        if depth > MAX_NESTING {
            return Err(Fault::Unsupported("groups nested too deeply"));
        }
        let mut options = Vec::new();
        loop {
            let mut parts = Vec::new();
            while !self.rest.is_empty() && !self.rest.starts_with(['|', ')']) {
                let atom = self.atom(depth)?;
                parts.push(match self.quantifier()? {
                    Some((min, max)) => Part::Repeat(Box::new(atom), min, max),
                    None => atom,
                });
            }
            options.push(Part::Sequence(parts));
            if !self.eat("|") {
                return Ok(match options.len() {
                    1 => options.remove(0),
                    _ => Part::Either(options),
                });
            }
        }
    }

    fn quantifier(&mut self) -> Result<Option<(u32, u32)>, Fault> {
        let counted = || {
            let (counts, rest) = self.rest.strip_prefix('{')?.split_once('}')?;
            let (min, max) = counts.split_once(',').unwrap_or((counts, counts));
            let max = match max {
                "" => None,
                _ => Some(max.parse::<u64>().ok()?),
            };
            Some((min.parse::<u64>().ok()?, max, rest))
        };
        let (min, max, rest) = match self.rest.chars().next() {
            Some('*') => (0, None, &self.rest[1..]),
            Some('+') => (1, None, &self.rest[1..]),
            Some('?') => (0, Some(1), &self.rest[1..]),
            _ => match counted() {
                Some(counted) => counted,
                None => return Ok(None),
            },
        };
        self.rest = rest;
        // Laziness changes which match is found, not whether there is one.
        self.eat("?");
        match max.unwrap_or(min) {
            most if most < min => Err(Fault::Malformed("a repeat's counts are out of order")),
            most if most > MAX_REPEAT.into() => Err(Fault::Unsupported("a count past 1000000")),
            _ => Ok(Some((min as u32, max.map_or(u32::MAX, |max| max as u32)))),
        }
    }

    fn atom(&mut self, depth: usize) -> Result<Part, Fault> {
        Ok(match self.next()? {
            '^' => Part::Start,
            '$' => Part::End,
            '.' => Part::Class(named(r"[\n\r\x{2028}\x{2029}]", false)?),
            '[' => Part::Class(self.class()?),
            '(' => self.group(depth)?,
            '*' | '+' | '?' => return Err(Fault::Malformed("there is nothing to repeat")),
            '\\' if self.eat("B") => return Err(Fault::Unsupported(r"`\B`")),
            '\\' if self.eat("b") => word_boundary()?,
            '\\' => {
                let class = self.escape(false)?;
                Part::Class(self.in_any_case(class))
            }
            character => Part::Class(self.in_any_case(range(character, character))),
        })
    }

    /// Skips sets such as `\W`, which hold characters (the Kelvin sign) that fold to ASCII letters.
    fn in_any_case(&self, mut class: ClassUnicode) -> ClassUnicode {
        if self.ignores_case && class.ranges().len() == 1 {
            class.case_fold_simple();
        }
        class
    }

    fn group(&mut self, depth: usize) -> Result<Part, Fault> {
        let ignored_case = self.ignores_case;
        let look = ["?=", "?!", "?<=", "?<!"]
            .into_iter()
            .find(|it| self.eat(it));
        if look.is_none() && self.eat("?") {
            self.name_or_flag()?;
        }
        let part = self.either(depth + 1)?;
        if !self.eat(")") {
            return Err(Fault::Malformed("a `(` is not closed"));
        }
        self.ignores_case = ignored_case;
        match look {
            Some(look @ ("?<=" | "?<!")) => lookbehind(&part, look == "?<="),
            Some(look) => Ok(Part::Ahead {
                wanted: look == "?=",
                part: Box::new(part),
            }),
            None => Ok(part),
        }
    }

    fn name_or_flag(&mut self) -> Result<(), Fault> {
        if self.eat("<") {
            self.until('>')?;
        } else if self.eat("i:") {
            self.ignores_case = true;
        } else if !self.eat(":") {
            return Err(Fault::Unsupported(
                "an atomic group, or flags other than a leading `(?i)` or `(?s)`",
            ));
        }
        Ok(())
    }

    fn class(&mut self) -> Result<ClassUnicode, Fault> {
        let negated = self.eat("^");
        let mut class = ClassUnicode::empty();
        while !self.eat("]") {
            let mut member = self.member(negated)?;
            if !self.rest.starts_with("-]") && self.eat("-") {
                let end = self.member(negated)?;
                match (only(&member), only(&end)) {
                    (Some(first), Some(last)) if first <= last => member = range(first, last),
                    (Some(_), Some(_)) => return Err(Fault::Malformed("a range is out of order")),
                    _ => member.push(ClassUnicodeRange::new('-', '-')),
                }
                member.union(&end);
            }
            class.union(&self.in_any_case(member));
        }
        if negated {
            class.negate();
        }
        Ok(class)
    }

    fn member(&mut self, negated: bool) -> Result<ClassUnicode, Fault> {
        match self.next()? {
            '\\' => self.escape(negated),
            '[' if self.is_in_posix_class() => Err(Fault::Unsupported(
                "a class such as `[:alpha:]`, on which validators disagree; list its characters",
            )),
            character => Ok(range(character, character)),
        }
    }

    fn is_in_posix_class(&self) -> bool {
        let name = self.rest.strip_prefix(':').unwrap_or_default();
        let after = name.trim_start_matches(|c: char| c.is_ascii_lowercase());
        after.len() < name.len() && after.starts_with(":]")
    }

    fn escape(&mut self, negated: bool) -> Result<ClassUnicode, Fault> {
        let character = match self.next()? {
            letter @ ('d' | 'D') => return named("[0-9]", letter == 'd'),
            letter @ ('w' | 'W') => return named(ASCII_WORD, letter == 'w'),
            letter @ ('s' | 'S') => {
                let is_excluded = negated == (letter == 's');
                let spaces = match is_excluded {
                    true => POSSIBLE_SPACES,
                    false => SURE_SPACES,
                };
                return named(spaces, letter == 's');
            }
            letter @ ('p' | 'P') if self.eat("{") => {
                return named(&format!(r"\p{{{}}}", self.until('}')?), letter == 'p');
            }
            '1'..='9' | 'k' => return Err(Fault::Unsupported("a backreference")),
            '0' => '\0',
            'b' => '\x08',
            't' => '\t',
            'n' => '\n',
            'v' => '\x0B',
            'f' => '\x0C',
            'r' => '\r',
            'c' => char::from(self.next()? as u8 % 32),
            'x' => self.code_point(2)?,
            'u' => self.code_point(4)?,
            'a'..='z' | 'A'..='Z' => return Err(Fault::Malformed("an unknown escape")),
            character => character,
        };
        Ok(range(character, character))
    }

    fn code_point(&mut self, length: usize) -> Result<char, Fault> {
        let mut code = self.hexadecimal(length)?;
        if (0xD800..0xDC00).contains(&code) && self.eat("\\u") {
            code = 0x10000 + ((code & 0x3FF) << 10) + (self.hexadecimal(4)? & 0x3FF);
        }
        char::from_u32(code).ok_or(Fault::Unsupported("a lone surrogate or too large a code"))
    }

    fn hexadecimal(&mut self, length: usize) -> Result<u32, Fault> {
        let digits = if self.eat("{") {
            self.until('}')?.to_owned()
        } else {
            (0..length).map(|_| self.next()).collect::<Result<_, _>>()?
        };
        u32::from_str_radix(&digits, 16).map_err(|_| Fault::Malformed("a bad character code"))
    }
}
