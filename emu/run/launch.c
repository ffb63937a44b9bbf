/* One launch: its limits, its set-up, and what is said when it ends. */
#include "emu/run/launch.h"

#include <inttypes.h>
#include <stdlib.h>
#ifdef _OPENMP
#include <omp.h>
#endif

#include "base/demangle.h"
#include "base/error.h"
#include "base/text.h"
#include "base/util.h"
#include "emu/check/flags.h"
#include "emu/check/footprint.h"
#include "emu/check/shadow.h"
#include "emu/core/findings.h"
#include "emu/count/counters.h"
#include "emu/run/run.h"
#include "emu/run/tracing.h"
#include "emu/sass/sass.h"

enum {
    WORKSPACE_BYTES = 256 /* where grid.sync() keeps its counter */
};

static t4_status check_extents(const char *what, const uint32_t given[3], const uint32_t most[3],
                               t4_error *error)
{
    for (int axis = 0; axis < 3; axis++)
        if (!given[axis] || given[axis] > most[axis])
            return T4_BAD_INPUT(error, "the %s's %c extent is %u; a T4 takes 1 to %u", what,
                                "xyz"[axis], given[axis], most[axis]);
    return T4_OK;
}

static t4_status check_request(const t4_emu_kernel *kernel, const t4_emu_launch *request,
                               t4_error *error)
{
    const uint32_t *block = request->block, *required = kernel->required_block;
    T4_TRY(check_extents("grid", request->grid, (uint32_t[]){INT32_MAX, 65535, 65535}, error));
    T4_TRY(check_extents("block", block, (uint32_t[]){1024, 1024, 64}, error));
    uint32_t threads = block[0] * block[1] * block[2];
    if (threads > kernel->max_threads)
        return T4_BAD_INPUT(error, "a block of %u threads; %s at most %u", threads,
                            threads > T4_BLOCK_THREADS ? "a T4 takes" : "its launch bounds allow",
                            threads > T4_BLOCK_THREADS ? T4_BLOCK_THREADS : kernel->max_threads);
    if (!t4_sm_blocks(&t4_turing_sm, threads, kernel->registers, 0, NULL))
        return T4_BAD_INPUT(error,
                            "a block of %u threads with %u registers each does not fit an SM",
                            threads, kernel->registers);
    if (required[0] && memcmp(block, required, sizeof request->block) != 0)
        return T4_BAD_INPUT(error, "its .reqntid requires a block of %u,%u,%u", required[0],
                            required[1], required[2]);
    if (request->shared_bytes > T4_SM_SHARED_BYTES - kernel->shared_bytes)
        return T4_BAD_INPUT(error,
                            "%u bytes of dynamic and %u of static shared memory; a T4 has %d",
                            request->shared_bytes, kernel->shared_bytes, T4_SM_SHARED_BYTES);
    if (request->arg_count != kernel->param_count)
        return T4_BAD_INPUT(error, "it takes %zu argument%s, not %zu", kernel->param_count,
                            kernel->param_count == 1 ? "" : "s", request->arg_count);
    for (size_t i = 0; i < request->arg_count; i++)
        if (!request->args || !request->args[i])
            return T4_BAD_INPUT(error, "the pointer to argument %zu is NULL", i + 1);
    return T4_OK;
}

static uint32_t resident_limit(const emu_launch *launch)
{
    uint32_t shared = launch->program->static_shared_bytes + launch->dynamic_bytes;
    return T4_SMS *
           t4_sm_blocks(&t4_turing_sm, launch->threads, launch->program->registers, shared, NULL);
}

static uint32_t worker_count(const emu_launch *launch)
{
    const t4_emu_options *options = launch->options;
    if (options->schedule_seed || options->count || options->coverage_size ||
        launch->program->uses_heap || launch->program->prints)
        return 1;
#ifdef _OPENMP
    uint64_t wanted = options->threads ? options->threads : (uint32_t)omp_get_max_threads();
    return t4_min(t4_min(wanted, launch->block_count), launch->resident_limit);
#else
    return 1;
#endif
}

static void plan(emu_launch *launch, const t4_emu_launch *request)
{
    const ptx_program *program = launch->program;
    memcpy(launch->grid, request->grid, sizeof launch->grid);
    memcpy(launch->block, request->block, sizeof launch->block);
    launch->block_count = (uint64_t)launch->grid[0] * launch->grid[1] * launch->grid[2];
    launch->threads = launch->block[0] * launch->block[1] * launch->block[2];
    launch->warps = t4_ceil_div(launch->threads, EMU_LANES);
    launch->dynamic_bytes = request->shared_bytes;
    launch->shared_bytes =
        program->shared[program->shared_count - 1].offset + request->shared_bytes;
    launch->param_bytes = program->param_bytes;
    launch->resident_limit = resident_limit(launch);
    if (launch->options->count && launch->options->sample_waves && !request->cooperative)
        launch->block_count = t4_min(launch->block_count, (uint64_t)launch->options->sample_waves *
                                                              launch->resident_limit);
    launch->worker_count = worker_count(launch);
    launch->checks_unwritten = launch->memory->tracks_writes;
    launch->checks_hazards = program->machine && !launch->options->unchecked;
    launch->checks_races = !launch->options->unchecked && !launch->options->allow_races;
    if (launch->checks_races && !t4_stamp_format(launch)) {
        launch->checks_races = false;
        launch->races_thinned = true;
    }
}

static void notice(const emu_launch *launch, const ptx_instr *in, const char *what)
{
    if (!launch->options->notice)
        return;
    emu_text text = {0};
    t4_say(&text, "kernel %s: %s", T4_SHOWN(launch->program->name), what);
    if (in) {
        t4_say(&text, "; the first is at ");
        t4_say_place(&text, launch->program, in);
    }
    char safe[sizeof text.chars];
    t4_escape(safe, sizeof safe, text.chars);
    launch->options->notice(launch->options->sink_context, safe, strlen(safe));
}

static void give_notices(const emu_launch *launch)
{
    const ptx_program *program = launch->program;
    if (program->approximate)
        notice(launch, program->approximate,
               "bits may differ from a GPU's, because ptxas may fold a constant into an .approx or "
               ".full instruction");
    if (program->fusable)
        notice(launch, program->fusable,
               "bits may differ from a GPU's, because ptxas may fuse a mul and an add that have no "
               ".rn, if it can remove the branch between them");
}

/* Leaves out the races on what proved to be flags, and adds what stopped the launch. */
static t4_status keep_findings(t4_emu *emu, emu_launch *launch)
{
    emu_finding **end = &emu->last_findings;
    for (emu_finding *found = launch->findings, *next; found; found = next) {
        next = found->next;
        if (found->unless_polled && t4_flags_is_polled(launch, found->unless_polled)) {
            free(found);
        } else {
            *end = found;
            end = &found->next;
        }
    }
    t4_status status = launch->error.status;
    *end = status == T4_ERR_FAULT ? t4_finding_make(launch->fault, 0, launch->error.message) : NULL;
    return emu->last_findings ? T4_ERR_FAULT : status;
}

static t4_status conclude(t4_emu *emu, emu_launch *launch, t4_error *error)
{
    if (launch->races_thinned)
        notice(launch, NULL, "it is too large for the whole race check, so a race may be missed");
    if (launch->finding_count >= EMU_MOST_FINDINGS)
        notice(launch, NULL, "it may have more faults than are reported");
    t4_status status = keep_findings(emu, launch);
    if (status == T4_OK)
        return status;
    const emu_finding *found = emu->last_findings;
    emu_text text = {0};
    t4_say(&text, "%s", found ? found->text : launch->error.message);
    uint32_t left_out = 0;
    while (found && (found = found->next))
        if (text.length + strlen(found->text) + 32 < sizeof text.chars)
            t4_say(&text, "\nalso: %s", found->text);
        else
            left_out++;
    if (left_out)
        t4_say(&text, "\nand %u more", left_out);
    if (launch->stopped && launch->error.status != status)
        notice(launch, NULL, launch->error.message);
    return T4_FAIL(error, status, "%s", text.chars);
}

static t4_status run(t4_emu *emu, emu_launch *launch, t4_error *error)
{
    if (emu->options.count && !(launch->counting = t4_count_begin(launch, &emu->stats_arena)))
        return T4_NO_MEMORY(error, "the counters");
    if (launch->checks_races && launch->program->stores_volatile &&
        !(launch->polled =
              t4_arena_take(&launch->order.arena, EMU_POLLED_WORDS * sizeof *launch->polled)))
        return T4_NO_MEMORY(error, "the race check");
    if (launch->program->machine)
        t4_sass_bind(launch);
    emu_tracing tracing;
    t4_tracing_begin(launch, &tracing);
    t4_run_blocks(launch);
    t4_tracing_end(launch);
    launch->tracing = NULL;
    if (launch->footprint)
        t4_footprint_collect(launch);
    t4_status status = conclude(emu, launch, error);
    if (launch->counting && status == T4_OK && !(emu->last_stats = t4_count_end(launch)))
        status = T4_NO_MEMORY(error, "the counters");
    for (size_t i = 0; i < emu->memory.count; i++) {
        emu_allocation *allocation = emu->memory.sorted[i];
        t4_shadow_free(allocation->shadow);
        allocation->shadow = NULL;
        allocation->traffic = NULL;
        allocation->waits = 0;
    }
    t4_arena_release(&launch->order.arena);
    return status;
}

static t4_status run_cooperatively(t4_emu *emu, emu_launch *launch, t4_error *error)
{
    if (launch->block_count > launch->resident_limit)
        return T4_BAD_INPUT(error,
                            "a cooperative launch of %" PRIu64 " blocks; a T4 holds %u of these",
                            launch->block_count, launch->resident_limit);
    emu_allocation *workspace;
    T4_TRY(t4_memory_allocate(&emu->memory, EMU_FROM_GLOBAL_VARIABLE, WORKSPACE_BYTES, &workspace,
                              error));
    strcpy(workspace->label, "the grid's barrier");
    launch->workspace = workspace->address;
    t4_status status = run(emu, launch, error);
    t4_memory_free(&emu->memory, workspace);
    return status;
}

t4_status t4_launch_kernel(t4_emu_module *module, ptx_function *kernel,
                           const t4_emu_launch *request, t4_error *error)
{
    if (check_request(&kernel->description, request, error) != T4_OK) {
        t4_error_prefix(error, "cannot launch %s", T4_SHOWN(kernel->name));
        return T4_ERR_INPUT;
    }
    t4_emu *emu = module->owner;
    emu_launch launch = {.options = &emu->options,
                         .program = kernel->program,
                         .memory = &emu->memory,
                         .footprint = emu->footprint,
                         .strict_fences = emu->strict_fences || module->exacting,
                         .number = ++emu->launches};
    plan(&launch, request);
    if (!kernel->noticed)
        give_notices(&launch);
    kernel->noticed = true;

    launch.params = calloc(launch.param_bytes + 1, 1);
    if (!launch.params)
        return T4_NO_MEMORY(error, "the kernel's arguments");
    for (size_t i = 0; i < request->arg_count; i++) {
        const t4_emu_param *param = &kernel->description.params[i];
        memcpy(launch.params + param->offset, request->args[i], param->size);
    }
    t4_status status =
        request->cooperative ? run_cooperatively(emu, &launch, error) : run(emu, &launch, error);
    free(launch.params);
    return status;
}
