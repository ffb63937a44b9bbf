/* The generated cases of the matmul and dequant rows.
 *
 * Each kernel's first case is drawn freely, and is its tiny one. The rest walk themes, each aimed
 * at code that `make mutate` showed chance to miss. */
#include "harness/matmul/cases.h"

#include <inttypes.h>
#include <string.h>

#include "base/error.h"
#include "base/util.h"
#include "harness/matmul/extremes.h"
#include "harness/matmul/generate.h"
#include "harness/matmul/layer_case.h"

const int64_t t4_model_layers[T4_MODEL_LAYERS][2] = {
    {4096, 4096}, {1024, 4096}, {14336, 4096}, {4096, 14336}};
static const int64_t model_batches[T4_MODEL_BATCHES] = {1, 16, 2048, 64};

/* The batches that reach each kernel. The tall one makes more than a band of row tiles. */
static const struct regime {
    t4_path path;
    const char *kernel; /* to wish for */
    int64_t low, high, tall;
} regimes[T4_MATMUL_REGIMES] = {
    {T4_PATH_SIMT, NULL, 1, 1, 1},
    {T4_PATH_SIMT, NULL, 2, 7, 41},
    {T4_PATH_MMA, "matmul_decode_8", 1, 8, 8},
    {T4_PATH_MMA, "matmul_decode_16", 9, 16, 16},
    {T4_PATH_MMA, "matmul_batch_48", 17, 48, 400},
    {T4_PATH_MMA, "matmul_batch_64", 33, 64, 450},
    {T4_PATH_MMA, "matmul_prefill", 129, 256, 1160},
    {T4_PATH_MMA, "matmul_wide_64", 33, 128, 530},
    {T4_PATH_AUTO, NULL, 0, 70, 600},
};

enum {
    DTYPES = 3,
    WIDEST_TILE = 256
};

typedef enum theme {
    FREE,
    FULL_TILES, /* ordinary values in whole tiles, so that no wrong term can hide */
    TALL,
    DEEP, /* more splits than are added at a time */
    HANDED_OVER,
    NEAR_ENDS, /* these three choose the outputs; see harness/matmul/extremes.h */
    PAST_ENDS,
    LONE_FLAGS
} theme;

/* The kernels end in a different way for each output type, for an N that is not a multiple of 4,
 * and for a split sum. A theme's turn counts through those, the last two first. */
typedef struct aim {
    theme theme;
    int turn;
    bool ragged, split;
    bool second_pass; /* of the epilogue, which takes T4_PASS_ROWS at a time */
} aim;

static aim aim_of(int64_t round)
{
    static const int turns[] = {
        [FREE] = 4,        [FULL_TILES] = 12, [TALL] = 1,      [DEEP] = 1,
        [HANDED_OVER] = 6, [NEAR_ENDS] = 4,   [PAST_ENDS] = 8, [LONE_FLAGS] = 24};
    theme theme = FREE;
    for (round %= T4_MATMUL_ROUNDS; round >= turns[theme]; theme++)
        round -= turns[theme];
    if (round >= 16) /* a split sum ends in one pass */
        return (aim){theme, (int)round / 2 % 4, round % 2, .second_pass = true};
    return (aim){theme, (int)round / 4, round % 2, .split = round / 2 % 2};
}

static t4_layer_recipe model_recipe(const t4_case_request *request)
{
    const int64_t *layer = t4_model_layers[request->index % T4_MODEL_LAYERS];
    return (t4_layer_recipe){(t4_format)request->format, layer[0], layer[1], .typical = true};
}

/* Wide and short, or narrow and long enough to be split over K. */
static void draw_shape(const t4_case_request *request, t4_layer_recipe *recipe)
{
    int64_t stretch = request->size == T4_CASES_FULL ? 2 : 1;
    bool is_long = t4_draw_one_in(request->draws, 4);
    recipe->n = t4_draw_size(request->draws, stretch * (is_long ? 36 : 300), 32);
    recipe->k = t4_draw_size(request->draws, stretch * (is_long ? 400 : 330), 64) +
                (is_long ? T4_SPLIT_INPUTS : 0);
}

t4_grid_wish t4_draw_wish(t4_draws *draws, const char *kernel)
{
    t4_grid_wish wish = {.kernel = kernel};
    wish.is_short = t4_draw_one_in(draws, 3);
    wish.one_slice = t4_draw_one_in(draws, 3);
    wish.hands_over = t4_draw_one_in(draws, 2);
    return wish;
}

static void draw_options(t4_draws *draws, const struct regime *regime, t4_case *test)
{
    t4_layer_case *state = test->state;
    t4_matmul_options *options = &state->args.options;
    options->path = regime->path;
    options->m = t4_draw_range(draws, regime->low, regime->high);
    options->x_dtype = (t4_dtype)t4_max(0, t4_draw_range(draws, -1, DTYPES - 1));
    options->y_dtype = (t4_dtype)t4_min(DTYPES - 1, t4_draw_range(draws, 0, DTYPES));
    options->batch_invariant = regime->high > 32 && t4_draw_one_in(draws, regime->kernel ? 4 : 2);
    options->occupancy_percent = t4_draw_one_in(draws, 4) ? (int)t4_draw_range(draws, 1, 100) : 0;
    options->plain_grid = t4_draw_one_in(draws, 8);
    test->sms = t4_draw_one_in(draws, 2) ? (int)t4_draw_range(draws, 1, 3) : 0;
    state->layer.shape.wish = t4_draw_wish(draws, regime->kernel);
}

static void take_aim(aim at, const struct regime *regime, t4_draws *draws, t4_case *test,
                     t4_layer_recipe *recipe)
{
    t4_layer_case *state = test->state;
    t4_matmul_options *options = &state->args.options;
    recipe->tame = true;
    recipe->n = 4 * t4_draw_range(draws, 4, 9) - (at.ragged ? t4_draw_range(draws, 1, 3) : 0);
    recipe->k = (at.split ? T4_SPLIT_INPUTS : 0) + t4_draw_range(draws, 33, 128);
    state->unflagged = at.theme == PAST_ENDS && at.ragged && at.split;
    options->x_dtype = T4_F16;
    options->y_dtype =
        (t4_dtype)(at.theme == LONE_FLAGS ? t4_draw_bits(draws, 1) : (unsigned)at.turn);
    if (at.theme == FULL_TILES) {
        options->m = regime->high;
        options->y_dtype = (t4_dtype)((at.turn + 2) % DTYPES);
        if (!at.split || options->m <= 32)
            options->x_dtype = (t4_dtype)((at.turn + at.ragged + 2 * at.split) % DTYPES);
        if (!at.split) {
            recipe->n += options->m <= 32 ? 128 : WIDEST_TILE - 32;
            recipe->k += options->m <= 32 ? t4_draw_range(draws, 640, 1600) : 256;
        }
    } else if (at.theme == TALL) {
        options->m = regime->tall;
        options->batch_invariant = regime->path == T4_PATH_AUTO;
        options->plain_grid = false;
        recipe->n += WIDEST_TILE;
        test->sms = 1;
    } else if (at.theme == DEEP) {
        options->y_dtype = T4_F32;
        recipe->k += 3 * T4_SPLIT_INPUTS;
    } else if (at.theme == HANDED_OVER) {
        options->m = regime->high;
        options->occupancy_percent = 1;
        options->plain_grid = false;
        recipe->n += WIDEST_TILE;
        recipe->k += at.split ? 0 : T4_SPLIT_INPUTS / 2;
        state->layer.shape.wish.hands_over = true;
        /* Three blocks, and more chains, have one take over after a chain is finished. */
        test->sms = 2 + at.turn;
        if (at.turn) {
            options->batch_invariant = regime->high > 32 && at.ragged;
            state->layer.shape.wish = (t4_grid_wish){regime->kernel, .hands_over = true};
        }
    }
}

static t4_status choose_outputs(aim at, t4_draws *draws, t4_case *test, t4_error *error)
{
    t4_layer_case *state = test->state;
    int64_t n = state->layer.weights.n;
    float *bias = t4_case_alloc(test, n * sizeof *bias);
    if (!bias)
        return T4_NO_MEMORY(error, "a generated layer");
    state->layer.weights.bias = bias;
    t4_draw_values(draws, T4_VALUES_NORMAL, T4_F32, bias, n);
    if (at.theme == LONE_FLAGS)
        t4_plant_lone_extremes(draws, state->args.options.y_dtype, at.turn, bias, n);
    else if (at.theme >= NEAR_ENDS)
        t4_plant_extremes(draws, state->args.options.y_dtype, at.theme == PAST_ENDS, bias, n);
    return T4_OK;
}

/* A row of zeros makes that row of y the bias itself. */
static void clear_rows(aim at, t4_draws *draws, t4_case *test)
{
    const t4_buffer *x = &test->buffers[T4_BUFFER_X];
    int64_t m = ((t4_layer_case *)test->state)->args.options.m;
    int64_t row = T4_PASS_ROWS * at.second_pass + t4_draw_range(draws, 0, T4_PASS_ROWS - 1);
    if (at.theme == LONE_FLAGS && m)
        memset((char *)x->data + x->size / m * (row % m), 0, x->size / m);
    else if (at.theme >= NEAR_ENDS && m)
        memset(x->data, 0, x->size);
}

/* A call's own bias. Whole tiles take each type in turn; themes that choose the outputs have none.
 */
static void give_bias(aim at, t4_values values, t4_draws *draws, t4_case *test)
{
    t4_layer_case *state = test->state;
    t4_matmul_options *options = &state->args.options;
    int64_t choice = at.theme == FULL_TILES ? (at.turn + 2 * at.split) % (DTYPES + 1)
                                            : t4_draw_range(draws, 0, 2 * DTYPES - 1);
    if (at.theme >= NEAR_ENDS || choice >= DTYPES)
        return;
    int64_t n = state->layer.weights.n;
    options->bias_dtype = (t4_dtype)choice;
    void *bias = t4_case_add_floats(test, &options->bias, "bias", T4_INPUT, options->bias_dtype, n);
    if (bias)
        t4_draw_values(draws, values, options->bias_dtype, bias, n);
    t4_label(test, "bias=%s", t4_dtype_name(options->bias_dtype));
}

static t4_status fill_matmul(t4_draws *draws, const t4_layer_recipe *recipe, aim at,
                             t4_values values, t4_case *test, t4_error *error)
{
    static const char *const theme_names[] = {"",           " full-tiles",  " tall",
                                              " deep",      " handed-over", " near-ends",
                                              " past-ends", " lone-flags"};
    t4_layer_case *state = test->state;
    const t4_matmul_options *options = &state->args.options;
    /* A fuzzer's bytes are shared between the layer and x. */
    t4_draws x_draws = *draws;
    draws->size /= 2;
    x_draws.size -= draws->size;
    x_draws.bytes = x_draws.size ? x_draws.bytes + draws->size : NULL;
    x_draws.random.state = t4_random_bits(&draws->random);
    T4_TRY(t4_generate_weights(recipe, draws, test, &state->layer.weights, error));
    if (at.theme != FREE)
        T4_TRY(choose_outputs(at, draws, test, error));
    T4_TRY(t4_layer_case_add_buffers(test, &t4_op_matmul, error));
    t4_draw_values(&x_draws, values, options->x_dtype, test->buffers[T4_BUFFER_X].data,
                   options->m * state->layer.weights.k);
    clear_rows(at, draws, test);
    t4_label(test, "m=%" PRId64 " x=%s %s path=%s%s%s", options->m, t4_dtype_name(options->x_dtype),
             t4_values_name(values), t4_matmul_path_name(options->path),
             options->batch_invariant ? " batch-invariant" : "", theme_names[at.theme]);
    give_bias(at, values, draws, test);
    return T4_OK;
}

t4_status t4_generate_matmul(const t4_case_request *request, t4_case *test, t4_error *error)
{
    t4_layer_case *state = test->state;
    t4_draws *draws = request->draws;
    int64_t from_end = T4_MATMUL_CASES - 1 - request->index % T4_MATMUL_CASES;
    if (request->size == T4_CASES_FULL && from_end / T4_WHOLE_PASS_CASES < T4_LARGE_TILINGS) {
        t4_lone_aim lone = t4_aim_in_whole_pass(&t4_op_matmul, from_end);
        int regime = T4_MATMUL_REGIMES - 2 - (int)(from_end / T4_WHOLE_PASS_CASES);
        state->layer.shape.wish.kernel = regimes[regime].kernel;
        return t4_generate_lone_case(request, &lone, test, error);
    }
    if (request->size == T4_CASES_MODEL) {
        state->args.options.m = model_batches[request->index / T4_MODEL_LAYERS % T4_MODEL_BATCHES];
        state->args.options.y_dtype = T4_F32;
        t4_layer_recipe recipe = model_recipe(request);
        return fill_matmul(draws, &recipe, aim_of(0), T4_VALUES_NORMAL, test, error);
    }
    const struct regime *regime = &regimes[request->index % T4_MATMUL_REGIMES];
    int64_t layer = request->index / T4_MATMUL_REGIMES;
    aim at = aim_of(request->size == T4_CASES_FULL ? layer / T4_DECODERS : 0);
    t4_layer_recipe recipe = {(t4_format)request->format, .unusual = layer % T4_DECODERS};
    t4_values values = T4_VALUES_NORMAL;
    draw_options(draws, regime, test);
    /* With no wish, bf16 x goes to the joined kernel. */
    if (regime->high <= 8 && request->size == T4_CASES_FULL && at.theme != HANDED_OVER &&
        t4_draw_one_in(draws, 2))
        state->layer.shape.wish.kernel = NULL;
    if (at.theme == FREE) {
        values = (t4_values)t4_max(0, t4_draw_range(draws, -2, T4_VALUES_KINDS - 1));
        draw_shape(request, &recipe);
    } else {
        take_aim(at, regime, draws, test, &recipe);
    }
    return fill_matmul(draws, &recipe, at, values, test, error);
}

enum {
    FREE_ROUNDS = 4 * DTYPES,
    TAME_ROUNDS = 8 * DTYPES, /* a block's whole tile, in each output type */
    NEAR_ROUNDS = TAME_ROUNDS + 8,
    DEQUANT_PLACES = 64, /* weights that a thread has instructions for */
    BLOCK_COLUMNS = 512
};

/* The rounds after these have a few rows, with only the extreme weight out of f16's range. */
static t4_status aim_dequant(int64_t round, t4_layer_recipe recipe, t4_draws *draws, t4_case *test,
                             t4_error *error)
{
    t4_layer_case *state = test->state;
    bool lone = round >= NEAR_ROUNDS;
    recipe.tame = true;
    recipe.many_nans = round < TAME_ROUNDS;
    recipe.scattered = lone ? round >= NEAR_ROUNDS + 2 * DEQUANT_PLACES : round / 2 % 4 == 3;
    recipe.whole_vec8s = !recipe.scattered;
    recipe.n = lone ? 4 : 40;
    recipe.k = BLOCK_COLUMNS - (recipe.scattered && t4_draw_one_in(draws, 2));
    T4_TRY(t4_generate_weights(&recipe, draws, test, &state->layer.weights, error));
    if (round < TAME_ROUNDS)
        return T4_OK;
    state->args.options.y_dtype = T4_F16;
    state->unflagged = round == NEAR_ROUNDS + 2 * DEQUANT_PLACES + 1;
    if (!lone)
        return t4_scale_to_brink(&state->layer.weights, test, error);
    int64_t place = round / 2 % DEQUANT_PLACES;
    int64_t column = place / 32 * BLOCK_COLUMNS / 2 + 8 * t4_draw_range(draws, 0, 30) + place % 8;
    T4_TRY(t4_isolate_weight(draws, &state->layer.weights,
                             place / 8 % 4 * state->layer.weights.k + column, round % 2, test,
                             error));
    return t4_scale_to_end(&state->layer.weights, round % 2, !recipe.unusual, test, error);
}

/* Rows in any order, with repeats, and now and then one that W lacks. */
static t4_status draw_lookup(t4_draws *draws, t4_case *test, t4_error *error)
{
    t4_layer_case *state = test->state;
    int64_t n = state->layer.weights.n, count = t4_draw_range(draws, 1, 40);
    state->args.options.m = count;
    T4_TRY(t4_layer_case_add_buffers(test, &t4_op_dequant, error));
    const int64_t missing[] = {-1, n, INT64_C(1) << 32, INT64_MIN};
    int64_t *rows = test->buffers[T4_BUFFER_X].data;
    for (int64_t i = 0; i < count; i++)
        rows[i] = t4_draw_one_in(draws, 16) ? missing[t4_draw_bits(draws, 2)]
                                            : t4_draw_range(draws, 0, n - 1);
    t4_label(test, "rows=%" PRId64, count);
    return T4_OK;
}

t4_status t4_generate_dequant(const t4_case_request *request, t4_case *test, t4_error *error)
{
    t4_layer_case *state = test->state;
    int64_t round = request->index / T4_DECODERS % T4_DEQUANT_ROUNDS;
    state->args.options.y_dtype = (t4_dtype)(round % DTYPES);
    t4_layer_recipe recipe = {(t4_format)request->format, .unusual = request->index % T4_DECODERS};
    if (request->size == T4_CASES_MODEL) {
        recipe = model_recipe(request);
    } else {
        test->sms = t4_draw_one_in(request->draws, 2);
        draw_shape(request, &recipe);
    }
    if (request->size == T4_CASES_FULL && round >= FREE_ROUNDS)
        T4_TRY(aim_dequant(round, recipe, request->draws, test, error));
    else
        T4_TRY(t4_generate_weights(&recipe, request->draws, test, &state->layer.weights, error));
    if (request->size != T4_CASES_MODEL && round < FREE_ROUNDS && round / DTYPES % 2)
        return draw_lookup(request->draws, test, error);
    return t4_layer_case_add_buffers(test, &t4_op_dequant, error);
}
