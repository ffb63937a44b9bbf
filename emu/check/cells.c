#include "emu/check/cells.h"

#include <stdlib.h>

#include "base/util.h"
#include "emu/check/flags.h"
#include "emu/check/order.h"
#include "emu/check/tickets.h"
#include "emu/check/vector_clock.h"
#include "emu/core/findings.h"

enum {
    MAX_SLOTS = 4,
    /* A page may always take 8 times its size. Beyond that all pages share one allowance. */
    PAGE_ALLOWANCE = 8 * EMU_PAGE_BYTES,
    EXCESS_ALLOWANCE = 128 << 20,
};

static uint64_t thread_of(const emu_visit *v, uint64_t stamp)
{
    return stamp >> v->warp->launch->stamp.thread_shift &
           ((UINT64_C(1) << v->warp->launch->stamp.thread_bits) - 1);
}

static uint32_t clock_of(const emu_visit *v, uint64_t stamp)
{
    return stamp >> v->warp->launch->stamp.clock_shift;
}

static const ptx_instr *instr_of(const emu_visit *v, uint64_t stamp)
{
    const ptx_program *program = v->warp->launch->program;
    uint64_t site =
        (stamp & ((UINT64_C(1) << v->warp->launch->stamp.thread_shift) - 1)) >> EMU_CLASS_BITS;
    return &program->code[program->sites[site]];
}

static size_t cell_count(const emu_shadow *shadow, int granule_shift)
{
    return ((t4_min(shadow->size, EMU_PAGE_BYTES) - 1) >> granule_shift) + 1;
}

size_t t4_cells_bytes(const emu_shadow *shadow, int granule_shift, int slots)
{
    return cell_count(shadow, granule_shift) * slots * sizeof(uint64_t);
}

void *t4_cells_allocate(emu_warp *warp, size_t size)
{
    void *memory = calloc(size + !size, 1);
    if (!memory)
        t4_stop(warp->worker, T4_ERR_MEMORY, T4_EMU_NO_FAULT, "out of memory for the race check");
    return memory;
}

static int64_t excess(const emu_shadow *shadow, int granule_shift, int slots)
{
    return t4_max(0, (int64_t)t4_cells_bytes(shadow, granule_shift, slots) - PAGE_ALLOWANCE);
}

/* Gives a page finer granules or more slots; fewer slots than asked if memory is short. */
static void reshape(const emu_visit *v, emu_page *p, int granule_shift, int slots)
{
    emu_launch *launch = v->warp->launch;
    int64_t had = excess(v->shadow, p->granule_shift, p->slots);
    while (excess(v->shadow, granule_shift, slots) > had &&
           launch->shadow_excess > EXCESS_ALLOWANCE) {
        if (!launch->races_thinned)
            launch->races_thinned = true;
        slots--;
    }
    if (granule_shift == p->granule_shift && slots == p->slots)
        return;
    launch->shadow_excess += excess(v->shadow, granule_shift, slots) - had;
    uint64_t *cells = t4_cells_allocate(v->warp, t4_cells_bytes(v->shadow, granule_shift, slots));
    size_t count = p->cells ? cell_count(v->shadow, granule_shift) : 0;
    int kept = t4_min(slots, p->slots), finer = p->granule_shift - granule_shift;
    for (size_t i = 0; i < count; i++)
        for (int slot = 0; slot < kept; slot++)
            cells[i * slots + slot] = p->cells[(i >> finer) * p->slots + slot];
    free(p->cells);
    p->cells = cells;
    p->granule_shift = granule_shift;
    p->slots = slots;
}

static const char *class_name(const ptx_instr *in, uint64_t stamp)
{
    if (in->is.operation)
        return stamp & EMU_CLASS_BLOCK_SCOPE ? "block-scoped atomic" : "atomic";
    if (in->is.non_coherent)
        return "read-only load";
    if (in->is.is_volatile && !in->machine)
        return stamp & EMU_CLASS_WRITE ? "volatile write" : "volatile read";
    static const char *const names[] = {"read", "write", "volatile or atomic read",
                                        "volatile or atomic write"};
    return names[stamp & (EMU_CLASS_WRITE | EMU_CLASS_STRONG)];
}

/* No fence brings the read-only cache up to date. */
static bool is_stale(const emu_visit *v, uint64_t earlier)
{
    return earlier & EMU_CLASS_WRITE && v->access && v->access->in->is.non_coherent;
}

static bool is_stale_after_ticket(const emu_visit *v, unsigned lane, uint64_t earlier)
{
    return v->warp->block->order.tickets.latest && earlier & ~v->stamp & EMU_CLASS_WRITE &&
           !(v->stamp & EMU_CLASS_STRONG) && v->access && v->access->allocation &&
           t4_ticket_leaves_stale(v->access, lane, thread_of(v, earlier), clock_of(v, earlier));
}

static const char *remedy(const emu_visit *v, unsigned lane, uint64_t earlier)
{
    uint64_t thread = thread_of(v, earlier), apart = thread ^ thread_of(v, v->stamp);
    if (is_stale_after_ticket(v, lane, earlier))
        return "the block read this before it drew its ticket, and so needs a __threadfence() too, "
               "after the ticket";
    if (t4_order_awaits_fence(v->warp, thread, clock_of(v, earlier)))
        return "the earlier thread fenced, but this one needs a __threadfence() too, after it "
               "reads the flag or takes the lock";
    return apart >> EMU_BLOCK_LEVEL  ? "blocks hand over by a __threadfence() and then an atomic"
           : apart >> EMU_WARP_LEVEL ? "warps need a barrier such as __syncthreads()"
                                     : "even lanes of one warp need __syncwarp()";
}

static __attribute__((noinline)) void report(const emu_visit *v, unsigned lane, uint64_t earlier,
                                             uint64_t unless_polled)
{
    emu_suspect suspect = {T4_EMU_RACE, v->access->in, instr_of(v, earlier), unless_polled};
    if (!t4_finding_is_new(v->warp, suspect))
        return;
    const emu_launch *launch = v->warp->launch;
    uint64_t thread = thread_of(v, earlier);
    emu_text text = {0};
    t4_say_heading(&text, launch, T4_EMU_RACE);
    t4_say_address(&text, launch, emu_address(v->access, lane));
    t4_say(&text, "\n  %s by ", class_name(v->access->in, v->stamp));
    t4_say_culprit(&text, v->warp, v->access->in, lane);
    t4_say(&text, "\n  earlier %s by ", class_name(instr_of(v, earlier), earlier));
    t4_say_thread(&text, launch, thread >> EMU_BLOCK_LEVEL, thread % T4_BLOCK_THREADS);
    t4_say(&text, "\n    at ");
    t4_say_place(&text, launch->program, instr_of(v, earlier));
    if (is_stale(v, earlier))
        t4_say(&text, "\n  __ldg and const __restrict__ may miss what the same launch wrote");
    else
        t4_say(&text, "\n  nothing orders these two; %s", remedy(v, lane, earlier));
    t4_finding_add(v->warp, suspect, &text);
}

static void report_race(const emu_visit *v, unsigned lane, uint64_t earlier)
{
    report(v, lane, earlier, 0);
}

/* Of two accesses that nothing orders. */
static bool conflict(const emu_visit *v, uint64_t a, uint64_t b)
{
    if (!((a | b) & EMU_CLASS_WRITE))
        return false;
    if (a & b & EMU_CLASS_STRONG)
        return (a | b) & EMU_CLASS_BLOCK_SCOPE &&
               (thread_of(v, a) ^ thread_of(v, b)) >> EMU_BLOCK_LEVEL;
    /* The plain read that seeds a compare-and-swap loop is harmless: a stale value only retries. */
    return a & b & EMU_CLASS_WRITE || !((a | b) & EMU_CLASS_SWAP);
}

/* Lanes that store one value to one address in one instruction are a single write, and NVIDIA's own
 * headers rely on that. */
static bool is_chorus(const emu_visit *v, unsigned lane, uint64_t old)
{
    const ptx_instr *in = v->access->in;
    unsigned other = thread_of(v, old) % EMU_LANES;
    bool same = old == v->stamp + ((uint64_t)other << v->warp->launch->stamp.thread_shift) &&
                v->access->lanes >> other & 1 && v->offset[other] == v->offset[lane] &&
                in->kind == PTX_STORE;
    for (const ptx_operand *o = in->operand + 1; same && o < in->operand + in->operand_count; o++)
        same = emu_get(v->warp, o, lane) == emu_get(v->warp, o, other);
    return same;
}

/* Whether all that conflicts with b conflicts with a. */
static bool subsumes(uint64_t a, uint64_t b)
{
    if (b & ~a & EMU_CLASS_WRITE || a & ~b & EMU_CLASS_SWAP)
        return false;
    return !(a & EMU_CLASS_STRONG) || (b & EMU_CLASS_STRONG && !(b & ~a & EMU_CLASS_BLOCK_SCOPE));
}

/* 0 within a warp, 1 within a block, 2 between blocks. */
static int distance(const emu_visit *v, uint64_t a, uint64_t b)
{
    uint64_t apart = thread_of(v, a ^ b);
    return (apart >> EMU_WARP_LEVEL != 0) + (apart >> EMU_BLOCK_LEVEL != 0);
}

static bool is_strong(uint64_t stamp, uint64_t write)
{
    return (stamp & (EMU_CLASS_STRONG | EMU_CLASS_WRITE)) == (EMU_CLASS_STRONG | write);
}

/* A strong write precedes, with no fence, whatever follows a strong read of its value. That is how
 * the last to draw a ticket may reset the counter. Atomics see all the writes before them, so one
 * whose result is used stands in for those. */
static bool draws_ticket(const emu_visit *v)
{
    return v->access && is_strong(v->stamp, EMU_CLASS_WRITE) && v->access->in->operand->is_result &&
           !v->access->in->unread;
}

static bool is_volatile_store(const ptx_instr *in)
{
    return in->is.is_volatile && in->kind == PTX_STORE;
}

/* Of two strong accesses that nothing orders, and whose scopes suit. */
static void check_volatile(const emu_visit *v, unsigned lane, uint64_t old)
{
    uint64_t address = emu_address(v->access, lane);
    if ((is_volatile_store(v->access->in) || is_volatile_store(instr_of(v, old))) &&
        !t4_flags_is_polled(v->warp->launch, address) && !is_chorus(v, lane, old))
        report(v, lane, old, address);
}

/* A volatile store that may be data races with more than an atomic does. */
static bool stands_for(const emu_visit *v, uint64_t a, uint64_t b)
{
    return subsumes(a, b) &&
           (!(a & EMU_CLASS_STRONG) || !v->warp->launch->polled || draws_ticket(v) ||
            is_volatile_store(instr_of(v, a)) || !is_volatile_store(instr_of(v, b)));
}

static void touch_cell(const emu_visit *v, emu_page *p, size_t index, unsigned lane)
{
    uint64_t now = v->stamp + ((uint64_t)lane << v->warp->launch->stamp.thread_shift);
    uint64_t *cell = p->cells + index * p->slots, *vacant = NULL, *peers[MAX_SLOTS];
    uint64_t *flag_write = NULL;
    bool has_polled = false;
    int peer_count = 0;
    for (uint64_t *slot = cell + p->slots; slot-- > cell;) {
        uint64_t old = *slot;
        if (!old) {
            vacant = slot;
            continue;
        }
        if (is_stale(v, old) || is_stale_after_ticket(v, lane, old))
            report_race(v, lane, old);
        if ((old ^ now) >> v->warp->launch->stamp.thread_shift == 0 && stands_for(v, old, now) &&
            !draws_ticket(v))
            return;
        bool ordered = t4_order_precedes(v->warp, lane, thread_of(v, old), clock_of(v, old));
        bool conflicts = !ordered && v->access && conflict(v, old, now);
        if (conflicts && is_strong(old, EMU_CLASS_WRITE) && !(now & EMU_CLASS_STRONG) &&
            !flag_write) {
            flag_write = slot;
            continue;
        }
        if (conflicts && !is_chorus(v, lane, old))
            report_race(v, lane, old);
        if (!ordered && !conflicts && v->warp->launch->polled && v->access &&
            old & now & EMU_CLASS_STRONG)
            check_volatile(v, lane, old);
        has_polled |= ordered && is_strong(old, 0);
        ordered |= is_strong(old, EMU_CLASS_WRITE) && draws_ticket(v);
        if (ordered && stands_for(v, now, old))
            *(vacant = slot) = 0;
        else if (!((old ^ now) & EMU_CLASS_MASK))
            peers[peer_count++] = slot;
    }
    if (flag_write && !has_polled)
        report_race(v, lane, *flag_write);
    if (flag_write)
        *(vacant = flag_write) = 0;
    if (peer_count >= 2) {
        if (distance(v, now, *peers[0]) > distance(v, *peers[0], *peers[1]))
            *peers[1] = now;
        return;
    }
    int slots = p->slots;
    if (!vacant && slots < MAX_SLOTS)
        reshape(v, p, p->granule_shift, slots + 1);
    if (vacant)
        *vacant = now;
    else if (p->slots > slots || !peer_count)
        p->cells[(index + 1) * p->slots - 1] = now;
}

static uint64_t block_bits(const emu_visit *v)
{
    const emu_stamp_format *format = &v->warp->launch->stamp;
    int shift = format->thread_shift + EMU_BLOCK_LEVEL;
    return ((UINT64_C(1) << format->clock_shift) - 1) >> shift << shift;
}

/* Whether a cell holds only plain reads, from two blocks. */
static bool is_settled(const uint64_t *cell, int slots, uint64_t blocks)
{
    uint64_t all = 0;
    for (int slot = 0; slot < slots; slot++)
        all |= cell[slot];
    return slots >= 2 && !(all & EMU_CLASS_MASK) && cell[0] && cell[1] &&
           (cell[0] ^ cell[1]) & blocks;
}

/* Lanes that spin on one flag or add to one counter: but for two of them, or the last to draw a
 * ticket, they are no news unless the cell holds something that they could race with. */
static uint32_t without_repeats(const emu_visit *v, const emu_page *p, uint32_t lanes)
{
    uint32_t offset = v->offset[__builtin_ctz(lanes)], same = 0;
    const uint64_t *cell =
        p->cells + ((v->start + offset) % EMU_PAGE_BYTES >> p->granule_shift) * p->slots;
    for (uint32_t i = 0; i < (v->size >> p->granule_shift) * p->slots; i++)
        if (cell[i] && (cell[i] & (EMU_CLASS_STRONG | EMU_CLASS_BLOCK_SCOPE)) != EMU_CLASS_STRONG)
            return lanes;
    for (int lane = 0; lane < EMU_LANES; lane++)
        same |= t4_lane_bits[lane] & lanes & -(uint32_t)(v->offset[lane] == offset);
    if (draws_ticket(v))
        return (lanes & ~same) | 1u << (EMU_LANES - 1 - __builtin_clz(same));
    same &= same - 1;
    return lanes & ~(same & (same - 1));
}

void t4_cells_visit(const emu_visit *v, emu_page *p, uint32_t lanes)
{
    if (!p->cells || v->size < 1u << p->granule_shift)
        reshape(v, p, __builtin_ctz(v->size), t4_max(p->slots, 1));
    const emu_stamp_format format = v->warp->launch->stamp;
    const uint64_t stamp = v->stamp, class = stamp & EMU_CLASS_MASK, blocks = block_bits(v);
    /* A plain write replaces any stamp below this: in shared memory, all before the barrier. */
    uint64_t obsolete = 1;
    if (class == EMU_CLASS_WRITE && v->shadow->since)
        obsolete = (uint64_t)v->shadow->since << format.clock_shift;
    if ((class & (EMU_CLASS_STRONG | EMU_CLASS_BLOCK_SCOPE)) == EMU_CLASS_STRONG &&
        !(v->access && is_volatile_store(v->access->in)))
        lanes = without_repeats(v, p, lanes);
    const uint32_t start = v->start, shift = p->granule_shift, count = v->size >> shift;
    EMU_EACH_LANE (lane, lanes) {
        size_t first = (start + v->offset[lane]) % EMU_PAGE_BYTES >> shift;
        for (size_t index = first; index < first + count; index++) {
            uint64_t *cell = p->cells + index * p->slots, newest = cell[0];
            for (int slot = 1; slot < p->slots; slot++)
                newest = newest > cell[slot] ? newest : cell[slot];
            if (newest < obsolete)
                cell[0] = stamp + ((uint64_t)lane << format.thread_shift);
            else if (class || !is_settled(cell, p->slots, blocks))
                touch_cell(v, p, index, lane);
        }
    }
}

void t4_cells_settle(const emu_visit *v, emu_page *p, uint64_t parts)
{
    uint64_t had = p->settled, settled = had & ~parts, blocks = block_bits(v);
    size_t each = EMU_PART_BYTES >> p->granule_shift;
    for (; parts && p->slots >= 2 && !(v->stamp & EMU_CLASS_MASK); parts &= parts - 1) {
        size_t index = __builtin_ctzll(parts) * each;
        size_t end = t4_min(index + each, cell_count(v->shadow, p->granule_shift));
        while (index < end && is_settled(p->cells + index * p->slots, p->slots, blocks))
            index++;
        settled |= index == end ? parts & -parts : 0;
    }
    if (settled != had)
        atomic_store_explicit(&p->settled, settled, memory_order_relaxed);
}
