#include "cuda/matmul/int8_plan.h"

#include <inttypes.h>
#include <math.h>

#include "base/error.h"
#include "base/util.h"

static const struct tiling {
    const char *kernels[2];
    int rows, warps, blocks;
} tilings[] = {
#define TILING(name, rows, warps, blocks) {{"w4_" #name, "w8_" #name}, rows, warps, blocks},
    T4_INT8_TILINGS(TILING)
#undef TILING
};

/* There is a block for each tile, so only more shared memory can cap the occupancy. */
static int shared_bytes(const struct tiling *tiling, int cap_percent)
{
    int64_t allowed = t4_max(1, T4_SM_WARPS * cap_percent / 100 / tiling->warps);
    if (cap_percent && allowed < tiling->blocks)
        return (int)(T4_SM_SHARED_BYTES / allowed / 1024 * 1024);
    return T4_INT8_STAGES * tiling->rows * T4_RUN_ROW_BYTES;
}

/* In proportion to the time on a T4, in rows of one warp. Power sets the pace, so the mean work of
 * an SM counts for far more than the busiest one's, until the clock can rise no further. */
static double cost_of(const t4_int8_grid *grid, int64_t m, int sms)
{
    int64_t warps = grid->threads / 32, blocks = grid->tiles_m * grid->tiles_n;
    double mean = (double)((m + T4_INT8_ENERGY_ROWS * grid->tiles_m) * grid->tiles_n * warps) / sms;
    int64_t busiest =
        t4_round_up(t4_ceil_div(blocks, sms) * warps, 4) * (grid->block_m + T4_INT8_CYCLE_ROWS);
    return fmax(0.85 * mean + 0.15 * (double)busiest, 0.55 * (double)busiest);
}

t4_int8_grid t4_int8_make_grid(int bits, int64_t tiles, const t4_matmul_options *options, int sms)
{
    t4_int8_grid best = {0};
    for (const struct tiling *tiling = tilings; tiling < tilings + T4_COUNT(tilings); tiling++)
        for (int block_m = T4_INT8_ROW_UNIT; block_m <= tiling->rows; block_m += T4_INT8_ROW_UNIT) {
            t4_int8_grid grid = {tiling->kernels[bits == 8],
                                 block_m,
                                 32 * tiling->warps,
                                 shared_bytes(tiling, options->occupancy_percent),
                                 t4_ceil_div(options->m, block_m),
                                 t4_ceil_div(tiles, tiling->warps)};
            if (!best.kernel || cost_of(&grid, options->m, sms) < cost_of(&best, options->m, sms))
                best = grid;
        }
    return best;
}

static t4_int8_runs runs_of(const t4_packing *packing, int block_m)
{
    const t4_packed *w = &packing->layout;
    /* A lone group also covers the last step's padding. */
    int64_t group = w->groups == 1 ? w->columns : t4_round_up(packing->group_size, T4_LANE_COLUMNS);
    int64_t count = w->columns / group * t4_ceil_div(group, T4_RUN_COLUMNS) +
                    t4_ceil_div(w->columns % group, T4_RUN_COLUMNS);
    return (t4_int8_runs){(unsigned)block_m, (unsigned)group, (unsigned)count};
}

static t4_status plan_quantize(const t4_planner *to, const t4_int8_params *product, t4_address x,
                               t4_dtype dtype, int bits, t4_error *error)
{
    const t4_int8_runs *runs = &product->runs;
    int64_t rows = t4_round_up(product->m, T4_INT8_ROW_UNIT);
    t4_quantize_params p = {{.x = x,
                             .staged = product->x,
                             .inputs = product->w.inputs,
                             .flags = product->y.flags,
                             .dtype = dtype,
                             .m = product->m,
                             .k = product->w.k,
                             .columns = product->w.columns},
                            *runs,
                            (unsigned)t4_ceil_div(runs->group_columns, T4_RUN_COLUMNS),
                            (unsigned)rows,
                            (unsigned)bits};
    int64_t blocks = t4_ceil_div(rows * runs->count, T4_QUANTIZE_THREADS / T4_RUN_LANES);
    int64_t row_bytes = p.stage.k * (int64_t)t4_dtype_size(dtype);
    bool gathers = p.stage.inputs && p.stage.k % T4_VEC8 == 0 && row_bytes <= T4_SM_SHARED_BYTES;
    t4_launch launch = {
        T4_INT8_MODULE,
        gathers ? "quantize_gathered" : "quantize",
        {t4_resident_grid(gathers ? rows : blocks, to->target->sms, T4_QUANTIZE_THREADS)},
        T4_QUANTIZE_THREADS,
        gathers ? (uint32_t)row_bytes : 0};
    return t4_plan_launch(to->plan, &launch, &p, sizeof p, error);
}

t4_status t4_plan_matmul_int8(const t4_planner *to, const t4_packing *packing, int bits,
                              const t4_matmul_options *options, const t4_matmul_buffers *buffers,
                              t4_error *error)
{
    if (options->m == 0)
        return T4_OK;
    t4_int8_grid grid = t4_int8_make_grid(bits, packing->layout.tiles, options, to->target->sms);
    /* Codes are stored unsigned if the packing has zeros, and else in two's complement. */
    bool is_unsigned = packing->layout.bytes != 0;
    t4_int8_params p = {.w = t4_place_packing(packing, buffers->packed),
                        .y = {buffers->y, buffers->flags, options->y_dtype},
                        .runs = runs_of(packing, grid.block_m),
                        .m = (unsigned)options->m,
                        .tiles_m = (unsigned)grid.tiles_m,
                        .tiles_n = (unsigned)grid.tiles_n,
                        .f16_scales = packing->f16_scales,
                        .flip = bits == 4 ? 0x88888888 * !is_unsigned : 0x80808080 * is_unsigned};
    p.bias_dtype = t4_place_bias(&p.w, options->bias, options->bias_dtype);
    int64_t blocks = grid.tiles_m * grid.tiles_n, runs = grid.tiles_m * grid.block_m * p.runs.count;
    if (t4_max(blocks, runs) > INT32_MAX)
        return T4_BAD_INPUT(
            error, "M = %" PRId64 " makes more than 2^31 output tiles or runs; split the batch",
            options->m);
    p.x = t4_plan_scratch(to->plan, to->workspace, (size_t)runs * T4_RUN_ROW_BYTES);
    T4_TRY(plan_quantize(to, &p, buffers->x, options->x_dtype, bits, error));
    t4_launch launch = {T4_INT8_MODULE,
                        grid.kernel,
                        {(uint32_t)blocks},
                        (uint32_t)grid.threads,
                        (uint32_t)grid.shared_bytes};
    return t4_plan_launch(to->plan, &launch, &p, sizeof p, error);
}
