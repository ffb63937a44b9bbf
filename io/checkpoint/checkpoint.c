/* The table of files and tensors. */
#include "io/checkpoint/checkpoint.h"

#include <stdlib.h>

#include "base/error.h"
#include "base/path.h"

t4_status t4_checkpoint_create(const char *path, t4_checkpoint **checkpoint, t4_error *error)
{
    t4_checkpoint *made = calloc(1, sizeof *made);
    if (!made || !(made->path = strdup(path))) {
        free(made);
        return T4_NO_MEMORY(error, path);
    }
    made->settings.scheme_count = 1;
    *checkpoint = made;
    return T4_OK;
}

void t4_checkpoint_close(t4_checkpoint *checkpoint)
{
    if (!checkpoint)
        return;
    for (size_t i = 0; i < checkpoint->shard_count; i++) {
        free(checkpoint->shards[i].path);
        t4_file_close(&checkpoint->shards[i].file);
        json_decref(checkpoint->shards[i].metadata);
        json_decref(checkpoint->shards[i].keys);
    }
    for (size_t i = 0; i < checkpoint->tensor_count; i++)
        free(checkpoint->tensors[i].name);
    for (size_t i = 0; i < checkpoint->layer_count; i++)
        free(checkpoint->layers[i].name);
    json_decref(checkpoint->model_config);
    json_decref(checkpoint->elsewhere);
    json_decref(checkpoint->settings.warnings);
    free(checkpoint->shards);
    free(checkpoint->tensors);
    free(checkpoint->layers);
    free(checkpoint->path);
    free(checkpoint);
}

const char *t4_checkpoint_warning(const t4_checkpoint *checkpoint, size_t index)
{
    return checkpoint ? json_string_value(json_array_get(checkpoint->settings.warnings, index))
                      : NULL;
}

static bool begins(const t4_file *file, const char *magic)
{
    return file->size >= strlen(magic) && memcmp(file->bytes, magic, strlen(magic)) == 0;
}

static t4_status parse_shard(t4_checkpoint *checkpoint, t4_shard *shard, t4_error *error)
{
    const t4_file *file = &shard->file;
    if (file->size == 0)
        return T4_BAD_INPUT(error, "the file is empty");
    if (begins(file, "version https://git-lfs"))
        return T4_BAD_INPUT(error, "this is a Git LFS pointer, not the weights; run git lfs pull");
    if (begins(file, "PK\3\4") && !t4_ends_with(shard->path, ".safetensors"))
        return T4_BAD_INPUT(error, "this is a ZIP archive, as PyTorch's pickled weights are; "
                                   "convert it to safetensors");
    if (begins(file, "\x93NUMPY"))
        return T4_BAD_INPUT(error, "this is a NumPy array, not a checkpoint");
    bool gguf = begins(file, "GGUF") || t4_ends_with(shard->path, ".gguf");
    if (checkpoint->shard_count > 1 && gguf != checkpoint->gguf)
        return T4_BAD_INPUT(error, "GGUF and safetensors files cannot make one checkpoint");
    checkpoint->gguf = gguf;
    return (gguf ? t4_gguf_parse : t4_safetensors_parse)(checkpoint, shard, error);
}

t4_status t4_checkpoint_add_file(t4_checkpoint *checkpoint, const char *path, t4_file file,
                                 t4_error *error)
{
    t4_shard *shards =
        reallocarray(checkpoint->shards, checkpoint->shard_count + 1, sizeof *shards);
    if (!shards) {
        t4_file_close(&file);
        return T4_NO_MEMORY(error, path);
    }
    checkpoint->shards = shards;
    t4_shard *shard = &shards[checkpoint->shard_count++];
    *shard = (t4_shard){.path = strdup(path), .file = file};
    if (!shard->path)
        return T4_NO_MEMORY(error, path);
    t4_status status = parse_shard(checkpoint, shard, error);
    if (status != T4_OK)
        t4_error_prefix(error, "%s", path);
    return status;
}

t4_status t4_checkpoint_add_tensor(t4_checkpoint *checkpoint, const char *name, size_t length,
                                   t4_tensor **tensor, t4_error *error)
{
    if (checkpoint->tensor_count == checkpoint->tensor_capacity) {
        size_t capacity = 2 * checkpoint->tensor_capacity + 16;
        t4_tensor *grown = reallocarray(checkpoint->tensors, capacity, sizeof *grown);
        if (!grown)
            return T4_NO_MEMORY(error, "the list of tensors");
        checkpoint->tensors = grown;
        checkpoint->tensor_capacity = capacity;
    }
    char *copy = strndup(name, length);
    if (!copy)
        return T4_NO_MEMORY(error, "a tensor's name");
    *tensor = &checkpoint->tensors[checkpoint->tensor_count++];
    **tensor = (t4_tensor){.name = copy, .shard = checkpoint->shard_count - 1};
    return T4_OK;
}

static int compare_addresses(const void *left, const void *right)
{
    const t4_tensor *a = left, *b = right;
    if (a->data != b->data)
        return a->data < b->data ? -1 : 1;
    return (a->bytes > b->bytes) - (a->bytes < b->bytes);
}

t4_status t4_checkpoint_check_extents(t4_checkpoint *checkpoint, size_t first, const uint8_t *start,
                                      t4_error *error)
{
    t4_tensor *tensors = checkpoint->tensors;
    if (checkpoint->tensor_count > first)
        qsort(tensors + first, checkpoint->tensor_count - first, sizeof *tensors,
              compare_addresses);
    const uint8_t *end = start;
    for (size_t i = first; i < checkpoint->tensor_count; i++) {
        if (i > first && tensors[i].data < end)
            return T4_BAD_INPUT(error, "the bytes of %s and %s overlap", tensors[i - 1].name,
                                tensors[i].name);
        if (start && tensors[i].data > end)
            return T4_BAD_INPUT(error, "%td bytes before %s belong to no tensor",
                                tensors[i].data - end, tensors[i].name);
        end = tensors[i].data + tensors[i].bytes;
    }
    const t4_file *file = &checkpoint->shards[checkpoint->shard_count - 1].file;
    if (start && end != file->bytes + file->size)
        return T4_BAD_INPUT(error, "%td bytes follow the last tensor, so the file is damaged",
                            file->bytes + file->size - end);
    return T4_OK;
}

/* Drops each tensor that the index places in another file. */
static void keep_indexed(t4_checkpoint *checkpoint, const json_t *weight_map)
{
    size_t kept = 0;
    for (size_t i = 0; i < checkpoint->tensor_count; i++) {
        t4_tensor tensor = checkpoint->tensors[i];
        const char *file = t4_json_text(weight_map, tensor.name);
        if (!*file || t4_path_ends_with(checkpoint->shards[tensor.shard].path, file))
            checkpoint->tensors[kept++] = tensor;
        else
            free(tensor.name);
    }
    checkpoint->tensor_count = kept;
}

static t4_status check_indexed(const t4_checkpoint *checkpoint, json_t *map, t4_error *error)
{
    for (void *at = json_object_iter(map); at; at = json_object_iter_next(map, at)) {
        const char *name = json_object_iter_key(at);
        if (!t4_checkpoint_find_tensor(checkpoint, name))
            return T4_BAD_INPUT(error, "%s: the index puts %s in %s, which has no such tensor",
                                checkpoint->path, name, t4_json_text(map, name));
    }
    return T4_OK;
}

t4_status t4_checkpoint_index(t4_checkpoint *checkpoint, const json_t *weight_map, t4_error *error)
{
    keep_indexed(checkpoint, weight_map);
    t4_tensor *tensors = checkpoint->tensors;
    if (checkpoint->tensor_count)
        qsort(tensors, checkpoint->tensor_count, sizeof *tensors, t4_tensor_order);
    for (size_t i = 1; i < checkpoint->tensor_count; i++)
        if (t4_tensor_order(&tensors[i - 1], &tensors[i]) == 0)
            return T4_BAD_INPUT(error, "two tensors are named %s, in %s and in %s", tensors[i].name,
                                checkpoint->shards[tensors[i - 1].shard].path,
                                checkpoint->shards[tensors[i].shard].path);
    T4_TRY(check_indexed(checkpoint, (json_t *)weight_map, error));
    T4_TRY(t4_checkpoint_find_layers(checkpoint, error));
    t4_settings *settings = &checkpoint->settings;
    if (settings->refusal.status != T4_OK && t4_checkpoint_is_plain(checkpoint))
        t4_settings_warn(settings, "%s", settings->refusal.message);
    return T4_OK;
}

size_t t4_checkpoint_tensor_count(const t4_checkpoint *checkpoint)
{
    return checkpoint ? checkpoint->tensor_count : 0;
}

t4_status t4_checkpoint_tensor(const t4_checkpoint *checkpoint, size_t index, t4_tensor_info *info,
                               t4_error *error)
{
    if (!info || index >= t4_checkpoint_tensor_count(checkpoint))
        return T4_BAD_INPUT(error, "there is no tensor number %zu to describe", index);
    const t4_tensor *tensor = &checkpoint->tensors[index];
    *info = (t4_tensor_info){tensor->name, tensor->type, tensor->rank, .data = tensor->data,
                             tensor->bytes};
    memcpy(info->shape, tensor->shape, sizeof info->shape);
    return T4_OK;
}
