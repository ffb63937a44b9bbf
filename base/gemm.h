/* BLAS's transposes and leading dimensions, as strides. */
#ifndef T4_BASE_GEMM_H
#define T4_BASE_GEMM_H

#include "t4twin/dense.h"

/* A "line" is a row of op(A) or a column of op(B). Element k of line i is element
 * i * line_stride + k * k_stride of the matrix. */
typedef struct t4_lines {
    t4_address address;
    int64_t count;
    int64_t line_stride, k_stride;
    bool along_k; /* k is the contiguous index */
} t4_lines;

static inline bool t4_is_transposed(char trans)
{
    return trans != 'N' && trans != 'n';
}

static inline t4_lines t4_lines_of(t4_address address, int64_t count, int64_t ld, bool along_k)
{
    return (t4_lines){address, count, along_k ? ld : 1, along_k ? 1 : ld, along_k};
}

static inline t4_lines t4_rows_of_a(const t4_gemm *gemm)
{
    return t4_lines_of(gemm->a, gemm->m, gemm->lda, t4_is_transposed(gemm->transa));
}

static inline t4_lines t4_columns_of_b(const t4_gemm *gemm)
{
    return t4_lines_of(gemm->b, gemm->n, gemm->ldb, !t4_is_transposed(gemm->transb));
}

static inline bool t4_gemm_has_product(const t4_gemm *gemm)
{
    return gemm->alpha != 0 && gemm->k != 0;
}

static inline bool t4_gemm_changes_c(const t4_gemm *gemm)
{
    return gemm->m != 0 && gemm->n != 0 && (t4_gemm_has_product(gemm) || gemm->beta != 1);
}

#endif
