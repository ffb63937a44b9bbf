/* Laying out scales, zeros and tables as cuda/matmul/decoders reads them. */
#include <math.h>

#include "base/util.h"
#include "lib/matmul/pack.h"
#include "ref/isa/float.h"
#include "ref/weights.h"

/* FP8 codes decode to 2^-8 of their value, and their scales make up for it. */
static float scale_factor(const t4_weights *weights, int exponent)
{
    return ldexpf(1, (t4_formats[weights->format].codes == T4_CODES_E4M3 ? 8 : 0) - exponent);
}

bool t4_pack_row_fits_f16(const t4_weights *weights, int64_t n, int exponent)
{
    int64_t groups = t4_ceil_div(weights->k, weights->group_size);
    double factor = scale_factor(weights, exponent);
    for (int64_t i = n * groups; i < (n + 1) * groups; i++)
        if (t4_f16_to_f32(t4_f32_to_f16((float)(weights->scales[i] * factor))) !=
            weights->scales[i] * factor)
            return false;
    return true;
}

static size_t flat_blocks(const t4_weights *weights)
{
    return (size_t)t4_ceil_div(weights->n * weights->k, weights->group_size);
}

static size_t flat_scales(const t4_weights *weights)
{
    size_t blocks = flat_blocks(weights);
    return weights->scale_codes ? (blocks + T4_NESTED_BLOCK - 1) / T4_NESTED_BLOCK : blocks;
}

/* A row's bytes in `scales` and in `bytes`, unless its groups cross its end. */
static void row_sizes(const t4_decoder *decoder, t4_format format, int64_t columns, int64_t groups,
                      size_t sizes[2])
{
    sizes[0] = (size_t)groups * (decoder->scales == T4_SCALES_F32 ? 4 : 2);
    sizes[1] = decoder->codes == T4_CODES_ZEROED ? (size_t)groups : 0;
    if (t4_is_block_format(format))
        t4_pack_block_sizes(format, columns, sizes);
}

double t4_packed_bytes_a_weight(t4_format format)
{
    enum {
        USUAL_K = 4096
    };
    const t4_meaning *meaning = &t4_formats[format];
    size_t sizes[2];
    row_sizes(t4_usual_decoder(format), format, USUAL_K, USUAL_K / meaning->usual_group, sizes);
    return meaning->bits / 8.0 + (double)(sizes[0] + sizes[1]) / USUAL_K;
}

void t4_pack_scale_sizes(const t4_packer *packer, size_t sizes[3])
{
    const t4_weights *weights = packer->weights;
    const t4_packed *layout = &packer->packing->layout;
    row_sizes(packer->decoder, weights->format, layout->columns, layout->groups, sizes);
    for (int i = 0; i < 2; i++)
        sizes[i] *= (size_t)layout->tiles * T4_TILE_ROWS;
    sizes[2] = packer->decoder->codes == T4_CODES_TABLE ? T4_TABLE_BYTES : 0;
    if (packer->decoder->scales == T4_SCALES_FLAT) {
        sizes[0] = 4 * flat_scales(weights);
        sizes[1] = weights->scale_codes ? flat_blocks(weights) : 0;
        sizes[2] += weights->scale_codes ? 4 * 256 : 0;
    }
}

void t4_pack_layer_scales(const t4_packer *packer)
{
    const t4_weights *weights = packer->weights;
    const t4_packed *layout = &packer->packing->layout;
    uint8_t *table = packer->bytes + layout->table;
    if (layout->table)
        t4_pack_table(weights->format, packer->packing->stored_codes, table);
    if (packer->decoder->scales != T4_SCALES_FLAT)
        return;
    memcpy(packer->bytes + layout->scales, weights->scales, 4 * flat_scales(weights));
    if (weights->scale_codes) {
        memcpy(packer->bytes + layout->bytes, weights->scale_codes, flat_blocks(weights));
        memcpy(table + T4_TABLE_BYTES, weights->scale_map, 256 * sizeof(float));
    }
}

static void pack_grouped_row(const t4_packer *packer, int64_t n)
{
    const t4_weights *weights = packer->weights;
    const t4_packed *layout = &packer->packing->layout;
    bool f16 = packer->decoder->scales == T4_SCALES_F16;
    float factor = scale_factor(weights, f16 ? packer->exponents[n] : 0);
    int64_t first = n * t4_ceil_div(weights->k, weights->group_size);
    for (int64_t group = 0; group < layout->groups; group++) {
        if (packer->source_groups[group] < 0)
            continue;
        int64_t from = first + packer->source_groups[group];
        int64_t to = t4_pack_index(n, layout->groups, group);
        float scale = factor * t4_ref_scale(weights, from);
        if (f16)
            ((uint16_t *)(packer->bytes + layout->scales))[to] = t4_f32_to_f16(scale);
        else
            ((float *)(packer->bytes + layout->scales))[to] = scale;
        if (layout->bytes)
            packer->bytes[layout->bytes + to] =
                weights->zeros ? weights->zeros[from] : packer->packing->code_flip;
    }
}

void t4_pack_row_scales(const t4_packer *packer, int64_t n)
{
    if (t4_is_block_format(packer->weights->format))
        t4_pack_block_row(packer, n);
    else if (packer->decoder->scales != T4_SCALES_FLAT)
        pack_grouped_row(packer, n);
}
