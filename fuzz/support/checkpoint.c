#include "fuzz/support/checkpoint.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

static void require(bool holds, const char *what, const t4_error *error)
{
    if (holds)
        return;
    fprintf(stderr, "FAIL checkpoint: %s (last message: %s)\n", what, error->message);
    abort();
}

/* The last expert's last row is the stack's. */
static void check_last_expert(const t4_checkpoint *checkpoint, const t4_layer_info *info,
                              const float *last_row)
{
    char name[256];
    t4_error error = {0};
    t4_weights *expert;
    int length = snprintf(name, sizeof name, "%s.%" PRId64, info->name, info->experts - 1);
    const t4_stored_layer *named;
    int64_t number;
    if (length >= (int)sizeof name ||
        t4_stored_layer_find(checkpoint, name, &named, &number, NULL) != T4_OK || number < 0)
        return;
    require(t4_checkpoint_load(checkpoint, name, &expert, &error) == T4_OK, "an expert is refused",
            &error);
    float *row = calloc((size_t)info->k, sizeof *row);
    t4_ref_weight_row(expert, expert->n - 1, row);
    require(expert->n * info->experts == info->n &&
                memcmp((void *)row, last_row, (size_t)info->k * sizeof *row) == 0,
            "an expert is not its part of the stack", &error);
    free(row);
    t4_weights_free(expert);
}

static void load_layer(const t4_checkpoint *checkpoint, size_t index)
{
    t4_error error = {0};
    t4_layer_info info;
    require(t4_checkpoint_describe(checkpoint, index, &info, &error) == T4_OK, "cannot describe",
            &error);
    require(info.kind != T4_LAYER_REFUSED || *error.message, "refused without a reason", &error);
    t4_weights *weights;
    if (t4_checkpoint_load(checkpoint, info.name, &weights, &error) != T4_OK) {
        require(*error.message, "failed without a reason", &error);
        return;
    }
    require(info.kind == T4_LAYER_QUANTIZED && weights->format == info.format &&
                weights->n == info.n && weights->k == info.k &&
                weights->group_size == info.group_size,
            "the loaded layer is not the listed one", &error);
    float *row = calloc((size_t)weights->k, sizeof *row);
    if (row)
        t4_ref_weight_row(weights, weights->n - 1, row);
    if (row && info.experts)
        check_last_expert(checkpoint, &info, row);
    free(row);
    t4_weights_free(weights);
}

void fuzz_load_layers(const t4_checkpoint *checkpoint)
{
    for (size_t i = 0; i < t4_checkpoint_layer_count(checkpoint); i++)
        load_layer(checkpoint, i);
    t4_weights *weights;
    if (t4_checkpoint_load(checkpoint, "absent.weight", &weights, NULL) == T4_OK)
        t4_weights_free(weights);
}

void fuzz_checkpoint_file(const char *name, const uint8_t *bytes, size_t size)
{
    t4_checkpoint *checkpoint;
    t4_error error;
    require(t4_checkpoint_create(name, &checkpoint, &error) == T4_OK, "cannot start", &error);
    t4_file file = {size ? memcpy(malloc(size), bytes, size) : NULL, size, false};
    if (t4_checkpoint_add_file(checkpoint, name, file, &error) == T4_OK &&
        t4_checkpoint_index(checkpoint, NULL, &error) == T4_OK)
        fuzz_load_layers(checkpoint);
    t4_checkpoint_close(checkpoint);
}
