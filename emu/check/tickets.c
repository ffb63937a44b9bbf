#include "emu/check/tickets.h"

#include <stdlib.h>

#include "emu/check/cells.h"
#include "emu/check/vector_clock.h"

enum {
    SPAN = 64
};

/* A bit for each byte of a span that was read before ticket number `drawn`, and since. */
typedef struct emu_read_bytes {
    uint64_t span, before, since;
    uint32_t drawn;
} emu_read_bytes;

/* GPUs do fail a lock or a poll with no fence, and whoever writes `.relaxed` asks for the model. */
bool t4_ticket_is_forgiven(const emu_access *access, unsigned lane)
{
    const ptx_instr *in = access->in;
    if (!in->is_ticket || access->warp->launch->strict_fences)
        return false;
    return in->is.operation != PTX_ADD ||
           ptx_extend(emu_get(access->warp, &in->operand[2], lane), in->is.type[0]) != 0;
}

void t4_ticket_drawn(emu_warp *warp, emu_vector_clock *found)
{
    emu_block_tickets *tickets = &warp->block->order.tickets;
    t4_vector_clock_join(warp->worker, &tickets->earlier, tickets->latest);
    t4_vector_clock_drop(warp->worker, &tickets->latest);
    t4_vector_clock_join(warp->worker, &tickets->latest, found);
    tickets->drawn++;
}

void t4_ticket_acquired(emu_warp *warp, emu_vector_clock *found)
{
    if (emu_forgives_tickets(warp->launch))
        t4_vector_clock_join(warp->worker, &warp->block->order.tickets.earlier, found);
}

static emu_read_bytes *entry_for(const emu_block_tickets *tickets, uint64_t span)
{
    uint32_t mask = tickets->read_capacity - 1, at = span * UINT64_C(0x9e3779b97f4a7c15) >> 32;
    while (tickets->reads[at & mask].span && tickets->reads[at & mask].span != span)
        at++;
    return &tickets->reads[at & mask];
}

static void grow(emu_warp *warp, emu_block_tickets *tickets)
{
    emu_read_bytes *old = tickets->reads;
    uint32_t had = tickets->read_capacity, capacity = had ? 2 * had : 256;
    tickets->reads = t4_cells_allocate(warp, capacity * sizeof *old);
    tickets->read_capacity = capacity;
    for (uint32_t i = 0; i < had; i++)
        if (old[i].span)
            *entry_for(tickets, old[i].span) = old[i];
    free(old);
}

static uint64_t bytes_of(const emu_access *access, unsigned lane)
{
    return ((UINT64_C(1) << access->size) - 1) << access->low[lane] % SPAN;
}

void t4_ticket_note_read(const emu_access *access)
{
    emu_block_tickets *tickets = &access->warp->block->order.tickets;
    if (2 * (tickets->read_count + EMU_LANES) > tickets->read_capacity)
        grow(access->warp, tickets);
    emu_read_bytes *entry = NULL;
    EMU_EACH_LANE (lane, access->lanes) {
        uint64_t span = emu_address(access, lane) / SPAN;
        if (!entry || entry->span != span) {
            entry = entry_for(tickets, span);
            tickets->read_count += !entry->span;
            entry->before |= entry->drawn != tickets->drawn ? entry->since : 0;
            entry->drawn = tickets->drawn;
            entry->span = span;
        }
        entry->since |= bytes_of(access, lane);
    }
}

bool t4_ticket_leaves_stale(const emu_access *access, unsigned lane, uint64_t thread,
                            uint32_t clock)
{
    const emu_block *block = access->warp->block;
    const emu_block_tickets *tickets = &block->order.tickets;
    int height = access->warp->launch->stamp.thread_bits;
    return tickets->reads && thread >> EMU_BLOCK_LEVEL != block->number &&
           entry_for(tickets, emu_address(access, lane) / SPAN)->before & bytes_of(access, lane) &&
           emu_vector_clock_covers(tickets->latest, height, thread, clock) &&
           !emu_vector_clock_covers(tickets->earlier, height, thread, clock);
}

void t4_ticket_forget(emu_worker *worker, emu_block_tickets *tickets)
{
    t4_vector_clock_drop(worker, &tickets->latest);
    t4_vector_clock_drop(worker, &tickets->earlier);
    free(tickets->reads);
    *tickets = (emu_block_tickets){0};
}
