/* The emulator's options, which `t4 run` and `t4 exec` share. */
#ifndef T4_CLI_EMU_OPTIONS_H
#define T4_CLI_EMU_OPTIONS_H

#include "cli/cli.h"
#include "t4twin/emu.h"

typedef struct cli_emu_request {
    bool unchecked, allow_races, allow_unwritten, strict_fences;
    const char *arch, *schedule, *schedules, *budget, *trace;
    char *allow;
} cli_emu_request;

/* clang-format off */
#define CLI_EMU_OPTIONS(r) \
    {"--unchecked", NULL, "check only bounds and alignment", .flag = &(r).unchecked}, \
    {"--allow-races", NULL, "do not look for races", .flag = &(r).allow_races}, \
    {"--allow-unwritten", NULL, "do not look for uninitialised reads", .flag = &(r).allow_unwritten}, \
    {"--allow", "[KIND:]FILE:LINE", "pass one line's faults; KIND is race, unwritten, mask or bounds", \
     .list = &(r).allow}, \
    {"--strict-fences", NULL, "demand the reader's fence after every atomic", .flag = &(r).strict_fences}, \
    {"--arch", "turing|hopper|...", "the mma arithmetic (default turing)", .value = &(r).arch}, \
    {"--schedule", "SEED", "shuffle warps and blocks, in an order that replays", .value = &(r).schedule}, \
    {"--schedules", "N", "try N seeds from that one on, and compare their outputs", .value = &(r).schedules}, \
    {"--budget", "N", "warp instructions a launch may run (default: 2^28 with no block ending)", \
     .value = &(r).budget}, \
    {"--trace", "THREAD[@BLOCK]", "list a thread's instructions and values; each is X,Y,Z", .value = &(r).trace}
/* clang-format on */

bool cli_emu_is_requested(const cli_emu_request *request);

/* Adds to the options, which then borrow from the request. `schedules` is at least 1. */
t4_status cli_emu_read(const cli_emu_request *request, t4_emu_options *options, uint64_t *schedules,
                       t4_error *error);

/* Reads "X,Y,Z". What is missing is `least`. */
t4_status cli_parse_point(const char *option, const char *text, uint32_t least, uint32_t point[3],
                          t4_error *error);

/* Say how to replay one of several schedules. */
void cli_say_failed_schedule(uint64_t seed);
void cli_warn_of_schedules(const char *what, uint64_t first_seed, uint64_t seed);

#endif
