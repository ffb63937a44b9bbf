#include "cli/model/model.h"

#include <string.h>

t4_status cli_model_size(const char *option, const char *text, int64_t *size, t4_error *error)
{
    uint64_t number = (uint64_t)*size;
    if (text)
        T4_TRY(cli_parse_number(option, text, 1, UINT64_C(1) << 40, &number, error));
    *size = (int64_t)number;
    return T4_OK;
}

json_t *cli_model_real(double value)
{
    return isfinite(value) ? json_real(value) : json_null();
}

t4_status cli_model_print_json(json_t *object, t4_error *error)
{
    json_t *root = json_pack("{si ss}", "version", 1, "figures", "modelled");
    if (json_object_update_new(root, object) != 0) {
        json_decref(root);
        return T4_NO_MEMORY(error, "the answer");
    }
    json_dumpf(root, stdout, JSON_INDENT(1) | JSON_ENSURE_ASCII | JSON_REAL_PRECISION(15));
    putchar('\n');
    json_decref(root);
    return T4_OK;
}

int cli_model(int argc, char **argv)
{
    static const char *const names[] = {"vram",     "time",    "launch", "occupancy",
                                        "roofline", "predict", "check"};
    static int (*const commands[])(int, char **) = {
        cli_model_vram,     cli_model_time,    cli_model_launch, cli_model_occupancy,
        cli_model_roofline, cli_model_predict, cli_model_check};
    int count = cli_parse(
        &(cli_syntax){"t4 model vram|time|launch|occupancy|roofline|predict|check ...",
                      "Models, which need no GPU. Each takes --help.\n\n"
                      "  vram       will a model fit, for inference or fine-tuning?\n"
                      "  time       how long does an operation or a model's step take, and why?\n"
                      "  launch     what does a matmul's machine code cost a T4?\n"
                      "  occupancy  how many blocks does an SM hold?\n"
                      "  roofline   draw kernels under a card's roofs\n"
                      "  predict    predict the rows of a CSV file\n"
                      "  check      hold the models against published T4 runs, or a benchmark file",
                      .min_operands = 1, .max_operands = -1, .operands_end_options = true},
        argc, argv);
    t4_error error;
    int index;
    t4_status status = t4_parse_choice("model", argv[0], names, T4_COUNT(names), &index, &error);
    return status == T4_OK ? commands[index](count, argv) : cli_finish(status, &error);
}
