/* saxpy. The contract is in ref/dense/saxpy.c. Loads are coherent because x may be y. */
#include "cuda/dense/dense.cuh"

using namespace ptx;

static DEVICE u32 axpy(float alpha, u32 x, u32 y)
{
    return as_bits(fused(alpha, as_float(x), as_float(y)));
}

static DEVICE void one_at_a_time(const t4_saxpy_params &p, s64 first)
{
    NO_UNROLL
    for (s64 i = first + first_item(); i < p.n; i += item_step()) {
        u64 x = p.x + 4 * i * p.incx, y = p.y + 4 * i * p.incy;
        store<1>(y, {axpy(p.alpha, load_coherent<1>(x)[0], load_coherent<1>(y)[0])});
    }
}

STREAM_KERNEL saxpy_strided(const t4_saxpy_params p)
{
    one_at_a_time(p, 0);
}

/* Adjacent elements, aligned to 16 bytes. All of a thread's loads go out before its first store. */
STREAM_KERNEL saxpy_aligned(const t4_saxpy_params p)
{
    constexpr u32 ROW_BYTES = 16 * T4_STREAM_THREADS, RUN_BYTES = T4_SAXPY_QUADS * ROW_BYTES;
    u64 runs = (u64)p.n / (RUN_BYTES / 4);
    NO_UNROLL
    for (u64 run = block_index(); run < runs; run += grid_size()) {
        u64 offset = run * RUN_BYTES + 16 * thread_index();
        Words<4> x[T4_SAXPY_QUADS], y[T4_SAXPY_QUADS];
        UNROLL
        for (int i = 0; i < T4_SAXPY_QUADS; i++) {
            x[i] = load_coherent<4>(p.x + offset + i * ROW_BYTES);
            y[i] = load_coherent<4>(p.y + offset + i * ROW_BYTES);
        }
        UNROLL
        for (int i = 0; i < T4_SAXPY_QUADS; i++) {
            UNROLL
            for (int e = 0; e < 4; e++)
                y[i][e] = axpy(p.alpha, x[i][e], y[i][e]);
            store(p.y + offset + i * ROW_BYTES, y[i]);
        }
    }
    one_at_a_time(p, runs * (RUN_BYTES / 4));
}
