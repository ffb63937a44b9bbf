/* For the twins that take an entry point's own arguments, whose addresses are host pointers. */
#ifndef T4_REF_ARRAYS_H
#define T4_REF_ARRAYS_H

#include "base/address.h"
#include "ref/dequant.h"
#include "ref/element.h"
#include "t4twin/flags.h"

/* `otherwise` stands for an array that is not there. */
static inline float t4_ref_get(t4_address array, t4_dtype dtype, int64_t index, float otherwise)
{
    return array ? t4_ref_load(t4_host_pointer(array), dtype, index) : otherwise;
}

/* Returns the flags that the value raises. */
static inline uint32_t t4_ref_put(t4_address array, t4_dtype dtype, int64_t index, float value)
{
    return array ? t4_ref_store_output(t4_host_pointer(array), dtype, index, value) : 0;
}

static inline void t4_ref_raise(t4_address word, uint32_t flags)
{
    if (word)
        *(uint32_t *)t4_host_pointer(word) |= flags;
}

/* 32 values added as a warp does: each to the one 16 away, then 8, 4, 2 and 1. */
static inline float t4_ref_fold_warp(float lanes[32])
{
    for (int apart = 16; apart; apart /= 2)
        for (int i = 0; i < apart; i++)
            lanes[i] += lanes[i + apart];
    return lanes[0];
}

#endif
