/* What only a GPU has time for, or can show. */
#include "lib/device/driver.h"
#include "ref/isa/float.h"
#include "ref/weights.h"
#include "tests/device/capture.h"
#include "tests/matmul/layers.h"

static t4_device *gpu(void)
{
    return device_with((t4_device_options){.backend = T4_BACKEND_CUDA});
}

/* The second format's blocks cross row ends, so its kernels index the whole tensor. */
TEST_EACH(the_last_block_of_more_than_2_to_the_31_weights_is_right, 0, 2)
{
    enum {
        N = 65600,
        K = 32768
    };
    t4_error error;
    t4_device *device = gpu();
    t4_weights weights = generated_layer(
        (t4_layer_recipe){_i ? T4_FORMAT_NF4 : T4_FORMAT_U4, N, K, .unusual = _i, .typical = true},
        1);
    t4_matmul_options options = {.m = 2, .y_dtype = T4_F32, .path = T4_PATH_MMA};
    const void *x = drawn_values(T4_VALUES_NORMAL, T4_F16, 2 * weights.k, 1);
    t4_device *ref = device_with((t4_device_options){.arch = t4_device_describe(device).arch});
    const void *wanted = product_of(ref, &weights, options, x, NULL);
    t4_layer *layer;
    float *y = sample_memory(2 * N, sizeof *y);
    ASSERT_OK(t4_layer_create(device, &weights, &layer, &error));
    ASSERT_OK(t4_matmul_host(layer, &options, x, y, NULL, &error));
    ck_assert_mem_eq(y, wanted, sizeof *y * 2 * N);

    t4_address out;
    size_t row_bytes = 2 * (size_t)weights.k;
    uint16_t *last = sample_memory(weights.k, 2);
    float *row = sample_memory(weights.k, sizeof *row);
    ASSERT_OK(t4_device_alloc(device, N * row_bytes, &out, &error));
    ASSERT_OK(t4_dequant(layer, T4_F16, out, 0, &(t4_workspace){0}, &error));
    ASSERT_OK(t4_device_read(device, out + (N - 1) * row_bytes, last, row_bytes, &error));
    t4_ref_weight_row(&weights, N - 1, row);
    int64_t same = 0;
    for (int64_t k = 0; k < weights.k; k++)
        same += last[k] == t4_f32_to_f16(row[k]);
    ck_assert_int_eq(same, weights.k);
}

/* The call stages x and splits K, and has never run before its capture. */
TEST(the_first_call_can_be_captured_and_replayed)
{
    check_captured_matmul(gpu(), 70, 1000, 8200);
}

TEST(bench_and_probe_write_their_files)
{
    test_output run = test_run("cd %s && t4 bench --op matmul --format u4 --m 1 --n 512 --k 512 "
                               "--jsonl b.jsonl && t4 probe -o p.json && cat b.jsonl p.json",
                               test_scratch(""));
    ASSERT_EXIT(run, 0);
    static const char *const parts[] = {"\"variant\": \"floor\"",
                                        "\"variant\": \"simt\"",
                                        "\"variant\": \"int8\"",
                                        "\"p90_us\"",
                                        "\"commit\"",
                                        "\"l2_latency_cycles\""};
    for (size_t i = 0; i < T4_COUNT(parts); i++)
        ASSERT_CONTAINS(run.out, parts[i]);
}
