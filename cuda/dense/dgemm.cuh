/* What dgemm's stages share: doubles as integers, and the table of moduli. A T4 runs FP64 at 1/32
 * of the integer rate, so doubles are taken apart and put together by hand.
 * The contract is in ref/dense/dgemm.c. */
#pragma once

#include "cuda/dense/dense.cuh"

using namespace ptx;

constexpr u64 F64_SIGN = 1ull << 63, F64_INFINITY = 0x7ffull << 52, F64_NAN = 0x7ff8ull << 48;

/* |x| = significand * 2^exponent */
struct Magnitude {
    u64 significand;
    int exponent;
};

static DEVICE Magnitude magnitude_of(u64 bits)
{
    int field = bits >> 52 & 0x7ff;
    u64 fraction = bits & ((1ull << 52) - 1);
    return {field ? fraction | 1ull << 52 : fraction, (field ? field : 1) - 1075};
}

/* value / 2^shift to nearest, ties to even, for value < 2^62 and any shift >= 1. */
static DEVICE u64 shift_to_nearest_even(u64 value, u32 shift)
{
    shift = smaller(shift, 63);
    return (value + (1ull << (shift - 1)) - 1 + (value >> shift & 1)) >> shift;
}

/* The first two quads of a table entry. The third is the product P of all the moduli over this
 * one, modulo 2^128; in the entry after the last it is -P. */
struct Modulus {
    u32 value;
    u32 reciprocal; /* ceil(2^32 / value) */
    u32 powers[2];  /* byte j is 256^j mod value */
    u32 minus_2_63; /* -2^63 mod value */
    u32 inverse;    /* of P / value */

    /* Exact for x < 2^24. */
    DEVICE u32 reduce(u32 x) const
    {
        return x - value * mul_high(x, reciprocal);
    }
};

constexpr u32 COFACTOR_OFFSET = 32;

static DEVICE Modulus load_modulus(u64 table, u32 index)
{
    Words<4> first = load<4>(table + index * T4_OZAKI_MODULUS_BYTES);
    Words<2> second = load<2>(table + index * T4_OZAKI_MODULUS_BYTES + 16);
    return {first[0], first[1], {first[2], first[3]}, second[0], second[1]};
}

/* Slot 8j + 2t + e of each 64 holds line 16t + 2j + e. Thread t of a quad gets columns 2t and
 * 2t + 1 of each of 8 mma tiles j, so its 16 sums are adjacent lines, and one store. */
static DEVICE u32 line_in_slot(u32 slot)
{
    return (slot & ~62u) | (slot & 6) << 3 | (slot & 56) >> 2;
}
