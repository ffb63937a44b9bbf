/* Which registers of the routine just read hold a value that may yet matter. */
#ifndef T4_EMU_PTX_LIVENESS_H
#define T4_EMU_PTX_LIVENESS_H

#include "emu/ptx/decoder.h"

/* A set has a bit for each register, or for each row once they are placed. */
typedef struct ptx_liveness {
    const ptx_routine *routine;
    uint32_t first; /* instruction */
    bool placed;
    bool (*ends_block)(const ptx_instr *in); /* besides those with a flow */

    /* The results, with an item for each instruction. Only the ends of blocks have a set. */
    ptx_instr *code;
    uint32_t length, words;
    uint64_t **before, **after;
    bool *is_dead;
} ptx_liveness;

/* False if the routine is too large or too tangled. */
bool t4_ptx_find_live(ptx_decoder *decoder, ptx_liveness *live);

/* Whether its only effect is on its results. */
bool t4_ptx_is_pure(const ptx_instr *in);

bool t4_ptx_set_has(const ptx_liveness *live, const uint64_t *set, const ptx_operand *operand);
void t4_ptx_set_put(const ptx_liveness *live, uint64_t *set, const ptx_operand *operand, bool on);

#endif
