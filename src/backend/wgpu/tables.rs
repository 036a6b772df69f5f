//! A step's tables as the words that tables.wgsl reads: where each starts, and then the tables.

use std::sync::Arc;

use bytemuck::cast_slice;

use crate::backend::gpu::plan::Plan;
use crate::backend::program::Rope;

pub fn words(plan: &Plan, ropes: &[Arc<Rope>]) -> Vec<u32> {
    let turns: Vec<_> = ropes.iter().map(|rope| turns(plan, rope)).collect();
    let mut tables: Vec<&[u32]> = vec![
        cast_slice(&plan.tokens),
        cast_slice(&plan.spans),
        cast_slice(&plan.stretches),
        cast_slice(&plan.pages),
        &plan.reads,
    ];
    tables.extend(turns.iter().map(|turns| cast_slice::<_, u32>(turns)));
    let mut words = vec![0; tables.len()];
    for (index, table) in tables.into_iter().enumerate() {
        words[index] = words.len() as u32;
        words.extend(table);
    }
    words
}

/// Each token's cosines and sines. WGSL promises nothing of its own beyond half a turn.
fn turns(plan: &Plan, rope: &Rope) -> Vec<[f32; 2]> {
    let angles = (plan.tokens.iter()).flat_map(|token| {
        rope.frequencies_for(token.long_rope == 1)
            .iter()
            .map(|frequency| token.position as f32 * frequency)
    });
    angles
        .map(|angle| [angle.cos() * rope.magnitude, angle.sin() * rope.magnitude])
        .collect()
}
