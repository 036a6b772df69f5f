//! The frequencies of rotary position embeddings.

use std::f32::consts::TAU;

use crate::backend::program::Rope;
use crate::weights::{RopeScaling, Rotation};

pub fn table(rotation: &Rotation, context: usize) -> Rope {
    let dimensions = rotation.dimensions as f32;
    let frequency = |pair: usize| {
        let plain = rotation.base.powf(2.0 * pair as f32 / dimensions).recip();
        // Keeps the share `kept` of the plain frequency, and slows the rest.
        let blend = |kept: f32, factor: f32| {
            let kept = kept.clamp(0.0, 1.0);
            plain * (kept + (1.0 - kept) / factor)
        };
        match rotation.scaling {
            RopeScaling::None => plain,
            RopeScaling::Linear { factor } => plain / factor,
            RopeScaling::Divisors(ref divisors) => plain / divisors[pair],
            RopeScaling::LongRope {
                original, ref long, ..
            } if context > original => plain / long[pair],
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
    Rope {
        frequencies: (0..rotation.dimensions / 2).map(frequency).collect(),
        interleaved: rotation.interleaved,
        magnitude: rotation.magnitude,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn long_factors_apply_only_past_the_original_context() {
        let scaling = RopeScaling::LongRope {
            original: 64,
            short: vec![1.0, 2.0],
            long: vec![4.0, 8.0],
        };
        let rotation = Rotation {
            scaling,
            ..Rotation::plain(16.0, 4)
        };
        assert_eq!(table(&rotation, 64).frequencies, [1.0, 0.125]);
        assert_eq!(table(&rotation, 65).frequencies, [0.25, 0.03125]);
    }
}
