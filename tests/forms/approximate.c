/* The error bounds that the PTX ISA gives for .approx and .full, against long double. */
#include <math.h>

#include "ref/isa/float.h"
#include "tests/forms/writer.h"

typedef struct format {
    int fraction, least_exponent, greatest_exponent;
} format;

static format format_of(ptx_type type)
{
    return type == PTX_F64   ? (format){52, -1022, 1023}
           : type == PTX_F32 ? (format){23, -126, 127}
                             : (format){10, -14, 15};
}

static long double value_of(uint64_t bits, ptx_type type, bool flushed)
{
    double value = type == PTX_F64   ? t4_f64_from_bits(bits)
                   : type == PTX_F32 ? t4_f32_from_bits(bits)
                                     : t4_f16_to_f32(bits);
    return flushed && fabs(value) < ldexp(1, format_of(type).least_exponent) ? copysign(0, value)
                                                                             : value;
}

typedef struct expectation {
    long double exact, error; /* an infinite error promises nothing */
} expectation;

static expectation in_ulps(long double exact, format f, int ulps)
{
    int exponent =
        isnormal(exact) && ilogbl(exact) > f.least_exponent ? ilogbl(exact) : f.least_exponent;
    return (expectation){exact, ldexpl(ulps, exponent - f.fraction)};
}

/* A subnormal result is no finer than its last place. */
static expectation relative(long double exact, format f, double log2_error)
{
    return (expectation){exact, fmaxl(fabsl(exact) * exp2(log2_error), in_ulps(0, f, 1).error)};
}

static expectation quotient(const char *name, format f, long double a, long double b)
{
    if (form_has(name, "approx") && fabsl(b) > 0x1p126)
        return (expectation){a * copysignl(0, b), 0};
    if (form_has(name, "approx") && b != 0 && fabsl(b) < 0x1p-126)
        return (expectation){0, INFINITY};
    return in_ulps(a / b, f, 2);
}

static expectation expected(const char *name, ptx_type type, long double a, long double b)
{
    format f = format_of(type);
    if (form_has(name, "div"))
        return quotient(name, f, a, b);
    /* No bound is published for f64. The .ftz forms keep 20 bits of their operand and result. */
    if (type == PTX_F64)
        return relative(form_has(name, "rcp") ? 1 / a : 1 / sqrtl(a), f,
                        form_has(name, "ftz") ? -18 : -51);
    if (form_has(name, "rcp"))
        return in_ulps(1 / a, f, 1);
    if (form_has(name, "sqrt"))
        return relative(sqrtl(a), f, -23);
    if (form_has(name, "rsqrt"))
        return relative(1 / sqrtl(a), f, -22.9);
    if (form_has(name, "lg2"))
        return a > 0.5 && a < 2 ? (expectation){log2l(a), 0x1p-22} : relative(log2l(a), f, -22);
    if (form_has(name, "ex2"))
        return type == PTX_F32 ? in_ulps(exp2l(a), f, 2) : relative(exp2l(a), f, -9.9);
    if (form_has(name, "tanh"))
        return type == PTX_F32 ? relative(tanhl(a), f, -11)
                               : (expectation){tanhl(a), exp2(-10.987)};
    return (expectation){form_has(name, "sin") ? sinl(a) : cosl(a),
                         fabsl(a) <= 2 * M_PI                     ? exp2(-20.5)
                         : fabsl(a) <= 100 * M_PI || !isfinite(a) ? exp2(-14.7)
                                                                  : INFINITY};
}

static bool is_within(long double result, expectation e, format f, bool flushed)
{
    if (isfinite(e.exact) && isinf(e.error))
        return true;
    if (isnan(e.exact) || isnan(result))
        return isnan(e.exact) && isnan(result);
    if (isinf(e.exact))
        return result == e.exact;
    if (isinf(result))
        return result * e.exact > 0 &&
               fabsl(e.exact) + e.error >= ldexpl(1, f.greatest_exponent + 1);
    if (flushed && result == 0)
        return fabsl(e.exact) - e.error < ldexpl(1, f.least_exponent);
    return fabsl(result - e.exact) <= e.error;
}

bool form_is_approximate(const form_case *c)
{
    return form_has(c->name, "approx|full");
}

int form_count_inexact(const form_case *c)
{
    const form_inputs *inputs = form_make_inputs();
    ptx_type type = form_type(c->name, 0);
    bool flushed = form_has(c->name, "ftz");
    int count = 0;
    for (int thread = 0; thread < FORM_THREADS; thread++) {
        const uint32_t *words = c->results + thread * c->words;
        uint64_t bits = c->words > 1 ? (uint64_t)words[1] << 32 | words[0] : words[0];
        uint64_t a = (*inputs)[c->sources[0]][0][thread], b = (*inputs)[c->sources[1]][1][thread];
        if (type == PTX_F64 && flushed)
            a = a >> 32 << 32;
        for (int shift = 0; shift <= (type == PTX_F16X2 ? 16 : 0); shift += 16) {
            long double x = value_of(a >> shift, type, flushed), y = value_of(b, type, flushed);
            long double result = value_of(bits >> shift, type, false);
            expectation e = expected(c->name, type, x, y);
            if (!is_within(result, e, format_of(type), flushed) && !count++)
                printf("%s of %La and %La gives %La, not %La within %La\n", c->name, x, y, result,
                       e.exact, e.error);
        }
    }
    return count;
}
