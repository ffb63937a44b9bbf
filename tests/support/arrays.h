/* Arrays on a device, given and read as doubles. Everything lasts as long as the test. */
#ifndef T4_TESTS_SUPPORT_ARRAYS_H
#define T4_TESTS_SUPPORT_ARRAYS_H

#include "t4twin/device.h"

typedef struct test_array {
    t4_device *device;
    t4_address at;
    t4_dtype dtype;
    int64_t count;
} test_array;

/* NULL gives zeros. */
test_array array_of(t4_device *device, t4_dtype dtype, int64_t count, const double *values);
test_array filled_array(t4_device *device, t4_dtype dtype, int64_t count, double value);
test_array normal_array(t4_device *device, t4_dtype dtype, int64_t count, double spread,
                        uint64_t seed);

void *bytes_in(test_array array);
double *values_in(test_array array);

/* A word of flags or a step count, which is an f32 array of one element. */
uint32_t word_in(test_array array);

/* Each value is within `bound` times the largest wanted magnitude. For checks against float64. */
void assert_near(test_array got, const double *wanted, double bound);

void assert_identical(test_array a, test_array b);

#endif
