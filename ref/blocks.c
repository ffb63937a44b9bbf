#include "ref/blocks.h"

#include <math.h>

#include "base/util.h"
#include "ref/isa/float.h"
#include "ref/weights.h"

/* The contract's R. Doubles hold what it is given exactly. */
static double half(double value)
{
    return t4_f16_to_f32(t4_f64_to_f16(value));
}

float t4_ref_min_ratio(float scale, float min)
{
    double ratio = half((double)min / scale);
    return ratio > 0 && isfinite(ratio) ? (float)ratio : 0;
}

/* The weights of one row that share all their scales. */
typedef struct group {
    const t4_weights *weights;
    int64_t n, block, index;
    double factor;       /* 2^-e */
    const float *levels; /* each code's value */
} group;

/* Each of these gives every code's V. */

static void with_mins(const group *at, float *v)
{
    const t4_weights *w = at->weights;
    float d = w->scales[at->block], m = d;
    double s = t4_ref_sub_scale(w, at->index), t = t4_formats[w->format].offset, ratio = 0;
    if (w->min_codes) {
        m = w->mins[at->block];
        t = w->min_codes[at->index];
        ratio = t4_ref_min_ratio(d, m);
    } else if (w->mins) {
        m = -w->mins[at->block];
        t = 1;
    }
    /* As in the kernel, whole numbers are taken at 2^-14, where none overflows. */
    double c = t4_f16_to_f32(t4_f64_to_f16((256 * ratio + 1024) * 0x1p-14) & 0x7c00);
    double z = half(c + ratio * t * 0x1p-14) - c;
    double scale = d * at->factor * 0x1p14, min = m * at->factor * t;
    double r = half(half(half(min) - z * scale) + half(min - half(min)));
    for (int q = 0; q < 1 << t4_formats[w->format].bits; q++)
        v[q] = (float)half(half(s * q * 0x1p-14 - z) * scale - r);
}

static void scaled(const group *at, float *v)
{
    const t4_weights *w = at->weights;
    double scale = t4_ref_scale(w, at->block) * at->factor;
    if (t4_formats[w->format].f16_scales)
        scale = half(scale) * t4_ref_sub_scale(w, at->index);
    for (int code = 0; code < 1 << t4_formats[w->format].bits; code++)
        v[code] = (float)(scale * at->levels[code]);
}

float t4_ref_nvfp4_factor(const t4_weights *weights, int64_t n)
{
    return 0x1p7f * (weights->scales[2 * n] / weights->scales[2 * n + 1]);
}

void t4_ref_nvfp4_row(const t4_weights *weights, int64_t n, float *values)
{
    float levels[16];
    for (int code = 0; code < 16; code++)
        levels[code] = 0x1p-7f * t4_ref_table_value(weights->format, code);
    for (int64_t k = 0, i = n * weights->k; k < weights->k; k += 16, i += 16) {
        float scale = t4_ref_e4m3_scale(weights->scale_codes[i / 16]);
        for (int j = 0; j < 16; j++)
            values[k + j] = scale * levels[weights->codes[i + j]];
    }
}

static void nvfp4(const group *at, float *v)
{
    double whole = (float)(t4_ref_nvfp4_factor(at->weights, at->n) * at->factor);
    double high = half(whole), low = half(whole - high);
    double scale = 0x1p-7 * t4_ref_e4m3_scale(at->weights->scale_codes[at->index]);
    for (int code = 0; code < 16; code++) {
        double p = scale * at->levels[code];
        v[code] = (float)half(p * high + half(p * low));
    }
}

void t4_ref_block_row(const t4_weights *weights, int64_t n, int exponent, float *values)
{
    const t4_meaning *format = &t4_formats[weights->format];
    float levels[T4_MOST_BLOCK_CODES] = {0}, v[T4_MOST_BLOCK_CODES];
    for (int code = 0; code < 1 << format->bits; code++)
        levels[code] = t4_ref_table_value(weights->format, code);
    int size = format->sub_group ? format->sub_group : format->usual_group;
    group at = {weights, n, .factor = ldexp(1, -exponent), levels};
    for (int64_t k = 0, i = n * weights->k; k < weights->k; k += size, i += size) {
        at.block = i / format->usual_group;
        at.index = i / size;
        if (format->scaling == T4_SCALING_E4M3)
            nvfp4(&at, v);
        else if (t4_ref_takes_min_recipe(weights->format))
            with_mins(&at, v);
        else
            scaled(&at, v);
        for (int j = 0; j < size; j++)
            values[k + j] = v[weights->codes[i + j]];
    }
}

static bool is_inexact(double value)
{
    return half(value) != value;
}

bool t4_ref_block_row_loses_bits(const t4_weights *weights, int64_t n, int exponent)
{
    const t4_meaning *format = &t4_formats[weights->format];
    double factor = ldexp(1, -exponent);
    if (format->scaling == T4_SCALING_E4M3)
        return t4_ref_largest_scale(weights, n) != 0 &&
               fabs(t4_ref_nvfp4_factor(weights, n) * factor) < 8;
    bool lost = false;
    int64_t block, end;
    for (t4_ref_row_groups(weights, n, &block, &end); block < end; block++) {
        double scale = t4_ref_scale(weights, block) * factor;
        if (format->f16_scales)
            lost |= exponent > 0 && (is_inexact(scale) ||
                                     (weights->mins && is_inexact(weights->mins[block] * factor)));
        else
            for (int64_t i = 32 * block; scale < 0x1p-24 && i < 32 * block + 32; i++)
                lost |= is_inexact(scale * t4_ref_table_value(weights->format, weights->codes[i]));
    }
    return lost;
}
