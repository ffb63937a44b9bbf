/* Format names, and the checks that every t4_weights passes before it is used. */
#include "t4twin/weights.h"

#include <inttypes.h>
#include <math.h>

#include "base/environment.h"
#include "base/error.h"
#include "base/parallel.h"
#include "base/text.h"
#include "base/util.h"
#include "lib/weights.h"
#include "ref/isa/float.h"
#include "ref/weights.h"

static bool is_format(t4_format format)
{
    return (unsigned)format < T4_FORMAT_COUNT;
}

const char *t4_format_name(t4_format format)
{
    return is_format(format) ? t4_format_names[format] : "unknown";
}

t4_status t4_format_parse(const char *name, t4_format *format, t4_error *error)
{
    int index;
    T4_TRY(t4_parse_choice("format", name, t4_format_names, T4_FORMAT_COUNT, &index, error));
    *format = (t4_format)index;
    return T4_OK;
}

int t4_format_bits(t4_format format)
{
    return is_format(format) ? t4_formats[format].bits : 0;
}

bool t4_format_is_flat(t4_format format)
{
    return is_format(format) && t4_formats[format].flat;
}

int t4_format_min_group_size(t4_format format)
{
    return is_format(format) ? (int)t4_max(t4_formats[format].min_group, 1) : 0;
}

void t4_weights_list_arrays(t4_weights *weights, bool nested,
                            t4_weights_array arrays[T4_WEIGHTS_ARRAYS])
{
    const t4_meaning *format = &t4_formats[weights->format];
    nested &= format->flat;
    size_t count = (size_t)(weights->n * weights->k);
    size_t groups = format->flat ? t4_ceil_div(weights->n * weights->k, weights->group_size)
                                 : weights->n * t4_ceil_div(weights->k, weights->group_size);
    size_t scale_codes = format->sub_group ? count / (size_t)format->sub_group : 0;
    size_t scales = nested ? (groups + T4_NESTED_BLOCK - 1) / T4_NESTED_BLOCK
                    : format->scaling == T4_SCALING_FLOAT ? groups
                    : format->scaling == T4_SCALING_E4M3  ? 2 * (size_t)weights->n
                                                          : 0;
#define ARRAY(field, length, is_optional)                                                          \
    ((t4_weights_array){#field, (const void **)&weights->field, length, sizeof *weights->field,    \
                        is_optional})
    const t4_weights_array listed[T4_WEIGHTS_ARRAYS] = {
        ARRAY(codes, count, false),
        ARRAY(scales, scales, false),
        ARRAY(zeros, format->codes == T4_CODES_ZEROED ? groups : 0, false),
        ARRAY(group_index, format->max_group ? 0 : weights->k, true),
        ARRAY(scale_codes, nested ? groups : scale_codes, false),
        ARRAY(scale_map, nested ? 256 : 0, false),
        ARRAY(mins, format->mins ? groups : 0, false),
        ARRAY(min_codes, format->mins ? scale_codes : 0, false),
        ARRAY(bias, weights->n, true),
    };
#undef ARRAY
    memcpy(arrays, listed, sizeof listed);
}

t4_status t4_weights_count(const t4_weights *weights, bool nested, const char *array, size_t *count,
                           t4_error *error)
{
    T4_TRY(t4_weights_check_shape(weights, error));
    t4_weights_array arrays[T4_WEIGHTS_ARRAYS];
    t4_weights copy = *weights;
    t4_weights_list_arrays(&copy, nested, arrays);
    for (int i = 0; i < T4_WEIGHTS_ARRAYS; i++) {
        *count = arrays[i].count;
        if (strcmp(arrays[i].name, array) == 0)
            return T4_OK;
    }
    return T4_BAD_INPUT(error, "weights have no array `%s`", array);
}

t4_status t4_check_group_size(t4_format format, int64_t size, t4_error *error)
{
    int low = t4_formats[format].min_group, high = t4_formats[format].max_group;
    if (high && low == high && size != low)
        return T4_BAD_INPUT(
            error, "the group size of %s must be %d, not %" PRId64 ", and K a multiple of %d",
            t4_format_name(format), low, size, low);
    if (high && (size < low || size > high || size & (size - 1)))
        return T4_BAD_INPUT(
            error, "the group size of %s must be a power of two from %d to %d, not %" PRId64,
            t4_format_name(format), low, high, size);
    if (size < 1)
        return T4_BAD_INPUT(error, "the group size is %" PRId64 "; it must be at least 1", size);
    return T4_OK;
}

t4_status t4_weights_check_shape(const t4_weights *weights, t4_error *error)
{
    if (!is_format(weights->format))
        return T4_BAD_INPUT(error, "%d is not a weight format", (int)weights->format);
    if (weights->n < 1 || weights->k < 1 || t4_max(weights->n, weights->k) > T4_MAX_DIMENSION)
        return T4_BAD_INPUT(
            error, "the layer is %" PRId64 " x %" PRId64 "; N and K must be from 1 to %" PRId64,
            weights->n, weights->k, T4_MAX_DIMENSION);
    T4_TRY(t4_check_group_size(weights->format, weights->group_size, error));
    if (t4_is_block_format(weights->format) && weights->k % weights->group_size)
        return T4_BAD_INPUT(error, "%s needs K to be a multiple of %" PRId64 ", not %" PRId64,
                            t4_format_name(weights->format), weights->group_size, weights->k);
    return T4_OK;
}

static t4_status check_below(const char *name, const uint8_t *values, size_t count, int bits,
                             t4_error *error)
{
    uint8_t seen = 0;
    T4_PARALLEL_FOR(count > 1 << 22, simd reduction(| : seen))
    for (size_t i = 0; i < count; i++)
        seen |= values[i];
    for (size_t i = 0; seen >> bits && i < count; i++)
        if (values[i] >> bits)
            return T4_BAD_INPUT(error, "%s[%zu] is %d, which does not fit %d bits", name, i,
                                values[i], bits);
    return T4_OK;
}

static t4_status check_f16(const char *name, const float *values, size_t count, t4_error *error)
{
    for (size_t i = 0; i < count; i++)
        if (t4_f16_to_f32(t4_f32_to_f16(values[i])) != values[i])
            return T4_BAD_INPUT(error, "%s[%zu] is %g, which is no f16 number", name, i, values[i]);
    return T4_OK;
}

static t4_status check_arrays_present(const t4_weights *weights, t4_error *error)
{
    t4_weights copy = *weights;
    t4_weights_array arrays[T4_WEIGHTS_ARRAYS];
    t4_weights_list_arrays(&copy, weights->scale_codes != NULL, arrays);
    for (int i = 0; i < T4_WEIGHTS_ARRAYS; i++) {
        bool given = *arrays[i].data != NULL;
        if (given ? arrays[i].count == 0 : arrays[i].count > 0 && !arrays[i].optional)
            return T4_BAD_INPUT(error, "%s weights %s `%s`", t4_format_name(weights->format),
                                given ? "have no use for" : "need", arrays[i].name);
    }
    return T4_OK;
}

static t4_status check_codes(const t4_weights *weights, t4_error *error)
{
    const t4_meaning *format = &t4_formats[weights->format];
    int bits = format->bits;
    size_t count = (size_t)(weights->n * weights->k);
    int64_t groups = t4_ceil_div(weights->k, weights->group_size);
    T4_TRY(check_below("codes", weights->codes, count, bits, error));
    if (weights->zeros)
        T4_TRY(check_below("zeros", weights->zeros, weights->n * groups, bits, error));
    size_t sub_groups = format->sub_group ? count / (size_t)format->sub_group : 0;
    T4_TRY(check_below("scale_codes", weights->scale_codes, sub_groups, format->sub_bits, error));
    if (weights->min_codes)
        T4_TRY(check_below("min_codes", weights->min_codes, sub_groups, format->sub_bits, error));
    for (int64_t k = 0; weights->group_index && k < weights->k; k++)
        if (weights->group_index[k] < 0 || weights->group_index[k] >= groups)
            return T4_BAD_INPUT(error,
                                "group_index[%" PRId64 "] is %d, but there are %" PRId64 " groups",
                                k, weights->group_index[k], groups);
    return T4_OK;
}

static t4_status check_scales(const t4_weights *weights, t4_error *error)
{
    t4_scaling scaling = t4_formats[weights->format].scaling;
    int limit = 128 - t4_formats[weights->format].range;
    if (!weights->scales)
        return T4_OK;
    for (int64_t n = 0; n < weights->n; n++) {
        float largest = t4_ref_largest_scale(weights, n);
        /* The multiplier comes first, and must not overflow by itself. */
        for (int i = 0; scaling == T4_SCALING_E4M3 && i < 2; i++)
            if (fabsf(weights->scales[2 * n + i]) > largest)
                largest = fabsf(weights->scales[2 * n + i]);
        if (!(largest < ldexpf(1, limit)))
            return T4_BAD_INPUT(error,
                                "row %" PRId64 " has a scale of size %g; %s scales must be finite "
                                "and below 2^%d",
                                n, largest, t4_format_name(weights->format), limit);
    }
    size_t blocks = (size_t)(weights->n * weights->k / weights->group_size);
    if (t4_formats[weights->format].f16_scales)
        T4_TRY(check_f16("scales", weights->scales, blocks, error));
    return weights->mins ? check_f16("mins", weights->mins, blocks, error) : T4_OK;
}

t4_status t4_weights_check(const t4_weights *weights, t4_error *error)
{
    T4_DEFAULT_ENVIRONMENT();
    T4_TRY(t4_weights_check_shape(weights, error));
    T4_TRY(check_arrays_present(weights, error));
    T4_TRY(check_codes(weights, error));
    return check_scales(weights, error);
}

t4_weights t4_weights_rows(const t4_weights *weights, int64_t first, int64_t count)
{
    t4_weights part = *weights;
    t4_weights_array arrays[T4_WEIGHTS_ARRAYS];
    t4_weights_list_arrays(&part, false, arrays);
    for (const t4_weights_array *array = arrays; array < arrays + T4_WEIGHTS_ARRAYS; array++)
        if (*array->data)
            *array->data = (const uint8_t *)*array->data +
                           array->count / (size_t)part.n * (size_t)first * array->element_size;
    part.n = count;
    return part;
}
