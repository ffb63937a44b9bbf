#include "cuda/layers/plan.h"

#include <string.h>

#include "base/error.h"
#include "base/util.h"
#include "cuda/layers/params.h"

/* The kernel that can read the arrays: see Access in strip.cuh. */
#define KERNEL_FOR(name, is_ragged, is_wide)                                                       \
    ((is_ragged) ? name "_ragged" : (is_wide) ? name "_wide" : name "_narrow")

static t4_launch row_launch(const char *kernel, int64_t rows)
{
    enum {
        SUMS_BYTES = 32
    };
    return (t4_launch){T4_RMSNORM_MODULE, kernel, {(uint32_t)rows}, T4_ROW_THREADS, SUMS_BYTES};
}

static bool reads_f32(const t4_norm_params *p)
{
    return p->x_dtype == T4_F32 || (p->weight && p->weight_dtype == T4_F32) || p->residual ||
           p->residual_out;
}

t4_status t4_plan_rmsnorm(const t4_rmsnorm_args *args, const t4_target *target, t4_plan *plan,
                          t4_error *error)
{
    (void)target;
    t4_rmsnorm_params p = {{args->x, args->weight, args->residual, args->residual_out,
                            args->x_dtype, args->weight_dtype, (unsigned)args->m, (unsigned)args->k,
                            args->epsilon},
                           {args->y, args->flags, args->y_dtype},
                           args->addend,
                           args->unit_offset};
    bool is_ragged = args->k % T4_VEC8,
         is_wide = reads_f32(&p.norm) || (args->addend && args->y_dtype == T4_F32);
    t4_launch launch = row_launch(args->addend ? KERNEL_FOR("rmsnorm_added", is_ragged, is_wide)
                                               : KERNEL_FOR("rmsnorm", is_ragged, is_wide),
                                  args->m);
    return args->m ? t4_plan_launch(plan, &launch, &p, sizeof p, error) : T4_OK;
}

t4_status t4_plan_rmsnorm_backward(const t4_rmsnorm_backward_args *args, const t4_target *target,
                                   t4_plan *plan, t4_error *error)
{
    (void)target;
    t4_rmsnorm_backward_params p = {{args->x, args->weight, args->d_residual, 0, args->x_dtype,
                                     args->weight_dtype, (unsigned)args->m, (unsigned)args->k,
                                     args->epsilon},
                                    {args->dx, args->flags, args->x_dtype},
                                    args->dy,
                                    args->y_dtype,
                                    args->unit_offset};
    bool is_wide = reads_f32(&p.norm) || args->y_dtype == T4_F32;
    t4_launch launch =
        row_launch(KERNEL_FOR("rmsnorm_backward", args->k % T4_VEC8, is_wide), args->m);
    return args->m ? t4_plan_launch(plan, &launch, &p, sizeof p, error) : T4_OK;
}

static const char *element_kernel(bool gelu, bool is_backward, bool is_ragged, bool is_wide)
{
    if (is_backward)
        return gelu ? KERNEL_FOR("geglu_backward", is_ragged, is_wide)
                    : KERNEL_FOR("swiglu_backward", is_ragged, is_wide);
    return gelu ? KERNEL_FOR("geglu", is_ragged, is_wide)
                : KERNEL_FOR("swiglu", is_ragged, is_wide);
}

/* The whole vec8s, and then any elements that are left. */
static t4_status plan_elements(t4_swiglu_params p, int64_t count, bool gelu,
                               const t4_target *target, t4_plan *plan, t4_error *error)
{
    bool is_wide = p.x_dtype == T4_F32 || p.dy_dtype == T4_F32;
    for (int is_rest = 0; is_rest < 2; is_rest++) {
        p.first = p.end;
        p.end = (unsigned long long)(is_rest ? count : count - count % T4_VEC8);
        t4_launch launch = {
            T4_SWIGLU_MODULE,
            element_kernel(gelu, p.dy, is_rest, is_wide),
            {t4_resident_grid(t4_ceil_div((int64_t)(p.end - p.first), T4_RUN_ELEMENTS), target->sms,
                              T4_ROW_THREADS)},
            T4_ROW_THREADS,
            0};
        if (p.end > p.first)
            T4_TRY(t4_plan_launch(plan, &launch, &p, sizeof p, error));
    }
    return T4_OK;
}

t4_status t4_plan_swiglu(const t4_swiglu_args *args, const t4_target *target, t4_plan *plan,
                         t4_error *error)
{
    t4_swiglu_params p = {.gate = args->gate,
                          .up = args->up,
                          .out = {{args->y, args->flags, args->y_dtype}},
                          .x_dtype = args->x_dtype};
    return plan_elements(p, args->count, args->gelu, target, plan, error);
}

t4_status t4_plan_swiglu_backward(const t4_swiglu_backward_args *args, const t4_target *target,
                                  t4_plan *plan, t4_error *error)
{
    t4_swiglu_params p = {.gate = args->gate,
                          .up = args->up,
                          .dy = args->dy,
                          .out = {{args->d_gate, args->flags, args->x_dtype},
                                  {args->d_up, args->flags, args->x_dtype}},
                          .x_dtype = args->x_dtype,
                          .dy_dtype = args->y_dtype};
    return plan_elements(p, args->count, args->gelu, target, plan, error);
}

static const char *gate_up_kernel(const char *module, int64_t m)
{
#define DECODER(name, ...) {"matmul/" #name, "norm_gate_up_8_" #name, "norm_gate_up_16_" #name},
    static const char *const decoders[][3] = {T4_GATE_UP_DECODERS(DECODER)};
    size_t i = 0;
    while (strcmp(decoders[i][0], module) != 0) {
        i++;
        assert(i < T4_COUNT(decoders));
    }
    return decoders[i][m <= 8 ? 1 : 2];
}

/* Small blocks share out more evenly, but each works out the norm, at a tenth of a tile a row. */
static int choose_block_tiles(int64_t tiles, int most, int64_t m, int sms)
{
    int best = 1;
    int64_t least = INT64_MAX;
    for (int size = most; size; size /= 2) {
        int64_t cost = t4_ceil_div(t4_ceil_div(tiles, size), sms) * (10 * size + m);
        best = cost < least ? size : best;
        least = t4_min(least, cost);
    }
    return best;
}

t4_status t4_plan_norm_gate_up(const t4_packed_pair *pair, int k_slices, int64_t chain_steps,
                               const t4_norm_gate_up_args *args, const t4_target *target,
                               t4_plan *plan, t4_error *error)
{
    int64_t m = args->m;
    if (m == 0)
        return T4_OK;
    t4_packed gate = t4_place_packing(pair->packings[0], pair->memory[0]),
              up = t4_place_packing(pair->packings[1], pair->memory[1]);
    t4_dtype gate_bias_dtype = t4_place_bias(&gate, args->gate_bias, args->bias_dtype),
             up_bias_dtype = t4_place_bias(&up, args->up_bias, args->bias_dtype);
    int tile_threads = 2 * 32 * k_slices, most = T4_GATE_UP_THREADS / tile_threads;
    int tiles = choose_block_tiles(gate.tiles, most, m, target->sms), blocks_per_sm = most / tiles;
    assert(blocks_per_sm > 0);
    int64_t step_bytes = 2 * T4_STEP_COLUMNS * (int64_t)k_slices; /* of every chain */
    int64_t row_bytes = (T4_SM_SHARED_BYTES / blocks_per_sm - T4_GATE_UP_NORM_BYTES) / m;
    int64_t held = t4_min(chain_steps, (row_bytes - T4_GATE_UP_ROW_PADDING) / step_bytes / 2 * 2);
    int64_t sums_bytes = (int64_t)tiles * tile_threads * t4_round_up(m, 8) * 4;
    bool loses_bits = pair->packings[0]->mma_loses_bits || pair->packings[1]->mma_loses_bits;
    t4_gate_up_params p = {
        gate,
        t4_arrays_of(&up),
        {args->x, args->weight, args->residual, args->residual_out, args->x_dtype,
         args->weight_dtype, (unsigned)m, gate.k, args->epsilon},
        {args->y, args->flags, args->y_dtype},
        gate_bias_dtype,
        up_bias_dtype,
        (unsigned)__builtin_ctz((unsigned)k_slices),
        (unsigned)chain_steps,
        (unsigned)held,
        (unsigned)t4_max(sums_bytes, m * (held * step_bytes + T4_GATE_UP_ROW_PADDING)),
        loses_bits ? T4_FLAG_WEIGHT_UNDERFLOW : 0};
    _Static_assert(sizeof p <= T4_MAX_PARAMS_BYTES, "the parameters must fit a step");
    t4_launch launch = {
        T4_GATE_UP_MODULE,
        gate_up_kernel(pair->packings[0]->module, m),
        {(uint32_t)t4_min(t4_ceil_div(gate.tiles, tiles), target->sms * blocks_per_sm)},
        (uint32_t)(tiles * tile_threads),
        p.norm_offset + T4_GATE_UP_NORM_BYTES};
    return t4_plan_launch(plan, &launch, &p, sizeof p, error);
}
