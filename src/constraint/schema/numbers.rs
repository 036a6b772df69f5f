//! Sets of numbers, and the regular languages that spell them.

use derivre::RegexAst as Ast;

use super::decimal::Decimal;
use super::node::Bound;
use crate::constraint::language::not;

/// Digits on each side of the point, unless a bound needs more. Enough for 64-bit integers, and
/// for the shortest spelling of a double.
const DIGITS: usize = 20;
/// Digits that survive a trip through a double.
const SAFE_DIGITS: usize = 15;
/// The automaton of a step has a state for each remainder at each digit.
const MAX_REMAINDERS: u64 = 4096;

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Numbers {
    pub no_integers: bool,
    pub no_fractions: bool,
    pub low: Option<Bound>,
    pub high: Option<Bound>,
    /// Each `multipleOf`, and whether the number must be a multiple of it or must not.
    pub steps: Vec<(Decimal, bool)>,
    pub except: Vec<Decimal>,
}

impl Numbers {
    pub fn raise(&mut self, low: Bound) {
        let tighter = |old: &Bound| (&low.limit, low.exclusive) > (&old.limit, old.exclusive);
        if self.low.as_ref().is_none_or(tighter) {
            self.low = Some(low);
        }
    }

    pub fn lower(&mut self, high: Bound) {
        let tighter = |old: &Bound| (&high.limit, old.exclusive) < (&old.limit, high.exclusive);
        if self.high.as_ref().is_none_or(tighter) {
            self.high = Some(high);
        }
    }

    pub fn can_take_step(&self, step: &Decimal) -> bool {
        let remainders = |step: &Decimal| match step.scaled() {
            Some((units, _)) if power_of_ten(units).is_some() => 1,
            Some((units, places)) if parts_of_one(units, places).is_some() => 1,
            // With more places, derivre's automaton requires a fraction's trailing zeros.
            Some((units, ..=1)) => units,
            _ => u64::MAX,
        };
        let steps = self.steps.iter().map(|(step, _)| step).chain([step]);
        steps.map(remainders).fold(1, u64::saturating_mul) <= MAX_REMAINDERS
    }

    /// Whether it surely has members.
    pub fn is_surely_nonempty(&self) -> bool {
        let apart = match (&self.low, &self.high) {
            (Some(low), Some(high)) => {
                let reached = |bound: &Bound| !bound.exclusive && bound.limit.is_whole();
                low.limit < high.limit && (reached(low) || reached(high))
            }
            _ => true,
        };
        apart && !self.no_integers && self.steps.is_empty() && self.except.is_empty()
    }

    /// False when unsure.
    pub fn has_no_multiple_of(&self, step: &Decimal) -> bool {
        let test = || {
            let (low, high) = self.low.as_ref().zip(self.high.as_ref())?;
            let numbers = [&low.limit, &high.limit, step];
            let places = numbers.iter().map(|n| n.spelled().1.len()).max()? as u32;
            let [from, to, step] = numbers.map(|number| {
                let (units, own_places) = number.scaled()?;
                let units = i128::from(units) * i128::from(10i64.checked_pow(places - own_places)?);
                Some(if number.negative { -units } else { units })
            });
            let last = to? - i128::from(high.exclusive);
            Some(last - last.rem_euclid(step?) < from? + i128::from(low.exclusive))
        };
        test() == Some(true)
    }

    pub fn language(&self) -> Ast {
        let bounds = || self.low.iter().chain(&self.high);
        let marks = bounds().map(|bound| &bound.limit).chain(&self.except);
        let (mut whole, mut fraction, mut longest) = (0, 0, 0);
        for (before, after) in marks.map(Decimal::spelled) {
            whole = whole.max(before.len() + 1);
            fraction = fraction.max(after.len() + 1);
            longest = longest.max(before.len() + after.len() + 1);
        }
        let integer = format!("(?:0|[1-9][0-9]{{0,{}}})", whole.max(DIGITS) - 1);
        let decimals = format!(r"(?:\.[0-9]{{1,{}}})?", fraction.max(DIGITS));
        if *self == Self::default() {
            let vast = format!("[1-9]{decimals}[eE][+-]?(?:[12][0-9]{{2}}|30[0-7])");
            let usual = format!("{integer}{decimals}(?:[eE][+-]?[0-9]{{1,2}})?");
            return Ast::Regex(format!("-?(?:{usual}|{vast})"));
        }
        let decimals = if self.no_fractions { "" } else { &decimals };
        let mut parts = vec![Ast::Regex(format!("-?{integer}{decimals}"))];
        if self.no_integers {
            parts.push(Ast::Regex(r"[^.]*\.0*[1-9].*".to_owned()));
        }
        // A reader that rounds to a double must not land on a number that is left out.
        let has_gaps = self.no_integers || !self.except.is_empty() || bounds().any(|b| b.exclusive);
        if has_gaps && !self.no_fractions {
            let length = longest.max(SAFE_DIGITS) + 1;
            parts.push(Ast::Regex(format!("-?[0-9.]{{1,{length}}}")));
        }
        parts.extend(self.low.iter().map(|low| above(low, ["", "-"])));
        parts.extend(self.high.iter().map(|high| {
            let limit = high.limit.negated();
            above(&Bound { limit, ..*high }, ["-", ""])
        }));
        if self.low.as_ref().is_some_and(|low| !low.limit.negative) {
            parts.push(Ast::Regex("[^-]*".to_owned()));
        }
        parts.extend(self.except.iter().map(|number| {
            let sign = match number {
                _ if number.is_zero() => "-?",
                _ if number.negative => "-",
                _ => "",
            };
            not(Ast::Regex(format!("{sign}{}", equal(number))))
        }));
        parts.extend(self.steps.iter().map(|(step, wanted)| match wanted {
            true => multiples(step),
            false => not(multiples(step)),
        }));
        let plain = Ast::And(parts);
        let scaled = self.scalings().into_iter().map(|(mantissas, exponent)| {
            let mantissa = Ast::And(vec![plain.clone(), Ast::Regex(mantissas.to_owned())]);
            Ast::Concat(vec![mantissa, Ast::Regex(format!("{exponent}[1-9][0-9]?"))])
        });
        Ast::Or(scaled.chain([plain.clone()]).collect())
    }

    /// The mantissas and exponent signs that keep a number in range: scaling toward an unbounded
    /// side, or toward zero if the range reaches it. So exponents add no new prefixes.
    fn scalings(&self) -> Vec<(&'static str, &'static str)> {
        let is_one_kind = self.no_integers || self.no_fractions;
        if is_one_kind || !self.steps.is_empty() || !self.except.is_empty() {
            return Vec::new();
        }
        let (low, high) = (self.low.as_ref(), self.high.as_ref());
        let (positive, negative) = ("[0-9.]*[1-9][0-9.]*", "-[0-9.]*[1-9][0-9.]*");
        let zero = Decimal::default();
        let scalings = [
            (high.is_none(), positive, "e"),
            (low.is_none(), negative, "e"),
            (low.is_none_or(|low| low.limit <= zero), positive, "e-"),
            (high.is_none_or(|high| high.limit >= zero), negative, "e-"),
        ];
        let scalings = scalings.into_iter().filter(|(holds, ..)| *holds);
        scalings
            .map(|(_, mantissas, exponent)| (mantissas, exponent))
            .collect()
    }
}

fn power_of_ten(units: u64) -> Option<u32> {
    Some(units.ilog10()).filter(|&zeros| 10u64.pow(zeros) == units)
}

/// How many steps make 1, if they are few and do so exactly.
fn parts_of_one(units: u64, places: u32) -> Option<u64> {
    let one = 10u64.checked_pow(places).filter(|one| one % units == 0)?;
    Some(one / units).filter(|&parts| parts <= 256)
}

fn multiples(step: &Decimal) -> Ast {
    let (units, places) = step.scaled().expect("longer steps are refused");
    let zeros = r"(?:\.0+)?";
    let regex = |text: String| Ast::Regex(text);
    match (power_of_ten(units), places) {
        (Some(tens), 0) => regex(format!("-?(?:0|[0-9]+0{{{tens}}}){zeros}")),
        (Some(0), _) => regex(format!(r"-?[0-9]+(?:\.[0-9]{{1,{places}}}0*)?")),
        _ if let Some(parts) = parts_of_one(units, places) => {
            let spell = |part| format!("{:01$}", part * units, places as usize);
            let fractions = (0..parts).map(|part| spell(part).trim_end_matches('0').to_owned());
            let fractions = Vec::from_iter(fractions).join("|");
            regex(format!(r"-?[0-9]+(?:\.(?:{fractions})0*)?"))
        }
        (_, 0) => Ast::Concat(vec![
            regex("-?".to_owned()),
            Ast::MultipleOf(units as u32, 0),
            regex(zeros.to_owned()),
        ]),
        _ => {
            let multiple = Ast::MultipleOf(units as u32, places);
            let pointed = Ast::And(vec![multiple.clone(), regex(r".*\..*".to_owned())]);
            let padded = Ast::Concat(vec![pointed, regex("0+".to_owned())]);
            let unsigned = Ast::Or(vec![multiple, padded]);
            Ast::Concat(vec![regex("-?".to_owned()), unsigned])
        }
    }
}

/// The numbers above a bound. With the two signs swapped, the negatives of those.
fn above(bound: &Bound, [plus, minus]: [&str; 2]) -> Ast {
    let signed = |sign: &str, magnitude: Ast| {
        let unsigned = Ast::And(vec![magnitude, Ast::Regex("[0-9.]+".to_owned())]);
        Ast::Concat(vec![Ast::Literal(sign.to_owned()), unsigned])
    };
    let greater = greater(&bound.limit);
    let at_least = Ast::Or(vec![greater.clone(), Ast::Regex(equal(&bound.limit))]);
    if bound.limit.negative || (bound.limit.is_zero() && !bound.exclusive) {
        let too_low = if bound.exclusive { at_least } else { greater };
        not(signed(minus, too_low))
    } else {
        signed(plus, if bound.exclusive { greater } else { at_least })
    }
}

/// The spellings of a number's magnitude.
fn equal(number: &Decimal) -> String {
    match number.spelled() {
        (whole, fraction) if fraction.is_empty() => format!(r"{whole}(?:\.0+)?"),
        (whole, fraction) => format!(r"{whole}\.{fraction}0*"),
    }
}

/// The magnitudes greater than a number's.
fn greater(number: &Decimal) -> Ast {
    let (whole, fraction) = number.spelled();
    // Either this digit is greater and anything follows, or it is equal and the rest is greater.
    let step = |digit: u8, anything: &str, rest: Ast| {
        let mut options = vec![Ast::Concat(vec![Ast::Byte(digit), rest])];
        if digit < b'9' {
            let next = char::from(digit + 1);
            options.push(Ast::Regex(format!("[{next}-9]{anything}")));
        }
        Ast::Or(options)
    };
    let past_the_end = Ast::Regex("0*[1-9][0-9]*".to_owned());
    let after = (fraction.bytes().rev()).fold(past_the_end, |rest, d| step(d, "[0-9]*", rest));
    let after = Ast::Concat(vec![Ast::Byte(b'.'), after]);
    let decimals = r"(?:\.[0-9]+)?";
    let as_long = (whole.bytes().rev().enumerate()).fold(after, |rest, (left, digit)| {
        step(digit, &format!("[0-9]{{{left}}}{decimals}"), rest)
    });
    let longer = Ast::Regex(format!("[0-9]{{{},}}{decimals}", whole.len() + 1));
    Ast::Or(vec![as_long, longer])
}
