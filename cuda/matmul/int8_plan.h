/* The launch plan of the INT8 path. No choice made here changes a bit. */
#ifndef T4_CUDA_MATMUL_INT8_PLAN_H
#define T4_CUDA_MATMUL_INT8_PLAN_H

#include "cuda/matmul/int8_params.h"
#include "cuda/matmul/plan.h"

#define T4_INT8_MODULE "matmul/int8"

/* Fetching and decoding a warp's weights costs a T4 as much as so many rows of x. */
enum {
    T4_INT8_ENERGY_ROWS = 20,
    T4_INT8_CYCLE_ROWS = 26
};

typedef struct t4_int8_grid {
    const char *kernel;
    int block_m, threads, shared_bytes;
    int64_t tiles_m, tiles_n; /* and a block for each */
} t4_int8_grid;

/* For `tiles` of 32 outputs, whose weights have so many bits. */
t4_int8_grid t4_int8_make_grid(int bits, int64_t tiles, const t4_matmul_options *options, int sms);

t4_status t4_plan_matmul_int8(const t4_planner *to, const t4_packing *packing, int bits,
                              const t4_matmul_options *options, const t4_matmul_buffers *buffers,
                              t4_error *error);

#endif
