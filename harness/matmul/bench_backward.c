/* The benchmark of dX = dY W, beside the forward pass of the same layer. */
#include <stdlib.h>

#include "base/error.h"
#include "base/util.h"
#include "harness/matmul/bench_layer.h"
#include "harness/matmul/layer_case.h"

static const int64_t layers[][2] = {{14336, 4096}, {4096, 14336}, {4096, 4096}};
static const int64_t batches[] = {128, 512, 2048};

/* The forward pass's output serves as dY. */
typedef struct backward_job {
    t4_matmul_job forward;
    t4_address dx;
} backward_job;

static t4_matmul_args args_of(const backward_job *job)
{
    const t4_bench_layer *layer = job->forward.layer;
    return (t4_matmul_args){&layer->own, job->forward.options, layer->y, job->dx, 0};
}

static t4_status run_job(t4_bench *bench, const void *context, int64_t turn, t4_error *error)
{
    const backward_job *job = context;
    return t4_bench_layer_call(bench, &t4_op_matmul_backward_input, job->forward.layer, turn,
                               args_of(job), error);
}

/* The first and the last row. `dy` and `dx` have room for two. */
static t4_status compare_ends(t4_bench *bench, const backward_job *job, uint16_t *dy, uint16_t *dx,
                              t4_error *error)
{
    const t4_bench_layer *layer = job->forward.layer;
    const t4_matmul_options *options = &job->forward.options;
    int64_t n = layer->own.weights.n, k = layer->own.weights.k;
    for (int64_t end = 0; end < 2; end++)
        T4_TRY(t4_device_read(bench->device, layer->y + 2 * end * (options->m - 1) * n,
                              dy + end * n, 2 * n, error));
    t4_matmul_args args = {&layer->own, *options, t4_host_address(dy), t4_host_address(dx), 0};
    T4_TRY(t4_backward_twin_rows(&args, 2, &bench->device->target, error));
    for (int64_t end = 0; end < 2; end++)
        T4_TRY(t4_bench_compare(bench, "dx", dx + end * k, job->dx + 2 * end * (options->m - 1) * k,
                                k, error));
    return T4_OK;
}

static t4_status check_job(t4_bench *bench, const backward_job *job, t4_error *error)
{
    const t4_weights *weights = &job->forward.layer->own.weights;
    t4_matmul_args args = args_of(job);
    T4_TRY(t4_bench_reserve_for(bench, &t4_op_matmul_backward_input, &args, error));
    T4_TRY(run_job(bench, job, 0, error));
    uint16_t *rows = malloc((size_t)(2 * (weights->n + weights->k)) * sizeof *rows);
    if (!rows)
        return T4_NO_MEMORY(error, "a benchmark's check");
    t4_status status = compare_ends(bench, job, rows, rows + 2 * weights->n, error);
    free(rows);
    return status;
}

static t4_status time_batch(t4_bench *bench, const backward_job *job, t4_error *error)
{
    const t4_bench_layer *layer = job->forward.layer;
    t4_variant variants[2] = {{.call = run_job, .context = job, .turns = layer->packed.count}};
    double mma_rate;
    T4_TRY(t4_matmul_variant(bench, &job->forward, &variants[1], error));
    T4_TRY(check_job(bench, job, error));
    T4_TRY(t4_bench_rate(bench, T4_RATE_MMA_F16, &mma_rate, error));
    T4_TRY(t4_bench_time(bench, variants, 2, error));
    t4_bench_result result =
        t4_bench_layer_result(layer, &t4_op_matmul_backward_input, &job->forward.options);
    result.floor_us = 1e6 * result.flops / mma_rate;
    t4_bench_report_variant(bench, result, "auto", &variants[0]);
    t4_bench_report_variant(bench, result, "forward", &variants[1]);
    return T4_OK;
}

static t4_status time_layer(t4_bench *bench, t4_format format, int64_t n, int64_t k,
                            t4_error *error)
{
    int64_t chosen = bench->options->m, rows = chosen ? chosen : batches[T4_COUNT(batches) - 1];
    T4_SCOPED(t4_bench_layer_destroy) t4_bench_layer layer = {0};
    T4_SCOPED(t4_copies_free) t4_copies dx = {0};
    T4_TRY(t4_bench_layer_create(bench, (t4_layer_recipe){format, n, .k = k}, rows, &layer, error));
    T4_TRY(t4_bench_layer_set_x(bench, &layer, T4_F16, error));
    T4_TRY(t4_copies_create(bench, NULL, (size_t)(2 * rows * layer.own.weights.k), &dx, error));
    for (size_t i = 0; i < (chosen ? 1 : T4_COUNT(batches)); i++)
        T4_TRY(time_batch(bench,
                          &(backward_job){{&layer, {.m = chosen ? chosen : batches[i]}}, dx.first},
                          error));
    return T4_OK;
}

/* The two formats of QLoRA, unless another is asked for. */
t4_status t4_bench_backward_input(t4_bench *bench, t4_error *error)
{
    const t4_bench_options *options = bench->options;
    T4_TRY(t4_matmul_check_options(&(t4_matmul_options){.m = options->m}, error));
    for (t4_format format = 0; (int)format < T4_FORMAT_COUNT; format++) {
        if (options->format ? !t4_bench_wants(bench, t4_format_name(format))
                            : format != T4_FORMAT_U4 && format != T4_FORMAT_NF4)
            continue;
        for (size_t i = 0; i < (options->n || options->k ? 1 : T4_COUNT(layers)); i++)
            T4_TRY(time_layer(bench, format, options->n ? options->n : layers[i][0],
                              options->k ? options->k : layers[i][1], error));
    }
    return T4_OK;
}
