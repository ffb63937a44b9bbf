/* Packing experts into the layout of cuda/matmul/routing.h. */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/error.h"
#include "base/util.h"
#include "lib/experts/experts.h"
#include "lib/matmul/pack.h"

static t4_status check_expert(const t4_weights *first, const t4_weights *own, t4_error *error)
{
    T4_TRY(t4_weights_check(own, error));
    if (own->bias)
        return T4_BAD_INPUT(error, "it has a bias of its own; give the call all the biases");
    if (own->format != first->format)
        return T4_BAD_INPUT(error, "it is %s, but expert 0 is %s", t4_format_name(own->format),
                            t4_format_name(first->format));
    if (own->n != first->n || own->k != first->k)
        return T4_BAD_INPUT(
            error, "it is %" PRId64 " x %" PRId64 ", but expert 0 is %" PRId64 " x %" PRId64,
            own->n, own->k, first->n, first->k);
    return T4_OK;
}

static bool lie_alike(const t4_packed *a, const t4_packed *b)
{
    return a->columns == b->columns && a->groups == b->groups && a->group_magic == b->group_magic &&
           a->group_shift == b->group_shift && a->scales == b->scales && a->bytes == b->bytes &&
           a->table == b->table && a->exponents == b->exponents;
}

static t4_status blame(int expert, t4_status status, t4_error *error)
{
    if (status != T4_OK)
        t4_error_prefix(error, "expert %d", expert);
    return status;
}

/* The usual decoder, unless one of them needs the format's other, which holds any scales. */
static t4_status choose_decoder(const t4_weights *weights, int count, const t4_decoder **decoder,
                                t4_error *error)
{
    for (int i = 0; i < count; i++) {
        t4_packing packing;
        T4_TRY(blame(i, check_expert(weights, &weights[i], error), error));
        T4_TRY(blame(i, t4_pack(&weights[i], &packing, NULL, error), error));
        if (i == 0 || *decoder == t4_usual_decoder(weights->format))
            *decoder = t4_decoder_named(packing.module);
    }
    return T4_OK;
}

static t4_status lay_out(const t4_weights *weights, const t4_decoder *decoder, t4_stack *stack,
                         t4_error *error)
{
    t4_packing *first = &stack->first;
    for (int i = 0; i < stack->count; i++) {
        t4_packing own;
        T4_TRY(t4_pack_with(&weights[i], decoder, &own, NULL, error));
        *first = i ? *first : own;
        if (!lie_alike(&first->layout, &own.layout))
            return T4_BAD_INPUT(error, "experts 0 and %d have different groups", i);
        first->bytes = (size_t)t4_max((int64_t)first->bytes, (int64_t)own.bytes + T4_TRAILER_BYTES);
        first->layout.inputs = own.layout.inputs ? own.layout.inputs : first->layout.inputs;
    }
    return first->bytes > UINT32_MAX ? T4_BAD_INPUT(error, "an expert takes 4 GiB or more") : T4_OK;
}

static t4_expert_pass pass_of(const t4_packed *w, size_t nans, bool loses_bits)
{
    return (t4_expert_pass){w->scale_offset, w->exponent, (unsigned)nans,
                            loses_bits ? T4_FLAG_WEIGHT_UNDERFLOW : 0};
}

static t4_expert_trailer trailer_of(const t4_packing *own)
{
    const t4_packed *w = &own->layout;
    return (t4_expert_trailer){{pass_of(w, own->row_nans, own->mma_loses_bits),
                                pass_of(w, own->row_nans, own->one_slice_loses_bits),
                                pass_of(w, own->column_nans, own->backward_loses_bits)},
                               (unsigned)w->inputs};
}

static t4_status fill(const t4_weights *weights, const t4_decoder *decoder, const t4_stack *stack,
                      uint8_t *bytes, t4_layer_note *notes, t4_error *error)
{
    size_t stride = stack->first.bytes;
    for (int i = 0; i < stack->count; i++, bytes += stride) {
        t4_packing own;
        uint8_t *packed;
        T4_TRY(t4_pack_with(&weights[i], decoder, &own, &packed, error));
        memcpy(bytes, packed, own.bytes);
        free(packed);
        t4_expert_trailer trailer = trailer_of(&own);
        memcpy(bytes + stride - T4_TRAILER_BYTES, &trailer, sizeof trailer);
        own.bytes = stride;
        if (notes)
            t4_write_note(weights->format, &own, &notes[i]);
    }
    return T4_OK;
}

t4_status t4_pack_stack(const t4_weights *weights, int count, t4_stack *stack, uint8_t **bytes,
                        t4_layer_note *notes, t4_error *error)
{
    *stack = (t4_stack){.count = count};
    if (bytes)
        *bytes = NULL;
    const t4_decoder *decoder = NULL;
    T4_TRY(t4_check_range("the count of experts", count, 1, T4_MAX_EXPERTS, error));
    T4_TRY(choose_decoder(weights, count, &decoder, error));
    T4_TRY(lay_out(weights, decoder, stack, error));
    if (!bytes)
        return T4_OK;
    *bytes = calloc((size_t)count, stack->first.bytes);
    return *bytes ? fill(weights, decoder, stack, *bytes, notes, error)
                  : T4_NO_MEMORY(error, "the packed experts");
}
