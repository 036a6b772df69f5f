// Tensor-core products: f16 operands, f32 sums. The left operand is in registers.
//
// With g = lane / 4 and t = lane % 4, a left fragment holds the column pairs 2t of rows g and g + 8,
// then the pairs 2t + 8 of those rows. Four sums hold columns 2t and 2t + 1 of row g, then of g + 8.
#pragma once
#include "common.cuh"

// 16 rows by 8 columns, over a depth of 16.
INLINE void multiply_fragment(float* sums, const u32 (&left)[4], u32 right_low, u32 right_high) {
#if __CUDA_ARCH__ >= 800
    asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
        : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
        : "r"(left[0]), "r"(left[1]), "r"(left[2]), "r"(left[3]), "r"(right_low), "r"(right_high));
#else
    UNROLL for (int part = 0; part < 2; part++) {
        asm("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0,%1,%2,%3}, {%4,%5}, {%6}, {%0,%1,%2,%3};"
            : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
            : "r"(left[2 * part]), "r"(left[2 * part + 1]), "r"(part ? right_high : right_low));
    }
#endif
}

#if HOPPER
#define NAMES_16 "%0,%1,%2,%3,%4,%5,%6,%7,%8,%9,%10,%11,%12,%13,%14,%15"
#define NAMES_32 NAMES_16 ",%16,%17,%18,%19,%20,%21,%22,%23,%24,%25,%26,%27,%28,%29,%30,%31"
#define NAMES_64                                                                                     \
    NAMES_32 ",%32,%33,%34,%35,%36,%37,%38,%39,%40,%41,%42,%43,%44,%45,%46,%47,%48,%49,%50,%51,%52," \
             "%53,%54,%55,%56,%57,%58,%59,%60,%61,%62,%63"
#define NAMES_128                                                                                     \
    NAMES_64 ",%64,%65,%66,%67,%68,%69,%70,%71,%72,%73,%74,%75,%76,%77,%78,%79,%80,%81,%82,%83,%84,"  \
             "%85,%86,%87,%88,%89,%90,%91,%92,%93,%94,%95,%96,%97,%98,%99,%100,%101,%102,%103,%104,"  \
             "%105,%106,%107,%108,%109,%110,%111,%112,%113,%114,%115,%116,%117,%118,%119,%120,%121,"  \
             "%122,%123,%124,%125,%126,%127"
#define SUMS_4(i) "+f"(sums[i]), "+f"(sums[i + 1]), "+f"(sums[i + 2]), "+f"(sums[i + 3])
#define SUMS_16(i) SUMS_4(i), SUMS_4(i + 4), SUMS_4(i + 8), SUMS_4(i + 12)
#define SUMS_32(i) SUMS_16(i), SUMS_16(i + 16)
#define SUMS_64(i) SUMS_32(i), SUMS_32(i + 32)
#define SUMS_128(i) SUMS_64(i), SUMS_64(i + 64)
#define WARPGROUP_PRODUCT(N, COUNT, OPERANDS)                                                         \
    template <int TRANSPOSED>                                                                         \
    INLINE void start_product(float (&sums)[COUNT], const u32 (&left)[4], u64 right) {                \
        asm volatile("wgmma.mma_async.sync.aligned.m64n" #N "k16.f32.f16.f16 {" NAMES_##COUNT "}, " OPERANDS \
                     : SUMS_##COUNT(0)                                                                \
                     : "r"(left[0]), "r"(left[1]), "r"(left[2]), "r"(left[3]), "l"(right), "n"(TRANSPOSED)); \
    }
WARPGROUP_PRODUCT(32, 16, "{%16,%17,%18,%19}, %20, 1, 1, 1, %21;")
WARPGROUP_PRODUCT(64, 32, "{%32,%33,%34,%35}, %36, 1, 1, 1, %37;")
WARPGROUP_PRODUCT(128, 64, "{%64,%65,%66,%67}, %68, 1, 1, 1, %69;")
WARPGROUP_PRODUCT(256, 128, "{%128,%129,%130,%131}, %132, 1, 1, 1, %133;")
#endif

// Adds `left`, 16 rows a warp over a depth of 16 * STEPS, times a tile in shared memory. The tile is
// panels of swizzled rows, PANEL_BYTES apart. Its rows are the product's columns and the panels
// continue the depth; if TRANSPOSED, the reverse. On Hopper four warps must call this together.
template <bool TRANSPOSED, int PANEL_BYTES, int COUNT, int STEPS>
INLINE void multiply_tile(float (&sums)[COUNT], u32 (&left)[STEPS][4], const u8* tile) {
    u32 base = shared_address(tile);
#if HOPPER
    // Empty statements keep the compiler from moving register accesses into the asynchronous part.
    UNROLL for (int i = 0; i < COUNT; i++) asm volatile("" : "+f"(sums[i])::"memory");
    UNROLL for (int i = 0; i < STEPS * 4; i++) asm volatile("" : "+r"(left[i / 4][i % 4])::"memory");
    constexpr u64 SWIZZLE_128 = 1ull << 62, EIGHT_ROWS = 1024 / 16ull << 32;
    u64 descriptor = SWIZZLE_128 | EIGHT_ROWS | (TRANSPOSED ? PANEL_BYTES / 16 : 1) << 16 | (base & 0x3ffff) / 16;
    asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
    UNROLL for (int step = 0; step < STEPS; step++) {
        u32 offset = TRANSPOSED ? step * 16 * 128 : step / 4 * PANEL_BYTES + step % 4 * 32;
        start_product<TRANSPOSED>(sums, left[step], descriptor + offset / 16);
    }
    asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
    asm volatile("wgmma.wait_group.sync.aligned 0;" ::: "memory");
    UNROLL for (int i = 0; i < COUNT; i++) asm volatile("" : "+f"(sums[i])::"memory");
#else
    u32 lane = threadIdx.x % 32;
    UNROLL for (int step = 0; step < STEPS; step++) {
        UNROLL for (int pair = 0; pair < COUNT / 8; pair++) {
            u32 right[4];
            if (TRANSPOSED) {
                u32 at = pair / 4 * PANEL_BYTES + step * 16 * 128 + swizzled(lane % 16, pair % 4 * 2 + lane / 16);
                asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0,%1,%2,%3}, [%4];"
                             : "=r"(right[0]), "=r"(right[1]), "=r"(right[2]), "=r"(right[3])
                             : "r"(base + at)
                             : "memory");
            } else {
                u32 at = step / 4 * PANEL_BYTES + pair * 16 * 128 +
                         swizzled(lane / 16 * 8 + lane % 8, step % 4 * 2 + lane / 8 % 2);
                asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0,%1,%2,%3}, [%4];"
                             : "=r"(right[0]), "=r"(right[1]), "=r"(right[2]), "=r"(right[3])
                             : "r"(base + at)
                             : "memory");
            }
            multiply_fragment(sums + 8 * pair, left[step], right[0], right[1]);
            multiply_fragment(sums + 8 * pair + 4, left[step], right[2], right[3]);
        }
    }
#endif
}
