/* Benchmarks and microbenchmarks. They need a cuda device. docs/performance.md has the method. */
#ifndef T4TWIN_BENCH_H
#define T4TWIN_BENCH_H

#include "t4twin/matmul.h"

enum {
    T4_MAX_SAMPLES = 101,
    T4_REPLAY_MAX_SIZE = 1 << 18
};

/* Microseconds a call. */
typedef struct t4_timing {
    double median_us, p10_us, p90_us;
    double samples_us[T4_MAX_SAMPLES];
    int sample_count;
    /* From NVML, while the calls ran; 0 without it. */
    double sm_mhz, memory_mhz, watts;
} t4_timing;

typedef struct t4_bench_result {
    const char *op;
    const char *format;
    int64_t m, n, k;
    const char *variant;
    const char *skipped; /* why there is no timing, or NULL */
    t4_timing timing;
    double bytes; /* the least that the call must move and compute */
    double flops;
    double floor_us; /* the median of this cell's floor; 0 if it has none */
} t4_bench_result;

typedef void t4_bench_callback(void *context, const t4_bench_result *result);

/* Zeros and NULLs leave the choice to each operation's own list of cells. */
typedef struct t4_bench_options {
    const char *op;
    const char *format;
    int64_t m, n, k;
    t4_dtype x_dtype; /* of the matmul; with `op`, each type that its cases vary */
    int samples;
    /* If not 0, run each of the matmul's launch policies for this long, and nothing else. */
    double sustain_seconds;
    t4_bench_callback *callback;
    void *context;
    t4_activations activations; /* INT8 times only the matmul's INT8 path, beside its default one */
} t4_bench_options;

/* Each of our variants is compared with its twin before it is timed. */
T4_API t4_status t4_bench_run(t4_device *device, const t4_bench_options *options, t4_error *error);

/* Times both matmul paths, and writes the file that t4_device_options.dispatch_file loads. */
T4_API t4_status t4_bench_calibrate(t4_device *device, const t4_bench_options *options,
                                    const char *path, t4_error *error);

/* Called for each figure, with a name that ends in its unit: "l2_latency_cycles". */
typedef void t4_probe_callback(void *context, const char *name, double value);

T4_API t4_status t4_probe(t4_device *device, t4_probe_callback *callback, void *context,
                          t4_error *error);

/* A matmul's main launch, modelled for a T4 as docs/machine-code.md describes. With int8
 * activations, the cycles, time and joules include their quantising. */
typedef struct t4_replayed {
    const char *kernel;
    double fill;       /* the SMs' mean work over the busiest one's */
    const char *limit; /* the busiest pipe */
    /* At a clock so low that memory keeps up; and the clock at which so many cycles consume the
     * packed layer at 270 GB/s. */
    double cycles, streaming_mhz;
    double sustained_us, sustained_mhz, joules; /* when it is repeated without pause, at 70 W */
} t4_replayed;

/* On a generated layer of this format, N and K. It needs no GPU, but a library built with ptxas. */
T4_API t4_status t4_replay_matmul(const t4_layer_size *size, const t4_matmul_options *options,
                                  t4_replayed *replayed, t4_error *error);

/* The commit that the library was built from, or "unknown". */
T4_API const char *t4_commit(void);

#endif
