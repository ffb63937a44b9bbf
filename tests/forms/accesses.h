/* Patterns of memory access whose sectors and bank conflicts ncu has counted, in kat/counters.txt.
 */
#ifndef T4_TESTS_FORMS_ACCESSES_H
#define T4_TESTS_FORMS_ACCESSES_H

#include <stdint.h>

#include "t4twin/device.h"

/* For one warp's load and then its store, in global and in shared memory. */
enum {
    LOAD_SECTORS,
    STORE_SECTORS,
    LOAD_WAVEFRONTS,
    STORE_WAVEFRONTS,
    LOAD_CONFLICTS,
    STORE_CONFLICTS,
    ACCESS_FIGURES
};

/* Lane l touches `width` bytes at start + l / divisor % modulus * stride. */
typedef struct access_pattern {
    unsigned width, start, divisor, modulus, stride;
    unsigned figures[ACCESS_FIGURES];
} access_pattern;

enum {
    MAX_ACCESS_PATTERNS = 64
};

int access_read_patterns(access_pattern patterns[MAX_ACCESS_PATTERNS]);
void access_run(t4_device *device, const access_pattern *pattern);

/* Fails unless the emulator counts the pattern's figures. */
void access_check_emulator(const access_pattern *pattern);

#endif
