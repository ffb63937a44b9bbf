/* The baseline sgemm: a 32 x 32 tile a block, 2 x 2 sums a thread, and nothing that is tuned. */
#include "cuda/dense/sgemm_common.cuh"

constexpr u32 TILE = T4_SGEMM_SIMPLE_TILE, HALF = TILE / 2;

/* Shared memory holds [k][line], with one float of padding after each k. */
static DEVICE u32 cell(u32 tile, u32 line, u32 k)
{
    return tile + 4 * (k * (TILE + 1) + line);
}

static DEVICE void stage(const t4_dense_lines &lines, u32 first_line, u32 first_k, u32 length,
                         u32 padding, u32 tile)
{
    for (u32 i = thread_index(); i < TILE * TILE; i += T4_STREAM_THREADS) {
        u32 line = lines.k_stride == 1 ? i / TILE : i % TILE;
        u32 k = lines.k_stride == 1 ? i % TILE : i / TILE;
        Words<1> value = {padding};
        if (first_line + line < lines.count && first_k + k < length)
            value = load<1>(address_of<4>(lines, first_line + line, first_k + k));
        store_shared(cell(tile, line, k), value);
    }
}

static DEVICE void multiply_tile(const t4_sgemm_params &p, u32 first_m, u32 first_n)
{
    u32 a_tile = shared_base(), b_tile = cell(a_tile, 0, TILE);
    u32 m = thread_index() % HALF, n = thread_index() / HALF;
    float sums[4] = {};
    for (u32 first_k = 0; first_k < p.k; first_k += TILE) {
        stage(p.a, first_m, first_k, p.k, A_PADDING, a_tile);
        stage(p.b, first_n, first_k, p.k, B_PADDING, b_tile);
        sync_block();
        UNROLL
        for (u32 k = 0; k < TILE; k++) {
            float a[2], b[2];
            for (u32 i = 0; i < 2; i++) {
                a[i] = as_float(load_shared<1>(cell(a_tile, m + i * HALF, k))[0]);
                b[i] = as_float(load_shared<1>(cell(b_tile, n + i * HALF, k))[0]);
            }
            for (u32 i = 0; i < 4; i++)
                sums[i] = fused(a[i % 2], b[i / 2], sums[i]);
        }
        sync_block();
    }
    UNROLL
    for (u32 i = 0; i < 4; i++) {
        u32 row = first_m + m + i % 2 * HALF, column = first_n + n + i / 2 * HALF;
        if (row < p.a.count && column < p.b.count)
            store_output(p, p.c + 4 * (row + (u64)column * p.ldc), sums[i]);
    }
}

STREAM_KERNEL sgemm_simple(const t4_sgemm_params p)
{
    u32 tiles_m = ceil_div(p.a.count, TILE), tiles = tiles_m * ceil_div(p.b.count, TILE);
    for (u32 tile = block_index(); tile < tiles; tile += grid_size())
        multiply_tile(p, tile % tiles_m * TILE, tile / tiles_m * TILE);
}
