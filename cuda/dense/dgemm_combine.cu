/* dgemm's last stage joins the pieces' products into one wide integer and rounds it once. The only
 * FP64 instructions are alpha's and beta's, and they are skipped for alpha = 1, beta = 0. */
#include "cuda/dense/dgemm.cuh"

#define COMBINE_KERNEL KERNEL(T4_STREAM_THREADS, T4_COMBINE_BLOCKS_PER_SM)

using Params = t4_ozaki_combine_params;

/* +-(leading + a fraction, if inexact) * 2^exponent. If inexact, leading has 57 bits or more. */
struct Product {
    u64 leading;
    int exponent;
    bool negative, inexact;
};

static DEVICE u64 round_to_f64(const Product &x, int scale)
{
    if (!x.leading)
        return 0;
    int length = bit_length(x.leading), exponent = x.exponent + scale + length - 1;
    u64 aligned = x.leading << (64 - length);
    u64 significand = aligned >> 2 | (x.inexact || aligned & 3); /* 62 bits, the last sticky */
    int lost = exponent < -1022 ? -1022 - exponent : 0;
    /* The hidden bit adds the last 1 to the exponent field. */
    u64 bits = ((u64)(exponent + lost + 1022) << 52) + shift_to_nearest_even(significand, 9 + lost);
    return (exponent > 1023 ? F64_INFINITY : bits) | (x.negative ? F64_SIGN : 0);
}

static DEVICE Product from_s128(u64 low, u64 high)
{
    bool negative = high >> 63;
    if (negative) {
        high = ~high + (low == 0);
        low = -low;
    }
    int shift = bit_length(high);
    if (shift == 0)
        return {low, 0, negative, false};
    return {high << (64 - shift) | low >> shift, shift, negative, low << (64 - shift) != 0};
}

/* A line with a NaN or an infinity makes every sum that it is in a NaN or an infinity. */
static DEVICE u64 not_finite_product(const Params &p, u32 m, u32 n)
{
    u64 sum = 0;
    NO_UNROLL
    for (u32 k = 0; k < p.k; k++) {
        u64 a = load_u64(address_of<8>(p.a, m, k)), b = load_u64(address_of<8>(p.b, n, k));
        u64 term = F64_INFINITY | ((a ^ b) & F64_SIGN);
        a &= ~F64_SIGN;
        b &= ~F64_SIGN;
        if (a < F64_INFINITY && b < F64_INFINITY)
            continue;
        if (a > F64_INFINITY || b > F64_INFINITY || !a || !b || (sum && sum != term))
            return F64_NAN;
        sum = term;
    }
    return sum;
}

static DEVICE u64 address_in_c(const Params &p, u32 m, u32 n)
{
    return p.c + 8 * (m + (u64)n * p.ldc);
}

static DEVICE u64 with_one_nan(double value)
{
    return (as_bits(value) & ~F64_SIGN) > F64_INFINITY ? F64_NAN : as_bits(value);
}

static DEVICE bool reads_c(const Params &p)
{
    return as_bits(p.beta) & ~F64_SIGN;
}

static DEVICE double beta_times_c(const Params &p, u32 m, u32 n)
{
    return mul(p.beta, as_double(load_coherent_u64(address_in_c(p, m, n))));
}

static DEVICE void finish(const Params &p, u32 m, u32 n, const Product &product)
{
    int a_scale = load<1>(p.a_scales + 4 * m)[0], b_scale = load<1>(p.b_scales + 4 * n)[0];
    u64 c = a_scale == T4_OZAKI_NOT_FINITE || b_scale == T4_OZAKI_NOT_FINITE
                ? not_finite_product(p, m, n)
                : round_to_f64(product, a_scale + b_scale);
    if (!p.is_plain)
        c = with_one_nan(reads_c(p) ? fused(p.alpha, as_double(c), beta_times_c(p, m, n))
                                    : mul(p.alpha, as_double(c)));
    store_u64(address_in_c(p, m, n), c);
}

/* Visits every Width-th row of each column of the tile, which has fewer than 2^31 outputs. */
template <u32 Width, class Visit>
static DEVICE void for_each_output(const Params &p, Visit visit)
{
    u32 across = ceil_div(p.a.count, Width);
    NO_UNROLL
    for (u32 item = first_item(); item < across * p.b.count; item += item_step())
        visit(item % across * Width, item / across);
}

/* With t[i] the stored residues, the product is the sum of t[i] P / m[i], less the nearest multiple
 * of P. It fits in 128 bits, so all of this can wrap. The multiple is the sum of t[i] / m[i],
 * rounded: 27 fraction bits settle it, since the product keeps clear of P / 2. */
struct Remainders {
    u64 words[3] = {}; /* 32 bits apart, with their carries not yet moved */
    u32 top = 0, multiple = 1 << 26;

    DEVICE void add(u32 factor, const Words<4> &wide)
    {
        UNROLL
        for (u32 i = 0; i < 3; i++)
            words[i] += (u64)factor * wide[i];
        top += factor * wide[3];
    }

    DEVICE Product product(const Words<4> &minus_p)
    {
        add(multiple >> 27, minus_p);
        u64 middle = words[1] + (words[0] >> 32);
        return from_s128(join(words[0], middle), words[2] + (middle >> 32) + join(0, top));
    }
};

/* Each byte of `residues` goes to one of four adjacent outputs. */
static DEVICE void add_residues(Remainders (&sums)[4], u32 residues, u64 entry)
{
    u32 reciprocal = load<1>(entry + 4)[0] >> 5;
    Words<4> cofactor = load<4>(entry + COFACTOR_OFFSET);
    UNROLL
    for (u32 e = 0; e < 4; e++) {
        u32 residue = prmt(residues, 0, 0x4440 + e);
        sums[e].add(residue, cofactor);
        sums[e].multiple += residue * reciprocal;
    }
}

COMBINE_KERNEL dgemm_combine_residues(const Params p)
{
    constexpr u32 BATCH = 5; /* loads in flight */
    for_each_output<4>(p, [&](u32 m, u32 n) {
        Remainders sums[4];
        u64 address = p.sums + (u64)n * p.pitch + m;
        NO_UNROLL
        for (u32 first = 0; first < p.count; first += BATCH) {
            u32 residues[BATCH];
            UNROLL
            for (u32 i = 0; i < BATCH; i++, address += p.b.count * p.pitch)
                residues[i] = load_if(first + i < p.count, address, 0);
            UNROLL
            for (u32 i = 0; i < BATCH; i++)
                add_residues(sums, residues[i],
                             p.table + smaller(first + i, p.count - 1) * T4_OZAKI_MODULUS_BYTES);
        }
        Words<4> minus_p = load<4>(p.table + p.count * T4_OZAKI_MODULUS_BYTES + COFACTOR_OFFSET);
        UNROLL
        for (u32 e = 0; e < 4; e++)
            if (m + e < p.a.count)
                finish(p, m + e, n, sums[e].product(minus_p));
    });
}

static DEVICE s64 diagonal_sum(const Params &p, u32 m, u32 n, u32 diagonal)
{
    return load_u64(p.sums + 8 * (((u64)diagonal * p.b.count + n) * p.pitch + m));
}

/* The product may be a thousand bits long. A first pass finds its sign; a second runs through the
 * bytes of its magnitude, and keeps the 8 that end at the highest one that is not zero. */
COMBINE_KERNEL dgemm_combine_base_256(const Params p)
{
    for_each_output<1>(p, [&](u32 m, u32 n) {
        s64 carry = 0;
        for (u32 d = 0; d < p.count; d++)
            carry = (carry + diagonal_sum(p, m, n, d)) >> 8;
        Product product = {0, 0, carry < 0, false};
        u64 window = 0;
        bool dropped = false;
        carry = 0;
        NO_UNROLL
        for (u32 d = 0; d < p.count || carry; d++, carry >>= 8) {
            s64 sum = d < p.count ? diagonal_sum(p, m, n, d) : 0;
            carry += product.negative ? -sum : sum;
            dropped |= (window & 255) != 0;
            window = window >> 8 | (u64)carry << 56;
            if (carry & 255)
                product = {window, 8 * (int)d - 56, product.negative, dropped};
        }
        finish(p, m, n, product);
    });
}

/* Horner's rule modulo 2^128, in words that are 32, 32 and 64 bits wide. */
COMBINE_KERNEL dgemm_combine_base_13(const Params p)
{
    for_each_output<1>(p, [&](u32 m, u32 n) {
        u32 low = 0, middle = 0;
        u64 high = 0;
        for (u32 d = p.count; d-- > 0;) {
            s64 carry = 13ll * low + diagonal_sum(p, m, n, d);
            low = carry;
            carry = 13ll * middle + (carry >> 32);
            middle = carry;
            high = 13 * high + (carry >> 32);
        }
        finish(p, m, n, from_s128(join(low, middle), high));
    });
}

/* For alpha = 0 or K = 0. */
COMBINE_KERNEL dgemm_scale_c(const Params p)
{
    for_each_output<1>(p, [&](u32 m, u32 n) {
        store_u64(address_in_c(p, m, n), reads_c(p) ? with_one_nan(beta_times_c(p, m, n)) : 0);
    });
}
