/* The MMA path's V for the block formats: a part of the contract in matmul.h. R rounds to nearest
 * f16. Write W as d s q - m t: scale, scale code, code's value, min and min code.
 *
 * With no min (Q3_K, Q6_K, IQ4_NL, IQ4_XS; a missing s is 1), e is from -15 up, and
 *   V = R(R(d 2^-e) s q).
 *
 * With mins, e is from -1 up. Q4_1 and Q5_1 have s = t = 1 and their min's negative as m. Q5_0 has
 * its code as q, s = 1, m = d and t = 16. Let D = d 2^-e and M = m 2^-e. A whole number z of scales
 * is taken out of the min, so that what cancels does so exactly:
 *   ratio = R(m / d) for Q2_K, Q4_K and Q5_K if that is positive and finite, and else 0
 *   c     = the greatest power of two up to R(256 ratio + 1024)
 *   z     = R(c + ratio t) - c
 *   r     = R(R(R(M t) - z D) + R(M t - R(M t)))
 *   V     = R(R(s q - z) D - r)
 * Here c, z and s q - z are rounded to 11 bits however large they are.
 *
 * Either has lost bits if f16 cannot hold d 2^-e or m 2^-e, which needs e > 0. Otherwise V is
 * (d s q - m t) 2^-e rounded once, unless m / d is outside 1 to 32 in Q2_K, Q4_K or Q5_K; it is
 * then within 2.2 times that rounding's bound of 2^-11.
 *
 * MXFP4 has V = R(W 2^-e), with W taken before it can overflow, and half of a scale counting
 * towards e.
 *
 * NVFP4 takes e from its row's g = RN(multiplier / divisor). Its V is p = 2^-7 e2m1(code)
 * e4m3(scale code), which is exact, and 2^7 g takes the place of 2^e in y. In the backward pass,
 * with G = RN(g 2^(7 - e)), V = R(p R(G) + R(p R(G - R(G)))), which is within 2^-11 + 2^-19 of
 * W 2^-e. Either has lost bits if g is not 0 and |G| < 8. */
#ifndef T4_REF_BLOCKS_H
#define T4_REF_BLOCKS_H

#include "ref/formats.h"

/* Whether the format takes the recipe with mins. */
static inline bool t4_ref_takes_min_recipe(t4_format format)
{
    const t4_meaning *meaning = &t4_formats[format];
    return meaning->mins || (meaning->codes == T4_CODES_OFFSET && !meaning->sub_group);
}

float t4_ref_min_ratio(float scale, float min);

/* NVFP4's 2^7 g, and row n's p. */
float t4_ref_nvfp4_factor(const t4_weights *weights, int64_t n);
void t4_ref_nvfp4_row(const t4_weights *weights, int64_t n, float *values);

/* Row n: K values that round to its V; for NVFP4, to that of the backward pass. */
void t4_ref_block_row(const t4_weights *weights, int64_t n, int exponent, float *values);
bool t4_ref_block_row_loses_bits(const t4_weights *weights, int64_t n, int exponent);

#endif
