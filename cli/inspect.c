/* `t4 inspect`: a checkpoint's layers, as a table or as JSON. */
#include <inttypes.h>
#include <jansson.h>
#include <stdio.h>
#include <string.h>

#include "base/error.h"
#include "base/text.h"
#include "base/util.h"
#include "cli/cli.h"
#include "cli/layer.h"

enum {
    JSON_VERSION = 1,
    MAX_NAME_WIDTH = 72,
    SHOWN_REFUSALS = 5,
    KINDS = T4_LAYER_REFUSED + 1
};

static const char *const kind_names[KINDS] = {"quantized", "plain", "refused"};

typedef struct layer {
    t4_layer_info info;
    char name[4096]; /* safe to print */
    t4_error refusal;
} layer;

static void describe(const t4_checkpoint *checkpoint, size_t index, layer *out)
{
    /* Only an index out of range fails. */
    t4_checkpoint_describe(checkpoint, index, &out->info, &out->refusal);
    t4_escape(out->name, sizeof out->name, out->info.name);
}

static void print_row(const layer *row, int name_width)
{
    const t4_layer_info *info = &row->info;
    char shape[48] = "-", group[24] = "-", bits[24] = "-", experts[32] = "", notes[80];
    bool quantized = info->kind == T4_LAYER_QUANTIZED;
    if (info->n || info->kind == T4_LAYER_PLAIN)
        snprintf(shape, sizeof shape, "%" PRId64 " x %" PRId64, info->n, info->k);
    if (quantized)
        snprintf(group, sizeof group, "%" PRId64, info->group_size);
    if (info->n && info->bytes)
        snprintf(bits, sizeof bits, "%.2f",
                 8.0 * (double)info->bytes / (double)(info->n * info->k));
    if (info->experts)
        snprintf(experts, sizeof experts, "  %" PRId64 " experts", info->experts);
    snprintf(notes, sizeof notes, "%s%s%s%s%s", experts, info->act_order ? "  act-order" : "",
             info->nested ? "  nested" : "", info->has_bias ? "  bias" : "",
             info->kind == T4_LAYER_REFUSED ? "  refused" : "");
    printf("%-*s  %-14s  %-6s  %16s  %6s  %12" PRId64 "  %6s%s\n", name_width, row->name,
           info->storage, quantized ? t4_format_name(info->format) : "-", shape, group, info->bytes,
           bits, notes);
}

static void print_table(const t4_checkpoint *checkpoint)
{
    size_t count = t4_checkpoint_layer_count(checkpoint), layers[KINDS] = {0};
    int64_t bytes[KINDS] = {0}, width = (int64_t)strlen("layer");
    layer row;
    for (size_t i = 0; i < count; i++) {
        describe(checkpoint, i, &row);
        width = t4_max(width, t4_min((int64_t)strlen(row.name), MAX_NAME_WIDTH));
    }
    printf("%-*s  %-14s  %-6s  %16s  %6s  %12s  %6s\n", (int)width, "layer", "storage", "format",
           "N x K", "group", "bytes", "bits");
    for (size_t i = 0; i < count; i++) {
        describe(checkpoint, i, &row);
        print_row(&row, (int)width);
        layers[row.info.kind]++;
        bytes[row.info.kind] += row.info.bytes;
    }
    putchar('\n');
    for (int kind = 0; kind < KINDS; kind++)
        if (layers[kind] || kind == T4_LAYER_QUANTIZED)
            printf("%-9s %6zu layer%s %14" PRId64 " bytes  %10.1f MiB\n", kind_names[kind],
                   layers[kind], layers[kind] == 1 ? " " : "s", bytes[kind],
                   (double)bytes[kind] / (1 << 20));
}

/* JSON can hold any name but one that is not UTF-8, which GGUF does not rule out. */
static json_t *layer_json(const layer *row)
{
    const t4_layer_info *info = &row->info;
    json_t *name = json_string(info->name);
    json_auto_t *object =
        json_pack("{so ss ss sI sI sI sb}", "name", name ? name : json_string(row->name), "kind",
                  kind_names[info->kind], "storage", info->storage, "n", (json_int_t)info->n, "k",
                  (json_int_t)info->k, "bytes", (json_int_t)info->bytes, "bias", info->has_bias);
    json_t *more =
        info->kind == T4_LAYER_QUANTIZED
            ? json_pack("{ss sI sb sb sI}", "format", t4_format_name(info->format), "group_size",
                        (json_int_t)info->group_size, "act_order", info->act_order, "nested",
                        info->nested, "experts", (json_int_t)info->experts)
        : info->kind == T4_LAYER_REFUSED ? json_pack("{ss}", "reason", row->refusal.message)
                                         : json_object();
    return json_object_update_new(object, more) == 0 ? json_incref(object) : NULL;
}

static t4_status print_json(const t4_checkpoint *checkpoint, t4_error *error)
{
    json_t *layers = json_array();
    json_int_t bytes = 0;
    bool complete = true;
    for (size_t i = 0; i < t4_checkpoint_layer_count(checkpoint); i++) {
        layer row;
        describe(checkpoint, i, &row);
        complete &= json_array_append_new(layers, layer_json(&row)) == 0;
        bytes += row.info.bytes;
    }
    json_auto_t *root =
        json_pack("{si sI so}", "version", JSON_VERSION, "bytes", bytes, "layers", layers);
    if (!complete || !root)
        return T4_NO_MEMORY(error, "the list of layers");
    json_dumpf(root, stdout, JSON_INDENT(1) | JSON_ENSURE_ASCII);
    putchar('\n');
    return T4_OK;
}

/* A GGUF file mixes types, so one that we lack says nothing against the file. */
static bool is_fault(const t4_layer_info *info)
{
    return info->kind == T4_LAYER_REFUSED && info->n == 0;
}

static t4_status report_refusals(const t4_checkpoint *checkpoint, t4_error *error)
{
    size_t refused = 0, faults = 0;
    fflush(stdout);
    for (size_t i = 0; i < t4_checkpoint_layer_count(checkpoint); i++) {
        layer row;
        describe(checkpoint, i, &row);
        faults += is_fault(&row.info);
        if (row.info.kind == T4_LAYER_REFUSED && refused++ < SHOWN_REFUSALS)
            cli_warn("%s", row.refusal.message);
    }
    if (refused > SHOWN_REFUSALS)
        cli_warn("%zu more layers are refused; --json gives every reason",
                 refused - SHOWN_REFUSALS);
    if (faults)
        return T4_BAD_INPUT(error, "%zu layer%s cannot be read", faults, faults == 1 ? "" : "s");
    return T4_OK;
}

int cli_inspect(int argc, char **argv)
{
    bool json = false;
    const cli_option options[] = {
        {"--json", .help = "print JSON instead of a table", .flag = &json}};
    cli_parse(&(cli_syntax){"t4 inspect MODEL [--json]",
                            "Lists a checkpoint's layers with their formats, shapes and bytes.\n"
                            "MODEL is a Hugging Face folder, a .safetensors file or a .gguf file.\n"
                            "A layer that cannot be read is marked, and the reason is given.",
                            options, T4_COUNT(options), .min_operands = 1, .max_operands = 1},
              argc, argv);
    t4_error error;
    t4_checkpoint *checkpoint;
    t4_status status = cli_open_checkpoint(argv[0], &checkpoint, &error);
    if (status == T4_OK && json)
        status = print_json(checkpoint, &error);
    else if (status == T4_OK)
        print_table(checkpoint);
    if (status == T4_OK)
        status = report_refusals(checkpoint, &error);
    t4_checkpoint_close(checkpoint);
    return cli_finish(status, &error);
}
