/* Launch plans of the layers. The arguments have been checked. */
#ifndef T4_CUDA_LAYERS_PLAN_H
#define T4_CUDA_LAYERS_PLAN_H

#include "cuda/matmul/plan.h"
#include "t4twin/layers.h"

#define T4_RMSNORM_MODULE "layers/rmsnorm"
#define T4_SWIGLU_MODULE "layers/swiglu"
#define T4_GATE_UP_MODULE "layers/norm_gate_up"

t4_status t4_plan_rmsnorm(const t4_rmsnorm_args *args, const t4_target *target, t4_plan *plan,
                          t4_error *error);
t4_status t4_plan_rmsnorm_backward(const t4_rmsnorm_backward_args *args, const t4_target *target,
                                   t4_plan *plan, t4_error *error);
t4_status t4_plan_swiglu(const t4_swiglu_args *args, const t4_target *target, t4_plan *plan,
                         t4_error *error);
t4_status t4_plan_swiglu_backward(const t4_swiglu_backward_args *args, const t4_target *target,
                                  t4_plan *plan, t4_error *error);

/* Gate, then up. They have one shape, decoder and order of columns. */
typedef struct t4_packed_pair {
    const t4_packing *packings[2];
    t4_address memory[2];
} t4_packed_pair;

t4_status t4_plan_norm_gate_up(const t4_packed_pair *pair, int k_slices, int64_t chain_steps,
                               const t4_norm_gate_up_args *args, const t4_target *target,
                               t4_plan *plan, t4_error *error);

#endif
