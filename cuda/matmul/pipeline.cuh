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
    bool more = next < end;
    if (Loop::SHORT_OF_REGISTERS) {
        /* No branch: the last round loads itself again, which a long chain does not notice. */
        loop.fetch(1 - set, smaller(next, end - Loop::ROUND));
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

/* M is below 2^31, which only the host knows. */
DEVICE u32 zero_after(u32 loaded, const t4_matmul_params &p)
{
    return loaded & p.m >> 31;
}
