/* The MMA path of ref/matmul.h. */
#include "base/parallel.h"
#include "base/util.h"
#include "ref/dequant.h"
#include "ref/element.h"
#include "ref/fast/tiles.h"
#include "ref/weights.h"

/* Beside the flags that a part of the work raises. */
static const uint32_t DECLINED = UINT32_C(1) << 31;

typedef struct job {
    const t4_fast_loops *loops;
    const t4_ref_matmul_call *call;
    const t4_ref_matrix *matrix;
    const t4_weights *layer; /* if the matrix is one */
    bool is_in_order;
    uint8_t places[T4_FAST_STEP];
    t4_fast_block x;
    int64_t top;                 /* the block's first row */
    float factors[T4_FAST_ROWS]; /* 2^d */
} job;

/* A thread's own. */
typedef struct space {
    t4_fast_tile tile;
    float *inputs, *row; /* of one output: as the matrix has them, and as columns */
    t4_fast_line factors, biases;
} space;

static int activation_exponent(const t4_ref_matmul_call *call, int64_t k, int64_t m)
{
    uint32_t largest = 0;
    for (int64_t i = m * k; i < (m + 1) * k; i++)
        largest = t4_max(largest, t4_f32_bits(t4_ref_load(call->x, call->x_dtype, i)) & INT32_MAX);
    return (int)t4_max(-126, (int)(largest >> 23) - 127 + 1 - 15);
}

static double truncate_to_f16(double value)
{
    if (fabs(value) < 0x1p-14)
        return (int32_t)(value * 0x1p24) * 0x1p-24;
    return t4_f64_from_bits(t4_f64_bits(value) >> 42 << 42);
}

static uint32_t cut_row(job *j, int64_t row)
{
    const t4_ref_matmul_call *call = j->call;
    const int32_t *inputs = j->matrix->columns->inputs;
    t4_fast_block x = j->x;
    int64_t m = j->top + row, k = j->matrix->k;
    int d = call->x_dtype == T4_F16 ? 0 : activation_exponent(call, k, m);
    j->factors[row] = t4_fast_power_of_two(d);
    bool lost_bits = false;
    for (int64_t i = 0; i < x.columns; i++) {
        double rest = inputs[i] < 0 ? 0 : t4_ref_load(call->x, call->x_dtype, m * k + inputs[i]);
        if (!isfinite(rest))
            return DECLINED;
        rest *= t4_fast_power_of_two(-d);
        int64_t index = t4_fast_input_index((i & -64) + j->places[i & 63], row, x.rows);
        for (int plane = 0; plane < x.planes; plane++, index += x.columns * x.rows) {
            double part = truncate_to_f16(rest);
            x.values[index] = t4_fast_input_of((float)part);
            rest = (rest - part) * 0x1p11;
        }
        lost_bits |= rest != 0;
    }
    return lost_bits ? T4_FLAG_INPUT_UNDERFLOW : 0;
}

static t4_ref_row read_row(const job *j, int64_t n, float *values)
{
    if (!j->layer)
        return j->matrix->read_row(j->matrix->source, n, values);
    t4_fast_weight_row(j->loops, j->layer, n, values);
    return (t4_ref_row){t4_ref_row_exponent(j->layer, n), t4_ref_bias(j->layer, n)};
}

/* Puts output n's operands in the tile, as its row i. Returns whether any lost bits. */
static bool fill_row(const job *j, space *s, int64_t n, int64_t i)
{
    t4_ref_row row = read_row(j, n, j->is_in_order ? s->row : s->inputs);
    if (!j->is_in_order)
        t4_fast_to_columns(j->matrix->columns, s->inputs, s->row);
    s->factors[i] = t4_fast_power_of_two(row.exponent);
    s->biases[i] = row.bias;
    bool lost_bits = false;
    if (j->loops->narrow(s->row, j->x.columns, row.exponent, s->tile.values + i * s->tile.width))
        for (int64_t column = 0; column < j->x.columns && !lost_bits; column++)
            t4_ref_mma_weight(s->row[column], row.exponent, &lost_bits);
    return lost_bits;
}

static uint32_t output_tile(const job *j, space *s, int64_t first)
{
    const t4_ref_matmul_call *call = j->call;
    int64_t n = j->matrix->n, count = t4_min(T4_FAST_OUTPUTS, n - first);
    uint32_t flags = 0;
    for (int64_t i = 0; i < count; i++)
        flags |= fill_row(j, s, first + i, i) ? T4_FLAG_WEIGHT_UNDERFLOW : 0;
    t4_fast_order order = {call->arch, j->places, 64 * call->order.chain_steps,
                           call->order.k_slices};
    _Alignas(64) t4_fast_line totals[T4_FAST_ROWS];
    if (!t4_fast_add_chains(j->loops, &order, &s->tile, &j->x, totals))
        return DECLINED;
    for (int64_t row = 0; row < j->x.rows; row++)
        for (int64_t i = 0; i < count; i++) {
            float y = fmaf(totals[row][i] * s->factors[i], j->factors[row], s->biases[i]);
            flags |= t4_ref_store_output(call->y, call->y_dtype, (j->top + row) * n + first + i, y);
        }
    return flags;
}

static uint32_t output_block(job *j)
{
    const t4_ref_matrix *matrix = j->matrix;
    int64_t width = 64 * matrix->columns->steps;
    uint32_t of_x = 0, flags = 0;
    T4_PARALLEL(reduction(| : flags) if (j->x.rows * matrix->k > T4_FAST_SMALL / matrix->n))
    {
#pragma omp for reduction(| : of_x)
        for (int64_t row = 0; row < j->x.rows; row++)
            of_x |= cut_row(j, row);
        space s = {.tile = t4_fast_new_tile(width),
                   .inputs = malloc((size_t)matrix->k * sizeof *s.inputs),
                   .row = t4_fast_zeros(width, sizeof *s.row)};
        flags = s.tile.values && s.inputs && s.row ? of_x : DECLINED;
#pragma omp for
        for (int64_t first = 0; first < matrix->n; first += T4_FAST_OUTPUTS)
            flags |= flags & DECLINED ? 0 : output_tile(j, &s, first);
        free(s.tile.values);
        free(s.inputs);
        free(s.row);
    }
    return flags;
}

static bool multiply(job *j, uint32_t *flags)
{
    const t4_ref_matmul_call *call = j->call;
    const t4_ref_matrix *matrix = j->matrix;
    for (int i = 0; i < T4_FAST_STEP; i++)
        j->places[i] = 8 * (i % 16 / 2) + 2 * (i / 16) + i % 2;
    j->is_in_order = t4_fast_is_in_order(matrix->columns, matrix->k);
    t4_fast_block *x = &j->x;
    x->planes = call->x_dtype == T4_F32 ? 3 : 1;
    /* A step of nothing but padding changes no sum. */
    x->columns = j->is_in_order ? t4_round_up(matrix->k, 64) : 64 * matrix->columns->steps;
    x->values =
        t4_fast_allocate(x->planes * x->columns * t4_min(call->m, T4_FAST_ROWS), sizeof *x->values);
    uint32_t raised = x->values ? 0 : DECLINED;
    for (j->top = 0; j->top < call->m && !(raised & DECLINED); j->top += T4_FAST_ROWS) {
        x->rows = t4_min(T4_FAST_ROWS, call->m - j->top);
        raised |= output_block(j);
    }
    free(x->values);
    *flags |= raised & DECLINED ? 0 : raised;
    return !(raised & DECLINED);
}

bool t4_fast_multiply_by_mma(const t4_ref_matmul_call *call, const t4_ref_matrix *matrix,
                             uint32_t *flags)
{
    job j = {t4_fast_choose(), call, .matrix = matrix};
    return j.loops && multiply(&j, flags);
}

bool t4_fast_matmul(const t4_ref_matmul_call *call, const t4_ref_columns *columns, uint32_t *flags)
{
    const t4_fast_loops *loops = t4_fast_choose();
    if (!loops)
        return false;
    if (call->order.path == T4_PATH_SIMT)
        return t4_fast_matmul_simt(loops, call, columns, flags);
    t4_ref_matrix matrix = {call->weights->n, call->weights->k, .columns = columns};
    return multiply(&(job){loops, call, &matrix, .layer = call->weights}, flags);
}
