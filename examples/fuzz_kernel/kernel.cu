/* For each place in a text, how many letters of "tensor" begin there. One block covers the text. */
#ifndef __NVCC__ /* bare clang, with no CUDA toolkit */
#include <__clang_cuda_builtin_vars.h>
#define __global__ __attribute__((global))
#endif

extern "C" __global__ void match(const char *text, unsigned size, unsigned char *lengths)
{
    const char word[] = "tensor";
    unsigned at = threadIdx.x;
    lengths[at] = 0;
#pragma unroll
    for (unsigned i = 0; i < 6; i++) {
        if (at + i >= size || text[at + i] != word[i])
            return;
        lengths[at] = i + 1;
    }
}
