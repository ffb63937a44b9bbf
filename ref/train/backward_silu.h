/* backward_silu, contract 1. dx is product.h's sum of dY W, rounded to f16. All that follows is in
 * f16, and each operation rounds to nearest.
 *
 *   d_gate = (dx SiLU'(gate)) up, where a missing up is 1
 *   d_up   = dx SiLU(gate)
 *
 * Both functions come from their values at -a, which are carried times 2^15 to keep them normal.
 *
 *   a = min(|g|, 20.39), beyond which both are 0 in f16
 *   n = fma(a, -log2 e, 1054) - 1054, an integer
 *   f = -a - n ln 2, by two fmas, with ln 2 in two parts
 *   t = 2^(n + 15) times the Taylor polynomial of e^f to degree 4, by Horner's rule
 *   d = fma(t, 2^-15, 1)
 *   r = 1 / d, by one Newton step r + r (1 - d r) from the quadratic that is best on [1, 2]
 *   SiLU(g)  = fma(a (t r), -2^-15, +0 if g's sign is set, else g)
 *   SiLU'(g) = fma(D, 2^-15, +0) if g's sign is set, else fma(D, -2^-15, 1); D = (t r) fma(-a, r,
 * 1)
 *
 * The only flag is T4_FLAG_NOT_FINITE. */
#ifndef T4_REF_TRAIN_BACKWARD_SILU_H
#define T4_REF_TRAIN_BACKWARD_SILU_H

#include "base/product.h"

t4_status t4_ref_backward_silu(const t4_product *product, t4_arch arch,
                               const t4_silu_arrays *arrays, t4_address flags, t4_error *error);

#endif
