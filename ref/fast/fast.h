/* The twins' vector path: the plain twins' bits and flags, sooner. It defines nothing;
 * tests/fast and the operations' fuzzers hold it to the plain twins.
 *
 * The environment's T4_TWINS chooses among t4_fast_names. Unset, it is the last that the processor
 * runs. A function that returns false has raised no flag, and leaves the call to the plain twin:
 * that was the choice, an mma's operand is not finite, or memory ran out. */
#ifndef T4_REF_FAST_FAST_H
#define T4_REF_FAST_FAST_H

#include "base/product.h"
#include "ref/fast/loops.h"
#include "ref/matmul.h"

/* "plain" comes first. The processor runs the first t4_fast_count() of them. */
extern const char *const t4_fast_names[];
int t4_fast_count(void);

/* Refuses a T4_TWINS that is not among those. */
t4_status t4_fast_check_choice(t4_error *error);

/* NULL for the plain twins. */
const t4_fast_loops *t4_fast_choose(void);

/* t4_ref_weight_row, which is also what it calls for NULL loops, and for a format without any. */
void t4_fast_weight_row(const t4_fast_loops *loops, const t4_weights *weights, int64_t n,
                        float *row);

/* A block format's part in that; and whether the row's V is sure to be W 2^-e rounded once, so
 * that it can take the other formats' way. */
void t4_fast_block_row(const t4_fast_loops *loops, const t4_weights *weights, int64_t n,
                       float *row);
bool t4_fast_rounds_once(const t4_weights *weights, int64_t n, int exponent);

/* t4_ref_read_block_row for NVFP4. */
t4_ref_row t4_fast_nvfp4_row(const t4_fast_loops *loops, const t4_weights *weights, int64_t n,
                             int exponent, float *values);

/* t4_ref_matmul_simt or t4_ref_matmul_mma, by the call's order; and t4_ref_multiply_by_mma. */
bool t4_fast_matmul(const t4_ref_matmul_call *call, const t4_ref_columns *columns, uint32_t *flags);
bool t4_fast_multiply_by_mma(const t4_ref_matmul_call *call, const t4_ref_matrix *matrix,
                             uint32_t *flags);

/* The sums of ref/train/product.h, in chains of `length` of the depth. */
bool t4_fast_product(const t4_product *product, t4_arch arch, int64_t length, float *sums);

/* A line's one plane and its exponent, as in ref/head/dense_matmul.h, if it loses no bits. */
bool t4_fast_round_line(const t4_fast_loops *loops, const void *line, t4_dtype dtype, int64_t depth,
                        float *wide, uint16_t *halves, int *exponent);

/* Adds to the totals as ref/head/dense_matmul.h's 32 lanes do. */
bool t4_fast_by_lanes(const t4_dense_matmul_args *args, float *totals);

#endif
