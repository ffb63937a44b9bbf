/* backward_adamw and adamw, contract 1. `sum` is product.h's sum of dY^T X, or the stored gradient.
 * Each operation rounds to nearest, and a missing word is 1.
 *
 * The step is skipped for t4twin/train.h's reasons. Otherwise its count t goes up by one, to at
 * most 2^31 - 1, and these are worked out in f64 and then rounded to f32. A power multiplies
 * together the repeated squares that t's bits name, from the lowest.
 *
 *   rate = lr lr_factor
 *   decay = fma(-rate, weight_decay, 1)     size = rate / (1 - beta1^t)
 *   b1 = 1 - beta1     b2 = 1 - beta2       c = 1 / sqrt(1 - beta2^t)
 *
 * Then, in f32:
 *
 *   g = sum (clip / loss_scale)
 *   m = fma(b1, g - m, m)
 *   v = fma(b2 g, g, beta2 v)
 *   w = fma(-size, quotient(m, fma(root(v), c, eps)), w decay)
 *
 * The f16 copy is w rounded once. T4_FLAG_NOT_FINITE says that w, its copy or v is Inf or NaN. */
#ifndef T4_REF_TRAIN_ADAMW_H
#define T4_REF_TRAIN_ADAMW_H

#include "base/product.h"

/* Three of Goldschmidt's steps from a guess made of the bits. The root is within 3 ulp for a normal
 * v, and below 2^-63 for a smaller one; any other v counts as the largest float. The quotient is
 * within 3 ulp for b from 2^-125 to 2^125. */
float t4_ref_newton_root(float v);
float t4_ref_newton_quotient(float a, float b);

t4_status t4_ref_backward_adamw(const t4_product *product, t4_arch arch,
                                const t4_adamw_state *state, const t4_adamw_options *options,
                                t4_address flags, t4_error *error);

void t4_ref_adamw(t4_gradient gradient, const t4_adamw_state *state,
                  const t4_adamw_options *options, t4_address flags);

#endif
