#include "predict/int8.h"

#include <stdio.h>

#include "base/util.h"
#include "cuda/matmul/int8_plan.h"
#include "lib/matmul/pack.h"

/* The costs are those of tiles of 128 rows. Shorter ones decode the weights more often. */
static double over_tall_tiles(double rows, double fixed_rows)
{
    return (1 + fixed_rows / rows) / (1 + fixed_rows / 128);
}

t4_work t4_int8_work(const t4_profile *profile, t4_format format, int64_t m, int64_t n, int64_t k)
{
    int bits = t4_format_bits(format);
    t4_int8_grid grid = t4_int8_make_grid(bits, t4_ceil_div(n, T4_TILE_ROWS),
                                          &(t4_matmul_options){.m = m}, profile->sms);
    int64_t blocks = grid.tiles_m * grid.tiles_n;
    double weights = (double)(n * k), x = 2.0 * (double)(m * k);
    double rows = (double)t4_round_up(m, T4_INT8_ROW_UNIT), tile_rows = rows / (double)grid.tiles_m;
    double codes = rows * (double)(t4_ceil_div(k, T4_RUN_COLUMNS) * T4_RUN_ROW_BYTES);
    t4_work work = {weights * t4_packed_bytes_a_weight(format) + x + codes,
                    2.0 * (double)(m * n) + codes,
                    2 * weights * (double)m,
                    weights * rows,
                    .fill = (double)blocks / (double)t4_round_up(blocks, profile->sms),
                    .launches = 2};
    snprintf(work.kernel, sizeof work.kernel, "%s w%d", T4_INT8_MODULE, bits);
    t4_price_work(profile, &work);
    work.joules *= over_tall_tiles(tile_rows, T4_INT8_ENERGY_ROWS);
    /* Where m8n8k16 is no quicker than m16n8k8, as on Hopper, the halving was wrong. */
    work.busy_us *=
        over_tall_tiles(tile_rows, T4_INT8_CYCLE_ROWS) * 2 * profile->mma_f16 / profile->mma_s8;
    /* Quantising x comes first, at the speed of a copy. */
    work.busy_us += 1e6 * (x + codes) / profile->copy_bytes * work.fill;
    return work;
}
