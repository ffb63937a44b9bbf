#include "cli/model/model.h"
#include "t4twin/bench.h"

typedef struct request {
    const char *format, *activations, *m, *n, *k;
    bool batch_invariant, json;
} request;

static t4_status run(const request *r, t4_error *error)
{
    t4_layer_size size = {.n = 14336, .k = 4096};
    t4_matmul_options options = {.m = 1, .batch_invariant = r->batch_invariant};
    t4_replayed launch;
    T4_TRY(t4_format_parse(r->format, &size.format, error));
    if (r->activations)
        T4_TRY(t4_activations_parse(r->activations, &options.activations, error));
    T4_TRY(cli_model_size("--m", r->m, &options.m, error));
    T4_TRY(cli_model_size("--n", r->n, &size.n, error));
    T4_TRY(cli_model_size("--k", r->k, &size.k, error));
    T4_TRY(t4_replay_matmul(&size, &options, &launch, error));
    if (r->json)
        return cli_model_print_json(json_pack("{ss sf sf ss sf sf sf sf}", "kernel", launch.kernel,
                                              "fill", launch.fill, "cycles", launch.cycles, "limit",
                                              launch.limit, "streaming_mhz", launch.streaming_mhz,
                                              "sustained_us", launch.sustained_us, "sustained_mhz",
                                              launch.sustained_mhz, "joules", launch.joules),
                                    error);
    printf("%s, modelled for a T4\n"
           "  SMs filled           %.0f%%\n"
           "  cycles               %.0f, limited by %s\n"
           "  clock for 270 GB/s   %.0f MHz\n"
           "  sustained            %.1f us at %.0f MHz, %.3f mJ\n",
           launch.kernel, 100 * launch.fill, launch.cycles, launch.limit, launch.streaming_mhz,
           launch.sustained_us, launch.sustained_mhz, 1e3 * launch.joules);
    return T4_OK;
}

int cli_model_launch(int argc, char **argv)
{
    request r = {.format = "u4"};
    const cli_option options[] = {
        {"--format", "NAME", "of the weights (default u4)", .value = &r.format},
        {"--m", "M", "rows of x, in f16 (default 1)", .value = &r.m},
        {"--n", "N", "outputs (default 14336)", .value = &r.n},
        {"--k", "K", "inputs (default 4096)", .value = &r.k},
        {"--batch-invariant", NULL, "as for t4 matmul", .flag = &r.batch_invariant},
        {"--activations", "exact|int8", "likewise", .value = &r.activations},
        CLI_JSON_OPTION(&r.json)};
    cli_parse(&(cli_syntax){"t4 model launch [OPTION...]",
                            "Replays the machine code of a whole matmul launch on a modelled T4.\n"
                            "Every block is emulated, so the time that this takes grows with MNK.",
                            options, .option_count = T4_COUNT(options)},
              argc, argv);
    t4_error error;
    return cli_finish(run(&r, &error), &error);
}
