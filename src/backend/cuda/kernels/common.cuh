// What all kernels use. Every parameter struct has a twin in parameters.rs or gpu/tables.rs.
#pragma once
#include <cuda_fp16.h>

#if defined(__CUDA_ARCH_FEAT_SM90_ALL)
#define HOPPER 1
#else
#define HOPPER 0
#endif

#define INLINE __device__ __forceinline__
#define UNROLL _Pragma("unroll")
#define KERNEL(...) extern "C" __global__ void __launch_bounds__(__VA_ARGS__)
#define PARAMETERS(Type) const __grid_constant__ Type p

using u8 = unsigned char;
using u32 = unsigned int;
using u64 = unsigned long long;

constexpr u32 NONE = ~0u;
constexpr u32 WHOLE_WARP = ~0u;
constexpr u32 PAGE_TOKENS = 32;

struct Token {
    u64 page;
    u32 id, position, span, first_partial, partials, long_rope;
};

struct Norm {
    const float* weight;  // Null for no norm.
    float epsilon;
    u32 unused;
};

extern __shared__ __align__(1024) u8 shared[];

// A kernel starts while earlier ones still run. Until it has called `await_inputs` it may touch only
// weights, the step's tables and what earlier steps left. Every block must make that call, or the
// chain of waits breaks.
INLINE void start_next_kernel() {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.launch_dependents;");
#endif
}

INLINE void await_inputs() {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

INLINE void prefetch_line(const void* address) { asm volatile("prefetch.global.L2 [%0];" ::"l"(address)); }

// Address and size are multiples of 16.
INLINE void prefetch_range(const void* address, u32 bytes) {
#if HOPPER
    asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(address), "r"(bytes));
#endif
}

INLINE u32 shared_address(const void* pointer) { return (u32)__cvta_generic_to_shared(pointer); }

// Starts a copy of 16 bytes to shared memory, or of zeros if not `present`.
INLINE void copy_16(u8* to, const u8* from, bool present = true) {
#if __CUDA_ARCH__ >= 800
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(shared_address(to)), "l"(from),
                 "r"(present ? 16 : 0)
                 : "memory");
#else
    *(uint4*)to = present ? *(const uint4*)from : uint4{};
#endif
}

// Waits for the whole block's copies.
INLINE void await_copies() {
#if __CUDA_ARCH__ >= 800
    asm volatile("cp.async.wait_all;" ::: "memory");
#endif
#if HOPPER
    asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
#endif
    __syncthreads();
}

struct Sum {
    INLINE float operator()(float a, float b) const { return a + b; }
};

struct Highest {
    INLINE float operator()(float a, float b) const { return fmaxf(a, b); }
    INLINE u64 operator()(u64 a, u64 b) const { return max(a, b); }
};

// Over each aligned run of `LANES` lanes.
template <int LANES = 32, class T, class Combine>
INLINE T warp_reduce(T value, Combine combine) {
    UNROLL for (int distance = LANES / 2; distance > 0; distance /= 2) {
        value = combine(value, __shfl_xor_sync(WHOLE_WARP, value, distance));
    }
    return value;
}

// The largest of a warp's magnitudes, which order as their bits do.
INLINE float warp_magnitude(float magnitude) {
#if __CUDA_ARCH__ >= 800
    return __uint_as_float(__reduce_max_sync(WHOLE_WARP, __float_as_uint(magnitude)));
#else
    return warp_reduce(magnitude, Highest{});
#endif
}

// Zero must be neutral. Uses the first 256 bytes of `shared`.
template <class T, class Combine>
INLINE T block_reduce(T value, Combine combine) {
    T* warps = (T*)shared;
    value = warp_reduce(value, combine);
    __syncthreads();
    if (threadIdx.x % 32 == 0) warps[threadIdx.x / 32] = value;
    __syncthreads();
    return warp_reduce(threadIdx.x % 32 < blockDim.x / 32 ? warps[threadIdx.x % 32] : T(0), combine);
}

// Orders by value, and then by the lower index.
INLINE u64 rank_of(float value, u32 index) {
    u32 bits = __float_as_uint(value);
    return (u64)(bits >> 31 ? ~bits : bits | 1u << 31) << 32 | ~index;
}

INLINE u32 ranked_index(u64 rank) { return ~(u32)rank; }

INLINE float ranked_value(u64 rank) {
    u32 bits = rank >> 32;
    return __uint_as_float(bits >> 31 ? bits ^ 1u << 31 : ~bits);
}

INLINE u32 pack_halves(float low, float high) {
    half2 pair = __floats2half2_rn(low, high);
    return *(u32*)&pair;
}

INLINE float sigmoid(float x) { return __fdividef(1.0f, 1.0f + __expf(-x)); }

INLINE float4 operator*(float4 a, float4 b) { return {a.x * b.x, a.y * b.y, a.z * b.z, a.w * b.w}; }
INLINE float4 operator*(float4 a, float b) { return {a.x * b, a.y * b, a.z * b, a.w * b}; }
INLINE float4 operator+(float4 a, float4 b) { return {a.x + b.x, a.y + b.y, a.z + b.z, a.w + b.w}; }
INLINE float dot(float4 a, float4 b) { return a.x * b.x + a.y * b.y + a.z * b.z + a.w * b.w; }
INLINE float squares_of(float4 a) { return dot(a, a); }
INLINE float magnitude_of(float4 a) { return fmaxf(fmaxf(fabsf(a.x), fabsf(a.y)), fmaxf(fabsf(a.z), fabsf(a.w))); }

// Tensor cores read rows of 64 halves whose 16-byte units are swizzled, so that no two of eight rows
// share a bank.
INLINE u32 swizzled(u32 row, u32 unit) { return row * 128 + (unit ^ row % 8) * 16; }
