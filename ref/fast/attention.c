/* A lane is a key in q k, and a column in p v. */
#include "ref/fast/attention.h"

#include <math.h>

#include "ref/fast/tiles.h"

static_assert((int)KEYS == T4_FAST_LANES, "the loops take a step's logits at once");

void t4_fast_begin_tile(const t4_fast_loops *loops, const tile *t)
{
    t4_fast_keys *fast = t->fast;
    fast->loops = loops;
    fast->first = -1;
    if (t->args->dtype == T4_F32)
        return;
    for (int i = 0; i < T4_FAST_STEP; i++)
        fast->places[i] = 32 * (i / 32) + 8 * (i % 8 / 2) + 2 * (i % 32 / 8) + i % 2;
    for (int row = 0; row < t->rows; row++) {
        float columns[MOST_COLUMNS], placed[MOST_COLUMNS];
        if (!t->q[row].is_finite) {
            fast->loops = NULL;
            return;
        }
        loops->widen(t->q[row].halves, T4_F16, t->args->head_size, columns);
        for (int i = 0; i < t->args->head_size; i++)
            placed[(i & -T4_FAST_STEP) + fast->places[i % T4_FAST_STEP]] = columns[i];
        loops->take_plane(placed, t->args->head_size, 1, fast->q + row, t->rows);
    }
}

/* Gives a row of k or v its operand, in halves or wide. Returns its factor; 0 if it is not finite.
 */
static float read_row(const tile *t, const t4_heads *heads, int64_t key, uint16_t *halves,
                      float *wide)
{
    const t4_fast_loops *loops = t->fast->loops;
    t4_dtype dtype = t->args->dtype;
    int64_t size = t->args->head_size,
            first = index_of(heads, t->sequence, t->kv_head, t->start + t4_min(key, t->count - 1));
    float own[MOST_COLUMNS], *row = dtype == T4_F32 ? wide : own;
    uint32_t largest =
        loops->widen(t4_host_pointer(heads->values + (size_t)first * (dtype == T4_F32 ? 4 : 2)),
                     dtype, size, row);
    if (!t4_fast_is_finite(largest))
        return 0;
    int exponent = dtype == T4_BF16 ? (int)t4_max(-112, t4_fast_exponent(largest)) : 0;
    if (dtype != T4_F32 && loops->narrow(row, size, exponent, halves) && dtype == T4_BF16)
        for (int i = 0; i < size; i++)
            halves[i] = fabsf(row[i]) < t4_fast_power_of_two(exponent - 14) ? 0 : halves[i];
    return t4_fast_power_of_two(exponent);
}

static bool read_keys(const tile *t, int64_t first)
{
    t4_fast_keys *fast = t->fast;
    const t4_fast_loops *loops = fast->loops;
    for (int i = 0; i < T4_FAST_OUTPUTS; i++) {
        fast->k_factors[i] =
            read_row(t, &t->args->k, first + i, fast->k.halves[i], fast->k.wide[i]);
        fast->v_factors[i] =
            read_row(t, &t->args->v, first + i, fast->v.halves[i], fast->v.wide[i]);
        if (fast->k_factors[i] == 0 || fast->v_factors[i] == 0)
            return false;
    }
    fast->first = first;
    memset(fast->products, 0, (size_t)t->rows * sizeof *fast->products);
    t4_fast_weights k;
    for (int column = 0; column < t->args->head_size; column += T4_FAST_STEP)
        if (t->args->dtype == T4_F32) {
            loops->transpose(*fast->k.wide + column, sizeof *fast->k.wide, T4_F32, &k);
            for (int row = 0; row < t->rows; row++)
                loops->add_runs(&k, t->q[row].wide + column, T4_FAST_STEP, &fast->products[row]);
        } else {
            loops->arrange(*fast->k.halves + column, sizeof *fast->k.halves, fast->places, &k);
            loops->mma(t4_mma_rules_of(t->arch), &k, T4_FAST_STEP, fast->q + column / 8 * t->rows,
                       t->rows, fast->products);
        }
    return true;
}

/* A query after parts 1 to 3 of a step, but for its o, which is yet to take the factor. */
typedef struct weighed {
    float p[KEYS], sums[8], top, unit, factor;
} weighed;

static float largest_of(const float values[KEYS])
{
    float largest[KEYS / 4];
    memcpy(largest, values, sizeof largest);
    for (int key = KEYS / 4; key < KEYS; key += KEYS / 4)
        for (int i = 0; i < KEYS / 4; i++)
            largest[i] = values[key + i] > largest[i] ? values[key + i] : largest[i];
    float a = largest[0] > largest[1] ? largest[0] : largest[1],
          b = largest[2] > largest[3] ? largest[2] : largest[3];
    return a > b ? a : b;
}

/* Returns whether all are finite. */
static bool find_logits(const tile *t, int row, int64_t first_key, float *restrict x)
{
    const float *products = t->fast->products[row] + (first_key - t->fast->first),
                *factors = t->fast->k_factors + (first_key - t->fast->first);
    float c = t->args->scale * (float)M_LOG2E, q_factor = t->q[row].factor;
    int odd = 0;
    for (int key = 0; key < KEYS; key++) {
        x[key] = (products[key] * c) * (q_factor * factors[key]);
        odd |= !t4_fast_is_finite(t4_f32_bits(x[key]) & INT32_MAX);
    }
    if (t->args->key_mask || first_key < t->low[row] || first_key + KEYS > t->high[row])
        for (int key = 0; key < KEYS; key++)
            x[key] = sees(t, row, first_key + key) ? x[key] : -INFINITY;
    return !odd;
}

static void weigh(const tile *t, const float *restrict v_factors, const chain *c,
                  weighed *restrict w)
{
    t4_dtype dtype = t->args->dtype;
    float largest = largest_of(w->p);
    w->top = largest > c->top ? ceilf(largest + 3) : c->top;
    float fall = c->top - w->top, factor = power_of_two(fall);
    w->factor = dtype == T4_BF16 ? 1 : factor;
    w->unit = dtype == T4_BF16 ? c->unit + fall : c->unit;
    const float *coefficients;
    int count = t4_ref_attention_coefficients(dtype, &coefficients);
    t->fast->loops->exponentials(w->p, w->top, coefficients, count, (float)(1 << lift_of(dtype)));
    for (int i = 0; i < 8; i++)
        w->sums[i] = c->sums[i] * factor + w->p[i] + w->p[8 + i];
    if (dtype != T4_BF16)
        return;
    for (int key = 0; key < KEYS; key++)
        w->p[key] *= v_factors[key];
    float need = (float)t4_fast_exponent(t4_f32_bits(largest_of(w->p)));
    if (need > w->unit) {
        w->factor = power_of_two(w->unit - (need + 3));
        w->unit = need + 3;
    }
    factor = power_of_two(-w->unit);
    for (int key = 0; key < KEYS; key++)
        w->p[key] *= factor;
}

/* Whether the mma can take o, once it has been multiplied by this. */
static bool stays_large(const tile *t, const chain *c, float factor)
{
    for (int i = 0; factor != 1 && factor != 0 && i < t->args->head_size; i++)
        if (c->o[i] != 0 && fabsf(c->o[i] * factor) < 0x1p-96f)
            return false;
    return true;
}

static void add_wide_values(const tile *t, int offset, const weighed *w, chain *chains)
{
    for (int row = 0; row < t->rows; row++)
        for (int key = 0; key < KEYS; key++)
            if (w[row].p[key] != 0)
                t->fast->loops->add_multiple(chains[row].o, t->fast->v.wide[offset + key],
                                             w[row].p[key], t->args->head_size);
}

static void add_narrow_values(const tile *t, int offset, weighed *w, chain *chains)
{
    const t4_fast_loops *loops = t->fast->loops;
    t4_fast_input p[KEYS / 8 * ROWS];
    for (int row = 0; row < t->rows; row++) {
        loops->round_to_f16(w[row].p);
        loops->take_plane(w[row].p, KEYS, 1, p + row, t->rows);
    }
    for (int column = 0; column < t->args->head_size; column += T4_FAST_OUTPUTS) {
        t4_fast_weights v;
        _Alignas(64) t4_fast_line o[ROWS];
        loops->spread(t->fast->v.halves[offset] + column, sizeof *t->fast->v.halves, KEYS, &v);
        for (int row = 0; row < t->rows; row++)
            memcpy(o[row], chains[row].o + column, sizeof *o);
        loops->mma(t4_mma_rules_of(t->arch), &v, KEYS, p, t->rows, o);
        for (int row = 0; row < t->rows; row++)
            memcpy(chains[row].o + column, o[row], sizeof *o);
    }
}

static bool weigh_all(const tile *t, int64_t first_key, const chain *chains, weighed *w)
{
    int64_t first = first_key & -T4_FAST_OUTPUTS;
    if (first != t->fast->first && !read_keys(t, first))
        return false;
    for (int row = 0; row < t->rows; row++) {
        if (!find_logits(t, row, first_key, w[row].p))
            return false;
        weigh(t, t->fast->v_factors + (first_key - first), &chains[row], &w[row]);
        if (!stays_large(t, &chains[row], w[row].factor))
            return false;
    }
    return true;
}

bool t4_fast_take_step(const tile *t, int64_t first_key, chain chains[ROWS])
{
    weighed w[ROWS];
    if (!t->fast->loops || !weigh_all(t, first_key, chains, w)) {
        t->fast->loops = NULL;
        return false;
    }
    for (int row = 0; row < t->rows; row++) {
        chain *c = &chains[row];
        c->top = w[row].top;
        c->unit = w[row].unit;
        memcpy(c->sums, w[row].sums, sizeof c->sums);
        for (int i = 0; w[row].factor != 1 && i < t->args->head_size; i++)
            c->o[i] *= w[row].factor;
    }
    int offset = (int)(first_key % T4_FAST_OUTPUTS);
    if (t->args->dtype == T4_F32)
        add_wide_values(t, offset, w, chains);
    else
        add_narrow_values(t, offset, w, chains);
    return true;
}
