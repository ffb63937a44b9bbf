/* Remembers who last touched each piece of shared and global memory, to find races and reads of
 * what nothing wrote. */
#ifndef T4_EMU_CHECK_SHADOW_H
#define T4_EMU_CHECK_SHADOW_H

#include <stdbool.h>
#include <stdint.h>

/* A stamp is one access in 64 bits: from the top its clock, thread, site and class. The widths
 * suit the launch. */
typedef struct emu_stamp_format {
    int thread_shift, thread_bits, clock_shift;
    uint32_t last_clock;
} emu_stamp_format;

struct emu_access;
struct emu_launch;
struct emu_shadow;

/* False if the grid is too large for any format. */
bool t4_stamp_format(struct emu_launch *launch);

/* Stops the launch at a race. Notes in the access what it reads unwritten. */
void t4_shadow_check(struct emu_access *access);

/* Both take NULL. */
void t4_shadow_clear(struct emu_shadow *shadow);
void t4_shadow_free(struct emu_shadow *shadow);

#endif
