/* Builds a kernel's program: reads each function it can reach, then lays out what they share. */
#include "base/util.h"
#include "emu/ptx/decoder.h"

enum {
    MAX_CONSTANTS = 1 << 22
};

static void *number_as_value(ptx_reader *reader, uint32_t number)
{
    return memcpy(t4_ptx_take(reader, reader->arena, sizeof number), &number, sizeof number);
}

ptx_operand t4_ptx_immediate(ptx_decoder *decoder, uint64_t bits, ptx_type type)
{
    ptx_reader *reader = &decoder->reader;
    if (type == PTX_PRED)
        bits = bits ? UINT64_MAX : 0;
    uint32_t *number = t4_ptx_find(&decoder->constant_numbers, bits, "", 0);
    if (!number) {
        if (decoder->constants.count == MAX_CONSTANTS)
            t4_ptx_fail(reader, reader->token, "a kernel can have at most %d different constants",
                        MAX_CONSTANTS);
        number = number_as_value(reader, decoder->constants.count);
        *PTX_PUSH(reader, decoder->constants) = bits;
        t4_ptx_put(reader, &decoder->constant_numbers, bits, "", 0, number);
    }
    return (ptx_operand){
        .at = *number, .bank = PTX_BANK_CONSTANTS, .type = type, .rows = ptx_rows(type)};
}

static const ptx_shared *append_shared(ptx_decoder *decoder, const char *name, uint32_t size,
                                       uint32_t align)
{
    ptx_shared added = {.name = name, .size = size};
    if (decoder->module->exacting)
        added.address = t4_max(align, PTX_SHARED_GAP);
    if (decoder->shared.count) {
        const ptx_shared *last = &decoder->shared.items[decoder->shared.count - 1];
        added.offset = t4_round_up(last->offset + last->size, align);
        added.address = added.offset + t4_round_up(last->address - last->offset + PTX_SHARED_GAP,
                                                   t4_max(align, PTX_SHARED_GAP));
    }
    ptx_shared *kept = PTX_PUSH(&decoder->reader, decoder->shared);
    *kept = added;
    return kept;
}

uint32_t t4_ptx_place_shared(ptx_decoder *decoder, const ptx_symbol *symbol)
{
    ptx_reader *reader = &decoder->reader;
    uint64_t place = symbol->name.text - reader->text;
    const uint32_t *address = t4_ptx_find(&decoder->shared_addresses, place, "", 0);
    if (address || decoder->validating)
        return address ? *address : 0;
    const ptx_shared *shared =
        append_shared(decoder, t4_ptx_keep(reader, decoder->kept, symbol->name),
                      t4_min(symbol->size, INT32_MAX), symbol->align);
    if (shared->offset + shared->size > T4_BLOCK_STATIC_SHARED_BYTES ||
        decoder->shared.count > T4_BLOCK_STATIC_SHARED_BYTES)
        t4_ptx_fail(reader, symbol->name,
                    "with '%.*s' the kernel has %u bytes of static shared memory, and a T4 allows "
                    "%d; dynamic shared memory can take a block to %d",
                    PTX_SHOW(symbol->name), shared->offset + shared->size,
                    T4_BLOCK_STATIC_SHARED_BYTES, T4_SM_SHARED_BYTES);
    decoder->program->static_shared_bytes = shared->offset + shared->size;
    t4_ptx_put(reader, &decoder->shared_addresses, place, "", 0,
               number_as_value(reader, shared->address));
    return shared->address;
}

static void enqueue(ptx_decoder *decoder, const ptx_function *function)
{
    ptx_routine *routine = t4_ptx_take(&decoder->reader, decoder->kept, sizeof *routine);
    routine->function = function;
    *PTX_PUSH(&decoder->reader, decoder->queue) = routine;
}

void t4_ptx_require(ptx_decoder *decoder, const ptx_function *function)
{
    if (decoder->validating || decoder->program->routines[function->number])
        return;
    enqueue(decoder, function);
    decoder->program->routines[function->number] = decoder->queue.items[decoder->queue.count - 1];
}

static void *keep_copy(ptx_decoder *decoder, const void *items, size_t size)
{
    return memcpy(t4_ptx_take(&decoder->reader, decoder->kept, size), items, size);
}

static void spread_constants(ptx_decoder *decoder)
{
    size_t size = (size_t)decoder->constants.count * 2 * PTX_ROW_BYTES;
    char *bytes = t4_ptx_take(&decoder->reader, decoder->kept, size + 64);
    uint32_t *rows = decoder->program->constants = (uint32_t *)(bytes + -(uintptr_t)bytes % 64);
    for (uint32_t i = 0; i < decoder->constants.count; i++)
        for (int word = 0; word < 2 * EMU_LANES; word++)
            *rows++ = (uint32_t)(decoder->constants.items[i] >> (word / EMU_LANES * 32));
}

static void survey(ptx_decoder *decoder)
{
    ptx_program *program = decoder->program;
    program->sites =
        t4_ptx_take(&decoder->reader, decoder->kept, program->length * sizeof(uint32_t));
    for (uint32_t i = 0; i < program->length; i++) {
        ptx_instr *in = &program->code[i];
        if (in->flags & PTX_TOUCHES_MEMORY) {
            in->site = program->site_count;
            program->sites[program->site_count++] = i;
        }
        program->releases |= in->is.order >= PTX_RELEASE || in->kind == PTX_FENCE;
        program->stores_volatile |= in->is.is_volatile && in->kind == PTX_STORE && !in->machine;
        in->is_ticket = t4_ptx_is_ticket(program, i);
        program->draws_tickets |= in->is_ticket;
        in->droppable &= !program->uses_heap; /* what it read may be freed while its check waits */
        if (in->flags & PTX_MAY_BE_FOLDED && !program->approximate)
            program->approximate = in;
        if (in->flags & PTX_MAY_BE_FUSED && !program->fusable)
            program->fusable = in;
    }
    program->draws_tickets &= program->releases;
}

static void describe(ptx_decoder *decoder, ptx_function *kernel)
{
    ptx_reader *reader = &decoder->reader;
    t4_emu_param *params =
        t4_ptx_take(reader, decoder->kept, kernel->params.count * sizeof *params);
    for (uint32_t i = 0; i < kernel->params.count; i++) {
        const ptx_symbol *param = &kernel->params.items[i];
        params[i] = (t4_emu_param){t4_ptx_keep(reader, decoder->kept, param->name), param->address,
                                   param->size};
    }
    t4_emu_kernel *description = &kernel->description;
    description->name = kernel->name;
    description->params = params;
    description->param_count = kernel->params.count;
    description->shared_bytes = decoder->program->static_shared_bytes;
    description->local_bytes = decoder->program->kernel->frame_bytes;
    description->constant_bytes = decoder->module->constant_bytes;
    description->ptx_version = decoder->module->version;
    description->target = decoder->module->target;
}

void t4_ptx_finish(ptx_decoder *decoder, ptx_function *kernel)
{
    ptx_program *program = decoder->program;
    program->name = kernel->name;
    program->module_name = decoder->module->name;
    program->param_bytes = kernel->param_bytes;
    program->shared_count = decoder->shared.count;
    program->shared =
        keep_copy(decoder, decoder->shared.items, program->shared_count * sizeof(ptx_shared));
    program->length = decoder->code.count;
    program->code = keep_copy(decoder, decoder->code.items, program->length * sizeof(ptx_instr));
    spread_constants(decoder);
    survey(decoder);
    kernel->program = program;
}

static void build_program(ptx_decoder *decoder, ptx_function *function)
{
    ptx_reader *reader = &decoder->reader;
    ptx_program *program = decoder->program = t4_ptx_take(reader, decoder->kept, sizeof *program);
    (void)PTX_PUSH(reader, decoder->constants); /* PTX_DYNAMIC_SHARED_CONSTANT */
    enqueue(decoder, function);
    if (decoder->validating) {
        t4_ptx_read_body(decoder, decoder->queue.items[0]);
        return;
    }
    program->routine_count = decoder->module->functions.count;
    program->kernel = decoder->queue.items[0];
    program->routines =
        t4_ptx_take(reader, decoder->kept, program->routine_count * sizeof(ptx_routine *));
    for (uint32_t i = 0; i < decoder->queue.count; i++) {
        t4_ptx_read_body(decoder, decoder->queue.items[i]);
        t4_ptx_fuse(decoder);
        t4_ptx_rank(decoder);
        t4_ptx_find_polls(decoder);
        t4_ptx_place_registers(decoder);
        t4_ptx_find_uses(decoder, decoder->body.routine, decoder->body.routine->entry);
    }
    decoder->constants.items[PTX_DYNAMIC_SHARED_CONSTANT] =
        append_shared(decoder, "dynamic shared memory", 0, decoder->dynamic_align)->address;
    describe(decoder, function);
    t4_ptx_finish(decoder, function);
}

static t4_status decode(ptx_decoder *decoder, ptx_function *function, t4_error *error)
{
    decoder->reader.name = decoder->module->name;
    decoder->reader.text = decoder->module->text;
    decoder->reader.arena = &decoder->scratch;
    decoder->reader.error = error;
    decoder->kept = decoder->validating ? &decoder->scratch : &decoder->module->arena;
    decoder->dynamic_align = 16;
    if (!setjmp(decoder->reader.escape))
        build_program(decoder, function);
    t4_arena_release(&decoder->scratch);
    return decoder->reader.status;
}

t4_status t4_ptx_decode(t4_emu_module *module, ptx_function *kernel, t4_error *error)
{
    return kernel->program ? T4_OK : decode(&(ptx_decoder){.module = module}, kernel, error);
}

t4_status t4_ptx_validate(t4_emu_module *module, t4_error *error)
{
    for (uint32_t i = 0; i < module->functions.count; i++) {
        ptx_function *function = module->functions.items[i];
        if (!function->has_body || function->program)
            continue;
        ptx_decoder decoder = {.module = module, .validating = true};
        t4_status status = decode(&decoder, function, error);
        if (status != T4_OK && !decoder.reader.unsupported)
            return status;
    }
    return T4_OK;
}
