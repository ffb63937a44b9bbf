#include "emu/check/order.h"

#include "base/util.h"
#include "emu/check/order_parts.h"
#include "emu/check/tickets.h"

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
    return block->has_clocks &&
           (emu_vector_clock_covers(order->lane_known[lane], height, thread, clock) ||
            emu_vector_clock_covers(order->common.known, height, thread, clock) ||
            emu_vector_clock_covers(block->common.known, height, thread, clock));
}

bool t4_order_awaits_fence(const emu_warp *warp, uint64_t thread, uint32_t clock)
{
    int height = warp->launch->stamp.thread_bits;
    bool picked_up = false;
    for (int scope = 0; scope < EMU_SCOPES; scope++)
        picked_up |=
            emu_vector_clock_covers(warp->order.common.read[scope], height, thread, clock) ||
            emu_vector_clock_covers(warp->block->order.common.read[scope], height, thread, clock);
    return picked_up;
}

/* Makes what each lane knows and has fenced common to the warp. */
static void pool_lanes(emu_warp *warp)
{
    emu_warp_order *order = &warp->order;
    for (int lane = 0; lane < EMU_LANES; lane++)
        move(warp->worker, &order->common.known, &order->lane_known[lane]);
    t4_order_pool_fences(warp, EMU_ALL_LANES);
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
    emu_vector_clock *known = NULL;
    EMU_EACH_LANE (lane, lanes)
        move(warp->worker, &known, &order->lane_known[lane]);
    EMU_EACH_LANE (lane, lanes)
        t4_vector_clock_join(warp->worker, &order->lane_known[lane], known);
    t4_vector_clock_drop(warp->worker, &known);
    t4_order_pool_fences(warp, lanes);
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

void t4_order_reach_barrier(emu_warp *warp, uint32_t id)
{
    warp->order.common.synced = tick(warp);
    note_clocks(warp);
    lock(warp);
    pool_lanes(warp);
    t4_order_gather_common(warp, &warp->block->order.at_barrier[id]);
    for (int scope = 0; scope < EMU_SCOPES; scope++) {
        emu_common_order *block = &warp->block->order.common, *own = &warp->order.common;
        t4_vector_clock_join(warp->worker, &block->read[scope], own->read[scope]);
        t4_vector_clock_join(warp->worker, &block->released[scope], own->released[scope]);
    }
    unlock(warp);
}

static void pool_warp(emu_warp *warp)
{
    emu_common_order *block = &warp->block->order.common, *own = &warp->order.common;
    pool_lanes(warp);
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
            t4_vector_clock_join(any->worker, &warp->order.common.known,
                                 block->order.at_barrier[id]);
            note_clocks(warp);
        }
    }
    t4_vector_clock_drop(any->worker, &block->order.at_barrier[id]);
    unlock(any);
}

static void forget_common(emu_worker *worker, emu_common_order *common)
{
    t4_vector_clock_drop(worker, &common->known);
    for (int scope = 0; scope < EMU_SCOPES; scope++) {
        t4_vector_clock_drop(worker, &common->read[scope]);
        t4_vector_clock_drop(worker, &common->released[scope]);
    }
}

static void forget_warp(emu_worker *worker, emu_warp_order *order)
{
    forget_common(worker, &order->common);
    for (int lane = 0; lane < EMU_LANES; lane++) {
        t4_vector_clock_drop(worker, &order->lane_known[lane]);
        for (int scope = 0; scope < EMU_SCOPES; scope++) {
            t4_vector_clock_drop(worker, &order->fences[scope][lane].known);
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
            t4_vector_clock_drop(worker, &block->order.at_barrier[id]);
        t4_releases_clear(worker, &block->order.releases);
    }
    t4_ticket_forget(worker, &block->order.tickets);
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
