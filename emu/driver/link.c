/* Links PTX as text. The emulator's reader already lets a definition follow an .extern, so units
 * need only be laid end to end, less their repeated headers and weak definitions, with private
 * names and file numbers kept apart. */
#include <ctype.h>
#include <search.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/error.h"
#include "emu/driver/fatbin.h"

enum {
    FILES_IN_A_UNIT = 100000
};

typedef struct token {
    const char *text;
    size_t length; /* 0 at the end */
} token;

typedef struct linker {
    FILE *out;
    size_t unit;
    void *defined; /* trees of tokens: by any unit so far, */
    void *renamed; /* and of this unit's private names that an earlier one has */
    bool out_of_memory;
} linker;

static bool is_word_character(char c)
{
    return isalnum((unsigned char)c) || (c && strchr("_$%.", c));
}

static const char *skip_blanks(const char *at)
{
    for (;;) {
        at += strspn(at, " \t\r\n");
        if (at[0] != '/' || (at[1] != '/' && at[1] != '*'))
            return at;
        const char *ending = at[1] == '/' ? "\n" : "*/", *end = strstr(at + 2, ending);
        at = end ? end + strlen(ending) : at + strlen(at);
    }
}

static token next(token before)
{
    const char *start = skip_blanks(before.text + before.length), *end = start + (*start != 0);
    if (*start == '"') {
        end += strcspn(end, "\"\n");
        end += *end == '"';
    }
    while (is_word_character(*start) && is_word_character(*end))
        end++;
    return (token){start, end - start};
}

static bool is(token t, const char *text)
{
    return t.length == strlen(text) && !memcmp(t.text, text, t.length);
}

static int compare(const void *left, const void *right)
{
    const token *a = left, *b = right;
    if (a->length != b->length)
        return a->length < b->length ? -1 : 1;
    return memcmp(a->text, b->text, a->length);
}

static void remember(linker *l, void **tree, token name)
{
    if (tfind(&name, tree, compare))
        return;
    token *kept = malloc(sizeof *kept);
    if (kept)
        *kept = name;
    if (!kept || !tsearch(kept, tree, compare)) {
        free(kept);
        l->out_of_memory = true;
    }
}

/* A top-level directive, variable or function. */
typedef struct item {
    token first, name, last;
    bool defines;
} item;

static bool is_header(token t)
{
    return is(t, ".version") || is(t, ".target") || is(t, ".address_size");
}

static item read_item(token first)
{
    item it = {.first = first, .last = first};
    if (is_header(first) || is(first, ".file")) {
        const char *end = first.text + strcspn(first.text, "\n");
        for (token t = first; t.length && t.text < end; t = next(t))
            it.last = t;
        return it;
    }
    bool function = false;
    long depth = 0;
    for (token t = first; t.length; t = next(t)) {
        it.last = t;
        function |= is(t, ".func") || is(t, ".entry") || is(t, ".section");
        depth += (*t.text == '{' || *t.text == '(') - (*t.text == '}' || *t.text == ')');
        if (!depth && !it.name.length && (isalpha((unsigned char)*t.text) || strchr("_$", *t.text)))
            it.name = t;
        if (!depth && (*t.text == ';' || (function && *t.text == '}')))
            break;
    }
    it.defines = it.name.length && !is(first, ".extern") && !is(first, ".alias") &&
                 (!function || *it.last.text == '}');
    return it;
}

static void write_item(linker *l, const item *it, const char *from)
{
    for (token before = {"", 0}, t = it->first;; before = t, t = next(t)) {
        fwrite(from, 1, t.text - from, l->out);
        from = t.text + t.length;
        bool names_file = is(before, ".file") || is(before, ".loc") || is(before, "inlined_at");
        if (names_file && isdigit((unsigned char)*t.text))
            fprintf(l->out, "%lu", strtoul(t.text, NULL, 10) + l->unit * FILES_IN_A_UNIT);
        else
            fwrite(t.text, 1, t.length, l->out);
        if (tfind(&t, &l->renamed, compare))
            fprintf(l->out, "$unit%zu", l->unit);
        if (t.text == it->last.text)
            return;
    }
}

static bool is_shared_between_units(token linkage)
{
    return is(linkage, ".weak") || is(linkage, ".common");
}

static void link_unit(linker *l, const char *text)
{
    for (token t = next((token){text, 0}); t.length;) {
        item it = read_item(t);
        if (it.defines && !is(t, ".visible") && !is_shared_between_units(t) &&
            tfind(&it.name, &l->defined, compare))
            remember(l, &l->renamed, it.name);
        t = next(it.last);
    }
    for (token t = next((token){text, 0}); t.length;) {
        item it = read_item(t);
        bool repeated =
            it.defines && is_shared_between_units(t) && tfind(&it.name, &l->defined, compare);
        if (!repeated && !(l->unit && is_header(t)))
            write_item(l, &it, text);
        if (it.defines)
            remember(l, &l->defined, it.name);
        text = it.last.text + it.last.length;
        t = next(it.last);
    }
    fputc('\n', l->out);
    tdestroy(l->renamed, free);
    l->renamed = NULL;
}

t4_status t4_link_ptx(const t4_image *units, size_t count, t4_image *linked, t4_error *error)
{
    *linked = (t4_image){0};
    linker l = {.out = open_memstream(&linked->bytes, &linked->size)};
    if (!l.out)
        return T4_NO_MEMORY(error, "linking PTX");
    for (; l.unit < count; l.unit++) {
        link_unit(&l, units[l.unit].bytes);
        linked->forbids_fusion |= units[l.unit].forbids_fusion;
    }
    tdestroy(l.defined, free);
    l.out_of_memory |= ferror(l.out) != 0;
    if (fclose(l.out) == 0 && !l.out_of_memory)
        return T4_OK;
    free(linked->bytes);
    *linked = (t4_image){0};
    return T4_NO_MEMORY(error, "linking PTX");
}
