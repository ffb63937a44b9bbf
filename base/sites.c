#include "base/sites.h"

#include <ctype.h>
#include <string.h>

#include "base/error.h"

typedef struct site {
    t4_site_kind kind; /* T4_SITE_KINDS if none is given */
    const char *place;
    size_t length;
} site;

static bool next_site(const char **list, site *found)
{
    static const char *const kinds[] = {"race:", "unwritten:", "mask:", "bounds:"};
    const char *at = *list ? *list + strspn(*list, ",") : "";
    if (!*at)
        return false;
    t4_site_kind kind = T4_SITE_RACE;
    while (kind < T4_SITE_KINDS && strncmp(at, kinds[kind], strlen(kinds[kind])) != 0)
        kind++;
    at += kind < T4_SITE_KINDS ? strlen(kinds[kind]) : 0;
    at += strncmp(at, "./", 2) == 0 ? 2 : 0;
    *found = (site){kind, at, strcspn(at, ",")};
    *list = at + found->length;
    return true;
}

t4_status t4_sites_check(const char *list, t4_error *error)
{
    for (site s; next_site(&list, &s);) {
        const char *colon = memchr(s.place, ':', s.length), *line = colon ? colon + 1 : "";
        size_t digits = strspn(line, strncmp(line, "0x", 2) ? "0123456789" : "0123456789abcdefx");
        if (colon == s.place || !digits || line + digits != s.place + s.length)
            return T4_BAD_INPUT(error,
                                "'%.*s' is not a site; write FILE:LINE as a report has it, after "
                                "race:, unwritten:, mask: or bounds: to allow only that",
                                (int)s.length, s.place);
    }
    return T4_OK;
}

static bool is_named(site s, const char *report)
{
    const char *end = report + strlen(report);
    for (const char *at = report; (at = memmem(at, end - at, s.place, s.length)); at++)
        if (at > report && strchr(" (/", at[-1]) && !isalnum((unsigned char)at[s.length]))
            return true;
    return false;
}

bool t4_sites_allow(const char *list, t4_site_kind kind, const char *report)
{
    for (site s; next_site(&list, &s);)
        if ((s.kind == T4_SITE_KINDS ? kind != T4_SITE_BOUNDS : s.kind == kind) &&
            is_named(s, report))
            return true;
    return false;
}
