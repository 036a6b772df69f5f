//! The frequencies of rotary position embeddings.

use std::f32::consts::TAU;

use crate::backend::program::{LongRope, Rope};
use crate::weights::{RopeScaling, Rotation};

pub fn table(rotation: &Rotation) -> Rope {
    let dimensions = rotation.dimensions as f32;
    let unscaled = |pair: usize| rotation.base.powf(2.0 * pair as f32 / dimensions).recip();
    let frequency = |pair: usize| {
        let plain = unscaled(pair);
        // Keeps the share `kept` of the plain frequency, and slows the rest.
        let blend = |kept: f32, factor: f32| {
            let kept = kept.clamp(0.0, 1.0);
            plain * (kept + (1.0 - kept) / factor)
        };
        match rotation.scaling {
            RopeScaling::None => plain,
            RopeScaling::Linear { factor } => plain / factor,
            RopeScaling::Divisors(ref divisors) => plain / divisors[pair],

            RopeScaling::LongRope { ref short, .. } => plain / short[pair],
            RopeScaling::Llama3 {
                factor,
                original,
                low,
                high,
            } => {
                let turns = original as f32 * plain / TAU;
                blend((turns - low) / (high - low), factor)
            }
            RopeScaling::Yarn {
                factor,
                original,
                fast,
                slow,
            } => {
                let pair_making = |turns: f32| {
                    dimensions * (original as f32 / (turns * TAU)).ln() / (2.0 * rotation.base.ln())
                };
                let first = pair_making(fast).floor().max(0.0);
                let last = pair_making(slow).ceil().min(dimensions - 1.0);
                blend(
                    1.0 - (pair as f32 - first) / (last - first).max(1e-3),
                    factor,
                )
            }
        }
    };
    let pairs = 0..rotation.dimensions / 2;
    let long = match &rotation.scaling {
        RopeScaling::LongRope { original, long, .. } => Some(LongRope {
            past: *original,
            frequencies: (pairs.clone().map(|pair| unscaled(pair) / long[pair])).collect(),
        }),
        _ => None,
    };
    Rope {
        frequencies: pairs.map(frequency).collect(),
        long,
        interleaved: rotation.interleaved,
        magnitude: rotation.magnitude,
    }
}
