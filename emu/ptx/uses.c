/* Finds the loads whose value some lanes may drop, for emu/check/dropped.h. The others, whose value
 * is *needed* on every path, are checked at once and cost nothing more. */
#include <string.h>

#include "emu/ptx/liveness.h"

enum {
    MOST_STEPS = 1000
};

static bool orders_accesses(const ptx_instr *in)
{
    return in->kind == PTX_FENCE || in->kind == PTX_MEETING ||
           (in->flags & PTX_TOUCHES_MEMORY && (in->is.order || in->is.operation));
}

static bool ends_thread(const ptx_liveness *live, const ptx_instr *in)
{
    return in->flow == PTX_EXIT || (in->flow == PTX_RETURN && live->routine->function->is_kernel);
}

/* No check can wait past it. */
static bool ends_the_wait(const ptx_liveness *live, const ptx_instr *in)
{
    bool only_moves = in->flow == PTX_BRANCH || in->flow == PTX_BRANCH_INDEXED ||
                      in->flow >= PTX_CONVERGE || in->kind == PTX_SHUFFLE || ends_thread(live, in);
    return orders_accesses(in) || (in->flow && !only_moves);
}

static bool acts(const ptx_liveness *live, const ptx_instr *in)
{
    bool reads = in->kind == PTX_LOAD || (in->machine && in->operand->is_result);
    return ends_the_wait(live, in) || in->kind == PTX_FAILURE ||
           (in->flags & PTX_TOUCHES_MEMORY && !reads && in->is.space != PTX_LOCAL);
}

static bool loops(const ptx_liveness *live, const ptx_instr *in)
{
    return in->flow == PTX_BRANCH && !(in->flags & PTX_COMES_BACK) &&
           live->code + (in->target - live->first) <= in;
}

/* Whether nothing acts or ends from one instruction to where its paths meet again, at `end` or
 * later; with no `end`, to the function's return. Library functions such as erff branch so. */
static bool is_inert(const ptx_liveness *live, uint32_t start, uint32_t end, int *steps)
{
    bool is_function = !end;
    for (uint32_t at = start; at < live->length && (*steps)-- > 0; at++) {
        const ptx_instr *in = &live->code[at];
        if (!is_function && at >= end)
            return true;
        if (in->flow == PTX_BRANCH_INDEXED && is_function && in->machine && at >= end)
            return true;
        if (acts(live, in) || ends_thread(live, in) ||
            (in->flow == PTX_BRANCH_INDEXED && !is_function))
            break;
        uint32_t target = in->target - live->first;
        if (in->flags & PTX_COMES_BACK ? !is_inert(live, target, 0, steps)
                                       : in->flow == PTX_BRANCH && target < start)
            break;
        if (in->flow == PTX_BRANCH && !(in->flags & PTX_COMES_BACK) && target > end)
            end = target;
    }
    return false;
}

static ptx_use use_of(const ptx_liveness *live, const ptx_instr *in, bool has_needed_result)
{
    uint32_t at = in - live->code;
    if (acts(live, in))
        return PTX_ACTS;
    if (in->flow == PTX_BRANCH)
        return in->guard.type && !loops(live, in) && is_inert(live, at, at + 1, &(int){MOST_STEPS})
                   ? PTX_STEERS
                   : PTX_USES;
    if (has_needed_result)
        return PTX_USES;
    if (t4_ptx_is_pure(in))
        return PTX_HANDS_ON;
    return in->kind == PTX_LOAD || in->is.space == PTX_LOCAL ? PTX_STEERS : PTX_USES;
}

/* The read-only cache is judged by the time of the load. */
static bool is_plain_load(const ptx_instr *in)
{
    return in->kind == PTX_LOAD && !in->is.order && !in->is.non_coherent &&
           in->is.space <= PTX_SHARED;
}

static void note_dead_results(const ptx_liveness *live, ptx_instr *in, const uint64_t *after)
{
    uint32_t size = ptx_bits(in->is.type[0]) / 8;
    for (uint32_t i = 0; in->is.vector * size <= 16 && i < in->is.vector; i++)
        if (!t4_ptx_set_has(live, after, &in->operand[i]))
            in->unused_bytes |= ((1u << size) - 1) << i * size;
}

static bool is_chosen(const ptx_instr *in, uint32_t index)
{
    return (in->taint == PTX_TAINT_SELECT && index < 3) ||
           (in->is.type[0] == PTX_PRED &&
            (in->taint == PTX_TAINT_AND || in->taint == PTX_TAINT_OR));
}

static void step_back(const ptx_liveness *live, ptx_instr *in, uint64_t *needed)
{
    bool has_needed_result = false;
    for (uint32_t i = 0; i < in->operand_count; i++)
        has_needed_result |=
            in->operand[i].is_result && t4_ptx_set_has(live, needed, &in->operand[i]);
    in->use = use_of(live, in, has_needed_result);
    in->droppable = is_plain_load(in) && (!has_needed_result || in->unused_bytes);
    for (uint32_t i = 0; i < in->operand_count; i++)
        if (in->operand[i].is_result)
            t4_ptx_set_put(live, needed, &in->operand[i], false);
    if (in->use >= PTX_HANDS_ON)
        return;
    t4_ptx_set_put(live, needed, &in->guard, true);
    for (uint32_t i = 0; i < in->operand_count && !in->guard.type; i++)
        if (!in->operand[i].is_result && !is_chosen(in, i))
            t4_ptx_set_put(live, needed, &in->operand[i], true);
}

/* A loop counts as turning once, so one pass will do. It reuses the sets in `before`. */
static bool find_needed(ptx_reader *reader, const ptx_liveness *live)
{
    size_t size = live->words * sizeof(uint64_t);
    uint64_t *needed = t4_ptx_take(reader, reader->arena, size);
    bool any = false;
    for (uint32_t i = live->length; i--;) {
        ptx_instr *in = &live->code[i];
        bool goes_back = in->flow == PTX_BRANCH && in->target <= live->first + i;
        if (ends_the_wait(live, in) || (goes_back && !in->guard.type)) {
            memcpy(needed, live->after[i], size);
        } else if (in->flow == PTX_BRANCH && !goes_back) {
            const uint64_t *there = live->before[in->target - live->first];
            for (uint32_t word = 0; word < live->words; word++)
                needed[word] = in->guard.type ? needed[word] & there[word] : there[word];
        } else if (ends_thread(live, in) || in->flow == PTX_BRANCH_INDEXED) {
            memset(needed, 0, size);
        }
        if (is_plain_load(in) && live->after[i])
            note_dead_results(live, in, live->after[i]);
        step_back(live, in, needed);
        any |= in->droppable;
        if (live->before[i])
            memcpy(live->before[i], needed, size);
    }
    return any;
}

static bool wants_live_set(const ptx_instr *in)
{
    return orders_accesses(in) || (is_plain_load(in) && in->is.vector > 1);
}

void t4_ptx_find_uses(ptx_decoder *decoder, const ptx_routine *routine, uint32_t first)
{
    ptx_reader *reader = &decoder->reader;
    ptx_liveness live = {routine, first, .placed = true, .ends_block = wants_live_set};
    if (routine->rows > decoder->program->most_rows)
        decoder->program->most_rows = routine->rows;
    if (!t4_ptx_find_live(decoder, &live) || !find_needed(reader, &live))
        return;
    size_t size = live.words * sizeof(uint64_t);
    for (uint32_t i = 0; i < live.length; i++)
        if (ends_the_wait(&live, &live.code[i]) || loops(&live, &live.code[i]))
            live.code[i].outliving =
                memcpy(t4_ptx_take(reader, decoder->kept, size), live.after[i], size);
}
