/* matmul_int8, contract 1: the matmul of ref/matmul.h, with x rounded to 8 bits. The weights are
 * u4, s4 or s8, and v is a weight's integer: its code, less its zero. RN rounds to nearest f32,
 * ties to even. No bit depends on the GPU, on M or on the other rows.
 *
 * Runs. The columns are the matmul's. Each stretch of them that is as long as a padded group is cut
 * into runs of 128, of which the last may be shorter. So a run's weights share one scale, w.
 *
 * Quantising. Each row of x has its own scale s for each run. With a the run's largest magnitude,
 *   s = RN(max(a, 2^-119) RN(1 / 127)), with its last two bits cleared
 *   q = x RN(1 / s), rounded once to the nearest integer, ties to even; so |q| <= 127.
 * If a is 2^110 or more, Inf or NaN, then s is NaN, and so is all of that row of y.
 * T4_FLAG_INPUT_UNDERFLOW is raised if a is below 2^-119 and not 0.
 *
 * Summing. A run's i is the exact sum of q v. From +0, the runs are taken in order, as
 *   total = fma(RN(i s), w, total).
 * y = RN(total + bias). The bias, the rounding to y's type and the other flags are the matmul's;
 * no weight loses bits. */
#ifndef T4_REF_MATMUL_INT8_H
#define T4_REF_MATMUL_INT8_H

#include "ref/matmul.h"

/* It reads neither the call's order nor its architecture. ORs the flags that arose into *flags. */
t4_status t4_ref_matmul_int8(const t4_ref_matmul_call *call, uint32_t *flags, t4_error *error);

#endif
