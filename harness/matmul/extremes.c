#include "harness/matmul/extremes.h"

#include <math.h>
#include <string.h>

#include "base/error.h"
#include "base/util.h"
#include "lib/weights.h"
#include "ref/dequant.h"
#include "ref/isa/float.h"
#include "ref/weights.h"

/* As f32 patterns: the least that rounds to infinity, the greatest that rounds to zero, and half of
 * a unit in the last place. */
typedef struct ends {
    uint32_t overflow, underflow, half;
} ends;

static ends ends_of(t4_dtype dtype)
{
    return dtype == T4_F16 ? (ends){0x477ff000, 0x33000000, 0x1000}
                           : (ends){0x7f7f8000, 0x00008000, 0x8000};
}

static float with_any_sign(t4_draws *draws, uint32_t magnitude)
{
    return t4_f32_from_bits(magnitude | t4_draw_bits(draws, 1) << 31);
}

/* The list's length is odd and the values take it in turn, so each meets several places. */
void t4_plant_extremes(t4_draws *draws, t4_dtype dtype, bool beyond, float *values, int64_t count)
{
    ends e = ends_of(dtype);
    const uint32_t one = 0x3f800000, within[] = {e.underflow + 1, 0, e.overflow - 1};
    const uint32_t past[] = {one + 3 * e.half, T4_F32_NAN, one + e.half, one + e.half + 1,
                             0x7f800000};
    for (int64_t i = 0; i < count; i++)
        values[i] =
            with_any_sign(draws, beyond ? past[i % T4_COUNT(past)] : within[i % T4_COUNT(within)]);
}

void t4_plant_lone_extremes(t4_draws *draws, t4_dtype dtype, int place, float *values,
                            int64_t count)
{
    int64_t quads = count / 4, first = t4_draw_range(draws, 0, quads - 1);
    int64_t second = (first + t4_draw_range(draws, 1, quads - 1)) % quads;
    values[4 * first + place] = with_any_sign(draws, ends_of(dtype).overflow);
    values[4 * second + place] = with_any_sign(draws, ends_of(dtype).underflow);
}

/* Of a layer's weights that are not zero. */
typedef struct span {
    float least, most;
} span;

static t4_status measure(const t4_weights *weights, t4_case *owner, span *found, t4_error *error)
{
    int64_t count = weights->n * weights->k;
    float *values = t4_case_alloc(owner, count * sizeof *values);
    if (!values)
        return T4_NO_MEMORY(error, "a generated layer");
    T4_TRY(t4_ref_dequant(weights, T4_F32, values, &(uint32_t){0}, error));
    *found = (span){INFINITY, 0};
    for (int64_t i = 0; i < count; i++)
        if (values[i] != 0)
            *found =
                (span){fminf(found->least, fabsf(values[i])), fmaxf(found->most, fabsf(values[i]))};
    return T4_OK;
}

/* A weight at or past the target's end of the range, other than the target. */
static bool is_rival(const float *values, int64_t i, int64_t target, bool overflow)
{
    float size = fabsf(values[i]), wanted = fabsf(values[target]);
    return i != target && (overflow ? size > 0.99f * wanted : size != 0 && size < 1.01f * wanted);
}

t4_status t4_isolate_weight(t4_draws *draws, t4_weights *weights, int64_t target, bool overflow,
                            t4_case *owner, t4_error *error)
{
    enum {
        TARGET_TRIES = 24,
        MOST_PASSES = 200
    };
    int64_t count = weights->n * weights->k;
    float *values = t4_case_alloc(owner, count * sizeof *values), best = overflow ? 0 : INFINITY;
    if (!values)
        return T4_NO_MEMORY(error, "a generated layer");
    /* Codes are borrowed from other weights, as those are sure to be in range and not NaN. */
    uint8_t *codes = (uint8_t *)weights->codes, best_code = codes[target];
    for (int tries = 0; tries < TARGET_TRIES; tries++) {
        codes[target] = codes[t4_draw_range(draws, 0, count - 1)];
        t4_ref_weight_row(weights, target / weights->k, values);
        float size = fabsf(values[target % weights->k]);
        if (overflow ? size > best : size != 0 && size < best) {
            best = size;
            best_code = codes[target];
        }
    }
    codes[target] = best_code;
    int64_t rivals = 1;
    for (int pass = 0; rivals && pass < MOST_PASSES; pass++) {
        T4_TRY(t4_ref_dequant(weights, T4_F32, values, &(uint32_t){0}, error));
        rivals = 0;
        for (int64_t i = 0; i < count; i++)
            if (is_rival(values, i, target, overflow)) {
                codes[i] = codes[t4_draw_range(draws, 0, count - 1)];
                rivals++;
            }
    }
    return T4_OK;
}

/* The nearest that powers of two come, erring towards the end of the range that is aimed at. */
static void rescale_e8m0(t4_weights *weights, float factor, float term)
{
    uint8_t *codes = (uint8_t *)weights->scale_codes;
    int shift = factor == 0 ? 0 : ilogbf(factor) + (factor > 1);
    for (int64_t i = 0; i < weights->n * weights->k / weights->group_size; i++)
        codes[i] = (uint8_t)(factor == 0 ? 127 + ilogbf(term) : codes[i] + shift);
}

/* Each scale s becomes s * factor + term, rounded to f16's precision if it is to be short. */
static void rescale(t4_weights *weights, float factor, float term, bool short_scales)
{
    t4_scaling scaling = t4_formats[weights->format].scaling;
    if (scaling == T4_SCALING_E8M0)
        rescale_e8m0(weights, factor, term);
    /* NVFP4's divisors stay, unless all are to be alike. */
    size_t stride = scaling == T4_SCALING_E4M3 && factor != 0 ? 2 : 1;
    t4_weights_array arrays[T4_WEIGHTS_ARRAYS];
    t4_weights_list_arrays(weights, weights->scale_codes != NULL, arrays);
    for (const t4_weights_array *array = arrays; array < arrays + T4_WEIGHTS_ARRAYS; array++) {
        float *scales = (float *)*array->data;
        if (!scales || (scales != weights->scales && scales != weights->mins))
            continue;
        for (size_t i = 0; i < array->count; i += stride) {
            uint32_t bits = t4_f32_bits(scales[i] * factor + term);
            scales[i] = t4_f32_from_bits(short_scales ? (bits + 0x1000) & ~0x1fffu : bits);
            if (t4_formats[weights->format].f16_scales)
                scales[i] = t4_f16_to_f32(t4_f32_to_f16(scales[i]));
        }
    }
    weights->scale_offset *= factor;
}

t4_status t4_scale_to_end(t4_weights *weights, bool overflow, bool short_scales, t4_case *owner,
                          t4_error *error)
{
    span now;
    T4_TRY(measure(weights, owner, &now, error));
    /* The margins outlast the rounding of a scale to 11 bits. */
    if (now.most > 0)
        rescale(weights, overflow ? 1.001f * 0x1p16f / now.most : 0.999f * 0x1p-25f / now.least, 0,
                short_scales);
    return t4_weights_check(weights, error);
}

t4_status t4_scale_to_brink(t4_weights *weights, t4_case *owner, t4_error *error)
{
    span now;
    rescale(weights, 0, 1, false);
    T4_TRY(measure(weights, owner, &now, error));
    if (now.most > 0)
        rescale(weights, t4_f32_from_bits(ends_of(T4_F16).underflow + 1) / now.least, 0, false);
    return t4_weights_check(weights, error);
}

static void level_array(const t4_weights *weights, const t4_weights_array *array, float size)
{
    void *data = (void *)*array->data;
    t4_scaling scaling = t4_formats[weights->format].scaling;
    int code = scaling == T4_SCALING_E8M0   ? 127 + ilogbf(size)
               : scaling == T4_SCALING_E4M3 ? 0x38
                                            : 1;
    if (data == weights->scales || data == weights->scale_map)
        for (size_t i = 0; i < array->count; i++)
            ((float *)data)[i] =
                data == weights->scales && !(scaling == T4_SCALING_E4M3 && i % 2) ? size : 1;
    else if (data != weights->group_index)
        memset(data, data == weights->scale_codes ? code : 0, array->count * array->element_size);
}

t4_status t4_level_weights(t4_weights *weights, float size, bool long_scale, t4_case *owner,
                           t4_error *error)
{
    float *row = t4_case_alloc(owner, weights->k * sizeof *row);
    if (!row)
        return T4_NO_MEMORY(error, "a generated layer");
    t4_weights_array arrays[T4_WEIGHTS_ARRAYS];
    t4_weights_list_arrays(weights, weights->scale_codes != NULL, arrays);
    weights->scale_offset = 0;
    for (const t4_weights_array *array = arrays; array < arrays + T4_WEIGHTS_ARRAYS; array++)
        if (*array->data)
            level_array(weights, array, size);
    if (long_scale && !t4_formats[weights->format].max_group)
        ((float *)weights->scales)[weights->n * t4_ceil_div(weights->k, weights->group_size) - 1] *=
            1 + 0x1p-20f;
    for (int code = 0; code < 1 << t4_formats[weights->format].bits; code++) {
        memset((uint8_t *)weights->codes, code, weights->n * weights->k);
        t4_ref_weight_row(weights, 0, row);
        if (fabsf(row[0]) == size)
            return t4_weights_check(weights, error);
    }
    return T4_BAD_INPUT(error, "%s has no code that is worth 1", t4_format_name(weights->format));
}
