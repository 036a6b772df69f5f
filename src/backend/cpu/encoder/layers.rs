//! Layer norms, projections and feed-forward layers. A norm is applied as its rows are packed for
//! the matmul, and an activation as the sums are packed for the next.

use std::cell::RefCell;
use std::sync::Arc;

use super::Encoder;
use crate::backend::cpu::disjoint::grown;
use crate::backend::cpu::kernels::{Kernels, Sums, even_groups};
use crate::backend::cpu::linear::{Target, add_to_each, project_packed};
use crate::backend::cpu::machine::{Machine, VALUES_PER_ITEM};
use crate::backend::cpu::matmul::{Factor, multiply_groups};
use crate::backend::cpu::matrix::Matrix;
use crate::backend::cpu::packed::{Demand, Packed};
use crate::backend::program::Norm;
use crate::weights::Weight;

thread_local! {
    static ROW: RefCell<Vec<f32>> = RefCell::default();
}

/// `x · Wᵀ + bias`.
pub struct Linear {
    matrix: Matrix,
    bias: Option<Arc<[f32]>>,
}

/// `down(expansion(norm(x)))`.
pub struct FeedForward {
    pub norm: Norm,
    pub expansion: Expansion,
    pub down: Linear,
}

pub enum Expansion {
    Relu(Linear),
    Gelu(Linear),
    /// `gelu(gate(x)) * up(x)`.
    GeGlu {
        gate: Linear,
        up: Linear,
    },
}

fn normalized<'a>(
    kernels: &dyn Kernels,
    norm: &Norm,
    row: &[f32],
    room: &'a mut Vec<f32>,
) -> &'a [f32] {
    let normed = grown(room, row.len());
    kernels.normalize(norm, row, normed);
    normed
}

impl Linear {
    /// `weight` holds floats.
    pub fn new(weight: &Weight, bias: Option<Arc<[f32]>>) -> Self {
        let matrix = Matrix::new(weight);
        Self { matrix, bias }
    }

    /// Room for this many rows of input.
    fn reserve<'a>(
        &self,
        kernels: &dyn Kernels,
        room: &'a mut Vec<f32>,
        rows: usize,
    ) -> Packed<'a> {
        let (matrix, rows) = (&self.matrix, &Vec::from_iter(0..rows));
        Packed::reserve(kernels, room, &[Demand { matrix, rows }])[0]
    }

    fn pack<'a>(
        &self,
        machine: &mut Machine,
        room: &'a mut Vec<f32>,
        input: &[f32],
        norm: Option<&Norm>,
    ) -> Packed<'a> {
        let (width, kernels) = (self.matrix.columns, &*machine.kernels);
        let packed = self.reserve(kernels, room, input.len() / width);
        let items = Vec::from_iter(even_groups(packed.tokens, VALUES_PER_ITEM.div_ceil(width)));
        machine.pool.run(items.len(), |item| {
            ROW.with_borrow_mut(|normed| {
                for token in items[item].clone() {
                    let row = &input[token * width..][..width];
                    let row = norm.map_or(row, |norm| normalized(kernels, norm, row, normed));
                    // SAFETY: each token belongs to one item.
                    unsafe { packed.put_row(kernels, token, row) };
                }
            });
        });
        packed
    }

    fn factor<'a>(&'a self, input: Packed<'a>) -> Factor<'a> {
        let matrix = &self.matrix;
        Factor { matrix, input }
    }

    fn multiply(
        &self,
        machine: &mut Machine,
        input: Packed,
        accumulate: bool,
        output: &mut Vec<f32>,
    ) {
        output.resize(input.tokens * self.matrix.rows, 0.0);
        let target = Target {
            bias: self.bias.as_deref(),
            accumulate,
            ..Target::plain(0, &self.matrix)
        };
        project_packed(machine, self.factor(input), target, output);
    }

    fn add_bias(&self, unit: usize, sums: &mut [Sums]) {
        if let Some(bias) = &self.bias {
            add_to_each(sums, &bias[self.matrix.unit_rows(unit)]);
        }
    }
}

impl Expansion {
    /// Makes one unit's activations of its sums.
    fn activate(&self, kernels: &dyn Kernels, unit: usize, gates: &mut [Sums], sums: &mut [Sums]) {
        let floats = bytemuck::cast_slice_mut::<Sums, f32>;
        match self {
            Self::Relu(up) => {
                up.add_bias(unit, sums);
                // Unlike `max`, this keeps a NaN.
                let relu = |sum: &mut f32| *sum = if *sum < 0.0 { 0.0 } else { *sum };
                floats(sums).iter_mut().for_each(relu);
            }
            Self::Gelu(up) => {
                up.add_bias(unit, sums);
                kernels.gelu(floats(sums));
            }
            Self::GeGlu { gate, up } => {
                gate.add_bias(unit, gates);
                up.add_bias(unit, sums);
                kernels.gelu(floats(gates));
                let pairs = floats(sums).iter_mut().zip(floats(gates));
                pairs.for_each(|(sum, gate)| *sum *= *gate);
            }
        }
    }
}

impl FeedForward {
    /// The input of `down`, packed in `room`.
    fn expand<'a>(
        &self,
        machine: &mut Machine,
        input: &[f32],
        room: &'a mut Vec<f32>,
    ) -> Packed<'a> {
        let linears = match &self.expansion {
            Expansion::Relu(up) | Expansion::Gelu(up) => vec![up],
            Expansion::GeGlu { gate, up } => vec![gate, up],
        };
        let (mut arena, kernels) = (std::mem::take(&mut machine.arena), machine.kernels.clone());
        let input = linears[0].pack(machine, &mut arena, input, Some(&self.norm));
        let factors = Vec::from_iter(linears.iter().map(|linear| linear.factor(input)));
        let inner = self.down.reserve(&*kernels, room, input.tokens);
        multiply_groups(machine, &factors, factors.len(), |_, unit, gates, sums| {
            self.expansion.activate(&*kernels, unit, gates, sums);
            // SAFETY: each unit is finished once, and is one block of `down`'s input.
            unsafe { inner.put_block(&*kernels, unit, sums) };
        });
        machine.arena = arena;
        inner
    }
}

impl Encoder {
    /// `values = norm(values)`.
    pub fn normalize(&mut self, norm: &Norm, values: &mut [f32]) {
        let kernels = self.machine.kernels.clone();
        self.machine.for_rows(values, norm.weight.len(), |_, row| {
            ROW.with_borrow_mut(|normed| {
                let normed = normalized(&*kernels, norm, row, normed);
                row.copy_from_slice(normed);
            });
        });
    }

    /// `output = linear(norm(input))`.
    pub fn project(
        &mut self,
        linear: &Linear,
        norm: Option<&Norm>,
        input: &[f32],
        output: &mut Vec<f32>,
    ) {
        let input = linear.pack(&mut self.machine, &mut self.inner, input, norm);
        linear.multiply(&mut self.machine, input, false, output);
    }

    /// `output += linear(input)`.
    pub fn add_projection(&mut self, linear: &Linear, input: &[f32], output: &mut Vec<f32>) {
        let input = linear.pack(&mut self.machine, &mut self.inner, input, None);
        linear.multiply(&mut self.machine, input, true, output);
    }

    /// `output = layer(input)`.
    pub fn feed_forward(&mut self, layer: &FeedForward, input: &[f32], output: &mut Vec<f32>) {
        let inner = layer.expand(&mut self.machine, input, &mut self.inner);
        layer.down.multiply(&mut self.machine, inner, false, output);
    }

    /// `values += layer(values)`.
    pub fn add_feed_forward(&mut self, layer: &FeedForward, values: &mut Vec<f32>) {
        let inner = layer.expand(&mut self.machine, values, &mut self.inner);
        layer.down.multiply(&mut self.machine, inner, true, values);
    }
}
