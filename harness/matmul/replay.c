/* A whole matmul launch, as machine code on the modelled T4. */
#include "base/environment.h"
#include "base/error.h"
#include "base/power.h"
#include "base/util.h"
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

static t4_status run(t4_device *device, t4_case *test, t4_replayed *replayed, t4_error *error)
{
    const t4_layer_case *state = test->state;
    const t4_layer *layer = &state->layer;
    T4_TRY(t4_case_run(&t4_op_matmul, test, device, &(t4_results){0}, error));
    t4_matmul_grid grid =
        t4_matmul_grid_of(&layer->shape, &layer->packing, &state->args.options, &device->target);
    const t4_emu_timing *timing = t4_emu_last_stats(t4_device_emulator(device))->timing;
    double us = timing->sustained_cycles / timing->sustained_mhz;
    *replayed = (t4_replayed){.kernel = grid.tiling->kernel,
                              .fill = t4_matmul_fill(&grid),
                              .limit = t4_emu_pipe_name(t4_emu_limit(&timing->total)),
                              .cycles = timing->total.cycles,
                              .streaming_mhz = timing->total.cycles * STREAM_BYTES_A_SECOND /
                                               (double)layer->packing.bytes / 1e6,
                              .sustained_us = us,
                              .sustained_mhz = timing->sustained_mhz,
                              .joules = timing->sustained_watts * us / 1e6};
    return T4_OK;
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
