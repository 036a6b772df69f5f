//! A step's tables as the words that tables.wgsl reads: where each starts, and then the tables.

use std::sync::Arc;

use bytemuck::cast_slice;

use crate::backend::gpu::tables::StepTables;
use crate::backend::program::Rope;

pub fn words(step_tables: &StepTables, ropes: &[Arc<Rope>]) -> Vec<u32> {
    let turns: Vec<_> = ropes.iter().map(|rope| turns(step_tables, rope)).collect();
    let mut tables: Vec<&[u32]> = vec![
        cast_slice(&step_tables.tokens),
        cast_slice(&step_tables.spans),
        cast_slice(&step_tables.stretches),
        cast_slice(&step_tables.pages),
        &step_tables.reads,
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
fn turns(step_tables: &StepTables, rope: &Rope) -> Vec<[f32; 2]> {
    let angles = (step_tables.tokens.iter()).flat_map(|token| {
        rope.frequencies_for(token.long_rope == 1)
            .iter()
            .map(|frequency| token.position as f32 * frequency)
    });
    angles
        .map(|angle| [angle.cos() * rope.magnitude, angle.sin() * rope.magnitude])
        .collect()
}
