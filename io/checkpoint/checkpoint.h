/* An open checkpoint: its files, their tensors, and the layers that the tensors make up. */
#ifndef T4_IO_CHECKPOINT_CHECKPOINT_H
#define T4_IO_CHECKPOINT_CHECKPOINT_H

#include "base/file.h"
#include "io/checkpoint/layer.h"

/* The key in a safetensors header's metadata under which a lone file carries its settings. */
#define T4_EMBEDDED_CONFIG "quantization_config"

typedef struct t4_shard {
    char *path;
    t4_file file;
    json_t *metadata;    /* safetensors */
    json_t *keys;        /* GGUF's general.architecture, and its integers as reals; or NULL */
    int64_t split_index; /* GGUF's split.no and split.count */
    int64_t split_count;
    int64_t split_tensors; /* in all parts; 0 if it is not given */
    int64_t alignment;
} t4_shard;

struct t4_checkpoint {
    char *path;
    bool gguf;
    t4_shard *shards;
    size_t shard_count;
    t4_tensor *tensors; /* by name, once t4_checkpoint_index has run */
    size_t tensor_count;
    size_t tensor_capacity;
    t4_stored_layer *layers; /* by name */
    size_t layer_count;
    json_t *model_config; /* config.json, or NULL */
    json_t *elsewhere; /* if this is one shard of several, the others' tensors, as far as known */
    t4_settings settings;
};

/* A checkpoint is built in this order: create, add each file, read the settings, index. */
t4_status t4_checkpoint_create(const char *path, t4_checkpoint **checkpoint, t4_error *error);

/* Tells the container from the bytes, and takes `file` over even on failure. */
t4_status t4_checkpoint_add_file(t4_checkpoint *checkpoint, const char *path, t4_file file,
                                 t4_error *error);

/* `weight_map` is an index file's, or NULL. It decides between shards that share a name. */
t4_status t4_checkpoint_index(t4_checkpoint *checkpoint, const json_t *weight_map, t4_error *error);

/* For the containers' parsers: appends an empty tensor of the last shard. */
t4_status t4_checkpoint_add_tensor(t4_checkpoint *checkpoint, const char *name, size_t length,
                                   t4_tensor **tensor, t4_error *error);

/* Each reads the header of the last shard. */
t4_status t4_safetensors_parse(t4_checkpoint *checkpoint, t4_shard *shard, t4_error *error);
t4_status t4_gguf_parse(t4_checkpoint *checkpoint, t4_shard *shard, t4_error *error);

/* Refuses overlaps among the tensors from `first` on, which it sorts by address. With a `start`,
 * they must also cover all from there to the end of the last shard. */
t4_status t4_checkpoint_check_extents(t4_checkpoint *checkpoint, size_t first, const uint8_t *start,
                                      t4_error *error);

/* Among the sorted tensors; NULL if there is none. */
const t4_tensor *t4_checkpoint_find_tensor(const t4_checkpoint *checkpoint, const char *name);

/* Gathers the sorted tensors into layers. */
t4_status t4_checkpoint_find_layers(t4_checkpoint *checkpoint, t4_error *error);

/* NULL for a layer that is not quantised. */
const t4_reader *t4_choose_reader(const t4_checkpoint *checkpoint, const t4_stored_layer *layer);

/* Whether no layer is quantised or refused. */
bool t4_checkpoint_is_plain(const t4_checkpoint *checkpoint);

#endif
