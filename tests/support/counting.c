#include "tests/support/counting.h"

#include "lib/device/device.h"
#include "tests/matmul/layers.h"

static test_counts counts;

static void count_arithmetic(const t4_emu_instruction_stats *instruction)
{
    const char *spelling = instruction->spelling;
    double lanes =
        (double)instruction->counters.thread_instructions * (strstr(spelling, "x2") ? 2 : 1);
    if (strncmp(spelling, "mma", 3) == 0)
        counts.mma_flops += 2048.0 * (double)instruction->counters.warp_instructions;
    else if (strncmp(spelling, "fma", 3) == 0)
        counts.other_flops += 2 * lanes;
    else if (strstr(spelling, ".f") &&
             (strncmp(spelling, "add", 3) == 0 || strncmp(spelling, "sub", 3) == 0 ||
              strncmp(spelling, "mul", 3) == 0))
        counts.other_flops += lanes;
}

static t4_status launch_and_count(t4_device *device, void *module, const t4_kernel_call *call,
                                  t4_error *error)
{
    ck_assert_msg(t4_emu_backend.launch(device, module, call, error) == T4_OK, "%s",
                  error->message);
    const t4_emu_stats *stats = t4_emu_last_stats(t4_device_emulator(device));
    counts.launches++;
    counts.dram_bytes +=
        (double)(stats->traffic.dram_read_bytes + stats->traffic.dram_written_bytes);
    counts.bank_conflicts += (double)stats->total.bank_conflicts;
    for (size_t i = 0; i < stats->instruction_count; i++)
        count_arithmetic(&stats->instructions[i]);
    return T4_OK;
}

t4_device *counting_device(void)
{
    static t4_backend_calls calls;
    t4_device *device = device_with(
        (t4_device_options){.backend = T4_BACKEND_EMU, .unchecked = true, .count = true});
    calls = t4_emu_backend;
    calls.launch = launch_and_count;
    device->calls = &calls;
    return device;
}

test_counts take_counts(void)
{
    test_counts taken = counts;
    counts = (test_counts){0};
    return taken;
}

test_counts count_built(const t4_op *op, const t4_op *planner, int format, t4_linear_shape shape)
{
    t4_error error;
    t4_case test = {0};
    t4_results results;
    t4_device *device = counting_device();
    ASSERT_OK(t4_build(op, (t4_builder){&test, {.format = format}, .usual = shape}, &error));
    ASSERT_OK(t4_case_run(planner, &test, device, &results, &error));
    t4_case_free(&test);
    t4_device_close(device);
    return take_counts();
}
