/* Products of dense matrices. */
#include "base/address.h"
#include "base/parallel.h"
#include "base/util.h"
#include "ref/arrays.h"
#include "ref/fast/tiles.h"

static uint16_t element(const t4_operand *operand, int64_t depth, int64_t line, int64_t d)
{
    const uint16_t *values = t4_host_pointer(operand->values);
    return values[operand->across ? d * operand->size + line : line * depth + d];
}

/* Returns whether all is finite. */
static bool fill_block(const t4_product *product, int64_t top, const t4_fast_block *x)
{
    for (int64_t row = 0; row < x->rows; row++)
        for (int64_t d = 0; d < x->columns; d++) {
            uint16_t bits =
                d < product->depth ? element(&product->a, product->depth, top + row, d) : 0;
            if ((bits & 0x7c00) == 0x7c00)
                return false;
            x->values[t4_fast_input_index(d, row, x->rows)] = t4_fast_input_of(t4_f16_to_f32(bits));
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
    t4_fast_block x = {.planes = 1, .columns = t4_round_up(product->depth, 8)};
    x.values =
        t4_fast_allocate(x.columns * t4_min(product->a.size, T4_FAST_ROWS), sizeof *x.values);
    bool done = x.values;
    for (int64_t top = 0; done && top < product->a.size; top += T4_FAST_ROWS) {
        x.rows = t4_min(T4_FAST_ROWS, product->a.size - top);
        done = fill_block(product, top, &x) &&
               multiply_block(loops, product, &order, &x, sums + top * product->b.size);
    }
    free(x.values);
    return done;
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
    /* No processor foresees 32 short streams, so ask for the next tile, a step's worth at a time.
     */
    if (left + 2 * T4_FAST_OUTPUTS <= args->n)
        for (int64_t i = 0; i < T4_FAST_OUTPUTS * columns * size; i += 64)
            __builtin_prefetch(tile + T4_FAST_OUTPUTS * (stride + first * size) + i, 0, 2);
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
