/* matmul, contract 2: y[m][n] = sum over k of x[m][k] W[n][k], plus bias[n].
 * W is the f32 value that t4twin/weights.h defines. RN rounds to nearest f32, ties to even.
 *
 * Columns. Inputs are sorted by group, stably. Each group is padded with zeros to a multiple of
 * its nominal size rounded up to 16. (NF4 and FP4 keep their order and have no padding.) The
 * columns are then padded to a multiple of 128, and cut into steps of 64.
 *
 * Chains. A chain is `chain_steps` consecutive steps: it starts at +0 and takes them in order.
 * A split is `k_slices` consecutive chains. The chains of each split are added in order, and then
 * the splits, each addition by RN. t4_ref_matmul_order gives those numbers, from the shape and the
 * path alone.
 *
 * SIMT. A chain has four lanes. Lane t takes columns 16 t to 16 t + 15 of each step, rising, as
 * sum = fma(W, x, sum). The chain is (lane 0 + lane 1) + (lane 2 + lane 3). y = RN(total + bias).
 *
 * MMA. Operands are brought into f16's range by powers of two:
 *   - The weight is V = W 2^-e rounded to nearest f16. e is the least integer, from -90 up, for
 *     which 2^r times the row's largest scale is below 2^(16 + e); r is the range in ref/formats.c.
 *     The block formats have a least e and a V of their own, in blocks.h.
 *   - An f16 x is used as it is, and d = 0. Otherwise d is the least integer, from -126 up, for
 *     which the row's largest finite magnitude is below 2^(15 + d), and x 2^-d is cut into planes:
 *     one for bf16, three for f32. A plane is the value truncated to f16; the next is made from
 *     the remainder times 2^11.
 * A chain takes the planes from the last to the first, and is multiplied by 2^-11 between them.
 * A step is eight m16n8k8 instructions in the architecture's arithmetic. Instruction j holds
 * columns 16 t + 2 j and 16 t + 2 j + 1, for t = 0 to 3. y = fma(RN(total 2^e), 2^d, bias).
 *
 * Scaled sums. With several slices, NF4 and FP4 have no V if their blocks are whole steps and end
 * with their rows. The operand is the table's value over its unit (ref/formats.c), rounded to
 * nearest f16. A step's instructions start at +0, and chain = fma(their sum, S, chain), where S =
 * RN(absmax unit 2^-e) with subnormals flushed. A weight may have lost bits if its absmax is normal
 * and S is below 2^-24.
 *
 * Both. A bias is widened exactly to f32; a missing or -0 one is +0. y is rounded once to its type,
 * and a NaN is stored as 7fff or 7fffffff. The flags are those of t4twin/flags.h; an operand has
 * lost bits if its last plane left a remainder, or if V is inexact and W 2^-e is below f16's normal
 * range.
 *
 * joined_matmul, contract 1: each layer's matmul on the MMA path, in the order of a call with M = 1
 * on a layer whose N is the sum of theirs, each rounded up to 32. */
#ifndef T4_REF_MATMUL_H
#define T4_REF_MATMUL_H

#include "t4twin/matmul.h"

typedef struct t4_matmul_order {
    t4_path path;
    int k_slices;
    int64_t chain_steps;
} t4_matmul_order;

typedef struct t4_ref_matmul_call {
    const t4_weights *weights;
    t4_matmul_order order;
    t4_arch arch;
    int64_t m;
    t4_dtype x_dtype;
    t4_dtype y_dtype;
    const void *x;
    void *y;
    const void *bias; /* in place of the weights' own; or NULL */
    t4_dtype bias_dtype;
} t4_ref_matmul_call;

/* Each column's input, or -1 for padding. */
typedef struct t4_ref_columns {
    int32_t *inputs; /* [64 steps], for the caller to free */
    int64_t steps;
} t4_ref_columns;

t4_status t4_ref_list_columns(const t4_weights *weights, t4_ref_columns *columns, t4_error *error);

t4_matmul_order t4_ref_matmul_order(t4_path path, bool batch_invariant, int64_t m, int64_t n,
                                    int64_t steps);

/* The contract's e. */
int t4_ref_row_exponent(const t4_weights *weights, int64_t n);

/* The contract's V. Sets *lost_bits if that is so. */
uint16_t t4_ref_mma_weight(float weight, int exponent, bool *lost_bits);

/* Whether the MMA path scales this layer's sums, given several slices; its operand; and S, which
 * may set *lost_bits. */
bool t4_ref_scales_sums(const t4_weights *weights);
float t4_ref_unscaled_value(t4_format format, int code);
float t4_ref_sum_scale(const t4_weights *weights, int64_t n, int64_t step, int exponent,
                       bool *lost_bits);

/* ORs the flags that arose into *flags. */
t4_status t4_ref_matmul(const t4_ref_matmul_call *call, uint32_t *flags, t4_error *error);

/* Its two paths. Each returns false if memory ran out. */
bool t4_ref_matmul_simt(const t4_ref_matmul_call *call, const t4_ref_columns *columns,
                        uint32_t *flags);
bool t4_ref_matmul_mma(const t4_ref_matmul_call *call, const t4_ref_columns *columns,
                       uint32_t *flags);

/* The MMA path on any matrix, in place of the call's weights. */
typedef struct t4_ref_row {
    int exponent;
    float bias;
    bool is_scaled; /* its values are times 2^-e already */
    bool lost_bits; /* on the way there */
    bool has_factor;
    float factor; /* in place of 2^e, in y */
} t4_ref_row;

/* Row n of a block format, as blocks.h has it. */
t4_ref_row t4_ref_read_block_row(const t4_weights *weights, int64_t n, float *values);

typedef struct t4_ref_matrix {
    int64_t n, k;
    const t4_ref_columns *columns;
    const void *source;
    t4_ref_row (*read_row)(const void *source, int64_t n, float *values);
    bool scales_sums; /* then the source is a t4_weights, and the values are unscaled */
} t4_ref_matrix;

bool t4_ref_multiply_by_mma(const t4_ref_matmul_call *call, const t4_ref_matrix *matrix,
                            uint32_t *flags);

static inline float t4_ref_bias(const t4_weights *weights, int64_t n)
{
    return weights->bias ? weights->bias[n] + 0.0f : 0.0f;
}

#endif
