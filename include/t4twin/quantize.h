/* Round-to-nearest quantisation, of a matrix in memory or of a whole checkpoint. */
#ifndef T4TWIN_QUANTIZE_H
#define T4TWIN_QUANTIZE_H

#include "t4twin/array.h"
#include "t4twin/checkpoint.h"

typedef struct t4_quantize_options {
    t4_format format;
    bool nested; /* NF4 and FP4: quantise the absmax values too */
    /* Inputs that share a scale; -1 for a whole row. 0 picks the usual size: 128 for integers and
     * FP8, 64 for NF4 and FP4, and the only one for a block format. */
    int64_t group_size;
} t4_quantize_options;

/* Quantises W [N, K]. Integer formats get scales that are f16 values. FP8 has f32 scales, each for
 * a square of group_size rows and columns, or for one row. Release with t4_weights_free. */
T4_API t4_status t4_quantize(const t4_array *w, const t4_quantize_options *options,
                             t4_weights **weights, t4_error *error);

/* Said once of each matrix, and of each file that is left behind. */
typedef struct t4_quantize_step {
    const char *name;
    bool quantized;
    const char *note; /* why it was not, or a warning; may be NULL */
    uint64_t bytes_done;
    uint64_t bytes_total; /* of the input's tensors */
} t4_quantize_step;

/* Leave what is not wanted zero. Patterns are shell globs joined by commas. P picks a layer whose
 * name matches P, *.P, P.* or *.P.*; one that picks nothing is an error. */
typedef struct t4_quantize_job {
    t4_quantize_options options;
    const char *only;  /* the matrices to quantise; NULL for the linear layers inside the model */
    const char *keep;  /* matrices to leave as they are */
    const char *layer; /* the name for a .npy file's matrix; NULL for "layer" */
    bool (*report)(const t4_quantize_step *step, void *context); /* return false to give up */
    void *context;
} t4_quantize_job;

/* Reads a Hugging Face folder, a .safetensors file or a .npy matrix, one tensor at a time, and
 * writes a GPTQ, bitsandbytes or FP8 checkpoint: a new folder, or one file if `output` ends in
 * ".safetensors". It appears whole or not at all. */
T4_API t4_status t4_quantize_checkpoint(const char *input, const char *output,
                                        const t4_quantize_job *job, t4_error *error);

#endif
