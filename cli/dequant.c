#include "base/error.h"
#include "base/util.h"
#include "cli/layer.h"

static t4_status dequantise(cli_layer_job *job, const char *model, const char *name,
                            t4_error *error)
{
    T4_TRY(cli_layer_open(job, model, name, error));
    t4_layer_size size = t4_layer_describe(job->layer);
    T4_TRY(cli_layer_allocate_output(job, 2, size.n, size.k, error));
    uint32_t flags;
    T4_TRY(t4_dequant_host(job->layer, job->output.dtype, job->output.data, &flags, error));
    return cli_layer_write_output(job, flags, error);
}

int cli_dequant(int argc, char **argv)
{
    cli_layer_job job = {0};
    const cli_option options[] = {CLI_LAYER_OPTIONS(job)};
    cli_parse(
        &(cli_syntax){.usage = "t4 dequant MODEL LAYER -o FILE [OPTION...]",
                      .description =
                          "Writes a quantised layer's W as row-major [N,K], rounded once from its "
                          "f32 value.\n"
                          "`t4 inspect MODEL` lists the layers. Without a GPU the back end is ref.",
                      .options = options,
                      .option_count = T4_COUNT(options),
                      .min_operands = 2,
                      .max_operands = 2},
        argc, argv);
    t4_error error;
    t4_status status = dequantise(&job, argv[0], argv[1], &error);
    cli_layer_close(&job);
    return cli_finish(status, &error);
}
