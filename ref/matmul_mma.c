/* The twin of the MMA path. The contract is in matmul.h. It works on 16 outputs and 8 rows of x
 * at a time, only because the vectorised instruction in ref/isa is that size. */
#include <float.h>
#include <stdlib.h>

#include "base/parallel.h"
#include "base/util.h"
#include "ref/blocks.h"
#include "ref/dequant.h"
#include "ref/element.h"
#include "ref/isa/mma.h"
#include "ref/matmul.h"
#include "ref/weights.h"

enum {
    OUTPUTS = 16,
    ROWS = 8,
    SUMS = OUTPUTS * ROWS
};

/* The place of a column in an operand stored as [instruction][`rows` rows][8]. */
static int64_t operand_index(int64_t column, int64_t row, int rows)
{
    int64_t instruction = 8 * (column / 64) + column % 16 / 2;
    return (instruction * rows + row) * 8 + 2 * (column % 64 / 16) + column % 2;
}

/* The least e from `lowest` up for which value < 2^(bits + e). */
static int exponent_to_fit(float value, int bits, int lowest)
{
    return value == 0 ? lowest : (int)t4_max(lowest, ilogbf(value) + 1 - bits);
}

int t4_ref_row_exponent(const t4_weights *weights, int64_t n)
{
    return exponent_to_fit(t4_ref_largest_scale(weights, n), 16 - t4_formats[weights->format].range,
                           t4_formats[weights->format].least_exponent);
}

static float power_of_two(int exponent)
{
    return t4_f32_from_bits((uint32_t)(exponent + 127) << 23);
}

uint16_t t4_ref_mma_weight(float weight, int exponent, bool *lost_bits)
{
    double scaled = (double)weight * power_of_two(-exponent);
    uint16_t rounded = t4_f32_to_f16((float)scaled);
    if (fabs(scaled) < 0x1p-14 && t4_f16_to_f32(rounded) != scaled)
        *lost_bits = true;
    return rounded;
}

bool t4_ref_scales_sums(const t4_weights *weights)
{
    return t4_formats[weights->format].flat && weights->group_size % 64 == 0 &&
           weights->k % weights->group_size == 0;
}

float t4_ref_unscaled_value(t4_format format, int code)
{
    return t4_f16_to_f32(
        t4_f64_to_f16((double)t4_ref_table_value(format, code) / t4_formats[format].unit));
}

float t4_ref_sum_scale(const t4_weights *weights, int64_t n, int64_t step, int exponent,
                       bool *lost_bits)
{
    if (64 * step >= weights->k)
        return 0;
    float absmax = t4_ref_scale(weights, (n * weights->k + 64 * step) / weights->group_size);
    float scale = t4_ref_multiply_flushing(
        t4_formats[weights->format].unit * power_of_two(-exponent), absmax);
    if (fabsf(absmax) >= FLT_MIN && fabsf(scale) < 0x1p-24f)
        *lost_bits = true;
    return scale;
}

typedef struct operand {
    uint16_t *values;
    float *scales; /* [steps][16 outputs]: the contract's S; or NULL */
} operand;

typedef struct activations {
    int planes;
    int64_t block_size; /* of 8 rows in one plane */
    uint16_t *values;   /* [blocks of 8 rows][planes, the first first][block_size] */
    int *exponents;     /* the contract's d */
} activations;

static uint16_t truncate_to_f16(double value)
{
    uint16_t nearest = t4_f64_to_f16(value);
    return nearest - (fabs((double)t4_f16_to_f32(nearest)) > fabs(value));
}

static int activation_exponent(const t4_ref_matmul_call *call, int64_t inputs, int64_t m)
{
    float largest = 0;
    for (int64_t k = 0; k < inputs; k++) {
        float value = t4_ref_load(call->x, call->x_dtype, m * inputs + k);
        largest = isfinite(value) ? fmaxf(largest, fabsf(value)) : largest;
    }
    return call->x_dtype == T4_F16 ? 0 : exponent_to_fit(largest, 15, -126);
}

static uint32_t cut_row(const t4_ref_matmul_call *call, const t4_ref_matrix *matrix, int64_t m,
                        const activations *x)
{
    const t4_ref_columns *columns = matrix->columns;
    uint32_t flags = 0;
    x->exponents[m] = activation_exponent(call, matrix->k, m);
    uint16_t *block = x->values + m / ROWS * x->planes * x->block_size;
    for (int64_t column = 0; column < 64 * columns->steps; column++) {
        if (columns->inputs[column] < 0)
            continue;
        double rest = t4_ref_load(call->x, call->x_dtype, m * matrix->k + columns->inputs[column]);
        rest *= power_of_two(-x->exponents[m]);
        for (int plane = 0; plane < x->planes; plane++) {
            uint16_t part = truncate_to_f16(rest);
            block[plane * x->block_size + operand_index(column, m % ROWS, ROWS)] = part;
            rest = isfinite(rest) ? (rest - t4_f16_to_f32(part)) * 0x1p11 : 0;
        }
        flags |= rest != 0 ? T4_FLAG_INPUT_UNDERFLOW : 0;
    }
    return flags;
}

static void add_step(t4_arch arch, const operand *v, const uint16_t *b, int64_t step,
                     uint32_t chain[SUMS])
{
    uint32_t own[SUMS] = {0};
    for (int64_t j = 8 * step; j < 8 * step + 8; j++)
        t4_mma_m16n8k8_f32(arch, v->values + j * OUTPUTS * 8, b + j * ROWS * 8,
                           v->scales ? own : chain);
    for (int i = 0; v->scales && i < SUMS; i++)
        chain[i] = t4_f32_bits(fmaf(t4_f32_from_bits(own[i]), v->scales[step * OUTPUTS + i / ROWS],
                                    t4_f32_from_bits(chain[i])));
}

static void add_chain(const t4_ref_matmul_call *call, const operand *v, const activations *x,
                      int64_t block, int64_t first_step, int64_t end_step, float total[SUMS])
{
    uint32_t sums[SUMS] = {0};
    for (int plane = x->planes - 1; plane >= 0; plane--) {
        const uint16_t *b = x->values + (block * x->planes + plane) * x->block_size;
        for (int64_t step = first_step; step < end_step; step++)
            add_step(call->arch, v, b, step, sums);
        for (int i = 0; plane > 0 && i < SUMS; i++)
            sums[i] = t4_f32_bits(t4_f32_from_bits(sums[i]) * 0x1p-11f);
    }
    for (int i = 0; i < SUMS; i++)
        total[i] += t4_f32_from_bits(sums[i]);
}

static void add_splits(const t4_ref_matmul_call *call, int64_t steps, const operand *v,
                       const activations *x, int64_t block, float total[SUMS])
{
    int64_t length = call->order.chain_steps;
    for (int64_t first = 0; first < steps;) {
        float split[SUMS] = {0};
        for (int k_slice = 0; k_slice < call->order.k_slices; k_slice++, first += length)
            add_chain(call, v, x, block, first, t4_min(steps, first + length), split);
        for (int i = 0; i < SUMS; i++)
            total[i] += split[i];
    }
}

/* Outputs `first` to `first` + 15 of every row. `w` and `v` are work space. */
static uint32_t output_columns(const t4_ref_matmul_call *call, const t4_ref_matrix *matrix,
                               const activations *x, int64_t first, float *w, const operand *v)
{
    const t4_ref_columns *columns = matrix->columns;
    int64_t count = t4_min(OUTPUTS, matrix->n - first);
    t4_ref_row rows[OUTPUTS];
    bool lost_bits = false;
    for (int64_t i = 0; i < count; i++) {
        rows[i] = matrix->read_row(matrix->source, first + i, w);
        lost_bits |= rows[i].lost_bits;
        for (int64_t column = 0; column < 64 * columns->steps; column++)
            if (columns->inputs[column] >= 0)
                v->values[operand_index(column, i, OUTPUTS)] =
                    t4_ref_mma_weight(w[columns->inputs[column]],
                                      rows[i].is_scaled ? 0 : rows[i].exponent, &lost_bits);
        for (int64_t step = 0; v->scales && step < columns->steps; step++)
            v->scales[step * OUTPUTS + i] =
                t4_ref_sum_scale(matrix->source, first + i, step, rows[i].exponent, &lost_bits);
    }
    uint32_t flags = lost_bits ? T4_FLAG_WEIGHT_UNDERFLOW : 0;
    for (int64_t top = 0; top < call->m; top += ROWS) {
        float total[SUMS] = {0};
        add_splits(call, columns->steps, v, x, top / ROWS, total);
        for (int64_t i = 0; i < count; i++)
            for (int64_t m = top; m < t4_min(top + ROWS, call->m); m++) {
                float factor = rows[i].has_factor ? rows[i].factor : power_of_two(rows[i].exponent);
                float y = fmaf(total[ROWS * i + m - top] * factor, power_of_two(x->exponents[m]),
                               rows[i].bias);
                flags |= t4_ref_store_output(call->y, call->y_dtype, m * matrix->n + first + i, y);
            }
    }
    return flags;
}

bool t4_ref_multiply_by_mma(const t4_ref_matmul_call *call, const t4_ref_matrix *matrix,
                            uint32_t *flags)
{
    const t4_ref_columns *columns = matrix->columns;
    activations x = {.planes = call->x_dtype == T4_F32 ? 3 : 1,
                     .block_size = 64 * columns->steps * ROWS};
    x.values =
        calloc((size_t)(t4_ceil_div(call->m, ROWS) * x.planes * x.block_size), sizeof *x.values);
    x.exponents = calloc((size_t)call->m, sizeof *x.exponents);
    uint32_t raised = 0;
    bool failed = false;
    T4_PARALLEL(reduction(| : raised, failed) if (call->m * matrix->k > (1 << 20) / matrix->n))
    {
        bool shared_ready = x.values && x.exponents;
        float *w = malloc((size_t)matrix->k * sizeof *w);
        size_t steps = (size_t)columns->steps;
        operand v = {calloc(64 * steps * OUTPUTS, sizeof *v.values),
                     matrix->scales_sums ? calloc(steps * OUTPUTS, sizeof *v.scales) : NULL};
        failed = !shared_ready || !w || !v.values || (matrix->scales_sums && !v.scales);
#pragma omp for
        for (int64_t m = 0; m < call->m; m++)
            raised |= shared_ready ? cut_row(call, matrix, m, &x) : 0;
#pragma omp for
        for (int64_t first = 0; first < matrix->n; first += OUTPUTS)
            raised |= failed ? 0 : output_columns(call, matrix, &x, first, w, &v);
        free(w);
        free(v.values);
        free(v.scales);
    }
    free(x.values);
    free(x.exponents);
    *flags |= raised;
    return !failed;
}

t4_ref_row t4_ref_read_block_row(const t4_weights *weights, int64_t n, float *values)
{
    int exponent = t4_ref_row_exponent(weights, n);
    t4_ref_row row = {exponent, t4_ref_bias(weights, n), .is_scaled = true,
                      t4_ref_block_row_loses_bits(weights, n, exponent),
                      .has_factor = weights->format == T4_FORMAT_NVFP4};
    if (row.has_factor) {
        row.factor = t4_ref_nvfp4_factor(weights, n);
        t4_ref_nvfp4_row(weights, n, values);
    } else {
        t4_ref_block_row(weights, n, exponent, values);
    }
    return row;
}

static t4_ref_row read_layer_row(const void *source, int64_t n, float *values)
{
    if (t4_is_block_format(((const t4_weights *)source)->format))
        return t4_ref_read_block_row(source, n, values);
    t4_ref_weight_row(source, n, values);
    return (t4_ref_row){t4_ref_row_exponent(source, n), .bias = t4_ref_bias(source, n)};
}

static t4_ref_row read_unscaled_row(const void *source, int64_t n, float *values)
{
    const t4_weights *weights = source;
    for (int64_t k = 0; k < weights->k; k++)
        values[k] = t4_ref_unscaled_value(weights->format, weights->codes[n * weights->k + k]);
    return (t4_ref_row){t4_ref_row_exponent(source, n), t4_ref_bias(source, n), .is_scaled = true};
}

bool t4_ref_matmul_mma(const t4_ref_matmul_call *call, const t4_ref_columns *columns,
                       uint32_t *flags)
{
    const t4_weights *weights = call->weights;
    bool scales_sums = call->order.k_slices > 1 && t4_ref_scales_sums(weights);
    t4_ref_matrix matrix = {weights->n,
                            weights->k,
                            columns,
                            weights,
                            .read_row = scales_sums ? read_unscaled_row : read_layer_row,
                            .scales_sums = scales_sums};
    return t4_ref_multiply_by_mma(call, &matrix, flags);
}
