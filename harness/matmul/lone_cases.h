/* Cases in which one output overflows f16 and one underflows, by the choice of two rows of x.
 * A bias cannot do that where rows have instructions of their own, and dX has none. */
#ifndef T4_HARNESS_MATMUL_LONE_CASES_H
#define T4_HARNESS_MATMUL_LONE_CASES_H

#include "harness/matmul/layer_case.h"

enum {
    T4_PASS_ROWS = 64,         /* that the epilogue takes at a time */
    T4_WHOLE_PASS_PLACES = 16, /* outputs that the unrolled f16 ending treats apart */
    T4_PREFILL_M = 256
};

typedef struct t4_lone_aim {
    const t4_op *op;
    t4_matmul_options options; /* y is f16 */
    int64_t row;               /* which overflows; the next underflows */
    int place;                 /* of both outputs, modulo 4 */
    bool unusual, ragged, split;
} t4_lone_aim;

/* The turn counts through the decoders, then the places. */
t4_lone_aim t4_aim_in_whole_pass(const t4_op *op, int64_t turn);

t4_status t4_generate_lone_case(const t4_case_request *request, const t4_lone_aim *aim,
                                t4_case *test, t4_error *error);

#endif
