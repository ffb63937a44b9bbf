/* What makes the kernels fast on a T4, as far as it can be counted without one. */
#include <stdio.h>
#include <stdlib.h>

#include "harness/matmul/layer_case.h"
#include "lib/device/device.h"
#include "lib/matmul/pack.h"
#include "tests/matmul/layers.h"

typedef struct counted {
    const t4_emu_stats *stats;
    double packed_bytes;
    double mma_count;
} counted;

static counted count_matmul(t4_format format, int64_t n, int64_t k, t4_matmul_options options)
{
    t4_error error;
    t4_device *device = device_with(
        (t4_device_options){.backend = T4_BACKEND_EMU, .unchecked = true, .count = true});
    t4_weights weights = generated_layer((t4_layer_recipe){format, n, k, .typical = true}, 1);
    t4_layer *layer;
    ASSERT_OK(t4_layer_create(device, &weights, &layer, &error));
    ASSERT_OK(t4_matmul_host(layer, &options,
                             drawn_values(T4_VALUES_NORMAL, T4_F16, options.m * k, 1),
                             sample_memory(options.m * n, 2), NULL, &error));
    counted result = {t4_emu_last_stats(t4_device_emulator(device)),
                      (double)t4_layer_describe(layer).device_bytes, 0};
    for (size_t i = 0; i < result.stats->instruction_count; i++)
        if (strncmp(result.stats->instructions[i].spelling, "mma", 3) == 0)
            result.mma_count += (double)result.stats->instructions[i].counters.warp_instructions;
    return result;
}

/* A T4's SM takes two clocks for an m16n8k8, and moves 64 bytes of shared memory in each. */
TEST_EACH(shared_memory_has_no_conflicts_and_keeps_up_with_the_tensor_cores, 0, 6)
{
    static const int64_t batches[] = {1, 8, 16, 32, 64, 256};
    t4_matmul_options options = {.m = batches[_i], .path = _i ? T4_PATH_MMA : T4_PATH_SIMT};
    counted run = count_matmul(T4_FORMAT_U4, 256, 1920, options);
    ck_assert_uint_eq(run.stats->total.bank_conflicts, 0);
    if (options.m >= 32)
        ck_assert_double_le((double)run.stats->total.shared_bytes, 2 * 64 * run.mma_count);
}

/* Codes are asked for once. The scales of a group are asked for by both its steps, from the L1. */
TEST_EACH(decode_fetches_each_weight_once, 0, 12)
{
    static const t4_format formats[] = {T4_FORMAT_U4, T4_FORMAT_U3, T4_FORMAT_FP8, T4_FORMAT_NF4};
    enum {
        N = 256,
        K = 4096
    };
    t4_format format = formats[_i / 3];
    int64_t m = _i % 3 == 2 ? 16 : 1;
    counted run = count_matmul(
        format, N, K, (t4_matmul_options){.m = m, .path = _i % 3 ? T4_PATH_MMA : T4_PATH_SIMT});
    double code_bytes = (double)N * K * t4_format_bits(format) / 8, requested = 0, fetched = 0;
    for (size_t i = 0; i < run.stats->instruction_count; i++)
        if (strstr(run.stats->instructions[i].spelling, "no_allocate"))
            requested += 32 * (double)run.stats->instructions[i].counters.global_sectors;
    for (size_t i = 0; i < run.stats->buffer_count; i++)
        if ((double)run.stats->buffers[i].size == run.packed_bytes)
            fetched = (double)run.stats->buffers[i].traffic.dram_read_bytes;
    ck_assert_double_eq(requested, code_bytes);
    ck_assert_double_eq_tol(fetched / run.packed_bytes, 1, 0.03);
}

TEST(prefill_does_200_flops_a_dram_byte)
{
    enum {
        M = 1024,
        N = 4096,
        K = 4096
    };
    if (!test_is_full()) {
        test_skip("a model-sized prefill takes a minute; make check-full runs it");
        return;
    }
    counted run = count_matmul(T4_FORMAT_U4, N, K, (t4_matmul_options){.m = M});
    double bytes =
        (double)(run.stats->traffic.dram_read_bytes + run.stats->traffic.dram_written_bytes);
    printf("counted: %.0f FLOPs a DRAM byte\n", 2.0 * M * N * K / bytes);
    ck_assert_double_ge(2.0 * M * N * K / bytes, 200);
}

/* Layers of 16 million weights or more, from Llama 2 and 3 and Qwen 2.5 and 3. */
TEST_EACH(plans_for_a_t4_keep_to_their_cap_and_fill_the_sms, 0, 18)
{
    static const int64_t layers[][2] = {
        {6144, 4096},  {4096, 4096},  {14336, 4096}, {4096, 14336}, {8192, 8192},  {28672, 8192},
        {8192, 28672}, {11008, 4096}, {4096, 11008}, {8192, 3072},  {3072, 8192},  {4608, 3584},
        {18944, 3584}, {3584, 18944}, {9728, 2560},  {2560, 9728},  {12288, 4096}, {4096, 12288}};
    int64_t n = layers[_i][0], steps = layers[_i][1] / T4_STEP_COLUMNS;
    t4_packing packing = {
        .layout = {.tiles = (unsigned)n / T4_TILE_ROWS, .steps = (unsigned)steps}};
    for (int64_t m = 1; m <= 4096; m++) {
        t4_matmul_grid grid =
            t4_matmul_grid_of(&(t4_layer_shape){T4_FORMAT_U4, n, .steps = steps}, &packing,
                              &(t4_matmul_options){.m = m}, &(t4_target){.sms = T4_SMS});
        int64_t per_sm = t4_ceil_div(grid.blocks, T4_SMS);
        ck_assert_int_le(100 * per_sm * grid.threads / T4_SM_THREADS, m <= 16 ? 50 : 25);
        ck_assert_int_le(per_sm * grid.shared_bytes, T4_SM_SHARED_BYTES);
        ck_assert_msg(t4_matmul_fill(&grid) >= 0.9, "M = %d fills %.2f", (int)m,
                      t4_matmul_fill(&grid));
    }
}

/* Bits a weight on disk, from each format's definition. */
TEST_EACH(a_packed_layer_is_at_most_a_tenth_larger_than_on_disk, 0, 22)
{
    static const struct {
        t4_quantize_options options;
        int64_t k;
        double disk_bits;
    } layers[] = {
        {{.format = T4_FORMAT_U4, .group_size = 32}, 1024, 4 + 20 / 32.0},
        {{.format = T4_FORMAT_U4, .group_size = 96}, 1152, 4 + 20 / 96.0},
        {{.format = T4_FORMAT_S4, .group_size = 32}, 1024, 4.5},
        {{.format = T4_FORMAT_U3, .group_size = 32}, 1024, 3 + 19 / 32.0},
        {{.format = T4_FORMAT_S3, .group_size = -1}, 1024, 3 + 19 / 1024.0},
        {{.format = T4_FORMAT_S8, .group_size = 32}, 1024, 8.5},
        {{.format = T4_FORMAT_FP8}, 1024, 8},
        {{.format = T4_FORMAT_NF4, .nested = true}, 1024, 4 + 8 / 64.0},
        {{.format = T4_FORMAT_NF4, .nested = true, .group_size = 32}, 1024, 4 + 8 / 32.0},
        {{.format = T4_FORMAT_FP4, .nested = true, .group_size = 256}, 1152, 4 + 8 / 256.0},
        {{.format = T4_FORMAT_Q4_K}, 1024, 4.5},
        {{.format = T4_FORMAT_Q6_K}, 1024, 6.5625},
        {{.format = T4_FORMAT_Q4_1}, 1024, 5},
        {{.format = T4_FORMAT_Q5_0}, 1024, 5.5},
        {{.format = T4_FORMAT_Q5_1}, 1024, 6},
        {{.format = T4_FORMAT_Q2_K}, 1024, 2.625},
        {{.format = T4_FORMAT_Q3_K}, 1024, 3.4375},
        {{.format = T4_FORMAT_Q5_K}, 1024, 5.5},
        {{.format = T4_FORMAT_IQ4_NL}, 1024, 4.5},
        {{.format = T4_FORMAT_IQ4_XS}, 1024, 4.25},
        {{.format = T4_FORMAT_MXFP4}, 1024, 4.25},
        {{.format = T4_FORMAT_NVFP4}, 1024, 4.5},
    };
    enum {
        N = 256
    };
    t4_error error;
    int64_t k = layers[_i].k;
    t4_array w = {T4_F32, 2, N, k, drawn_values(T4_VALUES_NORMAL, T4_F32, N * k, 1)};
    t4_weights *weights;
    t4_packing packing;
    uint8_t *bytes;
    ASSERT_OK(t4_quantize(&w, &layers[_i].options, &weights, &error));
    ASSERT_OK(t4_pack(weights, &packing, &bytes, &error));
    ck_assert_double_le(8.0 * (double)packing.bytes / (double)(N * k), 1.1 * layers[_i].disk_bits);
    free(bytes);
}
