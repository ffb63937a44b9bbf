/* Remembers who last touched each piece of shared and global memory, to find races and reads of
 * what nothing wrote. */
#ifndef T4_EMU_CHECK_SHADOW_H
#define T4_EMU_CHECK_SHADOW_H

#include "emu/core/access.h"

/* False if the grid is too large for any format. */
bool t4_stamp_format(emu_launch *launch);

/* Reports races, if asked. Notes in it what it reads unwritten. */
void t4_shadow_check(emu_access *access, bool for_races);

/* Reports the races of a load that was not dropped after all. */
void t4_shadow_check_races(emu_access *access);

/* Both take NULL. */
void t4_shadow_clear(struct emu_shadow *shadow);
void t4_shadow_free(struct emu_shadow *shadow);

#endif
