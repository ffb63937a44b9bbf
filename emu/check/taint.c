#include "emu/check/taint.h"

#include "emu/core/machine.h"

#define ALL_BYTES UINT32_MAX

static uint32_t through_mask(uint64_t mask, uint32_t bytes)
{
    for (int byte = 0; byte < 8; byte++)
        bytes &= mask >> 8 * byte & 0xff ? ALL_BYTES : ~(1u << byte);
    return bytes;
}

static uint32_t through_permutation(uint32_t selector, uint32_t bytes)
{
    uint32_t result = 0;
    for (int byte = 0; byte < 4; byte++)
        result |= (bytes >> (selector >> 4 * byte & 7) & 1) << byte;
    return result;
}

static uint32_t through_shift(uint64_t count, bool left, uint32_t bytes)
{
    if (count >= 64)
        return left ? 0 : bytes >> 8;
    return left ? bytes << count / 8 | bytes << (count + 7) / 8
                : bytes >> count / 8 | bytes >> (count + 7) / 8;
}

static uint32_t through_field(uint64_t start, uint64_t length, uint32_t bytes)
{
    uint32_t field = through_shift(start & 0xff, false, bytes);
    return length < 64 && !through_mask((UINT64_C(1) << length) - 1, field & 0xff) ? 0 : ALL_BYTES;
}

/* The bits of lop3's result that can depend on a source, whatever the registers beside it hold. */
static uint32_t through_table(const emu_warp *warp, const ptx_instr *in, const ptx_operand *source)
{
    uint32_t table = emu_get(warp, &in->operand[4], 0), own = 4 >> (source - &in->operand[1]);
    uint32_t bits = 0;
    for (uint32_t inputs = 0; inputs < 8; inputs++) {
        uint32_t possible = -((table >> inputs ^ table >> (inputs ^ own)) & 1);
        for (const ptx_operand *o = &in->operand[1]; o < &in->operand[4]; o++)
            if (o->bank == PTX_BANK_CONSTANTS)
                possible &= emu_get(warp, o, 0) ^ ((inputs >> (&in->operand[3] - o) & 1) - 1);
        bits |= possible;
    }
    return bits;
}

/* A sign spreads upwards. */
static uint32_t extended(const ptx_operand *source, uint32_t bytes)
{
    uint32_t size = emu_size_of(source);
    return ptx_is_signed(source->type) && bytes >> (size - 1) ? bytes | ALL_BYTES << size : bytes;
}

uint32_t t4_taint_through(const emu_warp *warp, const ptx_instr *in, const ptx_operand *source,
                          uint32_t bytes)
{
    if (source->type == PTX_PRED && in->taint != PTX_TAINT_END_TO_END)
        return ALL_BYTES;
    const ptx_operand *last = &in->operand[in->operand_count - 1];
    bool is_fixed = last->bank == PTX_BANK_CONSTANTS;
    uint64_t fixed = is_fixed ? emu_get(warp, last, 0) : UINT64_MAX;
    switch (in->taint) {
    case PTX_TAINT_END_TO_END:
        for (const ptx_operand *before = source - 1; !before->is_result; before--)
            bytes <<= emu_size_of(before);
        return bytes;
    case PTX_TAINT_BYTEWISE:
    case PTX_TAINT_SELECT:
    case PTX_TAINT_OR:
        return bytes;
    case PTX_TAINT_AND:
        return through_mask(fixed, bytes);
    case PTX_TAINT_TABLE:
        return through_mask(through_table(warp, in, source), bytes);
    case PTX_TAINT_EXTEND:
        return in->is.sat ? ALL_BYTES : extended(source, bytes);
    case PTX_TAINT_LEFT:
    case PTX_TAINT_RIGHT:
        return is_fixed ? through_shift(fixed, in->taint == PTX_TAINT_LEFT, extended(source, bytes))
                        : ALL_BYTES;
    case PTX_TAINT_PERMUTE:
        return is_fixed && !in->is.mode
                   ? through_permutation(fixed, source == &in->operand[1] ? bytes : bytes << 4)
                   : ALL_BYTES;
    case PTX_TAINT_EXTRACT:
        return is_fixed && last[-1].bank == PTX_BANK_CONSTANTS
                   ? through_field(emu_get(warp, last - 1, 0), fixed, extended(source, bytes))
                   : ALL_BYTES;
    default:
        if (source->type == PTX_F16X2 && in->operand->type == PTX_F16X2)
            return (bytes & 3 ? 3 : 0) | (bytes & 12 ? 12 : 0);
        return ALL_BYTES;
    }
}

uint32_t t4_taint_lanes(const emu_warp *warp, const ptx_instr *in, uint32_t index)
{
    if (index < 3 && in->taint == PTX_TAINT_SELECT)
        return emu_predicate(warp, &in->operand[3]) ^ -(uint32_t)(index == 2);
    bool is_and = in->taint == PTX_TAINT_AND;
    if (in->is.type[0] == PTX_PRED && (is_and || in->taint == PTX_TAINT_OR))
        return emu_predicate(warp, &in->operand[3 - index]) ^ -(uint32_t)!is_and;
    return EMU_ALL_LANES;
}
