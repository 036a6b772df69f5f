//! A program with its weights on a device: one lowering, over the types of each back end.

use super::layout::{Layout, Rows};
use crate::backend::program::{self, Activation, Buffer, Op, Program};
use crate::backend::support;
use crate::error::Result;
use crate::weights::Weight;

/// What a back end keeps on its device.
pub trait Target {
    /// Consecutive rows of a matrix, or the same rows of every expert's.
    type Part: Clone;
    type Norm: Clone;
    type Attention;
    type DeltaNet;
    /// Whether products can read their input in a weight's column order. If not, act-order
    /// weights are widened.
    const REORDERS_INPUT: bool;
}

/// Puts a [`Target`]'s pieces on the device.
pub trait Upload<T: Target> {
    /// `experts` are all of one shape, and fill an output row from `first_output` on.
    fn matrix(
        &mut self,
        experts: &[Rows],
        layout: Layout,
        first_output: usize,
    ) -> Result<Vec<T::Part>>;

    fn norm(&mut self, norm: &program::Norm) -> Result<T::Norm>;

    fn attention(&mut self, op: &program::Attention) -> Result<T::Attention>;

    fn delta_net(&mut self, op: &program::DeltaNet) -> Result<T::DeltaNet>;
}

pub struct Model<T: Target> {
    pub widths: Vec<usize>,
    pub residual: Buffer,
    pub embedding: Vec<T::Part>,
    pub embedding_scale: f32,
    /// Each with its layer, and the buffers that it reads and writes.
    pub operations: Vec<(usize, Operation<T>, [Buffer; 2])>,
    pub head: Product<T>,
}

pub enum Operation<T: Target> {
    Product(Product<T>),
    AddNormed(T::Norm),
    Attention(T::Attention),
    DeltaNet(T::DeltaNet),
    Experts(Box<Experts<T>>),
    Narrow(Vec<Buffer>),
}

/// Matrices that multiply the same input and fill one output row together.
pub struct Product<T: Target> {
    pub parts: Vec<T::Part>,
    pub columns: usize,
    pub outputs: usize,
    pub norm: Option<T::Norm>,
    pub ending: Ending,
}

/// What a product does with its sums. Kernels know these by their numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    Store,
    Add,
    GateSilu,
    GateGelu,
}

pub struct Experts<T: Target> {
    /// Its last output is the shared expert's gate, if there is one.
    pub router: Product<T>,
    /// Gate and up, then down.
    pub routed: [Product<T>; 2],
    pub shared: Option<[Product<T>; 2]>,
    pub count: usize,
    pub chosen: usize,
    pub renormalize: bool,
}

impl<T: Target> Model<T> {
    pub fn load(device: &mut impl Upload<T>, program: &Program) -> Result<Self> {
        support::GPU.check(&program.features)?;
        let mut operations = Vec::new();
        for (layer, ops) in program.layers.iter().enumerate() {
            for op in ops {
                let (operation, buffers) = Operation::load(device, op)?;
                operations.push((layer, operation, buffers));
            }
        }
        let norm = Some(device.norm(&program.head_norm)?);
        let head = Product::single(device, &[Rows::plain(&program.head)], norm, Ending::Store)?;
        // A look-up has no input to reorder.
        let embedding = if program.has_tied_head() && program.head.column_order().is_none() {
            head.parts.clone()
        } else {
            let rows = [Rows::plain(&program.embedding)];
            device.matrix(&rows, Layout::of(&rows, false), 0)?
        };
        Ok(Self {
            widths: program.widths.clone(),
            residual: program.residual,
            embedding,
            embedding_scale: program.embedding_scale,
            operations,
            head,
        })
    }
}

impl<T: Target> Operation<T> {
    /// As a profile shows it.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Product(product) if product.is_gated() => "glu",
            Self::Product(_) => "linear",
            Self::AddNormed(_) => "add_normed",
            Self::Attention(_) => "attention",
            Self::DeltaNet(_) => "delta_net",
            Self::Experts(_) => "experts",
            Self::Narrow(_) => "narrow",
        }
    }

    fn load(device: &mut impl Upload<T>, op: &Op) -> Result<(Self, [Buffer; 2])> {
        Ok(match op {
            Op::Linear(op) => {
                let norm = op.norm.as_ref().map(|it| device.norm(it)).transpose()?;
                let ending = if op.accumulate {
                    Ending::Add
                } else {
                    Ending::Store
                };
                let stack = Product::stack(device, &op.weights, op.bias.as_deref(), norm, ending)?;
                (Self::Product(stack), [op.input, op.output])
            }
            Op::Glu(op) => {
                let gate = op.gate.as_ref().expect("the features were checked");
                let norm = op.norm.as_ref().map(|it| device.norm(it)).transpose()?;
                let ending = match op.activation {
                    Activation::Silu => Ending::GateSilu,
                    Activation::GeluTanh => Ending::GateGelu,
                };
                let gated = Product::single(device, &[Rows::Gated(gate, &op.up)], norm, ending)?;
                (Self::Product(gated), [op.input, op.output])
            }
            Op::AddNormed(op) => (
                Self::AddNormed(device.norm(&op.norm)?),
                [op.input, op.output],
            ),
            Op::Attention(op) => (
                Self::Attention(device.attention(op)?),
                [op.input, op.output],
            ),
            Op::DeltaNet(op) => (Self::DeltaNet(device.delta_net(op)?), [op.input, op.output]),
            Op::Experts(op) => {
                let experts = Box::new(Experts::load(device, op)?);
                (Self::Experts(experts), [op.input, op.output])
            }
            Op::Narrow(buffers) => (Self::Narrow(buffers.clone()), [buffers[0]; 2]),
        })
    }
}

impl<T: Target> Product<T> {
    pub fn is_gated(&self) -> bool {
        matches!(self.ending, Ending::GateSilu | Ending::GateGelu)
    }

    pub fn multiply_adds(&self, rows: usize) -> usize {
        (rows * self.outputs * self.columns) << usize::from(self.is_gated())
    }

    /// One matrix, or one for each expert.
    fn single(
        device: &mut impl Upload<T>,
        experts: &[Rows],
        norm: Option<T::Norm>,
        ending: Ending,
    ) -> Result<Self> {
        let [outputs, columns] = experts[0].shape();
        Ok(Self {
            parts: device.matrix(experts, Layout::of(experts, T::REORDERS_INPUT), 0)?,
            columns,
            outputs,
            norm,
            ending,
        })
    }

    /// Neighbours become one matrix where that widens neither.
    fn stack(
        device: &mut impl Upload<T>,
        weights: &[Weight],
        bias: Option<&[f32]>,
        norm: Option<T::Norm>,
        ending: Ending,
    ) -> Result<Self> {
        let layout = |weight: &Weight| Layout::of(&[Rows::plain(weight)], T::REORDERS_INPUT);
        let runs = weights.chunk_by(|a, b| {
            let same_order = layout(a) == Layout::Half || a.column_order() == b.column_order();
            same_order && layout(a) == layout(b)
        });
        let (mut parts, mut outputs) = (Vec::new(), 0);
        for run in runs {
            let rows = Rows::Stacked(run, bias.map(|bias| &bias[outputs..]));
            parts.extend(device.matrix(&[rows], layout(&run[0]), outputs)?);
            outputs += rows.shape()[0];
        }
        Ok(Self {
            parts,
            columns: weights[0].shape()[1],
            outputs,
            norm,
            ending,
        })
    }
}

impl<T: Target> Experts<T> {
    fn load(device: &mut impl Upload<T>, op: &program::Experts) -> Result<Self> {
        let norm = Some(device.norm(&op.norm)?);
        let router = op.router_and_shared_gate();
        let router = Product::stack(device, &router, None, norm.clone(), Ending::Store)?;
        let mut products = |experts: &[program::Expert]| -> Result<_> {
            let gated = Vec::from_iter(experts.iter().map(|it| Rows::Gated(&it.gate, &it.up)));
            let down = Vec::from_iter(experts.iter().map(|it| Rows::plain(&it.down)));
            Ok([
                Product::single(device, &gated, norm.clone(), Ending::GateSilu)?,
                Product::single(device, &down, None, Ending::Store)?,
            ])
        };
        Ok(Self {
            router,
            routed: products(&op.experts)?,
            shared: (op.shared.as_ref())
                .map(|shared| products(std::slice::from_ref(&shared.expert)))
                .transpose()?,
            count: op.experts.len(),
            chosen: op.chosen,
            renormalize: op.renormalize,
        })
    }
}
