/* A mixture of experts' layers, each of which multiplies the tokens that chose it. */
#ifndef T4TWIN_EXPERTS_H
#define T4TWIN_EXPERTS_H

#include "t4twin/matmul.h"

typedef struct t4_experts t4_experts;

enum {
    T4_MAX_EXPERTS = 4096,
    T4_MAX_CHOICES = 1 << 21 /* tokens x top_k */
};

/* Takes `count` layers of one format, shape and group size. Each may have its own order of inputs
 * (act-order). None may have a bias: those are the call's. Otherwise these are as their namesakes
 * for a layer. */
T4_API t4_status t4_experts_create(t4_device *device, const t4_weights *weights, int count,
                                   t4_experts **experts, t4_error *error);
T4_API t4_status t4_experts_borrow(t4_device *device, const t4_weights *weights, int count,
                                   t4_experts **experts, t4_error *error);
T4_API void t4_experts_destroy(t4_experts *experts);

/* Each equal share of the bytes is also a packed layer, whose note goes to `notes` [count]. */
T4_API t4_status t4_experts_pack(const t4_weights *weights, int count, t4_layer_note *notes,
                                 t4_packed_layer *packed, t4_error *error);
T4_API t4_status t4_experts_attach(t4_device *device, const t4_layer_note *note, t4_address memory,
                                   size_t size, t4_experts **experts, t4_error *error);

/* How the N outputs of a product, half gate and half up, become N / 2. */
typedef enum t4_gate {
    T4_GATE_NONE,
    T4_GATE_SILU,    /* gate is the first half: silu(gate) up */
    T4_GATE_CLAMPED, /* gpt-oss's, whose gate is the even outputs */
} t4_gate;

/* Each token has top_k choices. One with expert e gives x W[e]^T + bias[e], on the MMA path. An e
 * that is no expert gives zeros, and raises T4_FLAG_BAD_CHOICE. Zeros are the defaults. */
typedef struct t4_grouped_args {
    int64_t tokens;
    int64_t top_k;
    t4_dtype x_dtype, y_dtype, bias_dtype, scores_dtype;
    bool x_for_each_choice; /* x is [tokens, top_k, K], and not [tokens, K] */
    bool adds_choices;      /* y is [tokens, N], their sum in order, and not [tokens, top_k, N] */
    bool transposed;        /* x W[e] with no bias, as in a backward pass: N and K change places */
    bool batch_invariant;   /* a token's bits do not depend on the others */
    t4_gate gate;           /* not with adds_choices or transposed */
    float alpha, limit;     /* of the clamped gate */
    t4_address x;
    t4_address choices; /* int64 [tokens, top_k] */
    t4_address bias;    /* [count, N], or 0 */
    t4_address scores;  /* [tokens, top_k]: each choice's factor in the sum; or 0 for ones */
    t4_address y;
    t4_address flags;
} t4_grouped_args;

/* It does not depend on the addresses, which may be 0. */
T4_API t4_status t4_grouped_matmul_scratch(const t4_experts *experts, const t4_grouped_args *args,
                                           size_t *bytes, t4_error *error);

/* The choices are read on the device, so a CUDA graph can capture it. Experts that no token chose
 * are not read. */
T4_API t4_status t4_grouped_matmul(const t4_experts *experts, const t4_grouped_args *args,
                                   const t4_workspace *workspace, t4_error *error);

#endif
