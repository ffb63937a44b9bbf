#include "ref/formats.h"

#include <float.h>
#include <math.h>

#include "base/util.h"
#include "ref/isa/float.h"

/* The values of bitsandbytes' CUDA dequantiser, where FP4's code 8 is -0. */
static const uint32_t nf4[16] = {
    0xbf800000, 0xbf3239b1, 0xbf066b30, 0xbeca32a0, 0xbe91a24d, 0xbe3d353f, 0xbdba7871, 0x00000000,
    0x3da2faff, 0x3e24cae3, 0x3e7c04dd, 0x3ead033a, 0x3ee1a4b8, 0x3f1007ab, 0x3f3913b3, 0x3f800000,
};
static const uint32_t fp4[16] = {
    0x00000000, 0x3baaaaab, 0x3f2aaaab, 0x3f800000, 0x3eaaaaab, 0x3f000000, 0x3e2aaaab, 0x3e800000,
    0x80000000, 0xbbaaaaab, 0xbf2aaaab, 0xbf800000, 0xbeaaaaab, 0xbf000000, 0xbe2aaaab, 0xbe800000,
};

static const int8_t iq4_levels[16] = {-127, -104, -83, -65, -49, -35, -22, -10,
                                      1,    13,   25,  38,  53,  69,  89,  113};
static const float e2m1[16] = {0,     0.5f,  1,  1.5f,  2,  3,  4,  6,
                               -0.0f, -0.5f, -1, -1.5f, -2, -3, -4, -6};

float t4_ref_table_value(t4_format format, int code)
{
    const t4_meaning *meaning = &t4_formats[format];
    if (meaning->codes == T4_CODES_TABLE)
        return t4_f32_from_bits(meaning->table[code]);
    if (meaning->codes == T4_CODES_E2M1)
        return meaning->scaling == T4_SCALING_E8M0 ? 2 * e2m1[code] : e2m1[code];
    return (float)(meaning->codes == T4_CODES_IQ4 ? iq4_levels[code] : code - meaning->offset);
}

int t4_ref_sub_scale(const t4_weights *weights, int64_t sub_group)
{
    const t4_meaning *format = &t4_formats[weights->format];
    if (!format->sub_group || format->scaling != T4_SCALING_FLOAT)
        return 1;
    int sign_bit = format->mins ? 0 : 1 << (format->sub_bits - 1);
    return (weights->scale_codes[sub_group] ^ sign_bit) - sign_bit;
}

float t4_ref_e4m3_scale(uint8_t code)
{
    return (code & 0x7f) == 0x7f ? (code & 0x80 ? -480.0f : 480.0f) : t4_e4m3_to_f32(code);
}

float t4_ref_scale(const t4_weights *weights, int64_t group)
{
    t4_scaling scaling = t4_formats[weights->format].scaling;
    if (scaling == T4_SCALING_E8M0)
        return (float)t4_f64_from_bits((uint64_t)(weights->scale_codes[group] - 128 + 1023) << 52);
    if (scaling == T4_SCALING_E4M3) {
        const float *row = weights->scales + 2 * (group / (weights->k / weights->group_size));
        return t4_ref_e4m3_scale(weights->scale_codes[group]) * row[0] / row[1];
    }
    if (!weights->scale_map)
        return weights->scales[group];
    float product =
        weights->scale_map[weights->scale_codes[group]] * weights->scales[group / T4_NESTED_BLOCK];
    return product + weights->scale_offset;
}

static float flush_subnormal(float value)
{
    return fabsf(value) < FLT_MIN ? copysignf(0, value) : value;
}

/* A GPU's flushing multiply rounds as if exponents had no floor, and then looks at the result. */
float t4_ref_multiply_flushing(float a, float b)
{
    double product = (double)a * flush_subnormal(b);
    bool tiny = fabs(product) < FLT_MIN * (1 - 0x1p-25);
    return tiny ? copysignf(0, (float)product) : (float)product;
}

static void flat_row(const t4_weights *weights, int64_t n, float *row)
{
    int64_t first = n * weights->k;
    for (int64_t k = 0; k < weights->k;) {
        int64_t block = (first + k) / weights->group_size;
        int64_t end = t4_min(weights->k, (block + 1) * weights->group_size - first);
        float absmax = t4_ref_scale(weights, block);
        for (; k < end; k++)
            row[k] = t4_ref_multiply_flushing(
                t4_ref_table_value(weights->format, weights->codes[first + k]), absmax);
    }
}

/* The min as it is added; -0, which changes nothing, where there is none. */
static float added_min(const t4_weights *weights, int64_t block, int64_t sub_group)
{
    if (!weights->mins)
        return -0.0f;
    return weights->min_codes ? -(weights->mins[block] * weights->min_codes[sub_group])
                              : weights->mins[block];
}

static void block_row(const t4_weights *weights, int64_t n, float *row)
{
    const t4_meaning *format = &t4_formats[weights->format];
    float values[T4_MOST_BLOCK_CODES];
    for (int code = 0; code < 1 << format->bits; code++)
        values[code] = t4_ref_table_value(weights->format, code);
    int size = format->sub_group ? format->sub_group : format->usual_group;
    for (int64_t k = 0, i = n * weights->k; k < weights->k; k += size, i += size) {
        int64_t block = i / format->usual_group;
        float scale = t4_ref_scale(weights, block) * (float)t4_ref_sub_scale(weights, i / size);
        float min = added_min(weights, block, i / size);
        for (int j = 0; j < size; j++)
            row[k + j] = scale * values[weights->codes[i + j]] + min;
    }
}

static void grouped_row(const t4_weights *weights, int64_t n, float *row)
{
    t4_codes codes = t4_formats[weights->format].codes;
    int64_t first_group = n * t4_ceil_div(weights->k, weights->group_size);
    uint32_t group_size = (uint32_t)t4_min(weights->group_size, weights->k);
    int sign_bit = 1 << (t4_formats[weights->format].bits - 1);
    for (uint32_t k = 0; k < weights->k; k++) {
        int64_t group = first_group +
                        (weights->group_index ? (uint32_t)weights->group_index[k] : k / group_size);
        uint8_t code = weights->codes[n * weights->k + k];
        float value;
        if (codes == T4_CODES_E4M3)
            value = t4_e4m3_to_f32(code);
        else if (codes == T4_CODES_ZEROED)
            value = code - weights->zeros[group];
        else
            value = (code ^ sign_bit) - sign_bit;
        row[k] = value * weights->scales[group];
    }
}

#define GROUPED .least_exponent = -90, .usual_group = 128, .row = grouped_row
#define BITSANDBYTES                                                                               \
    .least_exponent = -90, .finest = 9, .usual_group = 64, .min_group = 32, .max_group = 4096,     \
    .flat = true, .row = flat_row
#define BLOCKS(size)                                                                               \
    .usual_group = (size), .min_group = (size), .max_group = (size), .row = block_row
#define K_QUANT(size, width) BLOCKS(T4_SUPER_BLOCK), .sub_group = (size), .sub_bits = (width)
#define MICROSCALED(size, type)                                                                    \
    BLOCKS(size), .least_exponent = -90, .scaling = T4_SCALING_##type, .sub_group = (size),        \
                  .sub_bits = 8

/* So that 2^-e, or for the recipe with mins 2^(14 - e), is an f16. */
#define SCALED .f16_scales = true, .least_exponent = -15
#define MINS .f16_scales = true, .least_exponent = -1

/* A range covers the largest value times the largest scale code, with room to round up. MXFP4 and
 * the recipe with mins (ref/blocks.h) leave more, since their decoders scale up by 2^14. */
/* clang-format off */
#define FORMATS(X)                                                                                 \
    /* format, name,  codes, bits, range */                                                        \
    X(U4,   "u4",   ZEROED, 4, 4,  GROUPED)                                                        \
    X(S4,   "s4",   SIGNED, 4, 4,  GROUPED)                                                        \
    X(U3,   "u3",   ZEROED, 3, 3,  GROUPED)                                                        \
    X(S3,   "s3",   SIGNED, 3, 3,  GROUPED)                                                        \
    X(U8,   "u8",   ZEROED, 8, 8,  GROUPED)                                                        \
    X(S8,   "s8",   SIGNED, 8, 8,  GROUPED)                                                        \
    X(FP8,  "fp8",  E4M3,   8, 9,  GROUPED, .finest = 9)                                           \
    X(NF4,  "nf4",  TABLE,  4, 1,  BITSANDBYTES, .table = nf4, .unit = 0.53f)                      \
    X(FP4,  "fp4",  TABLE,  4, 1,  BITSANDBYTES, .table = fp4, .unit = 2.0f / 3)                   \
    X(Q4_K, "q4_k", OFFSET, 4, 14, K_QUANT(32, 6), MINS, .mins = true)                             \
    X(Q6_K, "q6_k", OFFSET, 6, 12, K_QUANT(16, 8), SCALED, .offset = 32)                           \
    X(Q4_1, "q4_1", OFFSET, 4, 14, BLOCKS(32), MINS, .mins = true)                                 \
    X(Q5_0, "q5_0", OFFSET, 5, 14, BLOCKS(32), MINS, .offset = 16)                                 \
    X(Q5_1, "q5_1", OFFSET, 5, 14, BLOCKS(32), MINS, .mins = true)                                 \
    X(Q2_K, "q2_k", OFFSET, 2, 14, K_QUANT(16, 4), MINS, .mins = true)                             \
    X(Q3_K, "q3_k", OFFSET, 3, 7,  K_QUANT(16, 6), SCALED, .offset = 4)                            \
    X(Q5_K, "q5_k", OFFSET, 5, 14, K_QUANT(32, 6), MINS, .mins = true)                             \
    X(IQ4_NL, "iq4_nl", IQ4,  4, 7,  BLOCKS(32), SCALED)                                           \
    X(IQ4_XS, "iq4_xs", IQ4,  4, 12, K_QUANT(32, 6), SCALED)                                       \
    X(MXFP4,  "mxfp4",  E2M1, 4, 15, MICROSCALED(32, E8M0))                                        \
    X(NVFP4,  "nvfp4",  E2M1, 4, 12, MICROSCALED(16, E4M3))
/* clang-format on */

#define MEANING(format, name, kind, width, largest, ...)                                           \
    [T4_FORMAT_##format] = {T4_CODES_##kind, width, .range = (largest), __VA_ARGS__},
const t4_meaning t4_formats[T4_FORMAT_COUNT] = {FORMATS(MEANING)};

#define NAME(format, name, ...) [T4_FORMAT_##format] = (name),
const char *const t4_format_names[T4_FORMAT_COUNT] = {FORMATS(NAME)};
