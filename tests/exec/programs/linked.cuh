#pragma once

extern __device__ int library_base;
__device__ int library_step(int x);

/* Both files define this. */
template <typename T>
__device__ __noinline__ T twice(T x)
{
    return x + x;
}
