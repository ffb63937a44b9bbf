/* A plan is data: the launches and fills that carry out one call, in order. It is a pure function
 * of the shape, the target and the buffers' addresses, and the emulator and the GPU run the same
 * one. */
#ifndef T4_CUDA_PLAN_H
#define T4_CUDA_PLAN_H

#include "base/sm.h"
#include "t4twin/device.h"

typedef struct t4_dispatch t4_dispatch;

/* The target picks a path and a grid. It never changes the order of a sum. */
typedef struct t4_target {
    t4_arch arch;
    int sms;
    const t4_dispatch *dispatch; /* NULL for the architecture's built-in table */
} t4_target;

/* Every kernel takes one struct by value, of at most this size. */
enum {
    T4_MAX_PARAMS_BYTES = 640
};

typedef struct t4_launch {
    const char *module; /* the .cu file under cuda/, without its ending: "matmul/stage" */
    const char *kernel;
    uint32_t grid[3]; /* 0 counts as 1 */
    uint32_t threads;
    uint32_t shared_bytes;
} t4_launch;

typedef struct t4_fill {
    t4_address address;
    size_t size;
    uint8_t value;
} t4_fill;

/* A launch, or a fill if launch.kernel is NULL. */
typedef struct t4_step {
    t4_launch launch;
    t4_fill fill;
    _Alignas(16) uint8_t params[T4_MAX_PARAMS_BYTES];
} t4_step;

/* Starts as all zeros. */
typedef struct t4_plan {
    t4_step *steps;
    size_t count;
    size_t capacity;
    size_t scratch_bytes;
    bool uses_counters;
    bool steps_are_lent;
    /* If not 0, the call cannot be planned further until these steps have left a t4_found here.
     * It is then planned again, and must begin with the same steps. */
    t4_address read_back;
} t4_plan;

typedef struct t4_found {
    int32_t words[2];
} t4_found;

/* Where a plan is being written, and for what. */
typedef struct t4_planner {
    const t4_target *target;
    const t4_workspace *workspace;
    t4_plan *plan;
    const t4_found *found; /* NULL until it has been read back */
} t4_planner;

/* An empty plan that allocates nothing until it outgrows these steps. */
static inline t4_plan t4_plan_in(t4_step *steps, size_t count)
{
    return (t4_plan){.steps = steps, .capacity = count, .steps_are_lent = true};
}

t4_status t4_plan_launch(t4_plan *plan, const t4_launch *launch, const void *params, size_t size,
                         t4_error *error);
t4_status t4_plan_fill(t4_plan *plan, t4_address address, uint8_t value, size_t size,
                       t4_error *error);

/* Sets aside the next `size` bytes of scratch space, at a multiple of 256 from its start. */
t4_address t4_plan_scratch(t4_plan *plan, const t4_workspace *workspace, size_t size);

/* For kernels that stride over their work: no more blocks than a T4's SMs would hold. */
uint32_t t4_resident_grid(int64_t items, int sms, int threads);

void t4_plan_free(t4_plan *plan);

#endif
