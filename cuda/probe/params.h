/* The parameters of the microbenchmarks. They measure the card, and have no twins. */
#ifndef T4_CUDA_PROBE_PARAMS_H
#define T4_CUDA_PROBE_PARAMS_H

enum {
    T4_PROBE_THREADS = 256,
    T4_STREAM_LOADS = 4, /* of 16 bytes, in flight in each thread */
    T4_RATE_CHAINS = 8,  /* independent instructions in each thread */
    T4_RATE_UNROLL = 16,
    T4_CHASE_UNROLL = 32,
    T4_CHASE_SHARED_BYTES = 4096,
};

typedef struct t4_stream_params {
    unsigned long long from;
    unsigned long long to;
    unsigned long long count; /* of 16 bytes */
} t4_stream_params;

typedef struct t4_rate_params {
    unsigned long long sink; /* a word, written only so that the work cannot be dropped */
    unsigned rounds;
} t4_rate_params;

typedef struct t4_chase_params {
    unsigned long long start;  /* a cycle of u64 addresses */
    unsigned long long cycles; /* u64 [2]: the clocks taken, and where the chase ended */
    unsigned warm_rounds;
    unsigned rounds;
    unsigned stride; /* shared memory: words between neighbouring lanes */
} t4_chase_params;

#endif
