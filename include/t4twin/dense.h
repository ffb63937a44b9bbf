/* Dense BLAS operations whose bits are the same on every GPU and every back end.
 * docs/dense.md has the contracts. */
#ifndef T4TWIN_DENSE_H
#define T4TWIN_DENSE_H

#include "t4twin/device.h"

/* y = alpha x + y in f32, one fused multiply-add an element. As in BLAS, a negative increment
 * walks backwards from the far end. incy may not be 0. x may be y, but may not overlap it
 * otherwise. `stream` is a CUstream or cudaStream_t, or NULL. */
T4_API t4_status t4_saxpy(t4_device *device, int64_t n, float alpha, t4_address x, int64_t incx,
                          t4_address y, int64_t incy, void *stream, t4_error *error);

/* C[m,n] = alpha op(A)[m,k] op(B)[k,n] + beta C: BLAS's arguments, in BLAS's order.
 * Matrices are column-major; for row-major ones, swap A with B and m with n.
 * C is not read if beta is 0, nor A and B if alpha is 0. C may not overlap A or B.
 * Sizes and leading dimensions go up to 2^31 - 1. */
typedef struct t4_gemm {
    char transa, transb; /* 'N', or 'T' or 'C' for the transpose, in either case */
    int64_t m, n, k;
    double alpha; /* sgemm rounds alpha and beta to f32 */
    t4_address a;
    int64_t lda;
    t4_address b;
    int64_t ldb;
    double beta;
    t4_address c;
    int64_t ldc;
} t4_gemm;

/* Both give the same bits. */
typedef enum t4_sgemm_kernel {
    T4_SGEMM_TUNED,
    T4_SGEMM_SIMPLE,
} t4_sgemm_kernel;

T4_API t4_status t4_sgemm(t4_device *device, const t4_gemm *gemm, t4_sgemm_kernel kernel,
                          void *stream, t4_error *error);

/* How dgemm cuts its inputs for the s8 tensor cores. The first four give the same result for the
 * same `bits`; exact gives the correctly rounded product. */
typedef enum t4_dgemm_scheme {
    T4_DGEMM_OZ2_INT8,
    T4_DGEMM_OZ1_INT8,
    T4_DGEMM_OZ2_FP4,
    T4_DGEMM_OZ1_FP4,
    T4_DGEMM_EXACT,
} t4_dgemm_scheme;

enum {
    T4_DGEMM_DEFAULT_BITS = 58,
    T4_DGEMM_MAX_BITS = 62,
    /* exact refuses a row of op(A) or column of op(B) whose set bits span more places. */
    T4_DGEMM_EXACT_SPAN = 510,
};

/* Zeros are the defaults. Give at most one of bits and pieces, and neither with exact. */
typedef struct t4_dgemm_options {
    t4_dgemm_scheme scheme;
    int bits;             /* kept of each row's and column's 2-norm */
    int pieces;           /* slices or moduli: keep as many bits as these hold */
    size_t scratch_limit; /* tiles are cut to fit it; 0 for 4 GiB. It changes no bit */
} t4_dgemm_options;

/* What a call takes. For exact, the inputs decide: these are the most that it can take. */
typedef struct t4_dgemm_needs {
    int bits;
    int pieces;
    int gemms; /* s8 products of size m x n x k */
    size_t scratch_bytes;
} t4_dgemm_needs;

/* Names are the command line's: "oz2-int8". */
T4_API const char *t4_dgemm_scheme_name(t4_dgemm_scheme scheme);
T4_API t4_status t4_dgemm_scheme_parse(const char *name, t4_dgemm_scheme *scheme, t4_error *error);

/* Reads only the gemm's m, n and k. `options` may be NULL, here and below. */
T4_API t4_status t4_dgemm_query(const t4_gemm *gemm, const t4_dgemm_options *options,
                                t4_dgemm_needs *needs, t4_error *error);

/* Queues the work on the workspace's stream. Only exact waits, to learn how many pieces the inputs
 * need, so a CUDA graph cannot capture it; if it refuses them, C is untouched. `used`, if not NULL,
 * receives what the call took. */
T4_API t4_status t4_dgemm(t4_device *device, const t4_gemm *gemm, const t4_dgemm_options *options,
                          const t4_workspace *workspace, t4_dgemm_needs *used, t4_error *error);

#endif
