/* t4 exec: runs a CUDA program with the stand-in runtime and driver in place of NVIDIA's. */
#include <elf.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/elf.h"
#include "base/error.h"
#include "base/exec.h"
#include "base/file.h"
#include "base/text.h"
#include "base/util.h"
#include "cli/emu_options.h"
#include "cli/exec_child.h"

typedef struct request {
    const char *on;
    cli_emu_request emu;
    t4_emu_options options;
    uint64_t schedules;
    int images;
} request;

static bool is_program(const char *path)
{
    struct stat about;
    return stat(path, &about) == 0 && S_ISREG(about.st_mode) && access(path, X_OK) == 0;
}

static t4_status find_program(const char *name, char path[PATH_MAX], t4_error *error)
{
    snprintf(path, PATH_MAX, "%s", name);
    if (strchr(name, '/'))
        return is_program(name)
                   ? T4_OK
                   : T4_FAIL(error, T4_ERR_IO, "cannot run %s: %s", name,
                             access(name, F_OK) ? strerror(errno) : "it is not an executable file");
    for (const char *folders = getenv("PATH"); folders && *folders;) {
        int length = (int)strcspn(folders, ":");
        snprintf(path, PATH_MAX, "%.*s/%s", length ? length : 1, length ? folders : ".", name);
        if (is_program(path))
            return T4_OK;
        folders += length + (folders[length] == ':');
    }
    return T4_FAIL(error, T4_ERR_IO, "cannot run %s: it is not in PATH%s", name,
                   is_program(name) ? "; put ./ before its name" : "");
}

static bool starts_with(const char *text, const char *start)
{
    return strncmp(text, start, strlen(start)) == 0;
}

static t4_status check_library(const char *program, const char *library, t4_error *error)
{
    static const char *const need_a_gpu[] = {"libcublas",   "libcufft",    "libcurand",
                                             "libcusparse", "libcusolver", "libcudnn",
                                             "libnpp",      "libnccl",     "libnvjpeg"};
    for (size_t i = 0; i < T4_COUNT(need_a_gpu); i++)
        if (starts_with(library, need_a_gpu[i]))
            cli_warn(
                "%s links %s, which is not emulated; use the program's own kernels in its place",
                program, library);
    if (starts_with(library, "libcudart.so") && strcmp(library, "libcudart.so.12") != 0 &&
        strcmp(library, "libcudart.so.13") != 0)
        return T4_BAD_INPUT(error, "%s needs %s; build it with CUDA 12 or 13", program, library);
    return T4_OK;
}

static t4_status check_linkage(const char *program, t4_span file, t4_error *error)
{
    t4_span entries = t4_elf_section(file, ".dynamic"), names = t4_elf_section(file, ".dynstr");
    if (t4_elf_section(file, ".nvFatBinSegment").bytes && !t4_elf_section(file, ".interp").bytes)
        return T4_BAD_INPUT(error, "%s can load no library; link it without -static", program);
    Elf64_Dyn entry;
    for (size_t i = 0; t4_span_item(entries, i, &entry, sizeof entry); i++)
        if (entry.d_tag == DT_NEEDED)
            T4_TRY(check_library(program, t4_elf_string(names, entry.d_un.d_val), error));
    return T4_OK;
}

/* The rest is left to emu/preload, which also sees what the program starts or loads. */
static t4_status inspect_program(const char *path, t4_error *error)
{
    t4_file file;
    T4_TRY(t4_file_open(path, &file, error));
    t4_status status = check_linkage(path, (t4_span){file.bytes, file.size}, error);
    t4_file_close(&file);
    return status;
}

/* Beside the command, as in the build folder; or under lib/ if the command is in a bin/. */
static t4_status find_runtimes(char folder[PATH_MAX], t4_error *error)
{
    static const char *const places[] = {"cudart", "../lib/t4twin/cudart"};
    char own[PATH_MAX], place[PATH_MAX + 32];
    if (!realpath("/proc/self/exe", own))
        return T4_FAIL(error, T4_ERR_IO, "cannot tell where t4 is: %s", strerror(errno));
    *strrchr(own, '/') = 0;
    for (size_t i = 0; i < T4_COUNT(places); i++) {
        snprintf(place, sizeof place, "%s/%s", own, places[i]);
        if (realpath(place, folder))
            return T4_OK;
    }
    return T4_FAIL(error, T4_ERR_IO,
                   "the stand-in CUDA runtime is not in %s/cudart; `make` builds it", own);
}

static t4_status prepend(const char *variable, const char *path, t4_error *error)
{
    const char *before = getenv(variable);
    char *value;
    if (asprintf(&value, "%s%s%s", path, before && *before ? ":" : "", before ? before : "") < 0)
        return T4_NO_MEMORY(error, variable);
    int failed = setenv(variable, value, 1);
    free(value);
    return failed ? T4_NO_MEMORY(error, variable) : T4_OK;
}

static t4_status offer_stand_ins(t4_error *error)
{
    static const char name[] = "libt4preload.so";
    char folder[PATH_MAX], preload[PATH_MAX + sizeof name];
    T4_TRY(find_runtimes(folder, error));
    if (strpbrk(folder, ":;"))
        return T4_BAD_INPUT(error, "the loader cannot search %s: move t4 to a path without : or ;",
                            folder);
    snprintf(preload, sizeof preload, "%s/%s", folder, name);
    T4_TRY(prepend("LD_LIBRARY_PATH", folder, error));
    /* AddressSanitizer would insist on being loaded first, and Triton prefer the system's driver.
     */
    T4_TRY(prepend("ASAN_OPTIONS", "verify_asan_link_order=0", error));
    if (setenv("TRITON_LIBCUDA_PATH", folder, 1))
        return T4_NO_MEMORY(error, "the environment");
    /* A space would part the path in two, and the loader can find the bare name. */
    return prepend("LD_PRELOAD", strchr(folder, ' ') ? name : preload, error);
}

static t4_status read_options(request *r, t4_error *error)
{
    static const char *const back_ends[] = {"emu", "sass"};
    int on = 0;
    if (r->on)
        T4_TRY(t4_parse_choice("back end", r->on, back_ends, T4_COUNT(back_ends), &on, error));
    r->images = !r->on ? T4_EXEC_PTX | T4_EXEC_MACHINE_CODE
                : on   ? T4_EXEC_MACHINE_CODE
                       : T4_EXEC_PTX;
    if (r->options.traced_kernel && !r->emu.trace)
        return T4_BAD_INPUT(error, "--trace-kernel goes with --trace");
    return cli_emu_read(&r->emu, &r->options, &r->schedules, error);
}

static int set_or_unset(const char *variable, const char *value)
{
    return value ? setenv(variable, value, 1) : unsetenv(variable);
}

static t4_status pass_options(const request *r, uint64_t seed, t4_error *error)
{
    const t4_emu_options *o = &r->options;
    const uint32_t *thread = o->traced_thread, *block = o->traced_block;
    char text[160];
    snprintf(text, sizeof text, "%d %d %d %d %d %d %d %u %u %u %u %u %u %" PRIu64 " %" PRIu64,
             o->unchecked, o->allow_races, o->allow_unwritten, r->emu.strict_fences, (int)o->arch,
             r->images, o->trace != NULL, thread[0], thread[1], thread[2], block[0], block[1],
             block[2], seed, o->instruction_budget);
    if (setenv(T4_EXEC_OPTIONS, text, 1) || set_or_unset(T4_EXEC_ALLOWED_SITES, o->allowed_sites) ||
        set_or_unset(T4_EXEC_TRACED_KERNEL, o->traced_kernel))
        return T4_NO_MEMORY(error, "the environment");
    return T4_OK;
}

/* Gives what the program printed. */
static t4_status run_captured(const request *r, const cli_child *child, uint64_t seed,
                              cli_outcome *outcome, t4_file *printed, t4_error *error)
{
    T4_TRY(pass_options(r, seed, error));
    int output = memfd_create("output", MFD_CLOEXEC);
    if (output < 0 || fcntl(output, F_SETFL, O_APPEND) != 0)
        return T4_FAIL(error, T4_ERR_IO, "cannot keep the program's output: %s", strerror(errno));
    char path[64];
    snprintf(path, sizeof path, "/proc/self/fd/%d", output);
    t4_status status = cli_child_run(child, output, outcome, error);
    if (status == T4_OK)
        status = t4_file_open(path, printed, error);
    close(output);
    return status;
}

static void show(const t4_file *printed)
{
    if (printed->size)
        fwrite(printed->bytes, 1, printed->size, stdout);
    fflush(stdout);
}

/* Returns whether the two differ. */
static bool compare(const t4_file *first, const t4_file *later, uint64_t first_seed, uint64_t seed)
{
    int64_t same = 0, line = 1;
    while (same < t4_min(first->size, later->size) && first->bytes[same] == later->bytes[same])
        line += first->bytes[same++] == '\n';
    char what[64];
    snprintf(what, sizeof what, "line %" PRId64 " of the output", line);
    bool differs = same < t4_max(first->size, later->size);
    if (differs)
        cli_warn_of_schedules(what, first_seed, seed);
    return differs;
}

/* Shows the output of the run that fails, or else of the first. */
static t4_status try_schedules(const request *r, cli_child *child, cli_outcome *outcome,
                               t4_error *error)
{
    uint64_t first_seed = r->options.schedule_seed, seed = first_seed;
    t4_file first, later;
    T4_TRY(cli_child_keep_input(child, error));
    T4_TRY(run_captured(r, child, seed, outcome, &first, error));
    t4_status status = T4_OK;
    for (bool differs = false; !outcome->exit_status && seed + 1 - first_seed < r->schedules;) {
        if ((status = run_captured(r, child, ++seed, outcome, &later, error)) != T4_OK)
            break;
        if (outcome->exit_status)
            show(&later);
        else
            differs = differs || compare(&first, &later, first_seed, seed);
        t4_file_close(&later);
    }
    if (!outcome->exit_status || seed == first_seed)
        show(&first);
    if (outcome->exit_status)
        cli_say_failed_schedule(seed);
    t4_file_close(&first);
    return status;
}

static t4_status execute(request *r, char **argv, cli_outcome *outcome, t4_error *error)
{
    char path[PATH_MAX];
    cli_child child = {path, argv, .record = -1, .start = -1};
    T4_TRY(read_options(r, error));
    T4_TRY(find_program(argv[0], path, error));
    T4_TRY(inspect_program(path, error));
    T4_TRY(offer_stand_ins(error));
    if (r->schedules > 1)
        return try_schedules(r, &child, outcome, error);
    T4_TRY(pass_options(r, r->options.schedule_seed, error));
    T4_TRY(cli_child_run(&child, STDOUT_FILENO, outcome, error));
    if (r->emu.trace && !outcome->has_traced)
        cli_warn("nothing was traced: no kernel%s was launched",
                 r->options.traced_kernel ? " of that name" : "");
    return T4_OK;
}

int cli_exec(int argc, char **argv)
{
    request r = {0};
    const cli_option options[] = {
        {"--on", "emu|sass", "run the PTX or the machine code (default: the PTX, if there is any)",
         .value = &r.on},
        CLI_EMU_OPTIONS(r.emu),
        {"--trace-kernel", "NAME", "trace only the launches of this kernel",
         .value = &r.options.traced_kernel},
    };
    const cli_syntax syntax = {
        .usage = "t4 exec [OPTION...] PROGRAM [ARG...]",
        .description =
            "Runs a CUDA program on the emulator, which it sees as one Tesla T4. Build it with\n"
            "    nvcc -arch=sm_75 -lineinfo -g\n"
            "The exit status is the program's own, but 1 if a check found a fault, and 2 if "
            "the\n"
            "program needs something that is not emulated.",
        .options = options,
        .option_count = T4_COUNT(options),
        .min_operands = 1,
        .max_operands = -1,
        .operands_end_options = true,
    };
    argv[cli_parse(&syntax, argc, argv)] = NULL;
    t4_error error;
    cli_outcome outcome = {0};
    t4_status status = execute(&r, argv, &outcome, &error);
    free(r.emu.allow);
    return status == T4_OK ? outcome.exit_status : cli_finish(status, &error);
}
