/* Fat binaries: the bundles of PTX and machine code that nvcc puts in a program. */
#ifndef T4_EMU_DRIVER_FATBIN_H
#define T4_EMU_DRIVER_FATBIN_H

#include "base/elf.h"
#include "t4twin/error.h"

typedef enum t4_image_kind {
    T4_IMAGE_PTX = 1,
    T4_IMAGE_CUBIN = 2
} t4_image_kind;

/* Its bytes are followed by a NUL, and are the caller's to free. */
typedef struct t4_image {
    char *bytes;
    size_t size;
    bool forbids_fusion; /* it was built with -fmad=false, which its PTX does not say */
} t4_image;

/* The extent of a fat binary in memory, by its header's word. */
t4_span t4_fatbin_at(const void *start);

/* A fat binary of one image, for the caller to free; NULL if memory ran out. */
void *t4_fatbin_wrap(t4_image_kind kind, unsigned target, t4_span image);

/* Unpacks the newest image of a kind that a T4 can run. If there is none, the error lists what
 * there is. */
t4_status t4_fatbin_extract(t4_span fatbin, t4_image_kind kind, t4_image *image, t4_error *error);

/* The registers that each thread of a kernel takes; 0 if the cubin does not say. */
unsigned t4_cubin_registers(t4_span cubin, const char *kernel);

/* Joins the PTX of separately compiled files (nvcc -rdc) into one module. */
t4_status t4_link_ptx(const t4_image *units, size_t count, t4_image *linked, t4_error *error);

#endif
