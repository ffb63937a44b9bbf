/* What the checks keep in each warp, block and launch. The headers of emu/check explain it. */
#ifndef T4_EMU_CORE_CHECK_STATE_H
#define T4_EMU_CORE_CHECK_STATE_H

#include "emu/core/arena.h"
#include "emu/core/program.h"

/* undefined.h */

/* For each byte of a row, the lanes in which it is undefined. */
typedef struct emu_undefined {
    uint32_t lanes[4];
    const struct emu_undefined_origin *origin;
} emu_undefined;

typedef struct emu_warp_undefined {
    bool any;
    struct emu_undefined_origin *origins;
    emu_undefined offered; /* to a shuffle */
} emu_warp_undefined;

enum {
    EMU_PARKED_GRANULE = 4 /* bytes of shared memory that remember one origin */
};

/* dropped.h */

typedef struct emu_warp_dropped {
    uint32_t open;                   /* a bit for each load whose check waits */
    uint32_t full_since;             /* just after the barrier since which it has had too many */
    struct emu_waiting_loads *loads; /* NULL until needed */
} emu_warp_dropped;

/* tickets.h */

typedef struct emu_block_tickets {
    uint32_t drawn;
    struct emu_vector_clock *latest, *earlier; /* what the last gave; what the block knew besides */
    struct emu_read_bytes *reads;              /* a hash table */
    uint32_t read_count, read_capacity;
} emu_block_tickets;

/* shadow.h */

/* A stamp is one access in 64 bits: from the top its clock, thread, site and class. The widths
 * suit the launch. */
typedef struct emu_stamp_format {
    int thread_shift, thread_bits, clock_shift;
    uint32_t last_clock;
} emu_stamp_format;

/* vector_clock.h */

typedef struct emu_vector_clock emu_vector_clock;

typedef struct emu_releases {
    struct emu_release *entries;
    uint32_t count, capacity;
} emu_releases;

/* order.h */

/* How far a fence or a strong access reaches. */
enum {
    EMU_IN_BLOCK,
    EMU_IN_GRID,
    EMU_SCOPES
};

/* What a warp or a whole block has in common. */
typedef struct emu_common_order {
    uint32_t synced; /* all its accesses before this time are known to all of it */
    emu_vector_clock *known;
    emu_vector_clock *read[EMU_SCOPES];     /* picked up, for a fence of that scope to make known */
    emu_vector_clock *released[EMU_SCOPES]; /* by members that fenced and then met the others */
} emu_common_order;

typedef struct emu_fence {
    emu_vector_clock *known;
    uint32_t clock;
} emu_fence;

typedef struct emu_warp_order {
    emu_common_order common;
    bool has_clocks;     /* whether any vector clock below or above is set */
    uint32_t partial_at; /* when some but not all lanes last met */
    uint32_t (*met)[EMU_LANES];
    emu_vector_clock *lane_known[EMU_LANES];
    emu_fence fences[EMU_SCOPES][EMU_LANES];
} emu_warp_order;

typedef struct emu_block_order {
    emu_common_order common;
    uint32_t clock;
    bool has_clocks, exhausted; /* exhausted: the clock has outgrown a stamp */
    emu_vector_clock *at_barrier[EMU_BARRIERS];
    emu_releases releases;
    emu_block_tickets tickets;
} emu_block_order;

typedef struct emu_launch_order {
    emu_arena arena;
    emu_vector_clock *vacant;
    emu_releases releases;
} emu_launch_order;

#endif
