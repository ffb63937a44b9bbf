/* Narrow floating-point formats, on bit patterns. Conversions round to nearest, ties to even,
 * and keep subnormals. Every NaN result is the GPU's: 7fffffff, 7fff, or 7f in E4M3. */
#ifndef T4_REF_ISA_FLOAT_H
#define T4_REF_ISA_FLOAT_H

#include <stdint.h>
#include <string.h>

static inline uint32_t t4_f32_bits(float value)
{
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

static inline float t4_f32_from_bits(uint32_t bits)
{
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

float t4_f16_to_f32(uint16_t bits);
float t4_bf16_to_f32(uint16_t bits);
float t4_e4m3_to_f32(uint8_t bits);
uint16_t t4_f32_to_f16(float value);
uint16_t t4_f32_to_bf16(float value);

/* E4M3 has no infinity: larger magnitudes become 448. */
uint8_t t4_f32_to_e4m3(float value);

/* Two f16 values in a word, each rounded once. */
uint32_t t4_f16x2_add(uint32_t a, uint32_t b);
uint32_t t4_f16x2_sub(uint32_t a, uint32_t b);
uint32_t t4_f16x2_mul(uint32_t a, uint32_t b);
uint32_t t4_f16x2_fma(uint32_t a, uint32_t b, uint32_t c);

#endif
