#include "emu/check/order.h"

#include "base/util.h"
#include "emu/run/access.h"

static uint64_t first_thread(const emu_warp *warp)
{
    return warp->block->number << EMU_BLOCK_LEVEL | warp->index << EMU_WARP_LEVEL;
}

bool t4_order_precedes(const emu_warp *warp, unsigned lane, uint64_t thread, uint32_t clock)
{
    const emu_warp_order *order = &warp->order;
    const emu_block_order *block = &warp->block->order;
    uint64_t apart = thread ^ (first_thread(warp) | lane);
    if (!apart || (apart >> EMU_BLOCK_LEVEL == 0 && clock < block->common.synced))
        return true;
    if (apart >> EMU_WARP_LEVEL == 0 &&
        (clock < order->common.synced ||
         (clock < order->partial_at && clock < order->met[lane][thread % EMU_LANES])))
        return true;
    int height = warp->launch->stamp.thread_bits;
    return block->has_clocks && (emu_knows(order->lane_known[lane], height, thread, clock) ||
                                 emu_knows(order->common.known, height, thread, clock) ||
                                 emu_knows(block->common.known, height, thread, clock));
}

static uint32_t tick(emu_warp *warp)
{
    emu_block_order *block = &warp->block->order;
    if (block->clock < warp->launch->stamp.last_clock)
        return ++block->clock;
    block->exhausted = true;
    warp->launch->races_thinned = true;
    return block->clock;
}

static void lock(emu_warp *warp)
{
    emu_hold(warp->worker, EMU_OUTER_LOCK, &warp->launch->sync_lock);
}

static void unlock(emu_warp *warp)
{
    emu_let_go(warp->worker, EMU_OUTER_LOCK);
}

static void note_clocks(emu_warp *warp)
{
    warp->order.has_clocks = warp->block->order.has_clocks = true;
}

static void move(emu_worker *worker, emu_knowledge **to, emu_knowledge **from)
{
    t4_know_also(worker, to, *from);
    t4_forget(worker, from);
}

/* Lanes that fenced and then meet others release through those others' writes too. */
static void pool_fences(emu_warp *warp, uint32_t lanes, int scope, emu_knowledge **pool)
{
    emu_fence *fences = warp->order.fences[scope];
    bool together = lanes == EMU_ALL_LANES;
    EMU_EACH_LANE (lane, lanes)
        together &= fences[lane].clock == fences[0].clock;
    if (together && fences[0].clock)
        t4_know(warp->worker, pool, first_thread(warp), EMU_WARP_LEVEL, fences[0].clock);
    const emu_knowledge *previous = NULL;
    EMU_EACH_LANE (lane, lanes) {
        if (fences[lane].clock && !together)
            t4_know(warp->worker, pool, first_thread(warp) | lane, 0, fences[lane].clock);
        if (fences[lane].known != previous)
            t4_know_also(warp->worker, pool, fences[lane].known);
        previous = fences[lane].known;
    }
    EMU_EACH_LANE (lane, lanes) {
        t4_forget(warp->worker, &fences[lane].known);
        fences[lane].clock = 0;
    }
}

/* Makes what each lane knows and has fenced common to the warp. */
static void pool_lanes(emu_warp *warp)
{
    emu_warp_order *order = &warp->order;
    for (int lane = 0; lane < EMU_LANES; lane++)
        move(warp->worker, &order->common.known, &order->lane_known[lane]);
    for (int scope = 0; scope < EMU_SCOPES; scope++)
        pool_fences(warp, EMU_ALL_LANES, scope, &order->common.released[scope]);
}

static void sync_some_lanes(emu_warp *warp, uint32_t lanes, uint32_t now)
{
    emu_warp_order *order = &warp->order;
    if (!order->met)
        order->met = t4_worker_take(warp->worker, EMU_LANES * sizeof *order->met);
    uint32_t joint[EMU_LANES] = {0};
    EMU_EACH_LANE (lane, lanes)
        for (int other = 0; other < EMU_LANES; other++)
            joint[other] = t4_max(joint[other], order->met[lane][other]);
    EMU_EACH_LANE (lane, lanes)
        joint[lane] = now;
    EMU_EACH_LANE (lane, lanes)
        memcpy(order->met[lane], joint, sizeof joint);
    order->partial_at = now;
    if (!order->has_clocks)
        return;
    lock(warp);
    emu_knowledge *known = NULL;
    EMU_EACH_LANE (lane, lanes)
        move(warp->worker, &known, &order->lane_known[lane]);
    EMU_EACH_LANE (lane, lanes)
        t4_know_also(warp->worker, &order->lane_known[lane], known);
    t4_forget(warp->worker, &known);
    for (int scope = 0; scope < EMU_SCOPES; scope++)
        pool_fences(warp, lanes, scope, &order->common.released[scope]);
    unlock(warp);
}

void t4_order_sync_lanes(emu_warp *warp, uint32_t lanes)
{
    uint32_t now = tick(warp);
    if (warp->live & ~lanes) {
        sync_some_lanes(warp, lanes, now);
        return;
    }
    warp->order.common.synced = now;
    if (warp->order.has_clocks) {
        lock(warp);
        pool_lanes(warp);
        unlock(warp);
    }
}

/* A shuffle does not order the lanes' own accesses. It does pass on what one of them has acquired,
 * which cooperative groups relies on when one lane takes a ticket for its warp. */
void t4_order_shuffle(emu_warp *warp)
{
    lock(warp);
    for (int lane = 0; lane < EMU_LANES; lane++)
        move(warp->worker, &warp->order.common.known, &warp->order.lane_known[lane]);
    unlock(warp);
}

/* What every lane of the warp knows. */
static void gather_common(emu_warp *warp, emu_knowledge **known)
{
    const emu_common_order *block = &warp->block->order.common, *own = &warp->order.common;
    t4_know_also(warp->worker, known, block->known);
    t4_know_also(warp->worker, known, own->known);
    if (block->synced)
        t4_know(warp->worker, known, first_thread(warp), EMU_BLOCK_LEVEL, block->synced);
    if (own->synced > block->synced)
        t4_know(warp->worker, known, first_thread(warp), EMU_WARP_LEVEL, own->synced);
}

void t4_order_reach_barrier(emu_warp *warp, uint32_t id)
{
    warp->order.common.synced = tick(warp);
    note_clocks(warp);
    lock(warp);
    pool_lanes(warp);
    move(warp->worker, &warp->order.common.known, &warp->order.handed);
    gather_common(warp, &warp->block->order.at_barrier[id]);
    for (int scope = 0; scope < EMU_SCOPES; scope++) {
        emu_common_order *block = &warp->block->order.common, *own = &warp->order.common;
        t4_know_also(warp->worker, &block->read[scope], own->read[scope]);
        t4_know_also(warp->worker, &block->released[scope], own->released[scope]);
    }
    unlock(warp);
}

/* An atomic followed by a barrier acquires. The model asks for a fence there, but NVIDIA's own
 * "last block adds the partial sums" has none. */
static void pool_warp(emu_warp *warp)
{
    emu_common_order *block = &warp->block->order.common, *own = &warp->order.common;
    pool_lanes(warp);
    move(warp->worker, &block->known, &warp->order.handed);
    move(warp->worker, &block->known, &own->known);
    for (int scope = 0; scope < EMU_SCOPES; scope++) {
        move(warp->worker, &block->read[scope], &own->read[scope]);
        move(warp->worker, &block->released[scope], &own->released[scope]);
    }
    warp->order.has_clocks = false;
}

void t4_order_pass_barrier(emu_warp *any, uint32_t id)
{
    emu_block *block = any->block;
    const emu_barrier *barrier = &block->barriers[id];
    bool whole = barrier->waiting == block->live && barrier->arrived >= any->launch->warps;
    whole |= !barrier->expected;
    if (whole)
        block->order.common.synced = tick(any);
    if (!block->order.has_clocks)
        return;
    lock(any);
    for (emu_warp *warp = block->warps; warp < block->warps + any->launch->warps; warp++) {
        if (whole && warp->order.has_clocks) {
            pool_warp(warp);
        } else if (!whole && barrier->waiting >> warp->index & 1) {
            t4_know_also(any->worker, &warp->order.common.known, block->order.at_barrier[id]);
            note_clocks(warp);
        }
    }
    t4_forget(any->worker, &block->order.at_barrier[id]);
    unlock(any);
}

static int scope_of(const ptx_instr *in)
{
    return in->is.block_scope ? EMU_IN_BLOCK : EMU_IN_GRID;
}

static void acquire(emu_warp *warp, uint32_t lanes, int widest)
{
    emu_knowledge *read = NULL;
    for (int scope = 0; scope <= widest; scope++) {
        t4_know_also(warp->worker, &read, warp->order.common.read[scope]);
        t4_know_also(warp->worker, &read, warp->block->order.common.read[scope]);
    }
    if (lanes == warp->live)
        t4_know_also(warp->worker, &warp->order.common.known, read);
    else
        EMU_EACH_LANE (lane, lanes)
            t4_know_also(warp->worker, &warp->order.lane_known[lane], read);
    t4_forget(warp->worker, &read);
}

static void release(emu_warp *warp, uint32_t lanes, int widest)
{
    emu_worker *worker = warp->worker;
    emu_warp_order *order = &warp->order;
    uint32_t now = tick(warp);
    uint32_t synced = t4_max(order->common.synced, warp->block->order.common.synced);
    emu_knowledge *common = NULL;
    gather_common(warp, &common);
    EMU_EACH_LANE (lane, lanes) {
        emu_knowledge *known = NULL;
        t4_know_also(worker, &known, common);
        t4_know_also(worker, &known, order->lane_known[lane]);
        for (int other = 0; order->partial_at > synced && other < EMU_LANES; other++)
            if (order->met[lane][other] > synced)
                t4_know(worker, &known, first_thread(warp) | other, 0, order->met[lane][other]);
        for (int scope = 0; scope <= widest; scope++) {
            emu_fence *fence = &order->fences[scope][lane];
            t4_forget(worker, &fence->known);
            t4_know_also(worker, &fence->known, known);
            fence->clock = now;
        }
        t4_forget(worker, &known);
    }
    t4_forget(worker, &common);
}

void t4_order_fence(emu_warp *warp, const ptx_instr *in, uint32_t lanes)
{
    note_clocks(warp);
    lock(warp);
    if (in->is.order != PTX_RELEASE)
        acquire(warp, lanes, scope_of(in));
    if (in->is.order != PTX_ACQUIRE)
        release(warp, lanes, scope_of(in));
    unlock(warp);
}

static emu_releases *releases_in(const emu_warp *warp, int scope)
{
    return scope == EMU_IN_BLOCK ? &warp->block->order.releases : &warp->launch->order.releases;
}

static void pick_up(const emu_access *access, unsigned lane, int scope)
{
    emu_warp *warp = access->warp;
    emu_knowledge *found = t4_releases_at(releases_in(warp, scope), emu_address(access, lane));
    if (!found)
        return;
    note_clocks(warp);
    int order = access->in->is.order;
    if (order == PTX_ACQUIRE || order == PTX_ACQ_REL)
        t4_know_also(warp->worker, &warp->order.lane_known[lane], found);
    t4_know_also(warp->worker, &warp->order.common.read[scope], found);
    if (access->kind & EMU_WRITES)
        t4_know_also(warp->worker, &warp->order.handed, found);
}

/* An atomic adds to what was released at its address. A store replaces it. */
static void leave_behind(const emu_access *access, unsigned lane, int scope)
{
    emu_warp *warp = access->warp;
    const emu_fence *fence = &warp->order.fences[scope][lane];
    emu_knowledge *given = NULL;
    t4_know_also(warp->worker, &given, fence->known);
    t4_know_also(warp->worker, &given, warp->order.common.released[scope]);
    t4_know_also(warp->worker, &given, warp->block->order.common.released[scope]);
    if (fence->clock)
        t4_know(warp->worker, &given, first_thread(warp) | lane, 0, fence->clock);
    emu_releases *table = releases_in(warp, scope);
    if (!given && !t4_releases_at(table, emu_address(access, lane)))
        return;
    emu_knowledge **entry = t4_releases_entry(warp->worker, table, emu_address(access, lane));
    if (!(access->kind & EMU_READS))
        t4_forget(warp->worker, entry);
    move(warp->worker, entry, &given);
}

void t4_order_strong_access(const emu_access *access)
{
    const ptx_instr *in = access->in;
    int widest = access->space == PTX_SHARED ? EMU_IN_BLOCK : scope_of(in);
    /* `red` returns nothing, and so acquires nothing. */
    if (in->operand->is_result)
        EMU_EACH_LANE (lane, access->lanes)
            for (int scope = 0; scope <= widest; scope++)
                pick_up(access, lane, scope);
    if (!(access->kind & EMU_WRITES))
        return;
    if (in->is.order >= PTX_RELEASE) {
        note_clocks(access->warp);
        release(access->warp, access->lanes, widest);
    }
    EMU_EACH_LANE (lane, access->lanes)
        for (int scope = 0; scope <= widest; scope++)
            leave_behind(access, lane, scope);
}

static void forget_common(emu_worker *worker, emu_common_order *common)
{
    t4_forget(worker, &common->known);
    for (int scope = 0; scope < EMU_SCOPES; scope++) {
        t4_forget(worker, &common->read[scope]);
        t4_forget(worker, &common->released[scope]);
    }
}

static void forget_warp(emu_worker *worker, emu_warp_order *order)
{
    forget_common(worker, &order->common);
    t4_forget(worker, &order->handed);
    for (int lane = 0; lane < EMU_LANES; lane++) {
        t4_forget(worker, &order->lane_known[lane]);
        for (int scope = 0; scope < EMU_SCOPES; scope++) {
            t4_forget(worker, &order->fences[scope][lane].known);
            order->fences[scope][lane].clock = 0;
        }
    }
}

void t4_order_retire(emu_worker *worker, emu_block *block)
{
    if (block->order.has_clocks) {
        lock(block->warps);
        forget_common(worker, &block->order.common);
        for (int id = 0; id < EMU_BARRIERS; id++)
            t4_forget(worker, &block->order.at_barrier[id]);
        t4_releases_clear(worker, &block->order.releases);
    }
    for (uint32_t w = 0; w < worker->launch->warps; w++) {
        emu_warp_order *order = &block->warps[w].order;
        if (order->has_clocks)
            forget_warp(worker, order);
        if (order->partial_at)
            memset(order->met, 0, EMU_LANES * sizeof *order->met);
        order->common.synced = order->partial_at = 0;
        order->has_clocks = false;
    }
    unlock(block->warps);
    block->order.common.synced = 0;
    block->order.has_clocks = block->order.exhausted = false;
}
