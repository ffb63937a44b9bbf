/* The kernels' register decoders and fragment placement, lane by lane in C on ref/isa.
 * The twins say what the kernels compute; this says how, one instruction at a time. */
#ifndef T4_REF_LANES_H
#define T4_REF_LANES_H

#include "t4twin/weights.h"

/* The two f16 values in pair `pair` of row `row` of a lane's vec8. Integer codes come out less
 * their zero, IQ4 as its level, E2M1 as 2^-14 of its value, FP8 as 2^-8 of its value (a NaN as
 * 480), and NF4 and FP4 as `planes` has them. */
uint32_t t4_ref_decode_pair(t4_format format, const uint32_t *words, int row, int pair,
                            uint8_t zero, const uint32_t planes[8]);

/* Decodes one packed step of 32 rows and 64 columns as a warp does, and follows every register
 * through m16n8k8's fragment layout to the weight that it stands for, before any scale.
 * `zeros` has one for each row. */
void t4_ref_decode_step(t4_format format, const uint32_t *step, const uint8_t zeros[32],
                        const uint32_t planes[8], float values[32][64]);

#endif
