/* The launch plan of the grouped matmul. */
#ifndef T4_CUDA_EXPERTS_PLAN_H
#define T4_CUDA_EXPERTS_PLAN_H

#include "cuda/experts/params.h"
#include "cuda/matmul/plan.h"
#include "t4twin/experts.h"

/* Packed experts. `first` has the stride for its bytes, and inputs if any expert has. */
typedef struct t4_stack {
    t4_packing first;
    int count;
    t4_address memory;
} t4_stack;

#endif
