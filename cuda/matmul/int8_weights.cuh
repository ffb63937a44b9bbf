/* From the packing to the INT8 path's operands, a run at a time. Lane 4 g + t gives m8n8k16's B its
 * rows 4 g to 4 g + 3 in four instructions, and so gets back the eight outputs from 8 t on. */
#pragma once

#include "cuda/matmul/int8_params.h"
#include "cuda/ptx.cuh"

using namespace ptx;

constexpr int LANE_OUTPUTS = 8;

/* Lane 4 g + t gets the value of lane 4 row + t. */
DEVICE u32 shuffle_in_column(u32 value, int row)
{
    u32 d;
    asm volatile("shfl.sync.idx.b32 %0, %1, %2, 0x31f, -1;" : "=r"(d) : "r"(value), "r"(4 * row));
    return d;
}

struct Operands {
    Words<8> rows[T4_LANE_ROWS]; /* signed bytes: [a lane's row][instruction] */
    float scales[LANE_OUTPUTS];
};

/* Walks a tile's runs. One starts at any multiple of 16 columns, so lane t takes the t-th and the
 * (t + 4)-th 16 from whichever lane of the packing has them. Past a group's end, x is zero. */
template <int Bits>
struct RunWeights {
    static constexpr u32 STEP_BYTES = 8 * WARP * Bits, EACH_BYTE = 0x01010101;
    const t4_int8_params &p;
    u32 lane;
    u64 lane_codes;
    u32 lane_scales; /* the index of row 8 t + g's first */
    u32 group = 0, in_group = 0;
    Words<4> codes[4][Bits / 4];
    Words<1> zeros = {8 * EACH_BYTE};
    u32 scale;

    DEVICE RunWeights(const t4_int8_params &params, u32 tile, u32 its_lane)
        : p(params), lane(its_lane),
          lane_codes(settled(p.w.codes + (u64)(tile * p.w.steps) * STEP_BYTES + lane / 4 * 64)),
          lane_scales(tile * p.w.groups * T4_TILE_ROWS + lane % 4 * LANE_OUTPUTS + lane / 4)
    {
    }

    /* Beyond the last column, it loads that again. */
    DEVICE void fetch()
    {
        const t4_packed &w = p.w;
        u32 part = (group * p.runs.group_columns + in_group) / T4_LANE_COLUMNS + lane % 4;
        u32 offset = part / 4 * STEP_BYTES + part % 4 * 16, last = (w.steps - 1) * STEP_BYTES + 48;
        UNROLL
        for (int step = 0; step < 2; step++) {
            u64 address = settled(lane_codes + smaller(offset + step * STEP_BYTES, last));
            UNROLL
            for (int i = 0; i < Bits / 2; i++)
                codes[2 * step + i / (Bits / 4)][i % (Bits / 4)] =
                    load_once<4>(address + 16 * WARP * i);
        }
        u32 row = lane_scales + T4_TILE_ROWS * smaller(group, w.groups - 1);
        if (Bits == 4)
            load_pinned_if(w.bytes != 0, w.bytes + ((row & ~31u) | (lane & 28)), zeros);
        /* A whole word even of f16, so that one load serves both types. */
        scale = load_pinned<1>(w.scales + 4 * (u64)(row >> p.f16_scales))[0];
        in_group += T4_RUN_COLUMNS;
        group += in_group >= p.runs.group_columns;
        in_group = in_group >= p.runs.group_columns ? 0 : in_group;
    }

    /* 128 + code - zero borrows from no other byte. */
    DEVICE Operands decode() const
    {
        Operands b;
        constexpr u32 signs = 0x80 * EACH_BYTE;
        UNROLL
        for (int i = 0; i < 8 * T4_LANE_ROWS; i++) {
            int row = i / 8, vec8 = i % 8 / 2, half = i % 2;
            if constexpr (Bits == 4) {
                u32 mask = 0x0f * EACH_BYTE << 4 * half;
                u32 nibbles = lop3<LUT_AND_XOR>(codes[vec8][0][row], mask, p.flip & mask);
                u32 offset = prmt(signs - zeros[0], 0, 0x1111 * row);
                b.rows[row][i % 8] = ((nibbles >> 4 * half) + offset) ^ signs;
            } else {
                b.rows[row][i % 8] = codes[vec8][row / 2][2 * (row % 2) + half] ^ p.flip;
            }
        }
        float prescaled = f16_to_f32(scale >> 16 * (lane_scales % 2));
        u32 own = p.f16_scales ? as_bits(mul(prescaled, power_of_two(p.w.exponent))) : scale;
        UNROLL
        for (int i = 0; i < LANE_OUTPUTS; i++)
            b.scales[i] = as_float(shuffle_in_column(own, i));
        return b;
    }
};
