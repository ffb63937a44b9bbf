/* compressed-tensors, and the FP8 files that share its names.
 *
 * Packed: each row of weight_packed is a stream over k, and each column of weight_zero_point a
 * stream over n; both add 2^(b - 1) to signed values. Unpacked: weight is [N, K] of FP8 or I8. */
#include <inttypes.h>

#include "base/error.h"
#include "base/parallel.h"
#include "base/util.h"
#include "io/checkpoint/layer.h"
#include "io/checkpoint/stream.h"

/* Before release 0.18 no code crossed a word, which left two bits of a 3-bit word spare. */
static int64_t packed_words(int64_t count, int bits, bool spare_bits)
{
    return spare_bits ? t4_ceil_div(count, 32 / bits) : t4_stream_words(count, bits);
}

/* Code `index` of a stream whose words lie `stride` words apart. */
static uint8_t packed_field(const uint8_t *words, int64_t stride, int bits, bool spare_bits,
                            int64_t index)
{
    int64_t bit = spare_bits ? index / (32 / bits) * 32 + index % (32 / bits) * bits : index * bits;
    uint64_t window = 0;
    memcpy(&window, words + 4 * (bit / 32) * stride, 4);
    if (bit % 32 + bits > 32)
        memcpy((uint8_t *)&window + 4, words + 4 * (bit / 32 + 1) * stride, 4);
    return (uint8_t)(window >> bit % 32 & ((1u << bits) - 1));
}

static t4_status read_size(t4_reading *reading)
{
    const t4_tensor *shape;
    T4_TRY(t4_reading_need(reading, T4_SHAPE, &shape));
    T4_TRY(t4_expect_integers(shape, reading->error));
    if (shape->count != 2)
        return T4_BAD_INPUT(reading->error, "%s must hold two sizes, N and K", T4_SHOW(shape));
    return t4_reading_set_size(reading, t4_tensor_integer(shape, 0), t4_tensor_integer(shape, 1));
}

static bool codes_fit(const t4_reading *reading, int bits, bool spare_bits)
{
    return t4_tensor_has_shape(reading->codes, reading->info.n,
                               packed_words(reading->info.k, bits, spare_bits));
}

static t4_status settle_packing(t4_reading *reading, int *bits)
{
    int stated = (int)reading->scheme->bits, matches = 0;
    for (int width = stated ? stated : 1; width <= (stated ? stated : 8); width++) {
        if (codes_fit(reading, width, false) || codes_fit(reading, width, true)) {
            matches++;
            *bits = width;
        }
    }
    if (matches != 1)
        return T4_BAD_INPUT(reading->error,
                            "%s %s its weight_shape, [%" PRId64 ", %" PRId64 "], %s",
                            T4_SHOW(reading->codes), matches ? "fits" : "does not fit",
                            reading->info.n, reading->info.k,
                            matches  ? "at several widths; a config.json must give num_bits"
                            : stated ? "at the config's num_bits; is it transposed?"
                                     : "at any width; is it transposed?");
    T4_TRY(t4_reading_check_bits(reading, *bits));
    reading->spare_bits = !codes_fit(reading, *bits, false);
    if (*bits != 3 || reading->spare_bits || !codes_fit(reading, 3, true))
        return T4_OK;
    if (reading->settings->dense_packing == T4_UNSTATED)
        return T4_BAD_INPUT(reading->error,
                            "%s fits both of the 3-bit packings that compressed-tensors has used; "
                            "the config must give its \"version\"",
                            T4_SHOW(reading->codes));
    reading->spare_bits = reading->settings->dense_packing == T4_NO;
    return T4_OK;
}

/* Old releases stored signed zeros unpacked, in the scales' shape, even where all were 0. */
static t4_status check_plain_zeros(const t4_reading *reading, const t4_tensor *zeros,
                                   const t4_tensor *scales, int limit)
{
    if (zeros->count != scales->count ||
        (zeros->rank == 2 && scales->rank == 2 && zeros->shape[0] != scales->shape[0]))
        return T4_BAD_INPUT(reading->error, "%s does not fit %s", T4_SHOW(zeros), T4_SHOW(scales));
    for (int64_t i = 0; i < zeros->bytes; i++) {
        int zero = (int)(zeros->data[i] ^ 0x80u) - 0x80;
        if (zero && !limit)
            return T4_BAD_INPUT(reading->error, "%s is not all 0, but the layer is symmetric",
                                zeros->name);
        if (zero && (zero < -limit || zero >= limit))
            return T4_BAD_INPUT(reading->error, "%s holds %d, outside its codes' range",
                                zeros->name, zero);
    }
    return T4_OK;
}

/* Sets the integer format, by whether there are zeros. */
static t4_status settle_zeros(t4_reading *reading, const t4_tensor *scales, int bits)
{
    const t4_tensor *zeros = reading->layer->parts[T4_ZERO_POINT];
    t4_claim claim = reading->scheme->symmetric;
    bool symmetric = claim == T4_YES || (claim == T4_UNSTATED && !zeros);
    reading->info.format = t4_integer_format(bits, symmetric);
    if (symmetric && !zeros)
        return T4_OK;
    T4_TRY(t4_reading_need(reading, T4_ZERO_POINT, &zeros));
    if (t4_tensor_is(zeros, "I8"))
        return check_plain_zeros(reading, zeros, scales, symmetric ? 0 : 1 << bits >> 1);
    T4_TRY(t4_expect_matrix(zeros, "I32", reading->error));
    int64_t n = reading->info.n, groups = t4_ceil_div(reading->info.k, reading->info.group_size);
    if (!t4_tensor_has_shape(zeros, packed_words(n, bits, reading->spare_bits), groups))
        return T4_BAD_INPUT(reading->error, "%s does not fit %s at %d bits", T4_SHOW(zeros),
                            T4_SHOW(scales), bits);
    for (int64_t i = 0; symmetric && i < n * groups; i++)
        if (packed_field(zeros->data + 4 * (i % groups), groups, bits, reading->spare_bits,
                         i / groups) != 1 << bits >> 1)
            return T4_BAD_INPUT(reading->error,
                                "%s contradicts the config: it is not all 0, but symmetric is true",
                                zeros->name);
    return T4_OK;
}

static t4_status describe_packed(t4_reading *reading)
{
    const t4_tensor *codes, *scales;
    int bits = 0;
    T4_TRY(t4_reading_need(reading, T4_PACKED, &codes));
    if (reading->scheme->floating == T4_YES)
        return T4_BAD_INPUT(
            reading->error,
            "%s contradicts the config's type: packed floats (nvfp4 and mxfp4) are U8",
            T4_SHOW(codes));
    T4_TRY(t4_expect_matrix(codes, "I32", reading->error));
    T4_TRY(read_size(reading));
    T4_TRY(settle_packing(reading, &bits));
    T4_TRY(t4_reading_need(reading, T4_SCALE, &scales));
    T4_TRY(t4_reading_scale_grid(reading, scales));
    return settle_zeros(reading, scales, bits);
}

static void unpack_zeros(const t4_reading *reading, t4_unpacked *out)
{
    const t4_tensor *zeros = reading->layer->parts[T4_ZERO_POINT];
    int bits = t4_format_bits(out->weights.format);
    bool plain = t4_tensor_is(zeros, "I8");
    for (int64_t n = 0; n < out->weights.n; n++)
        for (int64_t g = 0; g < out->groups; g++)
            out->zeros[n * out->groups + g] =
                plain
                    ? (uint8_t)(zeros->data[n / reading->group_rows * out->groups + g] +
                                (1 << bits >> 1))
                    : packed_field(zeros->data + 4 * g, out->groups, bits, reading->spare_bits, n);
}

static const t4_tensor *scale_tensor(const t4_stored_layer *layer)
{
    return layer->parts[T4_SCALE] ? layer->parts[T4_SCALE] : layer->parts[T4_SCALE_INV];
}

static void unpack_codes(const t4_reading *reading, uint8_t flip, t4_unpacked *out)
{
    const t4_weights *w = &out->weights;
    int bits = t4_format_bits(w->format);
    int64_t row_bytes = reading->codes->bytes / w->n;
    T4_PARALLEL_FOR(w->n * w->k >= T4_PARALLEL_MIN)
    for (int64_t n = 0; n < w->n; n++) {
        const uint8_t *row = reading->codes->data + n * row_bytes;
        if (!reading->spare_bits)
            t4_stream_unpack(row, bits, w->k, flip, out->codes + n * w->k);
        for (int64_t k = 0; reading->spare_bits && k < w->k; k++)
            out->codes[n * w->k + k] = packed_field(row, 1, bits, true, k) ^ flip;
    }
    t4_unpack_scale_grid(reading, scale_tensor(reading->layer), out);
    if (out->zeros)
        unpack_zeros(reading, out);
}

static void unpack_packed(const t4_reading *reading, t4_unpacked *out)
{
    unpack_codes(reading, t4_code_bias(out->weights.format), out);
}

static t4_status describe_bytes(t4_reading *reading, const char *type, t4_claim floating)
{
    const t4_tensor *codes, *scales = scale_tensor(reading->layer);
    T4_TRY(t4_reading_need(reading, T4_WEIGHT, &codes));
    if (reading->layer->parts[T4_INT8_SCALE])
        return T4_BAD_INPUT(reading->error, "%s: bitsandbytes' LLM.int8 is not supported",
                            codes->name);
    if (!t4_tensor_is(codes, type))
        return T4_BAD_INPUT(reading->error,
                            "%s is not supported: unpacked weights must be F8_E4M3 or I8, and "
                            "bitsandbytes' need their absmax and quant_state",
                            T4_SHOW(codes));
    T4_TRY(t4_expect_matrix(codes, type, reading->error));
    const t4_scheme *scheme = reading->scheme;
    if ((scheme->floating && scheme->floating != floating) ||
        (floating == T4_YES && scheme->bits && scheme->bits != 8))
        return T4_BAD_INPUT(reading->error, "%s contradicts the config's type or num_bits",
                            T4_SHOW(codes));
    if (!scales)
        return t4_reading_need(
            reading, scheme->group_rows > 1 && !scheme->bits ? T4_SCALE_INV : T4_SCALE, &scales);
    if (scales != reading->layer->parts[T4_SCALE_INV] && reading->layer->parts[T4_SCALE_INV])
        return T4_BAD_INPUT(reading->error, "%s has both weight_scale and weight_scale_inv",
                            codes->name);
    if (reading->layer->parts[T4_SHAPE]) {
        T4_TRY(read_size(reading));
        if (!t4_tensor_has_shape(codes, reading->info.n, reading->info.k))
            return T4_BAD_INPUT(reading->error, "%s contradicts its weight_shape", T4_SHOW(codes));
    }
    T4_TRY(t4_reading_set_size(reading, codes->shape[0], codes->shape[1]));
    return t4_reading_scale_grid(reading, scales);
}

/* DeepSeek's and transformers' weight_scale_inv multiplies, despite its name; GPTQModel's divides.
 * With no config to say which, it multiplies unless that would take weights past f16's range. */
static t4_status check_direction(const t4_reading *reading, const t4_tensor *scales)
{
    bool inverse = scales == reading->layer->parts[T4_SCALE_INV];
    if (reading->scheme->divides == T4_YES && !inverse)
        return T4_BAD_INPUT(reading->error,
                            "%s contradicts the config, whose weight_scale_semantics calls for a "
                            "weight_scale_inv",
                            scales->name);
    for (int64_t i = 0; inverse && !reading->settings->method && i < scales->count; i++)
        if (t4_tensor_float(scales, i) > 65504.0f / 448)
            return T4_BAD_INPUT(reading->error,
                                "%s holds %g, so it may divide the codes, as GPTQModel's does; a "
                                "config.json beside it must give the quant_method and any "
                                "weight_scale_semantics",
                                scales->name, t4_tensor_float(scales, i));
    return T4_OK;
}

static t4_status describe_fp8(t4_reading *reading)
{
    T4_TRY(describe_bytes(reading, "F8_E4M3", T4_YES));
    T4_TRY(check_direction(reading, scale_tensor(reading->layer)));
    reading->info.format = T4_FORMAT_FP8;
    const t4_tensor *zeros = reading->layer->parts[T4_ZERO_POINT];
    return zeros ? check_plain_zeros(reading, zeros, scale_tensor(reading->layer), 0) : T4_OK;
}

static t4_status describe_int8(t4_reading *reading)
{
    T4_TRY(describe_bytes(reading, "I8", T4_NO));
    return settle_zeros(reading, scale_tensor(reading->layer), 8);
}

/* I8 is two's complement already, so here it is the codes with zeros that need the bias. */
static void unpack_bytes(const t4_reading *reading, t4_unpacked *out)
{
    unpack_codes(reading, out->zeros ? 0x80 : 0, out);
}

static void unpack_fp8(const t4_reading *reading, t4_unpacked *out)
{
    unpack_codes(reading, 0, out);
    for (int64_t i = 0; reading->scheme->divides == T4_YES && i < out->weights.n * out->groups; i++)
        out->scales[i] = 1 / out->scales[i];
}

#define SCALE_PARTS                                                                                \
    (T4_PART(T4_SHAPE) | T4_PART(T4_SCALE) | T4_PART(T4_ZERO_POINT) | T4_PART(T4_WEIGHT_G_IDX))

const t4_reader t4_packed_reader = {"pack-quantized", 1u << T4_METHOD_COMPRESSED,
                                    T4_PART(T4_PACKED) | SCALE_PARTS, describe_packed,
                                    unpack_packed};
const t4_reader t4_int8_reader = {"int-quantized", 1u << T4_METHOD_COMPRESSED,
                                  T4_PART(T4_WEIGHT) | SCALE_PARTS, describe_int8, unpack_bytes};
const t4_reader t4_fp8_reader = {
    "fp8", 1u << T4_METHOD_COMPRESSED | 1u << T4_METHOD_FP8 | 1u << T4_METHOD_MODELOPT,
    T4_PART(T4_WEIGHT) | T4_PART(T4_SCALE_INV) | SCALE_PARTS, describe_fp8, unpack_fp8};
