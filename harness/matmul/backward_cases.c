/* The generated cases of matmul_backward_input. */
#include <inttypes.h>
#include <string.h>

#include "base/error.h"
#include "base/util.h"
#include "harness/matmul/cases.h"
#include "harness/matmul/extremes.h"
#include "harness/matmul/generate.h"
#include "harness/matmul/layer_case.h"
#include "ref/element.h"

enum {
    FREE_ROUNDS = 6,
    HANDED_OVER_TURN = 12,
    RAGGED_ROUND = 24
};

/* The batches that reach each kernel, and one of several bands of row tiles. */
static const struct regime {
    const char *kernel;
    int64_t low, high, tall;
} regimes[T4_BACKWARD_REGIMES] = {{"backward_batch_64", 1, 64, 530},
                                  {"backward_prefill", 129, 256, 1160}};

static t4_values draw_freely(const t4_case_request *request, t4_layer_recipe *recipe)
{
    t4_draws *draws = request->draws;
    int64_t stretch = request->size == T4_CASES_FULL ? 2 : 1;
    bool is_long = t4_draw_one_in(draws, 4) && request->size == T4_CASES_FULL;
    recipe->n = t4_draw_size(draws, stretch * 200, 32) + (is_long ? T4_SPLIT_INPUTS : 0);
    recipe->k = t4_draw_size(draws, is_long ? 70 : stretch * 300, 64);
    recipe->many_nans = t4_draw_one_in(draws, 8);
    return (t4_values)t4_max(0, t4_draw_range(draws, -2, T4_VALUES_KINDS - 1));
}

/* Ordinary values in whole tiles, so that no wrong term can hide. The turn counts through the
 * kernels' endings: the output's type, reordered columns, and a split sum. */
static void take_aim(int64_t turn, const struct regime *regime, t4_draws *draws, t4_case *test,
                     t4_layer_recipe *recipe)
{
    t4_layer_case *state = test->state;
    bool split = turn / 6 == 1, tall = turn >= 16;
    recipe->tame = true;
    recipe->scattered = turn / 3 % 2;
    recipe->whole_vec8s = !recipe->scattered && turn < 12;
    recipe->n =
        split ? T4_SPLIT_INPUTS + t4_draw_range(draws, 0, 4096) : t4_draw_range(draws, 250, 400);
    recipe->k = split ? 64 : recipe->whole_vec8s ? 256 : t4_draw_range(draws, 253, 320);
    state->args.options.m = tall ? regime->tall : regime->high;
    state->args.options.x_dtype =
        split || tall || turn % 3 == 0 ? T4_F16 : (t4_dtype)((turn + turn / 3) % 3);
    state->args.options.y_dtype = (t4_dtype)(turn % 3);
    test->sms = tall ? 1 : test->sms;
    if (turn == HANDED_OVER_TURN) {
        /* One item more than there are blocks. */
        recipe->k = t4_max(recipe->k, 257);
        test->sms = regime->high > 64 ? 3 : 2;
        state->layer.shape.wish = (t4_grid_wish){regime->kernel, .hands_over = true};
    }
}

/* The turn counts through the output's type and a split sum, with a K that ends in mid-quad. */
static void aim_ragged(int64_t turn, const struct regime *regime, t4_draws *draws, t4_case *test,
                       t4_layer_recipe *recipe)
{
    t4_layer_case *state = test->state;
    recipe->tame = recipe->whole_vec8s = true;
    recipe->n = turn / 3 ? T4_SPLIT_INPUTS : 128;
    recipe->k = 64 - t4_draw_range(draws, 1, 3);
    state->args.options.m = regime->high;
    state->args.options.y_dtype = (t4_dtype)(turn % 3);
}

/* On weights of 2^-24, every output is zero or the least that does not underflow f16. */
static void aim_at_brink(const t4_buffer *dy, int64_t m, int64_t n)
{
    for (int64_t row = 0; row < m; row += 2) {
        t4_ref_store(dy->data, dy->dtype, row * n, 0x1p-1f);
        t4_ref_store(dy->data, dy->dtype, row * n + 1, 0x1p-24f);
    }
}

/* On weights of 2^-24, even rows tie down to a zero of either sign, and odd ones up to 2^-148. */
static void aim_to_vanish(t4_draws *draws, const t4_buffer *dy, int64_t m, int64_t n)
{
    for (int64_t row = 0; row < m; row++)
        t4_ref_store(dy->data, dy->dtype, row * n,
                     (row % 2 ? 0x3p-126f : 0x1p-126f) * (t4_draw_bits(draws, 1) ? 1.0f : -1.0f));
}

/* Layers whose weights are all alike, so that dY chooses the outputs. The turn counts through the
 * endings: dY's type, a ragged K, and a split sum. */
static t4_status generate_level(const t4_case_request *request, int64_t round, t4_case *test,
                                t4_error *error)
{
    t4_layer_case *state = test->state;
    int64_t turn = (round - T4_BACKWARD_BRINK_ROUND) % 8,
            m = regimes[request->index % T4_BACKWARD_REGIMES].high;
    bool vanishes = round >= T4_BACKWARD_VANISHING_ROUND;
    t4_dtype dtype = turn % 2 ? T4_F32 : vanishes ? T4_BF16 : T4_F16;
    state->args.options =
        (t4_matmul_options){.m = m, .x_dtype = dtype, .y_dtype = vanishes ? T4_F32 : T4_F16};
    t4_layer_recipe recipe = {(t4_format)request->format,
                              turn / 4 ? T4_SPLIT_INPUTS : 64,
                              32 - turn / 2 % 2,
                              .unusual = request->index / T4_BACKWARD_REGIMES % T4_DECODERS,
                              .tame = true,
                              .whole_vec8s = true};
    T4_TRY(t4_generate_weights(&recipe, request->draws, test, &state->layer.weights, error));
    T4_TRY(t4_level_weights(&state->layer.weights, 0x1p-24f, recipe.unusual, test, error));
    T4_TRY(t4_layer_case_add_buffers(test, &t4_op_matmul_backward_input, error));
    const t4_buffer *dy = &test->buffers[T4_BUFFER_X];
    memset(dy->data, 0, dy->size);
    if (vanishes)
        aim_to_vanish(request->draws, dy, m, recipe.n);
    else
        aim_at_brink(dy, m, recipe.n);
    t4_label(test, "m=%" PRId64 " dy=%s %s", m, t4_dtype_name(dtype),
             vanishes ? "vanishing" : "brink");
    return T4_OK;
}

/* Such a row of dX is a row of W, whose few bits land on bf16's ties. */
static void make_some_rows_one_hot(t4_draws *draws, const t4_buffer *dy, int64_t m, int64_t n)
{
    for (int64_t row = 0; row < m; row++)
        if (t4_draw_one_in(draws, 4)) {
            int64_t hot = t4_draw_range(draws, 0, n - 1);
            for (int64_t i = 0; i < n; i++)
                t4_ref_store(dy->data, dy->dtype, row * n + i, i == hot);
        }
}

/* The turn counts through the places, a ragged K, and the endings: either pass, or a split sum.
 * A dY of f32 keeps prefill from its unrolled ending, which the last turns take. */
static t4_lone_aim aim_lone(int64_t index, int64_t turn)
{
    if (turn >= T4_BACKWARD_LONE_ROUNDS)
        return t4_aim_in_whole_pass(&t4_op_matmul_backward_input, index / T4_BACKWARD_REGIMES);
    int64_t m = t4_max(2 * T4_PASS_ROWS, regimes[index % T4_BACKWARD_REGIMES].high);
    return (t4_lone_aim){&t4_op_matmul_backward_input,
                         {.m = m, .x_dtype = T4_F32},
                         .row = turn / 8 == 1 ? T4_PASS_ROWS : 0,
                         .place = (int)(turn % 4),
                         .unusual = index / T4_BACKWARD_REGIMES % T4_DECODERS,
                         .ragged = turn / 4 % 2,
                         .split = turn / 8 == 2};
}

t4_status t4_generate_backward_input(const t4_case_request *request, t4_case *test, t4_error *error)
{
    t4_layer_case *state = test->state;
    t4_draws *draws = request->draws;
    int64_t index = request->index % T4_BACKWARD_CASES;
    int64_t layer = index / T4_BACKWARD_REGIMES, round = layer / T4_DECODERS;
    const struct regime *regime = &regimes[request->index % T4_BACKWARD_REGIMES];
    if (request->size != T4_CASES_MODEL)
        state->layer.shape.wish = t4_draw_wish(draws, regime->kernel);
    if (request->size == T4_CASES_FULL && round >= T4_BACKWARD_ROUNDS) {
        t4_lone_aim lone = aim_lone(index, round - T4_BACKWARD_ROUNDS);
        return t4_generate_lone_case(request, &lone, test, error);
    }
    if (request->size == T4_CASES_FULL && round >= T4_BACKWARD_BRINK_ROUND)
        return generate_level(request, round, test, error);
    t4_matmul_options *options = &state->args.options;
    t4_layer_recipe recipe = {(t4_format)request->format, .unusual = layer % T4_DECODERS};
    t4_values values = T4_VALUES_NORMAL;
    if (request->size == T4_CASES_MODEL) {
        const int64_t *shape = t4_model_layers[request->index % T4_MODEL_LAYERS];
        recipe = (t4_layer_recipe){recipe.format, shape[0], shape[1], .typical = true};
        *options = (t4_matmul_options){.m = request->index % 2 ? 128 : 256, .y_dtype = T4_F32};
    } else {
        options->m = t4_draw_range(draws, regime->low, regime->high);
        options->x_dtype = (t4_dtype)t4_max(0, t4_draw_range(draws, -1, T4_F32));
        options->y_dtype = (t4_dtype)t4_draw_range(draws, 0, T4_F32);
        test->sms = (int)t4_draw_range(draws, 0, 2);
        state->unflagged = t4_draw_one_in(draws, 16);
        if (request->size == T4_CASES_TINY || round < FREE_ROUNDS)
            values = draw_freely(request, &recipe);
        else if (round >= RAGGED_ROUND)
            aim_ragged(round - RAGGED_ROUND, regime, draws, test, &recipe);
        else
            take_aim(round - FREE_ROUNDS, regime, draws, test, &recipe);
    }
    T4_TRY(t4_generate_weights(&recipe, draws, test, &state->layer.weights, error));
    T4_TRY(t4_layer_case_add_buffers(test, &t4_op_matmul_backward_input, error));
    t4_draw_values(draws, values, options->x_dtype, test->buffers[T4_BUFFER_X].data,
                   options->m * state->layer.weights.n);
    if (recipe.tame && options->y_dtype == T4_BF16)
        make_some_rows_one_hot(draws, &test->buffers[T4_BUFFER_X], options->m,
                               state->layer.weights.n);
    t4_label(test, "m=%" PRId64 " dy=%s %s", options->m, t4_dtype_name(options->x_dtype),
             t4_values_name(values));
    return T4_OK;
}
