#include "t4twin/verify.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "base/environment.h"
#include "base/error.h"
#include "base/file.h"
#include "base/text.h"
#include "base/util.h"
#include "harness/builder.h"
#include "harness/contracts.h"
#include "lib/device/device.h"

typedef struct verifier {
    t4_device *device;
    const t4_verify_options *options;
    t4_verify_totals *totals;
} verifier;

/* Counts a case. Only what is no fault of the kernel comes back as an error. */
static t4_status record(const verifier *run, const t4_op *op, const char *label, t4_status outcome,
                        const t4_error *detail, const char *replay, t4_error *error)
{
    t4_error report = {0};
    if (outcome != T4_OK && outcome != T4_ERR_MISMATCH && outcome != T4_ERR_FAULT)
        return T4_FAIL(error, outcome, "%s %s: %s", op->name, label, detail->message);
    if (outcome != T4_OK)
        t4_error_set(&report, outcome,
                     "FAIL %s %s: %.1400s\n  replay t4 verify --on %s --arch %s %s", op->name,
                     label, detail->message, t4_backend_name(run->device->info.backend),
                     t4_arch_name(run->device->info.arch), replay);
    ++*(outcome == T4_OK ? &run->totals->passed : &run->totals->failed);
    if (run->options->callback)
        run->options->callback(run->options->context, op->name, label,
                               outcome == T4_OK ? NULL : report.message, run->totals);
    /* After a fault a GPU's context refuses all further work. */
    if (outcome == T4_ERR_FAULT && run->device->info.backend == T4_BACKEND_CUDA)
        return T4_FAIL(error, outcome, "stopped, because a kernel faulted on the GPU");
    return T4_OK;
}

static t4_status verify_case(const verifier *run, const t4_op *op, int64_t number, t4_error *error)
{
    static const char *const size_flags[] = {"", " --size full", " --size model"};
    const t4_verify_options *options = run->options;
    const t4_target *target = &run->device->target;
    char sms[32] = "";
    if (target->sms != T4_SMS && run->device->info.backend != T4_BACKEND_CUDA)
        snprintf(sms, sizeof sms, " --sms %d", target->sms);
    char replay[256];
    snprintf(replay, sizeof replay, "--op %s%s%s --seed 0x%" PRIx64 " --case %" PRId64, op->name,
             size_flags[options->size], sms, options->seed, number);
    T4_SCOPED(t4_case_free) t4_case test = {0};
    t4_error detail;
    t4_status outcome =
        t4_case_generate(op, target, options->size, options->seed, number, &test, &detail);
    if (outcome == T4_OK)
        outcome = t4_case_check(op, &test, run->device, &detail);
    return record(run, op, test.label, outcome, &detail, replay, error);
}

/* Counts the operation's chosen cases as planned, or runs them. */
static t4_status walk_cases(const verifier *run, const t4_op *op, bool counting, t4_error *error)
{
    const t4_verify_options *options = run->options;
    if (options->op && strcmp(options->op, op->name) != 0)
        return T4_OK;
    int64_t formats = t4_max(1, op->format_count);
    int64_t count = options->case_count ? options->case_count : t4_case_count(op, options->size);
    for (int64_t number = options->first_case; number < options->first_case + count; number++) {
        if (options->format && number % formats != t4_op_format(op, options->format))
            continue;
        if (counting)
            run->totals->planned++;
        else
            T4_TRY(verify_case(run, op, number, error));
    }
    return T4_OK;
}

t4_status t4_verify_generated(t4_device *device, const t4_verify_options *options,
                              t4_verify_totals *totals, t4_error *error)
{
    T4_DEFAULT_ENVIRONMENT();
    T4_TRY(t4_op_check_choice(options->op, options->format, error));
    if (device->info.backend == T4_BACKEND_REF)
        return T4_BAD_INPUT(error, "on ref, generated cases would compare the twins with "
                                   "themselves; use emu, sass or cuda");
    if ((unsigned)options->size >= T4_CASE_SIZES || options->first_case < 0 ||
        options->case_count < 0 || options->first_case > INT32_MAX ||
        options->case_count > INT32_MAX)
        return T4_BAD_INPUT(error,
                            "the size, the first case or the number of cases is out of range");
    verifier run = {device, options, totals};
    for (const t4_op *const *op = t4_ops; *op; op++)
        T4_TRY(walk_cases(&run, *op, true, error));
    for (const t4_op *const *op = t4_ops; *op; op++)
        T4_TRY(walk_cases(&run, *op, false, error));
    return T4_OK;
}

static t4_status check_known(const verifier *run, const t4_op *op, const t4_kat *kat, t4_case *test,
                             t4_error *error)
{
    T4_TRY(t4_build(op, (t4_builder){test, .kat = kat}, error));
    t4_results wanted = {0}, got;
    for (int i = 0; i < test->buffer_count; i++) {
        const t4_buffer *buffer = &test->buffers[i];
        if (buffer->role == T4_INPUT)
            continue;
        char key[64];
        snprintf(key, sizeof key, "expect.%s", buffer->name);
        wanted.buffers[i] = t4_case_alloc(test, buffer->size);
        if (test->out_of_memory)
            return T4_NO_MEMORY(error, "a known answer");
        T4_TRY(t4_kat_hex(kat, key, buffer->element_size, buffer->size / buffer->element_size,
                          wanted.buffers[i], error));
    }
    T4_TRY(t4_case_run(op, test, run->device, &got, error));
    return t4_results_compare(test, "known", &wanted, t4_backend_name(run->device->info.backend),
                              &got, error);
}

static bool is_chosen(const t4_verify_options *options, const t4_op *op, const t4_kat *kat)
{
    char format[T4_KAT_TEXT] = "";
    t4_kat_text(kat, "format", format, NULL);
    return (!options->op || strcmp(options->op, op->name) == 0) &&
           (!options->format || strcmp(options->format, format) == 0);
}

static t4_status verify_known_case(const verifier *run, const char *path, const t4_kat *kat,
                                   t4_error *error)
{
    char text[T4_KAT_TEXT];
    const t4_op *op;
    T4_TRY(t4_kat_text(kat, "source", text, error));
    T4_TRY(t4_kat_text(kat, "op", text, error));
    T4_TRY(t4_op_find(text, &op, error));
    if (!is_chosen(run->options, op, kat))
        return T4_OK;
    t4_arch arch = run->device->info.arch;
    if (t4_kat_text(kat, "arch", text, NULL) == T4_OK)
        T4_TRY(t4_arch_parse(text, &arch, error));
    if (arch != run->device->info.arch) {
        run->totals->skipped++;
        return T4_OK;
    }
    char label[T4_KAT_TEXT], replay[512];
    T4_TRY(t4_kat_text(kat, "case", text, error));
    t4_escape(label, sizeof label, text);
    snprintf(replay, sizeof replay, "--known %s", path);
    T4_SCOPED(t4_case_free) t4_case test = {0};
    t4_error detail;
    bool may_have_moved;
    T4_TRY(t4_kat_check_contract(kat, op, &may_have_moved, error));
    t4_status outcome = check_known(run, op, kat, &test, &detail);
    run->totals->planned++;
    /* The case still serves to compare the device with today's twin. */
    if (outcome == T4_ERR_MISMATCH && may_have_moved &&
        (outcome = t4_case_check(op, &test, run->device, &detail)) == T4_OK) {
        run->totals->older++;
        if (run->options->older_callback)
            run->options->older_callback(run->options->context, op->name, label);
        return T4_OK;
    }
    return record(run, op, label, outcome, &detail, replay, error);
}

static t4_status verify_known_file(const verifier *run, const char *path, const char *text,
                                   size_t size, t4_error *error)
{
    t4_kat kat;
    t4_status status = t4_kat_open(text, size, &kat, error);
    while (status == T4_OK && t4_kat_next(&kat))
        status = verify_known_case(run, path, &kat, error);
    if (status != T4_OK)
        t4_error_prefix(error, "%s", path);
    return status;
}

t4_status t4_verify_known(t4_device *device, const char *path, const t4_verify_options *options,
                          t4_verify_totals *totals, t4_error *error)
{
    T4_DEFAULT_ENVIRONMENT();
    T4_TRY(t4_op_check_choice(options->op, options->format, error));
    verifier run = {device, options, totals};
    if (path) {
        T4_SCOPED(t4_file_close) t4_file file = {0};
        T4_TRY(t4_file_open(path, &file, error));
        return verify_known_file(&run, path, (const char *)file.bytes, file.size, error);
    }
    for (const t4_embedded *file = t4_embedded_files; file->path; file++)
        if (strncmp(file->path, "kat/ops/", 8) == 0)
            T4_TRY(verify_known_file(&run, file->path, file->bytes, file->size, error));
    return T4_OK;
}
