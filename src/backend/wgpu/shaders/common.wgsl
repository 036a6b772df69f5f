// What every shader may call. Its parameters, `p`, are declared from the names that a launch gives.

const NONE = 0xffffffffu;

fn sigmoid(x: f32) -> f32 {
    // WGSL leaves the result of an overflow open.
    return 1.0 / (1.0 + exp(min(-x, 80.0)));
}

// An integer that orders as the float does, NaN included.
fn ordered(value: f32) -> u32 {
    let bits = bitcast<u32>(value);
    return select(bits | 0x80000000u, ~bits, bits >= 0x80000000u);
}

var<workgroup> addends: array<f32, 72>;

// The sum over a workgroup of 64.
fn workgroup_sum(thread: u32, value: f32) -> f32 {
    addends[thread] = value;
    workgroupBarrier();
    if thread < 8 {
        var part = 0.0;
        for (var i = 0u; i < 8; i++) { part += addends[i * 8 + thread]; }
        addends[64 + thread] = part;
    }
    workgroupBarrier();
    var sum = 0.0;
    for (var i = 0u; i < 8; i++) { sum += addends[64 + i]; }
    return sum;
}
