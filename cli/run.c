/* t4 run: anyone's kernel, on the emulator or a GPU. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/demangle.h"
#include "base/error.h"
#include "base/file.h"
#include "base/text.h"
#include "base/util.h"
#include "cli/emu_options.h"
#include "cli/run_args.h"
#include "cli/run_stats.h"

typedef struct request {
    const char *grid, *block, *shared, *stats, *on, *threads, *clock, *sample;
    bool cooperative, portable;
    cli_emu_request emu;
    uint64_t schedules;
    const char *path;
    char **words; /* the ARGs */
    int word_count;
    t4_emu_options options;
    t4_emu_launch launch;
    bool has_reported, has_differed;
} request;

/* A file or pipe gets the kernel's own bytes. A terminal gets nothing that could drive it. */
static void print(void *context, const char *text, size_t size)
{
    bool to_terminal = *(const bool *)context;
    cli_progress("", 0, 0);
    for (size_t i = 0; i < size; i++) {
        unsigned char byte = text[i], next = i + 1 < size ? text[i + 1] : 0;
        bool is_c1 = byte == 0xc2 && next >= 0x80 && next < 0xa0;
        if (to_terminal && (is_c1 || byte == 0x7f || (byte < ' ' && byte != '\n' && byte != '\t')))
            printf("\\x%02x", is_c1 ? (unsigned char)text[++i] : byte);
        else
            putchar(byte);
    }
}

static void progress(void *context, uint64_t done, uint64_t total)
{
    (void)context;
    cli_progress("blocks", done, total);
}

static void notice(void *context, const char *text, size_t size)
{
    progress(context, 0, 0);
    fprintf(stderr, "t4: note: %.*s\n", (int)size, text);
}

static t4_status read_options(request *r, t4_error *error)
{
    static bool to_terminal;
    to_terminal = isatty(STDOUT_FILENO);
    r->options = (t4_emu_options){.portable = r->portable,
                                  .count = r->stats != NULL,
                                  .print = print,
                                  .notice = notice,
                                  .progress = progress,
                                  .sink_context = &to_terminal};
    uint64_t shared = 0, threads = 0, mhz = 0, waves = 0;
    T4_TRY(cli_parse_point("--grid", r->grid, 1, r->launch.grid, error));
    T4_TRY(cli_parse_point("--block", r->block, 1, r->launch.block, error));
    T4_TRY(cli_parse_number("--shared", r->shared, 0, UINT32_MAX, &shared, error));
    T4_TRY(cli_parse_number("--threads", r->threads, 1, 1024, &threads, error));
    T4_TRY(cli_parse_number("--clock", r->clock, 300, 1590, &mhz, error));
    T4_TRY(cli_parse_number("--sample", r->sample, 1, UINT32_MAX, &waves, error));
    if ((r->clock || r->sample) && !r->stats)
        return T4_BAD_INPUT(error, "--clock and --sample go with --stats");
    r->options.clock_mhz = mhz;
    r->options.sample_waves = waves;
    r->launch.shared_bytes = shared;
    r->launch.cooperative = r->cooperative;
    r->options.threads = threads;
    T4_TRY(cli_emu_read(&r->emu, &r->options, &r->schedules, error));
    for (int axis = 0; axis < 3; axis++)
        if (r->options.traced_thread[axis] >= r->launch.block[axis] ||
            r->options.traced_block[axis] >= r->launch.grid[axis])
            return T4_BAD_INPUT(error, "--trace %s names a thread outside the launch",
                                r->emu.trace);
    return T4_OK;
}

static t4_status wants_gpu(const request *r, bool is_cubin, bool *gpu, t4_error *error)
{
    bool needs_emulator =
        r->stats || r->threads || r->cooperative || r->portable || cli_emu_is_requested(&r->emu);
    static const char *const choices[] = {"emu", "cuda", "sass"};
    int emulator = is_cubin ? 2 : 0;
    int choice = !r->on && !is_cubin && !needs_emulator && t4_gpu_count() > 0 ? 1 : emulator;
    if (r->on)
        T4_TRY(t4_parse_choice("back end", r->on, choices, T4_COUNT(choices), &choice, error));
    *gpu = choice == 1;
    if (!*gpu && choice != emulator)
        return T4_BAD_INPUT(error, "%s is %s, which runs on %s; for --on %s use nvcc %s", r->path,
                            is_cubin ? "machine code" : "not machine code", choices[emulator],
                            r->on, is_cubin ? "-ptx" : "-cubin -arch=sm_75");
    if (*gpu && needs_emulator)
        return T4_BAD_INPUT(error, "--on cuda takes only --grid, --block and --shared");
    if (*gpu && !r->on)
        fputs("t4: note: running on the GPU, with no checks; --on emu has them\n", stderr);
    return T4_OK;
}

static t4_status save(const request *r, const cli_run_args *args, t4_error *error)
{
    if (fflush(stdout) != 0)
        return T4_FAIL(error, T4_ERR_IO, "cannot write the kernel's output");
    if (!r->stats)
        return cli_run_args_save(args, error);
    t4_output output;
    T4_TRY(t4_output_open(r->stats, &output, error));
    t4_status status =
        cli_write_stats(&output, t4_emu_last_stats(args->target.emu), r->path, &r->launch, error);
    if (status == T4_OK && !r->sample)
        status = cli_run_args_save(args, error);
    return t4_output_finish(&output, status, error);
}

static t4_status load(const request *r, t4_emu *emu, const t4_file *ptx, t4_emu_module **module,
                      t4_emu_kernel *kernel, t4_error *error)
{
    t4_emu_set_strict_fences(emu, r->emu.strict_fences);
    T4_TRY(t4_emu_load(emu, r->path, (const char *)ptx->bytes, ptx->size, module, error));
    T4_TRY(t4_emu_describe(emu, *module, r->launch.kernel, kernel, error));
    return t4_emu_validate(emu, *module, error);
}

/* Prints every fault, where the error holds only some. */
static t4_status launch(request *r, t4_emu *emu, t4_emu_module *module, uint64_t seed,
                        t4_error *error)
{
    t4_status status = t4_emu_run(emu, module, &r->launch, error);
    size_t count = 0;
    for (const t4_emu_report *report; (report = t4_emu_last_report(emu, count)); count++)
        cli_finish(T4_FAIL(error, status, "%s", report->text), error);
    r->has_reported = count;
    if (count > 1)
        fprintf(stderr, "t4: %zu faults\n", count);
    if (count && r->schedules > 1)
        cli_say_failed_schedule(seed);
    return status;
}

static t4_status run_again(request *r, t4_emu *emu, const t4_file *ptx, const cli_run_args *args,
                           uint64_t seed, t4_error *error)
{
    t4_emu_module *module;
    t4_emu_kernel kernel;
    char difference[300];
    T4_TRY(load(r, emu, ptx, &module, &kernel, error));
    T4_TRY(cli_run_args_repeat(args, emu, error));
    T4_TRY(launch(r, emu, module, seed, error));
    T4_TRY(cli_run_args_compare(args, emu, difference, sizeof difference, error));
    if (*difference && !r->has_differed)
        cli_warn_of_schedules(difference, r->options.schedule_seed, seed);
    r->has_differed |= *difference != 0;
    return T4_OK;
}

/* Each has an emulator of its own, so that it starts from the same variables and heap. */
static t4_status try_other_schedules(request *r, const t4_file *ptx, const cli_run_args *args,
                                     t4_error *error)
{
    t4_emu_options options = r->options;
    options.print = options.notice = NULL;
    options.count = r->sample;
    t4_status status = T4_OK;
    for (uint64_t i = 1; i < r->schedules && status == T4_OK; i++) {
        t4_emu *emu;
        options.schedule_seed++;
        T4_TRY(t4_emu_create(&options, &emu, error));
        status = run_again(r, emu, ptx, args, options.schedule_seed, error);
        t4_emu_destroy(emu);
    }
    return status;
}

static t4_status run_on_emulator(request *r, t4_emu *emu, const t4_file *ptx, cli_run_args *args,
                                 t4_error *error)
{
    t4_emu_module *module;
    t4_emu_kernel kernel;
    T4_TRY(load(r, emu, ptx, &module, &kernel, error));
    args->target.emu = emu;
    args->keeps_inputs = r->schedules > 1;
    T4_TRY(cli_run_args_read(args, r->words, r->word_count, &kernel, error));
    r->launch.args = (const void *const *)args->values;
    r->launch.arg_count = args->count;
    T4_TRY(launch(r, emu, module, r->options.schedule_seed, error));
    return try_other_schedules(r, ptx, args, error);
}

/* The driver runs more than the emulator reads, and cannot check arguments. So they are checked
 * where the emulator can describe the kernel. */
static t4_status run_on_gpu(request *r, t4_emu *emu, const t4_file *ptx, cli_run_args *args,
                            t4_error *error)
{
    T4_TRY(
        t4_device_open(&(t4_device_options){.backend = T4_BACKEND_CUDA}, &args->target.gpu, error));
    t4_ptx_launch launch = {.file_name = r->path,
                            .ptx = (const char *)ptx->bytes,
                            .ptx_size = ptx->size,
                            .shared_bytes = r->launch.shared_bytes};
    t4_emu_module *module;
    t4_emu_kernel kernel;
    t4_error why;
    bool known = t4_emu_load(emu, r->path, launch.ptx, ptx->size, &module, &why) == T4_OK &&
                 t4_emu_describe(emu, module, r->launch.kernel, &kernel, &why) == T4_OK;
    if (!known)
        cli_warn("the arguments are not checked: %s", why.message);
    T4_TRY(cli_run_args_read(args, r->words, r->word_count, known ? &kernel : NULL, error));
    if (known && args->count != kernel.param_count)
        return T4_BAD_INPUT(error, "%s takes %zu arguments, not %zu", T4_SHOWN(kernel.name),
                            kernel.param_count, args->count);
    launch.kernel = known ? kernel.name : r->launch.kernel;
    memcpy(launch.grid, r->launch.grid, sizeof launch.grid);
    memcpy(launch.block, r->launch.block, sizeof launch.block);
    launch.args = (const void *const *)args->values;
    launch.arg_count = args->count;
    return t4_device_run_ptx(args->target.gpu, &launch, error);
}

static t4_status run(request *r, t4_error *error)
{
    bool gpu;
    t4_file ptx;
    T4_TRY(read_options(r, error));
    T4_TRY(t4_file_open(r->path, &ptx, error));
    t4_emu *emu = NULL;
    cli_run_args args = {0};
    t4_status status = wants_gpu(r, t4_is_elf(ptx.bytes, ptx.size), &gpu, error);
    if (status == T4_OK)
        status = t4_emu_create(&r->options, &emu, error);
    if (status == T4_OK)
        status = (gpu ? run_on_gpu : run_on_emulator)(r, emu, &ptx, &args, error);
    if (status == T4_OK)
        status = save(r, &args, error);
    cli_run_args_release(&args);
    if (args.target.gpu)
        t4_device_close(args.target.gpu);
    t4_emu_destroy(emu);
    t4_file_close(&ptx);
    return status;
}

static const char description[] =
    "Runs a kernel on the emulator, which checks it for out-of-bounds and misaligned access,\n"
    "uninitialised reads, races, wrong shuffle masks and deadlock. A fault is exit status 1,\n"
    "and no file is written. A C++ kernel also answers to its name in the source.\n\n"
    "One ARG for each parameter, in order:\n"
    "  u32=7  s32=-1  f32=1.5    a value; also u8, s8, u16, s16, u64, s64 and f64\n"
    "  in=FILE                   a pointer to the file's bytes, or to a .npy array's values\n"
    "  inout=FILE                the same, written back afterwards\n"
    "  out=FILE:BYTES            a pointer to zeros, written to the file afterwards\n"
    "  scratch=BYTES             a pointer to uninitialised memory\n"
    "  { ARG... }                a struct of these, laid out as C would";

int cli_run(int argc, char **argv)
{
    request r = {0};
    const cli_option options[] = {
        {"--grid", "X,Y,Z", "blocks; missing dimensions are 1", .value = &r.grid},
        {"--block", "X,Y,Z", "threads in a block", .value = &r.block},
        {"--shared", "BYTES", "dynamic shared memory", .value = &r.shared},
        {"--on", "emu|sass|cuda",
         "sass for a cubin; else cuda if there is a GPU and no option below", .value = &r.on},
        CLI_EMU_OPTIONS(r.emu),
        {"--stats", "FILE.json", "write the counters, and machine code's modelled cycles",
         .value = &r.stats, .is_output = true},
        {"--clock", "MHZ", "the SM clock of those cycles (default 1590)", .value = &r.clock},
        {"--sample", "WAVES", "run only the first waves of blocks, and write only --stats",
         .value = &r.sample},
        {"--cooperative", NULL, "launch so that grid.sync() works", .flag = &r.cooperative},
        {"--threads", "N", "host threads (default: OMP_NUM_THREADS, or every core)",
         .value = &r.threads},
        {"--portable", NULL, "do without AVX2", .flag = &r.portable},
    };
    int operands =
        cli_parse(&(cli_syntax){.usage = "t4 run FILE.ptx|FILE.cubin KERNEL [options] ARG...",
                                .description = description,
                                .options = options,
                                .option_count = T4_COUNT(options),
                                .min_operands = 2,
                                .max_operands = -1},
                  argc, argv);
    r.path = argv[0];
    r.launch.kernel = argv[1];
    r.words = argv + 2;
    r.word_count = operands - 2;
    t4_error error;
    t4_status status = run(&r, &error);
    free(r.emu.allow);
    return r.has_reported ? CLI_EXIT_FAULT : cli_finish(status, &error);
}
