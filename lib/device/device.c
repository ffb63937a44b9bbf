/* Opening devices, and their memory. */
#include "lib/device/device.h"

#include <stdlib.h>

#include "base/error.h"
#include "base/text.h"
#include "base/util.h"
#include "lib/matmul/dispatch.h"
#include "ref/fast/fast.h"

static const char *const backend_names[] = {"ref", "emu", "cuda", "sass"};

const char *t4_backend_name(t4_backend backend)
{
    return (size_t)backend < T4_COUNT(backend_names) ? backend_names[backend] : "unknown";
}

t4_status t4_backend_parse(const char *name, t4_backend *backend, t4_error *error)
{
    int index;
    T4_TRY(
        t4_parse_choice("back end", name, backend_names, T4_COUNT(backend_names), &index, error));
    *backend = (t4_backend)index;
    return T4_OK;
}

t4_status t4_device_open(const t4_device_options *options, t4_device **device, t4_error *error)
{
    enum {
        MAX_SMS = 4096
    };
    static const t4_backend_calls *const backends[] = {&t4_ref_backend, &t4_emu_backend,
                                                       &t4_cuda_backend, &t4_emu_backend};
    *device = NULL;
    if ((size_t)options->backend >= T4_COUNT(backends))
        return T4_BAD_INPUT(error, "%d is not a back end", (int)options->backend);
    if ((unsigned)options->arch > T4_ARCH_HOPPER)
        return T4_BAD_INPUT(error, "%d is not an architecture", (int)options->arch);
    if (options->sms < 0 || options->sms > MAX_SMS)
        return T4_BAD_INPUT(error, "a device has 1 to %d SMs, not %d", MAX_SMS, options->sms);
    T4_TRY(t4_fast_check_choice(error));
    t4_device *opened = calloc(1, sizeof *opened);
    if (!opened)
        return T4_NO_MEMORY(error, "a device");
    opened->calls = backends[options->backend];
    opened->info = (t4_device_info){.backend = options->backend,
                                    .arch = options->arch,
                                    .arch_is_known = true,
                                    .sms = options->sms ? options->sms : T4_SMS};
    pthread_mutex_init(&opened->lock, NULL);
    t4_status status = opened->calls->open(opened, options, error);
    opened->target = (t4_target){.arch = opened->info.arch, .sms = opened->info.sms};
    if (status == T4_OK && options->dispatch_file)
        status = t4_dispatch_read(options->dispatch_file, &opened->target.dispatch, error);
    if (status == T4_OK)
        *device = opened;
    else
        t4_device_close(opened);
    return status;
}

void t4_device_close(t4_device *device)
{
    if (!device)
        return;
    t4_free_counter_sets(device);
    while (device->modules) {
        t4_loaded_module *module = device->modules;
        device->modules = module->next;
        if (device->calls->unload)
            device->calls->unload(device, module->handle);
        free(module);
    }
    if (device->state)
        device->calls->close(device);
    pthread_mutex_destroy(&device->lock);
    free((void *)device->target.dispatch);
    free(device);
}

t4_device_info t4_device_describe(t4_device *device)
{
    pthread_mutex_lock(&device->lock);
    t4_device_info info = device->info;
    pthread_mutex_unlock(&device->lock);
    return info;
}

t4_status t4_device_alloc(t4_device *device, size_t size, t4_address *address, t4_error *error)
{
    *address = 0;
    return size ? device->calls->alloc(device, size, address, error) : T4_OK;
}

void t4_device_free(t4_device *device, t4_address address)
{
    if (address)
        device->calls->release(device, address);
}

t4_status t4_device_write(t4_device *device, t4_address address, const void *bytes, size_t size,
                          t4_error *error)
{
    if (size)
        T4_TRY(device->calls->write(device, address, bytes, size, error));
    return t4_device_wait(device, NULL, error);
}

t4_status t4_device_read(t4_device *device, t4_address address, void *bytes, size_t size,
                         t4_error *error)
{
    return size ? device->calls->read(device, address, bytes, size, error) : T4_OK;
}

t4_status t4_device_fill(t4_device *device, t4_address address, uint8_t value, size_t size,
                         t4_error *error)
{
    if (size)
        T4_TRY(device->calls->fill(device, &(t4_fill){address, size, value}, NULL, error));
    return t4_device_wait(device, NULL, error);
}

t4_status t4_device_wait(t4_device *device, void *stream, t4_error *error)
{
    return device->calls->wait ? device->calls->wait(device, stream, error) : T4_OK;
}

t4_status t4_device_upload(t4_device *device, const void *bytes, size_t size, t4_address *address,
                           t4_error *error)
{
    T4_TRY(t4_device_alloc(device, size, address, error));
    t4_status status = t4_device_write(device, *address, bytes, size, error);
    if (status != T4_OK) {
        t4_device_free(device, *address);
        *address = 0;
    }
    return status;
}

t4_status t4_workspace_create(t4_device *device, size_t scratch_bytes, t4_workspace *workspace,
                              t4_error *error)
{
    static const uint8_t zeros[T4_COUNTER_BYTES];
    *workspace = (t4_workspace){.scratch_bytes = scratch_bytes};
    t4_status status = t4_device_upload(device, zeros, sizeof zeros, &workspace->counters, error);
    if (status == T4_OK)
        status = t4_device_alloc(device, scratch_bytes, &workspace->scratch, error);
    if (status != T4_OK)
        t4_workspace_destroy(device, workspace);
    return status;
}

void t4_workspace_destroy(t4_device *device, t4_workspace *workspace)
{
    t4_device_free(device, workspace->scratch);
    t4_device_free(device, workspace->counters);
    *workspace = (t4_workspace){0};
}
