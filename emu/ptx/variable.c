/* Declarations of variables, and their initialisers. */
#include <stdio.h>

#include "base/demangle.h"
#include "base/util.h"
#include "emu/ptx/module.h"

#define MAX_VARIABLE_BYTES (UINT64_C(1) << 40)

#define X(name, spelling, bits) spelling,
static const char *const type_names[] = {"", PTX_TYPES(X)};
#undef X

static const char *const space_names[] = {"generic", "global", "shared", "local",
                                          "const",   "param",  "reg"};

ptx_type t4_ptx_type_named(const char *text, size_t length)
{
    for (size_t i = 1; i < T4_COUNT(type_names); i++)
        if (ptx_spells((ptx_token){.text = text, .length = length}, type_names[i]))
            return (ptx_type)i;
    return PTX_NO_TYPE;
}

const char *t4_ptx_type_name(ptx_type type)
{
    return type_names[type];
}

const char *t4_ptx_space_name(ptx_space space)
{
    return space_names[space];
}

bool t4_ptx_sees_space(const ptx_reader *reader, ptx_space *space)
{
    if (reader->token.kind != PTX_DOTTED)
        return false;
    ptx_token word = {.text = reader->token.text + 1, .length = reader->token.length - 1};
    for (*space = PTX_GLOBAL; *space <= PTX_REG; ++*space)
        if (ptx_spells(word, space_names[*space]))
            return true;
    return false;
}

static uint32_t alignment(ptx_reader *reader)
{
    ptx_token at = reader->token;
    uint32_t align = t4_ptx_count(reader, "an alignment", 1 << 16);
    if (!align || align & (align - 1))
        t4_ptx_fail(reader, at, "an alignment must be a power of two");
    return align;
}

/* attribute = ".align" n | ".v2" | ".v4" | type | ".attribute" "(" ".managed" ")"
 *           | ".ptr" [space] [".align" n] */
static void attribute(ptx_reader *reader, ptx_symbol *symbol)
{
    ptx_token word = t4_ptx_advance(reader);
    ptx_type type = t4_ptx_type_named(word.text + 1, word.length - 1);
    ptx_space pointee;
    if (type && !symbol->type && (type == PTX_PRED || ptx_bits(type) >= 8)) {
        symbol->type = type;
    } else if (ptx_spells(word, ".align")) {
        symbol->align = alignment(reader);
    } else if (ptx_spells(word, ".v2") || ptx_spells(word, ".v4")) {
        symbol->vector = word.text[2] - '0';
    } else if (ptx_spells(word, ".ptr")) {
        if (t4_ptx_sees_space(reader, &pointee))
            t4_ptx_advance(reader);
        if (ptx_accept(reader, ".align"))
            alignment(reader);
    } else if (ptx_spells(word, ".attribute")) {
        t4_ptx_expect(reader, "(");
        t4_ptx_expect(reader, ".managed");
        t4_ptx_expect(reader, ")");
        symbol->managed = true;
    } else if (ptx_spells(word, ".texref") || ptx_spells(word, ".samplerref") ||
               ptx_spells(word, ".surfref")) {
        symbol->kind = PTX_TEXTURE;
        symbol->type = PTX_B64;
    } else {
        t4_ptx_fail(reader, word, "'%.*s' is not a type or attribute that a variable can have here",
                    PTX_SHOW(word));
    }
}

/* declaration = space {attribute} */
ptx_symbol t4_ptx_declaration(ptx_reader *reader)
{
    ptx_symbol symbol = {.vector = 1};
    if (!t4_ptx_sees_space(reader, &symbol.space))
        t4_ptx_expected(reader, "a state space such as .param");
    ptx_token start = t4_ptx_advance(reader);
    while (reader->token.kind == PTX_DOTTED)
        attribute(reader, &symbol);
    if (!symbol.type)
        t4_ptx_expected(reader, "a type");
    if (symbol.type == PTX_PRED && (symbol.space != PTX_REG || symbol.vector > 1))
        t4_ptx_fail(reader, start, "a predicate can only be a plain register");
    symbol.size = t4_ceil_div(ptx_bits(symbol.type), 8) * symbol.vector;
    symbol.align = t4_max(symbol.align, symbol.size);
    return symbol;
}

/* declarator = name ("<" n ">" | {"[" [n] "]"}) */
void t4_ptx_declarator(ptx_reader *reader, ptx_symbol *symbol)
{
    symbol->name = t4_ptx_expect_name(reader, "a name");
    if (symbol->space == PTX_REG) {
        if (ptx_accept(reader, "<")) {
            symbol->range = t4_ptx_count(reader, "a count of registers", EMU_MAX_REGISTERS);
            t4_ptx_expect(reader, ">");
        }
        return;
    }
    while (ptx_accept(reader, "[")) {
        if (symbol->dimensions == T4_COUNT(symbol->extents))
            t4_ptx_fail(reader, symbol->name, "an array can have at most 8 dimensions");
        uint64_t extent = !symbol->dimensions && ptx_sees(reader, "]") ? 0 : t4_ptx_integer(reader);
        if (extent > MAX_VARIABLE_BYTES / t4_max(symbol->size, 1))
            t4_ptx_fail(reader, symbol->name, "'%.*s' is larger than any GPU's memory",
                        PTX_SHOW(symbol->name));
        symbol->extents[symbol->dimensions++] = extent;
        symbol->size *= extent;
        t4_ptx_expect(reader, "]");
    }
}

/* address = (name | "generic" "(" name ")") ["+" n] */
static uint64_t address_value(ptx_reader *reader, const t4_emu_module *module)
{
    bool generic = ptx_accept(reader, "generic");
    if (generic)
        t4_ptx_expect(reader, "(");
    ptx_token name = t4_ptx_expect_name(reader, "a variable or function");
    const ptx_symbol *symbol = t4_ptx_find(&module->symbols, 0, name.text, name.length);
    if (!symbol || !(symbol->function || symbol->allocation))
        t4_ptx_fail(reader, name, "'%.*s' is not a function, .global or .const defined above",
                    PTX_SHOW(name));
    if (generic)
        t4_ptx_expect(reader, ")");
    uint64_t address = symbol->function ? ptx_function_address(symbol->function)
                       : generic        ? symbol->allocation->address
                                        : symbol->address;
    return address + (ptx_sees(reader, "+") || ptx_sees(reader, "-") ? t4_ptx_integer(reader) : 0);
}

/* value = constant | address | mask "(" value ")" */
static uint64_t value(ptx_reader *reader, const t4_emu_module *module, ptx_type type)
{
    if (reader->token.kind == PTX_NAME && !ptx_sees(reader, "WARP_SZ"))
        return address_value(reader, module);
    uint64_t bits = t4_ptx_constant(reader, type);
    if (!bits || !ptx_accept(reader, "("))
        return bits;
    uint64_t masked =
        reader->token.kind == PTX_NAME ? address_value(reader, module) : t4_ptx_integer(reader);
    t4_ptx_expect(reader, ")");
    return (masked & bits) >> __builtin_ctzll(bits);
}

/* Bytes from one item to the next at a depth of braces. */
static uint64_t stride_at(const ptx_symbol *symbol, uint32_t depth)
{
    uint64_t stride =
        ptx_bits(symbol->type) / 8 * (depth < symbol->dimensions ? symbol->vector : 1);
    for (uint32_t i = depth + 1; i < symbol->dimensions; i++)
        if (__builtin_mul_overflow(stride, symbol->extents[i], &stride) ||
            stride > MAX_VARIABLE_BYTES)
            return MAX_VARIABLE_BYTES;
    return stride;
}

/* initialiser = value | "{" initialiser {"," initialiser} "}"
 * Returns where it ended. Before the variable has memory it only measures. */
static uint64_t initialiser(ptx_reader *reader, const t4_emu_module *module,
                            const ptx_symbol *symbol, uint32_t depth, uint64_t offset)
{
    ptx_token at = reader->token;
    if (offset > MAX_VARIABLE_BYTES)
        t4_ptx_fail(reader, at, "too many values for '%.*s'", PTX_SHOW(symbol->name));
    if (!ptx_accept(reader, "{")) {
        uint64_t bits[2] = {value(reader, module, symbol->type)};
        uint64_t end = offset + ptx_bits(symbol->type) / 8;
        if (symbol->allocation && end > symbol->size)
            t4_ptx_fail(reader, at, "too many values for '%.*s'", PTX_SHOW(symbol->name));
        if (symbol->allocation)
            memcpy(symbol->allocation->bytes + offset, bits, end - offset);
        return end;
    }
    t4_ptx_descend(reader);
    while (!ptx_sees(reader, "}")) {
        uint64_t next = ptx_sees(reader, "{") ? offset + stride_at(symbol, depth) : 0;
        offset = t4_max(next, initialiser(reader, module, symbol, depth + 1, offset));
        if (!ptx_accept(reader, ","))
            break;
    }
    t4_ptx_expect(reader, "}");
    t4_ptx_ascend(reader);
    return offset;
}

void t4_ptx_define(ptx_reader *reader, t4_emu_module *module, ptx_symbol *symbol)
{
    bool initialised = ptx_accept(reader, "=");
    if (initialised && !symbol->size) {
        ptx_token start = reader->token;
        symbol->size = initialiser(reader, module, symbol, 0, 0);
        reader->token = start;
    }
    bool constant = symbol->space == PTX_CONST;
    if (constant && symbol->size > EMU_CONSTANT_BYTES - module->constant_bytes)
        t4_ptx_fail(reader, symbol->name, "constant memory holds only %d bytes",
                    EMU_CONSTANT_BYTES);
    emu_origin origin = constant          ? EMU_FROM_CONST_VARIABLE
                        : symbol->managed ? EMU_FROM_MANAGED_VARIABLE
                                          : EMU_FROM_GLOBAL_VARIABLE;
    emu_allocation **kept = PTX_PUSH(reader, module->allocations);
    t4_error why;
    if (t4_memory_allocate(module->memory, origin, symbol->size, kept, &why) != T4_OK)
        t4_ptx_fail(reader, symbol->name, "%s", why.message);
    module->constant_bytes += constant ? symbol->size : 0;
    symbol->allocation = *kept;
    symbol->address = constant ? (uint32_t)(*kept)->address : (*kept)->address;
    t4_demangle((*kept)->label, sizeof(*kept)->label,
                t4_ptx_keep(reader, reader->arena, symbol->name));
    if (initialised)
        initialiser(reader, module, symbol, 0, 0);
}
