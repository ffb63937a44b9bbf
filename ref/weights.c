#include "ref/weights.h"

#include <math.h>

#include "base/util.h"
#include "ref/isa/float.h"

void t4_ref_row_groups(const t4_weights *weights, int64_t n, int64_t *first, int64_t *end)
{
    int64_t size = weights->group_size, groups = t4_ceil_div(weights->k, size);
    bool flat = t4_formats[weights->format].flat;
    *first = flat ? n * weights->k / size : n * groups;
    *end = flat ? t4_ceil_div((n + 1) * weights->k, size) : *first + groups;
}

/* As bits, a NaN is the largest of all. */
static uint32_t larger_magnitude(uint32_t largest, float value)
{
    return (uint32_t)t4_max(largest, t4_f32_bits(value) & INT32_MAX);
}

float t4_ref_largest_scale(const t4_weights *weights, int64_t n)
{
    if (t4_formats[weights->format].scaling == T4_SCALING_E4M3)
        return fabsf(weights->scales[2 * n] / weights->scales[2 * n + 1]);
    uint32_t largest = 0;
    int64_t group, end;
    for (t4_ref_row_groups(weights, n, &group, &end); group < end; group++) {
        float scale = weights->scale_codes ? t4_ref_scale(weights, group) : weights->scales[group];
        largest = larger_magnitude(largest, scale);
        if (weights->mins)
            largest = larger_magnitude(largest, weights->mins[group]);
    }
    return t4_f32_from_bits(largest);
}

void t4_ref_weight_row(const t4_weights *weights, int64_t n, float *row)
{
    t4_formats[weights->format].row(weights, n, row);
}
