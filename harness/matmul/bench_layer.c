#include "harness/matmul/bench_layer.h"

#include <inttypes.h>
#include <stdlib.h>

#include "base/error.h"
#include "base/parallel.h"
#include "base/util.h"
#include "lib/matmul/int8.h"
#include "lib/matmul/pack.h"
#include "lib/weights.h"

t4_status t4_bench_layer_create(t4_bench *bench, t4_layer_recipe recipe, int64_t rows,
                                t4_bench_layer *layer, t4_error *error)
{
    *layer = (t4_bench_layer){.rows = rows};
    recipe.typical = true;
    T4_TRY(t4_generate_weights(&recipe, &(t4_draws){0}, &layer->owner, &layer->own.weights, error));
    uint8_t *bytes;
    t4_status status = t4_pack_layer(&layer->own, &bytes, error);
    if (status == T4_OK)
        status = t4_copies_create(bench, bytes, layer->own.packing.bytes, &layer->packed, error);
    free(bytes);
    T4_TRY(status);
    size_t x_bytes = (size_t)(rows * layer->own.weights.k) * sizeof(float);
    layer->host_x = t4_case_alloc(&layer->owner, x_bytes);
    if (!layer->host_x)
        return T4_NO_MEMORY(error, "a benchmark's activations");
    T4_TRY(t4_device_alloc(bench->device, x_bytes, &layer->x, error));
    return t4_device_alloc(bench->device, (size_t)(rows * recipe.n) * sizeof(uint16_t), &layer->y,
                           error);
}

void t4_bench_layer_destroy(t4_bench_layer *layer)
{
    t4_device_free(layer->packed.device, layer->x);
    t4_device_free(layer->packed.device, layer->y);
    t4_copies_free(&layer->packed);
    t4_case_free(&layer->owner);
}

t4_status t4_bench_layer_set_x(t4_bench *bench, t4_bench_layer *layer, t4_dtype dtype,
                               t4_error *error)
{
    size_t row_bytes = (size_t)layer->own.weights.k * t4_dtype_size(dtype);
    T4_PARALLEL_FOR(true)
    for (int64_t m = 0; m < layer->rows; m++)
        t4_draw_values(&(t4_draws){.random = {(uint64_t)m}}, T4_VALUES_NORMAL, dtype,
                       (uint8_t *)layer->host_x + (size_t)m * row_bytes, layer->own.weights.k);
    return t4_device_write(bench->device, layer->x, layer->host_x, (size_t)layer->rows * row_bytes,
                           error);
}

t4_status t4_bench_layer_call(t4_bench *bench, const t4_op *op, const t4_bench_layer *layer,
                              int64_t turn, t4_matmul_args args, t4_error *error)
{
    t4_layer copy = layer->own;
    copy.memory = t4_copy_at(&layer->packed, turn);
    args.layer = &copy;
    return t4_call(op, bench->device, &args, &bench->workspace, error);
}

t4_bench_result t4_bench_layer_result(const t4_bench_layer *layer, const t4_op *op,
                                      const t4_matmul_options *options)
{
    const t4_weights *w = &layer->own.weights;
    const t4_packing *packing = &layer->own.packing;
    double m = (double)options->m, n = packing->layout.n, k = packing->layout.k;
    double activations = m * k * (double)t4_dtype_size(options->x_dtype) +
                         m * n * (double)t4_dtype_size(options->y_dtype);
    bool is_q4_0 = w->format == T4_FORMAT_S4 && w->group_size == T4_Q4_0_GROUP;
    return (t4_bench_result){op->name,
                             is_q4_0 ? T4_Q4_0 : t4_format_name(w->format),
                             options->m,
                             w->n,
                             w->k,
                             .bytes = (double)packing->bytes + activations,
                             .flops = 2 * m * n * k};
}

static t4_matmul_args args_of(const t4_matmul_job *job)
{
    return (t4_matmul_args){&job->layer->own, job->options, job->layer->x, job->layer->y, 0};
}

static t4_status run_job(t4_bench *bench, const void *context, int64_t turn, t4_error *error)
{
    const t4_matmul_job *job = context;
    return t4_bench_layer_call(bench, t4_matmul_op(&job->options), job->layer, turn, args_of(job),
                               error);
}

t4_status t4_bench_compare(t4_bench *bench, const char *name, const void *wanted, t4_address got,
                           int64_t count, t4_error *error)
{
    T4_SCOPED(t4_case_free) t4_case test = {0};
    t4_case_add_floats(&test, NULL, name, T4_OUTPUT, T4_F16, count);
    t4_results ref = {{(void *)wanted}}, cuda = {{t4_case_alloc(&test, test.buffers[0].size)}};
    if (test.out_of_memory)
        return T4_NO_MEMORY(error, "a benchmark's check");
    T4_TRY(t4_device_wait(bench->device, bench->workspace.stream, error));
    T4_TRY(t4_device_read(bench->device, got, cuda.buffers[0], test.buffers[0].size, error));
    return t4_results_compare(&test, "ref", &ref, "cuda", &cuda, error);
}

enum {
    CHECKED_ROWS = 8,
    CHECKED_OUTPUTS = 512
};

static t4_status check_corner(t4_bench *bench, const t4_matmul_job *job, bool bottom, bool right,
                              t4_error *error)
{
    const t4_bench_layer *layer = job->layer;
    int64_t m = job->options.m, n = layer->own.weights.n;
    int64_t rows = t4_min(m, CHECKED_ROWS), outputs = t4_min(n, CHECKED_OUTPUTS);
    int64_t top = bottom ? m - rows : 0, left = right ? n - outputs : 0;
    t4_layer part = layer->own;
    part.weights = t4_weights_rows(&layer->own.weights, left, outputs);
    const uint8_t *x = (const uint8_t *)layer->host_x +
                       (size_t)(top * part.info.k) * t4_dtype_size(job->options.x_dtype);
    uint16_t y[CHECKED_ROWS * CHECKED_OUTPUTS];
    t4_matmul_args args = {&part, job->options, t4_host_address(x), t4_host_address(y), 0};
    T4_TRY(t4_matmul_twin_rows(&args, rows, &bench->device->target, error));
    for (int64_t row = 0; row < rows; row++)
        T4_TRY(t4_bench_compare(bench, "y", y + row * outputs,
                                layer->y + (size_t)((top + row) * n + left) * sizeof *y, outputs,
                                error));
    return T4_OK;
}

t4_status t4_matmul_variant(t4_bench *bench, const t4_matmul_job *job, t4_variant *variant,
                            t4_error *error)
{
    const t4_bench_layer *layer = job->layer;
    t4_matmul_args args = args_of(job);
    T4_TRY(t4_bench_reserve_for(bench, t4_matmul_op(&job->options), &args, error));
    T4_TRY(t4_device_fill(bench->device, layer->y, 0xff,
                          (size_t)(job->options.m * layer->own.weights.n) * sizeof(uint16_t),
                          error));
    T4_TRY(run_job(bench, job, 0, error));
    t4_status status = T4_OK;
    for (int corner = 0; corner < 4 && status == T4_OK; corner++)
        status = check_corner(bench, job, corner / 2, corner % 2, error);
    if (status != T4_OK)
        t4_error_prefix(error, "matmul %s m=%" PRId64 " n=%" PRId64 " k=%" PRId64 " path=%s",
                        t4_format_name(layer->own.weights.format), job->options.m,
                        layer->own.weights.n, layer->own.weights.k,
                        job->options.activations ? "int8" : t4_matmul_path_name(job->options.path));
    *variant = (t4_variant){.call = run_job, .context = job, .turns = layer->packed.count};
    return status;
}
