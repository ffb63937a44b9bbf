/* What the rest of the matmul asks of its INT8 path. */
#ifndef T4_LIB_MATMUL_INT8_H
#define T4_LIB_MATMUL_INT8_H

#include "lib/matmul/matmul.h"

/* The row that a t4_matmul with these options runs. */
static inline const t4_op *t4_matmul_op(const t4_matmul_options *options)
{
    return options->activations == T4_ACTIVATIONS_INT8 ? &t4_op_matmul_int8 : &t4_op_matmul;
}

/* t4_int8_check_weights, for a format's name. */
t4_status t4_int8_check_format(const char *name, t4_error *error);

/* Loads the path's kernels, if it takes such a layer. */
t4_status t4_int8_preload(t4_device *device, t4_format format, const t4_packing *packing,
                          t4_error *error);

/* For a call that has passed its check. */
void t4_int8_describe(const t4_layer *layer, const t4_matmul_options *options,
                      t4_matmul_info *info);

#endif
