/* Parameters, their float64 counterparts, and a small gated MLP, for the training tests. */
#ifndef T4_TESTS_TRAIN_TRAINING_H
#define T4_TESTS_TRAIN_TRAINING_H

#include "base/product.h"
#include "tests/matmul/layers.h"
#include "tests/support/arrays.h"

typedef struct parameter {
    test_array master, exp_avg, exp_avg_sq, weights, step;
    t4_adamw_state state;
} parameter;

parameter new_parameter(t4_device *device, int64_t count, double spread, uint64_t seed);
void assert_same_state(const parameter *a, const parameter *b);

t4_workspace training_workspace(t4_device *device);

/* torch.optim.AdamW, as its documentation gives it. */
typedef struct exact_parameter {
    double *w, *m, *v;
    int64_t count;
    int step;
} exact_parameter;

exact_parameter exact_copy(const parameter *from);
void exact_step(exact_parameter *p, const double *gradient, const t4_adamw_options *options);

double *exact_product(t4_pass pass, t4_linear_shape shape, const double *a, const double *b);
double exact_silu(double g);
double exact_silu_slope(double g);

enum {
    MLP_STEPS = 50,
    MLP_LAYERS = 3
};

typedef struct mlp_run {
    parameter layers[MLP_LAYERS]; /* gate, up and down */
    double losses[MLP_STEPS], exact_losses[MLP_STEPS];
} mlp_run;

/* Trains through the kernels with a loss scale, and beside that in float64. */
mlp_run train_mlp(t4_device *device);

#endif
