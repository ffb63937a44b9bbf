/* Element types and tensor-core architectures. */
#ifndef T4TWIN_TYPES_H
#define T4TWIN_TYPES_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "t4twin/error.h"

typedef enum t4_dtype {
    T4_F16,
    T4_BF16,
    T4_F32,
    T4_F64,
} t4_dtype;

/* Whose tensor-core arithmetic to follow. Zero is a T4's. */
typedef enum t4_arch {
    T4_ARCH_TURING,
    T4_ARCH_VOLTA,
    T4_ARCH_AMPERE,
    T4_ARCH_ADA,
    T4_ARCH_HOPPER,
} t4_arch;

/* Bytes in one element; 0 for a value that is no t4_dtype. */
T4_API size_t t4_dtype_size(t4_dtype dtype);

/* Names are the command line's: "f16", "turing". */
T4_API const char *t4_dtype_name(t4_dtype dtype);
T4_API t4_status t4_dtype_parse(const char *name, t4_dtype *dtype, t4_error *error);
T4_API const char *t4_arch_name(t4_arch arch);
T4_API t4_status t4_arch_parse(const char *name, t4_arch *arch, t4_error *error);

#endif
