/* Decode from an x that may be bf16, and short. While its first weights are on their way, a block
 * then turns its rows into the plane that stage.cu would make, in shared memory. Nor need x have
 * the packing's padding, so long as its rows are whole vec8s. */
#pragma once

#include "cuda/matmul/largest.cuh"
#include "cuda/matmul/mma.cuh"
#include "cuda/matmul/output.cuh"

/* Shared memory has the sums, each row's largest magnitude as `wrapped` gives it, and the rows. */
template <class Base>
struct Converting : Base {
    static_assert(Base::BLOCK_M == 8 && !Base::SPLITS,
                  "a lane has one row of x, and a block all of K");
    static constexpr bool CONVERTS_X = true;
#ifndef __NVCC__ /* Clang's PTX takes more registers. Shorter rounds make room, and change no bit. \
                  */
    static constexpr int ROUND = 1;
#endif

    static DEVICE u32 largest_address(u32 row)
    {
        return Base::sums_address(Base::k_slices(), 0, 0) + 4 * row;
    }

    /* A bf16 in a word's upper half, with 1 added to its exponent: Inf and NaN become the least. */
    static DEVICE u32 wrapped(u32 upper)
    {
        return 2 * upper + (1 << 24);
    }

    static DEVICE int x_exponent(u32 row)
    {
        return exponent_to_fit(larger(load_shared<1>(largest_address(row))[0] >> 24, 1) - 1);
    }
};

/* Eight bf16 times 2^-exponent, truncated to f16. Sets `lost` if that drops a bit.
 *
 * A value that lands among f16's normal numbers only changes its exponent's bias, which integers do
 * for two at a time. So does one that is 0. Any other sends all eight the long way. */
DEVICE Words<4> scaled_to_f16(const Words<4> &vec8, int exponent, bool &lost)
{
    constexpr u32 signs = 0x80008000, both = 0x10001;
    u32 change = (u32)(exponent + 127 - 15) << 7, strays = exponent < 15 - 127 ? ~0u : 0;
    Words<4> pairs;
    UNROLL
    for (int i = 0; i < 4; i++) {
        u32 magnitudes = vec8[i] & ~signs, rebiased = (magnitudes | signs) - change * both;
        u32 nonzero = prmt(magnitudes + ~signs, 0, 0xbb99);
        strays |= (~(rebiased - (1 << 7) * both) | (magnitudes + (1 << 7) * both)) & nonzero;
        pairs[i] = (vec8[i] & signs) | (rebiased & nonzero & 0xfff * both) << 3;
    }
    if (!(strays & signs))
        return pairs;
    Vec8 values = RawVec8{vec8, {}}.widen(T4_KERNEL_BF16);
    u16 halves[T4_VEC8];
    UNROLL
    for (int i = 0; i < T4_VEC8; i++) {
        halves[i] = f32_to_f16_toward_zero(mul(values.at[i], power_of_two(-exponent)));
        lost |= __builtin_fabsf(mul(f16_to_f32(halves[i]), power_of_two(exponent))) <
                __builtin_fabsf(values.at[i]);
    }
    return {pair_of(halves[0], halves[1]), pair_of(halves[2], halves[3]),
            pair_of(halves[4], halves[5]), pair_of(halves[6], halves[7])};
}

template <class Format, class Shape>
struct JoinedMma : Mma<Format, Shape> {
    using Base = Mma<Format, Shape>;
    using Base::p, Base::work, Base::x;
    u32 converted = 0; /* this lane's place in its row, once that is in shared memory */

    DEVICE JoinedMma(const t4_matmul_params &params, const Work &its_work, const Format &its_format)
        : Base(params, its_work, its_format)
    {
        u32 row = smaller(work.first_row + work.lane / 4, p.m - 1);
        x.rows[0] = settled(p.x + 2 * (row * p.x_columns + T4_LANE_COLUMNS * (work.lane % 4)));
    }

    DEVICE u32 last_row() const
    {
        return smaller(Shape::BLOCK_M, p.m - work.first_row) - 1;
    }

    DEVICE u32 row_address(u32 row) const
    {
        return Shape::largest_address(Shape::BLOCK_M) +
               row * (2 * p.w.columns + T4_JOINED_ROW_PADDING);
    }

    /* Threads take the rows in turn, as if there were 2^bits. The values wait in shared memory for
     * their row's exponent. */
    DEVICE void convert()
    {
        u32 bits = (last_row() > 0) + (last_row() > 1) + (last_row() > 3),
            row = work.thread & ((1 << bits) - 1), largest = 0;
        u32 count = row <= last_row() ? p.w.columns / T4_VEC8 : 0, apart = block_size() >> bits;
        u64 values = p.x + (u64)(work.first_row + row) * (2 * p.x_columns);
        if (work.thread < Shape::BLOCK_M)
            store_shared<1>(Shape::largest_address(work.thread), {0});
        sync_block();
        constexpr int batch = sizeof(typename Format::Scales) > 32 ? 4 : 6; /* as registers allow */
        NO_UNROLL
        for (u32 first = work.thread >> bits; first < count; first += batch * apart) {
            Words<4> vec8s[batch] = {};
            UNROLL
            for (int i = 0; i < batch; i++)
                load_pinned_if(first + i * apart < p.x_columns / T4_VEC8,
                               values + 16 * (first + i * apart), vec8s[i]);
            UNROLL
            for (int i = 0; i < batch; i++) {
                if (first + i * apart >= count)
                    break;
                store_shared(row_address(row) + 16 * (first + i * apart), vec8s[i]);
                UNROLL
                for (int j = 0; j < 4; j++)
                    largest = larger(largest, larger(Shape::wrapped(vec8s[i][j]),
                                                     Shape::wrapped(vec8s[i][j] << 16)));
            }
        }
        share_largest(largest, 1 << bits, Shape::largest_address(row));
        sync_block();
        int exponent = Shape::x_exponent(row);
        bool lost = false;
        NO_UNROLL
        for (u32 index = work.thread >> bits; index < count; index += apart) {
            u32 address = row_address(row) + 16 * index;
            store_shared(address, scaled_to_f16(load_shared<4>(address), exponent, lost));
        }
        raise_flags(p.y.flags, lost ? T4_FLAG_INPUT_UNDERFLOW : 0);
        sync_block();
        converted =
            row_address(smaller(work.lane / 4, last_row())) + 2 * T4_LANE_COLUMNS * (work.lane % 4);
    }

    DEVICE void fetch_converted(int set, u32 step)
    {
        UNROLL
        for (int i = 0; i < 2 * Base::ROUND; i++)
            x.vec8s[set][i][0] =
                load_shared<4>(converted + (step + i / 2) * X_STEP_BYTES + i % 2 * 16);
    }

    /* Zeros for what x lacks. */
    DEVICE void fetch_end(int set, u32 step)
    {
        x.clear(set);
        u32 first = T4_STEP_COLUMNS * step;
        UNROLL
        for (int i = 0; i < 2 * Base::ROUND; i++) {
            u32 column = first + i / 2 * T4_STEP_COLUMNS + i % 2 * T4_VEC8;
            load_pinned_if(column + T4_LANE_COLUMNS * (work.lane % 4) < p.x_columns,
                           x.rows[0] + 2 * column, x.vec8s[set][i][0]);
        }
    }

    DEVICE void fetch(int set, u32 step)
    {
        Base::fetch_weights(set, step);
        if (step < p.plain_steps)
            x.fetch(set, step);
        else if (converted)
            fetch_converted(set, step);
        else if (p.x_dtype == T4_KERNEL_F16)
            fetch_end(set, step);
        else
            x.clear(set);
    }

    DEVICE u32 arrive(int set) const
    {
        return zero_after(this->steps[set][0].codes[0][0], p);
    }

    template <class Meanwhile>
    DEVICE void accumulate(Meanwhile meanwhile)
    {
        this->run_planes(*this, [&]() INLINED {
            meanwhile();
            if (p.x_dtype == T4_KERNEL_F16)
                return;
            convert();
            fetch_converted(0, work.first_step < work.end_step ? work.first_step : 0);
        });
    }
};
