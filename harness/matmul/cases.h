/* The generated cases of the rows that run on a layer, and how many there are for each format. */
#ifndef T4_HARNESS_MATMUL_CASES_H
#define T4_HARNESS_MATMUL_CASES_H

#include "harness/matmul/lone_cases.h"

enum {
    T4_MATMUL_REGIMES = 9, /* ranges of M, about one for each kernel */
    T4_DECODERS = 2,
    T4_SPLIT_INPUTS = 2048, /* from here a narrow product splits its sum, once more for each 1024 */
    T4_MATMUL_ROUNDS = 60,  /* full cases for each regime and decoder */
    T4_BACKWARD_REGIMES = 2,
    T4_BACKWARD_BRINK_ROUND = 30, /* the first of each kind */
    T4_BACKWARD_VANISHING_ROUND = T4_BACKWARD_BRINK_ROUND + 8,
    T4_BACKWARD_ROUNDS = T4_BACKWARD_VANISHING_ROUND + 8,
    T4_BACKWARD_LONE_ROUNDS = 24,
    /* The full cases: the rounds, then those of lone_cases.h for each large tiling. */
    T4_LARGE_TILINGS = 4,
    T4_WHOLE_PASS_CASES = T4_DECODERS * T4_WHOLE_PASS_PLACES,
    T4_MATMUL_CASES =
        T4_MATMUL_REGIMES * T4_DECODERS * T4_MATMUL_ROUNDS + T4_LARGE_TILINGS * T4_WHOLE_PASS_CASES,
    T4_BACKWARD_CASES =
        T4_BACKWARD_REGIMES * T4_DECODERS * (T4_BACKWARD_ROUNDS + T4_BACKWARD_LONE_ROUNDS) +
        T4_BACKWARD_REGIMES * T4_WHOLE_PASS_CASES,
    T4_DEQUANT_ROUNDS = 200,
    T4_MODEL_LAYERS = 4,
    T4_MODEL_BATCHES = 4
};

/* N and K of Llama-3-8B's attention and MLP layers. */
extern const int64_t t4_model_layers[T4_MODEL_LAYERS][2];

/* For this kernel, or NULL, and any way of running it. */
t4_grid_wish t4_draw_wish(t4_draws *draws, const char *kernel);

t4_status t4_generate_backward_input(const t4_case_request *request, t4_case *test,
                                     t4_error *error);
t4_status t4_generate_matmul(const t4_case_request *request, t4_case *test, t4_error *error);
t4_status t4_generate_dequant(const t4_case_request *request, t4_case *test, t4_error *error);

#endif
