//! The memory that a step works in. It never moves, so recorded launches stay valid.

use super::device::Device;
use super::model::{Model, Operation, Product};
use super::parameters::Address;

use crate::backend::gpu::layout::CHUNK_COLUMNS;
use crate::backend::gpu::tables::SplitKv;
use crate::error::Result;

pub const WIDEST_TILE: usize = 256;
/// Room for the parts of a product that is split by columns.
pub const SPLIT_BYTES: usize = 48 << 20;
/// The most tokens in a tile of one expert.
pub const EXPERT_TILE: usize = 128;

#[derive(Clone, Copy)]
pub enum Area {
    StagedHalves,
    StagedScales,
    Splits,
    Queries,
    Partials,
    PartialWeights,
    Mixed,
    RouterLogits,
    Choices,
    Shares,
    Slots,
    SlotTokens,
    TileExperts,
    Hidden,
    Results,
    SharedResults,
    Logits,
}

const AREAS: usize = Area::Logits as usize + 1;

pub struct Scratch {
    pub tokens: usize,
    areas: Vec<Address>,
    pub buffers: Vec<Address>,
    /// Where each buffer goes when it is narrowed to the rows that are read.
    pub narrowed: Vec<Address>,
}

impl std::ops::Index<Area> for Scratch {
    type Output = Address;

    fn index(&self, area: Area) -> &Address {
        &self.areas[area as usize]
    }
}

/// Rows of logits start on 16 bytes.
pub fn logit_width(model: &Model) -> usize {
    model.head.outputs.next_multiple_of(4)
}

impl Scratch {
    /// Takes up to an eighth of the free memory.
    pub fn new(device: &Device, model: &Model, split_kv: SplitKv) -> Result<Self> {
        let (free, _) = device.card().mem_get_info()?;
        let fits =
            |&tokens: &usize| sizes(model, split_kv, tokens).iter().sum::<usize>() <= free / 8;
        let tokens = [4096, 2048, 1024, 512, 256]
            .into_iter()
            .find(fits)
            .unwrap_or(128);
        let addresses = sizes(model, split_kv, tokens)
            .into_iter()
            .map(|bytes| device.allocate(bytes));
        let mut areas = addresses.collect::<Result<Vec<_>>>()?;
        let narrowed = areas.split_off(AREAS + model.widths.len());
        Ok(Self {
            tokens,
            buffers: areas.split_off(AREAS),
            narrowed,
            areas,
        })
    }
}

/// The bytes of the areas, then of the buffers, then of the narrowed buffers.
fn sizes(model: &Model, split_kv: SplitKv, tokens: usize) -> Vec<usize> {
    let mut needs = Needs([0; AREAS]);
    let mut narrowed = vec![model.residual];
    needs.words(Area::Splits, SPLIT_BYTES / 4);
    needs.words(Area::Logits, tokens * logit_width(model));
    needs.product(&model.head, tokens);
    for (_, operation, [input, _]) in &model.operations {
        match operation {
            Operation::Product(product) => needs.product(product, tokens),
            Operation::AddNormed(_) => {}
            Operation::Attention((_, op)) => {
                let (heads, size) = (op.heads as usize, op.padded_size as usize);
                needs.words(Area::Queries, tokens * heads * size / 2);
                let partials = split_kv.most_partials(tokens) * heads;
                needs.words(Area::Partials, partials * size);
                needs.words(Area::PartialWeights, partials * 2);
            }
            Operation::DeltaNet(_) => needs.words(Area::Mixed, tokens * model.widths[*input]),
            Operation::Experts(op) => {
                let slots = tokens * op.chosen + op.count * EXPERT_TILE;
                needs.words(Area::RouterLogits, tokens * op.router.outputs);
                for area in [
                    Area::Choices,
                    Area::Shares,
                    Area::Slots,
                    Area::SlotTokens,
                    Area::TileExperts,
                ] {
                    needs.words(area, slots);
                }
                needs.expert(&op.routed, slots, Area::Results);
                if let Some(shared) = &op.shared {
                    needs.expert(shared, tokens, Area::SharedResults);
                }
            }
            Operation::Narrow(buffers) => narrowed.extend(buffers),
        }
    }
    let buffers = model.widths.iter().map(|width| 4 * tokens * width);
    let narrowed = (buffers.clone().enumerate())
        .map(|(buffer, bytes)| if narrowed.contains(&buffer) { bytes } else { 0 });
    needs.0.into_iter().chain(buffers).chain(narrowed).collect()
}

struct Needs([usize; AREAS]);

impl Needs {
    fn words(&mut self, area: Area, words: usize) {
        self.0[area as usize] = self.0[area as usize].max(4 * words);
    }

    fn product(&mut self, product: &Product, rows: usize) {
        let rows = rows.next_multiple_of(WIDEST_TILE);
        self.words(
            Area::StagedHalves,
            rows * product.columns.next_multiple_of(CHUNK_COLUMNS) / 2,
        );
        self.words(Area::StagedScales, rows);
    }

    fn expert(&mut self, [gated, down]: &[Product; 2], rows: usize, results: Area) {
        self.product(gated, rows);
        self.product(down, rows);
        self.words(Area::Hidden, rows * gated.outputs);
        self.words(results, rows * down.outputs);
    }
}
