/* The cases of matmul_int8. They take each tiling in turn, and then each type of scale. */
#include <inttypes.h>

#include "base/error.h"
#include "base/util.h"
#include "harness/bench/built.h"
#include "harness/matmul/generate.h"
#include "harness/matmul/layer_case.h"
#include "ref/element.h"

/* On one SM, a whole number of these is cheapest in the tiling of that size. */
static const struct tile {
    int64_t m, n;
} tiles[] = {{16, 64}, {128, 256}};

enum {
    ROUND_CASES = 2 * T4_COUNT(tiles),
    TALL_TILES = 9 /* more than a band */
};

typedef struct shape {
    int64_t m;
    t4_layer_recipe recipe;
} shape;

/* Groups of one run and of several; those that end within a run, or a step; and one a row. */
static int64_t draw_group_size(t4_draws *draws)
{
    static const int64_t sizes[] = {128, 128, 128, 256, 192, 144, 129, 300, T4_MAX_DIMENSION};
    return sizes[t4_draw_range(draws, 0, T4_COUNT(sizes) - 1)];
}

static shape draw_shape(t4_builder *builder)
{
    t4_draws *draws = builder->request.draws;
    int64_t index = builder->request.index, round = index / ROUND_CASES;
    struct tile tile = tiles[index % (int64_t)T4_COUNT(tiles)];
    /* A fuzzer asks for tiny cases of every round, and should have many of them a second. */
    bool is_full = builder->request.size == T4_CASES_FULL;
    if (tile.m > tiles->m && (is_full ? round % 4 == 2 : round > 0))
        tile.m = 16 * t4_draw_range(draws, 2, is_full ? 8 : 3);
    shape drawn = {tile.m - t4_draw_range(draws, 0, 1) * t4_draw_range(draws, 1, 15),
                   {.n = tile.n - t4_draw_range(draws, 0, 1) * t4_draw_range(draws, 1, 31),
                    .k = t4_builder_size(builder, 300, 128),
                    .unusual = index % ROUND_CASES >= ROUND_CASES / 2,
                    .tame = round % 4 != 3,
                    .group_size = draw_group_size(draws)}};
    if (round % 4 == 3) {
        drawn.m = t4_draw_size(draws, 2 * tile.m, 8);
        drawn.recipe.n = t4_draw_size(draws, 2 * tile.n, 32);
        return drawn;
    }
    builder->test->sms = 1;
    /* Reordered rows of whole vec8s have a kernel of their own. */
    drawn.recipe.scattered = round % 4 == 1;
    if (drawn.recipe.scattered)
        drawn.recipe.k = t4_round_up(drawn.recipe.k, 8) + 128;
    builder->values = round % 4 == 2 ? builder->values : T4_VALUES_NORMAL;
    if (is_full && round % 16 == 9 &&
        tile.m == tiles->m) /* more runs than a block takes at a time */
        drawn.recipe.k += 2048;
    if (is_full && round % 16 == 5) {
        drawn.m += (TALL_TILES - 1) * tile.m;
        drawn.recipe.n += tile.n;
        drawn.recipe.k = 136;
    }
    return drawn;
}

static t4_status add_layer(t4_builder *builder, t4_layer_recipe recipe, t4_layer *layer)
{
    t4_weights *weights = &layer->weights;
    if (builder->usual.k)
        recipe = (t4_layer_recipe){.n = builder->usual.n, builder->usual.k, .typical = true};
    T4_TRY(t4_format_parse(t4_op_matmul_int8.formats[builder->request.format], &recipe.format,
                           builder->error));
    T4_TRY(builder->kat
               ? t4_read_known_weights(builder->kat, builder->test, weights, builder->error)
               : t4_generate_weights(&recipe, builder->request.draws, builder->test, weights,
                                     builder->error));
    T4_TRY(t4_case_add_layer(builder->test, "packed", layer, builder->error));
    t4_label(builder->test, "(%s) n=%" PRId64 " k=%" PRId64 " group=%" PRId64 "%s",
             layer->packing.module, weights->n, weights->k, layer->packing.group_size,
             weights->group_index ? " act-order" : "");
    return T4_OK;
}

/* Moves one row to where its runs lie on both sides of one of the contract's limits. */
static void reach_a_limit(t4_draws *draws, void *x, t4_dtype dtype, int64_t m, int64_t k)
{
    int64_t row = t4_draw_range(draws, 0, m - 1);
    int exponent = (t4_draw_bits(draws, 1) ? -122 : 107) + (int)t4_draw_range(draws, 0, 2);
    for (int64_t i = row * k; i < (row + 1) * k; i++)
        t4_ref_store(x, dtype, i, ldexpf(t4_ref_load(x, dtype, i), exponent));
}

static void build(t4_builder *builder)
{
    t4_layer_case *state = builder->test->state;
    t4_matmul_args *args = &state->args;
    t4_matmul_options *options = &args->options;
    t4_draws *draws = builder->request.draws;
    bool is_drawn = !builder->kat && !builder->usual.k;
    shape drawn = is_drawn ? draw_shape(builder) : (shape){0};
    if (!t4_builder_note(builder, add_layer(builder, drawn.recipe, &state->layer)))
        return;
    args->layer = &state->layer;
    options->activations = T4_ACTIVATIONS_INT8;
    options->m = t4_pick_size(builder, "m", drawn.m);
    if (is_drawn && t4_draw_one_in(draws, 8))
        options->occupancy_percent = (int)t4_draw_range(draws, 1, 100);
    options->x_dtype = t4_pick_dtype(builder, "x_dtype", (t4_dtype)t4_draw_range(draws, 0, T4_F32));
    options->y_dtype = t4_pick_dtype(builder, "y_dtype", (t4_dtype)t4_draw_range(draws, 0, T4_F32));
    int64_t n = state->layer.info.n, k = state->layer.info.k;
    void *x = t4_pick_array(builder, &args->x, "x", T4_INPUT, options->x_dtype, options->m * k);
    if (x && is_drawn && options->x_dtype != T4_F16 && t4_draw_one_in(draws, 3))
        reach_a_limit(draws, x, options->x_dtype, options->m, k);
    if (t4_pick_option(builder, "call_bias", false, t4_draw_one_in(draws, 3))) {
        options->bias_dtype =
            t4_pick_dtype(builder, "bias_dtype", (t4_dtype)t4_draw_range(draws, 0, T4_F32));
        t4_pick_array(builder, &options->bias, "call_bias", T4_INPUT, options->bias_dtype, n);
    }
    t4_pick_array(builder, &args->y, "y", T4_OUTPUT, options->y_dtype, options->m * n);
    t4_pick_flags(builder, &args->flags);
    builder->test->flops = 2.0 * (double)(options->m * n * k);
}

static t4_status time_layers(t4_bench *bench, t4_error *error)
{
    static const t4_linear_shape shapes[] = {{512, 14336, 4096}, {512, 4096, 4096}, {0}};
    return t4_bench_built(
        bench, &(t4_built_bench){&t4_op_matmul_int8, shapes, .skipped_formats = 2, .is_int8 = true},
        error);
}

const t4_cases t4_cases_matmul_int8 = {
    {3 * ROUND_CASES, 96 * ROUND_CASES, 4}, build, .bench = time_layers};
