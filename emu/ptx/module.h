/* A loaded PTX file: its variables, and its functions with their bodies still unread. */
#ifndef T4_EMU_PTX_MODULE_H
#define T4_EMU_PTX_MODULE_H

#include "emu/core/memory.h"
#include "emu/ptx/reader.h"
#include "t4twin/emu.h"

typedef enum ptx_symbol_kind {
    PTX_VARIABLE,
    PTX_FUNCTION,
    PTX_LABEL,
    PTX_LABEL_LIST, /* .branchtargets */
    PTX_SIGNATURE,  /* .callprototype and .calltargets */
    PTX_TEXTURE,    /* also samplers and surfaces */
} ptx_symbol_kind;

typedef struct ptx_symbol {
    ptx_symbol_kind kind;
    ptx_token name;
    ptx_space space;
    ptx_type type;
    uint32_t vector, align;
    uint32_t range; /* the 8 of %r<8> */
    uint64_t size;
    uint64_t extents[8]; /* of an array; the first is 0 if it was left open */
    uint32_t dimensions;
    bool external, managed;
    bool in_frame;
    uint64_t address; /* in its space or frame; a register's number; a label's instruction */
    emu_allocation *allocation;
    uint64_t within; /* its offset there; a cubin's constants share one */
    struct ptx_function *function;
} ptx_symbol;

typedef struct ptx_function {
    const char *name;
    uint32_t number;
    bool is_kernel, has_body;
    ptx_token body;
    const struct sass_symbol *machine; /* in a cubin, in place of the body */
    PTX_LIST(ptx_symbol) params;       /* results first */
    uint32_t result_count, param_bytes;
    t4_emu_kernel description; /* complete once it has a program */
    ptx_program *program;
    bool noticed;
} ptx_function;

struct t4_emu_module {
    struct t4_emu_module *next;
    t4_emu *owner;
    emu_memory *memory;
    emu_arena arena;
    const char *name, *text;
    struct sass_cubin *cubin; /* in place of the text */
    uint32_t version, target, constant_bytes;
    bool portable;
    bool is_debug, forbids_fusion; /* how ptxas would be run: with -g; with --fmad=false */
    bool exacting;                 /* see t4_emu_make_exacting */
    ptx_map symbols;
    ptx_map files;   /* number to name */
    ptx_map statics; /* variables declared in a body, by their place in the text */
    PTX_LIST(ptx_function *) functions;
    PTX_LIST(ptx_function *) kernels;
    PTX_LIST(emu_allocation *) allocations;
};

/* Fills in a module that has only its owner, memory and `portable`. Release it even on failure. */
t4_status t4_ptx_read_module(t4_emu_module *module, const char *name, const char *text, size_t size,
                             t4_error *error);
void t4_ptx_release_module(t4_emu_module *module);

/* Gives a kernel its program, unless it has one. */
t4_status t4_ptx_decode(t4_emu_module *module, ptx_function *kernel, t4_error *error);
t4_status t4_ptx_validate(t4_emu_module *module, t4_error *error);

/* Whether the next token names a state space, and which. */
bool t4_ptx_sees_space(const ptx_reader *reader, ptx_space *space);

/* A declaration up to its first name, then one name with its extents. */
ptx_symbol t4_ptx_declaration(ptx_reader *reader);
void t4_ptx_declarator(ptx_reader *reader, ptx_symbol *symbol);

/* Allocates a .global or .const variable and reads its initialiser, if one follows. */
void t4_ptx_define(ptx_reader *reader, t4_emu_module *module, ptx_symbol *symbol);

bool t4_ptx_call_fits(const ptx_call *call, const ptx_function *function);

/* As t4_find_builtin, and notes in the program what the function needs. */
ptx_handler *t4_ptx_link_builtin(ptx_program *program, const char *name, const ptx_call *call);

ptx_type t4_ptx_type_named(const char *text, size_t length);
const char *t4_ptx_type_name(ptx_type type);
const char *t4_ptx_space_name(ptx_space space);

static inline uint64_t ptx_function_address(const ptx_function *function)
{
    return (uint64_t)EMU_WINDOW_CODE << 32 | (uint64_t)function->number << 4;
}

#endif
