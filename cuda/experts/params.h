/* The grouped matmul's packing and routing.
 *
 * Experts lie a stride apart, each packed as a layer. Their codes, scales and exponents are at the
 * same offsets, so a block that knows its expert can load weights at once. The rest is in a trailer
 * at the end of the stride. */
#ifndef T4_CUDA_EXPERTS_PARAMS_H
#define T4_CUDA_EXPERTS_PARAMS_H

/* Offsets are from the expert's start, and 0 where it has no such array. Pairs are for the forward
 * product and the transposed one. */
typedef struct t4_expert_trailer {
    float scale_offset;
    int exponent;
    unsigned nans[2];
    unsigned known_flags[2];
    unsigned inputs;
} t4_expert_trailer;

enum {
    T4_TRAILER_BYTES = 128
};

#endif
