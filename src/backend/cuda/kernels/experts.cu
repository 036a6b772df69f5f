// Routing around the experts' matrix products. A "use" is one token's choice of one expert.
#include "common.cuh"

struct Routing {
    const float* logits;  // [tokens, logit_width]: the experts, then the shared expert's gate.
    u32* choices;         // [uses]
    float* shares;        // [uses]
    // Uses sorted by expert, each expert's padded to whole tiles. `slots` is null if they stay unsorted.
    u32* slots;         // [uses]
    u32* slot_tokens;   // [tiles * tile_tokens]
    u32* tile_experts;  // [tiles]
    const float* results;
    const float* shared_results;  // Null without a shared expert.
    float* output;
    u32 tokens, experts, chosen, renormalize, logit_width, columns, tiles, tile_tokens;
};

// A warp a token.
KERNEL(32) choose_experts(PARAMETERS(Routing)) {
    start_next_kernel();
    await_inputs();
    const float* logits = p.logits + (u64)blockIdx.x * p.logit_width;
    u32 first_use = blockIdx.x * p.chosen;
    u64 previous = ~0ull;
    float highest = 0, total = 0;
    for (u32 choice = 0; choice < p.chosen; choice++) {
        u64 best = 0;
        for (u32 expert = threadIdx.x; expert < p.experts; expert += 32) {
            u64 rank = rank_of(logits[expert], expert);
            if (rank < previous || choice == 0) best = max(best, rank);
        }
        previous = warp_reduce(best, Highest{});
        if (choice == 0) highest = ranked_value(previous);
        total += expf(ranked_value(previous) - highest);
        if (threadIdx.x == choice % 32) p.choices[first_use + choice] = ranked_index(previous);
    }
    if (!p.renormalize) {
        total = 0;
        for (u32 expert = threadIdx.x; expert < p.experts; expert += 32) total += expf(logits[expert] - highest);
        total = warp_reduce(total, Sum{});
    }
    for (u32 choice = threadIdx.x; choice < p.chosen; choice += 32) {
        p.shares[first_use + choice] = expf(logits[p.choices[first_use + choice]] - highest) / total;
    }
}

// One block. The order within an expert varies between runs, but no result depends on its slot.
KERNEL(1024) sort_uses(PARAMETERS(Routing)) {
    start_next_kernel();
    u32 *counts = (u32*)shared, *starts = counts + p.experts, uses = p.tokens * p.chosen;
    for (u32 expert = threadIdx.x; expert < p.experts; expert += blockDim.x) counts[expert] = 0;
    await_inputs();
    for (u32 slot = threadIdx.x; slot < p.tiles * p.tile_tokens; slot += blockDim.x) p.slot_tokens[slot] = NONE;
    for (u32 tile = threadIdx.x; tile < p.tiles; tile += blockDim.x) p.tile_experts[tile] = NONE;
    __syncthreads();
    for (u32 use = threadIdx.x; use < uses; use += blockDim.x) p.slots[use] = atomicAdd(counts + p.choices[use], 1);
    __syncthreads();
    u32 shift = __ffs(p.tile_tokens) - 1;
    auto tiles_of = [&](u32 expert) { return (counts[expert] + p.tile_tokens - 1) >> shift; };
    for (u32 expert = threadIdx.x; expert < p.experts; expert += blockDim.x) {
        u32 start = 0;
        for (u32 earlier = 0; earlier < expert; earlier++) start += tiles_of(earlier);
        starts[expert] = start * p.tile_tokens;
        for (u32 tile = 0; tile < tiles_of(expert); tile++) p.tile_experts[start + tile] = expert;
    }
    __syncthreads();
    for (u32 use = threadIdx.x; use < uses; use += blockDim.x) {
        p.slot_tokens[p.slots[use] += starts[p.choices[use]]] = use / p.chosen;
    }
}

// blockIdx.x is the token; a thread takes four columns.
KERNEL(128) mix_experts(PARAMETERS(Routing)) {
    start_next_kernel();
    await_inputs();
    u32 token = blockIdx.x, at = blockIdx.y * blockDim.x + threadIdx.x, width = p.columns / 4;
    if (at >= width) return;
    float4* output = (float4*)p.output + (u64)token * width + at;
    float4 sum = *output;
#pragma unroll 4
    for (u32 use = token * p.chosen; use < (token + 1) * p.chosen; use++) {
        sum = sum + ((const float4*)p.results)[(u64)(p.slots ? p.slots[use] : use) * width + at] * p.shares[use];
    }
    if (p.shared_results) {
        float gate = sigmoid(p.logits[(u64)token * p.logit_width + p.experts]);
        sum = sum + ((const float4*)p.shared_results)[(u64)token * width + at] * gate;
    }
    *output = sum;
}
