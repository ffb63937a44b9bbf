/* The launch plan of the grouped matmul. */
#ifndef T4_CUDA_EXPERTS_PLAN_H
#define T4_CUDA_EXPERTS_PLAN_H

#include "cuda/matmul/plan.h"
#include "t4twin/experts.h"

#define T4_ROUTE_MODULE "experts/route"
#define T4_FINISH_MODULE "experts/finish"

/* Packed experts. `first` has the stride for its bytes, and inputs if any expert has. */
typedef struct t4_stack {
    t4_packing first;
    int count;
    t4_address memory;
} t4_stack;

/* The contract dictates the chains, and whether this is decode. */
typedef struct t4_grouped_order {
    bool is_decode;
    int k_slices;
    int64_t chain_steps;
} t4_grouped_order;

t4_status t4_plan_grouped(const t4_planner *to, const t4_stack *stack, const t4_grouped_args *args,
                          t4_grouped_order order, t4_error *error);

#endif
