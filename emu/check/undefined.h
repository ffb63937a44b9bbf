/* Undefined values: those loaded from memory that nothing wrote, or shuffled from a lane outside
 * the mask. Compilers load ahead of a condition and libraries shuffle past the last lane, then drop
 * the value. So it is followed through the registers and shared memory, and reported only when it
 * is stored elsewhere, branched on or used as an address.
 */
#ifndef T4_EMU_CHECK_UNDEFINED_H
#define T4_EMU_CHECK_UNDEFINED_H

#include "emu/check/matrix.h"
#include "emu/core/access.h"

/* Reports at once any byte of this step that nothing wrote. */
void t4_undefined_report_read(const emu_access *access);

/* The result holds `size` bytes of what this step read, from `first` on. */
void t4_undefined_load(const emu_access *access, const ptx_operand *result, unsigned first,
                       unsigned size);

/* After a write to shared memory: bytes that got an undefined value count as unwritten. */
void t4_undefined_store(const emu_access *access);

/* Stains as many bytes at `to` as the lane reads in this step, where nothing wrote them. */
void t4_undefined_stain(const emu_access *access, unsigned lane, emu_stain *stain, void *to);

/* A stain of some registers; and the reverse, which adds to what is undefined in them. */
void t4_undefined_get(const emu_warp *warp, const ptx_operand *first, int count, emu_stain *stain);
void t4_undefined_put(emu_warp *warp, const ptx_operand *first, int count, const emu_stain *stain);

/* The lane has stored the bytes whose stain is at `from`. */
void t4_undefined_store_stained(const emu_access *access, unsigned lane, const emu_stain *stain,
                                const void *from);

/* Each lane has just received the value of lane source[lane]. */
void t4_undefined_shuffle(emu_warp *warp, const ptx_instr *in, uint32_t lanes,
                          const uint32_t *source);

/* Before each instruction, once the warp has any. `lanes` are those that its guard lets run. */
void t4_undefined_follow(emu_warp *warp, const ptx_instr *in, uint32_t active, uint32_t lanes);

#endif
