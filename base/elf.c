#include "base/elf.h"

#include <elf.h>
#include <string.h>

static t4_span part(t4_span file, uint64_t offset, uint64_t size)
{
    if (offset > file.size || size > file.size - offset)
        return (t4_span){0};
    return (t4_span){file.bytes + offset, size};
}

bool t4_span_item(t4_span span, uint64_t index, void *item, size_t size)
{
    if (index >= span.size / size)
        return false;
    memcpy(item, span.bytes + index * size, size);
    return true;
}

const char *t4_elf_string(t4_span table, uint64_t offset)
{
    if (offset >= table.size || !memchr(table.bytes + offset, 0, table.size - offset))
        return "";
    return (const char *)table.bytes + offset;
}

t4_span t4_elf_section(t4_span file, const char *name)
{
    Elf64_Ehdr header;
    Elf64_Shdr section;
    if (!t4_span_item(file, 0, &header, sizeof header) ||
        memcmp(header.e_ident, ELFMAG "\2\1", SELFMAG + 2) != 0)
        return (t4_span){0};
    t4_span sections = part(file, header.e_shoff, header.e_shnum * sizeof section);
    if (!t4_span_item(sections, header.e_shstrndx, &section, sizeof section))
        return (t4_span){0};
    t4_span names = part(file, section.sh_offset, section.sh_size);
    for (uint64_t i = 0; t4_span_item(sections, i, &section, sizeof section); i++)
        if (!strcmp(t4_elf_string(names, section.sh_name), name))
            return part(file, section.sh_offset, section.sh_size);
    return (t4_span){0};
}
