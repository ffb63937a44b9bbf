/* What each format's codes and scales mean: the start of every contract. */
#ifndef T4_REF_WEIGHTS_H
#define T4_REF_WEIGHTS_H

#include "t4twin/weights.h"

enum {
    T4_NESTED_BLOCK = 256,
    T4_SUPER_BLOCK = 256
};

static inline bool t4_format_has_zeros(t4_format format)
{
    return format == T4_FORMAT_U3 || format == T4_FORMAT_U4 || format == T4_FORMAT_U8;
}

static inline bool t4_format_is_table(t4_format format)
{
    return format == T4_FORMAT_NF4 || format == T4_FORMAT_FP4;
}

static inline bool t4_format_is_k_quant(t4_format format)
{
    return format == T4_FORMAT_Q4_K || format == T4_FORMAT_Q6_K;
}

int t4_ref_code_bits(t4_format format);

/* The r for which no weight is larger than 2^r times the largest scale of its row. */
int t4_ref_code_range(t4_format format);

/* Entry `code` of NF4's or FP4's table. */
float t4_ref_table_value(t4_format format, int code);

/* The absmax of a block of an NF4 or FP4 layer, nested or not. */
float t4_ref_absmax(const t4_weights *weights, int64_t block);

/* The largest magnitude among the scales that row n uses; NaN if one is. */
float t4_ref_largest_scale(const t4_weights *weights, int64_t n);

/* Row n of W: K values. */
void t4_ref_weight_row(const t4_weights *weights, int64_t n, float *row);

#endif
