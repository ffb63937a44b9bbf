/* Rows of the block formats. */
#include <math.h>

#include "base/util.h"
#include "ref/blocks.h"
#include "ref/fast/tiles.h"
#include "ref/formats.h"

enum {
    GROUPS = 64 /* whose scales are worked out at a time */
};

bool t4_fast_rounds_once(const t4_weights *weights, int64_t n, int exponent)
{
    const t4_meaning *format = &t4_formats[weights->format];
    if (!format->f16_scales) /* up to there, no weight of MXFP4 overflows */
        return format->scaling == T4_SCALING_E8M0 && exponent <= 124;
    /* Within the wider limits, f32 holds a code times its scale plus the min. */
    float least = weights->min_codes ? 1 : 0x1p-7f, most = weights->min_codes ? 32 : 0x1p11f;
    int64_t blocks = weights->mins ? weights->k / weights->group_size : 0;
    bool is_usual = exponent <= 0;
    for (int64_t i = n * blocks; i < (n + 1) * blocks; i++) {
        float scale = weights->scales[i];
        float min = weights->min_codes ? weights->mins[i] : fabsf(weights->mins[i]);
        is_usual &= min == 0 || (min >= least * scale && min <= most * scale);
    }
    return is_usual;
}

static void add_mins(const t4_weights *weights, const t4_fast_codes *codes, int64_t group,
                     float *row)
{
    for (int64_t i = 0; i < codes->count; i += codes->size, group++) {
        float min =
            weights->min_codes
                ? -(weights->mins[group * codes->size / T4_SUPER_BLOCK] * weights->min_codes[group])
                : weights->mins[group];
#pragma omp simd
        for (int64_t j = i; j < i + codes->size; j++)
            row[j] += min;
    }
}

void t4_fast_block_row(const t4_fast_loops *loops, const t4_weights *weights, int64_t n, float *row)
{
    const t4_meaning *format = &t4_formats[weights->format];
    int size = format->sub_group ? format->sub_group : format->usual_group;
    int in_a_block = format->usual_group / size;
    float table[16], scales[GROUPS];
    uint8_t offsets[GROUPS];
    memset(offsets, format->offset, sizeof offsets);
    for (int code = 0; format->codes != T4_CODES_OFFSET && code < 16; code++)
        table[code] = t4_ref_table_value(weights->format, code);
    int64_t groups = weights->k / size;
    for (int64_t group = n * groups, end = group + groups; group < end; group += GROUPS) {
        int64_t count = t4_min(GROUPS, end - group), block = group / in_a_block;
        for (int64_t i = 0; i < count; block++) {
            float scale = t4_ref_scale(weights, block);
            for (int j = 0; j < in_a_block; j++, i++)
                scales[i] =
                    in_a_block > 1 ? scale * (float)t4_ref_sub_scale(weights, group + i) : scale;
        }
        t4_fast_codes codes = {weights->codes + group * size, count * size, size, scales};
        if (format->codes == T4_CODES_OFFSET)
            loops->scale_integers(&codes, offsets, 0, row);
        else
            loops->scale_table(&codes, table, row);
        if (weights->mins)
            add_mins(weights, &codes, group, row);
        row += codes.count;
    }
}

t4_ref_row t4_fast_nvfp4_row(const t4_fast_loops *loops, const t4_weights *weights, int64_t n,
                             int exponent, float *values)
{
    int64_t size = weights->group_size;
    float table[16], scales[GROUPS];
    for (int code = 0; code < 16; code++)
        table[code] = 0x1p-7f * t4_ref_table_value(weights->format, code);
    for (int64_t k = 0; k < weights->k; k += GROUPS * size) {
        int64_t first = n * weights->k + k;
        t4_fast_codes codes = {weights->codes + first, t4_min(GROUPS * size, weights->k - k), size,
                               scales};
        const uint8_t *scale_codes = weights->scale_codes + first / size;
        for (int64_t i = 0; i * size < codes.count; i++)
            scales[i] = t4_ref_e4m3_scale(scale_codes[i]);
        loops->scale_table(&codes, table, values + k);
    }
    return (t4_ref_row){exponent,           t4_ref_bias(weights, n),
                        .is_scaled = true,  t4_ref_block_row_loses_bits(weights, n, exponent),
                        .has_factor = true, t4_ref_nvfp4_factor(weights, n)};
}
