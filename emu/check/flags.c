#include "emu/check/flags.h"

static uint32_t bit_of(uint64_t address)
{
    return (address / 4 + (address >> 20) * 0x9e3779b1u) % (64 * EMU_POLLED_WORDS);
}

bool t4_flags_is_polled(const emu_launch *launch, uint64_t address)
{
    uint32_t bit = bit_of(address);
    return atomic_load_explicit(&launch->polled[bit / 64], memory_order_relaxed) >> bit % 64 & 1;
}

void t4_flags_note(const emu_access *access)
{
    const emu_launch *launch = access->warp->launch;
    const ptx_instr *in = access->in;
    if (in->peeks || (in->is.operation && (!in->operand->is_result || in->unread)))
        return;
    EMU_EACH_LANE (lane, access->lanes) {
        uint64_t first = emu_address(access, lane);
        for (uint64_t at = first; at < first + access->size; at += 4)
            if (!t4_flags_is_polled(launch, at))
                launch->polled[bit_of(at) / 64] |= UINT64_C(1) << bit_of(at) % 64;
    }
}
