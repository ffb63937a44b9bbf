/* Decoders of GGUF's super-blocks. */
#pragma once

#include "cuda/matmul/decoders/decoder.cuh"

/* Byte `which` of a word as a float, less `zero`, by f32's own magic exponent. */
DEVICE float byte_value(u32 word, int which, float zero)
{
    return sub(as_float(prmt(word, 0x4b000000, 0x7440 | which)), 0x1p23f + zero);
}

constexpr u32 SUPER_BLOCK = 256;

/* GGUF's Q4_K. A row has f16 {scale, min} for 256 columns and u8 {scale, min} codes for 32. */
struct Q4K : Decoder {
    using Decoder::Decoder;
    static constexpr int BITS = 4;
    static constexpr bool WHOLE = true;

    struct Scales {
        Words<4> block;
        Words<2> group;
    };

    DEVICE void fetch_scales(const t4_packed &w, Site site, Scales &into) const
    {
        site.fetch(w.scales, w.groups, site.column / SUPER_BLOCK, into.block);
        site.fetch(w.bytes, w.columns / 32, site.column / 32, into.group);
    }

    template <class Step>
    DEVICE Vec8 row_f32(const Step &step, int half, int row, float factor) const
    {
        float part[2];
        UNROLL
        for (int i = 0; i < 2; i++)
            part[i] = mul(mul(f16_to_f32(half_of(step.block[row], i)), i ? -factor : factor),
                          byte_value(step.group[row / 2], 2 * (row % 2) + i, 0));
        Vec8 weights = code_values<FixedZeroCodes<4, 0, false>>(step.codes[half], 0, row);
        UNROLL
        for (int i = 0; i < T4_VEC8; i++)
            weights.at[i] = fused(weights.at[i], part[0], part[1]);
        return weights;
    }
};

/* GGUF's Q6_K. A row has an f16 scale for 256 columns and an s8 scale code for 16. */
struct Q6K : Decoder {
    using Decoder::Decoder;
    static constexpr int BITS = 6;
    static constexpr bool WHOLE = true;

    struct Scales {
        Words<2> block;
        Words<1> group;
    };

    DEVICE void fetch_scales(const t4_packed &w, Site site, Scales &into) const
    {
        site.fetch(w.scales, w.groups, site.column / SUPER_BLOCK, into.block);
        site.fetch(w.bytes, w.columns / 16, site.column / 16, into.group);
    }

    template <class Step>
    DEVICE Vec8 row_f32(const Step &step, int half, int row, float factor) const
    {
        float scale = mul(mul(f16_to_f32(half_of(step.block[row / 2], row % 2)), factor),
                          byte_value(step.group[0] ^ 0x80808080, row, 128));
        return times(code_values<FixedZeroCodes<6, 32, false>>(step.codes[half], 0, row), scale);
    }
};
