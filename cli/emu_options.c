#include "cli/emu_options.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "base/error.h"
#include "base/sites.h"

bool cli_emu_is_requested(const cli_emu_request *r)
{
    return r->unchecked || r->allow_races || r->allow_unwritten || r->strict_fences || r->arch ||
           r->schedule || r->schedules || r->budget || r->trace || r->allow;
}

t4_status cli_parse_point(const char *option, const char *text, uint32_t least, uint32_t point[3],
                          t4_error *error)
{
    point[0] = point[1] = point[2] = least;
    for (int axis = 0; text; axis++) {
        size_t length = strcspn(text, ",");
        char part[32];
        if (axis == 3 || length >= sizeof part)
            return T4_BAD_INPUT(error, "%s takes up to three numbers: X,Y,Z", option);
        snprintf(part, sizeof part, "%.*s", (int)length, text);
        uint64_t number;
        T4_TRY(cli_parse_number(option, part, least, UINT32_MAX, &number, error));
        point[axis] = number;
        text = text[length] ? text + length + 1 : NULL;
    }
    return T4_OK;
}

static void show_trace(void *context, const char *text, size_t size)
{
    (void)context;
    cli_progress("", 0, 0);
    fprintf(stderr, "%.*s\n", (int)size, text);
}

static t4_status read_trace(const char *text, t4_emu_options *options, t4_error *error)
{
    const char *block = strchr(text, '@');
    char thread[128];
    snprintf(thread, sizeof thread, "%.*s", (int)strcspn(text, "@"), text);
    options->trace = show_trace;
    T4_TRY(cli_parse_point("--trace's thread", thread, 0, options->traced_thread, error));
    return cli_parse_point("--trace's block", block ? block + 1 : NULL, 0, options->traced_block,
                           error);
}

t4_status cli_emu_read(const cli_emu_request *r, t4_emu_options *options, uint64_t *schedules,
                       t4_error *error)
{
    options->unchecked = r->unchecked;
    options->allow_races = r->allow_races;
    options->allow_unwritten = r->allow_unwritten;
    options->allowed_sites = r->allow;
    *schedules = 1;
    T4_TRY(t4_sites_check(r->allow, error));
    T4_TRY(
        cli_parse_number("--schedule", r->schedule, 0, UINT64_MAX, &options->schedule_seed, error));
    T4_TRY(cli_parse_number("--schedules", r->schedules, 1, UINT32_MAX, schedules, error));
    T4_TRY(cli_parse_number("--budget", r->budget, 1, UINT64_MAX, &options->instruction_budget,
                            error));
    if (r->trace && *schedules > 1)
        return T4_BAD_INPUT(error, "--trace follows one schedule; name it with --schedule");
    if (r->trace)
        T4_TRY(read_trace(r->trace, options, error));
    return r->arch ? t4_arch_parse(r->arch, &options->arch, error) : T4_OK;
}

void cli_say_failed_schedule(uint64_t seed)
{
    fprintf(stderr,
            "t4: schedule %" PRIu64 " failed; replay it with --schedule %" PRIu64
            " in place of --schedules\n",
            seed, seed);
}

void cli_warn_of_schedules(const char *what, uint64_t first_seed, uint64_t seed)
{
    cli_warn("the order of threads may matter: %s differs between --schedule %" PRIu64
             " and --schedule %" PRIu64,
             what, first_seed, seed);
}
