#include "cuda/experts/plan.h"

#include <assert.h>

#include "base/error.h"
#include "base/util.h"
#include "cuda/experts/params.h"

typedef struct grouped_plan {
    const t4_planner *to;
    const t4_stack *stack;
    const t4_grouped_args *args;
    const t4_tiling *tiling;
    int k_slices;
    unsigned choices, groups;
    t4_matmul_params p; /* expert 0's product */
    t4_error *error;
} grouped_plan;

static t4_address scratch(const grouped_plan *plan, size_t size)
{
    return t4_plan_scratch(plan->to->plan, plan->to->workspace, size);
}

/* Sorts the choices, and brings their rows of x together. */
static t4_status plan_routing(grouped_plan *plan)
{
    t4_matmul_params *p = &plan->p;
    t4_routing *routing = &p->routing;
    size_t m = plan->choices;
    /* Each expert's last group may have one row, and so may that of the bad choices. */
    int64_t rows = plan->tiling->block_m, ragged = t4_min(plan->choices, routing->count + 1);
    plan->groups = (unsigned)(ragged + (plan->choices - ragged) / rows);
    routing->groups = scratch(plan, sizeof(t4_group) * plan->groups);
    routing->slots = scratch(plan, 4 * m);
    t4_route_params route = {*routing, scratch(plan, 4 * m), plan->choices, (unsigned)rows,
                             plan->groups};
    t4_launch launch = {T4_ROUTE_MODULE,
                        "route",
                        {1},
                        (uint32_t)t4_min(t4_round_up(plan->choices, 32), T4_ROUTE_THREADS),
                        12 * (routing->count + 2)};
    T4_TRY(t4_plan_launch(plan->to->plan, &launch, &route, sizeof route, plan->error));

    p->planes = p->x_dtype == T4_F32 ? 3 : 1;
    t4_routed_stage_params stage = {{.x = p->x,
                                     .staged = scratch(plan, 2 * m * p->planes * p->w.columns),
                                     .exponents = p->x_dtype == T4_F16 ? 0 : scratch(plan, 4 * m),
                                     .inputs = p->w.inputs,
                                     .flags = p->y.flags,
                                     .dtype = p->x_dtype,
                                     .planes = p->planes,
                                     .m = plan->choices,
                                     .k = p->w.k,
                                     .columns = p->w.columns},
                                    *routing,
                                    route.slot_groups};
    p->x = stage.all.staged;
    p->x_exponents = stage.all.exponents;
    p->x_dtype = T4_F16;
    p->x_columns = p->w.columns;
    p->plain_steps = p->w.steps;
    launch = (t4_launch){T4_STAGE_MODULE,
                         "stage_routed",
                         {t4_resident_grid(plan->choices, plan->to->target->sms, T4_STAGE_THREADS)},
                         T4_STAGE_THREADS,
                         4 * T4_STAGE_THREADS / 32};
    return t4_plan_launch(plan->to->plan, &launch, &stage, sizeof stage, plan->error);
}

static t4_status plan_product(grouped_plan *plan)
{
    t4_matmul_params *p = &plan->p;
    const t4_tiling *tiling = plan->tiling;
    int shared_bytes = t4_tiling_shared_bytes(tiling, plan->k_slices);
    bool is_lone = tiling == &t4_joined_tiling && plan->args->tokens == 1;
    plan->groups = plan->choices;
    if (!is_lone || !t4_joined_takes_x(p, plan->k_slices, &shared_bytes))
        T4_TRY(plan_routing(plan));
    t4_launch launch = {plan->stack->first.module,
                        tiling->kernel,
                        {p->items, plan->groups},
                        (uint32_t)(32 * tiling->warps_n * plan->k_slices),
                        (uint32_t)shared_bytes};
    if (plan->args->transposed) {
        const t4_packed *w = &plan->stack->first.layout;
        t4_backward_params params = {*p, w->n, w->k, w->columns, w->tiles, w->steps};
        return t4_plan_launch(plan->to->plan, &launch, &params, sizeof params, plan->error);
    }
    if (tiling != &t4_joined_tiling)
        return t4_plan_launch(plan->to->plan, &launch, p, sizeof *p, plan->error);
    t4_joined_params params = {.common = *p};
    return t4_plan_launch(plan->to->plan, &launch, &params, sizeof params, plan->error);
}

/* Reordered columns stay in f32 until they are put in their places. */
static t4_status plan_scattered_product(grouped_plan *plan)
{
    t4_matmul_params *p = &plan->p;
    t4_routed_scatter_params params = {{.out = p->y,
                                        .values = scratch(plan, (size_t)4 * plan->choices * p->w.n),
                                        .m = plan->choices,
                                        .k = plan->stack->first.layout.k,
                                        .columns = p->w.n},
                                       p->routing};
    p->y.values = params.scatter.values;
    p->y.dtype = T4_F32;
    T4_TRY(plan_product(plan));
    t4_launch launch = {T4_FINISH_MODULE,
                        "scatter",
                        {t4_resident_grid(plan->choices, plan->to->target->sms, T4_FINISH_THREADS)},
                        T4_FINISH_THREADS,
                        0};
    return t4_plan_launch(plan->to->plan, &launch, &params, sizeof params, plan->error);
}

static t4_status plan_finish(const grouped_plan *plan, t4_address products, unsigned outputs)
{
    const t4_grouped_args *args = plan->args;
    t4_finish_params p = {{args->y, args->flags, args->y_dtype},
                          products,
                          args->scores,
                          args->scores_dtype,
                          (unsigned)args->top_k,
                          args->gate ? plan->choices : (unsigned)args->tokens,
                          args->gate ? outputs / 2 : outputs,
                          args->alpha,
                          args->limit};
    static const char *const kernels[] = {[T4_GATE_NONE] = "add_choices",
                                          [T4_GATE_SILU] = "gate_silu",
                                          [T4_GATE_CLAMPED] = "gate_clamped"};
    int64_t blocks = t4_ceil_div(p.rows * t4_ceil_div(p.width, T4_VEC8), T4_FINISH_THREADS);
    t4_launch launch = {T4_FINISH_MODULE,
                        kernels[args->gate],
                        {t4_resident_grid(blocks, plan->to->target->sms, T4_FINISH_THREADS)},
                        T4_FINISH_THREADS,
                        0};
    return t4_plan_launch(plan->to->plan, &launch, &p, sizeof p, plan->error);
}

t4_status t4_plan_grouped(const t4_planner *to, const t4_stack *stack, const t4_grouped_args *args,
                          t4_grouped_order order, t4_error *error)
{
    if (args->tokens == 0)
        return T4_OK;
    const t4_packing *first = &stack->first;
    t4_packing shape = args->transposed ? t4_transposed_shape(first) : *first;
    const t4_tiling *tiling = args->transposed  ? t4_tiling_at(true, 0)
                              : order.is_decode ? &t4_joined_tiling
                                                : &t4_grouped_tiling;
    assert(!tiling->k_slices || tiling->k_slices == order.k_slices);
    unsigned choices = (unsigned)(args->tokens * args->top_k),
             outputs = args->transposed ? first->layout.k : first->layout.n,
             items = (unsigned)t4_ceil_div(shape.layout.tiles, tiling->warps_n);
    grouped_plan plan = {to, stack, args, tiling, order.k_slices, choices, .error = error};
    bool finishes = args->adds_choices || args->gate;
    t4_address products =
        finishes ? scratch(&plan, t4_dtype_size(args->y_dtype) * choices * outputs) : args->y;
    plan.p = (t4_matmul_params){
        .w = t4_place_packing(&shape, stack->memory),
        .y = {products, args->flags, args->y_dtype},
        .x = args->x,
        .x_dtype = args->x_dtype,
        .bias_dtype = args->bias_dtype,
        .planes = 1,
        .m = 1,
        .splits = 1,
        .chain_steps = (unsigned)order.chain_steps,
        .tiles_m = 1,
        .tiles_n = items,
        .items = items,
        .tile_rows = (unsigned)tiling->block_m,
        .whole_waves = 2,
        .routing = {.choices = args->choices,
                    .trailer = stack->memory + first->bytes - T4_TRAILER_BYTES,
                    .count = (unsigned)stack->count,
                    .stride = (unsigned)first->bytes,
                    .choices_a_row = args->x_for_each_choice ? 1 : (unsigned)args->top_k}};
    plan.p.w.bias = args->bias;
    T4_TRY(args->transposed && first->layout.inputs ? plan_scattered_product(&plan)
                                                    : plan_product(&plan));
    return finishes ? plan_finish(&plan, products, outputs) : T4_OK;
}
