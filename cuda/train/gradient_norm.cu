/* The norm of many gradients, and the factor that clips it. See ref/train/gradient_norm.h. */
#include "cuda/dense/dense.cuh"
#include "cuda/matmul/output.cuh"
#include "cuda/train/params.h"

namespace
{

/* Only the first thread's result counts. */
DEVICE float block_sum(float sum)
{
    UNROLL
    for (u32 partner = WARP / 2; partner; partner /= 2)
        sum = add(sum, as_float(shuffle_xor(as_bits(sum), partner)));
    if (thread_index() % WARP == 0)
        store_shared<1>(shared_base() + 4 * (thread_index() / WARP), {as_bits(sum)});
    sync_block();
    UNROLL
    for (u32 warp = 1; warp < T4_TRAIN_THREADS / WARP; warp++)
        sum = add(sum, as_float(load_shared<1>(shared_base() + 4 * warp)[0]));
    return sum;
}

} // namespace

KERNEL(T4_TRAIN_THREADS, T4_TRAIN_BLOCKS) add_squares(const t4_squares_params p)
{
    constexpr u32 APART = 4 * T4_TRAIN_THREADS, QUADS = T4_TRAIN_RUN / APART;
    const t4_span &g = p.gradient;
    float sum = 0;
    NO_UNROLL
    for (u64 run = (u64)block_index() * T4_TRAIN_RUN; run < g.count;
         run += (u64)grid_size() * T4_TRAIN_RUN) {
        u64 first = run + 4 * thread_index();
        Words<4> quads[QUADS];
        if (run + T4_TRAIN_RUN <= g.count) {
            UNROLL
            for (u32 i = 0; i < QUADS; i++)
                quads[i] = load<4>(g.values + 4 * (first + i * APART));
        } else {
            UNROLL
            for (u32 i = 0; i < 4 * QUADS; i++) {
                u64 index = first + i / 4 * APART + i % 4;
                quads[i / 4][i % 4] = index < g.count ? load<1>(g.values + 4 * index)[0] : 0;
            }
        }
        UNROLL
        for (u32 i = 0; i < 4 * QUADS; i++)
            sum = fused(as_float(quads[i / 4][i % 4]), as_float(quads[i / 4][i % 4]), sum);
    }
    sum = block_sum(sum);
    if (thread_index() == 0)
        store<1>(p.parts + 4 * block_index(), {as_bits(sum)});
}

KERNEL(T4_TRAIN_THREADS, T4_TRAIN_BLOCKS) end_norm(const t4_norm_end_params p)
{
    float sum = 0;
    NO_UNROLL
    for (u64 i = thread_index(); i < p.parts.count; i += T4_TRAIN_THREADS)
        sum = add(sum, as_float(load<1>(p.parts.values + 4 * i)[0]));
    sum = block_sum(sum);
    if (thread_index() != 0)
        return;
    float norm = divide(square_root(sum), p.loss_scale ? as_float(load<1>(p.loss_scale)[0]) : 1);
    bool is_finite = (as_bits(norm) & 0x7f800000) != 0x7f800000;
    float clip = divide(p.max_norm, add(norm, 1e-6f));
    if (p.norm)
        store<1>(p.norm, {as_bits(norm)});
    if (p.clip)
        store<1>(p.clip,
                 {!is_finite ? 0x7fffffff : as_bits(p.max_norm > 0 && clip < 1 ? clip : 1.0f)});
    raise_flags(p.flags, is_finite ? 0 : T4_FLAG_NOT_FINITE);
}
