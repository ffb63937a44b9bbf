/* A running launch: workers (host threads) hold blocks, blocks hold warps, and a warp's lanes are
 * split into paths that each have their own place in the code. */
#ifndef T4_EMU_CORE_MACHINE_H
#define T4_EMU_CORE_MACHINE_H

#include <sched.h>
#include <setjmp.h>
#include <stdatomic.h>
#include <string.h>

#include "base/random.h"
#include "emu/core/check_state.h"
#include "emu/core/memory.h"
#include "t4twin/emu.h"

#define EMU_ALL_LANES UINT32_MAX

/* gcc compiles such a function twice, and the loader picks the copy that suits the processor. */
#if defined(__x86_64__) && defined(__GLIBC__) && !defined(__clang__)
#define EMU_VECTORISED __attribute__((target_clones("avx2", "default"), flatten))
#else
#define EMU_VECTORISED
#endif

/* Runs the next statement with `lane` as each set bit of `mask`, lowest first. */
#define EMU_EACH_LANE(lane, mask)                                                                  \
    for (uint32_t lane##_left = (mask), lane;                                                      \
         lane##_left && ((lane) = __builtin_ctz(lane##_left), 1); lane##_left &= lane##_left - 1)

/* One call of a routine, by the lanes that made it together. */
typedef struct emu_frame {
    struct emu_frame *caller; /* or the next vacant frame */
    const ptx_routine *routine;
    uint32_t call, depth;
    uint32_t lanes; /* that have not left it */
    uint32_t caller_top[EMU_LANES];
    uint32_t *rows;
    emu_undefined *undefined; /* one for each row; NULL until needed */
} emu_frame;

typedef enum emu_wait {
    EMU_READY,
    EMU_AT_BARRIER, /* for the rest of its warp */
    EMU_IN_BARRIER, /* for other warps */
    EMU_AT_MASKED,
    EMU_AT_ALIGNED,
    EMU_AT_CONVERGENCE,
} emu_wait;

typedef struct emu_path {
    uint32_t lanes, pc;
    emu_frame *frame;
    emu_wait wait;
} emu_path;

struct emu_warp {
    char *bank[2];
    emu_frame *frame;
    struct emu_block *block;
    struct emu_worker *worker;
    struct emu_launch *launch;
    uint32_t index, live, carry;
    uint32_t path_count;
    uint32_t yielded;  /* lanes that let the others go first */
    uint32_t restless; /* in machine code, lanes that will do so at their next YIELD */
    uint32_t running;  /* the lanes that ran last */
    uint32_t ran;      /* lanes that ran since the search for endless loops last looked */
    uint32_t polls, vain_turns, diverged_for;
    bool resting;   /* has polled enough for one turn */
    bool contended; /* its lanes wait for one another */
    bool polled;    /* read a flag, or made an atomic that changed nothing */
    emu_path paths[EMU_LANES];

    /* What each lane brought to a PTX_MASKED instruction. */
    uint32_t members[EMU_LANES], offered[2][EMU_LANES], ayes;

    uint8_t *local; /* local_stride bytes for each lane */
    uint32_t local_stride, local_top[EMU_LANES];
    emu_warp_order order;
    emu_warp_undefined undefined;
    emu_warp_dropped dropped;
    bool is_observed;             /* by the counters, the check of control codes or the trace */
    struct sass_hazards *hazards; /* NULL until needed */
    bool has_issued;              /* if not, they are an earlier block's */
};

typedef struct emu_barrier {
    uint32_t waiting;           /* a bit for each warp */
    uint32_t arrived, expected; /* warps; none expected means all that live */
    uint32_t voters, votes;
} emu_barrier;

typedef struct emu_block {
    struct emu_block *next_vacant;
    uint64_t number;
    uint32_t live, ready; /* a bit for each warp */
    emu_barrier barriers[EMU_BARRIERS];
    uint8_t *shared, *shared_written;
    const struct emu_undefined_origin *
        *parked; /* the origins of undefined values there; NULL until needed */
    struct emu_shadow *shadow;
    emu_block_order order;
    emu_warp warps[];
} emu_block;

typedef atomic_bool emu_lock;

typedef struct emu_worker {
    struct emu_launch *launch;
    emu_arena arena;
    uint64_t arena_bytes;
    emu_block *resident[T4_SMS * T4_SM_BLOCKS], *vacant_blocks;
    uint32_t resident_count;
    emu_frame **vacant_frames; /* by function number */
    emu_allocation *recent[16];
    char *print_buffer;
    uint64_t *seen_faults; /* a cache; NULL until needed */
    uint64_t clock, reported_at;
    bool changed, spun; /* in this round: memory or the set of threads; some warp gave way */
    bool waiting;       /* its last round only polled */
    t4_random random;
    emu_lock *held[2];
    uint8_t nowhere[32]; /* takes the place of what is out of bounds */
    jmp_buf escape;
} emu_worker;

/* NOLINTNEXTLINE(clang-analyzer-optin.performance.Padding): it parts cache lines */
typedef struct emu_launch {
    const t4_emu_options *options;
    const ptx_program *program;
    emu_memory *memory;
    uint32_t grid[3], block[3];
    uint64_t block_count, number, workspace;
    uint32_t threads, warps, dynamic_bytes, shared_bytes, resident_limit, worker_count;
    uint8_t *params;
    uint32_t param_bytes;
    bool checks_races, checks_unwritten, checks_hazards, strict_fences;
    emu_stamp_format stamp;
    struct emu_counting *counting;
    struct emu_footprint *footprint;
    struct emu_tracing *tracing;
    atomic_uint_fast64_t *polled; /* see emu/check/flags.h */

    /* What workers write lies apart from what they only read. */
    _Alignas(64) emu_lock sync_lock; /* for strong accesses to global memory, and `order` */
    emu_launch_order order;
    _Alignas(64) emu_lock lock; /* for the rest */
    uint64_t next_block;
    uint32_t resident, active_workers, idle_workers;
    atomic_uint_fast64_t executed, progress, shadow_excess;
    atomic_int busy_workers;
    atomic_uint_fast64_t strays; /* accesses left out since the first was reported, and one more */
    atomic_bool stopped, races_thinned;
    struct emu_finding *findings; /* the faults that it has run on past */
    uint32_t finding_count;
    t4_emu_fault fault; /* what stopped it */
    t4_error error;
} emu_launch;

/* Locks that are held when a fault unwinds the worker are released for it. */
enum {
    EMU_OUTER_LOCK,
    EMU_INNER_LOCK
};

static inline void emu_spin_lock(emu_lock *lock)
{
    while (atomic_exchange_explicit(lock, true, memory_order_acquire))
        for (unsigned tries = 0; atomic_load_explicit(lock, memory_order_relaxed); tries++)
            if (tries > 2000)
                sched_yield();
}

static inline void emu_spin_unlock(emu_lock *lock)
{
    atomic_store_explicit(lock, false, memory_order_release);
}

static inline void emu_hold(emu_worker *worker, int level, emu_lock *lock)
{
    if (worker->launch->worker_count > 1) {
        emu_spin_lock(lock);
        worker->held[level] = lock;
    }
}

static inline void emu_let_go(emu_worker *worker, int level)
{
    if (worker->held[level]) {
        emu_spin_unlock(worker->held[level]);
        worker->held[level] = NULL;
    }
}

extern const uint32_t t4_lane_bits[EMU_LANES];

static inline uint32_t *emu_row(const emu_warp *warp, const ptx_operand *operand)
{
    return (uint32_t *)(warp->bank[operand->bank] + operand->at);
}

static inline uint32_t emu_predicate(const emu_warp *warp, const ptx_operand *operand)
{
    return *emu_row(warp, operand) ^ -(uint32_t)operand->negated;
}

static inline void emu_set_predicate(const emu_warp *warp, const ptx_operand *operand,
                                     uint32_t bits, uint32_t lanes)
{
    uint32_t *word = emu_row(warp, operand);
    *word = (*word & ~lanes) | (bits & lanes);
}

static inline void emu_set_row(uint32_t *restrict row, const uint32_t *restrict values,
                               uint32_t lanes)
{
    if (lanes == EMU_ALL_LANES) {
#pragma omp simd
        for (int lane = 0; lane < EMU_LANES; lane++)
            row[lane] = values[lane];
        return;
    }
    for (int lane = 0; lane < EMU_LANES; lane++)
        row[lane] ^= (row[lane] ^ values[lane]) & -(uint32_t)((lanes & t4_lane_bits[lane]) != 0);
}

/* One lane's value, extended as the operand's type says. */
static inline uint64_t emu_get(const emu_warp *warp, const ptx_operand *operand, unsigned lane)
{
    if (operand->type == PTX_PRED)
        return emu_predicate(warp, operand) >> lane & 1;
    const uint32_t *row = emu_row(warp, operand);
    uint64_t high = operand->rows > 1 ? row[EMU_LANES + lane] : 0;
    return ptx_extend(high << 32 | row[lane], operand->type);
}

static inline void emu_set(const emu_warp *warp, const ptx_operand *operand, unsigned lane,
                           uint64_t value)
{
    uint32_t *row = emu_row(warp, operand);
    if (operand->type <= PTX_PRED) {
        emu_set_predicate(warp, operand, -(uint32_t)(value & 1), 1u << lane);
        return;
    }
    value = ptx_extend(value, operand->type);
    row[lane] = (uint32_t)value;
    if (operand->rows > 1)
        row[EMU_LANES + lane] = value >> 32;
}

static inline void emu_enter(emu_warp *warp, emu_frame *frame)
{
    warp->frame = frame;
    warp->bank[PTX_BANK_REGISTERS] = (char *)frame->rows;
}

static inline const ptx_instr *emu_instr_at(const emu_warp *warp, uint32_t pc)
{
    return &warp->launch->program->code[pc];
}

static inline size_t emu_parked_bytes(const emu_launch *launch)
{
    return (launch->shared_bytes / EMU_PARKED_GRANULE + 1) * sizeof(struct emu_undefined_origin *);
}

/* One coordinate of the index'th point in a box. */
static inline uint32_t emu_coordinate(uint64_t index, const uint32_t box[3], unsigned axis)
{
    for (unsigned lower = 0; lower < axis; lower++)
        index /= box[lower];
    return index % box[axis];
}

/* Zeroed and aligned to a cache line. Threads' own state is held to the size of the GPU's memory.
 */
void *t4_worker_take(emu_worker *worker, size_t size);

/* Moves the top of a lane's local memory. */
void t4_stack_grow(emu_warp *warp, const ptx_instr *in, unsigned lane, uint64_t top);

#endif
