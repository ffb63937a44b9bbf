#include "harness/matmul/layer_case.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/error.h"
#include "base/util.h"
#include "harness/matmul/cases.h"
#include "harness/matmul/generate.h"
#include "lib/matmul/pack.h"

_Static_assert(sizeof(t4_layer_case) <= T4_BUILT_STATE_BYTES, "the state must fit");

t4_status t4_pack_layer(t4_layer *layer, uint8_t **bytes, t4_error *error)
{
    const t4_weights *w = &layer->weights;
    t4_status status = t4_pack(w, &layer->packing, bytes, error);
    layer->info = (t4_layer_size){w->format, w->n, w->k, layer->packing.bytes};
    layer->shape =
        (t4_layer_shape){w->format, w->n, layer->packing.layout.steps, layer->shape.wish};
    return status;
}

t4_status t4_case_add_layer(t4_case *test, const char *name, t4_layer *layer, t4_error *error)
{
    uint8_t *bytes;
    t4_status status = t4_pack_layer(layer, &bytes, error);
    void *copy = t4_case_add_integers(test, &layer->memory, name, T4_INPUT, 1,
                                      (int64_t)layer->packing.bytes);
    if (status == T4_OK && copy)
        memcpy(copy, bytes, layer->packing.bytes);
    free(bytes);
    return status;
}

t4_status t4_layer_case_add_buffers(t4_case *test, const t4_op *op, t4_error *error)
{
    t4_layer_case *state = test->state;
    t4_matmul_args *args = &state->args;
    const t4_weights *w = &state->layer.weights;
    const t4_matmul_options *options = &args->options;
    args->layer = &state->layer;
    T4_TRY(t4_case_add_layer(test, "packed", &state->layer, error));
    t4_case_add_integers(test, state->unflagged ? NULL : &args->flags, "flags", T4_IN_OUT,
                         sizeof(uint32_t), 1);
    bool forward = op == &t4_op_matmul;
    if (op == &t4_op_dequant) {
        t4_case_add_floats(test, &args->y, "w", T4_OUTPUT, options->y_dtype,
                           (options->m ? options->m : w->n) * w->k);
        if (options->m)
            t4_case_add_integers(test, &args->x, "rows", T4_INPUT, sizeof(int64_t), options->m);
    } else {
        t4_case_add_floats(test, &args->y, forward ? "y" : "dx", T4_OUTPUT, options->y_dtype,
                           options->m * (forward ? w->n : w->k));
        t4_case_add_floats(test, &args->x, forward ? "x" : "dy", T4_INPUT, options->x_dtype,
                           options->m * (forward ? w->k : w->n));
    }
    t4_label(test, "(%s) n=%" PRId64 " k=%" PRId64 " group=%" PRId64 "%s out=%s",
             state->layer.packing.module, w->n, w->k, t4_min(w->group_size, w->k),
             w->group_index ? " act-order" : "", t4_dtype_name(options->y_dtype));
    return test->out_of_memory ? T4_NO_MEMORY(error, "a test case") : T4_OK;
}

static t4_status read_known(t4_builder *builder, const t4_op *op)
{
    const t4_kat *kat = builder->kat;
    t4_case *test = builder->test;
    t4_error *error = builder->error;
    t4_layer_case *state = test->state;
    t4_matmul_options *options = &state->args.options;
    options->y_dtype = t4_pick_dtype(builder, "dtype", 0);
    if (op != &t4_op_dequant)
        options->x_dtype = t4_pick_dtype(builder, op == &t4_op_matmul ? "x_dtype" : "dy_dtype", 0);
    T4_TRY(builder->status);
    T4_TRY(t4_read_known_weights(kat, test, &state->layer.weights, error));
    if (op == &t4_op_dequant)
        return t4_layer_case_add_buffers(test, op, error);
    T4_TRY(t4_kat_number(kat, "m", 256, &options->m, error));
    if (op == &t4_op_matmul) {
        char path[T4_KAT_TEXT];
        T4_TRY(t4_kat_text(kat, "path", path, error));
        T4_TRY(t4_matmul_path_parse(path, &options->path, error));
    }
    T4_TRY(t4_layer_case_add_buffers(test, op, error));
    return t4_case_read_known(kat, test, T4_BUFFER_X, error);
}

static void build_matmul(t4_builder *b)
{
    t4_builder_note(b, b->kat ? read_known(b, &t4_op_matmul)
                              : t4_generate_matmul(&b->request, b->test, b->error));
}

static void build_dequant(t4_builder *b)
{
    t4_builder_note(b, b->kat ? read_known(b, &t4_op_dequant)
                              : t4_generate_dequant(&b->request, b->test, b->error));
}

static void build_backward(t4_builder *b)
{
    t4_builder_note(b, b->kat ? read_known(b, &t4_op_matmul_backward_input)
                              : t4_generate_backward_input(&b->request, b->test, b->error));
}

const t4_cases t4_cases_matmul = {
    {T4_MATMUL_REGIMES * T4_DECODERS, T4_MATMUL_CASES, T4_MODEL_LAYERS *T4_MODEL_BATCHES},
    build_matmul,
    t4_bench_matmul,
    .is_themed = true};

/* A tiny one for each output type, and a lookup. */
const t4_cases t4_cases_dequant = {
    {4 * T4_DECODERS, T4_DECODERS *T4_DEQUANT_ROUNDS, T4_MODEL_LAYERS},
    build_dequant,
    t4_bench_dequant,
    .is_themed = true};

const t4_cases t4_cases_matmul_backward_input = {
    {T4_BACKWARD_REGIMES * T4_DECODERS, T4_BACKWARD_CASES, T4_MODEL_LAYERS},
    build_backward,
    t4_bench_backward_input,
    .is_themed = true};
