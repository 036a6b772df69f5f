// A matrix times many tokens. Eight warps take 16 rows each, unpack them in registers and multiply
// them by a tile of tokens in shared memory.
#include "matrix.cuh"
#include "tensor.cuh"

// Tokens as the tensor cores read them.
struct Staged {
    u8* halves;     // [chunks, padded_tokens] swizzled rows
    float* scales;  // [padded_tokens]
    u32 tokens, padded_tokens;
};

struct Stage {
    const float* input;
    Norm norm;
    Staged staged;
    // If not null, the slots that hold NONE are left out, and with `gathers` the others name their row.
    const u32* sources;
    u32 gathers, columns;
};

struct Matmul {
    Matrix matrix;
    Staged staged;
    Output output;
    const u32* experts;  // If not null, the expert of each tile of tokens, or NONE.
    float2* partials;    // [splits, tokens, padded tiles, 8], used with more than one split.
    u32 chunks, chunk_bytes, splits, stages;
};

// A block a token. The norm's division is left to the product's ending, as `matvec` leaves it, so
// that both round the same numbers.
KERNEL(512) stage_tokens(PARAMETERS(Stage)) {
    start_next_kernel();
    if (p.norm.weight && threadIdx.x * 32 < p.columns) prefetch_line(p.norm.weight + threadIdx.x * 32);
    await_inputs();
    u32 token = blockIdx.x, source = p.sources ? p.sources[token] : token;
    if (source == NONE) return;
    const float4* input = (const float4*)(p.input + (u64)(p.gathers ? source : token) * p.columns);
    auto weigh = [&](float4 values, u32 at) { return p.norm.weight ? values * __ldg((const float4*)p.norm.weight + at) : values; };
    float squares = 0, magnitude = 0;
#pragma unroll 4
    for (u32 at = threadIdx.x; at < p.columns / 4; at += blockDim.x) {
        float4 values = input[at];
        squares += squares_of(values);
        magnitude = fmaxf(magnitude, magnitude_of(weigh(values, at)));
    }
    Range range(block_reduce(magnitude, Highest{}));
    float scale = p.norm.weight ? rsqrtf(block_reduce(squares, Sum{}) / p.columns + p.norm.epsilon) : 1.0f;
    if (threadIdx.x == 0) p.staged.scales[token] = range.back * scale;
#pragma unroll 4
    for (u32 at = threadIdx.x; at < (p.columns + 63) / 64 * 16; at += blockDim.x) {
        float4 values = at < p.columns / 4 ? weigh(input[at], at) * range.into_half : float4{};
        u8* chunk = p.staged.halves + (u64)(at / 16) * p.staged.padded_tokens * 128;
        *(uint2*)(chunk + swizzled(token, at / 2 % 8) + at % 2 * 8) = {pack_halves(values.x, values.y),
                                                                       pack_halves(values.z, values.w)};
    }
}

namespace {

// 128 rows by TOKENS tokens, over some of the chunks.
template <int TOKENS>
struct Job {
    u32 first_token, first_tile, stored_tile, split, begin, end;

    static INLINE u32 count(const Matmul& p) {
        return (p.staged.tokens + TOKENS - 1) / TOKENS * (p.matrix.padded_tiles() / BLOCK_TILES) * p.splits;
    }

    INLINE Job(const Matmul& p, u32 index) {
        u32 token_tiles = (p.staged.tokens + TOKENS - 1) / TOKENS, row_blocks = p.matrix.padded_tiles() / BLOCK_TILES;
        // Neighbouring jobs share weights, or with experts their tokens: many tiles of those are empty.
        u32 token_tile = p.experts ? index / row_blocks : index % token_tiles;
        u32 expert = p.experts ? p.experts[token_tile] : 0;
        first_token = token_tile * TOKENS;
        first_tile = (p.experts ? index : index / token_tiles) % row_blocks * BLOCK_TILES;
        stored_tile = expert * p.matrix.padded_tiles() + first_tile;
        split = index / token_tiles / row_blocks;
        begin = p.chunks * split / p.splits;
        end = expert == NONE ? begin : p.chunks * (split + 1) / p.splits;
    }

    INLINE const u8* weights(const Matmul& p, u32 tile, u32 chunk) const {
        return p.matrix.chunks + ((u64)(stored_tile + tile) * p.chunks + chunk) * p.chunk_bytes;
    }

    INLINE const u8* tokens(const Matmul& p, u32 chunk) const {
        return p.staged.halves + ((u64)chunk * p.staged.padded_tokens + first_token) * 128;
    }
};

// A ring of stages in shared memory, each a chunk of tokens and then one of each warp's weights.
template <int TOKENS>
struct Ring {
    const Matmul& p;
    u32 stage = 0, lap = 0;

    INLINE u32 stage_bytes() const { return (TOKENS * 128 + BLOCK_TILES * p.chunk_bytes + 1023) / 1024 * 1024; }
    INLINE u8* current() const { return shared + stage * stage_bytes(); }
    INLINE void advance() {
        if (++stage == p.stages) stage = 0, lap ^= 1;
    }

#if HOPPER
    // A third warpgroup fills the stages through the copy engine, so the other two never wait for each
    // other and one unpacks while the other multiplies.
    INLINE u32 filled() const { return shared_address(shared) + p.stages * stage_bytes() + stage * 16; }
    INLINE u32 emptied() const { return filled() + 8; }

    static INLINE void await(u32 barrier, u32 parity) {
        u32 passed;
        do {
            asm volatile("{.reg .pred p; mbarrier.try_wait.parity.shared::cta.b64 p, [%1], %2; selp.u32 %0, 1, 0, p;}"
                         : "=r"(passed)
                         : "r"(barrier), "r"(parity)
                         : "memory");
        } while (!passed);
    }

    INLINE void open() {
        if (threadIdx.x < p.stages) {
            asm volatile("mbarrier.init.shared::cta.b64 [%0], 4;" ::"r"(filled() + threadIdx.x * 16) : "memory");
            asm volatile("mbarrier.init.shared::cta.b64 [%0], 256;" ::"r"(emptied() + threadIdx.x * 16) : "memory");
        }
        await_copies();
    }

    INLINE void copy(u32 to, const u8* from, u32 bytes) const {
        asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];" ::"r"(
                         shared_address(current()) + to),
                     "l"(from), "r"(bytes), "r"(filled())
                     : "memory");
    }

    // Each of the four warps takes two tiles of weights, and the first the tokens too.
    INLINE void fill(const Job<TOKENS>& job, u32 warp) {
        u32 token_bytes = warp == 0 ? TOKENS * 128 : 0, to = TOKENS * 128 + 2 * warp * p.chunk_bytes;
        for (u32 chunk = job.begin; chunk < job.end; chunk++, advance()) {
            await(emptied(), lap ^ 1);
            if (threadIdx.x % 32 == 0) {
                asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(filled()),
                             "r"(token_bytes + 2 * p.chunk_bytes)
                             : "memory");
                if (token_bytes) copy(0, job.tokens(p, chunk), token_bytes);
                copy(to, job.weights(p, 2 * warp, chunk), p.chunk_bytes);
                copy(to + p.chunk_bytes, job.weights(p, 2 * warp + 1, chunk), p.chunk_bytes);
            }
            __syncwarp();
        }
    }

    INLINE const u8* take(const Job<TOKENS>&, u32) {
        await(filled(), lap);
        return current();
    }

    // Every lane arrives: it costs no more than one for the warp, and racecheck can follow it.
    INLINE void release() {
        asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(emptied()) : "memory");
        advance();
    }
#else
    // There are two stages, and every thread helps to fill one while the other is multiplied.
    INLINE void open() {}

    INLINE void fill(const Job<TOKENS>& job, u32 chunk, u8* to) {
        UNROLL for (u32 at = 0; at < TOKENS * 128; at += 256 * 16) {
            copy_16(to + at + threadIdx.x * 16, job.tokens(p, chunk) + at + threadIdx.x * 16);
        }
        u32 warp = threadIdx.x / 32;
        for (u32 at = threadIdx.x % 32 * 16; at < p.chunk_bytes; at += 512) {
            copy_16(to + TOKENS * 128 + warp * p.chunk_bytes + at, job.weights(p, warp, chunk) + at);
        }
    }

    INLINE const u8* take(const Job<TOKENS>& job, u32 chunk) {
        if (chunk == job.begin) fill(job, chunk, current());
        await_copies();
        if (chunk + 1 < job.end) fill(job, chunk + 1, shared + (stage ^ 1) * stage_bytes());
        return current();
    }

    INLINE void release() { advance(); }
#endif
};

template <int TOKENS>
INLINE void finish_job(const Matmul& p, const Job<TOKENS>& job, const float (&sums)[TOKENS / 2]) {
    u32 warp = threadIdx.x / 32, row = threadIdx.x % 32 / 4, tile = job.first_tile + warp;
    u32 first = job.first_token + threadIdx.x % 4 * 2;
    if (p.splits > 1) {
        UNROLL for (int i = 0; i < TOKENS / 4; i++) {
            u32 token = first + i / 2 * 8 + i % 2, at = i / 2 * 4 + i % 2;
            if (token >= p.staged.tokens) break;
            p.partials[((job.split * p.staged.tokens + token) * p.matrix.padded_tiles() + tile) * 8 + row] = {sums[at], sums[at + 2]};
        }
        return;
    }
    float4 terms = __ldg(p.matrix.terms + (u64)(job.stored_tile + warp) * 8 + row);
    with_ending(p.output.ending, [&](auto known) {
        // Loads cannot pass the stores, so the scales are read in batches.
        constexpr int BATCH = TOKENS < 128 ? 4 : 8;
        UNROLL for (int batch = 0; batch < TOKENS / 8; batch += BATCH) {
            float2 scales[BATCH];
            UNROLL for (int i = 0; i < BATCH; i++) scales[i] = *(const float2*)(p.staged.scales + first + (batch + i) * 8);
            UNROLL for (int i = 0; i < 2 * BATCH; i++) {
                u32 token = first + (batch + i / 2) * 8 + i % 2, at = (batch + i / 2) * 4 + i % 2;
                if (token < p.staged.tokens) {
                    finish_as<decltype(known)::VALUE>(p.matrix, outputs_of(p.matrix, p.output, token), tile, row, terms,
                                                      i % 2 ? scales[i / 2].y : scales[i / 2].x, {sums[at], sums[at + 2]});
                }
            }
        }
    });
}

template <int TOKENS>
INLINE void matmul(const Matmul& p) {
    start_next_kernel();
    u32 warp = __shfl_sync(WHOLE_WARP, threadIdx.x / 32, 0), jobs = Job<TOKENS>::count(p);
    Ring<TOKENS> ring{p};
    ring.open();
    if (!p.experts && threadIdx.x < BLOCK_TILES) {
        Job<TOKENS> job(p, blockIdx.x);
        u32 bytes = min((job.end - job.begin) * p.chunk_bytes, 8192u);
        if (job.first_token == 0) prefetch_range(job.weights(p, threadIdx.x, job.begin), bytes);
    }
    await_inputs();
#if HOPPER
    // The widest tile needs the registers of the filling warps.
    if (warp >= BLOCK_TILES) {
        if (TOKENS == 256) asm volatile("setmaxnreg.dec.sync.aligned.u32 40;");
        for (u32 index = blockIdx.x; index < jobs; index += gridDim.x) ring.fill(Job<TOKENS>(p, index), warp - BLOCK_TILES);
        return;
    }
    if (TOKENS == 256) asm volatile("setmaxnreg.inc.sync.aligned.u32 232;");
#endif
    for (u32 index = blockIdx.x; index < jobs; index += gridDim.x) {
        Job<TOKENS> job(p, index);
        if (job.begin == job.end) continue;
        float sums[TOKENS / 2] = {};
        for (u32 chunk = job.begin; chunk < job.end; chunk++) {
            const u8* stage = ring.take(job, chunk);
            u32 fragments[4][4];
            with_layout(p.matrix.layout, [&](auto weights) {
                weights.template load<Plain>(stage + TOKENS * 128 + warp * decltype(weights)::BYTES);
                UNROLL for (int step = 0; step < 4; step++) weights.unpack(step, fragments[step]);
            });
            multiply_tile<false, 0>(sums, fragments, stage);
            ring.release();
        }
        finish_job(p, job, sums);
    }
}

}  // namespace

constexpr int MATMUL_THREADS = HOPPER ? 384 : 256;
KERNEL(MATMUL_THREADS, 2) matmul_32(PARAMETERS(Matmul)) { matmul<32>(p); }
KERNEL(MATMUL_THREADS, HOPPER ? 1 : 2) matmul_128(PARAMETERS(Matmul)) { matmul<128>(p); }
#if HOPPER
KERNEL(MATMUL_THREADS, 2) matmul_64(PARAMETERS(Matmul)) { matmul<64>(p); }
KERNEL(MATMUL_THREADS, 1) matmul_256(PARAMETERS(Matmul)) { matmul<256>(p); }
#endif

// Adds a split product's parts in a fixed order. blockIdx.y is the token.
KERNEL(256) join_splits(PARAMETERS(Matmul)) {
    start_next_kernel();
    u32 at = blockIdx.x * blockDim.x + threadIdx.x, token = blockIdx.y, pairs = p.matrix.padded_tiles() * 8;
    float4 terms = __ldg(p.matrix.terms + min(at, pairs - 1));
    await_inputs();
    if (at >= pairs) return;
    float scale = p.staged.scales[token];
    float2 sums = {};
#pragma unroll 8
    for (u32 split = 0; split < p.splits; split++) {
        float2 part = p.partials[(split * p.staged.tokens + token) * pairs + at];
        sums.x += part.x, sums.y += part.y;
    }
    finish(p.matrix, p.output, token, at / 8, at % 8, terms, scale, sums);
}
