#include "cuda/matmul/plan.h"

#include <assert.h>
#include <inttypes.h>

#include "base/error.h"
#include "base/util.h"

_Static_assert((int)T4_KERNEL_F16 == T4_F16 && (int)T4_KERNEL_BF16 == T4_BF16 &&
                   (int)T4_KERNEL_F32 == T4_F32,
               "kernels take a t4_dtype as it is");

static bool reads_in_order(const t4_packed *w)
{
    return !w->inputs && w->columns == w->k;
}

static bool has_whole_vec8s(const t4_packed *w)
{
    return !w->inputs && w->k % T4_VEC8 == 0;
}

/* The shared memory in which a block of the joined kernel converts bf16 x, and so saves the staging
 * launch; or 0. Every block does so, which pays up to eight vec8s a thread. */
static int converted_bytes(const t4_packed *w, t4_dtype x_dtype, int64_t m, int k_slices)
{
    int64_t rows = t4_min(m, t4_joined_tiling.block_m), values = rows * w->columns;
    int64_t bytes = 4 * t4_joined_tiling.block_m + 2 * values + rows * T4_JOINED_ROW_PADDING;
    bool pays = values <= 8 * T4_VEC8 * 32 * k_slices &&
                bytes + t4_tiling_shared_bytes(&t4_joined_tiling, k_slices) <= T4_SM_SHARED_BYTES;
    return x_dtype == T4_BF16 && has_whole_vec8s(w) && pays ? (int)bytes : 0;
}

bool t4_joined_takes_x(t4_matmul_params *p, int k_slices, int *shared_bytes)
{
    int converted = converted_bytes(&p->w, (t4_dtype)p->x_dtype, p->m, k_slices);
    bool takes = converted || (p->x_dtype == T4_F16 && has_whole_vec8s(&p->w));
    *shared_bytes = t4_tiling_shared_bytes(&t4_joined_tiling, k_slices) + converted;
    p->x_columns = takes ? p->w.k : p->w.columns;
    p->plain_steps = converted ? 0 : p->x_columns / (2 * T4_STEP_COLUMNS) * 2;
    return takes;
}

t4_matmul_grid t4_forward_grid(const t4_grid_request *request)
{
    const t4_matmul_options *options = request->options;
    int rows = t4_joined_tiling.block_m;
    /* That kernel is not persistent, so it keeps no cap below the 50% that its registers allow. */
    if (!request->wish.kernel && request->path == T4_PATH_MMA && options->m <= rows &&
        t4_occupancy_cap(options) >= 50 &&
        converted_bytes(request->w, options->x_dtype, options->m, request->k_slices))
        return t4_make_grid(request, &t4_joined_tiling, request->k_slices, rows);
    return t4_choose_grid(request);
}

t4_packed t4_place_packing(const t4_packing *packing, t4_address base)
{
    t4_packed w = packing->layout;
    w.codes = base;
    unsigned long long *arrays[] = {&w.scales,    &w.bytes, &w.table,
                                    &w.exponents, &w.bias,  &w.inputs};
    for (size_t i = 0; i < T4_COUNT(arrays); i++)
        *arrays[i] += *arrays[i] ? base : 0;
    return w;
}

t4_packed_arrays t4_arrays_of(const t4_packed *w)
{
    return (t4_packed_arrays){w->codes,     w->scales, w->bytes,        w->table,
                              w->exponents, w->bias,   w->scale_offset, w->exponent};
}

t4_dtype t4_place_bias(t4_packed *w, t4_address bias, t4_dtype dtype)
{
    w->bias = bias ? bias : w->bias;
    return bias ? dtype : T4_F32;
}

static t4_address place_nans(const t4_packing *packing, t4_address base)
{
    return packing->row_nans ? base + packing->row_nans : 0;
}

/* Points the matmul at a staged copy of x, if it cannot read the caller's. */
static t4_status plan_staging(t4_matmul_params *p, t4_path path, int sms,
                              const t4_workspace *workspace, t4_plan *plan, t4_error *error)
{
    bool as_planes = path == T4_PATH_MMA && p->x_dtype != T4_F16;
    if (!as_planes && reads_in_order(&p->w))
        return T4_OK;
    p->planes = as_planes && p->x_dtype == T4_F32 ? 3 : 1;
    size_t element_size = as_planes ? 2 * p->planes : t4_dtype_size((t4_dtype)p->x_dtype);
    t4_stage_params stage = {.x = p->x,
                             .inputs = p->w.inputs,
                             .flags = p->y.flags,
                             .dtype = p->x_dtype,
                             .planes = p->planes,
                             .m = p->m,
                             .k = p->w.k,
                             .columns = p->w.columns};
    p->x = stage.staged = t4_plan_scratch(plan, workspace, element_size * p->m * p->w.columns);
    if (as_planes)
        p->x_exponents = stage.exponents = t4_plan_scratch(plan, workspace, 4 * (size_t)p->m);
    t4_launch launch = {T4_STAGE_MODULE,
                        as_planes ? "stage_planes" : "stage_gather",
                        {t4_resident_grid(p->m, sms, T4_STAGE_THREADS)},
                        T4_STAGE_THREADS,
                        4 * T4_STAGE_THREADS / 32};
    return t4_plan_launch(plan, &launch, &stage, sizeof stage, error);
}

/* Fills in all but the layer, y and the known flags, and plans what comes before the main kernel.
 */
static t4_status prepare(t4_matmul_params *p, const t4_matmul_options *options,
                         const t4_matmul_grid *grid, t4_address x, const t4_workspace *workspace,
                         t4_plan *plan, t4_error *error)
{
    if (grid->items > INT32_MAX)
        return T4_BAD_INPUT(error,
                            "M = %" PRId64 " makes more than 2^31 output tiles; split the batch",
                            options->m);
    p->x = x;
    p->counters = workspace->counters;
    p->x_dtype = options->x_dtype;
    p->planes = 1;
    p->m = (unsigned)options->m;
    p->splits = (unsigned)grid->splits;
    p->chain_steps = (unsigned)grid->chain_steps;
    p->tiles_m = (unsigned)grid->tiles_m;
    p->tiles_n = (unsigned)grid->tiles_n;
    p->items = (unsigned)grid->items;
    p->tile_rows = (unsigned)grid->tile_rows;
    p->turn_steps = (unsigned)grid->turn_steps;
    p->whole_waves = (unsigned)grid->whole_waves;
    p->share_steps = (unsigned)grid->share_steps;
    plan->uses_counters = true;
    T4_TRY(plan_staging(p, grid->tiling->path, grid->sms, workspace, plan, error));
    if (p->splits > 1)
        p->partials = t4_plan_scratch(plan, workspace, t4_partial_bytes(grid));
    if (p->share_steps) {
        p->handovers = t4_plan_scratch(plan, workspace, t4_handover_bytes(grid));
        p->handover_counters = p->counters + T4_COUNTER_BYTES - 4 * (t4_address)grid->blocks;
    }
    return T4_OK;
}

static t4_launch launch_of(const t4_packing *packing, const t4_matmul_grid *grid)
{
    return (t4_launch){packing->module,
                       grid->tiling->kernel,
                       {(uint32_t)grid->blocks},
                       (uint32_t)grid->threads,
                       (uint32_t)grid->shared_bytes};
}

static t4_matmul_part part_of(const t4_joined_layer *layer, const t4_joined_args *args, int index)
{
    t4_packed w = t4_place_packing(layer->packing, layer->packed);
    t4_dtype bias_dtype = t4_place_bias(&w, args->bias[index], args->bias_dtype);
    return (t4_matmul_part){t4_arrays_of(&w),
                            args->y[index],
                            place_nans(layer->packing, layer->packed),
                            w.n,
                            w.tiles,
                            bias_dtype,
                            .known_flags =
                                layer->packing->mma_loses_bits ? T4_FLAG_WEIGHT_UNDERFLOW : 0};
}

t4_status t4_plan_joined(const t4_planner *to, const t4_joined_layer *layers, int count,
                         const t4_joined_args *args, int k_slices, int64_t chain_steps,
                         t4_error *error)
{
    _Static_assert(sizeof(t4_joined_params) <= T4_MAX_PARAMS_BYTES,
                   "the parameters must fit a step");
    _Static_assert((int)T4_JOINED_MAX_LAYERS == T4_MATMUL_PARTS, "a layer is a part");
    if (args->m == 0)
        return T4_OK;
    t4_joined_params p = {
        .common = {.w = t4_place_packing(layers->packing, layers->packed),
                   .y = {0, args->flags, args->y_dtype},
                   .x = args->x,
                   .x_dtype = args->x_dtype,
                   .planes = 1,
                   .m = (unsigned)args->m,
                   .splits = 1,
                   .chain_steps = (unsigned)chain_steps,
                   .tiles_m = (unsigned)t4_ceil_div(args->m, t4_joined_tiling.block_m)}};
    t4_matmul_params *common = &p.common;
    for (int i = 0; i < T4_MATMUL_PARTS; i++) {
        if (i < count)
            p.parts[i] = part_of(&layers[i], args, i);
        p.parts[i].first_item = common->items;
        common->items += common->tiles_m * p.parts[i].tiles;
    }
    int shared_bytes;
    if (!t4_joined_takes_x(common, k_slices, &shared_bytes)) {
        T4_TRY(plan_staging(common, T4_PATH_MMA, to->target->sms, to->workspace, to->plan, error));
        common->x_dtype = T4_F16;
    }
    t4_launch launch = {layers->packing->module,
                        t4_joined_tiling.kernel,
                        {common->items},
                        32 * (uint32_t)k_slices,
                        (uint32_t)shared_bytes};
    return t4_plan_launch(to->plan, &launch, &p, sizeof p, error);
}

t4_status t4_plan_matmul(const t4_packing *packing, const t4_matmul_options *options,
                         const t4_matmul_grid *grid, const t4_matmul_buffers *buffers,
                         const t4_workspace *workspace, t4_plan *plan, t4_error *error)
{
    if (grid->items == 0)
        return T4_OK;
    if (grid->tiling == &t4_joined_tiling)
        return t4_plan_joined(
            &(t4_planner){&(t4_target){.sms = grid->sms}, workspace, .plan = plan},
            &(t4_joined_layer){packing, buffers->packed}, 1,
            &(t4_joined_args){options->m,
                              options->x_dtype,
                              options->y_dtype,
                              options->bias_dtype,
                              .x = buffers->x,
                              {buffers->y},
                              {options->bias},
                              buffers->flags},
            grid->k_slices, grid->chain_steps, error);
    bool loses_bits = grid->tiling->path == T4_PATH_MMA &&
                      (t4_is_for_one_slice(grid->tiling) ? packing->one_slice_loses_bits
                                                         : packing->mma_loses_bits);
    t4_matmul_params p = {.w = t4_place_packing(packing, buffers->packed),
                          .y = {buffers->y, buffers->flags, options->y_dtype},
                          .nans = place_nans(packing, buffers->packed),
                          .known_flags = loses_bits ? T4_FLAG_WEIGHT_UNDERFLOW : 0};
    p.bias_dtype = t4_place_bias(&p.w, options->bias, options->bias_dtype);
    T4_TRY(prepare(&p, options, grid, buffers->x, workspace, plan, error));
    t4_launch launch = launch_of(packing, grid);
    return t4_plan_launch(plan, &launch, &p, sizeof p, error);
}

t4_packing t4_transposed_shape(const t4_packing *packing)
{
    const t4_packed *own = &packing->layout;
    t4_packing turned = *packing;
    t4_packed *w = &turned.layout;
    w->n = own->inputs ? own->columns : own->k;
    w->tiles = own->columns / T4_TILE_ROWS;
    w->k = own->n;
    w->columns = (unsigned)t4_round_up(own->n, 2 * T4_STEP_COLUMNS);
    w->steps = w->columns / T4_STEP_COLUMNS;
    w->bias = w->inputs = 0;
    turned.row_nans = packing->column_nans;
    return turned;
}

t4_status t4_plan_backward_input(const t4_packing *packing, const t4_matmul_options *options,
                                 const t4_matmul_grid *grid, const t4_matmul_buffers *buffers,
                                 const t4_workspace *workspace, t4_plan *plan, t4_error *error)
{
    if (grid->items == 0)
        return T4_OK;
    const t4_packed *w = &packing->layout;
    t4_packing turned = t4_transposed_shape(packing);
    t4_backward_params p = {
        {.w = t4_place_packing(&turned, buffers->packed),
         .y = {buffers->y, buffers->flags, options->y_dtype},
         .nans = place_nans(&turned, buffers->packed),
         .known_flags = packing->backward_loses_bits ? T4_FLAG_WEIGHT_UNDERFLOW : 0},
        w->n,
        w->k,
        w->columns,
        w->tiles,
        w->steps};
    T4_TRY(prepare(&p.matmul, options, grid, buffers->x, workspace, plan, error));
    t4_launch launch = launch_of(packing, grid);
    if (!w->inputs)
        return t4_plan_launch(plan, &launch, &p, sizeof p, error);

    /* Reordered columns stay in f32 until they are put in their places. */
    t4_scatter_params scatter = {
        .out = p.matmul.y,
        .values = t4_plan_scratch(plan, workspace, (size_t)4 * p.matmul.m * w->columns),
        .inputs = buffers->packed + w->inputs,
        .m = p.matmul.m,
        .k = w->k,
        .columns = w->columns,
        .known_flags = p.matmul.known_flags};
    p.matmul.y = (t4_output_params){scatter.values, 0, T4_F32};
    T4_TRY(t4_plan_launch(plan, &launch, &p, sizeof p, error));
    launch = (t4_launch){T4_STAGE_MODULE,
                         "stage_scatter",
                         {t4_resident_grid(scatter.m, grid->sms, T4_STAGE_THREADS)},
                         T4_STAGE_THREADS,
                         0};
    return t4_plan_launch(plan, &launch, &scatter, sizeof scatter, error);
}

t4_status t4_plan_dequant(const t4_packing *packing, t4_dtype dtype, int64_t count,
                          const t4_target *target, const t4_matmul_buffers *buffers, t4_plan *plan,
                          t4_error *error)
{
    t4_dequant_params p = {t4_place_packing(packing, buffers->packed),
                           {buffers->y, buffers->flags, dtype},
                           buffers->x,
                           .count = (unsigned)count};
    p.items = (unsigned)((p.rows ? t4_ceil_div(count, T4_DEQUANT_SHARES) : p.w.tiles) *
                         t4_ceil_div(p.w.steps, T4_DEQUANT_STEPS));
    uint32_t blocks = t4_resident_grid(p.items, target->sms, T4_DEQUANT_THREADS);
    t4_launch launch = {packing->module, "dequant", {blocks}, T4_DEQUANT_THREADS, 0};
    return t4_plan_launch(plan, &launch, &p, sizeof p, error);
}
