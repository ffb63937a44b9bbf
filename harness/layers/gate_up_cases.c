/* The cases of norm_gate_up. */
#include <string.h>

#include "base/error.h"
#include "base/util.h"
#include "harness/bench/built.h"
#include "harness/layers/norm_case.h"
#include "harness/matmul/extremes.h"
#include "harness/matmul/generate.h"
#include "harness/matmul/layer_case.h"
#include "lib/layers/layers.h"
#include "lib/matmul/pack.h"
#include "lib/weights.h"
#include "ref/weights.h"

typedef struct pair_case {
    t4_gate_up_args args;
    t4_layer gate, up;
} pair_case;
_Static_assert(sizeof(pair_case) <= T4_BUILT_STATE_BYTES, "the state must fit");

/* A known answer spells out one layer: the rows of gate, then those of up. */
static t4_status read_pair(const t4_builder *builder, pair_case *pair)
{
    t4_weights both;
    T4_TRY(t4_read_known_weights(builder->kat, builder->test, &both, builder->error));
    if (both.n % 2 || both.group_index || both.scale_codes ||
        (t4_formats[both.format].flat && both.k % both.group_size))
        return T4_BAD_INPUT(
            builder->error,
            "the layer must be two halves of whole rows, without act-order or nested scales");
    pair->gate.weights = t4_weights_rows(&both, 0, both.n / 2);
    pair->up.weights = t4_weights_rows(&both, both.n / 2, both.n / 2);
    return T4_OK;
}

/* Every eighth round of full cases chooses its outputs. Returns which of those this is, or -1. */
static int planted_turn(const t4_case_request *request)
{
    int64_t round = request->index / 4;
    return request->size == T4_CASES_FULL && round % 8 == 7 ? (int)(round / 8 % 12) : -1;
}

/* With h = 0 and a gate whose SiLU is itself, y is the product of the biases. The turn counts
 * through y's type, then the themes of harness/matmul/extremes.h. */
static t4_status plant_biases(t4_builder *builder, int turn, pair_case *pair)
{
    const float gate = 128;
    int64_t n = pair->gate.weights.n;
    float *gates = t4_case_alloc(builder->test, 2 * n * sizeof *gates);
    if (!gates)
        return T4_NO_MEMORY(builder->error, "a generated layer");
    float *ups = gates + n;
    t4_draws *draws = builder->request.draws;
    t4_draw_values(draws, T4_VALUES_NORMAL, T4_F32, ups, n);
    if (turn / 2 < 4)
        t4_plant_lone_extremes(draws, (t4_dtype)(turn % 2), turn / 2, ups, n);
    else
        t4_plant_extremes(draws, (t4_dtype)(turn % 2), turn / 2 % 2, ups, n);
    for (int64_t i = 0; i < n; i++) {
        gates[i] = gate;
        ups[i] /= gate;
    }
    pair->gate.weights.bias = gates;
    pair->up.weights.bias = ups;
    return T4_OK;
}

static void clear_stream(t4_case *test, t4_norm_gate_up_args *norm)
{
    norm->epsilon = 1;
    for (const t4_buffer *buffer = test->buffers; buffer < test->buffers + test->buffer_count;
         buffer++)
        if (buffer->data && (buffer->field == &norm->x || buffer->field == &norm->residual ||
                             buffer->field == &norm->weight))
            memset(buffer->data, 0, buffer->size);
}

static t4_status draw_pair(t4_builder *builder, pair_case *pair)
{
    const t4_case_request *request = &builder->request;
    t4_draws *draws = request->draws;
    bool is_long = t4_draw_one_in(draws, 3);
    t4_layer_recipe recipe = {.typical = builder->usual.k != 0};
    recipe.unusual = !recipe.typical && request->index / 2 % 2;
    recipe.tame = !recipe.typical && !t4_draw_one_in(draws, 4);
    recipe.n = t4_pick_size(builder, "n", t4_builder_size(builder, is_long ? 40 : 200, 32));
    int turn = planted_turn(request);
    recipe.n = turn < 0 ? recipe.n : t4_max(recipe.n, 20);
    recipe.k = t4_pick_size(
        builder, "k",
        t4_builder_size(builder, 400, 64) +
            (is_long ? t4_draw_range(draws, 500, request->size == T4_CASES_FULL ? 4600 : 2300)
                     : 0));
    recipe.whole_vec8s = !recipe.typical && t4_draw_bits(draws, 1);
    recipe.k = recipe.whole_vec8s ? t4_round_up(recipe.k, 8) : recipe.k;
    T4_TRY(t4_format_parse(t4_op_norm_gate_up.formats[request->format], &recipe.format,
                           builder->error));
    T4_TRY(t4_generate_weights(&recipe, draws, builder->test, &pair->gate.weights, builder->error));
    T4_TRY(
        t4_mirror_weights(&pair->gate.weights, builder->test, &pair->up.weights, builder->error));
    return turn < 0 ? T4_OK : plant_biases(builder, turn, pair);
}

static t4_status add_layers(t4_builder *builder, pair_case *pair)
{
    t4_error *error = builder->error;
    t4_packing packing;
    T4_TRY(t4_case_add_layer(builder->test, "gate", &pair->gate, error));
    T4_TRY(t4_pack(&pair->up.weights, &packing, NULL, error));
    /* Scales at the very end of a decoder's range can part the two. */
    if (!builder->kat && strcmp(packing.module, pair->gate.packing.module) != 0)
        pair->up.weights = pair->gate.weights;
    T4_TRY(t4_case_add_layer(builder->test, "up", &pair->up, error));
    pair->args.pair = (t4_gate_up){&pair->gate, &pair->up};
    return t4_gate_up_check(&pair->args.pair, error);
}

static void pick_biases(t4_builder *builder, t4_norm_gate_up_args *call, int64_t n)
{
    t4_draws *draws = builder->request.draws;
    bool gate = t4_pick_option(builder, "gate_bias", false, t4_draw_one_in(draws, 3)),
         up = t4_pick_option(builder, "up_bias", false, t4_draw_one_in(draws, 3));
    if (gate || up)
        call->bias_dtype =
            t4_pick_dtype(builder, "bias_dtype", (t4_dtype)t4_draw_range(draws, 0, T4_F32));
    t4_pick_array(builder, &call->gate_bias, "gate_bias", T4_INPUT, call->bias_dtype, gate * n);
    t4_pick_array(builder, &call->up_bias, "up_bias", T4_INPUT, call->bias_dtype, up * n);
}

static void build(t4_builder *builder)
{
    pair_case *pair = builder->test->state;
    t4_norm_gate_up_args *call = &pair->args.call;
    t4_draws *draws = builder->request.draws;
    if (!t4_builder_note(builder,
                         builder->kat ? read_pair(builder, pair) : draw_pair(builder, pair)) ||
        !t4_builder_note(builder, add_layers(builder, pair)))
        return;
    int64_t n = pair->gate.info.n, k = pair->gate.info.k;
    if (builder->request.size == T4_CASES_MODEL)
        builder->usual.m = t4_min(builder->usual.m, T4_NORM_GATE_UP_MAX_M / 2);
    call->m =
        t4_pick_size(builder, "m", t4_draw_range(draws, 1, 8) + 8 * (builder->request.index % 2));
    if (builder->status == T4_OK)
        t4_builder_note(builder, t4_check_range("norm_gate_up's m", call->m, 1,
                                                T4_NORM_GATE_UP_MAX_M, builder->error));
    t4_pick_norm(builder, t4_draw_bits(draws, 1), T4_NORM_FIELDS(call, k));
    int turn = planted_turn(&builder->request);
    if (turn >= 0) {
        call->y_dtype = (t4_dtype)(turn % 2);
        clear_stream(builder->test, call);
    } else {
        pick_biases(builder, call, n);
    }
    t4_pick_array(builder, &call->y, "y", T4_OUTPUT, call->y_dtype, call->m * n);
    builder->test->flops = 4.0 * (double)(call->m * k * n);
}

/* The four launches that the contract names. */
static t4_status plan_separate(const void *untyped, const t4_planner *to, t4_error *error)
{
    const t4_gate_up_args *args = untyped;
    const t4_norm_gate_up_args *call = &args->call;
    int64_t count = call->m * args->pair.gate->info.n;
    t4_rmsnorm_args norm = t4_gate_up_norm(args);
    norm.y_dtype = T4_F16;
    norm.y = t4_plan_scratch(to->plan, to->workspace, (size_t)(2 * norm.m * norm.k));
    T4_TRY(t4_call_plan(&t4_op_rmsnorm, &norm, to, error));
    t4_address sums[2];
    for (int i = 0; i < 2; i++) {
        sums[i] = t4_plan_scratch(to->plan, to->workspace, (size_t)(4 * count));
        t4_matmul_args product = {i ? args->pair.up : args->pair.gate,
                                  {.m = call->m,
                                   .y_dtype = T4_F32,
                                   .path = T4_PATH_MMA,
                                   .batch_invariant = true,
                                   .bias = i ? call->up_bias : call->gate_bias,
                                   .bias_dtype = call->bias_dtype},
                                  norm.y,
                                  sums[i],
                                  0};
        T4_TRY(t4_call_plan(&t4_op_matmul, &product, to, error));
    }
    t4_swiglu_args last = {count,   T4_F32,  call->y_dtype,       sums[0],
                           sums[1], call->y, .flags = call->flags};
    return t4_call_plan(&t4_op_swiglu, &last, to, error);
}

static t4_status time_pairs(t4_bench *bench, t4_error *error)
{
    static const t4_linear_shape shapes[] = {{1, 14336, 4096}, {16, 14336, 4096}, {0}};
    const t4_op separate = {"separate", t4_op_norm_gate_up.check, .plan = plan_separate};
    enum {
        S4_S3_AND_FP4 = 1 << 1 | 1 << 3 | 1 << 5
    };
    /* A run of every operation at a larger batch leaves this one out. */
    if (!bench->options->op && bench->options->m > T4_NORM_GATE_UP_MAX_M)
        return T4_OK;
    return t4_bench_built(
        bench, &(t4_built_bench){&t4_op_norm_gate_up, shapes, S4_S3_AND_FP4, .peer = &separate},
        error);
}

const t4_cases t4_cases_norm_gate_up = {{4, 500, 3}, build, .bench = time_pairs};
