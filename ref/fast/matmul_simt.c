/* The SIMT path of ref/matmul.h. Padding adds a product of zeros, which can only turn a lane's -0
 * into +0, as the total does anyway. */
#include "base/parallel.h"
#include "base/util.h"
#include "ref/element.h"
#include "ref/fast/tiles.h"

typedef struct job {
    const t4_fast_loops *loops;
    const t4_ref_matmul_call *call;
    const t4_ref_columns *columns;
    bool is_in_order;
    int64_t steps, width; /* that hold an input; and of a row of w or x */
    float *x;
} job;

enum {
    ROWS = 16
};

static void add_chains(const job *j, const float *w, const void *next, int64_t top, int64_t rows,
                       t4_fast_line totals[ROWS])
{
    const t4_fast_loops *loops = j->loops;
    t4_fast_weights step;
    _Alignas(64) t4_fast_line lanes[ROWS][4];
    memset(totals, 0, (size_t)rows * sizeof *totals);
    for (int64_t first = 0; first < j->steps; first += j->call->order.chain_steps) {
        memset(lanes, 0, (size_t)rows * sizeof *lanes);
        for (int64_t i = first; i < t4_min(j->steps, first + j->call->order.chain_steps); i++) {
            t4_fast_prefetch(next, i, 1);
            loops->transpose(w + 64 * i, 4 * j->width, T4_F32, &step);
            for (int64_t m = 0; m < rows; m++)
                loops->add_runs(&step, j->x + (top + m) * j->width + 64 * i, 16, lanes[m]);
        }
        for (int64_t m = 0; m < rows; m++) {
            loops->add(&lanes[m][0], &lanes[m][1], 1);
            loops->add(&lanes[m][2], &lanes[m][3], 1);
            loops->add(&lanes[m][0], &lanes[m][2], 1);
            loops->add(&totals[m], &lanes[m][0], 1);
        }
    }
}

/* `w` has a row more than a tile. */
static uint32_t output_tile(const job *j, int64_t first, float *w)
{
    const t4_ref_matmul_call *call = j->call;
    const t4_weights *weights = call->weights;
    int64_t count = t4_min(T4_FAST_OUTPUTS, weights->n - first);
    t4_fast_line biases = {0};
    for (int64_t i = 0; i < count; i++) {
        biases[i] = t4_ref_bias(weights, first + i);
        float *row = w + i * j->width, *spare = w + T4_FAST_OUTPUTS * j->width;
        t4_fast_weight_row(j->loops, weights, first + i, j->is_in_order ? row : spare);
        if (!j->is_in_order)
            t4_fast_to_columns(j->columns, spare, row);
    }
    uint32_t flags = 0;
    for (int64_t top = 0; top < call->m; top += ROWS) {
        _Alignas(64) t4_fast_line totals[ROWS];
        int64_t rows = t4_min(ROWS, call->m - top);
        add_chains(j, w, t4_fast_next_codes(weights, first), top, rows, totals);
        for (int64_t m = 0; m < rows; m++) {
            j->loops->add(&totals[m], &biases, 1);
            flags |= t4_fast_store(j->loops, totals[m], count, call->y, call->y_dtype,
                                   (top + m) * weights->n + first);
        }
    }
    return flags;
}

bool t4_fast_matmul_simt(const t4_fast_loops *loops, const t4_ref_matmul_call *call,
                         const t4_ref_columns *columns, uint32_t *flags)
{
    int64_t n = call->weights->n, k = call->weights->k;
    /* The odd width spreads a tile's rows over the cache's sets. */
    job j = {loops, call, columns, t4_fast_is_in_order(columns, k),
             .width = 64 * columns->steps + T4_FAST_LANES};
    j.steps = j.is_in_order ? t4_ceil_div(k, 64) : columns->steps;
    j.x = calloc((size_t)(call->m * j.width), sizeof *j.x);
    if (!j.x)
        return false;
    for (int64_t m = 0; m < call->m; m++)
        for (int64_t i = 0; i < 64 * j.steps; i++)
            if (columns->inputs[i] >= 0)
                j.x[m * j.width + i] =
                    t4_ref_load(call->x, call->x_dtype, m * k + columns->inputs[i]);
    uint32_t raised = 0;
    bool failed = false;
    T4_PARALLEL(reduction(| : raised, failed) if (call->m * k > T4_FAST_SMALL / n))
    {
        float *w = t4_fast_zeros((T4_FAST_OUTPUTS + 1) * j.width, sizeof *w);
        failed = !w;
#pragma omp for
        for (int64_t first = 0; first < n; first += T4_FAST_OUTPUTS)
            raised |= w ? output_tile(&j, first, w) : 0;
        free(w);
    }
    free(j.x);
    *flags |= failed ? 0 : raised;
    return !failed;
}
