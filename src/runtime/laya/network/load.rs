//! Laya's layers from the checkpoint's tensors. Matrices stay in the memory map.

use std::ops::Range;
use std::sync::Arc;

use super::{Block, Network};
use crate::backend::cpu::encoder::{Attention, Expansion, FeedForward, Linear, MAX_HEAD_SIZE};
use crate::backend::program::{Norm, Rope};
use crate::error::{ErrorKind, Result};
use crate::model::rope;
use crate::runtime::laya::checkpoint::LayaCheckpoint;
use crate::weights::Rotation;

/// The head is PyTorch's `TransformerEncoderLayer`, and no settings file gives its sizes.
const HEAD_EPSILON: f32 = 1e-5;
const HEAD_HEAD_SIZE: usize = 64;
const HEAD_EXPANSION: usize = 4;
/// `choice`, `score` and `noul`, in that order.
const QUESTION_TYPES: usize = 3;

impl Network {
    pub fn load(checkpoint: &LayaCheckpoint) -> Result<Self> {
        let (settings, hidden) = (&checkpoint.encoder, checkpoint.encoder.hidden);
        let embedding = "encoder.embeddings.tok_embeddings.weight";
        let embedding = checkpoint.matrix(embedding, [settings.vocabulary, hidden])?;
        let reader = Reader { checkpoint, hidden };

        let [global, sliding] =
            [settings.global_rope_base, settings.sliding_rope_base].map(|base| reader.rope(base));
        let encoder = settings.slides.iter().enumerate().map(|(layer, &slides)| {
            let rope = Some(if slides { &sliding } else { &global }.clone());
            let reach = slides.then_some(settings.reach);
            reader.encoder_block(layer, reader.attention(settings.heads, rope, reach)?)
        });
        let types = checkpoint.matrix("type_emb.weight", [QUESTION_TYPES, hidden])?;
        let head = (0..checkpoint.head.layers).map(|layer| reader.head_block(layer));
        Ok(Self {
            embedding,
            embedding_norm: reader.encoder_norm("encoder.embeddings.norm")?,
            encoder: encoder.collect::<Result<_>>()?,
            encoder_norm: Norm {
                bias: Some(types.rows(0..1)?.to_f32().into()),
                ..reader.encoder_norm("encoder.final_norm")?
            },
            head: head.collect::<Result<_>>()?,
            scorer: FeedForward {
                norm: reader.head_norm("scorer.0")?,
                expansion: Expansion::Gelu(reader.head_linear("scorer.1", [hidden, hidden])?),
                down: reader.head_linear("scorer.3", [1, hidden])?,
            },
            buffers: Default::default(),
        })
    }
}

struct Reader<'a> {
    checkpoint: &'a LayaCheckpoint,
    hidden: usize,
}

impl Reader<'_> {
    fn encoder_block(&self, layer: usize, attention: Attention) -> Result<Block> {
        let (hidden, inner) = (self.hidden, self.checkpoint.encoder.feed_forward);
        let name = |module: &str| format!("encoder.layers.{layer}.{module}");
        let part = |module, shape, rows| -> Result<Linear> {
            let matrix = self
                .checkpoint
                .matrix(&format!("{}.weight", name(module)), shape)?;
            Ok(Linear::new(&matrix.rows(rows)?, None))
        };
        let attention_norm = (layer > 0).then(|| self.encoder_norm(&name("attn_norm")));
        Ok(Block {
            attention_norm: attention_norm.transpose()?,
            query: part("attn.Wqkv", [3 * hidden, hidden], 0..hidden)?,
            key_and_value: part("attn.Wqkv", [3 * hidden, hidden], hidden..3 * hidden)?,
            attention,
            output: part("attn.Wo", [hidden, hidden], 0..hidden)?,
            feed_forward: FeedForward {
                norm: self.encoder_norm(&name("mlp_norm"))?,
                expansion: Expansion::GeGlu {
                    gate: part("mlp.Wi", [2 * inner, hidden], 0..inner)?,
                    up: part("mlp.Wi", [2 * inner, hidden], inner..2 * inner)?,
                },
                down: part("mlp.Wo", [hidden, inner], 0..hidden)?,
            },
        })
    }

    fn head_block(&self, layer: usize) -> Result<Block> {
        let (hidden, inner) = (self.hidden, HEAD_EXPANSION * self.hidden);
        let name = |module: &str| format!("head.layers.{layer}.{module}");
        let matrix =
            (self.checkpoint).matrix(&name("self_attn.in_proj_weight"), [3 * hidden, hidden])?;
        let bias = (self.checkpoint).vector(&name("self_attn.in_proj_bias"), 3 * hidden)?;
        let part = |rows: Range<usize>| -> Result<Linear> {
            Ok(Linear::new(
                &matrix.rows(rows.clone())?,
                Some(bias[rows].into()),
            ))
        };
        Ok(Block {
            attention_norm: Some(self.head_norm(&name("norm1"))?),
            query: part(0..hidden)?,
            key_and_value: part(hidden..3 * hidden)?,
            attention: self.attention((hidden / HEAD_HEAD_SIZE).max(1), None, None)?,
            output: self.head_linear(&name("self_attn.out_proj"), [hidden, hidden])?,
            feed_forward: FeedForward {
                norm: self.head_norm(&name("norm2"))?,
                expansion: Expansion::Relu(self.head_linear(&name("linear1"), [inner, hidden])?),
                down: self.head_linear(&name("linear2"), [hidden, inner])?,
            },
        })
    }

    fn attention(
        &self,
        heads: usize,
        rope: Option<Arc<Rope>>,
        reach: Option<usize>,
    ) -> Result<Attention> {
        let (hidden, head_size) = (self.hidden, self.hidden / heads);
        if heads * head_size != hidden || head_size > MAX_HEAD_SIZE {
            return Err(ErrorKind::InvalidModelFile.because(format!(
                "a hidden size of {hidden} does not make {heads} equal heads of at most {MAX_HEAD_SIZE}"
            )));
        }
        Ok(Attention {
            heads,
            head_size,
            rope,
            reach,
        })
    }

    fn rope(&self, base: f32) -> Arc<Rope> {
        let rotation = Rotation::plain(base, self.hidden / self.checkpoint.encoder.heads);
        Arc::new(rope::table(&rotation))
    }

    fn norm(&self, module: &str, bias: Arc<[f32]>, epsilon: f32) -> Result<Norm> {
        let weight = self
            .checkpoint
            .vector(&format!("{module}.weight"), self.hidden)?;
        Ok(Norm {
            weight,
            bias: Some(bias),
            epsilon,
        })
    }

    fn encoder_norm(&self, module: &str) -> Result<Norm> {
        self.norm(
            module,
            vec![0.0; self.hidden].into(),
            self.checkpoint.encoder.epsilon,
        )
    }

    fn head_norm(&self, module: &str) -> Result<Norm> {
        let bias = self
            .checkpoint
            .vector(&format!("{module}.bias"), self.hidden)?;
        self.norm(module, bias, HEAD_EPSILON)
    }

    fn head_linear(&self, module: &str, shape: [usize; 2]) -> Result<Linear> {
        let matrix = self.checkpoint.matrix(&format!("{module}.weight"), shape)?;
        let bias = self
            .checkpoint
            .vector(&format!("{module}.bias"), shape[0])?;
        Ok(Linear::new(&matrix, Some(bias)))
    }
}
