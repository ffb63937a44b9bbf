/* Places in a user's code where a fault is allowed: "[KIND:]FILE:LINE", joined by commas. */
#ifndef T4_BASE_SITES_H
#define T4_BASE_SITES_H

#include <stdbool.h>

#include "t4twin/error.h"

typedef enum t4_site_kind {
    T4_SITE_RACE,
    T4_SITE_UNWRITTEN,
    T4_SITE_MASK,
    T4_SITE_BOUNDS, /* a site with no KIND allows all but this */
    T4_SITE_KINDS
} t4_site_kind;

/* Both take a NULL list. */
t4_status t4_sites_check(const char *list, t4_error *error);

/* Whether a report names one of the sites. A site may leave out its file's folders. */
bool t4_sites_allow(const char *list, t4_site_kind kind, const char *report);

#endif
