/* Loading a lane's share of a step, and decoding it for either path. */
#pragma once

#include "cuda/matmul/decoders/grouped.cuh"
#include "cuda/matmul/decoders/microscaled.cuh"
#include "cuda/matmul/decoders/table.cuh"

/* One step of one tile, in a lane's registers. */
template <class Format>
struct Step : Format::Scales {
    Words<Format::BITS> codes[2];
};

/* A warp's view of one tile of 32 rows. `Normalised` asks for W 2^-e, as the MMA path does. */
template <class Format, bool Normalised>
struct WeightTile {
    static constexpr int BITS = Format::BITS;
    static constexpr u32 VEC8_BYTES = 4 * WARP * BITS, STEP_BYTES = 2 * VEC8_BYTES;
    u32 tile;
    u32 exponents; /* a byte a row, or the one that all rows share */
    u32 nothing;

    /* A warp beyond the layer's edge repeats the last tile, and its sums go unused. */
    DEVICE WeightTile(const t4_packed &w, u32 wanted_tile, u32 row_set)
        : tile(smaller(wanted_tile, w.tiles - 1)), nothing(w.n >> 31)
    {
        if (Format::PRESCALED)
            exponents = w.exponent;
        else if (Normalised)
            exponents = load<1>(w.exponents + T4_TILE_ROWS * tile + T4_LANE_ROWS * row_set)[0];
    }

    /* The vec8 that lies `offset` bytes into or after a step. */
    template <int First = 0>
    DEVICE void fetch_codes(const t4_packed &w, u32 step, u32 offset, u32 lane,
                            Words<BITS> &into) const
    {
        constexpr int count = BITS - First >= 4 ? 4 : BITS - First >= 2 ? 2 : 1;
        u64 lane_codes = settled(w.codes + (u64)(tile * w.steps) * STEP_BYTES + lane * 4 * count);
        Words<count> run = load_once<count>(settled(lane_codes + (u64)step * STEP_BYTES) + offset +
                                            4 * WARP * First);
        UNROLL
        for (int i = 0; i < count; i++)
            into[First + i] = run[i];
        if constexpr (First + count < BITS)
            fetch_codes<First + count>(w, step, offset, lane, into);
    }

    /* Step `first` + `slot`. The slot is a constant, and becomes an offset in the loads. */
    DEVICE void fetch(const Format &format, const t4_packed &w, u32 first, u32 slot, u32 lane,
                      Step<Format> &into) const
    {
        fetch_codes(w, first, slot * STEP_BYTES, lane, into.codes[0]);
        fetch_codes(w, first, slot * STEP_BYTES + VEC8_BYTES, lane, into.codes[1]);
        u32 column = T4_STEP_COLUMNS * (first + slot) + T4_LANE_COLUMNS * (lane % 4);
        format.fetch_scales(w, Site{tile, lane / 4, column}, into);
    }

    /* A round starts at a multiple of its length. ptxas drops the loads that go unused. */
    template <int Round>
    DEVICE void fetch_round(const Format &format, const t4_packed &w, u32 first, u32 lane,
                            Step<Format> (&into)[Round]) const
    {
        UNROLL
        for (int slot = 0; slot < Round; slot++) {
            fetch(format, w, first, slot, lane, into[slot]);
            if constexpr (Format::LONG_BLOCKS)
                into[slot].block = into[0].block;
        }
    }

    /* 2^-e. It seems to depend on the step, or all four would be kept in registers. */
    DEVICE float factor(const Step<Format> &step, int row) const
    {
        u32 bytes = lop3<LUT_AND_OR>(step.codes[0][0], nothing, exponents);
        return power_of_two(-signed_byte(bytes, row));
    }

    DEVICE Vec8 row_f32(const Format &format, const Step<Format> &step, int half, int row) const
    {
        if constexpr (Format::PRESCALED == Normalised)
            return format.row_f32(step, half, row, 1);
        else if constexpr (Format::PRESCALED)
            return format.row_f32(step, half, row, power_of_two((int)exponents));
        else
            return format.row_f32(step, half, row, factor(step, row));
    }

    DEVICE Words<4> row_f16(const Format &format, const Step<Format> &step, int half, int row) const
    {
        static_assert(Normalised, "only normalised weights are sure to fit f16");
        if constexpr (Format::PRESCALED)
            return format.row_f16(step, half, row);
        else if constexpr (Format::SCALES_TOTALS)
            return format.unscaled(step, half, row);
        else if constexpr (Format::MAKES_V)
            return format.row_f16(step, half, row, exponents);
        else
            return rounded(row_f32(format, step, half, row));
    }
};
