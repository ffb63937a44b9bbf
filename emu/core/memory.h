/* The emulated GPU's address space.
 *
 * A generic address whose upper word names a window is an offset into that space. Any other is
 * global. Allocations lie far apart and addresses are never used again, so a stray or stale
 * pointer hits nothing. */
#ifndef T4_EMU_CORE_MEMORY_H
#define T4_EMU_CORE_MEMORY_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "t4twin/error.h"

enum {
    EMU_WINDOW_SHARED = 0x1fff0,
    EMU_WINDOW_LOCAL,
    EMU_WINDOW_CONST,
    EMU_WINDOW_PARAM,
    EMU_WINDOW_CODE,
};

typedef enum emu_origin {
    EMU_FROM_HOST_CALL, /* t4_emu_alloc */
    EMU_FROM_HOST_MEMORY,
    EMU_FROM_KERNEL_HEAP,
    EMU_FROM_GLOBAL_VARIABLE,
    EMU_FROM_MANAGED_VARIABLE,
    EMU_FROM_CONST_VARIABLE,
} emu_origin;

typedef struct emu_allocation {
    uint64_t address;
    uint64_t size;
    uint8_t *bytes;
    void *storage;    /* what to free; NULL for the caller's memory */
    uint8_t *written; /* a bit for each byte; NULL when all count as written */
    emu_origin origin;
    char label[96];
    struct emu_shadow *shadow;   /* during a checked launch */
    struct emu_traffic *traffic; /* during a counted launch */
    atomic_int waits;            /* during a checked launch; see emu/check/dropped.c */
    void *marks;                 /* during an observed launch */
} emu_allocation;

typedef struct emu_memory {
    emu_allocation **sorted; /* by address */
    size_t count, capacity;
    uint64_t next_global, next_const;
    uint64_t used, limit, heap_used, heap_limit;
    bool tracks_writes;
} emu_memory;

void t4_memory_init(emu_memory *memory, uint64_t limit, bool tracks_writes);
void t4_memory_destroy(emu_memory *memory);

/* Zeroed. Variables count as written. */
t4_status t4_memory_allocate(emu_memory *memory, emu_origin origin, uint64_t size,
                             emu_allocation **allocation, t4_error *error);
t4_status t4_memory_map(emu_memory *memory, void *bytes, uint64_t size, t4_error *error);
void t4_memory_free(emu_memory *memory, emu_allocation *allocation);

/* The allocation that holds the address, or that is empty and starts there; else NULL. */
emu_allocation *t4_memory_find(const emu_memory *memory, uint64_t address);
emu_allocation *t4_memory_nearest(const emu_memory *memory, uint64_t address);

void t4_memory_mark_written(emu_allocation *allocation, uint64_t offset, uint64_t size);

/* Gives a range the written bits of another. */
t4_status t4_memory_copy_written(emu_allocation *to, uint64_t to_offset, const emu_allocation *from,
                                 uint64_t from_offset, uint64_t size, t4_error *error);

#endif
