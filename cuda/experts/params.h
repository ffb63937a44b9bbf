/* The parameters of the kernels before and after a grouped matmul's product. */
#ifndef T4_CUDA_EXPERTS_PARAMS_H
#define T4_CUDA_EXPERTS_PARAMS_H

#include "cuda/matmul/params.h"

typedef struct t4_route_params {
    t4_routing routing;
    unsigned long long slot_groups; /* u32: each slot's group */
    unsigned choices, group_rows, groups;
} t4_route_params;

/* From each choice's product to y. */
typedef struct t4_finish_params {
    t4_output_params y;
    unsigned long long products; /* of y's type */
    unsigned long long scores;
    unsigned scores_dtype;
    unsigned top_k;
    unsigned rows, width; /* of y */
    float alpha, limit;
} t4_finish_params;

typedef struct t4_routed_scatter_params {
    t4_scatter_params scatter;
    t4_routing routing;
} t4_routed_scatter_params;

enum {
    T4_ROUTE_THREADS = 1024,
    T4_FINISH_THREADS = 128,
};

#endif
