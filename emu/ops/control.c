/* Control flow, barriers and the stack. The warp's scheduler runs those with a flow. */
#include <inttypes.h>

#include "base/util.h"
#include "emu/core/report.h"
#include "emu/ops/form.h"

static void trap(emu_warp *warp, const ptx_instr *in, uint32_t lanes)
{
    t4_fault(warp, in, __builtin_ctz(lanes), T4_EMU_TRAP, "the kernel stopped itself with %s",
             in->spelling);
}

static void nanosleep_for(emu_warp *warp, const ptx_instr *in, uint32_t lanes)
{
    warp->worker->clock += emu_get(warp, in->operand, __builtin_ctz(lanes));
    warp->polled = true;
}

/* Nothing here reads the performance monitors. */
static void monitor_event(PTX_UNUSED emu_warp *warp, PTX_UNUSED const ptx_instr *in,
                          PTX_UNUSED uint32_t lanes)
{
}

static void stack_save(emu_warp *warp, const ptx_instr *in, uint32_t lanes)
{
    EMU_EACH_LANE (lane, lanes)
        emu_set(warp, in->operand, lane, warp->local_top[lane]);
}

static void stack_restore(emu_warp *warp, const ptx_instr *in, uint32_t lanes)
{
    EMU_EACH_LANE (lane, lanes) {
        uint64_t top = emu_get(warp, in->operand, lane);
        if (top > warp->local_top[lane] ||
            top < warp->frame->rows[lane] + warp->frame->routine->frame_bytes)
            t4_fault(warp, in, lane, T4_EMU_BAD_OPERAND,
                     "0x%" PRIx64 " did not come from this function's stacksave", top);
        warp->local_top[lane] = top;
    }
}

static void stack_allocate(emu_warp *warp, const ptx_instr *in, uint32_t lanes)
{
    EMU_EACH_LANE (lane, lanes) {
        uint64_t size = emu_get(warp, &in->operand[1], lane);
        uint64_t start =
            t4_round_up(warp->local_top[lane], t4_max(8, emu_get(warp, &in->operand[2], lane)));
        t4_stack_grow(warp, in, lane, size > EMU_LOCAL_BYTES ? size : start + size);
        emu_set(warp, in->operand, lane, start);
    }
}

/* `bar` is short for `barrier.aligned`. */
#define BARRIER(spelling, operands)                                                                \
    {"barrier ?cta " spelling, operands, .flow = PTX_BARRIER},                                     \
    {                                                                                              \
        "bar|barrier ?cta ?aligned " spelling, operands, .flow = PTX_BARRIER,                      \
                                                         .flags = PTX_CONVERGED                    \
    }

const ptx_form t4_control_forms[] = {
    {"bra ?uni", "l", .flow = PTX_BRANCH},
    {"brx idx ?uni", "4 L", .flow = PTX_BRANCH_INDEXED},
    {"call ?uni", "c", .flow = PTX_CALL},
    {"ret ?uni", "", .flow = PTX_RETURN},
    {"exit", "", .flow = PTX_EXIT},
    BARRIER("sync", "4 ?4"),
    BARRIER("arrive", "4 4"),
    BARRIER("red popc u32", "=4 4 ?4 p"),
    BARRIER("red and|or pred", "=p 4 ?4 p"),
    {"trap|brkpt", "", .run = trap, .kind = PTX_FAILURE},
    {"nanosleep u32", "4", .run = nanosleep_for, .least_target = 70},
    {"pmevent ?mask", "i", .run = monitor_event},
    {"stacksave u32|u64", "=t", .run = stack_save},
    {"stackrestore u32|u64", "t", .run = stack_restore},
    {"alloca u32|u64", "=t t ?i", .run = stack_allocate},
    {0},
};
