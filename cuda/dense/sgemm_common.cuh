/* The edges and the last step of sgemm, whose contract is in ref/dense/sgemm.c. */
#pragma once

#include "cuda/dense/dense.cuh"

using namespace ptx;

/* Past K, A reads as -0 and B as +0: adding their product, -0, changes no sum, not even -0. */
constexpr u32 A_PADDING = 0x80000000, B_PADDING = 0;

static DEVICE void store_output(const t4_sgemm_params &p, u64 address, float sum)
{
    float c = p.beta == 0
                  ? mul(p.alpha, sum)
                  : fused(p.alpha, sum, mul(p.beta, as_float(load_coherent<1>(address)[0])));
    store<1>(address, {as_bits(c)});
}
