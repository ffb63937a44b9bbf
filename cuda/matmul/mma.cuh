/* The MMA path's main loop. Weights are m16n8k8's 16-row operand, so a small batch wastes little.
 * They go from global memory straight to registers, and are decoded there. */
#pragma once

#include "cuda/matmul/activations.cuh"
#include "cuda/matmul/pipeline.cuh"
#include "cuda/matmul/weights.cuh"

/* Orders of one slice are for the tallest tile, which has no registers for a step's own sums. */
template <class Format, class Shape>
constexpr bool SCALES_SUMS = Format::SCALES_SUMS && !Shape::ONE_SLICE;

/* Nor has it any for run_shared_chain, unless the decoder is a plain one. */
template <class Format, class Shape>
constexpr bool IS_CROWDED = Shape::BLOCK_M > 64 && !Format::PRESCALED;

/* A warp's sums of 32 outputs for each of the block's rows. */
template <class Shape, bool PutsOff = true>
struct MmaSums {
    static constexpr int FRAGMENTS = Shape::BLOCK_M / 8, PUT_OFF = PutsOff ? Shape::PUT_OFF / 8 : 0;
    static constexpr bool HANDS_OVER = true;
    /* [a lane's outputs 0-1 or 2-3][fragment of x][m16n8k8's c] */
    float sums[2][FRAGMENTS][4] = {};
    /* What run_shared_chain puts off: a step's second vec8, by its last fragments. */
    Words<4> late_a[4], late_b[PUT_OFF ? PUT_OFF : 1];

    /* `a` is [output][instruction]. */
    template <int Count>
    DEVICE void multiply_fragments(const Words<4> (&a)[4], const Words<4> *b, int first)
    {
        UNROLL
        for (int pair = 0; pair < 4; pair++) {
            UNROLL
            for (int i = 0; i < 2 * Count; i++)
                mma_m16n8k8(sums[i / Count][first + i % Count], a[i / Count * 2][pair],
                            a[i / Count * 2 + 1][pair], b[i % Count][pair]);
        }
    }

    template <int Fragments, class X>
    DEVICE void multiply_vec8(const Words<4> (&a)[4], const X &x, int set, int slot, int half)
    {
        Words<4> b[Fragments];
        UNROLL
        for (int i = 0; i < Fragments; i++)
            b[i] = x.fragment(set, slot, half, i);
        if (!PUT_OFF || half == 0)
            return multiply_fragments<Fragments>(a, b, 0);
        multiply_fragments<Fragments - PUT_OFF>(a, b, 0);
        UNROLL
        for (int i = 0; i < 4; i++)
            late_a[i] = a[i];
        UNROLL
        for (int i = 0; i < PUT_OFF; i++)
            late_b[i] = b[Fragments - PUT_OFF + i];
    }

    template <int Fragments>
    DEVICE void catch_up()
    {
        if constexpr (PUT_OFF > 0)
            multiply_fragments<PUT_OFF>(late_a, late_b, Fragments - PUT_OFF);
    }

    /* Products of zeros leave a sum as it is, but for a -0, which no mma returns. */
    DEVICE void clear_put_off()
    {
        UNROLL
        for (int i = 0; i < 4; i++)
            late_a[i] = {};
        UNROLL
        for (int i = 0; i < PUT_OFF; i++)
            late_b[i] = {};
    }

    template <int Fragments>
    DEVICE void before_step(u32)
    {
    }

    /* A step's own sums are held for two fragments at a time: four chains hide mma's latency. */
    template <int Fragments, class Format, class X>
    DEVICE void multiply_and_scale(const WeightTile<Format, true> &tile, const Format &format,
                                   const Step<Format> &step, const X &x, int set, int slot)
    {
        constexpr int together = Fragments < 2 ? 1 : 2;
        Words<4> a[2][T4_LANE_ROWS];
        float scales[T4_LANE_ROWS];
        UNROLL
        for (int row = 0; row < T4_LANE_ROWS; row++)
            scales[row] = format.sum_scale(step, row, tile.factor(step, row));
        UNROLL
        for (int first = 0; first < Fragments; first += together) {
            /* Never taken. Without it ptxas keeps all the sums for last, and runs out of registers.
             */
            if (Fragments == 8 && first == 4 && tile.nothing)
                return;
            float own[2 * together][4] = {};
            UNROLL
            for (int half = 0; half < 2; half++) {
                UNROLL
                for (int row = 0; first == 0 && row < T4_LANE_ROWS; row++)
                    a[half][row] = format.template unscaled<(Fragments <= 2)>(step, half, row);
                Words<4> b[together];
                UNROLL
                for (int i = 0; i < together; i++)
                    b[i] = x.fragment(set, slot, half, first + i);
                UNROLL
                for (int pair = 0; pair < 4; pair++) {
                    UNROLL
                    for (int i = 0; i < 2 * together; i++)
                        mma_m16n8k8(own[i], a[half][i % 2 * 2][pair], a[half][i % 2 * 2 + 1][pair],
                                    b[i / 2][pair]);
                }
            }
            UNROLL
            for (int i = 0; i < 8 * together; i++) {
                float &sum = sums[i / 4 % 2][first + i / 8][i % 4];
                sum = fused(own[i / 4][i % 4], scales[i / 2 % 4], sum);
            }
        }
    }

    template <int Round, int Fragments = FRAGMENTS, class Format, class X>
    DEVICE void multiply_steps(const WeightTile<Format, true> &tile, const Format &format,
                               const Step<Format> (&steps)[Round], const X &x, int set)
    {
        if constexpr (SCALES_SUMS<Format, Shape>) {
            UNROLL
            for (int slot = 0; slot < Round; slot++)
                multiply_and_scale<Fragments>(tile, format, steps[slot], x, set, slot);
        } else {
            UNROLL
            for (int vec8 = 0; vec8 < 2 * Round; vec8++) {
                Words<4> a[T4_LANE_ROWS];
                UNROLL
                for (int row = 0; row < T4_LANE_ROWS; row++)
                    a[row] = tile.row_f16(format, steps[vec8 / 2], vec8 % 2, row);
                multiply_vec8<Fragments>(a, x, set, vec8 / 2, vec8 % 2);
            }
        }
    }

    template <int Fragments, class Loop, class Meanwhile>
    DEVICE void run_rows(Loop &loop, Meanwhile meanwhile)
    {
        if constexpr (Shape::PUT_OFF > 0 && !Loop::CROWDED) {
            run_shared_chain<Fragments>(loop, loop.work, meanwhile);
        } else if constexpr (Fragments < FRAGMENTS) {
            Shortened<Loop, Fragments> shortened{loop};
            run_chain(shortened, loop.work, meanwhile);
        } else {
            run_chain(loop, loop.work, meanwhile);
        }
    }

    template <class Loop, class Meanwhile>
    DEVICE void run_planes(Loop &loop, Meanwhile meanwhile)
    {
        NO_UNROLL
        for (u32 planes_left = loop.p.planes;; loop.x.next_plane()) {
            if constexpr (Shape::SHORT_M == Shape::BLOCK_M)
                run_rows<FRAGMENTS>(loop, meanwhile);
            else if (loop.p.tile_rows == Shape::SHORT_M)
                run_rows<Shape::SHORT_M / 8>(loop, meanwhile);
            else
                run_rows<FRAGMENTS>(loop, meanwhile);
            loop.x.finish();
            if (--planes_left == 0)
                return;
            UNROLL
            for (int i = 0; i < 8 * FRAGMENTS; i++) {
                float &sum = sums[i / (4 * FRAGMENTS)][i / 4 % FRAGMENTS][i % 4];
                sum = mul(sum, 1.0f / (1 << T4_PLANE_BITS));
            }
        }
    }

    template <bool Stores, class Handover>
    DEVICE void hand_over(const Handover &handover, const Work &work, u32)
    {
        handover.template move<Stores, 1>(sums, 0, work, Shape::rows(handover.p, work));
    }

    DEVICE void finish()
    {
    }

    /* c0 and c1 are one output for rows 2 t and 2 t + 1 of x; c2 and c3 are the next output.
     * `arrange` turns a lane's four outputs into those of its quad. */
    template <class Arrange>
    DEVICE void deposit_quads(const Work &work, int pass, u32 quad, Arrange arrange) const
    {
        constexpr int count = Shape::PASS / 8;
        UNROLL
        for (int i = 0; i < 2 * count; i++) {
            int fragment = pass * count + i / 2, odd = i % 2;
            const float(&low)[4] = sums[0][fragment], (&high)[4] = sums[1][fragment];
            u32 row = 8 * (i / 2) + 2 * (work.lane % 4) + odd;
            store_shared<4>(Shape::sums_address(work.k_slice, row, quad),
                            arrange(Words<4>{as_bits(low[odd]), as_bits(low[2 + odd]),
                                             as_bits(high[odd]), as_bits(high[2 + odd])}));
        }
    }
};

template <class Format, class Shape>
struct Mma : MmaSums<Shape, !SCALES_SUMS<Format, Shape> && !IS_CROWDED<Format, Shape>> {
    static constexpr bool NORMALISED = true, HAS_BIAS = true, MARKS_NANS = Format::BITS == 8,
                          WHOLE_QUADS = false, ONE_EXPONENT = Format::PRESCALED, ROLLED = false,
                          CROWDED = IS_CROWDED<Format, Shape>, MAY_BE_EMPTY = !Shape::K_SLICES;
    static constexpr bool CLEARS = Shape::BLOCK_M <= 16; /* these have 128 registers a thread */
    static constexpr bool SCALES_TOTALS = Format::SCALES_TOTALS;
    static constexpr int ROUND = ROUND_STEPS<Shape, Format>;

    const t4_matmul_params &p;
    const Work &work;
    const Format &format;
    WeightTile<Format, true> tile;
    Activations<Shape, ROUND, Shape::K_SLICES != 0> x;
    Step<Format> steps[2][ROUND];

    DEVICE Mma(const t4_matmul_params &params, const Work &its_work, const Format &its_format)
        : p(params), work(its_work), format(its_format),
          tile(p.w, work.first_tile + work.warp_n, work.lane / 4), x(p, work)
    {
    }

    DEVICE void fetch_weights(int set, u32 step)
    {
        tile.fetch_round(format, p.w, step, work.lane, steps[set]);
    }

    DEVICE void fetch(int set, u32 step)
    {
        if (Shape::K_SLICES > 1)
            step = smaller(step, p.w.steps - ROUND);
        fetch_weights(set, step);
        x.fetch(set, step);
    }

    DEVICE void clear(int set)
    {
        UNROLL
        for (int slot = 0; slot < ROUND; slot++)
            steps[set][slot] = {};
        x.clear(set);
    }

    DEVICE u32 arrive(int set)
    {
        return x.arrive(set);
    }

    template <int Fragments = Shape::BLOCK_M / 8>
    DEVICE void multiply(int set, u32 step)
    {
        x.share();
        if (Shape::K_SLICES > 1 && step >= work.end_step)
            return;
        this->template multiply_steps<ROUND, Fragments>(tile, format, steps[set], x, set);
    }

    template <int Fragments>
    DEVICE void multiply_step(int set, int stage, u32)
    {
        this->template multiply_steps<1, Fragments>(tile, format, steps[set], x, stage);
    }

    template <class Meanwhile>
    DEVICE void accumulate(Meanwhile meanwhile)
    {
        this->run_planes(*this, meanwhile);
    }

    DEVICE void deposit(const Work &work, int pass) const
    {
        this->deposit_quads(work, pass, 8 * work.warp_n + work.lane / 4,
                            [](Words<4> outputs) { return outputs; });
    }
};
