// Keeps the rows that the step reads. A workgroup takes one.

@group(0) @binding(1) var<storage> input: array<f32>;
@group(0) @binding(2) var<storage, read_write> output: array<f32>;

@compute @workgroup_size(256)
fn gather(@builtin(workgroup_id) block: vec3u, @builtin(local_invocation_index) thread: u32) {
    let source = read_at(block.x) * p.columns;
    for (var at = thread; at < p.columns; at += 256) { output[block.x * p.columns + at] = input[source + at]; }
}
