#include "ref/dequant.h"

#include <stdlib.h>

#include "base/error.h"
#include "base/parallel.h"
#include "ref/element.h"
#include "ref/weights.h"
#include "t4twin/flags.h"

uint32_t t4_ref_store_output(void *array, t4_dtype dtype, int64_t index, float value)
{
    t4_ref_store(array, dtype, index, value);
    float stored = t4_ref_load(array, dtype, index);
    if (!isfinite(stored))
        return T4_FLAG_NOT_FINITE;
    return stored == 0 && value != 0 ? T4_FLAG_OUTPUT_UNDERFLOW : 0;
}

t4_status t4_ref_dequant_rows(const t4_weights *weights, const int64_t *rows, int64_t count,
                              t4_dtype dtype, void *out, uint32_t *flags, t4_error *error)
{
    count = rows ? count : weights->n;
    uint32_t raised = 0;
    bool out_of_memory = false;
    T4_PARALLEL(reduction(| : raised, out_of_memory) if (count * weights->k > 1 << 18))
    {
        float *row = malloc((size_t)weights->k * sizeof *row);
        out_of_memory = !row;
#pragma omp for
        for (int64_t i = 0; i < count; i++) {
            if (!row)
                continue;
            int64_t n = rows ? rows[i] : i;
            bool exists = n >= 0 && n < weights->n;
            if (exists)
                t4_ref_weight_row(weights, n, row);
            for (int64_t k = 0; k < weights->k; k++)
                raised |=
                    t4_ref_store_output(out, dtype, i * weights->k + k, exists ? row[k] : NAN);
        }
        free(row);
    }
    *flags |= raised;
    return out_of_memory ? T4_NO_MEMORY(error, "a row of weights") : T4_OK;
}

t4_status t4_ref_dequant(const t4_weights *weights, t4_dtype dtype, void *out, uint32_t *flags,
                         t4_error *error)
{
    return t4_ref_dequant_rows(weights, NULL, 0, dtype, out, flags, error);
}
