/* Experts on a device, and the arguments of the row that runs on them. */
#ifndef T4_LIB_EXPERTS_EXPERTS_H
#define T4_LIB_EXPERTS_EXPERTS_H

#include "cuda/experts/plan.h"
#include "lib/matmul/matmul.h"

struct t4_experts {
    t4_device *device;
    t4_stack stack;      /* on ref it has no memory */
    t4_weights *weights; /* on ref: [count], those of `layers` */
    t4_layer **layers;
    bool is_attached;
};

typedef struct t4_grouped_call {
    const t4_experts *experts;
    t4_grouped_args args;
} t4_grouped_call;

/* Checks the weights, and that one launch can read them all. Unless `bytes` is NULL it packs them,
 * for the caller to free. `notes` may be NULL. */
t4_status t4_pack_stack(const t4_weights *weights, int count, t4_stack *stack, uint8_t **bytes,
                        t4_layer_note *notes, t4_error *error);

#endif
