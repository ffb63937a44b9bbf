/* What the dense entry points and their rows in the operation table share. */
#ifndef T4_LIB_DENSE_DENSE_H
#define T4_LIB_DENSE_DENSE_H

#include "cuda/dense/plan.h"

enum {
    T4_DGEMM_SCHEMES = T4_DGEMM_EXACT + 1
};

extern const char *const t4_dgemm_scheme_names[T4_DGEMM_SCHEMES];

/* BLAS's own checks, and that each address that will be used is aligned and not 0. */
t4_status t4_gemm_check(const t4_gemm *gemm, size_t element_size, t4_error *error);
t4_status t4_gemm_check_sizes(const t4_gemm *gemm, t4_error *error);
t4_status t4_saxpy_check(int64_t n, t4_address x, int64_t incx, t4_address y, int64_t incy,
                         t4_error *error);

/* Checks the options. For exact, it gives the recipe for the widest inputs. */
t4_status t4_dgemm_choose(const t4_dgemm_options *options, t4_dgemm_recipe *recipe,
                          t4_error *error);

size_t t4_dgemm_scratch_limit(const t4_dgemm_options *options);

/* exact's recipe for matrices in host memory, or its refusal. */
t4_status t4_dgemm_exact_recipe(const t4_gemm *gemm, const double *a, const double *b,
                                t4_dgemm_recipe *recipe, t4_error *error);

#endif
