/* Builds a kernel's program from its words and those of the functions it can call. */
#include <stdlib.h>

#include <stdio.h>

#include "base/demangle.h"
#include "emu/core/access.h"
#include "emu/sass/lower.h"
#include "emu/sass/sass.h"

/* Attributes of a kernel. */
enum {
    MAX_THREADS = 0x05,
    PARAM_BANK = 0x0a,
    REQUIRED_THREADS = 0x10,
    PARAM = 0x17,
    LARGE_PARAM = 0x45
};

/* What the driver leaves in constant bank 0, before the parameters. */
enum {
    BLOCK_EXTENTS = 0x00,
    GRID_EXTENTS = 0x0c,
    SHARED_WINDOW = 0x18,
    LOCAL_WINDOW = 0x20,
    STACK_TOP = 0x28,
    DYNAMIC_SHARED_BYTES = 0x2c,
    GRID_NUMBER = 0x30,
    OWN_WINDOW = 0x40,
    USER_BANK_WINDOW = 0x50,
    GRID_WORKSPACE = 0x8c, /* upper word first */
    SM_COUNT = 0x10c,
    FIRST_PARAM = 0x160
};

enum {
    CALL_REGISTERS = 22,      /* those that the driver's functions read */
    RECURSION_BYTES = 8 << 10 /* of stack; a GPU gives 1 KiB unless asked for more */
};

static void *keep(sass_lowering *l, size_t size)
{
    return t4_ptx_take(&l->decoder.reader, l->decoder.kept, size);
}

static void add_param(sass_lowering *l, ptx_function *kernel, const sass_attribute *a)
{
    t4_emu_kernel *description = &kernel->description;
    uint32_t number = a->words[1] & 0xffff;
    t4_emu_param param = {"", a->words[1] >> 16,
                          a->name == PARAM ? a->words[2] >> 18 : a->words[2] & 0xffff};
    if (number >= description->param_count || param.offset + param.size > EMU_PARAM_BYTES)
        t4_sass_fail(&l->decoder.reader, "parameter %u of %.200s cannot be", number,
                     T4_SHOWN(kernel->name));
    ((t4_emu_param *)description->params)[number] = param;
    kernel->param_bytes = t4_max(kernel->param_bytes, param.offset + param.size);
}

static void read_attributes(sass_lowering *l, ptx_function *kernel, const sass_section *info)
{
    ptx_reader *reader = &l->decoder.reader;
    t4_emu_kernel *description = &kernel->description;
    sass_attribute a;
    description->param_count = 0;
    for (size_t at = 0; t4_sass_next_attribute(reader, info, &at, &a);)
        description->param_count += a.name == PARAM || a.name == LARGE_PARAM;
    t4_emu_param *params = keep(l, description->param_count * sizeof *params);
    for (size_t i = 0; i < description->param_count; i++)
        params[i].name = "";
    description->params = params;
    for (size_t at = 0; t4_sass_next_attribute(reader, info, &at, &a);) {
        if (a.name == PARAM || a.name == LARGE_PARAM)
            add_param(l, kernel, &a);
        if (a.name == PARAM_BANK)
            l->program->param_start = t4_max(FIRST_PARAM, a.words[1] & 0xffff);
        if (a.name == MAX_THREADS || a.name == REQUIRED_THREADS)
            description->max_threads =
                t4_min((uint32_t)(a.words[0] * a.words[1] * a.words[2]), T4_BLOCK_THREADS);
        if (a.name == REQUIRED_THREADS)
            memcpy(description->required_block, a.words, sizeof a.words);
    }
}

static void note_bank(sass_lowering *l, const sass_section *section)
{
    int bank = t4_sass_bank_of(section);
    if (bank <= 0)
        return;
    l->program->banks[bank].bytes = section->bytes;
    l->program->banks[bank].size = section->header.sh_size;
}

static void describe(sass_lowering *l, ptx_function *kernel)
{
    const t4_emu_module *module = l->decoder.module;
    const sass_cubin *cubin = module->cubin;
    const sass_section *code = kernel->machine->section;
    sass_program *program = l->program;
    t4_emu_kernel *description = &kernel->description;
    *description = (t4_emu_kernel){.name = kernel->name,
                                   .constant_bytes = module->constant_bytes,
                                   .max_threads = T4_BLOCK_THREADS,
                                   .registers = t4_min(kernel->machine->registers, SASS_RZ),
                                   .target = EMU_TARGET};
    program->param_start = FIRST_PARAM;
    program->user_bank = cubin->user_bank;
    for (const sass_section *s = cubin->sections; s < cubin->sections + cubin->section_count; s++)
        if (!s->header.sh_info)
            note_bank(l, s);
    for (uint32_t i = 0; i < code->attached.count; i++) {
        const sass_section *s = code->attached.items[i];
        note_bank(l, s);
        if (sass_is_named(s, ".nv.info."))
            read_attributes(l, kernel, s);
        if (sass_is_named(s, ".nv.shared.") && s->header.sh_size > T4_BLOCK_STATIC_SHARED_BYTES)
            t4_sass_fail(&l->decoder.reader,
                         "%.200s has more than %d bytes of static shared memory",
                         T4_SHOWN(kernel->name), T4_BLOCK_STATIC_SHARED_BYTES);
        if (sass_is_named(s, ".nv.shared."))
            description->shared_bytes = s->header.sh_size;
    }
    program->banks[0].size = program->param_start + kernel->param_bytes;
    program->banks[0].bytes = keep(l, program->banks[0].size);
}

/* The kernel, what it calls, and what any pointer may lead to; then the driver's functions. */
static uint32_t find_spans(sass_lowering *l, const sass_section *kernel)
{
    ptx_reader *reader = &l->decoder.reader;
    const sass_cubin *cubin = l->decoder.module->cubin;
    bool *wanted = t4_ptx_take(reader, reader->arena, cubin->section_count);
    PTX_LIST(const sass_section *) found = {0};
    for (uint32_t i = 0; i < cubin->section_count; i++)
        if ((wanted[i] = &cubin->sections[i] == kernel || cubin->sections[i].address_taken))
            *PTX_PUSH(reader, found) = &cubin->sections[i];
    for (uint32_t i = 0; i < found.count; i++) {
        for (uint32_t c = 0; c < found.items[i]->callees.count; c++) {
            const sass_section *callee = found.items[i]->callees.items[c];
            if (!wanted[callee - cubin->sections])
                *PTX_PUSH(reader, found) = callee;
            wanted[callee - cubin->sections] = true;
        }
    }
    sass_span *span = l->program->spans =
        keep(l, (found.count + cubin->externals.count) * sizeof *span);
    uint64_t words = 0;
    for (const sass_section *s = cubin->sections; s < cubin->sections + cubin->section_count; s++) {
        if (!wanted[s - cubin->sections])
            continue;
        const char *name = s->name + (sass_is_named(s, ".text.") ? strlen(".text.") : 0);
        *span = (sass_span){s->address, words, s->header.sh_size / SASS_WORD_BYTES, s, name};
        words += span++->count;
    }
    for (uint32_t i = 0; i < cubin->externals.count; i++) {
        const sass_symbol *external = cubin->externals.items[i];
        *span++ = (sass_span){external->address, words++, 1, NULL, external->name};
    }
    l->program->span_count = span - l->program->spans;
    if (words > SASS_MAX_WORDS)
        t4_sass_fail(reader, "a kernel and its functions can have at most %d instructions",
                     SASS_MAX_WORDS);
    return words;
}

typedef struct survey {
    uint32_t used[SASS_B + 1]; /* registers of each file */
    uint32_t stack_moves;
    bool calls_driver;
} survey;

static void note_uses(survey *s, const sass_use *uses, unsigned count)
{
    static const uint16_t firsts[] = {
        [SASS_R] = SASS_FIRST_R, SASS_FIRST_UR, SASS_FIRST_P, SASS_FIRST_UP, SASS_FIRST_B};
    for (const sass_use *use = uses; use < uses + count; use++) {
        int file = SASS_B;
        while (use->number < firsts[file])
            file--;
        s->used[file] = t4_max(s->used[file], use->number - firsts[file] + 1);
    }
}

static survey decode_words(sass_lowering *l, sass_word *words)
{
    survey s = {.used[SASS_R] = l->decoder.module->cubin->externals.count ? CALL_REGISTERS : 0};
    for (l->span = l->program->spans;
         l->span < l->program->spans + l->program->span_count && l->span->code; l->span++) {
        for (uint32_t i = 0; i < l->span->count; i++) {
            sass_word *word = &words[l->span->first + i];
            const sass_instr *in = &word->in;
            uint32_t at = i * SASS_WORD_BYTES;
            l->word = word;
            if (!t4_sass_decode(l->span->code->bytes + at, at, word))
                t4_sass_refuse(l, word->refusal);
            note_uses(&s, in->reads, in->read_count);
            note_uses(&s, in->writes, in->write_count);
            s.stack_moves += in->write_count && in->writes->number == SASS_FIRST_R + 1;
            s.calls_driver |= in->opcode == SASS_CALL_ABS;
            l->program->has_shared_atomics |=
                in->opcode == SASS_ATOMS || in->opcode == SASS_ATOMS_CAS ||
                in->opcode == SASS_ATOM || in->opcode == SASS_ATOM_CAS;
        }
    }
    return s;
}

/* Says where the instructions from `first` on came from. */
static void label(sass_lowering *l, uint32_t first, const char *name, const sass_instr *word)
{
    ptx_reader *reader = &l->decoder.reader;
    ptx_token token = {.text = name, .length = strlen(name)};
    char *kept = t4_ptx_find(&l->names, 0, name, token.length);
    if (!kept) {
        kept = t4_ptx_keep(reader, l->decoder.kept, token);
        t4_ptx_put(reader, &l->names, 0, kept, token.length, kept);
    }
    const sass_instr *machine = word ? memcpy(keep(l, sizeof *word), word, sizeof *word) : NULL;
    uint32_t address = word ? word->address : 0;
    const ptx_location *location =
        word ? t4_sass_location(l->decoder.module->cubin, l->span->address + address) : NULL;
    for (uint32_t pc = first; pc < l->decoder.code.count; pc++) {
        ptx_instr *in = &l->decoder.code.items[pc];
        in->machine = machine;
        in->spelling = kept;
        in->line = address;
        in->location = location;
        in->rank = pc;
    }
}

static void lower_span(sass_lowering *l, const sass_word *words, uint32_t *starts,
                       bool calls_driver)
{
    const sass_span *span = l->span;
    l->end = words + span->first + span->count;
    for (uint32_t i = span->first; i < span->first + span->count; i++) {
        starts[i] = l->decoder.code.count;
        if (span->code)
            t4_sass_lower(l, &words[i]);
        else
            t4_sass_lower_external(l, calls_driver ? span->name : "");
        label(l, starts[i], span->code ? words[i].name : span->name,
              span->code ? &words[i].in : NULL);
    }
    uint32_t last = l->decoder.code.count;
    t4_sass_lower_end(l);
    label(l, last, "the end", NULL);
}

/* A cubin's figure leaves out recursion. Only a function that has a frame moves the stack pointer
 * more often than the kernel's own two times. */
static uint32_t stack_bytes(sass_lowering *l, const ptx_function *kernel, const survey *s)
{
    uint32_t stated = kernel->machine->stack_bytes;
    if (stated == UINT32_MAX)
        return 8 * RECURSION_BYTES;
    if (stated > EMU_LOCAL_BYTES)
        t4_sass_fail(&l->decoder.reader, "%.200s needs %u bytes of local memory; a thread has %d",
                     kernel->name, stated, EMU_LOCAL_BYTES);
    return t4_min(t4_round_up(stated, 16) + (s->stack_moves > 2 ? RECURSION_BYTES : 0),
                  EMU_LOCAL_BYTES);
}

static void build_program(sass_lowering *l, ptx_function *kernel)
{
    ptx_decoder *decoder = &l->decoder;
    ptx_reader *reader = &decoder->reader;
    ptx_program *program = decoder->program = keep(l, sizeof *program);
    ptx_routine *routine = keep(l, sizeof *routine);
    program->machine = l->program = keep(l, sizeof *l->program);
    describe(l, kernel);
    uint32_t count = find_spans(l, kernel->machine->section);
    sass_word *words = t4_ptx_take(reader, reader->arena, count * sizeof *words);
    survey s = decode_words(l, words);
    *routine = (ptx_routine){kernel, .rows = SASS_REGISTER_ROW, .frame_align = 1,
                             .frame_bytes = stack_bytes(l, kernel, &s)};
    for (int file = SASS_R; file <= SASS_B; routine->rows += s.used[file++])
        l->program->first_row[file] = routine->rows;

    uint32_t *starts = keep(l, count * sizeof *starts);
    for (l->span = l->program->spans; l->span < l->program->spans + l->program->span_count;
         l->span++)
        lower_span(l, words, starts, s.calls_driver);
    for (ptx_instr *in = decoder->code.items; in < decoder->code.items + decoder->code.count;
         in++) {
        if (in->flow == PTX_BRANCH)
            in->target = starts[in->target];
        if (in->flow == PTX_BRANCH_INDEXED) {
            in->target = count;
            in->targets = starts;
        }
    }
    uint32_t entry = t4_sass_word_at(l->program, kernel->machine->address);
    if (entry == UINT32_MAX)
        t4_sass_fail(reader, "%.200s starts where there is no instruction", T4_SHOWN(kernel->name));
    routine->entry = starts[entry];

    uint32_t shared = program->static_shared_bytes = kernel->description.shared_bytes;
    if (shared)
        *PTX_PUSH(reader, decoder->shared) = (ptx_shared){"static shared memory", .size = shared};
    *PTX_PUSH(reader, decoder->shared) = (ptx_shared){"dynamic shared memory", shared, shared, 0};
    l->program->binding_count = l->bindings.count;
    l->program->bindings = keep(l, l->bindings.count * sizeof(sass_binding));
    for (uint32_t i = 0; i < l->bindings.count; i++)
        l->program->bindings[i] = l->bindings.items[i];
    program->kernel = routine;
    program->routine_count = 1;
    program->registers = kernel->description.registers;
    kernel->description.local_bytes =
        kernel->machine->stack_bytes == UINT32_MAX ? 0 : kernel->machine->stack_bytes;
    t4_ptx_find_uses(decoder, routine, 0);
    t4_ptx_finish(decoder, kernel);
}

static t4_status build_or_escape(sass_lowering *l, ptx_function *kernel)
{
    if (!setjmp(l->decoder.reader.escape))
        build_program(l, kernel);
    t4_arena_release(&l->decoder.scratch);
    return l->decoder.reader.status;
}

t4_status t4_sass_decode_kernel(t4_emu_module *module, ptx_function *kernel, t4_error *error)
{
    if (kernel->program)
        return T4_OK;
    sass_lowering l = {.decoder = {.module = module, .kept = &module->arena}};
    l.decoder.reader =
        (ptx_reader){.name = module->name, .arena = &l.decoder.scratch, .error = error};
    return build_or_escape(&l, kernel);
}

bool t4_sass_name_register(const ptx_program *program, const ptx_operand *o, char *name,
                           size_t size)
{
    static const char *const files[] = {
        [SASS_R] = "R", [SASS_UR] = "UR", [SASS_P] = "P", [SASS_UP] = "UP", [SASS_B] = "B"};
    uint32_t row = o->at / PTX_ROW_BYTES;
    for (int file = SASS_B; file >= SASS_R; file--)
        if (row >= program->machine->first_row[file])
            return snprintf(name, size, "%s%u", files[file],
                            row - program->machine->first_row[file]);
    return false;
}

static void put(uint8_t *bank, uint32_t at, uint64_t value, size_t size)
{
    memcpy(bank + at, &value, size);
}

void t4_sass_bind(const emu_launch *launch)
{
    const sass_program *program = launch->program->machine;
    uint8_t *bank = program->banks[0].bytes;
    memcpy(bank + BLOCK_EXTENTS, launch->block, sizeof launch->block);
    memcpy(bank + GRID_EXTENTS, launch->grid, sizeof launch->grid);
    put(bank, SHARED_WINDOW, (uint64_t)EMU_WINDOW_SHARED << 32, 8);
    put(bank, LOCAL_WINDOW, (uint64_t)EMU_WINDOW_LOCAL << 32, 8);
    put(bank, STACK_TOP, launch->program->kernel->frame_bytes, 4);
    put(bank, DYNAMIC_SHARED_BYTES, launch->dynamic_bytes, 4);
    put(bank, GRID_NUMBER, launch->number, 8);
    put(bank, OWN_WINDOW, ((uint64_t)EMU_WINDOW_PARAM << 32) - program->param_start, 8);
    put(bank, USER_BANK_WINDOW,
        program->user_bank ? program->user_bank->address : (uint64_t)EMU_WINDOW_CONST << 32, 8);
    put(bank, GRID_WORKSPACE, launch->workspace << 32 | launch->workspace >> 32, 8);
    put(bank, SM_COUNT, T4_SMS, 4);
    memcpy(bank + program->param_start, launch->params, launch->param_bytes);

    for (const sass_binding *b = program->bindings; b < program->bindings + program->binding_count;
         b++) {
        uint32_t *rows = launch->program->constants + b->at / sizeof *rows;
        int64_t room = (int64_t)program->banks[b->bank].size - b->offset;
        uint64_t value = 0; /* as all beyond a bank's end is */
        if (room > 0)
            memcpy(&value, program->banks[b->bank].bytes + b->offset,
                   t4_min(room, ptx_bits(b->type) / 8));
        value = ptx_extend(value, b->type);
        for (int word = 0; word < 2 * EMU_LANES; word++)
            rows[word] = value >> word / EMU_LANES * 32;
    }
}
