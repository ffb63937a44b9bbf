/* Quantised checkpoints, read as their producers wrote them. docs/checkpoints.md has the formats.
 */
#ifndef T4TWIN_CHECKPOINT_H
#define T4TWIN_CHECKPOINT_H

#include "t4twin/weights.h"

/* Never changes once it is open, so several threads may load from one. */
typedef struct t4_checkpoint t4_checkpoint;

/* Opens a Hugging Face folder, a .safetensors file or a .gguf file. Reads headers alone. */
T4_API t4_status t4_checkpoint_open(const char *path, t4_checkpoint **checkpoint, t4_error *error);

/* Opens exactly these safetensors files as one model, with the configs that lie beside the first.
 * Where that is a link, the folder is the link's own. */
T4_API t4_status t4_checkpoint_open_files(const char *const *paths, size_t count,
                                          t4_checkpoint **checkpoint, t4_error *error);
T4_API void t4_checkpoint_close(t4_checkpoint *checkpoint);

/* What the user should hear of, such as an unknown key in a config; NULL after the last. The text
 * is safe to print, and lives as long as the checkpoint. */
T4_API const char *t4_checkpoint_warning(const t4_checkpoint *checkpoint, size_t index);

/* Unpacks and checks one layer, touching no other's data. Its name is the tensor's without
 * ".weight" or ".qweight", and "NAME.3" is expert 3 of the stack NAME. The weights outlive the
 * checkpoint; release with t4_weights_free. */
T4_API t4_status t4_checkpoint_load(const t4_checkpoint *checkpoint, const char *layer,
                                    t4_weights **weights, t4_error *error);

/* Only for weights that t4_checkpoint_load or t4_quantize made, or NULL. */
T4_API void t4_weights_free(t4_weights *weights);

typedef enum t4_layer_kind {
    T4_LAYER_QUANTIZED, /* t4_checkpoint_load reads it */
    T4_LAYER_PLAIN,     /* a tensor that is not quantised */
    T4_LAYER_REFUSED,   /* quantised, but unsupported or inconsistent: loading it says why */
} t4_layer_kind;

/* What the headers say of a layer. The strings live as long as the checkpoint. */
typedef struct t4_layer_info {
    const char *name;
    t4_layer_kind kind;
    const char *storage; /* "gptq", "awq", "t4twin", ...; else a type: "BF16", "Q5_K" */
    int64_t bytes;       /* on disk, with its scales and bias */
    int64_t n;           /* a plain tensor's last dimension is k, and the others multiply to n */
    int64_t k;
    bool has_bias;
    /* For T4_LAYER_QUANTIZED: */
    t4_format format;
    int64_t group_size;
    bool act_order;
    bool nested;
    int64_t experts; /* in a stack, whose n rows are theirs one after another; else 0 */
} t4_layer_info;

/* Layers are listed by name, with numbers in their natural order. Every tensor is in one. */
T4_API size_t t4_checkpoint_layer_count(const t4_checkpoint *checkpoint);

/* For a refused layer this returns T4_OK too, with the reason as the error's message. Codes and
 * scales are not read, so a load may still find fault with them. */
T4_API t4_status t4_checkpoint_describe(const t4_checkpoint *checkpoint, size_t index,
                                        t4_layer_info *info, t4_error *error);

enum {
    T4_MAX_RANK = 8
};

/* A tensor as it lies in its file. The pointers live as long as the checkpoint. */
typedef struct t4_tensor_info {
    const char *name;
    const char *type; /* as the container spells it: "F32", "I32", "Q4_K" */
    int rank;
    int64_t shape[T4_MAX_RANK]; /* outermost first */
    const void *data;           /* little-endian, and perhaps unaligned */
    int64_t bytes;
} t4_tensor_info;

T4_API size_t t4_checkpoint_tensor_count(const t4_checkpoint *checkpoint);
T4_API t4_status t4_checkpoint_tensor(const t4_checkpoint *checkpoint, size_t index,
                                      t4_tensor_info *info, t4_error *error);

#endif
