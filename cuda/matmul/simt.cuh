/* The SIMT path's main loop: exact f32 weights, x in its own type, and f32 fused multiply-adds. */
#pragma once

#include "cuda/matmul/block.cuh"
#include "cuda/matmul/weights.cuh"

/* Eight activations as they were loaded; only f32 fills the second half. */
struct RawOctet {
    Words<4> first;
    Words<4> second;

    DEVICE void fetch(bool wanted, u64 row, u32 column, u32 dtype)
    {
        bool wide = dtype == T4_KERNEL_F32;
        u64 address = row + (u64)column * (wide ? 4 : 2);
        first = second = {};
        load_if(wanted, address, first);
        load_if(wanted && wide, address + 16, second);
    }

    DEVICE Octet widen(u32 dtype) const
    {
        Octet x;
        if (dtype == T4_KERNEL_F16) {
            UNROLL for (int i = 0; i < T4_OCTET; i++) x.at[i] =
                f16_to_f32(half_of(first[i / 2], i % 2));
        } else if (dtype == T4_KERNEL_BF16) {
            UNROLL for (int i = 0; i < T4_OCTET; i++) x.at[i] =
                as_float(i % 2 ? first[i / 2] & 0xffff0000 : first[i / 2] << 16);
        } else {
            UNROLL for (int i = 0; i < T4_OCTET; i++) x.at[i] =
                as_float(i < 4 ? first[i % 4] : second[i % 4]);
        }
        return x;
    }
};

template <class Format, class Shape>
struct Simt {
    static constexpr bool NORMALISED = false;
    static constexpr int ROWS = Shape::ROWS, DEPTH = round_steps<Shape, Step<Format>>();
    static_assert(ROWS <= 4 && Shape::TILES == 1, "each lane of a quad deposits one row");

    const t4_matmul_params &p;
    const Work &work;
    const Format &format;
    WeightTile<Format, false> tile;
    Step<Format> ring[DEPTH] = {};
    RawOctet x_ring[DEPTH][2][ROWS];
    float sums[ROWS][T4_LANE_ROWS] = {};

    DEVICE Simt(const t4_matmul_params &params, const Work &its_work, const Format &its_format)
        : p(params), work(its_work), format(its_format)
    {
        tile.open(p.w, work.first_tile, Shape::lane() / 4);
    }

    DEVICE void fetch(int slot, u32 step)
    {
        tile.fetch(step < work.end_step, format, p.w, step, Shape::lane(), ring[slot]);
        u32 row_bytes = p.w.columns * (p.x_dtype == T4_KERNEL_F32 ? 4 : 2);
        UNROLL for (u32 half = 0; half < 2; half++)
        {
            u32 column =
                T4_STEP_COLUMNS * step + T4_LANE_COLUMNS * (Shape::lane() % 4) + T4_OCTET * half;
            UNROLL for (u32 m = 0; m < ROWS; m++) x_ring[slot][half][m].fetch(
                column < work.end_column && work.first_row + m < p.m,
                p.x + (u64)(work.first_row + m) * row_bytes, column, p.x_dtype);
        }
    }

    DEVICE void multiply_octet(int slot, int half)
    {
        Octet x[ROWS];
        UNROLL for (int m = 0; m < ROWS; m++) x[m] = x_ring[slot][half][m].widen(p.x_dtype);
        UNROLL for (int row = 0; row < T4_LANE_ROWS; row++)
        {
            Octet weights = tile.row_f32(format, ring[slot], half, row);
            UNROLL for (int i = 0; i < T4_OCTET; i++) UNROLL for (int m = 0; m < ROWS; m++)
                sums[m][row] = fused(weights.at[i], x[m].at[i], sums[m][row]);
        }
    }

    DEVICE void add_steps()
    {
        u32 ways = Shape::ways(), step = work.first_step + Shape::way();
        UNROLL for (int slot = 0; slot < DEPTH; slot++) fetch(slot, step + slot * ways);
        for (;;) {
            UNROLL for (int slot = 0; slot < DEPTH; slot++)
            {
                if (step >= work.end_step)
                    return;
                multiply_octet(slot, 0);
                multiply_octet(slot, 1);
                fetch(slot, step + DEPTH * ways);
                step += ways;
            }
        }
    }

    DEVICE void accumulate()
    {
        add_steps();
        UNROLL for (int m = 0; m < ROWS; m++) UNROLL for (int row = 0; row < T4_LANE_ROWS; row++)
            UNROLL for (u32 partner = 1; partner <= 2; partner++) sums[m][row] =
                add(sums[m][row], as_float(shuffle_xor(as_bits(sums[m][row]), partner)));
    }

    DEVICE void deposit(int) const
    {
        UNROLL for (u32 m = 0; m < ROWS; m++) if (Shape::lane() % 4 == m) store_shared<4>(
            Shape::sums_address(Shape::way(), m, Shape::lane() / 4),
            {as_bits(sums[m][0]), as_bits(sums[m][1]), as_bits(sums[m][2]), as_bits(sums[m][3])});
    }
};
