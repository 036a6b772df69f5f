//! What a model asks of a back end beyond a plain transformer.

use crate::backend::program::Feature;
use crate::weights::{Mixer, ModelSpec, QueryKeyNorms};

pub fn features(spec: &ModelSpec) -> Vec<Feature> {
    let mut features = Vec::new();
    let mut add = |is_used: bool, feature| features.extend(is_used.then_some(feature));
    add(spec.logit_cap.is_some(), Feature::SoftCap);
    add(spec.form.layer_norms, Feature::LayerNorm);
    add(spec.form.logit_bias, Feature::LogitBias);
    for layer in &spec.layers {
        let head_sizes = match &layer.mixer {
            Mixer::Attention(attention) => {
                let across = attention.form.query_key_norms == Some(QueryKeyNorms::AcrossHeads);
                add(attention.cap.is_some(), Feature::SoftCap);
                add(across, Feature::NormsAcrossHeads);
                add(attention.form.gated, Feature::GatedAttention);
                [attention.head_size; 2]
            }
            Mixer::DeltaNet(sizes) => {
                add(true, Feature::DeltaNet);
                [sizes.key_size, sizes.value_size]
            }
        };
        for size in head_sizes {
            add(size % 16 != 0 || size > 256, Feature::OddHeadSize(size));
        }
        add(!layer.form.gated, Feature::UngatedFeedForward);
        let shared = layer.experts.and_then(|experts| experts.shared_width);
        add(shared.is_some(), Feature::SharedExpert);
    }
    features.sort();
    features.dedup();
    features
}
