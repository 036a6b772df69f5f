// Copies one page or state within its buffer, which a buffer copy may not do.

@group(0) @binding(0) var<storage, read_write> slots: array<vec4u>;

@compute @workgroup_size(256)
fn copy(@builtin(global_invocation_id) id: vec3u) {
    if id.x < p.size { slots[p.destination * p.size + id.x] = slots[p.source * p.size + id.x]; }
}
