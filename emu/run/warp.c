/* One warp, with sm_75's independent thread scheduling.
 *
 * Of its paths the one deepest in calls runs, and among those the lowest in rank, so lanes join
 * again at the first chance. A path that keeps looping while others could run gives way to them,
 * which lets a lane wait for a lock that its neighbour holds.
 *
 * Machine code says for itself where lanes join and give way. There a path runs until it waits or
 * yields, as ptxas expects when it keeps a value in a uniform register. */
#include "emu/check/dropped.h"
#include "emu/check/undefined.h"
#include "emu/core/report.h"
#include "emu/count/counters.h"
#include "emu/run/run.h"
#include "emu/run/tracing.h"
#include "emu/sass/sass.h"

enum {
    POLLS_IN_A_TURN = 4,
    TURNS_BEFORE_YIELD = 256,
    DIVERGED_BEFORE_YIELD = 1 << 18
};

void t4_warp_place(emu_warp *warp, emu_path path)
{
    if (!path.lanes)
        return;
    bool joins = path.wait != EMU_READY || !warp->launch->program->machine;
    for (emu_path *other = warp->paths; joins && other < warp->paths + warp->path_count; other++) {
        if (other->pc == path.pc && other->frame == path.frame && other->wait == path.wait) {
            other->lanes |= path.lanes;
            return;
        }
    }
    warp->paths[warp->path_count++] = path;
}

static void go_to(emu_warp *warp, emu_frame *frame, uint32_t lanes, uint32_t pc)
{
    t4_warp_place(warp, (emu_path){lanes, pc, frame, EMU_READY});
}

static bool runs_before(const emu_warp *warp, const emu_path *a, const emu_path *b)
{
    if (warp->launch->program->machine) {
        if (!(a->lanes & warp->running) != !(b->lanes & warp->running))
            return a->lanes & warp->running;
        if (warp->launch->options->schedule_seed)
            return t4_random_bits(&warp->worker->random) & 1;
    }
    if (a->frame->depth != b->frame->depth)
        return a->frame->depth > b->frame->depth;
    return emu_instr_at(warp, a->pc)->rank < emu_instr_at(warp, b->pc)->rank;
}

/* False when the warp's turn is over. */
static bool take_next(emu_warp *warp, emu_path *next)
{
    emu_path *best = NULL;
    bool any_ready = false;
    for (emu_path *path = warp->paths; path < warp->paths + warp->path_count; path++) {
        any_ready |= path->wait == EMU_READY;
        if (path->wait == EMU_READY && path->lanes & ~warp->yielded &&
            (!best || runs_before(warp, path, best)))
            best = path;
    }
    if (!best && warp->launch->program->machine && t4_sync_give_up(warp))
        return take_next(warp, next);
    if (!best) {
        warp->yielded = 0;
        warp->block->ready &= ~((uint32_t)!any_ready << warp->index);
        return false;
    }
    *next = *best;
    warp->running = next->lanes;
    *best = warp->paths[--warp->path_count];
    return true;
}

static uint32_t guarded(const emu_warp *warp, const ptx_instr *in, uint32_t lanes)
{
    return in->guard.type ? lanes & emu_predicate(warp, &in->guard) : lanes;
}

static bool needs_scheduler(const ptx_instr *in, uint32_t lanes)
{
    return in->flow && (in->flow != PTX_ALIGNED || lanes != EMU_ALL_LANES);
}

/* As run_straight, with the counters and the checks of registers looking on. */
static const ptx_instr *run_observed(emu_warp *warp, const ptx_instr *in, uint32_t active)
{
    for (;; in++) {
        uint32_t lanes = guarded(warp, in, active);
        if (warp->launch->tracing)
            t4_tracing_step(warp, in, active, lanes);
        if (warp->launch->counting)
            t4_count_instruction(warp, in, active, lanes);
        if (warp->launch->checks_hazards && !in->hidden)
            t4_sass_check_hazards(warp, in, active, lanes);
        if (warp->dropped.open)
            t4_dropped_follow(warp, in, active, lanes);
        if (warp->undefined.any)
            t4_undefined_follow(warp, in, active, lanes);
        if (needs_scheduler(in, lanes))
            return in;
        if (lanes)
            in->run(warp, in, lanes);
    }
}

/* Returns the first instruction that needs the scheduler. */
static const ptx_instr *run_straight(emu_warp *warp, const ptx_instr *in, uint32_t active)
{
    if (warp->is_observed)
        return run_observed(warp, in, active);
    for (; !(warp->undefined.any | warp->dropped.open); in++) {
        uint32_t lanes = guarded(warp, in, active);
        if (needs_scheduler(in, lanes))
            return in;
        if (lanes)
            in->run(warp, in, lanes);
    }
    return run_observed(warp, in, active);
}

static void cover(const emu_warp *warp, const ptx_instr *in, uint32_t direction)
{
    const t4_emu_options *options = warp->launch->options;
    if (!options->coverage_size || in->hidden)
        return;
    uint64_t pc = in - warp->launch->program->code;
    t4_random hash = {(pc << 40) + ((uint64_t)in->line << 16) + direction};
    uint8_t *counter = &options->coverage[t4_random_bits(&hash) % options->coverage_size];
    *counter += *counter != UINT8_MAX;
}

/* Lanes that poll mostly wait for another warp, and their neighbours should stay with them. So at
 * first only the warp's turn ends. The neighbours go ahead once one of them has won an atomic that
 * others lost, or after many turns. */
static void loop_back(emu_warp *warp, uint32_t lanes)
{
    uint32_t *giving_way = warp->launch->program->machine ? &warp->restless : &warp->yielded;
    warp->polls += warp->polled;
    warp->polled = false;
    if (warp->diverged_for >= DIVERGED_BEFORE_YIELD) {
        warp->diverged_for = 0;
        *giving_way |= lanes;
    }
    if (warp->polls < POLLS_IN_A_TURN)
        return;
    warp->polls = 0;
    warp->worker->spun = true;
    warp->contended |= ++warp->vain_turns >= TURNS_BEFORE_YIELD;
    if (warp->contended)
        *giving_way |= lanes;
    else
        warp->resting = true;
}

static void jump(emu_warp *warp, const ptx_instr *in, uint32_t lanes, uint32_t target)
{
    if (emu_instr_at(warp, target)->rank <= in->rank)
        loop_back(warp, lanes);
    go_to(warp, warp->frame, lanes, target);
}

static void branch_indexed(emu_warp *warp, const ptx_instr *in, uint32_t lanes)
{
    const uint32_t *indices = emu_row(warp, in->operand);
    for (uint32_t alike; lanes; lanes &= ~alike) {
        uint32_t lane = __builtin_ctz(lanes), index = indices[lane];
        alike = 0;
        EMU_EACH_LANE (other, lanes)
            alike |= (uint32_t)(indices[other] == index) << other;
        if (index >= in->target)
            t4_fault(warp, in, lane, T4_EMU_BAD_OPERAND, "branch index %u, in a list of %u targets",
                     index, in->target);
        cover(warp, in, 2 + index);
        jump(warp, in, alike, in->targets[index]);
    }
}

static void follow_flow(emu_warp *warp, emu_path path, const ptx_instr *in)
{
    uint32_t passing = path.lanes & ~guarded(warp, in, path.lanes);
    path.lanes &= ~passing;
    if (passing) {
        cover(warp, in, 0);
        jump(warp, in, passing, path.pc + 1);
    }
    if (!path.lanes)
        return;
    cover(warp, in, 1);
    if (in->flow == PTX_BRANCH) {
        jump(warp, in, path.lanes, in->target);
    } else if (in->flow == PTX_BRANCH_INDEXED) {
        branch_indexed(warp, in, path.lanes);
    } else if (in->flow == PTX_YIELD) {
        warp->yielded |= path.lanes & warp->restless;
        warp->restless &= ~path.lanes;
        go_to(warp, path.frame, path.lanes, path.pc + 1);
    } else if (in->flow == PTX_CALL) {
        t4_stack_call(warp, path);
    } else if (in->flow == PTX_RETURN && path.frame->caller) {
        t4_stack_return(warp, path);
    } else if (in->flow == PTX_RETURN || in->flow == PTX_EXIT) {
        t4_stack_unwind(warp, path);
        t4_sync_exit(warp, path.lanes);
    } else {
        t4_sync_arrive(warp, path);
    }
}

uint32_t t4_warp_run(emu_warp *warp, uint32_t quota)
{
    const ptx_instr *code = warp->launch->program->code;
    uint32_t used = 0;
    emu_path path;
    warp->resting = false;
    while (used < quota && !warp->resting && take_next(warp, &path)) {
        emu_enter(warp, path.frame);
        warp->ran |= path.lanes;
        const ptx_instr *in = run_straight(warp, code + path.pc, path.lanes);
        uint32_t length = in - code - path.pc + 1;
        used += length;
        warp->diverged_for = warp->path_count ? warp->diverged_for + length : 0;
        warp->vain_turns = warp->path_count ? warp->vain_turns : 0;
        path.pc = in - code;
        follow_flow(warp, path, in);
    }
    return used;
}
