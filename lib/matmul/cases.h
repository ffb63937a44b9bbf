/* The generated cases of the matmul and dequant rows, and how many there are for each format. */
#ifndef T4_LIB_MATMUL_CASES_H
#define T4_LIB_MATMUL_CASES_H

#include "lib/ops/op.h"

enum {
    T4_MATMUL_REGIMES = 9, /* ranges of M, about one for each kernel */
    T4_DECODERS = 2,
    T4_MATMUL_ROUNDS = 54, /* full cases for each regime and decoder */
    T4_DEQUANT_ROUNDS = 200,
    T4_MODEL_LAYERS = 4,
    T4_MODEL_BATCHES = 4
};

t4_status t4_generate_matmul(const t4_case_request *request, t4_case *test, t4_error *error);
t4_status t4_generate_dequant(const t4_case_request *request, t4_case *test, t4_error *error);

#endif
