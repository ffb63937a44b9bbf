/* The twin of the INT8 path. The contract is in matmul_int8.h. */
#include "ref/matmul_int8.h"

#include <stdlib.h>

#include "base/error.h"
#include "base/parallel.h"
#include "base/util.h"
#include "ref/dequant.h"
#include "ref/element.h"
#include "ref/weights.h"
#include "t4twin/flags.h"

enum {
    RUN = 128,
    ROWS_TOGETHER = 16 /* of W, so that each row of x is used while it is in the cache */
};

typedef struct run {
    const int32_t *inputs;
    int count;
} run;

/* A run of one row of x or of W. 16 bits are what a CPU multiplies quickest. */
typedef struct integers {
    int16_t values[RUN];
    float scale;
} integers;

typedef struct product {
    const t4_ref_matmul_call *call;
    run *runs;
    int64_t run_count;
    integers *x; /* [m][runs] */
} product;

/* Padding adds nothing, and only ever follows a run's inputs. */
static void list_runs(product *p, const t4_ref_columns *columns)
{
    const t4_weights *weights = p->call->weights;
    int64_t stretch = t4_round_up(t4_min(weights->group_size, weights->k), 16);
    for (int64_t column = 0; column < 64 * columns->steps; column++) {
        if (columns->inputs[column] < 0)
            continue;
        if (column % stretch % RUN == 0)
            p->runs[p->run_count++] = (run){&columns->inputs[column], 0};
        p->runs[p->run_count - 1].count++;
    }
}

static uint32_t quantize(const t4_ref_matmul_call *call, int64_t m, run from, integers *to)
{
    float x[RUN], largest = 0;
    for (int i = 0; i < from.count; i++) {
        x[i] = t4_ref_load(call->x, call->x_dtype, m * call->weights->k + from.inputs[i]);
        largest = isnan(x[i]) || fabsf(x[i]) > largest ? fabsf(x[i]) : largest;
    }
    if (!(largest < 0x1p110f)) {
        to->scale = NAN;
        return 0;
    }
    to->scale = t4_f32_from_bits(t4_f32_bits(fmaxf(largest, 0x1p-119f) * (1.0f / 127)) & ~3u);
    float inverse = 1 / to->scale;
    for (int i = 0; i < from.count; i++)
        to->values[i] = (int16_t)rint((double)x[i] * inverse);
    return largest != 0 && largest < 0x1p-119f ? T4_FLAG_INPUT_UNDERFLOW : 0;
}

static void read_weights(const t4_weights *weights, int64_t n, run from, integers *to)
{
    int64_t first = from.inputs[0];
    int64_t group =
        n * t4_ceil_div(weights->k, weights->group_size) +
        (weights->group_index ? weights->group_index[first] : first / weights->group_size);
    int sign = weights->zeros ? 0 : 1 << (t4_formats[weights->format].bits - 1);
    int zero = weights->zeros ? weights->zeros[group] : sign;
    const uint8_t *codes = weights->codes + n * weights->k;
    *to = (integers){.scale = weights->scales[group]};
    for (int i = 0; i < from.count; i++)
        to->values[i] = (int16_t)((codes[from.inputs[i]] ^ sign) - zero);
}

#if defined(__x86_64__) && defined(__GLIBC__) && !defined(__clang__)
__attribute__((target_clones("avx2", "default")))
#endif
static float
add_runs(const integers *x, const integers *w, int64_t count)
{
    float total = 0;
    for (int64_t r = 0; r < count; r++) {
        int32_t sum = 0;
        for (int i = 0; i < RUN; i++)
            sum += x[r].values[i] * w[r].values[i];
        total = fmaf((float)sum * x[r].scale, w[r].scale, total);
    }
    return total;
}

static uint32_t output_columns(const product *p, int64_t first, integers *w)
{
    const t4_ref_matmul_call *call = p->call;
    int64_t runs = p->run_count, end = t4_min(first + ROWS_TOGETHER, call->weights->n);
    for (int64_t n = first; n < end; n++)
        for (int64_t r = 0; r < runs; r++)
            read_weights(call->weights, n, p->runs[r], &w[(n - first) * runs + r]);
    uint32_t flags = 0;
    for (int64_t m = 0; m < call->m; m++)
        for (int64_t n = first; n < end; n++) {
            float bias = call->bias ? t4_ref_load(call->bias, call->bias_dtype, n) + 0.0f
                                    : t4_ref_bias(call->weights, n);
            float total = add_runs(p->x + m * runs, w + (n - first) * runs, runs);
            flags |=
                t4_ref_store_output(call->y, call->y_dtype, m * call->weights->n + n, total + bias);
        }
    return flags;
}

static bool multiply(product *p, uint32_t *flags)
{
    const t4_ref_matmul_call *call = p->call;
    int64_t runs = p->run_count;
    assert(runs > 0);
    p->x = calloc((size_t)(call->m * runs), sizeof *p->x);
    if (!p->x)
        return false;
    uint32_t raised = 0;
    bool failed = false;
    T4_PARALLEL(reduction(| : raised, failed) if (call->m * runs > (1 << 13) / call->weights->n))
    {
        integers *w = malloc((size_t)(ROWS_TOGETHER * runs) * sizeof *w);
        failed = !w;
#pragma omp for
        for (int64_t i = 0; i < call->m * runs; i++)
            raised |= quantize(call, i / runs, p->runs[i % runs], &p->x[i]);
#pragma omp for
        for (int64_t n = 0; n < call->weights->n; n += ROWS_TOGETHER)
            raised |= w ? output_columns(p, n, w) : 0;
        free(w);
    }
    free(p->x);
    *flags |= raised;
    return !failed;
}

t4_status t4_ref_matmul_int8(const t4_ref_matmul_call *call, uint32_t *flags, t4_error *error)
{
    if (call->m == 0)
        return T4_OK;
    t4_ref_columns columns;
    T4_TRY(t4_ref_list_columns(call->weights, &columns, error));
    /* Runs start at multiples of 16. */
    product p = {call, .runs = calloc((size_t)(4 * columns.steps), sizeof *p.runs)};
    if (p.runs)
        list_runs(&p, &columns);
    bool done = p.runs && multiply(&p, flags);
    free(p.runs);
    free(columns.inputs);
    return done ? T4_OK : T4_NO_MEMORY(error, "the matmul's twin");
}
