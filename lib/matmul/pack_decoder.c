/* Choosing among the rows of cuda/matmul/decoders.def. */
#include <assert.h>
#include <string.h>

#include "base/util.h"
#include "lib/matmul/pack.h"
#include "ref/blocks.h"

static const t4_decoder decoders[] = {
#define DECODER(name, codes, bits, scales, dequant_flops, ...)                                     \
    {"matmul/" #name, T4_CODES_##codes, bits, T4_SCALES_##scales, dequant_flops},
#include "cuda/matmul/decoders.def"
#undef DECODER
};

static const t4_decoder *find(t4_codes codes, int bits, const t4_scale_kind *scales)
{
    const t4_decoder *row = decoders;
    while (row->codes != codes || row->bits != bits || (scales && row->scales != *scales)) {
        row++;
        assert(row < decoders + T4_COUNT(decoders));
    }
    return row;
}

static t4_scale_kind block_scales(t4_format format)
{
    const t4_meaning *meaning = &t4_formats[format];
    if (!meaning->f16_scales)
        return meaning->scaling == T4_SCALING_E8M0 ? T4_SCALES_E8M0 : T4_SCALES_E4M3;
    if (!t4_ref_takes_min_recipe(format))
        return T4_SCALES_SUB;
    /* Five bits are too many for a light decoder, so Q5_K loses nothing by sharing. */
    return meaning->sub_group && meaning->bits < 5 ? T4_SCALES_MINS : T4_SCALES_ANY_MINS;
}

const t4_decoder *t4_usual_decoder(t4_format format)
{
    if (t4_is_block_format(format))
        return t4_decoder_for(format, block_scales(format));
    return find(t4_formats[format].codes, t4_formats[format].bits, NULL);
}

const t4_decoder *t4_decoder_for(t4_format format, t4_scale_kind scales)
{
    t4_codes codes = t4_formats[format].codes;
    bool shares = codes == T4_CODES_SIGNED && scales == T4_SCALES_F32;
    return find(shares ? T4_CODES_ZEROED : codes, t4_formats[format].bits, &scales);
}

const t4_decoder *t4_decoder_named(const char *module)
{
    const t4_decoder *row = decoders;
    while (strcmp(row->module, module) != 0) {
        row++;
        assert(row < decoders + T4_COUNT(decoders));
    }
    return row;
}
