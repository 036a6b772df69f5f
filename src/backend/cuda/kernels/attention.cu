// Attention over the paged cache: rotate and store, attend, and merge what was attended in parts.
//
// Heads are padded with zeros to 64, 128 or 256. In a page, a key-value head is its keys and then its
// values, each as panels of 32 swizzled rows: the form in which the tensor cores read them.
#include "tensor.cuh"

// Some consecutive tokens of the step, and a range of keys that starts on a page.
struct Stretch {
    u32 first_token, tokens, lowest_position, first_page, key_begin, key_end;
    u32 partial;  // Which of each token's partial results this is, or NONE if it is the whole.
    u32 settled_keys;
};

struct Attention {
    const Token* tokens;
    const Stretch* stretches;
    const u64* pages;
    const float* input;
    float* output;
    half* queries;    // [tokens, heads, padded_size]
    float* partials;  // [partials, heads, padded_size], not yet divided by their weight.
    float2* weights;  // [partials, heads]: the highest score and the sum of exponentials.
    const float* frequencies;  // [2, pairs]: for short sequences, then for long ones.
    Norm norms[2];  // Of queries and keys.
    u64 layer_offset;
    u32 heads, kv_heads, size, padded_size, gated, window, pairs, interleaved;
    u32 zero, unused;
    float magnitude, scale;  // `scale` includes log2(e).

    INLINE u32 query_stride() const { return size << gated; }
    INLINE const float* row(u32 token) const { return input + (u64)token * (heads * query_stride() + 2 * kv_heads * size); }

    // A page's handle is the address of its slab plus its index in the slab.
    INLINE u8* head_of_page(u64 page, u32 kv_head) const {
        return (u8*)(page & ~255ull) + layer_offset + ((u32)(page & 255) * kv_heads + kv_head) * padded_size * 128;
    }

    INLINE void store(u32 token, u32 head, u32 at, float2 values) const {
        if (at >= size) return;
        if (gated) {
            float2 gates = *(const float2*)(row(token) + (2 * head + 1) * size + at);
            values = {values.x * sigmoid(gates.x), values.y * sigmoid(gates.y)};
        }
        *(float2*)(output + ((u64)token * heads + head) * size + at) = values;
    }
};

// blockIdx.x is the token, and the warps of gridDim.y blocks divide its heads.
KERNEL(256) rotate(PARAMETERS(Attention)) {
    start_next_kernel();
    // What a dimension of a query or key takes from itself and from its partner, norm included.
    __shared__ __align__(16) float own[2][256], other[2][256];
    __shared__ __align__(16) u32 partners[256];
    Token token = p.tokens[blockIdx.x];
    if (u32 at = threadIdx.x; at < p.size) {
        float cosine = 1, sine = 0;
        u32 partner = at;
        if (at < 2 * p.pairs) {
            bool second = p.interleaved ? at % 2 : at >= p.pairs;
            u32 pair = p.interleaved ? at / 2 : at - second * p.pairs;
            partner = p.interleaved ? at ^ 1 : pair + !second * p.pairs;
            float frequency = p.frequencies[token.long_rope * p.pairs + pair];
            sincosf((float)token.position * frequency, &sine, &cosine);
            cosine *= p.magnitude, sine *= second ? p.magnitude : -p.magnitude;
        }
        partners[at] = partner;
        UNROLL for (int kind = 0; kind < 2; kind++) {
            const float* weight = p.norms[kind].weight;
            own[kind][at] = weight ? cosine * weight[at] : cosine;
            other[kind][at] = weight ? sine * weight[partner] : sine;
        }
    }
    __syncthreads();
    await_inputs();

    u32 lane = threadIdx.x % 32;
    for (u32 head = blockIdx.y * 8 + threadIdx.x / 32; head < p.heads + 2 * p.kv_heads; head += gridDim.y * 8) {
        u32 kind = (head >= p.heads) + (head >= p.heads + p.kv_heads);
        const float* input = p.row(blockIdx.x) + (kind ? p.heads * p.query_stride() + (head - p.heads) * p.size : head * p.query_stride());
        float4 values[2] = {};
        float squares = 0;
        UNROLL for (int i = 0; i < 2; i++) {
            u32 at = i * 128 + lane * 4;
            if (at >= p.size) continue;
            values[i] = *(const float4*)(input + at);
            if (kind == 2) continue;
            uint4 from = *(const uint4*)(partners + at);
            float4 partner = {input[from.x], input[from.y], input[from.z], input[from.w]};
            squares += squares_of(values[i]);
            values[i] = values[i] * *(const float4*)(own[kind] + at) + partner * *(const float4*)(other[kind] + at);
        }
        float scale = 1;
        if (kind < 2 && p.norms[kind].weight) scale = rsqrtf(warp_reduce(squares, Sum{}) / p.size + p.norms[kind].epsilon);
        UNROLL for (int i = 0; i < 2; i++) {
            u32 at = i * 128 + lane * 4;
            if (at >= p.padded_size) continue;
            u8* to = (u8*)(p.queries + ((u64)blockIdx.x * p.heads + head) * p.padded_size + at);
            if (kind) {
                u32 panel = ((kind - 1) * p.padded_size + at) / 64;
                to = p.head_of_page(token.page, head - p.heads - (kind - 1) * p.kv_heads) + panel * PAGE_TOKENS * 128 +
                     swizzled(token.position % PAGE_TOKENS, at / 8 % 8) + at % 8 * 2;
            }
            float4 scaled = values[i] * scale;
            *(uint2*)to = {pack_halves(scaled.x, scaled.y), pack_halves(scaled.z, scaled.w)};
        }
    }
}

namespace {

INLINE float power_of_two(float exponent) {
    asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(exponent));
    return exponent;
}

// Flash attention for one key-value head and one stretch. The 64 rows are the stretch's tokens times
// the query heads of the group, so a group reads its keys once.
template <int SIZE>
INLINE void attend(const Attention& p) {
    constexpr int KEYS = SIZE == 256 ? 32 : 64, PANEL_BYTES = KEYS * 128, STAGE_BYTES = KEYS * SIZE * 4;
    start_next_kernel();
    const Stretch stretch = p.stretches[blockIdx.y];
    u32 kv_head = blockIdx.x, group = p.heads / p.kv_heads, rows = stretch.tokens * group;
    if (rows == 0) return await_inputs();
    auto window_start = [&](u32 position) { return position >= p.window ? position + 1 - p.window : 0; };
    u32 begin = max(stretch.key_begin, window_start(stretch.lowest_position) / PAGE_TOKENS * PAGE_TOKENS);
    u32 end = stretch.key_end;
    auto page_at = [&](u32 key) { return p.head_of_page(p.pages[stretch.first_page + min(key, end - 1) / PAGE_TOKENS], kv_head); };
    if (u32 key = begin + threadIdx.x * PAGE_TOKENS; threadIdx.x < 4 && key < end) prefetch_range(page_at(key), SIZE * 128);

    u32 column = threadIdx.x % 4 * 2, first_row = threadIdx.x / 32 * 16 + threadIdx.x % 32 / 4;
    auto token_of = [&](int part) { return stretch.first_token + min(first_row + 8 * part, rows - 1) / group; };
    auto head_of = [&](int part) { return kv_head * group + (first_row + 8 * part) % group; };
    u32 seen_from[2], seen_until[2], partials[2];
    UNROLL for (int part = 0; part < 2; part++) {
        u32 position = p.tokens[token_of(part)].position;
        partials[part] = p.tokens[token_of(part)].first_partial + stretch.partial;
        seen_from[part] = window_start(position), seen_until[part] = min(position + 1, end);
    }
    // Keys past the end are replaced by zeros: their slots may hold anything.
    auto load_keys = [&](u32 first_key, u8* stage, auto is_wanted) {
        UNROLL for (int page = 0; page < KEYS / PAGE_TOKENS; page++) {
            const u8* from = page_at(first_key + page * PAGE_TOKENS) + threadIdx.x * 16;
            UNROLL for (int i = 0; i < SIZE / 16; i++) {
                u32 row = page * PAGE_TOKENS + i % 2 * 16;
                u32 key = first_key + row + threadIdx.x / 8;
                if (is_wanted(key)) copy_16(stage + i / 2 * PANEL_BYTES + row * 128 + threadIdx.x * 16, from + i * 2048, key < end);
            }
        }
    };

    // Keys that earlier steps stored need not wait for this step's.
    if (begin < min(end, stretch.settled_keys)) load_keys(begin, shared, [&](u32 key) { return key < stretch.settled_keys; });
    await_inputs();
    if (begin < end && begin + KEYS > stretch.settled_keys) load_keys(begin, shared, [&](u32 key) { return key >= stretch.settled_keys; });
    u32 queries[SIZE / 16][4];
    UNROLL for (int part = 0; part < 2; part++) {
        const u32* from = (const u32*)(p.queries + ((u64)token_of(part) * p.heads + head_of(part)) * SIZE + column);
        UNROLL for (int i = 0; i < SIZE / 8; i++) queries[i / 2][i % 2 * 2 + part] = from[i * 4];
    }

    float output[SIZE / 2] = {}, highest[2] = {-INFINITY, -INFINITY}, total[2] = {};
    for (u32 first_key = begin, stage = 0; first_key < end; first_key += KEYS, stage ^= STAGE_BYTES) {
        await_copies();
        if (first_key + KEYS < end) load_keys(first_key + KEYS, shared + (stage ^ STAGE_BYTES), [](u32) { return true; });
        if (!HOPPER && threadIdx.x / 32 * 16 >= rows) continue;
        // ptxas 13.0 reuses the registers of a warpgroup product's left operand if a loop never writes them.
        if (HOPPER) UNROLL for (int i = 0; i < SIZE / 4; i++) queries[i / 4][i % 4] ^= p.zero;
        float scores[KEYS / 2] = {};
        multiply_tile<false, PANEL_BYTES>(scores, queries, shared + stage);
        if (first_key < max(seen_from[0], seen_from[1]) || first_key + KEYS > min(seen_until[0], seen_until[1])) {
            UNROLL for (int i = 0; i < KEYS / 2; i++) {
                u32 key = first_key + i / 4 * 8 + column + i % 2;
                if (key < seen_from[i / 2 % 2] || key >= seen_until[i / 2 % 2]) scores[i] = -INFINITY;
            }
        }
        u32 probabilities[KEYS / 16][4];
        float fades[2];
        UNROLL for (int part = 0; part < 2; part++) {
            float top = -INFINITY;
            UNROLL for (int i = 0; i < KEYS / 8; i++) top = fmaxf(top, fmaxf(scores[4 * i + 2 * part], scores[4 * i + 2 * part + 1]));
            top = fmaxf(highest[part], warp_reduce<4>(top, Highest{}) * p.scale);
            float shift = top == -INFINITY ? 0 : top;
            fades[part] = power_of_two(highest[part] - shift);
            highest[part] = top, total[part] *= fades[part];
            UNROLL for (int i = 0; i < KEYS / 8; i++) {
                float low = power_of_two(scores[4 * i + 2 * part] * p.scale - shift);
                float high = power_of_two(scores[4 * i + 2 * part + 1] * p.scale - shift);
                total[part] += low + high;
                probabilities[i / 2][i % 2 * 2 + part] = pack_halves(low, high);
            }
        }
        UNROLL for (int i = 0; i < SIZE / 2; i++) output[i] *= fades[i / 2 % 2];
        multiply_tile<true, PANEL_BYTES>(output, probabilities, shared + stage + STAGE_BYTES / 2);
    }

    UNROLL for (int part = 0; part < 2; part++) {
        float weight = warp_reduce<4>(total[part], Sum{});
        if (first_row + 8 * part >= rows) continue;
        u32 token = token_of(part), head = head_of(part);
        const float* mine = output + 2 * part;
        if (stretch.partial == NONE) {
            float share = 1 / weight;
            UNROLL for (int i = 0; i < SIZE / 8; i++) p.store(token, head, i * 8 + column, {mine[4 * i] * share, mine[4 * i + 1] * share});
        } else {
            u64 at = (u64)partials[part] * p.heads + head;
            if (column == 0) p.weights[at] = {highest[part], weight};
            UNROLL for (int i = 0; i < SIZE / 8; i++) *(float2*)(p.partials + at * SIZE + i * 8 + column) = {mine[4 * i], mine[4 * i + 1]};
        }
    }
}

}  // namespace

KERNEL(128, 3) attend_64(PARAMETERS(Attention)) { attend<64>(p); }
KERNEL(128, HOPPER ? 3 : 2) attend_128(PARAMETERS(Attention)) { attend<128>(p); }
KERNEL(128, 2) attend_256(PARAMETERS(Attention)) { attend<256>(p); }

// blockIdx.x is the token; a thread takes two dimensions of a head.
KERNEL(128) merge_partials(PARAMETERS(Attention)) {
    constexpr int BATCH = 8;
    start_next_kernel();
    Token token = p.tokens[blockIdx.x];
    u32 index = (blockIdx.y * blockDim.x + threadIdx.x) * 2, head = index / p.padded_size, at = index % p.padded_size;
    await_inputs();
    if (token.partials == 0 || head >= p.heads) return;
    float highest = -1e30f, total = 0;
    float2 sums = {};
    for (u32 first = 0; first < token.partials; first += BATCH) {
        float2 weights[BATCH], values[BATCH];
        UNROLL for (int i = 0; i < BATCH; i++) {
            u64 partial = (u64)(token.first_partial + min(first + i, token.partials - 1)) * p.heads + head;
            weights[i] = p.weights[partial], values[i] = *(const float2*)(p.partials + partial * p.padded_size + at);
        }
        float top = highest;
        UNROLL for (int i = 0; i < BATCH; i++) top = fmaxf(top, weights[i].x);
        float fade = power_of_two(highest - top);
        highest = top, total *= fade, sums.x *= fade, sums.y *= fade;
        UNROLL for (int i = 0; i < BATCH; i++) {
            float share = first + i < token.partials ? power_of_two(weights[i].x - top) : 0;
            total += share * weights[i].y, sums.x += share * values[i].x, sums.y += share * values[i].y;
        }
    }
    p.store(blockIdx.x, head, at, {sums.x / total, sums.y / total});
}
