/* From the emulator's own tables of forms to every spelling of them, and so to cases. */
#include "base/util.h"
#include "tests/forms/writer.h"
#include "tests/support/test.h"

/* Orders, scopes and cache hints change no bits, so one spelling stands for all of those. */
#define SPACES " ?global|shared "
static const ptx_form memory_forms[] = {
    {.spelling = "ld|st" SPACES "b8|u8|s8|" PTX_BIT_TYPES "|" PTX_INTEGERS},
    {.spelling = "atom|red" SPACES "and|or|xor b32|b64"},
    {.spelling = "atom|red" SPACES "add u32|s32|u64|f32|f64"},
    {.spelling = "atom|red" SPACES "add noftz f16|f16x2"},
    {.spelling = "atom|red" SPACES "inc|dec u32"},
    {.spelling = "atom|red" SPACES "min|max u32|s32|u64|s64"},
    {.spelling = "atom" SPACES "exch b32|b64"},
    {.spelling = "atom" SPACES "cas " PTX_BIT_TYPES},
    {0},
};

static const struct family {
    const char *name;
    const ptx_form *forms;
    form_writer *write;
} families[FORM_FAMILIES] = {
    {"integer", t4_integer_forms, form_write_lane}, {"bits", t4_bit_forms, form_write_lane},
    {"float", t4_float_forms, form_write_lane},     {"compare", t4_compare_forms, form_write_lane},
    {"convert", t4_convert_forms, form_write_lane}, {"warp", t4_warp_forms, form_write_warp},
    {"memory", memory_forms, form_write_memory},    {"mma", t4_mma_forms, form_write_mma},
    {"wmma", t4_wmma_forms, form_write_wmma},
};

static bool holds_all_of(ptx_type wide, ptx_type narrow)
{
    return ptx_is_signed(wide) == ptx_is_signed(narrow)
               ? ptx_bits(wide) >= ptx_bits(narrow)
               : ptx_is_signed(wide) && ptx_bits(wide) > ptx_bits(narrow);
}

/* The emulator takes a few spellings that ptxas does not. */
static bool ptxas_refuses(const char *spelling)
{
    ptx_type to = form_type(spelling, 0), from = form_type(spelling, 1);
    if (form_has(spelling, "cvt") && !form_has(spelling, "pack"))
        return (form_has(spelling, "ftz") && !form_has(spelling, "f32")) ||
               (form_has(spelling, "sat") && !ptx_is_float(to) && !ptx_is_float(from) &&
                holds_all_of(to, from));
    if (!form_has(spelling, "wmma"))
        return false;
    if (form_has(spelling, "satfinite") && (!form_has(spelling, "s32") || form_has(spelling, "b1")))
        return true;
    return (to == PTX_S32 && from != form_type(spelling, 2)) ||
           (form_has(spelling, "s4|u4|b1") && !strstr(spelling, ".row.col."));
}

static bool is_listed(const form_list *list, const char *spelling)
{
    for (size_t i = 0; i < list->count; i++)
        if (!strcmp(list->cases[i].name, spelling))
            return true;
    return false;
}

static void expand(form_list *list, const struct family *family, const ptx_form *form,
                   const char *so_far, const char *rest)
{
    rest += strspn(rest, " ");
    if (!*rest) {
        if (!ptxas_refuses(so_far + 1) && !is_listed(list, so_far + 1))
            family->write(list, so_far + 1, form->operands);
        return;
    }
    const char *end = rest + strcspn(rest, " ");
    if (*rest == '?') {
        expand(list, family, form, so_far, end);
        rest++;
    }
    for (int length; rest < end; rest += length + 1) {
        length = (int)strcspn(rest, "| ");
        expand(list, family, form, test_format("%s.%.*s", so_far, length, rest), end);
    }
}

const char *form_family_name(int family)
{
    return families[family].name;
}

form_list form_family(int family)
{
    form_list list = {0};
    for (const ptx_form *form = families[family].forms; form->spelling; form++)
        expand(&list, &families[family], form, "", form->spelling);
    return list;
}
