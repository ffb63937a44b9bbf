/* Cases for the instructions that work on single values. */
#include "tests/forms/writer.h"
#include "tests/support/test.h"

/* Eight-bit types live in wider registers, which shows how they are extended. */
static int register_bits(const char *spelling, char letter)
{
    int bits = (int)ptx_bits(form_type(spelling, letter == 'u' || letter == 'U'));
    if (letter == 'p' || letter == '4')
        return letter == 'p' ? 1 : 32;
    return letter == 'w' ? 2 * bits : bits == 8 ? 32 : bits;
}

static form_table source_table(const char *spelling, char letter, int row)
{
    if (form_has(spelling, "bmsk") ||
        (form_has(spelling, "shl|shr|shf|bfe|bfi|szext") && letter == '4') ||
        (form_has(spelling, "fns") && row))
        return FORM_AMOUNT;
    if (letter == '4' || letter == 'w')
        return register_bits(spelling, letter) == 32 ? FORM_B32 : FORM_B64;
    return form_table_of(form_type(spelling, letter == 'u' || letter == 'U'));
}

static const char *load_sources(form_list *list, const char *spelling, const char *operands)
{
    const char *text = "";
    int row = 0;
    for (const char *at = strchr(operands, ' '); at; at = strchr(at + 1, ' ')) {
        if (at[1] == '|')
            continue;
        form_table table = source_table(spelling, at[1], row);
        if (row < 2)
            list->cases[list->count - 1].sources[row] = table;
        text = test_format("%s, %s", text,
                           at[1] == 'i'
                               ? "0xca"
                               : form_load(list, register_bits(spelling, at[1]), row, table, row));
        row += at[1] != 'i';
    }
    return text;
}

/* The carry comes from an instruction of the same kind, and is read by one of each kind. */
static void write_carrying(form_list *list, const char *spelling, const char *operands)
{
    int bits = register_bits(spelling, 't');
    form_begin(list, spelling, 4);
    const char *sources = load_sources(list, spelling, operands);
    form_load(list, 32, 4, FORM_B32, 4);
    form_load(list, 32, 5, FORM_B32, 5);
    form_emit(list, "%s.cc.u32 %%r4, %%r4, %%r5;", form_has(spelling, "sub|subc") ? "sub" : "add");
    form_emit(list, "%s %s%s;", spelling, form_register(bits, 7), sources);
    form_emit(list, "addc.u32 %%r4, 0, 0; subc.u32 %%r5, 0, 0;");
    form_store(list, bits, 7, 0);
    form_store(list, 32, 4, 2);
    form_store(list, 32, 5, 3);
}

void form_write_lane(form_list *list, const char *spelling, const char *operands)
{
    if (form_has(spelling, "cc|addc|subc|madc")) {
        write_carrying(list, spelling, operands);
        return;
    }
    int bits = register_bits(spelling, operands[1]);
    bool paired = strstr(operands, "|p") && !form_has(spelling, "f16");
    form_begin(list, spelling, bits == 64 || paired ? 2 : 1);
    const char *sources = load_sources(list, spelling, operands);
    if (form_has(spelling, "fns")) /* a base beyond 31 is undefined */
        form_emit(list, "and.b32 %%r1, %%r1, 31; and.b32 %%r2, %%r2, 31; sub.s32 %%r2, %%r2, 16;");
    int result = bits == 1 ? 0 : 7;
    form_emit(list, "%s %s%s%s;", spelling, form_register(bits, result), paired ? "|%p1" : "",
              sources);
    form_store(list, bits, result, 0);
    if (paired)
        form_store(list, 1, 1, 1);
}

/* Each warp gets its own share of ayes and of equal values, from none to all. */
static void write_warp(form_list *list, const char *spelling, const char *suffix, const char *mask)
{
    form_begin(list, test_format("%s%s", spelling, suffix), 2);
    for (int row = 0; row < 3; row++)
        form_load(list, 32, row, row == 1 ? FORM_AMOUNT : FORM_B32, 4 + row);
    form_emit(list, "setp.lt.u32 %%p0, %%lane, 16; selp.b32 %%r8, %s, %%p0;", mask);
    form_emit(list, "and.b32 %%r3, %%warp, 7; mul.lo.u32 %%r3, %%r3, 5; and.b32 %%r4, %%r0, 31;");
    form_emit(list, "setp.lt.u32 %%p0, %%r4, %%r3; mov.b32 %%r7, 0; setp.eq.u32 %%p1, %%r7, 1;");
    form_emit(list, "and.b32 %%r5, %%r0, %%warp; and.b32 %%r6, %%r5, 3; shr.u32 %%r5, %%r5, 4;");
    form_emit(list, "mov.b64 %%d0, {%%r6, %%r5};");
    if (form_has(spelling, "shfl"))
        form_emit(list, "%s %%r7|%%p1, %%r0, %%r1, %%r2, %%r8;", spelling);
    else if (form_has(spelling, "vote"))
        form_emit(list, "%s %s, %%p0, %%r8;", spelling,
                  form_has(spelling, "ballot") ? "%r7" : "%p1");
    else
        form_emit(list, "%s %%r7%s, %s, %%r8;", spelling, form_has(spelling, "all") ? "|%p1" : "",
                  form_has(spelling, "b64") ? "%d0" : "%r6");
    form_store(list, 32, 7, 0);
    form_store(list, 1, 1, 1);
}

void form_write_warp(form_list *list, const char *spelling, PTX_UNUSED const char *operands)
{
    if (!form_has(spelling, "sync") || form_has(spelling, "bar"))
        return;
    write_warp(list, spelling, "", "-1, -1");
    if (!form_has(spelling, "shfl"))
        write_warp(list, spelling, "/half-warps", "0xffff, 0xffff0000");
}

/* A thread's cell starts as its first operand. The results are the cell and what came back. */
void form_write_memory(form_list *list, const char *spelling, PTX_UNUSED const char *operands)
{
    ptx_type type = form_type(spelling, 0);
    int bits = (int)ptx_bits(type);
    bool shared = form_has(spelling, "shared"), moves = form_has(spelling, "ld|st");
    const char *cell = shared ? "%cell" : "%out", *space = shared ? "shared" : "global";
    form_case *c = form_begin(list, spelling, 4);
    c->sources[0] = c->sources[1] = form_table_of(type);
    form_emit(list, "st.%s.b64 [%s], %s;", space, cell, form_load(list, 64, 0, c->sources[0], 0));
    int held = moves ? 64 : bits;
    const char *b = form_load(list, held, 1, c->sources[0], 1);
    const char *old = form_load(list, held, 2, c->sources[0], 2);
    if (form_has(spelling, "ld"))
        form_emit(list, "%s %s, [%s];", spelling, old, cell);
    else if (form_has(spelling, "st|red"))
        form_emit(list, "%s [%s], %s;", spelling, cell, b);
    else
        form_emit(list, "%s %s, [%s], %s%s;", spelling, old, cell, b,
                  form_has(spelling, "cas") ? test_format(", %s", old) : "");
    form_emit(list, "ld.volatile.%s.b64 %%d0, [%s];", space, cell);
    form_store(list, 64, 0, 0);
    form_store(list, held, 2, 2);
}
