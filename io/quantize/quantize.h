/* Checking the quantiser's options, apart from any weights. */
#ifndef T4_IO_QUANTIZE_QUANTIZE_H
#define T4_IO_QUANTIZE_QUANTIZE_H

#include "io/checkpoint/unpacked.h"
#include "t4twin/quantize.h"

/* Copies the options, with the usual group size in place of 0. */
t4_status t4_quantize_resolve(const t4_quantize_options *options, t4_quantize_options *resolved,
                              t4_error *error);

/* Each fills `out` from finite values. `index` counts groups through the whole layer. */
void t4_round_integers(const float *values, int64_t count, int64_t index, uint8_t *codes,
                       t4_unpacked *out);

/* The values of 16 codes in rising order, and the midpoints between them. */
typedef struct t4_codebook {
    uint8_t codes[16];
    float midpoints[15];
} t4_codebook;

t4_codebook t4_codebook_make(t4_format format);

/* One group of a block format. The book is for codes that are not evenly spaced. */
void t4_round_block(const t4_codebook *book, const float *values, int64_t index, t4_unpacked *out);

/* Returns the block's absmax. */
float t4_round_to_codebook(const t4_codebook *book, const float *values, int64_t count,
                           uint8_t *codes);

/* Quantises each block's absmax in turn, as bitsandbytes' double quantisation does. */
void t4_round_nested(const float *absmax, t4_unpacked *out);

float t4_largest_magnitude(const float *values, int64_t count);

#endif
