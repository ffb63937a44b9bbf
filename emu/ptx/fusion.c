/* Fuses a mul and an add or sub that name no rounding, where ptxas 13.0 does.
 *
 * A product is fused only while all its uses are such sums, with its own .ftz, in its own basic
 * block; in any block, if a factor is a constant or a parameter. Moves, negations and factors of 1
 * and -1 do not hide it. Sums choose in their order, first among the products with one use. Of two
 * they take the one with fewer uses, or else the first, and the other stays rounded from then on.
 *
 * The mul still runs, for the counters, after hidden instructions that keep its factors. */
#include <stdio.h>
#include <string.h>

#include "emu/ops/approximate.h"
#include "emu/ops/real.h"
#include "emu/ptx/liveness.h"

typedef struct product {
    uint32_t at, block, uses;
    bool roams;                   /* may be fused in other blocks */
    bool is_rounded;              /* has a use that needs it so */
    ptx_operand first[2], second; /* the kept factors; first[1] is negated */
} product;

/* What a register holds. */
typedef struct value {
    product *product;
    bool negated;
    enum {
        VARYING,
        PARAMETER,
        CONSTANT
    } origin;
    uint64_t bits;  /* of a constant, unless only `origin` can be told */
    uint32_t block; /* where it was set */
} value;

typedef struct reg {
    value holds;
    uint32_t home; /* the first block to set it */
    bool is_mixed; /* others set it too, or it is read before that */
} reg;

typedef struct step {
    product *made;
    value addends[2]; /* of a sum; only the fused one keeps its product */
} step;

typedef struct fusing {
    ptx_decoder *decoder;
    ptx_liveness live;
    reg *registers;
    step *steps;
    uint32_t block;
    PTX_LIST(const ptx_operand *) set_here;
} fusing;

static bool is_register(const ptx_operand *o)
{
    return o->type && o->bank == PTX_BANK_REGISTERS;
}

static bool is_sum(const ptx_instr *in)
{
    return (in->kind == PTX_FLOAT_SUM || in->kind == PTX_FLOAT_DIFFERENCE) && !in->is.round;
}

static bool is_product(const ptx_instr *in)
{
    bool multiplies = in->kind == PTX_FLOAT_PRODUCT ||
                      (in->kind == PTX_FLOAT_QUOTIENT && (in->operand_count == 3 || !in->is.ftz));
    return multiplies && !in->is.round && !in->is.sat && !in->guard.type;
}

static bool is_named(const ptx_instr *in, const char *name)
{
    return in->form && in->form->spelling && strncmp(in->form->spelling, name, strlen(name)) == 0;
}

/* ptxas makes branches or calls of some instructions, and does not of barriers and shuffles. */
static bool ends_block(const ptx_instr *in)
{
    if (in->flow && in->flow <= PTX_EXIT)
        return true;
    if (in->kind == PTX_FENCE || (in->guard.type && (in->flow || in->flags & PTX_TOUCHES_MEMORY)))
        return true;
    bool divides = is_named(in, "div ") || is_named(in, "rem ") || is_named(in, "rcp ") ||
                   is_named(in, "sqrt ");
    return is_named(in, "call") ||
           (divides &&
            (ptx_is_float(in->is.type[0]) ? in->is.round : ptx_bits(in->is.type[0]) == 64));
}

static ptx_instr spelled(fusing *f, const char *name, const ptx_modifiers *is)
{
    char text[40];
    int length = snprintf(text, sizeof text, "%s%s%s.%s", name, is->ftz ? ".ftz" : "",
                          is->sat ? ".sat" : "", t4_ptx_type_name(is->type[0]));
    return *t4_ptx_find_spelled(f->decoder, (ptx_token){.text = text, .length = length});
}

/* It keeps its place and its text. */
static void turn_into(ptx_instr *in, ptx_instr other)
{
    in->run = other.run;
    in->form = other.form;
    in->is = other.is;
    in->taint = other.taint;
}

static value value_of(const fusing *f, const ptx_operand *o)
{
    if (o->type && o->bank == PTX_BANK_CONSTANTS)
        return (value){.origin = CONSTANT, .bits = f->decoder->constants.items[o->at]};
    const reg *r = is_register(o) ? &f->registers[o->at] : NULL;
    return r && (!r->is_mixed || r->holds.block == f->block) ? r->holds : (value){0};
}

static uint64_t sign_of(ptx_type type)
{
    return type == PTX_F16X2 ? 0x80008000 : UINT64_C(1) << (ptx_bits(type) - 1);
}

static bool is_unit(value v, ptx_type type)
{
    uint64_t one = type == PTX_F16X2 ? 0x3c003c00 : t4_real_bits(1, ptx_nearest(type));
    return v.origin == CONSTANT &&
           (ptx_extend(v.bits, type) | sign_of(type)) == (one | sign_of(type));
}

/* The source whose value, or its negative, is the result; else 0. */
static int passed_on(const fusing *f, const ptx_instr *in, bool *negates)
{
    *negates = in->kind == PTX_FLOAT_NEGATION;
    if (in->guard.type)
        return 0;
    if (*negates || (in->kind == PTX_MOVE && in->operand_count == 2))
        return 1;
    for (int i = 1; i <= 2 && in->kind == PTX_FLOAT_PRODUCT && is_product(in); i++) {
        value factor = value_of(f, &in->operand[i]);
        *negates = factor.bits & sign_of(in->is.type[0]);
        if (is_unit(factor, in->is.type[0]))
            return 3 - i;
    }
    return 0;
}

static value folded(const fusing *f, const ptx_instr *in)
{
    if (in->kind == PTX_LOAD && (in->is.space == PTX_PARAM || in->is.space == PTX_CONST))
        return (value){.origin = in->operand[in->is.vector].bank == PTX_BANK_CONSTANTS ? PARAMETER
                                                                                       : VARYING};
    bool is_real = ptx_is_float(in->is.type[0]) && in->form->lane && in->taint != PTX_TAINT_SELECT;
    if (!(is_real || in->kind == PTX_MOVE) || in->operand[1].is_result)
        return (value){0};
    uint64_t sources[PTX_MAX_OPERANDS] = {0}, joined = 0;
    for (uint32_t i = in->operand_count; --i;) {
        value source = value_of(f, &in->operand[i]);
        if (source.origin != CONSTANT)
            return (value){0};
        sources[i - 1] = ptx_extend(source.bits, in->operand[i].type);
        joined = joined << ptx_bits(in->operand[i].type) % 64 | sources[i - 1];
    }
    ptx_lane x = {sources[0], sources[1], sources[2], sources[3], false};
    return (value){.origin = CONSTANT,
                   .bits = in->form->lane ? in->form->lane(&in->is, &x) : joined};
}

/* ptxas divides by a constant as it multiplies by the reciprocal. */
static void fold_divisor(fusing *f, ptx_instr *in)
{
    value divisor = value_of(f, &in->operand[2]);
    double magnitude = t4_real_value(divisor.bits & ~sign_of(PTX_F32), PTX_F32);
    if (divisor.origin != CONSTANT || !(magnitude >= 0x1p-126 && magnitude <= 0x1p126))
        return;
    uint64_t reciprocal =
        t4_real_bits(1 / t4_real_value(divisor.bits, PTX_F32), ptx_nearest(PTX_F32));
    turn_into(in, spelled(f, "mul", &in->is));
    in->kind = PTX_FLOAT_PRODUCT;
    in->operand[2] = t4_ptx_immediate(f->decoder, reciprocal, PTX_F32);
}

static void use(fusing *f, const ptx_instr *in, value v, bool can_fuse)
{
    if (!v.product)
        return;
    ptx_instr *mul = &f->live.code[v.product->at];
    can_fuse &= mul->is.type[0] == in->is.type[0] && mul->is.ftz == in->is.ftz;
    bool is_near = v.product->block == f->block ||
                   (v.product->roams && (v.block == f->block || v.block == v.product->block));
    if (can_fuse && !is_near && !f->decoder->module->forbids_fusion)
        mul->flags |= PTX_MAY_BE_FUSED;
    v.product->uses++;
    v.product->is_rounded |= !can_fuse || !is_near;
}

/* A copy that is made in another block may be of an earlier turn of a loop. */
static value copied(fusing *f, const ptx_instr *in, int index, bool negates)
{
    value v = value_of(f, &in->operand[index]);
    const ptx_instr *mul = v.product ? &f->live.code[v.product->at] : NULL;
    if (mul && ((in->is.ftz && !mul->is.ftz) ||
                (in->kind != PTX_MOVE && in->is.type[0] != mul->is.type[0]) ||
                (v.block != f->block && v.block != v.product->block)))
        v.product->is_rounded = true;
    v.negated ^= negates;
    v.bits ^= negates ? sign_of(in->is.type[0]) : 0;
    return v;
}

static value result_of(fusing *f, uint32_t index)
{
    ptx_instr *in = &f->live.code[index];
    step *s = &f->steps[index];
    if (in->kind == PTX_FLOAT_QUOTIENT && in->operand_count == 3)
        fold_divisor(f, in);
    bool negates;
    int passed = passed_on(f, in, &negates);
    if (passed)
        return copied(f, in, passed, negates);
    for (int i = 0; i < 2 && is_sum(in); i++)
        s->addends[i] = value_of(f, &in->operand[1 + i]);
    bool can_fuse = is_sum(in) && s->addends[0].product != s->addends[1].product, roams = false;
    for (uint32_t i = 0; i < in->operand_count; i++) {
        value v = value_of(f, &in->operand[i]);
        if (!in->operand[i].is_result || (in->guard.type && v.block == f->block))
            use(f, in, v, can_fuse && !in->operand[i].is_result);
        roams |= !in->operand[i].is_result && v.origin && in->kind == PTX_FLOAT_PRODUCT;
    }
    value result = in->guard.type ? (value){0} : folded(f, in);
    if (in->is.approx &&
        (result.origin || value_of(f, &in->operand[in->operand_count - 1]).origin == CONSTANT))
        in->flags |= PTX_MAY_BE_FOLDED;
    if (result.origin || !is_product(in))
        return result;
    s->made = t4_ptx_take(&f->decoder->reader, f->decoder->reader.arena, sizeof *s->made);
    *s->made = (product){.at = index, .block = f->block, .roams = roams};
    return (value){.product = s->made};
}

/* A product that leaves its block in a register that others set too is lost from sight. */
static void end_block(fusing *f, const uint64_t *live_after)
{
    for (uint32_t i = 0; i < f->set_here.count; i++) {
        const ptx_operand *o = f->set_here.items[i];
        const reg *r = &f->registers[o->at];
        if (r->holds.product && r->is_mixed && t4_ptx_set_has(&f->live, live_after, o))
            r->holds.product->is_rounded = true;
    }
    f->set_here.count = 0;
    f->block++;
}

static bool is_last_of_block(const fusing *f, uint32_t index)
{
    return ends_block(&f->live.code[index]) || f->live.before[index + 1];
}

static void find_homes(fusing *f)
{
    for (uint32_t index = 0, block = 1; index < f->live.length;
         block += is_last_of_block(f, index++)) {
        const ptx_instr *in = &f->live.code[index];
        for (uint32_t i = in->operand_count; i--;) {
            const ptx_operand *o = &in->operand[i];
            reg *r = is_register(o) ? &f->registers[o->at] : &(reg){0};
            r->home = !r->home && o->is_result && !in->guard.type ? block : r->home;
            r->is_mixed |= o->is_result ? r->home != block : !r->home;
        }
    }
    const ptx_routine *routine = f->live.routine;
    for (uint32_t i = 0; i < routine->function->params.count; i++)
        if (routine->slots[i].operand)
            f->registers[routine->slots[i].operand->at].is_mixed = true;
}

static void find_products(fusing *f)
{
    for (uint32_t i = 0; i < f->live.length; i++) {
        const ptx_instr *in = &f->live.code[i];
        value result = f->live.is_dead[i] ? (value){0} : result_of(f, i);
        result.block = f->block;
        for (uint32_t n = 0; n < in->operand_count; n++) {
            if (in->operand[n].is_result && is_register(&in->operand[n])) {
                f->registers[in->operand[n].at].holds = result;
                *PTX_PUSH(&f->decoder->reader, f->set_here) = &in->operand[n];
            }
        }
        if (is_last_of_block(f, i))
            end_block(f, f->live.after[i]);
    }
}

static ptx_operand *first_factor(const ptx_instr *sum, const step *s, int side)
{
    bool subtracts = side && sum->kind == PTX_FLOAT_DIFFERENCE;
    return &s->addends[side].product->first[s->addends[side].negated != subtracts];
}

static void choose(value addends[2], uint32_t most_uses)
{
    for (int side = 0; side < 2; side++)
        if (addends[side].product && addends[side].product->is_rounded)
            addends[side].product = NULL;
    if (!addends[0].product || !addends[1].product)
        return;
    int side = addends[1].product->uses < addends[0].product->uses;
    if (addends[side].product->uses <= most_uses) {
        addends[!side].product->is_rounded = true;
        addends[!side].product = NULL;
    }
}

static bool choose_products(fusing *f)
{
    bool any = false;
    for (uint32_t i = 0; i < f->live.length; i++)
        choose(f->steps[i].addends, 1);
    for (uint32_t i = 0; i < f->live.length; i++) {
        value *addends = f->steps[i].addends;
        choose(addends, UINT32_MAX);
        int side = !addends[0].product;
        if (!addends[side].product)
            continue;
        ptx_type type = f->live.code[i].is.type[0];
        ptx_operand *wanted[] = {first_factor(&f->live.code[i], &f->steps[i], side),
                                 &addends[side].product->second};
        for (int n = 0; n < 2; n++)
            if (!wanted[n]->type)
                *wanted[n] = t4_ptx_temporary(f->decoder, type);
        any = true;
    }
    return any;
}

static void emit(fusing *f, ptx_instr in, const ptx_instr *beside, int results, int count,
                 ptx_operand *operands)
{
    for (int i = 0; i < count; i++)
        operands[i].is_result = i < results;
    in.operand_count = count;
    in.hidden = true;
    in.line = beside->line;
    t4_ptx_emit(f->decoder, in, operands)->location = beside->location;
}

static void emit_copy(fusing *f, const ptx_instr *beside, ptx_operand to, ptx_operand from,
                      bool negated)
{
    unsigned bits = ptx_bits(to.type);
    ptx_modifiers is = {.type = {bits == 64 ? PTX_B64 : bits == 32 ? PTX_B32 : PTX_B16}};
    if (to.type)
        emit(f, spelled(f, negated ? "xor" : "mov", &is), beside, 1, 2 + negated,
             (ptx_operand[]){to, from,
                             t4_ptx_immediate(f->decoder, sign_of(from.type), is.type[0])});
}

static void keep_factors(fusing *f, const ptx_instr *mul, const product *p)
{
    static const ptx_form factoring[] = {{.lane = t4_reciprocal_factors},
                                         {.lane = t4_quotient_factors}};
    ptx_operand a = mul->operand[1], b = mul->operand[mul->operand_count - 1];
    if (mul->kind == PTX_FLOAT_QUOTIENT) {
        ptx_operand both = t4_ptx_temporary(f->decoder, PTX_B64);
        ptx_instr in = {t4_run_lanes, .form = &factoring[mul->operand_count - 2], .is = mul->is,
                        .spelling = mul->spelling};
        emit(f, in, mul, 1, 3, (ptx_operand[]){both, a, b});
        a = t4_ptx_temporary(f->decoder, PTX_F32);
        b = t4_ptx_temporary(f->decoder, PTX_F32);
        emit(f, spelled(f, "mov", &(ptx_modifiers){.type = {PTX_B64}}), mul, 2, 3,
             (ptx_operand[]){a, b, both});
    }
    emit_copy(f, mul, p->first[0], a, false);
    emit_copy(f, mul, p->first[1], a, true);
    emit_copy(f, mul, p->second, b, false);
}

static void fuse(fusing *f, ptx_instr *sum, const step *s)
{
    int side = !s->addends[0].product;
    ptx_operand addend = sum->operand[2 - side];
    if (!side && sum->kind == PTX_FLOAT_DIFFERENCE) {
        addend = t4_ptx_temporary(f->decoder, addend.type);
        emit_copy(f, sum, addend, sum->operand[2], true);
    }
    ptx_operand operands[] = {sum->operand[0], *first_factor(sum, s, side),
                              s->addends[side].product->second, addend};
    turn_into(sum, spelled(f, "fma.rn", &sum->is));
    sum->operand = memcpy(t4_ptx_take(&f->decoder->reader, f->decoder->kept, sizeof operands),
                          operands, sizeof operands);
    sum->operand_count = 4;
}

static void rewrite(fusing *f)
{
    ptx_decoder *decoder = f->decoder;
    ptx_reader *reader = &decoder->reader;
    uint32_t first = f->live.first, length = f->live.length, count;
    ptx_instr *old = t4_ptx_take(reader, reader->arena, length * sizeof *old);
    uint32_t *moved = t4_ptx_take(reader, reader->arena, length * sizeof *moved);
    memcpy(old, f->live.code, length * sizeof *old);
    decoder->code.count = first;
    for (uint32_t i = 0; i < length; i++) {
        const step *s = &f->steps[i];
        moved[i] = decoder->code.count;
        if (s->made && s->made->second.type)
            keep_factors(f, &old[i], s->made);
        if (s->addends[0].product || s->addends[1].product)
            fuse(f, &old[i], s);
        *PTX_PUSH(reader, decoder->code) = old[i];
    }
    for (uint32_t pc = first; pc < decoder->code.count; pc++)
        for (uint32_t *to = ptx_targets(&decoder->code.items[pc], &count); count--;)
            to[count] = moved[to[count] - first];
}

void t4_ptx_fuse(ptx_decoder *decoder)
{
    const ptx_routine *routine = decoder->body.routine;
    fusing f = {decoder, {routine, routine->entry, .ends_block = ends_block}, .block = 1};
    ptx_instr *sum = NULL;
    bool multiplies = false, approximates = false;
    for (uint32_t pc = routine->entry; pc < decoder->code.count; pc++) {
        ptx_instr *in = &decoder->code.items[pc];
        sum = !sum && is_sum(in) ? in : sum;
        multiplies |= is_product(in);
        approximates |= in->is.approx;
    }
    if (decoder->module->is_debug || !(approximates || (sum && multiplies)))
        return;
    if (!t4_ptx_find_live(decoder, &f.live)) {
        if (sum && multiplies)
            sum->flags |= PTX_MAY_BE_FUSED;
        return;
    }
    ptx_reader *reader = &decoder->reader;
    f.registers = t4_ptx_take(reader, reader->arena, decoder->body.register_count * sizeof(reg));
    f.steps = t4_ptx_take(reader, reader->arena, f.live.length * sizeof(step));
    find_homes(&f);
    find_products(&f);
    if (!decoder->module->forbids_fusion && choose_products(&f))
        rewrite(&f);
}
