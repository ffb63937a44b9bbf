/* Floating-point arithmetic in f16, f16x2, f32 and f64.
 *
 * ref/isa/ieee.h defines what is correctly rounded. approximate.c has the rest. */
#include <float.h>
#include <math.h>

#include "emu/ops/approximate.h"
#include "emu/ops/real.h"

#define F64_QUIET (UINT64_C(1) << 51)
#define F64_INVALID UINT64_C(0xfff8000000000000)

/* An operation on bit patterns of one type, and the same in the host's doubles. */
typedef uint64_t operation(ptx_lane x, ptx_type type, t4_rounding how);
typedef double host_operation(double a, double b, double c);

/* Unlike the narrower types, f64 passes a NaN's payload on. */
static uint64_t f64_nan(const ptx_lane *x)
{
    const uint64_t by_priority[] = {x->b, x->c, x->a};
    for (int i = 0; i < 3; i++)
        if (isnan(t4_f64_from_bits(by_priority[i])))
            return by_priority[i] | F64_QUIET;
    return F64_INVALID;
}

static inline uint64_t apply_scalar(const ptx_modifiers *is, ptx_type type, ptx_lane x,
                                    operation *op)
{
    if (is->ftz)
        x = (ptx_lane){.a = t4_real_flush(x.a, type),
                       .b = t4_real_flush(x.b, type),
                       .c = t4_real_flush(x.c, type)};
    uint64_t bits = op(x, type, ptx_rounding(type, is->round, is->ftz));
    if (type == PTX_F64 && isnan(t4_f64_from_bits(bits)))
        bits = f64_nan(&x);
    return is->sat ? t4_real_saturate(bits, type) : bits;
}

static uint64_t apply(const ptx_modifiers *is, const ptx_lane *x, operation *op)
{
    if (is->type[0] != PTX_F16X2)
        return apply_scalar(is, is->type[0], *x, op);
    ptx_lane high = {.a = x->a >> 16, .b = x->b >> 16, .c = x->c >> 16};
    return apply_scalar(is, PTX_F16, high, op) << 16 | apply_scalar(is, PTX_F16, *x, op);
}

static inline float flushed(uint32_t bits, bool ftz)
{
    return t4_f32_from_bits(ftz && !(bits & 0x7f800000) ? bits & 0x80000000 : bits);
}

static inline uint32_t in_f16(const ptx_lane *x, int shift, host_operation *host)
{
    return t4_f64_to_f16(host(t4_f16_to_f32(x->a >> shift), t4_f16_to_f32(x->b >> shift),
                              t4_f16_to_f32(x->c >> shift)));
}

/* The same, sooner for the usual cases to nearest. Rounding to double and then to a narrower type
 * is as good as rounding once for + - * / and the square root, since a double has more than twice
 * the bits, and for f16's fma (see ref/isa/float.c). */
static inline uint64_t apply_quickly(const ptx_modifiers *is, const ptx_lane *x, operation *op,
                                     host_operation *host)
{
    bool nearest = is->round <= PTX_RN && !is->sat, ftz = is->ftz, plain = nearest && !ftz;
    if (nearest && is->type[0] == PTX_F32) {
        float value = (float)host(flushed(x->a, ftz), flushed(x->b, ftz), flushed(x->c, ftz));
        /* Whether .ftz keeps the least normal number depends on bits that are gone. */
        if (!ftz || fabsf(value) != FLT_MIN)
            return isnan(value) ? T4_F32_NAN : t4_f32_bits(flushed(t4_f32_bits(value), ftz));
    }
    if (plain && is->type[0] <= PTX_F16X2)
        return in_f16(x, 0, host) | (is->type[0] == PTX_F16X2 ? in_f16(x, 16, host) << 16 : 0);
    if (plain && is->type[0] == PTX_F64) {
        double value = host(t4_f64_from_bits(x->a), t4_f64_from_bits(x->b), t4_f64_from_bits(x->c));
        if (!isnan(value))
            return t4_f64_bits(value);
    }
    return apply(is, x, op);
}

/* Defines the lane function `name` from two expressions: in the doubles a, b and c, and in the bit
 * patterns x.a, x.b and x.c. */
#define ROUNDED(name, in_doubles, in_bits)                                                         \
    static double name##_value(double a, PTX_UNUSED double b, PTX_UNUSED double c)                 \
    {                                                                                              \
        return in_doubles;                                                                         \
    }                                                                                              \
    static uint64_t name##_bits(ptx_lane x, PTX_UNUSED ptx_type type, t4_rounding how)             \
    {                                                                                              \
        return in_bits;                                                                            \
    }                                                                                              \
    static uint64_t name(const ptx_modifiers *is, ptx_lane *x)                                     \
    {                                                                                              \
        return apply_quickly(is, x, name##_bits, name##_value);                                    \
    }

/* For those that take no rounding mode. */
#define OPERATION(name, in_doubles)                                                                \
    ROUNDED(                                                                                       \
        name, in_doubles,                                                                          \
        t4_real_bits(name##_value(t4_real_value(x.a, type), t4_real_value(x.b, type), 0), how))

/* A NaN loses to a number, and -0 is less than +0. */
static double lesser(double a, double b)
{
    return isnan(b) || a < b || (a == b && signbit(a)) ? a : b;
}

ROUNDED(add, a + b, t4_ieee_add(x.a, x.b, how))
ROUNDED(subtract, a - b, t4_ieee_subtract(x.a, x.b, how))
ROUNDED(multiply, (a * b), t4_ieee_multiply(x.a, x.b, how))
ROUNDED(fused, fma(a, b, c), t4_ieee_fma(x.a, x.b, x.c, how))
ROUNDED(fused_f32, fmaf((float)a, (float)b, (float)c), t4_ieee_fma(x.a, x.b, x.c, how))
ROUNDED(divide, a / b, t4_ieee_divide(x.a, x.b, how))
ROUNDED(reciprocal, 1 / a, t4_ieee_divide(t4_real_bits(1, how), x.a, how))
ROUNDED(square_root, sqrt(a), t4_ieee_sqrt(x.a, how))
OPERATION(absolute, fabs(a))
OPERATION(negate, -a)
OPERATION(minimum, lesser(a, b))
OPERATION(maximum, -lesser(-a, -b))

/* Of two NaNs, a division passes on the first. */
static uint64_t divide_f64(const ptx_modifiers *is, ptx_lane *x)
{
    return isnan(t4_f64_from_bits(x->a)) ? x->a | F64_QUIET : divide(is, x);
}

/* A GPU ignores .ftz here. */
static uint64_t reciprocal_f64(const ptx_modifiers *is, ptx_lane *x)
{
    return reciprocal(&(ptx_modifiers){.type = {PTX_F64}, .round = is->round}, x);
}

static uint64_t copy_sign(const ptx_modifiers *is, ptx_lane *x)
{
    uint64_t sign = UINT64_C(1) << (ptx_bits(is->type[0]) - 1);
    return (x->a & sign) | (x->b & ~sign);
}

static uint64_t testp(const ptx_modifiers *is, ptx_lane *x)
{
    double value = t4_real_value(x->a, is->type[0]);
    bool subnormal = t4_real_flush(x->a, is->type[0]) != x->a;
    switch (is->mode) {
    case PTX_FINITE:
        return isfinite(value) != 0;
    case PTX_INFINITE:
        return isinf(value) != 0;
    case PTX_NUMBER:
        return !isnan(value);
    case PTX_NOT_A_NUMBER:
        return isnan(value) != 0;
    case PTX_NORMAL: /* which in PTX takes in zero */
        return isfinite(value) && !subnormal;
    default:
        return subnormal;
    }
}

#define HALVES "f16|f16x2"
#define SUM .lane = add, .kind = PTX_FLOAT_SUM
#define DIFFERENCE .lane = subtract, .kind = PTX_FLOAT_DIFFERENCE
#define PRODUCT .lane = multiply, .kind = PTX_FLOAT_PRODUCT

const ptx_form t4_float_forms[] = {
    {"add ?" PTX_ROUNDING " ?ftz ?sat f32", "=t t t", SUM},
    {"add ?" PTX_ROUNDING " f64", "=t t t", SUM},
    {"add ?rn ?ftz ?sat " HALVES, "=t t t", SUM, .least_target = 53},
    {"sub ?" PTX_ROUNDING " ?ftz ?sat f32", "=t t t", DIFFERENCE},
    {"sub ?" PTX_ROUNDING " f64", "=t t t", DIFFERENCE},
    {"sub ?rn ?ftz ?sat " HALVES, "=t t t", DIFFERENCE, .least_target = 53},
    {"mul ?" PTX_ROUNDING " ?ftz ?sat f32", "=t t t", PRODUCT},
    {"mul ?" PTX_ROUNDING " f64", "=t t t", PRODUCT},
    {"mul ?rn ?ftz ?sat " HALVES, "=t t t", PRODUCT, .least_target = 53},
    {"fma|mad " PTX_ROUNDING " ?ftz ?sat f32", "=t t t t", .lane = fused_f32},
    {"fma|mad " PTX_ROUNDING " f64", "=t t t t", .lane = fused},
    {"fma rn ?ftz ?sat " HALVES, "=t t t t", .lane = fused, .least_target = 53},
    {"div full ?ftz f32", "=t t t", .lane = t4_divide_approximately, .kind = PTX_FLOAT_QUOTIENT},
    {"div " PTX_ROUNDING " ?ftz f32", "=t t t", .lane = divide},
    {"div approx ?ftz f32", "=t t t", .lane = t4_divide_approximately, .kind = PTX_FLOAT_QUOTIENT},
    {"div " PTX_ROUNDING " f64", "=t t t", .lane = divide_f64},
    {"rcp approx ?ftz f32", "=t t", .lane = t4_approximate_rcp, .kind = PTX_FLOAT_QUOTIENT},
    {"rcp " PTX_ROUNDING " ?ftz f32", "=t t", .lane = reciprocal},
    {"rcp " PTX_ROUNDING " ?ftz f64", "=t t", .lane = reciprocal_f64},
    {"rcp approx ftz f64", "=t t", .lane = t4_approximate_rcp},
    {"sqrt approx ?ftz f32", "=t t", .lane = t4_approximate_sqrt},
    {"sqrt " PTX_ROUNDING " ?ftz f32", "=t t", .lane = square_root},
    {"sqrt " PTX_ROUNDING " f64", "=t t", .lane = square_root},
    {"rsqrt approx ?ftz f32|f64", "=t t", .lane = t4_approximate_rsqrt},
    {"abs ?ftz f32|" HALVES, "=t t", .lane = absolute},
    {"abs f64", "=t t", .lane = absolute},
    {"neg ?ftz f32|" HALVES, "=t t", .lane = negate, .kind = PTX_FLOAT_NEGATION},
    {"neg f64", "=t t", .lane = negate, .kind = PTX_FLOAT_NEGATION},
    {"min ?ftz f32", "=t t t", .lane = minimum},
    {"min f64", "=t t t", .lane = minimum},
    {"max ?ftz f32", "=t t t", .lane = maximum},
    {"max f64", "=t t t", .lane = maximum},
    {"sin approx ?ftz f32", "=t t", .lane = t4_approximate_sin},
    {"cos approx ?ftz f32", "=t t", .lane = t4_approximate_cos},
    {"lg2 approx ?ftz f32", "=t t", .lane = t4_approximate_lg2},
    {"ex2 approx ?ftz f32", "=t t", .lane = t4_approximate_ex2},
    {"ex2 approx " HALVES, "=t t", .lane = t4_approximate_ex2, .least_target = 75},
    {"tanh approx f32|" HALVES, "=t t", .lane = t4_approximate_tanh, .least_target = 75},
    {"copysign f32|f64", "=t t t", .lane = copy_sign},
    {"testp finite|infinite|number|notanumber|normal|subnormal f32|f64", "=p t", .lane = testp},
    {0},
};
