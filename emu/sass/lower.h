/* Lowering: each word becomes a few of the emulator's own instructions, mostly PTX's. So both
 * executors have the same arithmetic, memory, checks and counters.
 *
 * Every register is a row of the kernel's one frame. A uniform one has its value in all lanes. */
#ifndef T4_EMU_SASS_LOWER_H
#define T4_EMU_SASS_LOWER_H

#include "base/util.h"
#include "emu/core/machine.h"
#include "emu/ptx/decoder.h"
#include "emu/sass/cubin.h"
#include "emu/sass/instruction.h"

/* A constant operand, whose rows are filled at each launch. */
typedef struct sass_binding {
    uint32_t at, offset;
    uint8_t bank, type;
} sass_binding;

/* A function's words. All of a program's are numbered in one run. */
typedef struct sass_span {
    uint64_t address;
    uint32_t first, count;
    const sass_section *code; /* NULL if the driver supplies it */
    const char *name;
} sass_span;

typedef struct sass_program {
    struct {
        uint8_t *bytes;
        uint32_t size;
    } banks[SASS_BANKS];
    uint32_t param_start;
    const emu_allocation *user_bank;
    sass_binding *bindings;
    sass_span *spans; /* by address */
    uint32_t binding_count, span_count;
    uint32_t first_row[SASS_B + 1]; /* of each file of registers */
    bool has_shared_atomics;
} sass_program;

enum {
    SASS_SINK_ROW = 2,    /* and the next; they take results that nothing wants */
    SASS_BARRIER_ROW = 4, /* what BAR.RED leaves for B2R: a count, then a predicate */
    SASS_TEMPORARY_ROW = 6,
    SASS_REGISTER_ROW = 30
};

typedef struct sass_lowering {
    ptx_decoder decoder;
    sass_program *program;
    PTX_LIST(sass_binding) bindings;
    ptx_map bound, names;

    /* The word in hand. */
    const sass_word *word, *end; /* `end` is that of its function */
    const sass_operand *o;
    const uint8_t *is;
    const sass_span *span;
    ptx_operand guard;
    uint32_t next_temporary;
} sass_lowering;

#define OPCODE(id, name, opcode, uniform, forms, pipe, lowering, ...)                              \
    void t4_sass_##lowering(sass_lowering *l);
#include "emu/sass/opcodes.def"
#undef OPCODE

/* lower.c */
void t4_sass_lower(sass_lowering *l, const sass_word *word);
_Noreturn void t4_sass_refuse(sass_lowering *l, const char *why);

/* A source has its operand's negation, which only predicates and this folder's handlers heed. */
ptx_operand t4_sass_source(sass_lowering *l, const sass_operand *o);
ptx_operand t4_sass_result(const sass_lowering *l, const sass_operand *o);
ptx_operand t4_sass_constant(sass_lowering *l, uint64_t bits, ptx_type type);
ptx_operand t4_sass_banked(sass_lowering *l, const sass_operand *o, ptx_type type);
ptx_operand t4_sass_temporary(sass_lowering *l, ptx_type type);

/* An instruction with no operands yet: PTX's of this spelling, or one of this folder's. */
ptx_instr t4_sass_ptx(sass_lowering *l, const char *format, ...)
    __attribute__((format(printf, 2, 3)));
ptx_instr t4_sass_own(const ptx_form *form);

/* Appends it. Plain operands take the types that its spelling says. */
ptx_instr *t4_sass_emit(sass_lowering *l, ptx_instr in, unsigned results,
                        const ptx_operand *operands, unsigned count);

/* control.c: the number of the word at an address, or UINT32_MAX. */
uint32_t t4_sass_word_at(const sass_program *program, uint64_t address);
void t4_sass_lower_external(sass_lowering *l, const char *name);
void t4_sass_lower_end(sass_lowering *l);

/* These all speak of a lowering named `l`. */
#define PTX(...) t4_sass_ptx(l, __VA_ARGS__)
#define EMIT(in, results, ...)                                                                     \
    t4_sass_emit(l, in, results, (ptx_operand[]){__VA_ARGS__},                                     \
                 T4_COUNT(((ptx_operand[]){__VA_ARGS__})))
#define SOURCE(index) t4_sass_source(l, &l->o[index])
#define RESULT(index) t4_sass_result(l, &l->o[index])
#define NUMBER(value) t4_sass_constant(l, value, PTX_B32)
#define TRUTH(value) t4_sass_constant(l, value, PTX_PRED)

/* The result of an instruction, in a new temporary. */
#define VALUE(type, in, ...) (EMIT(in, 1, t4_sass_temporary(l, type), __VA_ARGS__)->operand[0])

static inline ptx_operand sass_row(uint32_t row, ptx_type type)
{
    return (ptx_operand){.at = row * PTX_ROW_BYTES, .type = type, .rows = ptx_rows(type)};
}

static inline ptx_operand sass_sink(void)
{
    return sass_row(SASS_SINK_ROW, PTX_NO_TYPE);
}

/* One word of several. */
static inline ptx_operand sass_word_of(ptx_operand whole, unsigned index)
{
    bool moves =
        whole.bank == PTX_BANK_CONSTANTS ? index < 2 : whole.at != SASS_SINK_ROW * PTX_ROW_BYTES;
    return (ptx_operand){whole.at + moves * index * PTX_ROW_BYTES, whole.bank, .type = PTX_B32,
                         .rows = 1};
}

static inline ptx_operand sass_not(ptx_operand predicate)
{
    predicate.negated ^= 1;
    return predicate;
}

/* RZ, PT and their like, whatever their sign; or an operand that is left out. */
static inline bool sass_is_idle(const sass_operand *o)
{
    return o->kind == SASS_ABSENT || (o->kind == SASS_R && o->number == SASS_RZ) ||
           (o->kind == SASS_UR && o->number == SASS_URZ) ||
           ((o->kind == SASS_P || o->kind == SASS_UP) && o->number == SASS_PT);
}

static inline bool sass_is_true(const sass_operand *o)
{
    return sass_is_idle(o) && !o->negated;
}

/* predicate.c */
ptx_instr t4_sass_comparison(sass_lowering *l, unsigned outcomes, const char *type);
ptx_operand t4_sass_compared(sass_lowering *l, unsigned outcomes, const char *type, ptx_operand a,
                             ptx_operand b);

/* Gives the word's two predicates these values, combined with its fifth operand. */
void t4_sass_set_predicates(sass_lowering *l, ptx_operand first, ptx_operand second);

/* real.c: a source with its sign, its absolute value and its choice of halves. */
ptx_operand t4_sass_real(sass_lowering *l, const sass_operand *o, ptx_type type);

#endif
