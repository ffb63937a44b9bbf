/* Products and sums with no rounding mode, and sines, against the machine code that ptxas makes of
 * them. */
#include "base/random.h"
#include "base/util.h"
#include "fuzz/support/assembler.h"
#include "tests/emu/snippet.h"
#include "tests/support/test.h"

enum {
    THREADS = 32,
    PARTS = 8, /* of a kernel, each with inputs of its own */
    INPUTS = 4,
    STEPS = 8,
    BYTES = PARTS * STEPS * 8 /* that a thread writes */
};

static const struct type {
    const char *name, *holder, *from_word, *constant, *minus_one;
} types[] = {
    {"f32", "b32", "and.b32 r0, r0, 0x80ffffff; or.b32 %s, r0, 0x3f000000;", "0x40490fdb",
     "0xbf800000"},
    {"f64", "b64", "and.b32 r1, r0, 0x801fffff; or.b32 r1, r1, 0x3fe00000; mov.b64 %s, {r0, r1};",
     "0x400921fb54442d18", "0xbff0000000000000"},
    {"f16", "b16", "and.b32 r0, r0, 0x87ff; or.b32 r0, r0, 0x3800; cvt.u16.u32 %s, r0;", "0x4249",
     "0xbc00"},
    {"f16x2", "b32", "and.b32 r0, r0, 0x87ff87ff; or.b32 %s, r0, 0x38003800;", "0x42494249",
     "0xbc00bc00"},
};

typedef struct writer {
    t4_random random;
    const struct type *type;
    bool ftz;
    int part, count; /* of its registers so far */
    bool is_read[INPUTS + STEPS];
} writer;

static unsigned below(writer *w, unsigned count)
{
    return t4_random_below(&w->random, count);
}

static const char *name_of(const writer *w, int number)
{
    return test_format("v%d_%d", w->part, number);
}

/* Two different registers, and results more often than inputs. */
static const char *sources(writer *w, int count)
{
    int first = w->count - 1 - (int)below(w, t4_min(w->count, 4));
    int second = (first + 1 + (int)below(w, w->count - 1)) % w->count;
    w->is_read[first] = true;
    w->is_read[second] |= count > 1;
    if (count == 1)
        return name_of(w, first);
    bool swaps = below(w, 2);
    return test_format("%s, %s", name_of(w, swaps ? second : first),
                       name_of(w, swaps ? first : second));
}

static const char *draw_step(writer *w)
{
    const struct type *type = w->type;
    const char *to = name_of(w, w->count), *sum = below(w, 2) ? "add" : "sub";
    bool is_f32 = type == types, is_f64 = type == types + 1;
    const char *mode = test_format("%s%s.%s", below(w, 12) ? "" : ".rn",
                                   !is_f64 && w->ftz != !below(w, 12) ? ".ftz" : "", type->name);
    const char *ftz = w->ftz ? ".ftz" : "";
    switch (below(w, 20)) {
    case 0:
        return test_format("neg.%s %s, %s;", type->name, to, sources(w, 1));
    case 1:
        return test_format("mov.%s %s, %s;", type->holder, to, sources(w, 1));
    case 2:
    case 3:
        return test_format("mov.%s %s, %s; mul%s %s, %s, %s;", type->holder, to,
                           below(w, 4) ? type->constant : type->minus_one, mode, to, sources(w, 1),
                           to);
    case 4:
        return test_format("mov.%s %s, %s; @p1 %s%s %s, %s;", type->holder, to, name_of(w, 0), sum,
                           mode, to, sources(w, 2));
    case 5:
        if (is_f32)
            return test_format("div.%s%s.f32 %s, %s;", below(w, 2) ? "approx" : "full", ftz, to,
                               sources(w, 2));
        return test_format("abs.%s %s, %s;", type->name, to, sources(w, 1));
    case 6:
        if (is_f32) {
            static const char *const names[] = {"sin", "cos", "rcp", "div"};
            unsigned which = below(w, 4);
            return test_format("%s.approx%s.f32 %s, %s%s;", names[which], ftz, to, sources(w, 1),
                               which == 3 ? ", 0f40490fdb" : "");
        }
        return test_format("%s%s.%s %s, %s;", sum, is_f64 ? "" : ".sat", type->name, to,
                           sources(w, 2));
    default:
        return test_format("%s%s %s, %s;", below(w, 2) ? "mul" : sum, mode, to, sources(w, 2));
    }
}

/* What may end a basic block. */
static const char *draw_interruption(writer *w)
{
    static const char *const kinds[] = {
        "@p2 st.global.u32 [d0], t;", "bar.sync 0;", "membar.cta;", "@p2 exit;",
        "{ @p1 bra past; st.volatile.shared.u32 [slot], t; past: }"};
    return below(w, 8) ? "" : kinds[below(w, T4_COUNT(kinds))];
}

/* A half may go out as an f32. */
static const char *draw_store(writer *w, int number)
{
    const char *name = name_of(w, number);
    int at = 8 * (w->part * STEPS + number - INPUTS);
    if (w->type != types + 2 || below(w, 2))
        return test_format("st.global.%s [d0+%d], %s;", w->type->holder, at, name);
    return test_format("cvt.f32.f16 r2, %s; st.global.b32 [d0+%d], r2;", name, at);
}

static const char *draw_part(writer *w)
{
    const char *text = test_format(".reg .%s v%d_<%d>;", w->type->holder, w->part, INPUTS + STEPS);
    memset(w->is_read, 0, sizeof w->is_read);
    for (w->count = 0; w->count < INPUTS; w->count++)
        text = test_format(
            "%s mad.lo.u32 r0, t, %u, 77; mul.hi.u32 r1, r0, r0; xor.b32 r0, r0, r1; %s", text,
            (unsigned)t4_random_bits(&w->random),
            test_format(w->type->from_word, name_of(w, w->count)));
    for (; w->count < INPUTS + STEPS; w->count++)
        text = test_format("%s\n%s %s", text, draw_interruption(w), draw_step(w));
    for (int i = INPUTS; i < w->count; i++)
        if (!w->is_read[i] || !below(w, 8))
            text = test_format("%s\n%s", text, draw_store(w, i));
    return text;
}

static bool is_same(const snippet_run *a, const snippet_run *b, int part)
{
    for (int at = part * STEPS * 2; at < THREADS * BYTES / 4; at += BYTES / 4)
        if (memcmp(&a->out[at], &b->out[at], (size_t)STEPS * 8) != 0)
            return false;
    return true;
}

TEST_EACH(generated_kernels_have_the_bits_of_their_machine_code, 0, T4_COUNT(types))
{
    if (!have_assembler()) {
        test_skip("no ptxas to assemble the kernels with");
        return;
    }
    writer w = {.random = {_i}, .type = &types[_i]};
    int rounds = test_is_full() ? 100 : 6, differing = 0;
    const char *last = "";
    for (int round = 0; round < rounds; round++) {
        const char *parts[PARTS];
        snippet code = {test_format("mad.wide.u32 d0, t, %d, out; setp.lt.u32 p1, t, 20;"
                                    "setp.eq.u32 p2, t, 99;",
                                    BYTES),
                        .threads = THREADS};
        for (w.part = 0; w.part < PARTS; w.part++) {
            w.ftz = !below(&w, 4);
            parts[w.part] = draw_part(&w);
            code.body = test_format("%s\n%s", code.body, parts[w.part]);
        }
        static snippet_run ours;
        ours = *run_snippet(code, (t4_emu_options){.portable = round % 2});
        ck_assert_msg(ours.status == T4_OK, "%s", ours.error.message);
        code.as_machine_code = true;
        const snippet_run *theirs = run_snippet(code, (t4_emu_options){0});
        ck_assert_msg(theirs->status == T4_OK, "%s", theirs->error.message);
        for (int part = 0; part < PARTS; part++) {
            if (!is_same(&ours, theirs, part)) {
                differing++;
                last = strchr(parts[part], '\n');
            }
        }
    }
    /* Now and then ptxas repeats a mul, and fuses the copy. */
    ck_assert_msg(differing <= rounds * PARTS / 500, "%d differ; the last is%s", differing, last);
}

/* (1 + 2^-12)^2 - (1 + 2^-11) is 2^-24, and 0 if the product is rounded. */
TEST(a_fused_sum_sees_the_factors_as_they_were)
{
    static const struct {
        const char *between;
        uint32_t sum;
    } cases[] = {{"", 0x33800000},
                 {"mov.u32 r0, 0;", 0x33800000},
                 {"st.u32 [out+4], r1;", 0},
                 {"setp.eq.u32 p0, t, 1; @p0 exit;", 0},
                 {"setp.eq.u32 p0, t, 0; @p0 mov.b32 r1, 0x3f801000;", 0}};
    for (size_t i = 0; i < T4_COUNT(cases); i++) {
        snippet code = {test_format("add.u32 r0, t, 0x3f800800; mul.f32 r1, r0, r0; %s"
                                    "sub.f32 r1, r1, 0f3f801000; st.u32 [out], r1;",
                                    cases[i].between),
                        .threads = 1};
        ck_assert_uint_eq(run_snippet(code, (t4_emu_options){0})->out[0], cases[i].sum);
    }
}
