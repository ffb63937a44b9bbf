/* Layers in the caller's own device memory. */
#include <stdlib.h>
#include <string.h>

#include "base/error.h"
#include "lib/matmul/int8.h"
#include "lib/matmul/matmul.h"
#include "lib/matmul/pack.h"

#define NOTE_MARK UINT64_C(0x313065746f6e3474) /* "t4note01" */

typedef struct note_contents {
    uint64_t mark;
    t4_format format;
    t4_packing packing;
} note_contents;
_Static_assert(sizeof(note_contents) <= sizeof(t4_layer_note), "the note must hold them");

void t4_write_note(t4_format format, const t4_packing *packing, t4_layer_note *note)
{
    note_contents contents;
    memset(&contents, 0, sizeof contents);
    contents.mark = NOTE_MARK;
    contents.format = format;
    contents.packing = *packing;
    *note = (t4_layer_note){0};
    memcpy(note, &contents, sizeof contents);
}

t4_status t4_layer_pack(const t4_weights *weights, t4_packed_layer *packed, t4_error *error)
{
    *packed = (t4_packed_layer){0};
    T4_TRY(t4_weights_check(weights, error));
    t4_packing packing;
    uint8_t *bytes;
    T4_TRY(t4_pack(weights, &packing, &bytes, error));
    t4_write_note(weights->format, &packing, &packed->note);
    packed->bytes = bytes;
    packed->size = packing.bytes;
    return T4_OK;
}

void t4_packed_layer_free(t4_packed_layer *packed)
{
    free(packed->bytes);
    *packed = (t4_packed_layer){0};
}

static t4_status read_note(const t4_layer_note *note, size_t size, note_contents *contents,
                           t4_error *error)
{
    memcpy(contents, note, sizeof *contents);
    if (contents->mark != NOTE_MARK)
        return T4_BAD_INPUT(error, "the note is not one that t4_layer_pack made");
    if (size != contents->packing.bytes)
        return T4_BAD_INPUT(error, "the packed layer has %zu bytes, but its note says %zu", size,
                            contents->packing.bytes);
    return T4_OK;
}

t4_status t4_packed_layer_codes(const t4_packed_layer *packed, uint8_t *codes, t4_error *error)
{
    note_contents contents;
    T4_TRY(read_note(&packed->note, packed->size, &contents, error));
    t4_unpack_codes(contents.format, &contents.packing, packed->bytes, codes);
    return T4_OK;
}

t4_status t4_layer_attach(t4_device *device, const t4_layer_note *note, t4_address memory,
                          size_t size, t4_layer **layer, t4_error *error)
{
    *layer = NULL;
    note_contents contents;
    T4_TRY(read_note(note, size, &contents, error));
    if (t4_runs_twins(device))
        return T4_BAD_INPUT(error, "the twins read unpacked weights; use t4_layer_create on ref");
    T4_TRY(t4_check_address("the packed layer", memory, T4_ARRAY_ALIGNMENT, error));
    T4_TRY(t4_device_preload(device, T4_STAGE_MODULE, error));
    T4_TRY(t4_int8_preload(device, contents.format, &contents.packing, error));
    T4_TRY(t4_device_preload(device, contents.packing.module, error));
    *layer = malloc(sizeof **layer);
    if (!*layer)
        return T4_NO_MEMORY(error, "a layer");
    const t4_packed *layout = &contents.packing.layout;
    **layer = (t4_layer){device,
                         {contents.format, layout->n, layout->k, size},
                         {contents.format, layout->n, .steps = layout->steps},
                         .packing = contents.packing,
                         memory,
                         true};
    return T4_OK;
}
