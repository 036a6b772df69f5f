//! JSON numbers, exactly.

use std::cmp::Ordering;
use std::fmt;

/// A schema's number with digits further than this from the point is too long to write out.
const MAX_EXPONENT: i64 = 400;

/// `digits × 10^exponent`. The digits have no zero at either end, so equal numbers are equal.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Decimal {
    pub negative: bool,
    digits: String,
    exponent: i64,
}

impl Decimal {
    pub fn new(number: &serde_json::Number) -> Self {
        let text = number.as_str();
        let (mantissa, power) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
        let power = power.parse::<f64>().map_or(0, |power| power as i32);
        let unsigned = mantissa.trim_start_matches('-');
        let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, ""));
        let all = format!("{whole}{fraction}");
        let leading = all.trim_end_matches('0');
        if leading.is_empty() {
            return Self::default();
        }
        Self {
            negative: mantissa.starts_with('-'),
            digits: leading.trim_start_matches('0').to_owned(),
            exponent: i64::from(power) + whole.len() as i64 - leading.len() as i64,
        }
    }

    pub fn identity(&self) -> String {
        let sign = if self.negative { "-" } else { "" };
        format!("{sign}{}e{}", self.digits, self.exponent)
    }

    pub fn is_zero(&self) -> bool {
        self.digits.is_empty()
    }

    pub fn is_whole(&self) -> bool {
        self.exponent >= 0
    }

    pub fn can_be_spelled(&self) -> bool {
        self.exponent >= -MAX_EXPONENT && self.point() <= MAX_EXPONENT
    }

    /// How many of the digits come before the decimal point.
    fn point(&self) -> i64 {
        self.digits.len() as i64 + self.exponent
    }

    pub fn negated(&self) -> Self {
        Self {
            negative: !self.negative && !self.is_zero(),
            ..self.clone()
        }
    }

    /// The digits before and after the decimal point.
    pub fn spelled(&self) -> (String, String) {
        let zeros = |count: i64| "0".repeat(count as usize);
        match self.point() {
            point if point <= 0 => ("0".to_owned(), zeros(-point) + &self.digits),
            _ if self.is_whole() => (self.digits.clone() + &zeros(self.exponent), String::new()),
            point => {
                let (whole, fraction) = self.digits.split_at(point as usize);
                (whole.to_owned(), fraction.to_owned())
            }
        }
    }

    /// The mantissa and the exponent that put the point after this many of the digits.
    pub fn with_point_at(&self, point: i64) -> (Self, i64) {
        let shift = self.point() - point;
        let mut mantissa = self.clone();
        mantissa.exponent -= shift;
        (mantissa, shift)
    }

    /// The magnitude as `units / 10^places`, if the units fit.
    pub fn scaled(&self) -> Option<(u64, u32)> {
        let (whole, fraction) = self.spelled();
        Some(((whole + &fraction).parse().ok()?, fraction.len() as u32))
    }

    /// `step` must have few enough digits for `scaled`.
    pub fn is_multiple_of(&self, step: &Self) -> bool {
        let divisor: u128 = step.digits.parse().unwrap_or(1);
        // The divisor fits in 64 bits, so more than 64 factors of ten change nothing.
        let tens = (self.exponent - step.exponent).min(64);
        let digits = self.digits.bytes().map(|digit| u128::from(digit - b'0'));
        let remainder = digits
            .chain((0..tens).map(|_| 0))
            .fold(0, |remainder, digit| (remainder * 10 + digit) % divisor);
        self.is_zero() || (tens >= 0 && remainder == 0)
    }
}

impl fmt::Display for Decimal {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let (whole, fraction) = self.spelled();
        let sign = if self.negative { "-" } else { "" };
        let point = if fraction.is_empty() { "" } else { "." };
        write!(formatter, "{sign}{whole}{point}{fraction}")
    }
}

impl Ord for Decimal {
    fn cmp(&self, other: &Self) -> Ordering {
        let size = |number: &Self| (!number.is_zero(), number.point());
        let magnitude = (size(self), &self.digits).cmp(&(size(other), &other.digits));
        match (self.negative, other.negative) {
            (true, true) => magnitude.reverse(),
            (false, false) => magnitude,
            (this, that) => that.cmp(&this),
        }
    }
}

impl PartialOrd for Decimal {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}
