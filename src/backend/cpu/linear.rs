//! Projections.

use std::ops::Range;

use super::Machine;
use super::disjoint::Disjoint;
use super::kernels::rows::Scatter;
use super::kernels::{Kernels, Sums};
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
    /// Nothing else may use these columns of the target meanwhile.
    pub unsafe fn write(
        &self,
        kernels: &dyn Kernels,
        output: Disjoint<f32>,
        columns: Range<usize>,
        sums: &mut [Sums],
    ) {
        if let Some(bias) = self.bias {
            add_to_each(sums, &bias[columns.clone()]);
        }
        let span = (sums.len() - 1) * self.stride + columns.len();
        let to = Scatter {
            first: output.pointer(self.first + columns.start, span),
            stride: self.stride,
            width: columns.len(),
            accumulate: self.accumulate,
        };
        // SAFETY: `pointer` has checked the bounds; the caller vouches for sole use.
        unsafe { kernels.scatter(sums, to) };
    }
}

pub fn add_to_each(sums: &mut [Sums], bias: &[f32]) {
    sums.iter_mut().for_each(|Sums(sums)| add(sums, bias));
}

pub fn add(total: &mut [f32], part: &[f32]) {
    total
        .iter_mut()
        .zip(part)
        .for_each(|(total, part)| *total += part);
}

pub fn factors<'a>(demands: &[Demand<'a>], inputs: Vec<Packed<'a>>) -> Vec<Factor<'a>> {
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
    let kernels = machine.kernels.clone();
    multiply(machine, factors, activation, |product, unit, sums| {
        let columns = factors[product * per_product].matrix.unit_rows(unit);
        // SAFETY: targets do not overlap, and each unit is finished once.
        unsafe { targets[product].write(&*kernels, output, columns, sums) };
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

/// Multiplies these rows of `input` by one matrix, and adds `bias`, into the rows of `output`.
pub fn project_one(
    machine: &mut Machine,
    input: Input,
    matrix: &Matrix,
    bias: Option<&[f32]>,
    rows: &[usize],
    output: &mut [f32],
) {
    let (demand, mut target) = (Demand { matrix, rows }, Target::plain(0, matrix));
    target.bias = bias;
    project(machine, input, &[demand], None, &[target], output);
}

/// Multiplies an input that is packed already.
pub fn project_packed(machine: &mut Machine, factor: Factor, target: Target, output: &mut [f32]) {
    multiply_into(machine, &[factor], None, &[target], output);
}
