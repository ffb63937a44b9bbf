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
    bool for_ptxas; /* no guards, and every operand is there, in a register of its size */
    unsigned labels;
    unsigned result; /* the number of the last instruction's register, and its type */
    ptx_type result_type;
    size_t length;
    char text[1 << 15];
} ptx_writer;

unsigned ptx_writer_choose(ptx_writer *writer, unsigned count);
void ptx_writer_put(ptx_writer *writer, const char *format, ...)
    __attribute__((format(printf, 2, 3)));
void ptx_writer_begin(ptx_writer *writer);
void ptx_writer_label(ptx_writer *writer);
void ptx_writer_instruction(ptx_writer *writer, const ptx_form *form);
void ptx_writer_end(ptx_writer *writer);

/* Values for the buffer that lean to the edges. */
void ptx_writer_fill(uint32_t *words, uint64_t seed);

/* Runs the kernel from its text, unfused, or its cubin, on a buffer that it leaves changed. */
t4_status ptx_writer_run(const char *code, size_t size, const t4_emu_options *options,
                         uint32_t *words, t4_error *error);

/* Runs the kernel with and without AVX2. False if they differ.
 * The outcome of the second run is left in `error`. */
bool ptx_writer_paths_agree(const ptx_writer *writer, t4_emu_options options, uint64_t seed,
                            t4_error *error);

#endif
