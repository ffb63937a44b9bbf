/* The environment through which `t4 exec` and the stand-in CUDA runtime speak. */
#ifndef T4_BASE_EXEC_H
#define T4_BASE_EXEC_H

/* Fifteen numbers: unchecked, allow_races, allow_unwritten, strict_fences, arch, what may run,
 * whether to trace, the traced thread and block, schedule_seed and instruction_budget. */
#define T4_EXEC_OPTIONS "T4_EXEC_OPTIONS"

/* The two options that are text; unset for NULL. */
#define T4_EXEC_ALLOWED_SITES "T4_EXEC_ALLOWED_SITES"
#define T4_EXEC_TRACED_KERNEL "T4_EXEC_TRACED_KERNEL"

/* A file to which the runtime adds a letter for each fault or refusal, and for its first trace. */
#define T4_EXEC_VERDICT "T4_EXEC_VERDICT"

/* The cure for a program whose own runtime cannot be replaced. */
#define T4_EXEC_LINK_SHARED                                                                        \
    "link it with nvcc -cudart shared (in CMake, set CMAKE_CUDA_RUNTIME_LIBRARY to Shared)"

/* What may run. With both, a module's PTX goes first. */
enum {
    T4_EXEC_PTX = 1,
    T4_EXEC_MACHINE_CODE = 2
};

enum {
    T4_EXEC_FAULTED = 'f',
    T4_EXEC_REFUSED = 'r',
    T4_EXEC_TRACED = 't'
};

#endif
