/* dX = dY W. */
#include "base/error.h"
#include "base/util.h"
#include "lib/matmul/matmul.h"
#include "lib/weights.h"
#include "ref/backward_input.h"

static t4_status check(const void *args, t4_error *error)
{
    return t4_matmul_check(args, "dY", error);
}

static t4_matmul_order order_of(const t4_matmul_args *args)
{
    const t4_layer_shape *shape = &args->layer->shape;
    return t4_ref_backward_input_order(args->options.m, shape->n, shape->steps);
}

t4_status t4_backward_twin_rows(const t4_matmul_args *args, int64_t rows, const t4_target *target,
                                t4_error *error)
{
    t4_ref_matmul_call call = {.weights = &args->layer->weights,
                               .order = order_of(args),
                               .arch = target->arch,
                               .m = rows,
                               .x_dtype = args->options.x_dtype,
                               .y_dtype = args->options.y_dtype,
                               .x = t4_host_pointer(args->x),
                               .y = t4_host_pointer(args->y)};
    return t4_ref_backward_input(&call, t4_host_flags(args->flags, &(uint32_t){0}), error);
}

static t4_status twin(const void *untyped, const t4_target *target, t4_error *error)
{
    const t4_matmul_args *args = untyped;
    return t4_backward_twin_rows(args, args->options.m, target, error);
}

t4_matmul_grid t4_backward_grid_of(const t4_layer_shape *shape, const t4_packed *turned,
                                   const t4_matmul_options *options, const t4_target *target)
{
    t4_matmul_order order = t4_ref_backward_input_order(
        options->m, T4_STEP_COLUMNS * (int64_t)turned->steps, t4_ceil_div(turned->tiles, 2));
    return t4_choose_grid(&(t4_grid_request){turned, options, target, order.path, order.k_slices,
                                             order.chain_steps, true, .wish = shape->wish});
}

static t4_status plan(const void *untyped, const t4_planner *to, t4_error *error)
{
    const t4_matmul_args *args = untyped;
    t4_packing turned = t4_transposed_shape(&args->layer->packing);
    t4_matmul_grid grid =
        t4_backward_grid_of(&args->layer->shape, &turned.layout, &args->options, to->target);
    t4_matmul_buffers buffers = t4_matmul_buffers_of(args);
    return t4_plan_backward_input(&args->layer->packing, &args->options, &grid, &buffers,
                                  to->workspace, to->plan, error);
}

const t4_op t4_op_matmul_backward_input = {"matmul_backward_input", check,          twin, plan,
                                           t4_format_names,         T4_FORMAT_COUNT};

static t4_matmul_options as_matmul(const t4_backward_input_options *options)
{
    return (t4_matmul_options){
        .m = options->m, .x_dtype = options->dy_dtype, .y_dtype = options->dx_dtype};
}

t4_status t4_matmul_backward_input_scratch(const t4_layer *layer,
                                           const t4_backward_input_options *options, size_t *bytes,
                                           t4_error *error)
{
    t4_matmul_args args = {layer, as_matmul(options), T4_ANYWHERE, T4_ANYWHERE, 0};
    return t4_call_scratch(&t4_op_matmul_backward_input, layer->device, &args, bytes, error);
}

t4_status t4_matmul_backward_input(const t4_layer *layer, const t4_backward_input_options *options,
                                   t4_address dy, t4_address dx, t4_address flags,
                                   const t4_workspace *workspace, t4_error *error)
{
    t4_matmul_args args = {layer, as_matmul(options), dy, dx, flags};
    return t4_call(&t4_op_matmul_backward_input, layer->device, &args, workspace, error);
}
