/* saxpy, contract 1: y[i] = fma(alpha, x[i], y[i]), to nearest even, subnormals kept.
 * A NaN result is 7fffffff. If alpha is 0, y is untouched. */
#include <math.h>

#include "ref/dense/dense.h"
#include "ref/isa/float.h"

void t4_saxpy_ref(int64_t n, float alpha, const float *x, int64_t incx, float *y, int64_t incy)
{
    for (int64_t i = 0; i < n && alpha != 0; i++) {
        float *out = &y[(incy < 0 ? i + 1 - n : i) * incy];
        float sum = fmaf(alpha, x[(incx < 0 ? i + 1 - n : i) * incx], *out);
        *out = isnan(sum) ? t4_f32_from_bits(T4_F32_NAN) : sum;
    }
}
