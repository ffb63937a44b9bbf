#include "fuzz/support/differential.h"

#include <stdio.h>
#include <stdlib.h>

#include "base/util.h"
#include "lib/device/device.h"

static void require(t4_status status, const t4_op *op, const char *label, const t4_error *error)
{
    if (status == T4_OK)
        return;
    fprintf(stderr, "FAIL %s %s: %s\n", op->name, label, error->message);
    abort();
}

int fuzz_differential(const t4_op *op, const uint8_t *bytes, size_t size)
{
    /* Kept, so that each module is parsed once. With few SMs, small cases loop over their tiles. */
    static t4_device *device;
    t4_error error;
    if (!device) {
        t4_device_options options = {.backend = T4_BACKEND_EMU, .sms = 2};
        require(t4_device_open(&options, &device, &error), op, "", &error);
    }
    /* Once the bytes run out, the draws still depend on all of them. */
    t4_draws draws = {bytes, size, {0}};
    for (size_t i = 0; i < size; i++)
        draws.random.state = t4_random_bits(&draws.random) + bytes[i];
    t4_case_request request = {.size = T4_CASES_TINY, .target = &device->target, .draws = &draws};
    request.format = (int)t4_draw_range(&draws, 0, t4_max(1, op->format_count) - 1);
    const char *format = getenv("FORMAT");
    if (format && *format) {
        require(t4_op_check_choice(op->name, format, &error), op, "FORMAT", &error);
        request.format = t4_op_format(op, format);
    }
    request.index = t4_draw_range(&draws, 0, op->cases[T4_CASES_FULL] - 1);
    t4_case test = {0};
    require(t4_case_draw(op, &request, &test, &error), op, test.label, &error);
    require(t4_case_check(op, &test, device, &error), op, test.label, &error);
    t4_case_free(&test);
    return 0;
}
