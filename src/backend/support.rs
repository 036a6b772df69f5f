//! The features that each back end has. Dispatch and the back ends themselves go by this alone.

use super::program::Feature::{self, *};
use crate::error::{ErrorKind, Result};

pub struct Support {
    /// How a refusal begins.
    lacks: &'static str,
    has: fn(Feature) -> bool,
}

pub const CPU: Support = Support {
    lacks: "the CPU kernels lack",
    has: |feature| {
        matches!(
            feature,
            SoftCap
                | NormsAcrossHeads
                | LayerNorm
                | UngatedFeedForward
                | LogitBias
                | GatedAttention
                | DeltaNet
                | SharedExpert
        )
    },
};

/// `cuda` and `wgpu`.
pub const GPU: Support = Support {
    lacks: "the GPU kernels lack",
    has: |feature| matches!(feature, GatedAttention | DeltaNet | SharedExpert),
};

pub const CANDLE_INTERPRETER: Support = Support {
    lacks: "candle lacks",
    has: |feature| matches!(feature, OddHeadSize(_)),
};

impl Support {
    /// Why it cannot run `model`, which uses `features`, if it cannot.
    pub fn obstacle(&self, model: &str, features: &[Feature]) -> Option<String> {
        let lacking = features.iter().filter(|feature| !(self.has)(**feature));
        let mut names = Vec::new();
        for feature in lacking {
            names.push(match feature {
                OddHeadSize(size) => {
                    return Some(format!(
                        "the model's heads have size {size}, and the native engine needs a \
                         multiple of 16 up to 256"
                    ));
                }
                SoftCap => "soft-capping",
                NormsAcrossHeads => "query and key norms across heads",
                LayerNorm => "LayerNorm",
                UngatedFeedForward => "a feed-forward without a gate",
                LogitBias => "a bias on the logits",
                GatedAttention => "gated attention",
                DeltaNet => "delta nets",
                SharedExpert => "a shared expert",
            });
        }
        (!names.is_empty())
            .then(|| format!("{} what {model} needs: {}", self.lacks, names.join(", ")))
    }

    pub fn check(&self, features: &[Feature]) -> Result<()> {
        let obstacle = self.obstacle("the model", features);
        obstacle.map_or(Ok(()), |it| Err(ErrorKind::NotImplemented.because(it)))
    }
}
