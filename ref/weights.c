#include "ref/weights.h"

#include <math.h>

#include "base/util.h"

void t4_ref_row_groups(const t4_weights *weights, int64_t n, int64_t *first, int64_t *end)
{
    int64_t size = weights->group_size, groups = t4_ceil_div(weights->k, size);
    bool flat = t4_formats[weights->format].flat;
    *first = flat ? n * weights->k / size : n * groups;
    *end = flat ? t4_ceil_div((n + 1) * weights->k, size) : *first + groups;
}

static float larger_magnitude(float largest, float value)
{
    return isnan(value) || fabsf(value) > largest ? fabsf(value) : largest;
}

float t4_ref_largest_scale(const t4_weights *weights, int64_t n)
{
    if (t4_formats[weights->format].scaling == T4_SCALING_E4M3)
        return fabsf(weights->scales[2 * n] / weights->scales[2 * n + 1]);
    float largest = 0;
    int64_t group, end;
    for (t4_ref_row_groups(weights, n, &group, &end); group < end; group++) {
        largest = larger_magnitude(largest, t4_ref_scale(weights, group));
        if (weights->mins)
            largest = larger_magnitude(largest, weights->mins[group]);
    }
    return largest;
}

void t4_ref_weight_row(const t4_weights *weights, int64_t n, float *row)
{
    t4_formats[weights->format].row(weights, n, row);
}
