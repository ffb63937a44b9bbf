/* t4_quantize_checkpoint: from the input, through a plan, to a folder or a lone file. */
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "base/environment.h"
#include "base/error.h"
#include "io/quantize/folder.h"
#include "io/quantize/quantize.h"
#include "io/quantize/shard.h"

/* Makes the matrix the one tensor of a checkpoint, which takes its data over. */
static t4_status adopt_matrix(t4_checkpoint *source, t4_array *w, const char *layer,
                              t4_error *error)
{
    static const char *const types[] = {
        [T4_F16] = "F16", [T4_BF16] = "BF16", [T4_F32] = "F32", [T4_F64] = "F64"};
    source->shards = calloc(1, sizeof *source->shards);
    char *name;
    if (!source->shards || asprintf(&name, "%s.weight", layer) < 0) {
        t4_array_free(w);
        return T4_NO_MEMORY(error, source->path);
    }
    int64_t count = w->rows * w->columns, bytes = count * (int64_t)t4_dtype_size(w->dtype);
    source->shards[source->shard_count++].file = (t4_file){w->data, (size_t)bytes, false};
    t4_tensor *tensor;
    t4_status status = t4_checkpoint_add_tensor(source, name, strlen(name), &tensor, error);
    free(name);
    T4_TRY(status);
    *tensor = (t4_tensor){tensor->name, "", 2, {w->rows, w->columns}, count, w->data, bytes, 0};
    snprintf(tensor->type, sizeof tensor->type, "%s", types[w->dtype]);
    return t4_checkpoint_index(source, NULL, error);
}

static t4_status open_source(t4_conversion *conversion, const char *input)
{
    t4_quantize_job *job = &conversion->job;
    if (!t4_ends_with(input, ".npy")) {
        if (job->layer)
            return T4_BAD_INPUT(
                conversion->error,
                "--layer names a .npy file's matrix; to pick layers of %s, use --only", input);
        return t4_checkpoint_open(input, &conversion->source, conversion->error);
    }
    if (job->layer && !*job->layer)
        return T4_BAD_INPUT(conversion->error, "the layer's name is empty");
    t4_array w;
    job->only = job->only ? job->only : "*";
    T4_TRY(t4_checkpoint_create(input, &conversion->source, conversion->error));
    T4_TRY(t4_array_read(input, &w, conversion->error));
    return adopt_matrix(conversion->source, &w, job->layer ? job->layer : "layer",
                        conversion->error);
}

/* The source's metadata, marked as PyTorch's, which transformers insists on. */
static json_t *make_metadata(const t4_shard *shard)
{
    json_t *metadata = json_is_object(shard->metadata) ? json_copy(shard->metadata) : json_object();
    if (json_object_set_new(metadata, "format", json_string("pt")) == 0)
        return metadata;
    json_decref(metadata);
    return NULL;
}

static bool same_file(const char *a, const char *b)
{
    struct stat first, second;
    return a && stat(a, &first) == 0 && stat(b, &second) == 0 && first.st_dev == second.st_dev &&
           first.st_ino == second.st_ino;
}

static t4_status write_lone_file(t4_conversion *conversion, const char *path, const json_t *config)
{
    const t4_checkpoint *source = conversion->source;
    for (size_t i = 0; i < source->shard_count; i++)
        if (same_file(source->shards[i].path ? source->shards[i].path : source->path, path))
            return T4_BAD_INPUT(conversion->error, "%s is the input; give another output", path);
    if (same_file(source->path, t4_path_folder(path).text))
        return T4_BAD_INPUT(conversion->error,
                            "%s would become part of the input; write it outside %s", path,
                            source->path);
    json_auto_t *metadata = make_metadata(&source->shards[0]);
    char *text = json_dumps(config, JSON_COMPACT);
    int failed = json_object_set_new(metadata, T4_EMBEDDED_CONFIG, json_string(text));
    free(text);
    return failed ? T4_NO_MEMORY(conversion->error, "the config")
                  : t4_convert_shard(conversion, T4_EVERY_SHARD, path, metadata);
}

static t4_status write_shards(t4_conversion *conversion, const t4_new_folder *folder)
{
    size_t count = conversion->source->shard_count;
    for (size_t i = 0; i < count; i++) {
        char name[80] = "model.safetensors";
        t4_pathname path;
        if (count > 1)
            snprintf(name, sizeof name, "model-%05zu-of-%05zu.safetensors", i + 1, count);
        T4_TRY(t4_path_join(folder->temporary.text, name, &path, conversion->error));
        json_auto_t *metadata = make_metadata(&conversion->source->shards[i]);
        T4_TRY(t4_convert_shard(conversion, i, path.text, metadata));
    }
    if (count == 1)
        return T4_OK;
    json_auto_t *index =
        json_pack("{s{sI} sO}", "metadata", "total_size", (json_int_t)conversion->bytes_written,
                  "weight_map", conversion->weight_map);
    return t4_folder_write_json(folder, "model.safetensors.index.json", index, conversion->error);
}

static t4_status report_left_behind(const char *path, void *context)
{
    t4_conversion *conversion = context;
    for (size_t i = 0; i < conversion->source->shard_count; i++)
        if (same_file(conversion->source->shards[i].path, path))
            return T4_OK;
    return t4_conversion_report(conversion, path, false, "a file that is not copied");
}

static t4_status fill_folder(t4_conversion *conversion, const t4_new_folder *folder, json_t *config)
{
    const t4_checkpoint *source = conversion->source;
    t4_error *error = conversion->error;
    bool from_folder = t4_is_folder(source->path);
    t4_pathname original, beside = t4_path_folder(source->path);
    T4_TRY(t4_path_join(from_folder ? source->path : beside.text, "config.json", &original, error));
    T4_TRY(write_shards(conversion, folder));
    T4_TRY(
        t4_folder_write_config(folder, source->model_config ? original.text : NULL, config, error));
    if (strcmp(t4_json_text(config, "quant_method"), "gptq") == 0)
        T4_TRY(t4_folder_write_json(folder, "quantize_config.json", config, error));
    if (from_folder)
        return t4_folder_copy_rest(folder, source->path, report_left_behind, conversion, error);
    return T4_OK;
}

static t4_status write_output(t4_conversion *conversion, const char *output, json_t *config)
{
    if (t4_ends_with(output, ".safetensors"))
        return write_lone_file(conversion, output, config);
    t4_new_folder folder;
    T4_TRY(t4_folder_begin(output, &folder, conversion->error));
    return t4_folder_finish(&folder, fill_folder(conversion, &folder, config), conversion->error);
}

static t4_status convert(t4_conversion *conversion, const char *input, const char *output)
{
    T4_TRY(open_source(conversion, input));
    const t4_checkpoint *source = conversion->source;
    conversion->choices = calloc(source->tensor_count + 1, sizeof *conversion->choices);
    conversion->weight_map = json_object();
    if (!conversion->choices || !conversion->weight_map)
        return T4_NO_MEMORY(conversion->error, "the list of layers");
    T4_TRY(t4_choose_layers(source, &conversion->job, conversion->choices, conversion->error));
    for (size_t i = 0; i < source->tensor_count; i++)
        conversion->step.bytes_total += (uint64_t)source->tensors[i].bytes;
    json_auto_t *config = t4_make_quantization_config(&conversion->job.options, conversion->choices,
                                                      source->tensor_count);
    return config ? write_output(conversion, output, config)
                  : T4_NO_MEMORY(conversion->error, "the config");
}

t4_status t4_quantize_checkpoint(const char *input, const char *output, const t4_quantize_job *job,
                                 t4_error *error)
{
    T4_DEFAULT_ENVIRONMENT();
    if (!input || !output || !*output || !job)
        return T4_BAD_INPUT(error, "quantising a checkpoint needs an input, an output and a job");
    t4_conversion conversion = {.job = *job, .error = error};
    T4_TRY(t4_quantize_resolve(&job->options, &conversion.job.options, error));
    if (t4_is_block_format(job->options.format) || t4_ends_with(output, ".gguf"))
        return T4_BAD_INPUT(error, "GGUF and its block formats are read, but not written; "
                                   "llama.cpp's llama-quantize writes them");
    t4_status status = convert(&conversion, input, output);
    t4_checkpoint_close(conversion.source);
    free(conversion.choices);
    json_decref(conversion.weight_map);
    return status;
}
