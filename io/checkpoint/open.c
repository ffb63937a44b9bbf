/* Finds the files that make up a checkpoint: shards, splits and configs. */
#include <inttypes.h>

#include "base/environment.h"
#include "base/error.h"
#include "base/util.h"
#include "io/checkpoint/checkpoint.h"
#include "io/checkpoint/shards.h"

static const char index_suffix[] = ".safetensors.index.json";

static t4_status add_path(t4_checkpoint *checkpoint, const char *path, t4_error *error)
{
    t4_file file;
    T4_TRY(t4_file_open(path, &file, error));
    return t4_checkpoint_add_file(checkpoint, path, file, error);
}

/* The parts are read in order, since only the first has the model's keys. */
static t4_status add_splits(t4_checkpoint *checkpoint, const t4_shard_name *name, t4_error *error)
{
    if (name->number < 1 || name->number > name->count)
        return T4_BAD_INPUT(error, "%s is not named as one of %d parts", name->path, name->count);
    for (int i = 0; i < name->count; i++) {
        t4_pathname part = t4_shard_path(name, i + 1);
        T4_TRY(add_path(checkpoint, part.text, error));
        const t4_shard *shard = &checkpoint->shards[i];
        if (shard->split_index != i || shard->split_count != name->count)
            return T4_BAD_INPUT(error, "%s: split.no and split.count contradict the file's name",
                                part.text);
    }
    int64_t stated = checkpoint->shards[0].split_tensors;
    if (stated && stated != (int64_t)checkpoint->tensor_count)
        return T4_BAD_INPUT(error, "%s: split.tensors.count is %" PRId64 ", but the parts hold %zu",
                            name->path, stated, checkpoint->tensor_count);
    return T4_OK;
}

static t4_status add_indexed_shard(t4_checkpoint *checkpoint, const char *folder, const char *name,
                                   t4_error *error)
{
    if (!*name || *name == '/' || strncmp(name, "../", 3) == 0 || strstr(name, "/../"))
        return T4_BAD_INPUT(error, "'%s' is not the name of a file in the index's folder", name);
    t4_pathname path;
    T4_TRY(t4_path_join(folder, name, &path, error));
    for (size_t i = checkpoint->shard_count; i-- > 0;)
        if (strcmp(checkpoint->shards[i].path, path.text) == 0)
            return T4_OK;
    return add_path(checkpoint, path.text, error);
}

static t4_status add_index(t4_checkpoint *checkpoint, const char *path, json_t **index,
                           t4_error *error)
{
    T4_TRY(t4_json_read(path, index, error));
    json_t *map = json_object_get(*index, "weight_map");
    if (json_object_size(map) == 0)
        return T4_BAD_INPUT(error, "%s has no \"weight_map\" of tensors and their files", path);
    t4_pathname folder = t4_path_folder(path);
    for (void *at = json_object_iter(map); at; at = json_object_iter_next(map, at)) {
        const char *tensor = json_object_iter_key(at);
        t4_status status =
            add_indexed_shard(checkpoint, folder.text, t4_json_text(map, tensor), error);
        if (status != T4_OK) {
            t4_error_prefix(error, "%s, for %s", path, tensor);
            return status;
        }
    }
    return T4_OK;
}

static t4_status read_if_present(const char *folder, const char *name, json_t **object,
                                 t4_error *error)
{
    t4_pathname path;
    T4_TRY(t4_path_join(folder, name, &path, error));
    return t4_path_exists(path.text) ? t4_json_read(path.text, object, error) : T4_OK;
}

static t4_status note_tensors_of(json_t *names, const char *path, t4_error *error)
{
    t4_checkpoint *other;
    T4_TRY(t4_checkpoint_create(path, &other, error));
    t4_status status = add_path(other, path, error);
    for (size_t i = 0; i < other->tensor_count && status == T4_OK; i++)
        if (json_object_set_new_nocheck(names, other->tensors[i].name, json_null()) != 0)
            status = T4_NO_MEMORY(error, path);
    t4_checkpoint_close(other);
    return status;
}

/* A shard that is named is read by itself. A layer may straddle two, and would lose its bias
 * unnoticed, so the others' tensors are listed: from the index, or else from those that are there.
 */
static t4_status note_other_shards(t4_checkpoint *checkpoint, const t4_shard_name *name,
                                   t4_error *error)
{
    json_auto_t *index = NULL;
    T4_TRY(read_if_present(t4_path_folder(name->path).text, "model.safetensors.index.json", &index,
                           error));
    json_t *map = json_object_get(index, "weight_map");
    bool indexed = json_is_object(map);
    checkpoint->elsewhere = indexed ? json_incref(map) : json_object();
    if (!checkpoint->elsewhere)
        return T4_NO_MEMORY(error, name->path);
    for (int i = 1; !indexed && i <= name->count; i++) {
        t4_pathname other = t4_shard_path(name, i);
        if (t4_path_exists(other.text))
            T4_TRY(note_tensors_of(checkpoint->elsewhere, other.text, error));
    }
    for (size_t i = 0; i < checkpoint->tensor_count; i++)
        json_object_del(checkpoint->elsewhere, checkpoint->tensors[i].name);
    t4_settings_warn(&checkpoint->settings, "%s is one of %d shards; its folder is the whole model",
                     name->path, name->count);
    return T4_OK;
}

static t4_status add_named(t4_checkpoint *checkpoint, const char *path, json_t **index,
                           t4_error *error)
{
    if (t4_ends_with(path, ".index.json"))
        return add_index(checkpoint, path, index, error);
    if (t4_ends_with(path, ".json"))
        return T4_BAD_INPUT(error, "%s holds no weights; give its folder instead", path);
    t4_shard_name name = t4_shard_name_parse(path);
    if (name.count > 1 && t4_ends_with(path, ".gguf"))
        return add_splits(checkpoint, &name, error);
    T4_TRY(add_path(checkpoint, path, error));
    int64_t count = checkpoint->shards[0].split_count;
    if (count > 1)
        return T4_BAD_INPUT(error,
                            "%s is one of %" PRId64 " parts, but the others cannot be found "
                            "unless it is named like NAME-00001-of-%05" PRId64 ".gguf",
                            path, count, count);
    return name.count > 1 ? note_other_shards(checkpoint, &name, error) : T4_OK;
}

/* Counts the entries with a suffix, the shards of a model as one, and gives the last. */
static int count_named(const t4_listing *listing, const char *suffix, const char **last)
{
    int count = 0;
    for (int i = 0; i < listing->count; i++) {
        const char *name = listing->entries[i]->d_name;
        t4_shard_name shard = t4_shard_name_parse(name);
        if (!t4_ends_with(name, suffix) || t4_is_adapter_file(name) ||
            (count && shard.count &&
             strcmp(t4_shard_path(&shard, t4_shard_name_parse(*last).number).text, *last) == 0))
            continue;
        count++;
        *last = name;
    }
    return count;
}

/* With no index, only their names show that some are missing. */
static t4_status check_shards_present(const char *path, t4_error *error)
{
    t4_shard_name name = t4_shard_name_parse(path);
    for (int i = 1; i <= name.count; i++) {
        t4_pathname other = t4_shard_path(&name, i);
        if (!t4_path_exists(other.text))
            return T4_BAD_INPUT(error, "%s is missing; it goes with %s, which is one of %d shards",
                                other.text, t4_path_name(path), name.count);
    }
    return T4_OK;
}

static t4_status add_every_safetensors(t4_checkpoint *checkpoint, const t4_listing *listing,
                                       t4_error *error)
{
    for (int i = 0; i < listing->count; i++) {
        const char *name = listing->entries[i]->d_name;
        t4_pathname path;
        if (!t4_ends_with(name, ".safetensors") || t4_is_adapter_file(name))
            continue;
        T4_TRY(t4_path_join(checkpoint->path, name, &path, error));
        T4_TRY(check_shards_present(path.text, error));
        T4_TRY(add_path(checkpoint, path.text, error));
    }
    return T4_OK;
}

/* Chooses as transformers does, and then whatever else is the only candidate. */
static t4_status add_folder(t4_checkpoint *checkpoint, json_t **index, t4_error *error)
{
    const char *folder = checkpoint->path, *name = NULL;
    T4_SCOPED(t4_listing_free) t4_listing listing = {0};
    T4_TRY(t4_list_folder(folder, &listing, error));
    t4_pathname path;
    for (int i = 0; i < 2; i++) {
        name = i ? "model.safetensors.index.json" : "model.safetensors";
        T4_TRY(t4_path_join(folder, name, &path, error));
        if (t4_path_exists(path.text))
            return add_named(checkpoint, path.text, index, error);
    }
    int count = count_named(&listing, index_suffix, &name);
    if (count == 0 && count_named(&listing, ".safetensors", &name))
        return add_every_safetensors(checkpoint, &listing, error);
    if (count == 0)
        count = count_named(&listing, ".gguf", &name);
    if (count > 1)
        return T4_BAD_INPUT(error, "%s holds %d models; name one, such as %s", folder, count, name);
    if (count == 0 && (count_named(&listing, ".bin", &name) || count_named(&listing, ".pt", &name)))
        return T4_BAD_INPUT(
            error, "%s has no .safetensors or .gguf file; convert %s to safetensors", folder, name);
    if (count == 0)
        return T4_BAD_INPUT(error, "%s has no .safetensors or .gguf file of a model", folder);
    T4_TRY(t4_path_join(folder, name, &path, error));
    return add_named(checkpoint, path.text, index, error);
}

static const char *embedded_config(const t4_shard *shard)
{
    return t4_json_text(shard->metadata, T4_EMBEDDED_CONFIG);
}

t4_status t4_side_configs_read(const char *folder, t4_config sides[T4_SIDE_CONFIGS],
                               t4_error *error)
{
    static const char *const names[T4_SIDE_CONFIGS] = {
        "quantize_config.json", "quant_config.json", [T4_MODELOPT_CONFIG] = "hf_quant_config.json"};
    for (int i = 0; i < T4_SIDE_CONFIGS; i++) {
        sides[i].file = names[i];
        T4_TRY(read_if_present(folder, sides[i].file, &sides[i].object, error));
    }
    return T4_OK;
}

/* A file that carries its own settings is not described by whatever lies beside it. */
static t4_status read_configs(t4_checkpoint *checkpoint, const char *folder, t4_config *sides,
                              t4_error *error)
{
    const char *embedded = embedded_config(&checkpoint->shards[0]);
    for (size_t i = 1; i < checkpoint->shard_count; i++)
        if (strcmp(embedded, embedded_config(&checkpoint->shards[i])) != 0)
            return T4_BAD_INPUT(error,
                                "%s and %s have different settings in their headers, so they are "
                                "not one model; name one of them",
                                checkpoint->shards[0].path, checkpoint->shards[i].path);
    if (*embedded) {
        sides->file = "the header's " T4_EMBEDDED_CONFIG;
        return t4_json_parse(sides->file, (const uint8_t *)embedded, strlen(embedded),
                             &sides->object, error);
    }
    T4_TRY(t4_side_configs_read(folder, sides, error));
    return read_if_present(folder, "config.json", &checkpoint->model_config, error);
}

static t4_status read_settings(t4_checkpoint *checkpoint, const char *folder, t4_error *error)
{
    t4_config sides[T4_SIDE_CONFIGS] = {0};
    t4_status status = read_configs(checkpoint, folder, sides, error);
    if (status == T4_OK)
        t4_settings_read(checkpoint->model_config, sides, &checkpoint->settings);
    for (int i = 0; i < T4_SIDE_CONFIGS; i++)
        json_decref(sides[i].object);
    return status;
}

static t4_status fill(t4_checkpoint *checkpoint, t4_error *error)
{
    const char *path = checkpoint->path;
    bool is_folder = t4_is_folder(path);
    json_auto_t *index = NULL;
    T4_TRY(is_folder ? add_folder(checkpoint, &index, error)
                     : add_named(checkpoint, path, &index, error));
    t4_pathname folder = t4_path_folder(path);
    if (!checkpoint->gguf)
        T4_TRY(read_settings(checkpoint, is_folder ? path : folder.text, error));
    return t4_checkpoint_index(checkpoint, json_object_get(index, "weight_map"), error);
}

static t4_status fill_from_files(t4_checkpoint *checkpoint, const char *const *paths, size_t count,
                                 t4_error *error)
{
    for (size_t i = 0; i < count; i++) {
        if (!paths[i])
            return T4_BAD_INPUT(error, "path %zu of %zu is NULL", i + 1, count);
        T4_TRY(add_path(checkpoint, paths[i], error));
        if (checkpoint->gguf)
            return T4_BAD_INPUT(error, "%s is GGUF, which t4_checkpoint_open reads", paths[i]);
    }
    T4_TRY(read_settings(checkpoint, t4_path_folder(paths[0]).text, error));
    return t4_checkpoint_index(checkpoint, NULL, error);
}

static t4_status keep_or_close(t4_checkpoint **checkpoint, t4_status status)
{
    if (status != T4_OK) {
        t4_checkpoint_close(*checkpoint);
        *checkpoint = NULL;
    }
    return status;
}

t4_status t4_checkpoint_open(const char *path, t4_checkpoint **checkpoint, t4_error *error)
{
    T4_DEFAULT_ENVIRONMENT();
    if (!path || !checkpoint)
        return T4_BAD_INPUT(error, "t4_checkpoint_open needs a path and a place for its result");
    *checkpoint = NULL;
    T4_TRY(t4_checkpoint_create(path, checkpoint, error));
    return keep_or_close(checkpoint, fill(*checkpoint, error));
}

t4_status t4_checkpoint_open_files(const char *const *paths, size_t count,
                                   t4_checkpoint **checkpoint, t4_error *error)
{
    T4_DEFAULT_ENVIRONMENT();
    if (checkpoint)
        *checkpoint = NULL;
    if (!paths || count == 0 || !paths[0] || !checkpoint)
        return T4_BAD_INPUT(
            error, "t4_checkpoint_open_files needs at least one path, and a place for its result");
    T4_TRY(t4_checkpoint_create(count == 1 ? paths[0] : t4_path_folder(paths[0]).text, checkpoint,
                                error));
    return keep_or_close(checkpoint, fill_from_files(*checkpoint, paths, count, error));
}
