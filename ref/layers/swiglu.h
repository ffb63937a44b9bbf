/* swiglu and swiglu_backward, contract 1. s is silu.h's, and each f32 operation rounds to nearest.
 *
 *   y      = (gate s(gate)) up
 *   d_gate = (dy (s(gate) fma(gate, s(-gate), 1))) up
 *   d_up   = (gate s(gate)) dy
 *
 * Results are rounded once to their type, and raise dequant.h's flags. */
#ifndef T4_REF_LAYERS_SWIGLU_H
#define T4_REF_LAYERS_SWIGLU_H

#include "t4twin/layers.h"

void t4_ref_swiglu(const t4_swiglu_args *args);
void t4_ref_swiglu_backward(const t4_swiglu_backward_args *args);

#endif
