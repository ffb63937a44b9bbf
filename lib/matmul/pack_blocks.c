/* Laying out the block formats' scales as their decoders read them: planes of 32 rows for each
 * block in `scales`, and each group's codes in `bytes`. */
#include "lib/matmul/pack.h"
#include "ref/blocks.h"
#include "ref/isa/float.h"

enum {
    NVFP4_PLANES = 3
};

static size_t f16_planes(const t4_meaning *format)
{
    return !format->f16_scales ? 0 : !format->mins ? 1 : format->sub_group ? 3 : 2;
}

static size_t code_bytes(const t4_meaning *format)
{
    return !format->sub_group ? 0 : format->mins && format->sub_bits > 4 ? 2 : 1;
}

void t4_pack_block_sizes(t4_format format, int64_t columns, size_t sizes[2])
{
    const t4_meaning *meaning = &t4_formats[format];
    sizes[0] = meaning->scaling == T4_SCALING_E4M3
                   ? NVFP4_PLANES * sizeof(float)
                   : 2 * f16_planes(meaning) * (size_t)(columns / meaning->usual_group);
    sizes[1] =
        meaning->sub_group ? code_bytes(meaning) * (size_t)(columns / meaning->sub_group) : 0;
}

static void pack_f16_planes(const t4_packer *packer, int64_t n)
{
    const t4_weights *weights = packer->weights;
    const t4_packed *layout = &packer->packing->layout;
    uint16_t *halves = (uint16_t *)(packer->bytes + layout->scales);
    int64_t planes = (int64_t)f16_planes(&t4_formats[weights->format]);
    int64_t blocks = weights->k / weights->group_size;
    for (int64_t i = 0; planes && i < blocks; i++) {
        float scale = weights->scales[n * blocks + i];
        float min = weights->mins ? weights->mins[n * blocks + i] : 0;
        float values[] = {scale, weights->min_codes ? min : -min, t4_ref_min_ratio(scale, min)};
        for (int64_t plane = 0; plane < planes; plane++)
            halves[t4_pack_index(n, planes * layout->groups, planes * i + plane)] =
                t4_f32_to_f16(values[plane]);
    }
}

/* The rows that pad the last tile divide by 1. */
static void pack_nvfp4_planes(const t4_packer *packer, int64_t n)
{
    float *planes = (float *)(packer->bytes + packer->packing->layout.scales);
    const float *row = packer->weights->scales + 2 * n;
    float values[NVFP4_PLANES] = {row[0], row[1], t4_ref_nvfp4_factor(packer->weights, n)};
    for (int plane = 0; plane < NVFP4_PLANES; plane++)
        planes[t4_pack_index(n, NVFP4_PLANES, plane)] = values[plane];
    for (int64_t next = n + 1; n + 1 == packer->weights->n && next % T4_TILE_ROWS; next++)
        planes[t4_pack_index(next, NVFP4_PLANES, 1)] = 1;
}

static void pack_group_codes(const t4_packer *packer, int64_t n)
{
    const t4_weights *weights = packer->weights;
    const t4_meaning *format = &t4_formats[weights->format];
    const t4_packed *layout = &packer->packing->layout;
    uint8_t *bytes = packer->bytes + layout->bytes;
    int64_t groups = weights->k / format->sub_group, padded = layout->columns / format->sub_group;
    for (int64_t i = 0, from = n * groups; i < groups; i++, from++) {
        int64_t to = t4_pack_index(n, padded, i);
        int code = weights->scale_codes[from];
        if (code_bytes(format) == 2)
            ((uint16_t *)bytes)[to] = (uint16_t)(code << 4 | weights->min_codes[from] << 10);
        else if (format->mins)
            bytes[to] = (uint8_t)(code << 4 | weights->min_codes[from]);
        else
            bytes[to] =
                (uint8_t)(format->f16_scales ? t4_ref_sub_scale(weights, from) + 128 : code);
    }
}

void t4_pack_block_row(const t4_packer *packer, int64_t n)
{
    const t4_meaning *format = &t4_formats[packer->weights->format];
    pack_f16_planes(packer, n);
    if (format->scaling == T4_SCALING_E4M3)
        pack_nvfp4_planes(packer, n);
    if (format->sub_group)
        pack_group_codes(packer, n);
}
