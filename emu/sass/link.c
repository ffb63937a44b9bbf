/* Loads a cubin as the driver does: places its code and variables, then fills in their addresses.
 */
#include <stdio.h>

#include "base/demangle.h"
#include "base/util.h"
#include "emu/sass/cubin.h"
#include "emu/sass/instruction.h"
#include "emu/sass/sass.h"

enum {
    IS_MANAGED = 0x04, /* in a symbol's st_other */
    IS_KERNEL = 0x10,
    CUDA_OBJECT = 13,  /* a symbol's type, beside STT_OBJECT */
    STACK_SIZE = 0x12, /* attributes */
    REGISTER_COUNT = 0x2f
};

static emu_allocation *allocate(ptx_reader *reader, t4_emu_module *module, emu_origin origin,
                                const char *name, const uint8_t *bytes, uint64_t size)
{
    emu_allocation **kept = PTX_PUSH(reader, module->allocations);
    t4_error why;
    if (t4_memory_allocate(module->memory, origin, size, kept, &why) != T4_OK)
        t4_sass_fail(reader, "'%.200s': %s", name, why.message);
    t4_demangle((*kept)->label, sizeof(*kept)->label, name);
    if (bytes)
        memcpy((*kept)->bytes, bytes, size);
    return *kept;
}

static void enter(ptx_reader *reader, t4_emu_module *module, const char *name, ptx_symbol symbol)
{
    ptx_symbol *kept = t4_ptx_take(reader, reader->arena, sizeof *kept);
    *kept = symbol;
    t4_ptx_put(reader, &module->symbols, 0, name, strlen(name), kept);
}

static bool is_variable(const sass_symbol *symbol)
{
    unsigned type = ELF64_ST_TYPE(symbol->entry.st_info);
    return symbol->section && (type == STT_OBJECT || type == CUDA_OBJECT) &&
           (sass_is_named(symbol->section, ".nv.global") ||
            t4_sass_bank_of(symbol->section) == SASS_USER_BANK);
}

/* Each global variable is an allocation of its own, so that overruns show. */
static void place_variable(ptx_reader *reader, t4_emu_module *module, sass_symbol *symbol)
{
    const Elf64_Sym *entry = &symbol->entry;
    const sass_section *home = symbol->section;
    if (entry->st_value > home->header.sh_size ||
        entry->st_size > home->header.sh_size - entry->st_value)
        t4_sass_fail(reader, "'%.200s' lies outside its section", symbol->name);
    ptx_symbol variable = {.kind = PTX_VARIABLE, .size = entry->st_size};
    if (sass_is_named(home, ".nv.global")) {
        emu_origin origin =
            entry->st_other & IS_MANAGED ? EMU_FROM_MANAGED_VARIABLE : EMU_FROM_GLOBAL_VARIABLE;
        variable.allocation = allocate(reader, module, origin, symbol->name, NULL, entry->st_size);
    } else {
        variable.allocation = module->cubin->user_bank;
        variable.within = entry->st_value;
        if (variable.within + variable.size > variable.allocation->size)
            t4_sass_fail(reader, "the cubin has two banks of constant variables");
    }
    symbol->variable = variable.allocation;
    symbol->address = variable.allocation->address + variable.within;
    enter(reader, module, symbol->name, variable);
}

static void add_kernel(ptx_reader *reader, t4_emu_module *module, const sass_symbol *symbol)
{
    ptx_function *kernel = t4_ptx_take(reader, reader->arena, sizeof *kernel);
    *kernel = (ptx_function){.name = symbol->name, .is_kernel = true, .has_body = true};
    kernel->machine = symbol;
    *PTX_PUSH(reader, module->kernels) = kernel;
    enter(reader, module, symbol->name, (ptx_symbol){.kind = PTX_FUNCTION, .function = kernel});
}

static bool is_function(const sass_symbol *symbol)
{
    return ELF64_ST_TYPE(symbol->entry.st_info) == STT_FUNC;
}

static void place(ptx_reader *reader, t4_emu_module *module)
{
    sass_cubin *cubin = module->cubin;
    uint64_t code = UINT64_C(1) << 32;
    for (sass_section *s = cubin->sections; s < cubin->sections + cubin->section_count; s++) {
        if (sass_is_code(s)) {
            s->address = code;
            code += s->header.sh_size;
        } else if (t4_sass_bank_of(s) == SASS_USER_BANK && !cubin->user_bank) {
            if (s->header.sh_size > EMU_CONSTANT_BYTES)
                t4_sass_fail(reader, "constant memory holds only %d bytes", EMU_CONSTANT_BYTES);
            cubin->user_bank = allocate(reader, module, EMU_FROM_CONST_VARIABLE,
                                        "the constant variables", s->bytes, s->header.sh_size);
            s->bytes = cubin->user_bank->bytes;
            module->constant_bytes = s->header.sh_size;
        }
    }
    for (sass_symbol *s = cubin->symbols; s < cubin->symbols + cubin->symbol_count; s++) {
        if (is_variable(s)) {
            place_variable(reader, module, s);
        } else if (s->section) {
            s->address = s->section->address + s->entry.st_value;
            if (is_function(s) && sass_is_code(s->section) && s->entry.st_other & IS_KERNEL)
                add_kernel(reader, module, s);
        } else if (is_function(s)) {
            s->address = code += SASS_WORD_BYTES;
            *PTX_PUSH(reader, cubin->externals) = s;
        }
    }
}

/* Which bits of an address go where. */
static const struct relocation {
    uint8_t type, at, length, shift;
    bool is_call;
} relocations[] = {
    {0x01, 0, 32, 0, false},   {0x02, 0, 64, 0, false},  {0x03, 0, 32, 0, false},
    {0x04, 0, 64, 0, false},   {0x37, 32, 32, 0, false}, {0x38, 32, 32, 0, false},
    {0x39, 32, 32, 32, false}, {0x3a, 34, 47, 2, true},
};

static void relocate(ptx_reader *reader, sass_cubin *cubin, sass_section *target,
                     const Elf64_Rela *entry, bool has_addend)
{
    const struct relocation *how = relocations;
    while (how < relocations + T4_COUNT(relocations) && how->type != ELF64_R_TYPE(entry->r_info))
        how++;
    if (how == relocations + T4_COUNT(relocations))
        t4_sass_fail(reader, "%.200s has a relocation of type %u, which is not emulated",
                     target->name, (unsigned)ELF64_R_TYPE(entry->r_info));
    size_t size = t4_ceil_div(how->at + how->length, 8);
    if (ELF64_R_SYM(entry->r_info) >= cubin->symbol_count || !target->bytes ||
        entry->r_offset > target->header.sh_size || size > target->header.sh_size - entry->r_offset)
        t4_sass_fail(reader, "a relocation of %.200s lies outside it, or has no symbol",
                     target->name);
    const sass_symbol *symbol = &cubin->symbols[ELF64_R_SYM(entry->r_info)];
    bool loaded = target->header.sh_flags & SHF_ALLOC;
    if (loaded && !symbol->variable && !is_function(symbol))
        t4_sass_fail(reader, "%.200s needs the address of '%.200s', which is not emulated",
                     target->name, symbol->name);
    if (loaded && symbol->section && sass_is_code(symbol->section) && symbol->section != target) {
        *PTX_PUSH(reader, target->callees) = symbol->section;
        symbol->section->address_taken |= !how->is_call && !(symbol->entry.st_other & IS_KERNEL);
    }
    unsigned __int128 bits = 0, mask = (((unsigned __int128)1 << how->length) - 1) << how->at;
    memcpy(&bits, target->bytes + entry->r_offset, size);
    uint64_t addend =
        has_addend ? (uint64_t)entry->r_addend : (uint64_t)((bits & mask) >> how->at) << how->shift;
    unsigned __int128 value = (symbol->address + addend) >> how->shift;
    bits = (bits & ~mask) | (value << how->at & mask);
    memcpy(target->bytes + entry->r_offset, &bits, size);
}

static bool is_line_table(const sass_section *section)
{
    return section->bytes && strcmp(section->name, ".debug_line") == 0;
}

static void relocate_section(ptx_reader *reader, sass_cubin *cubin, const sass_section *list)
{
    bool has_addend = list->header.sh_type == SHT_RELA;
    size_t size = has_addend ? sizeof(Elf64_Rela) : sizeof(Elf64_Rel);
    if (list->header.sh_info >= cubin->section_count)
        t4_sass_fail(reader, "%.200s is for a section that is not there", list->name);
    sass_section *target = &cubin->sections[list->header.sh_info];
    if (target->header.sh_type == SHT_STRTAB ||
        !(target->header.sh_flags & SHF_ALLOC || is_line_table(target)))
        return;
    for (size_t at = 0; at + size <= list->header.sh_size; at += size) {
        Elf64_Rela entry = {0};
        relocate(reader, cubin, target, memcpy(&entry, list->bytes + at, size), has_addend);
    }
}

static void read_kernel_needs(ptx_reader *reader, sass_cubin *cubin, const sass_section *info)
{
    sass_attribute a;
    for (size_t at = 0; t4_sass_next_attribute(reader, info, &at, &a);) {
        if (a.name == REGISTER_COUNT && a.words[0] < cubin->symbol_count)
            cubin->symbols[a.words[0]].registers = a.words[1];
        if (a.name == STACK_SIZE && a.words[0] < cubin->symbol_count)
            cubin->symbols[a.words[0]].stack_bytes = a.words[1];
    }
}

static void load(ptx_reader *reader, t4_emu_module *module, const void *bytes, size_t size)
{
    module->name = t4_ptx_keep(reader, reader->arena,
                               (ptx_token){.text = reader->name, .length = strlen(reader->name)});
    module->target = EMU_TARGET;
    sass_cubin *cubin = module->cubin = t4_ptx_take(reader, reader->arena, sizeof *cubin);
    t4_sass_read_elf(reader, cubin, bytes, size);
    place(reader, module);
    const sass_section *end = cubin->sections + cubin->section_count;
    for (const sass_section *s = cubin->sections; s < end; s++)
        if (s->header.sh_type == SHT_REL || s->header.sh_type == SHT_RELA)
            relocate_section(reader, cubin, s);
    for (const sass_section *s = cubin->sections; s < end; s++) {
        if (strcmp(s->name, ".nv.info") == 0)
            read_kernel_needs(reader, cubin, s);
        if (is_line_table(s) && !cubin->lines.count)
            t4_sass_read_lines(reader, cubin, s);
    }
    for (const sass_symbol *s = cubin->symbols; s < cubin->symbols + cubin->symbol_count; s++)
        if (s->variable && s->variable != cubin->user_bank && s->section->bytes)
            memcpy(s->variable->bytes, s->section->bytes + s->entry.st_value, s->entry.st_size);
}

static t4_status load_or_escape(ptx_reader *reader, t4_emu_module *module, const void *bytes,
                                size_t size)
{
    if (!setjmp(reader->escape))
        load(reader, module, bytes, size);
    return reader->status;
}

t4_status t4_sass_read_module(t4_emu_module *module, const char *name, const void *bytes,
                              size_t size, t4_error *error)
{
    ptx_reader reader = {.name = name, .arena = &module->arena, .error = error};
    return load_or_escape(&reader, module, bytes, size);
}
