/* Layers for tests and benchmarks. Their arrays live as long as the case. */
#ifndef T4_HARNESS_MATMUL_GENERATE_H
#define T4_HARNESS_MATMUL_GENERATE_H

#include "harness/case.h"
#include "t4twin/weights.h"

typedef struct t4_layer_recipe {
    t4_format format;
    int64_t n;
    int64_t k; /* rounded up to whole blocks for a block format */
    /* Whether to aim for the format's second decoder: f32 scales, or flat blocks. */
    bool unusual;
    /* Draw nothing: the format's usual group size and scales, and no bias. */
    bool typical;
    bool tame;          /* no NaN, and scales of ordinary size, so that every weight shows */
    bool whole_vec8s;   /* keep k, and the columns' order, so that rows are stored 8 at a time */
    bool scattered;     /* the opposite: reorder the columns, unless k is ragged already */
    bool many_nans;     /* leave them among FP8's codes, even if tame */
    int64_t group_size; /* of integer codes; 0 to have it drawn */
} t4_layer_recipe;

t4_status t4_generate_weights(const t4_layer_recipe *recipe, t4_draws *draws, t4_case *owner,
                              t4_weights *weights, t4_error *error);

/* A second layer that can share a launch with the first: its arrays backwards, and its scales
 * halved. */
t4_status t4_mirror_weights(const t4_weights *first, t4_case *owner, t4_weights *second,
                            t4_error *error);

/* The layer that a known answer spells out. */
t4_status t4_read_known_weights(const t4_kat *kat, t4_case *owner, t4_weights *weights,
                                t4_error *error);

#endif
