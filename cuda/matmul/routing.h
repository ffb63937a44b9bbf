/* How a grouped matmul finds its experts and their rows.
 *
 * Experts lie a stride apart, each packed as a layer. Their codes, scales and exponents are at the
 * same offsets, so a block that knows its expert can load weights at once. The rest is in a trailer
 * at the end of the stride.
 *
 * Choices are sorted by expert into slots, and an expert's slots are cut into groups of a tiling's
 * rows. Row y of the grid multiplies group y, as if that were the whole product. A lone token needs
 * no sorting: each of its choices is a group. */
#ifndef T4_CUDA_MATMUL_ROUTING_H
#define T4_CUDA_MATMUL_ROUTING_H

/* Offsets are from the expert's start, and 0 where it has no such array. */
typedef struct t4_expert_pass {
    float scale_offset;
    int exponent;
    unsigned nans, known_flags;
} t4_expert_pass;

/* With one slice a decoder never scales its sums, and so may lose other bits. */
enum {
    T4_EXPERT_FORWARD,
    T4_EXPERT_ONE_SLICE,
    T4_EXPERT_TRANSPOSED,
    T4_EXPERT_PASSES
};

typedef struct t4_expert_trailer {
    t4_expert_pass passes[T4_EXPERT_PASSES];
    unsigned inputs;
} t4_expert_trailer;

enum {
    T4_TRAILER_BYTES = 128,
    T4_TRAILER_INPUTS = T4_EXPERT_PASSES * sizeof(t4_expert_pass),
};

/* Bad choices have `count` for their expert, and a spare group has no rows. */
typedef struct t4_group {
    unsigned expert, first_slot, rows, padding;
} t4_group;

typedef struct t4_routing {
    unsigned long long choices; /* s64 */
    unsigned long long groups;  /* t4_group; 0 for a lone token */
    unsigned long long slots;   /* u32: each slot's choice */
    unsigned long long trailer; /* expert 0's */
    unsigned count;             /* of experts; 0 in an ordinary matmul */
    unsigned stride;
    unsigned choices_a_row; /* of x: top_k, or 1 */
} t4_routing;

#endif
