/* The SIMT path's main loop: exact f32 weights, x in its own type, and f32 fused multiply-adds. */
#pragma once

#include "cuda/matmul/pipeline.cuh"
#include "cuda/matmul/weights.cuh"

template <class Format, class Shape>
struct Simt {
    static constexpr bool NORMALISED = false, ONE_EXPONENT = false, HAS_BIAS = true,
                          MARKS_NANS = Format::BITS == 8, WHOLE_QUADS = false, MAY_BE_EMPTY = true,
                          CLEARS = false, CROWDED = false, HANDS_OVER = false;
    static constexpr int BLOCK_M = Shape::BLOCK_M, ROUND = 1;
    /* One row is bound by memory, and loads ahead. More are bound by arithmetic and registers. */
    static constexpr bool AHEAD = BLOCK_M == 1;
    static_assert(BLOCK_M <= 4 && Shape::ROUND == ROUND, "each lane of a quad deposits one row");

    const t4_matmul_params &p;
    const Work &work;
    const Format &format;
    WeightTile<Format, false> tile;
    struct Set {
        Step<Format> weights;
        RawVec8 x[2];
    } sets[2] = {};
    float sums[BLOCK_M][T4_LANE_ROWS] = {};

    DEVICE Simt(const t4_matmul_params &params, const Work &its_work, const Format &its_format)
        : p(params), work(its_work), format(its_format), tile(p.w, work.first_tile, work.lane / 4)
    {
    }

    DEVICE u64 x_address(u32 m, u32 step, int half, u32 size) const
    {
        u32 column = T4_STEP_COLUMNS * step + T4_LANE_COLUMNS * (work.lane % 4) + T4_VEC8 * half;
        return p.x + (u64)smaller(work.first_row + m, p.m - 1) * (size * p.w.columns) +
               size * column;
    }

    DEVICE void fetch(int set, u32 step)
    {
        tile.fetch(format, p.w, step, 0, work.lane, sets[set].weights);
        bool is_f32 = p.x_dtype == T4_KERNEL_F32;
        UNROLL
        for (int half = 0; half < 2; half++) {
            u64 address = x_address(0, step, half, is_f32 ? 4 : 2);
            sets[set].x[half].first = load_pinned<4>(address);
            load_pinned_if(is_f32, address + 16, sets[set].x[half].second);
        }
    }

    template <u32 Size>
    DEVICE void load_x(u32 step, int half, u32 dtype, Vec8 (&x)[BLOCK_M]) const
    {
        RawVec8 raw[BLOCK_M] = {};
        UNROLL
        for (int m = 0; m < BLOCK_M; m++) {
            raw[m].first = load_pinned<4>(x_address(m, step, half, Size));
            if (Size == 4)
                raw[m].second = load_pinned<4>(x_address(m, step, half, Size) + 16);
        }
        UNROLL
        for (int m = 0; m < BLOCK_M; m++)
            x[m] = raw[m].widen(dtype);
    }

    DEVICE u32 arrive(int set) const
    {
        return zero_after(sets[set].weights.codes[0][0], p);
    }

    DEVICE void multiply_vec8(const Set &set, u32 step, int half)
    {
        Vec8 x[BLOCK_M];
        if (AHEAD)
            x[0] = set.x[half].widen(p.x_dtype);
        else if (p.x_dtype == T4_KERNEL_F32)
            load_x<4>(step, half, T4_KERNEL_F32, x);
        else
            load_x<2>(step, half, narrow_dtype(p.x_dtype), x);
        UNROLL
        for (int row = 0; row < T4_LANE_ROWS; row++) {
            Vec8 weights = tile.row_f32(format, set.weights, half, row);
            UNROLL
            for (int i = 0; i < T4_VEC8 * BLOCK_M; i++)
                sums[i % BLOCK_M][row] =
                    fused(weights.at[i / BLOCK_M], x[i % BLOCK_M].at[i / BLOCK_M],
                          sums[i % BLOCK_M][row]);
        }
    }

    DEVICE void multiply(int set, u32 step)
    {
        if (!AHEAD)
            tile.fetch(format, p.w, step, 0, work.lane, sets[set].weights);
        multiply_vec8(sets[set], step, 0);
        multiply_vec8(sets[set], step, 1);
    }

    template <class Meanwhile>
    DEVICE void accumulate(Meanwhile meanwhile)
    {
        if constexpr (AHEAD) {
            run_chain(*this, work, meanwhile);
        } else {
            meanwhile();
            NO_UNROLL
            for (u32 step = work.first_step; step < work.end_step; step++)
                multiply(0, step);
        }
        UNROLL
        for (int i = 0; i < BLOCK_M * T4_LANE_ROWS; i++) {
            float &sum = sums[i / T4_LANE_ROWS][i % T4_LANE_ROWS];
            sum = add(sum, as_float(shuffle_xor(as_bits(sum), 1)));
            sum = add(sum, as_float(shuffle_xor(as_bits(sum), 2)));
        }
    }

    DEVICE void deposit(const Work &work, int) const
    {
        u32 own = work.lane % 4;
        Words<4> outputs = {};
        UNROLL
        for (u32 i = 0; i < BLOCK_M * T4_LANE_ROWS; i++)
            outputs[i % 4] = own == i / 4 ? as_bits(sums[i / 4][i % 4]) : outputs[i % 4];
        if (own < BLOCK_M)
            store_shared(Shape::sums_address(work.k_slice, own, work.lane / 4), outputs);
    }
};
