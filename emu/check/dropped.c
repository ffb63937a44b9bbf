#include "emu/check/dropped.h"

#include "emu/check/taint.h"

enum {
    MOST_LOADS = 16
};

typedef struct waiting_load {
    emu_access access;           /* its `left` are the lanes that are not checked yet */
    uint32_t holders;            /* lanes that may have its value in a register */
    uint32_t shuffled;           /* lanes whose value others may have */
    uint32_t steered;            /* lanes that use it if they act */
    uint32_t sources[EMU_LANES]; /* for each lane, those whose value it may have by shuffles */
} waiting_load;

/* For each load in `loads`, the lanes whose value depends on it. */
typedef struct carried {
    uint32_t loads, lanes[MOST_LOADS];
} carried;

typedef struct emu_waiting_loads {
    waiting_load loads[MOST_LOADS];
    carried offered; /* to a shuffle */
    carried rows[];
} emu_waiting_loads;

static void add(carried *to, unsigned load, uint32_t lanes)
{
    if (!lanes)
        return;
    to->lanes[load] = (to->loads >> load & 1 ? to->lanes[load] : 0) | lanes;
    to->loads |= 1u << load;
}

static carried *rows_of(const emu_warp *warp, const ptx_operand *o)
{
    return &warp->dropped.loads->rows[o->at / PTX_ROW_BYTES];
}

static unsigned row_count(const ptx_operand *o)
{
    return o->type && o->bank == PTX_BANK_REGISTERS ? o->rows : 0;
}

static void close_if_done(emu_warp *warp, unsigned number)
{
    const waiting_load *load = &warp->dropped.loads->loads[number];
    if (!load->access.left || !load->holders)
        warp->dropped.open &= ~(1u << number);
}

static void use(emu_warp *warp, unsigned number, uint32_t lanes)
{
    waiting_load *load = &warp->dropped.loads->loads[number];
    uint32_t readers = lanes;
    EMU_EACH_LANE (lane, load->shuffled ? lanes : 0)
        readers |= load->sources[lane];
    load->access.lanes = readers & load->access.left;
    load->access.left &= ~load->access.lanes;
    if (load->access.lanes)
        t4_shadow_check_races(&load->access);
    close_if_done(warp, number);
}

static void wait_for_piece(const emu_access *access, uint32_t first, uint32_t size)
{
    emu_warp *warp = access->warp;
    uint32_t rows = warp->launch->program->most_rows;
    if (!warp->dropped.loads)
        warp->dropped.loads =
            t4_worker_take(warp->worker, sizeof(emu_waiting_loads) + rows * sizeof(carried));
    emu_waiting_loads *all = warp->dropped.loads;
    if (warp->dropped.open == (1u << MOST_LOADS) - 1) {
        warp->dropped.full_since = warp->block->order.common.synced + 1;
        EMU_EACH_LANE (each, warp->dropped.open)
            use(warp, each, EMU_ALL_LANES);
    }
    unsigned number = __builtin_ctz(~warp->dropped.open);
    for (uint32_t row = 0; row < rows; row++)
        all->rows[row].loads &= warp->dropped.open;
    all->offered.loads &= warp->dropped.open;
    waiting_load *load = &all->loads[number];
    *load = (waiting_load){*access, .holders = access->lanes};
    load->access.left = access->lanes;
    load->access.size = size;
    for (int lane = 0; first && lane < EMU_LANES; lane++) {
        load->access.low[lane] += first;
        load->access.offset[lane] += first;
    }
    for (const ptx_operand *o = access->in->operand; o->is_result; o++)
        for (unsigned row = 0; row < row_count(o); row++)
            add(rows_of(warp, o) + row, number, access->lanes);
    warp->dropped.open |= 1u << number;
}

/* A load that is wider than its use is checked in aligned pieces. */
static void wait_for_part(const emu_access *access, uint32_t first, uint32_t size)
{
    uint32_t all = (1u << size) - 1, unused = access->in->unused_bytes >> first & all;
    if (!unused) {
        wait_for_piece(access, first, size);
    } else if (unused != all) {
        wait_for_part(access, first, size / 2);
        wait_for_part(access, first + size / 2, size / 2);
    }
}

/* Waiting is slow, and vain for a buffer that the launch only reads. So a buffer counts its waits
 * until it is written, and has only about those of the blocks that start together. */
bool t4_dropped_can_wait(const emu_access *access)
{
    const emu_warp *warp = access->warp;
    const emu_launch *launch = warp->launch;
    if (!launch->checks_races || access->in->unused_bytes)
        return launch->checks_races;
    if (warp->dropped.full_since > warp->block->order.common.synced)
        return false;
    emu_allocation *allocation = access->allocation;
    if (!allocation || allocation->waits < 0)
        return true;
    uint32_t most = 2 * MOST_LOADS * launch->warps * warp->worker->resident_count;
    return allocation->waits < (int)most && ++allocation->waits != 0;
}

void t4_dropped_wait(const emu_access *access)
{
    wait_for_part(access, 0, access->size);
}

static void gather(const emu_warp *warp, const ptx_operand *o, uint32_t lanes, carried *into)
{
    for (unsigned row = 0; row < row_count(o); row++) {
        const carried *from = rows_of(warp, o) + row;
        EMU_EACH_LANE (number, from->loads & warp->dropped.open)
            add(into, number, from->lanes[number] & lanes);
    }
}

static void replace(carried *row, uint32_t lanes, const carried *now)
{
    EMU_EACH_LANE (number, row->loads)
        if (!(row->lanes[number] &= ~lanes))
            row->loads &= ~(1u << number);
    EMU_EACH_LANE (number, now->loads)
        add(row, number, now->lanes[number]);
}

/* These lanes let go of the loads that are in no live row, and either use or keep the rest. */
static void sift(emu_warp *warp, uint32_t lanes, const uint64_t *live, bool uses)
{
    emu_waiting_loads *all = warp->dropped.loads;
    uint32_t held[MOST_LOADS] = {0};
    for (uint32_t row = 0; live && row < warp->frame->routine->rows; row++)
        EMU_EACH_LANE (number, live[row / 64] >> row % 64 & 1 ? all->rows[row].loads : 0)
            held[number] |= all->rows[row].lanes[number];
    EMU_EACH_LANE (number, warp->dropped.open) {
        waiting_load *load = &all->loads[number];
        uint32_t kept = live ? (held[number] | load->steered) & load->holders & lanes : 0;
        if (uses)
            use(warp, number, kept);
        load->holders &= ~lanes | (uses ? 0 : kept);
        load->access.left &= load->holders | load->shuffled;
        close_if_done(warp, number);
    }
}

/* The lanes in which both sources of an `and` or an `or` depend on loads. */
static uint32_t doubly_carried(const emu_warp *warp, const ptx_instr *in)
{
    uint32_t both = in->is.type[0] == PTX_PRED ? EMU_ALL_LANES : 0;
    for (uint32_t i = 1; both && i < in->operand_count; i++) {
        carried source = {0};
        uint32_t lanes = 0;
        gather(warp, &in->operand[i], EMU_ALL_LANES, &source);
        EMU_EACH_LANE (number, source.loads)
            lanes |= source.lanes[number];
        both &= lanes;
    }
    return both;
}

void t4_dropped_follow(emu_warp *warp, const ptx_instr *in, uint32_t active, uint32_t lanes)
{
    emu_waiting_loads *all = warp->dropped.loads;
    carried inputs, offered;
    inputs.loads = offered.loads = 0;
    gather(warp, &in->guard, active, &inputs);
    uint32_t both = doubly_carried(warp, in);
    for (uint32_t i = 0; i < in->operand_count; i++)
        if (!in->operand[i].is_result)
            gather(warp, &in->operand[i], lanes & (t4_taint_lanes(warp, in, i) | both),
                   in->kind == PTX_SHUFFLE && i == 2 ? &offered : &inputs);
    if (in->kind == PTX_SHUFFLE)
        replace(&all->offered, lanes, &offered);
    EMU_EACH_LANE (number, in->use == PTX_ACTS ? warp->dropped.open : 0)
        add(&inputs, number, all->loads[number].steered & lanes);
    EMU_EACH_LANE (number, inputs.loads) {
        inputs.lanes[number] &= all->loads[number].holders;
        if (in->use == PTX_STEERS)
            all->loads[number].steered |= inputs.lanes[number];
        else if (in->use != PTX_HANDS_ON)
            use(warp, number, inputs.lanes[number]);
    }
    inputs.loads = in->use == PTX_HANDS_ON ? inputs.loads : 0;
    for (uint32_t i = 0; i < in->operand_count && in->operand[i].is_result; i++)
        for (unsigned row = 0; row < row_count(&in->operand[i]); row++)
            replace(rows_of(warp, &in->operand[i]) + row, lanes, &inputs);
    if (in->flow == PTX_EXIT || (in->flow == PTX_RETURN && !warp->frame->caller))
        sift(warp, lanes, NULL, false);
    else if (in->outliving)
        sift(warp, active, in->outliving, in->use == PTX_ACTS);
}

void t4_dropped_shuffle(emu_warp *warp, const ptx_instr *in, uint32_t lanes, const uint32_t *source)
{
    const carried *offered = &warp->dropped.loads->offered;
    EMU_EACH_LANE (number, warp->dropped.open) {
        waiting_load *load = &warp->dropped.loads->loads[number];
        uint32_t givers =
            (offered->loads >> number & 1 ? offered->lanes[number] : 0) | load->steered;
        uint32_t takers = 0, before[EMU_LANES];
        givers &= load->holders;
        memcpy(before, load->sources, sizeof before);
        EMU_EACH_LANE (lane, givers ? lanes : 0) {
            if (givers >> source[lane] & 1) {
                load->sources[lane] |= before[source[lane]] | 1u << source[lane];
                takers |= 1u << lane;
            }
        }
        load->shuffled |= givers;
        load->holders |= takers;
        if (in->use != PTX_HANDS_ON)
            use(warp, number, takers);
        else if (row_count(in->operand))
            add(rows_of(warp, in->operand), number, takers);
    }
}
