/* Repacking weights into the layout of cuda/matmul/packed.h. */
#ifndef T4_LIB_MATMUL_PACK_H
#define T4_LIB_MATMUL_PACK_H

#include "cuda/matmul/plan.h"
#include "ref/formats.h"

typedef enum t4_scale_kind {
    T4_SCALES_F16, /* times 2^-e */
    T4_SCALES_F32,
    T4_SCALES_FLAT, /* as they came: groups cross row ends, or are only 32 long */
    /* Those of the block formats, which are never scaled. */
    T4_SCALES_SUB,      /* with signed scale codes, or none */
    T4_SCALES_MINS,     /* a K-quant's with mins */
    T4_SCALES_ANY_MINS, /* or those of Q4_1, Q5_0 and Q5_1 */
    T4_SCALES_E8M0,
    T4_SCALES_E4M3,
} t4_scale_kind;

/* A row of cuda/matmul/decoders.def. */
typedef struct t4_decoder {
    const char *module;
    t4_codes codes;
    int bits;
    t4_scale_kind scales;
    double dequant_flops;
} t4_decoder;

const t4_decoder *t4_usual_decoder(t4_format format);
const t4_decoder *t4_decoder_for(t4_format format, t4_scale_kind scales);
const t4_decoder *t4_decoder_named(const char *module);

/* The packed size of a weight, with its share of the scales, in groups of the usual size. */
double t4_packed_bytes_a_weight(t4_format format);

/* GGUF's Q4_0 is s4 in smaller groups. The matmul is benchmarked and modelled under this name too.
 */
#define T4_Q4_0 "q4_0"
enum {
    T4_Q4_0_GROUP = 32
};

/* Chooses a decoder and packs for it. `*bytes` is for the caller to free. If `bytes` is NULL, no
 * code is packed: that gives the decoder and the layout, but not whether weights lose bits. */
t4_status t4_pack(const t4_weights *weights, t4_packing *packing, uint8_t **bytes, t4_error *error);

/* The same for this decoder, which must hold the layer's scales; NULL chooses one. */
t4_status t4_pack_with(const t4_weights *weights, const t4_decoder *decoder, t4_packing *packing,
                       uint8_t **bytes, t4_error *error);

void t4_unpack_codes(t4_format format, const t4_packing *packing, const uint8_t *bytes,
                     uint8_t *codes);

/* The parts of that, in the files beside this one. */

typedef struct t4_packer {
    const t4_weights *weights;
    t4_packing *packing;
    uint8_t *bytes;
    int8_t *exponents;      /* [n] */
    int32_t *inputs;        /* [64 steps]: each column's input, or -1 */
    int32_t *source_groups; /* [groups]: the layer's group behind each packed one, or -1 */
    const t4_decoder *decoder;
} t4_packer;

/* Sets inputs, source_groups and the packing's sizes. Returns whether columns moved. */
t4_status t4_pack_arrange_columns(t4_packer *packer, bool *reordered, t4_error *error);

void t4_pack_codes(const t4_packer *packer, int64_t tile);

void t4_pack_order_table(t4_format format, uint8_t stored_codes[T4_TABLE_ENTRIES]);
void t4_pack_table(t4_format format, const uint8_t stored_codes[T4_TABLE_ENTRIES], uint8_t *table);

/* Whether all of a row's scales are exact as the f16 decoders want them. */
bool t4_pack_row_fits_f16(const t4_weights *weights, int64_t n, int exponent);

/* The sizes of the packing's `scales`, `bytes` and `table`, and their contents. */
void t4_pack_scale_sizes(const t4_packer *packer, size_t sizes[3]);
void t4_pack_row_scales(const t4_packer *packer, int64_t n);
void t4_pack_layer_scales(const t4_packer *packer);

/* A block format's part in those: a row's bytes in `scales` and `bytes`, and their contents. */
void t4_pack_block_sizes(t4_format format, int64_t columns, size_t sizes[2]);
void t4_pack_block_row(const t4_packer *packer, int64_t n);

/* The index in a [tiles][groups][32 rows] array. */
static inline int64_t t4_pack_index(int64_t n, int64_t groups, int64_t group)
{
    return (n / T4_TILE_ROWS * groups + group) * T4_TILE_ROWS + n % T4_TILE_ROWS;
}

#endif
