/* A whole matmul launch, as machine code on the modelled T4. */
#include "base/environment.h"
#include "base/error.h"
#include "base/power.h"
#include "base/util.h"
#include "cuda/matmul/int8_plan.h"
#include "harness/matmul/generate.h"
#include "harness/matmul/layer_case.h"
#include "lib/weights.h"
#include "t4twin/bench.h"
#include "t4twin/emu_stats.h"

#define STREAM_BYTES_A_SECOND 270e9

static t4_status build(const t4_layer_size *size, const t4_matmul_options *options, t4_case *test,
                       t4_error *error)
{
    t4_layer_case *state = test->state = t4_case_alloc(test, sizeof *state);
    if (!state)
        return T4_NO_MEMORY(error, "a layer");
    t4_layer_recipe recipe = {size->format, size->n, size->k, .typical = true};
    T4_TRY(t4_generate_weights(&recipe, &(t4_draws){0}, test, &state->layer.weights, error));
    state->args.options = *options;
    return t4_layer_case_add_buffers(test, &t4_op_matmul, error);
}

/* Adds the last of a call's launches. */
static t4_status add_launch(const t4_op *op, t4_device *device, t4_case *test,
                            t4_replayed *replayed, t4_error *error)
{
    const t4_layer_case *state = test->state;
    T4_TRY(t4_case_run(op, test, device, &(t4_results){0}, error));
    const t4_emu_timing *timing = t4_emu_last_stats(t4_device_emulator(device))->timing;
    double us = timing->sustained_cycles / timing->sustained_mhz;
    replayed->limit = t4_emu_pipe_name(t4_emu_limit(&timing->total));
    replayed->cycles += timing->total.cycles;
    replayed->streaming_mhz =
        replayed->cycles * STREAM_BYTES_A_SECOND / (double)state->layer.packing.bytes / 1e6;
    replayed->sustained_us += us;
    replayed->sustained_mhz = timing->sustained_mhz;
    replayed->joules += timing->sustained_watts * us / 1e6;
    return T4_OK;
}

static t4_status plan_quantising(const void *args, const t4_planner *to, t4_error *error)
{
    T4_TRY(t4_op_matmul_int8.plan(args, to, error));
    to->plan->count = 1;
    return T4_OK;
}

static t4_status run_int8(t4_device *device, t4_case *test, t4_replayed *replayed, t4_error *error)
{
    const t4_layer_case *state = test->state;
    const t4_layer *layer = &state->layer;
    int sms = device->target.sms;
    t4_int8_grid grid = t4_int8_make_grid(t4_format_bits(layer->info.format),
                                          layer->packing.layout.tiles, &state->args.options, sms);
    int64_t blocks = grid.tiles_m * grid.tiles_n;
    *replayed =
        (t4_replayed){grid.kernel, .fill = (double)blocks / (double)t4_round_up(blocks, sms)};
    t4_op quantising = t4_op_matmul_int8;
    quantising.plan = plan_quantising;
    T4_TRY(add_launch(&quantising, device, test, replayed, error));
    return add_launch(&t4_op_matmul_int8, device, test, replayed, error);
}

static t4_status run(t4_device *device, t4_case *test, t4_replayed *replayed, t4_error *error)
{
    const t4_layer_case *state = test->state;
    const t4_layer *layer = &state->layer;
    if (state->args.options.activations == T4_ACTIVATIONS_INT8)
        return run_int8(device, test, replayed, error);
    t4_matmul_grid grid =
        t4_matmul_grid_of(&layer->shape, &layer->packing, &state->args.options, &device->target);
    *replayed = (t4_replayed){grid.tiling->kernel, .fill = t4_matmul_fill(&grid)};
    return add_launch(&t4_op_matmul, device, test, replayed, error);
}

t4_status t4_replay_matmul(const t4_layer_size *size, const t4_matmul_options *options,
                           t4_replayed *replayed, t4_error *error)
{
    T4_DEFAULT_ENVIRONMENT();
    T4_TRY(t4_check_range("the format", size->format, 0, T4_FORMAT_COUNT - 1, error));
    T4_TRY(t4_check_range("M", options->m, 1, T4_REPLAY_MAX_SIZE, error));
    T4_TRY(t4_check_range("N", size->n, 1, T4_REPLAY_MAX_SIZE, error));
    T4_TRY(t4_check_range("K", size->k, 1, T4_REPLAY_MAX_SIZE, error));
    T4_TRY(t4_matmul_check_options(options, error));
    if (options->bias)
        return T4_BAD_INPUT(error, "a replayed matmul takes no bias");
    T4_SCOPED(t4_case_free) t4_case test = {0};
    T4_TRY(build(size, options, &test, error));
    /* At the lowest clock, memory keeps up with the SMs. */
    t4_device_options on = {.backend = T4_BACKEND_SASS,
                            .unchecked = true,
                            .count = true,
                            .clock_mhz = (uint32_t)T4_LOWEST_MHZ};
    t4_device *device;
    T4_TRY(t4_device_open(&on, &device, error));
    t4_status status = run(device, &test, replayed, error);
    t4_device_close(device);
    return status;
}
