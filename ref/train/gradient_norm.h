/* gradient_norm, contract 1. Each f32 operation rounds to nearest.
 *
 * A gradient is cut into runs of 4096 values, and has a part for each, up to 512. Run r belongs to
 * part r % parts. A part has 256 lanes, which start at +0, and value i goes to lane i / 4 % 256 as
 * fma(value, value, lane), with i rising. Each 32 lanes are folded as t4_ref_fold_warp does, and
 * those eight are added in order. Part p, counted through all the gradients, is then added to lane
 * p % 256 of a last such sum.
 *
 *   norm = sqrt(sum) / loss_scale
 *   clip = min(1, max_norm / (norm + 1e-6)); 1 if max_norm is 0; NaN if the norm is not finite */
#ifndef T4_REF_TRAIN_GRADIENT_NORM_H
#define T4_REF_TRAIN_GRADIENT_NORM_H

#include "t4twin/train.h"

void t4_ref_gradient_norm(const t4_gradient *gradients, size_t count,
                          const t4_gradient_norm_options *options, t4_address flags);

#endif
