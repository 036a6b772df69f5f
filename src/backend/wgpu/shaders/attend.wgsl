// Flash attention over the paged cache, in the layouts of rotate.wgsl, and the merging of what was
// attended in parts.
//
// A workgroup takes one stretch, one key-value head and 4 * QUADS rows. The rows are the stretch's
// tokens times the query heads of the group, so these read their keys together. Vectors run across
// four rows. In each 64 keys a thread first scores a key, and then sums a pair of dimensions.

@group(0) @binding(1) var<storage> input: array<f32>;
@group(0) @binding(2) var<storage> queries: array<f32>;
@group(0) @binding(3) var<storage> keys: array<vec4u>;
@group(0) @binding(4) var<storage> values: array<u32>;
// [partials, heads, SIZE / 2 + 1]: the sums, then the highest score and the sum of exponentials.
@group(0) @binding(5) var<storage, read_write> partials: array<vec2f>;
@group(0) @binding(6) var<storage, read_write> output: array<vec2f>;

const PAIRS = SIZE / 2;
const HELD = (PAIRS + 63) / 64;
const UNSEEN = -1e30;

var<workgroup> own_queries: array<vec4f, SIZE * QUADS>;
var<workgroup> weights: array<vec4f, 64 * QUADS>;
var<workgroup> tops: array<vec4f, 8 * QUADS>;

fn window_start(position: u32) -> u32 { return position + 1 - min(p.window, position + 1); }

fn store(token: u32, head: u32, pair: u32, result: vec2f) {
    var gates = vec2(1.0);
    if p.gated == 1 {
        let at = token * p.input_width + (2 * head + 1) * SIZE + 2 * pair;
        gates = vec2(sigmoid(input[at]), sigmoid(input[at + 1]));
    }
    output[(token * p.heads + head) * PAIRS + pair] = result * gates;
}

fn partial_at(index: u32, head: u32) -> u32 { return (index * p.heads + head) * (PAIRS + 1); }

@compute @workgroup_size(64)
fn attend(@builtin(workgroup_id) block: vec3u, @builtin(local_invocation_index) thread: u32) {
    let stretch = stretch_at(block.z);
    let group = p.heads / p.kv_heads;
    let rows = stretch.tokens * group;
    let first_row = block.x * 4 * QUADS;
    if first_row >= rows { return; }

    var seen_from: array<vec4u, QUADS>;
    var seen_to: array<vec4u, QUADS>;
    var highest: array<vec4f, QUADS>;
    for (var quad = 0u; quad < QUADS; quad++) {
        let four = min(first_row + quad * 4 + vec4(0u, 1u, 2u, 3u), vec4(rows - 1));
        let tokens = stretch.first_token + four / group;
        for (var i = 0u; i < 4; i++) {
            seen_to[quad][i] = token_at(tokens[i]).position;
            seen_from[quad][i] = window_start(seen_to[quad][i]);
        }
        let starts = (tokens * p.heads + block.y * group + four % group) * SIZE;
        for (var dimension = thread; dimension < SIZE; dimension += 64) {
            let at = starts + dimension;
            own_queries[dimension * QUADS + quad] = vec4(queries[at.x], queries[at.y], queries[at.z], queries[at.w]);
        }
        highest[quad] = vec4(UNSEEN);
    }
    workgroupBarrier();

    var totals: array<vec4f, QUADS>;
    var sums: array<mat2x4f, QUADS * HELD>;
    let begin = max(stretch.key_begin, window_start(stretch.lowest_position) / 32 * 32);
    for (var first_key = begin; first_key < stretch.key_end; first_key += 64) {
        let key = first_key + thread;
        var scores: array<vec4f, QUADS>;
        for (var quad = 0u; quad < QUADS; quad++) { scores[quad] = vec4f(); }
        if key < stretch.key_end {
            let start = (page_at(stretch.first_page + key / 32) * p.kv_heads + block.y) * SIZE * 4 + key % 32;
            for (var eight = 0u; eight < SIZE / 8; eight++) {
                let words = keys[start + eight * 32];
                for (var i = 0u; i < 4; i++) {
                    let pair = unpack2x16float(words[i]);
                    let at = (eight * 8 + i * 2) * QUADS;
                    for (var quad = 0u; quad < QUADS; quad++) {
                        scores[quad] += own_queries[at + quad] * pair.x + own_queries[at + QUADS + quad] * pair.y;
                    }
                }
            }
        }
        for (var quad = 0u; quad < QUADS; quad++) {
            let seen = (vec4(key) >= seen_from[quad]) & (vec4(key) <= min(seen_to[quad], vec4(stretch.key_end - 1)));
            scores[quad] = select(vec4(UNSEEN), scores[quad], seen);
            weights[quad * 64 + thread] = scores[quad];
        }
        workgroupBarrier();
        if thread < 8 * QUADS {
            var top = vec4(UNSEEN);
            for (var i = 0u; i < 8; i++) { top = max(top, weights[thread / 8 * 64 + i * 8 + thread % 8]); }
            tops[thread] = top;
        }
        workgroupBarrier();
        for (var quad = 0u; quad < QUADS; quad++) {
            var top = highest[quad];
            for (var i = 0u; i < 8; i++) { top = max(top, tops[quad * 8 + i]); }
            let fade = exp(highest[quad] - top);
            highest[quad] = top;
            totals[quad] *= fade;
            for (var i = quad * HELD; i < (quad + 1) * HELD; i++) { sums[i] = mat2x4(sums[i][0] * fade, sums[i][1] * fade); }
            weights[quad * 64 + thread] = select(exp(scores[quad] - top), vec4f(), scores[quad] == vec4(UNSEEN));
        }
        workgroupBarrier();
        // Slots past the end may hold anything, so they are never read.
        let count = select(0u, min(64u, stretch.key_end - first_key), thread < PAIRS);
        for (var first = 0u; first < count; first += 32) {
            let page = page_at(stretch.first_page + (first_key + first) / 32);
            for (var index = first; index < min(count, first + 32); index++) {
                let start = ((page * p.kv_heads + block.y) * 32 + index % 32) * PAIRS;
                var pairs: array<vec2f, HELD>;
                for (var i = 0u; i < HELD; i++) { pairs[i] = unpack2x16float(values[start + min(i * 64 + thread, PAIRS - 1)]); }
                for (var quad = 0u; quad < QUADS; quad++) {
                    let weight = weights[quad * 64 + index];
                    totals[quad] += weight;
                    for (var i = 0u; i < HELD; i++) { sums[quad * HELD + i] += mat2x4(weight * pairs[i].x, weight * pairs[i].y); }
                }
            }
        }
        workgroupBarrier();
    }

    for (var quad = 0u; quad < QUADS; quad++) {
        for (var i = 0u; i < 4; i++) {
            let row = first_row + quad * 4 + i;
            let token = stretch.first_token + row / group;
            let head = block.y * group + row % group;
            for (var held = 0u; held < HELD; held++) {
                let pair = held * 64 + thread;
                let sum = vec2(sums[quad * HELD + held][0][i], sums[quad * HELD + held][1][i]);
                if row < rows && pair < PAIRS {
                    if stretch.partial == NONE {
                        store(token, head, pair, sum / totals[quad][i]);
                    } else {
                        let at = partial_at(token_at(token).first_partial + stretch.partial, head);
                        partials[at + pair] = sum;
                        if pair == 0 { partials[at + PAIRS] = vec2(highest[quad][i], totals[quad][i]); }
                    }
                }
            }
        }
    }
}

// A workgroup takes one head of one token.
@compute @workgroup_size(64)
fn merge(@builtin(workgroup_id) block: vec3u, @builtin(local_invocation_index) thread: u32) {
    let token = token_at(block.x);
    if token.partials == 0 { return; }
    var highest = UNSEEN;
    for (var i = 0u; i < token.partials; i++) { highest = max(highest, partials[partial_at(token.first_partial + i, block.y) + PAIRS].x); }
    for (var pair = thread; pair < PAIRS; pair += 64) {
        var sum = vec3f();
        for (var i = 0u; i < token.partials; i++) {
            let at = partial_at(token.first_partial + i, block.y);
            let weight = partials[at + PAIRS];
            sum += vec3(partials[at + pair], weight.y) * exp(weight.x - highest);
        }
        store(block.x, block.y, pair, sum.xy / sum.z);
    }
}
