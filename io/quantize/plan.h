/* Which of a model's matrices to quantise, and the config that tells loaders so. */
#ifndef T4_IO_QUANTIZE_PLAN_H
#define T4_IO_QUANTIZE_PLAN_H

#include "io/checkpoint/checkpoint.h"
#include "t4twin/quantize.h"

/* A layer's name and, for a matrix of floats, what becomes of it. */
typedef struct t4_choice {
    const char *layer; /* NULL: not such a matrix */
    const char *kept;  /* why it stays as it is; NULL to quantise it */
    t4_dtype dtype;
    bool transposed; /* stored as [K, N] */
    bool is_stack;   /* of experts, each of which becomes a layer */
} t4_choice;

/* Fills in one choice for each of the source's tensors. Fails if nothing would be quantised. */
t4_status t4_choose_layers(const t4_checkpoint *source, const t4_quantize_job *job,
                           t4_choice *choices, t4_error *error);

/* What follows the block's number in "model.layers.7.mlp.up_proj"; NULL outside any block. */
const char *t4_name_in_block(const char *layer);

/* The "quantization_config" that transformers expects; NULL if memory ran out. */
json_t *t4_make_quantization_config(const t4_quantize_options *options, const t4_choice *choices,
                                    size_t count);

#endif
