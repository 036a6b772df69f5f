// The product for many rows, bound by arithmetic: a workgroup takes 8 tiles of weights and TOKENS
// rows through its memory, 32 columns at a time, and a thread sums 4 outputs for TOKENS / 8 rows.
// With experts, the third dimension is the expert, and `routes` has each one's count and rows.

const HELD = TOKENS / 8;
// The quads of activations that a thread fetches for each 32 columns.
const FETCHED = (TOKENS + 31) / 32;
// 64 row pairs, padded so that the lanes of a tile write to different banks.
const STRIDE = 66u;

var<workgroup> low_rows: array<vec4f, 8 * STRIDE>;
var<workgroup> high_rows: array<vec4f, 8 * STRIDE>;
var<workgroup> activations: array<vec4f, 8 * TOKENS>;

fn row_at(expert: u32, index: u32) -> u32 {
    if p.routed == 0 { return index; }
    return routes[expert * p.list_length + 1 + index];
}

@compute @workgroup_size(256)
fn matmul(@builtin(workgroup_id) block: vec3u, @builtin(local_invocation_index) thread: u32) {
    let expert = block.z;
    let first = block.x * TOKENS;
    var count = p.rows;
    if p.routed == 1 { count = routes[expert * p.list_length]; }
    if first >= count { return; }
    let lane = thread % 32;
    let slice = thread / 32;

    var fetched_rows: array<u32, FETCHED>;
    for (var i = 0u; i < FETCHED; i++) { fetched_rows[i] = row_at(expert, min(first + i * 32 + thread / 8, count - 1)); }
    var squares: array<f32, FETCHED>;
    var sums: array<vec4f, HELD>;
    for (var index = 0u; index < p.chunks; index++) {
        let chunk = load_chunk(expert * p.tiles + block.y * 8 + slice, index, lane);
        for (var side = 0u; side < 2; side++) {
            for (var part = 0u; part < 2; part++) {
                let weights = unpack(chunk, side * 2 + part);
                let at = (part * 4 + thread % 4) * STRIDE + thread / 4;
                low_rows[at] = weights.low;
                high_rows[at] = weights.high;
            }
            if thread < 8 * TOKENS {
                let at = index * 32 + side * 16 + thread % 8 / 4 * 8 + thread % 4;
                let gains = norm_quad(expert, at);
                for (var i = 0u; i < FETCHED; i++) {
                    let raw = input_quad(fetched_rows[i], expert, at);
                    squares[i] += dot(raw, raw);
                    activations[i * 256 + thread] = raw * gains;
                }
            }
            workgroupBarrier();
            if first + slice * HELD < count {
                for (var quad = 0u; quad < 8; quad++) {
                    let at = quad * STRIDE + lane;
                    let weights = mat4x4(low_rows[at], high_rows[at], low_rows[at + 32], high_rows[at + 32]);
                    for (var i = 0u; i < HELD; i++) { sums[i] += activations[(slice * HELD + i) * 8 + quad] * weights; }
                }
            }
            workgroupBarrier();
        }
    }

    if thread < 8 * TOKENS {
        for (var i = 0u; i < FETCHED; i++) { activations[i * 256 + thread] = vec4(squares[i]); }
    }
    workgroupBarrier();
    for (var i = 0u; i < HELD; i++) {
        let index = slice * HELD + i;
        if first + index < count {
            var row_squares = 0.0;
            for (var quad = 0u; quad < 8; quad++) { row_squares += activations[index * 8 + quad].x; }
            let row = row_at(expert, first + index);
            let tile = block.y * 8 + lane / 8;
            finish(row, expert, tile, lane % 8, sums[i].xy, row_squares);
            finish(row, expert, tile + 4, lane % 8, sums[i].zw, row_squares);
        }
    }
}
