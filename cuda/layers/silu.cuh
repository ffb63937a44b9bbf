/* The logistic function in f32, from exactly rounded instructions. See ref/layers/silu.h. */
#pragma once

#include "cuda/ptx.cuh"

using namespace ptx;

struct Logistic {
    float of_g, of_minus_g;

    DEVICE explicit Logistic(float g)
    {
        constexpr float integers = 0x1.8p23f;
        float a = __builtin_fabsf(g);
        float shifted = fused(a, -0x1.715476p0f, integers), n = sub(shifted, integers);
        float f = fused(n, 0x1.05c61p-29f, fused(n, -0x1.62e43p-1f, -a));
        float p = fused(f, 1.0f / 5040, 1.0f / 720);
        p = fused(f, fused(f, fused(f, p, 1.0f / 120), 1.0f / 24), 1.0f / 6);
        p = fused(f, fused(f, fused(f, p, 0.5f), 1), 1);
        float t = a < 87 ? as_float(as_bits(p) + (as_bits(shifted) << 23)) : 0;
        float d = add(1, t);
        float r = fused(d, fused(d, 32.0f / 99, -16.0f / 11), 70.0f / 33);
        r = fused(r, fused(-d, r, 1), r);
        r = fused(r, fused(-d, r, 1), r);
        float small = mul(t, r);
        of_g = g < 0 ? small : r;
        of_minus_g = g < 0 ? r : small;
    }
};

DEVICE float swiglu(float gate, float up)
{
    return mul(mul(gate, Logistic(gate).of_g), up);
}
