#include "cuda/matmul/grid.h"

#include <assert.h>
#include <math.h>
#include <string.h>

#include "base/util.h"
#include "cuda/matmul/tilings.h"

#define ENGINE_Simt T4_PATH_SIMT, false
#define ENGINE_Mma T4_PATH_MMA, false
#define ENGINE_InTurn T4_PATH_MMA, true
#define ENGINE_Transposed T4_PATH_MMA, false
#define FORWARD(name, engine, ...) {"matmul_" #name, ENGINE_##engine, __VA_ARGS__},
#define JOINED(name, engine, ...) "matmul_" #name, ENGINE_##engine, __VA_ARGS__
#define BACKWARD(name, engine, ...) {"backward_" #name, ENGINE_##engine, __VA_ARGS__},
static const t4_tiling forward_tilings[] = {T4_TILINGS(FORWARD)};
static const t4_tiling backward_tilings[] = {T4_BACKWARD_TILINGS(BACKWARD)};
const t4_tiling t4_joined_tiling = {T4_JOINED_TILING(JOINED)},
                t4_grouped_tiling = {T4_GROUPED_TILING(JOINED)};

enum {
    COUNTERS = T4_COUNTER_BYTES / 4,
    MOST_SPLIT_ITEMS = 512, /* bounds the scratch space where the order leaves a choice */
};

/* What an SM spends, in units of one warp's step on one row of x. */
typedef struct prices {
    double decode;  /* for each step of a warp */
    double staging; /* for each step of a row that a team of warps brings to shared memory */
    double latency; /* the least that a round takes */
    double piece;   /* to start and finish one, and again to pass a counter */
    double output;  /* for 32 sums that go to y */
    double spill;   /* and for 32 that go to global memory or come back */
    double slack;   /* the share of idle time that the power cap gives back as a higher clock */
    double idle;    /* what the rest counts for: a hot card has no clock to give */
} prices;

/* A T4's follow the energy in `t4 model launch`, and serve other GPUs too. An H100's are timed. */
static const prices turing = {8, 0.5, 150, 500, 2, 1.5, 0.085, 2},
                    hopper = {24, 0.3, 450, 1000, 2.5, 1.5, 0.02, 1};

const t4_tiling *t4_tiling_at(bool backward, size_t index)
{
    if (backward)
        return index < T4_COUNT(backward_tilings) ? &backward_tilings[index] : NULL;
    return index < T4_COUNT(forward_tilings) ? &forward_tilings[index] : NULL;
}

/* A 70 W card slows its clock under load, so all but decode run few, large warps. */
int t4_occupancy_cap(const t4_matmul_options *options)
{
    return options->occupancy_percent ? options->occupancy_percent : options->m > 16 ? 25 : 75;
}

int t4_tiling_shared_bytes(const t4_tiling *tiling, int k_slices)
{
    int stages = tiling->k_slices ? 2 * tiling->round * tiling->block_m * 2 * T4_STEP_COLUMNS : 0;
    int sums = tiling->pass * tiling->warps_n * T4_TILE_ROWS * 4;
    return k_slices * (int)t4_max(stages, sums);
}

/* As many as a T4's SM holds, within the cap, and at least one. */
static int64_t blocks_per_sm(const t4_matmul_grid *grid, int cap_percent)
{
    assert(grid->threads > 0 && grid->shared_bytes > 0);
    int64_t warps = t4_min(grid->tiling->threads / 32, T4_SM_WARPS * cap_percent / 100);
    return t4_max(1, t4_min(32 * warps / grid->threads, T4_SM_SHARED_BYTES / grid->shared_bytes));
}

t4_matmul_grid t4_make_grid(const t4_grid_request *request, const t4_tiling *tiling, int k_slices,
                            int64_t tile_rows)
{
    t4_matmul_grid grid = {
        .tiling = tiling,
        .sms = request->target->sms,
        .k_slices = tiling->in_turn ? 1 : k_slices,
        .chain_steps = request->chain_steps * (tiling->in_turn ? k_slices : 1),
        .turn_steps = request->chain_steps,
        .splits = t4_ceil_div(request->w->steps, k_slices * request->chain_steps),
        .tile_rows = tile_rows,
        .tiles_m = t4_ceil_div(request->options->m, tile_rows),
        .tiles_n = t4_ceil_div(request->w->tiles, tiling->warps_n),
    };
    grid.threads = 32 * tiling->warps_n * grid.k_slices;
    grid.shared_bytes = t4_tiling_shared_bytes(tiling, grid.k_slices);
    grid.items = grid.tiles_m * grid.tiles_n * grid.splits;
    grid.resident_blocks = grid.sms * blocks_per_sm(&grid, t4_occupancy_cap(request->options));
    grid.blocks = request->options->plain_grid || tiling == &t4_joined_tiling
                      ? grid.items
                      : t4_min(grid.items, grid.resident_blocks);
    grid.whole_waves = t4_ceil_div(grid.items, t4_max(1, grid.blocks)) + 1;
    return grid;
}

/* Shares out the last whole wave and what follows it. False if that cannot be done, or if a block
 * might come to an item's tail before its head is finished. */
static bool hand_over(const t4_grid_request *request, t4_matmul_grid *grid, int64_t unit)
{
    if (request->path != T4_PATH_MMA || request->options->x_dtype == T4_F32 ||
        grid->items <= grid->blocks ||
        grid->blocks + grid->items / grid->splits * (grid->splits > 1) > COUNTERS)
        return false;
    grid->whole_waves = grid->items / grid->blocks - 1;
    int64_t steps = (grid->items - grid->whole_waves * grid->blocks) * grid->chain_steps;
    int64_t least = grid->chain_steps + t4_ceil_div(grid->chain_steps, 8);
    grid->share_steps = t4_round_up(t4_max(t4_ceil_div(steps, grid->blocks), least), unit);
    return grid->share_steps < 2 * grid->chain_steps;
}

/* The items of the busiest block, and of the busiest SM. An unlucky one holds only such blocks,
 * as on an H100, which does not deal them round its SMs in turn. */
static double block_items(const t4_matmul_grid *grid)
{
    return grid->share_steps
               ? (double)grid->whole_waves + (double)grid->share_steps / (double)grid->chain_steps
               : (double)t4_ceil_div(grid->items, grid->resident_blocks);
}

static double sm_items(const t4_matmul_grid *grid, bool is_unlucky)
{
    return grid->share_steps || (is_unlucky && grid->blocks < grid->items)
               ? block_items(grid) * (double)t4_ceil_div(grid->blocks, grid->sms)
               : (double)t4_ceil_div(grid->items, grid->sms);
}

double t4_matmul_fill(const t4_matmul_grid *grid)
{
    return grid->items ? (double)grid->items / grid->sms / sm_items(grid, false) : 0;
}

static double estimate(const t4_grid_request *request, const t4_matmul_grid *grid)
{
    const prices *price = request->target->arch == T4_ARCH_HOPPER ? &hopper : &turing;
    const t4_tiling *tiling = grid->tiling;
    double rows = (double)grid->tile_rows, warps = grid->threads / 32.0;
    double turns = block_items(grid), items = sm_items(grid, price == &hopper);
    double steps = turns * (double)grid->chain_steps;
    double mean = (double)grid->items / grid->sms;
    double idle = price->idle * fmax(0, (1 - price->slack) * items - mean);
    double step = warps * (rows + price->decode) + grid->k_slices * rows * 4 * price->staging;
    /* Fewer than two warps a scheduler leave it idle at times. */
    double cost =
        fmax(step * fmax((mean + idle) / turns, 6 / warps), price->latency / tiling->round) * steps;
    cost += turns * price->piece + items * rows * warps * price->output;
    if (grid->splits > 1)
        cost += turns * price->piece +
                (2 * items + (double)grid->splits) * rows * tiling->warps_n * price->spill;
    /* Half as many barriers. A T4's energy does not show them. */
    if (tiling->round > 1 && price == &hopper)
        cost *= 0.94;
    if (grid->share_steps) {
        double sets = 2 * grid->share_steps % grid->chain_steps == 0 ? 0.5
                      : tiling->in_turn                              ? 1.5
                                                                     : 1;
        cost += 2 * price->piece + 2 * sets * items / turns * rows * warps * price->spill;
    }
    return cost;
}

typedef struct choice {
    t4_matmul_grid grid;
    double cost;
} choice;

static void weigh(const t4_grid_request *request, const t4_matmul_grid *grid, choice *best)
{
    const t4_grid_wish *wish = &request->wish;
    double cost = grid->items ? estimate(request, grid) : 0;
    if (wish->kernel && strcmp(wish->kernel, grid->tiling->kernel) == 0)
        cost -=
            1e12 * (1 + (wish->is_short == (grid->tile_rows < grid->tiling->block_m)) +
                    (wish->one_slice == (grid->k_slices * grid->chain_steps == grid->turn_steps)) +
                    (wish->hands_over == (grid->share_steps > 0)));
    if (cost < best->cost)
        *best = (choice){*grid, cost};
}

/* Each height of tile, with and without handing over. */
static void try_tiling(const t4_grid_request *request, const t4_tiling *tiling, int k_slices,
                       choice *best)
{
    int64_t m = request->options->m;
    if (m > tiling->block_m && !tiling->tall)
        return;
    for (int rows = tiling->short_m;; rows = tiling->block_m) {
        t4_matmul_grid grid = t4_make_grid(request, tiling, k_slices, rows);
        if (grid.splits == 1 || grid.items <= MOST_SPLIT_ITEMS) {
            weigh(request, &grid, best);
            /* Shares of whole half items need half as many cuts. */
            for (int64_t unit = 2;; unit = grid.chain_steps / 2) {
                if (hand_over(request, &grid, unit))
                    weigh(request, &grid, best);
                if (unit >= grid.chain_steps / 2 || grid.chain_steps % 4)
                    break;
            }
        }
        if (rows >= m || rows == tiling->block_m)
            return;
    }
}

t4_matmul_grid t4_choose_grid(const t4_grid_request *request)
{
    int k_slices = request->k_slices;
    /* Chains that are simply added in order can each be a split. */
    bool is_flat = k_slices > 1 && k_slices * request->chain_steps >= request->w->steps;
    choice best = {.cost = INFINITY};
    const t4_tiling *tiling;
    for (size_t i = 0; (tiling = t4_tiling_at(request->backward, i)); i++) {
        if (tiling->path != request->path)
            continue;
        if (!tiling->k_slices) {
            /* The first of these that holds the batch has no rival. */
            if (is_flat || k_slices == 1)
                try_tiling(request, tiling, k_slices, &best);
            if (best.grid.tiling)
                break;
            continue;
        }
        if (request->scales_sums && (k_slices == 1) != t4_is_for_one_slice(tiling))
            continue;
        if (tiling->in_turn || k_slices <= tiling->k_slices)
            try_tiling(request, tiling, k_slices, &best);
        if (is_flat)
            try_tiling(request, tiling, 1, &best);
    }
    assert(best.grid.tiling);
    return best.grid;
}

size_t t4_partial_bytes(const t4_matmul_grid *grid)
{
    const t4_tiling *tiling = grid->tiling;
    return grid->splits > 1 ? (size_t)grid->items *
                                  (size_t)(4 * tiling->block_m * tiling->warps_n * T4_TILE_ROWS)
                            : 0;
}

size_t t4_handover_bytes(const t4_matmul_grid *grid)
{
    const t4_tiling *tiling = grid->tiling;
    int sets = !grid->share_steps ? 0 : tiling->in_turn ? 2 : 1;
    return (size_t)grid->blocks * (size_t)(sets * 4 * tiling->block_m * grid->threads);
}
