/* What the lowering of every word shares: operands, emitting, guards and uniform results. */
#include "emu/sass/lower.h"

#include <stdarg.h>
#include <stdio.h>

#include "base/demangle.h"

void t4_sass_refuse(sass_lowering *l, const char *why)
{
    l->decoder.reader.unsupported = true;
    t4_sass_fail(&l->decoder.reader, "cannot run %s+0x%x: %s", T4_SHOWN(l->span->name),
                 l->word->in.address, why);
}

static ptx_operand placed(ptx_operand constant)
{
    constant.at *= 2 * PTX_ROW_BYTES;
    return constant;
}

ptx_operand t4_sass_constant(sass_lowering *l, uint64_t bits, ptx_type type)
{
    return placed(t4_ptx_immediate(&l->decoder, bits, type));
}

ptx_operand t4_sass_banked(sass_lowering *l, const sass_operand *o, ptx_type type)
{
    ptx_reader *reader = &l->decoder.reader;
    if (!l->program->banks[o->bank].bytes)
        t4_sass_refuse(l, "it reads a constant bank that the cubin does not have");
    uint64_t key = (uint64_t)o->value << 16 | o->bank << 8 | type;
    ptx_operand *known = t4_ptx_find(&l->bound, key, "", 0);
    if (!known) {
        known = t4_ptx_take(reader, reader->arena, sizeof *known);
        *known = placed((ptx_operand){l->decoder.constants.count, PTX_BANK_CONSTANTS,
                                      .type = ptx_bits(type) == 64 ? PTX_B64 : PTX_B32,
                                      .rows = ptx_rows(type)});
        *PTX_PUSH(reader, l->decoder.constants) = 0;
        *PTX_PUSH(reader, l->bindings) = (sass_binding){known->at, o->value, o->bank, type};
        t4_ptx_put(reader, &l->bound, key, "", 0, known);
    }
    return *known;
}

ptx_operand t4_sass_temporary(sass_lowering *l, ptx_type type)
{
    ptx_operand made = sass_row(l->next_temporary, type);
    l->next_temporary += made.rows;
    assert(l->next_temporary <= SASS_REGISTER_ROW);
    return made;
}

static ptx_type type_of(const sass_operand *o)
{
    return o->kind == SASS_P || o->kind == SASS_UP ? PTX_PRED : o->words == 2 ? PTX_B64 : PTX_B32;
}

ptx_operand t4_sass_source(sass_lowering *l, const sass_operand *o)
{
    ptx_type type = type_of(o);
    ptx_operand source;
    if (o->kind == SASS_IMMEDIATE)
        source = t4_sass_constant(l, (uint64_t)o->value << (o->real == 3 && o->words == 2 ? 32 : 0),
                                  type);
    else if (o->kind == SASS_CONSTANT)
        source = t4_sass_banked(l, o, type);
    else if (sass_is_idle(o))
        source = t4_sass_constant(l, type == PTX_PRED, type);
    else
        source = sass_row(l->program->first_row[o->kind] + o->number, type);
    source.negated = o->negated;
    return source;
}

ptx_operand t4_sass_result(const sass_lowering *l, const sass_operand *o)
{
    return sass_row(sass_is_idle(o) ? SASS_SINK_ROW : l->program->first_row[o->kind] + o->number,
                    type_of(o));
}

ptx_instr t4_sass_ptx(sass_lowering *l, const char *format, ...)
{
    char spelling[96];
    const char *text = format;
    if (strchr(format, '%')) {
        va_list args;
        va_start(args, format);
        vsnprintf(spelling, sizeof spelling, format, args);
        va_end(args);
        text = spelling;
    }
    const ptx_instr *in =
        t4_ptx_find_spelled(&l->decoder, (ptx_token){.text = text, .length = strlen(text)});
    if (!in)
        t4_sass_refuse(l, "these modifiers together are not emulated");
    return *in;
}

ptx_instr t4_sass_own(const ptx_form *form)
{
    return (ptx_instr){.run = form->lane ? t4_run_lanes : form->run,
                       .form = form,
                       .flow = form->flow,
                       .kind = form->kind,
                       .flags = form->flags,
                       .taint = form->taint};
}

static void give_types(ptx_instr *in)
{
    const char *letters = in->form->operands ? in->form->operands : "";
    for (ptx_operand *o = in->operand; o < in->operand + in->operand_count && *letters; o++) {
        letters += strspn(letters, " =|?");
        if (strchr("Vx{", *letters))
            return;
        if (strchr("tTuU", *letters) && o->type)
            o->type = in->is.type[*letters == 'u' || *letters == 'U'];
        letters++;
    }
}

ptx_instr *t4_sass_emit(sass_lowering *l, ptx_instr in, unsigned results,
                        const ptx_operand *operands, unsigned count)
{
    ptx_reader *reader = &l->decoder.reader;
    in.operand = t4_ptx_take(reader, l->decoder.kept, (count + 1) * sizeof *operands);
    in.operand_count = count;
    for (unsigned i = 0; i < count; i++) {
        in.operand[i] = operands[i];
        in.operand[i].is_result = i < results;
    }
    give_types(&in);
    in.guard = l->guard;
    in.hidden = true;
    ptx_instr *added = PTX_PUSH(reader, l->decoder.code);
    *added = in;
    return added;
}

/* The active lanes have computed them, and the others follow. */
static void spread(emu_warp *warp, const ptx_instr *in, uint32_t lanes)
{
    unsigned first = __builtin_ctz(lanes);
    for (const ptx_operand *o = in->operand; o < in->operand + in->operand_count; o++) {
        uint32_t *row = emu_row(warp, o), value = row[first];
        if (o->type == PTX_PRED)
            *row = -(*row >> first & 1);
        else
            for (int lane = 0; lane < EMU_LANES; lane++)
                row[lane] = value;
    }
}

static void spread_uniform_results(sass_lowering *l)
{
    static const ptx_form form = {.run = spread};
    const sass_instr *in = &l->word->in;
    ptx_operand results[SASS_MAX_WRITES];
    unsigned count = 0;
    for (const sass_use *use = in->writes; use < in->writes + in->write_count; use++) {
        if (use->number >= SASS_FIRST_UR && use->number < SASS_FIRST_P)
            results[count++] =
                sass_row(l->program->first_row[SASS_UR] + use->number - SASS_FIRST_UR, PTX_B32);
        if (use->number >= SASS_FIRST_UP && use->number < SASS_FIRST_B)
            results[count++] =
                sass_row(l->program->first_row[SASS_UP] + use->number - SASS_FIRST_UP, PTX_PRED);
    }
    if (count)
        t4_sass_emit(l, t4_sass_own(&form), 0, results, count);
}

/* A word may write its own guard, which must hold for all its parts. */
static void set_guard(sass_lowering *l)
{
    const sass_instr *in = &l->word->in;
    l->guard = (ptx_operand){0};
    if (sass_is_true(&l->word->guard))
        return;
    ptx_operand guard = t4_sass_source(l, &l->word->guard);
    bool overwritten = false;
    for (unsigned i = 0; i < in->write_count; i++)
        overwritten |= in->read_count && in->writes[i].number == in->reads->number;
    l->guard = overwritten ? VALUE(PTX_PRED, PTX("mov.pred"), guard) : guard;
    l->guard.is_result = false;
}

void t4_sass_lower(sass_lowering *l, const sass_word *word)
{
    static void (*const lowerings[])(sass_lowering *) = {
#define OPCODE(id, name, opcode, uniform, forms, pipe, lowering, ...) t4_sass_##lowering,
#include "emu/sass/opcodes.def"
#undef OPCODE
    };
    l->word = word;
    l->o = word->operand;
    l->is = word->in.is;
    l->next_temporary = SASS_TEMPORARY_ROW;
    set_guard(l);
    uint32_t first = l->decoder.code.count;
    lowerings[word->in.opcode](l);
    spread_uniform_results(l);

    ptx_instr *code = l->decoder.code.items, *shown = code + first;
    for (ptx_instr *in = shown; in < code + l->decoder.code.count; in++)
        if (in->flow || in->flags & PTX_TOUCHES_MEMORY || in->is.space == PTX_LOCAL)
            shown = in;
    shown->hidden = false;
}
