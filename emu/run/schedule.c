/* Which block runs when.
 *
 * By default each worker runs one block to its end, and takes on another only while those it has
 * are waiting for something. With a seed, or when counting, one worker holds all the blocks that a
 * T4 would, and interleaves their warps. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/error.h"
#include "base/parallel.h"
#include "base/util.h"
#include "emu/check/shadow.h"
#include "emu/core/report.h"
#include "emu/run/run.h"

enum {
    DEFAULT_BUDGET = 1 << 28,
    WARP_QUOTA = 4096,
    BLOCK_QUOTA = 1 << 15,
    COUNTED_QUOTA = 64, /* short, so that blocks reach the L2 together */
    SOLO_INSTRUCTIONS = 1 << 15,
    REPORT_INTERVAL = 1 << 23,
    ROUNDS_BETWEEN_LOOKS = 8,
};

/* Brent's search for a state that comes round again. */
typedef struct watch {
    uint64_t progress, quiet_rounds, next_snapshot, fingerprint;
    bool idle, spun;
} watch;

static bool interleaves(const emu_launch *launch)
{
    return launch->options->schedule_seed || launch->counting;
}

static bool start_block(emu_worker *worker)
{
    emu_launch *launch = worker->launch;
    emu_spin_lock(&launch->lock);
    uint64_t number = launch->next_block;
    bool starts = number < launch->block_count && launch->resident < launch->resident_limit;
    launch->next_block += starts;
    launch->resident += starts;
    emu_spin_unlock(&launch->lock);
    if (starts) {
        t4_block_start(worker, number);
        worker->changed = true;
    }
    return starts;
}

static void finish_block(emu_worker *worker, emu_block *block)
{
    emu_launch *launch = worker->launch;
    t4_block_retire(worker, block);
    emu_spin_lock(&launch->lock);
    launch->resident--;
    const t4_emu_options *options = launch->options;
    if (options->progress && worker->clock - worker->reported_at >= REPORT_INTERVAL) {
        worker->reported_at = worker->clock;
        options->progress(options->sink_context, launch->next_block - launch->resident,
                          launch->block_count);
    }
    emu_spin_unlock(&launch->lock);
    if (!launch->options->instruction_budget)
        atomic_store_explicit(&launch->executed, 0, memory_order_relaxed);
}

static void spend(emu_worker *worker, uint64_t used)
{
    uint64_t given = worker->launch->options->instruction_budget;
    uint64_t budget = given ? given : DEFAULT_BUDGET;
    worker->clock += used;
    /* How long one worker waits for another is up to the host, and is not the kernel's doing. */
    if (worker->waiting && worker->launch->busy_workers)
        return;
    if (atomic_fetch_add(&worker->launch->executed, used) + used <= budget)
        return;
    char why[200];
    snprintf(why, sizeof why,
             "it ran more than %" PRIu64 " warp instructions%s; if it is not in an endless loop or "
             "a deadlock, raise the budget",
             budget, given ? "" : " without finishing a block");
    t4_fault_stuck(worker, NULL, T4_EMU_BUDGET, why);
}

static uint64_t run_shuffled(emu_worker *worker, emu_block *block)
{
    uint64_t used = 0;
    for (uint32_t turn = 0; turn < worker->launch->warps; turn++) {
        uint32_t w = t4_random_below(&worker->random, worker->launch->warps);
        uint32_t quota = 1u << t4_random_below(&worker->random, 10);
        if (block->ready >> w & 1)
            used += t4_warp_run(&block->warps[w], quota);
    }
    return used;
}

static uint64_t run_in_order(emu_worker *worker, emu_block *block)
{
    bool counting = worker->launch->counting;
    uint64_t used = 0;
    do {
        EMU_EACH_LANE (w, block->ready)
            used += t4_warp_run(&block->warps[w], counting ? COUNTED_QUOTA : WARP_QUOTA);
    } while (block->ready && used < BLOCK_QUOTA && !counting && !worker->spun);
    return used;
}

/* Gives each resident block a turn; with a seed, as many turns go to blocks picked at random. */
static void run_round(emu_worker *worker)
{
    bool shuffled = worker->launch->options->schedule_seed;
    for (uint32_t turn = 0; turn < worker->resident_count && !worker->launch->stopped;) {
        emu_block *block =
            worker->resident[shuffled ? t4_random_below(&worker->random, worker->resident_count)
                                      : turn];
        spend(worker, shuffled ? run_shuffled(worker, block) : run_in_order(worker, block));
        if (block->live && !block->ready)
            t4_fault_stuck(worker, block, T4_EMU_DEADLOCK,
                           "every thread of a block waits for others that will never come");
        if (block->live)
            turn++;
        else
            finish_block(worker, block);
    }
}

/* Lanes stop waiting to converge once the others have yielded. */
static bool could_run(const emu_warp *warp, const emu_path *path)
{
    return path->wait == EMU_READY || (path->wait == EMU_AT_CONVERGENCE &&
                                       !(emu_instr_at(warp, path->pc)->flags & PTX_CONVERGED));
}

/* Whether every lane that could run has done so. Starts the record afresh if asked. */
static bool all_have_run(emu_worker *worker, bool restart)
{
    bool all = true;
    for (uint32_t b = 0; b < worker->resident_count; b++) {
        EMU_EACH_LANE (w, worker->resident[b]->live) {
            emu_warp *warp = &worker->resident[b]->warps[w];
            for (uint32_t p = 0; p < warp->path_count; p++)
                all &= !could_run(warp, &warp->paths[p]) || !(warp->paths[p].lanes & ~warp->ran);
            warp->ran = restart ? 0 : warp->ran;
        }
    }
    return all;
}

static bool state_repeats(emu_worker *worker, watch *w)
{
    uint64_t fingerprint = 0;
    for (uint32_t b = 0; b < worker->resident_count; b++)
        fingerprint += t4_block_fingerprint(worker->resident[b], worker->launch->warps);
    if (w->next_snapshot && fingerprint == w->fingerprint && all_have_run(worker, false))
        return true;
    if (w->quiet_rounds >= w->next_snapshot) {
        w->fingerprint = fingerprint;
        w->next_snapshot = 2 * w->quiet_rounds;
        all_have_run(worker, true);
    }
    return false;
}

static void note_progress(emu_launch *launch)
{
    emu_spin_lock(&launch->lock);
    launch->progress++;
    launch->idle_workers = 0;
    emu_spin_unlock(&launch->lock);
}

/* If no memory changes while every worker's threads come back to a state that they were in, they
 * will go round for ever. */
static void look_for_endless_loop(emu_worker *worker, watch *w)
{
    emu_launch *launch = worker->launch;
    if (worker->changed)
        note_progress(launch);
    if (launch->progress != w->progress) {
        *w = (watch){.progress = launch->progress};
        return;
    }
    w->spun |= worker->spun;
    if (!w->idle && (++w->quiet_rounds % ROUNDS_BETWEEN_LOOKS || !state_repeats(worker, w)))
        return;
    /* They may be waiting for a later block in a way that does not look like polling. */
    while (start_block(worker))
        continue;
    if (worker->changed) {
        note_progress(launch);
        return;
    }
    emu_spin_lock(&launch->lock);
    bool current = launch->progress == w->progress;
    launch->idle_workers += current && !w->idle;
    bool all_idle = current && launch->idle_workers == launch->active_workers;
    bool crowded = launch->next_block < launch->block_count;
    emu_spin_unlock(&launch->lock);
    w->idle = true;
    if (!all_idle)
        sched_yield();
    else if (!w->spun)
        t4_fault_stuck(worker, NULL, T4_EMU_BUDGET, "it is in an endless loop");
    else
        t4_fault_stuck(worker, NULL, T4_EMU_DEADLOCK,
                       crowded ? "threads spin for ever, and a T4 has no room to start the "
                                 "remaining blocks; no instruction budget would be enough"
                               : "threads spin on memory that no thread will change; no "
                                 "instruction budget would be enough");
}

static void set_waiting(emu_worker *worker, bool waiting)
{
    if (waiting != worker->waiting)
        worker->launch->busy_workers += waiting ? -1 : 1;
    worker->waiting = waiting;
    if (waiting && worker->launch->busy_workers)
        sched_yield();
}

static void run_worker(emu_worker *worker, uint64_t until)
{
    emu_launch *launch = worker->launch;
    if (!worker->vacant_frames)
        worker->vacant_frames =
            t4_worker_take(worker, launch->program->routine_count * sizeof(emu_frame *));
    watch w = {0};
    note_progress(launch);
    while (!launch->stopped && worker->clock < until) {
        bool wants_more = !worker->resident_count || worker->spun;
        worker->changed = worker->spun = false;
        if (interleaves(launch))
            while (start_block(worker))
                continue;
        else if (wants_more)
            start_block(worker);
        if (!worker->resident_count)
            return;
        run_round(worker);
        set_waiting(worker, worker->spun && !worker->changed);
        look_for_endless_loop(worker, &w);
    }
}

static void release_worker(emu_worker *worker)
{
    for (uint32_t b = 0; b < worker->resident_count; b++) {
        t4_shadow_free(worker->resident[b]->shadow);
        free(worker->resident[b]->order.tickets.reads);
    }
    for (emu_block *block = worker->vacant_blocks; block; block = block->next_vacant)
        t4_shadow_free(block->shadow);
    t4_arena_release(&worker->arena);
}

static void count_worker(emu_launch *launch, int change)
{
    emu_spin_lock(&launch->lock);
    launch->active_workers += change;
    launch->busy_workers += change;
    emu_spin_unlock(&launch->lock);
}

static void work(emu_worker *worker, uint64_t until)
{
    if (!setjmp(worker->escape))
        run_worker(worker, until);
}

/* One thread carries on as the first worker, and the others join in. */
static void work_together(emu_worker *first)
{
    emu_launch *launch = first->launch;
    atomic_bool first_is_taken = false;
    T4_PARALLEL(num_threads(launch->worker_count))
    {
        emu_worker own = {.launch = launch, .clock = SOLO_INSTRUCTIONS};
        emu_worker *worker = atomic_exchange(&first_is_taken, true) ? &own : first;
        count_worker(launch, worker == &own);
        work(worker, UINT64_MAX);
        set_waiting(worker, false);
        count_worker(launch, -1);
        release_worker(&own);
    }
}

/* Waking other threads costs more than a small launch does, so each launch starts on one. */
void t4_run_blocks(emu_launch *launch)
{
    emu_worker first = {.launch = launch, .random = {launch->options->schedule_seed}};
    uint32_t allowed = launch->worker_count;
    launch->worker_count = launch->active_workers = 1;
    launch->busy_workers = 1;
    work(&first, allowed > 1 ? SOLO_INSTRUCTIONS : UINT64_MAX);
    launch->worker_count = t4_min(allowed, 1 + launch->block_count - launch->next_block);
    if (launch->worker_count > 1 && !launch->stopped)
        work_together(&first);
    else
        work(&first, UINT64_MAX);
    release_worker(&first);
}
