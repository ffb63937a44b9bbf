/* A warp that runs all of a split's chains, one after another, and adds them up as it goes. To the
 * rest of the kernel they are one chain, of p.chain_steps. Each is really p.turn_steps long. */
#pragma once

#include "cuda/matmul/mma.cuh"

template <class Shape>
struct Sliced : Shape {
    static constexpr bool ONE_SLICE = false;
};

template <class Format, class Shape>
struct InTurn : Mma<Format, Sliced<Shape>> {
    using Base = Mma<Format, Sliced<Shape>>;
    using Base::p, Base::sums, Base::FRAGMENTS;
    static_assert(Shape::K_SLICES == 1, "a warp has all the slices");

    Work work = {}; /* what the pipeline runs without a break */
    u32 chain_end = 0;
    float kept[FRAGMENTS][4];

    /* The sum of the finished chains. Registers are short, so half of it lies behind the stages. */
    using Totals = float[2][FRAGMENTS][4];
    static_assert(2 * X_STEP_BYTES * Shape::BLOCK_M + 16 * FRAGMENTS * WARP * Shape::WARPS_N <=
                      16 * Shape::QUADS * Shape::PASS,
                  "the epilogue's shared memory must hold them");

    DEVICE u32 stashed_at(int fragment) const
    {
        return shared_base() + 2 * X_STEP_BYTES * Shape::BLOCK_M +
               16 * (fragment * Shape::threads() + Base::work.thread);
    }

    DEVICE void get(Totals &totals) const
    {
        UNROLL
        for (int i = 0; i < FRAGMENTS; i++) {
            Words<4> stashed = load_shared<4>(stashed_at(i));
            UNROLL
            for (int j = 0; j < 4; j++) {
                totals[0][i][j] = kept[i][j];
                totals[1][i][j] = as_float(stashed[j]);
            }
        }
    }

    DEVICE void put(const Totals &totals)
    {
        UNROLL
        for (int i = 0; i < FRAGMENTS; i++) {
            Words<4> stashed;
            UNROLL
            for (int j = 0; j < 4; j++) {
                kept[i][j] = totals[0][i][j];
                stashed[j] = as_bits(totals[1][i][j]);
            }
            store_shared(stashed_at(i), stashed);
        }
    }

    DEVICE InTurn(const t4_matmul_params &params, const Work &its_work, const Format &its_format)
        : Base(params, its_work, its_format)
    {
        put(sums);
    }

    DEVICE void add_totals()
    {
        Totals totals;
        get(totals);
        UNROLL
        for (int i = 0; i < 8 * FRAGMENTS; i++) {
            float &sum = sums[i / 4 % 2][i / 8][i % 4];
            sum = add(totals[i / 4 % 2][i / 8][i % 4], sum);
        }
    }

    DEVICE void add_chain()
    {
        add_totals();
        put(sums);
        UNROLL
        for (int i = 0; i < 8 * FRAGMENTS; i++)
            sums[i / 4 % 2][i / 8][i % 4] = 0;
        chain_end += p.turn_steps;
    }

    template <int Fragments>
    DEVICE void before_step(u32 step)
    {
        if (step != chain_end)
            return;
        this->template catch_up<Fragments>();
        this->clear_put_off();
        add_chain();
    }

    /* One plane streams through all the chains. More start again for each, and are never handed
     * over. */
    template <class Meanwhile>
    DEVICE void accumulate(Meanwhile meanwhile)
    {
        work = Base::work;
        chain_end = work.split * p.chain_steps + p.turn_steps;
        NO_UNROLL
        while (chain_end < work.first_step)
            chain_end += p.turn_steps;
        NO_UNROLL
        for (u32 end = work.end_step;; work.first_step = work.end_step) {
            if (p.planes > 1)
                work.loop_end = work.end_step = smaller(chain_end, end);
            this->run_planes(*this, meanwhile);
            if (work.end_step == end)
                return;
            add_chain();
            this->x.first_plane();
        }
    }

    template <bool Stores, class Handover>
    DEVICE void hand_over(const Handover &handover, const Work &at, u32 cut)
    {
        u32 rows = Shape::rows(p, at);
        handover.template move<Stores, 2>(sums, 0, at, rows);
        if (cut <= p.turn_steps)
            return;
        Totals totals = {};
        if (Stores)
            get(totals);
        handover.template move<Stores, 2>(totals, 1, at, rows);
        if (!Stores)
            put(totals);
    }

    DEVICE void finish()
    {
        add_totals();
        sync_block();
    }
};
