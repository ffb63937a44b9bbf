/* The rows of a quantised layer. */
#ifndef T4_REF_WEIGHTS_H
#define T4_REF_WEIGHTS_H

#include "ref/formats.h"

/* The groups that row n uses, counted through the whole layer. */
void t4_ref_row_groups(const t4_weights *weights, int64_t n, int64_t *first, int64_t *end);

/* The largest magnitude among their scales and mins; NaN if one is. For NVFP4 it is that of
 * the row's multiplier over its divisor. */
float t4_ref_largest_scale(const t4_weights *weights, int64_t n);

/* Row n of W: K values. */
void t4_ref_weight_row(const t4_weights *weights, int64_t n, float *row);

#endif
