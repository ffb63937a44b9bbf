#include "t4twin/verify.h"

#include <inttypes.h>
#include <stdio.h>

#include "base/error.h"
#include "base/text.h"
#include "base/util.h"
#include "cli/device.h"

typedef struct verify_line {
    cli_device_choice device;
    const char *op;
    const char *format;
    const char *seed;
    const char *one_case;
    const char *case_count;
    const char *size;
    const char *known;
    bool verbose;
    bool list;
} verify_line;

static void show_case(void *context, const char *op, const char *label, const char *failure,
                      const t4_verify_totals *totals)
{
    const verify_line *line = context;
    if (failure || line->verbose)
        cli_progress(op, 0, 0);
    if (failure)
        fprintf(stderr, "%s\n", failure);
    else if (line->verbose)
        printf("ok   %s %s\n", op, label);
    cli_progress(op, (uint64_t)(totals->passed + totals->failed + totals->older),
                 (uint64_t)totals->planned);
}

static void show_older_case(void *context, const char *op, const char *label)
{
    (void)context;
    cli_progress(op, 0, 0);
    printf("SKIP %s %s: its answer is of an older contract, and has moved\n", op, label);
}

static t4_status read_options(verify_line *line, t4_verify_options *options, t4_error *error)
{
    static const char *const sizes[] = {"tiny", "full", "model"};
    *options = (t4_verify_options){.op = line->op,
                                   .format = line->format,
                                   .seed = 1,
                                   .callback = show_case,
                                   .context = line,
                                   .older_callback = show_older_case};
    uint64_t first = 0, count = line->one_case ? 1 : 0;
    int size = T4_CASES_TINY;
    T4_TRY(cli_parse_number("--seed", line->seed, 0, UINT64_MAX, &options->seed, error));
    T4_TRY(cli_parse_number("--case", line->one_case, 0, INT32_MAX, &first, error));
    T4_TRY(cli_parse_number("--cases", line->case_count, 1, INT32_MAX, &count, error));
    if (line->size)
        T4_TRY(t4_parse_choice("size", line->size, sizes, T4_COUNT(sizes), &size, error));
    options->first_case = (int64_t)first;
    options->case_count = (int64_t)count;
    options->size = (t4_case_size)size;
    return T4_OK;
}

static t4_status verify_on(t4_device *device, const verify_line *line,
                           const t4_verify_options *options, t4_error *error)
{
    t4_device_info info = t4_device_describe(device);
    printf("%s (%s), %s arithmetic, %d SMs\n", t4_backend_name(info.backend), info.name,
           t4_arch_name(info.arch), info.sms);
    t4_verify_totals totals = {0};
    if (line->known || !line->one_case)
        T4_TRY(t4_verify_known(device, line->known, options, &totals, error));
    int64_t known = totals.planned;
    if (!line->known && info.backend == T4_BACKEND_REF && !line->one_case)
        puts("SKIP generated cases: on ref they would compare the twins with themselves");
    else if (!line->known)
        T4_TRY(t4_verify_generated(device, options, &totals, error));
    if (totals.skipped)
        printf("SKIP %" PRId64 " known answers that are for another architecture\n",
               totals.skipped);
    if (totals.planned == 0)
        return T4_BAD_INPUT(error, "no case matches those options");
    printf("%" PRId64 " known answers, %" PRId64 " generated cases\n", known,
           totals.planned - known);
    printf("%" PRId64 " passed, %" PRId64 " failed, %" PRId64 " skipped\n", totals.passed,
           totals.failed, totals.skipped + totals.older);
    return totals.failed
               ? T4_FAIL(error, T4_ERR_MISMATCH, "%" PRId64 " cases failed", totals.failed)
               : T4_OK;
}

int cli_verify(int argc, char **argv)
{
    verify_line line = {0};
    const cli_option options[] = {
        {"--op", "NAME", "only this operation", .value = &line.op},
        {"--format", "NAME", "only this weight format or scheme", .value = &line.format},
        {"--seed", "S", "of the generated cases (default 1)", .value = &line.seed},
        {"--case", "I", "only generated case I", .value = &line.one_case},
        {"--cases", "N", "N generated cases of each operation", .value = &line.case_count},
        {"--size", "tiny|full|model", "of the generated cases (default tiny)", .value = &line.size},
        {"--known", "FILE.kat", "only the known answers in this file", .value = &line.known},
        {"--verbose", NULL, "name every case", .flag = &line.verbose, .alias = "-v"},
        {"--list", NULL, "list the operations", .flag = &line.list},
        CLI_DEVICE_OPTIONS(line.device),
    };
    cli_parse(&(cli_syntax){.usage = "t4 verify [--op NAME] [--seed S] [--case I] [OPTION...]",
                            .description =
                                "Compares a back end with the C twins on generated cases, and with "
                                "known answers,\nbit for bit. Without a GPU the back end is emu.",
                            .options = options,
                            .option_count = T4_COUNT(options)},
              argc, argv);
    for (size_t i = 0; line.list && t4_op_name(i); i++)
        puts(t4_op_name(i));
    if (line.list)
        return CLI_EXIT_OK;

    t4_error error;
    t4_verify_options verify_options;
    t4_device *device = NULL;
    t4_status status = read_options(&line, &verify_options, &error);
    if (status == T4_OK)
        status = cli_open_device(&line.device, T4_BACKEND_EMU, &device, &error);
    if (status == T4_OK)
        status = verify_on(device, &line, &verify_options, &error);
    t4_device_close(device);
    return cli_finish(status, &error);
}
