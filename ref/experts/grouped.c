#include "ref/experts/grouped.h"

#include <stdlib.h>
#include <string.h>

#include "base/error.h"
#include "base/util.h"
#include "ref/arrays.h"
#include "ref/backward_input.h"
#include "ref/layers/silu.h"

bool t4_ref_grouped_is_decode(const t4_grouped_args *args, int count)
{
    return !args->transposed && !args->batch_invariant &&
           args->tokens * args->top_k <= 8 * (int64_t)count;
}

t4_matmul_order t4_ref_grouped_order(const t4_grouped_args *args, int count, int64_t n,
                                     int64_t steps)
{
    int64_t chosen = t4_max(1, t4_min(args->tokens * args->top_k, count));
    if (t4_ref_grouped_is_decode(args, count))
        return t4_ref_matmul_order(T4_PATH_MMA, false, 1, chosen * t4_round_up(n, 32), steps);
    return args->transposed ? (t4_matmul_order){T4_PATH_MMA, 2, 2 * t4_ceil_div(n, 256)}
                            : (t4_matmul_order){T4_PATH_MMA, 1, steps};
}

/* One call. Products are [choices][outputs], and `x` and `y` hold one expert's rows at a time. */
typedef struct grouped_call {
    const t4_grouped_args *args;
    const int64_t *choices;
    int64_t choice_count, inputs, outputs;
    char *products, *x, *y;
    uint32_t flags;
} grouped_call;

static t4_status multiply(grouped_call *call, int64_t expert, t4_ref_matmul_call product,
                          t4_error *error)
{
    const t4_grouped_args *args = call->args;
    const char *x = t4_host_pointer(args->x);
    int64_t x_bytes = call->inputs * (int64_t)t4_dtype_size(args->x_dtype),
            y_bytes = call->outputs * (int64_t)t4_dtype_size(args->y_dtype);
    for (int64_t i = 0; i < call->choice_count; i++)
        if (call->choices[i] == expert)
            memcpy(call->x + product.m++ * x_bytes,
                   x + (args->x_for_each_choice ? i : i / args->top_k) * x_bytes, (size_t)x_bytes);
    if (args->bias)
        product.bias = (const char *)t4_host_pointer(args->bias) +
                       (size_t)(expert * call->outputs) * t4_dtype_size(args->bias_dtype);
    T4_TRY(args->transposed ? t4_ref_backward_input(&product, &call->flags, error)
                            : t4_ref_matmul(&product, &call->flags, error));
    for (int64_t i = 0, m = 0; i < call->choice_count; i++)
        if (call->choices[i] == expert)
            memcpy(call->products + i * y_bytes, call->y + m++ * y_bytes, (size_t)y_bytes);
    return T4_OK;
}

static float product_at(const grouped_call *call, int64_t choice, int64_t output)
{
    return t4_ref_load(call->products, call->args->y_dtype, choice * call->outputs + output);
}

static float sum_of_choices(const grouped_call *call, int64_t token, int64_t n)
{
    const t4_grouped_args *args = call->args;
    float sum = 0;
    for (int64_t i = token * args->top_k; i < (token + 1) * args->top_k; i++)
        sum = fmaf(t4_ref_get(args->scores, args->scores_dtype, i, 1), product_at(call, i, n), sum);
    return sum;
}

static float gated(const grouped_call *call, int64_t choice, int64_t n)
{
    if (call->args->gate == T4_GATE_SILU) {
        float gate = product_at(call, choice, n);
        return gate * t4_ref_logistic(gate) * product_at(call, choice, call->outputs / 2 + n);
    }
    float gate = product_at(call, choice, 2 * n), up = product_at(call, choice, 2 * n + 1);
    float limit = call->args->limit;
    gate = gate > limit ? limit : gate;
    up = up > limit ? limit : up < -limit ? -limit : up;
    return gate * t4_ref_logistic(call->args->alpha * gate) * (up + 1);
}

static void finish(grouped_call *call)
{
    const t4_grouped_args *args = call->args;
    int64_t rows = args->adds_choices ? args->tokens : call->choice_count;
    int64_t width = args->gate ? call->outputs / 2 : call->outputs;
    for (int64_t m = 0; m < rows; m++)
        for (int64_t n = 0; n < width; n++)
            call->flags |= t4_ref_put(args->y, args->y_dtype, m * width + n,
                                      args->adds_choices ? sum_of_choices(call, m, n)
                                      : args->gate       ? gated(call, m, n)
                                                         : product_at(call, m, n));
}

t4_status t4_ref_grouped_matmul(const t4_weights *experts, int count, t4_matmul_order order,
                                t4_arch arch, const t4_grouped_args *args, t4_error *error)
{
    grouped_call call = {args, t4_host_pointer(args->choices), args->tokens * args->top_k,
                         args->transposed ? experts->n : experts->k,
                         .outputs = args->transposed ? experts->k : experts->n};
    if (call.choice_count == 0)
        return T4_OK;
    call.products =
        calloc((size_t)(call.choice_count * call.outputs), t4_dtype_size(args->y_dtype));
    call.y = calloc((size_t)(call.choice_count * call.outputs), t4_dtype_size(args->y_dtype));
    call.x = calloc((size_t)(call.choice_count * call.inputs), t4_dtype_size(args->x_dtype));
    t4_status status = call.products && call.x && call.y
                           ? T4_OK
                           : T4_NO_MEMORY(error, "the twin of grouped_matmul");
    for (int expert = 0; status == T4_OK && expert < count; expert++)
        status = multiply(&call, expert,
                          (t4_ref_matmul_call){.weights = &experts[expert],
                                               .order = order,
                                               .arch = arch,
                                               .x_dtype = args->x_dtype,
                                               .y_dtype = args->y_dtype,
                                               .x = call.x,
                                               .y = call.y,
                                               .bias_dtype = args->bias_dtype},
                          error);
    for (int64_t i = 0; i < call.choice_count; i++)
        call.flags |= call.choices[i] < 0 || call.choices[i] >= count ? T4_FLAG_BAD_CHOICE : 0;
    if (status == T4_OK)
        finish(&call);
    t4_ref_raise(args->flags, call.flags);
    free(call.products);
    free(call.x);
    free(call.y);
    return status;
}
