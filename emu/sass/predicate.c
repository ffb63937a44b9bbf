/* Comparisons, and logic on predicates. */
#include <math.h>

#include "emu/ops/real.h"
#include "emu/sass/lower.h"

static const char *const combinations[] = {"and", "or", "xor"};

/* The words number their comparisons as sets of outcomes, just as the emulator does. */
ptx_instr t4_sass_comparison(sass_lowering *l, unsigned outcomes, const char *type)
{
    ptx_instr in = PTX("setp.eq%s.%s", l->is[SASS_FTZ] ? ".ftz" : "", type);
    in.is.compare = outcomes;
    return in;
}

ptx_operand t4_sass_compared(sass_lowering *l, unsigned outcomes, const char *type, ptx_operand a,
                             ptx_operand b)
{
    ptx_operand holds = t4_sass_temporary(l, PTX_PRED);
    EMIT(t4_sass_comparison(l, outcomes, type), 2, holds, sass_sink(), a, b);
    return holds;
}

void t4_sass_set_predicates(sass_lowering *l, ptx_operand first, ptx_operand second)
{
    ptx_instr combine = PTX("%s.pred", combinations[l->is[SASS_COMBINE]]);
    bool has_second = !sass_is_idle(l->o + 1);
    if (has_second)
        second = VALUE(PTX_PRED, combine, second, SOURCE(4));
    EMIT(combine, 1, RESULT(0), first, SOURCE(4));
    if (has_second)
        EMIT(PTX("mov.pred"), 1, RESULT(1), second);
}

static void compare(sass_lowering *l, const char *type, ptx_operand a, ptx_operand b)
{
    ptx_instr in = t4_sass_comparison(l, l->is[SASS_COMPARE], type);
    if (!l->is[SASS_COMBINE] && sass_is_true(l->o + 4)) {
        EMIT(in, 2, RESULT(0), RESULT(1), a, b);
        return;
    }
    ptx_operand first = t4_sass_temporary(l, PTX_PRED), second = t4_sass_temporary(l, PTX_PRED);
    EMIT(in, 2, first, second, a, b);
    t4_sass_set_predicates(l, first, second);
}

void t4_sass_compare_integers(sass_lowering *l)
{
    const char *type = l->is[SASS_SIGNED] ? "s32" : "u32";
    if (!l->is[SASS_EXTENDED]) {
        compare(l, type, SOURCE(2), SOURCE(3));
        return;
    }
    /* Where the upper words are equal, the outcome of the lower ones stands. */
    ptx_operand upper =
        t4_sass_compared(l, l->is[SASS_COMPARE] & ~PTX_EQUAL, type, SOURCE(2), SOURCE(3));
    ptx_operand tied = t4_sass_compared(l, PTX_EQUAL, type, SOURCE(2), SOURCE(3));
    ptx_operand lower = VALUE(PTX_PRED, PTX("and.pred"), tied, SOURCE(5));
    ptx_operand holds = VALUE(PTX_PRED, PTX("or.pred"), upper, lower);
    t4_sass_set_predicates(l, holds, sass_not(holds));
}

/* Whether a is the minimum or the maximum; then whether both are NaN. */
static uint64_t chooses_first(const ptx_modifiers *is, ptx_lane *x)
{
    double a = t4_f64_from_bits(x->a), b = t4_f64_from_bits(x->b);
    if (isnan(a) || isnan(b))
        return !isnan(a) ? 1 : isnan(b) ? 2 : 0;
    bool less = a < b || (a == b && signbit(a));
    return less == !is->compare;
}

void t4_sass_compare_reals(sass_lowering *l)
{
    static const ptx_form extreme = {.lane = chooses_first};
    sass_opcode opcode = l->word->in.opcode;
    ptx_type type = opcode == SASS_FSETP ? PTX_F32 : opcode == SASS_DSETP ? PTX_F64 : PTX_F16X2;
    ptx_operand a = t4_sass_real(l, l->o + 2, type), b = t4_sass_real(l, l->o + 3, type);
    unsigned outcomes = l->is[SASS_COMPARE];
    if (type == PTX_F64 && outcomes % 15 == 0) {
        ptx_instr in = t4_sass_own(&extreme);
        ptx_operand first = t4_sass_temporary(l, PTX_PRED), both = t4_sass_temporary(l, PTX_PRED);
        in.is.compare = outcomes;
        EMIT(in, 2, first, both, a, b);
        t4_sass_set_predicates(l, first, both);
    } else if (l->is[SASS_MODE]) {
        ptx_operand low = t4_sass_temporary(l, PTX_PRED), high = t4_sass_temporary(l, PTX_PRED);
        EMIT(t4_sass_comparison(l, outcomes, "f16x2"), 2, low, high, a, b);
        ptx_operand both = VALUE(PTX_PRED, PTX("and.pred"), low, high);
        t4_sass_set_predicates(l, both, sass_not(both));
    } else {
        compare(l, t4_ptx_type_name(type), a, b);
    }
}

void t4_sass_set(sass_lowering *l)
{
    ptx_type type = l->word->in.opcode == SASS_FSET ? PTX_F32 : PTX_F16X2;
    const char *name = t4_ptx_type_name(type);
    ptx_operand a = t4_sass_real(l, l->o + 1, type), b = t4_sass_real(l, l->o + 2, type);
    ptx_instr in =
        PTX("set.eq.%s%s.%s.%s", combinations[l->is[SASS_COMBINE]], l->is[SASS_FTZ] ? ".ftz" : "",
            type == PTX_F32 || l->is[SASS_MODE] ? name : "u32", name);
    in.is.compare = l->is[SASS_COMPARE];
    EMIT(in, 1, RESULT(0), a, b, SOURCE(3));
}

/* A truth table of `count` inputs, as ANDs and ORs: those know that a false or a true input makes
 * an undefined one harmless. `known` is 0 or 1 for an input that is constant, and else -1. */
static ptx_operand evaluate(sass_lowering *l, unsigned table, const ptx_operand *inputs,
                            const int *known, unsigned count)
{
    if (!count)
        return TRUTH(table & 1);
    unsigned half = 1u << (count - 1), all = (1u << half) - 1;
    unsigned parts[2] = {table & all, table >> half & all};
    if (*known >= 0 || parts[0] == parts[1])
        return evaluate(l, parts[*known > 0], inputs + 1, known + 1, count - 1);
    ptx_operand terms[2];
    for (int side = 0; side < 2; side++) {
        ptx_operand here = side ? *inputs : sass_not(*inputs);
        if (parts[side] == all && !parts[!side])
            return here;
        if (parts[side] == all || !parts[side]) {
            ptx_operand rest = evaluate(l, parts[!side], inputs + 1, known + 1, count - 1);
            return parts[side] ? VALUE(PTX_PRED, PTX("or.pred"), here, rest)
                               : VALUE(PTX_PRED, PTX("and.pred"), sass_not(here), rest);
        }
    }
    for (int side = 0; side < 2; side++) {
        ptx_operand rest = evaluate(l, parts[side], inputs + 1, known + 1, count - 1);
        terms[side] = VALUE(PTX_PRED, PTX("and.pred"), side ? *inputs : sass_not(*inputs), rest);
    }
    return VALUE(PTX_PRED, PTX("or.pred"), terms[0], terms[1]);
}

void t4_sass_predicate_logic(sass_lowering *l)
{
    ptx_operand inputs[3], second;
    int known[3];
    for (int i = 0; i < 3; i++) {
        const sass_operand *o = &l->o[2 + i];
        bool is_sign = o->kind != SASS_P && o->kind != SASS_UP;
        inputs[i] = is_sign ? t4_sass_compared(l, PTX_LESS, "s32", SOURCE(2 + i), NUMBER(0))
                            : SOURCE(2 + i);
        known[i] = !is_sign && sass_is_idle(o) ? !o->negated : -1;
    }
    bool has_second = !sass_is_idle(l->o + 1);
    if (has_second) {
        second = evaluate(l, l->o[6].value, inputs, known, 3);
        second = VALUE(PTX_PRED, PTX("mov.pred"), second);
    }
    ptx_operand first = evaluate(l, l->o[5].value, inputs, known, 3);
    EMIT(PTX("mov.pred"), 1, RESULT(0), first);
    if (has_second)
        EMIT(PTX("mov.pred"), 1, RESULT(1), second);
}

static ptx_operand predicate(const sass_lowering *l, unsigned number)
{
    return sass_row(l->program->first_row[l->word->in.uniform ? SASS_UP : SASS_P] + number,
                    PTX_PRED);
}

/* One byte of a takes the predicates that the mask names. */
void t4_sass_pack_predicates(sass_lowering *l)
{
    uint32_t mask = l->o[2].value & 0xff, shift = 8 * l->is[SASS_MODE];
    ptx_operand packed = VALUE(PTX_B32, PTX("and.b32"), SOURCE(1), NUMBER(~(mask << shift)));
    EMU_EACH_LANE (p, mask & 0x7f) {
        ptx_operand bit =
            VALUE(PTX_B32, PTX("selp.b32"), NUMBER(1u << p << shift), NUMBER(0), predicate(l, p));
        EMIT(PTX("or.b32"), 1, packed, packed, bit);
    }
    EMIT(PTX("mov.b32"), 1, RESULT(0), packed);
}

void t4_sass_unpack_predicates(sass_lowering *l)
{
    t4_sass_nothing(l);
    EMU_EACH_LANE (p, l->o[1].value & 0x7f) {
        ptx_operand bit =
            VALUE(PTX_B32, PTX("and.b32"), SOURCE(0), NUMBER(1u << p << 8 * l->o->part));
        EMIT(PTX("setp.ne.u32"), 2, predicate(l, p), sass_sink(), bit, NUMBER(0));
    }
}
