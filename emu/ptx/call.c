/* The operands of a call. */
#include "base/demangle.h"
#include "emu/ptx/decoder.h"

enum {
    MAX_SLOTS = 4096
};

typedef struct calling {
    ptx_decoder *decoder;
    PTX_LIST(ptx_slot) slots;
    PTX_LIST(ptx_operand) operands; /* the target, then one for each slot */
} calling;

static void components(calling *c, bool are_results, const ptx_symbol *vector, uint32_t index)
{
    ptx_reader *reader = &c->decoder->reader;
    for (uint32_t i = 0; i < vector->vector; i++) {
        *PTX_PUSH(reader, c->slots) = (ptx_slot){.size = ptx_bits(vector->type) / 8};
        *PTX_PUSH(reader, c->operands) =
            (ptx_operand){.at = vector->address + index * vector->vector + i,
                          .type = vector->type,
                          .rows = ptx_rows(vector->type),
                          .is_result = are_results};
    }
}

/* slot = param-variable | vector-register | register | constant. `formal` gives an immediate its
 * type. */
static void slot(calling *c, bool is_result, const ptx_symbol *formal)
{
    ptx_reader *reader = &c->decoder->reader;
    uint32_t index;
    const ptx_symbol *symbol =
        reader->token.kind == PTX_NAME ? t4_ptx_lookup(c->decoder, reader->token, &index) : NULL;
    if (c->slots.count >= MAX_SLOTS)
        t4_ptx_fail(reader, reader->token, "a call can have at most %d arguments", MAX_SLOTS);
    if (symbol && symbol->space == PTX_REG && symbol->vector > 1 &&
        reader->token.text[reader->token.length] != '.') {
        t4_ptx_advance(reader);
        components(c, is_result, symbol, index);
        return;
    }
    ptx_operand operand;
    ptx_slot read = {0};
    if (symbol && symbol->in_frame && symbol->space == PTX_PARAM) {
        t4_ptx_advance(reader);
        read = (ptx_slot){.offset = symbol->address, .size = symbol->size};
        operand = t4_ptx_immediate(c->decoder, 0, PTX_B32);
        operand.type = PTX_NO_TYPE;
    } else {
        ptx_type type = formal && !symbol ? formal->type : PTX_NO_TYPE;
        operand = is_result ? t4_ptx_register(c->decoder, PTX_NO_TYPE, false)
                            : t4_ptx_source(c->decoder, type, false, NULL);
        operand.is_result = is_result;
        read.size = (ptx_bits(operand.type) + 7) / 8;
    }
    *PTX_PUSH(reader, c->slots) = read;
    *PTX_PUSH(reader, c->operands) = operand;
}

/* slots = "(" [slot {"," slot}] ")" */
static void slots(calling *c, bool are_results, const ptx_function *callee)
{
    ptx_reader *reader = &c->decoder->reader;
    t4_ptx_expect(reader, "(");
    if (ptx_accept(reader, ")"))
        return;
    do {
        bool known = callee && c->slots.count < callee->params.count;
        slot(c, are_results, known ? &callee->params.items[c->slots.count] : NULL);
    } while (ptx_accept(reader, ","));
    t4_ptx_expect(reader, ")");
}

bool t4_ptx_call_fits(const ptx_call *call, const ptx_function *function)
{
    if (function->is_kernel || function->result_count != call->result_count ||
        function->params.count != call->slot_count)
        return false;
    for (uint32_t i = 0; i < call->slot_count; i++)
        if (function->params.items[i].size != call->slots[i].size)
            return false;
    return true;
}

ptx_handler *t4_ptx_link_builtin(ptx_program *program, const char *name, const ptx_call *call)
{
    program->uses_heap |= !strcmp(name, "malloc") || !strcmp(name, "free");
    program->prints |= !strcmp(name, "vprintf");
    return t4_find_builtin(name, call);
}

static void link_builtin(ptx_decoder *decoder, ptx_instr *in, ptx_token at)
{
    const char *name = in->call->callee->name;
    in->flow = PTX_STRAIGHT;
    in->run = t4_ptx_link_builtin(decoder->program, name, in->call);
    if (in->run)
        return;
    if (strncmp(name, "cuda", 4) == 0 || strncmp(name, "__cudaCDP", 9) == 0)
        PTX_REFUSE(&decoder->reader, at,
                   "cannot call '%s': device-side launch and its runtime are not emulated", name);
    PTX_REFUSE(&decoder->reader, at, "'%s' has no body in this file; %s", T4_SHOWN(name),
               strncmp(name, "__nv_", 5) ? "compile without -rdc" : "link libdevice into the PTX");
}

static void link_call(ptx_decoder *decoder, ptx_instr *in, ptx_token at)
{
    const ptx_function *callee = in->call->callee;
    if (callee && !t4_ptx_call_fits(in->call, callee))
        t4_ptx_fail(&decoder->reader, at, "this call does not match the declaration of '%s'",
                    T4_SHOWN(callee->name));
    if (callee && callee->has_body) {
        t4_ptx_require(decoder, callee);
    } else if (callee) {
        link_builtin(decoder, in, at);
    } else {
        /* The address may come from any kernel, so every function that fits is a candidate. */
        for (uint32_t i = 0; i < decoder->module->functions.count; i++) {
            const ptx_function *function = decoder->module->functions.items[i];
            if (function->has_body && t4_ptx_call_fits(in->call, function))
                t4_ptx_require(decoder, function);
        }
    }
}

/* call = [slots ","] (function | register) ["," slots] ["," prototype] */
void t4_ptx_read_call(ptx_decoder *decoder, ptx_instr in)
{
    ptx_reader *reader = &decoder->reader;
    calling c = {.decoder = decoder};
    ptx_call *call = t4_ptx_take(reader, decoder->kept, sizeof *call);
    *PTX_PUSH(reader, c.operands) = t4_ptx_immediate(decoder, 0, PTX_U64);
    if (ptx_sees(reader, "(")) {
        slots(&c, true, NULL);
        t4_ptx_expect(reader, ",");
    }
    call->result_count = c.slots.count;

    ptx_token name = reader->token;
    uint32_t index;
    const ptx_symbol *symbol = name.kind == PTX_NAME ? t4_ptx_lookup(decoder, name, &index) : NULL;
    call->callee = symbol ? symbol->function : NULL;
    if (call->callee)
        t4_ptx_advance(reader);
    else
        c.operands.items[0] = t4_ptx_register(decoder, PTX_U64, false);
    bool more = ptx_accept(reader, ",");
    if (more && ptx_sees(reader, "(")) {
        slots(&c, false, call->callee);
        more = ptx_accept(reader, ",");
    }
    if (more)
        t4_ptx_expect_name(reader, "a prototype or a list of targets");

    in.call = call;
    in.operand_count = c.operands.count;
    ptx_instr *emitted = t4_ptx_emit(decoder, in, c.operands.items);
    call->slot_count = c.slots.count;
    call->slots = t4_ptx_take(reader, decoder->kept, c.slots.count * sizeof *call->slots);
    for (uint32_t i = 0; i < c.slots.count; i++) {
        call->slots[i] = c.slots.items[i];
        if (emitted->operand[i + 1].type)
            call->slots[i].operand = &emitted->operand[i + 1];
    }
    link_call(decoder, emitted, name);
}
