/* The software pipeline of both paths: two sets of registers, one being loaded while the other is
 * multiplied. Chains are whole rounds, so no load needs a predicate and there is no tail.
 *
 * ptxas gives all loads that cross a branch one scoreboard, so to wait for one is to wait for all.
 * A round therefore waits first, then requests all of the next round, and only then does its
 * arithmetic. A branch or a barrier stops ptxas from sinking the requests below that. */
#pragma once

#include "cuda/matmul/block.cuh"

/* Steps in a round. Formats with larger steps take fewer, in about as many registers. */
template <class Shape, class Format>
constexpr int ROUND_STEPS = Format::LIGHT ? Shape::ROUND : 1;

/* A loop has fetch(set, step) and multiply(set, step). Its arrive(set) returns 0 once that set's
 * loads are done, in a way that the compiler cannot see through. One that CLEARS has clear(set),
 * which only shows ptxas that the set's old values are dead, and so frees their registers as they
 * are used. Only one that MAY_BE_EMPTY can be given no round at all. */
template <class Loop>
DEVICE bool run_round(Loop &loop, int set, u32 &step, u32 end)
{
    step += Loop::ROUND;
    u32 next = step + loop.arrive(set);
    bool more = (Loop::CROWDED ? step : next) < end;
    if (Loop::CROWDED) {
        /* No branch: the last round loads itself again, which a long chain does not notice. */
        loop.fetch(1 - set, smaller(step, end - Loop::ROUND));
    } else if (more) {
        loop.fetch(1 - set, step);
    } else if constexpr (Loop::CLEARS) {
        /* Something that cannot move keeps the clearing on this side of the branch. */
        sync_warp();
        loop.clear(1 - set);
    }
    loop.multiply(set, step - Loop::ROUND);
    return more;
}

/* `meanwhile` runs while the first loads are under way. */
template <class Loop, class Meanwhile>
DEVICE void run_chain(Loop &loop, const Work &work, Meanwhile meanwhile)
{
    u32 step = work.first_step;
    /* A chain beyond the last step is empty, and loads the first round only to avoid a branch. */
    loop.fetch(0, step < work.end_step ? step : 0);
    meanwhile();
    if (Loop::MAY_BE_EMPTY && step >= work.loop_end)
        return;
    NO_UNROLL
    while (run_round(loop, 0, step, work.loop_end) && run_round(loop, 1, step, work.loop_end)) {
    }
}

/* A loop that multiplies only its first fragments of x. */
template <class Loop, int Fragments>
struct Shortened {
    static constexpr bool CLEARS = false, MAY_BE_EMPTY = false, CROWDED = Loop::CROWDED;
    static constexpr int ROUND = Loop::ROUND;
    Loop &loop;

    DEVICE void fetch(int set, u32 step)
    {
        loop.fetch(set, step);
    }
    DEVICE u32 arrive(int set)
    {
        return loop.arrive(set);
    }
    DEVICE void multiply(int set, u32 step)
    {
        loop.template multiply<Fragments>(set, step);
    }
};

/* run_chain for large tiles, whose warps share x and so meet at a barrier once a step. After it
 * they all store, load and decode at once, which would leave the tensor cores idle. So each puts
 * off the step's last mma until then, and x runs a step ahead of the weights. Past the end, the
 * last step is loaded again.
 *
 * A loop has fetch_weights(set, step) and multiply_step(set, stage, step). If it is ROLLED, there
 * is half as much code, and take_next() copies the second set of weights to the first. */
template <int Fragments, class Loop, class Meanwhile>
DEVICE void run_shared_chain(Loop &loop, const Work &work, Meanwhile meanwhile)
{
    static_assert(Loop::ROUND == 1, "chains are pairs of rounds");
    constexpr bool rolled = Loop::ROLLED;
    u32 step = work.first_step, last = smaller(work.loop_end, loop.p.w.steps) - 1;
    auto first = loop.x;
    loop.fetch_weights(rolled, smaller(step, last));
    first.fetch(0, smaller(step, last));
    loop.x.fetch(0, smaller(step + 1, last));
    meanwhile();
    first.arrive(0);
    loop.clear_put_off();
    auto run_step = [&](int set, int stage) INLINED {
        sync_block();
        /* Only a short slice needs this branch, but it also holds the mma behind the barrier. */
        if (step < work.end_step) {
            u32 next = step + 1 + loop.x.arrive(1 - stage);
            if constexpr (rolled)
                loop.take_next();
            loop.fetch_weights(1 - set, smaller(next, last));
            loop.x.fetch(0, smaller(next + 1, last));
            loop.template catch_up<Fragments>();
            loop.template multiply_step<Fragments>(set, stage, step);
        }
        step++;
    };
    NO_UNROLL
    do {
        loop.template before_step<Fragments>(step);
        run_step(0, rolled ? step % 2 : 0);
        if (!rolled)
            run_step(1, 1);
    } while (step < work.loop_end);
    loop.template catch_up<Fragments>();
#ifndef __NVCC__ /* Or clang would merge two heights' last mma, and pick their sums on the stack.  \
                  */
    asm volatile("// %0 fragments" ::"n"(Fragments));
#endif
}

/* M is below 2^31, which only the host knows. */
DEVICE u32 zero_after(u32 loaded, const t4_matmul_params &p)
{
    return loaded & p.m >> 31;
}
