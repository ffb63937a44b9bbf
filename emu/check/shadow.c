/* Memory is shadowed in pages. A page has a cell for each granule, as wide as its narrowest access
 * so far, and a cell has as many slots for stamps as any cell of the page has needed.
 *
 * A cell keeps the last write, and of each other class the two accesses that are farthest apart in
 * the grid. Whoever races with any of a crowd of readers then races with one of those two, unless
 * fences or partial barriers order it after exactly these. */
#include "emu/check/shadow.h"

#include <stdlib.h>

#include "base/util.h"
#include "emu/run/access.h"
#include "emu/run/report.h"

enum {
    PAGE_BYTES = 4096,
    MAX_SLOTS = 4,
    /* A page may always take 8 times its size. Beyond that all pages share one allowance. */
    PAGE_ALLOWANCE = 8 * PAGE_BYTES,
    EXCESS_ALLOWANCE = 128 << 20,
};

/* The class of an access. */
enum {
    WRITE = 1,
    STRONG = 2,
    BLOCK_SCOPE = 4,
    CLASS_BITS = 3,
    CLASS_MASK = (1 << CLASS_BITS) - 1
};

typedef struct page {
    uint64_t *cells;
    uint8_t granule_shift, slots;
    emu_lock lock;
} page;

typedef struct emu_shadow {
    uint64_t size, page_count;
    page pages[];
} emu_shadow;

/* One access being checked. */
typedef struct visit {
    emu_access *access;
    emu_warp *warp;
    emu_shadow *shadow;
    emu_stamp_format format;
    uint64_t stamp; /* of lane 0 */
    uint64_t start; /* of access->bytes, in the shadowed memory */
} visit;

static int bits_for(uint64_t count)
{
    return count > 1 ? 64 - __builtin_clzll(count - 1) : 0;
}

bool t4_stamp_format(emu_launch *launch)
{
    emu_stamp_format *format = &launch->stamp;
    format->thread_shift = CLASS_BITS + bits_for(launch->program->site_count);
    format->thread_bits = EMU_BLOCK_LEVEL + bits_for(launch->block_count);
    format->clock_shift = format->thread_shift + format->thread_bits;
    if (format->clock_shift > 60)
        return false;
    format->last_clock = t4_min(UINT64_MAX >> format->clock_shift, UINT32_MAX);
    return true;
}

static uint64_t thread_of(const visit *v, uint64_t stamp)
{
    return stamp >> v->format.thread_shift & ((UINT64_C(1) << v->format.thread_bits) - 1);
}

static const ptx_instr *instr_of(const visit *v, uint64_t stamp)
{
    const ptx_program *program = v->warp->launch->program;
    uint64_t site = (stamp & ((UINT64_C(1) << v->format.thread_shift) - 1)) >> CLASS_BITS;
    return &program->code[program->sites[site]];
}

static size_t cell_count(const emu_shadow *shadow, int granule_shift)
{
    return ((t4_min(shadow->size, PAGE_BYTES) - 1) >> granule_shift) + 1;
}

static size_t page_bytes(const emu_shadow *shadow, int granule_shift, int slots)
{
    return cell_count(shadow, granule_shift) * slots * sizeof(uint64_t);
}

void t4_shadow_clear(emu_shadow *shadow)
{
    for (uint64_t i = 0; shadow && i < shadow->page_count; i++) {
        page *p = &shadow->pages[i];
        if (p->cells)
            memset(p->cells, 0, page_bytes(shadow, p->granule_shift, p->slots));
    }
}

void t4_shadow_free(emu_shadow *shadow)
{
    for (uint64_t i = 0; shadow && i < shadow->page_count; i++)
        free(shadow->pages[i].cells);
    free(shadow);
}

static void *zeroed(emu_warp *warp, size_t size)
{
    void *memory = calloc(size, 1);
    if (!memory)
        t4_stop(warp->worker, T4_ERR_MEMORY, T4_EMU_NO_FAULT, "out of memory for the race check");
    return memory;
}

static emu_shadow *shadow_of(emu_warp *warp, emu_shadow **place, uint64_t size)
{
    emu_shadow *shadow = __atomic_load_n(place, __ATOMIC_ACQUIRE);
    if (shadow)
        return shadow;
    uint64_t page_count = t4_ceil_div(size, PAGE_BYTES);
    emu_shadow *made = zeroed(warp, sizeof *made + page_count * sizeof(page));
    made->size = size;
    made->page_count = page_count;
    if (__atomic_compare_exchange_n(place, &shadow, made, false, __ATOMIC_ACQ_REL,
                                    __ATOMIC_ACQUIRE))
        return made;
    free(made);
    return shadow;
}

static int64_t excess(const emu_shadow *shadow, int granule_shift, int slots)
{
    return t4_max(0, (int64_t)page_bytes(shadow, granule_shift, slots) - PAGE_ALLOWANCE);
}

/* Gives a page finer granules or more slots; fewer slots than asked if memory is short. */
static void reshape(const visit *v, page *p, int granule_shift, int slots)
{
    emu_launch *launch = v->warp->launch;
    int64_t had = excess(v->shadow, p->granule_shift, p->slots);
    while (excess(v->shadow, granule_shift, slots) > had &&
           launch->shadow_excess > EXCESS_ALLOWANCE) {
        launch->races_thinned = true;
        slots--;
    }
    if (granule_shift == p->granule_shift && slots == p->slots)
        return;
    launch->shadow_excess += excess(v->shadow, granule_shift, slots) - had;
    uint64_t *cells = zeroed(v->warp, page_bytes(v->shadow, granule_shift, slots));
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
        return stamp & BLOCK_SCOPE ? "block-scoped atomic" : "atomic";
    static const char *const names[] = {"read", "write", "strong read", "strong write"};
    return names[stamp & (WRITE | STRONG)];
}

static _Noreturn void report_race(const visit *v, unsigned lane, uint64_t earlier)
{
    const emu_launch *launch = v->warp->launch;
    uint64_t thread = thread_of(v, earlier), apart = thread ^ thread_of(v, v->stamp);
    emu_text text = {0};
    t4_say_heading(&text, launch, T4_EMU_RACE);
    t4_say_address(&text, launch, emu_address(v->access, lane));
    t4_say(&text, "\n  %s by ", class_name(v->access->in, v->stamp));
    t4_say_culprit(&text, v->warp, v->access->in, lane);
    t4_say(&text, "\n  earlier %s by ", class_name(instr_of(v, earlier), earlier));
    t4_say_thread(&text, launch, thread >> EMU_BLOCK_LEVEL, thread % EMU_BLOCK_THREADS);
    t4_say(&text, "\n    at ");
    t4_say_place(&text, launch->program, instr_of(v, earlier));
    t4_say(&text, "\n  nothing orders these two; %s",
           apart >> EMU_BLOCK_LEVEL  ? "blocks need a __threadfence() on each side of an atomic"
           : apart >> EMU_WARP_LEVEL ? "warps need a barrier such as __syncthreads()"
                                     : "even lanes of one warp need __syncwarp()");
    t4_stop(v->warp->worker, T4_ERR_FAULT, T4_EMU_RACE, text.chars);
}

/* Of two accesses that nothing orders. */
static bool conflict(const visit *v, uint64_t a, uint64_t b)
{
    if (!((a | b) & WRITE))
        return false;
    if (a & b & STRONG)
        return (a | b) & BLOCK_SCOPE && (thread_of(v, a) ^ thread_of(v, b)) >> EMU_BLOCK_LEVEL;
    /* The plain read that seeds a compare-and-swap loop is harmless: a stale value only retries. */
    return a & b & WRITE || instr_of(v, a & WRITE ? a : b)->is.operation != PTX_CAS;
}

/* Whether all that conflicts with b conflicts with a. */
static bool subsumes(uint64_t a, uint64_t b)
{
    return !(b & ~a & WRITE) && (!(a & STRONG) || (b & STRONG && !(b & ~a & BLOCK_SCOPE)));
}

/* 0 within a warp, 1 within a block, 2 between blocks. */
static int distance(const visit *v, uint64_t a, uint64_t b)
{
    uint64_t apart = thread_of(v, a ^ b);
    return (apart >> EMU_WARP_LEVEL != 0) + (apart >> EMU_BLOCK_LEVEL != 0);
}

static void touch_cell(const visit *v, page *p, size_t index, unsigned lane)
{
    uint64_t now = v->stamp + ((uint64_t)lane << v->format.thread_shift);
    uint64_t *cell = p->cells + index * p->slots, *vacant = NULL, *peers[MAX_SLOTS];
    int peer_count = 0;
    for (uint64_t *slot = cell + p->slots; slot-- > cell;) {
        uint64_t old = *slot;
        if (!old) {
            vacant = slot;
            continue;
        }
        if ((old ^ now) >> v->format.thread_shift == 0 && subsumes(old, now))
            return;
        bool ordered =
            t4_order_precedes(v->warp, lane, thread_of(v, old), old >> v->format.clock_shift);
        if (!ordered && conflict(v, old, now))
            report_race(v, lane, old);
        if (ordered && subsumes(now, old))
            *(vacant = slot) = 0;
        else if (!((old ^ now) & CLASS_MASK))
            peers[peer_count++] = slot;
    }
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

static void touch(const visit *v, page *p, uint32_t offset, unsigned lane)
{
    uint32_t size = v->access->size;
    if (!p->cells || size < 1u << p->granule_shift)
        reshape(v, p, __builtin_ctz(size), t4_max(p->slots, 1));
    size_t end = (offset + size - 1) >> p->granule_shift;
    for (size_t index = offset >> p->granule_shift; index <= end; index++)
        touch_cell(v, p, index, lane);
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

static uint64_t stamp_of(const emu_access *access)
{
    const emu_warp *warp = access->warp;
    const emu_stamp_format *format = &warp->launch->stamp;
    uint64_t thread = warp->block->number << EMU_BLOCK_LEVEL | warp->index << EMU_WARP_LEVEL;
    return (uint64_t)warp->block->order.clock << format->clock_shift |
           thread << format->thread_shift | (uint64_t)access->in->site << CLASS_BITS |
           (access->kind & EMU_WRITES ? WRITE : 0) | (access->kind & EMU_STRONG ? STRONG : 0) |
           (access->in->is.block_scope ? BLOCK_SCOPE : 0);
}

void t4_shadow_check(emu_access *access)
{
    emu_warp *warp = access->warp;
    emu_allocation *allocation = access->allocation;
    bool races = warp->launch->checks_races && !warp->block->order.exhausted;
    uint8_t *written = !warp->launch->checks_unwritten ? NULL
                       : allocation                    ? allocation->written
                                                       : warp->block->shared_written;
    visit v = {.access = access, .warp = warp, .format = warp->launch->stamp};
    v.stamp = races ? stamp_of(access) : 0;
    /* Mapped host memory may start anywhere, and granules must follow the address. */
    uint64_t lead = allocation ? allocation->address % 16 : 0;
    v.start = allocation ? access->bytes - allocation->bytes + lead : 0;
    v.shadow = allocation ? shadow_of(warp, &allocation->shadow, lead + allocation->size)
                          : shadow_of(warp, &warp->block->shadow, warp->launch->shared_bytes);
    const page *held = NULL;
    EMU_EACH_LANE (lane, access->lanes) {
        uint64_t offset = v.start + access->offset[lane];
        page *p = &v.shadow->pages[offset / PAGE_BYTES];
        if (allocation && p != held) {
            emu_let_go(warp->worker, EMU_INNER_LOCK);
            emu_hold(warp->worker, EMU_INNER_LOCK, &p->lock);
            held = p;
        }
        if (races)
            touch(&v, p, offset % PAGE_BYTES, lane);
        if (written)
            track_written(access, written, offset, lane);
    }
    emu_let_go(warp->worker, EMU_INNER_LOCK);
}
