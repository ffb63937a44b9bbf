/* What the twin of attention shares with its vector path. */
#ifndef T4_REF_ATTENTION_TILE_H
#define T4_REF_ATTENTION_TILE_H

#include "base/address.h"
#include "ref/isa/float.h"
#include "t4twin/attention.h"

enum {
    ROWS = 16,
    KEYS = 16, /* in a step */
    MOST_COLUMNS = 256,
    LEAST_UNIT = -126
};

/* A row of q, k or v as an operand. */
typedef struct operand {
    const float *wide; /* f32 */
    uint16_t halves[MOST_COLUMNS];
    float factor;
    bool is_finite;
} operand;

/* Queries that share a KV head. Keys are counted from the start. */
typedef struct tile {
    const t4_attention_args *args;
    t4_arch arch;
    int64_t sequence, kv_head, start, count;
    int rows;
    int64_t query[ROWS], head[ROWS], low[ROWS], high[ROWS];
    operand q[ROWS];
    struct t4_fast_keys *fast; /* or NULL */
} tile;

typedef struct chain {
    float top, unit, sums[8];
    float o[MOST_COLUMNS];
} chain;

static inline float power_of_two(float exponent)
{
    uint32_t field = exponent >= 127 ? 254 : exponent >= -126 ? (uint32_t)(exponent + 127) : 0;
    return t4_f32_from_bits(field << 23);
}

static inline int lift_of(t4_dtype dtype)
{
    return dtype == T4_F32 ? 0 : 14;
}

/* The exponential's polynomial, from its highest power down. Returns how many there are. */
int t4_ref_attention_coefficients(t4_dtype dtype, const float **coefficients);

/* A row's first element. */
static inline int64_t index_of(const t4_heads *heads, int64_t sequence, int64_t head, int64_t token)
{
    return sequence * heads->batch_stride + head * heads->head_stride + token * heads->token_stride;
}

static inline bool sees(const tile *t, int row, int64_t key)
{
    const uint8_t *mask = t4_host_pointer(t->args->key_mask);
    return key >= t->low[row] && key < t->high[row] &&
           (!mask || mask[t->sequence * t->args->key_mask_stride + t->start + key]);
}

#endif
