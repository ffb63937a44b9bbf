/* Launch plans of the matmul and of dequantisation. */
#ifndef T4_CUDA_MATMUL_PLAN_H
#define T4_CUDA_MATMUL_PLAN_H

#include "cuda/matmul/grid.h"

#define T4_STAGE_MODULE "matmul/stage"

/* A packed layer. Its addresses are offsets into one block of memory, which the codes begin. */
typedef struct t4_packing {
    t4_packed layout;
    size_t bytes;
    char module[32];           /* its decoder's */
    int64_t group_size;        /* the weights', but at most K */
    bool f16_scales;           /* which are packed times 2^-e */
    bool scales_sums;          /* its decoder does, given several slices */
    bool mma_loses_bits;       /* with several slices */
    bool one_slice_loses_bits; /* which never scales its sums */
    bool backward_loses_bits;
    uint8_t code_flip; /* XORed into each code, to make a signed one unsigned */
    uint8_t stored_codes[T4_TABLE_ENTRIES]; /* what stands for each code of a table */
    uint64_t inputs_digest; /* tells two orders of columns apart; 0 if they are in order */
    size_t row_nans;        /* f32 [32 tiles]: NaN where a row has one; 0 if none has */
    size_t column_nans;     /* f32 [columns], likewise */
} t4_packing;

typedef struct t4_matmul_buffers {
    t4_address packed, x, y, flags;
} t4_matmul_buffers;

/* The layout, with the addresses that it has at `base`. */
t4_packed t4_place_packing(const t4_packing *packing, t4_address base);

t4_packed_arrays t4_arrays_of(const t4_packed *w);

/* Puts a call's bias, if it has one, in place of the layer's. Returns the type of w->bias. */
t4_dtype t4_place_bias(t4_packed *w, t4_address bias, t4_dtype dtype);

/* Whether the joined kernel can read p's x as it is, or else needs it staged. Either way this
 * completes p, and gives the launch's shared memory. */
bool t4_joined_takes_x(t4_matmul_params *p, int k_slices, int *shared_bytes);

/* t4_choose_grid's, unless the joined kernel can save a launch. */
t4_matmul_grid t4_forward_grid(const t4_grid_request *request);

t4_status t4_plan_matmul(const t4_packing *packing, const t4_matmul_options *options,
                         const t4_matmul_grid *grid, const t4_matmul_buffers *buffers,
                         const t4_workspace *workspace, t4_plan *plan, t4_error *error);

/* One of the layers of a launch. All have one decoder, one order of columns and the same groups. */
typedef struct t4_joined_layer {
    const t4_packing *packing;
    t4_address packed;
} t4_joined_layer;

t4_status t4_plan_joined(const t4_planner *to, const t4_joined_layer *layers, int count,
                         const t4_joined_args *args, int k_slices, int64_t chain_steps,
                         t4_error *error);

/* dX = dY W is a matmul by a layer of this shape, with dY as x and dX as y. */
t4_packing t4_transposed_shape(const t4_packing *packing);

/* The grid is the transposed shape's. */
t4_status t4_plan_backward_input(const t4_packing *packing, const t4_matmul_options *options,
                                 const t4_matmul_grid *grid, const t4_matmul_buffers *buffers,
                                 const t4_workspace *workspace, t4_plan *plan, t4_error *error);

/* Writes W to buffers->y; or, given buffers->x, the `count` rows whose numbers are there. */
t4_status t4_plan_dequant(const t4_packing *packing, t4_dtype dtype, int64_t count,
                          const t4_target *target, const t4_matmul_buffers *buffers, t4_plan *plan,
                          t4_error *error);

#endif
