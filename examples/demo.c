/* `make demo`: one quantised layer on every back end present, through the public API alone.
 * Usage: demo [MODEL LAYER]. Without them it quantises a layer of its own to INT4. */
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/random.h"
#include "t4twin/t4twin.h"

enum {
    ROWS = 4,
    N = 1024,
    K = 2048
};

static t4_error error;

static void must(t4_status status)
{
    if (status == T4_OK)
        return;
    fprintf(stderr, "demo: %s\n", error.message);
    exit(status == T4_ERR_FAULT ? 1 : 2);
}

static float *allocate(int64_t count)
{
    float *values = calloc((size_t)count, sizeof *values);
    if (!values) {
        fputs("demo: out of memory\n", stderr);
        exit(2);
    }
    return values;
}

static float *random_values(int64_t count, float scale)
{
    static t4_random random = {1};
    float *values = allocate(count);
    for (int64_t i = 0; i < count; i++)
        values[i] = scale * t4_random_normal(&random);
    return values;
}

static t4_weights *get_weights(int argc, char **argv)
{
    t4_weights *weights;
    if (argc == 3) {
        t4_checkpoint *checkpoint;
        must(t4_checkpoint_open(argv[1], &checkpoint, &error));
        must(t4_checkpoint_load(checkpoint, argv[2], &weights, &error));
        t4_checkpoint_close(checkpoint);
    } else {
        t4_array w = {T4_F32, 2, N, K, random_values((int64_t)N * K, 0.02f)};
        must(t4_quantize(&w, &(t4_quantize_options){.format = T4_FORMAT_U4}, &weights, &error));
        t4_array_free(&w);
    }
    return weights;
}

/* f16 activations, as bit patterns and as their values. */
typedef struct problem {
    const t4_weights *weights;
    uint16_t *x_bits;
    float *x;
} problem;

static void make_activations(problem *p)
{
    int64_t count = ROWS * p->weights->k;
    p->x = random_values(count, 1);
    p->x_bits = (uint16_t *)allocate(count);
    for (int64_t i = 0; i < count; i++) {
        int exponent;
        int significand = (int)(2048 * frexpf(fmaxf(fabsf(p->x[i]), 0x1p-14f), &exponent));
        p->x_bits[i] =
            (uint16_t)((p->x[i] < 0) << 15 | (exponent + 14) << 10 | (significand - 1024));
        p->x[i] = copysignf(ldexpf((float)significand, exponent - 11), p->x[i]);
    }
}

static float *multiply(const problem *p, t4_device *device)
{
    t4_layer *layer;
    float *y = allocate(ROWS * p->weights->n);
    t4_matmul_options options = {.m = ROWS, .y_dtype = T4_F32, .path = T4_PATH_MMA};
    must(t4_layer_create(device, p->weights, &layer, &error));
    must(t4_matmul_host(layer, &options, p->x_bits, y, NULL, &error));
    t4_layer_destroy(layer);
    return y;
}

static void show_error(const problem *p, t4_device *ref)
{
    int64_t n = p->weights->n, k = p->weights->k;
    float *y = multiply(p, ref), *w = allocate(n * k);
    t4_layer *layer;
    must(t4_layer_create(ref, p->weights, &layer, &error));
    must(t4_dequant_host(layer, T4_F32, w, NULL, &error));
    t4_layer_destroy(layer);
    double squared_error = 0, squared_size = 0;
    for (int64_t i = 0; i < ROWS * n; i++) {
        double exact = p->weights->bias ? p->weights->bias[i % n] : 0;
        for (int64_t j = 0; j < k; j++)
            exact += (double)p->x[i / n * k + j] * w[i % n * k + j];
        squared_error += (y[i] - exact) * (y[i] - exact);
        squared_size += exact * exact;
    }
    printf("ref    error against float64: %.2e of the result's size (weights round to f16)\n",
           sqrt(squared_error / squared_size));
    free(y);
    free(w);
}

static void show_traffic(const problem *p, const t4_emu_stats *stats)
{
    double weights = (double)p->weights->n * (double)p->weights->k,
           read = (double)stats->traffic.dram_read_bytes;
    printf(
        "       counted in %s: %.0f bytes read from DRAM (%.2f bits a weight, against f16's 16),\n"
        "       %" PRIu64 " written, %" PRIu64 " warp instructions, %" PRIu64 " bank conflicts\n",
        stats->kernel, read, 8 * read / weights, stats->traffic.dram_written_bytes,
        stats->total.warp_instructions, stats->total.bank_conflicts);
}

/* Against the twin with that device's tensor-core arithmetic. */
static bool agrees(const problem *p, t4_backend backend)
{
    t4_device *device, *ref;
    must(t4_device_open(&(t4_device_options){.backend = backend, .count = true}, &device, &error));
    t4_device_info info = t4_device_describe(device);
    must(t4_device_open(&(t4_device_options){.arch = info.arch}, &ref, &error));
    float *got = multiply(p, device), *wanted = multiply(p, ref);
    int64_t count = ROWS * p->weights->n, same = 0;
    for (int64_t i = 0; i < count; i++)
        same += memcmp((const char *)&got[i], (const char *)&wanted[i], sizeof *got) == 0;
    printf("%-6s %" PRId64 " of %" PRId64 " outputs have the twin's bits (%s, %s arithmetic)\n",
           t4_backend_name(backend), same, count, info.name, t4_arch_name(info.arch));
    if (backend == T4_BACKEND_EMU)
        show_traffic(p, t4_emu_last_stats(t4_device_emulator(device)));
    free(got);
    free(wanted);
    t4_device_close(ref);
    t4_device_close(device);
    return same == count;
}

int main(int argc, char **argv)
{
    if (argc != 1 && argc != 3) {
        fputs("usage: demo [MODEL LAYER]; with make, give both MODEL= and LAYER=\n", stderr);
        return 2;
    }
    t4_weights *weights = get_weights(argc, argv);
    problem p = {.weights = weights};
    make_activations(&p);
    printf("t4twin %s: Y[%d,%" PRId64 "] = X[%d,%" PRId64
           "] W^T, with %s weights in groups of %" PRId64 "\n",
           t4_version(), ROWS, weights->n, ROWS, weights->k, t4_format_name(weights->format),
           weights->group_size);
    t4_device *ref;
    must(t4_device_open(&(t4_device_options){0}, &ref, &error));
    show_error(&p, ref);
    t4_device_close(ref);
    bool agreed = agrees(&p, T4_BACKEND_EMU);
    if (t4_gpu_count())
        agreed &= agrees(&p, T4_BACKEND_CUDA);
    else
        puts("cuda   skipped: there is no GPU");
    t4_weights_free(weights);
    free(p.x);
    free(p.x_bits);
    return !agreed;
}
