/* The emulator: runs any sm_75 kernel, as PTX or as machine code, on the CPU, as a T4 would.
 * docs/emulator.md is its manual. Calls on one t4_emu take turns; separate ones share nothing. */
#ifndef T4TWIN_EMU_H
#define T4TWIN_EMU_H

#include "t4twin/types.h"

typedef struct t4_emu t4_emu;               /* an emulated GPU: its memory and modules */
typedef struct t4_emu_module t4_emu_module; /* PTX or a cubin; it lives as long as its t4_emu */

typedef enum t4_emu_fault {
    T4_EMU_NO_FAULT,
    T4_EMU_OUT_OF_BOUNDS,
    T4_EMU_MISALIGNED,
    T4_EMU_UNWRITTEN, /* a read of memory that nothing wrote */
    T4_EMU_RACE,
    T4_EMU_WARP_MASK, /* a warp-wide instruction with the wrong lanes */
    T4_EMU_DEADLOCK,
    T4_EMU_BUDGET,
    T4_EMU_TRAP,
    T4_EMU_ASSERT,
    T4_EMU_STACK_OVERFLOW,
    T4_EMU_BAD_OPERAND, /* a call target, barrier, branch index or free() that cannot be */
    T4_EMU_HAZARD,      /* machine code uses a register before its control codes allow */
} t4_emu_fault;

/* Receives text that is not NUL-terminated. It must not call the t4_emu that called it. */
typedef void t4_emu_sink(void *context, const char *text, size_t size);

/* All zeros is a T4 with every check on. */
typedef struct t4_emu_options {
    t4_arch arch;
    uint32_t threads;       /* host threads; 0 for OpenMP's default */
    uint64_t schedule_seed; /* not 0: interleave warps and blocks in an order that replays */
    /* Warp instructions a launch may run. With 0 it is stopped once 2^28 have run without any
     * block finishing. */
    uint64_t instruction_budget;
    uint64_t memory_bytes; /* global memory; 0 for a T4's 16 GiB */
    bool portable;         /* do not use AVX2; the bits are the same */
    bool count;            /* keep the counters of t4twin/emu_stats.h; uses one host thread */
    bool unchecked;        /* leave only the bounds and alignment checks */
    bool allow_races;      /* these two switch off one check each */
    bool allow_unwritten;
    t4_emu_sink *print;  /* a kernel's printf, one call for each; dropped if NULL */
    t4_emu_sink *notice; /* once a kernel: one line for each way its bits may differ from a GPU's */
    /* Called now and then, by one thread at a time, with the blocks that have finished. */
    void (*progress)(void *context, uint64_t done, uint64_t total);
    void *sink_context;
    /* Counters that each branch direction a warp takes bumps, in the way libFuzzer expects. */
    uint8_t *coverage;
    size_t coverage_size;
    /* With `count`: machine code's cycles are modelled for this SM clock, and for at most so many
     * of a T4's SMs; 0 for 1590 and for all. */
    uint32_t clock_mhz, modelled_sms;
    /* With `count`: if not 0, only so many waves of blocks run. Results are then incomplete, the
     * counters are those blocks', and the cycles are scaled to the whole grid. */
    uint32_t sample_waves;
    /* Sites whose faults are harmless, as "[race:|unwritten:|mask:|bounds:]FILE:LINE,...". A fault
     * passes if its report would name one. With no kind, all but those of bounds do. */
    const char *allowed_sites;
    /* Gets a line for each instruction that one thread runs, in every kernel or in those that
     * answer to a name. This name and the sites are copied. */
    t4_emu_sink *trace;
    uint32_t traced_block[3], traced_thread[3];
    const char *traced_kernel;
} t4_emu_options;

typedef struct t4_emu_launch {
    const char *kernel;
    uint32_t grid[3];
    uint32_t block[3];
    uint32_t shared_bytes;   /* dynamic shared memory */
    const void *const *args; /* a pointer to each parameter's value, as cuLaunchKernel takes */
    size_t arg_count;
    bool cooperative; /* refuse a grid that a T4 cannot hold at once, and allow grid.sync() */
} t4_emu_launch;

typedef struct t4_emu_report {
    t4_emu_fault fault;
    uint64_t
        identity; /* of its kind and lines, the same in each launch; 0 if it stopped this one */
    const char *text;
} t4_emu_report;

typedef struct t4_emu_param {
    const char *name;
    uint32_t offset;
    uint32_t size;
} t4_emu_param;

/* Its pointers last as long as the module. */
typedef struct t4_emu_kernel {
    const char *name;
    const t4_emu_param *params;
    size_t param_count;
    uint32_t shared_bytes;      /* static shared memory, with that of the functions it calls */
    uint32_t local_bytes;       /* its own stack frame */
    uint32_t constant_bytes;    /* of the whole module */
    uint32_t max_threads;       /* from .maxntid or .reqntid; else 1024 */
    uint32_t required_block[3]; /* from .reqntid; else zeros */
    uint32_t min_blocks_per_sm; /* from .minnctapersm; else 0 */
    uint32_t max_registers;     /* from .maxnreg; else 0 */
    uint32_t ptx_version;       /* 78 for .version 7.8 */
    uint32_t target;            /* 75 for .target sm_75 */
    uint32_t registers;         /* that a thread of machine code has; 0 for PTX */
} t4_emu_kernel;

T4_API t4_status t4_emu_create(const t4_emu_options *options, t4_emu **emu, t4_error *error);
T4_API void t4_emu_destroy(t4_emu *emu);

/* `name` is the file name that messages give. `ptx` is PTX or an sm_75 cubin, and need not outlive
 * the call. A function's body is read when a kernel that needs it is first described or run. */
T4_API t4_status t4_emu_load(t4_emu *emu, const char *name, const char *ptx, size_t size,
                             t4_emu_module **module, t4_error *error);

/* Reads every body now, to find malformed PTX. What is legal but not emulated is passed over. */
T4_API t4_status t4_emu_validate(t4_emu *emu, t4_emu_module *module, t4_error *error);

/* The kernels in the order of the text; NULL after the last. */
T4_API const char *t4_emu_kernel_name(const t4_emu_module *module, size_t index);

/* Here and in a launch, a C++ kernel also answers to its demangled name, or to as much of it as
 * only one has: "scale", "scale<64>" or "ns::scale<64>(float*)". */
T4_API t4_status t4_emu_describe(t4_emu *emu, t4_emu_module *module, const char *name,
                                 t4_emu_kernel *kernel, t4_error *error);

/* A .global or .const variable, for t4_emu_read and t4_emu_write. The address of a managed one is
 * also a host pointer. */
T4_API t4_status t4_emu_symbol(const t4_emu_module *module, const char *name, uint64_t *address,
                               size_t *size, t4_error *error);

/* Global memory, aligned to 256 bytes and exactly `size` long. It starts unwritten. */
T4_API t4_status t4_emu_alloc(t4_emu *emu, size_t size, uint64_t *address, t4_error *error);
T4_API t4_status t4_emu_free(t4_emu *emu, uint64_t address, t4_error *error);
T4_API t4_status t4_emu_write(t4_emu *emu, uint64_t address, const void *bytes, size_t size,
                              t4_error *error);
T4_API t4_status t4_emu_read(t4_emu *emu, uint64_t address, void *bytes, size_t size,
                             t4_error *error);
T4_API t4_status t4_emu_fill(t4_emu *emu, uint64_t address, uint8_t value, size_t size,
                             t4_error *error);

/* Copies within global memory. Unwritten bytes stay so in the copy. The ranges may overlap. */
T4_API t4_status t4_emu_copy(t4_emu *emu, uint64_t to, uint64_t from, size_t size, t4_error *error);

/* Lets kernels use the caller's memory at its own address, as pinned and managed memory are used.
 * It counts as written. t4_emu_free ends that, and leaves the memory to the caller. */
T4_API t4_status t4_emu_map_host(t4_emu *emu, void *bytes, size_t size, t4_error *error);

/* Whether an allocation holds this address, and if so its extent. */
T4_API bool t4_emu_find(t4_emu *emu, uint64_t address, uint64_t *start, size_t *size);

/* How much kernels can have from malloc(). It starts as 8 MiB, as on a GPU. */
T4_API void t4_emu_set_heap_size(t4_emu *emu, uint64_t size);

/* Makes the race check demand the reader's fence after every atomic, as the PTX memory model does.
 * By default a ticket drawn by atomicAdd, atomicInc or atomicDec needs none. */
T4_API void t4_emu_set_strict_fences(t4_emu *emu, bool strict);

/* Denies a module two things that a T4 forgives: its fences are strict, and its shared memory does
 * not start at 0, as it does not from Ampere on. Call it before a kernel is described or run. */
T4_API void t4_emu_make_exacting(t4_emu_module *module);

/* Keeps each mul and add of a module's PTX apart, as ptxas --fmad=false does. Call it before a
 * kernel is described or run. */
T4_API void t4_emu_forbid_fusion(t4_emu_module *module);

/* Gives an allocation a name for reports and counters. */
T4_API t4_status t4_emu_label(t4_emu *emu, uint64_t address, const char *label, t4_error *error);

/* Runs a kernel to its end, past its faults where it can. They are T4_ERR_FAULT, with as many
 * reports as the message holds. A bad launch is T4_ERR_INPUT. */
T4_API t4_status t4_emu_run(t4_emu *emu, t4_emu_module *module, const t4_emu_launch *launch,
                            t4_error *error);

/* The last launch's first fault. */
T4_API t4_emu_fault t4_emu_last_fault(t4_emu *emu);

/* Each of its distinct faults; NULL after the last. They last until the next launch. */
T4_API const t4_emu_report *t4_emu_last_report(t4_emu *emu, size_t index);

#endif
