/* Runs our kernels' machine code on one modelled SM, and writes predict/costs.def.
 *
 * Usage: model_costs             prints the table
 *        model_costs STRIDE      holds every STRIDE'th row of the built-in one to a fresh replay */
#include <stdio.h>
#include <stdlib.h>

#include "emu/cycles/parameters.h"
#include "emu/run/launch.h"
#include "harness/matmul/generate.h"
#include "harness/matmul/layer_case.h"
#include "lib/dense/dense.h"
#include "predict/model.h"

enum {
    CLOCK_MHZ = 1200, /* about what a T4 sustains */
    MOST_ROWS = 32 * (T4_FORMAT_COUNT + 2)
};

/* Calls of the other operations, long enough that their main loops are what counts. */
static const t4_model_call samples[] = {
    {"matmul_int8", "u4", 128, 256, 4096},
    {"matmul_int8", "s8", 128, 256, 4096},
    {"rmsnorm", "f16", 32, 0, 4096},
    {"rmsnorm_backward", "f16", 32, 0, 4096},
    {"swiglu", "f16", 32, 0, 4096},
    {"swiglu_backward", "f16", 32, 0, 4096},
    {"rope_tables", "f16", 512, 0, 128},
    {"rope", "f16", 16, 32, 128},
    {"saxpy", "f32", 1, 1 << 17, 1},
    {"sgemm", "f32", 256, 256, 512},
    {"linear", "forward", 128, 256, 4096},
    {"linear", "forward", 64, 256, 4096},
    {"dense_matmul", "forward_f16", 1, 256, 4096},
    {"dense_matmul", "forward_f16", 4, 256, 4096},
    {"dense_matmul", "forward_f16", 8, 256, 4096},
    {"dense_matmul", "forward_bf16", 1, 256, 4096},
    {"dense_matmul", "forward_bf16", 4, 256, 4096},
    {"dense_matmul", "forward_bf16", 8, 256, 4096},
    {"dense_matmul", "forward_f32", 4, 256, 4096},
    {"attention", "f16", 512, 1, 512},
    {"attention", "bf16", 512, 1, 512},
    {"attention", "f16", 1, 1, 2048},
    {"attention", "bf16", 1, 1, 2048},
    {"attention_backward", "f16", 384, 1, 384},
    {"adamw", "f16", 0, 64, 1024},
    {"gradient_norm", "f16", 0, 512, 1024},
    {"cross_entropy", "f16", 4, 32768, 1},
};

static t4_kernel_cost tally;
static const t4_profile *t4;
static t4_emu *emu;
static const t4_tiling *replayed;

static t4_status launch_and_tally(t4_device *device, void *module, const t4_kernel_call *call,
                                  t4_error *error)
{
    T4_TRY(t4_emu_backend.launch(device, module, call, error));
    if (strcmp(call->kernel, "quantize") == 0) /* which its formula counts apart */
        return T4_OK;
    const t4_emu_stats *stats = t4_emu_last_stats(emu);
    tally.cycles += stats->timing->total.cycles - LAUNCH_CYCLES;
    tally.picojoules += 1e12 * stats->timing->sm_joules;
    for (size_t i = 0; i < stats->instruction_count; i++)
        if (stats->instructions[i].modelled.busy[T4_PIPE_TENSOR] == 0)
            tally.lane_ops += 32.0 * (double)stats->instructions[i].counters.warp_instructions;
    return T4_OK;
}

/* A small layer would be split along K, which the model counts apart. Decode has the four slices
 * of a wide layer. */
static t4_status plan_unsplit(const void *untyped, const t4_planner *to, bool is_backward,
                              t4_error *error)
{
    const t4_matmul_args *args = untyped;
    const t4_packing *own = &args->layer->packing;
    t4_packing packing = is_backward ? t4_transposed_shape(own) : *own;
    int slices = replayed->k_slices ? replayed->k_slices : 4;
    t4_grid_request request = {&packing.layout,
                               &args->options,
                               to->target,
                               T4_PATH_MMA,
                               slices,
                               packing.layout.steps / slices,
                               .backward = is_backward};
    t4_matmul_grid grid = t4_make_grid(&request, replayed, slices, args->options.m);
    t4_matmul_buffers buffers = t4_matmul_buffers_of(args);
    return (is_backward ? t4_plan_backward_input : t4_plan_matmul)(
        own, &args->options, &grid, &buffers, to->workspace, to->plan, error);
}

static t4_status plan_forward(const void *args, const t4_planner *to, t4_error *error)
{
    return plan_unsplit(args, to, false, error);
}

static t4_status plan_backward(const void *args, const t4_planner *to, t4_error *error)
{
    return plan_unsplit(args, to, true, error);
}

static t4_status build_on_layer(t4_op *op, const t4_model_call *call, t4_case *test,
                                t4_error *error)
{
    const t4_op *row;
    t4_layer_case *state = test->state = t4_case_alloc(test, sizeof *state);
    if (!state)
        return T4_NO_MEMORY(error, "a case");
    T4_TRY(t4_op_find(call->op, &row, error));
    t4_layer_recipe recipe = {(t4_format)t4_op_format(op, call->format), call->n, call->k,
                              .typical = true};
    T4_TRY(t4_generate_weights(&recipe, &(t4_draws){.random = {1}}, test, &state->layer.weights,
                               error));
    state->args.options.m = call->m;
    if (row != &t4_op_dequant)
        op->plan = row == &t4_op_matmul ? plan_forward : plan_backward;
    return t4_layer_case_add_buffers(test, row, error);
}

static t4_status build_blas(const t4_op *op, const t4_model_call *call, t4_case *test,
                            t4_error *error)
{
    t4_saxpy_args *vectors = test->state = t4_case_alloc(test, T4_BUILT_STATE_BYTES);
    t4_gemm *gemm = test->state;
    if (!test->state)
        return T4_NO_MEMORY(error, "a case");
    if (op == &t4_op_saxpy) {
        *vectors = (t4_saxpy_args){.n = call->n, .alpha = 2, .incx = 1, .incy = 1};
        t4_case_add_floats(test, &vectors->x, "x", T4_INPUT, T4_F32, call->n);
        t4_case_add_floats(test, &vectors->y, "y", T4_IN_OUT, T4_F32, call->n);
    } else {
        *gemm = (t4_gemm){
            'N', 'N', call->m, call->n, call->k, 1, .lda = call->m, .ldb = call->k, .ldc = call->m};
        ((t4_gemm_args *)test->state)->tile = T4_SGEMM_TILE_LARGE;
        t4_case_add_floats(test, &gemm->a, "a", T4_INPUT, T4_F32, call->m * call->k);
        t4_case_add_floats(test, &gemm->b, "b", T4_INPUT, T4_F32, call->k * call->n);
        t4_case_add_floats(test, &gemm->c, "c", T4_OUTPUT, T4_F32, call->m * call->n);
    }
    return test->out_of_memory ? T4_NO_MEMORY(error, "a case") : T4_OK;
}

static t4_status replay(t4_device *device, const t4_model_call *call, t4_error *error)
{
    const t4_op *row;
    T4_TRY(t4_op_find(call->op, &row, error));
    t4_op op = *row;
    t4_case test = {0};
    t4_builder builder = {&test,
                          {.format = (int)t4_max(0, t4_op_format(row, call->format))},
                          .usual = {call->m, call->n, call->k}};
    t4_status status = !t4_cases_of(row)->is_themed ? t4_build(row, builder, error)
                       : row->formats == t4_op_matmul.formats
                           ? build_on_layer(&op, call, &test, error)
                           : build_blas(row, call, &test, error);
    test.sms = 1;
    tally = (t4_kernel_cost){0};
    if (status == T4_OK)
        status = t4_case_run(&op, &test, device, &(t4_results){0}, error);
    t4_case_free(&test);
    return status;
}

/* A packed product is run with a given tiling. */
typedef struct sample {
    t4_model_call call;
    const t4_tiling *tiling;
} sample;

static size_t list_samples(sample *list)
{
    size_t count = 0;
    for (int format = 0; format < T4_FORMAT_COUNT; format++) {
        const char *name = t4_format_name((t4_format)format);
        list[count++] = (sample){{"dequant", name, 0, 128, 2048}, NULL};
        const t4_tiling *tiling;
        for (size_t i = 0; (tiling = t4_tiling_at(false, i / 2)); i++)
            if (tiling->path == T4_PATH_MMA)
                list[count++] = (sample){{"matmul", name, i % 2 ? tiling->block_m : tiling->short_m,
                                          tiling->k_slices ? 256 : 512, 4096},
                                         tiling};
        for (size_t i = 0; (tiling = t4_tiling_at(true, i)); i++)
            list[count++] =
                (sample){{"matmul_backward_input", name, tiling->block_m, 4096, 256}, tiling};
    }
    for (size_t i = 0; i < T4_COUNT(samples); i++)
        list[count++] = (sample){samples[i], NULL};
    return count;
}

static t4_status work_of(const sample *one, t4_work *work, t4_error *error)
{
    const t4_model_call *call = &one->call;
    if (!one->tiling)
        return t4_work_of(&(t4_machine){t4, t4_model_constants}, call, work, error);
    t4_format format;
    T4_TRY(t4_format_parse(call->format, &format, error));
    *work = (t4_work){.mma_flops = 2.0 * (double)(call->m * call->n * call->k)};
    t4_name_tiling(work, format, strcmp(call->op, "matmul") != 0, one->tiling, call->m);
    return T4_OK;
}

static bool is_near(double fresh, double kept)
{
    return fabs(fresh / kept - 1) < 0.1;
}

static t4_status write_or_check(t4_device *device, int stride, int *failed, t4_error *error)
{
    static sample list[MOST_ROWS];
    static t4_work works[MOST_ROWS];
    int rows = 0, checked = 0;
    for (size_t i = 0, count = list_samples(list); i < count; i++) {
        t4_work *work = &works[i];
        T4_TRY(work_of(&list[i], work, error));
        size_t first = 0;
        while (strcmp(works[first].kernel, work->kernel) != 0)
            first++;
        if (first < i || (stride && rows++ % stride))
            continue;
        replayed = list[i].tiling;
        T4_TRY(replay(device, &list[i].call, error));
        double units = t4_work_units(work) / T4_COST_UNITS;
        t4_kernel_cost fresh = {work->kernel, tally.cycles / units, tally.lane_ops / units,
                                tally.picojoules / units};
        const t4_kernel_cost *kept = t4_kernel_cost_of(work->kernel);
        if (stride && (checked++, kept) && is_near(fresh.cycles, kept->cycles) &&
            is_near(fresh.lane_ops, kept->lane_ops) && is_near(fresh.picojoules, kept->picojoules))
            continue;
        ++*failed;
        printf("COST(\"%s\", %.4g, %.4g, %.4g)\n", fresh.kernel, fresh.cycles, fresh.lane_ops,
               fresh.picojoules);
    }
    if (stride)
        printf("%s%d passed, %d failed\n",
               *failed ? "Those have changed: run `make model-costs`.\n" : "", checked - *failed,
               *failed);
    return T4_OK;
}

int main(int argc, char **argv)
{
    int stride = argc > 1 ? (int)strtol(argv[1], NULL, 10) : 0, failed = 0;
    t4_error error;
    t4_profile profile;
    t4_device *device = NULL;
    t4_device_options options = {.backend = T4_BACKEND_SASS, .unchecked = true, .count = true};
    t4_backend_calls calls = t4_emu_backend;
    t4_status status = t4_profile_load("t4", &profile, &error);
    if (status == T4_OK)
        status = t4_device_open(&options, &device, &error);
    if (status == T4_OK) {
        t4 = &profile;
        emu = t4_device_emulator(device);
        calls.launch = launch_and_tally;
        device->calls = &calls;
        emu->options.clock_mhz = CLOCK_MHZ;
        emu->options.modelled_sms = 1;
        if (!stride)
            puts("/* Written by `make model-costs`: see t4_kernel_cost. Every figure is modelled. "
                 "*/");
        status = write_or_check(device, stride, &failed, &error);
        t4_device_close(device);
    }
    if (status != T4_OK)
        fprintf(stderr, "model_costs: %s\n", error.message);
    return status != T4_OK || (stride && failed);
}
