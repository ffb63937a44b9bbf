/* The grouped matmul through the public calls, against float64 and the emulator's counters. */
#include <math.h>

#include "tests/matmul/layers.h"
#include "tests/support/arrays.h"
#include "tests/support/counting.h"

enum {
    COUNT = 5,
    TOP_K = 2,
    N = 70,
    K = 320, /* no multiple of 128 */
    MOST_TOKENS = 40
};

static void draw_experts(t4_weights *weights, int count, int64_t n, int64_t k)
{
    for (int i = 0; i < count; i++)
        weights[i] =
            generated_layer((t4_layer_recipe){T4_FORMAT_U4, n, k, .typical = true}, (uint64_t)i);
}

static t4_experts *experts_on(t4_device *device, const t4_weights *weights, int count)
{
    t4_error error;
    t4_experts *experts;
    ASSERT_OK(t4_experts_create(device, weights, count, &experts, &error));
    return experts;
}

/* To f32, with no counters. */
static test_array multiply(t4_device *device, const t4_experts *experts, t4_grouped_args args,
                           const int64_t *choices, int64_t outputs)
{
    t4_error error;
    t4_workspace workspace = {0};
    size_t size = (size_t)(args.tokens * args.top_k) * sizeof *choices;
    test_array y = filled_array(device, T4_F32, outputs, NAN);
    args.y = y.at;
    args.y_dtype = T4_F32;
    ASSERT_OK(t4_device_alloc(device, size, &args.choices, &error));
    ASSERT_OK(t4_device_write(device, args.choices, choices, size, &error));
    ASSERT_OK(t4_grouped_matmul_scratch(experts, &args, &workspace.scratch_bytes, &error));
    ASSERT_OK(t4_device_alloc(device, workspace.scratch_bytes, &workspace.scratch, &error));
    ASSERT_OK(t4_grouped_matmul(experts, &args, &workspace, &error));
    return y;
}

/* The matmul's bound, and a rounding for each choice that is added. */
TEST_EACH(a_weighted_sum_of_choices_is_within_its_bound, 0, 6)
{
    static const int64_t batches[] = {1, 6, MOST_TOKENS};
    t4_device *device = device_with((t4_device_options){.backend = T4_BACKEND_EMU});
    t4_weights weights[COUNT];
    draw_experts(weights, COUNT, N, K);
    bool turned = _i % 2;
    int64_t tokens = batches[_i / 2], inputs = turned ? N : K, outputs = turned ? K : N;
    int64_t choices[MOST_TOKENS * TOP_K];
    for (int64_t i = 0; i < tokens * TOP_K; i++)
        choices[i] = (i * i + 1) % COUNT;
    test_array x = normal_array(device, T4_BF16, tokens * inputs, 1, 1),
               scores = normal_array(device, T4_F32, tokens * TOP_K, 1, 2);
    t4_grouped_args args = {tokens,
                            TOP_K,
                            T4_BF16,
                            .scores_dtype = T4_F32,
                            .adds_choices = true,
                            .transposed = turned,
                            .x = x.at,
                            .scores = scores.at};
    const double *y = values_in(
        multiply(device, experts_on(device, weights, COUNT), args, choices, tokens * outputs));
    const double *xs = values_in(x), *factors = values_in(scores);
    const float *dense[COUNT];
    for (int i = 0; i < COUNT; i++)
        dense[i] = dense_weights(&weights[i]);
    for (int64_t at = 0; at < tokens * outputs; at++) {
        double sum = 0, size = 0;
        int64_t token = at / outputs, output = at % outputs;
        for (int64_t i = token * TOP_K; i < (token + 1) * TOP_K; i++)
            for (int64_t k = 0; k < inputs; k++) {
                double term = factors[i] * xs[token * inputs + k] *
                              dense[choices[i]][turned ? k * K + output : output * K + k];
                sum += term;
                size += fabs(term);
            }
        double bound = 0x1p-11 + (4.2 * (double)inputs + 40 + TOP_K) * 0x1p-24;
        ck_assert_double_eq_tol(y[at], sum, bound * size);
    }
}

/* Three tokens take the decode kernel, and forty the tall one. */
TEST_EACH(an_expert_that_nobody_chose_is_not_read, 0, 3)
{
    enum {
        MANY = 8,
        WIDE = 512,
        DEEP = 1088
    };
    static const int64_t batches[] = {1, 3, MOST_TOKENS};
    t4_device *device = counting_device();
    t4_weights weights[MANY];
    draw_experts(weights, MANY, WIDE, DEEP);
    int64_t tokens = batches[_i], choices[MOST_TOKENS * TOP_K];
    for (int64_t i = 0; i < tokens * TOP_K; i++)
        choices[i] = i % 2 ? 6 : 1;
    t4_grouped_args args = {tokens, TOP_K,
                            .x = normal_array(device, T4_F16, tokens * DEEP, 1, 1).at};
    multiply(device, experts_on(device, weights, MANY), args, choices, tokens * TOP_K * WIDE);
    test_counts counts = take_counts();
    double expert_bytes = WIDE * 1152 * (0.5 + 3.0 / 128);
    double rows_bytes = (double)tokens * (2 * DEEP + TOP_K * (4 * 1152 + 4 * WIDE));
    ck_assert_double_eq_tol(counts.dram_bytes, 2 * expert_bytes + rows_bytes, expert_bytes / 20);
    ck_assert_int_eq(counts.launches, tokens == 1 ? 1 : 3);
}

TEST_EACH(a_choice_out_of_range_gives_zeros_and_a_flag, 0, 4)
{
    t4_device *device = device_with((t4_device_options){.backend = (t4_backend)(_i % 2)});
    t4_weights weights[COUNT];
    draw_experts(weights, COUNT, N, K);
    const int64_t choices[] = {COUNT, 2, -1, (INT64_C(1) << 32) + 1};
    int64_t tokens = 1 + _i / 2;
    test_array flags = array_of(device, T4_F32, 1, NULL);
    t4_grouped_args args = {
        tokens, 4 / tokens, .x = normal_array(device, T4_F16, tokens * K, 1, 1).at,
        .bias = filled_array(device, T4_F16, (int64_t)COUNT * N, 1).at, .flags = flags.at};
    const double *y = values_in(
        multiply(device, experts_on(device, weights, COUNT), args, choices, INT64_C(4) * N));
    for (int i = 0; i < 4 * N; i++)
        ck_assert_int_eq(y[i] != 0, i / N == 1);
    ck_assert_uint_eq(word_in(flags), T4_FLAG_BAD_CHOICE);
}

TEST(packed_experts_attach_and_each_is_a_layer)
{
    t4_error error;
    t4_device *device = device_with((t4_device_options){.backend = T4_BACKEND_EMU});
    t4_weights weights[2];
    draw_experts(weights, 2, N, K);
    /* Only the second needs the decoder for f32 scales. */
    ((float *)weights[1].scales)[0] *= 0x1.000002p0f;
    t4_layer_note notes[2];
    t4_packed_layer packed;
    t4_address memory;
    t4_experts *attached;
    ASSERT_OK(t4_experts_pack(weights, 2, notes, &packed, &error));
    ASSERT_OK(t4_device_alloc(device, packed.size, &memory, &error));
    ASSERT_OK(t4_device_write(device, memory, packed.bytes, packed.size, &error));
    ASSERT_FAILS(t4_experts_attach(device, notes, memory, packed.size, &attached, &error),
                 T4_ERR_INPUT, "not one that t4_experts_pack made");
    ASSERT_FAILS(t4_experts_attach(device, &packed.note, memory, 16, &attached, &error),
                 T4_ERR_INPUT, "their note says");
    ASSERT_OK(t4_experts_attach(device, &packed.note, memory, packed.size, &attached, &error));
    test_array x = normal_array(device, T4_F16, K, 1, 1), own = array_of(device, T4_F32, N, NULL);
    size_t stride = packed.size / 2;
    for (int64_t i = 0; i < 2; i++) {
        t4_layer *layer;
        t4_workspace workspace;
        ASSERT_OK(t4_workspace_create(device, 1 << 16, &workspace, &error));
        ASSERT_OK(t4_layer_attach(device, &notes[i], memory + (size_t)i * stride, stride, &layer,
                                  &error));
        ASSERT_OK(t4_matmul(layer, &(t4_matmul_options){1, T4_F16, T4_F32, .path = T4_PATH_MMA},
                            x.at, own.at, 0, &workspace, &error));
        assert_identical(multiply(device, attached, (t4_grouped_args){1, 1, .x = x.at}, &i, N),
                         own);
    }
    t4_experts_destroy(attached);
    t4_packed_layer_free(&packed);
}

TEST_EACH(experts_and_calls_that_do_not_fit_are_refused_with_the_reason, 0, 2)
{
    t4_error error;
    t4_experts *experts;
    t4_device *device = device_with((t4_device_options){.backend = (t4_backend)_i});
    t4_weights usual;
    draw_experts(&usual, 1, 7, K);
    t4_weights shorter = usual, coarse = usual, biased = usual;
    shorter.n--;
    coarse.group_size *= 2;
    biased.bias = usual.scales;
    const struct {
        t4_weights second;
        const char *text;
    } others[] = {{shorter, "expert 1: it is 6 x 320, but expert 0 is 7 x 320"},
                  {coarse, "different groups"},
                  {biased, "a bias of its own"}};
    for (size_t i = 0; i < T4_COUNT(others); i++)
        ASSERT_FAILS(
            t4_experts_create(device, (t4_weights[]){usual, others[i].second}, 2, &experts, &error),
            T4_ERR_INPUT, others[i].text);
    ASSERT_FAILS(t4_experts_create(device, &usual, 0, &experts, &error), T4_ERR_INPUT,
                 "count of experts is 0");
    experts = experts_on(device, &usual, 1);
    const struct {
        t4_grouped_args args;
        const char *text;
    } calls[] = {{{.tokens = 1}, "top_k is 0"},
                 {{T4_MAX_CHOICES, .top_k = 2}, "count of tokens"},
                 {{1, 1, .gate = T4_GATE_SILU}, "an even N"},
                 {{1, 1, .transposed = true, .bias = 16}, "no bias"},
                 {{1, 1, .x = 16, .y = 16}, "the choices"}};
    for (size_t i = 0; i < T4_COUNT(calls); i++)
        ASSERT_FAILS(t4_grouped_matmul(experts, &calls[i].args, &(t4_workspace){0}, &error),
                     T4_ERR_INPUT, calls[i].text);
    ASSERT_OK(
        t4_grouped_matmul(experts, &(t4_grouped_args){.top_k = 1}, &(t4_workspace){0}, &error));
    t4_experts_destroy(experts);
}
