/* What the test programs share. Each checks itself, on the emulator or on any GPU. */
#pragma once

#include <cstdio>
#include <cstring>
#include <cuda_runtime.h>

static int failures;

static void expect_equal(long long got, long long wanted, const char *what, int line)
{
    if (got != wanted && ++failures)
        printf("line %d: %s is %lld, not %lld\n", line, what, got, wanted);
}

#define EQUAL(got, wanted) expect_equal((long long)(got), (long long)(wanted), #got, __LINE__)
#define HOLDS(condition) EQUAL(!!(condition), true)
#define OK(...) expect_equal((__VA_ARGS__), cudaSuccess, #__VA_ARGS__, __LINE__)

/* The error is also the last one, until that is read. */
#define FAILS(call, error)                                                                         \
    do {                                                                                           \
        EQUAL(call, error);                                                                        \
        EQUAL(cudaGetLastError(), error);                                                          \
    } while (0)

template <typename T>
static T fetch(const T *on_device)
{
    T value{};
    OK(cudaMemcpy(&value, on_device, sizeof value, cudaMemcpyDeviceToHost));
    return value;
}

static int verdict()
{
    OK(cudaDeviceSynchronize());
    OK(cudaGetLastError());
    puts(failures ? "failed" : "passed");
    return failures != 0;
}
