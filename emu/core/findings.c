#include "emu/core/findings.h"

#include <stdlib.h>

#include "base/sites.h"
#include "base/text.h"

enum {
    CACHED = 4096
};

static uint64_t mix(uint64_t hash, uint64_t more)
{
    t4_random random = {hash * 31 + more};
    return t4_random_bits(&random);
}

static uint64_t lines_of(uint64_t hash, const ptx_instr *in)
{
    for (const ptx_location *at = in->location; at; at = at->inlined_at)
        hash = mix(hash, (uint64_t)at->file << 32 | at->line);
    return in->location ? hash : mix(hash, in->line);
}

/* A race is its two places, in either order. An undefined value is where it was made. */
static uint64_t identity_of(const emu_warp *warp, emu_suspect s)
{
    uint64_t kind = mix((uintptr_t)warp->launch->program, 2 * s.fault + !s.unless_polled);
    if (s.fault == T4_EMU_RACE && s.other)
        return (lines_of(kind, s.in) + lines_of(kind, s.other)) | 1;
    for (const emu_frame *frame = warp->frame; frame->caller && frame->depth < 8;
         frame = frame->caller)
        kind = lines_of(kind, emu_instr_at(warp, frame->call));
    return lines_of(kind, s.other ? s.other : s.in) | 1;
}

static bool is_wanted(const emu_launch *launch, uint64_t identity)
{
    const emu_finding *found = launch->findings;
    while (found && found->report.identity != identity)
        found = found->next;
    return !found && launch->finding_count < EMU_MOST_FINDINGS;
}

bool t4_finding_is_new(emu_warp *warp, emu_suspect s)
{
    emu_worker *worker = warp->worker;
    if (!worker->seen_faults)
        worker->seen_faults = t4_worker_take(worker, CACHED * sizeof *worker->seen_faults);
    uint64_t key = mix((uintptr_t)s.in + 2 * s.fault + !s.unless_polled, (uintptr_t)s.other << 20);
    for (const emu_frame *frame = warp->frame; frame->caller && frame->depth < 8;
         frame = frame->caller)
        key = mix(key, frame->call);
    if (worker->seen_faults[key % CACHED] == key)
        return false;
    worker->seen_faults[key % CACHED] = key;
    uint64_t identity = identity_of(warp, s);
    emu_spin_lock(&warp->launch->lock);
    bool wanted = is_wanted(warp->launch, identity);
    emu_spin_unlock(&warp->launch->lock);
    return wanted;
}

static bool is_allowed(const char *sites, t4_emu_fault fault, const char *text)
{
    t4_site_kind kind = fault == T4_EMU_RACE        ? T4_SITE_RACE
                        : fault == T4_EMU_UNWRITTEN ? T4_SITE_UNWRITTEN
                        : fault == T4_EMU_WARP_MASK ? T4_SITE_MASK
                                                    : T4_SITE_BOUNDS;
    return fault != T4_EMU_MISALIGNED && t4_sites_allow(sites, kind, text);
}

emu_finding *t4_finding_make(t4_emu_fault fault, uint64_t identity, const char *text)
{
    emu_text safe;
    size_t size = strlen(t4_escape_lines(safe.chars, sizeof safe.chars, text)) + 1;
    emu_finding *made = calloc(1, sizeof *made + size);
    if (made)
        made->report = (t4_emu_report){fault, identity, memcpy(made->text, safe.chars, size)};
    return made;
}

void t4_finding_add(emu_warp *warp, emu_suspect s, const emu_text *text)
{
    emu_launch *launch = warp->launch;
    if (is_allowed(launch->options->allowed_sites, s.fault, text->chars))
        return;
    emu_finding *made = t4_finding_make(s.fault, identity_of(warp, s), text->chars);
    if (!made)
        t4_stop(warp->worker, T4_ERR_FAULT, s.fault, text->chars);
    made->unless_polled = s.unless_polled;
    if ((s.fault == T4_EMU_OUT_OF_BOUNDS || s.fault == T4_EMU_MISALIGNED) && !launch->strays)
        launch->strays = 1;
    emu_spin_lock(&launch->lock);
    if (is_wanted(launch, made->report.identity)) {
        /* A missing barrier shows first as an uninitialised read, and the race explains that. */
        emu_finding **place = &launch->findings;
        while (*place && (s.fault != T4_EMU_RACE || (*place)->report.fault != T4_EMU_UNWRITTEN))
            place = &(*place)->next;
        made->next = *place;
        *place = made;
        launch->finding_count++;
    } else {
        free(made);
    }
    emu_spin_unlock(&launch->lock);
}

void t4_finding_at(emu_warp *warp, const ptx_instr *in, unsigned lane, t4_emu_fault fault,
                   const char *format, ...)
{
    emu_text text = {0};
    va_list args;
    va_start(args, format);
    t4_say_fault(&text, warp, in, lane, fault, format, args);
    va_end(args);
    t4_finding_add(warp, (emu_suspect){fault, .in = in}, &text);
}

void t4_findings_free(emu_finding *first)
{
    for (emu_finding *next; first; first = next) {
        next = first->next;
        free(first);
    }
}
