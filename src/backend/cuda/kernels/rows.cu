// Operations on whole rows. blockIdx.x is the row.
#include "matrix.cuh"

struct Embed {
    Matrix matrix;
    const Token* tokens;
    float* output;
    u32 columns;
    float scale;
};

struct Rows {
    const float* input;
    float* output;
    const u32* sources;
    Norm norm;
    u32 columns, unused;
};

struct CopyPage {
    u64 from, to;         // Handles, as attention reads them.
    const uint2* layers;  // Where each layer starts in a slab, and its size in a page, in panels.
    u32 tokens, unused;
};

// The embedding has the layout of any matrix, so a tied output head is stored once.
KERNEL(1024) embed(PARAMETERS(Embed)) {
    start_next_kernel();
    await_inputs();
    u32 id = p.tokens[blockIdx.x].id, tile = id / 16, row = id % 8, lane = threadIdx.x % 32;
    bool high = id % 16 >= 8;
    float4 terms = p.matrix.terms[tile * 8 + row];
    float scale = (high ? terms.y : terms.x) * p.scale;
    u32 chunks = (p.columns + CHUNK_COLUMNS - 1) / CHUNK_COLUMNS;
    if (lane / 4 != row) return;
    for (u32 chunk = threadIdx.x / 32; chunk < chunks; chunk += blockDim.x / 32) {
        u32 fragments[4][4];
        with_layout(p.matrix.layout, [&](auto weights) {
            weights.template load<Plain>(p.matrix.chunks + ((u64)tile * chunks + chunk) * decltype(weights)::BYTES);
            UNROLL for (int step = 0; step < 4; step++) weights.unpack(step, fragments[step]);
        });
        UNROLL for (int i = 0; i < 8; i++) {
            u32 pair = high ? fragments[i / 2][i % 2 * 2 + 1] : fragments[i / 2][i % 2 * 2];
            u32 column = chunk * CHUNK_COLUMNS + i * 8 + lane % 4 * 2;
            float2 values = __half22float2(*(half2*)&pair);
            if (column < p.columns) *(float2*)(p.output + (u64)blockIdx.x * p.columns + column) = {values.x * scale, values.y * scale};
        }
    }
}

KERNEL(256) gather_rows(PARAMETERS(Rows)) {
    start_next_kernel();
    const float* input = p.input + (u64)p.sources[blockIdx.x] * p.columns;
    await_inputs();
    for (u32 at = threadIdx.x; at < p.columns; at += blockDim.x) p.output[(u64)blockIdx.x * p.columns + at] = input[at];
}

KERNEL(256) add_normed(PARAMETERS(Rows)) {
    start_next_kernel();
    await_inputs();
    const float4* input = (const float4*)(p.input + (u64)blockIdx.x * p.columns);
    float4* output = (float4*)(p.output + (u64)blockIdx.x * p.columns);
    float squares = 0;
    for (u32 at = threadIdx.x; at < p.columns / 4; at += blockDim.x) squares += squares_of(input[at]);
    float scale = rsqrtf(block_reduce(squares, Sum{}) / p.columns + p.norm.epsilon);
    for (u32 at = threadIdx.x; at < p.columns / 4; at += blockDim.x) {
        output[at] = output[at] + input[at] * scale * ((const float4*)p.norm.weight)[at];
    }
}

// blockIdx.x is a panel, of 256 units of 16 bytes, and blockIdx.y the layer.
KERNEL(256) copy_page(PARAMETERS(CopyPage)) {
    start_next_kernel();
    uint2 layer = p.layers[blockIdx.y];
    auto unit = [&](u64 page) { return (uint4*)(page & ~255ull) + (layer.x + (page & 255) * layer.y + blockIdx.x) * 256 + threadIdx.x; };
    await_inputs();
    if (blockIdx.x < layer.y && threadIdx.x / 8 < p.tokens) *unit(p.to) = *unit(p.from);
}
