#include "harness/bench/built.h"

#include <math.h>

#include "base/error.h"
#include "base/util.h"
#include "lib/check.h"

/* Copies of a case, each with all of its buffers. */
typedef struct placed_case {
    t4_case test;
    size_t offsets[T4_CASE_BUFFERS];
    t4_copies copies;
} placed_case;

typedef struct job {
    const t4_op *op;
    const placed_case *placed;
} job;

static const void *args_of(const placed_case *placed, int64_t turn)
{
    t4_address buffers[T4_CASE_BUFFERS];
    for (int i = 0; i < T4_CASE_BUFFERS; i++)
        buffers[i] = t4_copy_at(&placed->copies, turn) + placed->offsets[i];
    return t4_case_bind(&placed->test, buffers);
}

static t4_status run_job(t4_bench *bench, const void *context, int64_t turn, t4_error *error)
{
    const job *work = context;
    return t4_call(work->op, bench->device, args_of(work->placed, turn), &bench->workspace, error);
}

static t4_status place(t4_bench *bench, placed_case *placed, t4_error *error)
{
    const t4_case *test = &placed->test;
    size_t size = 0;
    for (int i = 0; i < test->buffer_count; i++) {
        placed->offsets[i] = size;
        size += (size_t)t4_round_up((int64_t)test->buffers[i].size, 256);
    }
    T4_TRY(t4_copies_create(bench, NULL, size, &placed->copies, error));
    for (int64_t turn = 0; turn < placed->copies.count; turn++)
        for (int i = 0; i < test->buffer_count; i++)
            if (test->buffers[i].data)
                T4_TRY(t4_device_write(bench->device,
                                       t4_copy_at(&placed->copies, turn) + placed->offsets[i],
                                       test->buffers[i].data, test->buffers[i].size, error));
    return T4_OK;
}

static t4_status check_job(t4_bench *bench, const job *work, t4_case *test,
                           const t4_results *wanted, t4_error *error)
{
    t4_results got;
    T4_TRY(t4_case_run(work->op, test, bench->device, &got, error));
    T4_TRY(t4_results_compare(test, "ref", wanted, "cuda", &got, error));
    return t4_bench_reserve_for(bench, work->op, args_of(work->placed, 0), error);
}

/* Each array is read once if it is an input, and written once if it is an output. */
static t4_cost cost_of(const t4_case *test)
{
    t4_cost cost = {.flops = test->flops};
    for (int i = 0; i < test->buffer_count; i++)
        cost.bytes += (double)test->buffers[i].size * (test->buffers[i].role == T4_IN_OUT ? 2 : 1);
    return cost;
}

static bool mostly_reads(const t4_case *test, double bytes)
{
    double written = 0;
    for (int i = 0; i < test->buffer_count; i++)
        written += test->buffers[i].role == T4_INPUT ? 0 : (double)test->buffers[i].size;
    return written < bytes / 50;
}

enum {
    OURS,
    PEER,
    STREAM,
    DRIVER_COPY,
    VARIANTS
};

static t4_status time_case(t4_bench *bench, const t4_built_bench *cells, placed_case *placed,
                           t4_bench_result result, t4_error *error)
{
    t4_case *test = &placed->test;
    t4_results wanted;
    T4_TRY(t4_case_run_twin(cells->op, test, &bench->device->target, &wanted, error));
    T4_TRY(place(bench, placed, error));
    job jobs[] = {[OURS] = {cells->op, placed}, [PEER] = {cells->peer, placed}};
    t4_variant variants[VARIANTS] = {0};
    for (int i = OURS; i <= PEER && jobs[i].op; i++) {
        T4_TRY(check_job(bench, &jobs[i], test, &wanted, error));
        variants[i] =
            (t4_variant){.call = run_job, .context = &jobs[i], .turns = placed->copies.count};
    }
    t4_cost cost = cost_of(test);
    bool reads = mostly_reads(test, cost.bytes);
    T4_SCOPED(t4_copies_free) t4_copies from = {0}, to = {0};
    t4_stream_job stream = {&from, reads ? NULL : &to,
                            (size_t)t4_round_up((int64_t)cost.bytes / (reads ? 1 : 2), 16)};
    T4_TRY(t4_copies_create(bench, NULL, stream.bytes, &from, error));
    variants[STREAM] = (t4_variant){
        .call = reads ? t4_bench_read : t4_bench_copy, .context = &stream, .turns = from.count};
    if (!reads) {
        T4_TRY(t4_copies_create(bench, NULL, stream.bytes, &to, error));
        variants[DRIVER_COPY] = variants[STREAM];
        variants[DRIVER_COPY].call = t4_bench_driver_copy;
    }
    double mma_rate;
    T4_TRY(
        t4_bench_rate(bench, cells->is_int8 ? T4_RATE_MMA_S8 : T4_RATE_MMA_F16, &mma_rate, error));
    T4_TRY(t4_bench_time(bench, variants, VARIANTS, error));
    if (!reads && variants[DRIVER_COPY].timing.median_us < variants[STREAM].timing.median_us)
        variants[STREAM] = variants[DRIVER_COPY];
    result.bytes = cost.bytes;
    result.flops = cost.flops;
    result.floor_us = fmax(variants[STREAM].timing.median_us, 1e6 * cost.flops / mma_rate);
    const char *names[] = {"auto", cells->peer ? cells->peer->name : NULL, reads ? "read" : "copy"};
    for (int i = OURS; i <= STREAM; i++) {
        result.flops = i == STREAM ? 0 : cost.flops;
        if (variants[i].call)
            t4_bench_report_variant(bench, result, names[i], &variants[i]);
    }
    return T4_OK;
}

static t4_status time_shape(t4_bench *bench, const t4_built_bench *cells, int format,
                            t4_linear_shape shape, t4_error *error)
{
    const t4_op *op = cells->op;
    placed_case placed = {0};
    t4_builder builder = {&placed.test,
                          {.format = format, .target = &bench->device->target},
                          .usual = shape,
                          .usual_dtype = bench->options->op ? bench->options->x_dtype : T4_F16};
    t4_status status = t4_build(op, builder, error);
    if (status == T4_OK)
        status = time_case(bench, cells, &placed,
                           (t4_bench_result){op->name, op->formats ? op->formats[format] : "f16",
                                             shape.m, shape.n, .k = shape.k},
                           error);
    if (status != T4_OK)
        t4_error_prefix(error, "%s %s", op->name, placed.test.label);
    t4_copies_free(&placed.copies);
    t4_case_free(&placed.test);
    return status;
}

static int64_t chosen_size(int64_t asked, int64_t usual)
{
    return asked && usual ? asked : usual;
}

t4_status t4_bench_built(t4_bench *bench, const t4_built_bench *cells, t4_error *error)
{
    const t4_bench_options *options = bench->options;
    const t4_op *op = cells->op;
    const int64_t sizes[] = {options->m, options->n, options->k};
    for (size_t i = 0; i < T4_COUNT(sizes); i++)
        T4_TRY(t4_check_range("a size", sizes[i], 0, 1 << 18, error));
    for (int format = 0; format < t4_max(1, op->format_count); format++) {
        if (options->format ? !t4_bench_wants(bench, op->formats[format])
                            : cells->skipped_formats >> format & 1)
            continue;
        for (const t4_linear_shape *usual = cells->shapes; usual->k; usual++) {
            t4_linear_shape shape = {chosen_size(options->m, usual->m),
                                     chosen_size(options->n, usual->n),
                                     chosen_size(options->k, usual->k)};
            T4_TRY(time_shape(bench, cells, format, shape, error));
            if (options->m || options->n || options->k)
                break;
        }
    }
    return T4_OK;
}
