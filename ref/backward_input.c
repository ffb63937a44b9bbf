#include "ref/backward_input.h"

#include <limits.h>
#include <stdlib.h>

#include "base/error.h"
#include "base/parallel.h"
#include "base/util.h"
#include "ref/blocks.h"
#include "ref/fast/fast.h"
#include "ref/weights.h"

static int64_t steps_of(int64_t n)
{
    return 2 * t4_ceil_div(n, 128);
}

t4_matmul_order t4_ref_backward_input_order(int64_t m, int64_t n, int64_t steps)
{
    return t4_ref_matmul_order(T4_PATH_MMA, false, t4_max(m, 17), 64 * steps, steps_of(n));
}

typedef struct dense_layer {
    int64_t n, k;
    float *values; /* W, or a block format's V */
    t4_ref_row all;
} dense_layer;

static t4_ref_row read_column(const void *source, int64_t k, float *values)
{
    const dense_layer *w = source;
    for (int64_t n = 0; n < w->n; n++)
        values[n] = w->values[n * w->k + k];
    return w->all;
}

static void read_layer(const t4_weights *weights, dense_layer *w)
{
    const t4_fast_loops *loops = t4_fast_choose();
    int exponent = INT_MIN;
    T4_PARALLEL_FOR(w->n * w->k > 1 << 18, reduction(max : exponent))
    for (int64_t n = 0; n < w->n; n++)
        exponent = (int)t4_max(exponent, t4_ref_row_exponent(weights, n));
    bool by_recipe = false, lost_bits = false;
    for (int64_t n = 0; t4_is_block_format(weights->format) && !by_recipe && n < w->n; n++)
        by_recipe = !loops || !t4_fast_rounds_once(weights, n, exponent);
    T4_PARALLEL_FOR(w->n * w->k > 1 << 18, reduction(| : lost_bits))
    for (int64_t n = 0; n < w->n; n++) {
        if (by_recipe) {
            t4_ref_block_row(weights, n, exponent, w->values + n * w->k);
            lost_bits |= t4_ref_block_row_loses_bits(weights, n, exponent);
        } else {
            t4_fast_weight_row(loops, weights, n, w->values + n * w->k);
        }
    }
    w->all = (t4_ref_row){exponent, .is_scaled = by_recipe, lost_bits};
}

static bool multiply(const t4_ref_matmul_call *call, dense_layer *w, const t4_ref_columns *columns,
                     uint32_t *flags)
{
    read_layer(call->weights, w);
    for (int64_t column = 0; column < 64 * columns->steps; column++) {
        int64_t t = column % 64 / 16, j = column % 16 / 2, b = column % 2;
        int64_t n = column / 64 * 64 + 32 * (j / 4) + 8 * t + j % 4 + 4 * b;
        columns->inputs[column] = n < w->n ? (int32_t)n : -1;
    }
    t4_ref_matrix matrix = {w->k, w->n, columns, w, .read_row = read_column};
    return t4_fast_multiply_by_mma(call, &matrix, flags) ||
           t4_ref_multiply_by_mma(call, &matrix, flags);
}

t4_status t4_ref_backward_input(const t4_ref_matmul_call *call, uint32_t *flags, t4_error *error)
{
    if (call->m == 0)
        return T4_OK;
    dense_layer w = {.n = call->weights->n, .k = call->weights->k};
    t4_ref_columns columns = {.steps = steps_of(w.n)};
    w.values = malloc((size_t)(w.n * w.k) * sizeof *w.values);
    columns.inputs = malloc((size_t)(64 * columns.steps) * sizeof *columns.inputs);
    bool done = w.values && columns.inputs && multiply(call, &w, &columns, flags);
    free(w.values);
    free(columns.inputs);
    return done ? T4_OK : T4_NO_MEMORY(error, "the twin of matmul_backward_input");
}
