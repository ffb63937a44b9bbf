/* The executor: bytes become a well-formed kernel of any instructions, with branches, calls and
 * wild addresses. It may fault, but AVX2 and the portable path must agree, and ASan stay quiet. */
#include <stdio.h>
#include <stdlib.h>

#include "fuzz/support/ptx_writer.h"

enum {
    MAX_INSTRUCTIONS = 40
};

static const ptx_form *choose_form(ptx_writer *writer)
{
    const ptx_form *family = t4_form_families[ptx_writer_choose(writer, PTX_FAMILIES)];
    unsigned count = 1;
    while (family[count].spelling)
        count++;
    return &family[ptx_writer_choose(writer, count)];
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    ptx_writer writer = {.choices = data, .choices_left = size};
    unsigned flags = ptx_writer_choose(&writer, 256);
    t4_emu_options options = {.unchecked = flags & 1,
                              .allow_races = flags & 2,
                              .count = (flags & 0x1c) == 0x1c,
                              .schedule_seed = flags >> 5,
                              .instruction_budget = 4000,
                              .memory_bytes = 1 << 24};
    ptx_writer_begin(&writer);
    for (int i = 0; i < MAX_INSTRUCTIONS && writer.choices_left; i++) {
        if (ptx_writer_choose(&writer, 8) == 7)
            ptx_writer_label(&writer);
        ptx_writer_instruction(&writer, choose_form(&writer));
    }
    ptx_writer_end(&writer);
    t4_error error;
    if (!ptx_writer_paths_agree(&writer, options, flags, &error)) {
        fprintf(stderr, "%s\nFAIL: AVX2 and the portable path differ on the kernel above\n",
                writer.text);
        abort();
    }
    return 0;
}
