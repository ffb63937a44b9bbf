/* Issue rates: each kernel repeats one instruction on independent chains of registers. */
#include "cuda/probe/params.h"
#include "cuda/ptx.cuh"

using namespace ptx;

template <class Instruction>
DEVICE void repeat(const t4_rate_params &p, Instruction instruction)
{
    /* Two f16 values near 1 that differ by lane, as real operands do. */
    u32 operand = 0x3c003c00 ^ (thread_index() * 0x9e3779b9 & 0x83ff83ff);
    Words<4> chains[T4_RATE_CHAINS];
    UNROLL
    for (int i = 0; i < 4 * T4_RATE_CHAINS; i++)
        chains[i / 4][i % 4] = operand + i;
    NO_UNROLL
    for (u32 round = 0; round < p.rounds; round++)
        UNROLL
    for (int i = 0; i < T4_RATE_UNROLL * T4_RATE_CHAINS; i++)
        instruction(chains[i % T4_RATE_CHAINS], operand, operand ^ 0x01550133);
    u32 mixed = 0;
    UNROLL
    for (int i = 0; i < 4 * T4_RATE_CHAINS; i++)
        mixed ^= chains[i / 4][i % 4];
    if (mixed == 0x74347477)
        atomic_or(p.sink, mixed);
}

/* In `text`, %0 to %3 are a chain, and %4 and %5 stay as they are. */
#define RATE_KERNEL(name, text)                                                                    \
    struct name##_instruction {                                                                    \
        DEVICE void operator()(Words<4> &c, u32 a, u32 b) const                                    \
        {                                                                                          \
            asm volatile(text : "+r"(c[0]), "+r"(c[1]), "+r"(c[2]), "+r"(c[3]) : "r"(a), "r"(b));  \
        }                                                                                          \
    };                                                                                             \
    KERNEL(T4_PROBE_THREADS, 4) rate_##name(const t4_rate_params p)                                \
    {                                                                                              \
        repeat(p, name##_instruction{});                                                           \
    }

RATE_KERNEL(mma_f16, "mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5}, "
                     "{%4}, {%0, %1, %2, %3};")
RATE_KERNEL(mma_s8,
            "mma.sync.aligned.m8n8k16.row.col.s32.s8.s8.s32 {%0, %1}, {%4}, {%5}, {%0, %1};")
RATE_KERNEL(fma_f16x2, "fma.rn.f16x2 %0, %0, %4, %5;")
RATE_KERNEL(fma_f32, "fma.rn.f32 %0, %0, %4, %5;")
RATE_KERNEL(fma_f64, "{ .reg .f64 c, a; mov.b64 c, {%0, %1}; mov.b64 a, {%4, %5}; fma.rn.f64 c, c, "
                     "a, a; mov.b64 {%0, %1}, c; }")
RATE_KERNEL(prmt, "prmt.b32 %0, %0, %4, %5;")
RATE_KERNEL(mad_u32, "mad.lo.u32 %0, %0, %0, %5;")
RATE_KERNEL(shuffle, "shfl.sync.idx.b32 %0, %0, %4, 31, -1;")

/* Launch cost. */
KERNEL(T4_PROBE_THREADS, 4) nothing(const t4_rate_params)
{
}
