/* dequant, contract 1: out[n][k] is W[n][k], the f32 value that t4twin/weights.h defines, rounded
 * once to the output type (nearest, ties to even). A NaN is stored as 7fff or 7fffffff.
 * Given row numbers, out[i] is row rows[i] instead, and all NaN if W has no such row.
 * The flags are the matmul's T4_FLAG_NOT_FINITE and T4_FLAG_OUTPUT_UNDERFLOW. */
#ifndef T4_REF_DEQUANT_H
#define T4_REF_DEQUANT_H

#include "t4twin/weights.h"

/* ORs the flags that arose into *flags. */
t4_status t4_ref_dequant(const t4_weights *weights, t4_dtype dtype, void *out, uint32_t *flags,
                         t4_error *error);

/* NULL stands for all rows, in order. */
t4_status t4_ref_dequant_rows(const t4_weights *weights, const int64_t *rows, int64_t count,
                              t4_dtype dtype, void *out, uint32_t *flags, t4_error *error);

/* Stores an output, and returns the flags that it raises. */
uint32_t t4_ref_store_output(void *array, t4_dtype dtype, int64_t index, float value);

#endif
