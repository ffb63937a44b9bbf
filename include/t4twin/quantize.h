/* Round-to-nearest quantisation, of a matrix in memory or of a whole checkpoint. */
#ifndef T4TWIN_QUANTIZE_H
#define T4TWIN_QUANTIZE_H

#include "t4twin/array.h"
#include "t4twin/checkpoint.h"

typedef struct t4_quantize_options {
    t4_format format;
    /* Inputs that share a scale; -1 for a whole row. 0 picks the usual size: 128 for integers and
     * FP8, 64 for NF4 and FP4, and 256, the only one, for Q4_K and Q6_K. */
    int64_t group_size;
    bool nested; /* NF4 and FP4: quantise the absmax values too */
} t4_quantize_options;

/* Quantises W [N, K]. Integer formats get scales that are f16 values. FP8 has f32 scales, each for
 * a square of group_size rows and columns, or for one row. Release with t4_weights_free. */
T4_API t4_status t4_quantize(const t4_array *w, const t4_quantize_options *options,
                             t4_weights **weights, t4_error *error);

#endif
