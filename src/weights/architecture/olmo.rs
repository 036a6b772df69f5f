//! OLMo 2.

use serde_json::json;

use super::llama::PLAIN;
use super::{Family, Layers, QueryKeyNorms};
use crate::error::Result;
use crate::weights::gguf::Keys;
use crate::weights::{Header, Rotation};

pub const OLMO2: Family = Family {
    name: "olmo2",
    model_types: &["olmo2"],
    layers: Layers::FullEvery(4),
    query_key_norms: Some(QueryKeyNorms::AcrossHeads),
    input_norms: false,
    output_norms: true,
    config_defaults: || json!({"rms_norm_eps": 1e-5}),
    amend_gguf: amend_olmo2,
    ..PLAIN
};

/// OLMo 3's files bear this name too. They alone have windows, in which RoPE is not scaled.
fn amend_olmo2(_: &Keys, header: &mut Header) -> Result<()> {
    let Rotation {
        base, dimensions, ..
    } = header.rotation;
    header.window_rotation = Some(Rotation::plain(base, dimensions));
    Ok(())
}
