#include "base/demangle.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static char *(*cxa_demangle)(const char *name, char *buffer, size_t *size, int *status);

/* Found at run time, so that a C program need not link the C++ library. */
static void find_demangler(void)
{
    static const char *const libraries[] = {"libstdc++.so.6", "libc++abi.so.1", NULL};
    for (const char *const *name = libraries; *name && !cxa_demangle; name++) {
        void *library = dlopen(*name, RTLD_LAZY | RTLD_LOCAL);
        void *found = library ? dlsym(library, "__cxa_demangle") : NULL;
        memcpy((void *)&cxa_demangle, (const void *)&found, sizeof found);
    }
}

/* The caller's to free; or NULL. */
static char *demangled(const char *name)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    int status;
    if (strncmp(name, "_Z", 2) != 0)
        return NULL;
    pthread_once(&once, find_demangler);
    char *plain = cxa_demangle ? cxa_demangle(name, NULL, NULL, &status) : NULL;
    /* numba gives each kernel a long ABI tag. */
    for (char *tag = plain, *end; tag && (tag = strstr(tag, "[abi:")) && (end = strchr(tag, ']'));)
        memmove(tag, end + 1, strlen(end + 1) + 1);
    return plain;
}

/* Only a template's name has its result, and every kernel's is the same. */
static const char *without_void(const char *name)
{
    return strncmp(name, "void ", 5) == 0 ? name + 5 : name;
}

char *t4_demangle(char *out, size_t size, const char *name)
{
    char *plain = demangled(name);
    if ((size_t)snprintf(out, size, "%s", plain ? without_void(plain) : name) >= size && size > 4)
        memcpy(out + size - 4, "...", 4);
    free(plain);
    return out;
}

static bool starts_with_part(const char *name, const char *typed)
{
    for (;; name++, typed++) {
        name += strspn(name, " ");
        typed += strspn(typed, " ");
        if (!*typed || *typed != *name)
            return !*typed && strchr("(<", *name);
    }
}

/* For what the library gives up on, such as very long names. A mangled name is _Z, perhaps N or L,
 * and each enclosing name with its length before it. */
static bool has_identifier(const char *mangled, const char *typed)
{
    if (strncmp(mangled, "_Z", 2) != 0)
        return false;
    bool nested = mangled[2] == 'N', matches = false;
    const char *at = mangled + 2 + nested;
    do {
        at += *at == 'L';
        char *text;
        size_t length = strtoul(at, &text, 10);
        if (text == at || length > strlen(text))
            break;
        matches = length == strlen(typed) && memcmp(text, typed, length) == 0;
        at = text + length;
    } while (nested);
    return matches;
}

t4_name_match t4_match_name(const char *mangled, const char *typed)
{
    if (strcmp(mangled, typed) == 0)
        return T4_QUALIFIED_NAME;
    char *plain = *typed ? demangled(mangled) : NULL;
    if (!plain)
        return has_identifier(mangled, typed) ? T4_UNQUALIFIED_NAME : T4_OTHER_NAME;
    const char *at = without_void(plain);
    typed = without_void(typed);
    t4_name_match match = starts_with_part(at, typed) ? T4_QUALIFIED_NAME : T4_OTHER_NAME;
    for (int depth = 0; *at && !match; at++) {
        depth += (*at == '<' || *at == '(') - (*at == '>' || *at == ')');
        if (!depth && strncmp(at, "::", 2) == 0 && starts_with_part(at + 2, typed))
            match = T4_UNQUALIFIED_NAME;
    }
    free(plain);
    return match;
}
