/* Order that passes from thread to thread through fences and strong accesses. */
#include "base/util.h"
#include "emu/check/order_parts.h"
#include "emu/check/tickets.h"

/* Whether these lanes have released the same in both scopes. */
static bool fences_alike(const emu_warp *warp, uint32_t lanes)
{
    const emu_warp_order *own = &warp->order;
    const emu_common_order *block = &warp->block->order.common;
    bool alike = own->common.released[EMU_IN_BLOCK] == own->common.released[EMU_IN_GRID] &&
                 block->released[EMU_IN_BLOCK] == block->released[EMU_IN_GRID];
    EMU_EACH_LANE (lane, lanes)
        alike &= own->fences[EMU_IN_BLOCK][lane].clock == own->fences[EMU_IN_GRID][lane].clock;
    return alike;
}

static void gather_fences(emu_warp *warp, uint32_t lanes, int scope, emu_vector_clock **pool)
{
    emu_fence *fences = warp->order.fences[scope];
    bool together = lanes == EMU_ALL_LANES;
    EMU_EACH_LANE (lane, lanes)
        together &= fences[lane].clock == fences[0].clock;
    if (together && fences[0].clock)
        t4_vector_clock_raise(warp->worker, pool, first_thread(warp), EMU_WARP_LEVEL,
                              fences[0].clock);
    const emu_vector_clock *previous = NULL;
    EMU_EACH_LANE (lane, lanes) {
        if (fences[lane].clock && !together)
            t4_vector_clock_raise(warp->worker, pool, first_thread(warp) | lane, 0,
                                  fences[lane].clock);
        if (fences[lane].known != previous)
            t4_vector_clock_join(warp->worker, pool, fences[lane].known);
        previous = fences[lane].known;
    }
}

void t4_order_pool_fences(emu_warp *warp, uint32_t lanes)
{
    emu_warp_order *order = &warp->order;
    emu_vector_clock **pools = order->common.released;
    bool alike = fences_alike(warp, lanes);
    gather_fences(warp, lanes, EMU_IN_GRID, &pools[EMU_IN_GRID]);
    if (alike) {
        t4_vector_clock_drop(warp->worker, &pools[EMU_IN_BLOCK]);
        t4_vector_clock_join(warp->worker, &pools[EMU_IN_BLOCK], pools[EMU_IN_GRID]);
    } else {
        gather_fences(warp, lanes, EMU_IN_BLOCK, &pools[EMU_IN_BLOCK]);
    }
    for (int scope = 0; scope < EMU_SCOPES; scope++) {
        EMU_EACH_LANE (lane, lanes) {
            t4_vector_clock_drop(warp->worker, &order->fences[scope][lane].known);
            order->fences[scope][lane].clock = 0;
        }
    }
}

void t4_order_gather_common(emu_warp *warp, emu_vector_clock **known)
{
    const emu_common_order *block = &warp->block->order.common, *own = &warp->order.common;
    t4_vector_clock_join(warp->worker, known, block->known);
    t4_vector_clock_join(warp->worker, known, own->known);
    if (block->synced)
        t4_vector_clock_raise(warp->worker, known, first_thread(warp), EMU_BLOCK_LEVEL,
                              block->synced);
    if (own->synced > block->synced)
        t4_vector_clock_raise(warp->worker, known, first_thread(warp), EMU_WARP_LEVEL, own->synced);
}

static int scope_of(const ptx_instr *in)
{
    return in->is.block_scope ? EMU_IN_BLOCK : EMU_IN_GRID;
}

static void acquire(emu_warp *warp, uint32_t lanes, int widest)
{
    emu_vector_clock *read = NULL;
    for (int scope = 0; scope <= widest; scope++) {
        t4_vector_clock_join(warp->worker, &read, warp->order.common.read[scope]);
        t4_vector_clock_join(warp->worker, &read, warp->block->order.common.read[scope]);
    }
    if (widest == EMU_IN_GRID)
        t4_ticket_acquired(warp, read);
    if (lanes == warp->live)
        t4_vector_clock_join(warp->worker, &warp->order.common.known, read);
    else
        EMU_EACH_LANE (lane, lanes)
            t4_vector_clock_join(warp->worker, &warp->order.lane_known[lane], read);
    t4_vector_clock_drop(warp->worker, &read);
}

static void release(emu_warp *warp, uint32_t lanes, int widest)
{
    emu_worker *worker = warp->worker;
    emu_warp_order *order = &warp->order;
    uint32_t now = tick(warp);
    uint32_t synced = t4_max(order->common.synced, warp->block->order.common.synced);
    emu_vector_clock *common = NULL;
    t4_order_gather_common(warp, &common);
    EMU_EACH_LANE (lane, lanes) {
        emu_vector_clock *known = NULL;
        t4_vector_clock_join(worker, &known, common);
        t4_vector_clock_join(worker, &known, order->lane_known[lane]);
        for (int other = 0; order->partial_at > synced && other < EMU_LANES; other++)
            if (order->met[lane][other] > synced)
                t4_vector_clock_raise(worker, &known, first_thread(warp) | other, 0,
                                      order->met[lane][other]);
        for (int scope = 0; scope <= widest; scope++) {
            emu_fence *fence = &order->fences[scope][lane];
            t4_vector_clock_drop(worker, &fence->known);
            t4_vector_clock_join(worker, &fence->known, known);
            fence->clock = now;
        }
        t4_vector_clock_drop(worker, &known);
    }
    t4_vector_clock_drop(worker, &common);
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

/* Folds the writer's clock into the rest. */
static emu_vector_clock *all_of(emu_worker *worker, emu_release *entry)
{
    if (entry->writer_clock)
        t4_vector_clock_raise(worker, &entry->known, entry->writer, EMU_THREAD_LEVEL,
                              entry->writer_clock);
    entry->writer_clock = 0;
    return entry->known;
}

static void pick_up(const emu_access *access, uint32_t lanes, int scope)
{
    emu_warp *warp = access->warp;
    uint64_t address = emu_address(access, __builtin_ctz(lanes));
    emu_release *entry = t4_releases_at(warp->worker, releases_in(warp, scope), address, false);
    /* ptxas narrows a 64-bit load to the word that is used. */
    if (!entry && address % 8 == 4 && warp->launch->program->machine)
        entry = t4_releases_at(warp->worker, releases_in(warp, scope), address - 4, false);
    if (!entry)
        return;
    emu_vector_clock *found = all_of(warp->worker, entry);
    note_clocks(warp);
    bool acquires = access->in->is.order == PTX_ACQUIRE || access->in->is.order == PTX_ACQ_REL;
    bool is_forgiven = t4_ticket_is_forgiven(access, __builtin_ctz(lanes));
    if (scope == EMU_IN_GRID && (acquires || is_forgiven))
        (acquires ? t4_ticket_acquired : t4_ticket_drawn)(warp, found);
    EMU_EACH_LANE (lane, acquires || is_forgiven ? lanes : 0)
        t4_vector_clock_join(warp->worker, &warp->order.lane_known[lane], found);
    t4_vector_clock_join(warp->worker, &warp->order.common.read[scope], found);
}

static emu_release to_release(emu_warp *warp, uint32_t lanes, int scope)
{
    emu_release given = {0};
    t4_vector_clock_join(warp->worker, &given.known, warp->order.common.released[scope]);
    t4_vector_clock_join(warp->worker, &given.known, warp->block->order.common.released[scope]);
    if (lanes & (lanes - 1)) {
        gather_fences(warp, lanes, scope, &given.known);
        return given;
    }
    const emu_fence *fence = &warp->order.fences[scope][__builtin_ctz(lanes)];
    t4_vector_clock_join(warp->worker, &given.known, fence->known);
    given.writer = first_thread(warp) | __builtin_ctz(lanes);
    given.writer_clock = fence->clock;
    return given;
}

/* An atomic adds to what was released at its address. A store replaces it. Both scopes get the same
 * nodes where they can, which keeps later joins short. */
static void leave_behind(const emu_access *access, uint32_t lanes, int widest)
{
    emu_warp *warp = access->warp;
    emu_worker *worker = warp->worker;
    uint64_t address = emu_address(access, __builtin_ctz(lanes));
    emu_release given = {0};
    for (int scope = widest; scope >= 0; scope--) {
        if (scope == widest || !fences_alike(warp, lanes)) {
            t4_vector_clock_drop(worker, &given.known);
            given = to_release(warp, lanes, scope);
        }
        emu_release *entry = t4_releases_at(worker, releases_in(warp, scope), address,
                                            given.known || given.writer_clock);
        if (entry && access->kind & EMU_READS && all_of(worker, entry)) {
            t4_vector_clock_join(worker, &entry->known, all_of(worker, &given));
        } else if (entry) {
            t4_vector_clock_drop(worker, &entry->known);
            t4_vector_clock_join(worker, &entry->known, given.known);
            entry->writer = given.writer;
            entry->writer_clock = given.writer_clock;
        }
    }
    t4_vector_clock_drop(worker, &given.known);
}

/* Takes from *lanes those with the first one's address. */
static uint32_t next_group(const emu_access *access, uint32_t *lanes)
{
    uint32_t first = access->offset[__builtin_ctz(*lanes)], group = 0;
    for (int lane = 0; lane < EMU_LANES; lane++)
        group |= t4_lane_bits[lane] & -(uint32_t)(access->offset[lane] == first);
    group &= *lanes;
    *lanes &= ~group;
    return group;
}

void t4_order_strong_access(const emu_access *access)
{
    const ptx_instr *in = access->in;
    int widest = access->space == PTX_SHARED ? EMU_IN_BLOCK : scope_of(in);
    /* `red` returns nothing, and so acquires nothing. */
    for (uint32_t lanes = in->operand->is_result ? access->lanes : 0; lanes;) {
        uint32_t group = next_group(access, &lanes);
        for (int scope = 0; scope <= widest; scope++)
            pick_up(access, group, scope);
    }
    if (!(access->kind & EMU_WRITES))
        return;
    if (in->is.order >= PTX_RELEASE) {
        note_clocks(access->warp);
        release(access->warp, access->lanes, widest);
    }
    for (uint32_t lanes = access->lanes; lanes;)
        leave_behind(access, next_group(access, &lanes), widest);
}
