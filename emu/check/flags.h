/* Tells flags from volatile data. A volatile store races with stores, atomics and peeks as a plain
 * one does, unless something in the launch polls its address, before or after.
 *
 * Polled addresses are kept as bits of a hash, so now and then data passes for a flag. */
#ifndef T4_EMU_CHECK_FLAGS_H
#define T4_EMU_CHECK_FLAGS_H

#include "emu/core/access.h"

enum {
    EMU_POLLED_WORDS = 1 << 12
};

/* For a strong read, in a launch that has `polled`. */
void t4_flags_note(const emu_access *access);

bool t4_flags_is_polled(const emu_launch *launch, uint64_t address);

#endif
