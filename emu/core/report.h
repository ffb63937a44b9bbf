/* Reports of faults in a kernel. */
#ifndef T4_EMU_CORE_REPORT_H
#define T4_EMU_CORE_REPORT_H

#include <stdarg.h>

#include "emu/core/machine.h"

/* Text that is cut off when full. */
typedef struct emu_text {
    char chars[sizeof(t4_error){0}.message];
    size_t length;
} emu_text;

void t4_say(emu_text *text, const char *format, ...) __attribute__((format(printf, 2, 3)));

/* "thread (1,0,0) of block (2,0,0)" */
void t4_say_thread(emu_text *text, const emu_launch *launch, uint64_t block, uint32_t thread);

/* "kernel.cu:12 (kernel.ptx:80: ld.global.f32)", and any header that was inlined there. */
void t4_say_place(emu_text *text, const ptx_program *program, const ptx_instr *in);

/* "global address 0x..., offset 8 in 'x' (64 bytes)", from a generic address. */
void t4_say_address(emu_text *text, const emu_launch *launch, uint64_t address);

/* Two indented lines: which thread, and where, with the calls that led there. */
void t4_say_culprit(emu_text *text, const emu_warp *warp, const ptx_instr *in, unsigned lane);

/* Starts a report with the fault's name and the kernel's. */
void t4_say_heading(emu_text *text, const emu_launch *launch, t4_emu_fault fault);

/* A whole report: the heading, these words, and the culprit. */
void t4_say_fault(emu_text *text, const emu_warp *warp, const ptx_instr *in, unsigned lane,
                  t4_emu_fault fault, const char *format, va_list args);

/* These stop the launch, and unwind the worker. Only the first to do so is heard. */
_Noreturn void t4_stop(emu_worker *worker, t4_status status, t4_emu_fault fault,
                       const char *report);
_Noreturn void t4_fault(emu_warp *warp, const ptx_instr *in, unsigned lane, t4_emu_fault fault,
                        const char *format, ...) __attribute__((format(printf, 5, 6)));

/* For a launch that cannot finish: says where the worker's threads are. */
_Noreturn void t4_fault_stuck(emu_worker *worker, const emu_block *only, t4_emu_fault fault,
                              const char *why);

#endif
