/* A step of ref/attention/attention.h's chains. fast.h has the rules. */
#ifndef T4_REF_FAST_ATTENTION_H
#define T4_REF_FAST_ATTENTION_H

#include "ref/attention/tile.h"
#include "ref/fast/loops.h"

/* A tile's queries, and what they make of two steps' keys. */
typedef struct t4_fast_keys {
    const t4_fast_loops *loops; /* NULL once a step has been declined */
    t4_fast_input q[MOST_COLUMNS / 8 * ROWS];
    uint8_t places[T4_FAST_STEP];
    int64_t first; /* of the keys below */
    union {
        uint16_t halves[T4_FAST_OUTPUTS][MOST_COLUMNS + 32];
        float wide[T4_FAST_OUTPUTS][MOST_COLUMNS + 16];
    } k, v;
    t4_fast_line k_factors, v_factors, products[ROWS];
} t4_fast_keys;

/* For a tile whose queries have been read. */
void t4_fast_begin_tile(const t4_fast_loops *loops, const tile *t);

/* If it returns false, it has changed no chain, and declines the rest of the tile too. */
bool t4_fast_take_step(const tile *t, int64_t first_key, chain chains[ROWS]);

#endif
