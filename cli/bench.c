#include "t4twin/bench.h"

#include <inttypes.h>
#include <jansson.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/error.h"
#include "base/file.h"
#include "base/util.h"
#include "cli/device.h"
#include "t4twin/weights.h"

typedef struct bench_line {
    cli_device_choice device;
    const char *jsonl, *calibrate, *m, *n, *k, *x_dtype, *activations, *samples, *seconds;
    bool sustain;
    t4_bench_options options;
    t4_device_info info;
    FILE *records; /* in memory, so that the file appears whole */
    bool has_header;
} bench_line;

static void print_row(bench_line *line, const t4_bench_result *result)
{
    const t4_timing *timing = &result->timing;
    if (!line->has_header)
        printf(
            "measured on %s\n%-8s %-8s %5s %6s %6s  %-16s %10s %10s %10s %7s %8s %7s %5s %5s %9s\n",
            line->info.name, "op", "format", "m", "n", "k", "variant", "median_us", "p10_us",
            "p90_us", "GB/s", "TFLOP/s", "x floor", "MHz", "W", line->sustain ? "mJ/call" : "");
    line->has_header = true;
    printf("%-8s %-8s %5" PRId64 " %6" PRId64 " %6" PRId64 "  %-16s ", result->op, result->format,
           result->m, result->n, result->k, result->variant);
    if (result->skipped) {
        printf("skipped: %s\n", result->skipped);
        return;
    }
    printf("%10.2f %10.2f %10.2f %7.0f %8.2f ", timing->median_us, timing->p10_us, timing->p90_us,
           result->bytes / timing->median_us / 1e3, result->flops / timing->median_us / 1e6);
    if (result->floor_us)
        printf("%7.2f ", timing->median_us / result->floor_us);
    else
        printf("%7s ", "-");
    if (timing->sm_mhz)
        printf("%5.0f %5.0f", timing->sm_mhz, timing->watts);
    else
        printf("%5s %5s", "-", "-");
    if (line->sustain && timing->watts)
        printf(" %9.3f", timing->watts * timing->median_us / 1e3);
    putchar('\n');
    fflush(stdout);
}

static json_t *real_or_null(double value)
{
    return value ? json_real(value) : json_null();
}

static void record(const bench_line *line, const t4_bench_result *result)
{
    const t4_timing *timing = &result->timing;
    json_t *samples = json_array();
    for (int i = 0; i < timing->sample_count; i++)
        json_array_append_new(samples, json_real(timing->samples_us[i]));
    json_auto_t *object = json_pack(
        "{si ss ss sI sI sI ss sf sf sf so so sf sf so so so so ss si ss}", "version", 1, "op",
        result->op, "format", result->format, "m", (json_int_t)result->m, "n",
        (json_int_t)result->n, "k", (json_int_t)result->k, "variant", result->variant, "median_us",
        timing->median_us, "p10_us", timing->p10_us, "p90_us", timing->p90_us, "samples_us",
        samples, "floor_us", real_or_null(result->floor_us), "bytes", result->bytes, "flops",
        result->flops, "sm_mhz", real_or_null(timing->sm_mhz), "memory_mhz",
        real_or_null(timing->memory_mhz), "power_w", real_or_null(timing->watts), "joules",
        real_or_null(line->sustain ? timing->watts * timing->median_us / 1e6 : 0), "device",
        line->info.name, "sms", line->info.sms, "commit", t4_commit());
    if ((strcmp(result->op, "matmul") == 0 || line->x_dtype) && !line->calibrate)
        json_object_set_new(object, "x_dtype", json_string(t4_dtype_name(line->options.x_dtype)));
    json_dumpf(object, line->records, JSON_REAL_PRECISION(12));
    fputc('\n', line->records);
}

static void take_result(void *context, const t4_bench_result *result)
{
    print_row(context, result);
    if (!result->skipped)
        record(context, result);
}

static t4_status read_options(bench_line *line, t4_error *error)
{
    t4_bench_options *options = &line->options;
    uint64_t m = 0, n = 0, k = 0, samples = 0, seconds = 6;
    T4_TRY(cli_parse_number("--m", line->m, 1, T4_MAX_DIMENSION, &m, error));
    T4_TRY(cli_parse_number("--n", line->n, 1, T4_MAX_DIMENSION, &n, error));
    T4_TRY(cli_parse_number("--k", line->k, 1, T4_MAX_DIMENSION, &k, error));
    T4_TRY(cli_parse_number("--samples", line->samples, 1, T4_MAX_SAMPLES, &samples, error));
    T4_TRY(cli_parse_number("--seconds", line->seconds, 1, 3600, &seconds, error));
    if (line->seconds && !line->sustain)
        return T4_BAD_INPUT(error, "--seconds goes with --sustain");
    if (line->calibrate && (line->sustain || options->op || options->format || line->m || line->n ||
                            line->k || line->x_dtype || line->activations))
        return T4_BAD_INPUT(error,
                            "--calibrate chooses its own cells, so it takes no option that does");
    options->m = (int64_t)m;
    options->n = (int64_t)n;
    options->k = (int64_t)k;
    options->samples = (int)samples;
    options->sustain_seconds = line->sustain ? (double)seconds : 0;
    options->callback = take_result;
    options->context = line;
    if (line->activations)
        T4_TRY(t4_activations_parse(line->activations, &options->activations, error));
    return line->x_dtype ? t4_dtype_parse(line->x_dtype, &options->x_dtype, error) : T4_OK;
}

static t4_status run_and_record(t4_device *device, bench_line *line, t4_error *error)
{
    char *text = NULL;
    size_t size = 0;
    line->info = t4_device_describe(device);
    line->records = open_memstream(&text, &size);
    if (!line->records)
        return T4_NO_MEMORY(error, "the results");
    t4_status status = line->calibrate
                           ? t4_bench_calibrate(device, &line->options, line->calibrate, error)
                           : t4_bench_run(device, &line->options, error);
    fclose(line->records);
    if (status == T4_OK && line->jsonl)
        status = t4_write_file(line->jsonl, text, size, error);
    free(text);
    return status;
}

int cli_bench(int argc, char **argv)
{
    bench_line line = {.device.on = "cuda"};
    const cli_option options[] = {
        {"--op", "NAME", "only this operation", .value = &line.options.op},
        {"--format", "NAME", "only this weight format or scheme", .value = &line.options.format},
        {"--m", "M", "only this batch size", .value = &line.m},
        {"--n", "N", "only this number of outputs", .value = &line.n},
        {"--k", "K", "only this number of inputs", .value = &line.k},
        {"--x-dtype", "f16|bf16|f32", "the activations' type (default f16)",
         .value = &line.x_dtype},
        {"--activations", "exact|int8", "int8: only the matmul's INT8 path, beside auto",
         .value = &line.activations},
        {"--samples", "N", "for each variant (default 11; 3 for slow ones)",
         .value = &line.samples},
        {"--jsonl", "FILE", "also write one JSON line for each result", .value = &line.jsonl,
         .is_output = true},
        {"--sustain", NULL, "run each launch policy for seconds: clock, watts, joules",
         .flag = &line.sustain},
        {"--seconds", "S", "how long each of those runs (default 6)", .value = &line.seconds},
        {"--calibrate", "FILE.json", "write auto's dispatch table for this card",
         .value = &line.calibrate, .is_output = true},
        {"--dispatch", "FILE.json", "use such a table", .value = &line.device.dispatch},
        {"--on", "cuda", "the back end; only a GPU can be timed", .value = &line.device.on},
        {"--gpu", "N", "which GPU (default 0)", .value = &line.device.gpu},
    };
    cli_parse(&(cli_syntax){.usage = "t4 bench [--op NAME] [--jsonl FILE] [OPTION...]",
                            .description = "Checks each variant's bits, then times it on the GPU "
                                           "beside its peers and the card's\n"
                                           "floor, with the weights out of cache.",
                            .options = options,
                            .option_count = T4_COUNT(options)},
              argc, argv);
    t4_error error;
    t4_device *device = NULL;
    t4_status status = read_options(&line, &error);
    if (status == T4_OK)
        status = cli_open_device(&line.device, T4_BACKEND_CUDA, &device, &error);
    if (status == T4_OK)
        status = run_and_record(device, &line, &error);
    t4_device_close(device);
    return cli_finish(status, &error);
}
