/* grouped_matmul, contract 1. A choice's product is matmul.h's on the MMA path, or if transposed
 * backward_input.h's, with its expert as the layer. It is rounded to y's type, and is +0 if there
 * is no such expert. There is one split, and t4_ref_grouped_order gives its chains.
 *
 * What follows is in f32, with each operation rounded to nearest, and is rounded once to y's type.
 * s is silu.h's logistic function.
 *
 *   adds_choices   sum = fma(score, product, sum), from +0, for the token's choices in order
 *   SiLU gate      (gate s(gate)) up, as swiglu.h has it
 *   clamped gate   (g s(alpha g)) (u + 1), where g = min(gate, limit), u is up within +-limit, and
 *                  either keeps a NaN
 *
 * Every rounding raises dequant.h's flags, and an expert's own only if it is chosen. */
#ifndef T4_REF_EXPERTS_GROUPED_H
#define T4_REF_EXPERTS_GROUPED_H

#include "ref/matmul.h"
#include "t4twin/experts.h"

/* Whether a forward call may count as decode, and has few enough choices an expert to do so. */
bool t4_ref_grouped_is_decode(const t4_grouped_args *args, int count);

/* `n` and `steps` are those of an expert's forward product. */
t4_matmul_order t4_ref_grouped_order(const t4_grouped_args *args, int count, int64_t n,
                                     int64_t steps);

t4_status t4_ref_grouped_matmul(const t4_weights *experts, int count, t4_matmul_order order,
                                t4_arch arch, const t4_grouped_args *args, t4_error *error);

#endif
