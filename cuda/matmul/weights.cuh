/* Loading a lane's share of a step, and decoding it for either path. */
#pragma once

#include "cuda/matmul/decoders.cuh"

/* One step of one tile, in a lane's registers. All zeros decodes to finite weights. */
template <class Format>
struct Step : Format::Scales {
    Words<Format::BITS> codes[2];
};

template <int Bits, int First = 0>
DEVICE void fetch_codes(bool wanted, u64 octets, u32 lane, Words<Bits> &into)
{
    constexpr int count = Bits - First >= 4 ? 4 : Bits - First >= 2 ? 2 : 1;
    Words<count> run;
    UNROLL for (int i = 0; i < count; i++) run[i] = into[First + i];
    load_once_if(wanted, octets + lane * sizeof run + 4 * WARP * First, run);
    UNROLL for (int i = 0; i < count; i++) into[First + i] = run[i];
    if constexpr (First + count < Bits)
        fetch_codes<Bits, First + count>(wanted, octets, lane, into);
}

DEVICE int signed_byte(u32 word, int which)
{
    return (signed char)(word >> 8 * which);
}

/* A warp's view of one tile of 32 rows. `Normalised` asks for W 2^-e, as the MMA path does. */
template <class Format, bool Normalised>
struct WeightTile {
    u32 tile;
    u32 exponents;

    DEVICE void open(const t4_packed &w, u32 wanted_tile, u32 row_set)
    {
        /* A warp beyond the layer's edge repeats the last tile, and its sums go unused. */
        tile = smaller(wanted_tile, w.tiles - 1);
        if (Format::PRESCALED != Normalised)
            exponents = load<1>(w.exponents + T4_TILE_ROWS * tile + T4_LANE_ROWS * row_set)[0];
    }

    DEVICE u64 octets(const t4_packed &w, u32 step, u32 half) const
    {
        constexpr u32 bytes = 4 * WARP * Format::BITS;
        return w.codes + (u64)(tile * w.steps + step) * (2 * bytes) + half * bytes;
    }

    DEVICE void fetch(bool wanted, const Format &format, const t4_packed &w, u32 step, u32 lane,
                      Step<Format> &into) const
    {
        UNROLL for (int half = 0; half < 2; half++)
            fetch_codes(wanted, octets(w, step, half), lane, into.codes[half]);
        u32 column = T4_STEP_COLUMNS * step + T4_LANE_COLUMNS * (lane % 4);
        format.fetch_scales(wanted, w, Site{tile, lane / 4, column}, into);
    }

    DEVICE Octet row_f32(const Format &format, const Step<Format> &step, int half, int row) const
    {
        if constexpr (Format::PRESCALED == Normalised)
            return format.row_f32(step, half, row, 1);
        else
            return format.row_f32(
                step, half, row, power_of_two(signed_byte(exponents, row) * (Normalised ? -1 : 1)));
    }

    DEVICE Words<4> row_f16(const Format &format, const Step<Format> &step, int half, int row) const
    {
        static_assert(Normalised, "only normalised weights are sure to fit f16");
        if constexpr (Format::PRESCALED) {
            return format.row_f16(step, half, row);
        } else {
            Octet weights = row_f32(format, step, half, row);
            Words<4> pairs;
            UNROLL for (int pair = 0; pair < 4; pair++) pairs[pair] =
                pair_of(f32_to_f16(weights.at[2 * pair]), f32_to_f16(weights.at[2 * pair + 1]));
            return pairs;
        }
    }
};
