/* How a product is spread over the GPU. None of it changes a bit: the contract fixes the chains and
 * the order in which they are added, and every grid keeps to those. */
#ifndef T4_CUDA_MATMUL_GRID_H
#define T4_CUDA_MATMUL_GRID_H

#include "cuda/matmul/params.h"
#include "cuda/plan.h"
#include "t4twin/matmul.h"

/* A row of tilings.h. */
typedef struct t4_tiling {
    const char *kernel;
    t4_path path;
    bool in_turn;
    int threads, block_m, short_m, warps_n, k_slices, round, put_off, pass, tall;
} t4_tiling;

extern const t4_tiling t4_joined_tiling, t4_grouped_tiling;

/* For tests, whose layers are too small to be given most grids: what to prefer, if it can be had.
 */
typedef struct t4_grid_wish {
    const char *kernel;
    bool is_short, one_slice, hands_over;
} t4_grid_wish;

/* The product, and the contract's order for it. */
typedef struct t4_grid_request {
    const t4_packed *w;
    const t4_matmul_options *options;
    const t4_target *target;
    t4_path path;
    int k_slices;
    int64_t chain_steps;
    bool backward;
    /* The decoder's arithmetic differs with one slice and with several, and a kernel has one. */
    bool scales_sums;
    t4_grid_wish wish;
} t4_grid_request;

typedef struct t4_matmul_grid {
    const t4_tiling *tiling;
    int sms;
    int k_slices; /* a block's warps along K */
    int64_t
        chain_steps;    /* that a warp runs for an item: several chains, if it takes them in turn */
    int64_t turn_steps; /* the contract's chain */
    int64_t splits;
    int64_t tile_rows, tiles_m, tiles_n;
    int64_t items; /* output tiles x splits */
    int threads;
    int shared_bytes;
    int64_t resident_blocks; /* on the whole GPU */
    int64_t blocks;
    int64_t whole_waves, share_steps; /* see handover.cuh; the share is 0 if there is none */
} t4_matmul_grid;

/* The grid that is estimated to be quickest. */
t4_matmul_grid t4_choose_grid(const t4_grid_request *request);

/* Whether it is compiled for orders of one slice, where a decoder's arithmetic depends on that. */
static inline bool t4_is_for_one_slice(const t4_tiling *tiling)
{
    return tiling->k_slices == 1 && !tiling->in_turn;
}

/* Every tiling in turn, and then NULL. */
const t4_tiling *t4_tiling_at(bool backward, size_t index);

/* With this tiling, so many of its warps along K, and so many rows of x a tile. */
t4_matmul_grid t4_make_grid(const t4_grid_request *request, const t4_tiling *tiling, int k_slices,
                            int64_t tile_rows);

/* The SMs' mean work over the busiest one's. */
double t4_matmul_fill(const t4_matmul_grid *grid);

int t4_tiling_shared_bytes(const t4_tiling *tiling, int k_slices);

/* Scratch space for the splits' sums, and for the accumulators that are handed over. */
size_t t4_partial_bytes(const t4_matmul_grid *grid);
size_t t4_handover_bytes(const t4_matmul_grid *grid);

/* The cap on resident threads, in percent. */
int t4_occupancy_cap(const t4_matmul_options *options);

#endif
