/* Putting a layer on a device. */
#include <stdlib.h>

#include "base/error.h"
#include "base/util.h"
#include "lib/device/device.h"
#include "lib/matmul/int8.h"
#include "lib/matmul/matmul.h"
#include "lib/matmul/pack.h"
#include "lib/weights.h"

static size_t stored_size(const t4_weights_array *array)
{
    return *array->data ? (size_t)t4_round_up((int64_t)(array->count * array->element_size), 16)
                        : 0;
}

/* The twins read the unpacked weights, so that a wrong repack shows. */
static t4_status refer_to(t4_layer *layer, const t4_weights *weights, t4_error *error)
{
    t4_ref_columns columns;
    T4_TRY(t4_ref_list_columns(weights, &columns, error));
    layer->shape.steps = columns.steps;
    free(columns.inputs);

    layer->weights = *weights;
    return T4_OK;
}

static t4_status keep_copy(t4_layer *layer, const t4_weights *weights, t4_error *error)
{
    T4_TRY(refer_to(layer, weights, error));
    t4_weights_array arrays[T4_WEIGHTS_ARRAYS];
    t4_weights_list_arrays(&layer->weights, weights->scale_codes != NULL, arrays);
    for (int i = 0; i < T4_WEIGHTS_ARRAYS; i++)
        layer->info.device_bytes += stored_size(&arrays[i]);
    T4_TRY(t4_device_alloc(layer->device, layer->info.device_bytes, &layer->memory, error));
    t4_address next = layer->memory;
    for (const t4_weights_array *array = arrays; array < arrays + T4_WEIGHTS_ARRAYS; array++) {
        if (!*array->data)
            continue;
        T4_TRY(t4_device_write(layer->device, next, *array->data,
                               array->count * array->element_size, error));
        *array->data = t4_host_pointer(next);
        next += stored_size(array);
    }
    return T4_OK;
}

static t4_status upload_packed(t4_layer *layer, const t4_weights *weights, t4_error *error)
{
    uint8_t *bytes;
    t4_status status = t4_pack(weights, &layer->packing, &bytes, error);
    if (status == T4_OK)
        status =
            t4_device_upload(layer->device, bytes, layer->packing.bytes, &layer->memory, error);
    free(bytes);
    T4_TRY(status);
    layer->shape.steps = layer->packing.layout.steps;
    layer->info.device_bytes = layer->packing.bytes;
    T4_TRY(t4_device_preload(layer->device, T4_STAGE_MODULE, error));
    T4_TRY(t4_int8_preload(layer->device, weights->format, &layer->packing, error));
    return t4_device_preload(layer->device, layer->packing.module, error);
}

typedef t4_status layer_filler(t4_layer *layer, const t4_weights *weights, t4_error *error);

static t4_status make_layer(t4_device *device, const t4_weights *weights, layer_filler *fill,
                            t4_layer **layer, t4_error *error)
{
    *layer = NULL;
    T4_TRY(t4_weights_check(weights, error));
    t4_layer *made = malloc(sizeof *made);
    if (!made)
        return T4_NO_MEMORY(error, "a layer");
    *made = (t4_layer){.device = device,
                       .info = {.format = weights->format, .n = weights->n, .k = weights->k},
                       .shape = {.format = weights->format, .n = weights->n}};
    t4_status status = fill(made, weights, error);
    if (status == T4_OK)
        *layer = made;
    else
        t4_layer_destroy(made);
    return status;
}

t4_status t4_layer_create(t4_device *device, const t4_weights *weights, t4_layer **layer,
                          t4_error *error)
{
    return make_layer(device, weights, t4_runs_twins(device) ? keep_copy : upload_packed, layer,
                      error);
}

t4_status t4_layer_borrow(t4_device *device, const t4_weights *weights, t4_layer **layer,
                          t4_error *error)
{
    *layer = NULL;
    if (!t4_runs_twins(device))
        return T4_BAD_INPUT(
            error, "kernels read packed weights, so only ref can borrow; use t4_layer_create on %s",
            t4_backend_name(device->info.backend));
    return make_layer(device, weights, refer_to, layer, error);
}

void t4_layer_destroy(t4_layer *layer)
{
    if (layer && !layer->is_attached)
        t4_device_free(layer->device, layer->memory);
    free(layer);
}

t4_layer_size t4_layer_describe(const t4_layer *layer)
{
    return layer->info;
}
