/* The models against the emulator's counters, the packer and the toolkit. */
#include "lib/device/device.h"
#include "lib/matmul/pack.h"
#include "predict/model.h"
#include "tests/matmul/layers.h"
#include "tests/support/arrays.h"
#include "tests/support/counting.h"

#if __has_include(<cuda_occupancy.h>)
#include <cuda_occupancy.h>
#define HAS_TOOLKIT
#endif

static t4_profile t4(void)
{
    t4_error error;
    t4_profile profile;
    ASSERT_OK(t4_profile_load("t4", &profile, &error));
    return profile;
}

static test_counts count_on_layer(const t4_op *op, const t4_model_call *call)
{
    t4_error error;
    t4_device *device = counting_device();
    t4_weights weights =
        generated_layer((t4_layer_recipe){(t4_format)t4_op_format(op, call->format), call->n,
                                          call->k, .typical = true},
                        1);
    t4_layer *layer;
    t4_workspace workspace;
    ASSERT_OK(t4_layer_create(device, &weights, &layer, &error));
    ASSERT_OK(t4_workspace_create(device, 1 << 22, &workspace, &error));
    t4_address in = array_of(device, T4_F16, call->n * call->k, NULL).at,
               out = array_of(device, T4_F16, call->n * call->k, NULL).at;
    if (op == &t4_op_dequant)
        ASSERT_OK(t4_dequant(layer, T4_F16, out, 0, &workspace, &error));
    else if (op == &t4_op_matmul)
        ASSERT_OK(t4_matmul(layer, &(t4_matmul_options){.m = call->m, .path = T4_PATH_MMA}, in, out,
                            0, &workspace, &error));
    else
        ASSERT_OK(t4_matmul_backward_input(layer, &(t4_backward_input_options){.m = call->m}, in,
                                           out, 0, &workspace, &error));
    return take_counts();
}

static test_counts count_blas(const t4_op *op, const t4_model_call *call)
{
    t4_error error;
    t4_device *device = counting_device();
    t4_address arrays[3];
    for (int i = 0; i < 3; i++)
        arrays[i] = normal_array(device, T4_F32, 1 << 18, 1, 1).at;
    t4_gemm gemm = {'N',     'N',       call->m, call->n, call->k,   1,      arrays[0],
                    call->m, arrays[1], call->k, 0,       arrays[2], call->m};
    t4_workspace workspace;
    ASSERT_OK(t4_workspace_create(device, 1 << 24, &workspace, &error));
    if (op == &t4_op_saxpy)
        ASSERT_OK(t4_saxpy(device, call->n, 2, arrays[0], 1, arrays[1], 1, NULL, &error));
    else if (op == &t4_op_sgemm)
        ASSERT_OK(t4_sgemm(device, &gemm, T4_SGEMM_TUNED, NULL, &error));
    else
        ASSERT_OK(t4_dgemm(device, &gemm, NULL, &workspace, NULL, &error));
    return take_counts();
}

static const t4_model_call calls[] = {{"dequant", "u4", 0, 256, 1024},
                                      {"dequant", "s4", 0, 256, 1024},
                                      {"dequant", "nf4", 0, 256, 1024},
                                      {"matmul", "u4", 1, 512, 1024},
                                      {"matmul", "nf4", 16, 512, 1024},
                                      {"matmul", "u3", 64, 256, 2048},
                                      {"matmul", "fp8", 256, 512, 512},
                                      {"matmul", "q4_k", 8, 512, 1024},
                                      {"matmul", "q6_k", 32, 512, 1024},
                                      {"matmul_int8", "u4", 256, 512, 512},
                                      {"joined_matmul", "u4", 12, 384, 1024},
                                      {"grouped_matmul", "u4", 1, 256, 1024},
                                      {"matmul_backward_input", "nf4", 256, 512, 512},
                                      {"rmsnorm", "f16", 16, 0, 4096},
                                      {"rmsnorm_backward", "f16", 16, 0, 4096},
                                      {"swiglu", "f16", 16, 0, 4096},
                                      {"swiglu_backward", "f16", 16, 0, 4096},
                                      {"norm_gate_up", "u4", 1, 256, 1024},
                                      {"rope_tables", "f16", 256, 0, 128},
                                      {"rope", "f16", 16, 32, 128},
                                      {"attention", "f16", 1, 2, 256},
                                      {"attention", "bf16", 40, 1, 100},
                                      {"attention_backward", "f16", 40, 1, 50},
                                      {"linear", "forward", 128, 256, 96},
                                      {"linear", "backward_input", 256, 256, 16},
                                      {"linear", "backward_weight", 64, 200, 256},
                                      {"backward_silu", "f16", 128, 128, 256},
                                      {"backward_adamw", "f16", 256, 128, 256},
                                      {"adamw", "f16", 0, 64, 1024},
                                      {"gradient_norm", "f16", 0, 256, 1024},
                                      {"dense_matmul", "forward_bf16", 4, 64, 4096},
                                      {"dense_matmul", "input_f16", 128, 96, 256},
                                      {"cross_entropy", "f16", 2, 65536, 1},
                                      {"saxpy", "f32", 1, 100000, 1},
                                      {"sgemm", "f32", 128, 128, 256},
                                      {"dgemm", "oz2-int8", 128, 256, 256}};

TEST_EACH(bytes_and_flops_agree_with_the_counters, 0, T4_COUNT(calls))
{
    t4_error error;
    const t4_model_call *call = &calls[_i];
    const t4_op *op;
    t4_work work;
    t4_profile profile = t4();
    ASSERT_OK(t4_op_find(call->op, &op, &error));
    ASSERT_OK(t4_work_of(&(t4_machine){&profile, t4_model_constants}, call, &work, &error));
    test_counts counts = !t4_cases_of(op)->is_themed
                             ? count_built(op, op, (int)t4_max(0, t4_op_format(op, call->format)),
                                           (t4_linear_shape){call->m, call->n, call->k})
                         : op->formats == t4_op_matmul.formats ? count_on_layer(op, call)
                                                               : count_blas(op, call);
    ck_assert_double_eq_tol((work.read_bytes + work.written_bytes) / counts.dram_bytes, 1, 0.02);
    bool is_int8 = op == &t4_op_dgemm || op == &t4_op_matmul_int8;
    ck_assert_double_eq(work.mma_flops * (is_int8 ? 2 : 1), counts.mma_flops);
    if (counts.mma_flops == 0)
        ck_assert_double_eq_tol(work.flops / counts.other_flops, 1, 0.05);
}

TEST(that_list_has_every_operation)
{
    for (const t4_op *const *op = t4_ops; *op; op++) {
        bool is_there = false;
        for (size_t i = 0; i < T4_COUNT(calls); i++)
            is_there |= strcmp(calls[i].op, (*op)->name) == 0;
        ck_assert_msg(is_there, "%s has no formula under test", (*op)->name);
    }
}

TEST_EACH(a_weights_bytes_are_the_packers, 0, T4_FORMAT_COUNT)
{
    t4_error error;
    t4_layer *layer;
    t4_weights weights =
        generated_layer((t4_layer_recipe){(t4_format)_i, 64, 4096, .typical = true}, 1);
    ASSERT_OK(t4_layer_create(device_with((t4_device_options){.backend = T4_BACKEND_EMU}), &weights,
                              &layer, &error));
    ck_assert_double_eq_tol((double)t4_layer_describe(layer).device_bytes,
                            64 * 4096 * t4_packed_bytes_a_weight((t4_format)_i), 300);
}

TEST_EACH(occupancy_agrees_with_the_toolkit, 0, 4)
{
#ifdef HAS_TOOLKIT
    static const struct {
        const char *name;
        int major, minor, reserved;
    } cards[] = {{"t4", 7, 5, 0}, {"l4", 8, 9, 1024}, {"a100", 8, 0, 1024}, {"h100", 9, 0, 1024}};
    t4_error error;
    t4_profile profile;
    ASSERT_OK(t4_profile_load(cards[_i].name, &profile, &error));
    size_t most = (size_t)(profile.sm_shared_bytes - cards[_i].reserved);
    cudaOccDeviceProp device = {cards[_i].major,
                                cards[_i].minor,
                                1024,
                                32 * profile.sm_warps,
                                65536,
                                65536,
                                32,
                                48 << 10,
                                (size_t)profile.sm_shared_bytes,
                                profile.sms,
                                most,
                                (size_t)cards[_i].reserved};
    for (int threads = 1; threads <= 1024; threads += threads % 32 ? 31 : 1)
        for (int registers = 0; registers < 256; registers++)
            for (int shared = 0; shared < profile.sm_shared_bytes + 4000;
                 shared += 1 + shared / 2 + registers % 7) {
                cudaOccFuncAttributes kernel = {1024, registers,
                                                .shmemLimitConfig = FUNC_SHMEM_LIMIT_OPTIN,
                                                .maxDynamicSharedSizeBytes = most};
                cudaOccResult theirs = {0};
                t4_occupancy ours = {0};
                if (cudaOccMaxActiveBlocksPerMultiprocessor(
                        &theirs, &device, &kernel,
                        &(cudaOccDeviceState){.carveoutConfig = SHAREDMEM_CARVEOUT_DEFAULT},
                        threads, (size_t)shared) != CUDA_OCC_SUCCESS ||
                    t4_model_occupancy(&profile, threads, registers, shared, &ours, &error) !=
                        T4_OK ||
                    ours.blocks != theirs.activeBlocksPerMultiprocessor ||
                    ours.blocks_by[T4_RESOURCE_REGISTERS] != theirs.blockLimitRegs ||
                    ours.blocks_by[T4_RESOURCE_WARPS] != theirs.blockLimitWarps)
                    ck_abort_msg("%d threads, %d registers, %d bytes: %d blocks, not %d", threads,
                                 registers, shared, ours.blocks,
                                 theirs.activeBlocksPerMultiprocessor);
            }
#else
    test_skip("the CUDA toolkit's cuda_occupancy.h is not on the include path");
#endif
}

TEST(the_shipped_constants_are_the_fit_to_the_published_rows)
{
    t4_error error;
    t4_model_table table;
    ASSERT_OK(t4_model_read_csv(NULL, NULL, true, &table, &error));
    for (int i = 0; i < T4_MODEL_CONSTANTS; i++)
        ck_assert_msg(fabs(table.constants[i].shipped / table.constants[i].fitted - 1) < 0.03,
                      "%s is fitted as %g", table.constants[i].name, table.constants[i].fitted);
    t4_model_table_free(&table);
}

TEST(a_row_outside_the_fit_is_held_out_with_its_source)
{
    t4_error error;
    t4_model_table table;
    ASSERT_OK(t4_model_read_csv(NULL, NULL, true, &table, &error));
    /* One shape, from cuBLASLt and from a hand-written kernel. */
    double held_out[2] = {0, 1};
    for (size_t i = 0; i < table.count; i++)
        for (int which = 0; which < 2; which++)
            if (strcmp(table.rows[i].id, which ? "ladder-027" : "ladder-025") == 0)
                held_out[which] = table.rows[i].held_out;
    ck_assert_double_eq(held_out[0], held_out[1]);
    t4_model_table_free(&table);
}

TEST_EACH(each_limit_is_named_where_it_binds, 0, 5)
{
    static const struct {
        const char *device;
        t4_model_call call;
        t4_limit limit;
    } cases[] = {{"t4", {"matmul", "u4", 1, 14336, 4096}, T4_LIMIT_BANDWIDTH},
                 {"t4", {"gemm", "f16", 4096, 4096, 4096}, T4_LIMIT_POWER},
                 {"t4", {"rmsnorm", NULL, 1, 0, 4096}, T4_LIMIT_LAUNCH},
                 {"t4", {"linear", NULL, 128, 256, 65536}, T4_LIMIT_WAVES},
                 {"h100", {"matmul", "u4", 2048, 14336, 4096}, T4_LIMIT_ISSUE}};
    t4_error error;
    t4_profile profile;
    t4_estimate estimate;
    ASSERT_OK(t4_profile_load(cases[_i].device, &profile, &error));
    ASSERT_OK(t4_model_time(&profile, &cases[_i].call, &estimate, &error));
    ck_assert_int_eq(estimate.limit, cases[_i].limit);
    ck_assert_double_le(estimate.watts, profile.cap_watts + 0.01);
    if (estimate.limit == T4_LIMIT_POWER)
        ck_assert(estimate.sm_mhz > 550 && estimate.sm_mhz < 1300);
}
