/* The quantiser, in memory and through its files. */
#include <math.h>

#include "base/random.h"
#include "ref/isa/float.h"
#include "ref/weights.h"
#include "t4twin/quantize.h"
#include "tests/checkpoint/sample.h"

static t4_array random_matrix(int64_t n, int64_t k)
{
    t4_random random = {(uint64_t)(n * k)};
    float *data = sample_memory(n * k, sizeof *data);
    /* The first row stays 0, and every fifth is all positive. */
    for (int64_t i = k; i < n * k; i++)
        data[i] = (t4_random_normal(&random) + (i / k % 5 ? 0 : 4)) / 50;
    return (t4_array){T4_F32, 2, n, k, data};
}

static t4_weights *quantize(const t4_array *w, t4_quantize_options options)
{
    t4_error error;
    t4_weights *weights;
    ASSERT_OK(t4_quantize(w, &options, &weights, &error));
    return weights;
}

static float *dequantize(const t4_weights *w)
{
    float *values = sample_memory(w->n * w->k, sizeof *values);
    for (int64_t n = 0; n < w->n; n++)
        t4_ref_weight_row(w, n, values + n * w->k);
    return values;
}

/* With the scales fixed, no other code comes nearer, beyond what f32 rounding can decide. */
TEST_EACH(every_weight_gets_its_nearest_code, 0, T4_FORMAT_COUNT)
{
    t4_format format = (t4_format)_i;
    t4_array w = random_matrix(11, t4_is_block_format(format) ? 512 : 200);
    const float *wanted = w.data;
    t4_weights *weights = quantize(&w, (t4_quantize_options){.format = format});
    const float *chosen = dequantize(weights);
    int64_t count = w.rows * w.columns, wrong = 0;
    for (int code = 0; code < 1 << t4_format_bits(format); code++) {
        t4_weights other = *weights;
        other.codes = memset(sample_memory(count, 1), code, (size_t)count);
        const float *rival = dequantize(&other);
        for (int64_t i = 0; i < count; i++)
            wrong += fabsf(rival[i] - wanted[i]) + 0x1p-24f < fabsf(chosen[i] - wanted[i]);
    }
    ck_assert_int_eq(wrong, 0);
    ck_assert_float_eq(chosen[0], 0);
}

/* The grid spans the weights, so no error passes half of the widest step. */
TEST_EACH(no_weight_is_clipped, 0, T4_FORMAT_COUNT)
{
    static const float half_steps[T4_FORMAT_COUNT] = {
        [T4_FORMAT_U4] = 1 / 15.0f,       [T4_FORMAT_S4] = 1 / 15.0f,
        [T4_FORMAT_U3] = 1 / 7.0f,        [T4_FORMAT_S3] = 1 / 7.0f,
        [T4_FORMAT_U8] = 1 / 255.0f,      [T4_FORMAT_S8] = 1 / 255.0f,
        [T4_FORMAT_FP8] = 16 / 448.0f,    [T4_FORMAT_NF4] = 0.152f,
        [T4_FORMAT_FP4] = 1 / 6.0f,       [T4_FORMAT_Q4_K] = 1 / 15.0f,
        [T4_FORMAT_Q6_K] = 1 / 63.0f,     [T4_FORMAT_Q4_1] = 1 / 15.0f,
        [T4_FORMAT_Q5_0] = 1 / 31.0f,     [T4_FORMAT_Q5_1] = 1 / 31.0f,
        [T4_FORMAT_Q2_K] = 1 / 3.0f,      [T4_FORMAT_Q3_K] = 1 / 7.0f,
        [T4_FORMAT_Q5_K] = 1 / 31.0f,     [T4_FORMAT_IQ4_NL] = 12 / 113.0f,
        [T4_FORMAT_IQ4_XS] = 12 / 113.0f, [T4_FORMAT_MXFP4] = 1 / 4.0f,
        [T4_FORMAT_NVFP4] = 1 / 6.0f,
    };
    t4_array w = random_matrix(1040, 256);
    const float *wanted = w.data;
    const float *chosen = dequantize(quantize(&w, (t4_quantize_options){.format = (t4_format)_i}));
    float largest = 0, worst = 0;
    for (int64_t i = 0; i < w.rows * w.columns; i++) {
        largest = fmaxf(largest, fabsf(wanted[i]));
        worst = fmaxf(worst, fabsf(chosen[i] - wanted[i]));
    }
    /* Rounding a scale up to f16 widens a step by at most 2^-10. */
    ck_assert_float_le(worst, half_steps[_i] * largest * (1 + 0x1p-10f));
}

TEST(nested_statistics_stay_close)
{
    t4_array w = random_matrix(70, 300);
    t4_weights *plain = quantize(&w, (t4_quantize_options){T4_FORMAT_NF4, false, 32});
    t4_weights *nested = quantize(&w, (t4_quantize_options){T4_FORMAT_NF4, true, 32});
    ck_assert_mem_eq(plain->codes, nested->codes, 70 * 300);
    const float *map = nested->scale_map;
    ck_assert(map[0] == -0.99296874f && map[127] == 0 && map[255] == 1);
    /* The map's widest step is 0.9 / 64. */
    for (int64_t j = 0; j < t4_ceil_div(70 * 300, 32); j++)
        ck_assert_float_eq_tol(t4_ref_scale(nested, j), plain->scales[j],
                               nested->scales[j / 256] * 0.0071f);
}

TEST(every_input_type_gives_the_same_codes)
{
    uint16_t f16[64], bf16[64];
    float f32[64];
    double f64[64];
    for (int i = 0; i < 64; i++) {
        f64[i] = f32[i] = (float)(i * 37 % 101 - 50) / 64;
        f16[i] = t4_f32_to_f16(f32[i]);
        bf16[i] = t4_f32_to_bf16(f32[i]);
    }
    void *data[] = {[T4_F16] = f16, [T4_BF16] = bf16, [T4_F32] = f32, [T4_F64] = f64};
    t4_quantize_options options = {T4_FORMAT_U8, false, -1};
    const t4_weights *first = quantize(&(t4_array){T4_F16, 1, 1, 64, f16}, options);
    for (t4_dtype dtype = T4_BF16; dtype <= T4_F64; dtype++)
        ck_assert_mem_eq(quantize(&(t4_array){dtype, 2, 1, 64, data[dtype]}, options)->codes,
                         first->codes, 64);
}

TEST(bad_input_is_refused)
{
    static const struct {
        t4_quantize_options options;
        float value;
        const char *cause;
    } rows[] = {
        {{T4_FORMAT_NF4, false, 48}, 0, "power of two"}, {{T4_FORMAT_U4, false, -2}, 0, "not -2"},
        {{T4_FORMAT_U4, true, 0}, 0, "nested"},          {{T4_FORMAT_Q4_K, false, 0}, 0, "not 40"},
        {{(t4_format)99, false, 0}, 0, "known format"},  {{T4_FORMAT_S4, false, 0}, NAN, "[2, 5]"},
        {{T4_FORMAT_FP4, true, 0}, -INFINITY, "[2, 5]"}, {{T4_FORMAT_S4, false, 0}, 1e6f, "row 2"},
    };
    t4_array w = random_matrix(4, 40);
    t4_error error;
    t4_weights *weights;
    for (size_t i = 0; i < T4_COUNT(rows); i++) {
        ((float *)w.data)[2 * 40 + 5] = rows[i].value;
        ASSERT_FAILS(t4_quantize(&w, &rows[i].options, &weights, &error), T4_ERR_INPUT,
                     rows[i].cause);
    }
    w.rows = 0;
    ASSERT_FAILS(t4_quantize(&w, &(t4_quantize_options){0}, &weights, &error), T4_ERR_INPUT,
                 "0 x 40");
}

static const t4_quantize_options written[] = {
    {T4_FORMAT_S4, false, 0},   {T4_FORMAT_U4, false, 32},  {T4_FORMAT_S3, false, -1},
    {T4_FORMAT_U3, false, 64},  {T4_FORMAT_S8, false, 256}, {T4_FORMAT_U8, false, 24},
    {T4_FORMAT_FP8, false, 16}, {T4_FORMAT_FP8, false, -1}, {T4_FORMAT_FP8, false, 0},
    {T4_FORMAT_NF4, true, 32},  {T4_FORMAT_NF4, false, 0},  {T4_FORMAT_FP4, true, 4096},
};

TEST_EACH(files_hold_what_was_quantised, 0, T4_COUNT(written))
{
    static const int shapes[][2] = {{96, 160}, {13, 67}, {1, 1}};
    t4_error error;
    for (size_t i = 0; i < 2 * T4_COUNT(shapes); i++) {
        t4_array w = random_matrix(shapes[i / 2][0], shapes[i / 2][1]);
        const char *output = test_scratch(test_format("%zu%s", i, i % 2 ? ".safetensors" : ""));
        t4_quantize_job job = {written[_i], .layer = "a.b"};
        ASSERT_OK(t4_array_write(test_scratch("w.npy"), &w, &error));
        ASSERT_OK(t4_quantize_checkpoint(test_scratch("w.npy"), output, &job, &error));
        t4_weights *read = sample_load(output, "a.b"), *made = quantize(&w, written[_i]);
        ck_assert(read->format == made->format && read->n == w.rows && read->k == w.columns);
        ck_assert_int_eq(
            memcmp((void *)dequantize(read), (void *)dequantize(made), 4 * w.rows * w.columns), 0);
    }
}
