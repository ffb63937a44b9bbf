/* Writes well-formed kernels from the emulator's own table of forms, and runs them. */
#ifndef T4_FUZZ_SUPPORT_PTX_WRITER_H
#define T4_FUZZ_SUPPORT_PTX_WRITER_H

#include "emu/ops/form.h"
#include "t4twin/emu.h"

enum {
    PTX_WRITER_LABELS = 4,
    PTX_WRITER_THREADS = 64,
    PTX_WRITER_THREAD_BYTES = 256, /* of the buffer: a thread's registers, before and after */
    PTX_WRITER_BUFFER_BYTES = 2 * PTX_WRITER_THREADS * PTX_WRITER_THREAD_BYTES,
};

/* Each choice takes one byte, and zeros follow the last. */
typedef struct ptx_writer {
    const uint8_t *choices;
    size_t choices_left;
    unsigned labels;
    size_t length;
    char text[1 << 15];
} ptx_writer;

unsigned ptx_writer_choose(ptx_writer *writer, unsigned count);
void ptx_writer_begin(ptx_writer *writer);
void ptx_writer_label(ptx_writer *writer);
void ptx_writer_instruction(ptx_writer *writer, const ptx_form *form);
void ptx_writer_end(ptx_writer *writer);

/* Runs the kernel with and without AVX2, on values that lean to the edges. False if they differ.
 * The outcome of the second run is left in `error`. */
bool ptx_writer_paths_agree(const ptx_writer *writer, t4_emu_options options, uint64_t seed,
                            t4_error *error);

#endif
