/* Floating point: arithmetic, conversions, special functions and the tensor cores. */
#include <math.h>

#include "emu/ops/real.h"
#include "emu/sass/lower.h"
#include "ref/isa/sfu.h"

static const char *const roundings[] = {".rn", ".rm", ".rp", ".rz"};

static const char *flushing(const sass_lowering *l)
{
    return l->is[SASS_FTZ] ? ".ftz" : "";
}

static const char *saturation(const sass_lowering *l)
{
    return l->is[SASS_SAT] ? ".sat" : "";
}

/* As two halves: an f32, or one of the halves twice. */
static ptx_operand choose_halves(sass_lowering *l, ptx_operand source, unsigned part)
{
    if (part == 1)
        source = VALUE(PTX_B32, PTX("cvt.rz.f16.f32"), source);
    return VALUE(PTX_B32, PTX("prmt.b32"), source, NUMBER(0), NUMBER(part == 3 ? 0x3232 : 0x1010));
}

/* An f64 NaN keeps its sign, as it does in PTX. */
static ptx_operand give_sign(sass_lowering *l, ptx_operand source, const sass_operand *o,
                             ptx_type type)
{
    uint32_t sign = type == PTX_F32 ? 0x80000000 : type == PTX_F16 ? 0x8000 : 0x80008000;
    if (sass_is_idle(o) && type != PTX_F64)
        return NUMBER(o->negated ? sign : 0);
    if (o->absolute)
        source = type == PTX_F64 ? VALUE(PTX_B64, PTX("abs.f64"), source)
                                 : VALUE(PTX_B32, PTX("and.b32"), source, NUMBER(~sign));
    if (o->negated)
        source = type == PTX_F64 ? VALUE(PTX_B64, PTX("neg.f64"), source)
                                 : VALUE(PTX_B32, PTX("xor.b32"), source, NUMBER(sign));
    return source;
}

ptx_operand t4_sass_real(sass_lowering *l, const sass_operand *o, ptx_type type)
{
    ptx_operand source = t4_sass_source(l, o);
    if (o->part && !sass_is_idle(o))
        source = type == PTX_F16X2
                     ? choose_halves(l, source, o->part)
                     : VALUE(PTX_B32, PTX("shr.u32"), source, NUMBER(ptx_bits(type) * o->part));
    return give_sign(l, source, o, type);
}

/* A double holds the product and its power of two exactly. */
static uint64_t scaled_product(const ptx_modifiers *is, ptx_lane *x)
{
    double a = t4_real_value(is->ftz ? t4_real_flush(x->a, PTX_F32) : x->a, PTX_F32);
    double b = t4_real_value(is->ftz ? t4_real_flush(x->b, PTX_F32) : x->b, PTX_F32);
    uint64_t bits =
        t4_real_bits(ldexp(a * b, (int32_t)x->c), ptx_rounding(PTX_F32, is->round, is->ftz));
    return is->sat ? t4_real_saturate(bits, PTX_F32) : bits;
}

void t4_sass_arithmetic(sass_lowering *l)
{
    enum {
        UNSCALED = 4
    };
    static const ptx_form scaled = {.lane = scaled_product};
    sass_opcode opcode = l->word->in.opcode;
    ptx_type type = l->word->in.pipe == SASS_PIPE_F64   ? PTX_F64
                    : l->word->in.pipe == SASS_PIPE_F16 ? PTX_F16X2
                                                        : PTX_F32;
    bool fused = l->o[3].kind,
         product = opcode == SASS_FMUL || opcode == SASS_DMUL || opcode == SASS_HMUL2;
    ptx_operand operands[4] = {RESULT(0)};
    for (int i = 1; i < 3 + fused; i++)
        operands[i] = t4_sass_real(l, l->o + i, type);
    ptx_instr in =
        PTX("%s%s%s%s.%s",
            fused     ? "fma"
            : product ? "mul"
                      : "add",
            roundings[l->is[SASS_ROUND]], flushing(l), saturation(l), t4_ptx_type_name(type));
    if (opcode == SASS_FMUL && l->is[SASS_MODE] != UNSCALED) {
        in.form = &scaled;
        in.run = t4_run_lanes;
        EMIT(in, 1, operands[0], operands[1], operands[2],
             NUMBER((uint32_t)(l->is[SASS_MODE] - UNSCALED)));
    } else {
        t4_sass_emit(l, in, 1, operands, 3 + fused);
    }
}

static ptx_operand half_of(sass_lowering *l, const sass_operand *o)
{
    if (o->part == 1)
        return t4_sass_real(l, o, PTX_F16X2);
    sass_operand half = *o;
    half.part = o->part == 3;
    return t4_sass_real(l, &half, PTX_F16);
}

/* Arithmetic on one half. It is rounded to f16 before it becomes an f32: ptxas reads such results
 * back as halves, by operands that truncate. A sum with -0 is only a conversion. */
void t4_sass_widen(sass_lowering *l)
{
    sass_opcode opcode = l->word->in.opcode;
    ptx_operand half = {0};
    for (int i = 1; i < 3 && opcode == SASS_HADD2_F32 && !l->is[SASS_FTZ] && !half.type; i++)
        if (sass_is_idle(l->o + i) && l->o[i].negated)
            half = half_of(l, l->o + 3 - i);
    if (!half.type) {
        ptx_operand operands[4] = {t4_sass_temporary(l, PTX_B32)};
        int count = opcode == SASS_HFMA2_F32 ? 4 : 3;
        for (int i = 1; i < count; i++)
            operands[i] = half_of(l, l->o + i);
        const char *name = count == 4 ? "fma" : opcode == SASS_HMUL2_F32 ? "mul" : "add";
        half =
            t4_sass_emit(l, PTX("%s.rn%s.f16", name, flushing(l)), 1, operands, count)->operand[0];
    }
    EMIT(PTX("cvt%s.f32.f16", saturation(l)), 1, RESULT(0), half);
}

void t4_sass_convert(sass_lowering *l)
{
    static const ptx_type reals[] = {PTX_NO_TYPE, PTX_F16, PTX_F32, PTX_F64};
    static const ptx_type integers[] = {PTX_U8,  PTX_S8,  PTX_U16, PTX_S16,
                                        PTX_U32, PTX_S32, PTX_U64, PTX_S64};
    ptx_type to = l->is[SASS_TO] ? reals[l->is[SASS_TO]] : integers[l->is[SASS_SIZE]];
    ptx_type from = l->is[SASS_FROM] ? reals[l->is[SASS_FROM]] : integers[l->is[SASS_SIZE]];
    bool widens = ptx_is_float(from) && to > from, to_whole = to == from || !ptx_is_float(to);
    ptx_operand source = t4_sass_real(l, l->o + 1, from);
    EMIT(PTX("cvt%s%s%s.%s.%s", widens ? "" : roundings[l->is[SASS_ROUND]], to_whole ? "i" : "",
             flushing(l), t4_ptx_type_name(to), t4_ptx_type_name(from)),
         1, RESULT(0), source);
}

void t4_sass_to_finite_half(sass_lowering *l)
{
    ptx_operand source = t4_sass_real(l, l->o + 2, PTX_F32);
    EMIT(PTX("cvt%s.satfinite.f16.f32", roundings[l->is[SASS_ROUND]]), 1, RESULT(0), source);
}

static void special_function(emu_warp *warp, const ptx_instr *in, uint32_t lanes)
{
    const uint32_t *source = emu_row(warp, in->operand + 1);
    uint32_t *result = emu_row(warp, in->operand);
    EMU_EACH_LANE (lane, lanes)
        result[lane] = t4_sfu(in->offset, source[lane]);
}

void t4_sass_special_function(sass_lowering *l)
{
    static const ptx_form form = {.run = special_function, .kind = PTX_COMPUTATION};
    static const t4_sfu_function functions[] = {
        T4_SFU_COS, T4_SFU_SIN,    T4_SFU_EX2,    T4_SFU_LG2,  T4_SFU_RCP,
        T4_SFU_RSQ, T4_SFU_RCP64H, T4_SFU_RSQ64H, T4_SFU_SQRT, T4_SFU_TANH};
    bool half = l->is[SASS_SIZE];
    ptx_operand source = t4_sass_real(l, l->o + 1, half ? PTX_F16 : PTX_F32);
    ptx_instr in = t4_sass_own(&form);
    in.offset = functions[l->is[SASS_MODE]];
    if (half)
        in.offset = in.offset == T4_SFU_EX2 ? T4_SFU_EX2_F16 : T4_SFU_TANH_F16;
    source.type = half ? PTX_B16 : PTX_B32;
    EMIT(in, 1, RESULT(0), source);
}

/* FCHK sends a division down its slow path, which is right for all operands. When a T4 does so is
 * not published. Here it is whenever a step of the quick path might leave the normal range, and
 * always in a shuffled schedule, so that tests take both ways. */
static void check_division(emu_warp *warp, const ptx_instr *in, uint32_t lanes)
{
    const uint32_t *a = emu_row(warp, in->operand + 1), *b = emu_row(warp, in->operand + 2);
    uint32_t slow = warp->launch->options->schedule_seed ? EMU_ALL_LANES : 0;
    for (int lane = 0; lane < EMU_LANES; lane++) {
        int x = (int)(a[lane] >> 23 & 0xff) - 127, y = (int)(b[lane] >> 23 & 0xff) - 127;
        bool safe = x >= -76 && x <= 125 && y >= -125 && y <= 125 && x - y >= -100 && x - y <= 125;
        slow |= (uint32_t)!safe << lane;
    }
    emu_set_predicate(warp, in->operand, slow, lanes);
}

void t4_sass_check_division(sass_lowering *l)
{
    static const ptx_form form = {.run = check_division, .kind = PTX_COMPUTATION};
    EMIT(t4_sass_own(&form), 1, RESULT(0), SOURCE(1), SOURCE(2));
}

static unsigned list_words(ptx_operand *list, unsigned count, ptx_operand whole, unsigned words)
{
    for (unsigned word = 0; word < words; word++)
        list[count++] = sass_word_of(whole, word);
    return count;
}

void t4_sass_mma(sass_lowering *l)
{
    ptx_operand operands[11];
    unsigned count = list_words(operands, 0, RESULT(0), l->o->words);
    for (int i = 1; i < 4; i++)
        count = list_words(operands, count, SOURCE(i), l->o[i].words);
    sass_opcode opcode = l->word->in.opcode;
    const char *sums = l->is[SASS_SIZE] ? "f32" : "f16";
    int bits = opcode == SASS_IMMA ? 8 : 4;
    ptx_instr in = opcode == SASS_HMMA
                       ? PTX("mma.sync.aligned.m16n8k8.row.col.%s.f16.f16.%s", sums, sums)
                   : opcode == SASS_BMMA
                       ? PTX("mma.sync.aligned.m8n8k128.row.col.s32.b1.b1.s32.xor.popc")
                       : PTX("mma.sync.aligned.m8n8k%d.row.col%s.s32.%c%d.%c%d.s32", 128 / bits,
                             l->is[SASS_SAT] ? ".satfinite" : "", "us"[l->is[SASS_SIGNED]], bits,
                             "us"[l->is[SASS_SIGNED_B]], bits);
    t4_sass_emit(l, in, l->o->words, operands, count);
}

/* Each step of m8n8k4 gives two registers of its result. */
void t4_sass_mma_step(sass_lowering *l)
{
    unsigned results = 4 << l->is[SASS_TO], addends = 4 << l->is[SASS_FROM];
    unsigned step = l->is[SASS_MODE];
    ptx_operand operands[20];
    for (unsigned i = 0; i < results; i++)
        operands[i] =
            i / 2 == step ? sass_word_of(RESULT(0), i % 2) : sass_row(SASS_SINK_ROW, PTX_B32);
    unsigned count =
        list_words(operands, list_words(operands, results, SOURCE(1), 2), SOURCE(2), 2);
    for (unsigned i = 0; i < addends; i++)
        operands[count++] = sass_word_of(SOURCE(3), i % 2);
    t4_sass_emit(l,
                 PTX("mma.sync.aligned.m8n8k4.%s.%s.f%d.f16.f16.f%d", l->o[1].part ? "col" : "row",
                     l->o[2].part ? "col" : "row", 4 * results, 4 * addends),
                 results, operands, count);
}

void t4_sass_transpose(sass_lowering *l)
{
    EMIT(PTX("movmatrix.sync.aligned.m8n8.trans.b16"), 1, RESULT(0), SOURCE(1));
}
