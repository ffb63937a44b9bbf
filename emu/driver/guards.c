/* The host's use of pinned or managed memory before its wait, seen through page faults. */
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

#include "emu/driver/order.h"

enum {
    MOST_GUARDS = 128, /* each costs two system calls a launch; the oldest give way */
    MOST_STEPS = 256,  /* past harmless accesses, between two calls; then their pages stay open */
    OPEN = PROT_READ | PROT_WRITE
};

typedef struct guard {
    const drv_pending *work;
    emu_range pages;
    unsigned use;
} guard;

static guard guards[MOST_GUARDS];
static size_t count;
static struct sigaction before_fault, before_trap;
static atomic_int steps;
static _Thread_local bool is_stepping;
static atomic_bool are_set;
static atomic_ulong changes;

static void protect(emu_range pages, int protection)
{
    mprotect(drv_pointer(pages.start), pages.end - pages.start, protection);
}

static void protect_all(void)
{
    for (unsigned use = 0; use <= EMU_USE_WRITE; use++)
        for (size_t i = 0; i < count; i++)
            if (guards[i].use == use)
                protect(guards[i].pages, use ? PROT_NONE : PROT_READ);
}

#ifdef __x86_64__
static bool is_write(const ucontext_t *context)
{
    return context->uc_mcontext.gregs[REG_ERR] & 2;
}

/* The trap flag raises SIGTRAP after one instruction. */
static void set_stepping(ucontext_t *context, bool on)
{
    greg_t *flags = &context->uc_mcontext.gregs[REG_EFL];
    *flags = (*flags & ~0x100) | (on ? 0x100 : 0);
    is_stepping = on;
}
#else
#define is_write(context) false
#define set_stepping(context, on) (void)(context)
#endif

/* The program goes on, without this guard. */
static void report(guard *g, uint64_t address, bool writes)
{
    drv_place here;
    t4_drv_lift_guards();
    t4_drv_here(&here);
    t4_drv_report_race(
        "data race with the host: it has not waited for work that uses this memory", g->work,
        g->use, (drv_race_side){NULL, writes ? EMU_USE_WRITE : 0, &here, t4_drv_hash_place(&here)},
        address);
    memmove(g, g + 1, (guards + --count - g) * sizeof *g);
    t4_drv_set_guards();
}

/* Says whether a guard caused the fault. If the host only uses other bytes of the page, that is
 * opened for the one instruction. */
static bool judge(uint64_t address, ucontext_t *context)
{
    DRV_LOCK();
    bool writes = is_write(context);
    emu_range byte = {address, address + 1};
    bool guarded = false;
    for (guard *g = guards; g < guards + count; g++) {
        if (address < g->pages.start || address >= g->pages.end)
            continue;
        guarded = true;
        if ((writes || g->use) && !t4_drv_has_failed() &&
            t4_drv_overlap(&g->work->footprint.uses[g->use], &(emu_ranges){&byte, 1, 1}).end) {
            report(g, address, writes);
            return true;
        }
    }
    uint64_t page = address - address % getpagesize();
    if (guarded)
        protect((emu_range){page, page + 1}, OPEN);
    if (guarded && steps++ < MOST_STEPS && !sigismember(&context->uc_sigmask, SIGTRAP))
        set_stepping(context, true);
    return guarded;
}

/* A signal that is not ours comes again, under the program's own handler. */
static void give_back(int number, struct sigaction *before, bool recurs)
{
    sigaction(number, before, NULL);
    *before = (struct sigaction){.sa_handler = SIG_DFL};
    if (!recurs)
        raise(number);
}

static void on_trap(int number, DRV_UNUSED siginfo_t *info, void *context)
{
    if (!is_stepping) {
        give_back(number, &before_trap, false);
        return;
    }
    set_stepping(context, false);
    DRV_LOCK();
    if (are_set)
        protect_all();
}

/* Another thread may have lifted the guard since the fault, so any access gets a second try. */
static void on_fault(int number, siginfo_t *info, void *context)
{
    static _Thread_local unsigned long tried_at;
    bool is_protected = info->si_code == SEGV_ACCERR;
    if (is_protected && are_set && judge((uintptr_t)info->si_addr, context))
        return;
    if (is_protected && tried_at != changes) {
        tried_at = changes;
        return;
    }
    give_back(number, &before_fault, info->si_code > 0);
}

static void take_over(int number, void (*handler)(int, siginfo_t *, void *),
                      struct sigaction *before)
{
    struct sigaction ours = {.sa_sigaction = handler, .sa_flags = SA_SIGINFO | SA_ONSTACK}, found;
    if (!sigaction(number, &ours, &found) && found.sa_sigaction != handler)
        *before = found;
}

void t4_drv_lift_guards(void)
{
    for (size_t i = 0; i < count; i++)
        protect(guards[i].pages, OPEN);
    changes += count != 0;
    are_set = false;
}

void t4_drv_set_guards(void)
{
    if (!count || t4_drv_has_failed())
        return;
    take_over(SIGSEGV, on_fault, &before_fault);
    take_over(SIGTRAP, on_trap, &before_trap);
    are_set = true;
    steps = 0;
    protect_all();
}

static void add_guard(guard made)
{
    guard *last = count ? &guards[count - 1] : NULL;
    if (last && last->work == made.work && last->use == made.use &&
        made.pages.start <= last->pages.end) {
        last->pages.end = made.pages.end;
        return;
    }
    if (count == MOST_GUARDS)
        memmove(guards, guards + 1, --count * sizeof *guards);
    guards[count++] = made;
}

static bool is_the_hosts(emu_range range)
{
    return !t4_drv_is_device_address(drv_pointer(range.start));
}

/* A kernel that fences and then sets a flag in the host's memory needs no wait. */
static bool signals_the_host(const emu_footprint *footprint)
{
    const emu_ranges *flags = &footprint->uses[EMU_USE_STRONG | EMU_USE_WRITE];
    return footprint->releases && flags->count && is_the_hosts(flags->items[0]);
}

void t4_drv_add_guards(const drv_pending *work)
{
    for (unsigned use = 0; use <= EMU_USE_WRITE && !signals_the_host(&work->footprint); use++) {
        const emu_ranges *list = &work->footprint.uses[use];
        for (size_t i = 0; i < list->count && is_the_hosts(list->items[i]); i++) {
            emu_range pages = t4_drv_guardable(list->items[i]);
            if (pages.start < pages.end)
                add_guard((guard){work, pages, use});
        }
    }
}

void t4_drv_drop_guards(const drv_pending *work)
{
    size_t kept = 0;
    for (size_t i = 0; i < count; i++)
        if (guards[i].work != work)
            guards[kept++] = guards[i];
    count = kept;
}
