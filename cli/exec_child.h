/* The program of `t4 exec`, which may be run several times on one input. */
#ifndef T4_CLI_EXEC_CHILD_H
#define T4_CLI_EXEC_CHILD_H

#include <stdbool.h>
#include <sys/types.h>

#include "t4twin/error.h"

typedef struct cli_child {
    const char *path;
    char **argv;
    int record;  /* what has been read so far of an input that cannot be rewound; or -1 */
    off_t start; /* of one that can; or -1 */
} cli_child;

typedef struct cli_outcome {
    int exit_status;
    bool has_traced;
} cli_outcome;

/* Makes each later run see the same standard input. */
t4_status cli_child_keep_input(cli_child *child, t4_error *error);

/* Its standard output goes to `output`. */
t4_status cli_child_run(const cli_child *child, int output, cli_outcome *outcome, t4_error *error);

#endif
