/* What the emulator counted during a launch. docs/emulator.md defines each counter. */
#ifndef T4TWIN_EMU_STATS_H
#define T4TWIN_EMU_STATS_H

#include "t4twin/emu.h"

/* A request is one warp's execution of one memory instruction. A sector is 32 aligned bytes. */
#define T4_EMU_COUNTERS(X)                                                                         \
    X(warp_instructions)                                                                           \
    X(thread_instructions) /* lanes that were active and not predicated off */                     \
    X(branches)                                                                                    \
    X(divergent_branches)                                                                          \
    X(global_requests)                                                                             \
    X(global_sectors)        /* distinct within each request */                                    \
    X(global_bytes)          /* summed over lanes */                                               \
    X(global_distinct_bytes) /* within each request; over 32 x sectors it is the coalescing */     \
    X(shared_requests)                                                                             \
    X(shared_bytes)                                                                                \
    X(shared_wavefronts)                                                                           \
    X(bank_conflicts) /* wavefronts beyond those that the access's width needs */                  \
    X(local_bytes)

/* Traffic in global memory. Unique means touched at all during the launch. */
#define T4_EMU_TRAFFIC(X)                                                                          \
    X(read_sectors)                                                                                \
    X(written_sectors)                                                                             \
    X(unique_sectors)                                                                              \
    X(unique_bytes)                                                                                \
    X(dram_read_bytes) /* through the model of the L2, which starts cold and ends flushed */       \
    X(dram_written_bytes)

#define T4_EMU_FIELD(name) uint64_t name;
typedef struct t4_emu_counters {
    T4_EMU_COUNTERS(T4_EMU_FIELD)
} t4_emu_counters;

typedef struct t4_emu_traffic {
    T4_EMU_TRAFFIC(T4_EMU_FIELD)
} t4_emu_traffic;
#undef T4_EMU_FIELD

typedef struct t4_emu_instruction_stats {
    const char *spelling; /* "ld.shared.v4.u32" */
    uint32_t ptx_line;
    const char *file; /* the user's own file and line; NULL without line info */
    uint32_t line;
    t4_emu_counters counters;
} t4_emu_instruction_stats;

typedef struct t4_emu_buffer_stats {
    uint64_t address, size;
    const char *label;
    t4_emu_traffic traffic;
} t4_emu_buffer_stats;

typedef struct t4_emu_stats {
    const char *kernel;
    t4_emu_counters total;
    t4_emu_traffic traffic;
    const t4_emu_instruction_stats *instructions; /* those that ran */
    size_t instruction_count;
    const t4_emu_buffer_stats *buffers; /* those that were touched */
    size_t buffer_count;
} t4_emu_stats;

/* Of the last launch, and valid until the next. NULL unless it succeeded with the option `count`.
 */
T4_API const t4_emu_stats *t4_emu_last_stats(t4_emu *emu);

#endif
