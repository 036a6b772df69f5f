// The constraint, the penalty and top-k of sampler.rs. Draws that keep more than `p.depth` tokens
// are left to the host, their logits untouched.

// The entries of gpu/draws.rs, and from `p.lists` what they point into.
@group(0) @binding(0) var<storage> words: array<u32>;
@group(0) @binding(1) var<storage, read_write> logits: array<f32>;
// [draws, p.slices, p.depth], best first: a logit as `ordered` gives it, and its id. The logit is
// NONE if it is not finite, and 0 once a slice has no more allowed tokens.
@group(0) @binding(2) var<storage, read_write> shortlists: array<vec2u>;

const FEW = 1u;
const MASK = 2u;

struct Draw { allowed: u32, row: u32, candidates: u32, allowed_at: u32, penalized_at: u32, penalized: u32, top_k: u32, penalty: f32 }

fn draw_at(index: u32) -> Draw {
    let at = index * 14;
    return Draw(
        words[at + 2], words[at + 3] * p.vocabulary, words[at + 4], p.lists + words[at + 5],
        p.lists + words[at + 6], words[at + 7], words[at + 8], bitcast<f32>(words[at + 12]),
    );
}

// A workgroup takes a draw.
@compute @workgroup_size(64)
fn penalize(@builtin(workgroup_id) block: vec3u, @builtin(local_invocation_index) thread: u32) {
    let draw = draw_at(block.x);
    if draw.top_k == 0 || draw.top_k > p.depth { return; }
    for (var at = thread; at < draw.penalized; at += 64) {
        let id = words[draw.penalized_at + at];
        if id < p.vocabulary {
            let logit = logits[draw.row + id];
            logits[draw.row + id] = select(logit * draw.penalty, logit / draw.penalty, logit > 0.0);
        }
    }
}

// Each thread's best, and then the best of each 16 of those.
var<workgroup> bests: array<vec2u, 272>;

fn beats(a: vec2u, b: vec2u) -> bool { return a.x > b.x || (a.x == b.x && b.y > a.y); }

// The best of one thread's candidates, among all or only among those that `bar` beats.
fn own_best(draw: Draw, first: u32, is_barred: bool, bar: vec2u) -> vec2u {
    var best = vec2(0u, NONE);
    for (var at = first; at < draw.candidates; at += p.slices * 256) {
        var id = at;
        if draw.allowed == FEW { id = words[draw.allowed_at + at]; }
        if draw.allowed == MASK && ((words[draw.allowed_at + at / 32] >> (at % 32)) & 1) == 0 { continue; }
        // Judged by its bits, as a shader compiler may assume that floats are finite.
        let logit = logits[draw.row + id];
        let bits = bitcast<u32>(logit);
        if bits == 0xff800000u { continue; }
        let candidate = vec2(select(ordered(logit), NONE, (bits & 0x7f800000u) == 0x7f800000u), id);
        if beats(candidate, best) && (!is_barred || beats(bar, candidate)) { best = candidate; }
    }
    return best;
}

fn best_of_16(first: u32, stride: u32) -> vec2u {
    var best = bests[first];
    for (var i = 1u; i < 16; i++) {
        let other = bests[first + i * stride];
        best = select(best, other, beats(other, best));
    }
    return best;
}

// The grid is draws and slices of their candidates. After each place, only the thread that won it
// searches again.
@compute @workgroup_size(256)
fn shortlist(@builtin(workgroup_id) block: vec3u, @builtin(local_invocation_index) thread: u32) {
    let draw = draw_at(block.x);
    if draw.top_k > p.depth { return; }
    var winner = vec2u();
    for (var place = 0u; place < draw.top_k; place++) {
        if place == 0 || (winner.x != 0 && all(winner == bests[thread])) {
            bests[thread] = own_best(draw, block.y * 256 + thread, place != 0, winner);
        }
        workgroupBarrier();
        if thread < 16 { bests[256 + thread] = best_of_16(thread, 16); }
        workgroupBarrier();
        winner = best_of_16(256, 1);
        if thread == 0 { shortlists[(block.x * p.slices + block.y) * p.depth + place] = winner; }
    }
}
