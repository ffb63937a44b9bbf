/* Finding, on the card at hand, up to which M the SIMT path is the faster. */
#include <stdio.h>

#include "base/environment.h"
#include "base/error.h"
#include "harness/matmul/bench_layer.h"
#include "lib/matmul/dispatch.h"

enum {
    K = 4096
};

/* Times one M on both paths, and gives SIMT's time over MMA's. */
static t4_status compare_paths(t4_bench *bench, const t4_bench_layer *layer, t4_dtype dtype,
                               int64_t m, double *ratio, t4_error *error)
{
    t4_matmul_job jobs[2];
    t4_variant variants[2];
    for (int i = 0; i < 2; i++) {
        jobs[i] = (t4_matmul_job){
            layer, {.m = m, .x_dtype = dtype, .path = i ? T4_PATH_MMA : T4_PATH_SIMT}};
        T4_TRY(t4_matmul_variant(bench, &jobs[i], &variants[i], error));
    }
    T4_TRY(t4_bench_time(bench, variants, 2, error));
    for (int i = 0; i < 2; i++) {
        char name[32];
        snprintf(name, sizeof name, "%s_%s_x", t4_matmul_path_name(jobs[i].options.path),
                 t4_dtype_name(dtype));
        t4_bench_report_variant(bench,
                                t4_bench_layer_result(layer, &t4_op_matmul, &jobs[i].options), name,
                                &variants[i]);
    }
    *ratio = variants[0].timing.median_us / variants[1].timing.median_us;
    return T4_OK;
}

/* A class of waves is judged at both its ends: SIMT keeps an M if its worse end is no worse than
 * MMA's worse end would be. */
static t4_status find_limit(t4_bench *bench, t4_bench_layer ends[2], t4_dtype dtype, uint8_t *limit,
                            t4_error *error)
{
    for (int end = 0; end < 2; end++)
        T4_TRY(t4_bench_layer_set_x(bench, &ends[end], dtype, error));
    for (*limit = 0; *limit < T4_MAX_SIMT_M; ++*limit) {
        double ratios[2];
        for (int end = 0; end < 2; end++)
            T4_TRY(compare_paths(bench, &ends[end], dtype, *limit + 1, &ratios[end], error));
        if (ratios[0] * ratios[1] >= 1)
            break;
    }
    return T4_OK;
}

static t4_status calibrate_class(t4_bench *bench, int weights, int waves, t4_dispatch *table,
                                 t4_error *error)
{
    t4_format format = weights == T4_WEIGHTS_SCALED ? T4_FORMAT_U4 : T4_FORMAT_NF4;
    int64_t most = (int64_t)bench->device->info.sms << waves;
    const int64_t tiles[2] = {most / 2 + 1, most};
    t4_bench_layer ends[2] = {0};
    t4_status status = T4_OK;
    for (int end = 0; end < 2 && status == T4_OK; end++)
        status = t4_bench_layer_create(bench,
                                       (t4_layer_recipe){format, T4_TILE_ROWS * tiles[end], .k = K},
                                       T4_MAX_SIMT_M, &ends[end], error);
    for (int dtype = 0; dtype < T4_X_DTYPES && status == T4_OK; dtype++)
        status = find_limit(bench, ends, (t4_dtype)dtype, &table->simt_up_to[weights][dtype][waves],
                            error);
    for (int end = 0; end < 2; end++)
        t4_bench_layer_destroy(&ends[end]);
    return status;
}

t4_status t4_bench_calibrate(t4_device *device, const t4_bench_options *options, const char *path,
                             t4_error *error)
{
    T4_DEFAULT_ENVIRONMENT();
    t4_bench bench;
    T4_TRY(t4_bench_open(device, options, &bench, error));
    t4_dispatch table;
    t4_status status = T4_OK;
    for (int i = 0; i < T4_WEIGHT_CLASSES * T4_WAVE_CLASSES && status == T4_OK; i++)
        status = calibrate_class(&bench, i / T4_WAVE_CLASSES, i % T4_WAVE_CLASSES, &table, error);
    t4_bench_close(&bench);
    return status == T4_OK ? t4_dispatch_write(path, &table, device->info.name, error) : status;
}
