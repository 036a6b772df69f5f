//! A step's tables as the words that tables.wgsl reads: where each starts, and then the tables.

use std::sync::Arc;

use bytemuck::cast_slice;

use crate::backend::gpu::tables::StepTables;
use crate::backend::program::Rope;

pub fn words(step: &StepTables, ropes: &[Arc<Rope>]) -> Vec<u32> {
    let cos_sin: Vec<_> = ropes.iter().map(|rope| cos_sin(step, rope)).collect();
    let mut tables: Vec<&[u32]> = vec![
        cast_slice(&step.tokens),
        cast_slice(&step.spans),
        cast_slice(&step.stretches),
        cast_slice(&step.pages),
        &step.reads,
    ];
    tables.extend(cos_sin.iter().map(|cos_sin| cast_slice::<_, u32>(cos_sin)));
    let mut words = vec![0; tables.len()];
    for (index, table) in tables.into_iter().enumerate() {
        words[index] = words.len() as u32;
        words.extend(table);
    }
    words
}

/// Each token's cosines and sines. WGSL's own are only accurate within ±π.
fn cos_sin(step: &StepTables, rope: &Rope) -> Vec<[f32; 2]> {
    let angles = (step.tokens.iter()).flat_map(|token| {
        rope.frequencies_for(token.long_rope == 1)
            .iter()
            .map(|frequency| token.position as f32 * frequency)
    });
    angles
        .map(|angle| [angle.cos() * rope.magnitude, angle.sin() * rope.magnitude])
        .collect()
}
