/* The bit-shuffling instructions. */
#ifndef T4_REF_ISA_BITS_H
#define T4_REF_ISA_BITS_H

#include <stdint.h>

/* Each result bit is bit 4a + 2b + c of the table. */
uint32_t t4_lop3(uint32_t a, uint32_t b, uint32_t c, uint8_t table);

/* PRMT's default mode: each selector nibble picks a byte of {b, a}, or that byte's sign. */
uint32_t t4_prmt(uint32_t a, uint32_t b, uint32_t selector);

#endif
