/* Cases of the operations: their arguments and arrays, made from draws or from a known answer.
 * Verification, fuzzing, mutation and benchmarks all run them through t4_call. */
#ifndef T4_HARNESS_CASE_H
#define T4_HARNESS_CASE_H

#include "harness/draws.h"
#include "harness/kat.h"
#include "lib/op.h"
#include "t4twin/verify.h"

typedef enum t4_role {
    T4_INPUT,
    T4_OUTPUT, /* starts as all ones, a NaN; is compared in bits */
    T4_IN_OUT, /* starts as `data`; is compared in bits */
} t4_role;

typedef struct t4_buffer {
    const char *name;
    t4_role role;
    size_t size;
    size_t element_size;
    t4_dtype dtype; /* for showing values, if its size is element_size and `is_float` */
    bool is_float;
    void *data;        /* NULL for an output */
    t4_address *field; /* the argument that takes its address; NULL if the call is not told */
    size_t skip;       /* bytes added to that address */
} t4_buffer;

enum {
    T4_CASE_BUFFERS = 16,
    T4_CASE_ALLOCATIONS = 72
};

/* One call of an operation, with its inputs. It starts as all zeros. */
typedef struct t4_case {
    char label[200]; /* "u4 m=3 n=40 k=96" */
    void *state;     /* begins with the row's arguments */
    t4_buffer buffers[T4_CASE_BUFFERS];
    int buffer_count;
    void *allocations[T4_CASE_ALLOCATIONS];
    int allocation_count;
    bool out_of_memory;
    int sms; /* if not 0, plan for this many, so that a small case makes its blocks loop */
    double flops;
    /* What the call will read back, by the host's reckoning. It only sizes the scratch space. */
    const t4_found *found;
} t4_case;

typedef struct t4_case_request {
    int format;    /* an index into the operation's formats */
    int64_t index; /* counts that format's cases from 0, so a generator can walk its kernels */
    t4_case_size size;
    const t4_target *target;
    t4_draws *draws;
} t4_case_request;

struct t4_bench;
struct t4_builder;

/* How a row of lib/op.h is tested and timed. */
typedef struct t4_cases {
    int64_t counts[T4_CASE_SIZES]; /* for each format, by size; the tiny ones reach every kernel */
    void (*build)(struct t4_builder *builder);                   /* see builder.h */
    t4_status (*bench)(struct t4_bench *bench, t4_error *error); /* see bench/bench.h */
    bool is_themed; /* `build` chooses the SMs, the kind of values and a model's sizes itself */
} t4_cases;

#define T4_OP(name, sizes) extern const t4_cases t4_cases_##name;
#include "lib/ops.def"
#undef T4_OP

const t4_cases *t4_cases_of(const t4_op *op);

/* Of all formats together. */
int64_t t4_case_count(const t4_op *op, t4_case_size size);

/* Zeroed memory that lives as long as the case. NULL sets out_of_memory. */
void *t4_case_alloc(t4_case *test, size_t size);

/* These add a buffer and return its zeroed data (NULL for an output, or without memory). */
void *t4_case_add_floats(t4_case *test, t4_address *field, const char *name, t4_role role,
                         t4_dtype dtype, int64_t count);
void *t4_case_add_integers(t4_case *test, t4_address *field, const char *name, t4_role role,
                           size_t element_size, int64_t count);

/* Fills a buffer from the known answer's key of the same name. */
t4_status t4_case_read_known(const t4_kat *kat, const t4_case *test, int buffer, t4_error *error);

void t4_case_free(t4_case *test);

/* Puts the buffers' addresses into the arguments, and returns those. */
const void *t4_case_bind(const t4_case *test, const t4_address *buffers);

/* Case `number` of an operation, as `t4 verify --case` counts them: formats take turns. */
t4_status t4_case_generate(const t4_op *op, const t4_target *target, t4_case_size size,
                           uint64_t seed, int64_t number, t4_case *test, t4_error *error);

/* The launches that a case would make, without placing its buffers. The plan is not to be run. */
t4_status t4_case_sketch(const t4_op *op, const t4_case *test, const t4_target *target,
                         t4_plan *plan, t4_error *error);

/* What a run left in each buffer that is not an input. The case owns the memory. */
typedef struct t4_results {
    void *buffers[T4_CASE_BUFFERS];
} t4_results;

t4_status t4_case_run_twin(const t4_op *op, t4_case *test, const t4_target *target,
                           t4_results *results, t4_error *error);

/* Makes the call with outputs and scratch space full of NaN, and checks that
 * nothing beside an output changed and that the counters are zero again. */
t4_status t4_case_run(const t4_op *op, t4_case *test, t4_device *device, t4_results *results,
                      t4_error *error);

/* T4_ERR_MISMATCH, with the pattern of differences, unless all bits agree. */
t4_status t4_results_compare(const t4_case *test, const char *wanted_name, const t4_results *wanted,
                             const char *got_name, const t4_results *got, t4_error *error);

/* The device against the twin. */
t4_status t4_case_check(const t4_op *op, t4_case *test, t4_device *device, t4_error *error);

#endif
