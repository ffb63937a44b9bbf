#include "cli/exec_child.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/error.h"
#include "base/exec.h"
#include "cli/cli.h"

static t4_status cannot_start(const cli_child *child, t4_error *error)
{
    return T4_FAIL(error, T4_ERR_IO, "cannot start %s: %s", child->path, strerror(errno));
}

t4_status cli_child_keep_input(cli_child *child, t4_error *error)
{
    struct stat named;
    for (char **word = child->argv + 1; *word; word++)
        if (stat(*word, &named) == 0 && S_ISFIFO(named.st_mode) &&
            strncmp(*word, "/dev/std", 8) != 0)
            return T4_BAD_INPUT(error,
                                "%s is a pipe, which --schedules cannot read twice; give a "
                                "file, or use standard input",
                                *word);
    child->start = lseek(STDIN_FILENO, 0, SEEK_CUR);
    if (child->start >= 0 || errno != ESPIPE || isatty(STDIN_FILENO))
        return T4_OK;
    child->record = memfd_create("input", MFD_CLOEXEC);
    return child->record < 0 ? cannot_start(child, error) : T4_OK;
}

/* The input is read only as far as a program wants it, for it may never end. SIGTERM waits while
 * bytes are on their way to the record. */
static _Noreturn void feed(int record, int to)
{
    sigset_t term;
    sigemptyset(&term);
    sigaddset(&term, SIGTERM);
    signal(SIGTERM, SIG_DFL);
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    for (off_t at = 0;;) {
        char bytes[4096];
        ssize_t size = pread(record, bytes, sizeof bytes, at);
        if (size == 0 && poll(&(struct pollfd){STDIN_FILENO, .events = POLLIN}, 1, -1) > 0) {
            sigprocmask(SIG_BLOCK, &term, NULL);
            size = read(STDIN_FILENO, bytes, sizeof bytes);
            if (size > 0 && pwrite(record, bytes, size, at) != size)
                cli_warn("cannot keep the input for other schedules: %s", strerror(errno));
            sigprocmask(SIG_UNBLOCK, &term, NULL);
        }
        if (size <= 0 || write(to, bytes, size) != size)
            _exit(0);
        at += size;
    }
}

/* Gives the input for one run, and the process that feeds it, if any. */
static int open_input(const cli_child *child, pid_t *feeder)
{
    int ends[2];
    *feeder = 0;
    if (child->start >= 0)
        lseek(STDIN_FILENO, child->start, SEEK_SET);
    if (child->record < 0)
        return STDIN_FILENO;
    if (pipe2(ends, O_CLOEXEC) != 0 || (*feeder = fork()) < 0)
        return -1;
    if (!*feeder) {
        close(ends[0]);
        feed(child->record, ends[1]);
    }
    close(ends[1]);
    return ends[0];
}

static pid_t running;

static void pass_signal(int number)
{
    kill(running, number);
}

static int wait_for_child(void)
{
    /* The terminal sends the first two to the program as well. */
    static const int numbers[] = {SIGINT, SIGQUIT, SIGTERM, SIGHUP};
    sighandler_t before[4];
    for (int i = 0; i < 4; i++)
        before[i] = signal(numbers[i], i < 2 ? SIG_IGN : pass_signal);
    int status = 0;
    while (waitpid(running, &status, 0) < 0 && errno == EINTR)
        continue;
    for (int i = 0; i < 4; i++)
        signal(numbers[i], before[i]);
    if (!WIFSIGNALED(status))
        return WEXITSTATUS(status);
    if (WTERMSIG(status) != SIGPIPE)
        cli_warn("the program was ended by a signal: %s", strsignal(WTERMSIG(status)));
    return 128 + WTERMSIG(status);
}

static void read_verdicts(int file, cli_outcome *outcome)
{
    unsigned faults = 0, failures = 0;
    for (char verdict; read(file, &verdict, 1) == 1;) {
        outcome->has_traced |= verdict == T4_EXEC_TRACED;
        faults += verdict == T4_EXEC_FAULTED;
        if (verdict != T4_EXEC_TRACED && !failures++)
            outcome->exit_status = verdict == T4_EXEC_FAULTED ? CLI_EXIT_FAULT : CLI_EXIT_USAGE;
    }
    /* A test runner may have hidden the reports. */
    if (faults)
        fprintf(stderr, "t4: %u fault%s\n", faults, faults > 1 ? "s" : "");
}

/* The verdict is a file in memory, which any process that the program starts can reach. */
t4_status cli_child_run(const cli_child *child, int output, cli_outcome *outcome, t4_error *error)
{
    pid_t feeder;
    signal(SIGCHLD, SIG_DFL);
    int input = open_input(child, &feeder), verdicts = memfd_create("verdict", MFD_CLOEXEC);
    char name[64];
    snprintf(name, sizeof name, "/proc/%ld/fd/%d", (long)getpid(), verdicts);
    if (input < 0 || verdicts < 0 || setenv(T4_EXEC_VERDICT, name, 1) || (running = fork()) < 0)
        return cannot_start(child, error);
    if (!running) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        dup2(input, STDIN_FILENO);
        dup2(output, STDOUT_FILENO);
        execvp(child->path, child->argv);
        _exit(cli_finish(
            T4_FAIL(error, T4_ERR_IO, "cannot run %s: %s", child->path, strerror(errno)), error));
    }
    *outcome = (cli_outcome){.exit_status = wait_for_child()};
    if (feeder) {
        close(input);
        kill(feeder, SIGTERM);
        waitpid(feeder, NULL, 0);
    }
    read_verdicts(verdicts, outcome);
    close(verdicts);
    return T4_OK;
}
