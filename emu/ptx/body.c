/* The statements of a function: declarations, labels, scopes and instructions. */
#include <stdlib.h>

#include "base/util.h"
#include "emu/ptx/decoder.h"

/* A name such as %r12 may be one of a range %r<20>, or of %r1<5>. */
static const ptx_symbol *find_in_range(const ptx_body *body, uint32_t scope, ptx_token name,
                                       uint32_t *index)
{
    uint32_t start = name.length;
    while (start > 1 && name.length - start < 7 && name.text[start - 1] >= '0' &&
           name.text[start - 1] <= '9')
        start--;
    for (; start < name.length; start++) {
        const ptx_symbol *range = t4_ptx_find(&body->ranges, scope, name.text, start);
        *index = 0;
        for (uint32_t i = start; range && i < name.length; i++)
            *index = 10 * *index + name.text[i] - '0';
        if (range && *index < range->range)
            return range;
    }
    *index = 0;
    return NULL;
}

static const ptx_symbol *lookup_from(const ptx_decoder *decoder, uint32_t scope, ptx_token name,
                                     uint32_t *index)
{
    const ptx_body *body = &decoder->body;
    for (;; scope = body->outer_scopes.items[scope]) {
        const ptx_symbol *symbol = find_in_range(body, scope, name, index);
        if (symbol || (symbol = t4_ptx_find(&body->symbols, scope, name.text, name.length)))
            return symbol;
        if (!scope)
            return t4_ptx_find(&decoder->module->symbols, 0, name.text, name.length);
    }
}

const ptx_symbol *t4_ptx_lookup(const ptx_decoder *decoder, ptx_token name, uint32_t *index)
{
    return lookup_from(decoder, decoder->body.scope, name, index);
}

static ptx_symbol *declare(ptx_decoder *decoder, ptx_symbol symbol)
{
    ptx_reader *reader = &decoder->reader;
    ptx_body *body = &decoder->body;
    ptx_map *map = symbol.range ? &body->ranges : &body->symbols;
    const ptx_symbol *earlier = t4_ptx_find(map, body->scope, symbol.name.text, symbol.name.length);
    if (earlier)
        t4_ptx_fail(reader, symbol.name, "'%.*s' is already defined on line %u",
                    PTX_SHOW(symbol.name), earlier->name.line);
    ptx_symbol *kept = t4_ptx_take(reader, reader->arena, sizeof *kept);
    *kept = symbol;
    t4_ptx_put(reader, map, body->scope, symbol.name.text, symbol.name.length, kept);
    return kept;
}

static uint32_t number_registers(ptx_decoder *decoder, ptx_token at, uint32_t count)
{
    if (count > EMU_MAX_REGISTERS - decoder->body.register_count)
        t4_ptx_fail(&decoder->reader, at, "a function can have at most %d registers",
                    EMU_MAX_REGISTERS);
    decoder->body.register_count += count;
    return decoder->body.register_count - count;
}

ptx_operand t4_ptx_temporary(ptx_decoder *decoder, ptx_type type)
{
    return (ptx_operand){.at = number_registers(decoder, decoder->reader.token, 1),
                         .type = type,
                         .rows = ptx_rows(type)};
}

ptx_instr *t4_ptx_emit(ptx_decoder *decoder, ptx_instr in, const ptx_operand *operands)
{
    ptx_reader *reader = &decoder->reader;
    if (in.operand_count) {
        size_t size = in.operand_count * sizeof *operands;
        in.operand = memcpy(t4_ptx_take(reader, decoder->kept, size), operands, size);
    }
    in.line = in.line ? in.line : reader->token.line;
    in.location = decoder->body.location;
    ptx_instr *emitted = PTX_PUSH(reader, decoder->code);
    *emitted = in;
    return emitted;
}

static void place_in_frame(ptx_decoder *decoder, ptx_symbol *symbol)
{
    ptx_routine *routine = decoder->body.routine;
    symbol->in_frame = true;
    symbol->address = t4_round_up(decoder->body.frame_top, symbol->align);
    if (symbol->address + symbol->size > EMU_LOCAL_BYTES)
        t4_ptx_fail(&decoder->reader, symbol->name, "a thread has only %d bytes of local memory",
                    EMU_LOCAL_BYTES);
    decoder->body.frame_top = symbol->address + symbol->size;
    routine->frame_bytes = t4_max(routine->frame_bytes, decoder->body.frame_top);
    routine->frame_align = t4_max(routine->frame_align, symbol->align);
}

typedef struct static_variable {
    ptx_symbol symbol;
    ptx_token after; /* its initialiser */
} static_variable;

/* A body is read once for each kernel that calls it, but its variables exist once. */
static void define_static(ptx_decoder *decoder, ptx_symbol *symbol)
{
    ptx_reader *reader = &decoder->reader;
    t4_emu_module *module = decoder->module;
    uint64_t place = symbol->name.text - module->text;
    const static_variable *earlier = t4_ptx_find(&module->statics, place, "", 0);
    if (earlier) {
        *symbol = earlier->symbol;
        reader->token = earlier->after;
        return;
    }
    reader->arena = &module->arena;
    t4_ptx_define(reader, module, symbol);
    static_variable *kept = t4_ptx_take(reader, reader->arena, sizeof *kept);
    *kept = (static_variable){*symbol, reader->token};
    t4_ptx_put(reader, &module->statics, place, "", 0, kept);
    reader->arena = &decoder->scratch;
}

/* variables = [".extern"] declaration declarator {"," declarator} ";" */
static void variables(ptx_decoder *decoder)
{
    ptx_reader *reader = &decoder->reader;
    bool external = ptx_accept(reader, ".extern");
    ptx_symbol common = t4_ptx_declaration(reader);
    common.external = external;
    do {
        ptx_symbol symbol = common;
        t4_ptx_declarator(reader, &symbol);
        if (symbol.space == PTX_REG)
            symbol.address =
                number_registers(decoder, symbol.name, t4_max(symbol.range, 1) * symbol.vector);
        else if (symbol.space == PTX_LOCAL || symbol.space == PTX_PARAM)
            place_in_frame(decoder, &symbol);
        else if (symbol.space != PTX_SHARED)
            define_static(decoder, &symbol);
        declare(decoder, symbol);
    } while (ptx_accept(reader, ","));
    t4_ptx_expect(reader, ";");
}

static ptx_location *place(ptx_decoder *decoder)
{
    ptx_reader *reader = &decoder->reader;
    ptx_location *location = t4_ptx_take(reader, decoder->kept, sizeof *location);
    location->file = t4_ptx_count(reader, "a file number", UINT32_MAX);
    const char *name = t4_ptx_find(&decoder->module->files, location->file, "", 0);
    location->file_name = name ? name : "unnamed file";
    location->line = t4_ptx_count(reader, "a line number", UINT32_MAX);
    if (reader->token.kind == PTX_NUMERAL)
        location->column = t4_ptx_count(reader, "a column", UINT32_MAX);
    return location;
}

/* loc = ".loc" place ["," "function_name" label ["+" n] "," "inlined_at" place] */
static void loc(ptx_decoder *decoder)
{
    ptx_reader *reader = &decoder->reader;
    ptx_map *seen = &decoder->body.locations;
    const ptx_location **home = &decoder->body.routine->home;
    const size_t key_size = 3 * sizeof(uint32_t);
    ptx_location *location = place(decoder);
    if (ptx_accept(reader, ",")) {
        while (!ptx_accept(reader, "inlined_at"))
            if (t4_ptx_advance(reader).kind == PTX_END)
                t4_ptx_expected(reader, "'inlined_at'");
        const ptx_location *caller = place(decoder);
        const ptx_location *known = t4_ptx_find(seen, 0, (const char *)caller, key_size);
        location->inlined_at = known ? known : caller;
    } else if (!*home || (*home)->file == location->file) {
        *home = location->line ? location : *home;
    } else {
        /* clang, nvcc -G and older nvccs do not say where a header's code was inlined. */
        location->inlined_at = *home;
    }
    t4_ptx_put(reader, seen, 0, (const char *)location, key_size, location);
    /* Line 0 marks code that the compiler made up. */
    if (location->line)
        decoder->body.location = location;
}

static void skip_statement(ptx_reader *reader)
{
    while (!ptx_accept(reader, ";"))
        if (t4_ptx_advance(reader).kind == PTX_END)
            t4_ptx_expected(reader, "';'");
}

/* pragma = ".pragma" string {"," string} ";" */
static void pragma(ptx_decoder *decoder)
{
    static const char used[] = "\"used_bytes_mask ";
    const char *text = decoder->reader.token.text;
    if (strncmp(text, used, sizeof used - 1) == 0)
        decoder->body.unused_bytes = ~strtoul(text + sizeof used - 1, NULL, 0);
    skip_statement(&decoder->reader);
}

/* label = name ":" [(".branchtargets" | ".calltargets" | ".callprototype") ... ";"] */
static void label(ptx_decoder *decoder, ptx_token name)
{
    ptx_reader *reader = &decoder->reader;
    ptx_symbol symbol = {.kind = PTX_LABEL, .name = name, .address = decoder->code.count};
    if (ptx_accept(reader, ".branchtargets")) {
        symbol.kind = PTX_LABEL_LIST;
        symbol.address = reader->token.text - reader->text;
        symbol.size = reader->token.line;
    } else if (ptx_accept(reader, ".calltargets") || ptx_accept(reader, ".callprototype")) {
        symbol.kind = PTX_SIGNATURE;
    }
    if (symbol.kind != PTX_LABEL)
        skip_statement(reader);
    declare(decoder, symbol);
}

/* instruction = ["@" ["!"] predicate] name {modifier} [operand {"," operand}] ";" */
static void instruction_or_label(ptx_decoder *decoder)
{
    ptx_reader *reader = &decoder->reader;
    const char *text = reader->token.text;
    ptx_operand guard = {0};
    if (ptx_accept(reader, "@")) {
        bool negated = ptx_accept(reader, "!");
        guard = t4_ptx_register(decoder, PTX_PRED, false);
        guard.negated = negated;
    }
    ptx_token spelling = t4_ptx_expect_name(reader, "an instruction");
    if (!guard.type && ptx_accept(reader, ":")) {
        label(decoder, spelling);
        return;
    }
    while (reader->token.kind == PTX_DOTTED) {
        ptx_token modifier = t4_ptx_advance(reader);
        spelling.length = modifier.text + modifier.length - spelling.text;
    }
    ptx_instr in = t4_ptx_spelled(decoder, spelling);
    in.text = text;
    in.guard = guard;
    in.unused_bytes = decoder->body.unused_bytes;
    decoder->body.unused_bytes = 0;
    in.line = spelling.line;
    if (in.flow == PTX_CALL)
        t4_ptx_read_call(decoder, in);
    else
        t4_ptx_read_operands(decoder, in);
    t4_ptx_expect(reader, ";");
}

/* scope = "{" {scope | variables | directive | label | instruction} "}" */
static void scope(ptx_decoder *decoder)
{
    ptx_reader *reader = &decoder->reader;
    ptx_body *body = &decoder->body;
    uint32_t outer = body->scope, frame_top = body->frame_top;
    *PTX_PUSH(reader, body->outer_scopes) = outer;
    body->scope = body->outer_scopes.count - 1;
    t4_ptx_descend(reader);
    t4_ptx_expect(reader, "{");
    ptx_space space;
    while (!ptx_sees(reader, "}")) {
        if (ptx_sees(reader, "{"))
            scope(decoder);
        else if (ptx_accept(reader, ".loc"))
            loc(decoder);
        else if (ptx_accept(reader, ".pragma"))
            pragma(decoder);
        else if (ptx_sees(reader, ";"))
            skip_statement(reader);
        else if (ptx_sees(reader, ".extern") || t4_ptx_sees_space(reader, &space))
            variables(decoder);
        else
            instruction_or_label(decoder);
    }
    t4_ptx_ascend(reader);
    body->scope = outer;
    body->frame_top = frame_top;
    if (reader->depth)
        t4_ptx_advance(reader);
}

static void declare_params(ptx_decoder *decoder, ptx_routine *routine)
{
    ptx_reader *reader = &decoder->reader;
    const ptx_function *function = routine->function;
    routine->slots = t4_ptx_take(reader, decoder->kept, function->params.count * sizeof(ptx_slot));
    routine->frame_align = 16;
    for (uint32_t i = 0; i < function->params.count; i++) {
        ptx_symbol component = function->params.items[i];
        ptx_symbol *param = component.name.length ? declare(decoder, component) : &component;
        routine->slots[i] = (ptx_slot){.offset = param->address, .size = param->size};
        if (param->space == PTX_REG) {
            ptx_operand *operand = t4_ptx_take(reader, decoder->kept, sizeof *operand);
            *operand = t4_ptx_temporary(decoder, param->type);
            param->address = operand->at;
            routine->slots[i].operand = operand;
        }
    }
    if (!function->is_kernel)
        routine->frame_bytes = decoder->body.frame_top = function->param_bytes;
}

static void settle_jumps(ptx_decoder *decoder)
{
    for (uint32_t i = 0; i < decoder->body.jumps.count; i++) {
        const ptx_jump *jump = &decoder->body.jumps.items[i];
        uint32_t index;
        const ptx_symbol *symbol = lookup_from(decoder, jump->scope, jump->label, &index);
        if (!symbol || symbol->kind != PTX_LABEL)
            t4_ptx_fail(&decoder->reader, jump->label, "there is no label '%.*s'",
                        PTX_SHOW(jump->label));
        *(jump->listed ? jump->listed : &decoder->code.items[jump->instr].target) = symbol->address;
    }
}

void t4_ptx_read_body(ptx_decoder *decoder, ptx_routine *routine)
{
    decoder->body = (ptx_body){.routine = routine, .register_count = PTX_FRAME_REGISTER + 1};
    *PTX_PUSH(&decoder->reader, decoder->body.outer_scopes) = 0;
    decoder->reader.token = routine->function->body;
    routine->entry = decoder->code.count;
    declare_params(decoder, routine);
    scope(decoder);
    t4_ptx_emit(decoder, (ptx_instr){.flow = PTX_RETURN, .hidden = true, .spelling = "ret"}, NULL);
    settle_jumps(decoder);
}
