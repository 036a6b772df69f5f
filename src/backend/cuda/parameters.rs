//! The kernels' names and parameters. Each struct has a twin in `kernels/`, which explains it.

use bytemuck::{Pod, Zeroable};

/// A place in device memory; 0 is null.
pub type Address = u64;

macro_rules! kernels {
    ($($variant:ident $name:literal),* $(,)?) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Kernel { $($variant),* }

        pub const KERNEL_NAMES: &[&std::ffi::CStr] = &[$($name),*];
    };
}

kernels! {
    AddNormed c"add_normed", Attend64 c"attend_64", Attend128 c"attend_128", Attend256 c"attend_256",
    ChooseExperts c"choose_experts", CopyPage c"copy_page", DeltaConvolve c"delta_convolve",
    DeltaGate c"delta_gate", DeltaScan128 c"delta_scan_128", DeltaScan256 c"delta_scan_256",
    Embed c"embed", GatherRows c"gather_rows", JoinSplits c"join_splits", Matmul32 c"matmul_32",
    Matmul64 c"matmul_64", Matmul128 c"matmul_128", Matmul256 c"matmul_256", Matvec c"matvec",
    MergePartials c"merge_partials", MixExperts c"mix_experts", Rotate c"rotate", Sample c"sample",
    SortUses c"sort_uses", StageTokens c"stage_tokens",
}

macro_rules! parameters {
    ($($name:ident { $($($field:ident),+: $type:ty;)+ })*) => {$(
        #[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
        #[repr(C)]
        pub struct $name { $($(pub $field: $type,)+)+ }
    )*};
}

parameters! {
    Norm { weight: Address; epsilon: f32; unused: u32; }
    Matrix { chunks, terms: Address; layout, tiles, outputs, first_output: u32; }
    Output { values: Address; width, ending: u32; }
    MatvecPart { matrix: Matrix; blocks, chunk_bytes: u32; }
    Matvec {
        parts: [MatvecPart; 3]; input: Address; norm: Norm; output: Output;
        experts: Address;
        uses, tokens, columns, block_tiles, splits, split_chunks, inverse_splits, unused: u32;
    }
    Staged { halves, scales: Address; tokens, padded_tokens: u32; }
    Stage { input: Address; norm: Norm; staged: Staged; sources: Address; gathers, columns: u32; }
    Matmul {
        matrix: Matrix; staged: Staged; output: Output; experts, partials: Address;
        chunks, chunk_bytes, splits, stages: u32;
    }
    Attention {
        tokens, stretches, pages, input, output, queries, partials, weights, frequencies: Address;
        norms: [Norm; 2]; layer_offset: u64;
        heads, kv_heads, size, padded_size, gated, window, pairs, interleaved, zero, unused: u32;
        magnitude, scale: f32;
    }
    Embed { matrix: Matrix; tokens, output: Address; columns: u32; scale: f32; }
    Rows { input, output, sources: Address; norm: Norm; columns, unused: u32; }
    CopyPage { from, to: u64; layers: Address; tokens, unused: u32; }
    Routing {
        logits, choices, shares, slots, slot_tokens, tile_experts, results, shared_results, output: Address;
        tokens, experts, chosen, renormalize, logit_width, columns, tiles, tile_tokens: u32;
    }
    DeltaNet {
        tokens, spans, input, mixed, output, convolution, decay, decay_bias: Address;
        norm: Norm; layer_offset: u64;
        key_heads, value_heads, key_size, value_size, tiled_heads, taps: u32;
    }
    Sample { draws, words, logits, tokens: Address; width, unused: u32; }
}
