//! A program's operations, prepared for this back end, and how each one runs.

use half::f16;

use super::cache::{self, LayerCache};
use super::delta_net::{self, Recurrence};
use super::disjoint::grown;
use super::expansion::Expansion;
use super::experts::{self, Mixture};
use super::linear::{self, Target};
use super::matrix::Matrix;
use super::packed::{Demand, Input};
use super::qkv::{self, Angles, Heads};
use super::slots::Slots;
use super::{Machine, Place, attention};
use crate::backend::Span;
use crate::backend::program::{
    AddNormed, Attention, Buffer, DeltaNet, Experts, Glu, Linear, Norm, Op,
};

pub enum Stage {
    /// With its name in a profile.
    Linear(Linear, Vec<Matrix>, &'static str),
    Glu(Expansion),
    /// A `Glu` and the `Linear` that alone reads its output, which is then never stored as floats.
    FeedForward(Expansion, Linear, Box<Matrix>),
    AddNormed(AddNormed),
    Attention {
        op: Attention,
        /// Where the layer starts in a page.
        offset: usize,
        /// Nothing later uses the rows that the step does not read.
        reads_only: bool,
    },
    DeltaNet(DeltaNet, Recurrence),
    Experts(Box<Experts>, Box<Mixture>),
    Narrow(Vec<Buffer>),
}

/// The values in a page and in a state, over the layers prepared so far.
#[derive(Default)]
pub struct Footprint {
    pub page: usize,
    pub state: usize,
}

pub fn prepare(layer: &[Op], footprint: &mut Footprint) -> Vec<Stage> {
    let mut stages = Vec::new();
    let mut ops = layer.iter().peekable();
    while let Some(op) = ops.next() {
        stages.push(match (op, ops.peek()) {
            (Op::Linear(op), next) => {
                let name = match next {
                    Some(Op::Attention(_) | Op::DeltaNet(_)) => "input projection",
                    _ => "output projection",
                };
                let matrices = op.weights.iter().map(Matrix::new).collect();
                Stage::Linear(op.clone(), matrices, name)
            }
            (Op::Glu(glu), Some(Op::Linear(down))) if takes_packed(glu, down) => {
                ops.next();
                let matrix = Box::new(Matrix::new(&down.weights[0]));
                Stage::FeedForward(Expansion::new(glu), down.clone(), matrix)
            }
            (Op::Glu(op), _) => Stage::Glu(Expansion::new(op)),
            (Op::AddNormed(op), _) => Stage::AddNormed(op.clone()),
            (Op::Attention(op), next) => {
                let offset = footprint.page;
                footprint.page += cache::layer_length(op);
                Stage::Attention {
                    op: op.clone(),
                    offset,
                    reads_only: matches!(next, Some(Op::Narrow(_))),
                }
            }
            (Op::DeltaNet(op), _) => {
                let recurrence = Recurrence::new(op, footprint.state);
                footprint.state += delta_net::layer_length(op);
                Stage::DeltaNet(op.clone(), recurrence)
            }
            (Op::Experts(op), _) => {
                Stage::Experts(Box::new(op.clone()), Box::new(Mixture::new(op)))
            }
            (Op::Narrow(buffers), _) => Stage::Narrow(buffers.clone()),
        });
    }
    stages
}

fn takes_packed(glu: &Glu, down: &Linear) -> bool {
    let plain = matches!(&down.weights[..], [weight] if weight.column_order().is_none());
    plain && down.input == glu.output && down.norm.is_none()
}

/// Memory that lasts from step to step.
pub struct Workspace {
    pub widths: Vec<usize>,
    pub buffers: Vec<Vec<f32>>,
    pub pages: Slots<f16>,
    pub states: Slots<f32>,
    /// For values that do not outlive their stage.
    pub spare: Vec<f32>,
    pub experts: experts::Scratch,
}

/// One step on its way through the stages.
#[derive(Default)]
pub struct Pass<'a> {
    /// Each span with its first row.
    pub spans: Vec<(usize, &'a Span)>,
    pub places: Vec<Place<'a>>,
    /// `0..n`, for the `n` rows that the buffers hold.
    pub rows: Vec<usize>,
    /// The rows that the step reads.
    pub reads: Vec<usize>,
    pub angles: Vec<Angles>,
}

impl Stage {
    pub fn run(&self, machine: &mut Machine, layer: usize, pass: &mut Pass, space: &mut Workspace) {
        let written = match self {
            Self::Linear(op, ..) | Self::FeedForward(_, op, _) => op.output,
            Self::Glu(expansion) => expansion.op.output,
            Self::AddNormed(op) => op.output,
            Self::Attention { op, .. } => op.output,
            Self::DeltaNet(op, _) => op.output,
            Self::Experts(op, _) => op.output,
            Self::Narrow(buffers) => return narrow(buffers, pass, space),
        };
        let mut taken = std::mem::take(&mut space.buffers[written]);
        let (rows, width) = (&pass.rows[..], space.widths[written]);
        let output = grown(&mut taken, rows.len() * width);
        let buffer = |buffer: Buffer| &space.buffers[buffer][..rows.len() * space.widths[buffer]];
        let name = match self {
            Self::Linear(op, matrices, name) => {
                let input = Input {
                    values: buffer(op.input),
                    norm: op.norm.as_ref(),
                };
                let demands = Vec::from_iter(matrices.iter().map(|matrix| Demand { matrix, rows }));
                let targets = targets(op, matrices, width);
                linear::project(machine, input, &demands, None, &targets, output);
                *name
            }
            Self::Glu(expansion) => {
                expansion.store(machine, buffer(expansion.op.input), rows, output);
                expansion.name()
            }
            Self::FeedForward(expansion, down, matrix) => {
                // `down` may add to the buffer that the expansion reads.
                let values = if expansion.op.input == written {
                    &*output
                } else {
                    buffer(expansion.op.input)
                };
                let hidden = expansion.pack_for(machine, values, rows, matrix, &mut space.spare);
                machine.profiler.lap(Some(layer), expansion.name());
                let target = targets(down, std::slice::from_ref(matrix), width)[0];
                linear::project_packed(machine, hidden, target, output);
                "down"
            }
            Self::AddNormed(op) => {
                let normed = normalized(machine, &op.norm, buffer(op.input), &mut space.spare);
                linear::add(output, normed);
                "norm"
            }
            Self::Attention {
                op,
                offset,
                reads_only,
            } => {
                let known = pass
                    .angles
                    .iter()
                    .position(|angles| std::sync::Arc::ptr_eq(&angles.rope, &op.rope));
                let index = known.unwrap_or_else(|| {
                    pass.angles
                        .push(Angles::new(machine, &op.rope, &pass.places));
                    pass.angles.len() - 1
                });
                let heads = Heads {
                    op,
                    input: qkv::normed_across(machine, op, buffer(op.input), &mut space.spare),
                    places: &pass.places,
                    angles: &pass.angles[index],
                };
                let cache = LayerCache {
                    pages: &space.pages,
                    offset: *offset,
                    head_size: op.head_size,
                };
                heads.store(machine, cache);
                machine.profiler.lap(Some(layer), "rope and cache");
                let queries = if *reads_only { &pass.reads } else { rows };
                attention::attend(machine, heads, cache, queries, output);
                "attention"
            }
            Self::DeltaNet(op, recurrence) => {
                let inputs = delta_net::Inputs {
                    op,
                    rows: buffer(op.input),
                    spans: &pass.spans,
                    states: &space.states,
                };
                recurrence.run(machine, inputs, &mut space.spare, output);
                "delta net"
            }
            Self::Experts(op, mixture) => {
                let values = if op.input == written {
                    &*output
                } else {
                    buffer(op.input)
                };
                let normed = normalized(machine, &op.norm, values, &mut space.spare);
                mixture.run(machine, op, normed, &mut space.experts, output);
                "experts"
            }
            Self::Narrow(_) => unreachable!("it has no output"),
        };
        space.buffers[written] = taken;
        machine.profiler.lap(Some(layer), name);
    }
}

/// Places the matrices' outputs side by side in rows of `width`.
fn targets<'a>(op: &'a Linear, matrices: &[Matrix], width: usize) -> Vec<Target<'a>> {
    let mut end = 0;
    let target = |matrix: &Matrix| {
        let first = end;
        end += matrix.rows;
        let bias = op.bias.as_deref().map(|bias| &bias[first..end]);
        Target {
            first,
            stride: width,
            bias,
            accumulate: op.accumulate,
        }
    };
    matrices.iter().map(target).collect()
}

fn normalized<'a>(
    machine: &mut Machine,
    norm: &Norm,
    rows: &[f32],
    room: &'a mut Vec<f32>,
) -> &'a [f32] {
    let (width, kernels) = (norm.weight.len(), machine.kernels.clone());
    let normed = grown(room, rows.len());
    machine.for_rows(normed, width, |row, normed| {
        kernels.normalize(norm, &rows[row * width..][..width], normed)
    });
    normed
}

/// Moves the read rows of these buffers to the front, and drops the others from the pass.
pub fn narrow(buffers: &[Buffer], pass: &mut Pass, space: &mut Workspace) {
    for &buffer in buffers {
        let width = space.widths[buffer];
        for (to, &from) in pass.reads.iter().enumerate() {
            space.buffers[buffer].copy_within(from * width..(from + 1) * width, to * width);
        }
    }
    pass.rows.truncate(pass.reads.len());
    pass.reads.clone_from(&pass.rows);
}
