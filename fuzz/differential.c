/* The target of every operation: it is linked under each one's name, and takes that as its own.
 *
 * It turns the bytes into a format, a shape and values, runs the case as PTX, as machine code where
 * the build has any, and on its twin, plain and vectorised, and aborts on a fault or on any
 * differing bit. FORMAT=NAME in the environment keeps to one format. */
#include <stdio.h>
#include <stdlib.h>

#include "base/path.h"
#include "base/util.h"
#include "harness/builder.h"
#include "lib/device/device.h"
#include "ref/fast/fast.h"

static const t4_op *op;

/* Kept, so that each module is parsed once. */
static t4_device *device, *machine;

static void require(t4_status status, const char *label, const t4_error *error)
{
    if (status == T4_OK)
        return;
    fprintf(stderr, "FAIL %s %s: %s\n", op ? op->name : "", label, error->message);
    abort();
}

int LLVMFuzzerInitialize(const int *count, char ***arguments)
{
    (void)count;
    t4_error error;
    require(t4_op_find(t4_path_name(**arguments), &op, &error), **arguments, &error);
    /* With few SMs, small cases loop over their tiles. */
    t4_device_options options = {.backend = T4_BACKEND_EMU, .sms = 2};
    require(t4_device_open(&options, &device, &error), "", &error);
    options.backend = T4_BACKEND_SASS;
    if (t4_embedded_module("dense/saxpy", "cubin"))
        require(t4_device_open(&options, &machine, &error), "", &error);
    return 0;
}

/* Leaves the vector path chosen, for the kernels to be compared with. */
static void hold_to_plain(t4_case *test, const char *vectors)
{
    t4_error error;
    t4_results wanted, got;
    setenv("T4_TWINS", "plain", true);
    require(t4_case_run_twin(op, test, &device->target, &wanted, &error), test->label, &error);
    setenv("T4_TWINS", vectors, true);
    require(t4_case_run_twin(op, test, &device->target, &got, &error), test->label, &error);
    require(t4_results_compare(test, "plain", &wanted, vectors, &got, &error), test->label, &error);
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size)
{
    t4_error error;
    /* Once the bytes run out, the draws still depend on all of them. */
    t4_draws draws = {bytes, size, {0}};
    for (size_t i = 0; i < size; i++)
        draws.random.state = t4_random_bits(&draws.random) + bytes[i];
    t4_case_request request = {.size = T4_CASES_TINY, .target = &device->target, .draws = &draws};
    request.format = (int)t4_draw_range(&draws, 0, t4_max(1, op->format_count) - 1);
    const char *format = getenv("FORMAT");
    if (format && *format) {
        require(t4_op_check_choice(op->name, format, &error), "FORMAT", &error);
        request.format = t4_op_format(op, format);
    }
    request.index = t4_draw_range(&draws, 0, t4_cases_of(op)->counts[T4_CASES_FULL] - 1);
    t4_case test = {0};
    require(t4_build(op, (t4_builder){&test, .request = request}, &error), test.label, &error);
    hold_to_plain(&test, t4_fast_names[t4_draw_range(&draws, 1, t4_fast_count() - 1)]);
    require(t4_case_check(op, &test, device, &error), test.label, &error);
    if (machine)
        require(t4_case_check(op, &test, machine, &error), test.label, &error);
    t4_case_free(&test);
    return 0;
}
