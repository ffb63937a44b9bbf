/* Setting a benchmark run up, and walking the operations. */
#include "harness/bench/bench.h"

#include <string.h>

#include "base/environment.h"
#include "base/error.h"
#include "base/util.h"
#include "lib/matmul/int8.h"
#include "lib/matmul/pack.h"

static t4_status acquire(t4_bench *bench, t4_error *error)
{
    enum {
        NON_BLOCKING = 1
    };
    int l2_bytes;
    T4_TRY(
        T4_CU(cuDeviceGetAttribute, error, &l2_bytes, T4_CU_L2_BYTES, t4_cuda_gpu(bench->device)));
    bench->l2_bytes = (size_t)l2_bytes;
    T4_TRY(t4_workspace_create(bench->device, 0, &bench->workspace, error));
    T4_TRY(T4_CU(cuStreamCreate, error, &bench->workspace.stream, NON_BLOCKING));
    for (size_t i = 0; i < T4_COUNT(bench->events); i++)
        T4_TRY(T4_CU(cuEventCreate, error, &bench->events[i], 0));
    t4_sensors_open(&bench->sensors, t4_cuda_gpu(bench->device));
    return t4_device_alloc(bench->device, 16, &bench->sink, error);
}

t4_status t4_bench_open(t4_device *device, const t4_bench_options *options, t4_bench *bench,
                        t4_error *error)
{
    if (device->info.backend != T4_BACKEND_CUDA)
        return T4_FAIL(error, T4_ERR_DEVICE, "timings need a GPU, and the back end is %s",
                       t4_backend_name(device->info.backend));
    if (options->samples < 0 || options->samples > T4_MAX_SAMPLES)
        return T4_BAD_INPUT(error, "there can be 1 to %d samples, not %d", T4_MAX_SAMPLES,
                            options->samples);
    *bench = (t4_bench){.device = device, .options = options};
    T4_TRY(t4_cuda_enter(device, error));
    t4_status status = acquire(bench, error);
    if (status != T4_OK)
        t4_bench_close(bench);
    return status;
}

void t4_bench_close(t4_bench *bench)
{
    t4_cublas_close(&bench->cublas);
    t4_sensors_close(&bench->sensors);
    for (size_t i = 0; i < T4_COUNT(bench->events); i++)
        if (bench->events[i])
            t4_cu.cuEventDestroy(bench->events[i]);
    if (bench->workspace.stream)
        t4_cu.cuStreamDestroy(bench->workspace.stream);
    t4_workspace_destroy(bench->device, &bench->workspace);
    t4_device_free(bench->device, bench->sink);
    t4_cuda_leave(T4_OK);
}

bool t4_bench_wants(const t4_bench *bench, const char *format)
{
    return !bench->options->format || strcmp(bench->options->format, format) == 0;
}

t4_status t4_bench_reserve(t4_bench *bench, size_t scratch_bytes, t4_error *error)
{
    t4_workspace *workspace = &bench->workspace;
    if (scratch_bytes <= workspace->scratch_bytes)
        return T4_OK;
    t4_device_free(bench->device, workspace->scratch);
    workspace->scratch_bytes = 0;
    T4_TRY(t4_device_alloc(bench->device, scratch_bytes, &workspace->scratch, error));
    workspace->scratch_bytes = scratch_bytes;
    return T4_OK;
}

t4_status t4_copies_create(t4_bench *bench, const void *bytes, size_t size, t4_copies *copies,
                           t4_error *error)
{
    enum {
        MOST = 1024
    };
    copies->device = bench->device;
    copies->stride = (size_t)t4_round_up((int64_t)size, 256);
    copies->count =
        t4_min(MOST, t4_ceil_div(6 * (int64_t)bench->l2_bytes, (int64_t)copies->stride));
    T4_TRY(t4_device_alloc(bench->device, copies->stride * (size_t)copies->count, &copies->first,
                           error));
    if (!bytes)
        return T4_OK;
    T4_TRY(t4_device_write(bench->device, copies->first, bytes, size, error));
    for (int64_t turn = 1; turn < copies->count; turn++)
        T4_TRY(
            T4_CU(cuMemcpyDtoDAsync, error, t4_copy_at(copies, turn), copies->first, size, NULL));
    return t4_device_wait(bench->device, NULL, error);
}

void t4_copies_free(t4_copies *copies)
{
    t4_device_free(copies->device, copies->first);
}

t4_status t4_bench_reserve_for(t4_bench *bench, const t4_op *op, const void *args, t4_error *error)
{
    size_t bytes;
    T4_TRY(t4_call_scratch(op, bench->device, args, &bytes, error));
    return t4_bench_reserve(bench, bytes, error);
}

t4_status t4_bench_run_op(t4_bench *bench, const void *context, int64_t turn, t4_error *error)
{
    (void)turn;
    const t4_op_job *job = context;
    return t4_call(job->op, bench->device, job->args, &bench->workspace, error);
}

t4_status t4_bench_run_plan(t4_bench *bench, const void *context, int64_t turn, t4_error *error)
{
    (void)turn;
    return t4_device_run(bench->device, context, &bench->workspace, error);
}

t4_status t4_bench_launch(t4_bench *bench, const t4_launch *launch, const void *params, size_t size,
                          t4_error *error)
{
    T4_SCOPED(t4_plan_free) t4_plan plan = {0};
    T4_TRY(t4_plan_launch(&plan, launch, params, size, error));
    return t4_bench_run_plan(bench, &plan, 0, error);
}

void t4_bench_report(t4_bench *bench, const t4_bench_result *result)
{
    bench->results++;
    if (bench->options->callback)
        bench->options->callback(bench->options->context, result);
}

void t4_bench_report_variant(t4_bench *bench, t4_bench_result result, const char *name,
                             const t4_variant *variant)
{
    result.variant = name;
    result.timing = variant->timing;
    if (!variant->call && !result.skipped)
        result.skipped = T4_NO_CUBLAS;
    t4_bench_report(bench, &result);
}

static bool asks_for_q4_0(const t4_bench_options *options)
{
    return options->format && strcmp(options->format, T4_Q4_0) == 0 &&
           (!options->op || strcmp(options->op, t4_op_matmul.name) == 0);
}

static bool is_chosen(const t4_bench_options *options, const t4_op *op)
{
    if (!options->op && options->activations && op != &t4_op_matmul)
        return false;
    if (asks_for_q4_0(options))
        return op == &t4_op_matmul;
    if (options->sustain_seconds > 0 && op != &t4_op_matmul)
        return false;
    return (!options->op || strcmp(options->op, op->name) == 0) &&
           (!options->format || t4_op_format(op, options->format) >= 0);
}

t4_status t4_bench_run(t4_device *device, const t4_bench_options *options, t4_error *error)
{
    T4_DEFAULT_ENVIRONMENT();
    T4_TRY(t4_op_check_choice(options->op, asks_for_q4_0(options) ? NULL : options->format, error));
    if (options->activations && options->op && strcmp(options->op, t4_op_matmul.name) != 0 &&
        strcmp(options->op, t4_op_matmul_int8.name) != 0)
        return T4_BAD_INPUT(error, "int8 activations are the matmul's, not %s's", options->op);
    if (options->activations && options->format)
        T4_TRY(t4_int8_check_format(options->format, error));
    t4_bench bench;
    T4_TRY(t4_bench_open(device, options, &bench, error));
    t4_status status = T4_OK;
    for (const t4_op *const *op = t4_ops; *op && status == T4_OK; op++)
        if (is_chosen(options, *op))
            status = t4_cases_of(*op)->bench(&bench, error);
    t4_bench_close(&bench);
    if (status == T4_OK && bench.results == 0)
        return T4_BAD_INPUT(error, "no benchmark matches those options");
    return status;
}
