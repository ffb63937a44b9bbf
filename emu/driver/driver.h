/* The emulated GPU as a CUDA driver sees it: one device with its modules, memory, streams and
 * graphs. It is a library of its own, which emu/cudart and emu/libcuda share in a process, and to
 * which they give names and layouts. Flags, attributes and kinds have CUDA's numbers, which its
 * runtime and its driver share.
 *
 * Work runs on the calling thread as soon as it is queued, which is an order that every stream and
 * event allows. One lock guards all the state: the caller holds it, and has called t4_drv_start. */
#ifndef T4_EMU_DRIVER_DRIVER_H
#define T4_EMU_DRIVER_DRIVER_H

#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "emu/core/limits.h"
#include "emu/core/observe.h"

/* The numbers are those of both CUresult and cudaError_t. Only the runtime has 9, 12, 13 and 98. */
typedef enum drv_status {
    DRV_OK,
    DRV_INVALID_VALUE = 1,
    DRV_OUT_OF_MEMORY = 2,
    DRV_NOT_INITIALIZED = 3,
    DRV_INVALID_CONFIGURATION = 9,
    DRV_INVALID_PITCH = 12,
    DRV_INVALID_SYMBOL = 13,
    DRV_INVALID_FUNCTION = 98,
    DRV_INVALID_DEVICE = 101,
    DRV_INVALID_CONTEXT = 201,
    DRV_NO_BINARY_FOR_GPU = 209,
    DRV_UNSUPPORTED_LIMIT = 215,
    DRV_INVALID_PTX = 218,
    DRV_FILE_NOT_FOUND = 301,
    DRV_INVALID_HANDLE = 400,
    DRV_ILLEGAL_STATE = 401,
    DRV_NOT_FOUND = 500,
    DRV_ILLEGAL_ADDRESS = 700,
    DRV_LAUNCH_OUT_OF_RESOURCES = 701,
    DRV_LAUNCH_TIMEOUT = 702,
    DRV_ASSERT = 710,
    DRV_ALREADY_REGISTERED = 712,
    DRV_NOT_REGISTERED = 713,
    DRV_MISALIGNED_ADDRESS = 716,
    DRV_LAUNCH_FAILED = 719,
    DRV_COOPERATIVE_LAUNCH_TOO_LARGE = 720,
    DRV_NOT_SUPPORTED = 801,
    DRV_CAPTURE_UNSUPPORTED = 900,
    DRV_CAPTURE_UNMATCHED = 903,
    DRV_CAPTURED_EVENT = 907,
    DRV_GRAPH_UPDATE_FAILED = 910,
} drv_status;

#define DRV_NAME "Tesla T4"
#define DRV_UUID "t4twin emulator"
#define DRV_PCI_BUS_ID "0000:00:04.0"

/* What deviceQuery shows on a T4 with ECC on. */
#define DRV_MEMORY_BYTES UINT64_C(15655829504)

#define DRV_TRY(call)                                                                              \
    do {                                                                                           \
        drv_status try_error = (call);                                                             \
        if (try_error != DRV_OK)                                                                   \
            return try_error;                                                                      \
    } while (0)

#define DRV_REQUIRE(condition, error)                                                              \
    do {                                                                                           \
        if (!(condition))                                                                          \
            return (error);                                                                        \
    } while (0)

#define DRV_UNUSED __attribute__((unused))

/* Holds the lock until the function returns. */
#define DRV_LOCK() DRV_UNUSED __attribute__((cleanup(t4_drv_unlock))) int locked = t4_drv_lock()

#pragma GCC visibility push(default)

/* places.c */
enum {
    DRV_SHOWN_FRAMES = 3,
    DRV_SCRIPT_BYTES = 160
};

/* Where a call came from: lines of a script, innermost first, or else return addresses. */
typedef struct drv_place {
    void *frames[16];
    char script[DRV_SHOWN_FRAMES][DRV_SCRIPT_BYTES];
} drv_place;

/* An ABI may set it for the length of a call. */
extern _Thread_local char t4_drv_script[DRV_SHOWN_FRAMES][DRV_SCRIPT_BYTES];
void t4_drv_here(drv_place *place);
void t4_drv_say_place(FILE *to, const char *verb, const drv_place *place);
uint64_t t4_drv_hash_place(const drv_place *place);

/* context.c */
extern t4_emu *t4_drv_emu;
extern bool t4_drv_checks_races;
extern int t4_drv_images; /* what may run, as base/exec.h has it */
int t4_drv_lock(void);
void t4_drv_unlock(const int *locked);

/* Starts the device if need be. Returns the error of a failed kernel, once a wait has seen it. */
drv_status t4_drv_start(void);

/* Only the lock is needed. It fails if managed variables that the host uses cannot be loaded again.
 */
drv_status t4_drv_reset(void);

/* Reports the last launch's faults. Of those that a GPU would stop for, the program learns when it
 * next waits, as it sees a kernel's output then. */
void t4_drv_kernel_failed(const t4_error *error, const drv_place *launched);

/* False if a fault with this identity has been asked about before. */
bool t4_drv_is_new_fault(uint64_t identity);

/* Prints a report, which the exit statuses of this process and of `t4 exec` will show. */
void t4_drv_report(const char *text);

/* Whether a kernel has stopped short, after which no work runs. */
bool t4_drv_has_failed(void);

/* For each chain of pending work, the number of the last piece that comes first. See order.h. */
enum {
    DRV_CHAINS = 128
};
typedef struct drv_clock {
    uint64_t known[DRV_CHAINS];
} drv_clock;

drv_status t4_drv_wait(void);
drv_status t4_drv_wait_until(const drv_clock *clock);

/* messages.c. These two say why, and return the error. A refusal is of what a GPU would do, and
 * makes `t4 exec` exit with 2. */
drv_status t4_drv_explain(drv_status error, const char *format, ...)
    __attribute__((format(printf, 2, 3)));
drv_status t4_drv_refuse(drv_status error, const char *format, ...)
    __attribute__((format(printf, 2, 3)));
void t4_drv_give_verdict(char verdict);

/* siblings.c: dlopen, of one of the libraries in our own folder. */
void *t4_drv_open_sibling(const char *name);

/* current.c. These need only the lock. */
extern char t4_drv_primary[];
extern bool t4_drv_initialised;

void *t4_drv_current_context(void);
drv_status t4_drv_check_context(void);
drv_status t4_drv_push_context(void *context);
drv_status t4_drv_pop_context(void **context);
drv_status t4_drv_set_context(void *context);
drv_status t4_drv_create_context(void **made);
drv_status t4_drv_destroy_context(void *gone);
bool t4_drv_primary_is_active(void);
void t4_drv_retain_primary(void);
drv_status t4_drv_release_primary(void);

/* The runtime initialises the driver, and gives a thread that has no context the primary one. */
void t4_drv_enter_runtime(void);

/* registry.c: what each pointer that a program hands us stands for. */
typedef enum drv_kind {
    DRV_KERNEL,
    DRV_VARIABLE,
    DRV_ALLOCATION,
    DRV_STREAM,
    DRV_EVENT,
    DRV_GRAPH,
    DRV_EXECUTABLE,
    DRV_NODE,
    DRV_POOL,
    DRV_OBJECT,
    DRV_IMAGE,
    DRV_CONTEXT
} drv_kind;

/* Makes a zeroed object, which a NULL key makes its own handle. NULL if memory ran out. */
void *t4_drv_add(drv_kind kind, const void *key, size_t size);
void *t4_drv_find(drv_kind kind, const void *key);
void t4_drv_remove(drv_kind kind, const void *key);

/* modules.c */
typedef struct drv_module drv_module;

typedef struct drv_kernel {
    drv_module *module;
    struct drv_kernel *next;
    const void *handle;
    const char *name;
    t4_emu_module *loaded; /* NULL until what follows is known */
    t4_emu_kernel description;
    unsigned registers;
    int max_dynamic_shared, carveout;
} drv_kernel;

/* These five need only the lock, and borrow their pointers. `units` is NULL or, after nvcc -rdc,
 * each file's own fat binary and then NULL. */
drv_status t4_drv_add_module(drv_module **module, const void *fatbin, const void *const *units);
void t4_drv_remove_module(drv_module *module);
drv_status t4_drv_add_kernel(drv_module *module, const void *handle, const char *name);
drv_status t4_drv_add_variable(drv_module *module, void *host, const char *name, bool managed);
drv_status t4_drv_share_managed_variables(drv_module *module);

drv_status t4_drv_load_module(drv_module *module, t4_emu_module **loaded);
drv_status t4_drv_kernel(const void *function, drv_kernel **kernel);

/* The address of `size` bytes at an offset in a __device__, __constant__ or managed variable. */
drv_status t4_drv_symbol(const void *symbol, size_t offset, size_t size, void **address);
drv_status t4_drv_symbol_size(size_t *size, const void *symbol);
void t4_drv_forget_modules(void);
drv_status t4_drv_restore_managed_variables(void);

/* images.c */
typedef struct drv_image drv_image;

/* `size` is SIZE_MAX if only the code itself tells it. PTX ends with a NUL. */
drv_status t4_drv_load_image(drv_image **loaded, const void *code, size_t size);
drv_status t4_drv_unload_image(drv_image *gone);
drv_status t4_drv_image_kernel(const void **handle, drv_image *image, const char *name);
drv_status t4_drv_image_variable(void **address, size_t *size, drv_image *image, const char *name);

/* kernels.c */
unsigned t4_drv_max_threads(const drv_kernel *kernel);
int t4_drv_blocks_per_sm(const drv_kernel *kernel, unsigned threads, size_t dynamic_shared);
drv_status t4_drv_occupancy(int *blocks, const void *function, int threads, size_t dynamic_shared);
drv_status t4_drv_available_shared(size_t *bytes, const void *function, int blocks, int threads);
drv_status t4_drv_set_kernel_attribute(const void *function, int attribute, int value);
drv_status t4_drv_param_info(const void *function, size_t index, size_t *offset, size_t *size);

/* memory.c */
typedef enum drv_origin {
    DRV_FROM_MALLOC,
    DRV_FROM_GRAPH,
    DRV_FROM_HOST_ALLOC,
    DRV_FROM_REGISTER,
    DRV_FROM_MANAGED,
    DRV_FROM_MANAGED_VARIABLE
} drv_origin;

drv_status t4_drv_allocate(void **pointer, size_t size, drv_origin origin, unsigned flags);
drv_status t4_drv_adopt(void *pointer, size_t size, drv_origin origin, unsigned flags);
void t4_drv_forget_allocations(void);
drv_status t4_drv_allocate_pitched(void **pointer, size_t *pitch, size_t width, size_t height);
drv_status t4_drv_free(void *pointer);
drv_status t4_drv_free_host(void *pointer);
drv_status t4_drv_allocate_on(void **pointer, size_t size, void *stream);
drv_status t4_drv_free_on(void *pointer, void *stream);
drv_status t4_drv_register(void *pointer, size_t size, unsigned flags);
drv_status t4_drv_unregister(void *pointer);
drv_status t4_drv_device_pointer(void **on_device, void *pointer, unsigned flags);
drv_status t4_drv_host_flags(unsigned *flags, void *pointer);
drv_status t4_drv_memory_info(size_t *available, size_t *total);

/* For reports: where the allocation that holds an address, or each that a text names, was made. */
void t4_drv_say_address(uint64_t address);
void t4_drv_say_allocations(const char *report);

/* Gives a note, once for an allocation, if nothing wrote some of what the host is about to get. */
void t4_drv_note_unwritten(const void *from, size_t size, const drv_place *place);

/* The pages that may be protected while work uses these bytes of the host's memory; maybe none. */
emu_range t4_drv_guardable(emu_range used);

drv_status t4_drv_address_range(void **start, size_t *size, const void *pointer);

/* Whether kernels can reach this pointer, and whether only they can. */
bool t4_drv_is_mapped(const void *pointer);
bool t4_drv_is_device_only(const void *pointer);
bool t4_drv_is_managed(const void *pointer);

/* The emulator's own addresses lie above any that a process has. */
static inline bool t4_drv_is_device_address(const void *pointer)
{
    return (uintptr_t)pointer >> 48 != 0;
}

static inline void *drv_pointer(uint64_t address)
{
    return (void *)(uintptr_t)address; // NOLINT(performance-no-int-to-ptr)
}

/* pools.c */
typedef struct drv_pool drv_pool;

drv_status t4_drv_create_pool(drv_pool **made);
drv_status t4_drv_destroy_pool(drv_pool *gone);
drv_status t4_drv_default_pool(drv_pool **found, int device);
drv_status t4_drv_current_pool(drv_pool **found, int device);
drv_status t4_drv_choose_pool(int device, drv_pool *chosen);
drv_status t4_drv_trim_pool(drv_pool *chosen);
drv_status t4_drv_set_pool_attribute(drv_pool *chosen, int attribute, const void *value);
drv_status t4_drv_get_pool_attribute(drv_pool *chosen, int attribute, void *value);
drv_status t4_drv_allocate_from(void **pointer, size_t size, drv_pool *chosen, void *stream);

/* device.c */
typedef struct drv_property {
    enum {
        DRV_INT,
        DRV_INT_BEFORE_13,
        DRV_SIZE
    } kind; /* of its field in cudaDeviceProp */
    int attribute;
    uint64_t value;
} drv_property;

typedef struct drv_settings {
    unsigned flags;
    int cache_preference;
} drv_settings;

/* The properties end with an empty row. They and t4_drv_attribute need no lock. */
extern const drv_property t4_drv_properties[];
extern drv_settings t4_drv_settings;

drv_status t4_drv_attribute(int *value, int attribute);
drv_status t4_drv_set_flags(unsigned flags);
drv_status t4_drv_set_limit(unsigned limit, size_t value);
drv_status t4_drv_get_limit(size_t *value, unsigned limit);
void t4_drv_reset_settings(void);

#pragma GCC visibility pop

#endif
