// Reads the weight layouts that gpu/pack.rs writes. A shard is `[experts, p.tiles, p.chunks]`
// chunks, then the terms of all its tiles from `p.terms`, then under act-order each expert's inputs.

@group(0) @binding(1) var<storage> matrix: array<vec4u>;

// One lane's share of 16 rows by 64 columns.
struct Chunk { codes: array<vec4u, 4>, affine: array<vec4u, 2> }

// Columns 2t, 2t + 1, 2t + 8 and 2t + 9 of some 16, in rows g and g + 8, for lane 4g + t.
struct Quads { low: vec4f, high: vec4f }

fn load_chunk(tile: u32, index: u32, lane: u32) -> Chunk {
    let at = (tile * p.chunks + index) * (BITS * 8 + GROUPS * 4);
    var chunk: Chunk;
    for (var i = 0u; i < BITS / 4; i++) { chunk.codes[i] = matrix[at + i * 32 + lane]; }
    if BITS == 6 {
        // Every fourth word of codes lies in the spare bits of the three before it.
        let both = matrix[at + 32 + lane / 2];
        let rest = select(both.xy, both.zw, lane % 2 == 1);
        chunk.codes[1] = four_words(vec3(chunk.codes[0].w, rest));
        chunk.codes[0] = four_words(chunk.codes[0].xyz);
    }
    for (var i = 0u; i < GROUPS / 2; i++) { chunk.affine[i] = matrix[at + BITS * 8 + i * 8 + lane / 4]; }
    return chunk;
}

fn four_words(three: vec3u) -> vec4u {
    let spare = (three >> vec3(6u, 4u, 2u)) & vec3(0x03030303u, 0x0c0c0c0cu, 0x30303030u);
    return vec4(three & vec3(0x3f3f3f3fu), spare.x | spare.y | spare.z);
}

// The weights in the `part`th 16 columns, before their row's scale.
fn unpack(chunk: Chunk, part: u32) -> Quads {
    if BITS == 16 {
        let words = chunk.codes[part];
        return Quads(
            vec4(unpack2x16float(words.x), unpack2x16float(words.z)),
            vec4(unpack2x16float(words.y), unpack2x16float(words.w)),
        );
    }
    var low: vec4u;
    var high: vec4u;
    if BITS == 4 {
        let word = vec4(chunk.codes[0][part]);
        low = (word >> vec4(0u, 16u, 8u, 24u)) & vec4(15u);
        high = (word >> vec4(0u, 16u, 8u, 24u)) & vec4(0xf0u);
    } else {
        let four = chunk.codes[part / 2];
        let words = select(four.xxyy, four.zzww, part % 2 == 1);
        low = (words >> vec4(0u, 8u, 0u, 8u)) & vec4(255u);
        high = (words >> vec4(16u, 24u, 16u, 24u)) & vec4(255u);
    }
    let group = part * GROUPS / 4;
    let affine = chunk.affine[group / 2];
    let pair = select(affine.xy, affine.zw, group % 2 == 1);
    return Quads(scaled(low, unpack2x16float(pair.x)), scaled(high, unpack2x16float(pair.y)));
}

// A scale is meant for a code whose bits are read, where they lie in their byte, as an f16.
fn scaled(codes: vec4u, affine: vec2f) -> vec4f {
    return vec4f(codes) * (affine.x * 0x1p-24f) + affine.y;
}

// The scales of rows g and g + 8 of a tile, then their biases.
fn terms_of(tile: u32, g: u32) -> vec4f { return bitcast<vec4f>(matrix[p.terms + tile * 8 + g]); }
