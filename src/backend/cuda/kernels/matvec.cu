// A matrix times at most eight tokens, with the norm before it and the bias, gate or residual after.
//
// A block fills a multiprocessor and takes a few tiles of 16 rows, each split by columns among some
// warps. Weights go from memory straight to the tensor cores' registers. With quantized weights the
// limit is instructions, not memory, so there is no division and little counting here.
#include "matrix.cuh"
#include "tensor.cuh"

struct MatvecPart {
    Matrix matrix;
    u32 blocks, chunk_bytes;
};

struct Matvec {
    MatvecPart parts[3];
    const float* input;
    Norm norm;
    Output output;
    // If not null, blockIdx.y is one token's use of one expert, and `uses` of them share an input row.
    const u32* experts;
    u32 uses, tokens, columns, block_tiles, splits, split_chunks;
    u32 inverse_splits;  // 1024 / splits, rounded up.
    u32 unused;
};

namespace {

// The start of shared memory. The tokens' halves follow it.
struct Workspace {
    float4 sums[32][32];
    float magnitudes[32], squares[32], scales[8];
};

// The 16 extra bytes put neighbouring tokens in different banks.
INLINE u32 token_at(u32 token, u32 chunks) { return sizeof(Workspace) + token * (chunks * 128 + 16); }

// Turns the tokens into right fragments: 32 bytes a chunk for each of a token's four lanes.
INLINE void stage_input(const Matvec& p, const float* input, u32 chunks, u32 warp) {
    constexpr int HELD = 2;
    Workspace& space = *(Workspace*)shared;
    u32 lane = threadIdx.x % 32, warps = blockDim.x / 32;
    // Warps take turns at the tokens, whose number is rounded up to a power of two.
    u32 shift = 32 - __clz(p.tokens - 1), turns = 1 << shift, token = warp & turns - 1;
    u32 first = (warp >> shift) * 32 + lane, stride = (warps - token + turns - 1 >> shift) * 32;
    u32 present = token < p.tokens ? p.columns / 4 : 0, padded = token < p.tokens ? chunks * 16 : 0;
    const float4* row = (const float4*)input + token * present;
    float squares = 0, magnitude = 0;
    auto read = [&](u32 at) { return at < present ? row[at] : float4{}; };
    auto weigh = [&](float4 values, u32 at) {
        return p.norm.weight && at < present ? values * __ldg((const float4*)p.norm.weight + at) : values;
    };
    auto measure = [&](float4 values, u32 at) {
        squares += squares_of(values);
        values = weigh(values, at);
        magnitude = fmaxf(magnitude, magnitude_of(values));
        return values;
    };
    float4 held[HELD];
    UNROLL for (int i = 0; i < HELD; i++) held[i] = read(first + i * stride);
    UNROLL for (int i = 0; i < HELD; i++) {
        if (first + i * stride < present) held[i] = measure(held[i], first + i * stride);
    }
#pragma unroll 2
    for (u32 at = first + HELD * stride; at < present; at += stride) measure(row[at], at);
    magnitude = warp_magnitude(magnitude);
    if (p.norm.weight) squares = warp_reduce(squares, Sum{});
    if (lane == 0) space.magnitudes[warp] = magnitude, space.squares[warp] = squares;
    __syncthreads();

    bool same_token = lane < warps && (lane & turns - 1) == token;
    Range range(warp_magnitude(same_token ? space.magnitudes[lane] : 0));
    u32* halves = (u32*)(shared + token_at(token, chunks));
    auto write = [&](float4 values, u32 at) {
        u32 word = at / 16 * 32 + at % 2 * 16 + at % 16 / 2;
        values = values * range.into_half;
        halves[word] = pack_halves(values.x, values.y);
        halves[word + 8] = pack_halves(values.z, values.w);
    };
    UNROLL for (int i = 0; i < HELD; i++) {
        if (first + i * stride < padded) write(held[i], first + i * stride);
    }
#pragma unroll 2
    for (u32 at = first + HELD * stride; at < padded; at += stride) write(weigh(read(at), at), at);
    __syncthreads();

    if (warp < p.tokens) {
        squares = warp_reduce(same_token ? space.squares[lane] : 0, Sum{});
        float scale = p.norm.weight ? rsqrtf(__fdividef(squares, p.columns) + p.norm.epsilon) : 1.0f;
        if (lane == 0) space.scales[token] = range.back * scale;
    }
}

template <class Weights>
constexpr int DEPTH_OF = sizeof(Weights) <= 32 ? 3 : 2;

// The chunks that a lane has on their way: any more would delay the input behind them.
struct Lookahead {
    u32 words[32];

    template <class Weights>
    INLINE Weights& at(int index) {
        return *(Weights*)(words + index * (32 / DEPTH_OF<Weights>));
    }
};

template <class Weights>
INLINE void multiply_chunks(float* sums, Lookahead& ahead, const u8* weights, const u8* halves, int left) {
    constexpr int DEPTH = DEPTH_OF<Weights>;
    auto multiply = [&](int i) {
        UNROLL for (int step = 0; step < 4; step += 2) {
            uint4 right = *(const uint4*)(halves + i * 128 + step * 8);
            u32 fragment[4];
            ahead.at<Weights>(i).unpack(step, fragment);
            multiply_fragment(sums, fragment, right.x, right.y);
            ahead.at<Weights>(i).unpack(step + 1, fragment);
            multiply_fragment(sums, fragment, right.z, right.w);
        }
    };
#pragma unroll 1
    for (; left > 0; left -= DEPTH, weights += DEPTH * Weights::BYTES, halves += DEPTH * 128) {
        UNROLL for (int i = 0; i < DEPTH; i++) {
            if (i >= left) return;
            multiply(i);
            if (i + DEPTH < left) ahead.at<Weights>(i).template load<Streamed>(weights + (i + DEPTH) * Weights::BYTES);
        }
    }
}

}  // namespace

// There are at least eight warps.
KERNEL(1024) matvec(PARAMETERS(Matvec)) {
    start_next_kernel();
    u32 block = blockIdx.x, which = 0;
    while (block >= p.parts[which].blocks) block -= p.parts[which++].blocks;
    const Matrix& matrix = p.parts[which].matrix;
    u32 warp = __shfl_sync(WHOLE_WARP, threadIdx.x / 32, 0), lane = threadIdx.x % 32;
    u32 chunks = (p.columns + CHUNK_COLUMNS - 1) / CHUNK_COLUMNS, chunk_bytes = p.parts[which].chunk_bytes;
    u32 own_tile = warp * p.inverse_splits >> 10, split = warp - own_tile * p.splits, begin = split * p.split_chunks;
    u32 tile = block * p.block_tiles + own_tile, stored_tile = tile;
    int count = own_tile < p.block_tiles && tile < matrix.tiles ? min(p.split_chunks, chunks - begin) : 0;
    const float* input = p.input;
    if (p.experts) {
        await_inputs();
        stored_tile += p.experts[blockIdx.y] * matrix.padded_tiles();
        input += blockIdx.y / p.uses * p.columns;
    }
    const u8* weights = matrix.chunks + (u64)(stored_tile * chunks + begin) * chunk_bytes;
    const float4* terms = matrix.terms + stored_tile * 8 + lane / 4;
    bool finishes = count > 0 && split == 0;

    Lookahead ahead;
    with_layout(matrix.layout, [&](auto blank) {
        using Weights = decltype(blank);
        constexpr int DEPTH = DEPTH_OF<Weights>;
        UNROLL for (int i = 0; i < DEPTH; i++) {
            if (i < count) ahead.at<Weights>(i).template load<Streamed>(weights + i * Weights::BYTES);
        }
    });
    if (p.norm.weight && threadIdx.x * 32 < p.columns) prefetch_line(p.norm.weight + threadIdx.x * 32);
    if (finishes) prefetch_line(terms);

    await_inputs();
    stage_input(p, input, chunks, warp);
    float sums[4] = {};
    const u8* halves = shared + token_at(min(lane / 4, p.tokens - 1), chunks) + begin * 128 + lane % 4 * 32;
    with_layout(matrix.layout, [&](auto blank) { multiply_chunks<decltype(blank)>(sums, ahead, weights, halves, count); });

    Workspace& space = *(Workspace*)shared;
    u32 token = lane % 4 * 2;
    float4 total = {sums[0], sums[1], sums[2], sums[3]}, row_terms;
    if (finishes) row_terms = __ldg(terms);
    else if (token < p.tokens) space.sums[warp][lane] = total;
    __syncthreads();
    if (!finishes || token >= p.tokens) return;
#pragma unroll 5
    for (u32 other = 1; other < p.splits; other++) total = total + space.sums[warp + other][lane];
    finish(matrix, p.output, blockIdx.y + token, tile, lane / 4, row_terms, space.scales[token], {total.x, total.z});
    if (token + 1 < p.tokens) finish(matrix, p.output, token + 1, tile, lane / 4, row_terms, space.scales[token + 1], {total.y, total.w});
}
