/* The device's life, its errors, and its kernels' output. */
#include <inttypes.h>
#include <pthread.h>
#include <search.h>
#include <stdio.h>

#include "base/exec.h"
#include "base/util.h"
#include "emu/driver/order.h"

enum {
    HELD_OUTPUT_BYTES = 1 << 20
};

t4_emu *t4_drv_emu;
bool t4_drv_checks_races;
int t4_drv_images;

static pthread_mutex_t lock = PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;
static drv_status kernel_error;
static bool kernel_error_is_seen, has_stopped;
static char held_output[HELD_OUTPUT_BYTES];
static size_t held_bytes;

int t4_drv_lock(void)
{
    return pthread_mutex_lock(&lock);
}

void t4_drv_unlock(DRV_UNUSED const int *locked)
{
    pthread_mutex_unlock(&lock);
}

__attribute__((destructor)) static void release_output(void)
{
    fwrite(held_output, 1, held_bytes, stdout);
    held_bytes = 0;
}

static void hold_output(DRV_UNUSED void *context, const char *text, size_t size)
{
    if (size > HELD_OUTPUT_BYTES - held_bytes) {
        release_output();
        fwrite(text, 1, size, stdout);
        return;
    }
    memcpy(held_output + held_bytes, text, size);
    held_bytes += size;
}

static void show_notice(DRV_UNUSED void *context, const char *text, size_t size)
{
    fprintf(stderr, "t4: note: %.*s\n", (int)size - (size && text[size - 1] == '\n'), text);
}

static void show_trace(DRV_UNUSED void *context, const char *text, size_t size)
{
    static bool has_traced;
    if (!has_traced)
        t4_drv_give_verdict(T4_EXEC_TRACED);
    has_traced = true;
    fprintf(stderr, "%.*s\n", (int)size, text);
}

static bool read_numbers(const char *text, uint64_t *numbers, int count)
{
    for (char *end; count--; text = end) {
        *numbers++ = strtoull(text, &end, 10);
        if (end == text)
            return false;
    }
    return !*text;
}

drv_status t4_drv_start(void)
{
    if (t4_drv_emu)
        return kernel_error_is_seen ? kernel_error : DRV_OK;
    const char *text = getenv(T4_EXEC_OPTIONS);
    uint64_t n[15] = {[5] = T4_EXEC_PTX | T4_EXEC_MACHINE_CODE};
    if (text && !read_numbers(text, n, T4_COUNT(n)))
        return t4_drv_refuse(DRV_NOT_INITIALIZED, "%s is for t4 exec to set", T4_EXEC_OPTIONS);
    t4_emu_options options = {.memory_bytes = DRV_MEMORY_BYTES,
                              .print = hold_output,
                              .notice = show_notice,
                              .unchecked = n[0],
                              .allow_races = n[1],
                              .allow_unwritten = n[2],
                              .arch = n[4],
                              .trace = n[6] ? show_trace : NULL,
                              .traced_thread = {n[7], n[8], n[9]},
                              .traced_block = {n[10], n[11], n[12]},
                              .schedule_seed = n[13],
                              .instruction_budget = n[14],
                              .allowed_sites = getenv(T4_EXEC_ALLOWED_SITES),
                              .traced_kernel = getenv(T4_EXEC_TRACED_KERNEL)};
    t4_drv_checks_races = !options.unchecked && !options.allow_races;
    t4_drv_images = (int)n[5];
    t4_error error;
    if (t4_emu_create(&options, &t4_drv_emu, &error) != T4_OK)
        return t4_drv_refuse(DRV_NOT_INITIALIZED, "%s", error.message);
    t4_emu_set_strict_fences(t4_drv_emu, n[3]);
    return DRV_OK;
}

/* A GPU runs on past a race, an uninitialised read or a wrong mask, and so does the program. */
static drv_status error_for(const t4_emu_report *report)
{
    switch (report->fault) {
    case T4_EMU_OUT_OF_BOUNDS:
    case T4_EMU_STACK_OVERFLOW:
        return DRV_ILLEGAL_ADDRESS;
    case T4_EMU_MISALIGNED:
        return DRV_MISALIGNED_ADDRESS;
    case T4_EMU_ASSERT:
        return DRV_ASSERT;
    case T4_EMU_DEADLOCK:
    case T4_EMU_BUDGET:
        return DRV_LAUNCH_TIMEOUT;
    default:
        return report->identity ? DRV_OK : DRV_LAUNCH_FAILED;
    }
}

static void *known_faults;

static int compare_identities(const void *a, const void *b)
{
    return ((uintptr_t)a > (uintptr_t)b) - ((uintptr_t)a < (uintptr_t)b);
}

bool t4_drv_is_new_fault(uint64_t identity)
{
    if (tfind(drv_pointer(identity), &known_faults, compare_identities))
        return false;
    tsearch(drv_pointer(identity), &known_faults, compare_identities);
    return true;
}

/* A test runner shows only what fails. glibc lets a handler exit again, and runs the rest. */
static void exit_with_fault(int status, DRV_UNUSED void *unused)
{
    if (!status)
        exit(1);
}

static void say_report(const char *text)
{
    release_output();
    fflush(stdout);
    fprintf(stderr, "t4: %s\n", text);
}

void t4_drv_report(const char *text)
{
    static bool has_reported;
    if (!has_reported)
        on_exit(exit_with_fault, NULL);
    has_reported = true;
    t4_drv_give_verdict(T4_EXEC_FAULTED);
    say_report(text);
}

static void heed(const t4_emu_report *report, const drv_place *launched)
{
    kernel_error = kernel_error ? kernel_error : error_for(report);
    has_stopped |= !report->identity;
    if (report->identity && !t4_drv_is_new_fault(report->identity))
        return;
    /* A kernel that stops itself is the program's own affair, as it is on a GPU. */
    bool is_own = report->fault == T4_EMU_ASSERT || report->fault == T4_EMU_TRAP;
    (is_own ? say_report : t4_drv_report)(report->text);
    t4_drv_say_place(stderr, "  launched", launched);
    t4_drv_say_allocations(report->text);
}

void t4_drv_kernel_failed(const t4_error *error, const drv_place *launched)
{
    size_t count = 0;
    for (const t4_emu_report *report; (report = t4_emu_last_report(t4_drv_emu, count)); count++)
        heed(report, launched);
    if (!count)
        heed(&(t4_emu_report){.text = error->message}, launched);
}

bool t4_drv_has_failed(void)
{
    return has_stopped;
}

drv_status t4_drv_wait(void)
{
    return t4_drv_wait_until(NULL);
}

drv_status t4_drv_wait_until(const drv_clock *clock)
{
    t4_drv_retire(clock);
    release_output();
    kernel_error_is_seen = kernel_error != DRV_OK;
    return kernel_error;
}

drv_status t4_drv_reset(void)
{
    t4_drv_wait();
    t4_emu_destroy(t4_drv_emu);
    t4_drv_emu = NULL;
    t4_drv_forget_modules();
    t4_drv_forget_allocations();
    t4_drv_reset_settings();
    kernel_error = DRV_OK;
    kernel_error_is_seen = has_stopped = false;
    return t4_drv_restore_managed_variables();
}
