/* How `auto` chooses between the SIMT and MMA paths. */
#ifndef T4_LIB_MATMUL_DISPATCH_H
#define T4_LIB_MATMUL_DISPATCH_H

#include "cuda/plan.h"
#include "t4twin/matmul.h"

/* NF4 and FP4 are computed: their SIMT weights are no dearer than the mma's. Others are scaled. */
enum {
    T4_WEIGHTS_SCALED,
    T4_WEIGHTS_COMPUTED,
    T4_WEIGHT_CLASSES
};

/* Waves of 32-output tiles over the SMs: up to 1, 2 and 4, and more. */
enum {
    T4_WAVE_CLASSES = 4,
    T4_X_DTYPES = T4_F32 + 1,
    T4_MAX_SIMT_M = 64
};

struct t4_dispatch {
    /* The largest M that takes the SIMT path. */
    uint8_t simt_up_to[T4_WEIGHT_CLASSES][T4_X_DTYPES][T4_WAVE_CLASSES];
};

/* Writes the reason as a sentence, unless `why` is NULL. */
t4_path t4_choose_path(const t4_target *target, t4_format format, int64_t n,
                       const t4_matmul_options *options, char *why, size_t why_size);

/* The JSON form, which docs/operations.md describes. */
t4_status t4_dispatch_parse(const char *name, const uint8_t *bytes, size_t size, t4_dispatch *table,
                            t4_error *error);
t4_status t4_dispatch_read(const char *path, const t4_dispatch **table, t4_error *error);
t4_status t4_dispatch_write(const char *path, const t4_dispatch *table, const char *device_name,
                            t4_error *error);

#endif
