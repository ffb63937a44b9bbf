/* The plans of saxpy and sgemm. */
#include "cuda/dense/plan.h"

static t4_address element_0(t4_address vector, int64_t n, int64_t increment)
{
    return increment < 0 ? vector + sizeof(float) * (1 - n) * increment : vector;
}

t4_status t4_saxpy_plan(const t4_target *target, int64_t n, float alpha, t4_address x, int64_t incx,
                        t4_address y, int64_t incy, t4_plan *plan, t4_error *error)
{
    if (n == 0 || alpha == 0)
        return T4_OK;
    t4_saxpy_params params = {element_0(x, n, incx), element_0(y, n, incy), n, incx, incy, alpha};
    bool aligned = incx == 1 && incy == 1 && x % 16 == 0 && y % 16 == 0;
    t4_launch launch =
        t4_stream_launch(target, "dense/saxpy", aligned ? "saxpy_aligned" : "saxpy_strided",
                         aligned ? t4_ceil_div(n, 4) : n, T4_STREAM_BLOCKS_PER_SM);
    return t4_plan_launch(plan, &launch, &params, sizeof params, error);
}

static const struct sgemm_shape {
    const char *module;
    const char *kernels[4]; /* by 2 transa + transb */
    int tile, threads, blocks_per_sm, shared_bytes;
} SHAPES[] = {
    [T4_SGEMM_TILE_SIMPLE] = {"dense/sgemm_simple",
                              {"sgemm_simple", "sgemm_simple", "sgemm_simple", "sgemm_simple"},
                              T4_SGEMM_SIMPLE_TILE,
                              T4_STREAM_THREADS,
                              T4_STREAM_BLOCKS_PER_SM,
                              8 * T4_SGEMM_SIMPLE_TILE *(T4_SGEMM_SIMPLE_TILE + 1)},
    [T4_SGEMM_TILE_SMALL] = {"dense/sgemm",
                             {"sgemm_small_nn", "sgemm_small_nt", "sgemm_small_tn",
                              "sgemm_small_tt"},
                             T4_SGEMM_SMALL_TILE,
                             T4_SGEMM_THREADS,
                             T4_SGEMM_SMALL_BLOCKS_PER_SM,
                             16 * T4_SGEMM_SMALL_DEPTH *(T4_SGEMM_SMALL_TILE + T4_SGEMM_PADDING)},
    [T4_SGEMM_TILE_LARGE] = {"dense/sgemm",
                             {"sgemm_large_nn", "sgemm_large_nt", "sgemm_large_tn",
                              "sgemm_large_tt"},
                             T4_SGEMM_LARGE_TILE,
                             T4_SGEMM_THREADS,
                             T4_SGEMM_LARGE_BLOCKS_PER_SM,
                             16 * T4_SGEMM_LARGE_DEPTH *(T4_SGEMM_LARGE_TILE + T4_SGEMM_PADDING)},
};

static int64_t count_tiles(const t4_gemm *gemm, int tile)
{
    return t4_ceil_div(gemm->m, tile) * t4_ceil_div(gemm->n, tile);
}

/* The outputs that fall to the busiest SM. */
static int64_t busiest_sm(const t4_target *target, const t4_gemm *gemm, int tile)
{
    return t4_ceil_div(count_tiles(gemm, tile), target->sms) * tile * tile;
}

/* The small tile spreads more evenly, but takes about 4/3 of the time for each output. */
t4_sgemm_tile t4_sgemm_tuned_tile(const t4_target *target, const t4_gemm *gemm)
{
    return 4 * busiest_sm(target, gemm, T4_SGEMM_SMALL_TILE) <
                   3 * busiest_sm(target, gemm, T4_SGEMM_LARGE_TILE)
               ? T4_SGEMM_TILE_SMALL
               : T4_SGEMM_TILE_LARGE;
}

t4_status t4_sgemm_plan(const t4_target *target, const t4_gemm *gemm, t4_sgemm_tile tile,
                        t4_plan *plan, t4_error *error)
{
    if (!t4_gemm_changes_c(gemm))
        return T4_OK;
    t4_sgemm_params params = {
        t4_dense_lines_at(t4_rows_of_a(gemm), sizeof(float), 0, gemm->m, 0),
        t4_dense_lines_at(t4_columns_of_b(gemm), sizeof(float), 0, gemm->n, 0),
        gemm->c,
        gemm->ldc,
        gemm->k,
        (float)gemm->alpha,
        (float)gemm->beta};
    if (!t4_gemm_has_product(gemm)) {
        /* The empty sum is +0. Times -0, it leaves beta c as it is, even if that is -0. */
        params.k = 0;
        params.alpha = gemm->beta == 0 ? 0.0f : -0.0f;
    }
    const struct sgemm_shape *shape = &SHAPES[tile];
    t4_launch launch = {
        shape->module,
        shape->kernels[2 * t4_is_transposed(gemm->transa) + t4_is_transposed(gemm->transb)],
        {t4_min(count_tiles(gemm, shape->tile), target->sms * shape->blocks_per_sm)},
        shape->threads,
        shape->shared_bytes};
    return t4_plan_launch(plan, &launch, &params, sizeof params, error);
}
