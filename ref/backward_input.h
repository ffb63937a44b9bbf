/* matmul_backward_input, contract 2: dx[m][k] = sum over n of dy[m][n] W[n][k].
 *
 * It is the MMA path of matmul.h, with dy as x, W's transpose as the weights and no bias, and with
 * these differences.
 *   - Every weight has the same e: the largest that a row of W has there.
 *   - N is padded with zeros to a multiple of 128. Column 16 t + 2 j + b of a step is that step's
 *     n = 32 (j / 4) + 8 t + j % 4 + 4 b. So an instruction holds every fourth of 32 rows of W.
 *   - The k_slices and splits are those of at least 17 rows, and of as many outputs as the forward
 *     pass has columns once they are padded. */
#ifndef T4_REF_BACKWARD_INPUT_H
#define T4_REF_BACKWARD_INPUT_H

#include "ref/matmul.h"

/* `steps` is the forward pass's. */
t4_matmul_order t4_ref_backward_input_order(int64_t m, int64_t n, int64_t steps);

/* The call's x is dy, and its y is dx. ORs the flags that arose into *flags. */
t4_status t4_ref_backward_input(const t4_ref_matmul_call *call, uint32_t *flags, t4_error *error);

#endif
