#include "lib/embedded.h"

#include <stdio.h>
#include <string.h>

const t4_embedded *t4_embedded_module(const char *module, const char *ending)
{
    char path[128];
    snprintf(path, sizeof path, "cuda/%s.%s", module, ending);
    for (const t4_embedded *file = t4_embedded_files; file->path; file++)
        if (strcmp(file->path, path) == 0)
            return file;
    return NULL;
}
