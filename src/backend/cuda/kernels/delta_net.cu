// The gated delta rule. A layer's state is the convolution's last inputs, [taps - 1, channels], and
// then S as [value_heads, value_size, key_size].
#include "common.cuh"

struct Span {
    u64 state;
    u32 first_token, tokens, start, unused;
};

struct DeltaNet {
    const Token* tokens;
    const Span* spans;
    const float* input;
    float* mixed;  // [tokens, channels + 2 * value_heads]: q, k, v, then each head's decay and strength.
    float* output;
    const float *convolution, *decay, *decay_bias;
    Norm norm;
    u64 layer_offset;
    u32 key_heads, value_heads, key_size, value_size, tiled_heads, taps;

    INLINE u32 keys() const { return key_heads * key_size; }
    INLINE u32 values() const { return value_heads * value_size; }
    INLINE u32 channels() const { return 2 * keys() + values(); }
    INLINE const float* input_row(u32 token) const { return input + (u64)token * (channels() + values() + 2 * value_heads); }
    INLINE float* mixed_row(u32 token) const { return mixed + (u64)token * (channels() + 2 * value_heads); }
    INLINE float* history(const Span& span) const { return (float*)(span.state + layer_offset); }

    // The convolution's input at an index into the span, which is negative for earlier steps.
    INLINE float sample(const Span& span, int index, u32 channel) const {
        if (index >= 0) return input_row(span.first_token + index)[channel];
        return span.start ? history(span)[(taps - 1 + index) * channels() + channel] : 0;
    }
};

// blockIdx.x is the token and blockIdx.y a head of q, k or v, with a thread for each dimension.
KERNEL(256) delta_convolve(PARAMETERS(DeltaNet)) {
    start_next_kernel();
    u32 token = blockIdx.x, head = blockIdx.y, value_head = head - 2 * p.key_heads;
    Span span = p.spans[p.tokens[token].span];
    bool is_value = head >= 2 * p.key_heads, present = threadIdx.x < (is_value ? p.value_size : p.key_size);
    u32 channel = (is_value ? 2 * p.keys() + value_head * p.value_size : head * p.key_size) + threadIdx.x;
    await_inputs();
    float value = 0;
    if (present) {
#pragma unroll 4
        for (u32 tap = 0; tap < p.taps; tap++) {
            value += p.convolution[channel * p.taps + tap] * p.sample(span, (int)(token - span.first_token + tap + 1 - p.taps), channel);
        }
        value *= sigmoid(value);
    }
    if (!is_value) {
        value *= rsqrtf(block_reduce(value * value, Sum{}) + 1e-6f) * (head < p.key_heads ? rsqrtf(p.key_size) : 1.0f);
    } else if (threadIdx.x == 0) {
        const float* gates = p.input_row(token) + p.channels() + p.values() + value_head;
        float rate = gates[0] + p.decay_bias[value_head], softplus = rate > 20 ? rate : log1pf(expf(rate));
        *(float2*)(p.mixed_row(token) + p.channels() + 2 * value_head) = {expf(p.decay[value_head] * softplus),
                                                                         sigmoid(gates[p.value_heads])};
    }
    if (present) p.mixed_row(token)[channel] = value;
}

namespace {

// Columns of S do not depend on each other: 16 lanes hold one in registers for the whole span.
// blockIdx.x is the span, blockIdx.y the value head, and blockIdx.z a run of 16 columns.
template <int KEYS>
INLINE void scan(const DeltaNet& p) {
    constexpr int HELD = KEYS / 64, BATCH = 8;
    // A batch of tokens: the query, the key, and then 16 values, the decay and the strength.
    __shared__ __align__(16) float staged[BATCH][2 * KEYS + 20];
    start_next_kernel();
    Span span = p.spans[blockIdx.x];
    u32 head = blockIdx.y, first_column = head * p.value_size + blockIdx.z * 16, lane = threadIdx.x % 16;
    u32 column = first_column + threadIdx.x / 16;
    u32 key_head = p.tiled_heads ? head % p.key_heads : head / (p.value_heads / p.key_heads);
    float4* stored = (float4*)(p.history(span) + (p.taps - 1) * p.channels() + (u64)column * p.key_size) + lane;
    auto holds = [&](int i) { return i * 64 + lane * 4 < p.key_size; };
    float4 state[HELD];
    UNROLL for (int i = 0; i < HELD; i++) state[i] = holds(i) && span.start ? stored[i * 16] : float4{};
    await_inputs();

    u32 key_at = key_head * p.key_size + threadIdx.x;
    u32 extra_at = threadIdx.x < 16 ? 2 * p.keys() + first_column + threadIdx.x : p.channels() + 2 * head + threadIdx.x % 2;
    float3 next[BATCH];
    auto fetch = [&](u32 first) {
        UNROLL for (int i = 0; i < BATCH; i++) {
            if (first + i >= span.tokens) return;
            const float* row = p.mixed_row(span.first_token + first + i);
            bool has_key = threadIdx.x < p.key_size;
            next[i] = {has_key ? row[key_at] : 0, has_key ? row[p.keys() + key_at] : 0, threadIdx.x < 18 ? row[extra_at] : 0};
        }
    };
    fetch(0);
    for (u32 first = 0; first < span.tokens; first += BATCH) {
        __syncthreads();
        UNROLL for (int i = 0; i < BATCH; i++) {
            if (first + i >= span.tokens) break;
            if (threadIdx.x < KEYS) staged[i][threadIdx.x] = next[i].x, staged[i][KEYS + threadIdx.x] = next[i].y;
            if (threadIdx.x < 18) staged[i][2 * KEYS + threadIdx.x] = next[i].z;
        }
        __syncthreads();
        fetch(first + BATCH);
#pragma unroll 4
        for (u32 index = 0; index < min(BATCH, span.tokens - first); index++) {
            const float4 *queries = (const float4*)staged[index] + lane, *keys = queries + KEYS / 4;
            const float* extras = staged[index] + 2 * KEYS;
            float recalled = 0, answer = 0;
            UNROLL for (int i = 0; i < HELD; i++) state[i] = state[i] * extras[16], recalled += dot(state[i], keys[i * 16]);
            float change = extras[17] * (extras[threadIdx.x / 16] - warp_reduce<16>(recalled, Sum{}));
            UNROLL for (int i = 0; i < HELD; i++) state[i] = state[i] + keys[i * 16] * change, answer += dot(state[i], queries[i * 16]);
            answer = warp_reduce<16>(answer, Sum{});
            if (lane == 0) p.output[(u64)(span.first_token + first + index) * p.values() + column] = answer;
        }
    }
    UNROLL for (int i = 0; i < HELD; i++) {
        if (holds(i)) stored[i * 16] = state[i];
    }

    u32 thread = (blockIdx.y * gridDim.z + blockIdx.z) * blockDim.x + threadIdx.x;
    for (u32 channel = thread; channel < p.channels(); channel += gridDim.y * gridDim.z * blockDim.x) {
        for (u32 tap = 0; tap + 1 < p.taps; tap++) {
            p.history(span)[tap * p.channels() + channel] = p.sample(span, (int)(span.tokens + tap + 1 - p.taps), channel);
        }
    }
}

}  // namespace

KERNEL(256) delta_scan_128(PARAMETERS(DeltaNet)) { scan<128>(p); }
KERNEL(256) delta_scan_256(PARAMETERS(DeltaNet)) { scan<256>(p); }

// blockIdx.x is the token and blockIdx.y the value head, with a thread for each dimension.
KERNEL(256) delta_gate(PARAMETERS(DeltaNet)) {
    start_next_kernel();
    bool present = threadIdx.x < p.value_size;
    u32 column = blockIdx.y * p.value_size + threadIdx.x;
    float weight = present ? p.norm.weight[threadIdx.x] : 0;
    await_inputs();
    float* output = p.output + (u64)blockIdx.x * p.values() + column;
    float value = present ? *output : 0, gate = present ? p.input_row(blockIdx.x)[p.channels() + column] : 0;
    float scale = rsqrtf(block_reduce(value * value, Sum{}) / p.value_size + p.norm.epsilon);
    if (present) *output = value * scale * weight * gate * sigmoid(gate);
}
