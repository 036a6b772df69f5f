//! The launches of one step.

use wgpu::Buffer;

use super::Wgpu;
use super::kernel::{Kernel, Launch};
use super::model::{Attention, Context, DeltaNet, Experts, Model, Operation, Product};
use super::product::{Operands, Route, routes_by_row};
use super::tables;
use super::workspace::{Area, Workspace};
use crate::backend::gpu::tables::StepTables;
use crate::backend::gpu::walk::{self, Launcher, Recording, walk};
use crate::backend::program;
use crate::error::Result;

/// The most rows of an attention workgroup: tokens times the query heads that share their keys.
pub const ATTENTION_ROWS: usize = 16;

pub type Task = walk::Task<Launch>;

pub fn schedule(
    model: &Model,
    context: &Context,
    workspace: &mut Workspace,
    tables: &StepTables,
) -> Result<Vec<Task>> {
    let rows = tables.tokens.len();
    let buffers = (model.widths.iter().enumerate())
        .map(|(buffer, width)| workspace.area(Area::Rows(buffer), rows * width));
    let scheduler = Scheduler {
        buffers: buffers.collect::<Result<_>>()?,
        table_buffer: workspace.send(Area::Tables, &tables::words(tables, &context.ropes))?,
        model,
        context,
        workspace,
        tables,
        step: Recording::new(rows),
    };
    walk(model, tables, scheduler)
}

struct Scheduler<'a> {
    model: &'a Model,
    context: &'a Context,
    workspace: &'a mut Workspace,
    tables: &'a StepTables,
    table_buffer: Buffer,
    buffers: Vec<Buffer>,
    step: Recording<Launch>,
}

impl Launcher<Wgpu> for Scheduler<'_> {
    type Launch = Launch;

    fn recording(&mut self) -> &mut Recording<Launch> {
        &mut self.step
    }

    fn operation(&mut self, operation: &Operation, buffers: [program::Buffer; 2]) -> Result<()> {
        let [input, output] = &buffers.map(|buffer| self.buffers[buffer].clone());
        match operation {
            Operation::Product(product) => self.dense(product, input, output),
            Operation::AddNormed(norm) => {
                let launch = Launch::new(
                    Kernel::AddNormed,
                    [self.step.rows, 1, 1],
                    &[input, &norm.weight],
                    &[output],
                );
                self.step.launches.push(
                    launch
                        .count("columns", self.model.widths[buffers[0]])
                        .real("epsilon", norm.epsilon),
                );
            }
            Operation::Attention(op) => self.attention(op, input, output)?,
            Operation::DeltaNet(op) => self.delta_net(op, input, output)?,
            Operation::Experts(op) => self.experts(op, input, output)?,
            Operation::Narrow(_) => {}
        }
        Ok(())
    }

    fn embed(&mut self) {
        for shard in &self.model.embedding {
            let output = &self.buffers[self.model.residual];
            let launch = Launch::new(
                Kernel::Embed(shard.layout),
                [self.step.rows, 1, 1],
                &[&self.table_buffer, &shard.buffer],
                &[output],
            );
            self.step.launches.push(
                shard
                    .describe(launch)
                    .real("scale", self.model.embedding_scale),
            );
        }
    }

    fn gather(&mut self, buffer: program::Buffer) -> Result<()> {
        let (reads, columns) = (self.step.rows, self.model.widths[buffer]);
        let output = (self.workspace).area(Area::Narrowed(buffer), reads * columns)?;
        let inputs = [&self.table_buffer, &self.buffers[buffer]];
        let launch = Launch::new(Kernel::Gather, [reads, 1, 1], &inputs, &[&output]);
        self.step.launches.push(launch.count("columns", columns));
        self.buffers[buffer] = output;
        Ok(())
    }

    fn head(&mut self) -> Result<()> {
        let input = self.buffers[self.model.residual].clone();
        (self.dense_into(&self.model.head, &input, Area::Logits)).map(drop)
    }
}

impl Scheduler<'_> {
    fn multiply(&mut self, product: &Product, operands: Operands) {
        for shard in &product.parts {
            self.step.launches.push(product.launch(shard, operands));
            self.step.bytes += shard.experts.min(operands.rows) * shard.weight_bytes();
        }
        self.step.multiply_adds += product.multiply_adds(operands.rows);
    }

    fn dense(&mut self, product: &Product, input: &Buffer, output: &Buffer) {
        self.multiply(
            product,
            Operands {
                input,
                output,
                rows: self.step.rows,
                rows_per_input: 1,
                route: Route::Dense,
            },
        );
    }

    fn dense_into(&mut self, product: &Product, input: &Buffer, area: Area) -> Result<Buffer> {
        let output = self
            .workspace
            .area(area, self.step.rows * product.outputs)?;
        self.dense(product, input, &output);
        Ok(output)
    }

    fn attention(&mut self, attention: &Attention, input: &Buffer, output: &Buffer) -> Result<()> {
        let (op, tables) = (&attention.op, self.tables);
        let (size, window) = (op.head_size, op.window.unwrap_or(usize::MAX));
        let partials = tables
            .tokens
            .last()
            .map_or(0, |last| last.first_partial + last.partials) as usize;
        let queries = &self
            .workspace
            .area(Area::Queries, self.step.rows * op.heads * size)?;
        let partial_sums = &self
            .workspace
            .area(Area::Partials, partials * op.heads * (size + 2))?;
        let [keys, values] =
            [attention.keys, attention.values].map(|id| self.context.pages.buffer(id));
        let shaped = |launch: Launch| {
            launch
                .count("heads", op.heads)
                .count("kv_heads", op.kv_heads)
                .flag("gated", op.gated)
                .count("input_width", self.model.widths[op.input])
        };
        let epsilon = |norm: &Option<program::Norm>| norm.as_ref().map_or(0.0, |norm| norm.epsilon);
        let grid = [self.step.rows, op.heads + 2 * op.kv_heads, 1];
        let rotate = shaped(Launch::new(
            Kernel::Rotate,
            grid,
            &[&self.table_buffer, input, &attention.norms],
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

        let tokens = tables
            .stretches
            .iter()
            .fold(1, |most, stretch| most.max(stretch.tokens as usize));
        let rows = tokens * op.heads / op.kv_heads;
        let quads = if 2 * rows <= ATTENTION_ROWS {
            1
        } else {
            ATTENTION_ROWS / 4
        };
        let grid = [
            rows.div_ceil(4 * quads),
            op.kv_heads,
            tables.stretches.len(),
        ];
        let read = [&self.table_buffer, input, queries, keys, values];
        let attend = shaped(Launch::new(
            Kernel::Attend { size, quads },
            grid,
            &read,
            &[partial_sums, output],
        ))
        .count("window", window);
        let merge = (partials > 0)
            .then(|| attend.again(Kernel::Merge { size }, [self.step.rows, op.heads, 1]));
        self.step
            .launches
            .extend([rotate, attend].into_iter().chain(merge));
        (self.step.bytes, self.step.multiply_adds) = tables.attention_work(op);
        Ok(())
    }

    fn delta_net(&mut self, net: &DeltaNet, input: &Buffer, output: &Buffer) -> Result<()> {
        let (op, spans) = (&net.op, self.tables.spans.len());
        let channels = op.convolution.len() / op.taps;
        let mixed = &self.workspace.area(
            Area::Mixed,
            self.step.rows * (channels + 4 * op.value_heads),
        )?;
        let [history, state] = [net.history, net.state].map(|id| self.context.states.buffer(id));
        let shaped = |launch: Launch| {
            launch
                .count("key_heads", op.key_heads)
                .count("value_heads", op.value_heads)
                .count("value_size", op.value_size)
                .count("channels", channels)
        };
        let grid = [self.step.rows, 2 * op.key_heads + op.value_heads, 1];
        let convolve = shaped(Launch::new(
            Kernel::Convolve,
            grid,
            &[&self.table_buffer, input, &net.constants],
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
            &[&self.table_buffer, mixed],
            &[state, output],
        ))
        .flag("tiled_heads", op.tiled_heads);
        let gate = convolve.again(Kernel::Gate, [self.step.rows, op.value_heads, 1]);
        self.step.launches.extend([convolve, scan, gate]);
        (self.step.bytes, self.step.multiply_adds) = self.tables.delta_net_work(op);
        Ok(())
    }

    fn experts(&mut self, op: &Experts, input: &Buffer, output: &Buffer) -> Result<()> {
        let [gated, down] = &op.routed;
        let (tokens, rows, columns) = (self.step.rows, self.step.rows * op.chosen, down.outputs);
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
        self.step.launches.extend([choose].into_iter().chain(list));

        let hidden = &self.workspace.area(Area::Hidden, rows * gated.outputs)?;
        let results = &self.workspace.area(Area::Results, rows * columns)?;
        for (product, input, output, rows_per_input) in [
            (gated, input, hidden, op.chosen),
            (down, hidden, results, 1),
        ] {
            let operands = Operands {
                input,
                output,
                rows,
                rows_per_input,
                route,
            };
            self.multiply(product, operands);
        }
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
        self.step
            .launches
            .push(shaped(blend).count("columns", columns));
        Ok(())
    }
}
