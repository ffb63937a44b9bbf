#include "ref/train/gradient_norm.h"

#include "base/util.h"
#include "ref/arrays.h"

enum {
    LANES = 256,
    RUN = 4096,
    MOST_PARTS = 512
};

static float add_lanes(float lanes[LANES])
{
    float sum = 0;
    for (int first = 0; first < LANES; first += 32)
        sum += t4_ref_fold_warp(lanes + first);
    return sum;
}

static float add_part(t4_gradient gradient, int64_t part, int64_t parts)
{
    const float *values = t4_host_pointer(gradient.values);
    float lanes[LANES] = {0};
    for (int64_t first = RUN * part; first < gradient.count; first += RUN * parts)
        for (int64_t i = first; i < t4_min(first + RUN, gradient.count); i++)
            lanes[i / 4 % LANES] = fmaf(values[i], values[i], lanes[i / 4 % LANES]);
    return add_lanes(lanes);
}

void t4_ref_gradient_norm(const t4_gradient *gradients, size_t count,
                          const t4_gradient_norm_options *options, t4_address flags)
{
    float lanes[LANES] = {0};
    int64_t done = 0;
    for (size_t i = 0; i < count; i++) {
        int64_t parts = t4_min(MOST_PARTS, t4_ceil_div(gradients[i].count, RUN));
        for (int64_t part = 0; part < parts; part++)
            lanes[done++ % LANES] += add_part(gradients[i], part, parts);
    }
    float norm = sqrtf(add_lanes(lanes)) / t4_ref_get(options->loss_scale, T4_F32, 0, 1);
    float clip = options->max_norm > 0 ? fminf(1, options->max_norm / (norm + 1e-6f)) : 1;
    t4_ref_put(options->norm, T4_F32, 0, norm);
    t4_ref_put(options->clip, T4_F32, 0, isfinite(norm) ? clip : NAN);
    t4_ref_raise(flags, isfinite(norm) ? 0 : T4_FLAG_NOT_FINITE);
}
