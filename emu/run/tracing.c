#include "emu/run/tracing.h"

#include <inttypes.h>

#include "base/demangle.h"
#include "base/text.h"
#include "emu/ops/real.h"
#include "emu/sass/sass.h"

enum {
    SHOWN_TEXT = 400,
    VALUES_COLUMN = 56
};

static void send(const emu_launch *launch, const char *line)
{
    emu_text safe;
    t4_escape(safe.chars, sizeof safe.chars, line);
    launch->options->trace(launch->options->sink_context, safe.chars, strlen(safe.chars));
}

static bool find_point(const uint32_t point[3], const uint32_t box[3], uint64_t *index)
{
    *index = point[0] + (uint64_t)box[0] * (point[1] + (uint64_t)box[1] * point[2]);
    return point[0] < box[0] && point[1] < box[1] && point[2] < box[2];
}

void t4_tracing_begin(emu_launch *launch, emu_tracing *tracing)
{
    const t4_emu_options *options = launch->options;
    if (!options->trace ||
        (options->traced_kernel && !t4_match_name(launch->program->name, options->traced_kernel)))
        return;
    uint64_t block, thread;
    emu_text text = {0};
    t4_say(&text, "kernel %s", T4_SHOWN(launch->program->name));
    if (find_point(options->traced_block, launch->grid, &block) &&
        find_point(options->traced_thread, launch->block, &thread)) {
        *tracing = (emu_tracing){block, thread / EMU_LANES, .lane = thread % EMU_LANES};
        launch->tracing = tracing;
        t4_say(&text, ", ");
        t4_say_thread(&text, launch, block, thread);
    } else {
        t4_say(&text, " has no such thread to trace");
    }
    send(launch, text.chars);
}

static void say_value(emu_text *text, uint64_t bits, ptx_type type)
{
    if (type == PTX_PRED)
        t4_say(text, bits ? "true" : "false");
    else if (type == PTX_F16X2)
        t4_say(text, "(%.5g, %.5g)", t4_real_value(bits, PTX_F16),
               t4_real_value(bits >> 16, PTX_F16));
    else if (ptx_is_float(type))
        t4_say(text, "%.*g",
               type == PTX_F64   ? 17
               : type == PTX_F32 ? 9
                                 : 5,
               t4_real_value(bits, type));
    else if ((type > PTX_B128 || bits < 10) && bits + INT32_MAX + 1 <= UINT64_C(3) * INT32_MAX + 2)
        t4_say(text, "%" PRId64, (int64_t)bits);
    else
        t4_say(text, "0x%" PRIx64, bits);
    /* Untyped words often hold an f32. */
    if (type == PTX_B32 && (bits >> 23 & 0xff) - 100 < 55)
        t4_say(text, " (%.9g)", t4_real_value(bits, PTX_F32));
}

/* PTX's text has the names, and the immediates. Machine code's registers are named here. */
static void say_operands(emu_text *text, const emu_warp *warp, const ptx_instr *in, bool results)
{
    const emu_launch *launch = warp->launch;
    for (uint32_t i = 0; i < in->operand_count; i++) {
        ptx_operand o = in->operand[i];
        char name[16] = "";
        if (o.is_result != results || !o.type || o.bank != PTX_BANK_REGISTERS ||
            (launch->program->machine &&
             !t4_sass_name_register(launch->program, &o, name, sizeof name)))
            continue;
        o.negated = false;
        t4_say(text, "%s%s%s", text->length ? ", " : "", name, *name ? "=" : "");
        say_value(text, emu_get(warp, &o, launch->tracing->lane), o.type);
    }
}

static void send_line(const emu_launch *launch)
{
    emu_tracing *t = launch->tracing;
    if (t->sources.length || t->results.length)
        t4_say(&t->line, "%*s  %s%s%s%s",
               t->line.length < VALUES_COLUMN ? VALUES_COLUMN - (int)t->line.length : 0, "",
               t->sources.length ? t->sources.chars : "",
               t->sources.length && t->results.length ? " " : "", t->results.length ? "-> " : "",
               t->results.length ? t->results.chars : "");
    if (t->line.length)
        send(launch, t->line.chars);
    t->line.length = t->sources.length = t->results.length = 0;
}

static void send_place(const emu_launch *launch, const ptx_location *location)
{
    emu_text place = {0};
    const ptx_location *own = t4_ptx_own_location(location);
    t4_say(&place, "%s:%u", own->file_name, own->line);
    if (own != location)
        t4_say(&place, ", in %s:%u", location->file_name, location->line);
    if (strcmp(place.chars, launch->tracing->place.chars) != 0)
        send(launch, place.chars);
    launch->tracing->place = place;
}

/* nvcc names a parameter after its function's mangled name. */
static void say_word(emu_text *line, const char *start, size_t length)
{
    emu_text word = {0};
    t4_say(&word, "%.*s", (int)length, start);
    const char *param = strncmp(start, "_Z", 2) ? NULL : strstr(word.chars, "_param_");
    t4_say(line, "%s", param ? param + 1 : T4_SHOWN(word.chars));
}

static void begin_line(const emu_launch *launch, const ptx_instr *in)
{
    emu_text *line = &launch->tracing->line;
    send_line(launch);
    if (in->location)
        send_place(launch, in->location);
    if (!in->text) {
        t4_say(line, "  0x%04x: %s", in->line, in->spelling);
        return;
    }
    t4_say(line, "  %5u:", in->line);
    t4_say(line, " ");
    for (const char *at = in->text; *at && *at != ';' && line->length < SHOWN_TEXT;) {
        size_t spaces = strspn(at, " \t\r\n"), word = strcspn(at, "; \t\r\n,+[]()");
        if (word)
            say_word(line, at, word);
        else
            t4_say(line, "%c", spaces ? ' ' : *at);
        at += word ? word : spaces ? spaces : 1;
    }
}

void t4_tracing_step(const emu_warp *warp, const ptx_instr *in, uint32_t active, uint32_t lanes)
{
    const emu_launch *launch = warp->launch;
    emu_tracing *t = launch->tracing;
    if (!emu_is_traced(warp) || !(active >> t->lane & 1))
        return;
    if (t->owes_results)
        say_operands(&t->results, warp, t->last, true);
    /* A word of machine code is several instructions. */
    if (in->machine ? !t->last || in <= t->last || in->machine != t->last->machine : !in->hidden)
        begin_line(launch, in);
    bool is_shown = in->machine || !in->hidden, runs = lanes >> t->lane & 1;
    bool is_fused = in->kind >= PTX_FLOAT_SUM && in->operand_count == 4;
    if (is_shown && runs)
        say_operands(&t->sources, warp, in, false);
    if (!in->hidden && (!runs || is_fused))
        t4_say(&t->line, runs ? " (fused)" : " (skipped)");
    t->last = in;
    t->owes_results = is_shown && runs && in->flow != PTX_CALL;
}

void t4_tracing_end(const emu_launch *launch)
{
    if (launch->tracing)
        send_line(launch);
}
