/* The twins against float64 and against exact answers: twins can agree and both be wrong. */
#include "ref/element.h"
#include "ref/matmul.h"
#include "tests/matmul/layers.h"

static t4_device *twins(void)
{
    return device_with((t4_device_options){0});
}

static t4_device *emulator(void)
{
    return device_with((t4_device_options){.backend = T4_BACKEND_EMU});
}

static t4_path path_of(int index)
{
    return index % 2 ? T4_PATH_MMA : T4_PATH_SIMT;
}

/* As shares of the sum of magnitudes. SIMT rounds at most K + 20 times by 2^-24. MMA rounds each
 * weight by 2^-11; each of its 3 K / 8 instructions cuts 9 terms by 2^-24 and the sum by 2^-23. */
static double error_bound(t4_path path, int64_t k)
{
    return path == T4_PATH_SIMT ? (double)(k + 20) * 0x1p-24
                                : 0x1p-11 + (11 * 3 * (double)k / 8 + 40) * 0x1p-24;
}

TEST_EACH(every_format_is_within_its_bound_of_float64, 0, T4_FORMAT_COUNT)
{
    t4_device *device = twins();
    int checked = 0;
    for (uint64_t seed = 0; seed < 24; seed++) {
        t4_weights weights = generated_layer(
            (t4_layer_recipe){(t4_format)_i, 19, seed % 3 ? 200 : 2300, .unusual = seed / 2 % 2},
            seed);
        t4_matmul_options options = {.m = 1 + 3 * (int64_t)seed,
                                     .x_dtype = (t4_dtype)(seed / 4 % 3),
                                     .y_dtype = T4_F32,
                                     .path = path_of((int)seed)};
        const void *x =
            drawn_values(T4_VALUES_NORMAL, options.x_dtype, options.m * weights.k, seed);
        uint32_t flags;
        const float *y = product_of(device, &weights, options, x, &flags),
                    *w = dense_weights(&weights);
        checked += !flags;
        for (int64_t i = 0; !flags && i < options.m * weights.n; i++) {
            double exact = t4_ref_bias(&weights, i % weights.n), size = fabs(exact);
            for (int64_t k = 0; k < weights.k; k++) {
                double term = (double)w[i % weights.n * weights.k + k] *
                              t4_ref_load(x, options.x_dtype, i / weights.n * weights.k + k);
                exact += term;
                size += fabs(term);
            }
            if (!(fabs(y[i] - exact) <=
                  error_bound(options.path, weights.k) * size + (double)weights.k * 0x1p-149))
                ck_abort_msg("seed %d: y[%d] is %g, not %g", (int)seed, (int)i, y[i], exact);
        }
    }
    ck_assert_int_ge(checked, 10);
}

/* Row m of x picks input m. The result is dequant's: all of it on SIMT, 11 bits of it on MMA,
 * or 12 where the sums are scaled, and 22 for NVFP4. */
TEST_EACH(one_hot_rows_return_the_weights, 0, T4_FORMAT_COUNT)
{
    for (int variant = 0; variant < 4; variant++) {
        t4_weights weights = generated_layer(
            (t4_layer_recipe){(t4_format)_i, 5, 160, .unusual = variant / 2, .typical = true}, 1);
        uint16_t *x = sample_memory(weights.k * weights.k, sizeof *x);
        for (int64_t k = 0; k < weights.k; k++)
            x[k * weights.k + k] = 0x3c00;
        t4_matmul_options options = {
            .m = weights.k, .y_dtype = T4_F32, .path = path_of(variant), .batch_invariant = true};
        const float *y = product_of(twins(), &weights, options, x, NULL),
                    *w = dense_weights(&weights);
        for (int64_t i = 0; i < weights.n * weights.k; i++) {
            int exponent;
            float rounded = rintf(2048 * frexpf(w[i], &exponent));
            float wanted = options.path == T4_PATH_SIMT ? w[i] : ldexpf(rounded, exponent - 11);
            float got = y[i % weights.k * weights.n + i / weights.k];
            bool is_scaled = options.path == T4_PATH_MMA &&
                             (t4_ref_scales_sums(&weights) || _i == T4_FORMAT_NVFP4);
            float bound = _i == T4_FORMAT_NVFP4 ? 0x1p-22f : 0x1p-12f;
            if (is_scaled ? !(fabsf(got - w[i]) <= bound * fabsf(w[i])) : got != wanted)
                ck_abort_msg("variant %d: weight %d is not %a", variant, (int)i, wanted);
        }
    }
}

TEST_EACH(subnormal_f16_weights_come_back_exactly, 0, 2)
{
    t4_weights weights = uniform_layer(1, 128, 3, 0, 0x1p-24f);
    const uint16_t x[128] = {0x3c00};
    const uint16_t *y =
        product_of(emulator(), &weights, (t4_matmul_options){.m = 1, .path = path_of(_i)}, x, NULL);
    ck_assert_uint_eq(y[0], 3);
}

static void *filled_rows(t4_dtype dtype, int64_t m, int64_t k, float first_half, float second_half)
{
    void *x = sample_memory(m * k, t4_dtype_size(dtype));
    for (int64_t i = 0; i < m * k; i++)
        t4_ref_store(x, dtype, i, i % k < k / 2 ? first_half : second_half);
    return x;
}

/* Kernels that sum in f16, or scale late, overflow on these. */
TEST_EACH(large_partial_sums_do_not_overflow, 0, 6)
{
    static const int64_t batches[] = {1, 12, 40};
    t4_device *device = emulator();
    t4_weights ones = uniform_layer(1, 4096, 9, 8, 1),
               sevens = uniform_layer(1, 4096, 15, 8, 0x1p-10f);
    for (size_t i = 0; i < T4_COUNT(batches); i++) {
        t4_matmul_options options = {
            .m = batches[i], .x_dtype = (t4_dtype)(_i / 2), .path = path_of(_i)};
        const uint16_t *cancelled = product_of(
            device, &ones, options, filled_rows(options.x_dtype, options.m, 4096, 64, -64), NULL);
        const uint16_t *scaled = product_of(
            device, &sevens, options, filled_rows(options.x_dtype, options.m, 4096, 8, 8), NULL);
        ck_assert_uint_eq(cancelled[options.m - 1], 0);
        ck_assert_float_eq(t4_f16_to_f32(scaled[options.m - 1]), 224);
    }
}

/* Integers whose magnitudes add up to less than 2^24; the f32 ones need all three planes. */
TEST_EACH(exact_sums_are_exact, 0, 6)
{
    enum {
        N = 9,
        K = 256,
        M = 3
    };
    t4_dtype dtype = (t4_dtype)(_i / 2);
    t4_weights weights = uniform_layer(N, K, 0, 8, 0.125f);
    uint8_t *codes = sample_codes(N * K, 4, 1);
    void *x = sample_memory(M * K, 4);
    t4_random random = {1};
    for (int i = 0; i < M * K; i++)
        t4_ref_store(x, dtype, i,
                     i % K || dtype != T4_F32 ? (float)t4_random_below(&random, 255) - 127
                                              : 0x1p23f - 1);
    for (int n = 0; n < N; n++)
        codes[n * K] = 7 + n % 3;
    weights.codes = codes;
    const float *y = product_of(
        emulator(), &weights,
        (t4_matmul_options){.m = M, .x_dtype = dtype, .y_dtype = T4_F32, .path = path_of(_i)}, x,
        NULL);
    for (int i = 0; i < M * N; i++) {
        int64_t sum = 0;
        for (int k = 0; k < K; k++)
            sum += (codes[i % N * K + k] - 8) * (int64_t)t4_ref_load(x, dtype, i / N * K + k);
        ck_assert_double_eq(y[i], (double)sum / 8);
    }
}

TEST_EACH(values_far_outside_f16_keep_their_size, 0, 4)
{
    static const float sizes[][2] = {
        {0x1p80f, 0x1p-70f}, {0x1p-100f, 0x1p60f}, {0x1p126f, 0x1p-70f}};
    t4_device *device = emulator();
    for (size_t i = 0; i < T4_COUNT(sizes); i++) {
        t4_weights weights = uniform_layer(1, 128, 11, 8, sizes[i][1]);
        t4_matmul_options options = {
            .m = 1, .x_dtype = _i / 2 ? T4_F32 : T4_BF16, .y_dtype = T4_BF16, .path = path_of(_i)};
        uint32_t flags;
        const uint16_t *y =
            product_of(device, &weights, options,
                       filled_rows(options.x_dtype, 1, 128, sizes[i][0], sizes[i][0]), &flags);
        ck_assert_float_eq(t4_bf16_to_f32(y[0]), 384 * (sizes[i][0] * sizes[i][1]));
        ck_assert_uint_eq(flags, 0);
    }
}

static uint32_t flags_of(const t4_weights *weights, t4_path path, t4_dtype y_dtype, float first,
                         float second)
{
    uint32_t on_ref, on_emu;
    t4_matmul_options options = {.m = 1, .x_dtype = T4_BF16, .y_dtype = y_dtype, .path = path};
    const void *x = filled_rows(T4_BF16, 1, weights->k, first, second);
    product_of(twins(), weights, options, x, &on_ref);
    product_of(emulator(), weights, options, x, &on_emu);
    ck_assert_uint_eq(on_ref, on_emu);
    return on_emu;
}

TEST(no_infinity_or_zero_is_silent)
{
    t4_weights ones = uniform_layer(1, 256, 9, 8, 1), spread = ones;
    spread.scales = (const float[]){1, 0x1p-45f};
    ck_assert_uint_eq(flags_of(&ones, T4_PATH_MMA, T4_F16, 255, 256), 0);
    ck_assert_uint_eq(flags_of(&ones, T4_PATH_MMA, T4_F16, 256, 256), T4_FLAG_NOT_FINITE);
    ck_assert_uint_eq(flags_of(&ones, T4_PATH_SIMT, T4_F32, NAN, 1), T4_FLAG_NOT_FINITE);
    ck_assert_uint_eq(flags_of(&ones, T4_PATH_SIMT, T4_F16, 0x1p-33f, 0x1p-33f),
                      T4_FLAG_OUTPUT_UNDERFLOW);
    ck_assert_uint_eq(flags_of(&ones, T4_PATH_SIMT, T4_F16, 0x1p-33f, 0x1p-32f), 0);
    ck_assert_uint_eq(flags_of(&ones, T4_PATH_MMA, T4_F32, 1, 0x1.fep-31f), 0);
    ck_assert_uint_eq(flags_of(&ones, T4_PATH_MMA, T4_F32, 1, 0x1.fep-32f),
                      T4_FLAG_INPUT_UNDERFLOW);
    ck_assert_uint_eq(flags_of(&ones, T4_PATH_MMA, T4_F32, 0x1p100f, 0x1p-100f),
                      T4_FLAG_INPUT_UNDERFLOW);
    ck_assert_uint_eq(flags_of(&ones, T4_PATH_SIMT, T4_F32, 0x1p100f, 0x1p-100f), 0);
    ck_assert_uint_eq(flags_of(&spread, T4_PATH_MMA, T4_F32, 0, 1), T4_FLAG_WEIGHT_UNDERFLOW);
    ck_assert_uint_eq(flags_of(&spread, T4_PATH_SIMT, T4_F32, 0, 1), 0);
}
