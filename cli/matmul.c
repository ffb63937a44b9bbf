#include <inttypes.h>
#include <stdio.h>

#include "base/error.h"
#include "base/util.h"
#include "cli/layer.h"

typedef struct matmul_job {
    cli_layer_job common;
    const char *path, *activations;
    const char *occupancy;
    bool explain;
    t4_matmul_options options;
    t4_array x;
} matmul_job;

static t4_status read_x(matmul_job *job, const char *path, t4_error *error)
{
    T4_TRY(t4_array_read(path, &job->x, error));
    if (job->x.dtype == T4_F64)
        return T4_BAD_INPUT(error, "%s holds float64; save it as float16, bfloat16 or float32",
                            path);
    job->options.m = job->x.rows;
    job->options.x_dtype = job->x.dtype;
    return T4_OK;
}

static t4_status multiply(matmul_job *job, char **operands, t4_error *error)
{
    cli_layer_job *common = &job->common;
    uint64_t occupancy = 0;
    if (job->path)
        T4_TRY(t4_matmul_path_parse(job->path, &job->options.path, error));
    if (job->activations)
        T4_TRY(t4_activations_parse(job->activations, &job->options.activations, error));
    T4_TRY(cli_parse_number("--occupancy", job->occupancy, 1, 100, &occupancy, error));
    job->options.occupancy_percent = (int)occupancy;
    T4_TRY(read_x(job, operands[2], error));
    T4_TRY(cli_layer_open(common, operands[0], operands[1], error));
    job->options.y_dtype = common->output.dtype;

    t4_layer_size size = t4_layer_describe(common->layer);
    if (job->x.columns != size.k)
        return T4_BAD_INPUT(error,
                            "%s has shape %" PRId64 " x %" PRId64 ", but %s takes K = %" PRId64
                            " inputs a row%s",
                            operands[2], job->x.rows, job->x.columns, operands[1], size.k,
                            job->x.rows == size.k ? "; is it transposed?" : "");
    t4_matmul_info info;
    T4_TRY(t4_matmul_describe(common->layer, &job->options, &info, error));
    if (job->explain)
        puts(info.explanation);
    T4_TRY(cli_layer_allocate_output(common, 2, job->x.rows, size.n, error));
    uint32_t flags;
    T4_TRY(t4_matmul_host(common->layer, &job->options, job->x.data, common->output.data, &flags,
                          error));
    return cli_layer_write_output(common, flags, error);
}

int cli_matmul(int argc, char **argv)
{
    matmul_job job = {0};
    const cli_option options[] = {
        {"--path", "auto|simt|mma", "f32 multiply-adds or tensor cores (default auto)",
         .value = &job.path},
        {"--activations", "exact|int8", "int8 rounds x to 8 bits, for quicker prefill",
         .value = &job.activations},
        {"--batch-invariant", NULL, "give a row the same bits in any batch",
         .flag = &job.options.batch_invariant},
        {"--explain", NULL, "say which path and kernel are taken, and why", .flag = &job.explain},
        {"--dispatch", "FILE.json", "auto's table, from `t4 bench --calibrate`",
         .value = &job.common.choice.dispatch},
        {"--occupancy", "PERCENT", "cap the resident threads; changes no bit",
         .value = &job.occupancy},
        {"--plain-grid", NULL, "a block for each tile; changes no bit",
         .flag = &job.options.plain_grid},
        CLI_LAYER_OPTIONS(job.common),
    };
    cli_parse(&(cli_syntax){.usage = "t4 matmul MODEL LAYER X.npy -o Y.npy [OPTION...]",
                            .description = "Computes Y[M,N] = X[M,K] W^T + bias for a quantised "
                                           "layer. X is f16, bf16 or f32;\n"
                                           "a vector counts as one row. MODEL is a Hugging Face "
                                           "folder, a .safetensors file or a\n"
                                           ".gguf file, and `t4 inspect MODEL` lists its layers. "
                                           "Without a GPU the back end is ref.",
                            .options = options,
                            .option_count = T4_COUNT(options),
                            .min_operands = 3,
                            .max_operands = 3},
              argc, argv);
    t4_error error;
    t4_status status = multiply(&job, argv, &error);
    t4_array_free(&job.x);
    cli_layer_close(&job.common);
    return cli_finish(status, &error);
}
