#include "cuda/dense/recipe.h"

#include <assert.h>
#include <math.h>

#include "base/util.h"

/* n balanced base-256 digits hold every integer up to 2^(8n - 2). */
static int bytes_for(int bits)
{
    return (int)t4_ceil_div(bits + 2, 8);
}

/* One E2M1 limb holds every integer up to 4. If n hold up to R, n + 1 hold up to 13 R + 4. */
static int base_13_limbs_for(int bits)
{
    int limbs = 1;
    for (unsigned __int128 reach = 4; reach < UINT64_C(1) << bits; reach = 13 * reach + 4)
        limbs++;
    return limbs;
}

static bool is_coprime_to_all(unsigned value, const t4_dgemm_recipe *recipe)
{
    for (int i = 0; i < recipe->modulus_count; i++) {
        unsigned a = value, b = recipe->moduli[i];
        while (b) {
            unsigned rest = a % b;
            a = b;
            b = rest;
        }
        if (a != 1)
            return false;
    }
    return true;
}

/* Takes the largest moduli that are coprime to those before, until their product P exceeds twice
 * any dot product, which is at most 2^(2 bits), with a margin for rounding the multiple of P.
 * A byte holds residues up to 256. Two limbs hold -56 to 56, so moduli up to 113; and 13^2. */
static void choose_moduli(t4_dgemm_recipe *recipe)
{
    double product = 1, needed = ldexp(1 + 0x1p-10, 2 * recipe->bits + 1);
    for (unsigned value = recipe->e2m1 ? 169 : 256; product < needed; value--) {
        if ((recipe->e2m1 && value > 113 && value != 169) || !is_coprime_to_all(value, recipe))
            continue;
        assert(recipe->modulus_count < T4_OZAKI_MAX_MODULI);
        recipe->moduli[recipe->modulus_count++] = value;
        product *= value;
    }
}

t4_dgemm_recipe t4_dgemm_recipe_for_bits(t4_dgemm_scheme scheme, int bits)
{
    t4_dgemm_recipe recipe = {.bits = bits,
                              .e2m1 = scheme == T4_DGEMM_OZ1_FP4 || scheme == T4_DGEMM_OZ2_FP4};
    if (scheme == T4_DGEMM_OZ2_INT8 || scheme == T4_DGEMM_OZ2_FP4) {
        choose_moduli(&recipe);
        recipe.a_limbs = recipe.e2m1 ? 2 : 1;
    } else {
        recipe.a_limbs = recipe.e2m1 ? base_13_limbs_for(bits) : bytes_for(bits);
    }
    recipe.b_limbs = recipe.a_limbs;
    return recipe;
}

t4_dgemm_recipe t4_dgemm_recipe_for_spans(int a_span, int b_span)
{
    return (t4_dgemm_recipe){.a_limbs = bytes_for(a_span), .b_limbs = bytes_for(b_span)};
}

int t4_dgemm_pieces(const t4_dgemm_recipe *recipe)
{
    return recipe->modulus_count ? recipe->modulus_count
                                 : (int)t4_max(recipe->a_limbs, recipe->b_limbs);
}

int t4_dgemm_planes(const t4_dgemm_recipe *recipe, int limbs)
{
    return limbs * (recipe->modulus_count ? recipe->modulus_count : 1);
}

/* Modulo 169, the product of the two high limbs is 0. */
int t4_dgemm_gemms(const t4_dgemm_recipe *recipe)
{
    return t4_dgemm_planes(recipe, recipe->a_limbs * recipe->b_limbs) -
           (recipe->e2m1 && recipe->modulus_count);
}

int t4_dgemm_sum_planes(const t4_dgemm_recipe *recipe)
{
    return recipe->modulus_count ? recipe->modulus_count : recipe->a_limbs + recipe->b_limbs - 1;
}
