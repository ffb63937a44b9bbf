/* grouped_matmul. */
#include "ref/experts/grouped.h"

#include <math.h>

#include "base/error.h"
#include "base/util.h"
#include "lib/experts/experts.h"
#include "lib/weights.h"

static t4_status check_options(const t4_grouped_args *args, int64_t n, t4_error *error)
{
    if ((unsigned)args->gate > T4_GATE_CLAMPED)
        return T4_BAD_INPUT(error, "%d is not a gate", (int)args->gate);
    if (args->gate && (args->adds_choices || args->transposed))
        return T4_BAD_INPUT(error, "a gate goes with neither adds_choices nor transposed");
    if (args->gate && n % 2)
        return T4_BAD_INPUT(error, "a gate needs an even N, half gate and half up");
    if (args->gate == T4_GATE_CLAMPED && !(isfinite(args->alpha) && args->limit > 0))
        return T4_BAD_INPUT(error, "the clamped gate needs a finite alpha and a limit above 0");
    if (args->bias && args->transposed)
        return T4_BAD_INPUT(error, "a transposed product has no bias");
    if (args->scores && !args->adds_choices)
        return T4_BAD_INPUT(error, "scores are the factors of a sum, and need adds_choices");
    return T4_OK;
}

static t4_status check(const void *untyped, t4_error *error)
{
    const t4_grouped_call *call = untyped;
    const t4_grouped_args *args = &call->args;
    T4_TRY(t4_check_range("top_k", args->top_k, 1, T4_MAX_EXPERTS, error));
    /* The kernels count a call's vec8s in 32 bits. */
    const t4_packed *w = &call->experts->stack.first.layout;
    int64_t most = t4_min(T4_MAX_CHOICES, (INT64_C(1) << 33) / t4_max(w->n, w->k));
    T4_TRY(t4_check_range("the count of tokens", args->tokens, 0, most / args->top_k, error));
    T4_TRY(t4_check_float_dtype("x", args->x_dtype, error));
    T4_TRY(t4_check_float_dtype("the output", args->y_dtype, error));
    T4_TRY(t4_check_float_dtype("the bias", args->bias_dtype, error));
    T4_TRY(t4_check_float_dtype("the scores", args->scores_dtype, error));
    T4_TRY(check_options(args, w->n, error));
    t4_need need = t4_array_unless(args->tokens == 0);
    return t4_check_arrays((t4_named_array[]){{"x", args->x, need},
                                              {"the choices", args->choices, need},
                                              {"the output", args->y, need},
                                              {"the bias", args->bias, T4_OPTIONAL_ARRAY},
                                              {"the scores", args->scores, T4_OPTIONAL_ARRAY},
                                              {"the flags word", args->flags, T4_OPTIONAL_WORD},
                                              {0}},
                           error);
}

static t4_matmul_order order_of(const t4_grouped_call *call)
{
    const t4_stack *stack = &call->experts->stack;
    return t4_ref_grouped_order(&call->args, stack->count, stack->first.layout.n,
                                stack->first.layout.steps);
}

static t4_status twin(const void *untyped, const t4_target *target, t4_error *error)
{
    const t4_grouped_call *call = untyped;
    return t4_ref_grouped_matmul(call->experts->weights, call->experts->stack.count, order_of(call),
                                 target->arch, &call->args, error);
}

static t4_status plan(const void *untyped, const t4_planner *to, t4_error *error)
{
    const t4_grouped_call *call = untyped;
    const t4_stack *stack = &call->experts->stack;
    t4_matmul_order order = order_of(call);
    bool is_decode = t4_ref_grouped_is_decode(&call->args, stack->count);
    return t4_plan_grouped(to, stack, &call->args,
                           (t4_grouped_order){is_decode, order.k_slices, order.chain_steps}, error);
}

const t4_op t4_op_grouped_matmul = {"grouped_matmul", check,          twin, plan,
                                    t4_format_names,  T4_FORMAT_COUNT};

t4_status t4_grouped_matmul(const t4_experts *experts, const t4_grouped_args *args,
                            const t4_workspace *workspace, t4_error *error)
{
    return t4_call(&t4_op_grouped_matmul, experts->device, &(t4_grouped_call){experts, *args},
                   workspace, error);
}

t4_status t4_grouped_matmul_scratch(const t4_experts *experts, const t4_grouped_args *args,
                                    size_t *bytes, t4_error *error)
{
    t4_grouped_call anywhere = {experts, *args};
    anywhere.args.x = anywhere.args.choices = anywhere.args.y = T4_ANYWHERE;
    return t4_call_scratch(&t4_op_grouped_matmul, experts->device, &anywhere, bytes, error);
}
