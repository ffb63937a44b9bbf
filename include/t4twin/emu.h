/* The PTX emulator: runs any sm_75 kernel on the CPU, as a T4 would. */
#ifndef T4TWIN_EMU_H
#define T4TWIN_EMU_H

#include "t4twin/types.h"

typedef struct t4_emu t4_emu;               /* an emulated GPU: its memory and modules */
typedef struct t4_emu_module t4_emu_module; /* loaded PTX; it lives as long as its t4_emu */

/* All zeros is a T4 with every check on. */
typedef struct t4_emu_options {
    t4_arch arch;
    bool unchecked;              /* leave only the bounds and alignment checks */
    uint64_t schedule_seed;      /* not 0: interleave warps and blocks in an order that replays */
    uint64_t instruction_budget; /* warp instructions a launch may run; 0 for the default */
} t4_emu_options;

typedef struct t4_emu_launch {
    const char *kernel;
    uint32_t grid[3];
    uint32_t block[3];
    uint32_t shared_bytes;   /* dynamic shared memory */
    const void *const *args; /* a pointer to each parameter's value, as cuLaunchKernel takes */
    size_t arg_count;
} t4_emu_launch;

T4_API t4_status t4_emu_create(const t4_emu_options *options, t4_emu **emu, t4_error *error);
T4_API void t4_emu_destroy(t4_emu *emu);

/* `name` is the file name that messages give. The text need not outlive the call. */
T4_API t4_status t4_emu_load(t4_emu *emu, const char *name, const char *ptx, size_t size,
                             t4_emu_module **module, t4_error *error);

/* Global memory, aligned to 256 bytes and exactly `size` long. It starts unwritten. */
T4_API t4_status t4_emu_alloc(t4_emu *emu, size_t size, uint64_t *address, t4_error *error);
T4_API t4_status t4_emu_free(t4_emu *emu, uint64_t address, t4_error *error);
T4_API t4_status t4_emu_write(t4_emu *emu, uint64_t address, const void *bytes, size_t size,
                              t4_error *error);
T4_API t4_status t4_emu_read(t4_emu *emu, uint64_t address, void *bytes, size_t size,
                             t4_error *error);
T4_API t4_status t4_emu_fill(t4_emu *emu, uint64_t address, uint8_t value, size_t size,
                             t4_error *error);

/* Runs a kernel to its end. A fault in it is T4_ERR_FAULT; a bad launch is T4_ERR_INPUT. */
T4_API t4_status t4_emu_run(t4_emu *emu, t4_emu_module *module, const t4_emu_launch *launch,
                            t4_error *error);

#endif
