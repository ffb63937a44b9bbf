/* A decoder is all that differs between formats. It has
 *   BITS, Scales, fetch_scales    what a step loads besides its codes
 *   row_f32                       an octet of a row's weights times a power of two, exactly
 *   PRESCALED                     whether its scales were packed already times 2^-e; such a
 *                                 decoder also has row_f16, which never leaves f16 */
#pragma once

#include "cuda/matmul/codes.cuh"

struct Octet {
    float at[T4_OCTET];
};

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

    /* This lane's four rows in a [tiles][groups][32 rows] array. */
    template <int Count>
    DEVICE void fetch(bool wanted, u64 array, u32 groups, u32 group, Words<Count> &words) const
    {
        load_pinned_if(wanted, array + (u64)(8 * (tile * groups + group) + row_set) * sizeof words,
                       words);
    }
};

struct Decoder {
    static constexpr bool PRESCALED = false;

    DEVICE Decoder(const t4_packed &, u32)
    {
    }

    template <class Step>
    static DEVICE bool is_nan(const Step &, int, int)
    {
        return false;
    }
};

template <class Codes>
DEVICE Octet code_values(const Words<Codes::BITS> &words, u32 zeros, int row)
{
    Octet values;
    UNROLL for (int i = 0; i < T4_OCTET; i++) values.at[i] =
        f16_to_f32(half_of(Codes::values(words, zeros, row, i / 2), i % 2));
    return values;
}

DEVICE Octet times(Octet values, float scale)
{
    UNROLL for (int i = 0; i < T4_OCTET; i++) values.at[i] = mul(values.at[i], scale);
    return values;
}

/* Integer or FP8 codes times a group's scale. The scales are f16 wherever that loses nothing:
 * code times scale is then exact in f32, and one f16 multiply rounds it as the contract does. */
template <class Codes, bool F16Scales>
struct Grouped : Decoder {
    using Decoder::Decoder;
    static constexpr int BITS = Codes::BITS;
    static constexpr bool PRESCALED = F16Scales;

    struct Scales {
        Words<F16Scales ? 2 : 4> scales;
        Words<1> zeros;
    };

    DEVICE void fetch_scales(bool wanted, const t4_packed &w, Site site, Scales &into) const
    {
        site.fetch(wanted, w.scales, w.groups, site.group(w), into.scales);
        if (Codes::HAS_ZEROS)
            site.fetch(wanted, w.bytes, w.groups, site.group(w), into.zeros);
    }

    template <class Step>
    DEVICE Octet row_f32(const Step &step, int half, int row, float factor) const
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
        UNROLL for (int pair = 0; pair < 4; pair++) pairs[pair] =
            mul_f16x2(Codes::values(step.codes[half], step.zeros[0], row, pair),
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

/* NF4 and FP4. Lanes i and i + 16 hold table entry i, and a shuffle looks it up: it reads only
 * five bits of its index, so the nibble needs no mask. */
struct TableLookup : Decoder {
    static constexpr int BITS = 4;
    u32 entry;

    DEVICE TableLookup(const t4_packed &w, u32 lane)
        : Decoder(w, lane), entry(load<1>(w.table + 4 * (lane % T4_TABLE_ENTRIES))[0])
    {
    }

    DEVICE float look_up(u32 word, int column) const
    {
        return as_float(shuffle(entry, word >> (4 * (column / 2) + 16 * (column % 2))));
    }
};

/* Blocks that never cross a row's end, each with its absmax in f32. */
struct Table : TableLookup {
    using TableLookup::TableLookup;

    struct Scales {
        Words<4> absmax;
    };

    DEVICE void fetch_scales(bool wanted, const t4_packed &w, Site site, Scales &into) const
    {
        site.fetch(wanted, w.scales, w.groups, site.group(w), into.absmax);
    }

    template <class Step>
    DEVICE Octet row_f32(const Step &step, int half, int row, float factor) const
    {
        float absmax = mul_flushing(as_float(step.absmax[row]), factor);
        Octet weights;
        UNROLL for (int i = 0; i < T4_OCTET; i++) weights.at[i] =
            mul_flushing(look_up(step.codes[half][row], i), absmax);
        return weights;
    }
};

/* Any blocks, with their statistics as the checkpoint has them. They are read when they are
 * needed rather than ahead, which is slower but keeps a rare case small. */
struct FlatTable : TableLookup {
    const t4_packed &w;

    DEVICE FlatTable(const t4_packed &packed, u32 lane) : TableLookup(packed, lane), w(packed)
    {
    }

    struct Scales {
        u32 first_row;
        u32 columns_left; /* 0 where there is only padding */
    };

    DEVICE void fetch_scales(bool wanted, const t4_packed &, Site site, Scales &into) const
    {
        into.first_row = site.first_row();
        into.columns_left = wanted ? w.k - smaller(w.k, site.column) : 0;
    }

    DEVICE float absmax_of(bool wanted, u32 block) const
    {
        Words<1> scale = {}, code = {}, mapped = {};
        bool nested = w.bytes != 0;
        load_if(wanted, w.scales + 4 * (u64)(nested ? block / 256 : block), scale);
        load_if(wanted && nested, w.bytes + (block & ~3u), code);
        u32 index = code[0] >> 8 * (block % 4) & 0xff;
        load_if(wanted && nested, w.table + 4 * (T4_TABLE_ENTRIES + index), mapped);
        float unnested = add(mul(as_float(mapped[0]), as_float(scale[0])), w.scale_offset);
        return wanted && nested ? unnested : as_float(scale[0]);
    }

    /* Blocks hold at least 32 weights, so an octet meets at most two. */
    template <class Step>
    DEVICE Octet row_f32(const Step &step, int half, int row, float factor) const
    {
        u32 to_row_end = step.columns_left - smaller(step.columns_left, T4_OCTET * half);
        u32 left = step.first_row + row < w.n ? smaller(to_row_end, T4_OCTET) : 0;
        u64 index = (u64)(step.first_row + row + 1) * w.k - to_row_end;
        u32 block = index >> w.group_shift;
        u32 in_first = ((block + 1) << w.group_shift) - (u32)index;
        float first = mul_flushing(absmax_of(left > 0, block), factor);
        float second = mul_flushing(absmax_of(left > in_first, block + 1), factor);
        Octet weights;
        UNROLL for (u32 i = 0; i < T4_OCTET; i++) weights.at[i] =
            mul_flushing(look_up(step.codes[half][row], i), i < in_first ? first : second);
        return weights;
    }
};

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

    struct Scales {
        Words<4> block;
        Words<2> group;
    };

    DEVICE void fetch_scales(bool wanted, const t4_packed &w, Site site, Scales &into) const
    {
        site.fetch(wanted, w.scales, w.groups, site.column / SUPER_BLOCK, into.block);
        site.fetch(wanted, w.bytes, w.columns / 32, site.column / 32, into.group);
    }

    template <class Step>
    DEVICE Octet row_f32(const Step &step, int half, int row, float factor) const
    {
        float part[2];
        UNROLL for (int i = 0; i < 2; i++) part[i] =
            mul(mul(f16_to_f32(half_of(step.block[row], i)), i ? -factor : factor),
                byte_value(step.group[row / 2], 2 * (row % 2) + i, 0));
        Octet weights = code_values<FixedZeroCodes<4, 0, false>>(step.codes[half], 0, row);
        UNROLL for (int i = 0; i < T4_OCTET; i++) weights.at[i] =
            fused(weights.at[i], part[0], part[1]);
        return weights;
    }
};

/* GGUF's Q6_K. A row has an f16 scale for 256 columns and an s8 scale code for 16. */
struct Q6K : Decoder {
    using Decoder::Decoder;
    static constexpr int BITS = 6;

    struct Scales {
        Words<2> block;
        Words<1> group;
    };

    DEVICE void fetch_scales(bool wanted, const t4_packed &w, Site site, Scales &into) const
    {
        site.fetch(wanted, w.scales, w.groups, site.column / SUPER_BLOCK, into.block);
        site.fetch(wanted, w.bytes, w.columns / 16, site.column / 16, into.group);
    }

    template <class Step>
    DEVICE Octet row_f32(const Step &step, int half, int row, float factor) const
    {
        float scale = mul(mul(f16_to_f32(half_of(step.block[row / 2], row % 2)), factor),
                          byte_value(step.group[0] ^ 0x80808080, row, 128));
        return times(code_values<FixedZeroCodes<6, 32, false>>(step.codes[half], 0, row), scale);
    }
};
