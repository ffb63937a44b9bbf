/* Whole programs, as the build's own compiler emits them. test_programs.c holds their answers. */
#include "cuda/ptx.cuh"

using namespace ptx;

#define OUTLINED __device__ __attribute__((noinline))

#ifndef __NVCC__
extern "C" __device__ int vprintf(const char *, const char *);
extern "C" __device__ int printf(const char *, ...);
extern "C" __device__ void *malloc(unsigned long);
extern "C" __device__ void free(void *);
#endif

OUTLINED u32 fibonacci(u32 n)
{
    return n < 2 ? n : fibonacci(n - 1) + fibonacci(n - 2);
}

KERNEL(64, 1) recursion(u32 *out)
{
    out[thread_index()] = fibonacci(thread_index() % 12);
}

struct Triple {
    unsigned char small;
    double real;
    u32 whole;
};

OUTLINED Triple scaled(Triple t)
{
    return {(unsigned char)(t.small + 1), t.real * 4, t.whole * 3};
}

OUTLINED Triple shifted(Triple t)
{
    return {t.small, t.real + 0.5, t.whole + 100};
}

__device__ Triple (*steps[2])(Triple) = {scaled, shifted};

KERNEL(64, 1) indirect(u32 *out)
{
    u32 t = thread_index();
    Triple result = steps[t % 2]({255, 1.5, t});
    out[t] = result.small + (u32)result.real + result.whole;
}

OUTLINED void add_to(u32 *place, u32 amount)
{
    *place += amount;
}

/* One instruction meets local, shared and global memory. */
KERNEL(64, 1) generic(u32 *out)
{
    __shared__ u32 tile[64];
    u32 t = thread_index(), stack[8] = {};
    tile[t] = 0;
    add_to(t % 3 == 0 ? &stack[t % 8] : t % 3 == 1 ? &tile[t] : &out[t], t);
    out[t] += 2 * stack[t % 8] + 3 * tile[t];
}

KERNEL(64, 1) heap(u32 *out)
{
    u32 t = thread_index();
    volatile u32 *block = (u32 *)malloc(4 * t + 4);
    block[t] = t * t;
    out[t] = block[t];
    free((void *)block);
}

KERNEL(64, 1) greet(u32 *)
{
    if (thread_index() < 2)
        printf("%-5s|%03d|%llx|%+.2f|%c|%%\n", thread_index() ? "one" : "zero", thread_index() - 1,
               0xabcdef0123ull, 2.125 + thread_index(), 'a' + thread_index());
}
