/* Cooperative groups, a grid-wide barrier, a hand-over between blocks, and wmma. */
#include <cooperative_groups.h>
#include <cooperative_groups/reduce.h>
#include <cooperative_groups/scan.h>
#include <mma.h>

#include "expect.h"

namespace cg = cooperative_groups;

__global__ void tiles(int *out)
{
    __shared__ cg::block_tile_memory<128> scratch;
    cg::thread_block block = cg::this_thread_block(scratch);
    auto tile = cg::tiled_partition<8>(block);
    int sum = cg::reduce(tile, (int)block.thread_rank(), cg::plus<int>());
    int before = cg::exclusive_scan(tile, 1);
    int wide = cg::reduce(cg::tiled_partition<64>(block), 1, cg::plus<int>());
    auto parity = cg::labeled_partition(cg::tiled_partition<32>(block), threadIdx.x % 2);
    out[threadIdx.x] = sum + 1000 * before + 10000 * wide + 1000000 * parity.size();
}

/* One atomic for each group of lanes that happen to be together. */
__global__ void compact_odd(int *count, int *kept)
{
    if (threadIdx.x % 2 == 0)
        return;
    cg::coalesced_group active = cg::coalesced_threads();
    int start = active.thread_rank() ? 0 : atomicAdd(count, active.size());
    kept[active.shfl(start, 0) + active.thread_rank()] = threadIdx.x;
}

__global__ void rotate(int *x, int rounds)
{
    cg::grid_group grid = cg::this_grid();
    x[grid.thread_rank()] = grid.thread_rank();
    for (int round = 0; round < rounds; round++) {
        grid.sync();
        int next = x[(grid.thread_rank() + 65) % grid.size()];
        grid.sync();
        x[grid.thread_rank()] = next;
    }
}

__device__ unsigned arrived;

__global__ void last_block_adds(int *parts, int *sum)
{
    __shared__ bool is_last;
    if (threadIdx.x == 0) {
        parts[blockIdx.x] = blockIdx.x;
        __threadfence();
        is_last = atomicInc(&arrived, gridDim.x) == gridDim.x - 1;
    }
    __syncthreads();
    if (is_last)
        atomicAdd(sum, parts[threadIdx.x]);
}

__global__ void multiply(float *out)
{
    using namespace nvcuda::wmma;
    __shared__ __align__(32) half square[256];
    for (int i = threadIdx.x; i < 256; i += 32)
        square[i] = i / 16;
    __syncwarp();
    fragment<matrix_a, 16, 16, 16, half, row_major> a;
    fragment<matrix_b, 16, 16, 16, half, col_major> b;
    fragment<accumulator, 16, 16, 16, float> c;
    load_matrix_sync(a, square, 16);
    load_matrix_sync(b, square, 16);
    fill_fragment(c, 1);
    mma_sync(c, a, b, c);
    store_matrix_sync(out, c, 16, mem_row_major);
}

int main()
{
    int *x, rounds = 3;
    OK(cudaMalloc(&x, 4096));
    tiles<<<1, 128>>>(x);
    EQUAL(fetch(x + 11), 92 + 3000 + 640000 + 16000000);
    OK(cudaMemset(x, 0, 4));
    compact_odd<<<1, 96>>>(x, x + 1);
    EQUAL(fetch(x), 48);
    void *args[] = {&x, &rounds};
    OK(cudaLaunchCooperativeKernel((void *)rotate, 8, 64, args));
    EQUAL(fetch(x + 500), (500 + 3 * 65) % 512);
    FAILS(cudaLaunchCooperativeKernel((void *)rotate, 100000, 64, args),
          cudaErrorCooperativeLaunchTooLarge);
    OK(cudaMemset(x, 0, 4));
    last_block_adds<<<64, 64>>>(x + 1, x);
    EQUAL(fetch(x), 63 * 32);
    multiply<<<1, 32>>>((float *)x);
    EQUAL(fetch((float *)x + 3 * 16 + 5), 16 * 3 * 5 + 1);
    return verdict();
}
