/* Products of dense matrices. */
#include "base/address.h"
#include "base/parallel.h"
#include "base/util.h"
#include "ref/arrays.h"
#include "ref/fast/tiles.h"

/* Returns whether all is finite. `row` is zeros, and is so again afterwards. */
static bool fill_block(const t4_fast_loops *loops, const t4_product *product, int64_t top,
                       float *row, const t4_fast_block *x)
{
    const uint16_t *values = t4_host_pointer(product->a.values);
    int64_t depth = product->depth;
    for (int64_t i = 0; i < x->rows; i++) {
        uint32_t largest = 0;
        if (product->a.across)
            for (int64_t d = 0; d < depth; d++) {
                row[d] = t4_f16_to_f32(values[d * product->a.size + top + i]);
                largest = t4_max(largest, t4_f32_bits(row[d]) & INT32_MAX);
            }
        else
            largest = loops->widen(values + (top + i) * depth, T4_F16, depth, row);
        if (!t4_fast_is_finite(largest))
            return false;
        loops->take_plane(row, x->columns, 1, x->values + i, x->rows);
    }
    return true;
}

static void fill_tile(const t4_product *product, int64_t left, int64_t count,
                      const t4_fast_tile *tile)
{
    const uint16_t *values = t4_host_pointer(product->b.values);
    int64_t depth = product->depth;
    if (product->b.across)
        for (int64_t d = 0; d < depth; d++)
            for (int64_t i = 0; i < count; i++)
                tile->values[i * tile->width + d] = values[d * product->b.size + left + i];
    else
        for (int64_t i = 0; i < count; i++)
            memcpy(tile->values + i * tile->width, values + (left + i) * depth, 2 * (size_t)depth);
}

static bool multiply_block(const t4_fast_loops *loops, const t4_product *product,
                           const t4_fast_order *order, const t4_fast_block *x, float *sums)
{
    int64_t n = product->b.size;
    bool failed = false;
    T4_PARALLEL(reduction(| : failed) if (x->rows * x->columns > T4_FAST_SMALL / n))
    {
        t4_fast_tile tile = t4_fast_new_tile(x->columns);
        _Alignas(64) t4_fast_line totals[T4_FAST_ROWS];
        failed = !tile.values;
#pragma omp for
        for (int64_t left = 0; left < n; left += T4_FAST_OUTPUTS) {
            if (failed)
                continue;
            int64_t count = t4_min(T4_FAST_OUTPUTS, n - left);
            fill_tile(product, left, count, &tile);
            failed = !t4_fast_add_chains(loops, order, &tile, x, totals);
            for (int64_t row = 0; row < x->rows; row++)
                memcpy(sums + row * n + left, totals[row], (size_t)count * sizeof *sums);
        }
        free(tile.values);
    }
    return !failed;
}

bool t4_fast_product(const t4_product *product, t4_arch arch, int64_t length, float *sums)
{
    const t4_fast_loops *loops = t4_fast_choose();
    if (!loops || !t4_product_outputs(product) || !product->depth)
        return false;
    uint8_t places[T4_FAST_STEP];
    for (int i = 0; i < T4_FAST_STEP; i++)
        places[i] = i;
    t4_fast_order order = {arch, places, length, 1};
    t4_fast_block x = {.planes = 1, .columns = t4_round_up(product->depth, T4_FAST_LANES)};
    x.values =
        t4_fast_allocate(x.columns / 8 * t4_min(product->a.size, T4_FAST_ROWS), sizeof *x.values);
    float *row = t4_fast_zeros(x.columns, sizeof *row);
    bool done = x.values && row;
    for (int64_t top = 0; done && top < product->a.size; top += T4_FAST_ROWS) {
        x.rows = t4_min(T4_FAST_ROWS, product->a.size - top);
        done = fill_block(loops, product, top, row, &x) &&
               multiply_block(loops, product, &order, &x, sums + top * product->b.size);
    }
    free(x.values);
    free(row);
    return done;
}

bool t4_fast_round_line(const t4_fast_loops *loops, const void *line, t4_dtype dtype, int64_t depth,
                        float *wide, uint16_t *halves, int *exponent)
{
    if (!loops || dtype == T4_F32 || depth % T4_FAST_LANES)
        return false;
    uint32_t largest = loops->widen(line, dtype, depth, wide);
    *exponent = dtype == T4_F16 ? 0 : t4_fast_exponent(largest);
    return t4_fast_is_finite(largest) && *exponent >= -90 &&
           (!loops->narrow(wide, depth, *exponent, halves) || dtype == T4_F16);
}

enum {
    LANES = 32,
    ROWS = 16 /* whose lanes are held at once */
};

/* A step of W. One that is cut short is copied among zeros. */
static void read_step(const t4_fast_loops *loops, const t4_dense_matmul_args *args, int64_t left,
                      int64_t first, t4_fast_weights *step)
{
    int64_t size = (int64_t)t4_dtype_size(args->dtype), stride = args->k * size;
    int64_t count = t4_min(T4_FAST_OUTPUTS, args->n - left),
            columns = t4_min(T4_FAST_STEP, args->k - first);
    const char *tile = (const char *)t4_host_pointer(args->b) + left * stride;
    if (left + 2 * T4_FAST_OUTPUTS <= args->n)
        t4_fast_prefetch(tile + T4_FAST_OUTPUTS * stride, first / T4_FAST_STEP, size);
    if (count == T4_FAST_OUTPUTS && columns == T4_FAST_STEP) {
        loops->transpose(tile + first * size, stride, args->dtype, step);
        return;
    }
    float copy[T4_FAST_OUTPUTS][T4_FAST_STEP] = {0};
    for (int64_t i = 0; i < count; i++)
        memcpy(copy[i], tile + i * stride + first * size, (size_t)(columns * size));
    loops->transpose(copy, sizeof *copy, args->dtype, step);
}

/* `x` and `totals` begin at the first of the rows. */
static void add_lanes(const t4_fast_loops *loops, const t4_dense_matmul_args *args, int64_t left,
                      const float *x, int64_t rows, float *totals)
{
    int64_t width = t4_round_up(args->k, T4_FAST_STEP);
    t4_fast_weights step;
    _Alignas(64) t4_fast_line lanes[ROWS][LANES];
    memset(lanes, 0, (size_t)rows * sizeof *lanes);
    for (int64_t first = 0; first < width; first += T4_FAST_STEP) {
        read_step(loops, args, left, first, &step);
        for (int64_t m = 0; m < rows; m++)
            loops->add_runs(&step, x + m * width + first, 8, lanes[m] + first / 8 % LANES);
    }
    for (int64_t m = 0; m < rows; m++) {
        for (int apart = LANES / 2; apart; apart /= 2)
            loops->add(lanes[m], lanes[m] + apart, apart);
        for (int64_t n = left; n < t4_min(args->n, left + T4_FAST_OUTPUTS); n++)
            totals[m * args->n + n] +=
                lanes[m][0][n - left] + (t4_ref_get(args->bias, args->dtype, n, 0) + 0.0f);
    }
}

bool t4_fast_by_lanes(const t4_dense_matmul_args *args, float *totals)
{
    const t4_fast_loops *loops = t4_fast_choose();
    int64_t width = t4_round_up(args->k, T4_FAST_STEP);
    float *x = loops ? t4_fast_zeros(args->m * width, sizeof *x) : NULL;
    if (!x)
        return false;
    for (int64_t m = 0; m < args->m; m++)
        for (int64_t d = 0; d < args->k; d++)
            x[m * width + d] = t4_ref_get(args->a, args->dtype, m * args->k + d, 0);
    T4_PARALLEL_FOR(args->m * args->k > T4_FAST_SMALL / args->n)
    for (int64_t left = 0; left < args->n; left += T4_FAST_OUTPUTS)
        for (int64_t top = 0; top < args->m; top += ROWS)
            add_lanes(loops, args, left, x + top * width, t4_min(ROWS, args->m - top),
                      totals + top * args->n);
    free(x);
    return true;
}
