/* What each format's codes and scales mean: the start of every contract. */
#ifndef T4_REF_FORMATS_H
#define T4_REF_FORMATS_H

#include "t4twin/weights.h"

enum {
    T4_SUPER_BLOCK = 256,
    T4_MOST_BLOCK_CODES = 64
};

/* From a code to the value that its scale multiplies. */
typedef enum t4_codes {
    T4_CODES_ZEROED, /* less its group's zero */
    T4_CODES_SIGNED, /* two's complement */
    T4_CODES_OFFSET, /* less the format's offset */
    T4_CODES_E4M3,
    T4_CODES_TABLE,
    T4_CODES_IQ4, /* one of ggml's 16 levels */
    T4_CODES_E2M1,
} t4_codes;

/* Where a group's scale is. */
typedef enum t4_scaling {
    T4_SCALING_FLOAT, /* in `scales` */
    T4_SCALING_E8M0,  /* in its scale code; counted as half of that, with codes worth twice */
    T4_SCALING_E4M3,  /* in its scale code, and its row's multiplier and divisor */
} t4_scaling;

typedef struct t4_meaning {
    t4_codes codes;
    int bits;
    int offset;
    t4_scaling scaling;
    const uint32_t *table; /* 16 f32 */
    float unit;            /* of which they are all nearly f16 multiples */
    int range;             /* no weight is larger than 2^range times the largest scale of its row */
    int finest;            /* none but 0 is smaller than 2^-finest times its own scale */
    int least_exponent;    /* of the matmul contract's e */
    int usual_group, min_group, max_group; /* the limits are 0 where any size and order will do */
    bool flat;       /* groups run across row ends, are a power of two, and may be nested */
    bool f16_scales; /* and mins */
    bool mins;
    int sub_group; /* weights that share a scale code, and a min code; or 0 */
    int sub_bits;  /* two's complement, for an f16 scale with no min */
    void (*row)(const t4_weights *weights, int64_t n, float *row);
} t4_meaning;

extern const t4_meaning t4_formats[T4_FORMAT_COUNT];
extern const char *const t4_format_names[T4_FORMAT_COUNT];

/* Whether the format has one group size, and whole groups only. */
static inline bool t4_is_block_format(t4_format format)
{
    return t4_formats[format].max_group && !t4_formats[format].flat;
}

/* What a scale multiplies, for a code of NF4, FP4 or a block format. */
float t4_ref_table_value(t4_format format, int code);

/* What an f16 scale is multiplied by, in a group of `sub_group`; 1 if there are none. */
int t4_ref_sub_scale(const t4_weights *weights, int64_t sub_group);

/* NVFP4's: E4M3, but with 480 in place of NaN. */
float t4_ref_e4m3_scale(uint8_t code);

/* a * b, with a subnormal b or result flushed to zero as a GPU does it. */
float t4_ref_multiply_flushing(float a, float b);

/* A group's scale, counting through the whole layer. A nested one is worked out. */
float t4_ref_scale(const t4_weights *weights, int64_t group);

#endif
