/* Reading and writing f16, bf16 and f32 arrays as f32 values. */
#ifndef T4_REF_ELEMENT_H
#define T4_REF_ELEMENT_H

#include <math.h>

#include "ref/isa/float.h"
#include "t4twin/types.h"

static inline float t4_ref_load(const void *array, t4_dtype dtype, int64_t index)
{
    if (dtype == T4_F32)
        return ((const float *)array)[index];
    uint16_t bits = ((const uint16_t *)array)[index];
    return dtype == T4_F16 ? t4_f16_to_f32(bits) : t4_bf16_to_f32(bits);
}

/* Rounds to nearest, ties to even. A NaN is stored as the GPU's. */
static inline void t4_ref_store(void *array, t4_dtype dtype, int64_t index, float value)
{
    if (dtype == T4_F32)
        ((float *)array)[index] = isnan(value) ? t4_f32_from_bits(0x7fffffff) : value;
    else
        ((uint16_t *)array)[index] = dtype == T4_F16 ? t4_f32_to_f16(value) : t4_f32_to_bf16(value);
}

#endif
