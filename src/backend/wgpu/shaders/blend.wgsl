// Adds the experts' results to their tokens' rows. The grid is columns and tokens.

@group(0) @binding(0) var<storage> logits: array<f32>;
@group(0) @binding(1) var<storage> shares: array<f32>;
@group(0) @binding(2) var<storage> results: array<f32>;
@group(0) @binding(3) var<storage> shared_results: array<f32>;
@group(0) @binding(4) var<storage, read_write> output: array<f32>;

@compute @workgroup_size(256)
fn blend(@builtin(global_invocation_id) id: vec3u) {
    if id.x >= p.columns { return; }
    let at = id.y * p.columns + id.x;
    var sum = output[at];
    for (var choice = id.y * p.chosen; choice < (id.y + 1) * p.chosen; choice++) {
        sum += results[choice * p.columns + id.x] * shares[choice];
    }
    if p.logit_width > p.experts { sum += shared_results[at] * sigmoid(logits[id.y * p.logit_width + p.experts]); }
    output[at] = sum;
}
