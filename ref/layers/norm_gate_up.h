/* norm_gate_up, contract 2, is three others in turn:
 *
 *   h        = rmsnorm(x, residual), rounded to f16
 *   gate, up = the batch-invariant matmuls of h on the MMA path, kept in f32
 *   y        = swiglu(gate, up)
 *
 * The flags are y's, and T4_FLAG_WEIGHT_UNDERFLOW of either layer. */
#ifndef T4_REF_LAYERS_NORM_GATE_UP_H
#define T4_REF_LAYERS_NORM_GATE_UP_H

#include "ref/matmul.h"
#include "t4twin/layers.h"

t4_matmul_order t4_ref_gate_up_order(int64_t n, int64_t steps);

t4_status t4_ref_norm_gate_up(const t4_weights *gate, const t4_weights *up, t4_matmul_order order,
                              t4_arch arch, const t4_norm_gate_up_args *args, t4_error *error);

#endif
