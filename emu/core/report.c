#include "emu/core/report.h"

#include <inttypes.h>
#include <stdio.h>

#include "base/demangle.h"
#include "base/error.h"
#include "base/util.h"

enum {
    SHOWN_CALLS = 6,
    SHOWN_PLACES = 6,
    NEAR_BYTES = 1 << 19
};

static void say_list(emu_text *text, const char *format, va_list args)
{
    size_t room = sizeof text->chars - text->length;
    int wanted = vsnprintf(text->chars + text->length, room, format, args);
    text->length += t4_min(t4_max(wanted, 0), room - 1);
}

void t4_say(emu_text *text, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    say_list(text, format, args);
    va_end(args);
}

static void say_point(emu_text *text, const char *name, uint64_t index, const uint32_t box[3])
{
    t4_say(text, "%s (%u,%u,%u)", name, emu_coordinate(index, box, 0),
           emu_coordinate(index, box, 1), emu_coordinate(index, box, 2));
}

void t4_say_thread(emu_text *text, const emu_launch *launch, uint64_t block, uint32_t thread)
{
    say_point(text, "thread", thread, launch->block);
    say_point(text, " of block", block, launch->grid);
}

static void say_location(emu_text *text, const char *before, const ptx_location *location)
{
    t4_say(text, "%s%s:%u", before, location->file_name, location->line);
}

void t4_say_place(emu_text *text, const ptx_program *program, const ptx_instr *in)
{
    const ptx_location *innermost = in->location;
    if (innermost)
        say_location(text, "", innermost);
    t4_say(text, program->machine ? "%s%s:0x%04x: %s%s" : "%s%s:%u: %s%s", innermost ? " (" : "",
           program->module_name, in->line, in->spelling, innermost ? ")" : "");
    if (!innermost)
        return;
    /* Templates can nest deeper than a message has room for. */
    const ptx_location *own = t4_ptx_own_location(innermost);
    bool skipped = false;
    int depth = 0;
    for (const ptx_location *at = innermost->inlined_at; at; at = at->inlined_at) {
        bool shown = ++depth <= SHOWN_CALLS || at == own || !at->inlined_at;
        if (shown)
            say_location(text, skipped ? ", ... inlined at " : ", inlined at ", at);
        skipped = !shown;
    }
}

static void say_offset(emu_text *text, int64_t offset, const char *name, uint64_t size)
{
    if (offset < 0)
        t4_say(text, ", %" PRId64 " bytes before ", -offset);
    else if ((uint64_t)offset >= size)
        t4_say(text, ", offset %" PRId64 ", past the end of ", offset);
    else
        t4_say(text, ", offset %" PRId64 " in ", offset);
    t4_say(text, "%s (%" PRIu64 " bytes)", *name ? T4_SHOWN(name) : "an allocation", size);
}

static void say_shared(emu_text *text, const emu_launch *launch, uint32_t address)
{
    const ptx_shared *near = launch->program->shared;
    const ptx_shared *dynamic = near + launch->program->shared_count - 1;
    while (near != dynamic && (near + 1 != dynamic || launch->dynamic_bytes) &&
           (int32_t)address > (int32_t)(near->address + near->size + near[1].address) / 2)
        near++;
    t4_say(text, "shared address 0x%x", address);
    say_offset(text, (int32_t)(address - near->address), near->name,
               near == dynamic ? launch->dynamic_bytes : near->size);
}

void t4_say_address(emu_text *text, const emu_launch *launch, uint64_t address)
{
    uint32_t window = address >> 32, low = (uint32_t)address;
    if (window == EMU_WINDOW_SHARED) {
        say_shared(text, launch, low);
    } else if (window == EMU_WINDOW_LOCAL) {
        t4_say(text, "local address 0x%x", low);
    } else if (window == EMU_WINDOW_PARAM) {
        t4_say(text, "param address 0x%x", low);
        say_offset(text, (int32_t)low, "the kernel's parameters", launch->param_bytes);
    } else {
        bool constant = window == EMU_WINDOW_CONST;
        t4_say(text, "%s address 0x%" PRIx64, constant ? "const" : "global",
               constant ? low : address);
        const emu_allocation *near = t4_memory_nearest(launch->memory, address);
        if (near && address - near->address + NEAR_BYTES < near->size + 2 * NEAR_BYTES)
            say_offset(text, (int64_t)(address - near->address), near->label, near->size);
        else
            t4_say(text, address < NEAR_BYTES ? ", a null pointer" : ", in no live allocation");
    }
}

static void say_stack(emu_text *text, const emu_warp *warp, const ptx_instr *in,
                      const emu_frame *frame)
{
    t4_say(text, "\n    at ");
    t4_say_place(text, warp->launch->program, in);
    for (int shown = 0; frame && frame->caller; frame = frame->caller, shown++) {
        /* The outermost call is the likeliest to be in the user's own file. */
        if (shown >= SHOWN_CALLS && frame->caller->caller)
            continue;
        t4_say(text, "\n    %scalled from ", shown > SHOWN_CALLS ? "... " : "");
        t4_say_place(text, warp->launch->program, emu_instr_at(warp, frame->call));
    }
}

void t4_say_culprit(emu_text *text, const emu_warp *warp, const ptx_instr *in, unsigned lane)
{
    t4_say_thread(text, warp->launch, warp->block->number, warp->index * EMU_LANES + lane);
    say_stack(text, warp, in, warp->frame);
}

void t4_say_heading(emu_text *text, const emu_launch *launch, t4_emu_fault fault)
{
    static const char *const names[] = {
        [T4_EMU_OUT_OF_BOUNDS] = "out-of-bounds access",
        [T4_EMU_MISALIGNED] = "misaligned access",
        [T4_EMU_UNWRITTEN] = "read of uninitialised memory",
        [T4_EMU_RACE] = "data race",
        [T4_EMU_WARP_MASK] = "wrong lanes in a warp-wide instruction",
        [T4_EMU_DEADLOCK] = "deadlock",
        [T4_EMU_BUDGET] = "instruction budget exceeded",
        [T4_EMU_TRAP] = "trap",
        [T4_EMU_ASSERT] = "assertion failed",
        [T4_EMU_STACK_OVERFLOW] = "stack overflow",
        [T4_EMU_BAD_OPERAND] = "illegal operand",
        [T4_EMU_HAZARD] = "wrong control code",
    };
    t4_say(text, "%s in kernel %s: ", names[fault], T4_SHOWN(launch->program->name));
}

void t4_say_fault(emu_text *text, const emu_warp *warp, const ptx_instr *in, unsigned lane,
                  t4_emu_fault fault, const char *format, va_list args)
{
    t4_say_heading(text, warp->launch, fault);
    say_list(text, format, args);
    t4_say(text, "\n  by ");
    t4_say_culprit(text, warp, in, lane);
}

void t4_stop(emu_worker *worker, t4_status status, t4_emu_fault fault, const char *report)
{
    emu_launch *launch = worker->launch;
    emu_let_go(worker, EMU_INNER_LOCK);
    emu_let_go(worker, EMU_OUTER_LOCK);
    if (!atomic_exchange(&launch->stopped, true)) {
        launch->fault = fault;
        t4_error_set(&launch->error, status, "%s", report);
    }
    longjmp(worker->escape, 1);
}

void t4_fault(emu_warp *warp, const ptx_instr *in, unsigned lane, t4_emu_fault fault,
              const char *format, ...)
{
    emu_text text = {0};
    va_list args;
    va_start(args, format);
    t4_say_fault(&text, warp, in, lane, fault, format, args);
    va_end(args);
    t4_stop(warp->worker, T4_ERR_FAULT, fault, text.chars);
}

/* The barrier or the mask that a path waits for. */
static uint32_t awaited(emu_warp *warp, const emu_path *path)
{
    const ptx_instr *in = emu_instr_at(warp, path->pc);
    unsigned lane = __builtin_ctz(path->lanes);
    emu_enter(warp, path->frame);
    if (path->wait == EMU_AT_BARRIER || path->wait == EMU_IN_BARRIER)
        return emu_get(warp, &in->operand[in->operand->is_result], lane);
    if (path->wait == EMU_AT_CONVERGENCE)
        return emu_row(warp, in->operand)[lane];
    return path->wait == EMU_AT_MASKED ? warp->members[lane] : 0;
}

static void say_path(emu_text *text, emu_warp *warp, const emu_path *path)
{
    unsigned lane = __builtin_ctz(path->lanes);
    t4_say(text, "\n  ");
    t4_say_thread(text, warp->launch, warp->block->number, warp->index * EMU_LANES + lane);
    t4_say(text, ", with lanes 0x%08x of its warp, ", path->lanes);
    if (path->wait == EMU_READY)
        t4_say(text, "is still running");
    else if (path->wait == EMU_AT_MASKED || path->wait == EMU_AT_CONVERGENCE)
        t4_say(text, "waits for the lanes of mask 0x%08x", awaited(warp, path));
    else if (path->wait == EMU_AT_ALIGNED)
        t4_say(text, "waits for all 32 lanes");
    else
        t4_say(text, "waits at barrier %u", awaited(warp, path));
    say_stack(text, warp, emu_instr_at(warp, path->pc), path->frame);
}

void t4_fault_stuck(emu_worker *worker, const emu_block *only, t4_emu_fault fault, const char *why)
{
    emu_text text = {0};
    t4_say_heading(&text, worker->launch, fault);
    t4_say(&text, "%s", why);
    uint64_t shown[SHOWN_PLACES];
    uint32_t count = 0;
    for (uint32_t b = 0; b < worker->resident_count; b++) {
        emu_block *block = worker->resident[b];
        EMU_EACH_LANE (w, only && block != only ? 0 : block->live) {
            emu_warp *warp = &block->warps[w];
            for (const emu_path *path = warp->paths; path < warp->paths + warp->path_count;
                 path++) {
                uint64_t place = (uint64_t)awaited(warp, path) << 32 | path->pc;
                uint32_t same = 0;
                while (same < count && shown[same] != place)
                    same++;
                if (same == count && count < SHOWN_PLACES) {
                    shown[count++] = place;
                    say_path(&text, warp, path);
                }
            }
        }
    }
    t4_stop(worker, T4_ERR_FAULT, fault, text.chars);
}
