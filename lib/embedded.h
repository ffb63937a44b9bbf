/* Files built into the library: each module's PTX and cubin, and the known answers. */
#ifndef T4_LIB_EMBEDDED_H
#define T4_LIB_EMBEDDED_H

#include <stddef.h>

typedef struct t4_embedded {
    const char *path;  /* "cuda/matmul/u4.ptx", "kat/ops/dequant_u4.kat" */
    const char *bytes; /* followed by a zero byte */
    size_t size;
} t4_embedded;

/* Ends with a NULL path. tools/embed writes it. */
extern const t4_embedded t4_embedded_files[];

/* A module's file with this ending ("ptx", "cubin"), or NULL. */
const t4_embedded *t4_embedded_module(const char *module, const char *ending);

#endif
