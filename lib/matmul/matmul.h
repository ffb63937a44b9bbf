/* Layers, and the arguments of the rows that run on one. */
#ifndef T4_LIB_MATMUL_MATMUL_H
#define T4_LIB_MATMUL_MATMUL_H

#include "cuda/matmul/plan.h"
#include "lib/check.h"
#include "lib/device/device.h"
#include "lib/op.h"
#include "ref/matmul.h"

/* All that a call's bits and launches depend on, besides the values and the options. */
typedef struct t4_layer_shape {
    t4_format format;
    int64_t n;
    int64_t steps;
    t4_grid_wish wish;
} t4_layer_shape;

struct t4_layer {
    t4_device *device;
    t4_layer_size info;
    t4_layer_shape shape;
    t4_weights weights; /* on ref: a copy, whose arrays lie in `memory` */
    t4_packing packing; /* elsewhere */
    t4_address memory;
    bool is_attached; /* to memory that is the caller's */
};

/* dX = dY W has dY as x and dX as y. Of the options dequant has only y's type, and M if x
 * numbers the rows to look up. */
typedef struct t4_matmul_args {
    const t4_layer *layer;
    t4_matmul_options options;
    t4_address x, y, flags;
} t4_matmul_args;

struct t4_joined {
    const t4_layer *layers[T4_JOINED_MAX_LAYERS];
    int count;
};

typedef struct t4_joined_call {
    t4_joined joined; /* which has passed t4_check_alike */
    t4_joined_args args;
} t4_joined_call;

void t4_write_note(t4_format format, const t4_packing *packing, t4_layer_note *note);

/* Whether one launch can read all these layers. */
t4_status t4_check_alike(const t4_layer *const *layers, const char *const *names, int count,
                         t4_error *error);

t4_status t4_matmul_check_options(const t4_matmul_options *options, t4_error *error);

/* Of a product, whose x goes by this name. */
t4_status t4_matmul_check(const t4_matmul_args *args, const char *x_name, t4_error *error);

t4_matmul_grid t4_matmul_grid_of(const t4_layer_shape *shape, const t4_packing *packing,
                                 const t4_matmul_options *options, const t4_target *target);

/* `turned` is from t4_transposed_shape. */
t4_matmul_grid t4_backward_grid_of(const t4_layer_shape *shape, const t4_packed *turned,
                                   const t4_matmul_options *options, const t4_target *target);

/* The twins on the first `rows` rows alone, summed as the whole call sums them. */
t4_status t4_matmul_twin_rows(const t4_matmul_args *args, int64_t rows, const t4_target *target,
                              t4_error *error);
t4_status t4_backward_twin_rows(const t4_matmul_args *args, int64_t rows, const t4_target *target,
                                t4_error *error);

static inline t4_matmul_buffers t4_matmul_buffers_of(const t4_matmul_args *args)
{
    return (t4_matmul_buffers){args->layer->memory, args->x, args->y, args->flags};
}

/* For a twin: the caller's flags word, or `spare` if there is none. */
static inline uint32_t *t4_host_flags(t4_address flags, uint32_t *spare)
{
    return flags ? t4_host_pointer(flags) : spare;
}

#endif
