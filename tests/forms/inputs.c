/* The inputs. Changing any of them changes the digests, which then need a GPU again. */
#include <stdlib.h>

#include "base/random.h"
#include "base/util.h"
#include "ref/isa/float.h"
#include "tests/forms/forms.h"

enum {
    EDGES = 32
};

typedef struct layout {
    int bits, fraction; /* an integer has no fraction */
} layout;

static uint64_t low_bits(int count)
{
    return count < 64 ? (UINT64_C(1) << count) - 1 : UINT64_MAX;
}

static uint64_t integer_edge(int bits, int index)
{
    uint64_t top = UINT64_C(1) << (bits - 1), half = UINT64_C(1) << bits / 2;
    const uint64_t edges[EDGES / 2] = {0,        1,       2,        7,        0x7f,     0x80,
                                       0xff,     0x100,   half - 1, half,     half / 2, 0xffff,
                                       0x800000, top - 1, top / 2,  0x1000001};
    return (index % 2 ? ~edges[index / 2] : edges[index / 2]) & low_bits(bits);
}

static uint64_t real_edge(layout type, int index)
{
    uint64_t unit = UINT64_C(1) << type.fraction, sign = UINT64_C(1) << (type.bits - 1);
    uint64_t infinity = sign - unit, one = infinity / 2 & -unit;
    const uint64_t edges[EDGES / 2] = {
        0,
        1,
        unit - 1,
        unit,
        unit + 1,
        one - (type.fraction + 1) * unit, /* half an ulp of 1 */
        one - unit,
        one - 2,
        one - 1,
        one,
        one + 1,
        one + unit + unit / 4, /* 2.5 */
        infinity - 1,
        infinity,
        infinity + 5, /* a signalling NaN */
        infinity + unit / 2 + unit / 8 + 2,
    };
    return edges[index / 2] | (index % 2 ? sign : 0);
}

static uint64_t edge(layout type, int index)
{
    return type.fraction ? real_edge(type, index) : integer_edge(type.bits, index);
}

/* Often a run of ones or a few bits, which make ties and long carries. */
static uint64_t pattern(t4_random *random, int bits)
{
    uint64_t any = t4_random_bits(random);
    uint64_t run = low_bits(t4_random_below(random, bits + 1));
    uint64_t bit = UINT64_C(1) << t4_random_below(random, bits);
    const uint64_t kinds[] = {any,       any,       any & run,  any & ~run,
                              any | run, run ^ bit, ~run | bit, (run + 1) | bit};
    return kinds[t4_random_below(random, T4_COUNT(kinds))] & low_bits(bits);
}

/* Exponents gather where conversions overflow or underflow. */
static uint64_t real(t4_random *random, layout type)
{
    static const int centres[] = {0, 0, 0, 0, -2, 3, 7, 15, 23, 31, 63, -14, -24, 127, -126, -149};
    int all_ones = (int)low_bits(type.bits - 1 - type.fraction);
    int exponent = all_ones / 2 + centres[t4_random_below(random, T4_COUNT(centres))];
    exponent += (int)t4_random_below(random, 4) - 2;
    if (exponent < 0 || exponent > all_ones || !t4_random_below(random, 6))
        exponent = (int)t4_random_below(random, all_ones + 1);
    uint64_t sign = t4_random_below(random, 2);
    return sign << (type.bits - 1) | (uint64_t)exponent << type.fraction |
           pattern(random, type.fraction);
}

static uint64_t tame(t4_random *random, layout type, int thread)
{
    int warp = thread / 32, bias = (int)low_bits(type.bits - 2 - type.fraction);
    if (warp < 16 && !t4_random_below(random, 8 << warp / 4))
        return real_edge(type, (int)t4_random_below(random, EDGES));
    int exponent = bias - 3 * (warp % 6) + (int)t4_random_below(random, 1 + warp % 7);
    uint64_t sign = t4_random_below(random, 2);
    return sign << (type.bits - 1) | (uint64_t)exponent << type.fraction |
           pattern(random, type.fraction);
}

static uint64_t element(t4_random *random, form_table table, layout type, int thread)
{
    int small = (int)t4_random_below(random, 9) - 4;
    switch (table) {
    case FORM_AMOUNT:
        return small > 2 ? pattern(random, 32) : t4_random_below(random, small > 0 ? 70 : 34);
    case FORM_TAME_F16:
    case FORM_TAME_F32:
        return tame(random, type, thread);
    case FORM_WHOLE_F16:
        return t4_f32_to_f16((float)small);
    case FORM_WHOLE_F32:
        return t4_f32_bits((float)small);
    default:
        if (small > 2)
            return edge(type, (int)t4_random_below(random, EDGES));
        return type.fraction ? real(random, type) : pattern(random, type.bits);
    }
}

static void fill_row(form_table table, int row, uint64_t *values)
{
    static const layout layouts[FORM_TABLES] = {{16, 0},  {32, 0},  {64, 0}, {16, 10},
                                                {32, 23}, {64, 52}, {32, 0}, {16, 10},
                                                {32, 23}, {16, 10}, {32, 23}};
    layout type = layouts[table];
    t4_random random = {(uint64_t)table << 32 | (uint64_t)row};
    for (int thread = 0; thread < FORM_THREADS; thread++) {
        for (int at = 0; at < 64; at += type.bits)
            values[thread] |= element(&random, table, type, thread) << at;
        /* The first two operands take every pair of edges. */
        if (table <= FORM_F64 && row < 2 && thread < EDGES * EDGES)
            values[thread] = (values[thread] & ~low_bits(type.bits)) |
                             edge(type, row ? thread / EDGES : thread % EDGES);
    }
}

const form_inputs *form_make_inputs(void)
{
    static form_inputs inputs;
    static bool made;
    for (int table = 0; !made && table < FORM_TABLES; table++)
        for (int row = 0; row < FORM_ROWS; row++)
            fill_row(table, row, inputs[table][row]);
    made = true;
    return (const form_inputs *)&inputs;
}
