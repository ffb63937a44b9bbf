/* Each operation's benchmark at a small size, with the emulator for its GPU and a clock that
 * stands still. A benchmark compares its calls with the twin before it times them. */
#include "harness/bench/bench.h"
#include "tests/matmul/layers.h"

static int succeed(void)
{
    return 0;
}

/* So long that each graph holds one call. */
static int elapsed(float *milliseconds, void *start, void *end)
{
    (void)start, (void)end;
    *milliseconds = 10;
    return 0;
}

static void count_ours(void *context, const t4_bench_result *result)
{
    *(int *)context += strcmp(result->variant, "auto") == 0 && result->bytes > 0;
}

TEST(every_benchmark_checks_and_reports_its_operation)
{
#define STAND_IN(name, suffix, parameters) *(void **)&t4_cu.name = (void *)succeed;
    T4_DRIVER_CALLS(STAND_IN)
    t4_cu.cuEventElapsedTime = elapsed;
    t4_device *emu =
        device_with((t4_device_options){.backend = T4_BACKEND_EMU, .sms = 1, .unchecked = true});
    for (const t4_op *const *op = t4_ops; *op; op++) {
        t4_error error;
        int reported = 0;
        bool takes_u4 = t4_op_format(*op, "u4") >= 0;
        t4_bench_options options = {.op = (*op)->name,
                                    .format = takes_u4              ? "u4"
                                              : *op == &t4_op_dgemm ? "exact"
                                                                    : NULL,
                                    .m = 3,
                                    .n = *op == &t4_op_attention_backward ? 2 : 40, /* its batch */
                                    .k = 128,
                                    .samples = 1,
                                    .callback = count_ours,
                                    .context = &reported};
        t4_bench bench = {emu, &options, .l2_bytes = 1, .cublas.was_sought = true};
        for (int rate = 0; rate < T4_RATES; rate++)
            bench.rates[rate] = 1;
        ASSERT_OK(t4_workspace_create(emu, 0, &bench.workspace, &error));
        ASSERT_OK(t4_device_alloc(emu, 16, &bench.sink, &error));
        ASSERT_OK(t4_cases_of(*op)->bench(&bench, &error));
        ck_assert_msg(reported > 0, "%s reported nothing", (*op)->name);
    }
}
