/* Plain reads and copies: the floor of any kernel that is bound by memory. */
#include "cuda/probe/params.h"
#include "cuda/ptx.cuh"

using namespace ptx;

template <bool Copy>
DEVICE void stream(const t4_stream_params &p)
{
    constexpr u32 block_count = T4_PROBE_THREADS * T4_STREAM_LOADS;
    u32 mixed = 0;
    for (u64 i = (u64)block_index() * block_count + thread_index(); i < p.count;
         i += (u64)grid_size() * block_count) {
        Words<4> words[T4_STREAM_LOADS] = {};
        UNROLL
        for (u32 j = 0; j < T4_STREAM_LOADS; j++)
            load_once_if(i + j * T4_PROBE_THREADS < p.count,
                         p.from + 16 * (i + j * T4_PROBE_THREADS), words[j]);
        UNROLL
        for (u32 j = 0; j < T4_STREAM_LOADS; j++) {
            mixed ^= words[j][0] ^ words[j][1] ^ words[j][2] ^ words[j][3];
            if (Copy && i + j * T4_PROBE_THREADS < p.count)
                store(p.to + 16 * (i + j * T4_PROBE_THREADS), words[j]);
        }
    }
    /* Hardly ever true, but the compiler cannot know. */
    if (!Copy && mixed == 0x74347477)
        atomic_or(p.to, mixed);
}

KERNEL(T4_PROBE_THREADS, 4) stream_read(const t4_stream_params p)
{
    stream<false>(p);
}

KERNEL(T4_PROBE_THREADS, 4) stream_copy(const t4_stream_params p)
{
    stream<true>(p);
}
