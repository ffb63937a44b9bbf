/* The emu and sass back ends: the emulator, on PTX or on machine code, one call at a time. */
#include "t4twin/emu.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/error.h"
#include "lib/device/device.h"

typedef struct emu_state {
    t4_emu *emu;
    pthread_mutex_t lock;
} emu_state;

t4_emu *t4_device_emulator(t4_device *device)
{
    return device->calls->open == t4_emu_backend.open ? ((emu_state *)device->state)->emu : NULL;
}

static bool runs_cubins(const t4_device *device)
{
    return device->info.backend == T4_BACKEND_SASS;
}

static t4_emu *enter(t4_device *device)
{
    pthread_mutex_lock(&((emu_state *)device->state)->lock);
    return t4_device_emulator(device);
}

static t4_status leave(t4_device *device, t4_status status)
{
    pthread_mutex_unlock(&((emu_state *)device->state)->lock);
    return status;
}

static t4_status open_emu(t4_device *device, const t4_device_options *options, t4_error *error)
{
    emu_state *state = calloc(1, sizeof *state);
    if (!state)
        return T4_NO_MEMORY(error, "the emulator");
    pthread_mutex_init(&state->lock, NULL);
    device->state = state;
    snprintf(device->info.name, sizeof device->info.name, "%s emulator",
             runs_cubins(device) ? "SASS" : "PTX");
    uint64_t budget = options->instruction_budget ? options->instruction_budget : UINT64_C(1) << 40;
    t4_emu_options emu_options = {.arch = options->arch,
                                  .unchecked = options->unchecked,
                                  .count = options->count,
                                  .schedule_seed = options->schedule_seed,
                                  .instruction_budget = budget,
                                  .clock_mhz = options->clock_mhz};
    return t4_emu_create(&emu_options, &state->emu, error);
}

static void close_emu(t4_device *device)
{
    emu_state *state = device->state;
    t4_emu_destroy(state->emu);
    pthread_mutex_destroy(&state->lock);
    free(state);
}

static t4_status alloc_emu(t4_device *device, size_t size, t4_address *address, t4_error *error)
{
    return leave(device, t4_emu_alloc(enter(device), size, address, error));
}

static void release_emu(t4_device *device, t4_address address)
{
    leave(device, t4_emu_free(enter(device), address, NULL));
}

static t4_status write_emu(t4_device *device, t4_address address, const void *bytes, size_t size,
                           t4_error *error)
{
    return leave(device, t4_emu_write(enter(device), address, bytes, size, error));
}

static t4_status read_emu(t4_device *device, t4_address address, void *bytes, size_t size,
                          t4_error *error)
{
    return leave(device, t4_emu_read(enter(device), address, bytes, size, error));
}

static t4_status fill_emu(t4_device *device, const t4_fill *fill, void *stream, t4_error *error)
{
    (void)stream;
    return leave(device, t4_emu_fill(enter(device), fill->address, fill->value, fill->size, error));
}

static t4_status load_emu(t4_device *device, const t4_module_source *source, void **module,
                          t4_error *error)
{
    t4_emu_module *loaded;
    bool cubin = runs_cubins(device);
    if (cubin && !source->cubin)
        return T4_BAD_INPUT(error, "%s has no machine code for the sass back end; %s", source->name,
                            source->is_ours ? "build the library where there is a ptxas"
                                            : "use emu, or compile with nvcc -cubin -arch=sm_75");
    if (!cubin && !source->ptx)
        return T4_BAD_INPUT(error, "%s is machine code, which runs on sass and not on emu",
                            source->name);
    T4_TRY(
        leave(device, t4_emu_load(enter(device), source->name, cubin ? source->cubin : source->ptx,
                                  cubin ? source->cubin_size : source->ptx_size, &loaded, error)));
    if (source->is_ours)
        t4_emu_make_exacting(loaded);
    *module = loaded;
    ++*(cubin ? &device->info.modules_from_cubin : &device->info.modules_from_ptx);
    return T4_OK;
}

static t4_status launch_emu(t4_device *device, void *module, const t4_kernel_call *call,
                            t4_error *error)
{
    t4_emu_launch launch = {.kernel = call->kernel,
                            .shared_bytes = call->shared_bytes,
                            .args = call->args,
                            .arg_count = call->arg_count};
    memcpy(launch.grid, call->grid, sizeof launch.grid);
    memcpy(launch.block, call->block, sizeof launch.block);
    return leave(device, t4_emu_run(enter(device), module, &launch, error));
}

const t4_backend_calls t4_emu_backend = {
    .open = open_emu,
    .close = close_emu,
    .alloc = alloc_emu,
    .release = release_emu,
    .write = write_emu,
    .read = read_emu,
    .fill = fill_emu,
    .load = load_emu,
    .launch = launch_emu,
};
