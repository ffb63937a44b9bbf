/* A generated layer on the GPU, ready to be checked and timed. */
#ifndef T4_HARNESS_MATMUL_BENCH_LAYER_H
#define T4_HARNESS_MATMUL_BENCH_LAYER_H

#include "harness/bench/bench.h"
#include "harness/matmul/generate.h"
#include "harness/matmul/layer_case.h"

typedef struct t4_bench_layer {
    t4_case owner; /* of the host arrays */
    t4_layer own;  /* whose memory is any of the copies */
    t4_copies packed;
    void *host_x; /* the largest batch, in the type last set */
    int64_t rows;
    t4_address x, y;
} t4_bench_layer;

/* Destroy the layer whether or not this succeeds; zeros may be destroyed too. */
t4_status t4_bench_layer_create(t4_bench *bench, t4_layer_recipe recipe, int64_t rows,
                                t4_bench_layer *layer, t4_error *error);
void t4_bench_layer_destroy(t4_bench_layer *layer);

t4_status t4_bench_layer_set_x(t4_bench *bench, t4_bench_layer *layer, t4_dtype dtype,
                               t4_error *error);

/* A call on one of the copies. The arguments' own layer is not used. */
t4_status t4_bench_layer_call(t4_bench *bench, const t4_op *op, const t4_bench_layer *layer,
                              int64_t turn, t4_matmul_args args, t4_error *error);

/* A matmul's row of results, but for its variant, timing and floor. With x and y both f16, its cost
 * is also that of dX = dY W. */
t4_bench_result t4_bench_layer_result(const t4_bench_layer *layer, const t4_op *op,
                                      const t4_matmul_options *options);

/* A matmul on such a layer, with f16 output. */
typedef struct t4_matmul_job {
    const t4_bench_layer *layer;
    t4_matmul_options options;
} t4_matmul_job;

/* Makes a job's variant, once the four corners of its output, 8 rows by 512 outputs each, have
 * matched the twin's bits. */
t4_status t4_matmul_variant(t4_bench *bench, const t4_matmul_job *job, t4_variant *variant,
                            t4_error *error);

/* T4_ERR_MISMATCH unless `count` f16 values on the GPU are the twin's. */
t4_status t4_bench_compare(t4_bench *bench, const char *name, const void *wanted, t4_address got,
                           int64_t count, t4_error *error);

#endif
