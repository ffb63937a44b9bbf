/* One access of a warp to memory, as the instructions, the checks and the counters see it. */
#ifndef T4_EMU_CORE_ACCESS_H
#define T4_EMU_CORE_ACCESS_H

#include "emu/core/machine.h"

enum {
    EMU_READS = 1,
    EMU_WRITES = 2,
    EMU_STRONG = 4, /* a volatile store or poll, an atomic, or with a memory order */
};

typedef struct emu_access {
    /* Aligned, because a vector store across two cache lines is slow to read back. */
    _Alignas(64) uint32_t low[EMU_LANES];
    uint32_t high[EMU_LANES];   /* with `low`, the generic addresses */
    uint32_t offset[EMU_LANES]; /* a lane outside the step has one that is safe to read */
    emu_warp *warp;
    const ptx_instr *in;
    uint32_t size, kind;
    uint32_t left; /* lanes that no step has given yet */

    uint32_t lanes;
    uint8_t *bytes;
    emu_allocation *allocation; /* in global and constant memory */
    ptx_space space;            /* PTX_REG for a lane that is refused */

    /* For each lane of the step, a bit for each byte it reads that nothing wrote. */
    uint32_t unwritten_lanes;
    uint16_t unwritten[EMU_LANES];
} emu_access;

static inline uint64_t emu_address(const emu_access *access, unsigned lane)
{
    return (uint64_t)access->high[lane] << 32 | access->low[lane];
}

static inline void emu_set_address(emu_access *access, unsigned lane, uint64_t address)
{
    access->low[lane] = (uint32_t)address;
    access->high[lane] = address >> 32;
}

/* The upper word of a space's generic addresses; 0 for global memory. */
static inline uint32_t emu_window(ptx_space space)
{
    return space >= PTX_SHARED ? EMU_WINDOW_SHARED + (space - PTX_SHARED) : 0;
}

#endif
