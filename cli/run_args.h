/* The ARGs of `t4 run`: a kernel's values and buffers. */
#ifndef T4_CLI_RUN_ARGS_H
#define T4_CLI_RUN_ARGS_H

#include "io/npy.h"
#include "t4twin/device.h"
#include "t4twin/emu.h"

/* Where the buffers live: exactly one is set. */
typedef struct cli_run_target {
    t4_emu *emu;
    t4_device *gpu;
} cli_run_target;

typedef struct cli_run_buffer {
    char *path; /* NULL unless it is written back */
    uint64_t address, size;
    const char *word;
    uint8_t *input; /* kept only if asked */
    /* An input that is a NumPy array. Its header is kept, to be written back. */
    t4_npy_layout layout;
    uint8_t *header;
} cli_run_buffer;

typedef struct cli_run_args {
    cli_run_target target;
    bool keeps_inputs; /* for cli_run_args_repeat, as a pipe cannot be read again */
    void **values;     /* one for each parameter */
    size_t count;
    cli_run_buffer *buffers;
    size_t buffer_count;
} cli_run_args;

/* Fills in arguments that have only their target, and checks them against the kernel if that is
 * not NULL. Release them even after a failure. */
t4_status cli_run_args_read(cli_run_args *args, char **words, int count,
                            const t4_emu_kernel *kernel, t4_error *error);

/* Makes the buffers as they first were in another emulator, which has loaded the same. */
t4_status cli_run_args_repeat(const cli_run_args *args, t4_emu *other, t4_error *error);

/* Describes the first byte of an output that differs there; or leaves the text empty. */
t4_status cli_run_args_compare(const cli_run_args *args, t4_emu *other, char *text, size_t size,
                               t4_error *error);

/* Writes the out= and inout= files: all of them, or none. */
t4_status cli_run_args_save(const cli_run_args *args, t4_error *error);
void cli_run_args_release(cli_run_args *args);

#endif
