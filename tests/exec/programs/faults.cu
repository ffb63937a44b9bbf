/* Goes wrong in the way that its argument names, prints what the runtime says, and exits with 0. */
#include <cassert>
#include <cstdio>
#include <cstdlib>
#include <string>

__global__ void store(int *x, int index)
{
    x[index] = 1;
}

__global__ void race(int *x)
{
    __shared__ int tile[64];
    tile[threadIdx.x] = threadIdx.x;
    x[threadIdx.x] = tile[63 - threadIdx.x];
}

__global__ void increment(int *x)
{
    *x += 1;
}

__global__ void insist(int limit)
{
    assert(threadIdx.x < limit);
}

__global__ void greet(float x)
{
    printf("device %d %.1f\n", threadIdx.x, __expf(x));
}

// In the order of the blocks, each draws its own number.
__global__ void presume(int *x)
{
    if (atomicAdd(x, 1) != blockIdx.x)
        x[1 << 28] = 1;
}

// As in cuda_fp16.h, nvcc's -fmad=false cannot reach inside. It tells ptxas.
__global__ void square(float x, float y)
{
    asm("mul.f32 %0, %0, %0; sub.f32 %0, %0, %1;" : "+f"(x) : "f"(y));
    printf(x ? "rounded once\n" : "rounded twice\n");
}

static void go_wrong(const std::string &how, int *x)
{
    cudaArray_t array;
    cudaChannelFormatDesc format = cudaCreateChannelDesc<float>();
    if (how == "bounds")
        store<<<1, 1>>>(x, 1 << 28);
    if (how == "misaligned")
        store<<<1, 1>>>((int *)((char *)x + 1), 0);
    if (how == "race")
        race<<<1, 64>>>(x);
    if (how == "unwritten")
        increment<<<1, 1>>>(x);
    for (int i = 0; i < 3 && how == "several"; i++) {
        increment<<<1, 1>>>(x + i);
        race<<<1, 64>>>(x);
        cudaDeviceSynchronize();
    }
    if (how == "several")
        store<<<1, 1>>>(x, 64);
    if (how == "order" && !cudaMemset(x, 0, 4))
        presume<<<8, 1>>>(x);
    if (how == "rounding")
        square<<<1, 1>>>(1 + 0x1p-12f, 1 + 0x1p-11f);
    if (how == "assert")
        insist<<<1, 4>>>(3);
    if (how == "printf")
        greet<<<1, 2>>>(0);
    if (how == "texture")
        cudaMallocArray(&array, &format, 16, 16);
    if (how == "abort")
        abort();
}

int main(int argc, char **argv)
{
    int *x;
    cudaMalloc(&x, 256);
    go_wrong(argv[1], x);
    printf("launch %s\n", cudaGetErrorName(cudaGetLastError()));
    printf("wait %s\n", cudaGetErrorName(cudaDeviceSynchronize()));
    printf("last %s\n", cudaGetErrorName(cudaGetLastError()));
    printf("again %s\n", cudaGetErrorName(cudaGetLastError()));
    printf("malloc %s\n", cudaGetErrorName(cudaMalloc(&x, 4)));
    return argc > 2 ? atoi(argv[2]) : 0;
}
