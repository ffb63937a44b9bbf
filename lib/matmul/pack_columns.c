/* Putting inputs in the order of their groups, so that each packed group is one run of columns. */
#include <assert.h>
#include <stdlib.h>
#include <string.h>

#include "base/error.h"
#include "base/util.h"
#include "lib/matmul/pack.h"
#include "ref/weights.h"

static int compare_keys(const void *a, const void *b)
{
    uint64_t left = *(const uint64_t *)a, right = *(const uint64_t *)b;
    return (left > right) - (left < right);
}

/* Granlund and Montgomery's reciprocal, exact for columns below 2^31. */
static void set_divisor(t4_packed *layout, int64_t size)
{
    unsigned bits = 1;
    while (INT64_C(1) << bits < size)
        bits++;
    layout->group_magic = (unsigned)t4_ceil_div(INT64_C(1) << (31 + bits), size);
    layout->group_shift = bits - 1;
}

/* Walks the sorted {group, input} keys, recording columns if there is room for them yet.
 * Returns the number of columns. */
static int64_t place(const t4_packer *packer, const uint64_t *keys, int64_t padded_size)
{
    int64_t column = 0;
    for (int64_t i = 0; i < packer->weights->k; i++, column++) {
        if (i > 0 && keys[i] >> 32 != keys[i - 1] >> 32)
            column = t4_round_up(column, padded_size);
        if (packer->inputs && packer->source_groups) {
            packer->inputs[column] = (int32_t)(uint32_t)keys[i];
            packer->source_groups[column / padded_size] = (int32_t)(keys[i] >> 32);
        }
    }
    return column;
}

static int32_t *minus_ones(int64_t count)
{
    assert(count > 0);
    int32_t *array = malloc((size_t)count * sizeof *array);
    return array ? memset(array, 0xff, (size_t)count * sizeof *array) : NULL;
}

t4_status t4_pack_arrange_columns(t4_packer *packer, bool *reordered, t4_error *error)
{
    const t4_weights *weights = packer->weights;
    int64_t size = t4_min(weights->group_size, weights->k);
    int64_t padded_size = t4_round_up(size, T4_LANE_COLUMNS);
    uint64_t *keys = malloc((size_t)weights->k * sizeof *keys);
    if (!keys)
        return T4_NO_MEMORY(error, "a layer's columns");
    for (int64_t k = 0; k < weights->k; k++)
        keys[k] = (uint64_t)(weights->group_index ? weights->group_index[k] : k / size) << 32 |
                  (uint64_t)k;
    if (weights->group_index)
        qsort(keys, (size_t)weights->k, sizeof *keys, compare_keys);

    int64_t columns = place(packer, keys, padded_size);
    t4_packed *layout = &packer->packing->layout;
    layout->steps = (unsigned)t4_round_up(t4_ceil_div(columns, T4_STEP_COLUMNS), 2);
    layout->columns = layout->steps * T4_STEP_COLUMNS;
    /* A lone group also covers the last step's padding, rather than have a second for it. */
    if (columns <= padded_size && !t4_is_block_format(weights->format))
        padded_size = layout->columns;
    layout->groups = (unsigned)t4_ceil_div(layout->columns, padded_size);
    set_divisor(layout, padded_size);

    packer->inputs = minus_ones(layout->columns);
    packer->source_groups = minus_ones(layout->groups);
    place(packer, keys, t4_round_up(size, T4_LANE_COLUMNS));
    free(keys);
    if (!packer->inputs || !packer->source_groups)
        return T4_NO_MEMORY(error, "a layer's columns");
    *reordered = false;
    for (int64_t k = 0; k < weights->k; k++)
        *reordered |= packer->inputs[k] != k;
    return T4_OK;
}
