/* Which bytes of an instruction's results depend on given bytes of a source. Compilers load a
 * struct with its padding in one piece and then pick out the fields, so whole registers are too
 * coarse. */
#ifndef T4_EMU_CHECK_TAINT_H
#define T4_EMU_CHECK_TAINT_H

#include "emu/core/program.h"

/* Sets of bytes have a bit for each. The results count as laid end to end. */
uint32_t t4_taint_through(const emu_warp *warp, const ptx_instr *in, const ptx_operand *source,
                          uint32_t bytes);

/* The lanes in which the results depend on a source, if the others are as they seem. */
uint32_t t4_taint_lanes(const emu_warp *warp, const ptx_instr *in, uint32_t index);

static inline uint32_t emu_size_of(const ptx_operand *operand)
{
    return (ptx_bits(operand->type) + 7) / 8;
}

static inline uint32_t emu_bytes_of(const ptx_operand *operand)
{
    return (1u << emu_size_of(operand)) - 1;
}

#endif
