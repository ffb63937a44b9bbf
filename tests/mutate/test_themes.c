/* The themed cases of lib/matmul/cases.c put their outputs where they mean to. */
#include "lib/matmul/cases.h"
#include "lib/matmul/ops.h"
#include "lib/ops/op.h"
#include "t4twin/flags.h"
#include "tests/support/test.h"

enum {
    BOTH_ENDS = T4_FLAG_NOT_FINITE | T4_FLAG_OUTPUT_UNDERFLOW
};

/* Of the twin, on u4's first decoder and, for the matmul, one row of x. */
static uint32_t flags_in_round(const t4_op *op, int64_t index, const char **label)
{
    const t4_target target = {.sms = T4_SMS};
    t4_error error;
    t4_case test;
    t4_results results;
    ASSERT_OK(t4_case_generate(op, &target, T4_CASES_FULL, 1,
                               index * op->format_count + T4_FORMAT_U4, &test, &error));
    ASSERT_OK(t4_case_run_twin(op, &test, &target, &results, &error));
    uint32_t flags = *(const uint32_t *)results.buffers[T4_BUFFER_FLAGS] & BOTH_ENDS;
    *label = test_format("%s", test.label);
    t4_case_free(&test);
    return flags;
}

START_TEST(matmul_themes_raise_their_flags_and_no_others)
{
    int lone = 0, near = 0;
    for (int round = 0; round < T4_MATMUL_ROUNDS; round++) {
        const char *label;
        uint32_t flags =
            flags_in_round(&t4_op_matmul, round * T4_MATMUL_REGIMES * T4_DECODERS, &label);
        lone += strstr(label, "lone-flags") && flags == BOTH_ENDS;
        near += strstr(label, "near-ends") && !flags;
    }
    ck_assert_int_eq(lone, 24);
    ck_assert_int_eq(near, 4);
}
END_TEST

START_TEST(dequant_layers_are_scaled_to_one_end)
{
    for (int round = T4_DEQUANT_ROUNDS - 20; round < T4_DEQUANT_ROUNDS; round++) {
        const char *label;
        ck_assert_uint_eq(flags_in_round(&t4_op_dequant, round * T4_DECODERS, &label),
                          round % 2 ? T4_FLAG_NOT_FINITE : T4_FLAG_OUTPUT_UNDERFLOW);
    }
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_test(tests, matmul_themes_raise_their_flags_and_no_others);
    tcase_add_test(tests, dequant_layers_are_scaled_to_one_end);
}
