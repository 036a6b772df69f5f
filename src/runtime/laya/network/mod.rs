//! Laya: a ModernBERT encoder reads a question, its options and a state together, and a small head
//! gives a logit for the marker before each option.

mod load;

use std::ops::Range;

use crate::backend::cpu::encoder::{Attention, Encoder, FeedForward, Linear, Segment};
use crate::backend::program::Norm;
use crate::error::Result;
use crate::weights::Weight;

pub struct Network {
    embedding: Weight,
    embedding_norm: Norm,
    encoder: Vec<Block>,
    /// Its bias also adds the embedding of the question's type, `choice`.
    encoder_norm: Norm,
    head: Vec<Block>,
    scorer: FeedForward,
    buffers: Buffers,
}

/// A pre-norm transformer layer.
struct Block {
    /// The first layer's input is normed already.
    attention_norm: Option<Norm>,
    query: Linear,
    key_and_value: Linear,
    attention: Attention,
    output: Linear,
    feed_forward: FeedForward,
}

/// Kept from one pass to the next.
#[derive(Default)]
struct Buffers {
    /// `[rows, hidden]`.
    stream: Vec<f32>,
    /// `[rows, hidden]`.
    queries: Vec<f32>,
    /// `[tokens, 2, hidden]`.
    keys_and_values: Vec<f32>,
    /// `[rows, hidden]`.
    attended: Vec<f32>,
}

/// Sequences packed end to end.
#[derive(Default)]
pub struct Batch {
    tokens: Vec<u32>,
    /// The rows that are scored.
    markers: Vec<usize>,
    /// Each sequence's markers, and its tokens.
    segments: Vec<Segment>,
}

impl Batch {
    /// Adds a sequence, and returns where the logits of its `marker` tokens will be.
    pub fn push(&mut self, tokens: &[u32], marker: u32) -> Range<usize> {
        let (first_token, first_marker) = (self.tokens.len(), self.markers.len());
        self.tokens.extend(tokens);
        let keys = first_token..self.tokens.len();
        (self.markers).extend(keys.clone().filter(|&row| self.tokens[row] == marker));
        let queries = first_marker..self.markers.len();
        self.segments.push(Segment {
            queries: queries.clone(),
            keys,
        });
        queries
    }

    pub fn tokens(&self) -> usize {
        self.tokens.len()
    }

    fn keep_markers(&self, rows: &mut Vec<f32>) {
        let width = rows.len() / self.tokens.len();
        for (kept, &row) in self.markers.iter().enumerate() {
            rows.copy_within(row * width..(row + 1) * width, kept * width);
        }
        rows.truncate(self.markers.len() * width);
    }
}

impl Network {
    /// One logit for each marker of the batch.
    pub fn logits(&mut self, cpu: &mut Encoder, batch: &Batch) -> Result<Vec<f32>> {
        let buffers = &mut self.buffers;
        cpu.embed(&self.embedding, &batch.tokens, &mut buffers.stream)?;
        cpu.normalize(&self.embedding_norm, &mut buffers.stream);
        cpu.lap(None, "embedding");

        for (layer, block) in self.encoder.iter().enumerate() {
            block.run(cpu, layer, batch, Rows::All, buffers);
        }
        cpu.normalize(&self.encoder_norm, &mut buffers.stream);
        cpu.lap(None, "norm");

        if let Some((last, others)) = self.head.split_last() {
            let first = self.encoder.len();
            for (layer, block) in (first..).zip(others) {
                block.run(cpu, layer, batch, Rows::All, buffers);
            }
            last.run(cpu, first + others.len(), batch, Rows::Markers, buffers);
        } else {
            batch.keep_markers(&mut buffers.stream);
        }
        let mut logits = Vec::new();
        cpu.feed_forward(&self.scorer, &buffers.stream, &mut logits);
        cpu.lap(None, "scorer");
        Ok(logits)
    }
}

/// The rows that a block goes on with, once all have given their keys and values.
enum Rows {
    All,
    Markers,
}

impl Block {
    fn run(
        &self,
        cpu: &mut Encoder,
        layer: usize,
        batch: &Batch,
        rows: Rows,
        buffers: &mut Buffers,
    ) {
        let Buffers {
            stream,
            queries,
            keys_and_values,
            attended,
        } = buffers;
        let (norm, layer) = (self.attention_norm.as_ref(), Some(layer));
        let mut segments = batch.segments.clone();

        cpu.project(&self.key_and_value, norm, stream, keys_and_values);
        match rows {
            Rows::All => (segments.iter_mut()).for_each(|it| it.queries = it.keys.clone()),
            Rows::Markers => batch.keep_markers(stream),
        }
        cpu.project(&self.query, norm, stream, queries);
        cpu.lap(layer, "qkv");

        cpu.attend(
            &self.attention,
            &segments,
            queries,
            keys_and_values,
            attended,
        );
        cpu.lap(layer, "attention");

        cpu.add_projection(&self.output, attended, stream);
        cpu.lap(layer, "attention output");

        cpu.add_feed_forward(&self.feed_forward, stream);
        cpu.lap(layer, "feed-forward");
    }
}
