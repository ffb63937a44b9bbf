/* Packs a routine's thousands of virtual registers into few rows, so a warp stays in the cache.
 *
 * A register lives from its first mention to its last, widened to the loops at either end unless
 * it is set and used up within one straight stretch. Registers that never live together share. */
#include "base/util.h"
#include "emu/ptx/decoder.h"

typedef struct life {
    uint32_t first, last;
    uint32_t row;
    uint8_t rows;
    /* Its rows, or 0 for a predicate. That keeps all lanes in lane 0's word, so while lanes are in
     * different parts of the code it cannot share a row with any other kind. */
    uint8_t kind;
    bool carried; /* may hold a value across a branch */
    bool placed, is_read, is_written;
    struct life *next_start, *next_end;
} life;

typedef struct point {
    uint32_t stretch;               /* control enters a stretch only at its top */
    uint32_t loop_first, loop_last; /* of the overlapping loops around it, or itself */
    life *starts, *ends;
} point;

typedef struct packing {
    ptx_reader *reader;
    ptx_instr *code;
    uint32_t length, entry;
    point *points;
    life **lives; /* by register number */
    PTX_LIST(life *) mentioned;
} packing;

static void find_loops(packing *p)
{
    point *points = p->points;
    for (uint32_t i = 0; i < p->length; i++) {
        const ptx_instr *in = &p->code[i];
        bool listed = in->flow == PTX_BRANCH_INDEXED;
        for (uint32_t n = listed ? in->target : in->flow == PTX_BRANCH; n--;) {
            point *to = &points[(listed ? in->targets[n] : in->target) - p->entry];
            to->stretch = 1;
            to->loop_last = t4_max(to->loop_last, i);
        }
    }
    for (uint32_t first = 0, last, stretch = 0; first < p->length; first = last + 1) {
        last = first;
        for (uint32_t i = first; i <= last; i++)
            last = t4_max(last, points[i].loop_last);
        for (uint32_t i = first; i <= last; i++) {
            stretch += points[i].stretch;
            points[i] = (point){.stretch = stretch, .loop_first = first, .loop_last = last};
        }
    }
}

static life *mention(packing *p, const ptx_operand *operand, uint32_t at, bool sets)
{
    life *l = p->lives[operand->at];
    if (!l) {
        l = p->lives[operand->at] = t4_ptx_take(p->reader, p->reader->arena, sizeof *l);
        *l = (life){.first = at, .rows = operand->rows, .carried = !sets};
        l->kind = operand->type <= PTX_PRED ? 0 : l->rows;
        *PTX_PUSH(p->reader, p->mentioned) = l;
    }
    l->last = t4_max(l->last, at);
    l->carried |= p->points[at].stretch != p->points[l->first].stretch;
    return l;
}

static void find_lives(packing *p)
{
    for (uint32_t i = 0; i < p->length; i++) {
        const ptx_instr *in = &p->code[i];
        if (in->guard.type)
            mention(p, &in->guard, i, false);
        for (int results = 0; results < 2; results++) {
            for (const ptx_operand *o = in->operand; o && o < in->operand + in->operand_count;
                 o++) {
                if (o->bank != PTX_BANK_REGISTERS || o->is_result != results)
                    continue;
                life *l = mention(p, o, i, results && !in->guard.type);
                l->is_read |= !results;
                l->is_written |= results;
            }
        }
    }
}

/* Gives a register rows of its own for the whole routine. */
static void pin(packing *p, ptx_routine *routine, const ptx_operand *operand)
{
    life *l = mention(p, operand, 0, false);
    l->placed = l->is_read = true;
    l->row = routine->rows;
    routine->rows += l->rows;
}

static void assign_rows(packing *p, ptx_routine *routine)
{
    for (uint32_t i = 0; i < p->mentioned.count; i++) {
        life *l = p->mentioned.items[i];
        if (l->placed)
            continue;
        /* One that nothing writes must hold junk, not a value that another has left behind. */
        if (!l->is_written)
            l->first = 0;
        point *start = &p->points[l->carried ? p->points[l->first].loop_first : l->first];
        point *end = &p->points[l->carried ? p->points[l->last].loop_last : l->last];
        l->next_start = start->starts;
        l->next_end = end->ends;
        start->starts = end->ends = l;
    }
    life *vacant[5] = {0}; /* by kind */
    for (const point *at = p->points; at < p->points + p->length; at++) {
        for (life *l = at->starts; l; l = l->next_start) {
            const life *old = vacant[l->kind];
            l->row = old ? old->row : routine->rows;
            routine->rows += old ? 0 : l->rows;
            vacant[l->kind] = old ? old->next_end : NULL;
        }
        for (life *l = at->ends, *next; l; l = next) {
            next = l->next_end;
            l->next_end = vacant[l->kind];
            vacant[l->kind] = l;
        }
    }
}

static void rewrite(const packing *p, ptx_operand *operand)
{
    if (operand->bank == PTX_BANK_REGISTERS)
        operand->at = p->lives[operand->at]->row * PTX_ROW_BYTES;
    else
        operand->at *= 2 * PTX_ROW_BYTES;
}

void t4_ptx_place_registers(ptx_decoder *decoder)
{
    ptx_routine *routine = decoder->body.routine;
    ptx_reader *reader = &decoder->reader;
    packing p = {.reader = reader,
                 .code = decoder->code.items + routine->entry,
                 .length = decoder->code.count - routine->entry,
                 .entry = routine->entry};
    p.points = t4_ptx_take(reader, reader->arena, p.length * sizeof *p.points);
    p.lives = t4_ptx_take(reader, reader->arena, decoder->body.register_count * sizeof(life *));
    find_loops(&p);
    pin(&p, routine, &(ptx_operand){.at = PTX_FRAME_REGISTER, .rows = 2});
    for (uint32_t i = 0; i < routine->function->params.count; i++) {
        if (routine->slots[i].operand) {
            pin(&p, routine, routine->slots[i].operand);
            rewrite(&p, routine->slots[i].operand);
        }
    }
    find_lives(&p);
    assign_rows(&p, routine);
    for (ptx_instr *in = p.code; in < p.code + p.length; in++) {
        if (in->guard.type)
            rewrite(&p, &in->guard);
        in->unread = true;
        for (uint32_t i = 0; i < in->operand_count; i++) {
            in->unread &= !in->operand[i].is_result || !p.lives[in->operand[i].at]->is_read;
            rewrite(&p, &in->operand[i]);
        }
    }
}
