/* Where operations run: their C twins, their PTX or their machine code on the emulator, or a GPU.
 * All four give the same bits. */
#ifndef T4TWIN_DEVICE_H
#define T4TWIN_DEVICE_H

#include "t4twin/types.h"

typedef enum t4_backend {
    T4_BACKEND_REF,
    T4_BACKEND_EMU,
    T4_BACKEND_CUDA,
    T4_BACKEND_SASS, /* the emulator, on the sm_75 machine code; all said of emu holds for it */
} t4_backend;

typedef struct t4_device t4_device;

/* A place in a device's memory: a CUdeviceptr on cuda, and a host pointer on ref. */
typedef uint64_t t4_address;

/* Zeros are the defaults, which make ref and emu a T4. A GPU has its own arch and SMs. */
typedef struct t4_device_options {
    t4_backend backend;
    t4_arch arch;
    int sms;
    const char *dispatch_file; /* a table from `t4 bench --calibrate` */
    /* cuda: the calling thread's context is used if it has one, and else this GPU's primary one. */
    int gpu;
    bool unchecked;         /* emu: leave only the bounds and alignment checks */
    bool count;             /* emu: keep the counters of t4twin/emu_stats.h */
    uint64_t schedule_seed; /* emu: if not 0, shuffle the order of warps and blocks */
    /* emu: warp instructions that a launch may run; 0 for 2^40, which any real layer stays under.
     */
    uint64_t instruction_budget;
    uint32_t clock_mhz; /* sass, with `count`: the modelled clock; 0 for 1590 */
} t4_device_options;

typedef struct t4_device_info {
    t4_backend backend;
    char name[128];
    t4_arch arch;
    /* False on a GPU whose tensor-core arithmetic is unknown here; arch is then the nearest. */
    bool arch_is_known;
    int sms;
    int modules_from_cubin; /* how the kernels used so far were loaded */
    int modules_from_ptx;
} t4_device_info;

/* Memory that the caller lends to a call, and the stream that it is ordered on. */
typedef struct t4_workspace {
    t4_address scratch; /* aligned to 16 bytes; its contents do not matter */
    size_t scratch_bytes;
    /* T4_COUNTER_BYTES, one set for each stream (CU_STREAM_PER_THREAD is another in each thread).
     * Zero them once; calls leave them zero. */
    t4_address counters;
    void *stream; /* a CUstream or cudaStream_t; NULL for the default stream */
} t4_workspace;

enum {
    T4_COUNTER_BYTES = 16384
};

T4_API const char *t4_backend_name(t4_backend backend);
T4_API t4_status t4_backend_parse(const char *name, t4_backend *backend, t4_error *error);

/* GPUs that the driver reports; 0 without a driver. */
T4_API int t4_gpu_count(void);

/* Close a device after all that was made on it. */
T4_API t4_status t4_device_open(const t4_device_options *options, t4_device **device,
                                t4_error *error);
T4_API void t4_device_close(t4_device *device);
T4_API t4_device_info t4_device_describe(t4_device *device);

/* The emulator behind an emu device, for its counters; NULL for any other. */
T4_API struct t4_emu *t4_device_emulator(t4_device *device);

/* Memory aligned to 256 bytes. A size of 0 gives address 0, which may be freed. */
T4_API t4_status t4_device_alloc(t4_device *device, size_t size, t4_address *address,
                                 t4_error *error);
T4_API void t4_device_free(t4_device *device, t4_address address);

/* These are ordered on the default stream, and are complete when they return. */
T4_API t4_status t4_device_write(t4_device *device, t4_address address, const void *bytes,
                                 size_t size, t4_error *error);
T4_API t4_status t4_device_read(t4_device *device, t4_address address, void *bytes, size_t size,
                                t4_error *error);
T4_API t4_status t4_device_fill(t4_device *device, t4_address address, uint8_t value, size_t size,
                                t4_error *error);

/* Waits for a stream, and reports a fault of any kernel on it. */
T4_API t4_status t4_device_wait(t4_device *device, void *stream, t4_error *error);

/* A workspace on the default stream, with its counters zeroed. */
T4_API t4_status t4_workspace_create(t4_device *device, size_t scratch_bytes,
                                     t4_workspace *workspace, t4_error *error);
T4_API void t4_workspace_destroy(t4_device *device, t4_workspace *workspace);

/* Counters that the device keeps for a stream until it is closed, for a caller that would rather
 * not. Each thread's CU_STREAM_PER_THREAD gets a set of its own. So does each graph capture, during
 * which the first call may come; that set is reused once the graph and its instantiations are gone.
 */
T4_API t4_status t4_stream_counters(t4_device *device, void *stream, t4_address *counters,
                                    t4_error *error);

/* Runs any kernel from PTX text on emu, from a cubin on sass, or from either on cuda, and waits for
 * it. */
typedef struct t4_ptx_launch {
    const char *file_name; /* for messages */
    const char *ptx;
    size_t ptx_size;
    const char *kernel;
    uint32_t grid[3];
    uint32_t block[3];
    uint32_t shared_bytes;
    const void *const *args; /* a pointer to each parameter's value */
    size_t arg_count;
} t4_ptx_launch;

T4_API t4_status t4_device_run_ptx(t4_device *device, const t4_ptx_launch *launch, t4_error *error);

#endif
