/* The emulated GPU, as the files behind the public API see it. */
#ifndef T4_EMU_RUN_LAUNCH_H
#define T4_EMU_RUN_LAUNCH_H

#include <pthread.h>

#include "emu/ptx/module.h"
#include "t4twin/emu_stats.h"

struct t4_emu {
    pthread_mutex_t turn;
    t4_emu_options options;
    bool strict_fences;
    emu_memory memory;
    t4_emu_module *modules;
    uint64_t launches;
    struct emu_footprint *footprint;
    struct emu_finding *last_findings;
    char *allowed_sites, *traced_kernel; /* the options point to these */
    const t4_emu_stats *last_stats;
    emu_arena stats_arena;
};

static inline void emu_take_turn(t4_emu *emu)
{
    pthread_mutex_lock(&emu->turn);
}

static inline t4_status emu_end_turn(t4_emu *emu, t4_status status)
{
    pthread_mutex_unlock(&emu->turn);
    return status;
}

t4_status t4_launch_kernel(t4_emu_module *module, ptx_function *kernel,
                           const t4_emu_launch *request, t4_error *error);

#endif
