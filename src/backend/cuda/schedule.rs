//! The launches for a step of one shape.

use super::Cuda;
use super::device::{Device, Launch};
use super::model::{Experts, Model, Operation, Product};
use super::parameters::{self, Address, Embed, Kernel, Routing, Rows};
use super::product::{Multiplier, Operands, Route};
use super::scratch::{Area, EXPERT_TILE, Scratch, logit_width};
use super::upload::Part;
use crate::backend::gpu::layout::CHUNK_COLUMNS;
use crate::backend::gpu::tables::{Shape, SpanEntry, StepTables, Stretch, TokenEntry};
use crate::backend::gpu::walk::{self, Launcher, Recording, walk};
use crate::backend::program::Buffer;
use crate::error::Result;

pub type Task = walk::Task<Launch>;

/// Where a step's tables lie on the card. Pages come last, as `Shape` does not fix their number.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct TableAddresses {
    pub start: Address,
    pub shape: Shape,
}

impl TableAddresses {
    pub fn bytes(tables: &StepTables) -> [&[u8]; 6] {
        use bytemuck::cast_slice;
        let alignment = &[0; 4][..tables.reads.len() % 2 * 4];
        [
            cast_slice(&tables.tokens),
            cast_slice(&tables.stretches),
            cast_slice(&tables.spans),
            cast_slice(&tables.reads),
            alignment,
            cast_slice(&tables.pages),
        ]
    }

    fn stretches(&self) -> Address {
        self.start + (self.shape.tokens * size_of::<TokenEntry>()) as u64
    }

    fn spans(&self) -> Address {
        self.stretches() + (self.shape.stretches * size_of::<Stretch>()) as u64
    }

    fn reads(&self) -> Address {
        self.spans() + (self.shape.spans * size_of::<SpanEntry>()) as u64
    }

    fn pages(&self) -> Address {
        self.reads() + self.shape.reads.next_multiple_of(2) as u64 * 4
    }
}

pub fn schedule(
    device: &Device,
    model: &Model,
    scratch: &Scratch,
    tables: &StepTables,
    addresses: TableAddresses,
) -> Result<Vec<Task>> {
    let scheduler = Scheduler {
        multiplier: Multiplier { device, scratch },
        model,
        scratch,
        tables,
        addresses,
        buffers: scratch.buffers.clone(),
        step: Recording::new(addresses.shape.tokens),
    };
    walk(model, tables, scheduler)
}

struct Scheduler<'a> {
    multiplier: Multiplier<'a>,
    model: &'a Model,
    scratch: &'a Scratch,
    tables: &'a StepTables,
    addresses: TableAddresses,
    buffers: Vec<Address>,
    step: Recording<Launch>,
}

impl Launcher<Cuda> for Scheduler<'_> {
    type Launch = Launch;

    fn recording(&mut self) -> &mut Recording<Launch> {
        &mut self.step
    }

    fn operation(&mut self, operation: &Operation, [input, output]: [Buffer; 2]) -> Result<()> {
        let (input, width, output) = (
            self.buffers[input],
            self.model.widths[output],
            self.buffers[output],
        );
        match operation {
            Operation::Product(product) => self.dense(product, input, output, width),
            &Operation::AddNormed(norm) => {
                let rows = Rows {
                    input,
                    output,
                    norm,
                    columns: width as u32,
                    ..Rows::default()
                };
                self.launch(Kernel::AddNormed, [self.step.rows, 1, 1], 256, rows);
            }
            Operation::Attention((op, parameters)) => {
                self.attention(*parameters, input, output);
                (self.step.bytes, self.step.multiply_adds) = self.tables.attention_work(op);
            }
            Operation::DeltaNet((op, parameters)) => {
                self.delta_net(*parameters, input, output);
                (self.step.bytes, self.step.multiply_adds) = self.tables.delta_net_work(op);
            }
            Operation::Experts(op) => self.experts(op, input, output),
            Operation::Narrow(_) => {}
        }
        Ok(())
    }

    fn embed(&mut self) {
        let columns = self.model.widths[self.model.residual];
        let embed = Embed {
            matrix: self.model.embedding[0].matrix,
            tokens: self.addresses.start,
            output: self.buffers[self.model.residual],
            columns: columns as u32,
            scale: self.model.embedding_scale,
        };
        self.launch(
            Kernel::Embed,
            [self.step.rows, 1, 1],
            32 * columns.div_ceil(CHUNK_COLUMNS).min(32),
            embed,
        );
    }

    fn gather(&mut self, buffer: Buffer) -> Result<()> {
        let output = self.scratch.narrowed[buffer];
        let rows = Rows {
            input: std::mem::replace(&mut self.buffers[buffer], output),
            output,
            sources: self.addresses.reads(),
            columns: self.model.widths[buffer] as u32,
            ..Rows::default()
        };
        self.launch(Kernel::GatherRows, [self.step.rows, 1, 1], 256, rows);
        Ok(())
    }

    fn head(&mut self) -> Result<()> {
        let (model, logits) = (self.model, self.scratch[Area::Logits]);
        let input = self.buffers[model.residual];
        self.dense(&model.head, input, logits, logit_width(model));
        Ok(())
    }
}

impl Scheduler<'_> {
    fn launch(
        &mut self,
        kernel: Kernel,
        grid: [usize; 3],
        threads: usize,
        parameters: impl bytemuck::Pod,
    ) {
        self.step
            .launches
            .push(Launch::new(kernel, grid, threads, parameters));
    }

    fn dense(&mut self, product: &Product, input: Address, output: Address, output_width: usize) {
        let operands = Operands {
            input,
            output,
            output_width,
            rows: self.step.rows,
        };
        self.multiplier
            .multiply(product, operands, Route::Dense, &mut self.step.launches);
        self.count(product, 1, self.step.rows);
    }

    fn count(&mut self, product: &Product, matrices: usize, rows: usize) {
        let bytes =
            |part: &Part| part.matrix.tiles as usize * part.layout.tile_bytes(product.columns);
        self.step.bytes += matrices * product.parts.iter().map(bytes).sum::<usize>();
        self.step.multiply_adds += product.multiply_adds(rows);
    }

    fn attention(&mut self, op: parameters::Attention, input: Address, output: Address) {
        let op = parameters::Attention {
            input,
            output,
            tokens: self.addresses.start,
            stretches: self.addresses.stretches(),
            pages: self.addresses.pages(),
            queries: self.scratch[Area::Queries],
            partials: self.scratch[Area::Partials],
            weights: self.scratch[Area::PartialWeights],
            ..op
        };
        let [heads, kv_heads, size] =
            [op.heads, op.kv_heads, op.padded_size].map(|count| count as usize);
        let device = self.multiplier.device;
        let head_blocks = (heads + 2 * kv_heads)
            .div_ceil(8)
            .min((4 * device.multiprocessors).div_ceil(self.step.rows));
        self.launch(Kernel::Rotate, [self.step.rows, head_blocks, 1], 256, op);
        let (kernel, shared_bytes) = match size {
            64 => (Kernel::Attend64, 32 << 10),
            128 => (Kernel::Attend128, 64 << 10),
            _ => (Kernel::Attend256, 64 << 10),
        };
        let grid = [kv_heads, self.addresses.shape.stretches, 1];
        self.step
            .launches
            .push(Launch::new(kernel, grid, 128, op).with_shared(shared_bytes));
        if self.addresses.shape.merges {
            self.launch(
                Kernel::MergePartials,
                [self.step.rows, (heads * size).div_ceil(256), 1],
                128,
                op,
            );
        }
    }

    fn delta_net(&mut self, op: parameters::DeltaNet, input: Address, output: Address) {
        let op = parameters::DeltaNet {
            input,
            output,
            tokens: self.addresses.start,
            spans: self.addresses.spans(),
            mixed: self.scratch[Area::Mixed],
            ..op
        };
        let [key_heads, value_heads, key_size, value_size] =
            [op.key_heads, op.value_heads, op.key_size, op.value_size].map(|count| count as usize);
        let threads = key_size.max(value_size).next_multiple_of(32);
        let scan = if key_size <= 128 {
            Kernel::DeltaScan128
        } else {
            Kernel::DeltaScan256
        };
        let spans = self.addresses.shape.spans;
        self.launch(
            Kernel::DeltaConvolve,
            [self.step.rows, 2 * key_heads + value_heads, 1],
            threads,
            op,
        );
        // Asking for shared memory keeps the driver from packing a long scan onto few multiprocessors.
        let device = self.multiplier.device;
        let resident = (spans * value_heads * value_size / 16).div_ceil(device.multiprocessors);
        let spreads = self.step.rows > 16 * spans && resident <= 2;
        let shared_bytes = if spreads {
            device.shared_bytes / (resident + 1)
        } else {
            0
        };
        let grid = [spans, value_heads, value_size / 16];
        self.step
            .launches
            .push(Launch::new(scan, grid, 256, op).with_shared(shared_bytes));
        self.launch(
            Kernel::DeltaGate,
            [self.step.rows, value_heads, 1],
            threads,
            op,
        );
    }

    fn experts(&mut self, op: &Experts, input: Address, output: Address) {
        let scratch = self.scratch;
        let [gated, down] = &op.routed;
        let (uses, columns) = (self.step.rows * op.chosen, down.outputs);
        let mut routing = Routing {
            logits: scratch[Area::RouterLogits],
            choices: scratch[Area::Choices],
            shares: scratch[Area::Shares],
            slot_tokens: scratch[Area::SlotTokens],
            tile_experts: scratch[Area::TileExperts],
            results: scratch[Area::Results],
            output,
            tokens: self.step.rows as u32,
            experts: op.count as u32,
            chosen: op.chosen as u32,
            renormalize: op.renormalize.into(),
            logit_width: op.router.outputs as u32,
            columns: columns as u32,
            ..Routing::default()
        };
        self.dense(&op.router, input, routing.logits, op.router.outputs);
        self.launch(Kernel::ChooseExperts, [self.step.rows, 1, 1], 32, routing);

        // With so few uses, hardly any two share an expert.
        let by_row = (self.step.rows == 1 || 2 * uses <= op.count)
            && op
                .routed
                .iter()
                .all(|product| self.multiplier.suits_matvec(product, 1));
        let (rows, routes) = if by_row {
            (
                uses,
                [op.chosen, 1].map(|uses| Route::ByRow {
                    experts: routing.choices,
                    uses,
                }),
            )
        } else {
            let mut tiles = self.multiplier.token_tiles().iter().copied();
            let tile = tiles
                .find(|&tile| tile * op.count >= uses * 3 / 2)
                .map_or(EXPERT_TILE, |tile| tile.min(EXPERT_TILE));
            let tiles = uses / tile + op.count.min(uses);
            routing = Routing {
                slots: scratch[Area::Slots],
                tiles: tiles as u32,
                tile_tokens: tile as u32,
                ..routing
            };
            self.step.launches.push(
                Launch::new(Kernel::SortUses, [1; 3], 1024, routing).with_shared(8 * op.count),
            );
            let route = |gathers| Route::ByTile {
                experts: routing.tile_experts,
                tile,
                tokens: routing.slot_tokens,
                gathers,
            };
            (tiles * tile, [true, false].map(route))
        };
        let hidden = scratch[Area::Hidden];
        for (product, route, input, output) in [
            (gated, routes[0], input, hidden),
            (down, routes[1], hidden, routing.results),
        ] {
            let operands = Operands {
                input,
                output,
                output_width: product.outputs,
                rows,
            };
            self.multiplier
                .multiply(product, operands, route, &mut self.step.launches);
            self.count(product, op.count.min(uses), uses);
        }
        if let Some([gated, down]) = &op.shared {
            routing.shared_results = scratch[Area::SharedResults];
            self.dense(gated, input, hidden, gated.outputs);
            self.dense(down, hidden, routing.shared_results, columns);
        }
        self.launch(
            Kernel::MixExperts,
            [self.step.rows, columns.div_ceil(512), 1],
            128,
            routing,
        );
    }
}
