// The gated delta rule. Columns of the state do not depend on each other, so a thread holds one in
// registers for a whole span. The grid is columns, value heads and spans.

// As delta_ends.wgsl wrote it.
@group(0) @binding(1) var<storage> mixed: array<vec4f>;
// [states, value_heads, key_size / 4, value_size]
@group(0) @binding(2) var<storage, read_write> states: array<vec4f>;
@group(0) @binding(3) var<storage, read_write> output: array<f32>;

const QUADS = SIZE / 4;

@compute @workgroup_size(32)
fn scan(@builtin(global_invocation_id) id: vec3u) {
    if id.x >= p.value_size { return; }
    let span = span_at(id.z);
    let key_head = select(id.y / (p.value_heads / p.key_heads), id.y % p.key_heads, p.tiled_heads == 1);
    let column = id.y * p.value_size + id.x;
    let stored = (span.state * p.value_heads + id.y) * QUADS * p.value_size + id.x;
    var state: array<vec4f, QUADS>;
    if span.start > 0 {
        for (var i = 0u; i < QUADS; i++) { state[i] = states[stored + i * p.value_size]; }
    }
    for (var token = span.first_token; token < span.first_token + span.tokens; token++) {
        let row = token * (p.channels / 4 + p.value_heads);
        let query = row + key_head * QUADS;
        let key = query + p.key_heads * QUADS;
        let value = mixed[row + 2 * p.key_heads * QUADS + column / 4][column % 4];
        let gates = mixed[row + p.channels / 4 + id.y];
        var recalled = vec4f();
        for (var i = 0u; i < QUADS; i++) { recalled += state[i] * mixed[key + i]; }
        let change = gates.y * (value - gates.x * dot(recalled, vec4(1.0)));
        var answer = vec4f();
        for (var i = 0u; i < QUADS; i++) {
            state[i] = state[i] * gates.x + mixed[key + i] * change;
            answer += state[i] * mixed[query + i];
        }
        output[token * p.value_heads * p.value_size + column] = dot(answer, vec4(1.0));
    }
    for (var i = 0u; i < QUADS; i++) { states[stored + i * p.value_size] = state[i]; }
}
