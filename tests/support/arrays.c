#include "tests/support/arrays.h"

#include "base/random.h"
#include "lib/device/device.h"
#include "ref/element.h"
#include "tests/checkpoint/sample.h"

static size_t size_of(test_array array)
{
    return (size_t)array.count * t4_dtype_size(array.dtype);
}

test_array array_of(t4_device *device, t4_dtype dtype, int64_t count, const double *values)
{
    t4_error error;
    test_array array = {device, 0, dtype, count};
    void *bytes = sample_memory(count, t4_dtype_size(dtype));
    for (int64_t i = 0; values && i < count; i++)
        t4_ref_store(bytes, dtype, i, (float)values[i]);
    ASSERT_OK(t4_device_upload(device, bytes, size_of(array), &array.at, &error));
    return array;
}

test_array filled_array(t4_device *device, t4_dtype dtype, int64_t count, double value)
{
    double *values = sample_memory(count, sizeof *values);
    for (int64_t i = 0; i < count; i++)
        values[i] = value;
    return array_of(device, dtype, count, values);
}

test_array normal_array(t4_device *device, t4_dtype dtype, int64_t count, double spread,
                        uint64_t seed)
{
    t4_random random = {seed};
    double *values = sample_memory(count, sizeof *values);
    for (int64_t i = 0; i < count; i++)
        values[i] = spread * t4_random_normal(&random);
    return array_of(device, dtype, count, values);
}

void *bytes_in(test_array array)
{
    t4_error error;
    void *bytes = sample_memory(array.count, t4_dtype_size(array.dtype));
    ASSERT_OK(t4_device_read(array.device, array.at, bytes, size_of(array), &error));
    return bytes;
}

double *values_in(test_array array)
{
    const void *bytes = bytes_in(array);
    double *values = sample_memory(array.count, sizeof *values);
    for (int64_t i = 0; i < array.count; i++)
        values[i] = t4_ref_load(bytes, array.dtype, i);
    return values;
}

uint32_t word_in(test_array array)
{
    return *(const uint32_t *)bytes_in(array);
}

void assert_near(test_array got, const double *wanted, double bound)
{
    const double *values = values_in(got);
    double largest = 0;
    for (int64_t i = 0; i < got.count; i++)
        largest = fmax(largest, fabs(wanted[i]));
    ck_assert_double_gt(largest, 0);
    for (int64_t i = 0; i < got.count; i++)
        if (!(fabs(values[i] - wanted[i]) <= bound * largest))
            ck_abort_msg("element %d is %.9g, not %.9g", (int)i, values[i], wanted[i]);
}

void assert_identical(test_array a, test_array b)
{
    ck_assert_uint_eq(size_of(a), size_of(b));
    ck_assert(memcmp(bytes_in(a), bytes_in(b), size_of(a)) == 0);
}
