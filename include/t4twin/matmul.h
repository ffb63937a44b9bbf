/* Quantised layers on a device: Y[M,N] = X[M,K] W^T + bias, and W itself.
 * docs/operations.md gives the contracts, the precision and the ranges. */
#ifndef T4TWIN_MATMUL_H
#define T4TWIN_MATMUL_H

#include "t4twin/device.h"
#include "t4twin/flags.h"
#include "t4twin/weights.h"

/* The version of the contracts that say what each output bit is. */
#define T4_MATMUL_CONTRACT 2

typedef struct t4_layer t4_layer;

typedef struct t4_layer_size {
    t4_format format;
    int64_t n;
    int64_t k;
    size_t device_bytes;
} t4_layer_size;

typedef enum t4_path {
    T4_PATH_AUTO,
    T4_PATH_SIMT, /* f32 fused multiply-adds: the same bits on every GPU */
    T4_PATH_MMA,  /* tensor cores, with f32 sums */
} t4_path;

typedef enum t4_activations {
    T4_ACTIVATIONS_EXACT,
    /* x is rounded to 8 bits, for speed in prefill. At every M, a row's bits then depend neither on
     * the GPU nor on the other rows. See t4_int8_check_weights. */
    T4_ACTIVATIONS_INT8,
} t4_activations;

/* Zeros are the defaults. */
/* NOLINTNEXTLINE(clang-analyzer-optin.performance.Padding): initialisers rely on the order */
typedef struct t4_matmul_options {
    int64_t m;
    t4_dtype x_dtype; /* f16, bf16 or f32 */
    t4_dtype y_dtype;
    t4_path path;
    bool batch_invariant; /* a row's bits depend neither on M nor on the other rows */
    /* The launch policy, which changes no bit. */
    int occupancy_percent; /* a cap on resident threads, as a share of 1,024 an SM */
    bool plain_grid;       /* a block for each output tile, in place of a persistent grid */
    /* [N] of f16, bf16 or f32 on the device, aligned to 16 bytes. It is read when the kernel runs,
     * and takes the place of the layer's own bias; 0 leaves that. */
    t4_address bias;
    t4_dtype bias_dtype;
    t4_activations activations;
} t4_matmul_options;

typedef struct t4_matmul_info {
    t4_path path; /* never auto */
    size_t scratch_bytes;
    char explanation[512]; /* why that path, and what is launched */
} t4_matmul_info;

T4_API const char *t4_matmul_path_name(t4_path path);
T4_API t4_status t4_matmul_path_parse(const char *name, t4_path *path, t4_error *error);

T4_API const char *t4_activations_name(t4_activations activations);
T4_API t4_status t4_activations_parse(const char *name, t4_activations *activations,
                                      t4_error *error);

/* T4_ACTIVATIONS_INT8 takes u4, s4 and s8 weights, in groups of 128 or more or one a row. Others
 * give T4_ERR_INPUT and the reason, here and from t4_matmul. */
T4_API t4_status t4_int8_check_weights(t4_format format, int64_t k, int64_t group_size,
                                       t4_error *error);

/* Checks and repacks the weights, which need not outlive the call, and loads their kernels. */
T4_API t4_status t4_layer_create(t4_device *device, const t4_weights *weights, t4_layer **layer,
                                 t4_error *error);

/* On ref alone: checks the weights and copies nothing, so their arrays must outlive the layer and
 * stay as they are. */
T4_API t4_status t4_layer_borrow(t4_device *device, const t4_weights *weights, t4_layer **layer,
                                 t4_error *error);

T4_API void t4_layer_destroy(t4_layer *layer);
T4_API t4_layer_size t4_layer_describe(const t4_layer *layer);

/* For a program that keeps device memory itself, as PyTorch does: pack a layer, copy its bytes to
 * the device, and attach to them. The note and the bytes suit only the build that made them, so
 * save the t4_weights and never these. */
typedef struct t4_layer_note {
    uint64_t words[32];
} t4_layer_note;

typedef struct t4_packed_layer {
    t4_layer_note note;
    void *bytes;
    size_t size;
} t4_packed_layer;

T4_API t4_status t4_layer_pack(const t4_weights *weights, t4_packed_layer *packed, t4_error *error);
T4_API void t4_packed_layer_free(t4_packed_layer *packed);

/* Gets back the weights' codes, [N, K]. */
T4_API t4_status t4_packed_layer_codes(const t4_packed_layer *packed, uint8_t *codes,
                                       t4_error *error);

/* On emu or cuda. It loads the layer's kernels if need be, and does nothing else on the device.
 * Destroying such a layer leaves the memory alone. */
T4_API t4_status t4_layer_attach(t4_device *device, const t4_layer_note *note, t4_address memory,
                                 size_t size, t4_layer **layer, t4_error *error);

T4_API t4_status t4_matmul_describe(const t4_layer *layer, const t4_matmul_options *options,
                                    t4_matmul_info *info, t4_error *error);

/* Its scratch_bytes alone, which is quick enough to ask before every call. */
T4_API t4_status t4_matmul_scratch(const t4_layer *layer, const t4_matmul_options *options,
                                   size_t *bytes, t4_error *error);

/* Arrays are row-major and aligned to 16 bytes. `flags` is 0, or a word that t4twin/flags.h's bits
 * are ORed into. On a GPU these only queue work on the workspace's stream: they allocate no device
 * memory and never wait, so a CUDA graph can capture them. */
T4_API t4_status t4_matmul(const t4_layer *layer, const t4_matmul_options *options, t4_address x,
                           t4_address y, t4_address flags, const t4_workspace *workspace,
                           t4_error *error);

/* Layers that take the same x, such as q, k and v, and can run in one launch. It refers to them, so
 * they must outlive it, and holds no device memory. */
typedef struct t4_joined t4_joined;

enum {
    T4_JOINED_MAX_LAYERS = 3,
    T4_JOINED_MAX_M = 16
};

/* Takes 2 or 3 layers of any N. They must be on one device and share their format, K, group size
 * and order of inputs (act-order). Others give T4_ERR_INPUT and the reason, on every back end: make
 * the separate calls for them. */
T4_API t4_status t4_joined_create(const t4_layer *const *layers, int count, t4_joined **joined,
                                  t4_error *error);
T4_API void t4_joined_destroy(t4_joined *joined);

/* y[i] = x W[i]^T + bias[i], on the MMA path. */
typedef struct t4_joined_args {
    int64_t m; /* 0 to T4_JOINED_MAX_M */
    t4_dtype x_dtype, y_dtype, bias_dtype;
    bool batch_invariant; /* each y then has the bits of its own batch-invariant t4_matmul */
    t4_address x;
    t4_address y[T4_JOINED_MAX_LAYERS];
    t4_address bias[T4_JOINED_MAX_LAYERS]; /* each in place of its layer's own; or 0 */
    t4_address flags;
} t4_joined_args;

/* It does not depend on the addresses, which may be 0. The call uses no counters. */
T4_API t4_status t4_joined_matmul_scratch(const t4_joined *joined, const t4_joined_args *args,
                                          size_t *bytes, t4_error *error);
T4_API t4_status t4_joined_matmul(const t4_joined *joined, const t4_joined_args *args,
                                  const t4_workspace *workspace, t4_error *error);

/* W as [N,K], rounded once from its f32 value. It needs no scratch space. */
T4_API t4_status t4_dequant(const t4_layer *layer, t4_dtype dtype, t4_address out, t4_address flags,
                            const t4_workspace *workspace, t4_error *error);

/* An embedding's lookup: out[i] is row rows[i] of W, or NaNs if W has no such row. `rows` is
 * `count` int64 on the device, read when the kernel runs. */
T4_API t4_status t4_dequant_rows(const t4_layer *layer, t4_address rows, int64_t count,
                                 t4_dtype dtype, t4_address out, t4_address flags,
                                 const t4_workspace *workspace, t4_error *error);

/* dX[M,K] = dY[M,N] W, from the packing that the forward pass reads. */
typedef struct t4_backward_input_options {
    int64_t m;
    t4_dtype dy_dtype; /* f16, bf16 or f32 */
    t4_dtype dx_dtype;
} t4_backward_input_options;

T4_API t4_status t4_matmul_backward_input_scratch(const t4_layer *layer,
                                                  const t4_backward_input_options *options,
                                                  size_t *bytes, t4_error *error);
T4_API t4_status t4_matmul_backward_input(const t4_layer *layer,
                                          const t4_backward_input_options *options, t4_address dy,
                                          t4_address dx, t4_address flags,
                                          const t4_workspace *workspace, t4_error *error);

/* The same on host arrays: these allocate, copy and wait. `flags` may be NULL; else it is set. The
 * options' bias is still on the device. */
T4_API t4_status t4_matmul_host(const t4_layer *layer, const t4_matmul_options *options,
                                const void *x, void *y, uint32_t *flags, t4_error *error);
T4_API t4_status t4_matmul_backward_input_host(const t4_layer *layer,
                                               const t4_backward_input_options *options,
                                               const void *dy, void *dx, uint32_t *flags,
                                               t4_error *error);
T4_API t4_status t4_dequant_host(const t4_layer *layer, t4_dtype dtype, void *out, uint32_t *flags,
                                 t4_error *error);

#endif
