/* Loads, stores, atomics and fences. */
#include <math.h>

#include "emu/check/order.h"
#include "emu/check/undefined.h"
#include "emu/ops/access.h"
#include "emu/ops/form.h"
#include "emu/ops/real.h"

static uint32_t strength(const ptx_instr *in)
{
    return in->is.order ? EMU_STRONG : 0;
}

static void gather(const emu_access *access, unsigned first, ptx_type type,
                   uint32_t *restrict words)
{
    const uint8_t *bytes = access->bytes + first;
    if (ptx_bits(type) >= 32) {
#pragma GCC unroll 8
        for (int lane = 0; lane < EMU_LANES; lane++)
            memcpy(&words[lane], bytes + access->offset[lane], sizeof *words);
        return;
    }
    uint32_t sign = ptx_is_signed(type) ? 1u << (ptx_bits(type) - 1) : 0;
    if (ptx_bits(type) == 16)
        for (int lane = 0; lane < EMU_LANES; lane++)
            words[lane] = bytes[access->offset[lane]] | (bytes + 1)[access->offset[lane]] << 8;
    else
        for (int lane = 0; lane < EMU_LANES; lane++)
            words[lane] = bytes[access->offset[lane]];
    for (int lane = 0; lane < EMU_LANES; lane++)
        words[lane] = (words[lane] ^ sign) - sign;
}

static void load_element(const emu_access *access, const ptx_operand *result, unsigned first,
                         unsigned size)
{
    uint32_t words[EMU_LANES], *row = emu_row(access->warp, result);
    gather(access, first, result->type, words);
    emu_set_row(row, words, access->lanes);
    for (unsigned i = 1; i < result->rows; i++) {
        if (4 * i < size)
            gather(access, first + 4 * i, result->type, words);
        else
            for (int lane = 0; lane < EMU_LANES; lane++)
                words[lane] = ptx_is_signed(result->type) ? -(words[lane] >> 31) : 0;
        emu_set_row(row + i * EMU_LANES, words, access->lanes);
    }
    if (access->unwritten_lanes)
        t4_undefined_load(access, result, first, size);
}

static EMU_VECTORISED void load(emu_warp *warp, const ptx_instr *in, uint32_t lanes)
{
    unsigned count = in->is.vector, size = ptx_bits(in->is.type[0]) / 8;
    emu_access access;
    t4_access_begin(&access, warp, in, &in->operand[count], lanes, count * size,
                    EMU_READS | strength(in));
    while (t4_access_next(&access))
        for (unsigned i = 0; i < count; i++)
            load_element(&access, &in->operand[i], i * size, size);
    warp->polled |= in->is.order != PTX_WEAK;
}

static void scatter(const emu_access *access, unsigned first, unsigned size, const uint32_t *row)
{
    uint8_t *bytes = access->bytes + first;
    if (size >= 4)
        EMU_EACH_LANE (lane, access->lanes)
            memcpy(bytes + access->offset[lane], &row[lane], 4);
    else if (size == 2)
        EMU_EACH_LANE (lane, access->lanes)
            memcpy(bytes + access->offset[lane], &row[lane], 2);
    else
        EMU_EACH_LANE (lane, access->lanes)
            bytes[access->offset[lane]] = row[lane];
}

static void store(emu_warp *warp, const ptx_instr *in, uint32_t lanes)
{
    unsigned count = in->is.vector, size = ptx_bits(in->is.type[0]) / 8;
    emu_access access;
    t4_access_begin(&access, warp, in, in->operand, lanes, count * size, EMU_WRITES | strength(in));
    while (t4_access_next(&access)) {
        for (unsigned i = 0; i < count; i++)
            for (unsigned at = 0; at < size; at += 4)
                scatter(&access, i * size + at, size,
                        emu_row(warp, &in->operand[1 + i]) + at / 4 * EMU_LANES);
        warp->worker->changed |= access.space <= PTX_SHARED;
    }
}

/* Global memory passes a NaN on as it is. Shared memory quiets it, and prefers its own. */
static uint64_t f64_sum(uint64_t old, uint64_t b, ptx_space space)
{
    bool global = space == PTX_GLOBAL;
    const uint64_t by_priority[] = {global ? b : old, global ? old : b};
    for (int i = 0; i < 2; i++)
        if (isnan(t4_f64_from_bits(by_priority[i])))
            return by_priority[i] | (uint64_t)!global << 51;
    double sum = t4_f64_from_bits(old) + t4_f64_from_bits(b);
    return t4_f64_bits(isnan(sum) ? -NAN : sum);
}

/* Only f32 in global memory is flushed. */
static uint64_t real_sum(uint64_t a, uint64_t b, ptx_type type, ptx_space space)
{
    if (type == PTX_F16 || type == PTX_F16X2)
        return t4_f16x2_add(a, b);
    if (type == PTX_F64)
        return f64_sum(a, b, space);
    if (space != PTX_GLOBAL)
        return t4_ieee_add(a, b, ptx_nearest(type));
    return t4_real_flush(real_sum(t4_real_flush(a, type), t4_real_flush(b, type), type, PTX_SHARED),
                         type);
}

static uint64_t updated(const ptx_modifiers *is, ptx_space space, uint64_t old, uint64_t b,
                        uint64_t c)
{
    switch (is->operation) {
    case PTX_AND:
        return old & b;
    case PTX_OR:
        return old | b;
    case PTX_XOR:
        return old ^ b;
    case PTX_ADD:
        return ptx_is_float(is->type[0]) ? real_sum(old, b, is->type[0], space) : old + b;
    case PTX_INC:
        return old >= b ? 0 : old + 1;
    case PTX_DEC:
        return !old || old > b ? b : old - 1;
    case PTX_MIN:
        return compare_integers(old, b, is->type[0]) == PTX_LESS ? old : b;
    case PTX_MAX:
        return compare_integers(old, b, is->type[0]) == PTX_LESS ? b : old;
    case PTX_CAS:
        return old == b ? c : old;
    default:
        return b;
    }
}

static void atomic(emu_warp *warp, const ptx_instr *in, uint32_t lanes)
{
    bool returns = in->operand->is_result;
    const ptx_operand *address = in->operand + returns, *last = &in->operand[in->operand_count - 1];
    ptx_type type = in->is.type[0];
    bool won = false, lost = false;
    emu_access access;
    t4_access_begin(&access, warp, in, address, lanes, ptx_bits(type) / 8,
                    EMU_READS | EMU_WRITES | EMU_STRONG);
    while (t4_access_next(&access)) {
        if (in->is.operation != PTX_EXCH)
            t4_undefined_report_read(&access);
        else if (access.unwritten_lanes)
            t4_undefined_load(&access, in->operand, 0, access.size);
        EMU_EACH_LANE (lane, access.lanes) {
            uint64_t old = 0;
            memcpy(&old, access.bytes + access.offset[lane], access.size);
            old = ptx_extend(old, type);
            uint64_t new = updated(&in->is, access.space, old, emu_get(warp, address + 1, lane),
                                   emu_get(warp, last, lane));
            if (new != old)
                memcpy(access.bytes + access.offset[lane], &new, access.size);
            if (returns)
                emu_set(warp, in->operand, lane, old);
            won |= new != old;
            lost |= new == old;
        }
    }
    warp->worker->changed |= won;
    warp->polled |= returns && lost;
    warp->contended |= won && lost && in->is.operation >= PTX_EXCH;
}

static void fence(emu_warp *warp, const ptx_instr *in, uint32_t lanes)
{
    atomic_thread_fence(memory_order_seq_cst);
    if (warp->launch->checks_races)
        t4_order_fence(warp, in, lanes);
}

static void hint(PTX_UNUSED emu_warp *warp, PTX_UNUSED const ptx_instr *in,
                 PTX_UNUSED uint32_t lanes)
{
}

#define TYPES " ?v2|v4|v8 b8|u8|s8|" PTX_BIT_TYPES "|" PTX_INTEGERS "|b128|f32|f64"
#define COMMON_SPACES "global|shared|shared::cta"
#define WRITABLE " ?" COMMON_SPACES "|local|param|param::func"
#define READABLE WRITABLE "|const|param::entry"
#define SCOPE "cta|gpu|sys"
#define EVICTION                                                                                   \
    " ?L1::evict_normal|L1::evict_unchanged|L1::evict_first|L1::evict_last|L1::no_allocate"
#define PREFETCH " ?L2::64B|L2::128B"
#define ATOMIC " ?relaxed|acquire|release|acq_rel ?" SCOPE " ?" COMMON_SPACES

/* atom returns the old value and red does not. */
#define ATOM_AND_RED(spelling)                                                                     \
    {"atom" ATOMIC spelling, "=t m t", .run = atomic},                                             \
    {                                                                                              \
        "red" ATOMIC spelling, "m t", .run = atomic                                                \
    }

const ptx_form t4_memory_forms[] = {
    {"ld ?weak|volatile" READABLE " ?ca|cg|cs|lu|cv ?nc" EVICTION PREFETCH TYPES, "=V m",
     .run = load, .kind = PTX_LOAD},
    {"ld ?mmio relaxed|acquire " SCOPE READABLE EVICTION PREFETCH TYPES, "=V m", .run = load,
     .least_target = 70},
    {"ldu ?global" TYPES, "=V m", .run = load},
    {"st ?weak|volatile" WRITABLE " ?wb|cg|cs|wt" EVICTION TYPES, "m V", .run = store,
     .kind = PTX_STORE},
    {"st ?mmio relaxed|release " SCOPE WRITABLE EVICTION TYPES, "m V", .run = store,
     .kind = PTX_STORE, .least_target = 70},
    ATOM_AND_RED(" and|or|xor b32|b64"),
    ATOM_AND_RED(" add u32|s32|u64|f32|f64"),
    ATOM_AND_RED(" add noftz f16|f16x2"),
    ATOM_AND_RED(" inc|dec u32"),
    ATOM_AND_RED(" min|max u32|s32|u64|s64"),
    {"atom" ATOMIC " exch b32|b64", "=t m t", .run = atomic},
    {"atom" ATOMIC " cas " PTX_BIT_TYPES, "=t m t t", .run = atomic},
    {"membar cta|gl|sys", "", .run = fence, .kind = PTX_FENCE},
    {"fence ?sc|acq_rel|acquire|release " SCOPE, "", .run = fence, .kind = PTX_FENCE,
     .least_target = 70},
    {"fence|membar proxy alias", "", .run = hint},
    {"prefetch ?global|local L1|L2", "m", .run = hint},
    {"prefetchu L1", "m", .run = hint},
    {0},
};
