#include "harness/matmul/lone_cases.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "base/error.h"
#include "base/util.h"
#include "harness/matmul/cases.h"
#include "harness/matmul/generate.h"
#include "ref/dequant.h"
#include "ref/element.h"

enum {
    MOST_ROWS = 2000,
    MOST_LAYERS = 100
};

/* The dequantised weights as the operation sees them. */
typedef struct search {
    const float *weights;
    int64_t outputs, inputs, output_stride, input_stride;
} search;

/* The output of least or greatest magnitude, and the runner-up's magnitude. */
typedef struct extreme {
    int64_t output;
    float size, next;
} extreme;

static extreme find_extreme(const search *in, const float *x, bool greatest)
{
    extreme found = {0, greatest ? 0 : INFINITY, greatest ? 0 : INFINITY};
    for (int64_t output = 0; output < in->outputs; output++) {
        const float *weights = in->weights + output * in->output_stride;
        float sum = 0;
        for (int64_t i = 0; i < in->inputs; i++)
            sum += x[i] * weights[i * in->input_stride];
        float size = fabsf(sum);
        if (greatest ? size > found.size : size < found.size)
            found = (extreme){output, size, found.size};
        else
            found.next = greatest ? fmaxf(found.next, size) : fminf(found.next, size);
    }
    return found;
}

/* What takes the extreme alone out of range, or else 0. The margins outlast the roundings to f16.
 */
static float factor_for(extreme at, bool overflow)
{
    if (overflow)
        return at.size > 1.02f && at.next < 0.97f * at.size ? 1.01f * 0x1p16f / at.size : 0;
    float units = floorf(0.45f / at.size);
    return units <= 64 && units * at.next > 0.55f ? units * 0x1p-24f : 0;
}

static bool find_row(const search *in, t4_draws *draws, int place, bool overflow, float *x)
{
    for (int tries = 0; tries < MOST_ROWS; tries++) {
        for (int64_t i = 0; i < in->inputs; i++)
            x[i] = t4_draw_bits(draws, 1) ? 1 : -1;
        extreme at = find_extreme(in, x, overflow);
        float factor = at.output % 4 == place ? factor_for(at, overflow) : 0;
        if (factor == 0)
            continue;
        for (int64_t i = 0; i < in->inputs; i++)
            x[i] *= factor;
        return true;
    }
    return false;
}

/* Leaves *rows alone if this layer's weights are too small, or too uneven. */
static t4_status find_rows(t4_draws *draws, const t4_lone_aim *aim, t4_case *test,
                           const float **rows, t4_error *error)
{
    const t4_weights *weights = &((t4_layer_case *)test->state)->layer.weights;
    int64_t n = weights->n, k = weights->k;
    float *values = t4_case_alloc(test, (n * k + 2 * t4_max(n, k)) * sizeof *values);
    if (!values)
        return T4_NO_MEMORY(error, "a generated layer");
    T4_TRY(t4_ref_dequant(weights, T4_F32, values, &(uint32_t){0}, error));
    search in = aim->op == &t4_op_matmul_backward_input ? (search){values, k, n, 1, k}
                                                        : (search){values, n, k, k, 1};
    float *x = values + n * k;
    if (find_row(&in, draws, aim->place, true, x) &&
        find_row(&in, draws, aim->place, false, x + in.inputs))
        *rows = x;
    return T4_OK;
}

t4_lone_aim t4_aim_in_whole_pass(const t4_op *op, int64_t turn)
{
    int64_t place = turn / T4_DECODERS % T4_WHOLE_PASS_PLACES;
    return (t4_lone_aim){op,
                         {.m = T4_PREFILL_M, .x_dtype = T4_F16},
                         .row = place % 2 * T4_PASS_ROWS + place / 4,
                         .place = (int)(place % 4),
                         .unusual = turn % T4_DECODERS};
}

t4_status t4_generate_lone_case(const t4_case_request *request, const t4_lone_aim *aim,
                                t4_case *test, t4_error *error)
{
    t4_layer_case *state = test->state;
    state->args.options = aim->options;
    state->args.options.y_dtype = T4_F16;
    int64_t outputs = 32 - aim->ragged * t4_draw_range(request->draws, 1, 3),
            inputs = aim->split ? T4_SPLIT_INPUTS : 256;
    bool backward = aim->op == &t4_op_matmul_backward_input;
    t4_layer_recipe recipe = {(t4_format)request->format,
                              backward ? inputs : outputs,
                              backward ? outputs : inputs,
                              .unusual = aim->unusual,
                              .tame = true,
                              .whole_vec8s = true};
    const float *rows = NULL;
    for (int layers = 0; !rows; layers++) {
        if (layers == MOST_LAYERS)
            return T4_BAD_INPUT(error, "no drawn layer lets one output alone leave f16's range");
        T4_TRY(t4_generate_weights(&recipe, request->draws, test, &state->layer.weights, error));
        T4_TRY(find_rows(request->draws, aim, test, &rows, error));
    }
    state->layer.weights.bias = NULL;
    T4_TRY(t4_layer_case_add_buffers(test, aim->op, error));
    const t4_buffer *x = &test->buffers[T4_BUFFER_X];
    int64_t length = backward ? state->layer.weights.n : state->layer.weights.k;
    memset(x->data, 0, x->size);
    for (int64_t i = 0; i < 2 * length; i++)
        t4_ref_store(x->data, x->dtype, aim->row * length + i, rows[i]);
    t4_label(test, "m=%" PRId64 " x=%s lone-rows row=%" PRId64 " place=%d", aim->options.m,
             t4_dtype_name(aim->options.x_dtype), aim->row, aim->place);
    return T4_OK;
}
