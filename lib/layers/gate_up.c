/* norm_gate_up, and the pairs of layers that it takes. */
#include <stdlib.h>

#include "base/environment.h"
#include "base/error.h"
#include "base/util.h"
#include "cuda/layers/plan.h"
#include "lib/check.h"
#include "lib/layers/layers.h"
#include "lib/matmul/matmul.h"
#include "ref/layers/norm_gate_up.h"

static const char *const format_names[] = {"u4", "s4", "u3", "s3", "nf4", "fp4"};

t4_status t4_gate_up_check(const t4_gate_up *pair, t4_error *error)
{
    const t4_layer *gate = pair->gate, *up = pair->up;
    const char *format = t4_format_name(gate->info.format);
    if (gate->info.format == up->info.format && t4_op_format(&t4_op_norm_gate_up, format) < 0)
        return T4_BAD_INPUT(error, "norm_gate_up takes u4, s4, u3, s3, nf4 or fp4, not %s", format);
    if (gate->info.n != up->info.n || gate->info.k != up->info.k)
        return T4_BAD_INPUT(error, "gate and up have different shapes");
    return t4_check_alike((const t4_layer *[]){gate, up}, (const char *[]){"gate", "up"}, 2, error);
}

t4_status t4_gate_up_create(const t4_layer *gate, const t4_layer *up, t4_gate_up **pair,
                            t4_error *error)
{
    T4_DEFAULT_ENVIRONMENT();
    *pair = NULL;
    T4_TRY(t4_gate_up_check(&(t4_gate_up){gate, up}, error));
    T4_TRY(t4_device_preload(gate->device, T4_GATE_UP_MODULE, error));
    *pair = malloc(sizeof **pair);
    if (!*pair)
        return T4_NO_MEMORY(error, "a pair of layers");
    **pair = (t4_gate_up){gate, up};
    return T4_OK;
}

void t4_gate_up_destroy(t4_gate_up *pair)
{
    free(pair);
}

t4_rmsnorm_args t4_gate_up_norm(const t4_gate_up_args *args)
{
    const t4_norm_gate_up_args *call = &args->call;
    return (t4_rmsnorm_args){call->m,
                             args->pair.gate->info.k,
                             call->epsilon,
                             call->x_dtype,
                             call->weight_dtype,
                             call->y_dtype,
                             call->x,
                             call->weight,
                             call->residual,
                             call->residual_out,
                             call->y,
                             .flags = call->flags};
}

static t4_status check(const void *untyped, t4_error *error)
{
    const t4_gate_up_args *args = untyped;
    const t4_norm_gate_up_args *call = &args->call;
    t4_rmsnorm_args norm = t4_gate_up_norm(args);
    T4_TRY(t4_check_range("m", call->m, 0, T4_NORM_GATE_UP_MAX_M, error));
    T4_TRY(t4_op_rmsnorm.check(&norm, error));
    T4_TRY(t4_check_optional("gate_bias", call->gate_bias, T4_ARRAY_ALIGNMENT, error));
    T4_TRY(t4_check_optional("up_bias", call->up_bias, T4_ARRAY_ALIGNMENT, error));
    T4_TRY(t4_check_float_dtype("bias_dtype", call->bias_dtype, error));
    if (call->residual_out &&
        (call->residual_out == call->residual || call->residual_out == call->x))
        return T4_BAD_INPUT(
            error,
            "residual_out must be an array of its own: every block reads x and the residual");
    return T4_OK;
}

static t4_matmul_order order_of(const t4_gate_up *pair)
{
    return t4_ref_gate_up_order(pair->gate->shape.n, pair->gate->shape.steps);
}

static t4_status twin(const void *untyped, const t4_target *target, t4_error *error)
{
    const t4_gate_up_args *args = untyped;
    return t4_ref_norm_gate_up(&args->pair.gate->weights, &args->pair.up->weights,
                               order_of(&args->pair), target->arch, &args->call, error);
}

static t4_status plan(const void *untyped, const t4_planner *to, t4_error *error)
{
    const t4_gate_up_args *args = untyped;
    const t4_layer *gate = args->pair.gate, *up = args->pair.up;
    t4_packed_pair packed = {{&gate->packing, &up->packing}, {gate->memory, up->memory}};
    t4_matmul_order order = order_of(&args->pair);
    return t4_plan_norm_gate_up(&packed, order.k_slices, order.chain_steps, &args->call, to->target,
                                to->plan, error);
}

const t4_op t4_op_norm_gate_up = {"norm_gate_up", check,        twin,
                                  plan,           format_names, T4_COUNT(format_names)};

t4_status t4_norm_gate_up(const t4_gate_up *pair, const t4_norm_gate_up_args *args, void *stream,
                          t4_error *error)
{
    return t4_call(&t4_op_norm_gate_up, pair->gate->device, &(t4_gate_up_args){*pair, *args},
                   &(t4_workspace){.stream = stream}, error);
}
