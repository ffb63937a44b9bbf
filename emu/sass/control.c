/* Branches, calls, convergence, barriers and what the lanes of a warp do together. */
#include <inttypes.h>

#include "base/demangle.h"
#include "emu/core/report.h"
#include "emu/sass/lower.h"

enum {
    FIRST_ARGUMENT = 4, /* registers, by NVIDIA's calling convention */
    RETURN_ADDRESS = 20
};

static void do_nothing(PTX_UNUSED emu_warp *warp, PTX_UNUSED const ptx_instr *in,
                       PTX_UNUSED uint32_t lanes)
{
}

void t4_sass_nothing(sass_lowering *l)
{
    static const ptx_form form = {.run = do_nothing};
    t4_sass_emit(l, t4_sass_own(&form), 0, NULL, 0);
}

/* From here on the word also needs this predicate. */
static void add_guard(sass_lowering *l, ptx_operand predicate)
{
    ptx_operand first = l->guard;
    l->guard = (ptx_operand){0};
    l->guard = first.type ? VALUE(PTX_PRED, PTX("and.pred"), first, predicate) : predicate;
    l->guard.is_result = false;
}

static void add_second_guard(sass_lowering *l)
{
    if (!sass_is_true(l->o))
        add_guard(l, SOURCE(0));
}

uint32_t t4_sass_word_at(const sass_program *program, uint64_t address)
{
    const sass_span *span = program->spans;
    for (uint32_t count = program->span_count, half; (half = count / 2); count -= half)
        span += span[half].address <= address ? half : 0;
    uint64_t word = (address - span->address) / SASS_WORD_BYTES;
    return address % SASS_WORD_BYTES || word >= span->count ? UINT32_MAX : span->first + word;
}

static uint64_t address_of(const sass_lowering *l, const sass_operand *o)
{
    uint64_t next = l->span->address + l->word->in.address + SASS_WORD_BYTES;
    return (o->kind == SASS_TARGET ? next : 0) + o->value;
}

/* BRA.U is taken by all active lanes or none. BRA.CONV also needs them to be the whole warp, and
 * BRA.DIV is its opposite. */
enum {
    UNIFORMLY = 1,
    IF_DIVERGED,
    IF_CONVERGED
};

static void test_convergence(emu_warp *warp, const ptx_instr *in, uint32_t lanes)
{
    uint32_t willing = lanes & emu_predicate(warp, in->operand + 1);
    bool whole = willing == (in->offset == UNIFORMLY ? lanes : warp->live);
    bool taken = in->offset == IF_DIVERGED ? willing && !whole : whole;
    emu_set_predicate(warp, in->operand, -(uint32_t)taken, lanes);
}

/* A call leaves its return address to other instructions, so it is only a branch. */
void t4_sass_branch(sass_lowering *l)
{
    static const ptx_form form = {.run = test_convergence};
    add_second_guard(l);
    if (l->is[SASS_MODE]) {
        ptx_operand guard = l->guard.type ? l->guard : TRUTH(true);
        ptx_instr test = t4_sass_own(&form);
        test.offset = l->is[SASS_MODE];
        l->guard = (ptx_operand){0};
        add_guard(l, VALUE(PTX_PRED, test, guard));
    }
    ptx_instr in = PTX("bra");
    in.target = t4_sass_word_at(l->program, address_of(l, l->o + 1));
    in.flags |= l->word->in.opcode == SASS_CALL ? PTX_COMES_BACK : 0;
    if (in.target == UINT32_MAX)
        t4_sass_refuse(l, "it branches to where there is no instruction");
    t4_sass_emit(l, in, 0, NULL, 0);
}

static void find_words(emu_warp *warp, const ptx_instr *in, uint32_t lanes)
{
    EMU_EACH_LANE (lane, lanes) {
        uint64_t address = emu_get(warp, in->operand + 1, lane) + in->offset;
        uint32_t word = t4_sass_word_at(warp->launch->program->machine, address);
        if (word == UINT32_MAX)
            t4_fault(warp, in, lane, T4_EMU_BAD_OPERAND,
                     "a jump to 0x%" PRIx64 ", where there is no instruction", address);
        emu_row(warp, in->operand)[lane] = word;
    }
}

static void jump_to(sass_lowering *l, ptx_operand address, uint64_t offset)
{
    static const ptx_form form = {.run = find_words};
    ptx_instr find = t4_sass_own(&form);
    find.offset = offset;
    ptx_operand word = VALUE(PTX_B32, find, address);
    EMIT(PTX("brx.idx"), 0, word);
}

void t4_sass_jump(sass_lowering *l)
{
    sass_operand distance = l->o[2];
    if (l->word->in.opcode == SASS_BRX || l->word->in.opcode == SASS_BRXU)
        distance.kind = SASS_TARGET;
    add_second_guard(l);
    jump_to(l, SOURCE(1), address_of(l, &distance));
}

void t4_sass_own_address(sass_lowering *l)
{
    EMIT(PTX("mov.b64"), 1, RESULT(0),
         t4_sass_constant(l, l->span->address + l->word->in.address, PTX_B64));
}

void t4_sass_exit(sass_lowering *l)
{
    add_second_guard(l);
    t4_sass_emit(l, PTX("exit"), 0, NULL, 0);
}

void t4_sass_trap(sass_lowering *l)
{
    t4_sass_emit(l, PTX("trap"), 0, NULL, 0);
}

void t4_sass_sleep(sass_lowering *l)
{
    add_second_guard(l);
    EMIT(PTX("nanosleep.u32"), 0, SOURCE(1));
}

static void run_off_the_end(emu_warp *warp, const ptx_instr *in, uint32_t lanes)
{
    t4_fault(warp, in, __builtin_ctz(lanes), T4_EMU_BAD_OPERAND, "the code runs past its end");
}

void t4_sass_lower_end(sass_lowering *l)
{
    static const ptx_form form = {.run = run_off_the_end};
    l->guard = (ptx_operand){0};
    t4_sass_emit(l, t4_sass_own(&form), 0, NULL, 0);
    t4_sass_emit(l, PTX("exit"), 0, NULL, 0);
}

static void refuse_call(emu_warp *warp, const ptx_instr *in, PTX_UNUSED uint32_t lanes)
{
    emu_text text = {0};
    t4_say(&text, "%s: kernel %.160s calls '%.200s', which is not emulated",
           warp->launch->program->module_name, T4_SHOWN(warp->launch->program->name),
           T4_SHOWN(in->spelling));
    t4_stop(warp->worker, T4_ERR_INPUT, T4_EMU_NO_FAULT, text.chars);
}

/* A function that the driver supplies. Each argument and result starts at an even register. */
void t4_sass_lower_external(sass_lowering *l, const char *name)
{
    static const struct {
        const char *name, *sizes;
        uint32_t results;
    } signatures[] = {
        {"vprintf", "488", 1}, {"__assertfail", "88488", 0}, {"malloc", "88", 1}, {"free", "8", 0}};
    static const ptx_form unknown = {.run = refuse_call};
    ptx_decoder *decoder = &l->decoder;
    l->guard = (ptx_operand){0};
    l->next_temporary = SASS_TEMPORARY_ROW;
    ptx_instr in = t4_sass_own(&unknown);
    ptx_operand operands[5];
    ptx_call *call = t4_ptx_take(&decoder->reader, decoder->kept, sizeof *call);
    call->slots = t4_ptx_take(&decoder->reader, decoder->kept, sizeof(ptx_slot[5]));
    for (size_t s = 0; s < T4_COUNT(signatures); s++) {
        if (strcmp(name, signatures[s].name) != 0)
            continue;
        call->result_count = signatures[s].results;
        call->slot_count = strlen(signatures[s].sizes);
        for (uint32_t i = 0; i < call->slot_count; i++) {
            uint32_t place = i < call->result_count ? 0 : i - call->result_count;
            call->slots[i].size = signatures[s].sizes[i] - '0';
            operands[i] = sass_row(l->program->first_row[SASS_R] + FIRST_ARGUMENT + 2 * place,
                                   call->slots[i].size == 8 ? PTX_B64 : PTX_B32);
        }
        in.call = call;
        in.flags = PTX_TOUCHES_MEMORY;
        in.run = t4_ptx_link_builtin(decoder->program, name, call);
    }
    ptx_operand *kept =
        t4_sass_emit(l, in, call->result_count, operands, call->slot_count)->operand;
    for (uint32_t i = 0; i < call->slot_count; i++)
        call->slots[i].operand = &kept[i];
    jump_to(l, sass_row(l->program->first_row[SASS_R] + RETURN_ADDRESS, PTX_B64), 0);
}

/* A convergence barrier is kept by lane: each has the set of lanes that it will wait for. */
void t4_sass_expect(sass_lowering *l)
{
    add_second_guard(l);
    EMIT(PTX("activemask.b32"), 1, RESULT(1));
}

static void leave(emu_warp *warp, const ptx_instr *in, uint32_t lanes)
{
    uint32_t *expected = emu_row(warp, in->operand), others = 0;
    EMU_EACH_LANE (lane, lanes)
        others |= expected[lane];
    EMU_EACH_LANE (lane, others)
        expected[lane] &= lanes >> lane & 1 ? 0 : ~lanes;
}

void t4_sass_leave(sass_lowering *l)
{
    static const ptx_form form = {.run = leave};
    add_second_guard(l);
    EMIT(t4_sass_own(&form), 0, SOURCE(1));
}

/* Where the lanes are known to be together, all that is left of __syncwarp is a NOP. */
void t4_sass_meet(sass_lowering *l)
{
    static const ptx_form form = {.run = t4_sync_active_lanes, .kind = PTX_MEETING};
    t4_sass_emit(l, t4_sass_own(&form), 0, NULL, 0);
}

void t4_sass_converge(sass_lowering *l)
{
    static const ptx_form barrier = {.run = do_nothing, .flow = PTX_CONVERGE};
    static const ptx_form warp = {.run = t4_sync_active_lanes,
                                  .flow = PTX_CONVERGE,
                                  .kind = PTX_MEETING,
                                  .flags = PTX_CONVERGED};
    add_second_guard(l);
    EMIT(t4_sass_own(l->word->in.opcode == SASS_BSYNC ? &barrier : &warp), 0, SOURCE(1));
}

void t4_sass_yield(sass_lowering *l)
{
    static const ptx_form form = {.flow = PTX_YIELD};
    add_second_guard(l);
    t4_sass_emit(l, t4_sass_own(&form), 0, NULL, 0);
}

void t4_sass_barrier(sass_lowering *l)
{
    static const char *const reductions[] = {"popc.u32", "and.pred", "or.pred"};
    unsigned mode = l->is[SASS_MODE];
    ptx_operand id = SOURCE(0), threads = SOURCE(1);
    if (l->o[0].kind == SASS_R && l->o[1].kind == SASS_R) { /* one register holds both */
        threads = VALUE(PTX_B32, PTX("bfe.u32"), id, NUMBER(4), NUMBER(12));
        id = VALUE(PTX_B32, PTX("and.b32"), id, NUMBER(15));
    }
    if (l->word->in.opcode == SASS_BAR_RED)
        EMIT(PTX("barrier.red.%s", reductions[mode]), 1,
             sass_row(SASS_BARRIER_ROW + (mode > 0), mode ? PTX_PRED : PTX_B32), id, threads,
             SOURCE(2));
    else
        EMIT(PTX(l->word->in.opcode == SASS_BAR ? "barrier.sync" : "barrier.arrive"), 0, id,
             threads);
}

void t4_sass_barrier_result(sass_lowering *l)
{
    EMIT(PTX("mov.b32"), 1, RESULT(0), sass_row(SASS_BARRIER_ROW, PTX_B32));
    EMIT(PTX("mov.pred"), 1, RESULT(1), sass_row(SASS_BARRIER_ROW + 1, PTX_PRED));
}

/* These three take no mask: the active lanes take part. */
void t4_sass_shuffle(sass_lowering *l)
{
    static const char *const modes[] = {"idx", "up", "down", "bfly"};
    EMIT(PTX("shfl.%s.b32", modes[l->is[SASS_MODE]]), 2, RESULT(1),
         sass_is_idle(l->o) ? sass_sink() : RESULT(0), SOURCE(2), SOURCE(3), SOURCE(4));
}

void t4_sass_vote(sass_lowering *l)
{
    static const char *const modes[] = {"all", "any", "uni"};
    if (!sass_is_idle(l->o) || sass_is_idle(l->o + 1))
        EMIT(PTX("vote.ballot.b32"), 1, RESULT(0), SOURCE(2));
    if (!sass_is_idle(l->o + 1))
        EMIT(PTX("vote.%s.pred", modes[l->is[SASS_MODE]]), 1, RESULT(1), SOURCE(2));
}

void t4_sass_match(sass_lowering *l)
{
    ptx_operand active = t4_sass_temporary(l, PTX_B32);
    const char *type = l->is[SASS_SIZE] ? "b64" : "b32";
    EMIT(PTX("activemask.b32"), 1, active);
    if (l->word->in.opcode == SASS_MATCH_ANY)
        EMIT(PTX("match.any.sync.%s", type), 1, RESULT(1), SOURCE(2), active);
    else
        EMIT(PTX("match.all.sync.%s", type), 2, RESULT(1),
             sass_is_idle(l->o) ? sass_sink() : RESULT(0), SOURCE(2), active);
}

void t4_sass_special(sass_lowering *l)
{
    enum {
        VIRTUAL_ID = 3 /* has the warp's number from bit 8 */
    };
    static const ptx_form form = {.run = t4_read_special};
    const char *name = t4_sass_special_source(l->o[1].number);
    ptx_instr in = t4_sass_own(&form);
    ptx_operand value = t4_sass_constant(l, 0, PTX_B64);
    ptx_type type;
    if (name && t4_find_special(name, &in.offset, &type))
        value = EMIT(in, 1, t4_sass_temporary(l, PTX_B64))->operand[0];
    if (l->o->words == 2)
        EMIT(PTX("mov.b64"), 1, RESULT(0), value);
    else
        EMIT(PTX("shl.b32"), 1, RESULT(0), sass_word_of(value, 0),
             NUMBER(l->o[1].number == VIRTUAL_ID ? 8 : 0));
}
