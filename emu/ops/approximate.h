/* The lane functions of .approx and .full. */
#ifndef T4_EMU_OPS_APPROXIMATE_H
#define T4_EMU_OPS_APPROXIMATE_H

#include "emu/ops/form.h"

ptx_lane_function t4_approximate_rcp, t4_approximate_rsqrt, t4_approximate_sqrt, t4_approximate_ex2,
    t4_approximate_lg2, t4_approximate_sin, t4_approximate_cos, t4_approximate_tanh,
    t4_divide_approximately;

/* The two f32 factors whose product ends a division, and a reciprocal without .ftz. */
ptx_lane_function t4_quotient_factors, t4_reciprocal_factors;

#endif
