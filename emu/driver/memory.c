/* Device, pinned and managed memory. The last two are host memory that the emulator maps. */
#include <inttypes.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/util.h"
#include "emu/driver/work.h"

#define LABEL "allocation #"

enum {
    PITCH_ALIGNMENT = 512,
    REGISTERED_READ_ONLY = 8
};

typedef struct allocation {
    struct allocation *next, **link;
    void *start;
    size_t size;
    drv_origin origin;
    unsigned flags;
    unsigned long long number;
    drv_place place;
    bool noted_unwritten;
} allocation;

static allocation *allocations;
static size_t used_bytes;

static bool is_on_device(drv_origin origin)
{
    return origin == DRV_FROM_MALLOC || origin == DRV_FROM_GRAPH;
}

static bool is_our_host_memory(drv_origin origin)
{
    return origin == DRV_FROM_HOST_ALLOC || origin == DRV_FROM_MANAGED;
}

/* NULL for a variable, or what a kernel allocated. */
static allocation *allocation_at(const void *pointer)
{
    uint64_t start;
    if (!t4_emu_find(t4_drv_emu, (uintptr_t)pointer, &start, NULL))
        return NULL;
    return t4_drv_find(DRV_ALLOCATION, drv_pointer(start));
}

bool t4_drv_is_mapped(const void *pointer)
{
    return t4_emu_find(t4_drv_emu, (uintptr_t)pointer, NULL, NULL);
}

bool t4_drv_is_device_only(const void *pointer)
{
    const allocation *found = allocation_at(pointer);
    return found ? is_on_device(found->origin) : t4_drv_is_mapped(pointer);
}

drv_status t4_drv_adopt(void *pointer, size_t size, drv_origin origin, unsigned flags)
{
    allocation *made = t4_drv_add(DRV_ALLOCATION, pointer, sizeof *made);
    DRV_REQUIRE(made, DRV_OUT_OF_MEMORY);
    static unsigned long long last_number;
    *made = (allocation){allocations, &allocations, pointer, size, origin, .flags = flags};
    if (origin != DRV_FROM_MANAGED_VARIABLE) {
        char label[40];
        snprintf(label, sizeof label, LABEL "%llu", made->number = ++last_number);
        t4_emu_label(t4_drv_emu, (uintptr_t)pointer, label, NULL);
        t4_drv_here(&made->place);
    }
    if (allocations)
        allocations->link = &made->next;
    allocations = made;
    used_bytes += is_on_device(origin) ? size : 0;
    return DRV_OK;
}

static void forget(allocation *gone)
{
    *gone->link = gone->next;
    if (gone->next)
        gone->next->link = gone->link;
    used_bytes -= is_on_device(gone->origin) ? gone->size : 0;
    if (is_our_host_memory(gone->origin))
        munmap(gone->start, gone->size);
    t4_drv_remove(DRV_ALLOCATION, gone->start);
}

void t4_drv_forget_allocations(void)
{
    while (allocations)
        forget(allocations);
}

static void *obtain(size_t size, drv_origin origin)
{
    uint64_t address;
    if (is_on_device(origin))
        return t4_emu_alloc(t4_drv_emu, size, &address, NULL) == T4_OK ? drv_pointer(address)
                                                                       : NULL;
    void *bytes = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (bytes == MAP_FAILED)
        return NULL;
    if (t4_emu_map_host(t4_drv_emu, bytes, size, NULL) == T4_OK)
        return bytes;
    munmap(bytes, size);
    return NULL;
}

drv_status t4_drv_allocate(void **pointer, size_t size, drv_origin origin, unsigned flags)
{
    bool flags_fit = origin == DRV_FROM_MANAGED ? flags == 1 || flags == 2 : flags < 8;
    DRV_REQUIRE(pointer && flags_fit, DRV_INVALID_VALUE);
    *pointer = size ? obtain(size, origin) : NULL;
    DRV_REQUIRE(*pointer || !size, DRV_OUT_OF_MEMORY);
    return size ? t4_drv_adopt(*pointer, size, origin, flags) : DRV_OK;
}

/* A graph's memory stays, since the graph may run again. */
static drv_status release(void *pointer, drv_origin one, drv_origin other, drv_status otherwise)
{
    if (!pointer)
        return DRV_OK;
    allocation *found = t4_drv_find(DRV_ALLOCATION, pointer);
    if (found && found->origin == DRV_FROM_GRAPH && one == DRV_FROM_MALLOC)
        return DRV_OK;
    DRV_REQUIRE(found && (found->origin == one || found->origin == other), otherwise);
    t4_emu_free(t4_drv_emu, (uintptr_t)pointer, NULL);
    forget(found);
    return DRV_OK;
}

drv_status t4_drv_allocate_pitched(void **pointer, size_t *pitch, size_t width, size_t height)
{
    DRV_REQUIRE(pitch, DRV_INVALID_VALUE);
    DRV_REQUIRE(width <= DRV_MEMORY_BYTES, DRV_OUT_OF_MEMORY);
    size_t size;
    *pitch = t4_round_up(width, PITCH_ALIGNMENT);
    DRV_REQUIRE(!__builtin_mul_overflow(*pitch, height, &size), DRV_OUT_OF_MEMORY);
    return t4_drv_allocate(pointer, size, DRV_FROM_MALLOC, 0);
}

drv_status t4_drv_free(void *pointer)
{
    DRV_TRY(t4_drv_wait());
    return release(pointer, DRV_FROM_MALLOC, DRV_FROM_MANAGED, DRV_INVALID_VALUE);
}

drv_status t4_drv_free_host(void *pointer)
{
    DRV_TRY(t4_drv_wait());
    return release(pointer, DRV_FROM_HOST_ALLOC, DRV_FROM_HOST_ALLOC, DRV_INVALID_VALUE);
}

/* To a stream, either is a write of the whole allocation. */
static drv_status submit_whole(void *stream, drv_work_kind kind, void *pointer)
{
    const allocation *found = t4_drv_find(DRV_ALLOCATION, pointer);
    drv_transfer whole = {.to.start = pointer, .extent = {found ? found->size : 0, 1, 1}};
    return t4_drv_submit(stream, &(drv_work){kind, .transfer = whole});
}

drv_status t4_drv_allocate_on(void **pointer, size_t size, void *stream)
{
    drv_graph *graph;
    DRV_TRY(t4_drv_capturing(stream, &graph));
    DRV_TRY(t4_drv_allocate(pointer, size, graph ? DRV_FROM_GRAPH : DRV_FROM_MALLOC, 0));
    return submit_whole(stream, DRV_ALLOCATE, *pointer);
}

drv_status t4_drv_free_on(void *pointer, void *stream)
{
    drv_graph *graph;
    DRV_TRY(t4_drv_capturing(stream, &graph));
    DRV_TRY(submit_whole(stream, DRV_RELEASE, pointer));
    return graph ? DRV_OK : release(pointer, DRV_FROM_MALLOC, DRV_FROM_MALLOC, DRV_INVALID_VALUE);
}

drv_status t4_drv_register(void *pointer, size_t size, unsigned flags)
{
    DRV_REQUIRE(pointer && size && !t4_drv_is_device_only(pointer), DRV_INVALID_VALUE);
    DRV_REQUIRE(t4_emu_map_host(t4_drv_emu, pointer, size, NULL) == T4_OK, DRV_ALREADY_REGISTERED);
    return t4_drv_adopt(pointer, size, DRV_FROM_REGISTER, flags);
}

drv_status t4_drv_unregister(void *pointer)
{
    DRV_REQUIRE(pointer, DRV_INVALID_VALUE);
    DRV_TRY(t4_drv_wait());
    return release(pointer, DRV_FROM_REGISTER, DRV_FROM_REGISTER, DRV_NOT_REGISTERED);
}

drv_status t4_drv_device_pointer(void **on_device, void *pointer, unsigned flags)
{
    DRV_REQUIRE(on_device && !flags && t4_drv_is_mapped(pointer) && !t4_drv_is_device_only(pointer),
                DRV_INVALID_VALUE);
    *on_device = pointer;
    return DRV_OK;
}

drv_status t4_drv_host_flags(unsigned *flags, void *pointer)
{
    enum {
        MAPPED = 2
    };
    const allocation *found = allocation_at(pointer);
    DRV_REQUIRE(flags && found && !is_on_device(found->origin), DRV_INVALID_VALUE);
    *flags = found->flags | MAPPED;
    return DRV_OK;
}

bool t4_drv_is_managed(const void *pointer)
{
    const allocation *found = allocation_at(pointer);
    return found && found->origin >= DRV_FROM_MANAGED;
}

drv_status t4_drv_memory_info(size_t *available, size_t *total)
{
    if (available)
        *available = DRV_MEMORY_BYTES - used_bytes;
    if (total)
        *total = DRV_MEMORY_BYTES;
    return DRV_OK;
}

drv_status t4_drv_address_range(void **start, size_t *size, const void *pointer)
{
    uint64_t address;
    DRV_REQUIRE(t4_emu_find(t4_drv_emu, (uintptr_t)pointer, &address, size), DRV_NOT_FOUND);
    if (start)
        *start = drv_pointer(address);
    return DRV_OK;
}

/* A system call fails on a protected page, and programs read files into the idle part of a large
 * pinned buffer, so there a page must be wholly in use. Registered memory has neighbours too. */
emu_range t4_drv_guardable(emu_range used)
{
    const allocation *found = allocation_at(drv_pointer(used.start));
    uint64_t page = getpagesize();
    if (!found || (found->origin == DRV_FROM_REGISTER && found->flags & REGISTERED_READ_ONLY))
        return (emu_range){0};
    bool has_own_pages = is_our_host_memory(found->origin) ||
                         (found->origin == DRV_FROM_MANAGED_VARIABLE && page == EMU_MANAGED_PAGE);
    bool takes_parts =
        has_own_pages && (found->origin != DRV_FROM_HOST_ALLOC || found->size <= page);
    if (takes_parts || (has_own_pages && used.end == (uintptr_t)found->start + found->size))
        used.end += page - 1;
    if (!takes_parts)
        used.start += page - 1;
    return (emu_range){used.start / page * page, used.end / page * page};
}

static void say_origin(const allocation *found)
{
    char verb[64];
    snprintf(verb, sizeof verb, "  " LABEL "%llu was made", found->number);
    t4_drv_say_place(stderr, verb, &found->place);
}

void t4_drv_say_address(uint64_t address)
{
    uint64_t start;
    size_t size;
    if (!t4_emu_find(t4_drv_emu, address, &start, &size))
        return;
    const allocation *found = allocation_at(drv_pointer(address));
    fprintf(stderr, "  at offset %" PRIu64 " in ", address - start);
    if (!found || !found->number) {
        fprintf(stderr, "a variable (%zu bytes)\n", size);
        return;
    }
    fprintf(stderr, LABEL "%llu (%zu bytes)\n", found->number, size);
    say_origin(found);
}

void t4_drv_say_allocations(const char *report)
{
    for (const allocation *each = allocations; each; each = each->next) {
        char label[40];
        snprintf(label, sizeof label, LABEL "%llu ", each->number);
        if (strstr(report, label))
            say_origin(each);
    }
}

void t4_drv_note_unwritten(const void *from, size_t size, const drv_place *place)
{
    allocation *found = allocation_at(from);
    uint64_t first;
    size_t count = found && !found->noted_unwritten
                       ? t4_emu_count_unwritten(t4_drv_emu, (uintptr_t)from, size, &first)
                       : 0;
    if (!count)
        return;
    found->noted_unwritten = true;
    t4_drv_explain(DRV_OK,
                   "nothing wrote %zu of %zu bytes that are copied to the host; on a GPU they may "
                   "hold anything",
                   count, size);
    t4_drv_say_place(stderr, "  copied", place);
    t4_drv_say_address(first);
}
