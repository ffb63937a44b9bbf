/* Putting experts on a device. */
#include "lib/experts/experts.h"

#include <stdlib.h>
#include <string.h>

#include "base/error.h"

#define NOTE_MARK UINT64_C(0x3130706b63617473) /* "stackp01" */

typedef struct note_contents {
    uint64_t mark;
    t4_stack stack;
} note_contents;
_Static_assert(sizeof(note_contents) <= sizeof(t4_layer_note), "the note must hold them");

typedef t4_status layer_maker(t4_device *device, const t4_weights *weights, t4_layer **layer,
                              t4_error *error);

static t4_status keep_layers(t4_experts *made, const t4_weights *weights, layer_maker *make,
                             t4_error *error)
{
    size_t count = (size_t)made->stack.count;
    made->layers = calloc(count, sizeof(t4_layer *));
    made->weights = calloc(count, sizeof *made->weights);
    if (!made->layers || !made->weights)
        return T4_NO_MEMORY(error, "experts");
    for (size_t i = 0; i < count; i++) {
        T4_TRY(make(made->device, &weights[i], &made->layers[i], error));
        made->weights[i] = made->layers[i]->weights;
    }
    return T4_OK;
}

static t4_status preload(t4_device *device, const t4_stack *stack, t4_error *error)
{
    T4_TRY(t4_device_preload(device, T4_ROUTE_MODULE, error));
    T4_TRY(t4_device_preload(device, T4_STAGE_MODULE, error));
    T4_TRY(t4_device_preload(device, T4_FINISH_MODULE, error));
    return t4_device_preload(device, stack->first.module, error);
}

static t4_status fill(t4_experts *made, const t4_weights *weights, int count, layer_maker *make,
                      t4_error *error)
{
    t4_stack *stack = &made->stack;
    if (t4_runs_twins(made->device) || make == t4_layer_borrow) {
        T4_TRY(t4_pack_stack(weights, count, stack, NULL, NULL, error));
        return keep_layers(made, weights, make, error);
    }
    uint8_t *bytes;
    t4_status status = t4_pack_stack(weights, count, stack, &bytes, NULL, error);
    if (status == T4_OK)
        status = t4_device_upload(made->device, bytes, (size_t)count * stack->first.bytes,
                                  &stack->memory, error);
    free(bytes);
    T4_TRY(status);
    return preload(made->device, stack, error);
}

static t4_status make_experts(t4_device *device, const t4_weights *weights, int count,
                              layer_maker *make, t4_experts **experts, t4_error *error)
{
    *experts = calloc(1, sizeof **experts);
    if (!*experts)
        return T4_NO_MEMORY(error, "experts");
    (*experts)->device = device;
    t4_status status = fill(*experts, weights, count, make, error);
    if (status != T4_OK) {
        t4_experts_destroy(*experts);
        *experts = NULL;
    }
    return status;
}

t4_status t4_experts_create(t4_device *device, const t4_weights *weights, int count,
                            t4_experts **experts, t4_error *error)
{
    return make_experts(device, weights, count, t4_layer_create, experts, error);
}

t4_status t4_experts_borrow(t4_device *device, const t4_weights *weights, int count,
                            t4_experts **experts, t4_error *error)
{
    return make_experts(device, weights, count, t4_layer_borrow, experts, error);
}

void t4_experts_destroy(t4_experts *experts)
{
    if (!experts)
        return;
    for (int i = 0; experts->layers && i < experts->stack.count; i++)
        t4_layer_destroy(experts->layers[i]);
    if (!experts->is_attached)
        t4_device_free(experts->device, experts->stack.memory);
    free(experts->layers);
    free(experts->weights);
    free(experts);
}

t4_status t4_experts_pack(const t4_weights *weights, int count, t4_layer_note *notes,
                          t4_packed_layer *packed, t4_error *error)
{
    *packed = (t4_packed_layer){0};
    note_contents contents;
    memset(&contents, 0, sizeof contents);
    contents.mark = NOTE_MARK;
    uint8_t *bytes;
    t4_status status = t4_pack_stack(weights, count, &contents.stack, &bytes, notes, error);
    if (status != T4_OK) {
        free(bytes);
        return status;
    }
    memcpy(&packed->note, &contents, sizeof contents);
    packed->bytes = bytes;
    packed->size = (size_t)count * contents.stack.first.bytes;
    return T4_OK;
}

t4_status t4_experts_attach(t4_device *device, const t4_layer_note *note, t4_address memory,
                            size_t size, t4_experts **experts, t4_error *error)
{
    *experts = NULL;
    note_contents contents;
    memcpy(&contents, note, sizeof contents);
    if (contents.mark != NOTE_MARK)
        return T4_BAD_INPUT(error, "the note is not one that t4_experts_pack made");
    size_t wanted = (size_t)contents.stack.count * contents.stack.first.bytes;
    if (size != wanted)
        return T4_BAD_INPUT(error, "the packed experts have %zu bytes, but their note says %zu",
                            size, wanted);
    if (t4_runs_twins(device))
        return T4_BAD_INPUT(error, "the twins read unpacked weights; use t4_experts_create on ref");
    T4_TRY(t4_check_address("the packed experts", memory, T4_ARRAY_ALIGNMENT, error));
    T4_TRY(preload(device, &contents.stack, error));
    *experts = malloc(sizeof **experts);
    if (!*experts)
        return T4_NO_MEMORY(error, "experts");
    contents.stack.memory = memory;
    **experts = (t4_experts){device, contents.stack, .is_attached = true};
    return T4_OK;
}
