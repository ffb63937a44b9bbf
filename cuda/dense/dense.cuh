/* The PTX instructions and the loop that only the dense and the training kernels use. */
#pragma once

#include "cuda/dense/params.h"
#include "cuda/ptx.cuh"

namespace ptx
{

using s64 = long long;

#define STREAM_KERNEL KERNEL(T4_STREAM_THREADS, T4_STREAM_BLOCKS_PER_SM)

DEVICE u64 first_item()
{
    return (u64)block_index() * T4_STREAM_THREADS + thread_index();
}

DEVICE u64 item_step()
{
    return (u64)grid_size() * T4_STREAM_THREADS;
}

DEVICE u32 ceil_div(u32 a, u32 b)
{
    return (a + b - 1) / b;
}

template <int Bytes>
DEVICE u64 address_of(const t4_dense_lines &lines, u32 line, u32 k)
{
    return lines.address + ((u64)line * lines.line_stride + (u64)k * lines.k_stride) * Bytes;
}

DEVICE u64 join(u32 low, u32 high)
{
    return (u64)high << 32 | low;
}

DEVICE u64 load_u64(u64 address)
{
    u64 value;
    asm volatile("ld.global.nc.b64 %0, [%1];" : "=l"(value) : "l"(address) : "memory");
    return value;
}

DEVICE u64 load_coherent_u64(u64 address)
{
    Words<2> words = load_coherent<2>(address);
    return join(words[0], words[1]);
}

DEVICE void store_u64(u64 address, u64 value)
{
    asm volatile("st.global.b64 [%0], %1;" ::"l"(address), "l"(value) : "memory");
}

/* Predicated accesses: many of these compile far faster than as many branches. */
#define LOAD_IF(name, spelling)                                                                    \
    DEVICE u32 name(bool wanted, u64 address, u32 otherwise)                                       \
    {                                                                                              \
        asm volatile("{ .reg .pred p; setp.ne.u32 p, %1, 0; @p " spelling " %0, [%2]; }"           \
                     : "+r"(otherwise)                                                             \
                     : "r"((u32)wanted), "l"(address)                                              \
                     : "memory");                                                                  \
        return otherwise;                                                                          \
    }
LOAD_IF(load_if, "ld.global.nc.b32")
LOAD_IF(load_coherent_if, "ld.global.cg.b32")
#undef LOAD_IF

DEVICE void store_if(bool wanted, u64 address, u32 value)
{
    asm volatile(
        "{ .reg .pred p; setp.ne.u32 p, %0, 0; @p st.global.b32 [%1], %2; }" ::"r"((u32)wanted),
        "l"(address), "r"(value)
        : "memory");
}

/* An fma of factors that are held as bit patterns. */
DEVICE float fused_bits(u32 a, u32 b, float c)
{
    asm("fma.rn.f32 %0, %1, %2, %0;" : "+f"(c) : "r"(a), "r"(b));
    return c;
}

DEVICE void raise_to(u64 address, u32 value)
{
    asm volatile("red.global.max.u32 [%0], %1;" ::"l"(address), "r"(value) : "memory");
}

DEVICE void add_to_u64(u64 address, u64 value)
{
    asm volatile("red.global.add.u64 [%0], %1;" ::"l"(address), "l"(value) : "memory");
}

/* 0 for 0. */
DEVICE int bit_length(u64 value)
{
    int zeros;
    asm("clz.b64 %0, %1;" : "=r"(zeros) : "l"(value));
    return 64 - zeros;
}

/* c plus the dot product of a's and b's unsigned bytes. */
DEVICE u32 dot_bytes(u32 a, u32 b, u32 c)
{
    u32 d;
    asm("dp4a.u32.u32 %0, %1, %2, %3;" : "=r"(d) : "r"(a), "r"(b), "r"(c));
    return d;
}

DEVICE u32 low_bytes(u32 a, u32 b, u32 c, u32 d)
{
    return prmt(prmt(a, b, 0x40), prmt(c, d, 0x40), 0x5410);
}

DEVICE Words<4> load_matrices(u32 row_address)
{
    Words<4> v;
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(v[0]), "=r"(v[1]), "=r"(v[2]), "=r"(v[3])
                 : "r"(row_address)
                 : "memory");
    return v;
}

DEVICE Words<4> load_matrices_transposed(u32 row_address)
{
    Words<4> v;
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(v[0]), "=r"(v[1]), "=r"(v[2]), "=r"(v[3])
                 : "r"(row_address)
                 : "memory");
    return v;
}

DEVICE void mma_m8n8k16(u32 &c0, u32 &c1, u32 a, u32 b)
{
    asm volatile("mma.sync.aligned.m8n8k16.row.col.s32.s8.s8.s32 {%0, %1}, {%2}, {%3}, {%0, %1};"
                 : "+r"(c0), "+r"(c1)
                 : "r"(a), "r"(b));
}

DEVICE double as_double(u64 bits)
{
    double value;
    asm("mov.b64 %0, %1;" : "=d"(value) : "l"(bits));
    return value;
}

DEVICE u64 as_bits(double value)
{
    u64 bits;
    asm("mov.b64 %0, %1;" : "=l"(bits) : "d"(value));
    return bits;
}

DEVICE double mul(double a, double b)
{
    double d;
    asm volatile("mul.rn.f64 %0, %1, %2;" : "=d"(d) : "d"(a), "d"(b));
    return d;
}

DEVICE double fused(double a, double b, double c)
{
    double d;
    asm volatile("fma.rn.f64 %0, %1, %2, %3;" : "=d"(d) : "d"(a), "d"(b), "d"(c));
    return d;
}

DEVICE double divide(double a, double b)
{
    double d;
    asm("div.rn.f64 %0, %1, %2;" : "=d"(d) : "d"(a), "d"(b));
    return d;
}

DEVICE double square_root(double a)
{
    double d;
    asm("sqrt.rn.f64 %0, %1;" : "=d"(d) : "d"(a));
    return d;
}

struct Tile {
    u32 m, n;
};

/* Tiles are numbered across a band of 8 along m, then along n. The blocks that run together then
 * cover a near-square, and share their inputs in the L2. */
template <u32 BAND = 8>
DEVICE Tile tile_at(u32 index, u32 tiles_m, u32 tiles_n)
{
    u32 first = index / (BAND * tiles_n) * BAND, within = index - first * tiles_n;
    u32 width = smaller(BAND, tiles_m - first);
    return {first + within % width, within / width};
}

} // namespace ptx
