/* A GGUF file's model, as the config.json that the Python package would make of it. */
#include <stdio.h>
#include <string.h>

#include "io/checkpoint/checkpoint.h"
#include "predict/model.h"

/* As in python/t4twin/gguf_config.py. Mistral's and Mixtral's files say llama. */
static const char *const types[][2] = {{"llama", "llama"},    {"qwen2", "qwen2"},
                                       {"qwen3", "qwen3"},    {"qwen3moe", "qwen3_moe"},
                                       {"gemma2", "gemma2"},  {"gemma3", "gemma3_text"},
                                       {"gpt-oss", "gpt_oss"}};

static const struct {
    const char *in_file, *in_config;
    bool is_needed;
} keys[] = {
    {"block_count", "num_hidden_layers", true},
    {"embedding_length", "hidden_size", true},
    {"attention.head_count", "num_attention_heads", true},
    {"feed_forward_length", "intermediate_size", true},
    {"attention.head_count_kv", "num_key_value_heads", false},
    {"attention.key_length", "head_dim", false},
    {"expert_count", "num_local_experts", false},
    {"expert_used_count", "num_experts_per_tok", false},
    {"expert_feed_forward_length", "moe_intermediate_size", false},
    {"attention.sliding_window", "sliding_window", false},
    {"attention.sliding_window_pattern", "sliding_window_pattern", false},
};

static const t4_tensor *find_tensor(const t4_checkpoint *file, const char *name)
{
    for (size_t i = 0; i < file->tensor_count; i++)
        if (strcmp(file->tensors[i].name, name) == 0)
            return &file->tensors[i];
    return NULL;
}

t4_status t4_gguf_config(const t4_checkpoint *file, json_t **config, t4_error *error)
{
    const json_t *stated = file->shards[0].keys;
    const char *architecture = t4_json_text(stated, "general.architecture"), *type = NULL;
    for (size_t i = 0; i < T4_COUNT(types); i++)
        type = strcmp(architecture, types[i][0]) == 0 ? types[i][1] : type;
    if (!type)
        return T4_BAD_INPUT(error, "its architecture, '%s', does not load as a model",
                            architecture);
    const t4_tensor *embedding = find_tensor(file, "token_embd.weight");
    if (!embedding)
        return T4_BAD_INPUT(error, "it lacks the tensor token_embd.weight");
    *config = json_pack("{ss sf sb}", "model_type", type, "vocab_size", (double)embedding->shape[0],
                        "tie_word_embeddings", !find_tensor(file, "output.weight"));
    int failed = !*config;
    for (size_t i = 0; i < T4_COUNT(keys); i++) {
        char key[128];
        snprintf(key, sizeof key, "%s.%s", architecture, keys[i].in_file);
        json_t *value = json_object_get(stated, key);
        bool is_set = json_number_value(value) > 0;
        if (!is_set && keys[i].is_needed)
            return T4_BAD_INPUT(error, "it lacks the key %s, as one positive integer", key);
        /* Null, unlike a missing key, follows from the other sizes. */
        failed |= json_object_set(*config, keys[i].in_config, is_set ? value : json_null());
    }
    return failed ? T4_NO_MEMORY(error, "a config") : T4_OK;
}
