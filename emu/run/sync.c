/* Instructions at which lanes wait for one another: warp-wide ones, and barriers. */
#include "emu/check/order.h"
#include "emu/check/undefined.h"
#include "emu/core/findings.h"
#include "emu/run/run.h"

static uint32_t lanes_waiting(const emu_warp *warp, emu_wait wait)
{
    uint32_t lanes = 0;
    for (uint32_t p = 0; p < warp->path_count; p++)
        lanes |= warp->paths[p].wait == wait ? warp->paths[p].lanes : 0;
    return lanes;
}

/* Takes lanes out of their paths and into `taken`. Returns how many paths that made. */
static uint32_t withdraw(emu_warp *warp, uint32_t lanes, emu_path taken[EMU_LANES])
{
    uint32_t count = 0;
    for (uint32_t p = warp->path_count; p--;) {
        emu_path *path = &warp->paths[p];
        if (!(path->lanes & lanes))
            continue;
        taken[count] = *path;
        taken[count++].lanes &= lanes;
        path->lanes &= ~lanes;
        if (!path->lanes)
            *path = warp->paths[--warp->path_count];
    }
    return count;
}

static void go_on(emu_warp *warp, emu_path path)
{
    t4_warp_place(warp, (emu_path){path.lanes, path.pc + 1, path.frame, EMU_READY});
}

static void run_and_go_on(emu_warp *warp, emu_path path)
{
    const ptx_instr *in = emu_instr_at(warp, path.pc);
    emu_enter(warp, path.frame);
    in->run(warp, in, path.lanes);
    go_on(warp, path);
}

static void check_own_masks(emu_warp *warp, const ptx_instr *in, const uint32_t *members,
                            uint32_t outside)
{
    EMU_EACH_LANE (lane, warp->launch->options->unchecked ? 0 : outside)
        if (t4_finding_is_new(warp, (emu_suspect){T4_EMU_WARP_MASK, .in = in}))
            t4_finding_at(warp, in, lane, T4_EMU_WARP_MASK,
                          "lane %u is outside its own mask 0x%08x", lane, members[lane]);
}

/* Returns all the lanes that these name. */
static uint32_t offer(emu_warp *warp, const ptx_instr *in, uint32_t lanes)
{
    const uint32_t *members = emu_row(warp, &in->operand[in->operand_count - 1]);
    uint32_t named = 0, inside = 0;
    for (int lane = 0; lane < EMU_LANES; lane++) {
        named |= members[lane] & -(uint32_t)((lanes & t4_lane_bits[lane]) != 0);
        inside |= members[lane] & t4_lane_bits[lane];
    }
    check_own_masks(warp, in, members, lanes & ~inside);
    emu_set_row(warp->members, members, lanes);

    const ptx_operand *value = in->operand;
    while (value->is_result)
        value++;
    if (value->type == PTX_PRED)
        warp->ayes = (warp->ayes & ~lanes) | (emu_predicate(warp, value) & lanes);
    else
        for (int row = 0; row < value->rows; row++)
            emu_set_row(warp->offered[row], emu_row(warp, value) + row * EMU_LANES, lanes);
    return named;
}

/* Lanes may meet at different instructions, as long as these are of one kind with one mask. */
static uint32_t complete_groups(const emu_warp *warp, const emu_path *path)
{
    const ptx_instr *in = emu_instr_at(warp, path->pc);
    uint32_t alike = 0, complete = 0;
    for (const emu_path *other = warp->paths; other < warp->paths + warp->path_count; other++) {
        const ptx_instr *theirs = emu_instr_at(warp, other->pc);
        if (other->wait == EMU_AT_MASKED && theirs->form == in->form &&
            theirs->is.mode == in->is.mode)
            alike |= other->lanes;
    }
    EMU_EACH_LANE (lane, path->lanes) {
        uint32_t group = warp->members[lane] & warp->live;
        bool agreed = !(group & ~alike);
        EMU_EACH_LANE (member, agreed && !(complete >> lane & 1) ? group : 0)
            agreed &= (warp->members[member] & warp->live) == group;
        complete |= agreed ? group | 1u << lane : 0;
    }
    return complete;
}

static void settle_masked(emu_warp *warp)
{
    uint32_t complete = 0;
    for (uint32_t p = 0; p < warp->path_count; p++)
        if (warp->paths[p].wait == EMU_AT_MASKED)
            complete |= complete_groups(warp, &warp->paths[p]);
    emu_path taken[EMU_LANES];
    for (uint32_t count = withdraw(warp, complete, taken); count--;)
        run_and_go_on(warp, taken[count]);
}

static void settle_aligned(emu_warp *warp)
{
    emu_path path = warp->paths[0];
    if (warp->path_count != 1 || path.wait != EMU_AT_ALIGNED)
        return;
    emu_enter(warp, path.frame);
    if (path.lanes != EMU_ALL_LANES)
        t4_fault(warp, emu_instr_at(warp, path.pc), __builtin_ctz(path.lanes), T4_EMU_WARP_MASK,
                 "all 32 lanes must take part, but only lanes 0x%08x are alive", path.lanes);
    warp->path_count = 0;
    if (warp->undefined.any)
        t4_undefined_follow(warp, emu_instr_at(warp, path.pc), path.lanes, path.lanes);
    run_and_go_on(warp, path);
}

/* The lanes that wait with this one: at any WARPSYNC or at the same barrier, for the same lanes. */
static uint32_t converged_with(const emu_warp *warp, const emu_path *path, unsigned lane,
                               uint32_t *expected)
{
    const ptx_instr *in = emu_instr_at(warp, path->pc);
    uint32_t arrived = 1u << lane;
    *expected = (emu_row(warp, in->operand)[lane] & warp->live) | arrived;
    for (const emu_path *other = warp->paths; other < warp->paths + warp->path_count; other++) {
        const ptx_instr *theirs = emu_instr_at(warp, other->pc);
        if (other->wait != EMU_AT_CONVERGENCE || theirs->form != in->form ||
            (!(in->flags & PTX_CONVERGED) && theirs->operand->at != in->operand->at))
            continue;
        const uint32_t *named = emu_row(warp, theirs->operand);
        EMU_EACH_LANE (member, other->lanes & *expected)
            arrived |= (uint32_t)((named[member] & warp->live) == *expected) << member;
    }
    return arrived;
}

static void release_converged(emu_warp *warp, const ptx_instr *in, uint32_t lanes)
{
    emu_path taken[EMU_LANES];
    in->run(warp, in, lanes);
    for (uint32_t count = withdraw(warp, lanes, taken); count--;)
        go_on(warp, taken[count]);
}

/* Releases one group that is complete; or failing that, if `anyway`, the innermost that need not
 * be. The lanes that it leaves behind no longer wait for it. */
static bool settle_convergence(emu_warp *warp, bool anyway)
{
    const ptx_instr *innermost = NULL;
    uint32_t its_lanes = 0, its_expected = 0;
    for (const emu_path *path = warp->paths; path < warp->paths + warp->path_count; path++) {
        const ptx_instr *in = emu_instr_at(warp, path->pc);
        uint32_t left = path->wait == EMU_AT_CONVERGENCE ? path->lanes : 0;
        for (uint32_t arrived, expected; left; left &= ~arrived) {
            arrived = converged_with(warp, path, __builtin_ctz(left), &expected);
            if (arrived == expected) {
                release_converged(warp, in, arrived);
                return true;
            }
            if (!anyway || in->flags & PTX_CONVERGED ||
                (innermost && __builtin_popcount(expected) >= __builtin_popcount(its_expected)))
                continue;
            innermost = in;
            its_lanes = arrived;
            its_expected = expected;
        }
    }
    if (!innermost)
        return false;
    EMU_EACH_LANE (lane, its_expected & ~its_lanes)
        emu_row(warp, innermost->operand)[lane] &= ~its_lanes;
    release_converged(warp, innermost, its_lanes);
    return true;
}

/* The lanes that broke out of this path's barrier, and wait for it at an outer one. */
static uint32_t broken_out(const emu_warp *warp, const emu_path *path, const uint32_t *named)
{
    uint32_t gone = 0;
    for (const emu_path *other = warp->paths; other < warp->paths + warp->path_count; other++) {
        if (other->wait != EMU_AT_CONVERGENCE)
            continue;
        const uint32_t *outer = emu_row(warp, emu_instr_at(warp, other->pc)->operand);
        EMU_EACH_LANE (lane, other->lanes)
            gone |= (uint32_t)(!named[lane] && outer[lane] & path->lanes) << lane;
    }
    return gone;
}

/* A callee saves a barrier and puts it back, and so misses a BREAK that others make meanwhile. */
static void forget_broken_out(emu_warp *warp)
{
    for (const emu_path *path = warp->paths; path < warp->paths + warp->path_count; path++) {
        const ptx_instr *in = emu_instr_at(warp, path->pc);
        if (path->wait != EMU_AT_CONVERGENCE || in->flags & PTX_CONVERGED)
            continue;
        uint32_t *named = emu_row(warp, in->operand), gone = broken_out(warp, path, named);
        EMU_EACH_LANE (lane, path->lanes)
            named[lane] &= ~gone;
    }
}

bool t4_sync_give_up(emu_warp *warp)
{
    forget_broken_out(warp);
    return settle_convergence(warp, true);
}

static void converge(emu_warp *warp, const ptx_instr *in, emu_path path)
{
    const uint32_t *named = emu_row(warp, in->operand);
    uint32_t differs = 0, inside = 0;
    for (int lane = 0; lane < EMU_LANES; lane++) {
        differs |= t4_lane_bits[lane] & -(uint32_t)((named[lane] & warp->live) != path.lanes);
        inside |= named[lane] & t4_lane_bits[lane];
    }
    if (!(differs & path.lanes)) {
        run_and_go_on(warp, path);
        return;
    }
    if (in->flags & PTX_CONVERGED)
        check_own_masks(warp, in, named, path.lanes & ~inside);
    path.wait = EMU_AT_CONVERGENCE;
    t4_warp_place(warp, path);
    while (settle_convergence(warp, false))
        continue;
}

static void leave_barrier(emu_warp *warp, const emu_barrier *barrier)
{
    emu_path taken[EMU_LANES];
    for (uint32_t count = withdraw(warp, EMU_ALL_LANES, taken); count--;) {
        const ptx_instr *in = emu_instr_at(warp, taken[count].pc);
        uint32_t result = in->is.operation == PTX_AND  ? barrier->votes == barrier->voters
                          : in->is.operation == PTX_OR ? barrier->votes != 0
                                                       : barrier->votes;
        emu_enter(warp, taken[count].frame);
        EMU_EACH_LANE (lane, in->operand->is_result ? taken[count].lanes : 0)
            emu_set(warp, in->operand, lane, result);
        go_on(warp, taken[count]);
    }
    warp->yielded = 0;
    warp->block->ready |= 1u << warp->index;
}

/* A barrier that lacks only warps that have exited is complete. */
static void try_barrier(emu_warp *any, uint32_t id)
{
    emu_block *block = any->block;
    emu_barrier *barrier = &block->barriers[id];
    uint32_t exited = any->launch->warps - __builtin_popcount(block->live);
    bool all_here = barrier->waiting == block->live;
    if (!(barrier->expected && barrier->arrived >= barrier->expected) &&
        !(all_here && barrier->arrived && barrier->arrived + exited >= barrier->expected))
        return;
    if (any->launch->checks_races)
        t4_order_pass_barrier(any, id);
    EMU_EACH_LANE (w, barrier->waiting)
        leave_barrier(&block->warps[w], barrier);
    *barrier = (emu_barrier){0};
}

/* The barrier that all of a warp's paths name, with its size in warps; -1 if they disagree. */
static int barrier_named(emu_warp *warp, uint32_t *expected)
{
    uint32_t agreed = 0;
    for (const emu_path *path = warp->paths; path < warp->paths + warp->path_count; path++) {
        const ptx_instr *in = emu_instr_at(warp, path->pc);
        const ptx_operand *operand = in->operand + in->operand->is_result;
        unsigned lane = __builtin_ctz(path->lanes);
        emu_enter(warp, path->frame);
        uint32_t id = emu_get(warp, operand, lane), threads = emu_get(warp, operand + 1, lane);
        if (id >= EMU_BARRIERS)
            t4_fault(warp, in, lane, T4_EMU_BAD_OPERAND, "barrier %u; a block has 0 to 15", id);
        if (threads % EMU_LANES || (in->is.arrive && !threads))
            t4_fault(warp, in, lane, T4_EMU_BAD_OPERAND,
                     "a barrier of %u threads; the count must be a multiple of 32", threads);
        if (path != warp->paths && id != agreed)
            return -1;
        if (path->pc != warp->paths->pc && in->flags & PTX_CONVERGED &&
            !warp->launch->options->unchecked)
            t4_fault_stuck(warp->worker, warp->block, T4_EMU_DEADLOCK,
                           "lanes of one warp diverge at a barrier that they must reach together");
        agreed = id;
        *expected = threads / EMU_LANES;
    }
    return (int)agreed;
}

/* Barriers count warps: one arrives when all its living lanes have. */
static void settle_barrier(emu_warp *warp)
{
    uint32_t expected = 0;
    if (!warp->live || lanes_waiting(warp, EMU_AT_BARRIER) != warp->live)
        return;
    int id = barrier_named(warp, &expected);
    if (id < 0)
        return;
    emu_barrier *barrier = &warp->block->barriers[id];
    barrier->expected = expected;
    barrier->arrived++;
    bool waits = false;
    for (emu_path *path = warp->paths; path < warp->paths + warp->path_count; path++) {
        const ptx_instr *in = emu_instr_at(warp, path->pc);
        path->wait = EMU_IN_BARRIER;
        waits |= !in->is.arrive;
        if (in->operand->is_result) {
            emu_enter(warp, path->frame);
            barrier->voters += __builtin_popcount(path->lanes);
            barrier->votes +=
                __builtin_popcount(path->lanes & emu_predicate(warp, &in->operand[3]));
        }
    }
    if (warp->launch->checks_races && expected)
        t4_order_reach_barrier(warp, id);
    if (waits)
        barrier->waiting |= 1u << warp->index;
    else
        leave_barrier(warp, barrier);
    try_barrier(warp, id);
}

void t4_sync_arrive(emu_warp *warp, emu_path path)
{
    const ptx_instr *in = emu_instr_at(warp, path.pc);
    if (in->flow == PTX_BARRIER) {
        path.wait = EMU_AT_BARRIER;
        t4_warp_place(warp, path);
        settle_barrier(warp);
    } else if (in->flow == PTX_ALIGNED) {
        path.wait = EMU_AT_ALIGNED;
        t4_warp_place(warp, path);
        settle_aligned(warp);
    } else if (in->flow == PTX_CONVERGE) {
        converge(warp, in, path);
    } else if (offer(warp, in, path.lanes) & warp->live & ~path.lanes) {
        path.wait = EMU_AT_MASKED;
        t4_warp_place(warp, path);
        settle_masked(warp);
    } else {
        run_and_go_on(warp, path);
    }
}

void t4_sync_exit(emu_warp *warp, uint32_t lanes)
{
    warp->live &= ~lanes;
    warp->worker->changed = true;
    if (warp->live) {
        while (settle_convergence(warp, false))
            continue;
        settle_masked(warp);
        settle_aligned(warp);
        settle_barrier(warp);
        return;
    }
    warp->block->live &= ~(1u << warp->index);
    warp->block->ready &= warp->block->live;
    for (uint32_t id = 0; id < EMU_BARRIERS; id++)
        if (warp->block->barriers[id].waiting)
            try_barrier(warp, id);
}
