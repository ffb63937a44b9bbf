/* The benchmark of a row that times its own cases, at usual sizes. */
#ifndef T4_HARNESS_BENCH_BUILT_H
#define T4_HARNESS_BENCH_BUILT_H

#include "harness/bench/bench.h"
#include "harness/builder.h"

typedef struct t4_built_bench {
    const t4_op *op;
    const t4_linear_shape *shapes; /* ends with zeros; n is 0 where the row has none */
    unsigned skipped_formats;      /* a bit for each that is timed only if it is asked for */
    const t4_op *peer; /* or NULL: another plan for the same arguments, which gives the same bits */
    bool is_int8;      /* its floor has the rate of m8n8k16 */
} t4_built_bench;

/* The floor is the slower of the mma rate and a stream of the same bytes: a plain read if little is
 * written, and else the faster of two copies. */
t4_status t4_bench_built(t4_bench *bench, const t4_built_bench *cells, t4_error *error);

#endif
