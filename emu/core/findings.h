/* Faults that a launch runs on past. Each is kept once, however many threads make it, and however
 * often the compiler has copied its lines. */
#ifndef T4_EMU_CORE_FINDINGS_H
#define T4_EMU_CORE_FINDINGS_H

#include "emu/core/report.h"

enum {
    EMU_MOST_FINDINGS = 100
};

typedef struct emu_suspect {
    t4_emu_fault fault;
    const ptx_instr *in;    /* that the warp is at */
    const ptx_instr *other; /* the other side of a race, or what made an undefined value */
    uint64_t unless_polled; /* not 0: the address of what may yet prove to be a flag */
} emu_suspect;

typedef struct emu_finding {
    struct emu_finding *next;
    t4_emu_report report;
    uint64_t unless_polled;
    char text[];
} emu_finding;

/* False if a report would add nothing. It is quick, as most faults come again and again. */
bool t4_finding_is_new(emu_warp *warp, emu_suspect suspect);

/* Keeps the report, unless it names an allowed site. */
void t4_finding_add(emu_warp *warp, emu_suspect suspect, const emu_text *text);

/* The same, for a report in the form of t4_fault's. */
void t4_finding_at(emu_warp *warp, const ptx_instr *in, unsigned lane, t4_emu_fault fault,
                   const char *format, ...) __attribute__((format(printf, 5, 6)));

/* NULL if memory ran out. */
emu_finding *t4_finding_make(t4_emu_fault fault, uint64_t identity, const char *text);
void t4_findings_free(emu_finding *first);

#endif
