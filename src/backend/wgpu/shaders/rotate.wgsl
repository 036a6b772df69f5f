// Norms and rotates queries and keys, and stores keys and values as halves. A workgroup takes one
// head of one token: the queries' heads come first, then the keys', then the values'.

@group(0) @binding(1) var<storage> input: array<f32>;
// The queries' weights, then the keys'.
@group(0) @binding(2) var<storage> norms: array<f32>;
// [tokens, heads, size]
@group(0) @binding(3) var<storage, read_write> queries: array<vec2f>;
// [pages, kv_heads, size / 8, 32 positions, 8], so that threads on adjacent keys read adjacent bytes.
@group(0) @binding(4) var<storage, read_write> keys: array<u32>;
// [pages, kv_heads, 32 positions, size]
@group(0) @binding(5) var<storage, read_write> values: array<u32>;

fn rotated(token: u32, start: u32, norm: u32, at: u32) -> f32 {
    let own = input[start + at] * norms[norm + at];
    if at >= 2 * p.pairs { return own; }
    let interleaved = p.interleaved == 1;
    let is_second = select((at >= p.pairs), (at % 2 == 1), interleaved);
    let pair = select(at % p.pairs, at / 2, interleaved);
    let partner = select(select(pair + p.pairs, pair, is_second), at ^ 1, interleaved);
    let turn = turn_at(p.rope, token * p.pairs + pair);
    return own * turn.x + input[start + partner] * norms[norm + partner] * select(-turn.y, turn.y, is_second);
}

@compute @workgroup_size(64)
fn rotate(@builtin(workgroup_id) block: vec3u, @builtin(local_invocation_index) thread: u32) {
    let token = token_at(block.x);
    let is_query = block.y < p.heads;
    let start = block.x * p.input_width
        + select((p.heads << p.gated) + block.y - p.heads, block.y << p.gated, is_query) * p.size;
    let size_in_pairs = p.size / 2;
    let head_in_cache = (token.page * p.kv_heads + (block.y - p.heads) % p.kv_heads) * 32 * size_in_pairs;
    let slot = token.position % 32;
    if block.y >= p.heads + p.kv_heads {
        for (var at = thread; at < size_in_pairs; at += 64) {
            values[head_in_cache + slot * size_in_pairs + at] = pack2x16float(vec2(input[start + 2 * at], input[start + 2 * at + 1]));
        }
        return;
    }

    var scale = 1.0;
    if select(p.keys_normed, p.queries_normed, is_query) == 1 {
        var squares = 0.0;
        for (var at = thread; at < p.size; at += 64) { squares += input[start + at] * input[start + at]; }
        scale = inverseSqrt(workgroup_sum(thread, squares) / f32(p.size) + select(p.key_epsilon, p.query_epsilon, is_query));
    }
    let norm = select(p.size, 0u, is_query);
    for (var at = thread; at < size_in_pairs; at += 64) {
        let pair = vec2(rotated(block.x, start, norm, 2 * at), rotated(block.x, start, norm, 2 * at + 1)) * scale;
        if is_query {
            queries[(block.x * p.heads + block.y) * size_in_pairs + at] = pair * p.scale;
        } else {
            keys[head_in_cache + at / 4 * 128 + slot * 4 + at % 4] = pack2x16float(pair);
        }
    }
}
