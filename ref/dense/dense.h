/* The twins of the dense operations. Each file opens with its contract. The addresses in `gemm`
 * are not used, and its arguments have been checked. */
#ifndef T4_REF_DENSE_DENSE_H
#define T4_REF_DENSE_DENSE_H

#include "base/gemm.h"

void t4_saxpy_ref(int64_t n, float alpha, const float *x, int64_t incx, float *y, int64_t incy);

void t4_sgemm_ref(const t4_gemm *gemm, const float *a, const float *b, float *c);

/* bits = 0 is the exact scheme. It fails only for want of memory, and then leaves c alone. */
t4_status t4_dgemm_ref(const t4_gemm *gemm, int bits, const double *a, const double *b, double *c,
                       t4_error *error);

/* The scaled integers of one finite line; returns q, where x is about integer * 2^q. */
int t4_dgemm_scale_ref(const double *x, int64_t stride, int64_t k, int bits, int64_t *integers);

/* The most places from a line's highest set bit to its lowest, over the finite lines. */
int t4_dgemm_span_ref(const t4_lines *lines, const double *matrix, int64_t k);

#endif
