// Chooses each token's experts, and lists each expert's choices.

// [tokens, p.logit_width]: the experts, then the shared expert's gate.
@group(0) @binding(0) var<storage> logits: array<f32>;
// Both [tokens, chosen].
@group(0) @binding(1) var<storage, read_write> choices: array<u32>;
@group(0) @binding(2) var<storage, read_write> shares: array<f32>;
// [experts, 1 + tokens]: a count, and that many indices into `choices`.
@group(0) @binding(3) var<storage, read_write> lists: array<u32>;

var<workgroup> best: f32;
var<workgroup> listed: atomic<u32>;

// A workgroup takes a token. An expert's place is the number of those that beat it.
@compute @workgroup_size(64)
fn choose(@builtin(workgroup_id) block: vec3u, @builtin(local_invocation_index) thread: u32) {
    let row = block.x * p.logit_width;
    let first = block.x * p.chosen;
    for (var expert = thread; expert < p.experts; expert += 64) {
        let own = ordered(logits[row + expert]);
        var place = 0u;
        for (var other = 0u; other < p.experts && place < p.chosen; other++) {
            let theirs = ordered(logits[row + other]);
            place += u32(theirs > own) | (u32(theirs == own) & u32(other < expert));
        }
        if place < p.chosen { choices[first + place] = expert; }
        if place == 0 { best = logits[row + expert]; }
    }
    storageBarrier();
    workgroupBarrier();
    var mass = 0.0;
    if p.renormalize == 1 {
        for (var i = thread; i < p.chosen; i += 64) { mass += exp(logits[row + choices[first + i]] - best); }
    } else {
        for (var expert = thread; expert < p.experts; expert += 64) { mass += exp(logits[row + expert] - best); }
    }
    let total = workgroup_sum(thread, mass);
    for (var i = thread; i < p.chosen; i += 64) { shares[first + i] = exp(logits[row + choices[first + i]] - best) / total; }
}

// A workgroup takes an expert. The order in a list varies between runs, but no result depends on it.
@compute @workgroup_size(64)
fn list(@builtin(workgroup_id) block: vec3u, @builtin(local_invocation_index) thread: u32) {
    let start = block.x * (1 + p.tokens);
    if thread == 0 { atomicStore(&listed, 0u); }
    workgroupBarrier();
    for (var choice = thread; choice < p.tokens * p.chosen; choice += 64) {
        if choices[choice] == block.x { lists[start + 1 + atomicAdd(&listed, 1u)] = choice; }
    }
    workgroupBarrier();
    if thread == 0 { lists[start] = atomicLoad(&listed); }
}
