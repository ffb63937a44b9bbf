/* matmul_int8: the matmul with activations that are quantised to 8 bits. */
#include "lib/matmul/int8.h"

#include <inttypes.h>
#include <stdio.h>

#include "base/error.h"
#include "base/text.h"
#include "base/util.h"
#include "cuda/matmul/int8_plan.h"
#include "ref/formats.h"

static const char *const activations_names[] = {"exact", "int8"};
static const char *const format_names[] = {"u4", "s4", "s8"};

const char *t4_activations_name(t4_activations activations)
{
    return (size_t)activations < T4_COUNT(activations_names) ? activations_names[activations]
                                                             : "unknown";
}

t4_status t4_activations_parse(const char *name, t4_activations *activations, t4_error *error)
{
    int index;
    T4_TRY(t4_parse_choice("kind of activations", name, activations_names,
                           T4_COUNT(activations_names), &index, error));
    *activations = (t4_activations)index;
    return T4_OK;
}

t4_status t4_int8_check_format(const char *name, t4_error *error)
{
    if (t4_op_format(&t4_op_matmul_int8, name) < 0)
        return T4_BAD_INPUT(error, "int8 activations need u4, s4 or s8 weights, and these are %s",
                            name);
    return T4_OK;
}

/* Smaller groups would fill only part of each run, and so be slower than the exact path. */
t4_status t4_int8_check_weights(t4_format format, int64_t k, int64_t group_size, t4_error *error)
{
    T4_TRY(t4_int8_check_format(t4_format_name(format), error));
    if (group_size < t4_min(k, T4_RUN_COLUMNS))
        return T4_BAD_INPUT(error,
                            "int8 activations need groups of 128 weights or more, or one a row, "
                            "and these have groups of %" PRId64,
                            group_size);
    return T4_OK;
}

t4_status t4_int8_preload(t4_device *device, t4_format format, const t4_packing *packing,
                          t4_error *error)
{
    if (t4_int8_check_weights(format, packing->layout.k, packing->group_size, NULL) != T4_OK)
        return T4_OK;
    return t4_device_preload(device, T4_INT8_MODULE, error);
}

static t4_status check(const void *untyped, t4_error *error)
{
    const t4_matmul_args *args = untyped;
    const t4_layer *layer = args->layer;
    T4_TRY(t4_matmul_check(args, "x", error));
    if (args->options.path == T4_PATH_SIMT)
        return T4_BAD_INPUT(error, "int8 activations run on tensor cores, so not on the simt path");
    return t4_int8_check_weights(
        layer->info.format, layer->info.k,
        layer->packing.bytes ? layer->packing.group_size : layer->weights.group_size, error);
}

static t4_status twin(const void *args, const t4_target *target, t4_error *error)
{
    return t4_op_matmul.twin(args, target, error);
}

static t4_status plan(const void *untyped, const t4_planner *to, t4_error *error)
{
    const t4_matmul_args *args = untyped;
    t4_matmul_buffers buffers = t4_matmul_buffers_of(args);
    return t4_plan_matmul_int8(to, &args->layer->packing, t4_formats[args->layer->info.format].bits,
                               &args->options, &buffers, error);
}

const t4_op t4_op_matmul_int8 = {"matmul_int8", check,        twin,
                                 plan,          format_names, T4_COUNT(format_names)};

void t4_int8_describe(const t4_layer *layer, const t4_matmul_options *options, t4_matmul_info *info)
{
    info->path = T4_PATH_MMA;
    int length = snprintf(info->explanation, sizeof info->explanation,
                          "int8, as asked: x is quantised in runs of 128, which are summed in "
                          "order on every GPU.");
    if (t4_runs_twins(layer->device))
        return;
    t4_int8_grid grid =
        t4_int8_make_grid(t4_formats[layer->info.format].bits, layer->packing.layout.tiles, options,
                          layer->device->target.sms);
    snprintf(info->explanation + length, sizeof info->explanation - (size_t)length,
             " %s of %s runs %" PRId64 " block(s) of %d threads, on %d rows each.", grid.kernel,
             T4_INT8_MODULE, grid.tiles_m * grid.tiles_n, grid.threads, grid.block_m);
}
