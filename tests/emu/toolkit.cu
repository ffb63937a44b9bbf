/* Kernels that use the CUDA toolkit's own headers, so only nvcc compiles them. Each checks its
 * results with assert, and takes one pointer to 1 MiB of zeros. */
#include <assert.h>
#include <cooperative_groups.h>
#include <cooperative_groups/reduce.h>
#include <cooperative_groups/scan.h>
#include <cub/block/block_load.cuh>
#include <cub/block/block_merge_sort.cuh>
#include <cub/block/block_radix_sort.cuh>
#include <cub/block/block_reduce.cuh>
#include <cub/block/block_scan.cuh>
#include <cub/warp/warp_reduce.cuh>
#include <cuda/atomic>
#include <cuda/barrier>
#include <cuda_fp16.h>
#include <mma.h>

namespace cg = cooperative_groups;
namespace wmma = nvcuda::wmma;

enum {
    THREADS = 128
};

extern "C" __global__ void cub_reduce_and_scan(int *)
{
    using Reduce = cub::BlockReduce<int, THREADS>;
    using Raking = cub::BlockReduce<int, THREADS, cub::BLOCK_REDUCE_RAKING>;
    using Scan = cub::BlockScan<int, THREADS>;
    using Few = cub::WarpReduce<int, 7>;
    __shared__ Reduce::TempStorage reduce;
    __shared__ Raking::TempStorage raking;
    __shared__ Scan::TempStorage scan;
    __shared__ Few::TempStorage few;
    int t = threadIdx.x, before;
    int partial = Reduce(reduce).Sum(t, 70), raked = Raking(raking).Sum(t, 45);
    Scan(scan).ExclusiveSum(t, before);
    assert(before == t * (t - 1) / 2);
    int seven = t < 7 ? Few(few).Sum(t) : 0;
    assert(t || (partial == 70 * 69 / 2 && raked == 45 * 44 / 2 && seven == 21));
}

struct Less {
    __device__ bool operator()(int a, int b) const
    {
        return a < b;
    }
};

extern "C" __global__ void cub_sorts(int *zeros)
{
    using Load = cub::BlockLoad<int, THREADS, 4, cub::BLOCK_LOAD_WARP_TRANSPOSE>;
    using Radix = cub::BlockRadixSort<int, THREADS, 4>;
    using Merge = cub::BlockMergeSort<int, THREADS, 4>;
    __shared__ Load::TempStorage load;
    __shared__ Radix::TempStorage radix;
    __shared__ Merge::TempStorage merge;
    int a[4], b[4];
    Load(load).Load(zeros, a, 300, 0);
    for (int i = 0; i < 4; i++)
        b[i] = a[i] += (4 * threadIdx.x + i) * 37 % 512 - 100;
    Radix(radix).Sort(a);
    Merge(merge).Sort(b, Less());
    for (int i = 0; i < 4; i++)
        assert(a[i] == 4 * threadIdx.x + i - 100 && b[i] == a[i]);
}

extern "C" __global__ void groups(int *zeros)
{
    __shared__ cg::block_tile_memory<THREADS> tile_memory;
    cg::thread_block block = cg::this_thread_block(tile_memory);
    auto eight = cg::tiled_partition<8>(block);
    auto wide = cg::tiled_partition<64>(block);
    int t = threadIdx.x;
    assert(cg::reduce(eight, t, cg::plus<int>()) == t / 8 * 64 + 28);
    assert(cg::inclusive_scan(eight, 1) == t % 8 + 1);
    assert(cg::reduce(wide, 1, cg::plus<int>()) == 64);
    if (t % 4 == 1) {
        cg::coalesced_group some = cg::coalesced_threads();
        assert(some.size() == 8 && cg::reduce(some, 2, cg::plus<int>()) == 16);
    }
    auto alike = cg::labeled_partition(cg::tiled_partition<32>(block), t % 2);
    assert(alike.size() == 16 && alike.shfl(t, 0) == t / 32 * 32 + t % 2);

    cg::grid_group grid = cg::this_grid();
    for (int round = 1; round < 4; round++) {
        zeros[grid.thread_rank()] = round;
        grid.sync();
        assert(zeros[(grid.thread_rank() + 300) % grid.size()] == round);
        grid.sync();
    }
}

extern "C" __global__ void standard_atomics(int *zeros)
{
#pragma nv_diag_suppress static_var_with_dynamic_init
    __shared__ cuda::barrier<cuda::thread_scope_block> barrier;
    __shared__ int ring[THREADS];
    if (!threadIdx.x)
        init(&barrier, THREADS);
    __syncthreads();
    ring[threadIdx.x] = threadIdx.x;
    barrier.arrive_and_wait();
    assert(ring[THREADS - 1 - threadIdx.x] == THREADS - 1 - threadIdx.x);

    cuda::atomic_ref<int, cuda::thread_scope_device> turn(zeros[0]);
    int own = blockIdx.x * 4 + threadIdx.x / 32;
    if (threadIdx.x % 32 == 0) {
        while (turn.load(cuda::memory_order_acquire) != own)
            continue;
        assert(zeros[1]++ == own);
        turn.store(own + 1, cuda::memory_order_release);
    }
}

template <int M, int N, class In, class Out, class LayoutA, class LayoutB>
__device__ void tile_product(int *memory, wmma::layout_t layout_c)
{
    In *a = (In *)memory, *b = (In *)(memory + 1024);
    Out *c = (Out *)(memory + 2048);
    constexpr bool a_rows = cuda::std::is_same<LayoutA, wmma::row_major>::value;
    constexpr bool b_rows = cuda::std::is_same<LayoutB, wmma::row_major>::value;
    for (int i = threadIdx.x; i < 1024; i += 32) {
        a[i] = In(i * 7 % 11 - 5);
        b[i] = In(i * 5 % 13 - 6);
        c[i] = Out(i % 9);
    }
    __syncwarp();
    wmma::fragment<wmma::matrix_a, M, N, 16, In, LayoutA> left;
    wmma::fragment<wmma::matrix_b, M, N, 16, In, LayoutB> right;
    wmma::fragment<wmma::accumulator, M, N, 16, Out> sum;
    wmma::load_matrix_sync(left, a, 32);
    wmma::load_matrix_sync(right, b, 32);
    wmma::load_matrix_sync(sum, c, 32, layout_c);
    wmma::mma_sync(sum, left, right, sum);
    wmma::store_matrix_sync(c, sum, 32, layout_c);
    __syncwarp();
    for (int i = threadIdx.x; i < M * N; i += 32) {
        int m = i / N, n = i % N, at = layout_c == wmma::mem_row_major ? 32 * m + n : 32 * n + m;
        int wanted = at % 9;
        for (int k = 0; k < 16; k++)
            wanted +=
                int(a[a_rows ? 32 * m + k : 32 * k + m]) * int(b[b_rows ? 32 * k + n : 32 * n + k]);
        assert(int(c[at]) == wanted);
    }
    __syncwarp();
}

template <class In, class Out>
__device__ void each_shape(int *memory)
{
    tile_product<16, 16, In, Out, wmma::row_major, wmma::col_major>(memory, wmma::mem_row_major);
    tile_product<32, 8, In, Out, wmma::col_major, wmma::row_major>(memory, wmma::mem_col_major);
    tile_product<8, 32, In, Out, wmma::row_major, wmma::row_major>(memory, wmma::mem_row_major);
}

extern "C" __global__ void tensor_cores(int *zeros)
{
    if (blockIdx.x || threadIdx.x >= 32)
        return;
    each_shape<half, float>(zeros);
    each_shape<half, half>(zeros);
    each_shape<signed char, int>(zeros);
}

extern "C" __global__ void maths(int *zeros)
{
    double x = 0.37 * (threadIdx.x + 1) + zeros[0], huge = 1e22 * x;
    float y = x;
    assert(fabs(sin(huge) * sin(huge) + cos(huge) * cos(huge) - 1) < 1e-15);
    assert(fabs(exp(log(x)) / x - 1) < 1e-14 && fabs(pow(cbrt(x), 3) / x - 1) < 1e-14);
    assert(fabs(tgamma(x + 1) / tgamma(x) / x - 1) < 1e-13 && fabs(erf(x) + erfc(x) - 1) < 1e-15);
    assert(fabsf(atanf(y) / (float)atan((double)y) - 1) < 1e-6f);
    assert(fabsf(powf(y, 1.5f) * rsqrtf(y) / y - 1) < 1e-6f);
    assert(fabsf(tanhf(y) - (float)tanh((double)y)) < 1e-6f);
    half2 pair = __floats2half2_rn(y, -y);
    assert(__hbeq2(__hmax2(pair, -pair), __habs2(pair)) && hfloor(pair.x) <= pair.x);
    assert(fabsf(__half2float(hlog(pair.x)) - logf(y)) < 0.01f);
    assert(__vadd4(0x01ff0380 + zeros[0], 0x01010181) == 0x02000401);
    atomicAdd((half *)&zeros[1], half(1));
}
