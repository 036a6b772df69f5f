// Looks up the tokens whose rows are in one shard. The embedding has the layout of any matrix, so a
// tied output head is stored once. A workgroup takes a token.

@group(0) @binding(2) var<storage, read_write> output: array<vec2f>;

@compute @workgroup_size(64)
fn embed(@builtin(workgroup_id) block: vec3u, @builtin(local_invocation_index) thread: u32) {
    // An id below the shard wraps around.
    let row = token_at(block.x).id - p.first_output;
    if row >= p.outputs { return; }
    let is_high = row % 16 >= 8;
    let terms = terms_of(row / 16, row % 8);
    let scale = select(terms.x, terms.y, is_high) * p.scale;
    let pairs = p.columns / 2;
    for (var index = thread / 4; index < p.chunks; index += 16) {
        let chunk = load_chunk(row / 16, index, row % 8 * 4 + thread % 4);
        for (var part = 0u; part < 4; part++) {
            let both = unpack(chunk, part);
            let values = select(both.low, both.high, is_high) * scale;
            let at = index * 32 + part * 8 + thread % 4;
            if at < pairs { output[block.x * pairs + at] = values.xy; }
            if at + 4 < pairs { output[block.x * pairs + at + 4] = values.zw; }
        }
    }
}
