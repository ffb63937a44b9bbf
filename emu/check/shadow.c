/* Takes each access to its cells, and keeps the record of which bytes are written.
 *
 * Most reads of shared memory are followed by a barrier before anything writes near them. So a read
 * of a part that nothing has written since the last barrier is only listed. It reaches its cells if
 * a write to that part comes first, and otherwise the barrier drops it. */
#include "emu/check/shadow.h"

#include <stdlib.h>

#include "base/util.h"
#include "emu/check/cells.h"
#include "emu/check/footprint.h"
#include "emu/check/tickets.h"
#include "emu/check/undefined.h"
#include "emu/check/vector_clock.h"

enum {
    LATE_READS_PER_WARP = 128
};

typedef struct emu_late_read {
    uint64_t stamp;
    uint32_t warp, lanes, size;
    uint32_t offset[EMU_LANES];
} emu_late_read;

static int bits_for(uint64_t count)
{
    return count > 1 ? 64 - __builtin_clzll(count - 1) : 0;
}

bool t4_stamp_format(emu_launch *launch)
{
    emu_stamp_format *format = &launch->stamp;
    format->thread_shift = EMU_CLASS_BITS + bits_for(launch->program->site_count);
    format->thread_bits = EMU_BLOCK_LEVEL + bits_for(launch->block_count);
    format->clock_shift = format->thread_shift + format->thread_bits;
    if (format->clock_shift > 60)
        return false;
    format->last_clock = t4_min(UINT64_MAX >> format->clock_shift, UINT32_MAX);
    return true;
}

void t4_shadow_clear(emu_shadow *shadow)
{
    if (!shadow)
        return;
    shadow->since = shadow->late_count = 0;
    shadow->read_parts = shadow->written_parts = 0;
    for (uint64_t i = 0; i < shadow->page_count; i++) {
        emu_page *p = &shadow->pages[i];
        if (p->cells)
            memset(p->cells, 0, t4_cells_bytes(shadow, p->granule_shift, p->slots));
    }
}

void t4_shadow_free(emu_shadow *shadow)
{
    if (!shadow)
        return;
    free(shadow->late_reads);
    for (uint64_t i = 0; i < shadow->page_count; i++)
        free(shadow->pages[i].cells);
    free(shadow);
}

static emu_shadow *shadow_of(emu_warp *warp, emu_shadow **place, uint64_t size)
{
    emu_shadow *shadow = __atomic_load_n(place, __ATOMIC_ACQUIRE);
    if (shadow)
        return shadow;
    uint64_t page_count = t4_ceil_div(size, EMU_PAGE_BYTES);
    emu_shadow *made = t4_cells_allocate(warp, sizeof *made + page_count * sizeof(emu_page));
    made->size = size;
    made->page_count = page_count;
    if (__atomic_compare_exchange_n(place, &shadow, made, false, __ATOMIC_ACQ_REL,
                                    __ATOMIC_ACQUIRE))
        return made;
    free(made);
    return shadow;
}

static void track_written(emu_access *access, uint8_t *written, uint64_t offset, unsigned lane)
{
    uint8_t *bits = written + offset / 8;
    uint32_t wanted = ((1u << access->size) - 1) << offset % 8;
    uint32_t missing = wanted & ~(bits[0] | (access->size > 8 ? bits[1] << 8 : 0));
    if (!missing)
        return;
    if (access->kind & EMU_READS) {
        access->unwritten_lanes |= 1u << lane;
        access->unwritten[lane] = missing >> offset % 8;
    }
    if (access->kind & EMU_WRITES) {
        bits[0] |= wanted;
        if (access->size > 8)
            bits[1] = UINT8_MAX;
    }
}

/* A stamp has no room for a stack. So an access in a function from another file, as a header's are
 * with -G, is put down to the call that left the kernel's file. */
static uint32_t site_of(const emu_warp *warp, const ptx_instr *in)
{
    const ptx_location *home = warp->launch->program->kernel->home;
    for (const emu_frame *frame = warp->frame; home && frame->caller; frame = frame->caller) {
        if (frame->routine->home && frame->routine->home->file == home->file)
            break;
        in = emu_instr_at(warp, frame->call);
    }
    return in->site;
}

static uint64_t stamp_of(const emu_access *access)
{
    const emu_warp *warp = access->warp;
    const emu_stamp_format *format = &warp->launch->stamp;
    uint64_t thread = warp->block->number << EMU_BLOCK_LEVEL | warp->index << EMU_WARP_LEVEL;
    return (uint64_t)warp->block->order.clock << format->clock_shift |
           thread << format->thread_shift | (uint64_t)site_of(warp, access->in) << EMU_CLASS_BITS |
           (access->kind & EMU_WRITES ? EMU_CLASS_WRITE : 0) |
           (access->kind & EMU_STRONG ? EMU_CLASS_STRONG : 0) |
           (access->in->is.operation == PTX_CAS ? EMU_CLASS_SWAP : 0) |
           (access->in->is.block_scope ? EMU_CLASS_BLOCK_SCOPE : 0);
}

/* Takes from *lanes those that share a page with the first. */
static emu_page *next_page(const emu_visit *v, uint32_t *lanes, uint32_t *within)
{
    uint64_t number = (v->start + v->offset[__builtin_ctz(*lanes)]) / EMU_PAGE_BYTES;
    uint32_t first = number * EMU_PAGE_BYTES - v->start, found = 0;
    for (int lane = 0; lane < EMU_LANES; lane++)
        found |= t4_lane_bits[lane] & -(uint32_t)(v->offset[lane] - first < EMU_PAGE_BYTES);
    *within = found & *lanes;
    *lanes &= ~found;
    return &v->shadow->pages[number];
}

static void visit_shared(const emu_visit *v, uint32_t lanes)
{
    for (uint32_t within; lanes;) {
        emu_page *page = next_page(v, &lanes, &within);
        t4_cells_visit(v, page, within);
    }
}

/* A page's lock also covers its written bits. */
static void visit_global(const emu_visit *v, emu_access *access, uint8_t *written)
{
    for (uint32_t lanes = access->lanes, within; lanes;) {
        emu_page *page = next_page(v, &lanes, &within);
        uint64_t parts = 0;
        EMU_EACH_LANE (lane, within)
            parts |= UINT64_C(1) << (v->start + v->offset[lane]) % EMU_PAGE_BYTES / EMU_PART_BYTES;
        if (!written && !(v->stamp & EMU_CLASS_MASK) && !(parts & ~page->settled))
            continue;
        emu_hold(v->warp->worker, EMU_INNER_LOCK, &page->lock);
        if (v->stamp) {
            t4_cells_visit(v, page, within);
            t4_cells_settle(v, page, parts);
        }
        EMU_EACH_LANE (lane, written ? within : 0)
            track_written(access, written, v->start + v->offset[lane], lane);
        emu_let_go(v->warp->worker, EMU_INNER_LOCK);
    }
}

static void catch_up(emu_block *block)
{
    emu_shadow *shadow = block->shadow;
    for (uint32_t i = 0; i < shadow->late_count; i++) {
        const emu_late_read *read = &shadow->late_reads[i];
        emu_visit v = {.warp = &block->warps[read->warp],
                       .shadow = shadow,
                       .stamp = read->stamp,
                       .offset = read->offset,
                       .size = read->size};
        visit_shared(&v, read->lanes);
    }
    shadow->late_count = 0;
    shadow->read_parts = 0;
}

static void put_off(const emu_visit *v, uint64_t parts)
{
    emu_shadow *shadow = v->shadow;
    uint32_t capacity = v->warp->launch->warps * LATE_READS_PER_WARP;
    if (!shadow->late_reads)
        shadow->late_reads = t4_cells_allocate(v->warp, capacity * sizeof(emu_late_read));
    if (shadow->late_count == capacity)
        catch_up(v->warp->block);
    emu_late_read *read = &shadow->late_reads[shadow->late_count++];
    read->stamp = v->stamp;
    read->warp = v->warp->index;
    read->lanes = v->access->lanes;
    read->size = v->size;
    emu_set_row(read->offset, v->offset, EMU_ALL_LANES);
    shadow->read_parts |= parts;
}

static EMU_VECTORISED uint64_t parts_touched(const emu_visit *v)
{
    uint32_t least = UINT32_MAX, most = 0;
    for (int lane = 0; lane < EMU_LANES; lane++) {
        least = v->offset[lane] < least ? v->offset[lane] : least;
        most = v->offset[lane] > most ? v->offset[lane] : most;
    }
    int shift = t4_max(bits_for(v->shadow->size) - 6, 4);
    return (UINT64_C(2) << (most >> shift)) - (UINT64_C(1) << (least >> shift));
}

static void check_shared_races(const emu_visit *v)
{
    emu_shadow *shadow = v->shadow;
    emu_block *block = v->warp->block;
    if (shadow->since != block->order.common.synced) {
        shadow->since = block->order.common.synced;
        shadow->late_count = 0;
        shadow->read_parts = shadow->written_parts = 0;
    }
    uint64_t parts = parts_touched(v);
    if (v->stamp & EMU_CLASS_WRITE) {
        if (parts & shadow->read_parts)
            catch_up(block);
        shadow->written_parts |= parts;
    } else if (!(parts & shadow->written_parts)) {
        put_off(v, parts);
        return;
    }
    visit_shared(v, v->access->lanes);
}

static bool all_written(const emu_access *access, const uint8_t *written)
{
    uint32_t common = UINT32_MAX;
#pragma GCC unroll 8
    for (int lane = 0; lane < EMU_LANES; lane++) {
        uint16_t bits;
        memcpy(&bits, written + access->offset[lane] / 8, sizeof bits);
        common &= bits >> access->offset[lane] % 8;
    }
    return !(~common & ((1u << access->size) - 1));
}

static inline void check(emu_access *access, bool for_races, bool for_unwritten)
{
    emu_warp *warp = access->warp;
    emu_allocation *allocation = access->allocation;
    bool races = for_races && !warp->block->order.exhausted;
    emu_visit v = {.warp = warp,
                   .access = access,
                   .stamp = races ? stamp_of(access) : 0,
                   .offset = access->offset,
                   .size = access->size};
    if (allocation) {
        /* Mapped host memory may start anywhere, and granules must follow the address. */
        uint64_t lead = allocation->address % 16;
        uint8_t *written = for_unwritten ? allocation->written : NULL;
        v.start = access->bytes - allocation->bytes + lead;
        v.shadow = shadow_of(warp, &allocation->shadow, lead + allocation->size);
        if (races || written)
            visit_global(&v, access, written);
        if (for_races && warp->launch->footprint)
            t4_footprint_mark(access);
        return;
    }
    if (races) {
        v.shadow = shadow_of(warp, &warp->block->shadow, warp->launch->shared_bytes);
        check_shared_races(&v);
    }
    if (for_unwritten && !all_written(access, warp->block->shared_written))
        EMU_EACH_LANE (lane, access->lanes)
            track_written(access, warp->block->shared_written, access->offset[lane], lane);
    if (warp->undefined.any && access->kind & EMU_WRITES)
        t4_undefined_store(access);
}

void t4_shadow_check(emu_access *access, bool for_races)
{
    const emu_launch *launch = access->warp->launch;
    if (access->allocation && !(access->kind & EMU_WRITES) && launch->checks_races &&
        emu_forgives_tickets(launch))
        t4_ticket_note_read(access);
    check(access, launch->checks_races && for_races, launch->checks_unwritten);
}

void t4_shadow_check_races(emu_access *access)
{
    check(access, true, false);
}
