#include "io/checkpoint/tensor.h"

#include <inttypes.h>
#include <stdio.h>

#include "base/error.h"
#include "base/util.h"
#include "ref/isa/float.h"

#define MAX_ELEMENTS (INT64_C(1) << 48)

t4_status t4_tensor_count(t4_tensor *tensor, t4_error *error)
{
    int64_t product = 1;
    bool empty = false;
    for (int i = 0; i < tensor->rank; i++) {
        if (tensor->shape[i] < 0 || tensor->shape[i] > MAX_ELEMENTS / product)
            return T4_BAD_INPUT(error, "%s has an impossible shape", T4_SHOW(tensor));
        empty |= tensor->shape[i] == 0;
        product *= t4_max(tensor->shape[i], 1);
    }
    tensor->count = empty ? 0 : product;
    return T4_OK;
}

bool t4_tensor_float_type(const t4_tensor *tensor, t4_dtype *dtype)
{
    *dtype = t4_tensor_is(tensor, "F16") ? T4_F16 : t4_tensor_is(tensor, "BF16") ? T4_BF16 : T4_F32;
    return *dtype != T4_F32 || t4_tensor_is(tensor, "F32");
}

t4_tensor_text t4_tensor_show(const t4_tensor *tensor)
{
    t4_tensor_text shown;
    size_t size = sizeof shown.text;
    size_t used = (size_t)snprintf(shown.text, size, "%.256s (%s [", tensor->name, tensor->type);
    for (int i = 0; i < tensor->rank; i++)
        used += (size_t)snprintf(shown.text + used, size - used, "%s%" PRId64, i ? ", " : "",
                                 tensor->shape[i]);
    snprintf(shown.text + used, size - used, "])");
    return shown;
}

t4_status t4_expect_matrix(const t4_tensor *tensor, const char *type, t4_error *error)
{
    if (type && !t4_tensor_is(tensor, type))
        return T4_BAD_INPUT(error, "%s must be of type %s", T4_SHOW(tensor), type);
    if (tensor->rank != 2 || tensor->count == 0)
        return T4_BAD_INPUT(error, "%s must be a matrix, and not empty", T4_SHOW(tensor));
    return T4_OK;
}

t4_status t4_expect_floats(const t4_tensor *tensor, t4_error *error)
{
    t4_dtype dtype;
    if (!t4_tensor_float_type(tensor, &dtype))
        return T4_BAD_INPUT(error, "%s must be of type F16, BF16 or F32", T4_SHOW(tensor));
    return T4_OK;
}

t4_status t4_expect_integers(const t4_tensor *tensor, t4_error *error)
{
    if (!t4_tensor_is(tensor, "I32") && !t4_tensor_is(tensor, "I64"))
        return T4_BAD_INPUT(error, "%s must be of type I32 or I64", T4_SHOW(tensor));
    return T4_OK;
}

float t4_load_float(const void *data, t4_dtype dtype, int64_t index)
{
    const uint8_t *bytes = data;
    if (dtype == T4_F64) {
        double value;
        memcpy(&value, bytes + 8 * index, sizeof value);
        return (float)value;
    }
    if (dtype == T4_F32) {
        float value;
        memcpy(&value, bytes + 4 * index, sizeof value);
        return value;
    }
    uint16_t bits;
    memcpy(&bits, bytes + 2 * index, sizeof bits);
    return dtype == T4_F16 ? t4_f16_to_f32(bits) : t4_bf16_to_f32(bits);
}

float t4_tensor_float(const t4_tensor *tensor, int64_t index)
{
    t4_dtype dtype;
    t4_tensor_float_type(tensor, &dtype);
    return t4_load_float(tensor->data, dtype, index);
}

void t4_tensor_floats(const t4_tensor *tensor, float *values)
{
    t4_dtype dtype;
    t4_tensor_float_type(tensor, &dtype);
    for (int64_t i = 0; i < tensor->count; i++)
        values[i] = t4_load_float(tensor->data, dtype, i);
}

int64_t t4_tensor_integer(const t4_tensor *tensor, int64_t index)
{
    if (t4_tensor_is(tensor, "I32")) {
        int32_t value;
        memcpy(&value, tensor->data + 4 * index, sizeof value);
        return value;
    }
    int64_t value;
    memcpy(&value, tensor->data + 8 * index, sizeof value);
    return value;
}

int t4_tensor_order(const void *a, const void *b)
{
    return strcmp(((const t4_tensor *)a)->name, ((const t4_tensor *)b)->name);
}
