/* A load whose value is dropped is no race: compilers load ahead of a condition, and Triton's spare
 * threads repeat the work of others and store nothing.
 *
 * emu/ptx/uses.c marks the loads that may be dropped. The race check of such a load waits, while
 * its value is followed through the registers, and is made for the lanes that come to use it.
 * It cannot wait past a call or anything that orders accesses: there a value that is still live
 * counts as used. So do all, once a warp has too many, until its block's next barrier. */
#ifndef T4_EMU_CHECK_DROPPED_H
#define T4_EMU_CHECK_DROPPED_H

#include <limits.h>

#include "emu/check/shadow.h"

bool t4_dropped_can_wait(const emu_access *access);
void t4_dropped_wait(const emu_access *access);

/* Before each instruction, while any check waits. `lanes` are those that its guard lets run. */
void t4_dropped_follow(emu_warp *warp, const ptx_instr *in, uint32_t active, uint32_t lanes);

/* While any check waits: each lane has just received the value of lane source[lane]. */
void t4_dropped_shuffle(emu_warp *warp, const ptx_instr *in, uint32_t lanes,
                        const uint32_t *source);

/* All the checks of one step in shared or global memory. */
static inline void emu_check_access(emu_access *access)
{
    emu_allocation *allocation = access->allocation;
    if (allocation && access->kind & EMU_WRITES && allocation->waits >= 0)
        allocation->waits = INT_MIN;
    bool waits = access->in->droppable && t4_dropped_can_wait(access);
    t4_shadow_check(access, !waits);
    if (waits)
        t4_dropped_wait(access);
}

#endif
