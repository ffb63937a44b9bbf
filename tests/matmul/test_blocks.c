/* The block formats: how near the recipes of ref/blocks.h come, and every scale code. */
#include "ref/blocks.h"
#include "ref/isa/float.h"
#include "ref/matmul.h"
#include "tests/matmul/layers.h"

static const t4_format with_ratios[] = {T4_FORMAT_Q2_K, T4_FORMAT_Q4_K, T4_FORMAT_Q5_K};

static t4_device *emulator(void)
{
    return device_with((t4_device_options){.backend = T4_BACKEND_EMU});
}

static float to_f16(double value)
{
    return t4_f16_to_f32(t4_f64_to_f16(value));
}

static t4_weights typical_layer(t4_format format, int64_t n, int64_t k)
{
    return generated_layer((t4_layer_recipe){format, n, k, .typical = true}, 1);
}

static double between_powers(t4_random *random, double low, double high)
{
    return exp2(low + (high - low) * (double)(t4_random_bits(random) >> 11) * 0x1p-53);
}

/* Of V from W 2^-e, as a share of it; and how many V are not that rounded once. */
typedef struct errors {
    double worst;
    int64_t misrounded;
} errors;

static errors errors_of(const t4_weights *weights)
{
    const float *w = dense_weights(weights);
    float *v = sample_memory(weights->k, sizeof *v);
    errors found = {0};
    for (int64_t n = 0; n < weights->n; n++, w += weights->k) {
        int exponent = t4_ref_row_exponent(weights, n);
        t4_ref_block_row(weights, n, exponent, v);
        ck_assert(!t4_ref_block_row_loses_bits(weights, n, exponent));
        for (int64_t k = 0; k < weights->k; k++) {
            double exact = ldexp(w[k], -exponent), error = fabs(to_f16(v[k]) - exact);
            found.misrounded += to_f16(v[k]) != to_f16(exact);
            found.worst = error == 0 ? found.worst : fmax(found.worst, error / fabs(exact));
        }
    }
    return found;
}

/* Scales of every size from f16's least, so subnormals too. */
TEST_EACH(usual_ratios_round_each_weight_once, 0, T4_COUNT(with_ratios))
{
    t4_weights weights = typical_layer(with_ratios[_i], 512, 2048);
    t4_random random = {1};
    for (int64_t i = 0; i < weights.n * weights.k / T4_SUPER_BLOCK; i++) {
        float scale = ((float *)weights.scales)[i] = to_f16(between_powers(&random, -24, -4));
        ((float *)weights.mins)[i] = to_f16(scale * between_powers(&random, 0, 5));
    }
    ck_assert_int_eq(errors_of(&weights).misrounded, 0);
}

TEST_EACH(other_ratios_stay_within_their_bound, 0, T4_COUNT(with_ratios))
{
    t4_weights weights = typical_layer(with_ratios[_i], 512, 2048);
    t4_random random = {1};
    for (int64_t i = 0; i < weights.n * weights.k / T4_SUPER_BLOCK; i++) {
        double scale = between_powers(&random, -26, 1.9), min = between_powers(&random, -26, 1.9);
        if (i % 2)
            min = fmin(3.9, scale * between_powers(&random, -4, 10));
        ((float *)weights.scales)[i] = to_f16(i % 7 ? scale : -scale);
        ((float *)weights.mins)[i] = to_f16(i % 5 ? min : -min);
    }
    ck_assert_double_le(errors_of(&weights).worst, 2.2 * 0x1p-11);
    assert_matches_twin(emulator(), &weights, (t4_matmul_options){.m = 1, .y_dtype = T4_F32});
}

TEST(the_backward_pass_of_nvfp4_stays_within_its_bound)
{
    t4_weights weights = typical_layer(T4_FORMAT_NVFP4, 512, 2048);
    for (int64_t i = 0; i < weights.n * weights.k / 16; i++)
        ((uint8_t *)weights.scale_codes)[i] = (uint8_t)i;
    errors found = errors_of(&weights);
    ck_assert_double_le(found.worst, 0x1p-11 + 0x1p-19);
    ck_assert_int_lt(found.misrounded, weights.n * weights.k / 500);
}

TEST_EACH(a_scale_that_f16_cannot_hold_is_flagged, T4_FORMAT_Q4_K, T4_FORMAT_IQ4_XS + 1)
{
    t4_weights weights = typical_layer((t4_format)_i, 1, 512);
    const void *x = drawn_values(T4_VALUES_NORMAL, T4_F16, weights.k, 1);
    t4_device *devices[] = {device_with((t4_device_options){0}), emulator()};
    ((float *)weights.scales)[0] = 0x1p-24f;
    for (int i = 0; i < 4; i++) {
        uint32_t flags;
        ((float *)weights.scales)[1] = i / 2 ? 1024 : 3;
        product_of(devices[i % 2], &weights,
                   (t4_matmul_options){.m = 1, .y_dtype = T4_F32, .path = T4_PATH_MMA}, x, &flags);
        ck_assert_uint_eq(flags, i / 2 ? T4_FLAG_WEIGHT_UNDERFLOW : 0);
    }
}

/* Row n has scale code n, and every code. */
static t4_weights every_scale_code(t4_format format)
{
    t4_weights weights = typical_layer(format, 256, 32);
    for (int64_t i = 0; i < weights.n * weights.k; i++) {
        ((uint8_t *)weights.codes)[i] = (uint8_t)((i + i / 32) % 16);
        ((uint8_t *)weights.scale_codes)[i / weights.group_size] = (uint8_t)(i / 32);
    }
    return weights;
}

TEST_EACH(the_kernels_take_every_scale_code, T4_FORMAT_MXFP4, T4_FORMAT_NVFP4 + 1)
{
    t4_weights weights = every_scale_code((t4_format)_i);
    t4_error error;
    t4_layer *layer;
    t4_device *device = emulator();
    size_t size = (size_t)(weights.n * weights.k) * sizeof(float);
    void *w = sample_memory((int64_t)size, 1);
    ASSERT_OK(t4_layer_create(device, &weights, &layer, &error));
    ASSERT_OK(t4_dequant_host(layer, T4_F32, w, NULL, &error));
    ck_assert_mem_eq(w, dense_weights(&weights), size);
    for (t4_path path = T4_PATH_SIMT; path <= T4_PATH_MMA; path++)
        assert_matches_twin(device, &weights,
                            (t4_matmul_options){.m = 2, .y_dtype = T4_F32, .path = path});
}

/* Files give a group of zeros the least scale. */
TEST(a_vanishing_mxfp4_scale_is_flagged_only_with_a_weight_to_lose)
{
    t4_weights weights = typical_layer(T4_FORMAT_MXFP4, 1, 64);
    const void *x = drawn_values(T4_VALUES_NORMAL, T4_F16, weights.k, 1);
    ((uint8_t *)weights.scale_codes)[1] = 0;
    for (int code = 8; code < 10; code++) {
        uint32_t flags;
        memset((uint8_t *)weights.codes + 32, code, 32);
        product_of(emulator(), &weights, (t4_matmul_options){.m = 1, .path = T4_PATH_MMA}, x,
                   &flags);
        ck_assert_uint_eq(flags, code == 8 ? 0 : T4_FLAG_WEIGHT_UNDERFLOW);
    }
}

TEST(nvfp4_needs_a_finite_quotient)
{
    static const float pairs[][2] = {{1, 0}, {0, 0}, {NAN, 1}, {1, INFINITY}, {1e38f, 1e38f}};
    t4_weights weights = typical_layer(T4_FORMAT_NVFP4, 1, 16);
    t4_error error;
    for (size_t i = 0; i < T4_COUNT(pairs); i++) {
        weights.scales = pairs[i];
        ck_assert_int_eq(t4_weights_check(&weights, &error), T4_ERR_INPUT);
        ck_assert_ptr_nonnull(strstr(error.message, "row 0 has a scale"));
    }
}
