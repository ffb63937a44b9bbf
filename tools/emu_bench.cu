/* The kernels that `make bench-emu` times. */
#include "cuda/ptx.cuh"

using namespace ptx;

/* The textbook SGEMM: n x n, 16 x 16 tiles, one output a thread. */
KERNEL(256, 1) sgemm(const float *a, const float *b, float *c, int n)
{
    __shared__ float a_tile[16][16], b_tile[16][16];
    int x = thread_index() % 16, y = thread_index() / 16;
    int row = block_index_y() * 16 + y, column = block_index() * 16 + x;
    float sum = 0;
    for (int first = 0; first < n; first += 16) {
        a_tile[y][x] = a[row * n + first + x];
        b_tile[y][x] = b[(first + y) * n + column];
        __syncthreads();
        UNROLL
        for (int k = 0; k < 16; k++)
            sum = fused(a_tile[y][k], b_tile[k][x], sum);
        __syncthreads();
    }
    c[row * n + column] = sum;
}

/* n m16n8k8 instructions for each warp. */
KERNEL(256, 1) mma_chain(const u32 *a, const u32 *b, float *c, int n)
{
    u32 t = thread_index(), a0 = a[t], a1 = a[t + 256], b0 = b[t];
    float d[4] = {};
    for (int i = 0; i < n; i++)
        asm volatile("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5}, "
                     "{%6}, {%0, %1, %2, %3};"
                     : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])
                     : "r"(a0), "r"(a1), "r"(b0));
    c[block_index() * 256 + t] = d[0] + d[1] + d[2] + d[3];
}

/* Bytes that three threads each read: the most that the race check has to remember. */
KERNEL(256, 1) blur(const unsigned char *a, unsigned char *b, unsigned char *c, int n)
{
    int i = block_index() * 256 + thread_index();
    if (i > 0 && i < n - 1)
        c[i] = b[i] += (a[i - 1] + a[i] + a[i + 1]) / 3;
}
