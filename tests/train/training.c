#include "tests/train/training.h"

#include <math.h>

parameter new_parameter(t4_device *device, int64_t count, double spread, uint64_t seed)
{
    parameter p = {normal_array(device, T4_F32, count, spread, seed),
                   array_of(device, T4_F32, count, NULL), array_of(device, T4_F32, count, NULL),
                   normal_array(device, T4_F16, count, spread, seed),
                   .step = array_of(device, T4_F32, 1, NULL)};
    p.state = (t4_adamw_state){p.master.at, p.exp_avg.at, p.exp_avg_sq.at, p.weights.at, p.step.at};
    return p;
}

void assert_same_state(const parameter *a, const parameter *b)
{
    assert_identical(a->master, b->master);
    assert_identical(a->exp_avg, b->exp_avg);
    assert_identical(a->exp_avg_sq, b->exp_avg_sq);
    assert_identical(a->weights, b->weights);
    assert_identical(a->step, b->step);
}

t4_workspace training_workspace(t4_device *device)
{
    t4_error error;
    t4_workspace workspace;
    ASSERT_OK(t4_workspace_create(device, 1 << 20, &workspace, &error));
    return workspace;
}

exact_parameter exact_copy(const parameter *from)
{
    return (exact_parameter){values_in(from->master), values_in(from->exp_avg),
                             values_in(from->exp_avg_sq), from->master.count,
                             (int)word_in(from->step)};
}

void exact_step(exact_parameter *p, const double *gradient, const t4_adamw_options *options)
{
    p->step++;
    for (int64_t i = 0; i < p->count; i++) {
        p->w[i] -= options->lr * options->weight_decay * p->w[i];
        p->m[i] = options->beta1 * p->m[i] + (1 - options->beta1) * gradient[i];
        p->v[i] = options->beta2 * p->v[i] + (1 - options->beta2) * gradient[i] * gradient[i];
        double m = p->m[i] / (1 - pow(options->beta1, p->step)),
               v = p->v[i] / (1 - pow(options->beta2, p->step));
        p->w[i] -= options->lr * m / (sqrt(v) + options->eps);
    }
}

double *exact_product(t4_pass pass, t4_linear_shape shape, const double *a, const double *b)
{
    int64_t m = shape.m, n = shape.n, k = shape.k;
    double *c = sample_memory(pass == T4_PASS_FORWARD          ? m * n
                              : pass == T4_PASS_BACKWARD_INPUT ? m * k
                                                               : n * k,
                              sizeof *c);
    for (int64_t i = 0; i < m * n * k; i++) {
        int64_t token = i / (n * k), x = token * k + i % k, w = i % (n * k), y = i / k;
        if (pass == T4_PASS_FORWARD)
            c[y] += a[x] * b[w];
        else if (pass == T4_PASS_BACKWARD_INPUT)
            c[x] += a[y] * b[w];
        else
            c[w] += a[y] * b[x];
    }
    return c;
}

double exact_silu(double g)
{
    return g / (1 + exp(-g));
}

double exact_silu_slope(double g)
{
    double s = 1 / (1 + exp(-g));
    return s * (1 + g * (1 - s));
}
