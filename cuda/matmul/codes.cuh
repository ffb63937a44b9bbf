/* From a lane's packed words to exact f16x2 values, in registers.
 *
 * The magic exponent: f16's 1024 is 6400, and its last bit is worth 1, so 6400 | q is 1024 + q.
 * A field at bit p needs no shift if the exponent is p lower: that gives 2^(10 - p) + q. One LOP3
 * masks two fields and merges the exponent, and one subtraction leaves q - zero, exactly. A signed
 * code has its top bit flipped by the same LOP3, which makes it q + 2^(bits - 1). */
#pragma once

#include "cuda/matmul/packed.h"
#include "cuda/ptx.cuh"

using namespace ptx;

constexpr u32 BOTH_HALVES = 0x00010001;

/* Two codes, at bit `position` of both halves of `word`. */
struct Field {
    u32 word;
    int position;
};

template <int Bits>
DEVICE Field field_of(const Words<Bits> &words, int row, int pair);

/* Word r is row r; nibble j of a half is pair j. */
template <>
DEVICE Field field_of<4>(const Words<4> &words, int row, int pair)
{
    return {words[row] >> 8 * (pair / 2), 4 * (pair % 2)};
}

/* Words 2 r and 2 r + 1 are row r; byte j % 2 of a half is pair j. */
template <>
DEVICE Field field_of<8>(const Words<8> &words, int row, int pair)
{
    return {words[2 * row + pair / 2] >> 8 * (pair % 2), 0};
}

/* A half has five fields and a spare bit. Word r holds row r, and then pair r of row 3. The three
 * spare bits are row 3's last pair, so no bit is wasted. */
template <>
DEVICE Field field_of<3>(const Words<3> &words, int row, int pair)
{
    if (row < 3)
        return pair < 3 ? Field{words[row], 3 * pair} : Field{words[row] >> 9, 0};
    if (pair < 3)
        return {words[pair] >> 9, 3};
    /* These shifts are the ones above, and leave the spare bit at 6. */
    constexpr u32 spare = BOTH_HALVES << 6;
    return {((words[0] >> 9 & spare) + 2 * (words[1] >> 9 & spare)) + 4 * (words[2] >> 9 & spare),
            6};
}

/* Word r holds rows 2 r and 2 r + 1, in the low and the high bits of each nibble. */
template <>
DEVICE Field field_of<2>(const Words<2> &words, int row, int pair)
{
    return {words[row / 2] >> (8 * (pair / 2) + 2 * (row % 2)), 4 * (pair % 2)};
}

/* A half has three fields and a spare bit. The pairs follow one another, row after row, and the
 * five spare bits are the last. */
template <>
DEVICE Field field_of<5>(const Words<5> &words, int row, int pair)
{
    int index = 4 * row + pair;
    if (index < 15)
        return index % 3 < 2 ? Field{words[index / 3], 5 * (index % 3)}
                             : Field{words[index / 3] >> 10, 0};
    u32 spares = 0;
    UNROLL
    for (int bit = 4; bit >= 0; bit--)
        spares = 2 * spares + (words[bit] >> 10 & BOTH_HALVES << 5);
    return {spares, 5};
}

/* Words 0 to 3 hold the low four bits, as for 4-bit codes. Words 4 and 5 hold the high two, a
 * row in each byte of a half. */
template <>
DEVICE Field field_of<6>(const Words<6> &words, int row, int pair)
{
    int position = 4 * (pair % 2);
    int lift = position + 4 - 8 * (row % 2) - 2 * pair;
    u32 high = lift < 0 ? words[4 + row / 2] >> -lift : words[4 + row / 2] << lift;
    u32 low_mask = 0xf * BOTH_HALVES << position;
    return {(words[row] >> 8 * (pair / 2) & low_mask) | (high & ~low_mask), position};
}

template <int Bits>
DEVICE u32 masked(Field field)
{
    return field.word & ((1 << Bits) - 1) * BOTH_HALVES << field.position;
}

/* 2^(10 - position) + value, in both halves. */
DEVICE constexpr f16x2 magic(int position, u32 value)
{
    return ((25 - position) << 10 | value << position) * BOTH_HALVES;
}

/* 2^(10 - position) + the field's code, which counts from -2^(Bits - 1) if Signed. */
template <int Bits, bool Signed>
DEVICE f16x2 with_magic(Field field)
{
    u32 mask = ((1 << Bits) - 1) * BOTH_HALVES << field.position;
    if (Signed)
        return lop3<LUT_AND_XOR>(field.word, mask, magic(field.position, 1 << (Bits - 1)));
    return lop3<LUT_AND_OR>(field.word, mask, magic(field.position, 0));
}

/* Each kind of code gives a pair's values, times 2^-LOST_EXPONENT. `zeros` has a byte a row. */

template <int Bits>
struct UnsignedCodes {
    static constexpr int BITS = Bits, LOST_EXPONENT = 0;
    static constexpr bool HAS_ZEROS = true;

    static DEVICE f16x2 values(const Words<Bits> &words, u32 zeros, int row, int pair)
    {
        Field field = field_of(words, row, pair);
        /* 1024 + zero for two rows at once, then moved to the field's exponent. */
        f16x2 zero = prmt(zeros, 0x64646464, row < 2 ? 0x4140 : 0x4342);
        zero = ((zero - magic(0, 0)) << field.position) + magic(field.position, 0);
        return sub_f16x2(with_magic<Bits, false>(field), spread(zero, row % 2));
    }
};

/* Codes that stand for code - Zero, or, if Signed, for themselves in two's complement. */
template <int Bits, u32 Zero, bool Signed>
struct FixedZeroCodes {
    static constexpr int BITS = Bits, LOST_EXPONENT = 0;
    static constexpr bool HAS_ZEROS = false;

    static DEVICE f16x2 values(const Words<Bits> &words, u32, int row, int pair)
    {
        Field field = field_of(words, row, pair);
        return sub_f16x2(with_magic<Bits, Signed>(field), magic(field.position, Zero));
    }
};

template <int Bits>
using SignedCodes = FixedZeroCodes<Bits, 1 << (Bits - 1), true>;

/* An E4M3 code with its sign at bit 15 and the rest at 13 to 7 is an f16 worth 2^-8 of it, zeros
 * and subnormals too. Even pairs are stored so; odd ones lie in the gaps, at 14 and 6 to 0.
 * A NaN code comes out as 480: dequant tests for that, and the matmul marks its outputs. */
struct Fp8Codes {
    static constexpr int BITS = 8, LOST_EXPONENT = 8;
    static constexpr bool HAS_ZEROS = false;

    static DEVICE f16x2 values(const Words<8> &words, u32, int row, int pair)
    {
        constexpr u32 sign = 0x8000 * BOTH_HALVES, rest = 0x3f80 * BOTH_HALVES;
        u32 word = words[2 * row + pair / 2];
        return pair % 2 ? lop3<LUT_AND_OR>(word << 7, rest, word << 1 & sign)
                        : word & (sign | rest);
    }

    static DEVICE bool is_nan(const Words<8> &words, int row, int column)
    {
        u32 rest = 0x7f << (16 * (column % 2) + (column / 2 % 2 ? 0 : 7));
        return (words[2 * row + column / 4] & rest) == rest;
    }
};

/* An E2M1 code with its sign at bit 15 and the rest at 11 to 9 is an f16 worth 2^-14 of it. Pair j
 * has the rest 3 j bits lower, and its sign at 15, 12, 14 or 13. Where the two must move by
 * different amounts, one multiplication makes both copies. */
struct E2m1Codes {
    static DEVICE f16x2 values(const Words<4> &words, u32, int row, int pair)
    {
        u32 word = words[row];
        if (pair == 1)
            word <<= 3;
        else if (pair > 1)
            word = pair == 2 ? (word & 0x4038 * BOTH_HALVES) * (1 << 1 | 1 << 6)
                             : (word & 0x2007 * BOTH_HALVES) * (1 << 2 | 1 << 9);
        return word & 0x8e00 * BOTH_HALVES;
    }
};

/* IQ4's levels, with column i in nibble i. PRMT looks up four of them plus 128 among eight bytes,
 * and gives ff or 00, by the byte's top bit, for a code that belongs to the other eight. Codes are
 * stored with bits 2 and 3 swapped, so that c and c + 8 agree in that bit; where it is set, the
 * second is kept inverted. */
struct Iq4Codes {
    static constexpr int BITS = 4;

    static DEVICE constexpr u32 levels(int a, int b, int c, int d)
    {
        return (a + 128) | (b + 128) << 8 | (c + 128) << 16 | (u32)(d + 128) << 24;
    }

    static DEVICE f16x2 values(const Words<4> &words, u32, int row, int pair)
    {
        int shift = 16 * (pair / 2);
        u32 four = prmt(levels(-127, -104, -83, -65), levels(1, 13, 25, 38), words[row] >> shift) ^
                   prmt(levels(-49, -35, -22, -10), ~levels(53, 69, 89, 113),
                        (words[row] ^ 0x88888888) >> shift);
        return sub_f16x2(prmt(four, 0x64646464, pair % 2 ? 0x4342 : 0x4140), magic(0, 128));
    }
};
