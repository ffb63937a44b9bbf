/* From the warps' sums to y: add the slices through shared memory, add the splits through global
 * memory, scale, add the bias and round. A thread keeps to the same four outputs throughout. */
#pragma once

#include "cuda/matmul/bias.cuh"
#include "cuda/matmul/block.cuh"
#include "cuda/matmul/output.cuh"
#include "cuda/matmul/weights.cuh"

DEVICE void add_to(Words<4> &total, const Words<4> &part)
{
    UNROLL
    for (int i = 0; i < 4; i++)
        total[i] = as_bits(add(as_float(total[i]), as_float(part[i])));
}

/* Whether a loop's totals want an f32 for each output, in place of 2^e. */
template <class Loop, class = void>
constexpr bool HAS_FACTORS = false;
template <class Loop>
constexpr bool HAS_FACTORS<Loop, decltype(void(Loop::SCALES_TOTALS))> = Loop::SCALES_TOTALS;

template <class Shape, class Loop>
struct Epilogue {
    /* A thread's rows of a pass, and those of them that it has under way at once. */
    static constexpr u32 OWN_ROWS = Shape::SPLITS
                                        ? Shape::PASS / 4 / (Shape::SPLITS ? Shape::K_SLICES : 1)
                                        : 1,
                         TOGETHER = OWN_ROWS < 8 ? OWN_ROWS : 8;

    static constexpr u32 F16_ROWS = 4, ROW_BYTES = 16 * Shape::QUADS;

    const t4_matmul_params &p;
    Work work;
    Words<HAS_FACTORS<Loop> ? 4 : 1> exponents = {}; /* or those factors */
    Bias fetched = {};
    float bias[4] = {};

    DEVICE u32 quad() const
    {
        return work.thread % Shape::QUADS;
    }
    DEVICE bool has_whole_quads() const
    {
        return Loop::WHOLE_QUADS || p.w.n % 4 == 0;
    }
    DEVICE u32 first_output() const
    {
        return T4_TILE_ROWS * work.first_tile + 4 * quad();
    }
    /* How many of the block's rows this thread has outputs in. */
    DEVICE u32 rows() const
    {
        return first_output() < p.w.n ? Shape::rows(p, work) : 0;
    }
    DEVICE u64 partial_address(u32 split, u32 row) const
    {
        u32 item = work.output_tile * p.splits + split;
        return p.partials + ((item * Shape::BLOCK_M + row) * ROW_BYTES + 16 * quad());
    }

    DEVICE void fetch_constants()
    {
        u32 n = first_output();
        if constexpr (HAS_FACTORS<Loop>)
            load_if(n < p.w.n, Nvfp4::factors_address(p.w, n), exponents);
        else if (Loop::NORMALISED && !Loop::ONE_EXPONENT)
            load_if(n < p.w.n, p.w.exponents + n, exponents);
        if (Loop::HAS_BIAS)
            fetched.fetch(p.w.bias, p.bias_dtype, n, p.w.n);
    }

    /* FP8's NaN codes decode to a number, so the outputs that they reach get a NaN for a bias. */
    DEVICE void settle_bias()
    {
        Words<4> marks = {};
        if (Loop::MARKS_NANS)
            load_if(first_output() < p.w.n && p.nans, p.nans + 4 * (u64)first_output(), marks);
        UNROLL
        for (int i = 0; i < 4; i++)
            bias[i] = Loop::HAS_BIAS ? fetched.value(p.bias_dtype, i, as_float(marks[i]))
                                     : as_float(marks[i]);
    }

    DEVICE float scaled(const Words<4> &sums, int i) const
    {
        if constexpr (HAS_FACTORS<Loop>)
            return mul(as_float(sums[i]), as_float(exponents[i]));
        int exponent = Loop::ONE_EXPONENT ? p.w.exponent : signed_byte(exponents[0], i);
        return mul(as_float(sums[i]), power_of_two(exponent));
    }

    /* Of this thread's first output in a row. */
    DEVICE u64 index_in_y(u32 m) const
    {
        Words<1> row = {m};
        if (Shape::ROUTED)
            load_if(p.y_rows != 0, p.y_rows + 4 * (u64)m, row);
        return (u64)row[0] * p.w.n + first_output();
    }

    DEVICE void put(Output &output, u32 m, const Words<4> &sums) const
    {
        Words<1> x_exponent = {};
        load_if(p.x_exponents != 0, p.x_exponents + 4 * (u64)m, x_exponent);
        if constexpr (Shape::CONVERTS_X)
            if (p.x_dtype == T4_KERNEL_BF16)
                x_exponent[0] = Shape::x_exponent(m - work.first_row);
        float y[4];
        UNROLL
        for (int i = 0; i < 4; i++)
            y[i] = fused(scaled(sums, i), power_of_two((int)x_exponent[0]), bias[i]);
        output.put(index_in_y(m), y, p.w.n - first_output(), has_whole_quads());
    }

    DEVICE u32 first_own_row() const
    {
        return work.thread / Shape::QUADS;
    }
    static DEVICE u32 rows_apart()
    {
        return Shape::threads() / Shape::QUADS;
    }

    /* The usual end of a large tile. Few warps are there to hide a branch, so this has few. */
    DEVICE void put_f16_rows(Output &output, u32 pass_top, u32 first, u32 k_slices) const
    {
        Words<4> sums[F16_ROWS];
        UNROLL
        for (u32 i = 0; i < F16_ROWS; i++)
            sums[i] = load_shared<4>(Shape::sums_address(0, first + i, quad()));
        static_assert(Shape::K_SLICES <= 2, "there is at most one more");
        if (Shape::K_SLICES > 1 && k_slices > 1) {
            UNROLL
            for (u32 i = 0; i < F16_ROWS; i++)
                add_to(sums[i], load_shared<4>(Shape::sums_address(1, first + i, quad())));
        }
        u64 indices[TOGETHER];
        UNROLL
        for (u32 i = 0; i < TOGETHER; i++)
            indices[i] = i && !Shape::ROUTED ? indices[0] + i * p.w.n
                                             : index_in_y(work.first_row + pass_top + first + i);
        UNROLL
        for (u32 i = 0; i < F16_ROWS; i++) {
            float y[4];
            UNROLL
            for (int j = 0; j < 4; j++)
                y[j] = add(scaled(sums[i], j), bias[j]);
            output.put_f16(indices[i], y);
        }
    }

    /* Adds a pass's slices, and writes either y or this split's partial sums. */
    DEVICE void write_pass(Output &output, u32 pass_top, u32 k_slices, bool is_partial) const
    {
        u32 end = smaller(larger(rows(), pass_top) - pass_top, Shape::PASS), row = first_own_row();
        if constexpr (Shape::BLOCK_M > 16) {
            if (!is_partial && p.y.dtype == T4_KERNEL_F16 && has_whole_quads() && !p.x_exponents) {
                u32 whole = end / F16_ROWS;
                NO_UNROLL
                for (u32 run = row; run < whole; run += rows_apart())
                    put_f16_rows(output, pass_top, F16_ROWS * run, k_slices);
                row += F16_ROWS * whole;
            }
        }
        NO_UNROLL
        for (; row < end; row += rows_apart()) {
            Words<4> total = load_shared<4>(Shape::sums_address(0, row, quad()));
            if constexpr (Shape::SPLITS) {
                UNROLL
                for (u32 k_slice = 1; k_slice < Shape::K_SLICES; k_slice++)
                    if (k_slice < k_slices)
                        add_to(total, load_shared<4>(Shape::sums_address(k_slice, row, quad())));
            } else {
                UNROLL_BY_4
                for (u32 k_slice = 1; k_slice < k_slices; k_slice++)
                    add_to(total, load_shared<4>(Shape::sums_address(k_slice, row, quad())));
            }
            if (is_partial)
                store(partial_address(work.split, pass_top + row), total);
            else
                put(output, work.first_row + pass_top + row, total);
        }
    }

    /* Blocks never wait for one another: the last to arrive adds all splits. */
    DEVICE bool is_last_split() const
    {
        bool is_last = false;
        if (work.thread == 0) {
            fence_device();
            is_last = atomic_count(p.counters + 4 * work.output_tile, p.splits - 1) == p.splits - 1;
            fence_device();
        }
        return block_agrees(is_last);
    }

    /* Leaves a pass's sums of all splits as its first slice.
     * Adding +0 changes nothing that the bias would not. */
    DEVICE void add_splits(u32 pass_top) const
    {
        constexpr u32 depth = TOGETHER == 1 ? 8 : 2;
        u32 end = smaller(larger(rows(), pass_top) - pass_top, Shape::PASS);
        NO_UNROLL
        for (u32 row = TOGETHER * first_own_row(); row < end; row += TOGETHER * rows_apart()) {
            Words<4> totals[TOGETHER] = {};
            NO_UNROLL
            for (u32 first = 0; first < p.splits; first += depth) {
                Words<4> parts[depth * TOGETHER] = {};
                u64 address = settled(partial_address(first, pass_top + row));
                UNROLL
                for (u32 i = 0; i < depth * TOGETHER; i++)
                    load_coherent_if(first + i / TOGETHER < p.splits && row + i % TOGETHER < end,
                                     address +
                                         (i / TOGETHER * Shape::BLOCK_M + i % TOGETHER) * ROW_BYTES,
                                     parts[i]);
                UNROLL
                for (u32 i = 0; i < depth * TOGETHER; i++)
                    add_to(totals[i % TOGETHER], parts[i]);
            }
            UNROLL
            for (u32 i = 0; i < TOGETHER; i++)
                store_shared(Shape::sums_address(0, row + i, quad()), totals[i]);
        }
    }

    /* One loop takes the block's own passes, and then those of all splits, to keep the code small.
     */
    DEVICE void run(const Loop &engine)
    {
        constexpr bool two_passes = Shape::BLOCK_M > Shape::PASS;
        static_assert(Shape::BLOCK_M <= 2 * Shape::PASS, "there are at most two passes");
        Output output{p.y};
        bool is_partial = Shape::SPLITS && p.splits > 1, is_own = true;
        engine.deposit(work, 0);
        sync_block();
        settle_bias();
        NO_UNROLL
        for (u32 pass_top = 0;;) {
            write_pass(output, pass_top, is_own ? Shape::k_slices() : 1, is_partial);
            sync_block();
            pass_top =
                two_passes && !pass_top && Shape::rows(p, work) > Shape::PASS ? Shape::PASS : 0;
            if (!pass_top) {
                if (!is_partial || !is_last_split())
                    break;
                is_partial = is_own = false;
            }
            if (two_passes && is_own)
                engine.deposit(work, two_passes);
            else
                add_splits(pass_top);
            sync_block();
        }
        output.finish(p.known_flags);
    }
};
