/* The INT8 path's kernels and their parameters. The contract is in ref/matmul_int8.h.
 *
 * Quantised x is [row tiles][runs], and each of those is what a block copies to shared memory:
 *
 *   [block_m] f32 scales           rows g and g + 8 of each 16 lie side by side
 *   [block_m rows][8 x 16 codes]   odd rows have their halves swapped, so that the two rows which a
 *                                  quarter of a warp reads fall in different banks
 *
 * Within a vec8, the codes have the order in which the packing's words yield the weights. */
#ifndef T4_CUDA_MATMUL_INT8_PARAMS_H
#define T4_CUDA_MATMUL_INT8_PARAMS_H

#include "cuda/matmul/params.h"

/* Each is a kernel for 4-bit weights, w4_<name>, and one for 8-bit weights, w8_<name>. A warp
 * multiplies a block's rows, of which there are at most `rows`, by one tile of 32 outputs. An SM
 * has registers for `blocks`. */
/* clang-format off */
/*    name     rows warps blocks */
#define T4_INT8_TILINGS(X)                                                                         \
    X(decode,  16,  2,    6)                                                                       \
    X(prefill, 128, 8,    1)
/* clang-format on */

enum {
    T4_RUN_COLUMNS = 128,
    T4_RUN_ROW_BYTES = T4_RUN_COLUMNS + 4,   /* with its scale */
    T4_RUN_LANES = T4_RUN_COLUMNS / T4_VEC8, /* that quantise one together */
    T4_INT8_ROW_UNIT = 16, /* block_m is a multiple of this, and rows of zeros make M one */
    T4_INT8_STAGES = 3,
    T4_QUANTIZE_THREADS = 256,
};

/* How x is cut up. */
typedef struct t4_int8_runs {
    unsigned block_m;
    unsigned group_columns;
    unsigned count; /* in a row */
} t4_int8_runs;

typedef struct t4_quantize_params {
    t4_stage_params stage;
    t4_int8_runs runs;
    unsigned group_runs;
    unsigned rows; /* M, with those of zeros */
    unsigned bits; /* of a weight */
} t4_quantize_params;

typedef struct t4_int8_params {
    t4_packed w;
    t4_output_params y;
    unsigned long long x;
    t4_int8_runs runs;
    unsigned m;
    unsigned tiles_m;
    unsigned tiles_n;
    unsigned bias_dtype;
    unsigned f16_scales;
    unsigned flip; /* XORed into each word of codes: makes 4-bit ones unsigned, and 8-bit signed */
} t4_int8_params;

#endif
