#include "emu/ops/real.h"

#include <fenv.h>
#include <float.h>
#include <math.h>

double t4_real_value(uint64_t bits, ptx_type type)
{
    if (type == PTX_F64)
        return t4_f64_from_bits(bits);
    return type == PTX_F32 ? t4_f32_from_bits((uint32_t)bits) : t4_f16_to_f32((uint16_t)bits);
}

/* The nearest f16 is either right or one step off. */
static uint16_t directed_f16(double value)
{
    uint16_t nearest = t4_f64_to_f16(value);
    double rounded = t4_f16_to_f32(nearest);
    if (rounded == value || isnan(value))
        return nearest;
    int mode = fegetround();
    if (mode == FE_TONEAREST)
        return nearest;
    bool wants_away = mode == (value > 0 ? FE_UPWARD : FE_DOWNWARD);
    bool went_away = fabs(rounded) > fabs(value);
    return nearest + wants_away - went_away;
}

uint64_t t4_real_bits(double value, ptx_type type)
{
    if (type == PTX_F64)
        return t4_f64_bits(value);
    if (type == PTX_F32)
        return isnan(value) ? T4_F32_NAN : t4_f32_bits((float)value);
    return directed_f16(value);
}

uint64_t t4_real_flush(uint64_t bits, ptx_type type)
{
    if (type == PTX_F64)
        return bits << 1 >> 53 ? bits : bits >> 63 << 63;
    if (type == PTX_F32)
        return bits & 0x7f800000 ? bits : bits & 0x80000000;
    return bits & 0x7c00 ? bits : bits & 0x8000;
}

uint64_t t4_real_flushed_bits(double value, ptx_type type)
{
    double least = type == PTX_F64 ? DBL_MIN : type == PTX_F32 ? FLT_MIN : 0x1p-14;
    if (fabs(value) < least && fabs(t4_real_value(t4_real_bits(2 * value, type), type)) < 2 * least)
        value = copysign(0, value);
    return t4_real_bits(value, type);
}

uint64_t t4_real_saturate(uint64_t bits, ptx_type type)
{
    double value = t4_real_value(bits, type);
    return value >= 1 ? t4_real_bits(1, type) : value > 0 ? bits : 0;
}
