/* What the Python package saves: version 1. t4twin_layout holds the version, the format's number,
 * N, K and the group size. The other tensors are the arrays of a t4_weights, flat and under their
 * own names, but for the codes: those are `weight`, two to a byte (low first) up to 4 bits. */
#include <inttypes.h>

#include "base/error.h"
#include "base/util.h"
#include "io/checkpoint/layer.h"
#include "io/checkpoint/stream.h"
#include "lib/weights.h"

enum {
    VERSION,
    FORMAT,
    OUTPUTS,
    INPUTS,
    GROUP_SIZE,
    LAYOUT_FIELDS
};

static const struct {
    t4_part part;
    const char *type;
} side_arrays[] = {
    {T4_SCALES, "F32"},    {T4_ZEROS, "U8"}, {T4_GROUP_INDEX, "I32"}, {T4_SCALE_CODES, "U8"},
    {T4_SCALE_MAP, "F32"}, {T4_MINS, "F32"}, {T4_MIN_CODES, "U8"},
};

static int stored_bits(t4_format format)
{
    return t4_format_bits(format) <= 4 ? 4 : 8;
}

static t4_weights_array array_of(t4_weights *weights, bool nested, t4_part part)
{
    t4_weights_array arrays[T4_WEIGHTS_ARRAYS], *array = arrays;
    t4_weights_list_arrays(weights, nested, arrays);
    while (strcmp(array->name, t4_part_suffix(part)) != 0)
        array++;
    return *array;
}

static t4_status read_layout(const t4_reading *reading, t4_weights *shape)
{
    const t4_tensor *layout;
    T4_TRY(t4_reading_need(reading, T4_LAYOUT, &layout));
    bool integers = t4_tensor_is(layout, "I64") && layout->count > 0;
    if (integers && t4_tensor_integer(layout, VERSION) != T4_SAVED_VERSION)
        return T4_BAD_INPUT(reading->error,
                            "%s: the layer is saved in format version %" PRId64
                            ", and this release reads %d",
                            layout->name, t4_tensor_integer(layout, VERSION), T4_SAVED_VERSION);
    if (!integers || layout->count != LAYOUT_FIELDS)
        return T4_BAD_INPUT(reading->error, "%s must be %d values of type I64", T4_SHOW(layout),
                            LAYOUT_FIELDS);
    int64_t format = t4_tensor_integer(layout, FORMAT);
    if (format < 0 || format >= T4_FORMAT_COUNT)
        return T4_BAD_INPUT(reading->error, "%s: this release has no format number %" PRId64,
                            layout->name, format);
    *shape = (t4_weights){.format = (t4_format)format,
                          .n = t4_tensor_integer(layout, OUTPUTS),
                          .k = t4_tensor_integer(layout, INPUTS),
                          .group_size = t4_tensor_integer(layout, GROUP_SIZE)};
    t4_status status = t4_weights_check_shape(shape, reading->error);
    if (status != T4_OK)
        t4_error_prefix(reading->error, "%s", layout->name);
    return status;
}

static t4_status check_part(const t4_reading *reading, t4_part part, const char *type,
                            int64_t count)
{
    const t4_tensor *tensor;
    T4_TRY(t4_reading_need(reading, part, &tensor));
    if (count == 0)
        return T4_BAD_INPUT(reading->error, "this %s layer has no use for %s",
                            t4_format_name(reading->info.format), T4_SHOW(tensor));
    if (tensor->count != count || !t4_tensor_is(tensor, type))
        return T4_BAD_INPUT(reading->error,
                            "%s contradicts the t4twin_layout, which calls for %" PRId64
                            " of type %s",
                            T4_SHOW(tensor), count, type);
    return T4_OK;
}

static t4_status describe(t4_reading *reading)
{
    const t4_tensor *const *parts = reading->layer->parts;
    t4_layer_info *info = &reading->info;
    t4_weights shape;
    T4_TRY(read_layout(reading, &shape));
    info->format = shape.format;
    info->n = shape.n;
    info->k = shape.k;
    info->group_size = shape.group_size;
    info->act_order = parts[T4_GROUP_INDEX];
    info->nested = t4_formats[shape.format].flat && (parts[T4_SCALE_CODES] || parts[T4_SCALE_MAP]);
    T4_TRY(check_part(reading, T4_WEIGHT, "U8",
                      t4_ceil_div(shape.n * shape.k * stored_bits(shape.format), 8)));
    T4_TRY(check_part(reading, T4_SCALE_OFFSET, "F32", 1));
    for (size_t i = 0; i < T4_COUNT(side_arrays); i++) {
        t4_part part = side_arrays[i].part;
        t4_weights_array array = array_of(&shape, info->nested, part);
        if (parts[part] || (array.count && !array.optional))
            T4_TRY(check_part(reading, part, side_arrays[i].type, (int64_t)array.count));
    }
    return T4_OK;
}

static void unpack(const t4_reading *reading, t4_unpacked *out)
{
    const t4_tensor *const *parts = reading->layer->parts;
    t4_weights *w = &out->weights;
    t4_stream_unpack(parts[T4_WEIGHT]->data, stored_bits(w->format), w->n * w->k, 0, out->codes);
    w->scale_offset = t4_tensor_float(parts[T4_SCALE_OFFSET], 0);
    for (size_t i = 0; i < T4_COUNT(side_arrays); i++) {
        t4_part part = side_arrays[i].part;
        if (parts[part])
            memcpy((void *)*array_of(w, reading->info.nested, part).data, parts[part]->data,
                   (size_t)parts[part]->bytes);
    }
}

const t4_reader t4_saved_reader = {
    "t4twin", 1u << T4_METHOD_T4TWIN,
    T4_PART(T4_LAYOUT) | T4_PART(T4_WEIGHT) | T4_PART(T4_SCALE_OFFSET) | T4_PART(T4_SCALES) |
        T4_PART(T4_ZEROS) | T4_PART(T4_GROUP_INDEX) | T4_PART(T4_SCALE_CODES) |
        T4_PART(T4_SCALE_MAP) | T4_PART(T4_MINS) | T4_PART(T4_MIN_CODES),
    describe, unpack};
