// The product for few rows, bound by memory: a workgroup streams one tile of weights through its
// registers once, 16 adjacent bytes a thread, for TOKENS rows. Eight slices of 32 lanes divide the
// chunks. With experts, `routes` has the expert of each row and TOKENS is 1.

var<workgroup> lane_sums: array<vec4f, 256 * TOKENS>;

@compute @workgroup_size(256)
fn matvec(@builtin(workgroup_id) block: vec3u, @builtin(local_invocation_index) thread: u32) {
    let first_row = block.x * TOKENS;
    var expert = 0u;
    if p.routed == 1 { expert = routes[first_row]; }

    // The two rows' sums, and the input's squares.
    var sums: array<vec3f, TOKENS>;
    for (var index = thread / 32; index < p.chunks; index += 8) {
        let chunk = load_chunk(expert * p.tiles + block.y, index, thread % 32);
        for (var part = 0u; part < 4; part++) {
            let at = index * 32 + part * 8 + thread % 4;
            let weights = unpack(chunk, part);
            let gains = norm_quad(expert, at);
            for (var i = 0u; i < TOKENS; i++) {
                let raw = input_quad(min(first_row + i, p.rows - 1), expert, at);
                let values = raw * gains;
                sums[i] += vec3(dot(weights.low, values), dot(weights.high, values), dot(raw, raw));
            }
        }
    }

    for (var i = 0u; i < TOKENS; i++) { lane_sums[i * 256 + thread] = vec4(sums[i], 0.0); }
    workgroupBarrier();
    let row = first_row + thread / 8;
    if thread < 8 * TOKENS && row < p.rows {
        var total = vec4f();
        for (var slice = 0u; slice < min(8u, p.chunks); slice++) {
            let at = thread / 8 * 256 + slice * 32 + thread % 8 * 4;
            total += lane_sums[at] + lane_sums[at + 1] + lane_sums[at + 2] + lane_sums[at + 3];
        }
        finish(row, expert, block.y, thread % 8, total.xy, total.z);
    }
}
