/* Decoders of E2M1 codes with a byte for each group's scale. The recipes are in ref/blocks.h. */
#pragma once

#include "cuda/matmul/decoders/k_quants.cuh"

/* The codes' own values times 2^(exponent - 14). */
DEVICE Vec8 e2m1_values(const Words<4> &words, int row, int exponent)
{
    Vec8 values;
    UNROLL
    for (int i = 0; i < T4_VEC8; i++)
        values.at[i] = widened(
            mul_f16x2(E2m1Codes::values(words, 0, row, i / 2), power_pair(exponent)), i % 2);
    return values;
}

struct Mxfp4 : Decoder {
    using Decoder::Decoder;
    static constexpr int BITS = 4;
    static constexpr bool WHOLE = true, MAKES_V = true, ROOMY = true, LIGHT = true;

    struct Scales {
        Words<1> group;
    };

    DEVICE void fetch_scales(const t4_packed &w, Site site, Scales &into) const
    {
        site.fetch(w.bytes, w.columns / 32, site.column / 32, into.group);
    }

    /* Twice the value times half the scale, since f32 has no 2^128. */
    template <class Step>
    DEVICE Vec8 row_f32(const Step &step, int half, int row, float) const
    {
        u32 code = step.group[0] >> 8 * row & 0xff;
        return times(e2m1_values(step.codes[half], row, 15),
                     as_float(code < 2 ? 0x00200000 << code : (code - 1) << 23));
    }

    /* The scale is 2^(code - 127 + 14 - e), or 0 below f16's normal range, where V is 0 anyway. */
    template <class Step>
    DEVICE Words<4> row_f16(const Step &step, int half, int row, u32 exponents) const
    {
        u32 fields = byte_pair(step.group[0], row / 2) +
                     ((0x8000 + 30) * BOTH_HALVES - byte_pair(exponents ^ 0x80808080, row / 2));
        f16x2 scale = fields << 10 & prmt(fields, 0, 0xbb99) & 0x7c00 * BOTH_HALVES;
        Words<4> pairs;
        UNROLL
        for (int pair = 0; pair < 4; pair++)
            pairs[pair] = mul_f16x2(E2m1Codes::values(step.codes[half], 0, row, pair),
                                    spread(scale, row % 2));
        return pairs;
    }
};

/* A tile has three planes of f32 for its rows: the multipliers, the divisors, and the factors, 2^7
 * times their quotients. Each kernel uses only its own, and ptxas drops the other loads. */
struct Nvfp4 : Decoder {
    using Decoder::Decoder;
    static constexpr int BITS = 4;
    static constexpr bool WHOLE = true, MAKES_V = true, ROOMY = true, LIGHT = true,
                          SCALES_TOTALS = true;

    struct Scales {
        Words<4> multipliers, divisors, factors;
        Words<1> group;
    };

    DEVICE void fetch_scales(const t4_packed &w, Site site, Scales &into) const
    {
        site.fetch(w.scales, 3, 0, into.multipliers);
        site.fetch(w.scales, 3, 1, into.divisors);
        site.fetch(w.scales, 3, 2, into.factors);
        site.fetch(w.bytes, w.columns / 16, site.column / 16, into.group);
    }

    /* Those of rows n to n + 3. */
    static DEVICE u64 factors_address(const t4_packed &w, u32 n)
    {
        return w.scales + 4 * (u64)((n / T4_TILE_ROWS * 3 + 2) * T4_TILE_ROWS + n % T4_TILE_ROWS);
    }

    /* 2^7 times two rows' scale codes. PRMT extends their signs. */
    static DEVICE f16x2 scale_codes(const Scales &scales, int two)
    {
        u32 placed = prmt(scales.group[0], 0, two ? 0xb3a2 : 0x9180) << 7 & 0xbf80 * BOTH_HALVES;
        return mul_f16x2(placed, power_pair(15));
    }

    template <class Step>
    DEVICE Vec8 row_f32(const Step &step, int half, int row, float) const
    {
        float code = mul(widened(scale_codes(step, row / 2), row % 2), 0x1p-7f);
        return times(
            e2m1_values(step.codes[half], row, 14),
            divide(mul(code, as_float(step.multipliers[row])), as_float(step.divisors[row])));
    }

    template <class Step>
    DEVICE Words<4> unscaled(const Step &step, int half, int row) const
    {
        Words<4> pairs;
        UNROLL
        for (int pair = 0; pair < 4; pair++)
            pairs[pair] = mul_f16x2(E2m1Codes::values(step.codes[half], 0, row, pair),
                                    spread(scale_codes(step, row / 2), row % 2));
        return pairs;
    }

    /* The backward pass sums over rows, so their factors must be in the weights. */
    template <class Step>
    DEVICE Words<4> row_f16(const Step &step, int half, int row, u32 exponents) const
    {
        float factor = mul(as_float(step.factors[row]), power_of_two(-signed_byte(exponents, row)));
        u16 high = f32_to_f16(factor), low = f32_to_f16(sub(factor, f16_to_f32(high)));
        Words<4> pairs = unscaled(step, half, row);
        UNROLL
        for (int pair = 0; pair < 4; pair++)
            pairs[pair] = fused_f16x2(pairs[pair], pair_of(high, high),
                                      mul_f16x2(pairs[pair], pair_of(low, low)));
        return pairs;
    }
};
