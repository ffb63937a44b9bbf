/* Decoders of GGUF's blocks, whose scales are f16. They make V in f16x2 arithmetic, by the recipes
 * in ref/blocks.h, and work out what a group needs for two rows at a time. */
#pragma once

#include "cuda/matmul/decoders/decoder.cuh"

constexpr u32 SUPER_BLOCK = 256;

/* The f16 that is 2^exponent, in both halves. */
DEVICE constexpr f16x2 power_pair(int exponent)
{
    return ((15 + exponent) << 10) * BOTH_HALVES;
}

/* 2^(exponent - e) for rows 2 two and 2 two + 1. */
DEVICE f16x2 row_factors(u32 exponents, int two, int exponent)
{
    return ((128 + 15 + exponent) * BOTH_HALVES - byte_pair(exponents ^ 0x80808080, two)) << 10;
}

/* A code's value times a scale and a signed scale code, which is stored plus 128. With
 * `OrSmall`, blocks may also be single groups, with no scale codes. */
template <class Codes, int SubGroup, bool OrSmall = false>
struct SubScaled : Decoder {
    using Decoder::Decoder;
    static constexpr int BITS = Codes::BITS;
    static constexpr bool WHOLE = true, MAKES_V = true, ROOMY = true, LIGHT = BITS <= 4,
                          LONG_BLOCKS = !OrSmall;

    struct Scales {
        Words<2> block;
        Words<1> group;
    };

    DEVICE void fetch_scales(const t4_packed &w, Site site, Scales &into) const
    {
        site.fetch(w.scales, w.groups, OrSmall ? site.group(w) : site.column / SUPER_BLOCK,
                   into.block);
        into.group[0] = 0x81818181;
        site.fetch_if(!OrSmall || w.bytes, w.bytes, w.columns / SubGroup, site.column / SubGroup,
                      into.group);
    }

    static DEVICE f16x2 scale_codes(const Scales &scales, int two)
    {
        return sub_f16x2(prmt(scales.group[0], 0x64646464, two ? 0x4342 : 0x4140), magic(0, 128));
    }

    template <class Step>
    DEVICE Vec8 row_f32(const Step &step, int half, int row, float) const
    {
        return times(code_values<Codes>(step.codes[half], 0, row),
                     mul(widened(step.block[row / 2], row % 2),
                         widened(scale_codes(step, row / 2), row % 2)));
    }

    /* A value of three bits times its scale code is exact. One fma makes it, once the field is high
     * enough for its zero, 132 or 20, to leave room for the scale code's bits. */
    static DEVICE f16x2 small_products(Field field, f16x2 codes, int row)
    {
        if (field.position == 0)
            field = {field.word << 3, 3};
        f16x2 zeros = mul_f16x2(codes, magic(field.position, 4) | 0x8000 * BOTH_HALVES);
        return fused_f16x2(with_magic<3, false>(field), spread(codes, row % 2),
                           spread(zeros, row % 2));
    }

    /* Otherwise the scale times its code is high + low, and a value times low is exact too. */
    template <class Step>
    DEVICE Words<4> row_f16(const Step &step, int half, int row, u32 exponents) const
    {
        f16x2 scale = mul_f16x2(step.block[row / 2], row_factors(exponents, row / 2, 0));
        f16x2 code = scale_codes(step, row / 2), high = mul_f16x2(scale, code);
        f16x2 low = fused_f16x2(scale, code, negated(high));
        Words<4> pairs;
        UNROLL
        for (int pair = 0; pair < 4; pair++) {
            f16x2 values = Codes::values(step.codes[half], 0, row, pair);
            if constexpr (BITS == 3)
                pairs[pair] =
                    mul_f16x2(small_products(field_of(step.codes[half], row, pair), code, row),
                              spread(scale, row % 2));
            else
                pairs[pair] = fused_f16x2(values, spread(high, row % 2),
                                          mul_f16x2(values, spread(low, row % 2)));
        }
        return pairs;
    }
};

/* A code times a scale and its code, less a min times its code. A block has planes of 32 rows: the
 * scales, the mins and their ratios. A group has its scale code at bit 4, and its min code above
 * that in 16 bits, or below it in 8.
 *
 * With `OrSmall`, blocks may also be single groups, with no ratios and codes of 1. If their codes
 * have an offset they have no mins either: the min is the scale, and its code the offset. */
template <int Bits, int SubGroup, bool OrSmall = false>
struct WithMins : Decoder {
    static constexpr int BITS = Bits;
    static constexpr bool WHOLE = true, MAKES_V = true, ROOMY = OrSmall, LIGHT = !OrSmall,
                          LONG_BLOCKS = !OrSmall;
    static constexpr bool NARROW = SubGroup == 16, MAY_OFFSET = OrSmall && Bits == 5;
    bool has_offset;

    DEVICE WithMins(const t4_packed &w, u32 lane)
        : Decoder(w, lane), has_offset(MAY_OFFSET && w.scale_offset != 0)
    {
    }

    struct Scales {
        struct {
            Words<2> scales, mins, ratios;
        } block;
        Words<NARROW ? 1 : 2> group;
    };

    DEVICE void fetch_scales(const t4_packed &w, Site site, Scales &into) const
    {
        constexpr u32 plane_bytes = 2 * T4_TILE_ROWS;
        bool is_long = !OrSmall || w.bytes;
        u32 planes = is_long ? 3 : has_offset ? 1 : 2;
        u32 block = OrSmall ? site.group(w) : site.column / SUPER_BLOCK;
        u64 address =
            w.scales + 8 * (u64)(8 * planes * (site.tile * w.groups + block) + site.row_set);
        into.block.scales = load_pinned<2>(address);
        into.block.mins = load_pinned<2>(address + (has_offset ? 0 : plane_bytes));
        into.block.ratios = {};
        load_pinned_if(is_long, address + 2 * plane_bytes, into.block.ratios);
        UNROLL
        for (int i = 0; i < (NARROW ? 1 : 2); i++)
            into.group[i] = (1 << 4 | (has_offset ? 16 : 1) << 10) * BOTH_HALVES;
        site.fetch_if(is_long, w.bytes, w.columns / SubGroup, site.column / SubGroup, into.group);
    }

    /* 2^6 times the scale codes of two rows, and 2^-14 times their min codes. */
    struct GroupCodes {
        f16x2 scale, min;
    };

    static DEVICE GroupCodes group_codes(const Scales &scales, int two)
    {
        constexpr u32 mask = (NARROW ? 15 : 63) * BOTH_HALVES;
        u32 both = NARROW ? byte_pair(scales.group[0], two) : scales.group[NARROW ? 0 : two];
        return {sub_f16x2(lop3<LUT_AND_OR>(both, mask << 4, power_pair(12)), power_pair(12)),
                sub_f16x2(lop3<LUT_AND_OR>(NARROW ? both : both >> 10, mask, power_pair(-4)),
                          power_pair(-4))};
    }

    template <class Step>
    DEVICE Vec8 row_f32(const Step &step, int half, int row, float) const
    {
        GroupCodes codes = group_codes(step, row / 2);
        float scale = mul(widened(step.block.scales[row / 2], row % 2),
                          mul(widened(codes.scale, row % 2), 0x1p-6f));
        float min = mul(widened(step.block.mins[row / 2], row % 2),
                        mul(widened(codes.min, row % 2), -0x1p14f));
        Vec8 weights =
            MAY_OFFSET
                ? code_values<UnsignedCodes<Bits>>(step.codes[half], has_offset * 0x10101010, row)
                : code_values<FixedZeroCodes<Bits, 0, false>>(step.codes[half], 0, row);
        UNROLL
        for (int i = 0; i < T4_VEC8; i++)
            weights.at[i] = fused(weights.at[i], scale, has_offset ? -0.0f : min);
        return weights;
    }

    /* A masked code is an f16 subnormal, and needs no magic. Its product with the scale code can
     * then be 2^-14 of the recipe's at most, so z is too, and scales and mins make up for it. */
    template <class Step>
    DEVICE Words<4> row_f16(const Step &step, int half, int row, u32 exponents) const
    {
        int two = row / 2;
        GroupCodes codes = group_codes(step, two);
        f16x2 factor = row_factors(exponents, two, 14), ratio = step.block.ratios[two];
        f16x2 scale = mul_f16x2(step.block.scales[two], factor);
        f16x2 min = mul_f16x2(step.block.mins[two], factor);
        f16x2 rounder = fused_f16x2(ratio, power_pair(-6), power_pair(-4)) & 0x7c00 * BOTH_HALVES;
        f16x2 minus_z = sub_f16x2(rounder, fused_f16x2(ratio, codes.min, rounder));
        f16x2 high = mul_f16x2(min, codes.min);
        f16x2 minus_r = sub_f16x2(fused_f16x2(negated(min), codes.min, high),
                                  fused_f16x2(minus_z, scale, high));
        Words<4> pairs;
        UNROLL
        for (int pair = 0; pair < 4; pair++) {
            Field field = field_of(step.codes[half], row, pair);
            f16x2 step_code = field.position == 4
                                  ? codes.scale
                                  : mul_f16x2(codes.scale, power_pair(4 - field.position));
            f16x2 whole = fused_f16x2(masked<Bits>(field), spread(step_code, row % 2),
                                      spread(minus_z, row % 2));
            pairs[pair] = fused_f16x2(whole, spread(scale, row % 2), spread(minus_r, row % 2));
        }
        return pairs;
    }
};
