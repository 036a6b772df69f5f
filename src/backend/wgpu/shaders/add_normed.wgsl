// output += norm(input). A workgroup takes a row.

@group(0) @binding(0) var<storage> input: array<f32>;
@group(0) @binding(1) var<storage> norm: array<f32>;
@group(0) @binding(2) var<storage, read_write> output: array<f32>;

@compute @workgroup_size(64)
fn add_normed(@builtin(workgroup_id) block: vec3u, @builtin(local_invocation_index) thread: u32) {
    let start = block.x * p.columns;
    var squares = 0.0;
    for (var at = thread; at < p.columns; at += 64) { squares += input[start + at] * input[start + at]; }
    let scale = inverseSqrt(workgroup_sum(thread, squares) / f32(p.columns) + p.epsilon);
    for (var at = thread; at < p.columns; at += 64) { output[start + at] += input[start + at] * scale * norm[at]; }
}
