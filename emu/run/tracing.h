/* Lists the instructions of one thread with their values, under the source lines that they are of.
 */
#ifndef T4_EMU_RUN_TRACING_H
#define T4_EMU_RUN_TRACING_H

#include "emu/core/report.h"

/* A line waits for the thread's next instruction, as a shuffle has no result until others come. */
typedef struct emu_tracing {
    uint64_t block;
    uint32_t warp, lane;
    const ptx_instr *last; /* NULL before the first */
    bool owes_results;
    emu_text place, line, sources, results;
} emu_tracing;

/* Sets launch->tracing to this, if the options ask for a thread of the launch. */
void t4_tracing_begin(emu_launch *launch, emu_tracing *tracing);

/* Before each instruction of an observed warp. `lanes` are those that its guard lets run. */
void t4_tracing_step(const emu_warp *warp, const ptx_instr *in, uint32_t active, uint32_t lanes);

void t4_tracing_end(const emu_launch *launch);

static inline bool emu_is_traced(const emu_warp *warp)
{
    const emu_tracing *tracing = warp->launch->tracing;
    return tracing && tracing->block == warp->block->number && tracing->warp == warp->index;
}

#endif
