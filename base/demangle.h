/* C++ names as their authors wrote them. */
#ifndef T4_BASE_DEMANGLE_H
#define T4_BASE_DEMANGLE_H

#include <stddef.h>

enum {
    T4_SHOWN_NAME_BYTES = 240
};

/* "scale<64>(float*)", cut short with "..." if need be. What is not mangled stays as it is, as all
 * does on a machine without a C++ library. Returns out. */
char *t4_demangle(char *out, size_t size, const char *name);

/* For a message. It lasts to the end of the block. */
#define T4_SHOWN(name) t4_demangle((char[T4_SHOWN_NAME_BYTES]){0}, T4_SHOWN_NAME_BYTES, name)

typedef enum t4_name_match {
    T4_OTHER_NAME,
    T4_UNQUALIFIED_NAME, /* namespaces are left out */
    T4_QUALIFIED_NAME
} t4_name_match;

/* How what a user typed names a kernel. Its parameters may be left out, and then its template
 * arguments. Spaces do not count. */
t4_name_match t4_match_name(const char *mangled, const char *typed);

#endif
