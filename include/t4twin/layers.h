/* The layers around a transformer's matmuls: RMSNorm, SwiGLU, their gradients, and both fused with
 * the gate and up projections. docs/operations.md gives the precision and the ranges.
 *
 * Arrays are row-major, contiguous and aligned to 16 bytes. Types are f16, bf16 or f32; arithmetic
 * is f32, and a result is rounded once. An output may overlap no other array, except where a
 * comment lets it be the very same. `flags` is 0, or a word that t4twin/flags.h's bits are ORed
 * into. On a GPU a call queues one launch on `stream` (a CUstream; NULL for the default). It needs
 * no workspace, allocates no device memory and never waits. */
#ifndef T4TWIN_LAYERS_H
#define T4TWIN_LAYERS_H

#include "t4twin/matmul.h"

/* The version of the contracts that say what each output bit is. */
#define T4_LAYERS_CONTRACT 2

/* Loads the kernels of RMSNorm, SwiGLU and their gradients, which their first calls would otherwise
 * do. After it, even a first call can be captured in a CUDA graph. */
T4_API t4_status t4_layers_load(t4_device *device, t4_error *error);

/* s = x + residual, and y = s / sqrt(mean(s^2) + epsilon) * weight, for each row. */
typedef struct t4_rmsnorm_args {
    int64_t m;     /* rows: 0 to 2^24 */
    int64_t k;     /* 1 to 2^24 */
    float epsilon; /* 0 to 1 */
    t4_dtype x_dtype, weight_dtype, y_dtype;
    t4_address x;            /* [m][k] */
    t4_address weight;       /* [k]; 0 for all ones */
    t4_address residual;     /* f32 [m][k]; or 0, and then s = x */
    t4_address residual_out; /* f32 [m][k], which gets s; or 0. It may be `residual` */
    t4_address y;            /* [m][k]. It may be x, if their types are the same size */
    t4_address flags;
    bool unit_offset; /* as in Gemma: a weight w stands for 1 + w */
    /* [m][k] of y's type, added to the rounded y as a separate addition would; or 0. It may be y */
    t4_address addend;
} t4_rmsnorm_args;

T4_API t4_status t4_rmsnorm(t4_device *device, const t4_rmsnorm_args *args, void *stream,
                            t4_error *error);

/* The gradient of RMSNorm's input; the weight is frozen. After a forward call with a residual, x is
 * its residual_out, and dx is the gradient of both its x and its residual. */
typedef struct t4_rmsnorm_backward_args {
    int64_t m, k;
    float epsilon;
    t4_dtype x_dtype, weight_dtype, y_dtype; /* dx has x's type, and dy has y's */
    t4_address x;
    t4_address weight; /* 0 for all ones */
    t4_address dy;
    t4_address d_residual; /* f32 [m][k], the gradient of residual_out, added to dx; or 0 */
    t4_address dx;         /* it may be dy or d_residual, if their types are the same size */
    t4_address flags;
    bool unit_offset;
} t4_rmsnorm_backward_args;

T4_API t4_status t4_rmsnorm_backward(t4_device *device, const t4_rmsnorm_backward_args *args,
                                     void *stream, t4_error *error);

/* y = SiLU(gate) * up, for each element. */
typedef struct t4_swiglu_args {
    int64_t count;    /* 0 to 2^40 */
    t4_dtype x_dtype; /* of gate and up */
    t4_dtype y_dtype;
    t4_address gate;
    t4_address up;
    t4_address y; /* it may be gate or up, if their types are the same size */
    t4_address flags;
    bool gelu; /* GeGLU: the tanh form of GELU in place of SiLU */
} t4_swiglu_args;

T4_API t4_status t4_swiglu(t4_device *device, const t4_swiglu_args *args, void *stream,
                           t4_error *error);

/* d_gate = dy * up * SiLU'(gate), and d_up = dy * SiLU(gate). */
typedef struct t4_swiglu_backward_args {
    int64_t count;
    t4_dtype x_dtype; /* of gate, up and their gradients */
    t4_dtype y_dtype; /* of dy */
    t4_address gate;
    t4_address up;
    t4_address dy;
    t4_address d_gate; /* each may be one of the inputs, if their types are the same size */
    t4_address d_up;
    t4_address flags;
    bool gelu;
} t4_swiglu_backward_args;

T4_API t4_status t4_swiglu_backward(t4_device *device, const t4_swiglu_backward_args *args,
                                    void *stream, t4_error *error);

/* A gate and an up projection that can run in one launch. It refers to the two layers, which must
 * outlive it, and holds no device memory. */
typedef struct t4_gate_up t4_gate_up;

/* Checks the pair and loads its kernels, so that even a first call can be captured. The layers must
 * be on one device and share their format (u4, s4, u3, s3, nf4 or fp4), shape, group size and order
 * of inputs (act-order); either may have a bias. Any other pair gives T4_ERR_INPUT and the reason:
 * make the separate calls for it. */
T4_API t4_status t4_gate_up_create(const t4_layer *gate, const t4_layer *up, t4_gate_up **pair,
                                   t4_error *error);
T4_API void t4_gate_up_destroy(t4_gate_up *pair);

enum {
    T4_NORM_GATE_UP_MAX_M = 16
};

/* h = RMSNorm(x + residual), and y = SiLU(h gate^T + bias) * (h up^T + bias). y has the bits of
 * t4_rmsnorm to f16, two batch-invariant t4_matmuls to f32, and t4_swiglu. */
typedef struct t4_norm_gate_up_args {
    int64_t m; /* 0 to T4_NORM_GATE_UP_MAX_M */
    float epsilon;
    t4_dtype x_dtype, weight_dtype, y_dtype;
    t4_address x;            /* [m][k] */
    t4_address weight;       /* [k], the norm's; 0 for all ones */
    t4_address residual;     /* f32 [m][k], or 0 */
    t4_address residual_out; /* f32 [m][k], or 0. Here it may not be `residual` */
    t4_address y;            /* [m][n] */
    t4_address flags;
    t4_address gate_bias, up_bias; /* [n], each in place of its layer's own bias; or 0 */
    t4_dtype bias_dtype;
} t4_norm_gate_up_args;

T4_API t4_status t4_norm_gate_up(const t4_gate_up *pair, const t4_norm_gate_up_args *args,
                                 void *stream, t4_error *error);

#endif
