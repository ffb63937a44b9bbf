/* The public API: the device, its modules and its launches. buffers.c has its memory. */
#include <stdlib.h>

#include "base/demangle.h"
#include "base/environment.h"
#include "base/error.h"
#include "base/file.h"
#include "base/sites.h"
#include "emu/core/findings.h"
#include "emu/run/launch.h"
#include "emu/sass/sass.h"

#define T4_MEMORY_BYTES (UINT64_C(16) << 30)
#define MAX_MEMORY_BYTES (UINT64_C(1) << 40)

static bool keep_text(const char **option, char **copy)
{
    return !*option || (*option = *copy = strdup(*option));
}

t4_status t4_emu_create(const t4_emu_options *options, t4_emu **emu, t4_error *error)
{
    t4_emu_options chosen = options ? *options : (t4_emu_options){0};
    *emu = NULL;
    if ((unsigned)chosen.arch > T4_ARCH_HOPPER)
        return T4_BAD_INPUT(error, "%d is no architecture", (int)chosen.arch);
    if (chosen.coverage_size && !chosen.coverage)
        return T4_BAD_INPUT(error, "the coverage map has a size but is NULL");
    if (chosen.memory_bytes > MAX_MEMORY_BYTES)
        return T4_BAD_INPUT(error, "the emulated GPU can have at most 1 TiB of memory");
    T4_TRY(t4_sites_check(chosen.allowed_sites, error));
    t4_emu *made = calloc(1, sizeof *made);
    if (!made)
        return T4_NO_MEMORY(error, "the emulator");
    pthread_mutex_init(&made->turn, NULL);
    made->options = chosen;
    t4_memory_init(&made->memory, chosen.memory_bytes ? chosen.memory_bytes : T4_MEMORY_BYTES,
                   !chosen.unchecked && !chosen.allow_unwritten);
    made->memory.heap_limit = EMU_HEAP_BYTES;
    if (!keep_text(&made->options.allowed_sites, &made->allowed_sites) ||
        !keep_text(&made->options.traced_kernel, &made->traced_kernel)) {
        t4_emu_destroy(made);
        return T4_NO_MEMORY(error, "the emulator");
    }
    *emu = made;
    return T4_OK;
}

void t4_emu_destroy(t4_emu *emu)
{
    if (!emu)
        return;
    for (t4_emu_module *module = emu->modules, *next; module; module = next) {
        next = module->next;
        t4_ptx_release_module(module);
        free(module);
    }
    t4_memory_destroy(&emu->memory);
    t4_arena_release(&emu->stats_arena);
    t4_findings_free(emu->last_findings);
    free(emu->allowed_sites);
    free(emu->traced_kernel);
    pthread_mutex_destroy(&emu->turn);
    free(emu);
}

t4_status t4_emu_load(t4_emu *emu, const char *name, const char *ptx, size_t size,
                      t4_emu_module **module, t4_error *error)
{
    T4_DEFAULT_ENVIRONMENT();
    t4_emu_module *made = *module = calloc(1, sizeof *made);
    if (!made)
        return T4_NO_MEMORY(error, "a module");
    made->owner = emu;
    made->memory = &emu->memory;
    made->portable = emu->options.portable;
    emu_take_turn(emu);
    size = ptx ? size : 0;
    t4_status status = t4_is_elf(ptx, size)
                           ? t4_sass_read_module(made, name ? name : "cubin", ptx, size, error)
                           : t4_ptx_read_module(made, name ? name : "PTX", ptx, size, error);
    if (status == T4_OK) {
        made->next = emu->modules;
        emu->modules = made;
    } else {
        t4_ptx_release_module(made);
        free(made);
        *module = NULL;
    }
    return emu_end_turn(emu, status);
}

static t4_status check_owner(const t4_emu *emu, const t4_emu_module *module, t4_error *error)
{
    if (!module || module->owner != emu)
        return T4_BAD_INPUT(error, "the module was not loaded by this emulator");
    return T4_OK;
}

t4_status t4_emu_validate(t4_emu *emu, t4_emu_module *module, t4_error *error)
{
    T4_DEFAULT_ENVIRONMENT();
    T4_TRY(check_owner(emu, module, error));
    emu_take_turn(emu);
    return emu_end_turn(emu, t4_ptx_validate(module, error));
}

const char *t4_emu_kernel_name(const t4_emu_module *module, size_t index)
{
    return index < module->kernels.count ? module->kernels.items[index]->name : NULL;
}

static t4_status decode(t4_emu_module *module, ptx_function *kernel, t4_error *error)
{
    return (module->cubin ? t4_sass_decode_kernel : t4_ptx_decode)(module, kernel, error);
}

static t4_status find_kernel(t4_emu *emu, t4_emu_module *module, const char *name,
                             ptx_function **kernel, t4_error *error)
{
    T4_TRY(check_owner(emu, module, error));
    if (!name)
        return T4_BAD_INPUT(error, "no kernel is named");
    const ptx_symbol *symbol = t4_ptx_find(&module->symbols, 0, name, strlen(name));
    *kernel = symbol ? symbol->function : NULL;
    if (*kernel && (*kernel)->is_kernel && (*kernel)->has_body)
        return decode(module, *kernel, error);

    emu_text all = {0}, alike = {0};
    uint32_t matches = 0;
    t4_name_match best = T4_UNQUALIFIED_NAME;
    for (uint32_t i = 0; i < module->kernels.count; i++) {
        const char *each = module->kernels.items[i]->name;
        t4_name_match match = t4_match_name(each, name);
        if (match > best)
            alike.length = matches = 0;
        if (match >= best) {
            best = match;
            *kernel = module->kernels.items[i];
            t4_say(&alike, "%s %s", matches++ ? "," : "", T4_SHOWN(each));
        }
        t4_say(&all, "%s %s", i ? "," : "", T4_SHOWN(each));
    }
    if (matches == 1)
        return decode(module, *kernel, error);
    return T4_BAD_INPUT(error, "%s has %s '%.200s'; it has%s", module->name,
                        matches ? "several kernels named" : "no kernel", name,
                        matches      ? alike.chars
                        : all.length ? all.chars
                                     : " none");
}

t4_status t4_emu_describe(t4_emu *emu, t4_emu_module *module, const char *name,
                          t4_emu_kernel *kernel, t4_error *error)
{
    T4_DEFAULT_ENVIRONMENT();
    emu_take_turn(emu);
    ptx_function *found;
    t4_status status = find_kernel(emu, module, name, &found, error);
    if (status == T4_OK)
        *kernel = found->description;
    return emu_end_turn(emu, status);
}

t4_status t4_emu_symbol(const t4_emu_module *module, const char *name, uint64_t *address,
                        size_t *size, t4_error *error)
{
    const ptx_symbol *symbol = t4_ptx_find(&module->symbols, 0, name, strlen(name));
    if (!symbol || !symbol->allocation)
        return T4_BAD_INPUT(error, "%s has no .global or .const variable '%s'", module->name, name);
    *address = symbol->allocation->address + symbol->within;
    if (size)
        *size = symbol->size;
    return T4_OK;
}

void t4_emu_set_strict_fences(t4_emu *emu, bool strict)
{
    emu_take_turn(emu);
    emu->strict_fences = strict;
    emu_end_turn(emu, T4_OK);
}

void t4_emu_make_exacting(t4_emu_module *module)
{
    emu_take_turn(module->owner);
    module->exacting = true;
    emu_end_turn(module->owner, T4_OK);
}

void t4_emu_forbid_fusion(t4_emu_module *module)
{
    emu_take_turn(module->owner);
    module->forbids_fusion = true;
    emu_end_turn(module->owner, T4_OK);
}

t4_status t4_emu_run(t4_emu *emu, t4_emu_module *module, const t4_emu_launch *launch,
                     t4_error *error)
{
    T4_DEFAULT_ENVIRONMENT();
    emu_take_turn(emu);
    t4_findings_free(emu->last_findings);
    emu->last_findings = NULL;
    emu->last_stats = NULL;
    t4_arena_release(&emu->stats_arena);
    ptx_function *kernel;
    t4_status status = find_kernel(emu, module, launch->kernel, &kernel, error);
    return emu_end_turn(emu,
                        status == T4_OK ? t4_launch_kernel(module, kernel, launch, error) : status);
}

const t4_emu_report *t4_emu_last_report(t4_emu *emu, size_t index)
{
    emu_take_turn(emu);
    const emu_finding *found = emu->last_findings;
    for (; found && index; index--)
        found = found->next;
    emu_end_turn(emu, T4_OK);
    return found ? &found->report : NULL;
}

t4_emu_fault t4_emu_last_fault(t4_emu *emu)
{
    emu_take_turn(emu);
    t4_emu_fault fault = emu->last_findings ? emu->last_findings->report.fault : T4_EMU_NO_FAULT;
    emu_end_turn(emu, T4_OK);
    return fault;
}

const t4_emu_stats *t4_emu_last_stats(t4_emu *emu)
{
    emu_take_turn(emu);
    const t4_emu_stats *stats = emu->last_stats;
    emu_end_turn(emu, T4_OK);
    return stats;
}
