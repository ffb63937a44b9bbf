#include "lib/device/driver.h"

#include <dlfcn.h>

#include "base/error.h"

t4_driver t4_cu;
static t4_error load_outcome;

static t4_status find_driver(t4_error *error)
{
    void *library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
    if (!library)
        return T4_FAIL(error, T4_ERR_DEVICE, "%s", dlerror());
#define FIND(name, suffix, parameters)                                                             \
    *(void **)&t4_cu.name = dlsym(library, #name suffix);                                          \
    if (!t4_cu.name)                                                                               \
        return T4_FAIL(error, T4_ERR_DEVICE, "the driver lacks %s; use 520 or later", #name);
    T4_DRIVER_CALLS(FIND)
#undef FIND
    return T4_CU(cuInit, error, 0);
}

static void load_once(void)
{
    if (find_driver(&load_outcome) != T4_OK)
        t4_error_prefix(&load_outcome, "no NVIDIA GPU is available");
}

t4_status t4_driver_load(t4_error *error)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, load_once);
    if (load_outcome.status != T4_OK && error)
        *error = load_outcome;
    return load_outcome.status;
}

t4_status t4_driver_status(int result, const char *call, t4_error *error)
{
    enum {
        OUT_OF_MEMORY = 2,
        ILLEGAL_ADDRESS = 700,
        ASSERT = 710,
        STACK = 714,
        LAUNCH_FAILED = 719
    };
    if (result == 0)
        return T4_OK;
    const char *name = NULL;
    const char *text = NULL;
    t4_cu.cuGetErrorName(result, &name);
    t4_cu.cuGetErrorString(result, &text);
    bool faulted = result == ILLEGAL_ADDRESS || result == ASSERT ||
                   (result >= STACK && result <= LAUNCH_FAILED);
    t4_status status = faulted                   ? T4_ERR_FAULT
                       : result == OUT_OF_MEMORY ? T4_ERR_MEMORY
                                                 : T4_ERR_DEVICE;
    return T4_FAIL(error, status, "%s: %s (%s, %d)", call, text ? text : "unknown error",
                   name ? name : "no name", result);
}

int t4_gpu_count(void)
{
    int count = 0;
    if (t4_driver_load(NULL) == T4_OK)
        t4_cu.cuDeviceGetCount(&count);
    return count;
}
