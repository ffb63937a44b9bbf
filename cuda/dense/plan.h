/* The launch plans of the dense operations. Their arguments have been checked. */
#ifndef T4_CUDA_DENSE_PLAN_H
#define T4_CUDA_DENSE_PLAN_H

#include "base/gemm.h"
#include "base/util.h"
#include "cuda/dense/recipe.h"
#include "cuda/plan.h"

t4_status t4_saxpy_plan(const t4_target *target, int64_t n, float alpha, t4_address x, int64_t incx,
                        t4_address y, int64_t incy, t4_plan *plan, t4_error *error);

typedef enum t4_sgemm_tile {
    T4_SGEMM_TILE_SIMPLE,
    T4_SGEMM_TILE_SMALL,
    T4_SGEMM_TILE_LARGE,
} t4_sgemm_tile;

t4_sgemm_tile t4_sgemm_tuned_tile(const t4_target *target, const t4_gemm *gemm);
t4_status t4_sgemm_plan(const t4_target *target, const t4_gemm *gemm, t4_sgemm_tile tile,
                        t4_plan *plan, t4_error *error);

/* The part of a dgemm that is in scratch space at one time. */
typedef struct t4_dgemm_tiling {
    int64_t m, n, k;
    size_t a_bytes, b_bytes, sum_bytes;
    size_t scratch_bytes; /* those three, the scales and the table */
} t4_dgemm_tiling;

/* The largest tiles that fit the limit, or the smallest there are if none do. */
t4_dgemm_tiling t4_dgemm_tile(const t4_gemm *gemm, const t4_dgemm_recipe *recipe, size_t limit);

/* A dgemm is planned in two parts, because exact's recipe depends on what the first one finds.
 * The caller fills in the first five members, and passes the same t4_plan to both. */
typedef struct t4_dgemm_job {
    const t4_target *target;
    const t4_gemm *gemm;
    const t4_workspace *workspace;
    t4_dgemm_recipe recipe;
    size_t scratch_limit;
    t4_address spans;  /* exact: two u32, the widest span of A's lines and of B's */
    t4_address scales; /* s32 for each line of A, then of B */
} t4_dgemm_job;

t4_status t4_dgemm_plan_scales(t4_dgemm_job *job, t4_plan *plan, t4_error *error);
t4_status t4_dgemm_plan_product(const t4_dgemm_job *job, t4_plan *plan, t4_error *error);

/* Part of an operand, from a line and a k on, as the kernels take it. */
static inline t4_dense_lines t4_dense_lines_at(t4_lines lines, size_t element_size, int64_t line,
                                               int64_t count, int64_t k)
{
    int64_t offset = line * lines.line_stride + k * lines.k_stride;
    return (t4_dense_lines){lines.address + element_size * offset, count, lines.line_stride,
                            lines.k_stride};
}

/* A kernel that loops over `items`, one for a thread at a time. */
static inline t4_launch t4_stream_launch(const t4_target *target, const char *module,
                                         const char *kernel, int64_t items, int blocks_per_sm)
{
    int64_t blocks = t4_min(t4_ceil_div(items, T4_STREAM_THREADS), target->sms * blocks_per_sm);
    return (t4_launch){module, kernel, {blocks}, T4_STREAM_THREADS, 0};
}

#endif
