/* .approx and .full: the special-function unit, within the instructions that ptxas puts around it.
 * Most of those scale a subnormal, which the unit would take for zero. */
#include "emu/ops/approximate.h"

#include <math.h>

#include "emu/ops/real.h"
#include "ref/isa/sfu.h"

static uint32_t times(uint32_t a, float b, bool ftz)
{
    float x = t4_f32_from_bits(a);
    if (ftz)
        return (uint32_t)t4_ieee_multiply(t4_real_flush(a, PTX_F32),
                                          t4_real_flush(t4_f32_bits(b), PTX_F32),
                                          ptx_rounding(PTX_F32, PTX_RN, true));
    return isnan(x * b) ? T4_F32_NAN : t4_f32_bits(x * b);
}

static bool is_tiny(const ptx_modifiers *is, uint64_t bits)
{
    return !is->ftz && !(bits & 0x7f800000);
}

/* Its reciprocal would be subnormal. */
static bool is_huge(uint64_t bits)
{
    return fabsf(t4_f32_from_bits((uint32_t)bits)) > 0x1p126f;
}

static uint32_t scaled(t4_sfu_function function, uint64_t a, float before, float after)
{
    return times(t4_sfu(function, times((uint32_t)a, before, false)), after, false);
}

static uint64_t in_type(const ptx_modifiers *is, uint64_t a, t4_sfu_function f32,
                        t4_sfu_function f16)
{
    if (is->type[0] == PTX_F32)
        return t4_sfu(f32, (uint32_t)a);
    uint32_t upper = is->type[0] == PTX_F16X2 ? t4_sfu(f16, (uint32_t)a >> 16) : 0;
    return upper << 16 | t4_sfu(f16, (uint32_t)a);
}

static uint64_t upper_word(t4_sfu_function function, uint64_t a)
{
    return (uint64_t)t4_sfu(function, (uint32_t)(a >> 32)) << 32;
}

static uint64_t pair(uint32_t first, uint32_t second)
{
    return (uint64_t)second << 32 | first;
}

static uint32_t product(uint64_t factors, bool ftz)
{
    return times((uint32_t)factors, t4_f32_from_bits(factors >> 32), ftz);
}

uint64_t t4_reciprocal_factors(const ptx_modifiers *is, ptx_lane *x)
{
    float scale = is_tiny(is, x->a) ? 0x1p24f : !is->ftz && is_huge(x->a) ? 0.25f : 1;
    return pair(t4_sfu(T4_SFU_RCP, times((uint32_t)x->a, scale, false)), t4_f32_bits(scale));
}

uint64_t t4_approximate_rcp(const ptx_modifiers *is, ptx_lane *x)
{
    return is->type[0] == PTX_F64 ? upper_word(T4_SFU_RCP64H, x->a)
                                  : product(t4_reciprocal_factors(is, x), false);
}

/* One step of third order from the unit's 20 bits. */
static uint64_t reciprocal_root_f64(uint64_t bits)
{
    double a = t4_f64_from_bits(bits), scale = 1;
    if (isnan(a))
        return bits | UINT64_C(1) << 51;
    if (a <= 0 || isinf(a))
        return a < 0 ? UINT64_C(0xfff8000000000000) : t4_f64_bits(1 / a);
    if (!isnormal(a)) {
        a *= 0x1p54;
        scale = 0x1p27;
    }
    double y = t4_f64_from_bits(upper_word(T4_SFU_RSQ64H, t4_f64_bits(a)));
    double error = fma(a, -(y * y), 1);
    return t4_f64_bits(fma(fma(error, 0.375, 0.5), y * error, y) * scale);
}

uint64_t t4_approximate_rsqrt(const ptx_modifiers *is, ptx_lane *x)
{
    if (is->type[0] == PTX_F64)
        return is->ftz ? upper_word(T4_SFU_RSQ64H, x->a) : reciprocal_root_f64(x->a);
    return is_tiny(is, x->a) ? scaled(T4_SFU_RSQ, x->a, 0x1p24f, 0x1p12f)
                             : t4_sfu(T4_SFU_RSQ, (uint32_t)x->a);
}

uint64_t t4_approximate_sqrt(const ptx_modifiers *is, ptx_lane *x)
{
    return is_tiny(is, x->a) ? scaled(T4_SFU_SQRT, x->a, 0x1p24f, 0x1p-12f)
                             : t4_sfu(T4_SFU_SQRT, (uint32_t)x->a);
}

uint64_t t4_approximate_ex2(const ptx_modifiers *is, ptx_lane *x)
{
    if (is->type[0] != PTX_F32 || is->ftz || !(t4_f32_from_bits((uint32_t)x->a) < -126))
        return in_type(is, x->a, T4_SFU_EX2, T4_SFU_EX2_F16);
    uint32_t root = scaled(T4_SFU_EX2, x->a, 0.5f, 1);
    return times(root, t4_f32_from_bits(root), false);
}

uint64_t t4_approximate_lg2(const ptx_modifiers *is, ptx_lane *x)
{
    if (!is_tiny(is, x->a))
        return t4_sfu(T4_SFU_LG2, (uint32_t)x->a);
    return t4_ieee_add(scaled(T4_SFU_LG2, x->a, 0x1p24f, 1), t4_f32_bits(-24),
                       ptx_nearest(PTX_F32));
}

static uint32_t turns(uint64_t radians)
{
    return (uint32_t)t4_ieee_multiply(radians, T4_SFU_TURNS, ptx_rounding(PTX_F32, PTX_RZ, false));
}

uint64_t t4_approximate_sin(PTX_UNUSED const ptx_modifiers *is, ptx_lane *x)
{
    return t4_sfu(T4_SFU_SIN, turns(x->a));
}

uint64_t t4_approximate_cos(PTX_UNUSED const ptx_modifiers *is, ptx_lane *x)
{
    return t4_sfu(T4_SFU_COS, turns(x->a));
}

uint64_t t4_approximate_tanh(const ptx_modifiers *is, ptx_lane *x)
{
    return in_type(is, x->a, T4_SFU_TANH, T4_SFU_TANH_F16);
}

uint64_t t4_quotient_factors(const ptx_modifiers *is, ptx_lane *x)
{
    float scale = is_tiny(is, x->b) ? 0x1p24f : is->full && is_huge(x->b) ? 0.25f : 1;
    return pair(times((uint32_t)x->a, scale, is->ftz),
                t4_sfu(T4_SFU_RCP, times((uint32_t)x->b, scale, is->ftz)));
}

uint64_t t4_divide_approximately(const ptx_modifiers *is, ptx_lane *x)
{
    return product(t4_quotient_factors(is, x), is->ftz);
}
