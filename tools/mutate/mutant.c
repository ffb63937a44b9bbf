#include "tools/mutate/mutant.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/util.h"

#define BLANKS " \t\r\n"

static bool starts_with(const char *text, const char *start)
{
    return strncmp(text, start, strlen(start)) == 0;
}

static void splice(mutant *m, const char *from, size_t length, const char *text)
{
    snprintf(m->after, sizeof m->after, "%.*s%s%s", (int)(from - m->before), m->before, text,
             from + length);
}

static const char *opcode(const mutant *m)
{
    return *m->before == '@' ? m->before + strcspn(m->before, " ") + 1 : m->before;
}

/* Each change writes m->after, if it applies to the instruction. */
static bool remove_instruction(mutant *m)
{
    *m->after = 0;
    return true;
}

static bool negate_guard(mutant *m)
{
    if (*m->before == '@')
        splice(m, m->before + 1, m->before[1] == '!', m->before[1] == '!' ? "" : "!");
    return *m->before == '@';
}

static bool swap_operation(mutant *m)
{
    static const char *const swaps[][2] = {
        {"add.", "sub."},
        {"sub.", "add."},
        {"mul.rn.", "add.rn."},
        {"mul.lo.", "add."},
        {"mul.hi.", "mul.lo."},
        {"mad.lo.", "mad.hi."},
        {"and.", "or."},
        {"or.", "and."},
        {"xor.", "and."},
        {"shl.b", "shr.u"},
        {"shr.u", "shl.b"},
        {"shr.s", "shl.b"},
        {"min.", "max."},
        {"max.", "min."},
        {"div.u", "rem.u"},
        {"rem.u", "div.u"},
        {"neg.", "abs."},
        {"abs.", "neg."},
        {"setp.eq.", "setp.ne."},
        {"setp.ne.", "setp.eq."},
        {"setp.lt.", "setp.ge."},
        {"setp.ge.", "setp.lt."},
        {"setp.gt.", "setp.le."},
        {"setp.le.", "setp.gt."},
        {"setp.nan.", "setp.num."},
        {"cvt.rn.", "cvt.rz."},
        {"fma.rn.f32", "fma.rz.f32"},
        {"fma.rn.f64", "fma.rz.f64"},
    };
    for (size_t i = 0; i < T4_COUNT(swaps); i++) {
        if (starts_with(opcode(m), swaps[i][0])) {
            splice(m, opcode(m), strlen(swaps[i][0]), swaps[i][1]);
            return true;
        }
    }
    return false;
}

/* A mask loses its lowest bit instead: a bit that it gained is often known to be zero. */
static uint64_t changed_integer(const mutant *m, uint64_t value)
{
    return value && starts_with(opcode(m), "and.") ? value & (value - 1) : value ^ 1;
}

/* The first operand that is a number: an integer has its lowest bit flipped, and a float the lowest
 * bit of its exponent. */
static bool change_constant(mutant *m)
{
    for (const char *at = m->before; (at = strchr(at, ','));) {
        at += strspn(at, ", ");
        if (!isdigit((unsigned char)at[*at == '-']))
            continue;
        char *end, text[32];
        if (starts_with(at, "0f"))
            snprintf(text, sizeof text, "0f%08llX", strtoull(at + 2, &end, 16) ^ 1ull << 23);
        else if (starts_with(at, "0d"))
            snprintf(text, sizeof text, "0d%016llX", strtoull(at + 2, &end, 16) ^ 1ull << 52);
        else
            snprintf(text, sizeof text, "%lld",
                     (long long)changed_integer(m, strtoull(at, &end, 0)));
        splice(m, at, end - at, text);
        return true;
    }
    return false;
}

static void change(mutant *m, t4_random *random)
{
    static bool (*const changes[])(mutant *) = {remove_instruction, negate_guard, swap_operation,
                                                change_constant};
    size_t length = 0;
    for (const char *at = m->file->bytes + m->start, *end = at + m->length; at < end; at++)
        if (length + 32 < sizeof m->before &&
            (!strchr(BLANKS, *at) || m->before[length - 1] != ' '))
            m->before[length++] = strchr(BLANKS, *at) ? ' ' : *at;
    m->before[length] = 0;
    while (!changes[t4_random_below(random, T4_COUNT(changes))](m))
        continue;
}

static const char *skip_blanks(const char *at)
{
    while (starts_with(at += strspn(at, BLANKS), "//"))
        at += strcspn(at, "\n");
    return at;
}

/* A kernel's last ret, and a jump to the next line, do nothing that a change could disturb. */
static bool does_nothing(const char *at, size_t length)
{
    const char *next = skip_blanks(at + length + 1);
    if (starts_with(at, "ret;"))
        return *next == '}';
    if (!starts_with(at, "bra"))
        return false;
    const char *label = skip_blanks(at + strcspn(at, BLANKS));
    size_t label_length = at + length - label;
    return !strncmp(next, label, label_length) && next[label_length] == ':';
}

typedef struct sample {
    mutant *mutants;
    size_t wanted, seen;
    t4_random random;
} sample;

/* Reservoir sampling: each instruction so far is equally likely to be in the sample. */
static void offer(sample *s, const mutant *m)
{
    size_t place = s->seen < s->wanted ? s->seen : t4_random_below(&s->random, s->seen + 1);
    if (place < s->wanted)
        s->mutants[place] = *m;
    s->seen++;
}

static void offer_instructions(sample *s, mutant *m)
{
    const char *text = m->file->bytes;
    int depth = 0;
    for (const char *at = text; *(at = skip_blanks(at));) {
        size_t word = strcspn(at, BLANKS ";("), length = strcspn(at, ";");
        if (*at == '{' || *at == '}') {
            depth += *at++ == '{' ? 1 : -1;
        } else if (!depth && starts_with(at, ".entry")) {
            at = skip_blanks(at + word);
            snprintf(m->kernel, sizeof m->kernel, "%.*s", (int)strcspn(at, BLANKS "("), at);
        } else if (!depth || (word && at[word - 1] == ':')) {
            at += t4_max(word, 1);
        } else {
            m->start = at - text;
            m->length = length;
            if (*at != '.' && !does_nothing(at, length))
                offer(s, m);
            at += length + (at[length] == ';');
        }
    }
}

size_t mutants_draw(const char *prefix, uint64_t seed, mutant *mutants, size_t wanted)
{
    sample s = {mutants, wanted, .random = {seed}};
    for (const t4_embedded *file = t4_embedded_files; file->path; file++) {
        const char *ending = strrchr(file->path, '.'), *name = file->path + strlen("cuda/");
        /* The probes compute nothing; they are timed. */
        if (strcmp(ending, ".ptx") != 0 || starts_with(name, "probe/") ||
            !starts_with(name, prefix))
            continue;
        mutant m = {.file = file};
        snprintf(m.module, sizeof m.module, "%.*s", (int)(ending - name), name);
        offer_instructions(&s, &m);
    }
    for (mutant *m = mutants; m < mutants + t4_min(wanted, s.seen); m++) {
        change(m, &s.random);
        m->line = 1;
        for (size_t i = 0; i < m->start; i++)
            m->line += m->file->bytes[i] == '\n';
    }
    return s.seen;
}

char *mutant_plant(const mutant *m, const char *replacement)
{
    const char *text = m->file->bytes;
    char *planted;
    int size = asprintf(&planted, "%.*s%s%s", (int)m->start, text, replacement,
                        text + m->start + m->length + !*replacement);
    return size < 0 ? NULL : planted;
}
