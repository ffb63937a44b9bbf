/* Comparing a device with the C twins and with known answers, bit for bit. */
#ifndef T4TWIN_VERIFY_H
#define T4TWIN_VERIFY_H

#include "t4twin/device.h"

typedef enum t4_case_size {
    T4_CASES_TINY,  /* a few for each kernel; quick on the emulator */
    T4_CASES_FULL,  /* the cross product of kernels and options, at larger sizes */
    T4_CASES_MODEL, /* layers of real models; meant for a GPU */
} t4_case_size;

enum {
    T4_CASE_SIZES = T4_CASES_MODEL + 1
};

typedef struct t4_verify_totals {
    int64_t passed;
    int64_t failed;
    int64_t skipped; /* known answers of another architecture */
    int64_t planned;
    int64_t older; /* known answers of an older contract, whose bits have moved since */
} t4_verify_totals;

/* Called after each case. `failure` is NULL, or a report that ends with how to replay the case. */
typedef void t4_verify_callback(void *context, const char *op, const char *label,
                                const char *failure, const t4_verify_totals *totals);

typedef struct t4_verify_options {
    const char *op;     /* NULL for all */
    const char *format; /* NULL for all */
    t4_case_size size;
    uint64_t seed;
    int64_t first_case;
    int64_t case_count; /* of each operation; 0 for the size's own number */
    t4_verify_callback *callback;
    void *context;
    void (*older_callback)(void *context, const char *op, const char *label); /* or NULL */
} t4_verify_options;

/* The operations' names; NULL after the last. */
T4_API const char *t4_op_name(size_t index);

/* These add to the totals. A case that differs or faults is counted, and is not an error. */
T4_API t4_status t4_verify_generated(t4_device *device, const t4_verify_options *options,
                                     t4_verify_totals *totals, t4_error *error);

/* `path` is a known-answer file, or NULL for those that are built in. */
T4_API t4_status t4_verify_known(t4_device *device, const char *path,
                                 const t4_verify_options *options, t4_verify_totals *totals,
                                 t4_error *error);

#endif
