#include "emu/ops/access.h"

#include "emu/check/dropped.h"
#include "emu/check/flags.h"
#include "emu/check/footprint.h"
#include "emu/check/order.h"
#include "emu/check/undefined.h"
#include "emu/core/findings.h"
#include "emu/count/counters.h"
#include "emu/ops/region.h"

_Static_assert(EMU_WINDOW_PARAM - EMU_WINDOW_SHARED == PTX_PARAM - PTX_SHARED, "emu_window");

enum {
    MOST_STRAYS = 1 << 20
};

EMU_VECTORISED void t4_access_begin(emu_access *access, emu_warp *warp, const ptx_instr *in,
                                    const ptx_operand *address, uint32_t lanes, uint32_t size,
                                    uint32_t kind)
{
    access->warp = warp;
    access->in = in;
    access->size = size;
    access->kind = kind;
    access->left = lanes;
    if (!address)
        return;
    const uint32_t *restrict base = emu_row(warp, address);
    uint32_t *restrict low = access->low, *restrict high = access->high;
    uint32_t added = (uint32_t)in->offset, added_high = in->offset >> 32;
    uint32_t window = emu_window(in->is.space);
    for (int lane = 0; lane < EMU_LANES; lane++)
        low[lane] = base[lane] + added;
    if (window || address->rows == 1)
        for (int lane = 0; lane < EMU_LANES; lane++)
            high[lane] = window;
    else
        for (int lane = 0; lane < EMU_LANES; lane++)
            high[lane] = base[EMU_LANES + lane] + added_high + (low[lane] < added);
}

static void report(const emu_access *access, unsigned lane, t4_emu_fault fault, const char *remark)
{
    emu_warp *warp = access->warp;
    emu_text text = {0};
    t4_say_address(&text, warp->launch, emu_address(access, lane));
    if (access->high[lane] == EMU_WINDOW_LOCAL)
        t4_say(&text, ", with a stack of %u bytes", warp->local_top[lane]);
    bool reads = access->kind & EMU_READS, writes = access->kind & EMU_WRITES;
    (fault == T4_EMU_STACK_OVERFLOW ? t4_fault : t4_finding_at)(
        warp, access->in, lane, fault, "%s of %u byte%s at %s%s",
        reads && writes ? "atomic update"
        : reads         ? "read"
                        : "write",
        access->size, access->size > 1 ? "s" : "", text.chars, remark);
}

/* Makes a step of one lane that reads zeros and writes nothing, so that the launch can go on. */
static void refuse(emu_access *access, unsigned lane, t4_emu_fault fault, const char *remark)
{
    emu_warp *warp = access->warp;
    if (t4_finding_is_new(warp, (emu_suspect){fault, .in = access->in}))
        report(access, lane, fault, remark);
    if (warp->launch->strays && warp->launch->strays++ > MOST_STRAYS)
        t4_fault(warp, access->in, lane, fault, "it is stopped after %d such accesses",
                 MOST_STRAYS);
    access->bytes = memset(warp->worker->nowhere, 0, sizeof warp->worker->nowhere);
    memset(access->offset, 0, sizeof access->offset);
    access->lanes = 1u << lane;
    access->allocation = NULL;
    access->space = PTX_REG;
}

static bool is_misaligned(const emu_access *access, unsigned lane)
{
    return access->low[lane] & (access->size - 1);
}

/* Returns the lanes whose whole access lies in the region, and gives the step the aligned ones. */
static EMU_VECTORISED uint32_t take_region(emu_access *access, emu_region r, uint32_t window)
{
    uint32_t last = (uint32_t)(r.size - access->size), inside = 0, astray = 0;
    uint32_t left = r.size >= access->size ? access->left : 0;
    uint32_t first = access->low[__builtin_ctz(access->left)] - r.start;
    for (int lane = 0; lane < EMU_LANES; lane++) {
        uint32_t offset = access->low[lane] - r.start;
        uint32_t fits = -(uint32_t)((offset <= last) & (access->high[lane] == window) &
                                    ((left & t4_lane_bits[lane]) != 0));
        inside |= t4_lane_bits[lane] & fits;
        astray |= access->low[lane] & fits;
        access->offset[lane] = r.offset + (first ^ ((offset ^ first) & fits));
    }
    access->lanes = inside;
    EMU_EACH_LANE (lane, astray & (access->size - 1) ? inside : 0)
        access->lanes &= ~((uint32_t)is_misaligned(access, lane) << lane);
    return inside;
}

static uint32_t take_local(emu_access *access)
{
    const emu_warp *warp = access->warp;
    uint32_t inside = access->lanes = 0;
    access->bytes = warp->local;
    memset(access->offset, 0, sizeof access->offset);
    EMU_EACH_LANE (lane, access->left) {
        if (access->high[lane] != EMU_WINDOW_LOCAL)
            continue;
        if ((int32_t)access->low[lane] < 0 && warp->launch->program->machine) /* it grows down */
            report(access, lane, T4_EMU_STACK_OVERFLOW, "");
        if ((uint64_t)access->low[lane] + access->size > warp->local_top[lane])
            continue;
        access->offset[lane] = lane * warp->local_stride + access->low[lane];
        access->lanes |= (uint32_t)!is_misaligned(access, lane) << lane;
        inside |= 1u << lane;
    }
    return inside;
}

static void resolve(emu_access *access)
{
    unsigned lane = __builtin_ctz(access->left);
    uint32_t window = access->high[lane];
    access->space = window - EMU_WINDOW_SHARED <= EMU_WINDOW_PARAM - EMU_WINDOW_SHARED
                        ? PTX_SHARED + (window - EMU_WINDOW_SHARED)
                        : PTX_GLOBAL;
    access->allocation = NULL;
    uint32_t inside = access->lanes = 0;
    const char *remark = "";
    if (access->in->is.space == PTX_GLOBAL && access->space != PTX_GLOBAL &&
        access->space != PTX_CONST) {
        remark = ", which is not in global memory";
    } else if (access->kind & EMU_WRITES && access->space >= PTX_CONST) {
        remark = ", which is read-only";
    } else if (access->space == PTX_LOCAL) {
        inside = take_local(access);
    } else if (access->space == PTX_SHARED) {
        inside = take_region(access, emu_find_shared(access, access->low[lane]), window);
    } else if (access->space == PTX_PARAM) {
        access->bytes = access->warp->launch->params;
        inside = take_region(access, (emu_region){0, access->warp->launch->param_bytes, 0}, window);
    } else {
        inside =
            take_region(access, emu_find_allocation(access, emu_address(access, lane)), window);
    }
    if (!(access->lanes >> lane & 1))
        refuse(access, lane, inside >> lane & 1 ? T4_EMU_MISALIGNED : T4_EMU_OUT_OF_BOUNDS, remark);
}

bool t4_access_next(emu_access *access)
{
    emu_warp *warp = access->warp;
    emu_launch *launch = warp->launch;
    emu_let_go(warp->worker, EMU_OUTER_LOCK);
    if (!access->left)
        return false;
    resolve(access);
    access->left &= ~access->lanes;
    access->unwritten_lanes = 0;
    if (launch->counting && access->space != PTX_REG)
        t4_count_access(access);
    if (access->space == PTX_CONST && launch->footprint)
        t4_footprint_mark(access);
    if (access->space != PTX_GLOBAL && access->space != PTX_SHARED)
        return true;

    bool strong = access->kind & EMU_STRONG;
    bool orders = strong && launch->checks_races && launch->program->releases;
    if (orders || (strong && access->space == PTX_GLOBAL))
        emu_hold(warp->worker, EMU_OUTER_LOCK, &launch->sync_lock);
    if (launch->polled && strong && access->kind & EMU_READS)
        t4_flags_note(access);
    if (launch->checks_races || launch->checks_unwritten)
        emu_check_access(access);
    if (orders)
        t4_order_strong_access(access);
    return true;
}

uint64_t t4_access_peek(emu_warp *warp, const ptx_instr *in, unsigned lane, uint64_t address,
                        uint32_t size)
{
    emu_access access = {0};
    uint64_t value = 0;
    t4_access_begin(&access, warp, in, NULL, 1u << lane, size, EMU_READS);
    emu_set_address(&access, lane, address);
    while (t4_access_next(&access)) {
        t4_undefined_report_read(&access);
        memcpy(&value, access.bytes + access.offset[lane], size);
    }
    return value;
}
