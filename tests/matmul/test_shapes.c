/* Awkward shapes, batch invariance and launch policies, on the emulator. */
#include "harness/matmul/check_lanes.h"
#include "harness/matmul/layer_case.h"
#include "ref/weights.h"
#include "t4twin/emu_stats.h"
#include "tests/matmul/layers.h"

static t4_device *emulator(void)
{
    return device_with((t4_device_options){.backend = T4_BACKEND_EMU});
}

static t4_weights typical(t4_format format, int64_t n, int64_t k)
{
    return generated_layer((t4_layer_recipe){format, n, k, .typical = true}, 1);
}

TEST_EACH(awkward_layers_match_the_twin, 0, 6)
{
    static const int64_t shapes[][2] = {{1, 128}, {2736, 64}, {8, 96}, {8, 7392}, {8, 160}, {1, 1}};
    t4_device *device = emulator();
    t4_weights weights = typical(T4_FORMAT_U4, shapes[_i][0], shapes[_i][1]);
    for (t4_path path = T4_PATH_SIMT; path <= T4_PATH_MMA; path++)
        for (int64_t m = 0; m <= 10; m += 5)
            assert_matches_twin(device, &weights, (t4_matmul_options){.m = m, .path = path});
}

TEST_EACH(every_batch_size_matches_the_twin, T4_PATH_SIMT, T4_PATH_MMA + 1)
{
    t4_device *device = emulator();
    t4_weights weights = typical(T4_FORMAT_U4, 33, 160);
    for (int64_t m = 1; m <= 130; m++)
        assert_matches_twin(device, &weights, (t4_matmul_options){.m = m, .path = (t4_path)_i});
}

TEST_EACH(a_row_has_the_same_bits_in_any_batch_if_asked, 0, 3)
{
    enum {
        N = 8,
        K = 2304,
        MOST = 200
    };
    static const int64_t batches[] = {1, 7, 16, 17, 64, 65};
    t4_device *device = emulator();
    t4_weights weights = typical(T4_FORMAT_U4, N, K);
    t4_matmul_options options = {.m = MOST,
                                 .x_dtype = _i == 1 ? T4_BF16 : T4_F16,
                                 .y_dtype = T4_F32,
                                 .path = _i == 2 ? T4_PATH_SIMT : T4_PATH_AUTO,
                                 .batch_invariant = true};
    const uint16_t *x = drawn_values(T4_VALUES_NORMAL, options.x_dtype, MOST * K, 1);
    const float *whole = product_of(device, &weights, options, x, NULL);
    for (size_t i = 0; i < T4_COUNT(batches); i++) {
        options.m = batches[i];
        ck_assert_mem_eq(product_of(device, &weights, options, x + 3 * K, NULL), whole + 3 * N,
                         options.m * N * sizeof *whole);
    }
}

TEST(without_that_option_the_batch_can_show)
{
    t4_device *device = device_with((t4_device_options){0});
    t4_weights weights = typical(T4_FORMAT_U4, 8, 2304);
    const void *x = drawn_values(T4_VALUES_NORMAL, T4_F16, 200 * 2304, 1);
    t4_matmul_options one = {.m = 1, .y_dtype = T4_F32, .path = T4_PATH_MMA}, many = one;
    many.m = 200;
    ck_assert_mem_ne(product_of(device, &weights, one, x, NULL),
                     product_of(device, &weights, many, x, NULL), 8 * sizeof(float));
}

TEST(only_the_mma_path_depends_on_the_architecture)
{
    t4_weights weights = typical(T4_FORMAT_NF4, 40, 512);
    const void *x = drawn_values(T4_VALUES_NORMAL, T4_F16, 2 * 512, 1);
    t4_device *turing = emulator();
    t4_device *hopper = device_with(
        (t4_device_options){.backend = T4_BACKEND_EMU, .arch = T4_ARCH_HOPPER, .sms = 132});
    t4_matmul_options options = {.m = 2, .y_dtype = T4_F32, .path = T4_PATH_SIMT};
    ck_assert_mem_eq(product_of(turing, &weights, options, x, NULL),
                     product_of(hopper, &weights, options, x, NULL), 320);
    options.path = T4_PATH_MMA;
    ck_assert_mem_ne(product_of(turing, &weights, options, x, NULL),
                     product_of(hopper, &weights, options, x, NULL), 320);
}

/* One workspace serves call after call, as it does a replayed graph. */
TEST_EACH(launch_policies_change_no_bit_and_leave_the_counters_ready, 0, 3)
{
    enum {
        N = 270,
        K = 2048
    };
    static const int64_t batches[] = {1, 16, 193};
    static const t4_matmul_options policies[] = {
        {0}, {.occupancy_percent = 1}, {.occupancy_percent = 100}, {.plain_grid = true}};
    t4_error error;
    t4_device *device = device_with((t4_device_options){
        .backend = T4_BACKEND_EMU, .sms = 1, .unchecked = true, .schedule_seed = 5});
    t4_weights weights = typical(T4_FORMAT_S4, N, K);
    int64_t m = batches[_i];
    size_t y_bytes = (size_t)m * N * 2;
    const void *x = drawn_values(T4_VALUES_NORMAL, T4_F16, m * K, 1);
    const void *wanted = product_of(device_with((t4_device_options){0}), &weights,
                                    (t4_matmul_options){.m = m, .path = T4_PATH_MMA}, x, NULL);
    void *got = sample_memory(m * N, 2);
    t4_layer *layer;
    t4_workspace workspace;
    t4_address on_x, on_y;
    ASSERT_OK(t4_layer_create(device, &weights, &layer, &error));
    ASSERT_OK(t4_workspace_create(device, 1 << 22, &workspace, &error));
    ASSERT_OK(t4_device_alloc(device, (size_t)m * K * 2, &on_x, &error));
    ASSERT_OK(t4_device_alloc(device, y_bytes, &on_y, &error));
    ASSERT_OK(t4_device_write(device, on_x, x, (size_t)m * K * 2, &error));
    for (size_t i = 0; i < T4_COUNT(policies); i++) {
        t4_matmul_options options = policies[i];
        options.m = m;
        options.path = T4_PATH_MMA;
        ASSERT_OK(t4_device_fill(device, on_y, 0xff, y_bytes, &error));
        ASSERT_OK(t4_matmul(layer, &options, on_x, on_y, 0, &workspace, &error));
        ASSERT_OK(t4_device_read(device, on_y, got, y_bytes, &error));
        ck_assert_mem_eq(got, wanted, y_bytes);
    }
}

static uint64_t mma_count(t4_device *device)
{
    const t4_emu_stats *stats = t4_emu_last_stats(t4_device_emulator(device));
    uint64_t count = 0;
    for (size_t i = 0; i < stats->instruction_count; i++)
        if (strncmp(stats->instructions[i].spelling, "mma", 3) == 0)
            count += stats->instructions[i].counters.warp_instructions;
    return count;
}

static t4_case wished_case(t4_layer_case *state, const t4_op *op, t4_grid_wish wish, int64_t m,
                           int64_t outputs, int64_t inputs)
{
    t4_error error;
    t4_case test = {.state = state};
    state->layer.weights = op == &t4_op_matmul ? typical(T4_FORMAT_U4, outputs, inputs)
                                               : typical(T4_FORMAT_U4, inputs, outputs);
    state->layer.shape.wish = wish;
    state->args.options.m = m;
    state->args.options.y_dtype = T4_F32;
    state->args.options.occupancy_percent = 1;
    ASSERT_OK(t4_layer_case_add_buffers(&test, op, &error));
    t4_draw_values(&(t4_draws){0}, T4_VALUES_NORMAL, state->args.options.x_dtype,
                   test.buffers[T4_BUFFER_X].data, m * inputs);
    return test;
}

/* Three output tiles on two SMs. 1152 inputs leave the last slice short, and 2176 the last split.
 */
TEST_EACH(every_kernel_hands_over_in_mid_chain, 0, 11)
{
    static const struct {
        t4_grid_wish wish;
        int64_t m, outputs, inputs;
        bool batch_invariant;
    } rows[] = {{{"matmul_decode_8", .hands_over = true}, 3, 70, 1152, false},
                {{"matmul_decode_16", .hands_over = true}, 11, 260, 2176, false},
                {{"matmul_decode_16", .one_slice = true, true}, 11, 132, 1152, true},
                {{"matmul_batch_48", true, .hands_over = true}, 19, 260, 1152, false},
                {{"matmul_batch_64", .hands_over = true}, 51, 260, 640, false},
                {{"matmul_batch_48", .hands_over = true}, 35, 260, 640, false},
                {{"matmul_wide_64", .hands_over = true}, 130, 32, 1152, true},
                {{"matmul_prefill", .hands_over = true}, 260, 32, 384, false},
                {{"matmul_prefill", true, .hands_over = true}, 170, 32, 384, false},
                {{"backward_batch_64", .hands_over = true}, 51, 384, 640, false},
                {{"backward_prefill", .hands_over = true}, 260, 128, 384, false}};
    t4_error error;
    bool backward = rows[_i].wish.kernel[0] == 'b';
    const t4_op *op = backward ? &t4_op_matmul_backward_input : &t4_op_matmul;
    t4_layer_case state = {.args.options.batch_invariant = rows[_i].batch_invariant};
    t4_case test =
        wished_case(&state, op, rows[_i].wish, rows[_i].m, rows[_i].outputs, rows[_i].inputs);
    t4_device *device = device_with((t4_device_options){.backend = T4_BACKEND_EMU, .sms = 2});
    const t4_layer *layer = &state.layer;
    t4_packing turned = t4_transposed_shape(&layer->packing);
    t4_matmul_grid grid = backward ? t4_backward_grid_of(&layer->shape, &turned.layout,
                                                         &state.args.options, &device->target)
                                   : t4_matmul_grid_of(&layer->shape, &layer->packing,
                                                       &state.args.options, &device->target);
    ck_assert_str_eq(grid.tiling->kernel, rows[_i].wish.kernel);
    ck_assert_int_gt(grid.share_steps, grid.chain_steps);
    ASSERT_OK(t4_case_check(op, &test, device, &error));
    t4_case_free(&test);
}

TEST(a_block_that_comes_too_early_starts_the_item_again)
{
    t4_error error;
    uint64_t least = UINT64_MAX, most = 0;
    for (uint64_t seed = 1; seed <= 12; seed++) {
        t4_layer_case state = {0};
        t4_case test =
            wished_case(&state, &t4_op_matmul,
                        (t4_grid_wish){"matmul_decode_8", .hands_over = true}, 2, 288, 512);
        t4_device *device = device_with((t4_device_options){
            .backend = T4_BACKEND_EMU, .sms = 8, .count = true, .schedule_seed = seed});
        ASSERT_OK(t4_case_check(&t4_op_matmul, &test, device, &error));
        least = mma_count(device) < least ? mma_count(device) : least;
        most = mma_count(device) > most ? mma_count(device) : most;
        t4_case_free(&test);
    }
    ck_assert_uint_gt(most, least);
}

TEST(chains_in_turn_each_take_the_planes_of_f32_x)
{
    t4_error error;
    t4_layer_case state = {.args.options = {.x_dtype = T4_F32, .batch_invariant = true}};
    t4_case test = wished_case(&state, &t4_op_matmul, (t4_grid_wish){.kernel = "matmul_wide_64"},
                               40, 32, 1152);
    ASSERT_OK(t4_case_check(&t4_op_matmul, &test, emulator(), &error));
    t4_case_free(&test);
}

/* Each shift puts another code at each position, among neighbours that differ from it. */
TEST_EACH(the_lane_decoders_give_every_code_at_every_position, 0, T4_FORMAT_COUNT)
{
    t4_error error;
    uint8_t *noise = sample_codes(T4_LANES_ROWS * T4_LANES_COLUMNS, 8, 1);
    uint8_t codes[T4_LANES_ROWS * T4_LANES_COLUMNS], zeros[T4_LANES_ROWS];
    for (int shift = 0; shift < 1 << t4_formats[_i].bits; shift++) {
        for (size_t i = 0; i < sizeof codes; i++)
            codes[i] = (uint8_t)(noise[i] + shift);
        for (int n = 0; n < T4_LANES_ROWS; n++)
            zeros[n] = (uint8_t)(n + 3 * shift);
        ASSERT_OK(t4_check_lanes((t4_format)_i, codes, zeros, &error));
    }
}
