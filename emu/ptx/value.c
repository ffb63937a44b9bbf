/* One operand: a register, an immediate, a special register or an address. */
#include <stdio.h>

#include "base/util.h"
#include "emu/ptx/decoder.h"

static const ptx_symbol *declared(ptx_decoder *decoder, ptx_token name, uint32_t *index)
{
    const ptx_symbol *symbol = t4_ptx_lookup(decoder, name, index);
    if (!symbol)
        t4_ptx_fail(&decoder->reader, name, "'%.*s' is not declared", PTX_SHOW(name));
    if (symbol->kind == PTX_TEXTURE)
        PTX_REFUSE(&decoder->reader, name, "textures and surfaces are not emulated");
    return symbol;
}

/* component = ".x" | ".y" | ".z" | ".w" | ".r" | ".g" | ".b" | ".a" */
static uint32_t component(ptx_reader *reader, const ptx_symbol *symbol)
{
    static const char letters[] = "xyzwrgba";
    ptx_token token = reader->token;
    const char *letter =
        token.kind == PTX_DOTTED && token.length == 2 ? strchr(letters, token.text[1]) : NULL;
    if (!letter || (letter - letters) % 4 >= symbol->vector)
        t4_ptx_expected(reader, "one of the vector's components, such as .x");
    t4_ptx_advance(reader);
    return (letter - letters) % 4;
}

/* Bit types go with any other, and halves are often kept in integer registers. */
static bool clashes(ptx_type real, ptx_type whole)
{
    return real >= PTX_F32 && whole >= PTX_U2 && whole <= PTX_S64;
}

/* With PTX_NO_TYPE the register gives the type. */
static ptx_operand named_register(ptx_decoder *decoder, ptx_token name, const ptx_symbol *symbol,
                                  uint32_t index, ptx_type type, bool may_be_wider)
{
    ptx_reader *reader = &decoder->reader;
    if (symbol->space != PTX_REG)
        t4_ptx_fail(reader, name, "'%.*s' is not a register", PTX_SHOW(name));
    type = type ? type : symbol->type;
    unsigned has = ptx_bits(symbol->type), needs = ptx_bits(type);
    if ((has != needs && !(may_be_wider && has > needs && has <= 64)) ||
        clashes(type, symbol->type) || clashes(symbol->type, type))
        t4_ptx_fail(reader, name, "'%.*s' is a .%s register, which cannot be used as .%s",
                    PTX_SHOW(name), t4_ptx_type_name(symbol->type), t4_ptx_type_name(type));
    uint32_t number = symbol->address + index * symbol->vector;
    if (symbol->vector > 1)
        number += component(reader, symbol);
    return (ptx_operand){.at = number, .type = type, .rows = ptx_rows(symbol->type)};
}

ptx_operand t4_ptx_register(ptx_decoder *decoder, ptx_type type, bool may_be_wider)
{
    ptx_token name = t4_ptx_expect_name(&decoder->reader, "a register");
    uint32_t index;
    const ptx_symbol *symbol = declared(decoder, name, &index);
    return named_register(decoder, name, symbol, index, type, may_be_wider);
}

static ptx_operand emit_hidden(ptx_decoder *decoder, ptx_instr in, ptx_operand *operands,
                               ptx_type type)
{
    ptx_operand value = operands[0];
    operands[0].is_result = in.hidden = true;
    t4_ptx_emit(decoder, in, operands);
    value.type = type;
    return value;
}

ptx_operand t4_ptx_special(ptx_decoder *decoder, ptx_token name, ptx_token axis, ptx_type type)
{
    ptx_reader *reader = &decoder->reader;
    char whole[410];
    snprintf(whole, sizeof whole, "%.*s%.*s", PTX_SHOW(name), PTX_SHOW(axis));
    ptx_instr in = {.run = t4_read_special, .operand_count = 1, .spelling = "mov"};
    ptx_type own;
    if (!t4_find_special(whole, &in.offset, &own))
        t4_ptx_fail(reader, name, "'%s' is not declared, and is no special register of sm_75",
                    whole);
    if (type == PTX_PRED || type == PTX_B128)
        t4_ptx_fail(reader, name, "'%s' cannot be used as .%s", whole, t4_ptx_type_name(type));
    ptx_operand result = t4_ptx_temporary(decoder, PTX_U64);
    return emit_hidden(decoder, in, &result, type ? type : own);
}

/* offset = ("+" | "-") n */
static uint64_t offset(ptx_reader *reader)
{
    return ptx_sees(reader, "+") || ptx_sees(reader, "-") ? t4_ptx_integer(reader) : 0;
}

/* A variable's or function's address in its own space is the operand plus *added. */
static ptx_operand start_of(ptx_decoder *decoder, ptx_token name, const ptx_symbol *symbol,
                            uint64_t *added)
{
    ptx_reader *reader = &decoder->reader;
    if (symbol->function) {
        *added += ptx_function_address(symbol->function);
    } else if (symbol->kind != PTX_VARIABLE) {
        t4_ptx_fail(reader, name, "'%.*s' is a label, not a value", PTX_SHOW(name));
    } else if (symbol->space == PTX_SHARED && symbol->external && !symbol->size) {
        decoder->dynamic_align = t4_max(decoder->dynamic_align, symbol->align);
        return (ptx_operand){.at = PTX_DYNAMIC_SHARED_CONSTANT,
                             .bank = PTX_BANK_CONSTANTS,
                             .type = PTX_U64,
                             .rows = 2};
    } else if (symbol->space == PTX_SHARED) {
        *added += t4_ptx_place_shared(decoder, symbol);
    } else if (symbol->external && !symbol->allocation) {
        PTX_REFUSE(reader, name, "'%.*s' is defined in another file; compile without -rdc",
                   PTX_SHOW(name));
    } else {
        *added += symbol->address;
    }
    if (symbol->in_frame)
        return (ptx_operand){.at = PTX_FRAME_REGISTER, .type = PTX_U64, .rows = 2};
    return t4_ptx_immediate(decoder, 0, PTX_U64);
}

static ptx_operand indexed(ptx_decoder *decoder, ptx_operand base, uint64_t stride)
{
    ptx_token at = decoder->reader.token;
    ptx_operand index = t4_ptx_register(decoder, PTX_NO_TYPE, false);
    if (ptx_bits(index.type) != 32 && ptx_bits(index.type) != 64)
        t4_ptx_fail(&decoder->reader, at, "an index must have 32 or 64 bits");
    index.type = index.rows == 1 ? PTX_S32 : PTX_S64;
    const char *spelling = index.rows == 1 ? "mad.wide.s32" : "mad.lo.s64";
    ptx_operand operands[] = {t4_ptx_temporary(decoder, PTX_U64), index,
                              t4_ptx_immediate(decoder, stride, PTX_U64), base};
    ptx_instr in =
        t4_ptx_spelled(decoder, (ptx_token){.text = spelling, .length = strlen(spelling)});
    in.operand_count = 4;
    return emit_hidden(decoder, in, operands, PTX_U64);
}

/* place = name ["[" (n | register [offset]) "]"] [offset] */
static ptx_operand place_of(ptx_decoder *decoder, ptx_token name, const ptx_symbol *symbol,
                            uint64_t *added)
{
    ptx_reader *reader = &decoder->reader;
    *added = 0;
    ptx_operand base = start_of(decoder, name, symbol, added);
    if (ptx_accept(reader, "[")) {
        uint64_t stride = ptx_bits(symbol->type) / 8 * symbol->vector;
        bool by_register = reader->token.kind == PTX_NAME && !ptx_sees(reader, "WARP_SZ");
        if (by_register)
            base = indexed(decoder, base, stride);
        *added += stride * (by_register ? offset(reader) : t4_ptx_integer(reader));
        t4_ptx_expect(reader, "]");
    }
    *added += offset(reader);
    return base;
}

static ptx_space space_of(const ptx_symbol *symbol)
{
    return symbol->in_frame ? PTX_LOCAL : symbol->space;
}

static ptx_operand sum(ptx_decoder *decoder, ptx_operand base, uint64_t added, ptx_type type)
{
    bool wide = base.rows == 2;
    ptx_operand operands[] = {t4_ptx_temporary(decoder, wide ? PTX_U64 : PTX_U32), base,
                              t4_ptx_immediate(decoder, added, PTX_U64)};
    ptx_instr in =
        t4_ptx_spelled(decoder, (ptx_token){.text = wide ? "add.u64" : "add.u32", .length = 7});
    in.operand_count = 3;
    return emit_hidden(decoder, in, operands, type);
}

static ptx_operand address_as_value(ptx_decoder *decoder, ptx_token name, const ptx_symbol *symbol,
                                    ptx_type type)
{
    type = type ? type : PTX_U64;
    if (ptx_is_float(type) || (ptx_bits(type) != 32 && ptx_bits(type) != 64))
        t4_ptx_fail(&decoder->reader, name, "the address of '%.*s' cannot be used as .%s",
                    PTX_SHOW(name), t4_ptx_type_name(type));
    uint64_t added;
    ptx_operand base = place_of(decoder, name, symbol, &added);
    if (base.bank == PTX_BANK_CONSTANTS && base.at != PTX_DYNAMIC_SHARED_CONSTANT)
        return t4_ptx_immediate(decoder, added, type);
    return sum(decoder, base, added, type);
}

/* source = ["!"] register [offset] | special-register | place | constant
 * If it is a place, *space becomes its space. */
ptx_operand t4_ptx_source(ptx_decoder *decoder, ptx_type type, bool may_be_wider, ptx_space *space)
{
    ptx_reader *reader = &decoder->reader;
    if (type == PTX_PRED && ptx_accept(reader, "!")) {
        t4_ptx_descend(reader);
        ptx_operand operand = t4_ptx_source(decoder, type, false, NULL);
        t4_ptx_ascend(reader);
        operand.negated = !operand.negated;
        return operand;
    }
    if (reader->token.kind != PTX_NAME || ptx_sees(reader, "WARP_SZ")) {
        if (type == PTX_B128 || ptx_sees(reader, ";") || ptx_sees(reader, "["))
            t4_ptx_expected(reader, type == PTX_B128 ? "a register" : "a register or a number");
        type = type ? type : PTX_B64;
        return t4_ptx_immediate(decoder, t4_ptx_constant(reader, type), type);
    }
    ptx_token name = t4_ptx_advance(reader);
    uint32_t index;
    const ptx_symbol *symbol = t4_ptx_lookup(decoder, name, &index);
    if (!symbol && *name.text == '%')
        return t4_ptx_special(decoder, name,
                              reader->token.kind == PTX_DOTTED ? t4_ptx_advance(reader)
                                                               : (ptx_token){.text = ""},
                              type);
    if (!symbol || symbol->kind == PTX_TEXTURE)
        symbol = declared(decoder, name, &index);
    if (symbol->space != PTX_REG) {
        if (space)
            *space = space_of(symbol);
        return address_as_value(decoder, name, symbol, type);
    }
    ptx_operand operand = named_register(decoder, name, symbol, index, type, may_be_wider);
    if (ptx_sees(reader, "+") && operand.type >= PTX_B8 && operand.type != PTX_B128 &&
        !ptx_is_float(operand.type))
        return sum(decoder, operand, offset(reader), operand.type);
    return operand;
}

static ptx_operand address_of_variable(ptx_decoder *decoder, ptx_instr *in, ptx_token name,
                                       const ptx_symbol *symbol)
{
    ptx_space asked = in->is.space;
    if (symbol->function || (asked && asked != symbol->space && asked != space_of(symbol)))
        t4_ptx_fail(&decoder->reader, name, "'%.*s' is not in .%s memory", PTX_SHOW(name),
                    t4_ptx_space_name(asked));
    in->is.space = space_of(symbol);
    return place_of(decoder, name, symbol, &in->offset);
}

/* address = "[" (register [offset] | place | n) "]" | place */
ptx_operand t4_ptx_address(ptx_decoder *decoder, ptx_instr *in)
{
    ptx_reader *reader = &decoder->reader;
    bool bracketed = ptx_accept(reader, "[");
    ptx_token name = reader->token;
    uint32_t index;
    const ptx_symbol *symbol = name.kind == PTX_NAME ? declared(decoder, name, &index) : NULL;
    if (!bracketed && (!symbol || !symbol->dimensions))
        t4_ptx_expected(reader, "an address in brackets");
    ptx_operand base;
    if (!symbol) {
        base = t4_ptx_immediate(decoder, t4_ptx_integer(reader), PTX_U64);
    } else if (symbol->space != PTX_REG) {
        t4_ptx_advance(reader);
        base = address_of_variable(decoder, in, name, symbol);
    } else {
        base = t4_ptx_register(decoder, ptx_bits(symbol->type) == 32 ? PTX_U32 : PTX_U64, false);
        in->offset = offset(reader);
        /* A device function's parameters are in its stack frame. */
        if (in->is.space == PTX_PARAM && !decoder->body.routine->function->is_kernel)
            in->is.space = PTX_LOCAL;
    }
    if (bracketed)
        t4_ptx_expect(reader, "]");
    return base;
}
