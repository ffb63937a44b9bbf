#include "ref/weights.h"

#include <float.h>
#include <math.h>

#include "base/util.h"
#include "ref/isa/float.h"

int t4_ref_code_bits(t4_format format)
{
    static const int bits[T4_FORMAT_COUNT] = {
        [T4_FORMAT_U4] = 4,  [T4_FORMAT_S4] = 4,   [T4_FORMAT_U3] = 3,   [T4_FORMAT_S3] = 3,
        [T4_FORMAT_U8] = 8,  [T4_FORMAT_S8] = 8,   [T4_FORMAT_FP8] = 8,  [T4_FORMAT_NF4] = 4,
        [T4_FORMAT_FP4] = 4, [T4_FORMAT_Q4_K] = 4, [T4_FORMAT_Q6_K] = 6,
    };
    return bits[format];
}

int t4_ref_code_range(t4_format format)
{
    switch (format) {
    case T4_FORMAT_FP8:
        return 9; /* 448 */
    case T4_FORMAT_NF4:
    case T4_FORMAT_FP4:
        return 1; /* 1, and room to round up */
    case T4_FORMAT_Q4_K:
        return 10; /* 63 * 15 + 63 */
    case T4_FORMAT_Q6_K:
        return 12; /* 128 * 32 */
    default:
        return t4_ref_code_bits(format);
    }
}

float t4_ref_table_value(t4_format format, int code)
{
    /* The values of bitsandbytes' CUDA dequantiser, where FP4's code 8 is -0. */
    static const uint32_t nf4[16] = {
        0xbf800000, 0xbf3239b1, 0xbf066b30, 0xbeca32a0, 0xbe91a24d, 0xbe3d353f,
        0xbdba7871, 0x00000000, 0x3da2faff, 0x3e24cae3, 0x3e7c04dd, 0x3ead033a,
        0x3ee1a4b8, 0x3f1007ab, 0x3f3913b3, 0x3f800000,
    };
    static const uint32_t fp4[8] = {
        0x00000000, 0x3baaaaab, 0x3f2aaaab, 0x3f800000,
        0x3eaaaaab, 0x3f000000, 0x3e2aaaab, 0x3e800000,
    };
    return t4_f32_from_bits(format == T4_FORMAT_NF4 ? nf4[code]
                                                    : fp4[code & 7] | (uint32_t)(code & 8) << 28);
}

float t4_ref_absmax(const t4_weights *weights, int64_t block)
{
    if (!weights->scale_codes)
        return weights->scales[block];
    float product =
        weights->scale_map[weights->scale_codes[block]] * weights->scales[block / T4_NESTED_BLOCK];
    return product + weights->scale_offset;
}

static float larger_magnitude(float largest, float value)
{
    return isnan(value) || fabsf(value) > largest ? fabsf(value) : largest;
}

float t4_ref_largest_scale(const t4_weights *weights, int64_t n)
{
    float largest = 0;
    if (t4_format_is_table(weights->format)) {
        int64_t last = ((n + 1) * weights->k - 1) / weights->group_size;
        for (int64_t block = n * weights->k / weights->group_size; block <= last; block++)
            largest = larger_magnitude(largest, t4_ref_absmax(weights, block));
        return largest;
    }
    int64_t groups = t4_ceil_div(weights->k, weights->group_size);
    for (int64_t i = n * groups; i < (n + 1) * groups; i++) {
        largest = larger_magnitude(largest, weights->scales[i]);
        if (weights->format == T4_FORMAT_Q4_K)
            largest = larger_magnitude(largest, weights->mins[i]);
    }
    return largest;
}

static float flush_subnormal(float value)
{
    return fabsf(value) < FLT_MIN ? copysignf(0, value) : value;
}

/* A GPU's flushing multiply rounds as if exponents had no floor, and then looks at the result. */
static float multiply_flushing(float a, float b)
{
    double product = (double)a * flush_subnormal(b);
    bool tiny = fabs(product) < FLT_MIN * (1 - 0x1p-25);
    return tiny ? copysignf(0, (float)product) : (float)product;
}

static void table_row(const t4_weights *weights, int64_t n, float *row)
{
    int64_t first = n * weights->k;
    for (int64_t k = 0; k < weights->k;) {
        int64_t block = (first + k) / weights->group_size;
        int64_t end = t4_min(weights->k, (block + 1) * weights->group_size - first);
        float absmax = t4_ref_absmax(weights, block);
        for (; k < end; k++)
            row[k] = multiply_flushing(
                t4_ref_table_value(weights->format, weights->codes[first + k]), absmax);
    }
}

static void k_quant_row(const t4_weights *weights, int64_t n, float *row)
{
    for (int64_t k = 0, i = n * weights->k; k < weights->k; k++, i++) {
        float scale = weights->scales[i / T4_SUPER_BLOCK];
        int64_t group = i / (weights->format == T4_FORMAT_Q4_K ? 32 : 16);
        if (weights->format == T4_FORMAT_Q4_K) {
            float min = weights->mins[i / T4_SUPER_BLOCK];
            row[k] = scale * weights->scale_codes[group] * weights->codes[i] -
                     min * weights->min_codes[group];
        } else {
            row[k] = scale * (int8_t)weights->scale_codes[group] * (weights->codes[i] - 32);
        }
    }
}

static void grouped_row(const t4_weights *weights, int64_t n, float *row)
{
    int64_t first_group = n * t4_ceil_div(weights->k, weights->group_size);
    uint32_t group_size = (uint32_t)t4_min(weights->group_size, weights->k);
    int sign_bit = 1 << (t4_ref_code_bits(weights->format) - 1);
    for (uint32_t k = 0; k < weights->k; k++) {
        int64_t group = first_group +
                        (weights->group_index ? (uint32_t)weights->group_index[k] : k / group_size);
        uint8_t code = weights->codes[n * weights->k + k];
        float value;
        if (weights->format == T4_FORMAT_FP8)
            value = t4_e4m3_to_f32(code);
        else if (t4_format_has_zeros(weights->format))
            value = code - weights->zeros[group];
        else
            value = (code ^ sign_bit) - sign_bit;
        row[k] = value * weights->scales[group];
    }
}

void t4_ref_weight_row(const t4_weights *weights, int64_t n, float *row)
{
    if (t4_format_is_table(weights->format))
        table_row(weights, n, row);
    else if (t4_format_is_k_quant(weights->format))
        k_quant_row(weights, n, row);
    else
        grouped_row(weights, n, row);
}
