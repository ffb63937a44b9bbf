/* Decoders of codes times a scale for each group. */
#pragma once

#include "cuda/matmul/decoders/decoder.cuh"

/* Integer or FP8 codes times a group's scale. The scales are f16 wherever that loses nothing:
 * code times scale is then exact in f32, and one f16 multiply rounds it as the contract does. */
template <class Codes, bool F16Scales>
struct Grouped : Decoder {
    using Decoder::Decoder;
    static constexpr int BITS = Codes::BITS;
    static constexpr bool PRESCALED = F16Scales, LIGHT = F16Scales && BITS <= 4;

    struct Scales {
        Words<F16Scales ? 2 : 4> scales;
        Words<1> zeros;
    };

    DEVICE void fetch_scales(const t4_packed &w, Site site, Scales &into) const
    {
        site.fetch(w.scales, w.groups, site.group(w), into.scales);
        if (Codes::HAS_ZEROS)
            site.fetch(w.bytes, w.groups, site.group(w), into.zeros);
    }

    template <class Step>
    DEVICE Vec8 row_f32(const Step &step, int half, int row, float factor) const
    {
        float scale;
        if constexpr (F16Scales)
            scale = f16_to_f32(half_of(step.scales[row / 2], row % 2));
        else
            scale = as_float(step.scales[row]);
        return times(code_values<Codes>(step.codes[half], step.zeros[0], row), mul(scale, factor));
    }

    template <class Step>
    DEVICE Words<4> row_f16(const Step &step, int half, int row) const
    {
        Words<4> pairs;
        UNROLL
        for (int pair = 0; pair < 4; pair++)
            pairs[pair] = mul_f16x2(Codes::values(step.codes[half], step.zeros[0], row, pair),
                                    spread(step.scales[row / 2], row % 2));
        return pairs;
    }

    template <class Step>
    static DEVICE bool is_nan(const Step &step, int row, int column)
    {
        if constexpr (Codes::LOST_EXPONENT != 0)
            return Codes::is_nan(step.codes[0], row, column);
        else
            return false;
    }
};
