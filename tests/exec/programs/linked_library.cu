#include <cstdio>

#include "linked.cuh"

__device__ int library_base = 10;

__device__ int library_step(int x)
{
    printf("library\n");
    return twice(x) + library_base;
}
