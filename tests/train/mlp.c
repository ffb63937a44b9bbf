/* y = (SiLU(x gate^T) * (x up^T)) down^T, fitted to another such network by squared error. */
#include "tests/train/training.h"

enum {
    TOKENS = 80,
    HIDDEN = 24,
    INNER = 72,
    OUTPUTS = TOKENS * HIDDEN,
    MIDDLE = TOKENS * INNER
};
enum {
    GATE,
    UP,
    DOWN
};
static const t4_linear_shape widen = {TOKENS, INNER, HIDDEN}, narrow = {TOKENS, HIDDEN, INNER};
static const double loss_scale = 4096;

typedef struct exact_pass {
    double *gate, *up, *h, *y;
} exact_pass;

static exact_pass exact_forward(const exact_parameter *layers, const double *x)
{
    exact_pass pass = {exact_product(T4_PASS_FORWARD, widen, x, layers[GATE].w),
                       exact_product(T4_PASS_FORWARD, widen, x, layers[UP].w),
                       .h = sample_memory(MIDDLE, sizeof(double))};
    for (int i = 0; i < MIDDLE; i++)
        pass.h[i] = exact_silu(pass.gate[i]) * pass.up[i];
    pass.y = exact_product(T4_PASS_FORWARD, narrow, pass.h, layers[DOWN].w);
    return pass;
}

/* Turns y into the loss's gradient, times `scale`. */
static double take_loss(double *y, const double *target, double scale)
{
    double loss = 0;
    for (int i = 0; i < OUTPUTS; i++) {
        double miss = y[i] - target[i];
        loss += miss * miss / OUTPUTS;
        y[i] = scale * 2 * miss / OUTPUTS;
    }
    return loss;
}

static double step_in_float64(exact_parameter *layers, const double *x, const double *target,
                              const t4_adamw_options *options)
{
    exact_pass pass = exact_forward(layers, x);
    double loss = take_loss(pass.y, target, 1);
    const double *dh = exact_product(T4_PASS_BACKWARD_INPUT, narrow, pass.y, layers[DOWN].w);
    for (int i = 0; i < MIDDLE; i++) {
        double d_gate = dh[i] * pass.up[i] * exact_silu_slope(pass.gate[i]);
        pass.up[i] = dh[i] * exact_silu(pass.gate[i]);
        pass.gate[i] = d_gate;
    }
    exact_step(&layers[DOWN], exact_product(T4_PASS_BACKWARD_WEIGHT, narrow, pass.y, pass.h),
               options);
    exact_step(&layers[GATE], exact_product(T4_PASS_BACKWARD_WEIGHT, widen, pass.gate, x), options);
    exact_step(&layers[UP], exact_product(T4_PASS_BACKWARD_WEIGHT, widen, pass.up, x), options);
    return loss;
}

static double step_on_device(const parameter *layers, test_array x, const double *target,
                             const t4_adamw_options *options, const t4_workspace *workspace)
{
    t4_error error;
    t4_device *device = x.device;
    t4_address inner[3];
    for (int i = 0; i < 3; i++)
        inner[i] = array_of(device, T4_F16, MIDDLE, NULL).at;
    t4_address gate = inner[GATE], up = inner[UP], h = inner[DOWN];
    test_array y = array_of(device, T4_F32, OUTPUTS, NULL),
               flags = array_of(device, T4_F32, 1, NULL);
    for (int i = GATE; i <= UP; i++)
        ASSERT_OK(t4_linear_forward(device, &(t4_linear_options){widen, .alpha = 1}, x.at,
                                    layers[i].weights.at, inner[i], 0, workspace, &error));
    ASSERT_OK(
        t4_swiglu(device, &(t4_swiglu_args){MIDDLE, .gate = gate, .up = up, .y = h}, NULL, &error));
    ASSERT_OK(t4_linear_forward(device, &(t4_linear_options){narrow, 1, .dtype = T4_F32}, h,
                                layers[DOWN].weights.at, y.at, 0, workspace, &error));
    double *outputs = values_in(y), loss = take_loss(outputs, target, loss_scale);
    t4_address dy = array_of(device, T4_F16, OUTPUTS, outputs).at;
    ASSERT_OK(t4_backward_silu(device, narrow, dy, layers[DOWN].weights.at,
                               &(t4_silu_arrays){gate, up, gate, up}, flags.at, workspace, &error));
    ASSERT_OK(t4_backward_adamw(device, narrow, dy, h, &layers[DOWN].state, options, flags.at,
                                workspace, &error));
    for (int i = GATE; i <= UP; i++)
        ASSERT_OK(t4_backward_adamw(device, widen, inner[i], x.at, &layers[i].state, options,
                                    flags.at, workspace, &error));
    ck_assert_uint_eq(word_in(flags), 0);
    return loss;
}

mlp_run train_mlp(t4_device *device)
{
    mlp_run run;
    exact_parameter exact[MLP_LAYERS], teacher[MLP_LAYERS];
    for (int i = 0; i < MLP_LAYERS; i++) {
        parameter other = new_parameter(device, HIDDEN * INNER, 0.2, 100 + (uint64_t)i);
        run.layers[i] = new_parameter(device, HIDDEN * INNER, 0.2, 200 + (uint64_t)i);
        exact[i] = exact_copy(&run.layers[i]);
        teacher[i] = exact_copy(&other);
    }
    test_array x = normal_array(device, T4_F16, OUTPUTS, 1, 7);
    const double *inputs = values_in(x), *target = exact_forward(teacher, inputs).y;
    t4_adamw_options options = {
        0.01, 0.9, 0.999, 1e-8, 0.01, .loss_scale = filled_array(device, T4_F32, 1, loss_scale).at};
    t4_workspace workspace = training_workspace(device);
    for (int step = 0; step < MLP_STEPS; step++) {
        run.losses[step] = step_on_device(run.layers, x, target, &options, &workspace);
        run.exact_losses[step] = step_in_float64(exact, inputs, target, &options);
    }
    return run;
}
