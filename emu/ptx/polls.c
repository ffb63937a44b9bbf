/* Tells the volatile loads that poll a flag from those that read data, which race as any other.
 *
 * A load steers if its value can decide what runs or where memory is touched, or can leave the
 * routine's sight on its way to doing so. Any other is a plain load. In a routine that neither
 * fences nor spins, one that steers only as data does, by an address or by its order against
 * another variable, *peeks*: it may watch atomics, but does not make a flag of what it reads.
 *
 * An atomic polls if it is tried again and again. */
#include "emu/ptx/decoder.h"

enum {
    NEAR = 64 /* instructions */
};

typedef struct definition {
    const ptx_instr *in;
    struct definition *next;
} definition;

typedef struct slicing {
    ptx_reader *reader;
    definition **definitions; /* by register number */
    bool *steers;
    bool as_flag; /* leave out the ways in which data steers */
    PTX_LIST(uint32_t) pending;
} slicing;

static void mark(slicing *s, const ptx_operand *o)
{
    if (!o->type || o->bank != PTX_BANK_REGISTERS || s->steers[o->at])
        return;
    s->steers[o->at] = true;
    *PTX_PUSH(s->reader, s->pending) = o->at;
}

static void mark_sources(slicing *s, const ptx_instr *in, uint32_t most)
{
    for (uint32_t i = 0; i < in->operand_count && most; i++) {
        if (!in->operand[i].is_result) {
            mark(s, &in->operand[i]);
            most--;
        }
    }
}

/* One thread may poll for its block, and tell the others through shared memory. */
static bool passes_on(const ptx_instr *in)
{
    if (in->kind == PTX_STORE)
        return !in->is.is_volatile && in->is.space != PTX_GLOBAL;
    return in->flow == PTX_BRANCH_INDEXED || in->flow == PTX_CALL;
}

static bool orders_variables(const ptx_instr *in)
{
    const ptx_operand *a = in->operand;
    while (in->is.compare && a->is_result)
        a++;
    return !(in->is.compare & PTX_LESS) != !(in->is.compare & PTX_GREATER) &&
           !(in->flags & PTX_TOUCHES_MEMORY) && in->operand->type == PTX_PRED &&
           a[0].bank == PTX_BANK_REGISTERS && a[1].bank == PTX_BANK_REGISTERS;
}

static void scan(slicing *s, const ptx_instr *in)
{
    mark(s, &in->guard);
    bool is_shared_store = in->kind == PTX_STORE && in->is.space == PTX_SHARED;
    if (passes_on(in) && !(s->as_flag && is_shared_store))
        mark_sources(s, in, UINT32_MAX);
    else if (in->flags & PTX_TOUCHES_MEMORY && !s->as_flag)
        mark_sources(s, in, 1); /* an address is the first source */
    for (uint32_t i = 0; i < in->operand_count; i++) {
        const ptx_operand *o = &in->operand[i];
        if (!o->is_result || o->bank != PTX_BANK_REGISTERS)
            continue;
        definition *made = t4_ptx_take(s->reader, s->reader->arena, sizeof *made);
        *made = (definition){in, s->definitions[o->at]};
        s->definitions[o->at] = made;
    }
}

static bool is_volatile_load(const ptx_instr *in)
{
    return in->is.is_volatile && in->kind != PTX_STORE;
}

/* Whether control can come to `goal` soon, past nothing but arithmetic and other polls. */
static bool comes_to(const ptx_program *program, uint32_t pc, uint32_t goal, int *steps)
{
    for (; pc < program->length && pc != goal && (*steps)-- > 0; pc++) {
        const ptx_instr *in = &program->code[pc];
        bool is_work = in->flags & PTX_TOUCHES_MEMORY && !in->is.order && !in->is.operation;
        if (is_work || in->kind == PTX_FENCE ||
            (in->flow > PTX_BRANCH && in->flow != PTX_YIELD &&
             !(in->flow == PTX_EXIT && in->guard.type)))
            return false;
        if (in->flow == PTX_BRANCH && comes_to(program, in->target, goal, steps))
            return true;
        if (in->flow == PTX_BRANCH && !in->guard.type)
            return false;
    }
    return pc == goal;
}

static bool counts(const ptx_instr *in)
{
    return in->flags & PTX_TOUCHES_MEMORY && in->is.operation >= PTX_ADD &&
           in->is.operation <= PTX_DEC && in->operand->is_result && !in->unread && !in->is.order;
}

static bool leads_to(const ptx_program *program, uint32_t pc, uint32_t goal)
{
    int steps = 3 * NEAR;
    return comes_to(program, pc + 1, goal, &steps);
}

/* A compiler may put the first try before the loop. */
bool t4_ptx_is_ticket(const ptx_program *program, uint32_t pc)
{
    const ptx_instr *in = &program->code[pc];
    for (uint32_t at = pc; counts(in) && at < program->length && at < pc + NEAR; at++) {
        const ptx_instr *again = &program->code[at];
        if (counts(again) && again->is.operation == in->is.operation && leads_to(program, at, at) &&
            leads_to(program, pc, at))
            return false;
    }
    return counts(in);
}

static bool spins(const ptx_instr *code, uint32_t pc)
{
    for (uint32_t at = pc + 1, exits = 0; code[at].kind != PTX_STORE && at < pc + NEAR; at++) {
        const ptx_instr *in = &code[at];
        if (in->flow == PTX_BRANCH && in->target <= pc)
            return !exits || !in->guard.type;
        if (in->flow && in->flow <= PTX_EXIT && (!in->guard.type || exits++))
            break;
    }
    return false;
}

static void follow_back(slicing *s, uint32_t from)
{
    for (uint32_t i = from; i < s->pending.count; i++)
        for (const definition *d = s->definitions[s->pending.items[i]]; d; d = d->next)
            if (!s->as_flag || !(orders_variables(d->in) || d->in->kind == PTX_LOAD))
                mark_sources(s, d->in, UINT32_MAX);
}

static bool load_steers(const bool *steers, const ptx_instr *load)
{
    bool any = false;
    for (uint32_t i = 0; i < load->is.vector; i++)
        any |= steers[load->operand[i].at];
    return any;
}

static const bool *find_steering(ptx_decoder *decoder, bool as_flag)
{
    const ptx_routine *routine = decoder->body.routine;
    const ptx_instr *first = decoder->code.items + routine->entry;
    const ptx_instr *end = decoder->code.items + decoder->code.count;
    size_t count = decoder->body.register_count;
    slicing s = {.reader = &decoder->reader, .as_flag = as_flag};
    s.definitions = t4_ptx_take(s.reader, s.reader->arena, count * sizeof(definition *));
    s.steers = t4_ptx_take(s.reader, s.reader->arena, count * sizeof *s.steers);
    for (uint32_t i = 0; i < routine->function->result_count; i++)
        if (routine->slots[i].operand)
            mark(&s, routine->slots[i].operand);
    for (const ptx_instr *in = first; in < end; in++)
        scan(&s, in);
    follow_back(&s, 0);

    bool shared_steers = false;
    uint32_t followed = s.pending.count;
    for (const ptx_instr *in = first; in < end; in++)
        shared_steers |= in->kind == PTX_LOAD && in->is.space <= PTX_SHARED &&
                         in->is.space != PTX_GLOBAL && load_steers(s.steers, in);
    for (const ptx_instr *in = first; in < end && shared_steers; in++)
        if (passes_on(in))
            mark_sources(&s, in, UINT32_MAX);
    follow_back(&s, followed);
    return s.steers;
}

void t4_ptx_find_polls(ptx_decoder *decoder)
{
    ptx_instr *code = decoder->code.items;
    uint32_t first = decoder->body.routine->entry;
    bool has_any = false, hands_over = !decoder->body.routine->function->is_kernel;
    for (uint32_t pc = first; pc < decoder->code.count; pc++) {
        has_any |= is_volatile_load(&code[pc]);
        hands_over = hands_over || code[pc].kind == PTX_FENCE ||
                     (is_volatile_load(&code[pc]) && spins(code, pc));
    }
    if (!has_any)
        return;
    const bool *steers = find_steering(decoder, false);
    const bool *is_flag = hands_over ? steers : find_steering(decoder, true);
    for (ptx_instr *load = code + first; load < code + decoder->code.count; load++) {
        if (!is_volatile_load(load))
            continue;
        if (load_steers(steers, load))
            load->peeks = !load_steers(is_flag, load);
        else
            load->is.order = PTX_WEAK;
    }
}
