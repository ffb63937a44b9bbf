/* What the writers of cases share. */
#ifndef T4_TESTS_FORMS_WRITER_H
#define T4_TESTS_FORMS_WRITER_H

#include "emu/ops/form.h"
#include "tests/forms/forms.h"

/* Adds the cases for one spelling, such as "add.rz.f32". `operands` is as in emu/ops/form.h. */
typedef void form_writer(form_list *list, const char *spelling, const char *operands);
form_writer form_write_lane, form_write_warp, form_write_memory, form_write_mma, form_write_wmma;

/* Starts a case; the calls below add to the latest. */
form_case *form_begin(form_list *list, const char *name, int words);
void form_emit(form_list *list, const char *format, ...) __attribute__((format(printf, 2, 3)));

/* Loads register `number` of the class that holds `bits`, where 1 is a predicate, and names it. */
const char *form_load(form_list *list, int bits, int number, form_table table, int row);
const char *form_register(int bits, int number);

/* Stores a register from result word `word` on. */
void form_store(form_list *list, int bits, int number, int word);

long form_row_offset(form_table table, int row);

/* Whether one of "a|b" is the spelling's name or one of its modifiers. */
bool form_has(const char *spelling, const char *words);

/* The spelling's types, in order; PTX_NO_TYPE after the last. */
ptx_type form_type(const char *spelling, int index);
extern const char *const form_type_names[];
form_table form_table_of(ptx_type type);

#endif
