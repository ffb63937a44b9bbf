#include "ref/head/dense_matmul.h"

#include <stdlib.h>

#include "base/error.h"
#include "base/parallel.h"
#include "base/util.h"
#include "ref/arrays.h"
#include "ref/fast/fast.h"
#include "ref/train/product.h"

enum {
    LANES = 32,
    CHUNK = 8192
};

static float bias_at(const t4_dense_matmul_args *args, int64_t column)
{
    return t4_ref_get(args->bias, args->dtype, column, 0) + 0.0f;
}

/* As [turn][lane]. The rest of `turns` stays zero. */
static void deal_to_lanes(const t4_dense_matmul_args *args, t4_address array, int64_t row,
                          float *turns)
{
    for (size_t d = 0; d < (size_t)args->k; d++)
        turns[(d / 256 * 8 + d % 8) * LANES + d / 8 % LANES] =
            t4_ref_load(t4_host_pointer(array), args->dtype, row * args->k + (int64_t)d);
}

static float add_lanes(const float *x, const float *w, int64_t length)
{
    float lanes[LANES] = {0};
    for (int64_t first = 0; first < length; first += LANES)
        for (int lane = 0; lane < LANES; lane++)
            lanes[lane] = fmaf(w[first + lane], x[first + lane], lanes[lane]);
    return t4_ref_fold_warp(lanes);
}

static t4_status by_lanes(const t4_dense_matmul_args *args, float *totals, t4_error *error)
{
    if (t4_fast_by_lanes(args, totals))
        return T4_OK;
    int64_t length = t4_round_up(args->k, 8 * LANES);
    float *x = calloc((size_t)(args->m * length), sizeof *x);
    if (!x)
        return T4_NO_MEMORY(error, "the twin of dense_matmul");
    for (int64_t m = 0; m < args->m; m++)
        deal_to_lanes(args, args->a, m, x + m * length);
    bool failed = false;
    T4_PARALLEL(reduction(| : failed) if (args->m * args->k > (1 << 18) / args->n))
    {
        float *w = calloc((size_t)length, sizeof *w);
        failed = !w;
#pragma omp for
        for (int64_t n = 0; n < args->n; n++) {
            if (!w)
                continue;
            deal_to_lanes(args, args->b, n, w);
            for (int64_t m = 0; m < args->m; m++)
                totals[m * args->n + n] += add_lanes(x + m * length, w, length) + bias_at(args, n);
        }
        free(w);
    }
    free(x);
    return failed ? T4_NO_MEMORY(error, "the twin of dense_matmul") : T4_OK;
}

/* An operand within one chunk. */
typedef struct planes {
    uint16_t *values; /* [planes][lines][depth] */
    int *exponents;
    bool lost_bits;
} planes;

static float power_of_two(int exponent)
{
    return t4_f32_from_bits((uint32_t)(exponent + 127) << 23);
}

static int line_exponent(const float *line, int64_t depth)
{
    uint32_t largest = 0;
    for (int64_t d = 0; d < depth; d++)
        largest = (uint32_t)t4_max(largest, t4_f32_bits(line[d]) & INT32_MAX);
    return (int)t4_max(-126, (int)(largest >> 23) - 127 + 1 - 15);
}

/* Its `values` are NULL if memory ran out. */
static planes cut(const t4_operand *operand, t4_dtype dtype, int64_t whole, int64_t first,
                  int64_t depth)
{
    int64_t count = operand->size * depth;
    int *exponents = calloc((size_t)operand->size, sizeof *exponents);
    uint16_t *values =
        exponents ? calloc((size_t)((dtype == T4_F32 ? 2 : 1) * count + 1), sizeof *values) : NULL;
    if (!values)
        return (planes){.exponents = exponents};
    const t4_fast_loops *loops = operand->across ? NULL : t4_fast_choose();
    bool lost_bits = false;
    T4_PARALLEL_FOR(count > 1 << 16, reduction(| : lost_bits))
    for (int64_t i = 0; i < operand->size; i++) {
        float line[CHUNK];
        t4_address start = operand->values + (size_t)(i * whole + first) * t4_dtype_size(dtype);
        if (t4_fast_round_line(loops, t4_host_pointer(start), dtype, depth, line,
                               values + i * depth, exponents + i))
            continue;
        for (int64_t d = 0; d < depth; d++)
            line[d] = t4_ref_get(
                operand->values, dtype,
                operand->across ? (first + d) * operand->size + i : i * whole + first + d, 0);
        exponents[i] = dtype == T4_F16 ? 0 : line_exponent(line, depth);
        for (int64_t d = 0; d < depth; d++) {
            double v = (double)line[d] * power_of_two(-exponents[i]);
            values[i * depth + d] = t4_f64_to_f16(v);
            double kept = t4_f16_to_f32(values[i * depth + d]);
            lost_bits |= fabs(v) < 0x1p-14 && kept != v;
            if (dtype == T4_F32)
                values[count + i * depth + d] = t4_f64_to_f16((v - kept) * 0x1p11);
        }
    }
    return (planes){values, exponents, lost_bits};
}

/* `chunk` has the sizes, and its operands are a and b. */
static t4_status add_chunk(const t4_dense_matmul_args *args, t4_arch arch, t4_product chunk,
                           const planes *a, const planes *b, bool is_last, float *totals,
                           t4_error *error)
{
    int64_t rows = chunk.a.size, columns = chunk.b.size;
    if (!a->values || !b->values)
        return T4_NO_MEMORY(error, "the twin of dense_matmul");
    for (int pq = args->dtype == T4_F32 ? 2 : 0; pq >= 0; pq--) {
        chunk.a =
            (t4_operand){t4_host_address(a->values + pq / 2 * rows * chunk.depth), rows, false};
        chunk.b = (t4_operand){t4_host_address(b->values + pq % 2 * columns * chunk.depth), columns,
                               false};
        float *sums;
        T4_TRY(t4_ref_product(&chunk, arch, !args->batch_invariant, &sums, error));
        T4_PARALLEL_FOR(rows * columns > 1 << 16)
        for (int64_t i = 0; i < rows; i++)
            for (int64_t j = 0; j < columns; j++) {
                int e = a->exponents[i] + b->exponents[j], h = (e + 252) / 2 - 126;
                float s = fmaf(sums[i * columns + j] * power_of_two(h), power_of_two(e - h),
                               is_last && pq == 0 ? bias_at(args, j) : 0);
                totals[i * columns + j] = fmaf(pq ? 0x1p-11f : 1, s, totals[i * columns + j]);
            }
        free(sums);
    }
    return T4_OK;
}

/* A depth of 0 is one empty chunk. */
static t4_status by_planes(const t4_dense_matmul_args *args, t4_arch arch, float *totals,
                           t4_error *error)
{
    t4_product whole = t4_dense_product_of(args), chunk = whole;
    uint32_t b_flag =
        args->kind == T4_PRODUCT_WEIGHT ? T4_FLAG_INPUT_UNDERFLOW : T4_FLAG_WEIGHT_UNDERFLOW;
    t4_status status = T4_OK;
    for (int64_t first = 0; status == T4_OK && first < t4_max(1, whole.depth); first += CHUNK) {
        chunk.depth = t4_min(CHUNK, whole.depth - first);
        planes a = cut(&whole.a, args->dtype, whole.depth, first, chunk.depth),
               b = cut(&whole.b, args->dtype, whole.depth, first, chunk.depth);
        status = add_chunk(args, arch, chunk, &a, &b, first + CHUNK >= whole.depth, totals, error);
        t4_ref_raise(args->flags,
                     (a.lost_bits ? T4_FLAG_INPUT_UNDERFLOW : 0) | (b.lost_bits ? b_flag : 0));
        free(a.values);
        free(a.exponents);
        free(b.values);
        free(b.exponents);
    }
    return status;
}

t4_status t4_ref_dense_matmul(const t4_dense_matmul_args *args, t4_arch arch, t4_error *error)
{
    t4_product product = t4_dense_product_of(args);
    int64_t count = t4_product_outputs(&product);
    if (count == 0)
        return T4_OK;
    float *totals = calloc((size_t)count, sizeof *totals);
    if (!totals)
        return T4_NO_MEMORY(error, "the twin of dense_matmul");
    if (args->accumulate)
        memcpy(totals, t4_host_pointer(args->y), (size_t)count * sizeof *totals);
    t4_status status = args->kind == T4_PRODUCT_FORWARD && (args->batch_invariant || args->m <= 16)
                           ? by_lanes(args, totals, error)
                           : by_planes(args, arch, totals, error);
    uint32_t flags = 0;
    for (int64_t i = 0; status == T4_OK && i < count; i++)
        flags |= t4_ref_put(args->y, args->y_dtype, i, totals[i]);
    t4_ref_raise(args->flags, flags);
    free(totals);
    return status;
}
