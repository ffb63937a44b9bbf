#include "harness/matmul/check_lanes.h"

#include <math.h>
#include <stdlib.h>

#include "base/error.h"
#include "base/util.h"
#include "lib/matmul/pack.h"
#include "ref/isa/float.h"
#include "ref/lanes.h"
#include "ref/matmul.h"
#include "ref/weights.h"

enum {
    WEIGHTS = T4_LANES_ROWS * T4_LANES_COLUMNS
};

static t4_status compare(const t4_weights *weights, const uint32_t *packed, const uint8_t *zeros,
                         const uint32_t *planes, t4_error *error)
{
    float decoded[T4_LANES_COLUMNS / T4_STEP_COLUMNS][T4_LANES_ROWS][T4_STEP_COLUMNS];
    for (size_t step = 0; step < T4_COUNT(decoded); step++)
        t4_ref_decode_step(weights->format,
                           packed + step * 64 * (size_t)t4_formats[weights->format].bits, zeros,
                           planes, decoded[step]);
    for (int n = 0; n < T4_LANES_ROWS; n++) {
        float row[T4_LANES_COLUMNS];
        t4_ref_weight_row(weights, n, row);
        for (int k = 0; k < T4_LANES_COLUMNS; k++) {
            float got = decoded[k / T4_STEP_COLUMNS][n][k % T4_STEP_COLUMNS];
            if (t4_ref_scales_sums(weights)) {
                /* A sum cannot tell the sign of a zero. */
                row[k] =
                    t4_ref_unscaled_value(weights->format, weights->codes[n * weights->k + k]) +
                    0.0f;
                got += 0.0f;
            }
            if (isnan(row[k]) ? !isnan(got) : t4_f32_bits(got) != t4_f32_bits(row[k]))
                return T4_FAIL(error, T4_ERR_MISMATCH,
                               "%s code %d at row %d, column %d: the lanes give %g, the twin %g",
                               t4_format_name(weights->format),
                               weights->codes[n * T4_LANES_COLUMNS + k], n, k, got, row[k]);
        }
    }
    return T4_OK;
}

t4_status t4_check_lanes(t4_format format, const uint8_t *codes, const uint8_t *zeros,
                         t4_error *error)
{
    static const float no_mins[WEIGHTS / 32];
    const t4_meaning *meaning = &t4_formats[format];
    bool is_e8m0 = meaning->scaling == T4_SCALING_E8M0;
    uint8_t mask = (uint8_t)((1 << t4_formats[format].bits) - 1);
    uint8_t own_codes[WEIGHTS], own_zeros[T4_LANES_ROWS], unit_codes[WEIGHTS / 16];
    float unit_scales[WEIGHTS / 32];
    for (int i = 0; i < WEIGHTS; i++)
        own_codes[i] = codes[i] & mask;
    for (int n = 0; n < T4_LANES_ROWS; n++)
        own_zeros[n] = t4_formats[format].codes == T4_CODES_ZEROED ? zeros[n] & mask : 0;
    for (size_t i = 0; i < T4_COUNT(unit_scales); i++)
        unit_scales[i] = 1;
    memset(unit_codes,
           is_e8m0                               ? 127
           : meaning->scaling == T4_SCALING_E4M3 ? 0x38
                                                 : 1,
           sizeof unit_codes);
    t4_weights weights = {.format = format,
                          .n = T4_LANES_ROWS,
                          .k = T4_LANES_COLUMNS,
                          .group_size =
                              t4_is_block_format(format) ? meaning->usual_group : T4_LANES_COLUMNS,
                          .codes = own_codes,
                          .scales = is_e8m0 ? NULL : unit_scales,
                          .zeros = t4_formats[format].codes == T4_CODES_ZEROED ? own_zeros : NULL,
                          .scale_codes = t4_formats[format].sub_group ? unit_codes : NULL,
                          .mins = t4_formats[format].mins ? no_mins : NULL,
                          .min_codes = meaning->mins && meaning->sub_group ? unit_codes : NULL};
    t4_packing packing;
    uint8_t *packed;
    t4_status status = t4_pack(&weights, &packing, &packed, error);
    if (status == T4_OK)
        status =
            compare(&weights, (const uint32_t *)packed, own_zeros,
                    (const uint32_t *)(packed + packing.layout.table + T4_TABLE_PLANES), error);
    free(packed);
    return status;
}
