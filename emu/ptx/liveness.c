#include "emu/ptx/liveness.h"

#include <string.h>

#include "base/util.h"

enum {
    MOST_WORDS = 1 << 24,
    MOST_PASSES = 32
};

bool t4_ptx_is_pure(const ptx_instr *in)
{
    return in->kind == PTX_MOVE || in->kind == PTX_SHUFFLE || in->kind == PTX_COMPUTATION ||
           (in->form && in->form->lane && !in->is.carry_out);
}

static uint32_t bits_of(const ptx_liveness *live, const ptx_operand *o, uint32_t *first)
{
    *first = live->placed ? o->at / PTX_ROW_BYTES : o->at;
    return !o->type || o->bank != PTX_BANK_REGISTERS ? 0 : live->placed ? o->rows : 1;
}

bool t4_ptx_set_has(const ptx_liveness *live, const uint64_t *set, const ptx_operand *operand)
{
    for (uint32_t bit, count = bits_of(live, operand, &bit); count--; bit++)
        if (set[bit / 64] >> bit % 64 & 1)
            return true;
    return false;
}

void t4_ptx_set_put(const ptx_liveness *live, uint64_t *set, const ptx_operand *operand, bool on)
{
    for (uint32_t bit, count = bits_of(live, operand, &bit); count--; bit++)
        set[bit / 64] = (set[bit / 64] & ~(UINT64_C(1) << bit % 64)) | (uint64_t)on << bit % 64;
}

/* From what is live at the next instruction to what is live after this one. */
static void join_successors(const ptx_liveness *live, ptx_instr *in, uint64_t *set)
{
    bool leaves = in->flow == PTX_BRANCH || in->flow == PTX_BRANCH_INDEXED ||
                  in->flow == PTX_RETURN || in->flow == PTX_EXIT;
    bool anywhere = in->flow == PTX_BRANCH_INDEXED && in->machine;
    if (anywhere || (leaves && !in->guard.type))
        memset(set, anywhere ? 0xff : 0, live->words * sizeof *set);
    uint32_t count;
    for (const uint32_t *to = ptx_targets(in, &count); count--;)
        for (uint32_t word = 0; word < live->words; word++)
            set[word] |= live->before[to[count] - live->first][word];
    for (uint32_t i = 0; in->flow == PTX_RETURN && i < live->routine->function->result_count; i++)
        if (live->routine->slots[i].operand)
            t4_ptx_set_put(live, set, live->routine->slots[i].operand, true);
}

/* Returns whether the instruction matters. */
static bool step_back(const ptx_liveness *live, const ptx_instr *in, uint64_t *set)
{
    bool matters = !t4_ptx_is_pure(in);
    for (uint32_t i = 0; i < in->operand_count; i++)
        matters |= in->operand[i].is_result && t4_ptx_set_has(live, set, &in->operand[i]);
    for (uint32_t i = 0; i < in->operand_count && !in->guard.type; i++)
        if (in->operand[i].is_result)
            t4_ptx_set_put(live, set, &in->operand[i], false);
    for (uint32_t i = 0; i < in->operand_count && matters; i++)
        if (!in->operand[i].is_result)
            t4_ptx_set_put(live, set, &in->operand[i], true);
    if (matters)
        t4_ptx_set_put(live, set, &in->guard, true);
    return matters;
}

/* Returns whether anything changed. */
static bool pass_backwards(ptx_liveness *live, uint64_t *set)
{
    size_t size = live->words * sizeof *set;
    bool changed = false;
    memset(set, 0, size);
    for (uint32_t i = live->length; i--;) {
        ptx_instr *in = &live->code[i];
        if (in->flow)
            join_successors(live, in, set);
        if (live->after[i])
            memcpy(live->after[i], set, size);
        live->is_dead[i] = !step_back(live, in, set);
        if (live->before[i] && memcmp(live->before[i], set, size) != 0) {
            memcpy(live->before[i], set, size);
            changed = true;
        }
    }
    return changed;
}

bool t4_ptx_find_live(ptx_decoder *decoder, ptx_liveness *live)
{
    ptx_reader *reader = &decoder->reader;
    live->code = decoder->code.items + live->first;
    live->length = decoder->code.count - live->first;
    live->words =
        t4_ceil_div(live->placed ? live->routine->rows : decoder->body.register_count, 64);
    live->before = t4_ptx_take(reader, reader->arena, live->length * sizeof(uint64_t *));
    live->after = t4_ptx_take(reader, reader->arena, live->length * sizeof(uint64_t *));
    live->is_dead = t4_ptx_take(reader, reader->arena, live->length);
    static uint64_t wanted; /* marks the places for sets */
    uint64_t sets = 1;
    for (uint32_t i = 0, count; i < live->length; i++)
        for (const uint32_t *to = ptx_targets(&live->code[i], &count); count--;)
            live->before[to[count] - live->first] = &wanted;
    for (uint32_t i = 0; i < live->length; i++) {
        const ptx_instr *in = &live->code[i];
        if (in->flow || live->ends_block(in) || i + 1 == live->length || live->before[i + 1])
            live->after[i] = &wanted;
        sets += !!live->before[i] + !!live->after[i];
    }
    if (sets * live->words > MOST_WORDS)
        return false;
    uint64_t *set = t4_ptx_take(reader, reader->arena, sets * live->words * sizeof *set);
    uint64_t *next = set + live->words;
    uint64_t **places[] = {live->before, live->after};
    for (int side = 0; side < 2; side++) {
        for (uint32_t i = 0; i < live->length; i++) {
            if (!places[side][i])
                continue;
            places[side][i] = next;
            next += live->words;
        }
    }
    for (int pass = 0; pass < MOST_PASSES; pass++)
        if (!pass_backwards(live, set))
            return true;
    return false;
}
