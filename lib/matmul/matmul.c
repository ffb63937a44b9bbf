/* The matmul, and dequantisation. */
#include "lib/matmul/matmul.h"

#include <inttypes.h>
#include <stdio.h>

#include "base/environment.h"
#include "base/error.h"
#include "base/util.h"
#include "lib/matmul/dispatch.h"
#include "lib/matmul/int8.h"
#include "lib/weights.h"
#include "ref/dequant.h"
#include "ref/matmul_int8.h"

t4_status t4_matmul_check_options(const t4_matmul_options *options, t4_error *error)
{
    T4_TRY(t4_check_range("M", options->m, 0, T4_MAX_DIMENSION, error));
    if ((unsigned)options->path > T4_PATH_MMA)
        return T4_BAD_INPUT(error, "%d is not a path", (int)options->path);
    if ((unsigned)options->activations > T4_ACTIVATIONS_INT8)
        return T4_BAD_INPUT(error, "%d is not a kind of activations", (int)options->activations);
    if (options->occupancy_percent < 0 || options->occupancy_percent > 100)
        return T4_BAD_INPUT(
            error, "the occupancy cap is %d%%; it must be from 1 to 100, or 0 for the default",
            options->occupancy_percent);
    T4_TRY(t4_check_optional("the bias", options->bias, T4_ARRAY_ALIGNMENT, error));
    T4_TRY(t4_check_float_dtype("the bias", options->bias_dtype, error));
    T4_TRY(t4_check_float_dtype("x", options->x_dtype, error));
    return t4_check_float_dtype("the output", options->y_dtype, error);
}

static t4_matmul_order order_of(const t4_layer_shape *shape, const t4_matmul_options *options,
                                const t4_target *target)
{
    t4_path path = t4_choose_path(target, shape->format, shape->n, options, NULL, 0);
    return t4_ref_matmul_order(path, options->batch_invariant, options->m, shape->n, shape->steps);
}

t4_matmul_grid t4_matmul_grid_of(const t4_layer_shape *shape, const t4_packing *packing,
                                 const t4_matmul_options *options, const t4_target *target)
{
    t4_matmul_order order = order_of(shape, options, target);
    return t4_forward_grid(&(t4_grid_request){&packing->layout, options, target, order.path,
                                              order.k_slices, order.chain_steps,
                                              .scales_sums = packing->scales_sums, shape->wish});
}

static t4_status check_output(const t4_matmul_args *args, t4_error *error)
{
    T4_TRY(t4_check_address("the output", args->y, T4_ARRAY_ALIGNMENT, error));
    return t4_check_optional("the flags word", args->flags, T4_WORD_ALIGNMENT, error);
}

t4_status t4_matmul_check(const t4_matmul_args *args, const char *x_name, t4_error *error)
{
    T4_TRY(t4_check_float_dtype(x_name, args->options.x_dtype, error));
    T4_TRY(t4_matmul_check_options(&args->options, error));
    if (args->options.m == 0)
        return T4_OK;
    T4_TRY(t4_check_address(x_name, args->x, T4_ARRAY_ALIGNMENT, error));
    return check_output(args, error);
}

static t4_status check(const void *args, t4_error *error)
{
    return t4_matmul_check(args, "x", error);
}

t4_status t4_matmul_twin_rows(const t4_matmul_args *args, int64_t rows, const t4_target *target,
                              t4_error *error)
{
    const t4_matmul_options *options = &args->options;
    t4_ref_matmul_call call = {.weights = &args->layer->weights,
                               .order = order_of(&args->layer->shape, options, target),
                               .arch = target->arch,
                               .m = rows,
                               .x_dtype = options->x_dtype,
                               .y_dtype = options->y_dtype,
                               .x = t4_host_pointer(args->x),
                               .y = t4_host_pointer(args->y),
                               .bias = t4_host_pointer(options->bias),
                               .bias_dtype = options->bias_dtype};
    return (options->activations == T4_ACTIVATIONS_INT8 ? t4_ref_matmul_int8 : t4_ref_matmul)(
        &call, t4_host_flags(args->flags, &(uint32_t){0}), error);
}

static t4_status twin(const void *untyped, const t4_target *target, t4_error *error)
{
    const t4_matmul_args *args = untyped;
    return t4_matmul_twin_rows(args, args->options.m, target, error);
}

static t4_status plan(const void *untyped, const t4_planner *to, t4_error *error)
{
    const t4_matmul_args *args = untyped;
    const t4_layer *layer = args->layer;
    t4_matmul_grid grid =
        t4_matmul_grid_of(&layer->shape, &layer->packing, &args->options, to->target);
    t4_matmul_buffers buffers = t4_matmul_buffers_of(args);
    return t4_plan_matmul(&layer->packing, &args->options, &grid, &buffers, to->workspace, to->plan,
                          error);
}

const t4_op t4_op_matmul = {"matmul", check, twin, plan, t4_format_names, T4_FORMAT_COUNT};

t4_status t4_matmul(const t4_layer *layer, const t4_matmul_options *options, t4_address x,
                    t4_address y, t4_address flags, const t4_workspace *workspace, t4_error *error)
{
    t4_matmul_args args = {layer, *options, x, y, flags};
    return t4_call(t4_matmul_op(options), layer->device, &args, workspace, error);
}

t4_status t4_matmul_scratch(const t4_layer *layer, const t4_matmul_options *options, size_t *bytes,
                            t4_error *error)
{
    t4_matmul_args args = {layer, *options, T4_ANYWHERE, T4_ANYWHERE, 0};
    return t4_call_scratch(t4_matmul_op(options), layer->device, &args, bytes, error);
}

t4_status t4_matmul_describe(const t4_layer *layer, const t4_matmul_options *options,
                             t4_matmul_info *info, t4_error *error)
{
    T4_DEFAULT_ENVIRONMENT();
    T4_TRY(t4_matmul_scratch(layer, options, &info->scratch_bytes, error));
    if (options->activations == T4_ACTIVATIONS_INT8) {
        t4_int8_describe(layer, options, info);
        return T4_OK;
    }
    const t4_target *target = &layer->device->target;
    char why[256];
    info->path =
        t4_choose_path(target, layer->info.format, layer->info.n, options, why, sizeof why);
    t4_matmul_order order = order_of(&layer->shape, options, target);
    int length = snprintf(info->explanation, sizeof info->explanation,
                          "%s K is summed in %" PRId64 " split(s) of %d slice(s).", why,
                          t4_ceil_div(layer->shape.steps, order.k_slices * order.chain_steps),
                          order.k_slices);
    if (t4_runs_twins(layer->device))
        return T4_OK;
    t4_matmul_grid grid = t4_matmul_grid_of(&layer->shape, &layer->packing, options, target);
    snprintf(info->explanation + length, sizeof info->explanation - (size_t)length,
             " %s of %s runs %" PRId64 " item(s) on %" PRId64
             " block(s) of %d threads, which fill %.0f%% of the SMs.",
             grid.tiling->kernel, layer->packing.module, grid.items, grid.blocks, grid.threads,
             100 * t4_matmul_fill(&grid));
    return T4_OK;
}

static t4_status dequant_check(const void *untyped, t4_error *error)
{
    const t4_matmul_args *args = untyped;
    T4_TRY(t4_check_float_dtype("the output", args->options.y_dtype, error));
    int64_t most = t4_min(T4_MAX_DIMENSION, (INT64_C(1) << 36) / args->layer->info.k);
    T4_TRY(t4_check_range("the count of rows", args->options.m, 0, most, error));
    if (args->options.m)
        T4_TRY(t4_check_address("the rows", args->x, sizeof(int64_t), error));
    return check_output(args, error);
}

static t4_status dequant_twin(const void *untyped, const t4_target *target, t4_error *error)
{
    (void)target;
    const t4_matmul_args *args = untyped;
    return t4_ref_dequant_rows(&args->layer->weights, t4_host_pointer(args->x), args->options.m,
                               args->options.y_dtype, t4_host_pointer(args->y),
                               t4_host_flags(args->flags, &(uint32_t){0}), error);
}

static t4_status dequant_plan(const void *untyped, const t4_planner *to, t4_error *error)
{
    const t4_matmul_args *args = untyped;
    t4_matmul_buffers buffers = t4_matmul_buffers_of(args);
    return t4_plan_dequant(&args->layer->packing, args->options.y_dtype, args->options.m,
                           to->target, &buffers, to->plan, error);
}

const t4_op t4_op_dequant = {"dequant",    dequant_check,   dequant_twin,
                             dequant_plan, t4_format_names, T4_FORMAT_COUNT};

t4_status t4_dequant(const t4_layer *layer, t4_dtype dtype, t4_address out, t4_address flags,
                     const t4_workspace *workspace, t4_error *error)
{
    t4_matmul_args args = {layer, {.y_dtype = dtype}, .y = out, flags};
    return t4_call(&t4_op_dequant, layer->device, &args, workspace, error);
}

t4_status t4_dequant_rows(const t4_layer *layer, t4_address rows, int64_t count, t4_dtype dtype,
                          t4_address out, t4_address flags, const t4_workspace *workspace,
                          t4_error *error)
{
    t4_matmul_args args = {layer, {.m = count, .y_dtype = dtype}, rows, out, flags};
    return count ? t4_call(&t4_op_dequant, layer->device, &args, workspace, error) : T4_OK;
}
