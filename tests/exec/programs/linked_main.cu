/* With linked_library.cu, a program of separately compiled device code (nvcc -rdc). */
#include "expect.h"
#include "linked.cuh"

__global__ void use_library(int *out)
{
    int (*volatile chosen)(int) = library_step;
    *out = chosen(twice(library_base));
    printf("main\n");
}

int main()
{
    int *out;
    OK(cudaMalloc(&out, sizeof *out));
    use_library<<<1, 1>>>(out);
    EQUAL(fetch(out), 50);
    return verdict();
}
