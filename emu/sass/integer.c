/* Moves, integer arithmetic and bit operations. */
#include "emu/sass/lower.h"

static const char *integer_type(const sass_lowering *l)
{
    return l->is[SASS_SIGNED] ? "s32" : "u32";
}

void t4_sass_move(sass_lowering *l)
{
    EMIT(PTX("mov.b32"), 1, RESULT(0), SOURCE(1));
    if (l->word->in.opcode == SASS_BMOV_OUT && l->is[SASS_MODE])
        EMIT(PTX("mov.b32"), 1, RESULT(1), NUMBER(0));
}

static inline uint32_t bit_of(uint32_t bits, int lane)
{
    return (bits & t4_lane_bits[lane]) != 0;
}

/* d, two carries out; a, b, c, two carries in. A negated source is inverted, and the instruction's
 * offset has the ones that make that a negation. */
static EMU_VECTORISED void add_three(emu_warp *warp, const ptx_instr *in, uint32_t lanes)
{
    const ptx_operand *o = in->operand;
    const uint32_t *a = emu_row(warp, o + 3), *b = emu_row(warp, o + 4), *c = emu_row(warp, o + 5);
    uint32_t not_a = -o[3].negated, not_b = -o[4].negated, not_c = -o[5].negated;
    uint32_t first = emu_predicate(warp, o + 6), second = emu_predicate(warp, o + 7);
    uint32_t ones = in->offset, sums[EMU_LANES], once = 0, twice = 0;
    for (int lane = 0; lane < EMU_LANES; lane++) {
        uint32_t x = a[lane] ^ not_a, z = c[lane] ^ not_c;
        uint32_t carried = ones + bit_of(first, lane) + bit_of(second, lane);
        uint32_t two = x + (b[lane] ^ not_b), three = two + z;
        sums[lane] = three + carried;
        uint32_t carries = (two < x) + (three < z) + (sums[lane] < carried);
        once |= t4_lane_bits[lane] & -(uint32_t)(carries > 0);
        twice |= t4_lane_bits[lane] & -(uint32_t)(carries > 1);
    }
    emu_set_row(emu_row(warp, o), sums, lanes);
    emu_set_predicate(warp, o + 1, once, lanes);
    emu_set_predicate(warp, o + 2, twice, lanes);
}

static ptx_operand carry_in(sass_lowering *l, const sass_operand *o)
{
    return o->kind ? t4_sass_source(l, o) : TRUTH(false);
}

static ptx_operand carry_out(const sass_lowering *l, const sass_operand *o)
{
    return sass_is_idle(o) ? sass_sink() : t4_sass_result(l, o);
}

/* `carries` are the word's two operands for carries out, then its two for carries in. */
static void sum(sass_lowering *l, const ptx_operand terms[3], bool has_third,
                const sass_operand *const carries[4])
{
    static const ptx_form form = {.run = add_three, .kind = PTX_COMPUTATION};
    bool plain = !l->is[SASS_EXTENDED] && sass_is_idle(carries[0]) && sass_is_idle(carries[1]);
    if (plain && !has_third && !terms[0].negated) {
        EMIT(PTX(terms[1].negated ? "sub.u32" : "add.u32"), 1, RESULT(0), terms[0], terms[1]);
        return;
    }
    ptx_instr in = t4_sass_own(&form);
    in.offset = l->is[SASS_EXTENDED] ? 0 : terms[0].negated + terms[1].negated + terms[2].negated;
    EMIT(in, 3, RESULT(0), carry_out(l, carries[0]), carry_out(l, carries[1]), terms[0], terms[1],
         terms[2], carry_in(l, carries[2]), carry_in(l, carries[3]));
}

void t4_sass_add(sass_lowering *l)
{
    const sass_operand *o = l->o;
    sum(l, (ptx_operand[]){SOURCE(3), SOURCE(4), SOURCE(5)}, !sass_is_idle(o + 5),
        (const sass_operand *[]){o + 1, o + 2, o + 6, o + 7});
}

void t4_sass_add_pairs(sass_lowering *l)
{
    ptx_operand total = t4_sass_constant(l, 0, PTX_B64);
    for (int i = 3; i < 6; i++)
        total = VALUE(PTX_B64, PTX(l->o[i].negated ? "sub.u64" : "add.u64"), total, SOURCE(i));
    EMIT(PTX("mov.b64"), 1, RESULT(0), total);
}

/* b, plus the lower or upper word of c:a shifted left. */
void t4_sass_shift_add(sass_lowering *l)
{
    static const sass_operand none;
    ptx_operand a = SOURCE(2), count = SOURCE(5), shifted;
    uint32_t bits = l->o[5].value;
    if (!l->is[SASS_HIGH])
        shifted = VALUE(PTX_B32, PTX("shl.b32"), a, count);
    else if (l->is[SASS_SIGNED])
        shifted = VALUE(PTX_B32, PTX("shr.s32"), a, NUMBER(32 - bits));
    else
        shifted = VALUE(PTX_B32, PTX("shf.l.wrap.b32"), a, SOURCE(4), count);
    shifted.negated = a.negated;
    sum(l, (ptx_operand[]){SOURCE(3), shifted, NUMBER(0)}, false,
        (const sass_operand *[]){l->o + 1, &none, l->o + 6, &none});
}

/* d, a carry out; a, b, c, a carry in. The sum has 64 bits, of which d takes some or all. */
static EMU_VECTORISED void multiply_add(emu_warp *warp, const ptx_instr *in, uint32_t lanes)
{
    const ptx_operand *o = in->operand;
    const uint32_t *a = emu_row(warp, o + 2), *b = emu_row(warp, o + 3), *c = emu_row(warp, o + 4);
    const uint32_t *c_high = c + (o[4].rows - 1) * EMU_LANES;
    uint32_t not_c = -o[4].negated, is_signed = -(uint32_t)ptx_is_signed(in->is.type[0]);
    uint32_t carry = emu_predicate(warp, o + 5), ones = in->offset;
    uint32_t words[2][EMU_LANES], carries = 0;
    for (int lane = 0; lane < EMU_LANES; lane++) {
        uint32_t x = a[lane], y = b[lane], low = x * y, high = (uint64_t)x * y >> 32;
        high -= is_signed & ((-(x >> 31) & y) + (-(y >> 31) & x));
        uint32_t carried = ones + bit_of(carry, lane), partial = low + (c[lane] ^ not_c);
        words[0][lane] = partial + carried;
        uint32_t middle = (partial < low) + (words[0][lane] < carried);
        uint32_t upper = high + (c_high[lane] ^ not_c);
        words[1][lane] = upper + middle;
        carries |= t4_lane_bits[lane] & -(uint32_t)((upper < high) | (words[1][lane] < middle));
    }
    for (int row = 0; row < o->rows; row++)
        emu_set_row(emu_row(warp, o) + row * EMU_LANES, words[row + (in->is.mode == PTX_HI)],
                    lanes);
    emu_set_predicate(warp, o + 1, carries, lanes);
}

void t4_sass_multiply_add(sass_lowering *l)
{
    static const ptx_form form = {.run = multiply_add, .kind = PTX_COMPUTATION};
    const sass_operand *o = l->o;
    sass_opcode opcode = l->word->in.opcode;
    bool plain = !l->is[SASS_EXTENDED] && sass_is_idle(o + 1) && !o[4].negated;
    uint32_t factor = o[3].kind == SASS_IMMEDIATE ? o[3].value : 0;
    if (plain && opcode == SASS_IMAD && (sass_is_idle(o + 2) || sass_is_idle(o + 3))) {
        EMIT(PTX("mov.b32"), 1, RESULT(0), SOURCE(4));
    } else if (plain && opcode == SASS_IMAD && sass_is_idle(o + 4) &&
               __builtin_popcount(factor) == 1) {
        /* As a shift, it keeps undefined bytes apart from the others. */
        EMIT(PTX("shl.b32"), 1, RESULT(0), SOURCE(2), NUMBER(__builtin_ctz(factor)));
    } else if (plain && opcode != SASS_IMAD_HI) {
        EMIT(PTX("mad.%s.%s", opcode == SASS_IMAD ? "lo" : "wide", integer_type(l)), 1, RESULT(0),
             SOURCE(2), SOURCE(3), SOURCE(4));
    } else {
        ptx_instr in = t4_sass_own(&form);
        in.is.type[0] = l->is[SASS_SIGNED] ? PTX_S32 : PTX_U32;
        in.is.mode = opcode == SASS_IMAD_HI ? PTX_HI : PTX_LO;
        in.offset = o[4].negated && !l->is[SASS_EXTENDED];
        EMIT(in, 2, RESULT(0), carry_out(l, o + 1), SOURCE(2), SOURCE(3), SOURCE(4),
             carry_in(l, o + 5));
    }
}

void t4_sass_dot(sass_lowering *l)
{
    const char *name = l->word->in.opcode == SASS_IDP4 ? "dp4a"
                       : l->is[SASS_HIGH]              ? "dp2a.hi"
                                                       : "dp2a.lo";
    EMIT(PTX("%s.%s.%s", name, integer_type(l), l->is[SASS_SIGNED_B] ? "s32" : "u32"), 1, RESULT(0),
         SOURCE(1), SOURCE(2), SOURCE(3));
}

/* A true predicate asks for the minimum. */
void t4_sass_extreme(sass_lowering *l)
{
    bool real = l->word->in.opcode == SASS_FMNMX;
    const char *type = !real ? integer_type(l) : l->is[SASS_FTZ] ? "ftz.f32" : "f32";
    ptx_operand a = t4_sass_real(l, l->o + 1, PTX_F32), b = t4_sass_real(l, l->o + 2, PTX_F32);
    if (sass_is_idle(l->o + 3)) {
        EMIT(PTX("%s.%s", l->o[3].negated ? "max" : "min", type), 1, RESULT(0), a, b);
        return;
    }
    ptx_operand least = VALUE(PTX_B32, PTX("min.%s", type), a, b);
    ptx_operand most = VALUE(PTX_B32, PTX("max.%s", type), a, b);
    EMIT(PTX("selp.b32"), 1, RESULT(0), least, most, SOURCE(3));
}

void t4_sass_select(sass_lowering *l)
{
    ptx_operand a = t4_sass_real(l, l->o + 1, PTX_F32), b = t4_sass_real(l, l->o + 2, PTX_F32);
    EMIT(PTX("selp.b32"), 1, RESULT(0), a, b, SOURCE(3));
}

static ptx_operand inverted(sass_lowering *l, int index)
{
    return l->o[index].negated ? VALUE(PTX_B32, PTX("not.b32"), SOURCE(index)) : SOURCE(index);
}

void t4_sass_bits(sass_lowering *l)
{
    const char *type = integer_type(l), *limit = l->is[SASS_WRAP] ? "wrap" : "clamp";
    switch (l->word->in.opcode) {
    case SASS_IABS:
        EMIT(PTX("abs.s32"), 1, RESULT(0), SOURCE(1));
        break;
    case SASS_VABSDIFF:
        EMIT(PTX("sad.%s", type), 1, RESULT(0), SOURCE(2), SOURCE(3), SOURCE(4));
        break;
    case SASS_VABSDIFF4:
        EMIT(PTX("vabsdiff4.u32.%s.%s%s", type, type, l->is[SASS_MODE] ? ".add" : ""), 1, RESULT(0),
             SOURCE(2), SOURCE(3), SOURCE(4));
        break;
    case SASS_SGXT:
        EMIT(PTX("szext.%s.%s", limit, type), 1, RESULT(0), SOURCE(1), SOURCE(2));
        break;
    case SASS_BMSK:
        EMIT(PTX("bmsk.%s.b32", limit), 1, RESULT(0), SOURCE(1), SOURCE(2));
        break;
    case SASS_FLO:
        EMIT(PTX("bfind%s.%s", l->is[SASS_MODE] ? ".shiftamt" : "", type), 1, RESULT(0),
             inverted(l, 2));
        break;
    default:
        EMIT(PTX(l->word->in.opcode == SASS_POPC ? "popc.b32" : "brev.b32"), 1, RESULT(0),
             inverted(l, 1));
    }
}

/* The predicate is whether the result is not zero, combined with another. */
void t4_sass_logic(sass_lowering *l)
{
    enum {
        A = 0xf0,
        B = 0xcc
    };
    int64_t table = l->o[5].value;
    const char *plain = table == (A & B)   ? "and.b32"
                        : table == (A | B) ? "or.b32"
                        : table == (A ^ B) ? "xor.b32"
                                           : NULL;
    if (plain)
        EMIT(PTX("%s", plain), 1, RESULT(1), SOURCE(2), SOURCE(3));
    else
        EMIT(PTX("lop3.b32"), 1, RESULT(1), SOURCE(2), SOURCE(3), SOURCE(4), SOURCE(5));
    if (sass_is_idle(l->o))
        return;
    ptx_operand any = t4_sass_compared(l, PTX_LESS | PTX_GREATER, "u32", RESULT(1), NUMBER(0));
    EMIT(PTX(l->is[SASS_MODE] ? "and.pred" : "or.pred"), 1, RESULT(0), any, SOURCE(6));
}

/* Shifts c:a by b, which stops at or wraps round the type's width, and takes one word. */
void t4_sass_shift(sass_lowering *l)
{
    bool right = l->is[SASS_MODE], high = l->is[SASS_HIGH], is_signed = !(l->is[SASS_SIZE] & 1);
    unsigned width = l->is[SASS_SIZE] < 2 ? 64 : 32;
    ptx_operand a = SOURCE(1), count = SOURCE(2), c = SOURCE(3);
    bool is_short = width == 32 || (l->o[2].kind == SASS_IMMEDIATE && l->o[2].value < 32);
    if (l->is[SASS_WRAP])
        count = VALUE(PTX_B32, PTX("and.b32"), count, NUMBER(width - 1));
    if (!is_short) {
        ptx_operand pair = VALUE(PTX_B64, PTX("mov.b64"), a, c);
        pair = VALUE(PTX_B64,
                     PTX(!right      ? "shl.b64"
                         : is_signed ? "shr.s64"
                                     : "shr.u64"),
                     pair, count);
        EMIT(PTX("mov.b32"), 1, RESULT(0), sass_word_of(pair, high));
    } else if (right == high) {
        EMIT(PTX(!right      ? "shl.b32"
                 : is_signed ? "shr.s32"
                             : "shr.u32"),
             1, RESULT(0), high ? c : a, count);
    } else {
        bool wraps = l->is[SASS_WRAP] || (l->o[2].kind == SASS_IMMEDIATE && l->o[2].value < 32);
        EMIT(PTX("shf.%c.%s.b32", right ? 'r' : 'l', wraps ? "wrap" : "clamp"), 1, RESULT(0), a, c,
             count);
    }
}

void t4_sass_permute(sass_lowering *l)
{
    static const char *const modes[] = {"", ".f4e", ".b4e", ".rc8", ".ecl", ".ecr", ".rc16"};
    EMIT(PTX("prmt%s.b32", modes[l->is[SASS_MODE]]), 1, RESULT(0), SOURCE(1), SOURCE(3), SOURCE(2));
}

void t4_sass_narrow(sass_lowering *l)
{
    static const char *const types[] = {"u8", "s8", "u16", "s16", "u2", "s2", "u4", "s4"};
    unsigned size = l->is[SASS_SIZE];
    if (l->word->in.opcode == SASS_I2I)
        EMIT(PTX("cvt.sat.%s.s32", types[size]), 1, RESULT(0), SOURCE(1));
    else if (size == 2 || size == 3)
        EMIT(PTX("cvt.pack.sat.%s.s32", types[size]), 1, RESULT(0), SOURCE(1), SOURCE(2));
    else
        EMIT(PTX("cvt.pack.sat.%s.s32.b32", types[size]), 1, RESULT(0), SOURCE(1), SOURCE(2),
             SOURCE(3));
}
