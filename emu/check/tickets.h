/* The one missing fence that is forgiven.
 *
 * The model wants a fence after the atomic that reads a release. NVIDIA's guide has none after the
 * ticket that picks the last block, and GPUs get that right while the block's L1 cache holds no
 * older copy of the data. So a ticket acquires, but not for bytes that its block had read. */
#ifndef T4_EMU_CHECK_TICKETS_H
#define T4_EMU_CHECK_TICKETS_H

#include "emu/core/access.h"

bool t4_ticket_is_forgiven(const emu_access *access, unsigned lane);

/* What a block learns of others: by a ticket, or by a fence or an acquire. Hold the sync lock. */
void t4_ticket_drawn(emu_warp *warp, emu_vector_clock *found);
void t4_ticket_acquired(emu_warp *warp, emu_vector_clock *found);

/* Every read of global memory, if the launch forgives tickets. */
void t4_ticket_note_read(const emu_access *access);

/* Whether only a ticket orders this lane's read after a write, and the block read the bytes before
 * it. */
bool t4_ticket_leaves_stale(const emu_access *access, unsigned lane, uint64_t thread,
                            uint32_t clock);

/* When a block retires, with the sync lock held if it has clocks. */
void t4_ticket_forget(emu_worker *worker, emu_block_tickets *tickets);

static inline bool emu_forgives_tickets(const emu_launch *launch)
{
    return launch->program->draws_tickets && !launch->strict_fences;
}

#endif
