#include "lib/matmul/call.h"

#include <inttypes.h>

#include "base/error.h"
#include "lib/matmul/dispatch.h"

t4_status t4_check_float_dtype(const char *what, t4_dtype dtype, t4_error *error)
{
    if ((unsigned)dtype > T4_F32)
        return T4_BAD_INPUT(error, "%s is %s; it must be f16, bf16 or f32", what,
                            t4_dtype_name(dtype));
    return T4_OK;
}

t4_status t4_matmul_check_options(const t4_matmul_options *options, t4_error *error)
{
    if (options->m < 0 || options->m > T4_MAX_DIMENSION)
        return T4_BAD_INPUT(error, "M is %" PRId64 "; it must be from 0 to %" PRId64, options->m,
                            T4_MAX_DIMENSION);
    if ((unsigned)options->path > T4_PATH_MMA)
        return T4_BAD_INPUT(error, "%d is not a path", (int)options->path);
    if (options->occupancy_percent < 0 || options->occupancy_percent > 100)
        return T4_BAD_INPUT(
            error, "the occupancy cap is %d%%; it must be from 1 to 100, or 0 for the default",
            options->occupancy_percent);
    T4_TRY(t4_check_float_dtype("x", options->x_dtype, error));
    return t4_check_float_dtype("the output", options->y_dtype, error);
}

t4_matmul_order t4_matmul_order_of(const t4_layer_shape *shape, const t4_matmul_options *options,
                                   const t4_target *target)
{
    t4_path path = t4_choose_path(target, shape->format, shape->n, options, NULL, 0);
    return t4_ref_matmul_order(path, options->batch_invariant, options->m, shape->n, shape->steps);
}

t4_matmul_grid t4_matmul_grid_of(const t4_layer_shape *shape, const t4_packing *packing,
                                 const t4_matmul_options *options, const t4_target *target)
{
    t4_matmul_order order = t4_matmul_order_of(shape, options, target);
    return t4_matmul_make_grid(packing, options, target,
                               t4_choose_tiling(options, order.path, order.ways), order.ways,
                               order.chain_steps);
}

t4_status t4_matmul_run_twin(const t4_weights *weights, const t4_layer_shape *shape,
                             const t4_matmul_options *options, const t4_target *target,
                             int64_t rows, const void *x, void *y, uint32_t *flags, t4_error *error)
{
    t4_ref_matmul_call call = {.weights = weights,
                               .order = t4_matmul_order_of(shape, options, target),
                               .arch = target->arch,
                               .m = rows,
                               .x_dtype = options->x_dtype,
                               .y_dtype = options->y_dtype,
                               .x = x,
                               .y = y};
    return t4_ref_matmul(&call, flags, error);
}

t4_cost t4_matmul_cost(const t4_packing *packing, const t4_matmul_options *options)
{
    double m = (double)options->m, n = packing->layout.n, k = packing->layout.k;
    double activations = m * k * (double)t4_dtype_size(options->x_dtype) +
                         m * n * (double)t4_dtype_size(options->y_dtype);
    return (t4_cost){.bytes = m ? (double)packing->bytes + activations : 0, .flops = 2 * m * n * k};
}

t4_cost t4_dequant_cost(const t4_packing *packing, t4_dtype dtype)
{
    double weights = (double)packing->layout.n * packing->layout.k;
    return (t4_cost){.bytes = (double)packing->bytes + weights * (double)t4_dtype_size(dtype),
                     .flops = weights};
}
