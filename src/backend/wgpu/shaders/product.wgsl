// The two ends of a matrix product: normed activations in, and results out.
//
// With experts, an output row is a "choice": one token's choice of one expert.

@group(0) @binding(0) var<storage> input: array<vec2f>;
@group(0) @binding(2) var<storage> norm: array<vec2f>;
@group(0) @binding(3) var<storage> routes: array<u32>;
@group(0) @binding(4) var<storage, read_write> output: array<f32>;

const STORE = 0u;
const ADD = 1u;
const GATE_SILU = 2u;

// Under act-order, the inputs that a lane's four stored columns multiply.
fn sorted_inputs(expert: u32, at: u32) -> vec4u {
    return matrix[p.order + expert * (p.columns / 4) + at / 8 * 4 + at % 4];
}

// `at` is the first of the two pairs that match a lane's `Quads`. Columns past the end are zeros.
fn input_quad(row: u32, expert: u32, at: u32) -> vec4f {
    let pairs = p.columns / 2;
    if at >= pairs { return vec4f(); }
    let start = row / p.rows_per_input * pairs;
    if p.order != 0 {
        let columns = sorted_inputs(expert, at);
        let pair = start + columns / 2;
        let side = columns % 2;
        return vec4(input[pair.x][side.x], input[pair.y][side.y], input[pair.z][side.z], input[pair.w][side.w]);
    }
    return vec4(input[start + at], select(vec2f(), input[start + at + 4], at + 4 < pairs));
}

fn norm_quad(expert: u32, at: u32) -> vec4f {
    let last = p.columns / 2 - 1;
    if p.normed == 0 || at > last { return vec4(1.0); }
    if p.order != 0 {
        let columns = sorted_inputs(expert, at);
        let pair = columns / 2;
        let side = columns % 2;
        return vec4(norm[pair.x][side.x], norm[pair.y][side.y], norm[pair.z][side.z], norm[pair.w][side.w]);
    }
    return vec4(norm[at], norm[min(at + 4, last)]);
}

// Stores one row's sums for rows g and g + 8 of a tile; in a gated matrix, gate and up.
fn finish(row: u32, expert: u32, tile: u32, g: u32, sums: vec2f, squares: f32) {
    let terms = terms_of(expert * p.tiles + tile, g);
    let scale = select(1.0, inverseSqrt(squares / f32(p.columns) + p.epsilon), p.normed == 1);
    let values = sums * terms.xy * scale + terms.zw;
    let start = row * p.output_width + p.first_output;
    if p.ending >= GATE_SILU {
        // tanh(y) = 2 sigmoid(2y) - 1.
        let gate = values.x;
        let argument = select(1.5957691216 * (gate + 0.044715 * gate * gate * gate), gate, p.ending == GATE_SILU);
        if tile * 8 + g < p.outputs { output[start + tile * 8 + g] = gate * sigmoid(argument) * values.y; }
        return;
    }
    for (var part = 0u; part < 2; part++) {
        let at = tile * 16 + part * 8 + g;
        if at < p.outputs {
            var value = values[part];
            if p.ending == ADD { value += output[start + at]; }
            output[start + at] = value;
        }
    }
}
