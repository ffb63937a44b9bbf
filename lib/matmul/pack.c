#include "lib/matmul/pack.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/environment.h"
#include "base/error.h"
#include "base/parallel.h"
#include "base/random.h"
#include "base/util.h"
#include "ref/blocks.h"
#include "ref/matmul.h"
#include "ref/weights.h"

/* The kernels index scales and steps with 32 bits. */
#define MAX_PACKED_WEIGHTS (INT64_C(1) << 36)

static bool is_large(const t4_weights *weights)
{
    return weights->n * weights->k > 1 << 20;
}

/* Most rows are clear of f16's subnormals by their scales. */
static bool may_be_subnormal(const t4_weights *weights, int64_t n, int exponent)
{
    const t4_meaning *format = &t4_formats[weights->format];
    float safe = ldexpf(1, exponent - 14 + format->finest);
    int64_t group, end;
    for (t4_ref_row_groups(weights, n, &group, &end); group < end; group++) {
        float scale = t4_ref_scale(weights, group);
        if (scale != 0 && fabsf(scale) < safe)
            return true;
    }
    return false;
}

/* The f16 decoders give every row the layer's exponent, which dX needs. A row's own would give the
 * same y, so long as none of its weights becomes subnormal. */
static bool suits_f16_decoder(const t4_packer *packer, int64_t n)
{
    int exponent = packer->packing->layout.exponent;
    return t4_pack_row_fits_f16(packer->weights, n, exponent) &&
           (packer->exponents[n] == exponent || !may_be_subnormal(packer->weights, n, exponent));
}

static t4_scale_kind choose_scales(const t4_packer *packer)
{
    const t4_weights *weights = packer->weights;
    if (t4_formats[weights->format].flat && !t4_ref_scales_sums(weights))
        return T4_SCALES_FLAT;
    t4_scale_kind usual = t4_usual_decoder(weights->format)->scales;
    if (usual != T4_SCALES_F16)
        return usual;
    bool fits = true;
    T4_PARALLEL_FOR(is_large(weights), reduction(&& : fits))
    for (int64_t n = 0; n < weights->n; n++)
        fits = fits && suits_f16_decoder(packer, n);
    return fits ? T4_SCALES_F16 : T4_SCALES_F32;
}

static void choose_decoder(t4_packer *packer)
{
    const t4_weights *weights = packer->weights;
    t4_packing *packing = packer->packing;
    if (!packer->decoder)
        packer->decoder = t4_decoder_for(weights->format, choose_scales(packer));
    const t4_decoder *decoder = packer->decoder;
    snprintf(packing->module, sizeof packing->module, "%s", decoder->module);
    packing->group_size = t4_min(weights->group_size, weights->k);
    packing->f16_scales = decoder->scales == T4_SCALES_F16;
    if (decoder->scales == T4_SCALES_F16)
        memset(packer->exponents, packing->layout.exponent, (size_t)weights->n);
    if (decoder->scales == T4_SCALES_FLAT)
        packing->layout.group_shift = (unsigned)ilogb((double)weights->group_size);
    if (t4_is_block_format(weights->format))
        packing->layout.scale_offset = (float)t4_formats[weights->format].offset;
    packing->scales_sums = t4_ref_scales_sums(weights);
    if (t4_formats[weights->format].flat)
        t4_pack_order_table(weights->format, packing->stored_codes);
    /* A signed code is then stored as q + 2^(bits - 1), with that zero. */
    if (decoder->codes == T4_CODES_ZEROED && !weights->zeros)
        packing->code_flip = (uint8_t)(1 << (decoder->bits - 1));
}

static bool has_nan(const t4_weights *weights)
{
    if (t4_formats[weights->format].codes != T4_CODES_E4M3)
        return false;
    size_t count = (size_t)(weights->n * weights->k);
    return memchr(weights->codes, 0x7f, count) || memchr(weights->codes, 0xff, count);
}

static unsigned long long reserve(t4_packing *packing, size_t size)
{
    size_t offset = packing->bytes;
    packing->bytes += (size_t)t4_round_up((int64_t)size, 128);
    return size ? offset : 0;
}

static void lay_out(const t4_packer *packer, bool reordered)
{
    const t4_weights *weights = packer->weights;
    t4_packing *packing = packer->packing;
    t4_packed *layout = &packing->layout;
    size_t rows = (size_t)layout->tiles * T4_TILE_ROWS, sizes[3];
    t4_pack_scale_sizes(packer, sizes);
    layout->codes = reserve(packing, rows * layout->columns / 8 * (size_t)packer->decoder->bits);
    layout->scales = reserve(packing, sizes[0]);
    layout->bytes = reserve(packing, sizes[1]);
    layout->table = reserve(packing, sizes[2]);
    layout->exponents = reserve(packing, rows);
    bool any_nan = has_nan(weights);
    layout->bias = reserve(packing, weights->bias ? 4 * rows : 0);
    packing->row_nans = reserve(packing, any_nan ? 4 * rows : 0);
    packing->column_nans = reserve(packing, any_nan ? 4 * (size_t)layout->columns : 0);
    layout->inputs = reserve(packing, reordered ? 4 * (size_t)layout->columns : 0);
    for (unsigned i = 0; reordered && i < layout->columns; i++)
        packing->inputs_digest =
            t4_random_bits(&(t4_random){packing->inputs_digest + (uint32_t)packer->inputs[i]});
}

static bool loses_bits(const t4_weights *weights, int64_t n, int exponent, float *row)
{
    if (t4_is_block_format(weights->format))
        return t4_ref_block_row_loses_bits(weights, n, exponent);
    bool lost = false;
    if (!may_be_subnormal(weights, n, exponent))
        return false;
    t4_ref_weight_row(weights, n, row);
    for (int64_t k = 0; k < weights->k; k++)
        t4_ref_mma_weight(row[k], exponent, &lost);
    return lost;
}

static bool sums_lose_bits(const t4_packer *packer)
{
    bool lost = false;
    for (int64_t n = 0; n < packer->weights->n; n++)
        for (int64_t step = 0; step < packer->packing->layout.steps; step++)
            t4_ref_sum_scale(packer->weights, n, step, packer->exponents[n], &lost);
    return lost;
}

static t4_status find_lost_bits(const t4_packer *packer, t4_error *error)
{
    const t4_weights *weights = packer->weights;
    t4_packing *packing = packer->packing;
    float *row = malloc((size_t)weights->k * sizeof *row);
    if (!row)
        return T4_NO_MEMORY(error, "a row of weights");
    for (int64_t n = 0; n < weights->n; n++) {
        packing->one_slice_loses_bits =
            packing->one_slice_loses_bits || loses_bits(weights, n, packer->exponents[n], row);
        packing->backward_loses_bits =
            packing->backward_loses_bits || loses_bits(weights, n, packing->layout.exponent, row);
    }
    packing->mma_loses_bits =
        t4_ref_scales_sums(weights) ? sums_lose_bits(packer) : packing->one_slice_loses_bits;
    free(row);
    return T4_OK;
}

static void mark_nans(const t4_packer *packer)
{
    const t4_weights *weights = packer->weights;
    float *rows = (float *)(packer->bytes + packer->packing->row_nans);
    float *columns = (float *)(packer->bytes + packer->packing->column_nans);
    for (int64_t n = 0; n < weights->n; n++)
        for (int64_t column = 0; column < packer->packing->layout.columns; column++) {
            int32_t input = packer->inputs[column];
            if (input >= 0 && (weights->codes[n * weights->k + input] & 0x7f) == 0x7f)
                rows[n] = columns[column] = NAN;
        }
}

static void fill(const t4_packer *packer)
{
    const t4_weights *weights = packer->weights;
    const t4_packed *layout = &packer->packing->layout;
    t4_pack_layer_scales(packer);
    memcpy(packer->bytes + layout->exponents, packer->exponents, (size_t)weights->n);
    if (layout->inputs)
        memcpy(packer->bytes + layout->inputs, packer->inputs, 4 * (size_t)layout->columns);
    if (packer->packing->column_nans)
        mark_nans(packer);
    float *bias = layout->bias ? (float *)(packer->bytes + layout->bias) : NULL;
    T4_PARALLEL_FOR(is_large(weights))
    for (int64_t tile = 0; tile < layout->tiles; tile++) {
        t4_pack_codes(packer, tile);
        for (int64_t n = tile * T4_TILE_ROWS; n < t4_min((tile + 1) * T4_TILE_ROWS, weights->n);
             n++) {
            t4_pack_row_scales(packer, n);
            if (bias)
                bias[n] = t4_ref_bias(weights, n);
        }
    }
}

static t4_status pack(t4_packer *packer, bool with_bytes, t4_error *error)
{
    const t4_weights *weights = packer->weights;
    t4_packed *layout = &packer->packing->layout;
    bool reordered;
    T4_TRY(t4_pack_arrange_columns(packer, &reordered, error));
    if ((int64_t)layout->tiles * T4_TILE_ROWS * layout->columns > MAX_PACKED_WEIGHTS)
        return T4_BAD_INPUT(error, "the layer has more than 2^36 weights once it is padded");
    packer->exponents = malloc((size_t)weights->n);
    if (!packer->exponents)
        return T4_NO_MEMORY(error, "a layer's exponents");
    T4_PARALLEL_FOR(is_large(weights))
    for (int64_t n = 0; n < weights->n; n++)
        packer->exponents[n] = (int8_t)t4_ref_row_exponent(weights, n);
    layout->exponent = INT8_MIN;
    for (int64_t n = 0; n < weights->n; n++)
        layout->exponent = (int)t4_max(layout->exponent, packer->exponents[n]);
    if (with_bytes)
        T4_TRY(find_lost_bits(packer, error));
    choose_decoder(packer);
    lay_out(packer, reordered);
    if (!with_bytes)
        return T4_OK;
    packer->bytes = calloc(packer->packing->bytes, 1);
    if (!packer->bytes)
        return T4_NO_MEMORY(error, "the packed weights");
    fill(packer);
    return T4_OK;
}

t4_status t4_pack(const t4_weights *weights, t4_packing *packing, uint8_t **bytes, t4_error *error)
{
    return t4_pack_with(weights, NULL, packing, bytes, error);
}

t4_status t4_pack_with(const t4_weights *weights, const t4_decoder *decoder, t4_packing *packing,
                       uint8_t **bytes, t4_error *error)
{
    T4_DEFAULT_ENVIRONMENT();
    *packing = (t4_packing){.layout = {.n = (unsigned)weights->n,
                                       .k = (unsigned)weights->k,
                                       .tiles = (unsigned)t4_ceil_div(weights->n, T4_TILE_ROWS),
                                       .scale_offset = weights->scale_offset}};
    t4_packer packer = {.weights = weights, .packing = packing, .decoder = decoder};
    t4_status status = pack(&packer, bytes != NULL, error);
    free(packer.exponents);
    free(packer.inputs);
    free(packer.source_groups);
    if (bytes)
        *bytes = packer.bytes;
    return status;
}
