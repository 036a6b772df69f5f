//! The launches of one step.

use wgpu::Buffer;

use super::kernel::{Kernel, Launch};
use super::model::{Attention, Context, DeltaNet, Experts, Model, Operation, Product};
use super::product::{Operands, Route, routes_by_row};
use super::tables;
use super::workspace::{Area, Workspace};
use crate::backend::gpu::plan::Plan;
use crate::backend::{OpTiming, program};
use crate::error::Result;

/// The most rows of an attention workgroup: tokens times the query heads that share their keys.
pub const ATTENTION_ROWS: usize = 16;

/// One operation's launches, and its work with the time yet to be filled in.
pub type Task = (OpTiming, Vec<Launch>);

pub fn schedule(
    model: &Model,
    context: &Context,
    workspace: &mut Workspace,
    plan: &Plan,
) -> Result<Vec<Task>> {
    let rows = plan.tokens.len();
    let buffers = (model.widths.iter().enumerate())
        .map(|(buffer, width)| workspace.area(Area::Rows(buffer), rows * width));
    let mut scheduler = Scheduler {
        buffers: buffers.collect::<Result<_>>()?,
        tables: workspace.send(Area::Tables, &tables::words(plan, &context.ropes))?,
        model,
        context,
        workspace,
        plan,
        rows,
        launches: Vec::new(),
        bytes: 0,
        multiply_adds: 0,
    };
    scheduler.embed();
    let mut tasks = vec![scheduler.finish(None, "embedding")];
    for (layer, operation, buffers) in &model.operations {
        if scheduler.rows > 0 {
            scheduler.operation(operation, *buffers)?;
            tasks.push(scheduler.finish(Some(*layer), operation.name()));
        }
    }
    if !plan.reads.is_empty() {
        scheduler.narrow(&[model.residual])?;
        let input = scheduler.buffers[model.residual].clone();
        scheduler.dense_into(&model.head, &input, Area::Logits)?;
        tasks.push(scheduler.finish(None, "head"));
    }
    Ok(tasks)
}

struct Scheduler<'a> {
    model: &'a Model,
    context: &'a Context,
    workspace: &'a mut Workspace,
    plan: &'a Plan,
    tables: Buffer,
    buffers: Vec<Buffer>,
    rows: usize,
    launches: Vec<Launch>,
    bytes: usize,
    multiply_adds: usize,
}

impl Scheduler<'_> {
    fn finish(&mut self, layer: Option<usize>, name: &'static str) -> Task {
        let [bytes, multiply_adds] =
            [&mut self.bytes, &mut self.multiply_adds].map(|count| std::mem::take(count) as u64);
        (
            OpTiming {
                layer,
                name,
                elapsed: Default::default(),
                bytes,
                multiply_adds,
            },
            std::mem::take(&mut self.launches),
        )
    }

    fn operation(&mut self, operation: &Operation, buffers: [program::Buffer; 2]) -> Result<()> {
        let [input, output] = &buffers.map(|buffer| self.buffers[buffer].clone());
        match operation {
            Operation::Product(product) => self.dense(product, input, output),
            Operation::AddNormed(norm) => {
                let launch = Launch::new(
                    Kernel::AddNormed,
                    [self.rows, 1, 1],
                    &[input, &norm.weight],
                    &[output],
                );
                self.launches.push(
                    launch
                        .count("columns", self.model.widths[buffers[0]])
                        .real("epsilon", norm.epsilon),
                );
            }
            Operation::Attention(op) => self.attention(op, input, output)?,
            Operation::DeltaNet(op) => self.delta_net(op, input, output)?,
            Operation::Experts(op) => self.experts(op, input, output)?,
            Operation::Narrow(buffers) => self.narrow(buffers)?,
        }
        Ok(())
    }

    fn embed(&mut self) {
        for shard in &self.model.embedding {
            let output = &self.buffers[self.model.residual];
            let launch = Launch::new(
                Kernel::Embed(shard.layout),
                [self.rows, 1, 1],
                &[&self.tables, &shard.buffer],
                &[output],
            );
            self.launches.push(
                shard
                    .describe(launch)
                    .real("scale", self.model.embedding_scale),
            );
        }
    }

    fn narrow(&mut self, buffers: &[program::Buffer]) -> Result<()> {
        let reads = self.plan.reads.len();
        if std::mem::replace(&mut self.rows, reads) == reads || reads == 0 {
            return Ok(());
        }
        for &buffer in buffers {
            let columns = self.model.widths[buffer];
            let output = self
                .workspace
                .area(Area::Narrowed(buffer), reads * columns)?;
            let launch = Launch::new(
                Kernel::Gather,
                [reads, 1, 1],
                &[&self.tables, &self.buffers[buffer]],
                &[&output],
            );
            self.launches.push(launch.count("columns", columns));
            self.buffers[buffer] = output;
        }
        Ok(())
    }

    fn multiply(&mut self, product: &Product, operands: Operands) {
        for shard in &product.parts {
            self.launches.push(product.launch(shard, operands));
            self.bytes += shard.experts.min(operands.rows) * shard.weight_bytes();
        }
        self.multiply_adds += product.multiply_adds(operands.rows);
    }

    fn dense(&mut self, product: &Product, input: &Buffer, output: &Buffer) {
        self.multiply(
            product,
            Operands {
                input,
                output,
                rows: self.rows,
                rows_per_input: 1,
                route: Route::Dense,
            },
        );
    }

    fn dense_into(&mut self, product: &Product, input: &Buffer, area: Area) -> Result<Buffer> {
        let output = self.workspace.area(area, self.rows * product.outputs)?;
        self.dense(product, input, &output);
        Ok(output)
    }

    fn attention(&mut self, attention: &Attention, input: &Buffer, output: &Buffer) -> Result<()> {
        let (op, plan) = (&attention.op, self.plan);
        let (size, window) = (op.head_size, op.window.unwrap_or(usize::MAX));
        let partials = plan
            .tokens
            .last()
            .map_or(0, |last| last.first_partial + last.partials) as usize;
        let queries = &self
            .workspace
            .area(Area::Queries, self.rows * op.heads * size)?;
        let partial_sums = &self
            .workspace
            .area(Area::Partials, partials * op.heads * (size + 2))?;
        let [keys, values] =
            [attention.keys, attention.values].map(|shelf| self.context.pages.buffer(shelf));
        let shaped = |launch: Launch| {
            launch
                .count("heads", op.heads)
                .count("kv_heads", op.kv_heads)
                .flag("gated", op.gated)
                .count("input_width", self.model.widths[op.input])
        };
        let epsilon = |norm: &Option<program::Norm>| norm.as_ref().map_or(0.0, |norm| norm.epsilon);
        let grid = [self.rows, op.heads + 2 * op.kv_heads, 1];
        let rotate = shaped(Launch::new(
            Kernel::Rotate,
            grid,
            &[&self.tables, input, &attention.norms],
            &[queries, keys, values],
        ))
        .count("size", size)
        .count("rope", attention.rope)
        .count("pairs", op.rope.frequencies.len())
        .flag("interleaved", op.rope.interleaved)
        .flag("queries_normed", op.query_norm.is_some())
        .flag("keys_normed", op.key_norm.is_some())
        .real("query_epsilon", epsilon(&op.query_norm))
        .real("key_epsilon", epsilon(&op.key_norm))
        .real("scale", op.scale);

        let tokens = plan
            .stretches
            .iter()
            .fold(1, |most, stretch| most.max(stretch.tokens as usize));
        let rows = tokens * op.heads / op.kv_heads;
        let quads = if 2 * rows <= ATTENTION_ROWS {
            1
        } else {
            ATTENTION_ROWS / 4
        };
        let grid = [rows.div_ceil(4 * quads), op.kv_heads, plan.stretches.len()];
        let read = [&self.tables, input, queries, keys, values];
        let attend = shaped(Launch::new(
            Kernel::Attend { size, quads },
            grid,
            &read,
            &[partial_sums, output],
        ))
        .count("window", window);
        let merge =
            (partials > 0).then(|| attend.again(Kernel::Merge { size }, [self.rows, op.heads, 1]));
        self.launches
            .extend([rotate, attend].into_iter().chain(merge));
        (self.bytes, self.multiply_adds) = plan.attention_work(op);
        Ok(())
    }

    fn delta_net(&mut self, net: &DeltaNet, input: &Buffer, output: &Buffer) -> Result<()> {
        let (op, spans) = (&net.op, self.plan.spans.len());
        let channels = op.convolution.len() / op.taps;
        let mixed = &self
            .workspace
            .area(Area::Mixed, self.rows * (channels + 4 * op.value_heads))?;
        let [history, state] =
            [net.history, net.state].map(|shelf| self.context.states.buffer(shelf));
        let shaped = |launch: Launch| {
            launch
                .count("key_heads", op.key_heads)
                .count("value_heads", op.value_heads)
                .count("value_size", op.value_size)
                .count("channels", channels)
        };
        let grid = [self.rows, 2 * op.key_heads + op.value_heads, 1];
        let convolve = shaped(Launch::new(
            Kernel::Convolve,
            grid,
            &[&self.tables, input, &net.constants],
            &[history, mixed, output],
        ))
        .count("key_size", op.key_size)
        .count("taps", op.taps)
        .count("input_width", self.model.widths[op.input])
        .real("epsilon", op.norm.epsilon);
        let grid = [op.value_size.div_ceil(32), op.value_heads, spans];
        let scan = shaped(Launch::new(
            Kernel::Scan { size: op.key_size },
            grid,
            &[&self.tables, mixed],
            &[state, output],
        ))
        .flag("tiled_heads", op.tiled_heads);
        let gate = convolve.again(Kernel::Gate, [self.rows, op.value_heads, 1]);
        self.launches.extend([convolve, scan, gate]);
        (self.bytes, self.multiply_adds) = self.plan.delta_net_work(op);
        Ok(())
    }

    fn experts(&mut self, op: &Experts, input: &Buffer, output: &Buffer) -> Result<()> {
        let [gated, down] = &op.routed;
        let (tokens, rows, columns) = (self.rows, self.rows * op.chosen, down.outputs);
        let logits = &self.dense_into(&op.router, input, Area::RouterLogits)?;
        let choices = &self.workspace.area(Area::Choices, rows)?;
        let shares = &self.workspace.area(Area::Shares, rows)?;
        let lists = &self.workspace.area(Area::Lists, op.count * (1 + tokens))?;
        let shaped = |launch: Launch| {
            launch
                .count("experts", op.count)
                .count("chosen", op.chosen)
                .count("logit_width", op.router.outputs)
        };
        let choose = shaped(Launch::new(
            Kernel::Choose,
            [tokens, 1, 1],
            &[logits],
            &[choices, shares, lists],
        ))
        .count("tokens", tokens)
        .flag("renormalize", op.renormalize);
        let (list, route) = match routes_by_row(rows, op.count) {
            true => (None, Route::ByRow(choices)),
            false => (
                Some(choose.again(Kernel::List, [op.count, 1, 1])),
                Route::ByExpert(lists, tokens),
            ),
        };
        self.launches.extend([choose].into_iter().chain(list));

        let hidden = &self.workspace.area(Area::Hidden, rows * gated.outputs)?;
        let results = &self.workspace.area(Area::Results, rows * columns)?;
        self.multiply(
            gated,
            Operands {
                input,
                output: hidden,
                rows,
                rows_per_input: op.chosen,
                route,
            },
        );
        self.multiply(
            down,
            Operands {
                input: hidden,
                output: results,
                rows,
                rows_per_input: 1,
                route,
            },
        );
        let shared_results = &match &op.shared {
            Some([gated, down]) => {
                let hidden = self.dense_into(gated, input, Area::Hidden)?;
                self.dense_into(down, &hidden, Area::SharedResults)?
            }
            None => results.clone(),
        };
        let blend = Launch::new(
            Kernel::Blend,
            [columns.div_ceil(256), tokens, 1],
            &[logits, shares, results, shared_results],
            &[output],
        );
        self.launches.push(shaped(blend).count("columns", columns));
        Ok(())
    }
}
