/* A kernel and the functions it can call, decoded once and ready to run.
 *
 * A register is a row: one 32-bit word for each lane. A 64-bit register is two rows, low words
 * first. Bits above a narrower register's width mean nothing. A predicate is the first word of a
 * row, with a bit for each lane. Immediates are rows too, in a bank of their own. */
#ifndef T4_EMU_CORE_PROGRAM_H
#define T4_EMU_CORE_PROGRAM_H

#include <stdbool.h>
#include <stdint.h>

#include "emu/core/limits.h"

/*    name   spelling  bits */
#define PTX_TYPES(X)                                                                               \
    X(PRED, "pred", 1)                                                                             \
    X(B1, "b1", 1)                                                                                 \
    X(B8, "b8", 8)                                                                                 \
    X(B16, "b16", 16)                                                                              \
    X(B32, "b32", 32)                                                                              \
    X(B64, "b64", 64)                                                                              \
    X(B128, "b128", 128)                                                                           \
    X(U2, "u2", 2)                                                                                 \
    X(U4, "u4", 4)                                                                                 \
    X(U8, "u8", 8)                                                                                 \
    X(U16, "u16", 16)                                                                              \
    X(U32, "u32", 32)                                                                              \
    X(U64, "u64", 64)                                                                              \
    X(S2, "s2", 2)                                                                                 \
    X(S4, "s4", 4)                                                                                 \
    X(S8, "s8", 8)                                                                                 \
    X(S16, "s16", 16)                                                                              \
    X(S32, "s32", 32)                                                                              \
    X(S64, "s64", 64)                                                                              \
    X(F16, "f16", 16)                                                                              \
    X(F16X2, "f16x2", 32)                                                                          \
    X(F32, "f32", 32)                                                                              \
    X(F64, "f64", 64)

typedef enum ptx_type {
    PTX_NO_TYPE,
#define X(name, spelling, bits) PTX_##name,
    PTX_TYPES(X)
#undef X
} ptx_type;

extern const uint8_t t4_ptx_type_bits[];

static inline unsigned ptx_bits(ptx_type type)
{
    return t4_ptx_type_bits[type];
}

static inline bool ptx_is_signed(ptx_type type)
{
    return type >= PTX_S2 && type <= PTX_S64;
}

static inline bool ptx_is_float(ptx_type type)
{
    return type >= PTX_F16;
}

/* The value of a type's bits, extended to 64 by its sign or by zeros. */
static inline uint64_t ptx_extend(uint64_t value, ptx_type type)
{
    unsigned spare = (64 - ptx_bits(type)) & 63;
    return ptx_is_signed(type) ? (uint64_t)((int64_t)(value << spare) >> spare)
                               : value << spare >> spare;
}

typedef enum ptx_space {
    PTX_GENERIC,
    PTX_GLOBAL,
    PTX_SHARED,
    PTX_LOCAL,
    PTX_CONST,
    PTX_PARAM,
    PTX_REG,
} ptx_space;

/* clang-format off */
enum { PTX_UNROUNDED, PTX_RN, PTX_RZ, PTX_RM, PTX_RP, PTX_RNI, PTX_RZI, PTX_RMI, PTX_RPI };
enum { PTX_WEAK, PTX_RELAXED, PTX_ACQUIRE, PTX_RELEASE, PTX_ACQ_REL };
enum { PTX_NO_OPERATION, PTX_AND, PTX_OR, PTX_XOR, PTX_ADD, PTX_INC, PTX_DEC, PTX_MIN, PTX_MAX,
       PTX_EXCH, PTX_CAS };
enum { PTX_NO_MODE, PTX_LO, PTX_HI, PTX_WIDE, PTX_UP, PTX_DOWN, PTX_BFLY, PTX_IDX, PTX_ALL,
       PTX_ANY, PTX_UNI, PTX_BALLOT, PTX_LEFT, PTX_RIGHT, PTX_F4E, PTX_B4E, PTX_RC8, PTX_ECL,
       PTX_ECR, PTX_RC16, PTX_FINITE, PTX_INFINITE, PTX_NUMBER, PTX_NOT_A_NUMBER, PTX_NORMAL,
       PTX_SUBNORMAL, PTX_MATRIX_A, PTX_MATRIX_B, PTX_MATRIX_C };
enum { PTX_NO_SHAPE, PTX_M8N8K4, PTX_M16N8K8, PTX_M8N8K16, PTX_M8N8K32, PTX_M8N8K128,
       PTX_M16N16K16, PTX_M32N8K16, PTX_M8N32K16 };
/* A comparison is the set of outcomes that satisfy it. */
enum { PTX_LESS = 1, PTX_EQUAL = 2, PTX_GREATER = 4, PTX_UNORDERED = 8 };
/* clang-format on */

/* What the words after an instruction's name say. */
typedef struct ptx_modifiers {
    uint8_t type[4]; /* in the order written */
    uint8_t space, vector, round, order, compare, operation, mode, shape;
    uint8_t column_major[2];
    uint8_t block_scope, ftz, sat, approx, carry_out, clamp, shift_amount, transposed, arrive, to;
    uint8_t is_volatile, non_coherent, plus_one, full;
} ptx_modifiers;

enum {
    PTX_BANK_REGISTERS,
    PTX_BANK_CONSTANTS,
    PTX_ROW_BYTES = 4 * EMU_LANES,
    PTX_MAX_OPERANDS = 40
};

typedef struct ptx_operand {
    uint32_t at; /* bytes into its bank; a register's number until registers are placed */
    uint8_t bank;
    uint8_t type; /* as the instruction sees it; PTX_NO_TYPE if left out */
    uint8_t rows; /* of the register, which ld, st and cvt allow to be wider than the type */
    bool negated : 1;
    bool is_result : 1;
} ptx_operand;

/* Instructions other than PTX_STRAIGHT ones are run by the warp's scheduler. */
typedef enum ptx_flow {
    PTX_STRAIGHT,
    PTX_BRANCH,
    PTX_BRANCH_INDEXED,
    PTX_CALL,
    PTX_RETURN,
    PTX_EXIT,
    PTX_BARRIER,
    PTX_MASKED,  /* waits for the lanes that its last operand names */
    PTX_ALIGNED, /* waits for the whole warp */
    /* Only in machine code, whose lanes part and join where it says. */
    PTX_CONVERGE, /* joins the lanes that its operand names */
    PTX_YIELD,    /* lets the warp's other paths run */
} ptx_flow;

/* What an instruction is, where more than its handler needs to know. */
typedef enum ptx_kind {
    PTX_OTHER_KIND,
    PTX_MOVE,
    PTX_STORE,
    PTX_FENCE,
    PTX_SHUFFLE,
    PTX_LOAD,
    PTX_COMPUTATION, /* of each lane by itself, though it has no lane function */
    PTX_FAILURE,
    PTX_MEETING,        /* orders the lanes' accesses, though it has no flow */
    PTX_FLOAT_NEGATION, /* ptxas may fuse these five, unless they name a rounding */
    PTX_FLOAT_SUM,
    PTX_FLOAT_DIFFERENCE,
    PTX_FLOAT_PRODUCT,
    PTX_FLOAT_QUOTIENT, /* an approximate one, which ends in a product */
} ptx_kind;

/* An instruction's flags. The decoder sets all but the first two. */
enum {
    PTX_CONVERGED =
        1, /* a barrier that a warp's lanes must reach at one instruction, come what may */
    PTX_UNMASKED = 2, /* warp-wide with no mask, which PTX 6.4 took from sm_70 and later */
    PTX_TOUCHES_MEMORY = 4,
    PTX_PASSES_PARAM = 8,
    PTX_MAY_BE_FOLDED = 16, /* these two: by ptxas, with other bits than ours */
    PTX_MAY_BE_FUSED = 32,
    PTX_COMES_BACK = 64, /* a branch that is a call of machine code */
};

/* Which bytes of the result an undefined byte of a source reaches. */
typedef enum ptx_taint {
    PTX_TAINT_ALL,
    PTX_TAINT_END_TO_END, /* its own, with the sources laid end to end */
    PTX_TAINT_BYTEWISE,   /* its own */
    PTX_TAINT_SELECT,     /* its own, in the lanes that choose this source */
    PTX_TAINT_OR,         /* its own, unless the other source is a true predicate */
    PTX_TAINT_AND,        /* its own, unless a constant or a false predicate masks it */
    PTX_TAINT_TABLE,      /* its own, unless constants make lop3 ignore it */
    PTX_TAINT_EXTEND,     /* its own, and those that its sign fills */
    PTX_TAINT_LEFT,       /* these four: those that constant operands move it to */
    PTX_TAINT_RIGHT,
    PTX_TAINT_PERMUTE,
    PTX_TAINT_EXTRACT,
    PTX_TAINT_MATRIX, /* those that it reaches in any lane, when the instruction runs */
    PTX_TAINT_STORED, /* none: the handler follows a fragment to memory */
} ptx_taint;

/* What an instruction does with the value of a load that may be dropped. */
typedef enum ptx_use {
    PTX_USES,
    PTX_ACTS,     /* uses it, and shows outside the thread */
    PTX_HANDS_ON, /* only takes it to its results */
    PTX_STEERS,   /* lets it matter out of sight, but only if the thread goes on to act */
} ptx_use;

typedef struct emu_warp emu_warp;
typedef struct ptx_instr ptx_instr;
typedef void ptx_handler(emu_warp *warp, const ptx_instr *in, uint32_t lanes);

/* An argument or result of a call: in a register, or in the thread's stack frame. */
typedef struct ptx_slot {
    ptx_operand *operand; /* NULL if in the frame */
    uint32_t offset, size;
} ptx_slot;

typedef struct ptx_call {
    const struct ptx_function *callee; /* NULL: the first operand holds its address */
    ptx_slot *slots;                   /* results, then arguments */
    uint32_t result_count, slot_count;
} ptx_call;

struct ptx_instr {
    ptx_handler *run;
    ptx_operand *operand; /* results first; vectors are flattened */
    ptx_operand guard;
    uint8_t flow, kind, flags, taint, use;
    bool unread;    /* nothing reads any of its results */
    bool hidden;    /* the decoder's own, not in the text */
    bool droppable; /* a load whose value some lanes may never use; see emu/check/dropped.h */
    bool peeks;     /* a volatile load that steers, but is no poll of a flag */
    bool is_ticket; /* an atomic that counts, and is not tried again and again */
    uint16_t operand_count;
    uint16_t unused_bytes; /* of a load that is wider than its use: a bit for each */
    uint32_t target;       /* of a branch; the number of targets of an indexed one */
    uint64_t offset;       /* added to the address operand */
    ptx_modifiers is;
    uint32_t rank; /* among diverged lanes the lowest runs first, so that they meet again */
    uint32_t site; /* its number among the instructions that touch memory */
    uint32_t line; /* in machine code, its address */
    const struct sass_instr *machine; /* the word that it is part of; NULL in PTX */
    const struct ptx_location *location;
    const struct ptx_form *form;
    const char *spelling;
    const char *text;          /* where it starts in the PTX */
    const uint64_t *outliving; /* where waiting loads are sifted: a bit for each live row */
    union {
        const ptx_call *call;
        uint32_t *targets;
    };
};

/* A place in the source, from .loc. */
typedef struct ptx_location {
    uint32_t file, line, column;
    const char *file_name;
    const struct ptx_location *inlined_at;
} ptx_location;

/* The line of the user's own file: the innermost that is not in a header inlined there. */
const ptx_location *t4_ptx_own_location(const ptx_location *location);

typedef struct ptx_routine {
    const struct ptx_function *function;
    uint32_t entry;
    uint32_t rows; /* the first two hold the address of its stack frame */
    uint32_t frame_bytes, frame_align;
    ptx_slot *slots;          /* results, then parameters */
    const ptx_location *home; /* a place in its own source file; NULL without line info */
} ptx_routine;

/* Shared variables lie packed, as on a GPU, but their addresses have gaps that catch overruns. */
typedef struct ptx_shared {
    const char *name;
    uint32_t address, offset, size;
} ptx_shared;

typedef struct ptx_program {
    const char *name, *module_name;
    const ptx_routine *kernel;
    const struct sass_program *machine; /* NULL in PTX */
    uint32_t registers;                 /* a thread's; known only in machine code */
    ptx_routine **routines;             /* by function number; NULL where it cannot be called */
    uint32_t routine_count, param_bytes;
    ptx_instr *code;
    uint32_t length;
    uint32_t *constants;
    uint32_t *sites; /* the instruction of each site */
    uint32_t site_count;
    ptx_shared *shared; /* by address; the last is the dynamic part, with size 0 */
    uint32_t shared_count, static_shared_bytes;
    bool releases; /* has a fence or a releasing write */
    bool stores_volatile, draws_tickets;
    uint32_t most_rows;                     /* of any routine */
    bool uses_heap, prints;                 /* calls malloc or free; calls printf */
    const ptx_instr *approximate, *fusable; /* the first that may be folded, and fused */
} ptx_program;

#endif
