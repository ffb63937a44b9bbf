/* dX = dY W through the public calls, against float64 and against exact answers. */
#include "ref/element.h"
#include "tests/matmul/layers.h"

static float *gradient_of(t4_device *device, const t4_weights *weights, int64_t m,
                          t4_dtype dy_dtype, const void *dy, uint32_t *flags)
{
    t4_error error;
    t4_layer *layer;
    float *dx = sample_memory(m * weights->k + 1, sizeof *dx);
    ASSERT_OK(t4_layer_create(device, weights, &layer, &error));
    ASSERT_OK(t4_matmul_backward_input_host(
        layer, &(t4_backward_input_options){m, dy_dtype, T4_F32}, dy, dx, flags, &error));
    t4_layer_destroy(layer);
    return dx;
}

static t4_device *backend(int index)
{
    return device_with((t4_device_options){.backend = (t4_backend)index});
}

/* The bound is the forward pass's, with N for K. */
TEST_EACH(every_format_is_within_its_bound_of_float64, 0, T4_FORMAT_COUNT)
{
    t4_device *device = backend(T4_BACKEND_REF);
    int checked = 0;
    for (uint64_t seed = 0; seed < 12; seed++) {
        t4_weights weights = generated_layer(
            (t4_layer_recipe){(t4_format)_i, seed % 6 ? 150 : 2100, 40, .unusual = seed % 2,
                              .tame = true, .scattered = seed / 2 % 2},
            seed);
        int64_t m = 1 + (int64_t)seed, n = weights.n, k = weights.k;
        t4_dtype dtype = (t4_dtype)(seed / 4);
        const void *dy = drawn_values(T4_VALUES_NORMAL, dtype, m * n, seed);
        uint32_t flags;
        const float *dx = gradient_of(device, &weights, m, dtype, dy, &flags),
                    *w = dense_weights(&weights);
        checked += !flags;
        for (int64_t i = 0; !flags && i < m * k; i++) {
            double exact = 0, size = 0;
            for (int64_t row = 0; row < n; row++) {
                double term = (double)w[row * k + i % k] * t4_ref_load(dy, dtype, i / k * n + row);
                exact += term;
                size += fabs(term);
            }
            if (!(fabs(dx[i] - exact) <= (0x1p-11 + (4.2 * (double)n + 40) * 0x1p-24) * size))
                ck_abort_msg("seed %d: dx[%d] is %g, not %g", (int)seed, (int)i, dx[i], exact);
        }
    }
    ck_assert_int_ge(checked, 8);
}

static uint16_t *identity(int64_t size)
{
    uint16_t *values = sample_memory(size * size, sizeof *values);
    for (int64_t i = 0; i < size; i++)
        values[i * size + i] = 0x3c00;
    return values;
}

/* Otherwise the gradient would be that of another function. NVFP4's forward pass alone does not
 * round its weights. */
TEST_EACH(both_passes_see_the_same_weights, 0, T4_FORMAT_COUNT)
{
    t4_device *device = backend(T4_BACKEND_EMU);
    t4_weights weights = generated_layer(
        (t4_layer_recipe){(t4_format)_i, 40, 130, .tame = true, .scattered = true}, 3);
    weights.bias = NULL;
    int64_t n = weights.n, k = weights.k;
    const float *turned = product_of(
        device, &weights, (t4_matmul_options){.m = k, .y_dtype = T4_F32, .path = T4_PATH_MMA},
        identity(k), NULL);
    uint32_t flags;
    const float *w = gradient_of(device, &weights, n, T4_F16, identity(n), &flags);
    ck_assert_uint_eq(flags, 0);
    float bound = _i == T4_FORMAT_NVFP4 ? 0x1p-11f + 0x1p-19f : 0;
    for (int64_t i = 0; i < n * k; i++)
        if (!(fabsf(w[i] - turned[i % k * n + i / k]) <= bound * fabsf(w[i])))
            ck_abort_msg("weight %d is %a, and %a forward", (int)i, w[i],
                         turned[i % k * n + i / k]);
}

TEST_EACH(a_row_far_below_the_largest_is_flagged, 0, 2)
{
    t4_weights weights = uniform_layer(2, 128, 9, 8, 1);
    const uint16_t dy[] = {0, 0x3c00};
    uint32_t flags;
    weights.scales = (const float[]){1, 0x1p-17f};
    ck_assert_float_eq(gradient_of(backend(_i), &weights, 1, T4_F16, dy, &flags)[127], 0x1p-17f);
    ck_assert_uint_eq(flags, 0);
    weights.scales = (const float[]){1, 0x1p-45f};
    gradient_of(backend(_i), &weights, 1, T4_F16, dy, &flags);
    ck_assert_uint_eq(flags, T4_FLAG_WEIGHT_UNDERFLOW);
}

TEST_EACH(a_nan_weight_spoils_its_own_column_alone, 0, 2)
{
    uint8_t codes[2][16];
    memset(codes, 0x38, sizeof codes); /* 1.0 */
    codes[1][5] = 0x7f;
    t4_weights weights = {T4_FORMAT_FP8,     .n = 2,
                          .k = 16,           .group_size = 16,
                          .codes = codes[0], .scales = (const float[]){1, 1}};
    uint32_t flags;
    const float *dx =
        gradient_of(backend(_i), &weights, 1, T4_F16, (const uint16_t[]){0x3c00, 0x4000}, &flags);
    for (int k = 0; k < 16; k++)
        ck_assert(k == 5 ? isnan(dx[k]) : dx[k] == 3);
    ck_assert_uint_eq(flags, T4_FLAG_NOT_FINITE);
}

TEST_EACH(bad_calls_are_refused_by_name, 0, 2)
{
    t4_error error;
    t4_layer *layer;
    t4_weights weights = uniform_layer(4, 128, 9, 8, 1);
    t4_workspace none = {0};
    ASSERT_OK(t4_layer_create(backend(_i), &weights, &layer, &error));
    ASSERT_OK(
        t4_matmul_backward_input(layer, &(t4_backward_input_options){0}, 0, 0, 0, &none, &error));
    ASSERT_FAILS(t4_matmul_backward_input(layer, &(t4_backward_input_options){.m = -1}, 16, 16, 0,
                                          &none, &error),
                 T4_ERR_INPUT, "M is -1");
    ASSERT_FAILS(t4_matmul_backward_input(layer, &(t4_backward_input_options){1, T4_F64, T4_F16},
                                          16, 16, 0, &none, &error),
                 T4_ERR_INPUT, "dY is f64");
    ASSERT_FAILS(t4_matmul_backward_input(layer, &(t4_backward_input_options){.m = 1}, 8, 16, 0,
                                          &none, &error),
                 T4_ERR_INPUT, "dY is at 0x8");
}
