/* One output of a tensor-core instruction is one fused sum of its products and c:
 *
 *   1. Any NaN, Inf x 0, or infinities of both signs give NaN. Otherwise an infinity passes.
 *   2. A product is exact and not renormalised: significand in [0, 4), exponent ea + eb.
 *      A subnormal keeps its format's lowest exponent.
 *   3. E is the largest exponent of a non-zero term; with an f16 accumulator, at least a floor.
 *   4. Each term's magnitude is cut to a multiple of 2^(E-F). The signed terms add exactly.
 *   5. One rounding: to f32 toward zero, to f16 to nearest even. Any zero result is +0. */
#include "ref/isa/mma.h"

#include "ref/isa/float.h"
#include "ref/isa/mma_paths.h"

t4_mma_rules t4_mma_rules_of(t4_arch arch)
{
    switch (arch) {
    case T4_ARCH_VOLTA:
        return (t4_mma_rules){4, 23, -19};
    case T4_ARCH_HOPPER:
        return (t4_mma_rules){8, 25, -21};
    default:
        return (t4_mma_rules){8, 24, -20};
    }
}

typedef struct format {
    int fraction_bits;
    int bias; /* also the largest exponent */
    uint32_t sign;
    bool to_nearest;
} format;

static const format F16 = {10, 15, 0x8000, true};
static const format F32 = {23, 127, 0x80000000, false};

/* Its magnitude is significand * 2^(exponent - point). */
typedef struct term {
    bool negative, infinite, nan;
    uint64_t significand;
    int exponent, point;
} term;

static uint32_t infinity(const format *f)
{
    return (uint32_t)(2 * f->bias + 1) << f->fraction_bits;
}

static term unpack(const format *f, uint32_t bits)
{
    uint32_t magnitude = bits & (f->sign - 1), hidden = 1u << f->fraction_bits;
    int field = (int)(magnitude >> f->fraction_bits);
    return (term){.negative = bits & f->sign,
                  .infinite = magnitude == infinity(f),
                  .nan = magnitude > infinity(f),
                  .significand = (magnitude & (hidden - 1)) | (field ? hidden : 0),
                  .exponent = (field ? field : 1) - f->bias,
                  .point = f->fraction_bits};
}

static term multiply(term a, term b)
{
    uint64_t significand = a.significand * b.significand;
    bool infinite = a.infinite || b.infinite;
    return (term){.negative = a.negative != b.negative,
                  .infinite = infinite,
                  .nan = a.nan || b.nan || (infinite && !significand),
                  .significand = significand,
                  .exponent = a.exponent + b.exponent,
                  .point = a.point + b.point};
}

/* floor(value * 2^shift) */
static uint64_t shift_left(uint64_t value, int shift)
{
    return shift >= 0 ? value << shift : shift > -64 ? value >> -shift : 0;
}

/* sum * 2^scale, rounded. */
static uint32_t pack(const format *f, int64_t sum, int scale)
{
    if (!sum)
        return 0;
    uint64_t magnitude = sum < 0 ? -sum : sum;
    int exponent = 63 - __builtin_clzll(magnitude) + scale;
    if (exponent < 1 - f->bias)
        exponent = 1 - f->bias;
    int shift = scale + f->fraction_bits - exponent;
    uint64_t significand = f->to_nearest && shift < 0 ? t4_shift_to_nearest_even(magnitude, -shift)
                                                      : shift_left(magnitude, shift);
    /* The hidden bit adds the last 1 to the exponent field. */
    uint64_t bits = ((uint64_t)(exponent + f->bias - 1) << f->fraction_bits) + significand;
    if (bits > infinity(f))
        bits = infinity(f);
    return bits && sum < 0 ? bits | f->sign : bits;
}

static uint32_t fused_sum(t4_mma_rules rules, const format *f, const term *terms, int count)
{
    bool nan = false, infinite[2] = {false, false};
    int largest = f == &F16 ? rules.f16_floor : 1 - f->bias;
    for (const term *t = terms; t < terms + count; t++) {
        nan |= t->nan;
        infinite[t->negative] |= t->infinite;
        if (t->significand && t->exponent > largest)
            largest = t->exponent;
    }
    if (nan || (infinite[0] && infinite[1]))
        return f->sign - 1;
    if (infinite[0] || infinite[1])
        return infinity(f) | (infinite[1] ? f->sign : 0);

    int scale = largest - rules.fraction_bits;
    int64_t sum = 0;
    for (const term *t = terms; t < terms + count; t++) {
        if (!t->significand)
            continue;
        int64_t cut = (int64_t)shift_left(t->significand, t->exponent - t->point - scale);
        sum += t->negative ? -cut : cut;
    }
    return pack(f, sum, scale);
}

static uint32_t dot(t4_arch arch, const format *f, int length, const uint16_t *a, const uint16_t *b,
                    uint32_t c)
{
    t4_mma_rules rules = t4_mma_rules_of(arch);
    int products = arch == T4_ARCH_HOPPER ? length : rules.products;
    for (int first = 0; first < length; first += products) {
        term terms[17];
        terms[0] = unpack(f, c);
        for (int k = 0; k < products; k++)
            terms[1 + k] = multiply(unpack(&F16, a[first + k]), unpack(&F16, b[first + k]));
        c = fused_sum(rules, f, terms, 1 + products);
    }
    return c;
}

uint32_t t4_mma_dot16(t4_arch arch, t4_dtype sum, const uint16_t a[16], const uint16_t b[16],
                      uint32_t c)
{
    return dot(arch, sum == T4_F16 ? &F16 : &F32, 16, a, b, c);
}

uint32_t t4_mma_dot_f32(t4_arch arch, const uint16_t a[8], const uint16_t b[8], uint32_t c)
{
    return dot(arch, &F32, 8, a, b, c);
}

uint16_t t4_mma_dot_f16(t4_arch arch, const uint16_t a[8], const uint16_t b[8], uint16_t c)
{
    return dot(arch, &F16, 8, a, b, c);
}

void t4_mma_m16n8k8_f32(t4_arch arch, const uint16_t a[128], const uint16_t b[64], uint32_t c[128])
{
    if (!t4_mma_has_avx2() || !t4_mma_avx2_f32(arch, a, b, c))
        t4_mma_portable_f32(arch, a, b, c);
}

void t4_mma_m16n8k8_f16(t4_arch arch, const uint16_t a[128], const uint16_t b[64], uint16_t c[128])
{
    if (!t4_mma_has_avx2() || !t4_mma_avx2_f16(arch, a, b, c))
        t4_mma_portable_f16(arch, a, b, c);
}
