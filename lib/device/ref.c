/* The ref back end: host memory. Operations see it and call their twins. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/error.h"
#include "lib/device/device.h"

static t4_status open_ref(t4_device *device, const t4_device_options *options, t4_error *error)
{
    (void)options, (void)error;
    snprintf(device->info.name, sizeof device->info.name, "C twins");
    return T4_OK;
}

static t4_status alloc_ref(t4_device *device, size_t size, t4_address *address, t4_error *error)
{
    (void)device;
    void *bytes;
    if (posix_memalign(&bytes, 256, size) != 0)
        return T4_FAIL(error, T4_ERR_MEMORY, "out of memory for %zu bytes", size);
    *address = (uintptr_t)bytes;
    return T4_OK;
}

static void release_ref(t4_device *device, t4_address address)
{
    (void)device;
    free(t4_host_pointer(address));
}

static t4_status write_ref(t4_device *device, t4_address address, const void *bytes, size_t size,
                           t4_error *error)
{
    (void)device, (void)error;
    memcpy(t4_host_pointer(address), bytes, size);
    return T4_OK;
}

static t4_status read_ref(t4_device *device, t4_address address, void *bytes, size_t size,
                          t4_error *error)
{
    (void)device, (void)error;
    memcpy(bytes, t4_host_pointer(address), size);
    return T4_OK;
}

static t4_status fill_ref(t4_device *device, const t4_fill *fill, void *stream, t4_error *error)
{
    (void)device, (void)stream, (void)error;
    memset(t4_host_pointer(fill->address), fill->value, fill->size);
    return T4_OK;
}

const t4_backend_calls t4_ref_backend = {
    .open = open_ref,
    .alloc = alloc_ref,
    .release = release_ref,
    .write = write_ref,
    .read = read_ref,
    .fill = fill_ref,
};
