/* Narrow floating-point formats, on bit patterns. Conversions round to nearest, ties to even,
 * and keep subnormals. Every NaN result is the GPU's: 7fffffff, 7fff, or 7f in E4M3. */
#ifndef T4_REF_ISA_FLOAT_H
#define T4_REF_ISA_FLOAT_H

#include <stdint.h>
#include <string.h>

enum {
    T4_F32_NAN = 0x7fffffff,
    T4_F16_NAN = 0x7fff, /* bf16's too */
    T4_E4M3_NAN = 0x7f,
};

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

static inline uint64_t t4_f64_bits(double value)
{
    uint64_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

static inline double t4_f64_from_bits(uint64_t bits)
{
    double value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

/* value / 2^shift to nearest, ties to even. 0 < shift < 64 and value < 2^63. */
static inline uint64_t t4_shift_to_nearest_even(uint64_t value, int shift)
{
    return (value + (UINT64_C(1) << (shift - 1)) - 1 + (value >> shift & 1)) >> shift;
}

static inline float t4_f16_to_f32(uint16_t bits)
{
    uint32_t magnitude = bits & 0x7fff;
    uint32_t wide = (magnitude << 13) + ((127 - 15) << 23);
    if (magnitude < 0x400)
        wide = t4_f32_bits((float)(int32_t)magnitude * 0x1p-24f);
    if (magnitude == 0x7c00)
        wide = 0x7f800000;
    return t4_f32_from_bits(magnitude > 0x7c00 ? T4_F32_NAN : (uint32_t)(bits >> 15) << 31 | wide);
}

static inline float t4_bf16_to_f32(uint16_t bits)
{
    return t4_f32_from_bits((bits & 0x7fff) > 0x7f80 ? T4_F32_NAN : (uint32_t)bits << 16);
}

static inline uint16_t t4_f64_to_f16(double value)
{
    uint16_t sign = t4_f64_bits(value) >> 48 & 0x8000;
    uint64_t magnitude = t4_f64_bits(value) & INT64_MAX;
    int exponent = (int)(magnitude >> 52) - 1023;
    if (magnitude > UINT64_C(0x7ff) << 52)
        return T4_F16_NAN;
    if (exponent > 15)
        return sign | 0x7c00;
    if (exponent >= -14) /* a carry out of the fraction raises the exponent, as it should */
        return sign | t4_shift_to_nearest_even(magnitude - ((UINT64_C(1023) - 15) << 52), 42);
    if (exponent < -25)
        return sign;
    uint64_t significand = (magnitude & ((UINT64_C(1) << 52) - 1)) | UINT64_C(1) << 52;
    return sign | t4_shift_to_nearest_even(significand, 52 - 24 - exponent);
}

static inline uint16_t t4_f32_to_f16(float value)
{
    return t4_f64_to_f16(value);
}

static inline uint16_t t4_f32_to_bf16(float value)
{
    uint32_t bits = t4_f32_bits(value);
    return (bits & INT32_MAX) > 0x7f800000 ? T4_F16_NAN : t4_shift_to_nearest_even(bits, 16);
}

float t4_e4m3_to_f32(uint8_t bits);

/* E4M3 has no infinity: larger magnitudes become 448. */
uint8_t t4_f32_to_e4m3(float value);

/* Two f16 values in a word, each rounded once. */
uint32_t t4_f16x2_add(uint32_t a, uint32_t b);
uint32_t t4_f16x2_sub(uint32_t a, uint32_t b);
uint32_t t4_f16x2_mul(uint32_t a, uint32_t b);
uint32_t t4_f16x2_fma(uint32_t a, uint32_t b, uint32_t c);

#endif
