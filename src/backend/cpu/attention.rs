//! Causal attention over the paged cache.
//!
//! Positions are taken in blocks at fixed boundaries. Each block gives a partial softmax, and the
//! partials are merged in order, so a result is the same whichever queries share the pass and
//! whether or not its blocks are spread over threads. Neighbouring queries that read the same page
//! (the heads of one key-value head, the tokens of a prompt, the lines that share a prefix) go
//! through it as one matmul.

use std::cell::RefCell;
use std::ops::Range;

use super::Machine;
use super::cache::{LayerCache, Line};
use super::disjoint::{Disjoint, grown};
use super::kernels::float::Operands;
use super::kernels::{ATTENTION_STRIDE as STRIDE, Kernels, Prefetcher, UNIT_ROWS, even_groups};
use super::qkv::Heads;
use crate::backend::{PAGE_TOKENS, PageId};

const BLOCK_POSITIONS: usize = 256;
/// Queries that pass over a page while it is in the first-level cache.
const MOST_QUERIES: usize = 36;

/// One query's scores, or its weighted values followed by the highest score and the weights' sum.
#[derive(Clone, Copy)]
#[repr(C, align(64))]
struct Row([f32; STRIDE]);
const HIGHEST: usize = STRIDE - 2;
const WEIGHT: usize = STRIDE - 1;

// SAFETY: plain floats, and the size is a multiple of the alignment.
unsafe impl bytemuck::Zeroable for Row {}
// SAFETY: as above.
unsafe impl bytemuck::Pod for Row {}

thread_local! {
    static SCRATCH: RefCell<Scratch> = RefCell::default();
}

#[derive(Default)]
struct Scratch {
    queries: Vec<Row>,
    scores: Vec<Row>,
    partials: Vec<Row>,
    totals: Vec<Row>,
    runs: Vec<Run>,
}

struct Query<'a> {
    row: usize,
    /// Its index among the query heads that share its key-value head.
    member: usize,
    pages: &'a [PageId],
    sees: Range<usize>,
}

/// Neighbouring queries that read one page.
struct Run {
    queries: Range<usize>,
    page: PageId,
    /// The page's first position in its block.
    column: usize,
}

/// Some queries of one key-value head.
struct Group<'a> {
    kernels: &'a dyn Kernels,
    heads: Heads<'a>,
    cache: LayerCache<'a>,
    kv_head: usize,
    queries: &'a [Query<'a>],
}

/// Attends for these rows of the step, whose keys and values must be in the cache.
pub fn attend(
    machine: &mut Machine,
    heads: Heads,
    cache: LayerCache,
    rows: &[usize],
    output: &mut [f32],
) {
    let op = heads.op;
    let mut queries = Vec::new();
    for &row in rows {
        let place = &heads.places[row];
        let end = place.position + 1;
        let sees = op.window.map_or(0, |window| end.saturating_sub(window))..end;
        queries.extend((0..op.heads / op.kv_heads).map(|member| Query {
            row,
            member,
            pages: place.pages,
            sees: sees.clone(),
        }));
    }
    let chunks: Vec<_> = even_groups(queries.len(), MOST_QUERIES)
        .map(|chunk| &queries[chunk])
        .collect();
    let seen = |query: &Query| query.sees.len() * 2 * op.kv_heads * op.head_size;
    let read = chunks
        .iter()
        .flat_map(|chunk| chunk.chunk_by(|a, b| std::ptr::eq(a.pages, b.pages)));
    machine.profiler.count(
        read.map(|sequence| 2 * seen(&sequence[sequence.len() - 1]))
            .sum(),
        queries.iter().map(seen).sum(),
    );

    let (kernels, output) = (&*machine.kernels, Disjoint::new(output));
    let groups = op.kv_heads * chunks.len();
    let group = |index: usize| Group {
        kernels,
        heads,
        cache,
        kv_head: index / chunks.len(),
        queries: chunks[index % chunks.len()],
    };
    let blocks = blocks_of(&queries);
    let threads = machine.pool.threads();
    if blocks.len() == 1 || groups >= 4 * threads || groups.is_multiple_of(threads) {
        return machine.pool.run(groups, |index| {
            SCRATCH.with_borrow_mut(|scratch| {
                let group = group(index);
                group.begin(scratch);
                for block in blocks_of(group.queries) {
                    group.attend_block(block, scratch);
                    group.merge(block, &scratch.partials, &mut scratch.totals);
                }
                // SAFETY: each query belongs to one group.
                unsafe { group.finish(&scratch.totals, output) };
            });
        });
    }

    // Too few groups to keep the threads busy: spread the blocks too.
    let height = chunks[0].len();
    let mut partials: Vec<Row> = bytemuck::zeroed_vec(groups * blocks.len() * height);
    let slots = Disjoint::new(&mut partials);
    machine.pool.run(groups * blocks.len(), |item| {
        SCRATCH.with_borrow_mut(|scratch| {
            let group = group(item / blocks.len());
            group.begin(scratch);
            group.attend_block(blocks.start + item % blocks.len(), scratch);
            let count = group.queries.len();
            // SAFETY: each item has its own slot.
            unsafe { slots.part(item * height, count) }.copy_from_slice(&scratch.partials[..count]);
        });
    });
    machine.pool.run(groups, |index| {
        SCRATCH.with_borrow_mut(|Scratch { totals, .. }| {
            let group = group(index);
            grown(totals, group.queries.len());
            for (block, partials) in blocks
                .clone()
                .zip(partials[index * blocks.len() * height..].chunks(height))
            {
                group.merge(block, partials, totals);
            }
            // SAFETY: each query belongs to one group.
            unsafe { group.finish(totals, output) };
        });
    });
}

fn blocks_of(queries: &[Query]) -> Range<usize> {
    let first = queries.iter().map(|query| query.sees.start).min();
    let end = queries.iter().map(|query| query.sees.end).max();
    first.unwrap_or(0) / BLOCK_POSITIONS..end.unwrap_or(0).div_ceil(BLOCK_POSITIONS)
}

impl Query<'_> {
    /// The positions that it sees in a block, counted from the block's start.
    fn columns(&self, block: usize) -> Range<usize> {
        let start = block * BLOCK_POSITIONS;
        let within = |position: usize| position.saturating_sub(start).min(BLOCK_POSITIONS);
        within(self.sees.start)..within(self.sees.end)
    }
}

impl Group<'_> {
    fn head(&self, query: &Query) -> usize {
        self.kv_head * (self.heads.op.heads / self.heads.op.kv_heads) + query.member
    }

    fn begin(&self, scratch: &mut Scratch) {
        for rows in [
            &mut scratch.queries,
            &mut scratch.scores,
            &mut scratch.partials,
            &mut scratch.totals,
        ] {
            grown(rows, self.queries.len());
        }
        for query in self.queries {
            self.heads.prefetch_query(query.row, self.head(query));
        }
        for (query, row) in self.queries.iter().zip(&mut scratch.queries) {
            self.heads.query(
                self.kernels,
                query.row,
                self.head(query),
                &mut row.0[..self.cache.head_size],
            );
        }
    }

    fn find_runs(&self, block: usize, runs: &mut Vec<Run>) {
        runs.clear();
        for column in (0..BLOCK_POSITIONS).step_by(PAGE_TOKENS) {
            let position = block * BLOCK_POSITIONS + column;
            for (index, query) in self.queries.iter().enumerate() {
                if query.sees.end <= position || query.sees.start >= position + PAGE_TOKENS {
                    continue;
                }
                let page = query.pages[position / PAGE_TOKENS];
                match runs.last_mut() {
                    Some(run)
                        if (run.page, run.column, run.queries.end) == (page, column, index) =>
                    {
                        run.queries.end += 1
                    }
                    _ => runs.push(Run {
                        queries: index..index + 1,
                        page,
                        column,
                    }),
                }
            }
        }
    }

    /// Writes each query's partial softmax over one block to `partials`.
    fn attend_block(
        &self,
        block: usize,
        Scratch {
            queries,
            scores,
            partials,
            runs,
            ..
        }: &mut Scratch,
    ) {
        self.find_runs(block, runs);
        // SAFETY: the step's keys and values were stored in an earlier region.
        let cached = |run: &Run| unsafe { self.cache.read(run.page, self.kv_head) };
        let keys = runs.iter().map(|run| cached(run)[0]);
        let mut upcoming = keys.chain(runs.iter().map(|run| cached(run)[1])).skip(1);
        let mut prefetcher = |run: &Run| {
            let work = (run.queries.len() * self.cache.head_size) as f32 / 32.0;
            upcoming.next().map_or(Prefetcher::IDLE, |lines: &[Line]| {
                let size = size_of::<Line>();
                Prefetcher::new(lines.as_ptr().cast(), lines.len(), size, size, work)
            })
        };

        for run in runs.iter() {
            let operands = Operands {
                tile: cached(run)[0],
                x: bytemuck::cast_slice(&queries[run.queries.clone()]),
                sums: &mut bytemuck::cast_slice_mut(&mut scores[run.queries.clone()])[run.column..],
                tokens: run.queries.len(),
                fresh: true,
            };
            self.kernels.multiply_cached(operands, &mut prefetcher(run));
        }
        for ((query, Row(scores)), Row(partial)) in
            self.queries.iter().zip(&mut *scores).zip(&mut *partials)
        {
            let columns = query.columns(block);
            if columns.is_empty() {
                continue;
            }
            let pages = columns.start / PAGE_TOKENS * PAGE_TOKENS
                ..columns.end.next_multiple_of(PAGE_TOKENS);
            if let Some(cap) = self.heads.op.cap {
                self.kernels.soft_cap(cap, &mut scores[pages.clone()]);
            }
            scores[pages.start..columns.start].fill(f32::NEG_INFINITY);
            scores[columns.end..pages.end].fill(f32::NEG_INFINITY);
            (partial[HIGHEST], partial[WEIGHT]) = self.kernels.exponentiate(&mut scores[pages]);
            partial[..self.cache.head_size.next_multiple_of(UNIT_ROWS)].fill(0.0);
        }
        for run in runs.iter() {
            let mut ahead = prefetcher(run);
            // Later positions of the page weigh nothing for any of these queries.
            let ends = self.queries[run.queries.clone()]
                .iter()
                .map(|query| query.columns(block).end);
            let depth = (ends.max().unwrap_or(0) - run.column).min(PAGE_TOKENS);
            for (strip, tile) in cached(run)[1].chunks(PAGE_TOKENS).enumerate() {
                let operands = Operands {
                    tile: &tile[..depth],
                    x: &bytemuck::cast_slice(&scores[run.queries.clone()])[run.column..],
                    sums: &mut bytemuck::cast_slice_mut(&mut partials[run.queries.clone()])
                        [strip * UNIT_ROWS..],
                    tokens: run.queries.len(),
                    fresh: false,
                };
                self.kernels.multiply_cached(operands, &mut ahead);
            }
        }
    }

    fn merge(&self, block: usize, partials: &[Row], totals: &mut [Row]) {
        let size = self.cache.head_size;
        for ((query, Row(partial)), Row(total)) in self.queries.iter().zip(partials).zip(totals) {
            if query.sees.start / BLOCK_POSITIONS == block {
                total[..size].copy_from_slice(&partial[..size]);
                total[HIGHEST..].copy_from_slice(&partial[HIGHEST..]);
            } else if !query.columns(block).is_empty() {
                let rise = partial[HIGHEST] - total[HIGHEST];
                let lower = (-rise.abs()).exp();
                let (keep, weight) = if rise > 0.0 {
                    (lower, 1.0)
                } else {
                    (1.0, lower)
                };
                self.kernels
                    .blend(&mut total[..size], keep, partial, weight);
                total[WEIGHT] = total[WEIGHT] * keep + partial[WEIGHT] * weight;
                total[HIGHEST] = total[HIGHEST].max(partial[HIGHEST]);
            }
        }
    }

    /// # Safety
    /// Nothing else may use these queries' parts of `output` meanwhile.
    unsafe fn finish(&self, totals: &[Row], output: Disjoint<f32>) {
        let op = self.heads.op;
        for (query, Row(total)) in self.queries.iter().zip(totals) {
            let head = self.head(query);
            // SAFETY: passed on from the caller.
            let output =
                unsafe { output.part((query.row * op.heads + head) * op.head_size, op.head_size) };
            let share = 1.0 / total[WEIGHT];
            output
                .iter_mut()
                .zip(total)
                .for_each(|(output, total)| *output = total * share);
            if let Some(gate) = self.heads.gate(query.row, head) {
                self.kernels.gate(None, gate, output);
            }
        }
    }
}
