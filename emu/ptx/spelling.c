/* From "add.rn.f32" to the form that runs it, and what its modifiers say. */
#include "base/util.h"
#include "emu/ptx/decoder.h"

enum {
    MAX_WORDS = 16
};

typedef struct words {
    ptx_token word[MAX_WORDS];
    int count;
} words;

#define SETS(field, value) offsetof(ptx_modifiers, field), value

/* Words that are not here, such as cache hints, change no result. */
static const struct meaning {
    const char *word;
    uint8_t field, value;
} meanings[] = {
    /* clang-format off */
    {"global", SETS(space, PTX_GLOBAL)}, {"local", SETS(space, PTX_LOCAL)},
    {"shared", SETS(space, PTX_SHARED)}, {"shared::cta", SETS(space, PTX_SHARED)},
    {"const", SETS(space, PTX_CONST)}, {"param", SETS(space, PTX_PARAM)},
    {"param::entry", SETS(space, PTX_PARAM)}, {"param::func", SETS(space, PTX_PARAM)},
    {"v2", SETS(vector, 2)}, {"v4", SETS(vector, 4)}, {"x2", SETS(vector, 2)},
    {"x4", SETS(vector, 4)}, {"v8", SETS(vector, 8)},
    {"rn", SETS(round, PTX_RN)}, {"rz", SETS(round, PTX_RZ)}, {"rm", SETS(round, PTX_RM)},
    {"rp", SETS(round, PTX_RP)}, {"rni", SETS(round, PTX_RNI)}, {"rzi", SETS(round, PTX_RZI)},
    {"rmi", SETS(round, PTX_RMI)}, {"rpi", SETS(round, PTX_RPI)},
    {"volatile", SETS(order, PTX_RELAXED)}, {"relaxed", SETS(order, PTX_RELAXED)},
    {"volatile", SETS(is_volatile, 1)}, {"nc", SETS(non_coherent, 1)},
    {"acquire", SETS(order, PTX_ACQUIRE)}, {"release", SETS(order, PTX_RELEASE)},
    {"acq_rel", SETS(order, PTX_ACQ_REL)}, {"cta", SETS(block_scope, 1)},
    {"lt", SETS(compare, 1)}, {"eq", SETS(compare, 2)}, {"le", SETS(compare, 3)},
    {"gt", SETS(compare, 4)}, {"ne", SETS(compare, 5)}, {"ge", SETS(compare, 6)},
    {"num", SETS(compare, 7)}, {"nan", SETS(compare, 8)}, {"ltu", SETS(compare, 9)},
    {"equ", SETS(compare, 10)}, {"leu", SETS(compare, 11)}, {"gtu", SETS(compare, 12)},
    {"neu", SETS(compare, 13)}, {"geu", SETS(compare, 14)}, {"lo", SETS(compare, 1)},
    {"ls", SETS(compare, 3)}, {"hi", SETS(compare, 4)}, {"hs", SETS(compare, 6)},
    {"and", SETS(operation, PTX_AND)}, {"or", SETS(operation, PTX_OR)},
    {"xor", SETS(operation, PTX_XOR)}, {"add", SETS(operation, PTX_ADD)},
    {"inc", SETS(operation, PTX_INC)}, {"dec", SETS(operation, PTX_DEC)},
    {"min", SETS(operation, PTX_MIN)}, {"max", SETS(operation, PTX_MAX)},
    {"exch", SETS(operation, PTX_EXCH)}, {"cas", SETS(operation, PTX_CAS)},
    {"lo", SETS(mode, PTX_LO)}, {"hi", SETS(mode, PTX_HI)}, {"wide", SETS(mode, PTX_WIDE)},
    {"up", SETS(mode, PTX_UP)}, {"down", SETS(mode, PTX_DOWN)}, {"bfly", SETS(mode, PTX_BFLY)},
    {"idx", SETS(mode, PTX_IDX)}, {"all", SETS(mode, PTX_ALL)}, {"any", SETS(mode, PTX_ANY)},
    {"uni", SETS(mode, PTX_UNI)}, {"ballot", SETS(mode, PTX_BALLOT)},
    {"l", SETS(mode, PTX_LEFT)}, {"r", SETS(mode, PTX_RIGHT)},
    {"f4e", SETS(mode, PTX_F4E)}, {"b4e", SETS(mode, PTX_B4E)}, {"rc8", SETS(mode, PTX_RC8)},
    {"ecl", SETS(mode, PTX_ECL)}, {"ecr", SETS(mode, PTX_ECR)}, {"rc16", SETS(mode, PTX_RC16)},
    {"finite", SETS(mode, PTX_FINITE)}, {"infinite", SETS(mode, PTX_INFINITE)},
    {"number", SETS(mode, PTX_NUMBER)}, {"notanumber", SETS(mode, PTX_NOT_A_NUMBER)},
    {"normal", SETS(mode, PTX_NORMAL)}, {"subnormal", SETS(mode, PTX_SUBNORMAL)},
    {"a", SETS(mode, PTX_MATRIX_A)}, {"b", SETS(mode, PTX_MATRIX_B)},
    {"c", SETS(mode, PTX_MATRIX_C)}, {"d", SETS(mode, PTX_MATRIX_C)},
    {"m8n8k4", SETS(shape, PTX_M8N8K4)}, {"m16n8k8", SETS(shape, PTX_M16N8K8)},
    {"m8n8k16", SETS(shape, PTX_M8N8K16)}, {"m8n8k32", SETS(shape, PTX_M8N8K32)},
    {"m8n8k128", SETS(shape, PTX_M8N8K128)}, {"m16n16k16", SETS(shape, PTX_M16N16K16)},
    {"m32n8k16", SETS(shape, PTX_M32N8K16)}, {"m8n32k16", SETS(shape, PTX_M8N32K16)},
    {"ftz", SETS(ftz, 1)}, {"sat", SETS(sat, 1)}, {"satfinite", SETS(sat, 1)},
    {"approx", SETS(approx, 1)}, {"full", SETS(approx, 1)}, {"cc", SETS(carry_out, 1)},
    {"clamp", SETS(clamp, 1)}, {"shiftamt", SETS(shift_amount, 1)}, {"to", SETS(to, 1)},
    {"po", SETS(plus_one, 1)}, {"full", SETS(full, 1)},
    {"trans", SETS(transposed, 1)}, {"arrive", SETS(arrive, 1)},
    /* clang-format on */
};

static const struct refusal {
    const char *words; /* any of these, as a name or a modifier */
    const char *why;
} refusals[] = {
    {"tex|tld4|txq|istypep", "textures are not emulated"},
    {"suld|sust|sured|suq", "surfaces are not emulated"},
    {"vadd|vsub|vabsdiff|vmin|vmax|vshl|vshr|vmad|vset", PTX_ODD_VIDEO},
    {"m16n8k16", "shape m16n8k16 needs sm_80, and a T4 is sm_75; use m16n8k8 or m8n8k16"},
    {"cp|redux|mbarrier|bf16|bf16x2|tf32|m16n8k4|m16n8k32|m16n8k64|m16n8k128|m16n8k256|relu|NaN|"
     "xorsign|createpolicy|applypriority|discard|L2::cache_hint|L2::256B|sp",
     "it needs sm_80 or later, and a T4 is sm_75"},
    {"wgmma|stmatrix|elect|mapa|getctarank|griddepcontrol|setmaxnreg|multimem|tcgen05|tensormap|"
     "cluster|shared::cluster|e4m3x2|e5m2x2|u16x2|s16x2|f32x2",
     "it needs sm_89 or later, and a T4 is sm_75"},
};

/* Whether the word is one of "a|b|c", which ends at a space. */
static bool is_among(ptx_token word, const char *choices)
{
    for (;; choices++) {
        const char *start = choices;
        while (*choices > ' ' && *choices != '|')
            choices++;
        if (choices - start == word.length && memcmp(start, word.text, word.length) == 0)
            return true;
        if (*choices != '|')
            return false;
    }
}

static bool fits(const words *given, const char *spelling)
{
    if (!is_among(given->word[0], spelling))
        return false;
    uint32_t unused = (1u << given->count) - 2;
    int last_type = 0; /* types keep their order */
    while ((spelling = strchr(spelling, ' '))) {
        bool optional = *++spelling == '?';
        int i = 1;
        for (; i < given->count; i++)
            if (unused >> i & 1 && is_among(given->word[i], spelling + optional))
                break;
        if (i == given->count && !optional)
            return false;
        if (i < given->count && t4_ptx_type_named(given->word[i].text, given->word[i].length)) {
            if (i < last_type)
                return false;
            last_type = i;
        }
        unused &= ~(1u << i);
    }
    return !unused;
}

static const ptx_form *first_fit(const words *given, const ptx_form *form)
{
    for (; form && form->spelling; form++)
        if (fits(given, form->spelling))
            return form;
    return NULL;
}

static _Noreturn void explain_misfit(ptx_reader *reader, ptx_token spelling, const words *given)
{
    for (size_t r = 0; r < T4_COUNT(refusals); r++)
        for (int i = 0; i < given->count; i++)
            if (is_among(given->word[i], refusals[r].words))
                PTX_REFUSE(reader, spelling, "cannot run '%.*s': %s", PTX_SHOW(spelling),
                           refusals[r].why);
    for (size_t f = 0; f < PTX_FAMILIES; f++)
        for (const ptx_form *form = t4_form_families[f]; form->spelling; form++)
            if (is_among(given->word[0], form->spelling))
                t4_ptx_fail(reader, spelling,
                            "unknown instruction '%.*s': on sm_75, %.*s does not take these types "
                            "and modifiers together",
                            PTX_SHOW(spelling), PTX_SHOW(given->word[0]));
    t4_ptx_fail(reader, spelling, "unknown instruction '%.*s'", PTX_SHOW(spelling));
}

static ptx_modifiers interpret(const words *given)
{
    ptx_modifiers is = {.vector = 1};
    size_t types = 0, layouts = 0;
    for (int i = 1; i < given->count; i++) {
        ptx_token word = given->word[i];
        ptx_type type = t4_ptx_type_named(word.text, word.length);
        if (type && types < T4_COUNT(is.type))
            is.type[types++] = type;
        if (is_among(word, "row|col") && layouts < T4_COUNT(is.column_major))
            is.column_major[layouts++] = word.text[0] == 'c';
        for (size_t m = 0; !type && m < T4_COUNT(meanings); m++)
            if (meanings[m].word[0] == word.text[0] && ptx_spells(word, meanings[m].word))
                ((uint8_t *)&is)[meanings[m].field] = meanings[m].value;
    }
    return is;
}

static words split(ptx_reader *reader, ptx_token spelling, const char *text)
{
    words given = {.word[0].text = text};
    for (; *text; text += strspn(text, ". \t\r\n")) {
        if (given.count == MAX_WORDS)
            t4_ptx_fail(reader, spelling, "no instruction has so many modifiers");
        size_t length = strcspn(text, ". \t\r\n");
        given.word[given.count++] = (ptx_token){.text = text, .length = length};
        text += length;
    }
    return given;
}

const ptx_instr *t4_ptx_find_spelled(ptx_decoder *decoder, ptx_token spelling)
{
    ptx_instr *in = t4_ptx_find(&decoder->spellings, 0, spelling.text, spelling.length);
    if (in)
        return in;
    ptx_reader *reader = &decoder->reader;
    in = t4_ptx_take(reader, reader->arena, sizeof *in);
    in->spelling = t4_ptx_keep(reader, decoder->kept, spelling);
    words given = split(reader, spelling, in->spelling);
    for (size_t f = 0; f < PTX_FAMILIES && !in->form; f++)
        in->form = first_fit(&given, t4_form_families[f]);
    if (!in->form)
        return NULL;
    const ptx_form *faster = decoder->module->portable ? NULL : first_fit(&given, t4_avx2_forms());
    in->run = faster ? faster->run : in->form->lane ? t4_run_lanes : in->form->run;
    in->flow = in->form->flow;
    in->kind = in->form->kind;
    in->taint = in->form->taint;
    in->is = interpret(&given);
    in->flags = in->form->flags | (strpbrk(in->form->operands, "mc") ? PTX_TOUCHES_MEMORY : 0) |
                (in->is.space == PTX_PARAM ? PTX_PASSES_PARAM : 0);
    t4_ptx_put(reader, &decoder->spellings, 0, in->spelling, spelling.length, in);
    return in;
}

ptx_instr t4_ptx_spelled(ptx_decoder *decoder, ptx_token spelling)
{
    ptx_reader *reader = &decoder->reader;
    const ptx_instr *in = t4_ptx_find_spelled(decoder, spelling);
    if (!in) {
        words given = split(reader, spelling, t4_ptx_keep(reader, reader->arena, spelling));
        explain_misfit(reader, spelling, &given);
    }
    if (in->form->least_target > decoder->module->target)
        t4_ptx_fail(reader, spelling, "'%s' needs sm_%d, but .target is sm_%u", in->spelling,
                    in->form->least_target, decoder->module->target);
    if (in->form->flags & PTX_UNMASKED && decoder->module->target >= 70 &&
        decoder->module->version >= 64)
        t4_ptx_fail(reader, spelling, "'%s' needs .sync and a mask from sm_70 on", in->spelling);
    return *in;
}
