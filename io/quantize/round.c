/* Rounding one group of weights to each format's nearest values. */
#include <math.h>

#include "base/util.h"
#include "io/quantize/quantize.h"
#include "ref/isa/float.h"

float t4_largest_magnitude(const float *values, int64_t count)
{
    float largest = 0;
#pragma omp simd reduction(max : largest)
    for (int64_t i = 0; i < count; i++)
        largest = fabsf(values[i]) > largest ? fabsf(values[i]) : largest;
    return largest;
}

/* The smallest range that holds the values and 0. */
static void value_range(const float *values, int64_t count, float *low, float *high)
{
    float least = 0, most = 0;
#pragma omp simd reduction(min : least) reduction(max : most)
    for (int64_t i = 0; i < count; i++) {
        least = values[i] < least ? values[i] : least;
        most = values[i] > most ? values[i] : most;
    }
    *low = least;
    *high = most;
}

/* Rounded up, so that no weight is clipped, and never 0. Infinite if f16 has none so large. */
static float f16_scale(float wanted)
{
    uint16_t bits = t4_f32_to_f16(wanted);
    return t4_f16_to_f32(bits + (bits == 0 || t4_f16_to_f32(bits) < wanted));
}

/* Ties go to even: adding 1.5 * 2^23 leaves no bits below the units. */
static inline int nearest(float value, int low, int high)
{
    float rounded = (value + 0x1.8p23f) - 0x1.8p23f;
    rounded = rounded > (float)low ? rounded : (float)low;
    return (int)(rounded < (float)high ? rounded : (float)high);
}

/* GPTQ's grids: 2^b - 1 steps across the range, which a symmetric group centres on 0. */
void t4_round_integers(const float *values, int64_t count, int64_t index, uint8_t *codes,
                       t4_unpacked *out)
{
    int top = (1 << t4_format_bits(out->weights.format)) - 1;
    float low, high;
    value_range(values, count, &low, &high);
    float scale = f16_scale((out->zeros ? high - low : 2 * fmaxf(high, -low)) / (float)top);
    int zero = out->zeros ? nearest(-low / scale, 0, top) : top / 2 + 1;
    int flip = t4_code_bias(out->weights.format);
    out->scales[index] = scale;
    if (out->zeros)
        out->zeros[index] = (uint8_t)zero;
#pragma omp simd
    for (int64_t i = 0; i < count; i++)
        codes[i] = (uint8_t)((nearest(values[i] / scale, -zero, top - zero) + zero) ^ flip);
}

/* The least multiple of `unit` that reaches `wanted`, as a count from 1 to `most`. */
static int multiple_above(float wanted, float unit, int most)
{
    return nearest(ceilf(wanted / unit), 1, most);
}

/* A block's scale and scale codes, such that none of its parts gets less than its step. */
static void cover_steps(float *steps, int parts, int64_t index, t4_unpacked *out)
{
    const t4_meaning *format = &t4_formats[out->weights.format];
    int most = format->sub_group ? (1 << (format->sub_bits - !format->mins)) - 1 : 1;
    float largest = t4_largest_magnitude(steps, parts), unit = f16_scale(largest / (float)most);
    /* IQ4 has no level of 0. */
    out->scales[index] = format->codes == T4_CODES_IQ4 && largest == 0 ? 0 : unit;
    for (int j = 0; j < parts; j++) {
        int code = multiple_above(steps[j], unit, most);
        if (format->sub_group)
            out->scale_codes[parts * index + j] = (uint8_t)code;
        steps[j] = unit * (float)code;
    }
}

/* Likewise its min and min codes, from how far each part reaches below 0. */
static void cover_depths(float *depths, int parts, int64_t index, t4_unpacked *out)
{
    const t4_meaning *format = &t4_formats[out->weights.format];
    int most = format->sub_group ? (1 << format->sub_bits) - 1 : 1;
    float unit = f16_scale(t4_largest_magnitude(depths, parts) / (float)most);
    for (int j = 0; j < parts; j++) {
        int code = nearest(ceilf(depths[j] / unit), 0, most);
        if (format->sub_group)
            out->min_codes[parts * index + j] = (uint8_t)code;
        depths[j] = unit * (float)code;
    }
    out->mins[index] = format->sub_group ? unit : -depths[0];
}

/* The least scale code that is worth `step`; what it is worth replaces that. */
static void cover_step_by_code(float *step, int64_t index, t4_unpacked *out)
{
    int low = 0, high = t4_formats[out->weights.format].scaling == T4_SCALING_E8M0 ? 252 : 0x7e;
    while (low < high) {
        int middle = out->scale_codes[index] = (uint8_t)((low + high) / 2);
        if (t4_ref_scale(&out->weights, index) >= *step)
            high = middle;
        else
            low = middle + 1;
    }
    out->scale_codes[index] = (uint8_t)low;
    *step = t4_ref_scale(&out->weights, index);
}

/* How many of 2^n - 1 rising midpoints lie below the value. */
static inline int rank_among(const float *midpoints, int count, float value)
{
    int rank = 0;
    for (int step = (count + 1) / 2; step; step /= 2)
        rank += step * (value > midpoints[rank + step - 1]);
    return rank;
}

void t4_round_block(const t4_codebook *book, const float *values, int64_t index, t4_unpacked *out)
{
    const t4_meaning *format = &t4_formats[out->weights.format];
    int size = format->sub_group ? format->sub_group : format->usual_group;
    int parts = format->usual_group / size, top = (1 << format->bits) - 1;
    bool is_even = format->codes == T4_CODES_OFFSET;
    float reach =
        is_even ? (float)top / 2 : t4_ref_table_value(out->weights.format, book->codes[15]);
    float depths[16] = {0}, steps[16] = {0};
    for (int j = 0; j < parts; j++) {
        value_range(values + size * j, size, &depths[j], &steps[j]);
        depths[j] = fabsf(depths[j]);
    }
    if (format->mins)
        cover_depths(depths, parts, index, out);
    for (int j = 0; j < parts; j++)
        steps[j] =
            format->mins ? (steps[j] + depths[j]) / (float)top : fmaxf(steps[j], depths[j]) / reach;
    if (format->f16_scales)
        cover_steps(steps, parts, index, out);
    else
        cover_step_by_code(steps, index, out);
    for (int i = 0; i < format->usual_group; i++) {
        float value = format->mins ? values[i] + depths[i / size] : values[i];
        value = steps[i / size] ? value / steps[i / size] : 0;
        out->codes[format->usual_group * index + i] =
            is_even
                ? (uint8_t)(nearest(value, -format->offset, top - format->offset) + format->offset)
                : book->codes[rank_among(book->midpoints, 15, value)];
    }
}

t4_codebook t4_codebook_make(t4_format format)
{
    t4_codebook book;
    /* An insertion sort, from the last code so that FP4's -0 comes before its +0. */
    for (int sorted = 0; sorted < 16; sorted++) {
        int code = 15 - sorted, at = sorted;
        for (; at > 0 &&
               t4_ref_table_value(format, book.codes[at - 1]) > t4_ref_table_value(format, code);
             at--)
            book.codes[at] = book.codes[at - 1];
        book.codes[at] = (uint8_t)code;
    }
    for (int i = 0; i < 15; i++) {
        float below = t4_ref_table_value(format, book.codes[i]);
        book.midpoints[i] = (below + t4_ref_table_value(format, book.codes[i + 1])) / 2;
        /* A midpoint goes to the lower value, but FP4's exact 0 is +0. */
        if (book.midpoints[i] == 0)
            book.midpoints[i] = -0x1p-149f;
    }
    return book;
}

/* 0 for a block so small that bitsandbytes' kernel would flush it anyway. */
static float reciprocal(float largest)
{
    return isnormal(largest) ? 1 / largest : 0;
}

float t4_round_to_codebook(const t4_codebook *book, const float *values, int64_t count,
                           uint8_t *codes)
{
    float absmax = t4_largest_magnitude(values, count), factor = reciprocal(absmax);
    for (int64_t i = 0; i < count; i++)
        codes[i] = book->codes[rank_among(book->midpoints, 15, values[i] * factor)];
    return absmax;
}

/* Dettmers' dynamic 8-bit type (ICLR 2022): decade d of 7 is cut into 2^d equal parts, and their
 * centres, with both signs, join 0 and 1. */
static void make_dynamic_map(float *map)
{
    int used = 0;
    double decade = 1e-6;
    for (int parts = 1; parts <= 64; parts *= 2, decade *= 10) {
        for (int i = 0; i < parts; i++, used++) {
            map[128 + used] = (float)(decade * (0.1 + 0.9 * (i + 0.5) / parts));
            map[126 - used] = -map[128 + used];
        }
    }
    map[127] = 0;
    map[255] = 1;
}

void t4_round_nested(const float *absmax, t4_unpacked *out)
{
    float midpoints[T4_NESTED_CODES - 1];
    make_dynamic_map(out->scale_map);
    for (int i = 0; i < T4_NESTED_CODES - 1; i++)
        midpoints[i] = (out->scale_map[i] + out->scale_map[i + 1]) / 2;
    double sum = 0;
    for (int64_t j = 0; j < out->groups; j++)
        sum += absmax[j];
    float offset = out->weights.scale_offset = (float)(sum / (double)out->groups);

    for (int64_t first = 0; first < out->groups; first += T4_NESTED_BLOCK) {
        float centred[T4_NESTED_BLOCK];
        int64_t count = t4_min(T4_NESTED_BLOCK, out->groups - first);
        for (int64_t j = 0; j < count; j++)
            centred[j] = absmax[first + j] - offset;
        float largest = out->scales[first / T4_NESTED_BLOCK] = t4_largest_magnitude(centred, count);
        for (int64_t j = 0; j < count; j++)
            out->scale_codes[first + j] = (uint8_t)rank_among(midpoints, T4_NESTED_CODES - 1,
                                                              centred[j] * reciprocal(largest));
    }
}
