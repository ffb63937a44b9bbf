#include "tests/forms/writer.h"

#include <stdarg.h>
#include <stdlib.h>

#include "base/util.h"
#include "tests/support/test.h"

form_case *form_begin(form_list *list, const char *name, int words)
{
    form_case *grown = realloc(list->cases, (list->count + 1) * sizeof *grown);
    if (!grown)
        abort();
    list->cases = grown;
    grown[list->count] = (form_case){.name = name, .body = strdup(""), .words = words};
    return &grown[list->count++];
}

void form_emit(form_list *list, const char *format, ...)
{
    char line[1024], **body = &list->cases[list->count - 1].body, *before = *body;
    va_list args;
    va_start(args, format);
    vsnprintf(line, sizeof line, format, args);
    va_end(args);
    if (asprintf(body, "%s    %s\n", before, line) < 0)
        abort();
    free(before);
}

const char *form_register(int bits, int number)
{
    return test_format("%%%c%d",
                       bits == 1    ? 'p'
                       : bits == 16 ? 'h'
                       : bits == 32 ? 'r'
                                    : 'd',
                       number);
}

long form_row_offset(form_table table, int row)
{
    return 8L * FORM_THREADS * (table * FORM_ROWS + row);
}

const char *form_load(form_list *list, int bits, int number, form_table table, int row)
{
    const char *name = form_register(bits, number);
    if (bits == 1)
        form_emit(list, "ld.global.b32 %%r39, [%%in+%ld]; setp.lt.s32 %s, %%r39, 0;",
                  form_row_offset(FORM_B32, row), name);
    else
        form_emit(list, "ld.global.b%d %s, [%%in+%ld];", bits, name, form_row_offset(table, row));
    return name;
}

void form_store(form_list *list, int bits, int number, int word)
{
    const char *name = form_register(bits, number);
    if (bits == 1)
        form_emit(list, "selp.b32 %%r39, 1, 0, %s; st.global.b32 [%%out+%d], %%r39;", name,
                  4 * word);
    else
        form_emit(list, "st.global.b%d [%%out+%d], %s;", bits, 4 * word, name);
}

bool form_has(const char *spelling, const char *words)
{
    for (size_t length; *words; words += length + (words[length] == '|')) {
        length = strcspn(words, "|");
        for (const char *at = spelling; at; at = strchr(at, '.')) {
            at += *at == '.';
            if (strcspn(at, ".") == length && !memcmp(at, words, length))
                return true;
        }
    }
    return false;
}

#define X(name, text, ...) text,
const char *const form_type_names[] = {"", PTX_TYPES(X)};
#undef X

ptx_type form_type(const char *spelling, int index)
{
    const char *const *names = form_type_names;
    for (const char *at = spelling; (at = strchr(at, '.'));) {
        size_t length = strcspn(++at, ".");
        for (size_t type = 1; type < T4_COUNT(form_type_names); type++)
            if (strlen(names[type]) == length && !memcmp(at, names[type], length) && !index--)
                return (ptx_type)type;
    }
    return PTX_NO_TYPE;
}

form_table form_table_of(ptx_type type)
{
    if (ptx_is_float(type))
        return type == PTX_F64 ? FORM_F64 : type == PTX_F32 ? FORM_F32 : FORM_F16;
    return ptx_bits(type) == 64 ? FORM_B64 : ptx_bits(type) == 16 ? FORM_B16 : FORM_B32;
}
