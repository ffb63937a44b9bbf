/* MXFP4 and NVFP4 in safetensors. Codes are E2M1, two a byte, with the even input's low.
 *
 *                        codes                          scale codes           NVFP4's scale
 *   compressed-tensors   weight_packed [N, K / 2]       weight_scale [N, G]   / weight_global_scale
 *   ModelOpt             weight [N, K / 2]              weight_scale [N, G]   * weight_scale_2
 *   gpt-oss              NAME_blocks [E, N, G, 16]      NAME_scales [E, N, G]
 *
 * A scale code is E4M3 for 16 inputs in NVFP4, and E8M0 for 32 in MXFP4. */
#include <inttypes.h>

#include "base/error.h"
#include "base/parallel.h"
#include "io/checkpoint/layer.h"
#include "io/checkpoint/stream.h"

enum {
    NVFP4_GROUP = 16,
    MXFP4_GROUP = 32
};

void t4_unsign_zeros(uint8_t *codes, int64_t count)
{
    for (int64_t i = 0; i < count; i++)
        codes[i] = codes[i] == 8 ? 0 : codes[i];
}

t4_status t4_check_tensor_scale(const t4_reading *reading, const t4_tensor *scale)
{
    T4_TRY(t4_expect_floats(scale, reading->error));
    int64_t experts = reading->info.experts;
    if (scale->count != 1 && (!experts || scale->count != experts || scale->shape[0] != experts))
        return T4_BAD_INPUT(reading->error, "%s must be one value for %s%s", T4_SHOW(scale),
                            experts ? "each expert of " : "", T4_SHOW(reading->codes));
    return T4_OK;
}

void t4_unpack_tensor_scales(const t4_tensor *multiplier, const t4_tensor *divisor,
                             t4_unpacked *out)
{
    const t4_tensor *both[] = {multiplier, divisor};
    int64_t rows = out->weights.n;
    for (int64_t n = 0; n < rows; n++)
        for (int i = 0; i < 2; i++)
            out->scales[2 * n + i] =
                both[i] ? t4_tensor_float(both[i], n / (rows / both[i]->count)) : 1;
}

static bool is_e8m0(const t4_tensor *scales)
{
    return t4_tensor_is(scales, "U8") || t4_tensor_is(scales, "F8_E8M0");
}

t4_status t4_check_scale_codes(const t4_reading *reading)
{
    const t4_tensor *scales = reading->layer->parts[T4_SCALE];
    if (!scales || (!is_e8m0(scales) && !t4_tensor_is(scales, "F8_E4M3")))
        return T4_OK;
    uint8_t nan = is_e8m0(scales) ? 0xff : 0x7f;
    for (int64_t i = 0; i < scales->count; i++)
        if ((scales->data[i] & nan) == nan)
            return T4_BAD_INPUT(reading->error, "element %" PRId64 " of %s is not finite", i,
                                T4_SHOW(scales));
    return T4_OK;
}

static t4_status check_tensor_scales(const t4_reading *reading, t4_part part)
{
    const t4_tensor *scale = reading->layer->parts[part];
    if (reading->info.format == T4_FORMAT_NVFP4) {
        T4_TRY(t4_reading_need(reading, part, &scale));
        return t4_check_tensor_scale(reading, scale);
    }
    if (scale)
        return T4_BAD_INPUT(reading->error, "%s goes with NVFP4, but the scales of %s are MXFP4's",
                            T4_SHOW(scale), T4_SHOW(reading->codes));
    return T4_OK;
}

static t4_status describe_matrix(t4_reading *reading, t4_part tensor_scale)
{
    const t4_tensor *codes = reading->codes, *scales;
    t4_layer_info *info = &reading->info;
    T4_TRY(t4_expect_matrix(codes, "U8", reading->error));
    T4_TRY(t4_reading_need(reading, T4_SCALE, &scales));
    T4_TRY(t4_reading_set_size(reading, codes->shape[0], 2 * codes->shape[1]));
    if (!is_e8m0(scales) && !t4_tensor_is(scales, "F8_E4M3"))
        return T4_BAD_INPUT(reading->error,
                            "%s is not supported: the scales of 4-bit codes in bytes must be "
                            "F8_E4M3 for NVFP4, or U8 for MXFP4",
                            T4_SHOW(scales));
    const t4_scheme *scheme = reading->scheme;
    int64_t group = is_e8m0(scales) ? MXFP4_GROUP : NVFP4_GROUP;
    info->format = is_e8m0(scales) ? T4_FORMAT_MXFP4 : T4_FORMAT_NVFP4;
    if (scheme->floating == T4_NO || (scheme->bits && scheme->bits != 4) ||
        (scheme->group_size && scheme->group_size != group) || scheme->symmetric == T4_NO ||
        scheme->act_order == T4_YES)
        return T4_BAD_INPUT(reading->error,
                            "%s contradicts the config: with %s it is %s, which is symmetric 4-bit "
                            "floats in groups of %" PRId64 " neighbours",
                            T4_SHOW(codes), T4_SHOW(scales), t4_format_name(info->format), group);
    info->group_size = group;
    if (info->k % group || !t4_tensor_has_shape(scales, info->n, info->k / group))
        return T4_BAD_INPUT(reading->error,
                            "%s does not fit %s: %s has a scale for each %" PRId64
                            " inputs of a row, neither padded nor swizzled",
                            T4_SHOW(scales), T4_SHOW(codes), t4_format_name(info->format), group);
    return check_tensor_scales(reading, tensor_scale);
}

static t4_status describe_compressed(t4_reading *reading)
{
    return describe_matrix(reading, T4_GLOBAL_SCALE);
}

static t4_status describe_modelopt(t4_reading *reading)
{
    return describe_matrix(reading, T4_SCALE_2);
}

static t4_status describe_stack(t4_reading *reading)
{
    const t4_tensor *codes = reading->layer->parts[T4_BLOCKS];
    const t4_tensor *scales = reading->layer->parts[T4_SCALES];
    if (!codes || !scales)
        return T4_BAD_INPUT(reading->error, "the tensor %s_%s is missing; it goes with %s",
                            reading->layer->name, codes ? "scales" : "blocks",
                            T4_SHOW(reading->codes));
    if (codes->rank != 4 || codes->shape[3] != MXFP4_GROUP / 2 || codes->count == 0)
        return T4_BAD_INPUT(reading->error, "%s must be [experts, outputs, groups, %d]",
                            T4_SHOW(codes), MXFP4_GROUP / 2);
    if (!is_e8m0(scales) || scales->rank != 3 ||
        memcmp(scales->shape, codes->shape, 3 * sizeof *codes->shape) != 0)
        return T4_BAD_INPUT(reading->error, "%s does not fit %s: it must be a U8 for each block",
                            T4_SHOW(scales), T4_SHOW(codes));
    reading->info.format = T4_FORMAT_MXFP4;
    reading->info.group_size = MXFP4_GROUP;
    reading->info.experts = codes->shape[0];
    return t4_reading_set_size(reading, codes->shape[0] * codes->shape[1],
                               codes->shape[2] * MXFP4_GROUP);
}

static void unpack(const t4_reading *reading, t4_unpacked *out)
{
    const t4_tensor *const *parts = reading->layer->parts;
    const t4_tensor *scales = parts[parts[T4_BLOCKS] ? T4_SCALES : T4_SCALE];
    int64_t k = out->weights.k;
    T4_PARALLEL_FOR(out->weights.n * k >= T4_PARALLEL_MIN)
    for (int64_t n = 0; n < out->weights.n; n++) {
        t4_stream_unpack(reading->codes->data + n * k / 2, 4, k, 0, out->codes + n * k);
        if (parts[T4_SCALE_2]) /* ModelOpt's NVFP4 alone has no -0 */
            t4_unsign_zeros(out->codes + n * k, k);
    }
    memcpy(out->scale_codes, scales->data, (size_t)scales->bytes);
    if (out->weights.format == T4_FORMAT_NVFP4)
        t4_unpack_tensor_scales(parts[T4_SCALE_2], parts[T4_GLOBAL_SCALE], out);
}

const t4_reader t4_packed_e2m1_reader = {
    "pack-quantized", 1u << T4_METHOD_COMPRESSED,
    T4_PART(T4_PACKED) | T4_PART(T4_SCALE) | T4_PART(T4_GLOBAL_SCALE), describe_compressed, unpack};
const t4_reader t4_modelopt_reader = {"modelopt", 1u << T4_METHOD_MODELOPT,
                                      T4_PART(T4_WEIGHT) | T4_PART(T4_SCALE) | T4_PART(T4_SCALE_2),
                                      describe_modelopt, unpack};
const t4_reader t4_gpt_oss_reader = {"mxfp4", 1u << T4_METHOD_MXFP4,
                                     T4_PART(T4_BLOCKS) | T4_PART(T4_SCALES), describe_stack,
                                     unpack};
