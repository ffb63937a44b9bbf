/* t4 exec, on programs that nvcc builds. */
#include "base/util.h"
#include "tests/exec/programs.h"
#include "tests/support/test.h"

START_TEST(programs_pass_their_own_checks)
{
    const char *program = program_build_checked(_i);
    for (int seed = 0; program && seed < 2; seed++) {
        test_output run = test_run("t4 exec --schedule %d '%s'", seed, program);
        ck_assert_msg(!run.exit_status, "%s: %.900s%.900s", program, run.err, run.out);
        ASSERT_CONTAINS(run.out, "passed\n");
        if (strstr(program, "linked"))
            ck_assert_str_eq(run.out, "library\nmain\npassed\n");
    }
}
END_TEST

static const struct outcome {
    const char *options, *arguments;
    int exit_status;
    const char *out, *err;
} outcomes[] = {
    {"", "nothing 7", 7, "wait cudaSuccess", ""},
    {"", "bounds", 1, "launch cudaSuccess\nwait cudaErrorIllegalAddress", "faults.cu:9"},
    {"--unchecked", "bounds 7", 1, "malloc cudaErrorIllegalAddress", "out-of-bounds"},
    {"", "misaligned", 1, "wait cudaErrorMisalignedAddress", "misaligned"},
    {"", "race", 1, "wait cudaErrorLaunchFailure", "data race"},
    {"--unchecked", "race", 0, "wait cudaSuccess", ""},
    {"--allow-races --allow-unwritten", "race", 0, "wait cudaSuccess", ""},
    {"", "unwritten", 1, "wait cudaErrorLaunchFailure", "faults.cu:21"},
    {"--allow-unwritten", "unwritten", 0, "wait cudaSuccess", ""},
    {"--budget 2", "printf", 1, "wait cudaErrorLaunchTimeout", "t4: "},
    {"", "assert", 0, "wait cudaErrorAssert", "Assertion `threadIdx.x < limit` failed"},
    {"", "printf", 0, "launch cudaSuccess\ndevice 0 1.0\ndevice 1 1.0\nwait", "may differ"},
    {"", "texture", 2, "launch cudaErrorNotSupported", "cudaMallocArray is not supported"},
    {"", "abort", 134, "", "signal"},
    {"sh -c '\"$0\" race; true'", "", 1, "wait cudaErrorLaunchFailure", "data race"},
};

START_TEST(faults_reach_the_program_and_the_exit_status)
{
    const char *program = program_build("faults", PROGRAM_FLAGS "faults.cu");
    for (const struct outcome *o = outcomes; program && o < outcomes + T4_COUNT(outcomes); o++) {
        test_output run = test_run("t4 exec %s '%s' %s", o->options, program, o->arguments);
        ASSERT_EXIT(run, o->exit_status);
        ASSERT_CONTAINS(run.out, o->out);
        ASSERT_CONTAINS(run.err, o->err);
        ck_assert_msg(*o->err || !*run.err, "%s: %s", o->arguments, run.err);
    }
}
END_TEST

START_TEST(an_rpath_to_another_runtime_loses)
{
    const char *folder = test_scratch("");
    const char *program = program_build(
        "pinned",
        test_format(PROGRAM_FLAGS "faults.cu -Xlinker --disable-new-dtags,-rpath,'%s'", folder));
    if (!program)
        return;
    ASSERT_EXIT(test_run("cd '%s' && touch libcudart.so.12 libcudart.so.13", folder), 0);
    ASSERT_EXIT(test_run("t4 exec '%s' printf", program), 0);
}
END_TEST

static const struct misbuilt {
    const char *arguments, *advice;
} misbuilt[] = {
    {"-arch=sm_75 faults.cu", "-cudart shared"},
    {"-gencode arch=compute_75,code=sm_75 -cudart shared faults.cu", "machine code for sm_75"},
};

START_TEST(a_program_built_wrongly_is_told_how_to_build)
{
    const char *program = program_build("misbuilt", misbuilt[_i].arguments);
    if (!program)
        return;
    test_output run = test_run("t4 exec '%s' printf", program);
    ASSERT_EXIT(run, 2);
    ASSERT_CONTAINS(run.err, misbuilt[_i].advice);
    ASSERT_CONTAINS(run.err, "nvcc -arch=sm_75");
}
END_TEST

START_TEST(any_command_keeps_its_arguments_streams_and_status)
{
    test_output run = test_run("echo in | t4 exec sh -c 'cat; echo \"$1\" >&2; exit 5' sh --help");
    ASSERT_EXIT(run, 5);
    ck_assert_str_eq(run.out, "in\n");
    ck_assert_str_eq(run.err, "--help\n");
}
END_TEST

START_TEST(what_cannot_run_is_named)
{
    static const char *const cases[][2] = {{"./absent", "No such file"},
                                           {"absent-from-path", "not in PATH"},
                                           {"./Makefile", "not an executable file"},
                                           {"--arch kepler true", "kepler"}};
    for (size_t i = 0; i < T4_COUNT(cases); i++) {
        test_output run = test_run("t4 exec %s", cases[i][0]);
        ASSERT_EXIT(run, 2);
        ASSERT_CONTAINS(run.err, cases[i][1]);
    }
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_loop_test(tests, programs_pass_their_own_checks, 0, CHECKED_PROGRAMS);
    tcase_add_test(tests, faults_reach_the_program_and_the_exit_status);
    tcase_add_test(tests, an_rpath_to_another_runtime_loses);
    tcase_add_loop_test(tests, a_program_built_wrongly_is_told_how_to_build, 0, T4_COUNT(misbuilt));
    tcase_add_test(tests, any_command_keeps_its_arguments_streams_and_status);
    tcase_add_test(tests, what_cannot_run_is_named);
}
