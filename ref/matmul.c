/* What the matmul's two paths share: the columns and the order of summation. */
#include "ref/matmul.h"

#include <stdlib.h>

#include "base/error.h"
#include "base/util.h"
#include "ref/element.h"
#include "ref/fast/fast.h"
#include "ref/weights.h"

t4_status t4_ref_list_columns(const t4_weights *weights, t4_ref_columns *columns, t4_error *error)
{
    int64_t k = weights->k;
    int64_t size = t4_formats[weights->format].flat ? k : t4_min(weights->group_size, k);
    int64_t groups = t4_ceil_div(k, size);
    const int32_t *index = weights->group_index;
    /* First each group's number of inputs, then its next free column. */
    int64_t *next = calloc((size_t)groups, sizeof *next);
    if (!next)
        return T4_NO_MEMORY(error, "a layer's groups");
    for (int64_t i = 0; i < k; i++)
        next[index ? index[i] : i / size]++;
    int64_t start = 0, end = 0;
    for (int64_t group = 0; group < groups; group++) {
        int64_t members = next[group];
        next[group] = start;
        end = members ? start + members : end;
        start += t4_round_up(members, t4_round_up(size, 16));
    }
    columns->steps = 2 * t4_ceil_div(end, 128);
    columns->inputs = malloc((size_t)t4_max(1, 64 * columns->steps) * sizeof *columns->inputs);
    for (int64_t i = 0; columns->inputs && i < 64 * columns->steps; i++)
        columns->inputs[i] = -1;
    for (int64_t i = 0; columns->inputs && i < k; i++)
        columns->inputs[next[index ? index[i] : i / size]++] = (int32_t)i;
    free(next);
    return columns->inputs ? T4_OK : T4_NO_MEMORY(error, "a layer's columns");
}

/* Enough warps to keep memory busy, each with a few steps to do. */
static int decode_k_slices(int64_t n, int64_t steps)
{
    int k_slices = 16;
    while (k_slices > 2 && (k_slices * t4_ceil_div(n, 32) > 2048 || 4 * k_slices > steps))
        k_slices /= 2;
    return k_slices;
}

/* As many as keep within `most` blocks, of at least 16 steps each. */
static int64_t splits_for(int64_t most, int64_t tiles, int64_t steps)
{
    return t4_max(1, t4_min(t4_min(most / tiles, steps / 16), 8));
}

/* The fewest chains that keep decode busy: a large batch pays for each. */
static int invariant_k_slices(int64_t n, int64_t steps)
{
    int k_slices = 2;
    while (k_slices < 8 && k_slices * t4_ceil_div(n, 32) < 768 && 8 * k_slices <= steps)
        k_slices *= 2;
    return k_slices;
}

t4_matmul_order t4_ref_matmul_order(t4_path path, bool batch_invariant, int64_t m, int64_t n,
                                    int64_t steps)
{
    int64_t narrow = t4_ceil_div(n, 128), wide = t4_ceil_div(m, 128) * t4_ceil_div(n, 256);
    /* 128 large blocks are 3.2 waves of a T4. Small ones share an SM, and come out more evenly. */
    bool is_uneven = narrow == 32 || narrow == 64;
    int64_t splits = 1;
    int k_slices = 1;
    if (path == T4_PATH_SIMT || (m <= 8 && !batch_invariant)) {
        k_slices = decode_k_slices(n, steps);
    } else if (batch_invariant || (m <= 16 && is_uneven && steps < 128)) {
        k_slices = invariant_k_slices(n, steps);
    } else if (m <= 16) {
        k_slices = is_uneven ? 2 : 4;
        splits = splits_for(512 / k_slices, narrow, steps);
    } else if (m <= 64 || (m <= 128 && wide * splits_for(128, wide, steps) <= 64)) {
        k_slices = 2;
        splits = splits_for(128, t4_ceil_div(m, 64) * narrow, steps);
    } else if (wide < 64) {
        splits = splits_for(128, wide, steps);
    }
    return (t4_matmul_order){path, k_slices, 2 * t4_ceil_div(steps / 2, k_slices * splits)};
}

static t4_status multiply(const t4_ref_matmul_call *call, uint32_t *flags, t4_error *error)
{
    t4_ref_columns columns;
    T4_TRY(t4_ref_list_columns(call->weights, &columns, error));
    bool done = t4_fast_matmul(call, &columns, flags) ||
                (call->order.path == T4_PATH_SIMT ? t4_ref_matmul_simt(call, &columns, flags)
                                                  : t4_ref_matmul_mma(call, &columns, flags));
    free(columns.inputs);
    return done ? T4_OK : T4_NO_MEMORY(error, "the matmul's twin");
}

t4_status t4_ref_matmul(const t4_ref_matmul_call *call, uint32_t *flags, t4_error *error)
{
    if (call->m == 0)
        return T4_OK;
    if (!call->bias)
        return multiply(call, flags, error);
    t4_weights weights = *call->weights;
    float *bias = malloc((size_t)weights.n * sizeof *bias);
    if (!bias)
        return T4_NO_MEMORY(error, "the matmul's twin");
    for (int64_t n = 0; n < weights.n; n++)
        bias[n] = t4_ref_load(call->bias, call->bias_dtype, n);
    weights.bias = bias;
    t4_ref_matmul_call biased = *call;
    biased.weights = &weights;
    t4_status status = multiply(&biased, flags, error);
    free(bias);
    return status;
}
