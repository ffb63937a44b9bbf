/* The two executors: bytes become a kernel of arithmetic, tangled loops, calls and memory, whose
 * results no schedule can change. Its PTX and ptxas's machine code must leave the same bits, and
 * raise no check. It needs T4_PTXAS in the environment, as make sets it. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/random.h"
#include "base/util.h"
#include "fuzz/support/assembler.h"
#include "fuzz/support/ptx_writer.h"

enum {
    STEPS = 40
};

/* ptxas may drop or reorder an operation, which changes only a NaN's payload. */
static void settle_nan(ptx_writer *w)
{
    unsigned r = w->result, bits = ptx_bits(w->result_type);
    if (w->result_type == PTX_F16X2)
        ptx_writer_put(
            w,
            "set.nan.u32.f16x2 %%word, %%w32_%u, %%w32_%u;\nor.b32 %%w32_%u, %%w32_%u, %%word;\n",
            r, r, r, r);
    else if (ptx_is_float(w->result_type))
        ptx_writer_put(w, "setp.nan.f%u %%p, %%w%u_%u, %%w%u_%u;\n@%%p mov.b%u %%w%u_%u, -1;\n",
                       bits, bits, r, bits, r, bits, bits, r);
}

static void write_arithmetic(ptx_writer *w)
{
    static const ptx_form *const families[] = {t4_integer_forms, t4_bit_forms, t4_float_forms,
                                               t4_compare_forms, t4_convert_forms};
    const ptx_form *family = families[ptx_writer_choose(w, T4_COUNT(families))];
    unsigned count = 1;
    while (family[count].spelling)
        count++;
    const ptx_form *form = &family[ptx_writer_choose(w, count)];
    /* Branches do not keep the carry, PTX leaves fns open for most operands, and ptxas 13.0 loses
     * lop3's predicate in a loop. */
    if ((family == t4_integer_forms && strstr(form->spelling, "c ")) ||
        strstr(form->spelling, "fns") || !form->lane)
        return;
    size_t before = w->length;
    ptx_writer_instruction(w, form);
    /* The emulator takes .ftz and .sat in more conversions than ptxas does. ptxas 13.0 widens
     * abs.s16 without wrapping it, and can clamp the count of shr.s16 wrongly. */
    const char *text = w->text + before;
    if (strstr(text, "abs.s16") || strstr(text, "shr.s16") ||
        (family == t4_convert_forms && ((strstr(text, ".ftz") && !strstr(text, ".f32")) ||
                                        (strstr(text, "cvt.sat") && !strstr(text, ".f")))))
        w->text[w->length = before] = '\0';
    else
        settle_nan(w);
}

/* A branch, as compilers write it: ptxas 13.0 gets a guard on `set` of 16-bit values wrong. */
static void write_skipped(ptx_writer *w, unsigned predicate)
{
    size_t label = w->length;
    ptx_writer_put(w, "@%%w1_%u bra past%zu;\n", predicate, label);
    write_arithmetic(w);
    ptx_writer_put(w, "past%zu:\n", label);
}

static void write_step(ptx_writer *w)
{
    unsigned kind = ptx_writer_choose(w, 16), a = ptx_writer_choose(w, 8),
             b = ptx_writer_choose(w, 8);
    if (kind == 0)
        ptx_writer_label(w);
    else if (kind <= 2) /* backwards too, so it counts its turns */
        ptx_writer_put(w,
                       "add.u32 %%turns, %%turns, 1;\nsetp.lt.and.u32 %%p, %%turns, 12, "
                       "%%w1_%u;\n@%%p bra L%u;\n",
                       a, b % PTX_WRITER_LABELS);
    else if (kind == 3)
        ptx_writer_put(w, "call (%%w32_%u), again, (%%w32_%u);\n", a, b);
    else if (kind == 4)
        ptx_writer_put(w,
                       "and.b32 %%word, %%w32_%u, 12;\nmov.u32 %%place, stack;\nadd.u32 %%place, "
                       "%%place, %%word;\n"
                       "st.local.u32 [%%place], %%w32_%u;\nld.local.u64 %%w64_%u, [stack+%u];\n",
                       a, b, a, b % 2 * 8);
    else if (kind == 5)
        ptx_writer_put(w, "atom.%s %%w%u_%u, [%%generic], %%w%u_%u;\n",
                       b % 2 ? "min.s64" : "inc.u32", 32 << b % 2, a, 32 << b % 2, b);
    else if (kind == 6)
        ptx_writer_put(w, "@%%w1_%u red.global.add.u32 [%%all+%d], %%w32_%u;\n", a,
                       PTX_WRITER_THREAD_BYTES - 4, b);
    else if (kind <= 9)
        write_skipped(w, a);
    else
        write_arithmetic(w);
}

static void write_kernel(ptx_writer *w)
{
    ptx_writer_begin(w);
    ptx_writer_put(w,
                   ".reg .pred %%p;\n.reg .b32 %%turns, %%word, %%place;\nmov.u32 %%turns, 0;\n"
                   "st.local.v2.u64 [stack], {%%w64_0, %%w64_1};\nst.u64 [%%generic], %%w64_2;\n");
    for (int i = 0; i < STEPS && w->choices_left; i++)
        write_step(w);
    while (w->labels < PTX_WRITER_LABELS)
        ptx_writer_label(w);
    ptx_writer_put(w, "shfl.sync.bfly.b32 %%w32_0, %%w32_0, 5, 31, -1;\n");
    ptx_writer_end(w);
}

static void require(bool holds, const ptx_writer *w, const char *why)
{
    if (holds)
        return;
    fprintf(stderr, "%s\nFAIL: in the kernel above, %s\n", w->text, why);
    abort();
}

int LLVMFuzzerInitialize(PTX_UNUSED const int *count, PTX_UNUSED char ***arguments)
{
    if (have_assembler())
        return 0;
    puts("SKIP T4_PTXAS names no ptxas\n0 passed, 0 failed, 1 skipped");
    exit(0);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    /* ptxas takes longer to start than to assemble, so a short input is drawn out. */
    uint8_t choices[16 * STEPS];
    t4_random random = {0};
    for (size_t i = 0; i < sizeof choices; i++) {
        random.state += i < size ? data[i] : 0;
        choices[i] = i < size ? data[i] : t4_random_bits(&random);
        random.state = t4_random_bits(&random);
    }
    ptx_writer w = {.choices = choices, .choices_left = sizeof choices, .for_ptxas = true};
    unsigned flags = ptx_writer_choose(&w, 256);
    write_kernel(&w);

    static uint32_t words[2][PTX_WRITER_BUFFER_BYTES / 4];
    t4_emu_options options = {.threads = 1, .schedule_seed = flags >> 6, .portable = flags & 1};
    t4_error error;
    char *cubin, why[100];
    size_t cubin_size;
    ptx_writer_fill(words[0], flags);
    memcpy(words[1], words[0], sizeof words[1]);
    require(!assemble(w.text, flags & 6 ? "--fmad=false" : "--fmad=false -O1", &cubin, &cubin_size,
                      &error),
            &w, error.message);
    require(!ptx_writer_run(w.text, w.length, &options, words[0], &error), &w, error.message);
    require(!ptx_writer_run(cubin, cubin_size, &options, words[1], &error), &w, error.message);
    free(cubin);
    for (size_t i = 0; i < T4_COUNT(words[0]); i++) {
        if (words[0][i] == words[1][i])
            continue;
        snprintf(why, sizeof why, "thread %zu leaves %08x at offset %zu, and its machine code %08x",
                 4 * i / PTX_WRITER_THREAD_BYTES, words[0][i], 4 * i % PTX_WRITER_THREAD_BYTES,
                 words[1][i]);
        require(false, &w, why);
    }
    return 0;
}
