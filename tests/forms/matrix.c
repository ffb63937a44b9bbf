/* Cases for the instructions that work on a warp's matrices.
 *
 * Only m16n8k8 gets inputs that round. Cards run m8n8k4 and wmma's k of 16 in ways of their own, so
 * those get whole numbers, which pin their layouts on any card. */
#include <stdlib.h>

#include "tests/forms/writer.h"
#include "tests/support/test.h"

enum {
    D = 0,
    A = 8,
    B = 16,
    C = 24
};

static const char *registers(int first, int count)
{
    const char *text = "";
    for (int i = 0; i < count; i++)
        text = test_format("%s%s%%r%d", text, i ? ", " : "", first + i);
    return test_format("{%s}", text);
}

/* From "={4} {2} {1} {4}". */
static void read_counts(const char *operands, int counts[4])
{
    for (int i = 0; i < 4; i++) {
        operands = strchr(operands, '{') + 1;
        counts[i] = *operands - '0';
    }
}

static form_table matrix_table(const char *spelling, ptx_type type)
{
    if (!ptx_is_float(type))
        return FORM_B32;
    if (form_has(spelling, "m16n8k8"))
        return type == PTX_F32 ? FORM_TAME_F32 : FORM_TAME_F16;
    return type == PTX_F32 ? FORM_WHOLE_F32 : FORM_WHOLE_F16;
}

static void store_all(form_list *list, int count)
{
    for (int i = 0; i < count; i++)
        form_store(list, 32, D + i, i);
}

static void write_ldmatrix(form_list *list, const char *spelling)
{
    int count = form_has(spelling, "x4") ? 4 : form_has(spelling, "x2") ? 2 : 1;
    form_begin(list, spelling, count);
    for (int i = 0; i < 5; i++)
        form_load(list, 32, A + i, FORM_B32, 4 + i);
    form_emit(list, "bar.sync 0; mov.u32 %%r16, tile; mad.lo.u32 %%r17, %%lane, 16, %%r16;");
    form_emit(list, "st.shared.v4.b32 [%%r17], %s; bar.sync 0;", registers(A, 4));
    form_emit(list, "and.b32 %%r12, %%r12, 31; mad.lo.u32 %%r17, %%r12, 16, %%r16;");
    form_emit(list, "cvt.u64.u32 %%d0, %%r17; cvta.shared.u64 %%d0, %%d0;");
    form_emit(list, "%s %s, [%s];", spelling, registers(D, count),
              form_has(spelling, "shared|shared::cta") ? "%r17" : "%d0");
    store_all(list, count);
}

void form_write_mma(form_list *list, const char *spelling, const char *operands)
{
    if (form_has(spelling, "ldmatrix")) {
        write_ldmatrix(list, spelling);
        return;
    }
    if (form_has(spelling, "movmatrix")) {
        form_write_lane(list, spelling, operands);
        return;
    }
    int counts[4], row = 0;
    read_counts(operands, counts);
    form_begin(list, spelling, counts[0]);
    for (int operand = 1; operand < 4; operand++)
        for (int i = 0; i < counts[operand]; i++)
            form_load(list, 32, 8 * operand + i,
                      matrix_table(spelling, form_type(spelling, operand)), row++);
    form_emit(list, "%s %s, %s, %s, %s;", spelling, registers(D, counts[0]),
              registers(A, counts[1]), registers(B, counts[2]), registers(C, counts[3]));
    store_all(list, counts[0]);
}

static const char *word_at(const char *spelling, int index)
{
    while (index--)
        spelling = strchr(spelling, '.') + 1;
    return test_format("%.*s", (int)strcspn(spelling, "."), spelling);
}

/* Fragments are opaque, so each wmma.mma is pinned with its loads and its store, by what reaches
 * memory. C takes A's layout and D takes B's; column-major sources get a stride of their own. */
void form_write_wmma(form_list *list, const char *spelling, const char *operands)
{
    if (!form_has(spelling, "mma") || !form_has(spelling, "aligned"))
        return;
    const char *layouts[4] = {word_at(spelling, 5), word_at(spelling, 4), word_at(spelling, 5),
                              word_at(spelling, 4)};
    const char *shape = word_at(strstr(strstr(spelling, "aligned"), ".m"), 1);
    bool halves = !form_has(spelling, "s32");
    int counts[4];
    read_counts(operands, counts);
    form_begin(list, spelling, counts[0]);
    form_emit(list, "mad.wide.s32 %%d0, %%lane, -8, %%in;");
    form_emit(list, "mad.wide.s32 %%d1, %%lane, %d, %%out;", -4 * counts[0]);
    for (int operand = 1; operand < 4; operand++) {
        ptx_type type = !halves       ? form_type(spelling, operand)
                        : operand < 3 ? PTX_F16
                                      : form_type(spelling, 1);
        bool strided = *layouts[operand] == 'c' && ptx_bits(type) >= 8;
        form_emit(
            list, "wmma.load.%c.sync.aligned.%s.%s.global.%s %s, [%%d0+%ld]%s;", 'a' + operand - 1,
            layouts[operand], shape, form_type_names[type], registers(8 * operand, counts[operand]),
            form_row_offset(matrix_table(spelling, type), 3 * operand), strided ? ", 48" : "");
    }
    form_emit(list, "%s %s, %s, %s, %s;", spelling, registers(D, counts[0]),
              registers(A, counts[1]), registers(B, counts[2]), registers(C, counts[3]));
    form_emit(list, "wmma.store.d.sync.aligned.%s.%s.global.%s [%%d1], %s;", layouts[0], shape,
              form_type_names[form_type(spelling, 0)], registers(D, counts[0]));
}
