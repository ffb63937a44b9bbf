/* The vectorised forms of m16n8k8, apart from mma.h so that tests can reach each one.
 *
 * Both rest on this: a product of two f16 values is exact in f32, and so is that product times
 * 2^(F-E). Converting it to an integer is then the tensor core's cut, and nine such terms fit in
 * 32 bits. */
#ifndef T4_REF_ISA_MMA_PATHS_H
#define T4_REF_ISA_MMA_PATHS_H

#include "ref/isa/mma.h"

typedef struct t4_mma_rules {
    int products;      /* in one fused sum */
    int fraction_bits; /* F: terms are cut to multiples of 2^(E-F) */
    int f16_floor;     /* the least E with an f16 accumulator */
} t4_mma_rules;

t4_mma_rules t4_mma_rules_of(t4_arch arch);

/* Stands for the exponent of zero: with any other added, it stays at or below T4_MMA_LEAST_E. */
enum {
    T4_MMA_ZERO_EXPONENT = -79,
    T4_MMA_LEAST_E = -64, /* keeps 2^(F-E) finite; a smaller c takes the definition's path */
};

void t4_mma_portable_f32(t4_arch arch, const uint16_t a[128], const uint16_t b[64],
                         uint32_t c[128]);
void t4_mma_portable_f16(t4_arch arch, const uint16_t a[128], const uint16_t b[64],
                         uint16_t c[128]);

bool t4_mma_has_avx2(void);

/* Call these only if t4_mma_has_avx2. They return false and leave c alone for what they do not
 * cover: Volta, infinities, NaNs, and a non-zero c below 2^T4_MMA_LEAST_E. */
bool t4_mma_avx2_f32(t4_arch arch, const uint16_t a[128], const uint16_t b[64], uint32_t c[128]);
bool t4_mma_avx2_f16(t4_arch arch, const uint16_t a[128], const uint16_t b[64], uint16_t c[128]);

#endif
