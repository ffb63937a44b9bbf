#include "io/quantize/shard.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/error.h"
#include "base/path.h"
#include "base/util.h"
#include "io/npy.h"
#include "io/quantize/layout.h"
#include "io/quantize/writer.h"

enum {
    COPY_BYTES = 1 << 26
};

typedef struct output {
    t4_conversion *conversion;
    t4_writer writer;
    const char *path;
    t4_error *error;
} output;

t4_status t4_conversion_report(t4_conversion *conversion, const char *name, bool quantized,
                               const char *note)
{
    conversion->step.name = name;
    conversion->step.quantized = quantized;
    conversion->step.note = note;
    if (conversion->job.report &&
        !conversion->job.report(&conversion->step, conversion->job.context))
        return T4_BAD_INPUT(conversion->error, "stopped at %s; nothing was written", name);
    return T4_OK;
}

/* Gives back the pages of input that has been used, so that memory does not grow with the model. */
static void release(const t4_checkpoint *source, const t4_tensor *tensor, int64_t offset,
                    int64_t size)
{
    const t4_file *file = &source->shards[tensor->shard].file;
    int64_t begin = tensor->data - file->bytes + offset;
    int64_t page = begin - begin % sysconf(_SC_PAGESIZE);
    if (file->mapped)
        madvise((void *)(file->bytes + page), (size_t)(begin + size - page), MADV_DONTNEED);
}

static t4_status declare(output *out, const t4_tensor *tensor)
{
    out->conversion->bytes_written += tensor->bytes;
    json_t *map = out->conversion->weight_map;
    if (json_object_get(map, tensor->name))
        return T4_BAD_INPUT(out->error, "the output would have two tensors named %s", tensor->name);
    T4_TRY(t4_writer_declare(&out->writer, tensor, out->error));
    if (json_object_set_new(map, tensor->name, json_string(t4_path_name(out->path))) != 0)
        return T4_BAD_INPUT(out->error, "cannot store the name %s; is it UTF-8?", out->path);
    return T4_OK;
}

static t4_status put_part(output *out, const t4_output_layer *layer, const t4_output_part *part,
                          const t4_tensor *tensor)
{
    if (part->bytes)
        return t4_writer_put(&out->writer, tensor->name, 0, part->bytes, tensor->bytes, out->error);
    void *bytes = calloc((size_t)tensor->bytes, 1);
    t4_status status =
        bytes && part->pack(layer, bytes, tensor->bytes)
            ? t4_writer_put(&out->writer, tensor->name, 0, bytes, tensor->bytes, out->error)
            : T4_NO_MEMORY(out->error, tensor->name);
    free(bytes);
    return status;
}

/* Declares a layer's tensors or, once it has weights, writes them. */
static t4_status emit_parts(output *out, const char *name, const t4_output_layer *layer)
{
    t4_output_part parts[T4_MAX_OUTPUT_PARTS];
    int count = t4_output_parts(layer, parts);
    for (const t4_output_part *part = parts; part < parts + count; part++) {
        t4_tensor tensor = {.rank = part->columns ? 2 : 1, .shape = {part->rows, part->columns}};
        tensor.count = part->rows * t4_max(part->columns, 1);
        tensor.bytes = tensor.count * part->element_size;
        snprintf(tensor.type, sizeof tensor.type, "%s", part->type);
        if (asprintf(&tensor.name, "%s%s%s", name, *name ? "." : "", t4_part_suffix(part->part)) <
            0)
            return T4_NO_MEMORY(out->error, name);
        t4_status status =
            layer->weights ? put_part(out, layer, part, &tensor) : declare(out, &tensor);
        free(tensor.name);
        T4_TRY(status);
    }
    return T4_OK;
}

static t4_status quantize_tensor(const t4_tensor *tensor, bool transposed,
                                 const t4_output_layer *layer, t4_weights **weights,
                                 t4_error *error)
{
    t4_array w = {layer->source, 2, layer->n, layer->k, (void *)tensor->data};
    if (transposed) {
        w.data = malloc((size_t)tensor->bytes);
        if (!w.data)
            return T4_NO_MEMORY(error, tensor->name);
        t4_npy_layout by_columns = {.fortran_order = true,
                                    .rank = 2,
                                    .shape = {w.rows, w.columns},
                                    .item_bytes = t4_dtype_size(w.dtype),
                                    .data_bytes = (size_t)tensor->bytes};
        t4_npy_unpack(&by_columns, tensor->data, w.data);
    }
    t4_status status = t4_quantize(&w, &layer->options, weights, error);
    if (status != T4_OK)
        t4_error_prefix(error, "%s", tensor->name);
    if (transposed)
        free(w.data);
    return status;
}

static t4_status write_quantized(output *out, const t4_tensor *tensor, const t4_choice *choice,
                                 t4_output_layer *layer)
{
    t4_weights *weights;
    T4_TRY(quantize_tensor(tensor, choice->transposed, layer, &weights, out->error));
    release(out->conversion->source, tensor, 0, tensor->bytes);
    layer->weights = weights;
    t4_status status = emit_parts(out, choice->layer, layer);
    t4_weights_free(weights);
    T4_TRY(status);
    t4_format format = layer->options.format;
    int bits = t4_format_bits(format);
    bool padded = !t4_formats[format].flat && format != T4_FORMAT_FP8 &&
                  (layer->n * bits % 32 || layer->k * bits % 32);
    return t4_conversion_report(out->conversion, choice->layer, true,
                                padded ? "its N or K does not fill whole words; t4twin reads the "
                                         "padded layer, but other GPTQ loaders may not"
                                       : NULL);
}

static t4_status write_copy(output *out, const t4_tensor *tensor, const t4_choice *choice)
{
    for (int64_t at = 0; at < tensor->bytes; at += COPY_BYTES) {
        int64_t size = t4_min(COPY_BYTES, tensor->bytes - at);
        T4_TRY(t4_writer_put(&out->writer, tensor->name, at, tensor->data + at, size, out->error));
        release(out->conversion->source, tensor, at, size);
    }
    return choice->layer ? t4_conversion_report(out->conversion, choice->layer, false, choice->kept)
                         : T4_OK;
}

static t4_status emit_layer(output *out, const t4_tensor *tensor, const t4_choice *choice,
                            bool writing)
{
    t4_output_layer layer = {out->conversion->job.options, choice->dtype,
                             tensor->shape[choice->transposed], tensor->shape[!choice->transposed],
                             NULL};
    return writing ? write_quantized(out, tensor, choice, &layer)
                   : emit_parts(out, choice->layer, &layer);
}

/* Expert 3 of experts.down_proj becomes the layer experts.3.down_proj, as other quantisers have it.
 */
static t4_status emit_stack(output *out, const t4_tensor *stack, t4_choice choice, bool writing)
{
    const char *whole = choice.layer, *leaf = strrchr(whole, '.');
    t4_tensor tensor = *stack;
    tensor.rank = 2;
    tensor.shape[0] = stack->shape[1];
    tensor.shape[1] = stack->shape[2];
    tensor.count /= stack->shape[0];
    tensor.bytes /= stack->shape[0];
    for (int64_t expert = 0; expert < stack->shape[0]; expert++, tensor.data += tensor.bytes) {
        char *name;
        if (asprintf(&name, "%.*s.%" PRId64 "%s", (int)(leaf - whole), whole, expert, leaf) < 0)
            return T4_NO_MEMORY(out->error, whole);
        choice.layer = name;
        t4_status status = emit_layer(out, &tensor, &choice, writing);
        free(name);
        T4_TRY(status);
    }
    return T4_OK;
}

/* Runs twice: before the file is open to declare its tensors, and then to write them. */
static t4_status emit_tensors(output *out, size_t shard, bool writing)
{
    t4_conversion *conversion = out->conversion;
    for (size_t i = 0; i < conversion->source->tensor_count; i++) {
        const t4_tensor *tensor = &conversion->source->tensors[i];
        const t4_choice *choice = &conversion->choices[i];
        if (shard != T4_EVERY_SHARD && tensor->shard != shard)
            continue;
        conversion->step.bytes_done += writing ? (uint64_t)tensor->bytes : 0;
        if (!choice->layer || choice->kept) {
            T4_TRY(writing ? write_copy(out, tensor, choice) : declare(out, tensor));
            continue;
        }
        T4_TRY(choice->is_stack ? emit_stack(out, tensor, *choice, writing)
                                : emit_layer(out, tensor, choice, writing));
    }
    return T4_OK;
}

t4_status t4_convert_shard(t4_conversion *conversion, size_t shard, const char *path,
                           json_t *metadata)
{
    json_auto_t *header = json_object();
    output out = {conversion, {.header = header}, path, conversion->error};
    if (!header)
        return T4_NO_MEMORY(out.error, "the safetensors header");
    T4_TRY(emit_tensors(&out, shard, false));
    T4_TRY(t4_output_open(path, &out.writer.output, out.error));
    t4_status status = t4_writer_begin(&out.writer, metadata, out.error);
    if (status == T4_OK)
        status = emit_tensors(&out, shard, true);
    return t4_output_finish(&out.writer.output, status, out.error);
}
