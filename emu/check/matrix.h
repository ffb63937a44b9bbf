/* Which outputs of mma, wmma.mma or movmatrix an undefined input reaches. */
#ifndef T4_EMU_CHECK_MATRIX_H
#define T4_EMU_CHECK_MATRIX_H

#include "emu/core/machine.h"

enum {
    EMU_FRAGMENT_REGISTERS = 8
};

/* A matrix is moved in two copies: its values, and a stain, whose undefined bytes are not zero. */
typedef struct emu_stain {
    uint32_t registers[EMU_FRAGMENT_REGISTERS][EMU_LANES];
    const struct emu_undefined_origin *origin; /* while it is NULL, all is defined */
} emu_stain;

/* Fills in the registers of the results' stain. `sources` has one for each eight source registers.
 */
void t4_matrix_stain(emu_warp *warp, const ptx_instr *in, const emu_stain *sources,
                     emu_stain *results);

#endif
