//! The settings of rotary position embeddings.

use super::bounds::{divides, positive, refuse, within};
use crate::error::Result;

#[derive(Clone, Debug, PartialEq)]
pub struct Rotation {
    pub base: f32,
    /// The leading dimensions of a head that rotate.
    pub dimensions: usize,
    /// Whether neighbours rotate together, rather than the two halves.
    pub interleaved: bool,
    pub scaling: RopeScaling,
    /// Multiplies both cosine and sine.
    pub magnitude: f32,
}

/// `original` is the context length that the model was first trained on.
#[derive(Clone, Debug, PartialEq)]
pub enum RopeScaling {
    None,
    Linear {
        factor: f32,
    },
    /// One for each frequency.
    Divisors(Vec<f32>),
    Llama3 {
        factor: f32,
        original: usize,
        low: f32,
        high: f32,
    },
    /// Pairs that turn more than `fast` times in the original context are left alone, and those
    /// that turn fewer than `slow` times are divided by `factor`.
    Yarn {
        factor: f32,
        original: usize,
        fast: f32,
        slow: f32,
    },
    /// Divisors for contexts up to and past the original one.
    LongRope {
        original: usize,
        short: Vec<f32>,
        long: Vec<f32>,
    },
}

impl Rotation {
    pub fn plain(base: f32, dimensions: usize) -> Self {
        Self {
            base,
            dimensions,
            interleaved: false,
            scaling: RopeScaling::None,
            magnitude: 1.0,
        }
    }

    pub(super) fn yarn_magnitude(factor: f32) -> f32 {
        1.0 + 0.1 * factor.max(1.0).ln()
    }

    pub(super) fn check(&self, head_size: usize) -> Result<()> {
        within(
            "the number of rotated dimensions",
            self.dimensions,
            head_size,
        )?;
        divides("a pair", 2, "the rotated dimensions", self.dimensions)?;
        let mut numbers = vec![self.base, self.magnitude];
        let mut lists = vec![];
        match &self.scaling {
            RopeScaling::None => {}
            &RopeScaling::Linear { factor } => numbers.push(factor),
            &RopeScaling::Llama3 {
                factor,
                original,
                low,
                high,
            } => numbers.extend([factor, original as f32, low, high - low]),
            &RopeScaling::Yarn {
                factor,
                original,
                fast,
                slow,
            } => numbers.extend([factor, original as f32, fast, slow]),
            RopeScaling::Divisors(divisors) => lists.push(divisors),
            RopeScaling::LongRope { short, long, .. } => lists.extend([short, long]),
        }
        for list in lists {
            if list.len() * 2 != self.dimensions {
                return refuse(format!(
                    "the model has {} RoPE factors, expected {}",
                    list.len(),
                    self.dimensions / 2
                ));
            }
            numbers.extend(list);
        }
        numbers
            .into_iter()
            .try_for_each(|number| positive("a RoPE setting", number))
    }
}
