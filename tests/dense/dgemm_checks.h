/* Checks of t4_dgemm that both the emulator's suite and the GPU's run. */
#ifndef T4_TESTS_DENSE_DGEMM_CHECKS_H
#define T4_TESTS_DENSE_DGEMM_CHECKS_H

#include "tests/dense/product.h"

void check_order_of_k_changes_no_bit(t4_device *device, t4_dgemm_scheme scheme);
void check_largest_products(t4_device *device, t4_dgemm_scheme scheme, int bits);
void check_k_beyond_s32(t4_device *device, t4_dgemm_scheme scheme, int bits);
void check_exact_takes_what_it_needs(t4_device *device);
void check_exact_at_its_limit(t4_device *device);

#endif
