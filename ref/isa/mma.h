/* Tensor-core arithmetic with f16 inputs, on bit patterns. */
#ifndef T4_REF_ISA_MMA_H
#define T4_REF_ISA_MMA_H

#include <stdint.h>

#include "t4twin/types.h"

/* The definition: one output of m16n8k8, in plain integer arithmetic. Volta chains two sums of
 * four products, so with a[4..7] zero it gives m8n8k4, on Turing too. */
uint32_t t4_mma_dot_f32(t4_arch arch, const uint16_t a[8], const uint16_t b[8], uint32_t c);
uint16_t t4_mma_dot_f16(t4_arch arch, const uint16_t a[8], const uint16_t b[8], uint16_t c);

/* One output of wmma, whose k of 16 only Hopper adds in one sum. c is T4_F16 or T4_F32. */
uint32_t t4_mma_dot16(t4_arch arch, t4_dtype sum, const uint16_t a[16], const uint16_t b[16],
                      uint32_t c);

/* A whole instruction, vectorised, in place: c[8 i + j] = dot(a + 8 i, b + 8 j, c[8 i + j])
 * for 16 rows i of a and 8 columns j of b. */
void t4_mma_m16n8k8_f32(t4_arch arch, const uint16_t a[128], const uint16_t b[64], uint32_t c[128]);
void t4_mma_m16n8k8_f16(t4_arch arch, const uint16_t a[128], const uint16_t b[64], uint16_t c[128]);

#endif
