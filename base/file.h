/* Files that are read by mapping, and written whole or not at all. */
#ifndef T4_BASE_FILE_H
#define T4_BASE_FILE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "t4twin/error.h"

/* A file's bytes, read-only. Pages are read when they are first touched. */
typedef struct t4_file {
    const uint8_t *bytes;
    size_t size;
    bool mapped; /* a pipe cannot be mapped, and is read into memory instead */
} t4_file;

t4_status t4_file_open(const char *path, t4_file *file, t4_error *error);
void t4_file_close(t4_file *file);

/* A file being written under a temporary name. A device or pipe is written directly. */
typedef struct t4_output {
    int descriptor;
    char *path;
    char *temporary;
} t4_output;

t4_status t4_output_open(const char *path, t4_output *output, t4_error *error);
t4_status t4_output_write(t4_output *output, const void *bytes, size_t size, t4_error *error);

/* Gives the file its name if `status`, the outcome so far, is T4_OK, and else removes it.
 * Call it once after a successful open. Returns the final outcome. */
t4_status t4_output_finish(t4_output *output, t4_status status, t4_error *error);

t4_status t4_write_file(const char *path, const void *bytes, size_t size, t4_error *error);

#endif
