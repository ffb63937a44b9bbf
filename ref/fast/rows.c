/* Rows of weights. A format that has no case here is read by its plain function. */
#include <math.h>

#include "base/util.h"
#include "ref/dequant.h"
#include "ref/fast/tiles.h"
#include "ref/weights.h"

enum {
    GROUPS = 64 /* whose scales are worked out at a time */
};

static bool is_whole_vectors(const t4_weights *weights)
{
    return weights->k % T4_FAST_LANES == 0 &&
           (weights->group_size % T4_FAST_LANES == 0 || weights->group_size >= weights->k);
}

static bool grouped_row(const t4_fast_loops *loops, const t4_weights *weights, int64_t n,
                        float *row)
{
    if (weights->group_index || !is_whole_vectors(weights))
        return false;
    const t4_meaning *format = &t4_formats[weights->format];
    int64_t first = n * t4_ceil_div(weights->k, weights->group_size);
    t4_fast_codes codes = {weights->codes + n * weights->k, weights->k,
                           t4_min(weights->group_size, weights->k), weights->scales + first};
    if (format->codes == T4_CODES_E4M3)
        loops->scale_e4m3(&codes, row);
    else if (format->codes == T4_CODES_ZEROED)
        loops->scale_integers(&codes, weights->zeros + first, 0, row);
    else
        loops->scale_integers(&codes, NULL, 1 << (format->bits - 1), row);
    return true;
}

/* Blocks run across row ends, so a row may begin within one. */
static bool table_row(const t4_fast_loops *loops, const t4_weights *weights, int64_t n, float *row)
{
    if (!is_whole_vectors(weights))
        return false;
    float table[16], scales[GROUPS];
    memcpy(table, t4_formats[weights->format].table, sizeof table);
    int64_t size = weights->group_size;
    for (int64_t first = n * weights->k, end = first + weights->k; first < end;) {
        int64_t block = first / size, rest = first % size ? size - first % size : GROUPS * size;
        t4_fast_codes codes = {weights->codes + first, t4_min(rest, end - first), size, scales};
        for (int64_t i = 0; i * size < codes.count; i++) {
            scales[i] = t4_ref_scale(weights, block + i);
            if (scales[i] != 0 && fabsf(scales[i]) < 0x1p-100f)
                return false; /* a weight might be flushed */
        }
        loops->scale_table(&codes, table, row);
        first += codes.count;
        row += codes.count;
    }
    return true;
}

static bool vector_row(const t4_fast_loops *loops, const t4_weights *weights, int64_t n, float *row)
{
    switch (weights->format) {
    case T4_FORMAT_U3:
    case T4_FORMAT_S3:
    case T4_FORMAT_U4:
    case T4_FORMAT_S4:
    case T4_FORMAT_U8:
    case T4_FORMAT_S8:
    case T4_FORMAT_FP8:
        return grouped_row(loops, weights, n, row);
    case T4_FORMAT_NF4:
    case T4_FORMAT_FP4:
        return table_row(loops, weights, n, row);
    default:
        return false;
    }
}

void t4_fast_weight_row(const t4_fast_loops *loops, const t4_weights *weights, int64_t n,
                        float *row)
{
    if (loops && t4_is_block_format(weights->format))
        t4_fast_block_row(loops, weights, n, row);
    else if (!loops || !vector_row(loops, weights, n, row))
        t4_ref_weight_row(weights, n, row);
}

bool t4_fast_is_in_order(const t4_ref_columns *columns, int64_t k)
{
    int32_t moved = 0;
    for (int32_t i = 0; i < k; i++)
        moved |= columns->inputs[i] ^ i;
    return !moved;
}

void t4_fast_to_columns(const t4_ref_columns *columns, const float *inputs, float *row)
{
    for (int64_t i = 0; i < 64 * columns->steps; i++)
        row[i] = columns->inputs[i] < 0 ? 0 : inputs[columns->inputs[i]];
}

uint32_t t4_fast_store(const t4_fast_loops *loops, const float *line, int64_t count, void *array,
                       t4_dtype dtype, int64_t index)
{
    if (count == T4_FAST_OUTPUTS &&
        loops->store_line(line, dtype, (char *)array + index * (dtype == T4_F32 ? 4 : 2)))
        return 0;
    uint32_t flags = 0;
    for (int64_t i = 0; i < count; i++)
        flags |= t4_ref_store_output(array, dtype, index + i, line[i]);
    return flags;
}
