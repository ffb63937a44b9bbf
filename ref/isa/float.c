#include "ref/isa/float.h"

float t4_e4m3_to_f32(uint8_t bits)
{
    if ((bits & 0x7f) == T4_E4M3_NAN)
        return t4_f32_from_bits(T4_F32_NAN);
    /* Laid over an f16's fields, subnormals included, only the bias differs: 15 for 7. */
    return t4_f16_to_f32((bits & 0x80) << 8 | (bits & 0x7f) << 7) * 0x1p8f;
}

uint8_t t4_f32_to_e4m3(float value)
{
    uint8_t sign = t4_f32_bits(value) >> 24 & 0x80;
    uint32_t magnitude = t4_f32_bits(value) & INT32_MAX;
    int exponent = (int)(magnitude >> 23) - 127;
    if (magnitude > 0x7f800000)
        return T4_E4M3_NAN;
    if (magnitude >= t4_f32_bits(448))
        return sign | 0x7e;
    if (exponent >= -6)
        return sign | t4_shift_to_nearest_even(magnitude - ((127 - 7) << 23), 20);
    if (exponent < -10)
        return sign;
    return sign | t4_shift_to_nearest_even((magnitude & 0x7fffff) | 0x800000, 23 - 9 - exponent);
}

/* A double holds any sum or product of two f16 values. a b + c can need more than 53 bits only if
 * it overflows f16 or if |a b| < 2^-30 |c|, far from any tie: rounding twice then changes nothing.
 */
static uint32_t fma_low_half(uint32_t a, uint32_t b, uint32_t c)
{
    return t4_f64_to_f16((double)t4_f16_to_f32(a) * t4_f16_to_f32(b) + t4_f16_to_f32(c));
}

uint32_t t4_f16x2_fma(uint32_t a, uint32_t b, uint32_t c)
{
    return fma_low_half(a >> 16, b >> 16, c >> 16) << 16 | fma_low_half(a, b, c);
}

static const uint32_t ONES = 0x3c003c00, SIGNS = 0x80008000;

uint32_t t4_f16x2_add(uint32_t a, uint32_t b)
{
    return t4_f16x2_fma(a, ONES, b);
}

uint32_t t4_f16x2_sub(uint32_t a, uint32_t b)
{
    return t4_f16x2_fma(a, ONES, b ^ SIGNS);
}

/* Adding -0 keeps the sign of a zero product. */
uint32_t t4_f16x2_mul(uint32_t a, uint32_t b)
{
    return t4_f16x2_fma(a, b, SIGNS);
}
