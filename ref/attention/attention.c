/* The twin of attention. It takes the queries that share a KV head 16 at a time, only because the
 * vectorised instruction in ref/isa is that size. */
#include "ref/attention/attention.h"

#include <float.h>
#include <stdlib.h>

#include "base/parallel.h"
#include "base/util.h"
#include "ref/arrays.h"
#include "ref/fast/attention.h"
#include "ref/fast/fast.h"
#include "ref/isa/mma.h"

t4_attention_order t4_ref_attention_order(const t4_attention_args *args)
{
    int64_t rows = args->queries * (args->heads / args->kv_heads);
    if (args->batch_invariant)
        return (t4_attention_order){1, 1, 16};
    if (args->queries > 1 && rows > 64)
        return (t4_attention_order){1, 1, 0};
    int64_t tiles = t4_max(1, args->batch * args->kv_heads * t4_ceil_div(rows, 8));
    return (t4_attention_order){args->head_size == 256 && rows >= 8 ? 4 : 8,
                                (int)t4_min(32, t4_max(1, 128 / tiles)), 0};
}

int t4_ref_attention_coefficients(t4_dtype dtype, const float **coefficients)
{
    /* The least greatest relative error on [-1/2, 1/2] with a last coefficient of 1: 2.9e-6 and
     * 1.6e-8. */
    static const float narrow[] = {0x1.3a02d2p-7f, 0x1.c9fc5cp-5f, 0x1.ec0378p-3f, 0x1.62e12cp-1f,
                                   1},
                       wide[] = {0x1.41fbccp-13f,
                                 0x1.5f3e5ap-10f,
                                 0x1.3b2d4cp-7f,
                                 0x1.c6aee8p-5f,
                                 0x1.ebfbdcp-3f,
                                 0x1.62e43p-1f,
                                 1};
    *coefficients = dtype == T4_F32 ? wide : narrow;
    return dtype == T4_F32 ? T4_COUNT(wide) : T4_COUNT(narrow);
}

static float exponential(t4_dtype dtype, float d)
{
    const float *coefficients;
    int count = t4_ref_attention_coefficients(dtype, &coefficients);
    const float integers = 0x1.8p23f + 127;
    d = d < -127 ? -127 : d;
    float n = (d + integers) - integers, poly = 0;
    for (int i = 0; i < count; i++)
        poly = fmaf(poly, d - n, coefficients[i]);
    return poly * (float)(1 << lift_of(dtype)) * power_of_two(n);
}

static void read_operand(const t4_attention_args *args, const t4_heads *heads, int64_t sequence,
                         int64_t head, int64_t token, operand *row)
{
    int64_t first = index_of(heads, sequence, head, token);
    row->factor = 1;
    row->is_finite = true;
    if (args->dtype == T4_F32) {
        row->wide = (const float *)t4_host_pointer(heads->values) + first;
        return;
    }
    const uint16_t *bits = (const uint16_t *)t4_host_pointer(heads->values) + first;
    int largest = 0;
    for (int i = 0; i < args->head_size; i++)
        largest = (int)t4_max(largest, bits[i] & 0x7fff);
    row->is_finite = largest < (args->dtype == T4_F16 ? 0x7c00 : 0x7f80);
    memcpy(row->halves, bits, (size_t)args->head_size * sizeof *bits);
    if (args->dtype == T4_F16)
        return;
    int exponent = (int)t4_max(-112, (largest >> 7) - 127 - 14);
    row->factor = row->is_finite ? ldexpf(1, exponent) : NAN;
    for (int i = 0; i < args->head_size; i++) {
        float quotient = row->is_finite ? t4_bf16_to_f32(bits[i]) / row->factor : 0;
        row->halves[i] = fabsf(quotient) < 0x1p-14f ? 0 : t4_f32_to_f16(quotient);
    }
}

/* What a step holds: x, and then p. */
typedef struct step {
    operand k[KEYS], v[KEYS];
    float x[ROWS][KEYS];
} step;

/* Columns `first` to `first` + 7 of c are a b^T plus themselves. */
static void multiply(const tile *t, const uint16_t a[128], const uint16_t b[64],
                     float *const c[ROWS], int first)
{
    uint32_t sums[8 * ROWS] = {0};
    for (int row = 0; row < t->rows; row++)
        memcpy(sums + 8 * row, c[row] + first, 8 * sizeof(float));
    t4_mma_m16n8k8_f32(t->arch, a, b, sums);
    for (int row = 0; row < t->rows; row++)
        memcpy(c[row] + first, sums + 8 * row, 8 * sizeof(float));
}

static void multiply_keys(const tile *t, step *s)
{
    int columns = (int)t->args->head_size;
    float *x[ROWS];
    for (int row = 0; row < ROWS; row++)
        x[row] = memset(s->x[row], 0, sizeof s->x[row]);
    if (t->args->dtype == T4_F32) {
        for (int row = 0; row < t->rows; row++)
            for (int i = 0; i < columns; i++)
                for (int key = 0; key < KEYS; key++)
                    x[row][key] = fmaf(t->q[row].wide[i], s->k[key].wide[i], x[row][key]);
        return;
    }
    for (int number = 0; number < columns / 8; number++) {
        uint16_t a[8 * ROWS] = {0}, b[8 * KEYS];
        for (int i = 0; i < 8; i++) {
            int column = 32 * (number / 4) + 8 * (i / 2) + 2 * (number % 4) + i % 2;
            for (int row = 0; row < t->rows; row++)
                a[8 * row + i] = t->q[row].halves[column];
            for (int key = 0; key < KEYS; key++)
                b[8 * key + i] = s->k[key].halves[column];
        }
        for (int key = 0; key < KEYS; key += 8)
            multiply(t, a, b + 8 * key, x, key);
    }
}

static void add_wide_values(const tile *t, const step *s, chain chains[ROWS])
{
    for (int row = 0; row < t->rows; row++)
        for (int key = 0; key < KEYS; key++)
            for (int i = 0; s->x[row][key] != 0 && i < t->args->head_size; i++)
                chains[row].o[i] = fmaf(s->x[row][key], s->v[key].wide[i], chains[row].o[i]);
}

static void add_narrow_values(const tile *t, const step *s, chain chains[ROWS])
{
    float *o[ROWS];
    for (int row = 0; row < ROWS; row++)
        o[row] = chains[row].o;
    for (int first = 0; first < KEYS; first += 8) {
        uint16_t a[8 * ROWS] = {0}, b[8 * MOST_COLUMNS];
        for (int key = 0; key < 8; key++) {
            const operand *v = &s->v[first + key];
            for (int row = 0; row < t->rows; row++)
                a[8 * row + key] = t4_f32_to_f16(s->x[row][first + key]);
            for (int i = 0; i < t->args->head_size; i++)
                b[8 * i + key] = v->is_finite ? v->halves[i] : 0;
        }
        for (int i = 0; i < t->args->head_size; i += 8)
            multiply(t, a, b + 8 * i, o, i);
    }
}

static void scale_all(float *values, int64_t count, float factor)
{
    for (int64_t i = 0; i < count; i++)
        values[i] *= factor;
}

/* Turns one query's x into p: parts 1 to 3 of a step. */
static void weigh(const t4_attention_args *args, const operand *v, float *x, chain *c)
{
    float largest = -INFINITY;
    for (int key = 0; key < KEYS; key++)
        largest = fmaxf(largest, x[key]);
    if (largest > c->top) {
        float top = ceilf(largest + 3), fall = c->top - top;
        c->top = top;
        scale_all(c->sums, 8, power_of_two(fall));
        if (args->dtype == T4_BF16)
            c->unit += fall;
        else
            scale_all(c->o, args->head_size, power_of_two(fall));
    }
    for (int key = 0; key < KEYS; key++) {
        x[key] = exponential(args->dtype, x[key] - c->top);
        c->sums[key % 8] += x[key];
    }
    if (args->dtype != T4_BF16)
        return;
    float need = LEAST_UNIT;
    for (int key = 0; key < KEYS; key++) {
        x[key] *= v[key].is_finite ? v[key].factor : 0;
        need = x[key] > 0 ? fmaxf(need, logbf(x[key]) - 14) : need;
    }
    if (need > c->unit) {
        scale_all(c->o, args->head_size, power_of_two(c->unit - (need + 3)));
        c->unit = need + 3;
    }
    scale_all(x, KEYS, power_of_two(-c->unit));
}

static void take_step(const tile *t, int64_t first_key, chain chains[ROWS])
{
    const t4_attention_args *args = t->args;
    step s;
    for (int key = 0; key < KEYS; key++) {
        /* No query sees what stands in for the keys beyond the last. */
        int64_t token = t->start + t4_min(first_key + key, t->count - 1);
        read_operand(args, &args->k, t->sequence, t->kv_head, token, &s.k[key]);
        read_operand(args, &args->v, t->sequence, t->kv_head, token, &s.v[key]);
        s.k[key].factor = s.v[key].is_finite ? s.k[key].factor : NAN;
    }
    multiply_keys(t, &s);
    float c = args->scale * (float)M_LOG2E;
    for (int row = 0; row < t->rows; row++) {
        for (int key = 0; key < KEYS; key++)
            s.x[row][key] = sees(t, row, first_key + key)
                                ? (s.x[row][key] * c) * (t->q[row].factor * s.k[key].factor)
                                : -INFINITY;
        weigh(args, s.v, s.x[row], &chains[row]);
    }
    if (args->dtype == T4_F32)
        add_wide_values(t, &s, chains);
    else
        add_narrow_values(t, &s, chains);
}

static void clear(const tile *t, chain chains[ROWS])
{
    for (int row = 0; row < t->rows; row++) {
        chains[row].top = -FLT_MAX;
        chains[row].unit = LEAST_UNIT;
        memset(chains[row].sums, 0, sizeof chains[row].sums);
        memset(chains[row].o, 0, (size_t)t->args->head_size * sizeof *chains[row].o);
    }
}

/* A finished chain has its l in sums[0]. */
static void run_chain(const tile *t, int64_t first_step, int64_t end_step, chain chains[ROWS])
{
    clear(t, chains);
    /* A step that none of these queries sees changes nothing. */
    for (int64_t i = t4_max(first_step, t->low[0] / KEYS);
         i < end_step && i * KEYS < t->high[t->rows - 1]; i++)
        if (!t->fast || !t4_fast_take_step(t, i * KEYS, chains))
            take_step(t, i * KEYS, chains);
    for (int row = 0; row < t->rows; row++)
        for (int apart = 1; apart < 8; apart *= 2)
            for (int i = 0; i < 8; i += 2 * apart)
                chains[row].sums[i] += chains[row].sums[i + apart];
}

static void merge(const t4_attention_args *args, chain *into, const chain *next)
{
    float top = fmaxf(into->top, next->top), a = into->top - top, b = next->top - top;
    into->top = top;
    into->sums[0] = fmaf(next->sums[0], power_of_two(b), into->sums[0] * power_of_two(a));
    if (args->dtype == T4_BF16) {
        a += into->unit;
        b += next->unit;
        into->unit = fmaxf(a, b);
        a -= into->unit;
        b -= into->unit;
    }
    a = power_of_two(a);
    b = power_of_two(b);
    for (int i = 0; i < args->head_size; i++)
        into->o[i] = fmaf(next->o[i], b, into->o[i] * a);
}

static float log_of_sum(t4_dtype dtype, const chain *c)
{
    if (!(c->sums[0] > 0))
        return c->sums[0] == 0 ? -INFINITY : NAN;
    int e;
    float f = frexpf(c->sums[0], &e);
    if (f < (float)M_SQRT1_2)
        f *= 2, e--;
    float z = (f - 1) / (f + 1), series = 0;
    for (int odd = 9; odd > 0; odd -= 2)
        series = fmaf(series, z * z, 2.0f / (float)odd);
    return fmaf(c->top + (float)(e - lift_of(dtype)), (float)M_LN2, z * series);
}

static uint32_t write_row(const tile *t, int row, chain *total)
{
    const t4_attention_args *args = t->args;
    if (args->sinks) {
        float x = t4_ref_get(args->sinks, T4_F32, t->head[row], 0) * (float)M_LOG2E;
        chain sink = {.top = fmaxf(ceilf(x), -FLT_MAX), .unit = LEAST_UNIT};
        sink.sums[0] = exponential(args->dtype, x - sink.top);
        merge(args, total, &sink);
    }
    float l = total->sums[0], unit = args->dtype == T4_BF16 ? power_of_two(total->unit) : 1;
    int64_t first = (t->sequence * args->queries + t->query[row]) * args->heads + t->head[row];
    uint32_t flags = 0;
    for (int i = 0; i < args->head_size; i++)
        flags |= t4_ref_put(args->y, args->dtype, first * args->head_size + i,
                            fmaf(total->o[i], l == 0 ? 0 : 1 / l, 0) * unit);
    t4_ref_put(args->lse, T4_F32,
               (t->sequence * args->heads + t->head[row]) * args->queries + t->query[row],
               log_of_sum(args->dtype, total));
    return flags;
}

static int64_t read_index(t4_address array, int64_t index, int64_t otherwise, int64_t most)
{
    const int32_t *values = t4_host_pointer(array);
    return values ? t4_max(0, t4_min(values[index], most)) : otherwise;
}

static int64_t first_seen(const tile *t, int64_t query)
{
    int64_t position = t->count - t->args->queries + query;
    return t->args->window ? t4_max(0, position + 1 - t->args->window) : 0;
}

static void place_rows(tile *t, int64_t first_row)
{
    const t4_attention_args *args = t->args;
    int64_t group = args->heads / args->kv_heads;
    int64_t n = read_index(args->length, 0, args->keys, args->keys);
    t->start = read_index(args->starts, t->sequence, 0, n);
    t->count = n - t->start;
    t->rows = (int)t4_min(ROWS, args->queries * group - first_row);
    for (int row = 0; row < t->rows; row++) {
        t->query[row] = (first_row + row) / group;
        t->head[row] = t->kv_head * group + (first_row + row) % group;
        t->low[row] = first_seen(t, t->query[row]);
        t->high[row] = t->count - (args->causal ? args->queries - 1 - t->query[row] : 0);
        read_operand(args, &args->q, t->sequence, t->head[row], t->query[row], &t->q[row]);
    }
}

static uint32_t attend(const tile *t)
{
    t4_attention_order order = t4_ref_attention_order(t->args);
    int64_t first = first_seen(t, 0) / KEYS;
    int64_t steps = t4_ceil_div(t->count, KEYS) - first;
    int64_t splits =
        steps <= 2 * order.ways ? 1 : t4_min(t4_ceil_div(steps, order.ways), order.most_splits);
    if (order.chain_steps) {
        splits = t4_ceil_div(steps + first % order.chain_steps, order.chain_steps);
        first -= first % order.chain_steps;
        steps = splits * order.chain_steps;
    }
    chain total[ROWS], split[ROWS], next[ROWS];
    clear(t, total);
    for (int64_t i = 0, chains = splits * order.ways; i < chains;) {
        clear(t, split);
        for (int way = 0; way < order.ways; way++, i++) {
            run_chain(t, first + i * steps / chains, first + (i + 1) * steps / chains, next);
            for (int row = 0; row < t->rows; row++)
                merge(t->args, &split[row], &next[row]);
        }
        for (int row = 0; row < t->rows; row++)
            merge(t->args, &total[row], &split[row]);
    }
    uint32_t flags = 0;
    for (int row = 0; row < t->rows; row++)
        flags |= write_row(t, row, &total[row]);
    return flags;
}

void t4_ref_attention(const t4_attention_args *args, t4_arch arch)
{
    int64_t tiles = t4_ceil_div(args->queries * (args->heads / args->kv_heads), ROWS);
    int64_t items = args->batch * args->kv_heads * tiles;
    uint32_t flags = 0;
    const t4_fast_loops *loops = t4_fast_choose();
    T4_PARALLEL(reduction(| : flags) if (items > 1 && items * args->keys > 1024))
    {
        t4_fast_keys *fast = loops ? malloc(sizeof *fast) : NULL;
#pragma omp for schedule(dynamic)
        for (int64_t item = 0; item < items; item++) {
            tile t = {args, arch, item / tiles / args->kv_heads,
                      .kv_head = item / tiles % args->kv_heads, .fast = fast};
            place_rows(&t, item % tiles * ROWS);
            if (fast)
                t4_fast_begin_tile(loops, &t);
            flags |= attend(&t);
        }
        free(fast);
    }
    t4_ref_raise(args->flags, flags);
}
