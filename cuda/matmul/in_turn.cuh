/* A warp that runs all of a split's chains, one after another, and adds them up as it goes. To the
 * rest of the kernel they are one chain, of p.chain_steps. Each is really p.turn_steps long. */
#pragma once

#include "cuda/matmul/mma.cuh"

template <class Format, class Shape>
struct InTurn : Mma<Format, Shape> {
    using Base = Mma<Format, Shape>;
    using Base::Base, Base::p, Base::sums, Base::FRAGMENTS;
    static_assert(Shape::K_SLICES == 1, "a warp has all the slices");

    Work work = {}; /* what the pipeline runs without a break */
    u32 chain_end = 0;
    float totals[2][FRAGMENTS][4] = {};

    DEVICE void add_chain()
    {
        UNROLL
        for (int i = 0; i < 8 * FRAGMENTS; i++) {
            float &total = totals[i / 4 % 2][i / 8][i % 4], &sum = sums[i / 4 % 2][i / 8][i % 4];
            total = add(total, sum);
            sum = 0;
        }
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
        if (cut > p.turn_steps)
            handover.template move<Stores, 2>(totals, 1, at, rows);
    }

    DEVICE void finish()
    {
        UNROLL
        for (int i = 0; i < 8 * FRAGMENTS; i++) {
            float &sum = sums[i / 4 % 2][i / 8][i % 4];
            sum = add(totals[i / 4 % 2][i / 8][i % 4], sum);
        }
    }
};
