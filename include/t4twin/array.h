/* Matrices in host memory, and in NumPy or raw files. */
#ifndef T4TWIN_ARRAY_H
#define T4TWIN_ARRAY_H

#include "t4twin/types.h"

/* Row-major, in host byte order. A vector is one row, with rank 1. */
typedef struct t4_array {
    t4_dtype dtype;
    int rank;
    int64_t rows;
    int64_t columns;
    void *data;
} t4_array;

/* Reads a .npy file (versions 1 to 3) of one or two dimensions, in either byte order and in C or
 * Fortran order. bf16 is `u2`, or `V2` as ml_dtypes writes it. Release with t4_array_free. */
T4_API t4_status t4_array_read(const char *path, t4_array *array, t4_error *error);

/* Writes NumPy's format if the name ends in ".npy", with bf16 as `<u2`, and otherwise raw
 * little-endian values. The file appears whole or not at all. */
T4_API t4_status t4_array_write(const char *path, const t4_array *array, t4_error *error);

/* Calls free() on the data, and zeroes the array. */
T4_API void t4_array_free(t4_array *array);

#endif
