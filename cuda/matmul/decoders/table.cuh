/* Decoders of bitsandbytes' tables. */
#pragma once

#include "cuda/matmul/decoders/decoder.cuh"

/* NF4 and FP4, whose words have column i in nibble i. Lanes i and i + 16 hold table entry i, and a
 * shuffle looks it up: it reads only five bits of its index, so the nibble needs no mask. */
struct TableLookup : Decoder {
    static constexpr int BITS = 4;
    u32 entry;

    DEVICE TableLookup(const t4_packed &w, u32 lane)
        : Decoder(w, lane), entry(load<1>(w.table + 4 * (lane % T4_TABLE_ENTRIES))[0])
    {
    }

    DEVICE float look_up(u32 word, int column) const
    {
        return as_float(shuffle(entry, word >> 4 * column));
    }
};

/* Blocks of whole steps that never cross a row's end, each with its absmax in f32. */
struct Table : TableLookup {
    static constexpr bool WHOLE = true, SCALES_SUMS = true;
    Words<4> planes[2];
    float unit;
    u32 f16_entry; /* as `entry` */

    DEVICE Table(const t4_packed &w, u32 lane)
        : TableLookup(w, lane), planes{load<4>(w.table + T4_TABLE_PLANES),
                                       load<4>(w.table + T4_TABLE_PLANES + 16)},
          unit(as_float(load<1>(w.table + T4_TABLE_UNIT)[0])),
          f16_entry(by_planes(lane % T4_TABLE_ENTRIES)[0] & 0xffff)
    {
    }

    struct Scales {
        Words<4> absmax;
    };

    DEVICE void fetch_scales(const t4_packed &w, Site site, Scales &into) const
    {
        site.fetch(w.scales, w.groups, site.group(w), into.absmax);
    }

    template <class Step>
    DEVICE Vec8 row_f32(const Step &step, int half, int row, float factor) const
    {
        float absmax = mul_flushing(as_float(step.absmax[row]), factor);
        Vec8 weights;
        UNROLL
        for (int i = 0; i < T4_VEC8; i++)
            weights.at[i] = mul_flushing(look_up(step.codes[half][row], i), absmax);
        return weights;
    }

    /* PRMT looks up four bytes among eight. A selector with its top bit set gives that byte's sign
     * instead, which the planes allow for: see lib/matmul/pack_table.c. */
    DEVICE Words<4> by_planes(u32 low) const
    {
        u32 high = low ^ 0x88888888;
        Words<4> pairs;
        UNROLL
        for (int i = 0; i < 4; i += 2, low >>= 16, high >>= 16) {
            u32 bytes[2];
            UNROLL
            for (int j = 0; j < 2; j++)
                bytes[j] =
                    prmt(planes[j][0], planes[j][1], low) ^ prmt(planes[j][2], planes[j][3], high);
            pairs[i] = prmt(bytes[0], bytes[1], 0x5140);
            pairs[i + 1] = prmt(bytes[0], bytes[1], 0x7362);
        }
        return pairs;
    }

    DEVICE Words<4> by_shuffles(u32 word) const
    {
        Words<4> pairs;
        UNROLL
        for (int i = 0; i < 4; i++)
            pairs[i] = shuffle(f16_entry, word >> 8 * i) +
                       shuffle(f16_entry, word >> (8 * i + 4)) * 0x10000;
        return pairs;
    }

    /* Decode is bound by the ALU, so it leaves one row in four to the shuffle. */
    template <bool Decode, class Step>
    DEVICE Words<4> unscaled(const Step &step, int half, int row) const
    {
        u32 word = step.codes[half][row];
        return Decode && row == 0 ? by_shuffles(word) : by_planes(word);
    }

    template <class Step>
    DEVICE float sum_scale(const Step &step, int row, float factor) const
    {
        return mul_flushing(as_float(step.absmax[row]), mul(unit, factor));
    }
};

/* Any blocks, with their statistics as the checkpoint has them. A block holds at least 32 weights,
 * so a lane's 16 columns meet at most two. Fetching waits for memory, but this case is rare. */
struct FlatTable : TableLookup {
    using TableLookup::TableLookup;

    struct Scales {
        float absmax[T4_LANE_ROWS][2];
        u32 in_first; /* a byte a row: the columns that lie in its first block */
    };

    /* Padding gets 0: the block there is another row's, and might overflow this one's range. */
    static DEVICE float absmax_of(bool wanted, const t4_packed &w, u32 block)
    {
        if (!wanted)
            return 0;
        if (!w.bytes)
            return as_float(load<1>(w.scales + 4 * (u64)block)[0]);
        float mapped =
            as_float(load<1>(w.table + T4_TABLE_BYTES + 4 * load_u8(w.bytes + block))[0]);
        return add(mul(mapped, as_float(load<1>(w.scales + block / 256 * 4)[0])), w.scale_offset);
    }

    /* The loop is rolled, and shifts each row in, to keep the code and its registers small. */
    DEVICE void fetch_scales(const t4_packed &w, Site site, Scales &into) const
    {
        into = {};
        NO_UNROLL
        for (u32 n = site.first_row(); n < site.first_row() + T4_LANE_ROWS; n++) {
            u32 left = n < w.n ? smaller(w.k - smaller(w.k, site.column), T4_LANE_COLUMNS) : 0;
            u64 index = (u64)n * w.k + site.column;
            u32 block = index >> w.group_shift;
            u32 in_first = smaller(((block + 1) << w.group_shift) - (u32)index, T4_LANE_COLUMNS);
            UNROLL
            for (int i = 2; i < 2 * T4_LANE_ROWS; i++)
                into.absmax[i / 2 - 1][i % 2] = into.absmax[i / 2][i % 2];
            into.absmax[T4_LANE_ROWS - 1][0] = absmax_of(left > 0, w, block);
            into.absmax[T4_LANE_ROWS - 1][1] = absmax_of(left > in_first, w, block + 1);
            into.in_first = into.in_first >> 8 | in_first << 24;
        }
    }

    template <class Step>
    DEVICE Vec8 row_f32(const Step &step, int half, int row, float factor) const
    {
        float first = mul_flushing(step.absmax[row][0], factor),
              second = mul_flushing(step.absmax[row][1], factor);
        u32 in_first = step.in_first >> 8 * row & 0xff;
        Vec8 weights;
        UNROLL
        for (u32 i = 0; i < T4_VEC8; i++)
            weights.at[i] = mul_flushing(look_up(step.codes[half][row], i),
                                         T4_VEC8 * half + i < in_first ? first : second);
        return weights;
    }
};
