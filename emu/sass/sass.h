/* Machine code as the rest of the emulator sees it. docs/machine-code.md is its manual. */
#ifndef T4_EMU_SASS_SASS_H
#define T4_EMU_SASS_SASS_H

#include "emu/core/machine.h"
#include "emu/ptx/module.h"

/* As t4_ptx_read_module and t4_ptx_decode, for a cubin. */
t4_status t4_sass_read_module(t4_emu_module *module, const char *name, const void *bytes,
                              size_t size, t4_error *error);
t4_status t4_sass_decode_kernel(t4_emu_module *module, ptx_function *kernel, t4_error *error);

/* Gives the program's constant operands this launch's values. */
void t4_sass_bind(const emu_launch *launch);

/* Before each word: stops the launch if the control codes let it use a register too soon.
 * `lanes` are those of `active` that its guard lets run. */
void t4_sass_check_hazards(emu_warp *warp, const ptx_instr *in, uint32_t active, uint32_t lanes);

/* "R4" or "UP0". False for a row that is none of the machine's registers. */
bool t4_sass_name_register(const ptx_program *program, const ptx_operand *o, char *name,
                           size_t size);

#endif
