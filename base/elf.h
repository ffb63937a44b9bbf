/* The sections of a 64-bit little-endian ELF file, which may be malformed. */
#ifndef T4_BASE_ELF_H
#define T4_BASE_ELF_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef struct t4_span {
    const uint8_t *bytes;
    size_t size;
} t4_span;

/* The bytes of the first section of that name; `bytes` is NULL if there is none to read. */
t4_span t4_elf_section(t4_span file, const char *name);

/* An entry of a string table; "" if it does not lie within it. */
const char *t4_elf_string(t4_span table, uint64_t offset);

/* Copies out an item of an array, and says whether the span holds it. */
bool t4_span_item(t4_span span, uint64_t index, void *item, size_t size);

#endif
