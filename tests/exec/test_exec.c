/* t4 exec, on programs that nvcc builds. */
#include "base/util.h"
#include "tests/exec/programs.h"
#include "tests/support/test.h"

TEST_EACH(programs_pass_their_own_checks, 0, CHECKED_PROGRAMS)
{
    const char *program = program_build_checked(_i);
    for (int way = 0; program && way < 4; way++) {
        test_output run = test_run("t4 exec --on %s --schedule %d '%s'", way < 2 ? "emu" : "sass",
                                   way % 2, program);
        ck_assert_msg(!run.exit_status, "%s: %.900s%.900s", program, run.err, run.out);
        ASSERT_CONTAINS(run.out, "passed\n");
        if (strstr(program, "linked"))
            ck_assert_str_eq(run.out, "library\nmain\npassed\n");
    }
}

static const struct outcome {
    const char *options, *arguments;
    int exit_status;
    const char *out, *err;
} outcomes[] = {
    {"", "nothing 7", 7, "wait cudaSuccess", ""},
    {"", "bounds", 1, "launch cudaSuccess\nwait cudaErrorIllegalAddress", "faults.cu:9"},
    {"--unchecked", "bounds 7", 1, "malloc cudaErrorIllegalAddress", "out-of-bounds"},
    {"", "misaligned", 1, "wait cudaErrorMisalignedAddress", "misaligned"},
    {"", "race", 1, "wait cudaSuccess", "data race in kernel race(int*)"},
    {"--allow faults.cu:16", "race", 0, "wait cudaSuccess", ""},
    {"", "several", 1, "wait cudaErrorIllegalAddress", "t4: 4 faults"},
    {"sh -c '\"$0\" race || echo failed'", "", 1, "failed", "data race"},
    {"--trace 1 --trace-kernel greet", "printf", 0, "device 1", "faults.cu:31\n"},
    {"--trace 1 --trace-kernel store", "printf", 0, "device 1", "nothing was traced"},
    {"", "rounding", 0, "rounded twice", ""},
    {"", "order", 0, "wait cudaSuccess", ""},
    {"--schedules 9", "order", 1, "wait cudaErrorIllegalAddress", "replay it with --schedule 1 "},
    {"--schedules 3", "printf", 0, "device 1 1.0\nwait", ""},
    {"--unchecked", "race", 0, "wait cudaSuccess", ""},
    {"--allow-races --allow-unwritten", "race", 0, "wait cudaSuccess", ""},
    {"", "unwritten", 1, "wait cudaSuccess", "faults.cu:21"},
    {"--allow-unwritten", "unwritten", 0, "wait cudaSuccess", ""},
    {"--budget 2", "printf", 1, "wait cudaErrorLaunchTimeout", "t4: "},
    {"", "assert", 0, "wait cudaErrorAssert", "Assertion `threadIdx.x < limit` failed"},
    {"", "printf", 0, "launch cudaSuccess\ndevice 0 1.0\ndevice 1 1.0\nwait", ""},
    {"", "texture", 2, "launch cudaErrorNotSupported", "cudaMallocArray is not supported"},
    {"", "abort", 134, "", "signal"},
    {"sh -c '\"$0\" race; true'", "", 1, "wait cudaSuccess", "data race"},
};

TEST(faults_reach_the_program_and_the_exit_status)
{
    const char *program = program_build("faults", PROGRAM_FLAGS "-fmad=false faults.cu");
    for (const struct outcome *o = outcomes; program && o < outcomes + T4_COUNT(outcomes); o++) {
        test_output run = test_run("t4 exec %s '%s' %s", o->options, program, o->arguments);
        ASSERT_EXIT(run, o->exit_status);
        ASSERT_CONTAINS(run.out, o->out);
        ASSERT_CONTAINS(run.err, o->err);
        ck_assert_msg(*o->err || !*run.err, "%s: %s", o->arguments, run.err);
    }
}

/* The same fault must show, whichever way NVIDIA's runtime comes into the process. */
TEST(a_programs_own_runtime_is_replaced)
{
    const char *object = program_build("faults.o", "-c -Xcompiler -fPIC faults.cu");
    if (!object)
        return;
    static const struct {
        const char *build, *command;
        int exit_status;
        const char *err;
    } ways[] = {
        {"$T4_NVCC faults.o -o static", "./static", 1, "data race"},
        {"true", "sh -c './static $0; true'", 1, "data race"},
        {"$T4_NVCC -shared faults.o -o libfaults.so && cc -L. -lfaults -Wl,-rpath,. -o user",
         "./user", 1, "data race"},
        {"echo 'void *dlopen(), *dlsym(); int main(int n, char **v) { return ((int (*)(int, char "
         "**))dlsym(dlopen(\"./libfaults.so\", 2), \"main\"))(n, v); }' | cc -w -std=c11 -x c - "
         "-ldl -o loader",
         "./loader", 1, "data race"},
        {"$T4_NVCC -cudart shared faults.o -o pinned -Xlinker "
         "--disable-new-dtags,-rpath,\"$(dirname \"$(realpath \"$(command -v "
         "$T4_NVCC)\")\")/../lib64\"",
         "sh -c './pinned $0; true'", 1, "data race"},
        {"$T4_NVCC faults.o -Xcompiler -fsanitize=address -o sanitised",
         "env LSAN_OPTIONS=detect_leaks=0 ./sanitised", 1, "data race"},
        {"strip libfaults.so", "./loader", 2, "do not strip"},
        {"strip static", "./static", 2, "-cudart shared"},
        {"true", "sh -c './static $0; true'", 2, "do not strip"},
    };
    for (size_t i = 0; i < T4_COUNT(ways); i++) {
        test_output built = test_run("cd '%s' && %s", test_scratch(""), ways[i].build);
        ASSERT_EXIT(built, 0);
        test_output run = test_run("cd '%s' && t4 exec %s race", test_scratch(""), ways[i].command);
        ASSERT_EXIT(run, ways[i].exit_status);
        ASSERT_CONTAINS(run.err, ways[i].err);
    }
}

static const struct misbuilt {
    const char *arguments, *advice;
} misbuilt[] = {
    {"-arch=sm_80 faults.cu", "PTX for compute_80"},
    {"-gencode arch=compute_80,code=sm_80 -cudart shared faults.cu", "machine code for sm_80"},
};

TEST_EACH(a_program_built_wrongly_is_told_how_to_build, 0, T4_COUNT(misbuilt))
{
    const char *program = program_build("misbuilt", misbuilt[_i].arguments);
    if (!program)
        return;
    test_output run = test_run("t4 exec '%s' printf", program);
    ASSERT_EXIT(run, 2);
    ASSERT_CONTAINS(run.err, misbuilt[_i].advice);
    ASSERT_CONTAINS(run.err, "nvcc -arch=sm_75");
}

TEST(a_program_without_ptx_runs_its_machine_code)
{
    const char *program = program_build(
        "machine", "-gencode arch=compute_75,code=sm_75 -cudart shared -lineinfo faults.cu");
    if (!program)
        return;
    static const struct outcome ways[] = {
        {"", "printf", 0, "device 0 1.0\ndevice 1 1.0\nwait cudaSuccess", ""},
        {"", "bounds", 1, "wait cudaErrorIllegalAddress", "faults.cu:9 (machine.cubin:0x"},
        {"", "race", 1, "wait cudaSuccess", "data race"},
        {"", "unwritten", 1, "wait cudaSuccess", "faults.cu:21"},
        {"", "assert", 0, "wait cudaErrorAssert", "Assertion `threadIdx.x < limit` failed"},
        {"--on emu", "printf", 2, "cudaErrorNoKernelImageForDevice", "only machine code for sm_75"},
    };
    for (const struct outcome *o = ways; o < ways + T4_COUNT(ways); o++) {
        test_output run = test_run("t4 exec %s '%s' %s", o->options, program, o->arguments);
        ASSERT_EXIT(run, o->exit_status);
        ASSERT_CONTAINS(run.out, o->out);
        ASSERT_CONTAINS(run.err, o->err);
    }
}

TEST(any_command_keeps_its_arguments_streams_and_status)
{
    test_output run = test_run("echo in | t4 exec sh -c 'cat; echo \"$1\" >&2; exit 5' sh --help");
    ASSERT_EXIT(run, 5);
    ck_assert_str_eq(run.out, "in\n");
    ck_assert_str_eq(run.err, "--help\n");
}

TEST(each_schedule_has_the_same_input)
{
    static const char *const inputs[] = {"seq 30000 |", "seq 30000 >in; <in", "yes |"};
    for (size_t i = 0; i < T4_COUNT(inputs); i++) {
        test_output run =
            IN_SCRATCH("%s t4 exec --schedules 3 sh -c 'head -n 30000 | wc -l'", inputs[i]);
        ASSERT_EXIT(run, 0);
        ck_assert_str_eq(run.out, "30000\n");
        ck_assert_str_eq(run.err, "");
    }
    test_output run = IN_SCRATCH("t4 exec --schedules 3 sh -c 'echo x >>runs; cat runs'");
    ck_assert_str_eq(run.out, "x\n");
    ASSERT_CONTAINS(run.err, "line 2 of the output differs");
    run = IN_SCRATCH("mkfifo pipe; t4 exec --schedules 2 cat pipe");
    ASSERT_EXIT(run, 2);
}

TEST(what_cannot_run_is_named)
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
