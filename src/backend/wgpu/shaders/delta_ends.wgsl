// What comes before and after the delta rule's scan: the causal convolution, and the gated norm.

@group(0) @binding(1) var<storage> input: array<f32>;
// The convolution, the decays, their biases, and the norm's weights.
@group(0) @binding(2) var<storage> constants: array<f32>;
// [states, taps - 1, channels]: the convolution's last inputs.
@group(0) @binding(3) var<storage, read_write> history: array<f32>;
// [tokens, channels + 4 * value_heads]: q, k, v, then each head's decay and strength, padded.
@group(0) @binding(4) var<storage, read_write> mixed: array<f32>;
@group(0) @binding(5) var<storage, read_write> output: array<f32>;

fn history_at(span: Span, tap: u32, channel: u32) -> u32 { return (span.state * (p.taps - 1) + tap) * p.channels + channel; }

// The convolution's input, counted from the oldest that the history holds.
fn earlier(span: Span, index: u32, channel: u32) -> f32 {
    if index >= p.taps - 1 { return input[(span.first_token + index + 1 - p.taps) * p.input_width + channel]; }
    if span.start == 0 { return 0.0; }
    return history[history_at(span, index, channel)];
}

// A workgroup takes one token's head of q, k or v.
@compute @workgroup_size(64)
fn convolve(@builtin(workgroup_id) block: vec3u, @builtin(local_invocation_index) thread: u32) {
    let span = span_at(token_at(block.x).span);
    let is_value = block.y >= 2 * p.key_heads;
    let value_head = block.y - 2 * p.key_heads;
    let first = select(block.y * p.key_size, 2 * p.key_heads * p.key_size + value_head * p.value_size, is_value);
    let end = first + select(p.key_size, p.value_size, is_value);
    let row = block.x * (p.channels + 4 * p.value_heads);
    var squares = 0.0;
    for (var channel = first + thread; channel < end; channel += 64) {
        var value = 0.0;
        for (var tap = 0u; tap < p.taps; tap++) {
            value += constants[channel * p.taps + tap] * earlier(span, block.x - span.first_token + tap, channel);
        }
        value *= sigmoid(value);
        mixed[row + channel] = value;
        squares += value * value;
    }
    if !is_value {
        let scale = inverseSqrt(workgroup_sum(thread, squares) + 1e-6) * select(inverseSqrt(f32(p.key_size)), 1.0, block.y >= p.key_heads);
        for (var channel = first + thread; channel < end; channel += 64) { mixed[row + channel] *= scale; }
    } else if thread == 0 {
        let gates = (block.x + 1) * p.input_width - 2 * p.value_heads + value_head;
        let decay = p.channels * p.taps + value_head;
        let rate = input[gates] + constants[decay + p.value_heads];
        let softplus = max(rate, 0.0) + log(1.0 + exp(-abs(rate)));
        mixed[row + p.channels + 4 * value_head] = exp(constants[decay] * softplus);
        mixed[row + p.channels + 4 * value_head + 1] = sigmoid(input[gates + p.value_heads]);
    }
}

// A workgroup takes one token's value head. Those of a span's first token also move its history on.
@compute @workgroup_size(64)
fn gate(@builtin(workgroup_id) block: vec3u, @builtin(local_invocation_index) thread: u32) {
    let start = (block.x * p.value_heads + block.y) * p.value_size;
    var squares = 0.0;
    for (var at = thread; at < p.value_size; at += 64) { squares += output[start + at] * output[start + at]; }
    let scale = inverseSqrt(workgroup_sum(thread, squares) / f32(p.value_size) + p.epsilon);
    for (var at = thread; at < p.value_size; at += 64) {
        let z = input[block.x * p.input_width + p.channels + block.y * p.value_size + at];
        output[start + at] *= scale * constants[p.channels * p.taps + 2 * p.value_heads + at] * z * sigmoid(z);
    }

    let span = span_at(token_at(block.x).span);
    if block.x != span.first_token { return; }
    for (var channel = block.y * 64 + thread; channel < p.channels; channel += p.value_heads * 64) {
        for (var tap = 0u; tap + 1 < p.taps; tap++) { history[history_at(span, tap, channel)] = earlier(span, span.tokens + tap, channel); }
    }
}
