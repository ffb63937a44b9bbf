/* linear, contract 1: output = fma(alpha, sum, old), with product.h's sum. `old` is the output's
 * own value if the call accumulates, and else +0. The result is rounded once to its type, and
 * raises dequant.h's flags. */
#ifndef T4_REF_TRAIN_LINEAR_H
#define T4_REF_TRAIN_LINEAR_H

#include "base/product.h"

t4_status t4_ref_linear(const t4_product *product, t4_arch arch, const t4_linear_options *options,
                        t4_address output, t4_address flags, t4_error *error);

#endif
