/* The parameters of the layers' kernels, as the plans fill them in. */
#ifndef T4_CUDA_LAYERS_PARAMS_H
#define T4_CUDA_LAYERS_PARAMS_H

#include "cuda/matmul/params.h"

enum {
    T4_ROW_THREADS = 128, /* that share a row, or a run of elements */
    T4_SM_RUNS = 8,
    T4_RUN_ELEMENTS = 4096,
    T4_GATE_UP_THREADS = 512, /* the most in a block */
    T4_GATE_UP_NORM_BYTES = 512,
    T4_GATE_UP_ROW_PADDING = 16,
};

typedef struct t4_norm_params {
    unsigned long long x, weight, residual, residual_out;
    unsigned x_dtype, weight_dtype, m, k;
    float epsilon;
} t4_norm_params;

typedef struct t4_rmsnorm_params {
    t4_norm_params norm;
    t4_output_params y;
    unsigned long long addend;
    unsigned unit_offset;
} t4_rmsnorm_params;

typedef struct t4_rmsnorm_backward_params {
    t4_norm_params norm; /* whose residual is the one added to dx */
    t4_output_params dx;
    unsigned long long dy;
    unsigned dy_dtype, unit_offset;
} t4_rmsnorm_backward_params;

/* Elements `first` to `end`. The backward pass reads dy, and writes both outputs. */
typedef struct t4_swiglu_params {
    unsigned long long first, end;
    unsigned long long gate, up, dy;
    t4_output_params out[2];
    unsigned x_dtype, dy_dtype;
} t4_swiglu_params;

typedef struct t4_gate_up_params {
    t4_packed gate;
    t4_packed_arrays up;
    t4_norm_params norm;
    t4_output_params y;
    unsigned gate_bias_dtype, up_bias_dtype;
    unsigned slice_bits; /* there are 2^this chains */
    unsigned chain_steps;
    unsigned held_steps;  /* of each chain, whose h is in shared memory at a time */
    unsigned norm_offset; /* in shared memory, after h and the sums */
    unsigned known_flags;
} t4_gate_up_params;

/* The decoders of norm_gate_up, named like their matmul modules. */
#define T4_GATE_UP_DECODERS(X)                                                                     \
    X(u4, Grouped<UnsignedCodes<4>, true>)                                                         \
    X(s4, Grouped<SignedCodes<4>, true>)                                                           \
    X(u3, Grouped<UnsignedCodes<3>, true>)                                                         \
    X(s3, Grouped<SignedCodes<3>, true>)                                                           \
    X(u4_f32, Grouped<UnsignedCodes<4>, false>)                                                    \
    X(u3_f32, Grouped<UnsignedCodes<3>, false>)                                                    \
    X(table, Table)                                                                                \
    X(table_flat, FlatTable)

#endif
