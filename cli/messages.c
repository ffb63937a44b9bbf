/* Everything that `t4` says on standard error. */
#include <inttypes.h>
#include <stdio.h>
#include <unistd.h>

#include "base/error.h"
#include "cli/cli.h"

static bool progress_is_shown;

static void clear_progress(void)
{
    if (progress_is_shown)
        fputs("\r\033[K", stderr);
    progress_is_shown = false;
}

int cli_finish(t4_status status, const t4_error *error)
{
    clear_progress();
    if (status == T4_OK)
        return CLI_EXIT_OK;
    fflush(stdout);
    fprintf(stderr, "t4: %s\n", error->message);
    return status == T4_ERR_FAULT || status == T4_ERR_MISMATCH ? CLI_EXIT_FAULT : CLI_EXIT_USAGE;
}

void cli_warn(const char *format, ...)
{
    t4_error escaped;
    va_list args;
    va_start(args, format);
    t4_error_vset(&escaped, T4_OK, format, args);
    va_end(args);
    clear_progress();
    fprintf(stderr, "t4: warning: %s\n", escaped.message);
}

void cli_progress(const char *label, uint64_t done, uint64_t total)
{
    clear_progress();
    if (done >= total || !isatty(STDERR_FILENO))
        return;
    fprintf(stderr, "%s: %" PRIu64 " of %" PRIu64, label, done, total);
    progress_is_shown = true;
}
