//! Projections and gated feed-forward layers.

use super::Machine;
use super::disjoint::Disjoint;
use super::isa::prefetch;
use super::kernels::{Sums, UNIT_ROWS};
use super::matmul::{Factor, multiply};
use super::matrix::Matrix;
use super::packed::{Demand, Input, Packed, pack};
use crate::backend::program::Activation;

/// Where a matrix's products go: row `token` starts at `first + token * stride`.
#[derive(Clone, Copy)]
pub struct Target<'a> {
    pub first: usize,
    pub stride: usize,
    pub bias: Option<&'a [f32]>,
    pub accumulate: bool,
}

impl Target<'_> {
    /// Rows of `matrix`'s own width, from `first` on.
    pub fn plain(first: usize, matrix: &Matrix) -> Self {
        Self {
            first,
            stride: matrix.rows,
            bias: None,
            accumulate: false,
        }
    }

    /// # Safety
    /// Nothing else may use this unit's columns of the target meanwhile.
    unsafe fn write(&self, output: Disjoint<f32>, matrix: &Matrix, unit: usize, sums: &[Sums]) {
        let columns = matrix.unit_rows(unit);
        for (token, &Sums(mut sums)) in sums.iter().enumerate() {
            // SAFETY: passed on from the caller.
            let output = unsafe {
                output.part(
                    self.first + token * self.stride + columns.start,
                    columns.len(),
                )
            };
            // The next tile's place, which is far from the cache when there are many tokens.
            for line in [4, 5] {
                prefetch::<2>(output.as_ptr().cast::<u8>().wrapping_add(64 * line));
            }
            if let Some(bias) = self.bias {
                add(&mut sums, &bias[columns.clone()]);
            }
            // A whole unit has a constant length, and so needs no loop or call.
            match (output.first_chunk_mut::<UNIT_ROWS>(), self.accumulate) {
                (Some(output), true) => add(output, &sums),
                (Some(output), false) => *output = sums,
                (None, true) => add(output, &sums),
                (None, false) => output.copy_from_slice(&sums[..columns.len()]),
            }
        }
    }
}

pub fn add(total: &mut [f32], part: &[f32]) {
    total
        .iter_mut()
        .zip(part)
        .for_each(|(total, part)| *total += part);
}

fn factors<'a>(demands: &[Demand<'a>], inputs: Vec<Packed<'a>>) -> Vec<Factor<'a>> {
    let factor = |(demand, input): (&Demand<'a>, _)| Factor {
        matrix: demand.matrix,
        input,
    };
    demands.iter().zip(inputs).map(factor).collect()
}

fn multiply_into(
    machine: &mut Machine,
    factors: &[Factor],
    activation: Option<Activation>,
    targets: &[Target],
    output: &mut [f32],
) {
    let (output, per_product) = (Disjoint::new(output), factors.len() / targets.len());
    multiply(machine, factors, activation, |product, unit, sums| {
        // SAFETY: targets do not overlap, and each unit is finished once.
        unsafe {
            targets[product].write(output, factors[product * per_product].matrix, unit, sums)
        };
    });
}

/// Multiplies `input` by each demand (or, with an activation, each pair of gate and up) into that
/// one's target. The targets must not overlap.
pub fn project(
    machine: &mut Machine,
    input: Input,
    demands: &[Demand],
    activation: Option<Activation>,
    targets: &[Target],
    output: &mut [f32],
) {
    let mut arena = std::mem::take(&mut machine.arena);
    let factors = factors(demands, pack(machine, &mut arena, input, demands));
    multiply_into(machine, &factors, activation, targets, output);
    machine.arena = arena;
}

/// Multiplies these rows of `input` by one matrix into the rows of `output`.
pub fn project_one(
    machine: &mut Machine,
    input: Input,
    matrix: &Matrix,
    rows: &[usize],
    output: &mut [f32],
) {
    project(
        machine,
        input,
        &[Demand { matrix, rows }],
        None,
        &[Target::plain(0, matrix)],
        output,
    );
}

/// Runs gate and up over these rows, and packs the result as `down`'s input while it is still in
/// the cache. `down` must take its columns in their own order.
pub fn gate_for<'a>(
    machine: &mut Machine,
    input: Input,
    [gate, up, down]: [&'a Matrix; 3],
    activation: Activation,
    rows: &[usize],
    room: &'a mut Vec<f32>,
) -> Factor<'a> {
    let mut arena = std::mem::take(&mut machine.arena);
    let demands = [gate, up].map(|matrix| Demand { matrix, rows });
    let factors = factors(&demands, pack(machine, &mut arena, input, &demands));
    let hidden = Packed::reserve(room, &[Demand { matrix: down, rows }])[0];
    let kernels = machine.kernels.clone();
    multiply(machine, &factors, Some(activation), |_, unit, sums| {
        // SAFETY: each unit is finished once, and is one block of `down`'s input.
        unsafe { hidden.put_block(&*kernels, unit, sums) };
    });
    machine.arena = arena;
    Factor {
        matrix: down,
        input: hidden,
    }
}

/// Multiplies an input that is packed already.
pub fn project_packed(machine: &mut Machine, factor: Factor, target: Target, output: &mut [f32]) {
    multiply_into(machine, &[factor], None, &[target], output);
}
