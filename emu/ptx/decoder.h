/* The state of turning a kernel's text into its program. */
#ifndef T4_EMU_PTX_DECODER_H
#define T4_EMU_PTX_DECODER_H

#include "emu/ops/form.h"
#include "emu/ptx/module.h"

/* A use of a label, settled when the body ends. */
typedef struct ptx_jump {
    ptx_token label;
    uint32_t scope, instr;
    uint32_t *listed; /* where the target goes, for an indexed branch */
} ptx_jump;

typedef struct ptx_body {
    ptx_routine *routine;
    ptx_map symbols; /* by scope and name */
    ptx_map ranges;  /* %r<8>, by scope and prefix */
    PTX_LIST(uint32_t) outer_scopes;
    PTX_LIST(ptx_jump) jumps;
    uint32_t scope, register_count, frame_top;
    uint16_t unused_bytes; /* of the next load */
    ptx_map locations;     /* the latest with each file, line and column */
    const ptx_location *location;
} ptx_body;

typedef struct ptx_decoder {
    ptx_reader reader; /* its arena is `scratch` */
    emu_arena scratch;
    emu_arena *kept; /* for the program */
    t4_emu_module *module;
    ptx_program *program;
    bool validating; /* only the text matters, not whether it could run */
    PTX_LIST(ptx_instr) code;
    PTX_LIST(uint64_t) constants; /* each becomes two rows */
    PTX_LIST(ptx_shared) shared;
    PTX_LIST(ptx_routine *) queue;
    ptx_map constant_numbers, shared_addresses, spellings;
    uint32_t dynamic_align;
    ptx_body body;
} ptx_decoder;

enum {
    PTX_FRAME_REGISTER = 0,
    PTX_DYNAMIC_SHARED_CONSTANT = 0, /* known only when every static variable has its place */
    PTX_SHARED_GAP = 1024
};

/* decode.c */
ptx_operand t4_ptx_immediate(ptx_decoder *decoder, uint64_t bits, ptx_type type);
uint32_t t4_ptx_place_shared(ptx_decoder *decoder, const ptx_symbol *symbol);
void t4_ptx_require(ptx_decoder *decoder, const ptx_function *function);

/* Moves the code, constants and shared variables into the program, and gives it to the kernel. */
void t4_ptx_finish(ptx_decoder *decoder, ptx_function *kernel);

/* body.c */
void t4_ptx_read_body(ptx_decoder *decoder, ptx_routine *routine);
const ptx_symbol *t4_ptx_lookup(const ptx_decoder *decoder, ptx_token name, uint32_t *index);
ptx_operand t4_ptx_temporary(ptx_decoder *decoder, ptx_type type);
ptx_instr *t4_ptx_emit(ptx_decoder *decoder, ptx_instr in, const ptx_operand *operands);

/* spelling.c: an instruction with only what its name and modifiers say. */
ptx_instr t4_ptx_spelled(ptx_decoder *decoder, ptx_token spelling);
const ptx_instr *t4_ptx_find_spelled(ptx_decoder *decoder, ptx_token spelling); /* or NULL */

/* value.c: single operands. */
ptx_operand t4_ptx_register(ptx_decoder *decoder, ptx_type type, bool may_be_wider);
ptx_operand t4_ptx_source(ptx_decoder *decoder, ptx_type type, bool may_be_wider, ptx_space *space);
ptx_operand t4_ptx_special(ptx_decoder *decoder, ptx_token name, ptx_token axis, ptx_type type);
ptx_operand t4_ptx_address(ptx_decoder *decoder, ptx_instr *in);

/* operands.c and call.c: read them and emit the instruction. */
void t4_ptx_read_operands(ptx_decoder *decoder, ptx_instr in);
void t4_ptx_read_call(ptx_decoder *decoder, ptx_instr in);

#define PTX_ODD_VIDEO "ptxas departs from the ISA in this video instruction; use --on sass"

/* Passes over the routine just read, which is the end of the code. */
void t4_ptx_fuse(ptx_decoder *decoder);
void t4_ptx_rank(ptx_decoder *decoder);
void t4_ptx_find_polls(ptx_decoder *decoder);
void t4_ptx_place_registers(ptx_decoder *decoder);
void t4_ptx_find_uses(ptx_decoder *decoder, const ptx_routine *routine, uint32_t first);

/* polls.c */
bool t4_ptx_is_ticket(const ptx_program *program, uint32_t pc);

/* Where a branch may go. Machine code's indexed ones, which may go anywhere, give none. */
static inline uint32_t *ptx_targets(ptx_instr *in, uint32_t *count)
{
    bool listed = in->flow == PTX_BRANCH_INDEXED && !in->machine;
    *count = listed ? in->target : in->flow == PTX_BRANCH;
    return listed ? in->targets : &in->target;
}

static inline uint8_t ptx_rows(ptx_type type)
{
    return (ptx_bits(type) + 31) / 32;
}

#endif
