//! The first half of a feed-forward layer, which is activated unit by unit as its sums are made.

use super::Machine;
use super::disjoint::Disjoint;
use super::kernels::Sums;
use super::linear::{Target, add_to_each, factors};
use super::matmul::{Factor, multiply};
use super::matrix::Matrix;
use super::packed::{Demand, Input, Packed, pack};
use crate::backend::program::Glu;

pub struct Expansion {
    pub op: Glu,
    /// The gate, if there is one, and the up projection.
    matrices: Vec<Matrix>,
}

impl Expansion {
    pub fn new(op: &Glu) -> Self {
        Self {
            matrices: op.gate.iter().chain([&op.up]).map(Matrix::new).collect(),
            op: op.clone(),
        }
    }

    /// As a profile shows it.
    pub fn name(&self) -> &'static str {
        if self.op.gate.is_some() {
            "gate and up"
        } else {
            "up"
        }
    }

    /// Stores the activations of these rows as floats.
    pub fn store(&self, machine: &mut Machine, values: &[f32], rows: &[usize], output: &mut [f32]) {
        let (matrix, kernels) = (&self.matrices[0], machine.kernels.clone());
        let (target, output) = (Target::plain(0, matrix), Disjoint::new(output));
        self.run(machine, values, rows, |unit, sums| {
            // SAFETY: each unit is finished once.
            unsafe { target.write(&*kernels, output, matrix.unit_rows(unit), sums) };
        });
    }

    /// Packs the activations as `down`'s input while they are still in the cache. `down` must not
    /// be act-order.
    pub fn pack_for<'a>(
        &self,
        machine: &mut Machine,
        values: &[f32],
        rows: &[usize],
        down: &'a Matrix,
        room: &'a mut Vec<f32>,
    ) -> Factor<'a> {
        let kernels = machine.kernels.clone();
        let input = Packed::reserve(&*kernels, room, &[Demand { matrix: down, rows }])[0];
        self.run(machine, values, rows, |unit, sums| {
            // SAFETY: each unit is finished once, and is one block of `down`'s input.
            unsafe { input.put_block(&*kernels, unit, sums) };
        });
        Factor {
            matrix: down,
            input,
        }
    }

    fn run(
        &self,
        machine: &mut Machine,
        values: &[f32],
        rows: &[usize],
        finish: impl Fn(usize, &mut [Sums]) + Sync,
    ) {
        let (op, kernels) = (&self.op, machine.kernels.clone());
        let mut arena = std::mem::take(&mut machine.arena);
        let input = Input {
            values,
            norm: op.norm.as_ref(),
        };
        let demands = Vec::from_iter(self.matrices.iter().map(|matrix| Demand { matrix, rows }));
        let factors = factors(&demands, pack(machine, &mut arena, input, &demands));
        let gating = op.gate.is_some().then_some(op.activation);
        multiply(machine, &factors, gating, |_, unit, sums| {
            if gating.is_none() {
                if let Some(bias) = &op.bias {
                    add_to_each(sums, &bias[self.matrices[0].unit_rows(unit)]);
                }
                kernels.activate(op.activation, bytemuck::cast_slice_mut(sums));
            }
            finish(unit, sums);
        });
        machine.arena = arena;
    }
}
