// Logits to a token by the recipe of sampler.rs, a block for each draw and with no sort.
#include "common.cuh"

enum Allowed : u32 { BELOW, FEW, MASK };

struct Draw {
    u64 noise_key;
    Allowed allowed;
    u32 row;
    u32 candidates;  // The ids to look at, or with FEW the length of their list.
    u32 allowed_at, penalized_at, penalized;  // The lists lie in `Sample::words`.
    u32 top_k;                                // 1 for a greedy draw, 0 for no filter.
    float temperature, top_p, floor, penalty;
    u32 unused;
};

struct Sample {
    const Draw* draws;
    const u32* words;
    float* logits;
    u32* tokens;  // NONE where the logits are not finite.
    u32 width, unused;
};

namespace {

constexpr u32 THREADS = 1024;

INLINE u64 mix(u64 value) {
    value += 0x9e3779b97f4a7c15;
    value = (value ^ value >> 30) * 0xbf58476d1ce4e5b9;
    value = (value ^ value >> 27) * 0x94d049bb133111eb;
    return value ^ value >> 31;
}

struct Candidates {
    const Draw& draw;
    const u32* allowed;
    const float* logits;

    // Visits this thread's share of the allowed tokens, ids ascending.
    template <int BATCH = 1, class Visit>
    INLINE void each(Visit visit) const {
        if (draw.allowed == FEW) {
            for (u32 at = threadIdx.x; at < draw.candidates; at += THREADS) visit(logits[allowed[at]], allowed[at]);
            return;
        }
        for (u32 first = threadIdx.x * 4; first < draw.candidates; first += BATCH * THREADS * 4) {
            float4 values[BATCH];
            u32 bits[BATCH];
            UNROLL for (int i = 0; i < BATCH; i++) {
                u32 id = first + i * THREADS * 4;
                bits[i] = 0;
                if (id >= draw.candidates) continue;
                values[i] = *(const float4*)(logits + id);
                bits[i] = (draw.allowed == MASK ? allowed[id / 32] >> id % 32 : 15) & (15 >> (4 - min(4u, draw.candidates - id)));
            }
            UNROLL for (int i = 0; i < BATCH; i++) {
                float four[4] = {values[i].x, values[i].y, values[i].z, values[i].w};
                UNROLL for (int j = 0; j < 4; j++) {
                    if (bits[i] >> j & 1) visit(four[j], first + i * THREADS * 4 + j);
                }
            }
        }
    }
};

// The highest rank that `wanted` things reach, or 0 if there are fewer.
template <class Count>
INLINE u64 bisect(u32 wanted, Count count_from) {
    u64 bar = 0;
    for (u64 bit = 1ull << 63; bit; bit >>= 1) {
        u32 count = count_from(bar | bit);
        if (count >= wanted) bar |= bit;
        if (count == wanted) break;
    }
    return bar;
}

// A rank that exactly the `top_k` best reach. The threads' own best bound it from below, which nearly
// always leaves so few candidates that each thread can hold one.
INLINE u64 top_k_bar(const Candidates& candidates, u64 own_best) {
    u32 top_k = candidates.draw.top_k;
    u32* count = (u32*)(shared + 256);
    u64* kept = (u64*)(shared + 264);
    if (threadIdx.x == 0) *count = 0;
    u64 bound = bisect(top_k, [&](u64 bar) { return __syncthreads_count(own_best >= bar); });
    candidates.each<4>([&](float logit, u32 id) {
        if (rank_of(logit, id) < bound) return;
        u32 at = atomicAdd(count, 1);
        if (at < THREADS) kept[at] = rank_of(logit, id);
    });
    __syncthreads();
    if (*count <= THREADS) {
        u64 held = threadIdx.x < *count ? kept[threadIdx.x] : 0;
        return max(bound, bisect(top_k, [&](u64 bar) { return __syncthreads_count(held >= bar); }));
    }
    return bisect(top_k, [&](u64 bar) {
        float reached = 0;
        candidates.each([&](float logit, u32 id) { reached += rank_of(logit, id) >= bar; });
        return (u32)block_reduce(reached, Sum{});
    });
}

// The noisy winner among the candidates from `bar` up. If it lies outside the nucleus, so does all
// that ranks below it, and the winner among the rest is tried: the same token as after a sort.
INLINE u32 draw_token(const Candidates& candidates, u64 bar, float highest) {
    const Draw& draw = candidates.draw;
    float nucleus = INFINITY;
    for (bool first = true;; first = false) {
        float mass = 0;
        u64 winner = 0;
        candidates.each<2>([&](float logit, u32 id) {
            if (rank_of(logit, id) < bar) return;
            float tempered = (logit - highest) / draw.temperature;
            mass += __expf(tempered);
            if (tempered < draw.floor) return;
            float uniform = ((float)(u32)(mix(draw.noise_key ^ id) >> 41) + 0.5f) / (1 << 23);
            winner = max(winner, rank_of(tempered - logf(-logf(uniform)), id));
        });
        u32 token = ranked_index(block_reduce(winner, Highest{}));
        if (draw.top_p >= 1 || token == NONE) return token;
        if (first) nucleus = block_reduce(mass, Sum{}) * draw.top_p;
        bar = rank_of(candidates.logits[token], token) + 1;
        float above = 0;
        candidates.each<4>([&](float logit, u32 id) {
            if (rank_of(logit, id) >= bar) above += __expf((logit - highest) / draw.temperature);
        });
        above = block_reduce(above, Sum{});
        if (above < nucleus || above == 0) return token;
    }
}

}  // namespace

KERNEL(THREADS) sample(PARAMETERS(Sample)) {
    const Draw draw = p.draws[blockIdx.x];
    float* logits = p.logits + (u64)draw.row * p.width;
    await_inputs();
    for (u32 at = threadIdx.x; at < draw.penalized; at += THREADS) {
        u32 id = p.words[draw.penalized_at + at];
        if (id < p.width) logits[id] = logits[id] > 0 ? logits[id] / draw.penalty : logits[id] * draw.penalty;
    }
    __syncthreads();

    Candidates candidates{draw, p.words + draw.allowed_at, logits};
    float own_highest = -INFINITY;
    u32 own_id = NONE;
    bool broken = false;
    candidates.each<8>([&](float logit, u32 id) {
        broken |= !(logit < INFINITY);
        if (logit > own_highest) own_highest = logit, own_id = id;
    });
    u64 own_best = own_id == NONE ? 0 : rank_of(own_highest, own_id), best = block_reduce(own_best, Highest{});
    u32 token = __syncthreads_or(broken) ? NONE : ranked_index(best);
    if (token != NONE && draw.top_k != 1) {
        token = draw_token(candidates, draw.top_k ? top_k_bar(candidates, own_best) : 0, ranked_value(best));
    }
    if (threadIdx.x == 0) p.tokens[blockIdx.x] = token;
}
