/* The INT8 path: its error, what its bits depend on, and what it refuses. */
#include <math.h>

#include "lib/embedded.h"
#include "ref/element.h"
#include "tests/matmul/layers.h"
#include "tests/support/counting.h"

static const t4_format formats[] = {T4_FORMAT_U4, T4_FORMAT_S4, T4_FORMAT_S8};

static t4_weights layer_of(t4_format format, int64_t n, int64_t k, int64_t group_size,
                           uint64_t seed)
{
    t4_layer_recipe recipe = {
        format, n, k, .unusual = seed % 2, .tame = true, .group_size = group_size};
    t4_weights weights = generated_layer(recipe, seed);
    weights.bias = NULL;
    return weights;
}

static t4_matmul_options int8_of(int64_t m, t4_dtype x_dtype)
{
    return (t4_matmul_options){m, x_dtype, T4_F32, .activations = T4_ACTIVATIONS_INT8};
}

static t4_device *on(t4_backend backend)
{
    return device_with((t4_device_options){.backend = backend});
}

static int64_t group_of(const t4_weights *weights, int64_t k)
{
    return weights->group_index ? weights->group_index[k] : k / weights->group_size;
}

/* An x is off by at most half a step, and a step is at most 1/127 of its group's largest. The
 * scales, each product and each of the sums round once more. */
TEST_EACH(the_error_against_float64_is_within_half_a_step, 0, 36)
{
    enum {
        M = 3,
        N = 8,
        K = 700
    };
    static const int64_t group_sizes[] = {128, 200, 256, K};
    t4_weights weights = layer_of(formats[_i % 3], N, K, group_sizes[_i / 9], (uint64_t)_i);
    t4_dtype dtype = (t4_dtype)(_i / 3 % 3);
    void *x = drawn_values(_i % 2 ? T4_VALUES_NORMAL : T4_VALUES_CANCELLING, dtype, M * K, 5);
    float *y = product_of(on(T4_BACKEND_REF), &weights, int8_of(M, dtype), x, NULL);
    float *w = dense_weights(&weights);
    for (int64_t i = 0; i < M * N; i++) {
        double largest[K] = {0}, exact = 0, steps = 0, magnitude = 0;
        for (int64_t k = 0; k < K; k++)
            largest[group_of(&weights, k)] =
                fmax(largest[group_of(&weights, k)], fabsf(t4_ref_load(x, dtype, i / N * K + k)));
        for (int64_t k = 0; k < K; k++) {
            double weight = w[i % N * K + k], term = weight * t4_ref_load(x, dtype, i / N * K + k);
            exact += term;
            magnitude += fabs(term);
            steps += fabs(weight) * largest[group_of(&weights, k)] / 127;
        }
        double bound = steps / 2 + (K / 64.0 + 8) * 0x1p-24 * (magnitude + steps);
        ck_assert_double_le(fabs(y[i] - exact), bound);
        /* The errors are independent and uniform, so their sum is far smaller. */
        ck_assert_double_le(fabs(y[i] - exact), bound / 4);
    }
}

TEST(an_outlier_costs_only_its_own_run_precision)
{
    t4_weights weights = layer_of(T4_FORMAT_S8, 8, 384, 384, 2);
    weights.group_index = NULL;
    uint8_t *codes = (uint8_t *)weights.codes;
    for (int n = 0; n < 8; n++)
        memset(codes + n * 384, 0, 128);
    float *x = drawn_values(T4_VALUES_NORMAL, T4_F32, 384, 1);
    float *plain = product_of(on(T4_BACKEND_REF), &weights, int8_of(1, T4_F32), x, NULL);
    x[7] = 1e6f;
    ck_assert_mem_eq(product_of(on(T4_BACKEND_EMU), &weights, int8_of(1, T4_F32), x, NULL), plain,
                     8 * sizeof *plain);
}

/* 128 x 127 x -128 is the largest that a run's integer sum can be. */
TEST_EACH(the_largest_sums_are_exact, 0, 2)
{
    t4_weights weights = uniform_layer(8, 256, 0x80, 0, 1);
    weights.format = T4_FORMAT_S8;
    weights.zeros = NULL;
    float x[256];
    for (int k = 0; k < 256; k++)
        x[k] = _i ? 127 : -127;
    float *y = product_of(on(T4_BACKEND_EMU), &weights, int8_of(1, T4_F32), x, NULL);
    ck_assert_float_eq(y[7], 256 * -128 * x[0]);
}

TEST_EACH(a_row_has_the_same_bits_in_any_batch_and_on_any_gpu, 0, T4_COUNT(formats))
{
    enum {
        M = 75,
        N = 250,
        K = 300
    };
    t4_weights weights = layer_of(formats[_i], N, K, 128, 4);
    uint16_t *x = drawn_values(T4_VALUES_NORMAL, T4_F16, M * K, 3);
    t4_device *small = device_with((t4_device_options){.backend = T4_BACKEND_EMU, .sms = 1});
    t4_device *hopper =
        device_with((t4_device_options){T4_BACKEND_EMU, T4_ARCH_HOPPER, .sms = 132});
    float *all = product_of(small, &weights, int8_of(M, T4_F16), x, NULL);
    float *last = product_of(hopper, &weights, int8_of(1, T4_F16), x + (M - 1) * K, NULL);
    ck_assert_mem_eq(last, all + (M - 1) * N, N * sizeof *last);
}

TEST_EACH(what_is_not_finite_spoils_its_own_row_and_is_flagged, 0, 6)
{
    static const float values[] = {NAN, -INFINITY, 0x1p110f};
    t4_weights weights = layer_of(T4_FORMAT_U4, 8, 256, 128, 2);
    float *x = drawn_values(T4_VALUES_NORMAL, T4_F32, 2 * 256, 1);
    x[200] = values[_i / 2];
    uint32_t flags;
    float *y = product_of(on(_i % 2 ? T4_BACKEND_EMU : T4_BACKEND_REF), &weights,
                          int8_of(2, T4_F32), x, &flags);
    for (int i = 0; i < 16; i++)
        ck_assert(i < 8 ? isnan(y[i]) : isfinite(y[i]));
    ck_assert_uint_eq(flags, T4_FLAG_NOT_FINITE);
}

TEST_EACH(shared_memory_has_no_conflicts_and_a_short_tile_skips_its_missing_rows, 0, 4)
{
    t4_linear_shape shape = {_i % 2 ? 200 : 16, 2048, 128};
    test_counts counts = count_built(&t4_op_matmul_int8, &t4_op_matmul_int8, _i / 2 * 2, shape);
    ck_assert_double_eq(counts.bank_conflicts, 0);
    ck_assert_double_le(counts.mma_flops,
                        2.0 * (double)(t4_round_up(shape.m, 16) * shape.n * shape.k));
}

TEST(a_modelled_launch_takes_less_energy_than_the_exact_one)
{
    if (!t4_embedded_module("matmul/int8", "cubin")) {
        test_skip("ptxas is not installed");
        return;
    }
    t4_error error;
    t4_replayed exact, int8;
    t4_layer_size size = {T4_FORMAT_U4, .n = 2048, .k = 512};
    ASSERT_OK(t4_replay_matmul(&size, &(t4_matmul_options){.m = 256}, &exact, &error));
    t4_matmul_options options = {.m = 256, .activations = T4_ACTIVATIONS_INT8};
    ASSERT_OK(t4_replay_matmul(&size, &options, &int8, &error));
    ck_assert_double_lt(int8.joules, exact.joules);
}

static const struct {
    t4_format format;
    int group_size;
    t4_path path;
    int activations;
    const char *cause;
} refusals[] = {
    {T4_FORMAT_NF4, 0, T4_PATH_AUTO, 1, "need u4, s4 or s8 weights, and these are nf4"},
    {T4_FORMAT_U8, 128, T4_PATH_AUTO, 1, "these are u8"},
    {T4_FORMAT_S4, 127, T4_PATH_MMA, 1, "these have groups of 127"},
    {T4_FORMAT_U4, 128, T4_PATH_SIMT, 1, "not on the simt path"},
    {T4_FORMAT_U4, 128, T4_PATH_AUTO, 2, "2 is not a kind of activations"},
};

TEST_EACH(others_are_refused_by_name, 0, 2 * T4_COUNT(refusals))
{
    t4_error error;
    t4_layer *layer;
    t4_weights weights = layer_of(refusals[_i / 2].format, 8, 256, refusals[_i / 2].group_size, 2);
    ASSERT_OK(
        t4_layer_create(on(_i % 2 ? T4_BACKEND_EMU : T4_BACKEND_REF), &weights, &layer, &error));
    t4_matmul_options options = {1, .path = refusals[_i / 2].path,
                                 .activations = (t4_activations)refusals[_i / 2].activations};
    uint16_t x[256] = {0}, y[8];
    ck_assert_int_eq(t4_matmul_host(layer, &options, x, y, NULL, &error), T4_ERR_INPUT);
    ASSERT_CONTAINS(error.message, refusals[_i / 2].cause);
}

TEST(a_models_prefill_is_modelled_with_them)
{
    t4_error error;
    t4_profile t4;
    t4_llm llm;
    t4_estimate exact, int8;
    t4_llm_step step = {"u4", 1, 512, .prefill = true};
    ASSERT_OK(t4_profile_load("t4", &t4, &error));
    ASSERT_OK(t4_llm_load("llama-3-8b", &llm, &error));
    ASSERT_OK(t4_model_step(&t4, &llm, &step, &exact, &error));
    step.int8_activations = true;
    ASSERT_OK(t4_model_step(&t4, &llm, &step, &int8, &error));
    ck_assert_double_eq(int8.flops, exact.flops);
    ck_assert_double_lt(int8.us, exact.us);
    step.weights = "nf4";
    ck_assert_int_eq(t4_model_step(&t4, &llm, &step, &int8, &error), T4_ERR_INPUT);
}
