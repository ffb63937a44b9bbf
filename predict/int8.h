/* The work of the matmul's INT8 path. */
#ifndef T4_PREDICT_INT8_H
#define T4_PREDICT_INT8_H

#include "predict/model.h"
#include "t4twin/weights.h"

/* Priced, for f16 x and y. An INT8 product counts as half of an f16 one in `mma_flops`. */
t4_work t4_int8_work(const t4_profile *profile, t4_format format, int64_t m, int64_t n, int64_t k);

#endif
