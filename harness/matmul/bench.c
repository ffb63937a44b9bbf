/* The benchmarks of the matmul and of dequantisation. */
#include <math.h>
#include <stdlib.h>

#include "base/error.h"
#include "base/util.h"
#include "harness/matmul/bench_layer.h"
#include "harness/matmul/layer_case.h"
#include "lib/matmul/pack.h"
#include "ref/dequant.h"

static const int64_t layers[][2] = {{14336, 4096}, {4096, 14336}, {28672, 8192}, {4096, 4096}};
static const int64_t batches[] = {1, 16, 64, 2048};

typedef struct cell {
    t4_bench *bench;
    t4_bench_layer layer;
    t4_copies dense; /* W in f16: cuBLAS's operand, and where dequant writes */
} cell;

static t4_status run_dequant(t4_bench *bench, const void *context, int64_t turn, t4_error *error)
{
    const cell *at = context;
    return t4_bench_layer_call(bench, &t4_op_dequant, &at->layer, turn,
                               (t4_matmul_args){.y = t4_copy_at(&at->dense, turn)}, error);
}

typedef struct dense_job {
    const cell *at;
    int64_t m;
} dense_job;

static t4_status run_cublas(t4_bench *bench, const void *context, int64_t turn, t4_error *error)
{
    const dense_job *job = context;
    const t4_bench_layer *layer = &job->at->layer;
    const t4_weights *w = &layer->own.weights;
    t4_address dense = t4_copy_at(&job->at->dense, turn);
    t4_cublas_gemm gemm = {T4_F16, job->m, w->n, w->k, layer->x, dense, layer->y, true};
    return t4_cublas_multiply(&bench->cublas, &gemm, error);
}

/* Each sample is the slower of that read and 2MNK at the issue rate. */
static void raise_to_floor(t4_timing *read, double arithmetic_us)
{
    for (int i = 0; i < read->sample_count; i++)
        read->samples_us[i] = fmax(read->samples_us[i], arithmetic_us);
    read->p10_us = fmax(read->p10_us, arithmetic_us);
    read->median_us = fmax(read->median_us, arithmetic_us);
    read->p90_us = fmax(read->p90_us, arithmetic_us);
}

static bool takes_int8(const t4_weights *weights)
{
    return t4_int8_check_weights(weights->format, weights->k, weights->group_size, NULL) == T4_OK;
}

static t4_status time_paths(const cell *at, int64_t m, t4_error *error)
{
    enum {
        PATHS = T4_PATH_MMA + 1,
        INVARIANT = PATHS,
        INT8,
        JOBS,
        CUBLAS = JOBS,
        FLOOR,
        VARIANTS
    };
    t4_bench *bench = at->bench;
    const t4_bench_layer *layer = &at->layer;
    t4_dtype x_dtype = bench->options->x_dtype;
    t4_matmul_job jobs[JOBS];
    t4_variant variants[VARIANTS] = {0};
    for (int i = 0; i < JOBS; i++) {
        if (i == INT8 ? !takes_int8(&layer->own.weights) : i && bench->options->activations)
            continue;
        jobs[i] = (t4_matmul_job){
            layer,
            {.m = m,
             .x_dtype = x_dtype,
             .path = i < PATHS ? (t4_path)i : T4_PATH_AUTO,
             .batch_invariant = i == INVARIANT,
             .activations = i == INT8 ? T4_ACTIVATIONS_INT8 : T4_ACTIVATIONS_EXACT}};
        T4_TRY(t4_matmul_variant(bench, &jobs[i], &variants[i], error));
    }
    dense_job dense = {at, m};
    if (x_dtype == T4_F16 && t4_cublas_open(&bench->cublas, bench->workspace.stream))
        variants[CUBLAS] =
            (t4_variant){.call = run_cublas, .context = &dense, .turns = at->dense.count};
    t4_stream_job read = {&layer->packed, NULL, layer->own.packing.bytes};
    variants[FLOOR] =
        (t4_variant){.call = t4_bench_read, .context = &read, .turns = layer->packed.count};
    double mma_rate, int8_rate;
    T4_TRY(t4_bench_rate(bench, T4_RATE_MMA_S8, &int8_rate, error));
    T4_TRY(t4_bench_rate(bench, T4_RATE_MMA_F16, &mma_rate, error));
    T4_TRY(t4_bench_time(bench, variants, VARIANTS, error));

    t4_bench_result result = t4_bench_layer_result(layer, &t4_op_matmul, &jobs[0].options);
    t4_bench_result int8 = result;
    int8.floor_us = fmax(variants[FLOOR].timing.median_us, 1e6 * result.flops / int8_rate);
    raise_to_floor(&variants[FLOOR].timing, 1e6 * result.flops / mma_rate);
    result.floor_us = variants[FLOOR].timing.median_us;
    t4_bench_report_variant(bench, result, "floor", &variants[FLOOR]);
    for (int i = 0; i < INT8 && variants[i].call; i++)
        t4_bench_report_variant(
            bench, result, i == INVARIANT ? "batch_invariant" : t4_matmul_path_name((t4_path)i),
            &variants[i]);
    if (variants[INT8].call)
        t4_bench_report_variant(bench, int8, "int8", &variants[INT8]);
    result.bytes += 2.0 * (double)(result.n * result.k) - (double)layer->own.packing.bytes;
    result.skipped = x_dtype == T4_F16 ? NULL : "x is not f16";
    t4_bench_report_variant(bench, result, "cublas", &variants[CUBLAS]);
    return T4_OK;
}

static t4_status sustain_policies(const cell *at, int64_t m, t4_error *error)
{
    static const struct {
        const char *name;
        int occupancy_percent;
        bool plain_grid;
        t4_activations activations;
    } policies[] = {
        {"auto", .occupancy_percent = 0},    {"cap_25", .occupancy_percent = 25},
        {"cap_50", .occupancy_percent = 50}, {"cap_100", .occupancy_percent = 100},
        {"plain_grid", .plain_grid = true},  {"int8", .activations = T4_ACTIVATIONS_INT8}};
    for (size_t i = 0; i < T4_COUNT(policies); i++) {
        if (i && policies[i].activations != at->bench->options->activations)
            continue;
        t4_matmul_job job = {&at->layer,
                             {.m = m,
                              .x_dtype = at->bench->options->x_dtype,
                              .occupancy_percent = policies[i].occupancy_percent,
                              .plain_grid = policies[i].plain_grid,
                              .activations = policies[i].activations}};
        t4_variant variant;
        T4_TRY(t4_matmul_variant(at->bench, &job, &variant, error));
        T4_TRY(t4_bench_sustain(at->bench, &variant, error));
        t4_bench_report_variant(at->bench,
                                t4_bench_layer_result(&at->layer, &t4_op_matmul, &job.options),
                                policies[i].name, &variant);
    }
    return T4_OK;
}

static t4_status time_matmul(cell *at, t4_error *error)
{
    const t4_bench_options *options = at->bench->options;
    bool sustained = options->sustain_seconds > 0;
    T4_TRY(t4_bench_layer_set_x(at->bench, &at->layer, options->x_dtype, error));
    for (int64_t turn = 0; turn < at->dense.count; turn++)
        T4_TRY(run_dequant(at->bench, at, turn, error));
    size_t count = options->m ? 1 : T4_COUNT(batches);
    /* A sustained run takes only decode and prefill. */
    for (size_t i = 0; i < count; i += sustained ? T4_COUNT(batches) - 1 : 1)
        T4_TRY((sustained ? sustain_policies : time_paths)(at, options->m ? options->m : batches[i],
                                                           error));
    return T4_OK;
}

static t4_status check_dequant(const cell *at, t4_error *error)
{
    const t4_weights *weights = &at->layer.own.weights;
    uint16_t *wanted = malloc((size_t)(weights->n * weights->k) * sizeof *wanted);
    if (!wanted)
        return T4_NO_MEMORY(error, "a benchmark's check");
    t4_status status = t4_ref_dequant(weights, T4_F16, wanted, &(uint32_t){0}, error);
    if (status == T4_OK)
        status = run_dequant(at->bench, at, 0, error);
    if (status == T4_OK)
        status = t4_bench_compare(at->bench, "w", wanted, at->dense.first, weights->n * weights->k,
                                  error);
    free(wanted);
    return status;
}

/* The floor is the faster of two device copies that move as many bytes. */
static t4_status time_dequant(cell *at, t4_error *error)
{
    T4_TRY(check_dequant(at, error));
    double weights = (double)(at->layer.own.info.n * at->layer.own.info.k);
    t4_bench_result result =
        t4_bench_layer_result(&at->layer, &t4_op_dequant, &(t4_matmul_options){0});
    result.bytes += 2 * weights;
    result.flops = weights;
    T4_SCOPED(t4_copies_free) t4_copies source = {0};
    t4_stream_job copy = {&source, &at->dense,
                          (size_t)fmin(result.bytes / 2, (double)at->dense.stride)};
    T4_TRY(t4_copies_create(at->bench, NULL, copy.bytes, &source, error));
    T4_TRY(t4_device_fill(at->bench->device, source.first, 0x5a,
                          source.stride * (size_t)source.count, error));
    t4_variant variants[] = {
        {.call = t4_bench_copy, .context = &copy, .turns = source.count},
        {.call = t4_bench_driver_copy, .context = &copy, .turns = source.count},
        {.call = run_dequant, .context = at, .turns = at->layer.packed.count}};
    T4_TRY(t4_bench_time(at->bench, variants, T4_COUNT(variants), error));
    const t4_variant *floor =
        &variants[variants[1].timing.median_us < variants[0].timing.median_us];
    result.floor_us = floor->timing.median_us;
    t4_bench_report_variant(at->bench, result, "floor", floor);
    t4_bench_report_variant(at->bench, result, "auto", &variants[2]);
    return T4_OK;
}

static t4_status time_layer(t4_bench *bench, t4_layer_recipe recipe, bool is_matmul,
                            t4_error *error)
{
    int64_t rows = bench->options->m ? bench->options->m : batches[T4_COUNT(batches) - 1];
    cell at = {.bench = bench};
    t4_status status = t4_bench_layer_create(bench, recipe, is_matmul ? rows : 0, &at.layer, error);
    if (status == T4_OK)
        status = t4_copies_create(bench, NULL,
                                  (size_t)(recipe.n * at.layer.own.weights.k) * sizeof(uint16_t),
                                  &at.dense, error);
    if (status == T4_OK)
        status = is_matmul ? time_matmul(&at, error) : time_dequant(&at, error);
    t4_copies_free(&at.dense);
    t4_bench_layer_destroy(&at.layer);
    return status;
}

static t4_status time_format(t4_bench *bench, t4_layer_recipe recipe, bool is_matmul,
                             t4_error *error)
{
    const t4_bench_options *options = bench->options;
    t4_format format = recipe.format;
    /* All but the commonest formats, and dequant, take the first layer alone unless asked for. */
    bool is_common = format == T4_FORMAT_U4 || format == T4_FORMAT_FP8 || format == T4_FORMAT_NF4 ||
                     format == T4_FORMAT_U3 || format == T4_FORMAT_Q4_K || recipe.group_size;
    bool all = !options->n && !options->k && options->sustain_seconds <= 0 &&
               (options->format || (is_common && is_matmul));
    for (size_t i = 0; i < (all ? T4_COUNT(layers) : 1); i++) {
        recipe.n = options->n ? options->n : layers[i][0];
        recipe.k = options->k ? options->k : layers[i][1];
        T4_TRY(time_layer(bench, recipe, is_matmul, error));
    }
    return T4_OK;
}

static t4_status time_layers(t4_bench *bench, bool is_matmul, t4_error *error)
{
    const t4_bench_options *options = bench->options;
    bool only_u4 = options->sustain_seconds > 0 && !options->format;
    for (t4_format format = 0; (int)format < T4_FORMAT_COUNT; format++) {
        if (!t4_bench_wants(bench, t4_format_name(format)) || (only_u4 && format != T4_FORMAT_U4) ||
            (options->activations && t4_op_format(&t4_op_matmul_int8, t4_format_name(format)) < 0))
            continue;
        T4_TRY(time_format(bench, (t4_layer_recipe){.format = format}, is_matmul, error));
    }
    if (!is_matmul || !t4_bench_wants(bench, T4_Q4_0) || only_u4 || options->activations)
        return T4_OK;
    return time_format(bench, (t4_layer_recipe){T4_FORMAT_S4, .group_size = T4_Q4_0_GROUP}, true,
                       error);
}

t4_status t4_bench_matmul(t4_bench *bench, t4_error *error)
{
    T4_TRY(t4_matmul_check_options(
        &(t4_matmul_options){.m = bench->options->m, .x_dtype = bench->options->x_dtype}, error));
    return time_layers(bench, true, error);
}

t4_status t4_bench_dequant(t4_bench *bench, t4_error *error)
{
    return time_layers(bench, false, error);
}
