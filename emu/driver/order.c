/* Pending work lies in chains, in each of which every piece is ordered after the one before. A
 * piece joins any chain whose end it knows, so streams and graphs' nodes need none of their own. */
#include "emu/driver/order.h"

#include <inttypes.h>
#include <stdio.h>

#include "base/demangle.h"
#include "base/exec.h"
#include "base/sites.h"
#include "base/util.h"

/* Past these a chain forgets its oldest work. */
enum {
    CHAIN_PIECES = 1024,
    CHAIN_RANGES = 1 << 22
};

typedef struct chain {
    drv_pending *first, *last;
    size_t pieces, ranges;
} chain;

static chain chains[DRV_CHAINS];
static uint64_t last_number;

void t4_drv_join(drv_clock *into, const drv_clock *from)
{
    for (int i = 0; i < DRV_CHAINS; i++)
        if (into->known[i] < from->known[i])
            into->known[i] = from->known[i];
}

static size_t range_count(const drv_pending *work)
{
    size_t count = 0;
    for (unsigned use = 0; use < EMU_USES; use++)
        count += work->footprint.uses[use].count;
    return count;
}

static void forget_first(chain *c)
{
    drv_pending *gone = c->first;
    c->first = gone->later;
    *(c->first ? &c->first->earlier : &c->last) = NULL;
    c->pieces--;
    c->ranges -= range_count(gone);
    t4_drv_drop_guards(gone);
    t4_footprint_free(&gone->footprint);
    free(gone);
}

void t4_drv_retire(const drv_clock *clock)
{
    t4_drv_lift_guards();
    for (int i = 0; i < DRV_CHAINS; i++)
        while (chains[i].first && (!clock || chains[i].first->number <= clock->known[i]))
            forget_first(&chains[i]);
    t4_drv_set_guards();
}

static void admit_limit(void)
{
    static bool said;
    if (!said)
        t4_drv_explain(
            DRV_OK,
            "too much work is pending to keep it all, so a race between streams may be missed");
    said = true;
}

/* With every chain taken, the one that has rested longest is given up. */
static int choose_chain(const drv_clock *clock)
{
    int vacant = -1, oldest = 0;
    for (int i = 0; i < DRV_CHAINS; i++) {
        const drv_pending *last = chains[i].last;
        if (last && last->number <= clock->known[i])
            return i;
        if (!last)
            vacant = i;
        else if (vacant < 0 && last->number < chains[oldest].last->number)
            oldest = i;
    }
    if (vacant >= 0)
        return vacant;
    admit_limit();
    while (chains[oldest].first)
        forget_first(&chains[oldest]);
    return oldest;
}

static void keep(drv_pending *work, drv_clock *clock)
{
    int index = choose_chain(clock);
    chain *c = &chains[index];
    clock->known[index] = work->number = ++last_number;
    work->earlier = c->last;
    *(c->last ? &c->last->later : &c->first) = work;
    c->last = work;
    c->pieces++;
    c->ranges += range_count(work);
    while (c->first != work && (c->pieces > CHAIN_PIECES || c->ranges > CHAIN_RANGES))
        forget_first(c);
    if (work->footprint.incomplete)
        admit_limit();
    t4_drv_add_guards(work);
}

/* The first range from `at` on that ends above the address. */
static size_t skip_to(const emu_ranges *list, size_t at, uint64_t address)
{
    for (size_t step = 1; step && at < list->count;) {
        if (at + step <= list->count && list->items[at + step - 1].end <= address) {
            at += step;
            step *= 2;
        } else {
            step /= 2;
        }
    }
    return at;
}

emu_range t4_drv_overlap(const emu_ranges *a, const emu_ranges *b)
{
    for (size_t i = 0, j = 0; i < a->count && j < b->count;) {
        emu_range x = a->items[i], y = b->items[j];
        if (x.end <= y.start)
            i = skip_to(a, i, y.start);
        else if (y.end <= x.start)
            j = skip_to(b, j, x.start);
        else
            return (emu_range){t4_max(x.start, y.start), t4_min(x.end, y.end)};
    }
    return (emu_range){0};
}

static void say_side(FILE *to, drv_race_side side)
{
    fprintf(to, "  %s by %s\n", side.use & EMU_USE_WRITE ? "written" : "read",
            side.name ? side.name : "the host");
    t4_drv_say_place(to, side.name ? "    queued" : "   ", side.place);
}

void t4_drv_report_race(const char *heading, const drv_pending *earlier, unsigned use,
                        drv_race_side later, uint64_t address)
{
    if (!t4_drv_is_new_fault(earlier->identity + later.identity))
        return;
    char *text = NULL;
    size_t size = 0;
    FILE *to = open_memstream(&text, &size);
    if (to) {
        fprintf(to, "%s\n", heading);
        say_side(to, (drv_race_side){earlier->name, use, .place = &earlier->place});
        say_side(to, later);
        fclose(to);
    }
    if (size)
        text[size - 1] = 0;
    if (!size || !t4_sites_allow(getenv(T4_EXEC_ALLOWED_SITES), T4_SITE_RACE, text)) {
        t4_drv_report(size ? text : heading);
        t4_drv_say_address(address);
    }
    free(text);
}

static void compare(const drv_pending *earlier, const drv_pending *later)
{
    for (unsigned first = 0; first < EMU_USES; first++) {
        for (unsigned second = 0; second < EMU_USES; second++) {
            if (!((first | second) & EMU_USE_WRITE) || first & second & EMU_USE_STRONG)
                continue;
            emu_range both =
                t4_drv_overlap(&earlier->footprint.uses[first], &later->footprint.uses[second]);
            if (!both.end)
                continue;
            char heading[160];
            snprintf(heading, sizeof heading,
                     "data race between streams or a graph's branches: no event, edge or wait "
                     "orders two uses of %" PRIu64 " bytes",
                     both.end - both.start);
            t4_drv_report_race(heading, earlier, first,
                               (drv_race_side){later->name, second, &later->place, later->identity},
                               both.start);
            return;
        }
    }
}

/* Kernels that run side by side may order their own accesses, by a fence and a flag. */
static bool hands_over(const emu_footprint *earlier, const emu_footprint *later)
{
    const emu_ranges *flags = &earlier->uses[EMU_USE_STRONG | EMU_USE_WRITE];
    return earlier->releases &&
           (t4_drv_overlap(flags, &later->uses[EMU_USE_STRONG]).end ||
            t4_drv_overlap(flags, &later->uses[EMU_USE_STRONG | EMU_USE_WRITE]).end);
}

static void check(const drv_pending *work, drv_clock *clock)
{
    for (int i = 0; i < DRV_CHAINS; i++)
        for (const drv_pending *other = chains[i].last; other && other->number > clock->known[i];
             other = other->earlier)
            if (hands_over(&other->footprint, &work->footprint))
                clock->known[i] = other->number;
    for (int i = 0; i < DRV_CHAINS; i++)
        for (const drv_pending *other = chains[i].last; other && other->number > clock->known[i];
             other = other->earlier)
            compare(other, work);
}

/* Pageable memory is left out: a copy is done with it before the call returns. */
static void add_box(emu_footprint *footprint, unsigned use, drv_pitched memory, drv_extent extent)
{
    if (!extent.width || !t4_drv_is_mapped(memory.start))
        return;
    for (size_t z = 0; z < extent.depth; z++) {
        for (size_t y = 0; y < extent.height; y++) {
            uint64_t row = (uintptr_t)drv_row(memory, y, z);
            t4_footprint_add(footprint, use, 0, (emu_range){row, row + extent.width});
        }
    }
}

static drv_status perform(const drv_work *work)
{
    return work->kind == DRV_LAUNCH ? t4_drv_run_launch(&work->launch, &work->place)
           : work->kind == DRV_COPY ? t4_drv_run_copy(&work->transfer, &work->place)
           : work->kind == DRV_FILL ? t4_drv_run_fill(&work->transfer)
                                    : DRV_OK;
}

static void describe(drv_pending *made, const drv_work *work, const char *where)
{
    static const char *const names[] = {[DRV_LAUNCH] = "kernel ",
                                        [DRV_COPY] = "a copy",
                                        [DRV_FILL] = "a fill",
                                        [DRV_ALLOCATE] = "its allocation",
                                        [DRV_RELEASE] = "its release"};
    const drv_kernel *kernel =
        work->kind == DRV_LAUNCH ? t4_drv_find(DRV_KERNEL, work->launch.params.function) : NULL;
    snprintf(made->name, sizeof made->name, "%s%s %s", names[work->kind],
             kernel ? T4_SHOWN(kernel->name) : "", where);
    made->identity = t4_drv_hash_place(&work->place) + (uintptr_t)kernel;
    made->place = work->place;
    if (work->kind == DRV_LAUNCH)
        return;
    add_box(&made->footprint, EMU_USE_WRITE, work->transfer.to, work->transfer.extent);
    add_box(&made->footprint, 0, work->transfer.from, work->transfer.extent);
}

drv_status t4_drv_run_in_order(const drv_work *work, drv_clock *clock, const char *where)
{
    if (!t4_drv_checks_races)
        return perform(work);
    drv_pending *made = calloc(1, sizeof *made);
    DRV_REQUIRE(made, DRV_OUT_OF_MEMORY);
    describe(made, work, where);
    t4_drv_lift_guards();
    t4_emu_observe(t4_drv_emu, &made->footprint);
    drv_status status = perform(work);
    t4_emu_observe(t4_drv_emu, NULL);
    if (status == DRV_OK && !t4_drv_has_failed()) {
        check(made, clock);
        keep(made, clock);
    } else {
        t4_footprint_free(&made->footprint);
        free(made);
    }
    t4_drv_set_guards();
    return status;
}
