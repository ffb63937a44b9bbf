#include "lib/matmul/ops.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/error.h"
#include "base/util.h"
#include "lib/matmul/generate.h"
#include "lib/matmul/pack.h"
#include "lib/weights.h"
#include "ref/dequant.h"

/* N and K of Llama-3-8B's attention and MLP layers. */
static const int64_t model_layers[][2] = {{4096, 4096}, {1024, 4096}, {14336, 4096}, {4096, 14336}};
static const int64_t model_batches[] = {1, 16, 2048, 64};

/* The batches that reach each kernel. */
static const struct regime {
    t4_path path;
    int64_t low, high;
    int occupancy_percent;
} regimes[] = {
    {T4_PATH_SIMT, 1, 1, 0},    {T4_PATH_SIMT, 2, 7, 0},     {T4_PATH_MMA, 1, 8, 0},
    {T4_PATH_MMA, 9, 16, 0},    {T4_PATH_MMA, 17, 32, 0},    {T4_PATH_MMA, 33, 70, 0},
    {T4_PATH_MMA, 193, 260, 0}, {T4_PATH_MMA, 193, 226, 50}, {T4_PATH_AUTO, 0, 70, 0},
};

enum {
    REGIMES = T4_COUNT(regimes),
    DECODERS = 2,
    DTYPES = 3
};

t4_status t4_layer_case_begin(t4_case *test, t4_layer_case **state, t4_error *error)
{
    test->state = *state = t4_case_alloc(test, sizeof **state);
    return *state ? T4_OK : T4_NO_MEMORY(error, "a test case");
}

t4_status t4_layer_case_add_buffers(t4_case *test, bool is_matmul, t4_error *error)
{
    t4_layer_case *state = test->state;
    const t4_weights *w = &state->weights;
    const t4_matmul_options *options = &state->options;
    T4_TRY(t4_matmul_check_options(options, error));
    uint8_t *bytes;
    t4_status status = t4_pack(w, &state->packing, &bytes, error);
    void *copy = t4_case_add_integers(test, "packed", T4_INPUT, 1, (int64_t)state->packing.bytes);
    if (status == T4_OK && copy)
        memcpy(copy, bytes, state->packing.bytes);
    free(bytes);
    T4_TRY(status);
    state->shape = (t4_layer_shape){w->format, w->n, state->packing.layout.steps};
    t4_case_add_integers(test, "flags", T4_IN_OUT, sizeof(uint32_t), 1);
    t4_case_add_floats(test, is_matmul ? "y" : "w", T4_OUTPUT, options->y_dtype,
                       w->n * (is_matmul ? options->m : w->k));
    if (is_matmul)
        t4_case_add_floats(test, "x", T4_INPUT, options->x_dtype, options->m * w->k);
    snprintf(test->label, sizeof test->label,
             "%s (%s) n=%" PRId64 " k=%" PRId64 " group=%" PRId64 "%s out=%s",
             t4_format_name(w->format), state->packing.module, w->n, w->k,
             t4_min(w->group_size, w->k), w->group_index ? " act-order" : "",
             t4_dtype_name(options->y_dtype));
    return test->out_of_memory ? T4_NO_MEMORY(error, "a test case") : T4_OK;
}

/* Wide and short, or narrow and long enough to be split over K. */
static t4_layer_recipe draw_recipe(const t4_case_request *request, bool unusual)
{
    t4_layer_recipe recipe = {.format = (t4_format)request->format, .unusual = unusual};
    if (request->size == T4_CASES_MODEL) {
        const int64_t *layer = model_layers[request->index % (int64_t)T4_COUNT(model_layers)];
        return (t4_layer_recipe){recipe.format, layer[0], layer[1], .typical = true};
    }
    int64_t stretch = request->size == T4_CASES_FULL ? 2 : 1;
    bool is_long = t4_draw_one_in(request->draws, 4);
    recipe.n = t4_draw_size(request->draws, stretch * (is_long ? 36 : 300), 32);
    recipe.k =
        t4_draw_size(request->draws, stretch * (is_long ? 400 : 330), 64) + (is_long ? 2048 : 0);
    return recipe;
}

static void draw_options(const t4_case_request *request, t4_layer_case *state)
{
    t4_draws *draws = request->draws;
    const struct regime *regime = &regimes[request->index % REGIMES];
    int64_t round = request->index / REGIMES / DECODERS;
    bool walks_types = request->size == T4_CASES_FULL;
    t4_matmul_options *options = &state->options;
    options->path = regime->path;
    options->m = t4_draw_range(draws, regime->low, regime->high);
    options->x_dtype =
        (t4_dtype)(walks_types ? round % DTYPES : t4_max(0, t4_draw_range(draws, -1, DTYPES - 1)));
    options->y_dtype =
        (t4_dtype)(walks_types ? round / DTYPES % DTYPES
                               : t4_min(DTYPES - 1, t4_draw_range(draws, 0, DTYPES)));
    options->batch_invariant = regime->path == T4_PATH_AUTO && t4_draw_one_in(draws, 2);
    options->occupancy_percent = t4_draw_one_in(draws, 4) && options->m < 193
                                     ? (int)t4_draw_range(draws, 1, 100)
                                     : regime->occupancy_percent;
    options->plain_grid = t4_draw_one_in(draws, 8);
    state->sms = t4_draw_one_in(draws, 2) ? (int)t4_draw_range(draws, 1, 2) : 0;
}

static t4_status generate_matmul(const t4_case_request *request, t4_case *test, t4_error *error)
{
    t4_layer_case *state;
    T4_TRY(t4_layer_case_begin(test, &state, error));
    t4_matmul_options *options = &state->options;
    t4_values values = T4_VALUES_NORMAL;
    if (request->size == T4_CASES_MODEL) {
        options->m = model_batches[request->index / (int64_t)T4_COUNT(model_layers) %
                                   (int64_t)T4_COUNT(model_batches)];
        options->y_dtype = T4_F32;
    } else {
        draw_options(request, state);
        values = (t4_values)t4_max(0, t4_draw_range(request->draws, -2, T4_VALUES_KINDS - 1));
    }
    t4_layer_recipe recipe = draw_recipe(request, request->index / REGIMES % DECODERS);
    /* A fuzzer's bytes are shared between the layer and x. */
    t4_draws x_draws = *request->draws;
    request->draws->size /= 2;
    x_draws.size -= request->draws->size;
    x_draws.bytes = x_draws.size ? x_draws.bytes + request->draws->size : NULL;
    x_draws.random.state = t4_random_bits(&request->draws->random);
    T4_TRY(t4_generate_weights(&recipe, request->draws, test, &state->weights, error));
    T4_TRY(t4_layer_case_add_buffers(test, true, error));
    t4_draw_values(&x_draws, values, options->x_dtype, test->buffers[T4_BUFFER_X].data,
                   options->m * state->weights.k);
    size_t used = strlen(test->label);
    snprintf(test->label + used, sizeof test->label - used, " m=%" PRId64 " x=%s %s path=%s%s",
             options->m, t4_dtype_name(options->x_dtype), t4_values_name(values),
             t4_matmul_path_name(options->path),
             options->batch_invariant ? " batch-invariant" : "");
    return T4_OK;
}

static t4_status generate_dequant(const t4_case_request *request, t4_case *test, t4_error *error)
{
    t4_layer_case *state;
    T4_TRY(t4_layer_case_begin(test, &state, error));
    state->options.y_dtype = (t4_dtype)(request->index / DECODERS % DTYPES);
    state->sms = request->size != T4_CASES_MODEL && t4_draw_one_in(request->draws, 2);
    t4_layer_recipe recipe = draw_recipe(request, request->index % DECODERS);
    T4_TRY(t4_generate_weights(&recipe, request->draws, test, &state->weights, error));
    return t4_layer_case_add_buffers(test, false, error);
}

static t4_status read_dtype(const t4_kat *kat, const char *key, t4_dtype *dtype, t4_error *error)
{
    char text[T4_KAT_TEXT];
    T4_TRY(t4_kat_text(kat, key, text, error));
    return t4_dtype_parse(text, dtype, error);
}

static t4_status read_known_layer(const t4_kat *kat, t4_case *test, t4_layer_case **state,
                                  t4_error *error)
{
    T4_TRY(t4_layer_case_begin(test, state, error));
    T4_TRY(read_dtype(kat, "dtype", &(*state)->options.y_dtype, error));
    return t4_read_known_weights(kat, test, &(*state)->weights, error);
}

static t4_status read_known_dequant(const t4_kat *kat, t4_case *test, t4_error *error)
{
    t4_layer_case *state;
    T4_TRY(read_known_layer(kat, test, &state, error));
    return t4_layer_case_add_buffers(test, false, error);
}

static t4_status read_known_matmul(const t4_kat *kat, t4_case *test, t4_error *error)
{
    t4_layer_case *state;
    char path[T4_KAT_TEXT];
    T4_TRY(read_known_layer(kat, test, &state, error));
    T4_TRY(read_dtype(kat, "x_dtype", &state->options.x_dtype, error));
    T4_TRY(t4_kat_number(kat, "m", 256, &state->options.m, error));
    T4_TRY(t4_kat_text(kat, "path", path, error));
    T4_TRY(t4_matmul_path_parse(path, &state->options.path, error));
    T4_TRY(t4_layer_case_add_buffers(test, true, error));
    const t4_buffer *x = &test->buffers[T4_BUFFER_X];
    return t4_kat_hex(kat, "x", x->element_size, x->size / x->element_size, x->data, error);
}

static t4_target target_of(const t4_layer_case *state, const t4_target *target)
{
    return (t4_target){target->arch, state->sms ? state->sms : target->sms, target->dispatch};
}

static t4_status matmul_twin(const t4_case *test, const t4_target *target, void *const *buffers,
                             t4_error *error)
{
    const t4_layer_case *state = test->state;
    t4_target own = target_of(state, target);
    return t4_matmul_run_twin(&state->weights, &state->shape, &state->options, &own,
                              state->options.m, buffers[T4_BUFFER_X], buffers[T4_BUFFER_Y],
                              buffers[T4_BUFFER_FLAGS], error);
}

static t4_status matmul_plan(const t4_case *test, const t4_target *target,
                             const t4_address *buffers, const t4_workspace *workspace,
                             t4_plan *plan, t4_error *error)
{
    const t4_layer_case *state = test->state;
    t4_target own = target_of(state, target);
    t4_matmul_grid grid = t4_matmul_grid_of(&state->shape, &state->packing, &state->options, &own);
    t4_matmul_buffers at = {buffers[T4_BUFFER_PACKED], buffers[T4_BUFFER_X], buffers[T4_BUFFER_Y],
                            buffers[T4_BUFFER_FLAGS]};
    return t4_plan_matmul(&state->packing, &state->options, &grid, &at, workspace, plan, error);
}

static t4_cost matmul_cost(const t4_case *test)
{
    const t4_layer_case *state = test->state;
    return t4_matmul_cost(&state->packing, &state->options);
}

static t4_status dequant_twin(const t4_case *test, const t4_target *target, void *const *buffers,
                              t4_error *error)
{
    (void)target;
    const t4_layer_case *state = test->state;
    return t4_ref_dequant(&state->weights, state->options.y_dtype, buffers[T4_BUFFER_Y],
                          buffers[T4_BUFFER_FLAGS], error);
}

static t4_status dequant_plan(const t4_case *test, const t4_target *target,
                              const t4_address *buffers, const t4_workspace *workspace,
                              t4_plan *plan, t4_error *error)
{
    (void)workspace;
    const t4_layer_case *state = test->state;
    t4_target own = target_of(state, target);
    t4_matmul_buffers at = {buffers[T4_BUFFER_PACKED], 0, buffers[T4_BUFFER_Y],
                            buffers[T4_BUFFER_FLAGS]};
    return t4_plan_dequant(&state->packing, state->options.y_dtype, &own, &at, plan, error);
}

static t4_cost dequant_cost(const t4_case *test)
{
    const t4_layer_case *state = test->state;
    return t4_dequant_cost(&state->packing, state->options.y_dtype);
}

const t4_op t4_op_matmul = {
    .name = "matmul",
    .formats = t4_format_names,
    .format_count = T4_FORMAT_COUNT,
    .cases = {REGIMES * DECODERS, REGIMES *DECODERS *DTYPES *DTYPES,
              T4_COUNT(model_layers) * T4_COUNT(model_batches)},
    .generate = generate_matmul,
    .read_known = read_known_matmul,
    .twin = matmul_twin,
    .plan = matmul_plan,
    .cost = matmul_cost,
    .bench = t4_bench_matmul,
};

const t4_op t4_op_dequant = {
    .name = "dequant",
    .formats = t4_format_names,
    .format_count = T4_FORMAT_COUNT,
    .cases = {DECODERS * DTYPES, 4 * DECODERS *DTYPES, T4_COUNT(model_layers)},
    .generate = generate_dequant,
    .read_known = read_known_dequant,
    .twin = dequant_twin,
    .plan = dequant_plan,
    .cost = dequant_cost,
    .bench = t4_bench_dequant,
};
