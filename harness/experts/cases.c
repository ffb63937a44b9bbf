/* The cases of grouped_matmul. M counts tokens. */
#include <stdlib.h>
#include <string.h>

#include "base/error.h"
#include "base/util.h"
#include "harness/bench/built.h"
#include "harness/matmul/generate.h"
#include "lib/experts/experts.h"
#include "lib/weights.h"
#include "ref/weights.h"

/* A model's case is gpt-oss-20b's, less the experts that it does not choose: a benchmark's floor
 * reads every byte that a case has. */
enum {
    USUAL_EXPERTS = 32,
    USUAL_TOP_K = 4
};

/* Cases take these in turn, each with both of a format's decoders. */
typedef enum regime {
    LONE,
    PREFILL,
    FEW,
    TRANSPOSED,
    REGIMES
} regime;

typedef struct grouped_case {
    t4_grouped_call call;
    t4_experts experts;
} grouped_case;
_Static_assert(sizeof(grouped_case) <= T4_BUILT_STATE_BYTES, "the state must fit");

/* Some rounds are as a model's products are: ordinary f16 values, in whole tiles. Large tiles end
 * those in code of their own. */
static bool is_plain(const t4_builder *builder)
{
    const t4_case_request *request = &builder->request;
    int64_t round = request->index / REGIMES / 2;
    return !builder->usual.k && (round ? round % 4 == 1 : request->index == 2L * PREFILL);
}

static t4_status read_experts(const t4_builder *builder, t4_weights *weights, int count)
{
    t4_weights all;
    T4_TRY(t4_read_known_weights(builder->kat, builder->test, &all, builder->error));
    if (all.n % count || all.group_index ||
        (t4_formats[all.format].flat && (all.scale_codes || all.k % all.group_size)))
        return T4_BAD_INPUT(builder->error, "the experts must share the layer's whole rows evenly, "
                                            "without act-order or nested scales");
    for (int i = 0; i < count; i++)
        weights[i] = t4_weights_rows(&all, i * all.n / count, all.n / count);
    return T4_OK;
}

/* Gives an expert an order of its own, or none, and now and then scales for the other decoder. */
static void vary(const t4_builder *builder, t4_weights *own)
{
    t4_draws *draws = builder->request.draws;
    int32_t *index = t4_case_alloc(builder->test, (size_t)own->k * sizeof *index);
    if (own->group_index && index) {
        int64_t turn = t4_draw_range(draws, 0, own->k - 1);
        for (int64_t k = 0; k < own->k; k++)
            index[k] = own->group_index[(k + turn) % own->k];
        own->group_index = t4_draw_one_in(draws, 4) ? NULL : index;
    }
    if (own->scales && builder->request.index >= 2 * REGIMES && t4_draw_one_in(draws, 6))
        ((float *)own->scales)[0] *= 0x1.000002p0f;
}

static t4_status draw_experts(t4_builder *builder, regime kind, t4_weights *weights, int count)
{
    const t4_case_request *request = &builder->request;
    t4_draws *draws = request->draws;
    t4_layer_recipe recipe = {(t4_format)request->format, .typical = builder->usual.k != 0};
    bool is_first_round = request->index < 2 * REGIMES;
    recipe.unusual = !recipe.typical && request->index % 2;
    recipe.tame =
        !recipe.typical && (is_first_round || is_plain(builder) || !t4_draw_one_in(draws, 4));
    recipe.scattered = kind == TRANSPOSED && recipe.unusual;
    recipe.whole_vec8s = kind == LONE && (is_first_round || t4_draw_bits(draws, 1));
    int64_t n = t4_builder_size(builder, t4_draw_one_in(draws, 6) ? 300 : 70, 16);
    int64_t k = t4_builder_size(builder, kind == LONE && t4_draw_bits(draws, 1) ? 1200 : 260, 128);
    recipe.n =
        t4_pick_size(builder, "n", t4_round_up(n, is_plain(builder) ? 32 : 1 + is_first_round));
    recipe.k = t4_pick_size(builder, "k", recipe.whole_vec8s ? t4_round_up(k, 8) : k);
    T4_TRY(t4_generate_weights(&recipe, draws, builder->test, weights, builder->error));
    weights->bias = NULL;
    for (int i = 1; i < count; i++) {
        /* A model's experts, and those of a long stack, repeat. */
        if (i > (recipe.typical ? 1 : 4)) {
            weights[i] = weights[i - 2];
            continue;
        }
        T4_TRY(t4_mirror_weights(&weights[i - 1], builder->test, &weights[i], builder->error));
        if (recipe.typical)
            continue;
        vary(builder, &weights[i]);
        /* A mirror may not be valid, and irregular groups fill other columns than regular ones. */
        if (t4_pack_stack(weights, i + 1, &(t4_stack){0}, NULL, NULL, NULL) != T4_OK)
            weights[i] = weights[0];
    }
    return T4_OK;
}

static t4_status add_experts(t4_builder *builder, regime kind, int count, t4_experts *experts)
{
    t4_weights *weights = t4_case_alloc(builder->test, (size_t)count * sizeof *weights);
    if (!weights)
        return T4_NO_MEMORY(builder->error, "a test case");
    T4_TRY(builder->kat ? read_experts(builder, weights, count)
                        : draw_experts(builder, kind, weights, count));
    experts->weights = weights;
    uint8_t *bytes;
    t4_stack *stack = &experts->stack;
    t4_status status = t4_pack_stack(weights, count, stack, &bytes, NULL, builder->error);
    size_t size = status == T4_OK ? (size_t)count * stack->first.bytes : 0;
    void *copy =
        t4_case_add_integers(builder->test, &stack->memory, "packed", T4_INPUT, 1, (int64_t)size);
    if (size && copy)
        memcpy(copy, bytes, size);
    free(bytes);
    t4_label(builder->test, "(%s)", stack->first.module);
    return status;
}

static void pick_choices(t4_builder *builder, t4_grouped_args *args, int count)
{
    static const int64_t bad[] = {-1, INT64_C(1) << 32, INT64_MIN, T4_MAX_EXPERTS + 1};
    t4_draws *draws = builder->request.draws;
    int64_t total = args->tokens * args->top_k;
    int64_t *choices = t4_pick_integers(builder, &args->choices, "choices", sizeof *choices, total);
    bool is_usual = builder->usual.k, has_bad = t4_draw_one_in(draws, 4);
    int64_t favourite = t4_draw_range(draws, 0, count - 1), odds = t4_draw_range(draws, 1, 6);
    for (int64_t i = 0; choices && i < total; i++) {
        if (is_usual)
            choices[i] = i < count ? i : t4_draw_range(draws, 0, count - 1);
        else if (has_bad && t4_draw_one_in(draws, 4))
            choices[i] = t4_draw_bits(draws, 1) ? count : bad[t4_draw_bits(draws, 2)];
        else
            choices[i] =
                t4_draw_one_in(draws, (int)odds) ? favourite : t4_draw_range(draws, 0, count - 1);
    }
}

static void pick_options(t4_builder *builder, regime kind, int64_t n, t4_grouped_args *args)
{
    t4_draws *draws = builder->request.draws;
    /* Each regime of the first round has another way to finish. */
    int64_t finish = builder->request.index < 2 * REGIMES ? (kind + builder->request.format) % 4
                                                          : t4_draw_bits(draws, 2);
    args->transposed = t4_pick_option(builder, "transposed", false, kind == TRANSPOSED);
    args->adds_choices = t4_pick_option(builder, "adds_choices", false, finish == 3);
    args->gate = (t4_gate)t4_pick_number(builder, "gate", T4_GATE_CLAMPED, 0,
                                         args->transposed || n % 2 ? 0 : finish % 3);
    if (args->gate == T4_GATE_CLAMPED) {
        args->alpha = (float)t4_pick_real(builder, "alpha", 0, 1.702);
        args->limit = (float)t4_pick_real(builder, "limit", 0, t4_draw_bits(draws, 1) ? 7 : 0.25);
    }
    args->x_for_each_choice =
        t4_pick_option(builder, "x_for_each_choice", false, t4_draw_bits(draws, 1));
    args->batch_invariant =
        t4_pick_option(builder, "batch_invariant", false,
                       builder->request.index >= 2 * REGIMES && t4_draw_one_in(draws, 6));
    int64_t widest = is_plain(builder) ? T4_F16 : T4_F32;
    args->x_dtype =
        t4_pick_dtype(builder, "x_dtype", (t4_dtype)(t4_draw_range(draws, 0, 2 * widest) / 2));
    args->y_dtype = t4_pick_dtype(builder, "y_dtype", (t4_dtype)t4_draw_range(draws, 0, widest));
    args->bias_dtype = t4_pick_dtype(builder, "bias_dtype", (t4_dtype)t4_draw_range(draws, 0, 2));
    args->scores_dtype =
        t4_pick_dtype(builder, "scores_dtype", (t4_dtype)t4_draw_range(draws, 0, T4_F32));
}

static void pick_arrays(t4_builder *builder, const t4_experts *experts, t4_grouped_args *args)
{
    t4_draws *draws = builder->request.draws;
    int64_t n = experts->weights->n, k = experts->weights->k, total = args->tokens * args->top_k;
    int64_t outputs = (args->transposed ? k : n) / (args->gate ? 2 : 1);
    pick_choices(builder, args, experts->stack.count);
    t4_pick_array(builder, &args->x, "x", T4_INPUT, args->x_dtype,
                  (args->x_for_each_choice ? total : args->tokens) * (args->transposed ? n : k));
    if (t4_pick_option(builder, "biases", true, !args->transposed && t4_draw_bits(draws, 1)))
        t4_pick_array(builder, &args->bias, "biases", T4_INPUT, args->bias_dtype,
                      experts->stack.count * n);
    if (t4_pick_option(builder, "scores", false, args->adds_choices && !t4_draw_one_in(draws, 4)))
        t4_pick_array(builder, &args->scores, "scores", T4_INPUT, args->scores_dtype, total);
    t4_pick_array(builder, &args->y, "y", T4_OUTPUT, args->y_dtype,
                  (args->adds_choices ? args->tokens : total) * outputs);
    t4_pick_flags(builder, &args->flags);
    builder->test->flops = 2.0 * (double)total * (double)(n * k);
}

static void build(t4_builder *builder)
{
    grouped_case *state = builder->test->state;
    t4_grouped_args *args = &state->call.args;
    t4_draws *draws = builder->request.draws;
    regime kind = (regime)(builder->request.index / 2 % REGIMES);
    if (builder->request.size == T4_CASES_MODEL)
        builder->usual = (t4_linear_shape){builder->request.index ? 3 : 1, 2880, 2880};
    int64_t count = t4_draw_range(draws, 1, kind != PREFILL && t4_draw_one_in(draws, 8) ? 70 : 4);
    int64_t top_k = t4_draw_range(draws, 1, kind == LONE ? 6 : 3);
    int64_t tokens = kind == LONE  ? 1
                     : kind == FEW ? t4_draw_range(draws, 2, t4_min(8 * count / top_k, 20))
                                   : (kind == PREFILL) * 8 * count / top_k +
                                         t4_builder_size(builder, 90 / top_k, 16);
    if (kind == PREFILL && builder->request.size == T4_CASES_FULL && is_plain(builder))
        tokens += 64 * count / top_k;
    args->tokens = t4_pick_size(builder, "m", tokens);
    args->top_k = t4_pick_number(builder, "top_k", 64, USUAL_TOP_K, top_k);
    count = t4_pick_number(builder, "experts", 64,
                           t4_min(USUAL_EXPERTS, args->tokens * args->top_k), count);
    state->call.experts = &state->experts;
    if (builder->status != T4_OK ||
        !t4_builder_note(builder, t4_check_range("experts", count, 1, 70, builder->error)) ||
        !t4_builder_note(builder, add_experts(builder, kind, (int)count, &state->experts)))
        return;
    pick_options(builder, kind, state->experts.weights->n, args);
    pick_arrays(builder, &state->experts, args);
}

static t4_status time_experts(t4_bench *bench, t4_error *error)
{
    static const t4_linear_shape shapes[] = {
        {1, 5760, 2880}, {1, 2880, 2880}, {8, 5760, 2880}, {2048, 5760, 2880}, {0}};
    return t4_bench_built(
        bench,
        &(t4_built_bench){&t4_op_grouped_matmul, shapes,
                          .skipped_formats = ~(1u << T4_FORMAT_U4 | 1u << T4_FORMAT_MXFP4)},
        error);
}

const t4_cases t4_cases_grouped_matmul = {{2 * REGIMES, 160, 2}, build, .bench = time_experts};
