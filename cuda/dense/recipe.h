/* How each dgemm scheme cuts integers of up to 2^bits into pieces that s8 can hold. */
#ifndef T4_CUDA_DENSE_RECIPE_H
#define T4_CUDA_DENSE_RECIPE_H

#include "cuda/dense/params.h"
#include "t4twin/dense.h"

typedef struct t4_dgemm_recipe {
    int bits;             /* 0 for exact */
    bool e2m1;            /* limbs are base-13 E2M1 codes, and not base-256 bytes */
    int a_limbs, b_limbs; /* of each residue if there are moduli, and else of the whole integer */
    int modulus_count;
    unsigned moduli[T4_OZAKI_MAX_MODULI];
} t4_dgemm_recipe;

/* The fewest pieces that hold 1 to T4_DGEMM_MAX_BITS bits. Not for exact. */
t4_dgemm_recipe t4_dgemm_recipe_for_bits(t4_dgemm_scheme scheme, int bits);

/* exact's, for lines whose set bits span so many places. */
t4_dgemm_recipe t4_dgemm_recipe_for_spans(int a_span, int b_span);

int t4_dgemm_pieces(const t4_dgemm_recipe *recipe);
int t4_dgemm_gemms(const t4_dgemm_recipe *recipe);

/* Planes of an operand with so many limbs. */
int t4_dgemm_planes(const t4_dgemm_recipe *recipe, int limbs);

/* Planes of sums: one for each modulus, or for each diagonal. */
int t4_dgemm_sum_planes(const t4_dgemm_recipe *recipe);

#endif
