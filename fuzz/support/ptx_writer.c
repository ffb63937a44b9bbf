#include "fuzz/support/ptx_writer.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "base/random.h"
#include "base/util.h"
#include "emu/ptx/module.h"

void ptx_writer_put(ptx_writer *w, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    size_t room = sizeof w->text - w->length;
    w->length += t4_min(vsnprintf(w->text + w->length, room, format, args), room - 1);
    va_end(args);
}

unsigned ptx_writer_choose(ptx_writer *w, unsigned count)
{
    if (!w->choices_left)
        return 0;
    w->choices_left--;
    return *w->choices++ % count;
}

#define ONE_OF(w, ...)                                                                             \
    ((const char *[]){__VA_ARGS__}[ptx_writer_choose(w, T4_COUNT(((const char *[]){__VA_ARGS__})))])

/* Eight registers of each width are named for it, as %w32_0 is. */
static void move_registers(ptx_writer *w, bool loading)
{
    for (unsigned bits = 64, at = 0; bits >= 8; bits /= 2)
        for (int i = 0; i < 8; i++, at += bits / 8)
            if (loading)
                ptx_writer_put(w, "ld.global.b%u %%w%u_%d, [%%own+%u];\n", bits, bits, i, at);
            else
                ptx_writer_put(w, "st.global.b%u [%%own+%u], %%w%u_%d;\n", bits, at, bits, i);
    for (int i = 0; i < 8; i++)
        if (loading)
            ptx_writer_put(
                w, "mov.b128 %%w128_%d, {%%w64_%d, %%w64_0};\nsetp.lt.u32 %%w1_%d, %%w32_%d, %s;\n",
                i, i, i, i, i ? "0x3f800000" : "0");
        else
            ptx_writer_put(w, "@%%w1_%d st.global.u8 [%%own+%d], 1;\n", i, 128 + i);
}

void ptx_writer_begin(ptx_writer *w)
{
    ptx_writer_put(
        w, ".version 8.3\n.target sm_75\n.address_size 64\n"
           ".extern .func (.param .b32 r) vprintf(.param .b64 a, .param .b64 b);\n"
           ".extern .func (.param .b64 r) malloc(.param .b64 a);\n"
           ".extern .func free(.param .b64 a);\n"
           ".const .align 16 .b8 text[32] = {37, 42, 100, 37, 46, 51, 102, 37, 115};\n"
           ".func (.reg .b32 r) again(.reg .b32 n) {\n.local .b8 pad[24];\n.reg .pred p;\n"
           "and.b32 r, n, 7;\nsetp.ne.u32 p, r, 0;\nadd.u32 n, n, -1;\n"
           "@p call (r), again, (n);\n}\n"
           ".entry k(.param .u64 buffer) {\n"
           ".shared .align 16 .b8 tile[2048];\n.local .align 16 .b8 stack[64];\n"
           ".reg .pred %%w1_<8>;\n.reg .b8 %%w8_<8>;\n.reg .b16 %%w16_<8>;\n.reg .b32 %%w32_<8>;\n"
           ".reg .b64 %%w64_<8>;\n.reg .b128 %%w128_<8>;\n"
           ".reg .b32 %%t, %%near;\n.reg .b64 %%all, %%own, %%generic, %%text;\n"
           "list: .branchtargets L0, L1, L2, L3;\n"
           "shape: .callprototype (.reg .b32 _) _ (.reg .b32 _);\n"
           "mov.u32 %%t, %%tid.x;\nmov.u32 %%near, tile;\nmad.lo.u32 %%near, %%t, 16, %%near;\n"
           "mov.u32 %%w32_0, %%ctaid.x;\nmad.lo.u32 %%t, %%w32_0, 64, %%t;\n"
           "ld.param.u64 %%all, [buffer];\nmad.wide.u32 %%own, %%t, 256, %%all;\n"
           "cvt.u64.u32 %%generic, %%near;\ncvta.shared.u64 %%generic, %%generic;\n"
           "cvta.const.u64 %%text, text;\n");
    move_registers(w, true);
}

void ptx_writer_label(ptx_writer *w)
{
    if (w->labels < PTX_WRITER_LABELS)
        ptx_writer_put(w, "L%u:\n", w->labels++);
}

void ptx_writer_end(ptx_writer *w)
{
    while (w->labels < PTX_WRITER_LABELS)
        ptx_writer_label(w);
    move_registers(w, false);
    ptx_writer_put(w, "}\n");
}

typedef struct spelled {
    ptx_type types[4];
    unsigned vector;
} spelled;

static spelled spell(ptx_writer *w, const char *pattern)
{
    spelled s = {.vector = 1};
    size_t types = 0;
    for (const char *dot = ""; *pattern; pattern += strspn(pattern, " "), dot = ".") {
        const char *word = pattern + (*pattern == '?'), *end = pattern + strcspn(pattern, " ");
        bool left_out = word != pattern && ptx_writer_choose(w, 3) != 1;
        pattern = end;
        unsigned count = 1;
        for (const char *at = word; at < end; at++)
            count += *at == '|';
        for (unsigned skip = count > 1 ? ptx_writer_choose(w, count) : 0; skip--;)
            word = strchr(word, '|') + 1;
        size_t length = left_out ? 0 : strcspn(word, "| ");
        if (length)
            ptx_writer_put(w, "%s%.*s", dot, (int)length, word);
        if (length && t4_ptx_type_named(word, length) && types < T4_COUNT(s.types))
            s.types[types++] = t4_ptx_type_named(word, length);
        if (length == 2 && (*word == 'v' || *word == 'x'))
            s.vector = word[1] - '0';
    }
    return s;
}

static void scalar(ptx_writer *w, unsigned bits, bool is_result)
{
    unsigned choice = ptx_writer_choose(w, 12);
    w->result = is_result ? choice % 8 : w->result;
    if (choice < 8 || is_result || bits == 128 || w->for_ptxas)
        ptx_writer_put(w, "%%w%u_%u", bits, choice % 8);
    else if (bits == 32 && choice == 8)
        ptx_writer_put(w, "%s",
                       ONE_OF(w, "%tid.x", "%laneid", "%lanemask_le", "%ctaid.x", "%clock"));
    else
        ptx_writer_put(w, "%s",
                       ONE_OF(w, "-1", "0", "1", "2", "31", "32", "64", "0xffff", "0x1f1f"));
}

static void list(ptx_writer *w, unsigned count, unsigned bits, bool is_result)
{
    for (unsigned i = 0; i < count; i++) {
        ptx_writer_put(w, i ? ", " : "{");
        scalar(w, bits, is_result);
    }
    ptx_writer_put(w, "}");
}

static void operand(ptx_writer *w, const char *code, const spelled *s)
{
    bool is_result = *code == '=' || *code == '|';
    code += is_result || *code == '?';
    unsigned first = ptx_bits(s->types[0]), second = ptx_bits(s->types[1]);
    unsigned bits = strchr("tTVx", *code) ? first : strchr("uU", *code) ? second : 32;
    bits = *code == 'w' ? 2 * first : *code == 'p' ? 1 : *code == 'a' ? 64 : bits;
    if (strchr("TUV", *code) && bits < 64 && ptx_writer_choose(w, 4) == 3 && !w->for_ptxas)
        bits *= 2;
    if (code[-is_result] == '|' && w->for_ptxas) /* never the same as the first result */
        ptx_writer_put(w, "%%w1_%u", (w->result + 1) % 8);
    else if (*code == 'm')
        ptx_writer_put(w, "[%s+%u]",
                       ONE_OF(w, "%own", "%near", "%all", "%generic", "tile", "stack", "text",
                              "buffer", "%w64_0", "%w32_0"),
                       ptx_writer_choose(w, 2) ? ptx_writer_choose(w, 256)
                                               : 16 * ptx_writer_choose(w, 4));
    else if (*code == 'l' || *code == 'L')
        ptx_writer_put(w, "%s", *code == 'L' ? "list" : ONE_OF(w, "L0", "L1", "L2", "L3"));
    else if (*code == 'c')
        ptx_writer_put(w, "%s",
                       ONE_OF(w, "(%w32_1), again, (%w32_0)", "(%w32_1), %w64_0, (%w32_0), shape",
                              "(%w32_1), vprintf, (%text, %own)",
                              "(%w32_1), vprintf, (%own, %w64_0)", "(%w64_0), malloc, (40)",
                              "free, (%w64_0)"));
    else if (*code == 'i')
        ptx_writer_put(w, "%u", ptx_writer_choose(w, 256));
    else if (*code == '{')
        list(w, code[1] == 'v' ? s->vector : (unsigned)code[1] - '0', 32, is_result);
    else if (*code == 'V' || (*code == 'x' && s->vector > 1))
        list(w, s->vector, bits, is_result);
    else if (*code == 'x' && s->types[0] <= PTX_B128 && ptx_writer_choose(w, 2))
        list(w, 2, bits / 2, is_result);
    else
        scalar(w, bits, is_result);
}

void ptx_writer_instruction(ptx_writer *w, const ptx_form *form)
{
    unsigned guard = ptx_writer_choose(w, 24);
    if (guard >= 16 && form->flow != PTX_ALIGNED && !w->for_ptxas)
        ptx_writer_put(w, "@%s%%w1_%u ", guard % 2 ? "" : "!", guard / 2 % 4);
    spelled s = spell(w, form->spelling);
    w->result_type = form->operands[0] && form->operands[1] != 'p' ? s.types[0] : PTX_NO_TYPE;
    for (const char *code = form->operands; *code; code += strspn(code, " ")) {
        if ((*code != '?' && *code != '|') ||
            (w->for_ptxas ? s.types[0] != PTX_F16 : ptx_writer_choose(w, 2))) {
            ptx_writer_put(w, code == form->operands ? " " : *code == '|' ? "|" : ", ");
            operand(w, code, &s);
        }
        code += strcspn(code, " ");
    }
    ptx_writer_put(w, ";\n");
}

static uint32_t edgy_word(t4_random *random)
{
    static const uint32_t edges[] = {0,          1,          31,         32,         33,
                                     63,         64,         0x7fffffff, 0x80000000, 0xffffffff,
                                     0x7f800000, 0xff800000, 0x00800000, 0x3f800000, 0x7ff00000,
                                     0x7c00fc00, 0x3c000400, 0x7bff8000, 0x00017e00, 0x33000000};
    uint32_t pick = t4_random_below(random, 2 * T4_COUNT(edges));
    return pick < T4_COUNT(edges) ? edges[pick] : (uint32_t)t4_random_bits(random);
}

void ptx_writer_fill(uint32_t *words, uint64_t seed)
{
    t4_random random = {seed};
    for (size_t i = 0; i < PTX_WRITER_BUFFER_BYTES / 4; i++)
        words[i] = i % (PTX_WRITER_THREAD_BYTES / 4) < 32 ? edgy_word(&random) : 0;
}

t4_status ptx_writer_run(const char *code, size_t size, const t4_emu_options *options,
                         uint32_t *words, t4_error *error)
{
    t4_emu *emu;
    t4_emu_module *module;
    uint64_t buffer;
    const void *args[] = {&buffer};
    t4_emu_launch launch = {"k", {2, 1, 1}, {PTX_WRITER_THREADS, 1, 1}, 0, args, 1, false};
    t4_status status = t4_emu_create(options, &emu, error);
    status = status ? status : t4_emu_load(emu, "written.ptx", code, size, &module, error);
    if (status == T4_OK)
        t4_emu_forbid_fusion(module);
    status = status ? status : t4_emu_alloc(emu, PTX_WRITER_BUFFER_BYTES, &buffer, error);
    status = status ? status : t4_emu_write(emu, buffer, words, PTX_WRITER_BUFFER_BYTES, error);
    status = status ? status : t4_emu_run(emu, module, &launch, error);
    status = status ? status : t4_emu_read(emu, buffer, words, PTX_WRITER_BUFFER_BYTES, error);
    t4_emu_destroy(emu);
    return status;
}

bool ptx_writer_paths_agree(const ptx_writer *w, t4_emu_options options, uint64_t seed,
                            t4_error *error)
{
    uint32_t fast[PTX_WRITER_BUFFER_BYTES / 4], plain[PTX_WRITER_BUFFER_BYTES / 4];
    ptx_writer_fill(fast, seed);
    memcpy(plain, fast, sizeof plain);
    options.threads = 1;
    t4_error first = {0};
    ptx_writer_run(w->text, w->length, &options, fast, &first);
    options.portable = true;
    *error = (t4_error){0};
    ptx_writer_run(w->text, w->length, &options, plain, error);
    return strcmp(first.message, error->message) == 0 && memcmp(fast, plain, sizeof fast) == 0;
}
