/* Shuffles, votes and matches. By the time one runs, every lane of its mask has left its mask in
 * warp->members and its value in warp->offered. */
#include "emu/check/dropped.h"
#include "emu/check/order.h"
#include "emu/check/undefined.h"
#include "emu/core/machine.h"
#include "emu/ops/form.h"

static EMU_VECTORISED void shuffle(emu_warp *warp, const ptx_instr *in, uint32_t lanes)
{
    const uint32_t *b = emu_row(warp, &in->operand[3]), *c = emu_row(warp, &in->operand[4]);
    uint32_t source[EMU_LANES], values[EMU_LANES], in_range = 0, outside = 0;
    int mode = in->is.mode;
    for (int lane = 0; lane < EMU_LANES; lane++) {
        int step = b[lane] & 31, segment = c[lane] >> 8 & 31, first = lane & segment;
        int limit = first | (c[lane] & 31 & ~segment);
        int wanted = mode == PTX_UP     ? lane - step
                     : mode == PTX_DOWN ? lane + step
                     : mode == PTX_BFLY ? lane ^ step
                                        : first | (step & ~segment);
        bool valid = mode == PTX_UP ? wanted >= limit : wanted <= limit;
        source[lane] = valid ? wanted : lane;
        in_range |= (uint32_t)valid << lane;
        values[lane] = warp->offered[0][source[lane]];
        outside |= ~warp->members[lane];
    }
    emu_set_row(emu_row(warp, in->operand), values, lanes);
    emu_set_predicate(warp, &in->operand[1], in_range, lanes);
    if (warp->dropped.open)
        t4_dropped_shuffle(warp, in, lanes, source);
    if (warp->order.has_clocks)
        t4_order_shuffle(warp);
    if (!warp->launch->options->unchecked && (outside || ~warp->live || warp->undefined.any))
        t4_undefined_shuffle(warp, in, lanes, source);
}

static void vote(emu_warp *warp, const ptx_instr *in, uint32_t lanes)
{
    EMU_EACH_LANE (lane, lanes) {
        uint32_t members = warp->members[lane] & warp->live, ayes = warp->ayes & members;
        emu_set(warp, in->operand, lane,
                in->is.mode == PTX_BALLOT ? ayes
                : in->is.mode == PTX_ANY  ? ayes != 0
                                          : ayes == members || (in->is.mode == PTX_UNI && !ayes));
    }
}

static void match(emu_warp *warp, const ptx_instr *in, uint32_t lanes)
{
    bool wide = in->is.type[0] == PTX_B64;
    EMU_EACH_LANE (lane, lanes) {
        uint32_t members = warp->members[lane] & warp->live, same = 0;
        for (int other = 0; other < EMU_LANES; other++) {
            uint32_t differs =
                (warp->offered[0][other] ^ warp->offered[0][lane]) |
                ((warp->offered[1][other] ^ warp->offered[1][lane]) & -(uint32_t)wide);
            same |= t4_lane_bits[other] & members & -(uint32_t)!differs;
        }
        bool all = same == members;
        emu_set(warp, in->operand, lane, in->is.mode == PTX_ANY || all ? same : 0);
        if (in->is.mode == PTX_ALL)
            emu_set(warp, &in->operand[1], lane, all);
    }
}

static void sync_warp(emu_warp *warp, PTX_UNUSED const ptx_instr *in, uint32_t lanes)
{
    for (uint32_t group; lanes && warp->launch->checks_races; lanes &= ~group) {
        group = (warp->members[__builtin_ctz(lanes)] & warp->live) | (lanes & -lanes);
        t4_order_sync_lanes(warp, group);
    }
}

void t4_sync_active_lanes(emu_warp *warp, PTX_UNUSED const ptx_instr *in, uint32_t lanes)
{
    if (warp->launch->checks_races)
        t4_order_sync_lanes(warp, lanes);
}

static void active_mask(emu_warp *warp, const ptx_instr *in, uint32_t lanes)
{
    EMU_EACH_LANE (lane, lanes)
        emu_row(warp, in->operand)[lane] = lanes;
}

/* Before sm_70 there was no mask: whichever lanes are active take part. */
static void unmasked_shuffle(emu_warp *warp, const ptx_instr *in, uint32_t lanes)
{
    EMU_EACH_LANE (lane, lanes)
        warp->members[lane] = lanes;
    emu_set_row(warp->offered[0], emu_row(warp, &in->operand[2]), lanes);
    shuffle(warp, in, lanes);
}

static void unmasked_vote(emu_warp *warp, const ptx_instr *in, uint32_t lanes)
{
    EMU_EACH_LANE (lane, lanes)
        warp->members[lane] = lanes;
    warp->ayes = (warp->ayes & ~lanes) | (emu_predicate(warp, &in->operand[1]) & lanes);
    vote(warp, in, lanes);
}

const ptx_form t4_warp_forms[] = {
    {"shfl sync up|down|bfly|idx b32", "=4 |p 4 4 4 4", .run = shuffle, .kind = PTX_SHUFFLE,
     .flow = PTX_MASKED},
    {"vote sync all|any|uni pred", "=p p 4", .run = vote, .flow = PTX_MASKED},
    {"vote sync ballot b32", "=4 p 4", .run = vote, .flow = PTX_MASKED},
    {"match any sync b32|b64", "=4 t 4", .run = match, .flow = PTX_MASKED, .least_target = 70},
    {"match all sync b32|b64", "=4 |p t 4", .run = match, .flow = PTX_MASKED, .least_target = 70},
    {"bar warp sync", "4", .run = sync_warp, .flow = PTX_MASKED},
    {"activemask b32", "=4", .run = active_mask},
    {"shfl up|down|bfly|idx b32", "=4 |p 4 4 4", .run = unmasked_shuffle, .kind = PTX_SHUFFLE,
     .flags = PTX_UNMASKED},
    {"vote all|any|uni pred", "=p p", .run = unmasked_vote, .flags = PTX_UNMASKED},
    {"vote ballot b32", "=4 p", .run = unmasked_vote, .flags = PTX_UNMASKED},
    {0},
};
