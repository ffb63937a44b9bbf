/* What the vector path's operations share. Each cuts its outputs into tiles of T4_FAST_OUTPUTS, and
 * the rows of x into blocks. */
#ifndef T4_REF_FAST_TILES_H
#define T4_REF_FAST_TILES_H

#include <stdlib.h>

#include "base/util.h"
#include "ref/fast/fast.h"
#include "ref/isa/float.h"

enum {
    T4_FAST_ROWS = 128,      /* in a block */
    T4_FAST_SMALL = 1 << 22, /* products that are done before threads would have started */
};

/* Uncleared, and aligned for any vector. */
static inline void *t4_fast_allocate(int64_t count, size_t size)
{
    return aligned_alloc(64, ((size_t)count * size / 64 + 1) * 64);
}

static inline void *t4_fast_zeros(int64_t count, size_t size)
{
    void *memory = t4_fast_allocate(count, size);
    return memory ? memset(memory, 0, (size_t)count * size) : NULL;
}

static inline float t4_fast_power_of_two(int exponent)
{
    return t4_f32_from_bits((uint32_t)(exponent + 127) << 23);
}

/* The least e, from -126 up, for which a magnitude with these bits is below 2^(15 + e). */
static inline int t4_fast_exponent(uint32_t largest)
{
    return (int)t4_max(-126, (int)(largest >> 23) - 127 + 1 - 15);
}

static inline bool t4_fast_is_finite(uint32_t magnitude)
{
    return magnitude < 0x7f800000;
}

/* Asks for the `step`-th of the pieces that the next tile will read, while this one computes. */
static inline void t4_fast_prefetch(const void *next, int64_t step, int64_t element_size)
{
    int64_t size = T4_FAST_OUTPUTS * T4_FAST_STEP * element_size;
    for (int64_t i = 0; next && i < size; i += 64)
        __builtin_prefetch((const char *)next + step * size + i, 0, 2);
}

/* Stores a line's first `count`, and returns the flags that they raise. */
uint32_t t4_fast_store(const t4_fast_loops *loops, const float *line, int64_t count, void *array,
                       t4_dtype dtype, int64_t index);

/* A block of x for the mma, as [planes, the first first][columns / 8][rows]. */
typedef struct t4_fast_block {
    t4_fast_input *values;
    int planes;
    int64_t columns, rows;
} t4_fast_block;

/* A tile of weights for the mma. Each row has room for a step beyond its last column. */
typedef struct t4_fast_tile {
    uint16_t *values; /* [T4_FAST_OUTPUTS][width] */
    int64_t width;
    t4_fast_line *scales; /* NULL; or for each step, what its sums are multiplied by */
    const void *next;     /* NULL, or the codes to prefetch */
} t4_fast_tile;

/* All zeros. Its values are for the caller to free, and NULL if memory ran out. */
t4_fast_tile t4_fast_new_tile(int64_t columns);

/* As in ref/matmul.h, but a chain's length counts columns. */
typedef struct t4_fast_order {
    t4_arch arch;
    const uint8_t *places; /* of a step's columns, among its instructions' */
    int64_t length;
    int k_slices;
} t4_fast_order;

/* totals[row of x][output]. Returns whether all the weights are finite. */
bool t4_fast_add_chains(const t4_fast_loops *loops, const t4_fast_order *order,
                        const t4_fast_tile *tile, const t4_fast_block *x, t4_fast_line *totals);

/* The codes of the tile after that which begins at `first`; NULL if that is among the last. */
static inline const void *t4_fast_next_codes(const t4_weights *weights, int64_t first)
{
    bool has_next = weights && first + 2 * T4_FAST_OUTPUTS <= weights->n;
    return has_next ? weights->codes + (first + T4_FAST_OUTPUTS) * weights->k : NULL;
}

/* Whether the first k columns are the inputs in their own order. */
bool t4_fast_is_in_order(const t4_ref_columns *columns, int64_t k);

/* A row of inputs as columns, with zeros for padding. */
void t4_fast_to_columns(const t4_ref_columns *columns, const float *inputs, float *row);

bool t4_fast_matmul_simt(const t4_fast_loops *loops, const t4_ref_matmul_call *call,
                         const t4_ref_columns *columns, uint32_t *flags);

#endif
