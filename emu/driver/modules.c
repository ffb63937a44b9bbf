/* Device code, with the handles of its kernels and variables. Each module loads when first needed.
 */
#include <errno.h>
#include <stdio.h>

#include "base/error.h"
#include "base/exec.h"
#include "emu/driver/driver.h"
#include "emu/driver/fatbin.h"

enum {
    ASSUMED_REGISTERS = 32
};

typedef struct drv_variable {
    struct drv_module *module;
    struct drv_variable *next;
    void *host; /* for a managed variable, the pointer through which the host reaches it */
    const char *name;
    bool managed;
} drv_variable;

struct drv_module {
    struct drv_module *next;
    const void *fatbin;
    const void *const *units;
    drv_kernel *kernels;
    drv_variable *variables;
    t4_emu_module *loaded;
    t4_image cubin;
    drv_status refusal;
    bool host_uses_managed;
};

static drv_module *modules;

drv_status t4_drv_add_module(drv_module **module, const void *fatbin, const void *const *units)
{
    DRV_REQUIRE(*module = malloc(sizeof **module), DRV_OUT_OF_MEMORY);
    **module = (drv_module){modules, fatbin, .units = units};
    modules = *module;
    return DRV_OK;
}

void t4_drv_remove_module(drv_module *module)
{
    for (drv_kernel *kernel = module->kernels, *next; kernel; kernel = next) {
        next = kernel->next;
        t4_drv_remove(DRV_KERNEL, kernel->handle);
    }
    for (drv_variable *variable = module->variables, *next; variable; variable = next) {
        next = variable->next;
        t4_drv_remove(DRV_VARIABLE, variable->host);
    }
    drv_module **link = &modules;
    while (*link != module)
        link = &(*link)->next;
    *link = module->next;
    free(module->cubin.bytes);
    free(module);
}

/* A template that several files instantiate comes once from each, and the first will do. */
drv_status t4_drv_add_kernel(drv_module *module, const void *handle, const char *name)
{
    if (t4_drv_find(DRV_KERNEL, handle))
        return DRV_OK;
    drv_kernel *kernel = t4_drv_add(DRV_KERNEL, handle, sizeof *kernel);
    DRV_REQUIRE(kernel, DRV_OUT_OF_MEMORY);
    *kernel = (drv_kernel){module, module->kernels, handle, .name = name};
    module->kernels = kernel;
    return DRV_OK;
}

drv_status t4_drv_add_variable(drv_module *module, void *host, const char *name, bool managed)
{
    if (t4_drv_find(DRV_VARIABLE, host))
        return DRV_OK;
    drv_variable *variable = t4_drv_add(DRV_VARIABLE, host, sizeof *variable);
    DRV_REQUIRE(variable, DRV_OUT_OF_MEMORY);
    *variable = (drv_variable){module, module->variables, host, name, managed};
    module->variables = variable;
    return DRV_OK;
}

/* Units without PTX, such as NVIDIA's device libraries, matter only if a kernel calls them. */
static t4_status link_units(const void *const *fatbins, t4_image *ptx, t4_error *error)
{
    size_t count = 0, found = 0;
    while (fatbins[count])
        count++;
    t4_image *units = calloc(count + 1, sizeof *units);
    if (!units)
        return T4_NO_MEMORY(error, "linking PTX");
    t4_status status = T4_BAD_INPUT(error, "no device code was linked");
    for (size_t i = 0; i < count; i++) {
        status = t4_fatbin_extract(t4_fatbin_at(fatbins[i]), T4_IMAGE_PTX, &units[found], error);
        found += status == T4_OK;
    }
    if (found)
        status = t4_link_ptx(units, found, ptx, error);
    while (found--)
        free(units[found].bytes);
    free(units);
    return status;
}

static drv_status read_module(drv_module *module)
{
    const char *program = program_invocation_short_name;
    t4_span fatbin = t4_fatbin_at(module->fatbin);
    t4_error error;
    t4_image ptx = {0};
    if (!module->cubin.bytes)
        t4_fatbin_extract(fatbin, T4_IMAGE_CUBIN, &module->cubin, &error);
    if (t4_drv_images & T4_EXEC_PTX && module->units)
        link_units(module->units, &ptx, &error);
    else if (t4_drv_images & T4_EXEC_PTX)
        t4_fatbin_extract(fatbin, T4_IMAGE_PTX, &ptx, &error);
    const t4_image *image =
        ptx.bytes || !(t4_drv_images & T4_EXEC_MACHINE_CODE) ? &ptx : &module->cubin;
    if (!image->bytes)
        return t4_drv_refuse(DRV_NO_BINARY_FOR_GPU,
                             "%s: %s\nFor both PTX and machine code, build with nvcc -arch=sm_75",
                             program, error.message);
    char name[300];
    snprintf(name, sizeof name, "%s.%s", program, ptx.bytes ? "ptx" : "cubin");
    t4_status status =
        t4_emu_load(t4_drv_emu, name, image->bytes, image->size, &module->loaded, &error);
    free(ptx.bytes);
    if (status == T4_OK && ptx.forbids_fusion)
        t4_emu_forbid_fusion(module->loaded);
    return status == T4_OK ? DRV_OK : t4_drv_refuse(DRV_INVALID_PTX, "%s", error.message);
}

static drv_status load(drv_module *module)
{
    if (module->loaded || module->refusal)
        return module->refusal;
    DRV_TRY(module->refusal = read_module(module));
    for (drv_variable *variable = module->variables; variable; variable = variable->next) {
        uint64_t address;
        size_t size;
        if (!variable->managed ||
            t4_emu_symbol(module->loaded, variable->name, &address, &size, NULL) != T4_OK)
            continue;
        *(void **)variable->host = drv_pointer(address);
        DRV_TRY(t4_drv_adopt(drv_pointer(address), size, DRV_FROM_MANAGED_VARIABLE, 0));
    }
    return DRV_OK;
}

drv_status t4_drv_load_module(drv_module *module, t4_emu_module **loaded)
{
    drv_status status = load(module);
    *loaded = module->loaded;
    return status;
}

drv_status t4_drv_share_managed_variables(drv_module *module)
{
    module->host_uses_managed = true;
    if (!t4_drv_emu)
        DRV_TRY(t4_drv_start());
    return load(module);
}

void t4_drv_forget_modules(void)
{
    for (drv_module *module = modules; module; module = module->next) {
        module->loaded = NULL;
        for (drv_kernel *kernel = module->kernels; kernel; kernel = kernel->next)
            kernel->loaded = NULL;
    }
}

drv_status t4_drv_restore_managed_variables(void)
{
    for (drv_module *module = modules; module; module = module->next)
        if (module->host_uses_managed)
            DRV_TRY(t4_drv_share_managed_variables(module));
    return DRV_OK;
}

drv_status t4_drv_kernel(const void *function, drv_kernel **found)
{
    drv_kernel *kernel = *found = t4_drv_find(DRV_KERNEL, function);
    DRV_REQUIRE(kernel, DRV_INVALID_FUNCTION);
    if (kernel->loaded)
        return DRV_OK;
    drv_module *module = kernel->module;
    DRV_TRY(load(module));
    t4_error error;
    if (t4_emu_describe(t4_drv_emu, module->loaded, kernel->name, &kernel->description, &error))
        return t4_drv_refuse(DRV_INVALID_PTX, "%s", error.message);
    t4_span cubin = {(const uint8_t *)module->cubin.bytes, module->cubin.size};
    unsigned registers = t4_cubin_registers(cubin, kernel->name);
    kernel->registers = registers ? registers : ASSUMED_REGISTERS;
    kernel->max_dynamic_shared =
        T4_BLOCK_STATIC_SHARED_BYTES - (int)kernel->description.shared_bytes;
    kernel->carveout = -1;
    kernel->loaded = module->loaded;
    return DRV_OK;
}

static drv_status find_symbol(const void *symbol, uint64_t *address, size_t *size)
{
    drv_variable *variable = t4_drv_find(DRV_VARIABLE, symbol);
    if (!variable) {
        /* The host knows a managed variable by its true address. */
        DRV_REQUIRE(!t4_drv_is_device_only(symbol) &&
                        t4_emu_find(t4_drv_emu, (uintptr_t)symbol, address, size),
                    DRV_INVALID_SYMBOL);
        return DRV_OK;
    }
    DRV_TRY(load(variable->module));
    DRV_REQUIRE(!t4_emu_symbol(variable->module->loaded, variable->name, address, size, NULL),
                DRV_INVALID_SYMBOL);
    return DRV_OK;
}

drv_status t4_drv_symbol(const void *symbol, size_t offset, size_t size, void **address)
{
    uint64_t start;
    size_t whole;
    DRV_TRY(find_symbol(symbol, &start, &whole));
    DRV_REQUIRE(address && offset <= whole && size <= whole - offset, DRV_INVALID_VALUE);
    *address = drv_pointer(start + offset);
    return DRV_OK;
}

drv_status t4_drv_symbol_size(size_t *size, const void *symbol)
{
    uint64_t address;
    DRV_REQUIRE(size, DRV_INVALID_VALUE);
    return find_symbol(symbol, &address, size);
}
