/* The MMA path of ref/matmul.h. */
#include <float.h>
#include <math.h>

#include "base/parallel.h"
#include "base/util.h"
#include "ref/fast/tiles.h"
#include "ref/weights.h"

/* Beside the flags that a part of the work raises. */
static const uint32_t DECLINED = UINT32_C(1) << 31;

typedef struct job {
    const t4_fast_loops *loops;
    const t4_ref_matmul_call *call;
    const t4_ref_matrix *matrix;
    const t4_weights *layer; /* if the matrix is one */
    uint16_t unscaled[16];   /* its operands, if its sums are scaled */
    bool is_in_order;
    uint8_t places[T4_FAST_STEP];
    int32_t *sources; /* for each place, its input; or K, for padding */
    t4_fast_block x;
    int64_t top;                 /* the block's first row */
    float factors[T4_FAST_ROWS]; /* 2^d */
} job;

/* A thread's own. */
typedef struct space {
    t4_fast_tile tile;
    float *inputs, *row; /* K and a zero; and columns, whose padding stays zero */
    t4_fast_line factors, biases;
} space;

static uint32_t cut_row(job *j, const space *s, int64_t row)
{
    const t4_ref_matmul_call *call = j->call;
    const t4_fast_block *x = &j->x;
    int64_t k = j->matrix->k, size = (int64_t)t4_dtype_size(call->x_dtype);
    uint32_t largest = j->loops->widen((const char *)call->x + (j->top + row) * k * size,
                                       call->x_dtype, k, s->inputs);
    if (!t4_fast_is_finite(largest))
        return DECLINED;
    for (int64_t i = 0; i < x->columns; i++)
        s->row[i] = s->inputs[j->sources[i]];
    int d = call->x_dtype == T4_F16 ? 0 : t4_fast_exponent(largest);
    j->factors[row] = t4_fast_power_of_two(d);
    bool is_left = false;
    for (int plane = 0; plane < x->planes; plane++)
        is_left = j->loops->take_plane(s->row, x->columns, t4_fast_power_of_two(plane ? 11 : -d),
                                       x->values + plane * x->columns / 8 * x->rows + row, x->rows);
    memset(s->row, 0, (size_t)x->columns * sizeof *s->row);
    return is_left ? T4_FLAG_INPUT_UNDERFLOW : 0;
}

static t4_ref_row read_row(const job *j, int64_t n, float *values)
{
    if (!j->layer)
        return j->matrix->read_row(j->matrix->source, n, values);
    int exponent = t4_ref_row_exponent(j->layer, n);
    if (j->layer->format == T4_FORMAT_NVFP4)
        return t4_fast_nvfp4_row(j->loops, j->layer, n, exponent, values);
    if (t4_is_block_format(j->layer->format) && !t4_fast_rounds_once(j->layer, n, exponent))
        return t4_ref_read_block_row(j->layer, n, values);
    t4_fast_weight_row(j->loops, j->layer, n, values);
    return (t4_ref_row){exponent, .bias = t4_ref_bias(j->layer, n)};
}

/* Puts output n's operands in the tile, as its row i. Returns whether any lost bits. */
static bool fill_row(const job *j, space *s, int64_t n, int64_t i)
{
    t4_ref_row row = read_row(j, n, j->is_in_order ? s->row : s->inputs);
    if (!j->is_in_order)
        t4_fast_to_columns(j->matrix->columns, s->inputs, s->row);
    s->factors[i] = row.has_factor ? row.factor : t4_fast_power_of_two(row.exponent);
    s->biases[i] = row.bias;
    bool lost_bits = row.lost_bits;
    int exponent = row.is_scaled ? 0 : row.exponent;
    if (j->loops->narrow(s->row, j->x.columns, exponent, s->tile.values + i * s->tile.width))
        for (int64_t column = 0; column < j->x.columns && !lost_bits; column++)
            if (fabsf(s->row[column]) < t4_fast_power_of_two(exponent - 14))
                t4_ref_mma_weight(s->row[column], exponent, &lost_bits);
    return lost_bits;
}

/* The same where sums are scaled. A step's S is one product, unless that is small. */
static bool fill_unscaled_row(const job *j, space *s, int64_t n, int64_t i)
{
    const t4_weights *layer = j->layer;
    j->loops->look_up_halves(layer->codes + n * layer->k, layer->k, j->unscaled,
                             s->tile.values + i * s->tile.width);
    int exponent = t4_ref_row_exponent(layer, n), shift = __builtin_ctzll(layer->group_size);
    s->factors[i] = t4_fast_power_of_two(exponent);
    s->biases[i] = t4_ref_bias(layer, n);
    float factor = t4_formats[layer->format].unit * t4_fast_power_of_two(-exponent);
    bool lost_bits = false;
    for (int64_t step = 0; step < layer->k / 64; step++) {
        int64_t block = (n * layer->k + 64 * step) >> shift;
        float absmax = layer->scale_map ? t4_ref_scale(layer, block) : layer->scales[block];
        bool is_usual = fabsf(absmax) >= FLT_MIN && fabsf(absmax * factor) >= 0x1p-24f;
        s->tile.scales[step][i] =
            is_usual ? absmax * factor : t4_ref_sum_scale(layer, n, step, exponent, &lost_bits);
    }
    return lost_bits;
}

static uint32_t output_tile(const job *j, space *s, int64_t first)
{
    const t4_ref_matmul_call *call = j->call;
    int64_t n = j->matrix->n, count = t4_min(T4_FAST_OUTPUTS, n - first);
    uint32_t flags = 0;
    for (int64_t i = 0; i < count; i++)
        if ((s->tile.scales ? fill_unscaled_row : fill_row)(j, s, first + i, i))
            flags |= T4_FLAG_WEIGHT_UNDERFLOW;
    s->tile.next = t4_fast_next_codes(j->layer, first);
    t4_fast_order order = {call->arch, j->places, 64 * call->order.chain_steps,
                           call->order.k_slices};
    _Alignas(64) t4_fast_line totals[T4_FAST_ROWS];
    if (!t4_fast_add_chains(j->loops, &order, &s->tile, &j->x, totals))
        return DECLINED;
    for (int64_t row = 0; row < j->x.rows; row++) {
        j->loops->finish(totals[row], s->factors, j->factors[row], s->biases);
        flags |= t4_fast_store(j->loops, totals[row], count, call->y, call->y_dtype,
                               (j->top + row) * n + first);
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
        space s = {.tile = t4_fast_new_tile(width),
                   .inputs = t4_fast_zeros(matrix->k + 1, sizeof *s.inputs),
                   .row = t4_fast_zeros(width, sizeof *s.row)};
        if (matrix->scales_sums)
            s.tile.scales = t4_fast_zeros(matrix->columns->steps, sizeof *s.tile.scales);
        bool has_scales = s.tile.scales || !matrix->scales_sums;
        flags = s.tile.values && has_scales && s.inputs && s.row ? 0 : DECLINED;
#pragma omp for reduction(| : of_x)
        for (int64_t row = 0; row < j->x.rows; row++)
            of_x |= flags ? DECLINED : cut_row(j, &s, row);
        flags |= of_x;
#pragma omp for
        for (int64_t first = 0; first < matrix->n; first += T4_FAST_OUTPUTS)
            flags |= flags & DECLINED ? 0 : output_tile(j, &s, first);
        free(s.tile.values);
        free(s.tile.scales);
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
    x->values = t4_fast_allocate(x->planes * x->columns / 8 * t4_min(call->m, T4_FAST_ROWS),
                                 sizeof *x->values);
    j->sources = t4_fast_allocate(x->columns, sizeof *j->sources);
    for (int64_t i = 0; j->sources && i < x->columns; i++) {
        int32_t input = matrix->columns->inputs[i];
        j->sources[(i & -64) + j->places[i & 63]] = input < 0 ? (int32_t)matrix->k : input;
    }
    uint32_t raised = x->values && j->sources ? 0 : DECLINED;
    for (j->top = 0; j->top < call->m && !(raised & DECLINED); j->top += T4_FAST_ROWS) {
        x->rows = t4_min(T4_FAST_ROWS, call->m - j->top);
        raised |= output_block(j);
    }
    free(x->values);
    free(j->sources);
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
    const t4_weights *layer = call->weights;
    t4_ref_matrix matrix = {layer->n, layer->k, columns,
                            .scales_sums = call->order.k_slices > 1 && t4_ref_scales_sums(layer)};
    job j = {loops, call, &matrix, .layer = layer};
    for (int code = 0; matrix.scales_sums && code < 16; code++)
        j.unscaled[code] = t4_f32_to_f16(t4_ref_unscaled_value(layer->format, code));
    return multiply(&j, flags);
}
