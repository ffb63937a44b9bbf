/* A decoder is all that differs between formats. It has
 *   BITS, Scales, fetch_scales    what a step loads besides its codes
 *   row_f32                       a vec8 of a row's weights times a power of two, exactly
 *   PRESCALED                     whether its scales were packed already times 2^-e; such a
 *                                 decoder also has row_f16, which never leaves f16
 *   MAKES_V                       whether its row_f16 makes V from raw scales and the rows' e; its
 *                                 row_f32 then takes no factor
 *   SCALES_TOTALS                 whether the forward pass takes its `unscaled` values, and
 *                                 multiplies each total by a factor of the row's
 *   LONG_BLOCKS                   whether the steps of a round have the same `block` of Scales
 *   SCALES_SUMS                   whether the MMA path takes its `unscaled` values, and multiplies
 *                                 each step's sum by its `sum_scale`
 *   LIGHT                         whether two steps fit where others keep one
 *   ROOMY                         whether short kernels can hold the epilogue's constants too
 *   WHOLE                         whether its rows are always whole vec8s, in their own order */
#pragma once

#include "cuda/matmul/codes.cuh"
#include "cuda/matmul/vec8.cuh"

/* Where a lane is in the packing. */
struct Site {
    u32 tile;
    u32 row_set; /* g: its rows are 4 g to 4 g + 3 */
    u32 column;  /* its first */

    DEVICE u32 first_row() const
    {
        return T4_TILE_ROWS * tile + T4_LANE_ROWS * row_set;
    }

    DEVICE u32 group(const t4_packed &w) const
    {
        return mul_high(column, w.group_magic) >> w.group_shift;
    }

    /* This lane's four rows, of `Count` words, in a [tiles][groups][32 rows] array. */
    template <int Count>
    DEVICE u64 address(u64 array, u32 groups, u32 group) const
    {
        u64 lane_rows = settled(array + (u64)(8 * tile * groups + row_set) * (4 * Count));
        return lane_rows + (u64)group * (32 * Count);
    }

    template <int Count>
    DEVICE void fetch(u64 array, u32 groups, u32 group, Words<Count> &words) const
    {
        words = load_pinned<Count>(address<Count>(array, groups, group));
    }

    template <int Count>
    DEVICE void fetch_if(bool wanted, u64 array, u32 groups, u32 group, Words<Count> &words) const
    {
        load_pinned_if(wanted, address<Count>(array, groups, group), words);
    }
};

struct Decoder {
    static constexpr bool PRESCALED = false, LIGHT = false, WHOLE = false;
    static constexpr bool MAKES_V = false, LONG_BLOCKS = false, SCALES_SUMS = false;
    static constexpr bool SCALES_TOTALS = false, ROOMY = false;

    DEVICE Decoder(const t4_packed &, u32)
    {
    }

    template <class Step>
    static DEVICE bool is_nan(const Step &, int, int)
    {
        return false;
    }
};

DEVICE int signed_byte(u32 word, int which)
{
    return (signed char)(word >> 8 * which);
}

/* Bytes 2 two and 2 two + 1, each in a half. */
DEVICE u32 byte_pair(u32 word, int two)
{
    return prmt(word, 0, two ? 0x4342 : 0x4140);
}

DEVICE float widened(f16x2 pair, int which)
{
    return f16_to_f32(half_of(pair, which));
}

/* ptxas folds this into an operand. */
DEVICE f16x2 negated(f16x2 pair)
{
    asm("neg.f16x2 %0, %0;" : "+r"(pair));
    return pair;
}

template <class Codes>
DEVICE Vec8 code_values(const Words<Codes::BITS> &words, u32 zeros, int row)
{
    Vec8 values;
    UNROLL
    for (int i = 0; i < T4_VEC8; i += 2) {
        u32 pair = Codes::values(words, zeros, row, i / 2);
        values.at[i] = f16_to_f32(half_of(pair, 0));
        values.at[i + 1] = f16_to_f32(half_of(pair, 1));
    }
    return values;
}

DEVICE Vec8 times(Vec8 values, float scale)
{
    UNROLL
    for (int i = 0; i < T4_VEC8; i++)
        values.at[i] = mul(values.at[i], scale);
    return values;
}
