// Reads the weight layouts that gpu/pack.rs writes, and stores a product's results.
#pragma once
#include "common.cuh"

constexpr u32 CHUNK_COLUMNS = 64;
constexpr u32 BLOCK_TILES = 8;

enum Ending : u32 { STORE, ADD, GATE_SILU, GATE_GELU };

struct Matrix {
    const u8* chunks;     // [experts, padded tiles, chunks of a row]
    const float4* terms;  // [experts, padded tiles, 8]: the scales of rows g and g + 8, then their biases.
    u32 layout, tiles, outputs, first_output;

    INLINE u32 padded_tiles() const { return (tiles + BLOCK_TILES - 1) / BLOCK_TILES * BLOCK_TILES; }
};

struct Output {
    float* values;
    u32 width;
    Ending ending;
};

// Weights are read once, so they should not push activations out of the L1 cache.
struct Streamed {
    static INLINE void read(u32* to, const uint4* from) {
        asm volatile("ld.global.nc.L1::no_allocate.v4.u32 {%0,%1,%2,%3}, [%4];"
                     : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
                     : "l"(from));
    }
    static INLINE void read(u32* to, const uint2* from) {
        asm volatile("ld.global.nc.L1::no_allocate.v2.u32 {%0,%1}, [%2];" : "=r"(to[0]), "=r"(to[1]) : "l"(from));
    }
};

struct Plain {
    static INLINE void read(u32* to, const uint4* from) {
        uint4 words = *from;
        to[0] = words.x, to[1] = words.y, to[2] = words.z, to[3] = words.w;
    }
    static INLINE void read(u32* to, const uint2* from) {
        uint2 words = *from;
        to[0] = words.x, to[1] = words.y;
    }
};

// One lane's share of 16 rows by 64 columns.
template <int BITS, int GROUP>
struct Chunk {
    static constexpr int GROUPS = BITS == 16 ? 0 : 64 / GROUP;
    static constexpr int BYTES = BITS * 128 + GROUPS * 64;
    u32 codes[BITS];
    u32 affine[GROUPS ? GROUPS * 2 : 1];

    template <class Memory>
    INLINE void load(const u8* chunk) {
        u32 lane = threadIdx.x % 32;
        UNROLL for (int i = 0; i < BITS / 4; i++) Memory::read(codes + 4 * i, (const uint4*)chunk + 32 * i + lane);
        if constexpr (BITS == 6) Memory::read(codes + 4, (const uint2*)(chunk + 512) + lane);
        UNROLL for (int i = 0; i < GROUPS / 2; i++) {
            Memory::read(affine + 4 * i, (const uint4*)(chunk + BITS * 128) + 8 * i + lane / 4);
        }
    }

    // The left fragment of columns 16 * step and up.
    INLINE void unpack(int step, u32 (&fragment)[4]) const {
        UNROLL for (int i = 0; i < 4; i++) {
            if constexpr (BITS == 16) {
                fragment[i] = codes[step * 4 + i];
            } else {
                half2 terms = as_halves(affine[step * 16 / GROUP * 2 + i % 2]);
                half2 values = __hfma2(code_pair(step, i), __low2half2(terms), __high2half2(terms));
                fragment[i] = *(u32*)&values;
            }
        }
    }

  private:
    static INLINE half2 as_halves(u32 bits) { return *(half2*)&bits; }

    // A code alone in a half's bits is a subnormal number, which needs no conversion: the scales
    // allow for its unit.
    INLINE half2 code_pair(int step, int i) const {
        if constexpr (BITS == 4) return as_halves(codes[step] >> (i / 2 * 8) & (i % 2 ? 0x00f000f0 : 0x000f000f));
        else return as_halves(__byte_perm(four_bytes(step * 2 + i / 2), 0, i % 2 ? 0x4342 : 0x4140));
    }

    // At six bits, every fourth word of codes lies in the spare bits of the three before it.
    INLINE u32 four_bytes(int word) const {
        if constexpr (BITS == 8) return codes[word];
        const u32* three = codes + word / 4 * 3;
        if (word % 4 < 3) return three[word % 4] & 0x3f3f3f3f;
        return (three[0] >> 6 & 0x03030303) | (three[1] >> 4 & 0x0c0c0c0c) | (three[2] >> 2 & 0x30303030);
    }
};

// Calls `body` with a blank chunk of this layout.
template <class Body>
INLINE void with_layout(u32 layout, Body body) {
    if (layout == 0) body(Chunk<16, 64>{});
    else if (layout == 1) body(Chunk<4, 32>{});
    else if (layout == 2) body(Chunk<6, 16>{});
    else if (layout == 3) body(Chunk<8, 32>{});
    else if (layout == 4) body(Chunk<6, 32>{});
    else body(Chunk<4, 16>{});
}

// Activations enter the tensor cores as f16 after a scaling by a power of two, which brings their
// largest magnitude just under 2^14: nothing overflows, and the scaling itself rounds nothing.
struct Range {
    float into_half, back;

    INLINE Range(float magnitude) {
        u32 exponent = max(__float_as_uint(magnitude) >> 23, 64u);
        into_half = __uint_as_float((267 - exponent) << 23);
        back = __uint_as_float((exponent - 13) << 23);
    }
};

// Stores one token's sums for rows `row` and `row + 8` of a tile; in a gated matrix, gate and up.
template <Ending ENDING>
INLINE void finish_as(const Matrix& matrix, float* outputs, u32 tile, u32 row, float4 terms, float scale, float2 sums) {
    float low = sums.x * scale * terms.x + terms.z, high = sums.y * scale * terms.y + terms.w;
    if constexpr (ENDING >= GATE_SILU) {
        // tanh(y) = 2 sigmoid(2y) - 1.
        float argument = ENDING == GATE_SILU ? low : 1.5957691216f * (low + 0.044715f * low * low * low);
        if (tile * 8 + row < matrix.outputs) outputs[tile * 8 + row] = low * sigmoid(argument) * high;
    } else {
        UNROLL for (int part = 0; part < 2; part++) {
            u32 at = tile * 16 + row + 8 * part;
            if (at >= matrix.outputs) continue;
            // Each address has one writer, so the result repeats. The atomic only saves waiting for a load.
            if (ENDING == ADD) atomicAdd(outputs + at, part ? high : low);
            else outputs[at] = part ? high : low;
        }
    }
}

template <Ending ENDING>
struct Known {
    static constexpr Ending VALUE = ENDING;
};

template <class Body>
INLINE void with_ending(Ending ending, Body body) {
    if (ending == STORE) body(Known<STORE>{});
    else if (ending == ADD) body(Known<ADD>{});
    else if (ending == GATE_SILU) body(Known<GATE_SILU>{});
    else body(Known<GATE_GELU>{});
}

INLINE float* outputs_of(const Matrix& matrix, const Output& output, u32 token) {
    return output.values + (u64)token * output.width + matrix.first_output;
}

INLINE void finish(const Matrix& matrix, const Output& output, u32 token, u32 tile, u32 row, float4 terms, float scale,
                   float2 sums) {
    with_ending(output.ending, [&](auto known) {
        finish_as<decltype(known)::VALUE>(matrix, outputs_of(matrix, output, token), tile, row, terms, scale, sums);
    });
}
