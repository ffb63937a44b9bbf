/* The kernels' parameters, as the plans fill them in. */
#ifndef T4_CUDA_MATMUL_PARAMS_H
#define T4_CUDA_MATMUL_PARAMS_H

#include "cuda/matmul/packed.h"
#include "cuda/matmul/routing.h"

/* t4_dtype's values; device code includes no system header, and so not that one. */
enum {
    T4_KERNEL_F16,
    T4_KERNEL_BF16,
    T4_KERNEL_F32
};

typedef struct t4_output_params {
    unsigned long long values;
    unsigned long long flags; /* a word to OR into, or 0 */
    unsigned dtype;
} t4_output_params;

typedef struct t4_matmul_params {
    t4_packed w;
    t4_output_params y;
    unsigned long long x;           /* [planes][m][w.columns] */
    unsigned long long x_exponents; /* s32 [m], or 0 */
    unsigned long long partials;    /* f32 [items][block_m][32 warps_n] */
    unsigned long long counters;    /* each output tile's finished splits */
    unsigned long long nans;        /* f32 [32 w.tiles]: NaN where a weight is NaN, else +0; or 0 */
    unsigned x_dtype;
    unsigned bias_dtype; /* of w.bias */
    unsigned planes;
    unsigned m;
    unsigned splits;
    unsigned chain_steps;
    unsigned tiles_m; /* output tiles */
    unsigned tiles_n;
    unsigned items; /* output tiles x splits */
    unsigned known_flags;
    unsigned tile_rows;  /* of x, where a tiling can take fewer than its block_m */
    unsigned turn_steps; /* see in_turn.cuh */
    /* See handover.cuh. */
    unsigned whole_waves, share_steps;
    unsigned long long handovers, handover_counters;
    /* In joined.cuh: the length of x's rows, and the steps that can be loaded as they are. */
    unsigned x_columns, plain_steps;
    unsigned long long y_rows; /* u32 [m]: where each row goes; or 0 */
    t4_routing routing;
} t4_matmul_params;

/* What differs between two layers of one shape and decoder. */
typedef struct t4_packed_arrays {
    unsigned long long codes, scales, bytes, table, exponents, bias;
    float scale_offset;
    int exponent;
} t4_packed_arrays;

/* What differs between the products of one launch. */
typedef struct t4_matmul_part {
    t4_packed_arrays arrays;
    unsigned long long y, nans;
    unsigned n, tiles, bias_dtype, known_flags;
    unsigned first_item; /* of the launch's; for a part that is not there, beyond them all */
} t4_matmul_part;

enum {
    T4_MATMUL_PARTS = 3,
    T4_JOINED_ROW_PADDING = 16, /* bytes, so that two rows of x fall in different banks */
};

/* Products of one x, which each block may convert for itself. A routing takes the place of the
 * parts. */
typedef struct t4_joined_params {
    t4_matmul_params common;
    t4_matmul_part parts[T4_MATMUL_PARTS];
} t4_joined_params;

/* A matmul whose `w` has the shape of W's transpose, and W's own shape. */
typedef struct t4_backward_params {
    t4_matmul_params matmul;
    unsigned n, k, columns, tiles, steps;
} t4_backward_params;

/* From f32 [m][columns] to [m][k]. */
typedef struct t4_scatter_params {
    t4_output_params out;
    unsigned long long values;
    unsigned long long inputs;
    unsigned m;
    unsigned k;
    unsigned columns;
    unsigned known_flags;
} t4_scatter_params;

typedef struct t4_dequant_params {
    t4_packed w;
    t4_output_params out;
    unsigned long long rows; /* s64 [count], or 0 for all of W */
    unsigned count;
    unsigned items;
} t4_dequant_params;

typedef struct t4_stage_params {
    unsigned long long x;
    unsigned long long staged;
    unsigned long long exponents; /* 0: copy the values as they are */
    unsigned long long inputs;
    unsigned long long flags;
    unsigned dtype;
    unsigned planes;
    unsigned m;
    unsigned k;
    unsigned columns;
} t4_stage_params;

/* A grouped matmul's. `all` has a row for each slot, and each group has its planes together. */
typedef struct t4_routed_stage_params {
    t4_stage_params all;
    t4_routing routing;
    unsigned long long slot_groups;
} t4_routed_stage_params;

enum {
    T4_PLANE_BITS = 11, /* an f16's precision: each plane of x holds this many more */
    T4_STAGE_THREADS = 512,
    T4_DEQUANT_THREADS = 256,
    T4_DEQUANT_STEPS = 8, /* for each block */
    T4_DEQUANT_SHARES = 8,
};

#endif
