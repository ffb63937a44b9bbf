/* A named tensor inside a mapped file. Its bytes are little-endian and may be unaligned. */
#ifndef T4_IO_CHECKPOINT_TENSOR_H
#define T4_IO_CHECKPOINT_TENSOR_H

#include <string.h>

#include "t4twin/checkpoint.h"

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "files are read in host byte order");

typedef struct t4_tensor {
    char *name;
    char type[16]; /* as its container spells it: "I32", "F8_E4M3", "Q4_K" */
    int rank;
    int64_t shape[T4_MAX_RANK]; /* outermost first */
    int64_t count;              /* elements */
    const uint8_t *data;
    int64_t bytes;
    size_t shard;
} t4_tensor;

static inline bool t4_tensor_is(const t4_tensor *tensor, const char *type)
{
    return strcmp(tensor->type, type) == 0;
}

static inline bool t4_tensor_has_shape(const t4_tensor *tensor, int64_t rows, int64_t columns)
{
    return tensor->rank == 2 && tensor->shape[0] == rows && tensor->shape[1] == columns;
}

/* By name, for qsort. */
int t4_tensor_order(const void *a, const void *b);

/* Sets `count` from the shape, and refuses one so large that sizes in bits could overflow. */
t4_status t4_tensor_count(t4_tensor *tensor, t4_error *error);

/* Whether the type is F16, BF16 or F32, and which. */
bool t4_tensor_float_type(const t4_tensor *tensor, t4_dtype *dtype);

/* "name (I32 [32, 256])", for messages. */
typedef struct t4_tensor_text {
    char text[512];
} t4_tensor_text;
t4_tensor_text t4_tensor_show(const t4_tensor *tensor);
#define T4_SHOW(tensor) (t4_tensor_show(tensor).text)

/* Each fails with a message that names the tensor. */
t4_status t4_expect_matrix(const t4_tensor *tensor, const char *type, t4_error *error);
t4_status t4_expect_floats(const t4_tensor *tensor, t4_error *error);
t4_status t4_expect_integers(const t4_tensor *tensor, t4_error *error);

/* Elements of a tensor that passed t4_expect_floats or t4_expect_integers. */
float t4_tensor_float(const t4_tensor *tensor, int64_t index);
int64_t t4_tensor_integer(const t4_tensor *tensor, int64_t index);
void t4_tensor_floats(const t4_tensor *tensor, float *values);

/* One value of an array that may be unaligned. Exact, except from f64. */
float t4_load_float(const void *data, t4_dtype dtype, int64_t index);

#endif
