/* A transformer from its Hugging Face config.json, and the folder that holds it. */
#include <stdio.h>
#include <string.h>

#include "base/path.h"
#include "base/text.h"
#include "predict/model.h"

enum {
    TIED = 1,
    UNGATED = 2,
    FOURFOLD = 4,  /* the MLP is four times as wide, unless the config says */
    POSITIONS = 8, /* learned */
    MULTI_QUERY = 16,
    EXPERTS = 32,
    SLIDES = 64, /* every layer does, if the config has a window */
    OURS = 128   /* the Python package runs all of it */
};

/* The architectures whose sizes give their parameters, with the defaults of transformers' class for
 * a missing key. Zero: it follows from the other sizes. */
typedef struct family {
    const char *types;
    int traits;
    int64_t kv_heads, head_dim;
    int64_t period; /* of its layers, of which all but the last slide */
    int64_t heads, vocab;
} family;

static const family families[] = {
    {" llama ", .traits = OURS},
    {" olmo olmo2 olmo3 granite ", .traits = 0},
    {" phi3 ", .traits = SLIDES},
    {" mistral ", OURS | SLIDES, .kv_heads = 8},
    {" ministral qwen2_vl qwen2_vl_text qwen2_5_vl qwen2_5_vl_text ", .kv_heads = 8},
    {" ministral3 ", 0, 8, .head_dim = 128},
    {" qwen2 ", OURS, .kv_heads = 32},
    {" stablelm exaone4 ", .kv_heads = 32},
    {" qwen3 ", OURS, 32, .head_dim = 128},
    {" qwen3_vl_text ", 0, 32, .head_dim = 128},
    {" glm glm4 ", 0, 2, .head_dim = 128},
    {" cohere cohere2 ", .traits = TIED},
    {" smollm3 ", TIED, .kv_heads = 4},
    {" gemma ", TIED, 16, .head_dim = 256},
    {" gemma2 ", TIED, 4, 256, .period = 2},
    {" gemma3_text ", OURS | TIED, 4, 256, 6, 8, 262208},
    {" olmoe granitemoe ", .traits = EXPERTS},
    {" mixtral ", OURS | EXPERTS | SLIDES, .kv_heads = 8},
    {" phimoe ", EXPERTS | SLIDES, .kv_heads = 8},
    {" qwen3_moe ", OURS | EXPERTS, .kv_heads = 4},
    {" gpt_oss ", OURS | EXPERTS, 8, 64, .period = 2},
    {" phi gpt_neox nemotron ", .traits = UNGATED},
    {" starcoder2 ", UNGATED | TIED | SLIDES, .kv_heads = 2},
    {" opt ", .traits = UNGATED | TIED | POSITIONS},
    {" gptj ", .traits = UNGATED | FOURFOLD},
    {" bloom ", .traits = UNGATED | FOURFOLD | TIED},
    {" falcon ", .traits = UNGATED | FOURFOLD | TIED | MULTI_QUERY},
    {" gpt2 ", .traits = UNGATED | FOURFOLD | TIED | POSITIONS},
    {" gpt_bigcode ", .traits = UNGATED | FOURFOLD | TIED | POSITIONS | MULTI_QUERY},
};

/* NULL if it is unknown. OPT's narrow embeddings make another architecture. */
static const family *find_family(const json_t *config)
{
    char padded[64];
    snprintf(padded, sizeof padded, " %s ", t4_json_text(config, "model_type"));
    const json_t *width = json_object_get(config, "word_embed_proj_dim");
    if (json_is_number(width) && !json_equal(width, json_object_get(config, "hidden_size")))
        return NULL;
    for (size_t i = 0; i < T4_COUNT(families); i++)
        if (strstr(families[i].types, padded))
            return &families[i];
    return NULL;
}

/* `keys` are the spellings of one size, with spaces between. Absent or null, it stays as it is,
 * and is missing if that is 0. */
static t4_status read_size(const json_t *config, const char *keys, int64_t *size, t4_error *error)
{
    for (const char *key = keys; *key; key += strspn(key, " ")) {
        int length = (int)strcspn(key, " ");
        const json_t *value = json_object_getn(config, key, (size_t)length);
        if (value && !json_is_null(value))
            return t4_json_whole(value, 1, T4_MODEL_MAX_SIZE, size)
                       ? T4_OK
                       : T4_BAD_INPUT(error, "`%.*s` must be a whole number from 1 to 2^24", length,
                                      key);
        key += length;
    }
    return *size ? T4_OK : T4_BAD_INPUT(error, "`%.*s` is missing", (int)strcspn(keys, " "), keys);
}

bool t4_config_is_set(const json_t *value)
{
    return json_is_true(value) || json_number_value(value) != 0 || json_array_size(value) ||
           json_object_size(value) || json_string_length(value);
}

static t4_status refuse_unmodelled(const json_t *config, t4_error *error)
{
    static const char *const features[][2] = {
        {"is_encoder_decoder", "an encoder"},
        {"add_cross_attention", "an encoder"},
        {"kv_lora_rank", "latent attention"},
        {"n_shared_experts", "shared experts"},
        {"num_shared_experts", "shared experts"},
        {"shared_expert_intermediate_size", "shared experts"},
        {"interleave_moe_layer_step", "shared experts"},
        {"mlp_only_layers", "dense layers among the experts"},
        {"first_k_dense_replace", "dense layers among the experts"},
        {"mamba_d_state", "state-space layers"},
        {"state_size", "state-space layers"},
        {"linear_num_value_heads", "linear attention"}};
    for (size_t i = 0; i < T4_COUNT(features); i++)
        if (t4_config_is_set(json_object_get(config, features[i][0])))
            return T4_BAD_INPUT(error, "`%s` is set: a model with %s is not covered",
                                features[i][0], features[i][1]);
    if (json_number_value(json_object_get(config, "decoder_sparse_step")) > 1)
        return T4_BAD_INPUT(
            error,
            "`decoder_sparse_step` is above 1: dense layers among the experts are not covered");
    return T4_OK;
}

/* The text model's own key counts first. */
static t4_status read_flag(const json_t *root, const json_t *config, const char *key, bool *flag,
                           t4_error *error)
{
    const json_t *value = json_object_get(config, key);
    value = value ? value : json_object_get(root, key);
    if (value && !json_is_boolean(value) && !json_is_null(value))
        return T4_BAD_INPUT(error, "`%s` must be true or false", key);
    *flag = json_is_boolean(value) ? json_is_true(value) : *flag;
    return T4_OK;
}

/* A size that is null follows from the others; one that is absent has its class's default. */
static t4_status read_heads(const json_t *config, const family *kind, t4_llm *llm, t4_error *error)
{
    bool multi_query = kind->traits & MULTI_QUERY;
    llm->heads = kind->heads;
    T4_TRY(read_size(config, "num_attention_heads n_head", &llm->heads, error));
    T4_TRY(read_flag(config, config, "multi_query", &multi_query, error));
    llm->kv_heads = kind->kv_heads && !json_object_get(config, "num_key_value_heads")
                        ? kind->kv_heads
                        : llm->heads;
    T4_TRY(read_size(config, "num_key_value_heads num_kv_heads", &llm->kv_heads, error));
    if (multi_query && !json_is_true(json_object_get(config, "new_decoder_architecture")))
        llm->kv_heads = 1;
    llm->head_dim = kind->head_dim && !json_object_get(config, "head_dim") ? kind->head_dim
                    : llm->hidden % llm->heads                             ? 0
                                               : llm->hidden / llm->heads;
    return read_size(config, "head_dim", &llm->head_dim, error);
}

static t4_status read_mlp(const json_t *config, const family *kind, t4_llm *llm, t4_error *error)
{
    llm->gated = !(kind->traits & UNGATED);
    llm->ffn = kind->traits & FOURFOLD ? 4 * llm->hidden : 0;
    llm->experts = !(kind->traits & EXPERTS);
    T4_TRY(
        read_size(config, "intermediate_size n_inner ffn_dim ffn_hidden_size", &llm->ffn, error));
    T4_TRY(
        read_size(config, "num_local_experts num_experts n_routed_experts", &llm->experts, error));
    llm->active_experts = llm->experts == 1;
    if (llm->experts == 1)
        return T4_OK;
    T4_TRY(read_size(config, "num_experts_per_tok", &llm->active_experts, error));
    return read_size(config, "moe_intermediate_size", &llm->ffn, error);
}

/* A layer that is not known to slide counts as seeing the whole context. */
static t4_status read_window(const json_t *config, const family *kind, t4_llm *llm, t4_error *error)
{
    if (!t4_config_is_set(json_object_get(config, "sliding_window")) ||
        json_is_false(json_object_get(config, "use_sliding_window")))
        return T4_OK;
    T4_TRY(read_size(config, "sliding_window", &llm->window, error));
    const json_t *types = json_object_get(config, "layer_types");
    int64_t period = kind->period;
    if (period)
        t4_json_whole(json_object_get(config, "sliding_window_pattern"), 1, INT32_MAX, &period);
    if (!json_is_array(types))
        llm->sliding_layers = period                  ? llm->layers - llm->layers / period
                              : kind->traits & SLIDES ? llm->layers
                                                      : 0;
    for (size_t i = 0; i < json_array_size(types); i++) {
        const char *type = json_string_value(json_array_get(types, i));
        llm->sliding_layers += type && strcmp(type, "sliding_attention") == 0;
    }
    return T4_OK;
}

/* transformers loads a model in its config's type, and if there is none, in its tensors'. */
static void read_float_type(const json_t *root, const json_t *config, t4_llm *llm)
{
    const char *stated[] = {t4_json_text(root, "dtype"), t4_json_text(root, "torch_dtype"),
                            t4_json_text(config, "dtype"), t4_json_text(config, "torch_dtype")};
    for (size_t i = 0; i < T4_COUNT(stated) && !llm->float_bytes; i++)
        if (*stated[i])
            llm->float_bytes = t4_ends_with(stated[i], "float32") ? 4 : 2;
}

static t4_status read_sizes(const json_t *root, const json_t *config, const family *kind,
                            t4_llm *llm, t4_error *error)
{
    T4_TRY(read_size(config, "num_hidden_layers n_layer", &llm->layers, error));
    T4_TRY(read_size(config, "hidden_size n_embd n_embed", &llm->hidden, error));
    T4_TRY(read_heads(config, kind, llm, error));
    llm->vocab = kind->vocab;
    T4_TRY(read_size(json_object_get(config, "vocab_size") ? config : root, "vocab_size",
                     &llm->vocab, error));
    if (kind->traits & POSITIONS)
        T4_TRY(read_size(config, "max_position_embeddings n_positions", &llm->positions, error));
    T4_TRY(read_mlp(config, kind, llm, error));
    T4_TRY(read_window(config, kind, llm, error));
    read_float_type(root, config, llm);
    llm->tied = kind->traits & TIED;
    T4_TRY(read_flag(root, config, "tie_word_embeddings", &llm->tied, error));
    return t4_llm_check(llm, error);
}

typedef struct source {
    json_t *root;
    t4_config sides[T4_SIDE_CONFIGS];
    const char *weights;       /* the folder or the GGUF file, if there are any */
    t4_checkpoint *checkpoint; /* once they are open */
} source;

static t4_status read_model(source *from, t4_llm *llm, t4_error *error)
{
    const json_t *root = from->root, *text = json_object_get(root, "text_config"),
                 *config = json_is_object(text) ? text : root;
    const family *kind = find_family(config);
    const char *type =
        t4_json_text(json_object_get(config, "model_type") ? config : root, "model_type");
    T4_TRY(refuse_unmodelled(config, error));
    /* Sizes that name no architecture are taken for Llama's, which is the first. */
    if (!kind && *type && !from->weights)
        return T4_BAD_INPUT(error, "the architecture '%s' is not known" T4_NEEDS_TENSORS, type);
    t4_status status = read_sizes(root, config, kind ? kind : families, llm, error);
    if (status != T4_OK && config != root)
        t4_error_prefix(error, "in text_config");
    T4_TRY(status);
    llm->is_foreign = *type && !(kind && kind->traits & OURS);
    bool has_other_parts = config != root || json_object_get(root, "vision_config"),
         is_quantised = t4_config_is_set(t4_settings_section(root));
    for (int i = 0; i < T4_SIDE_CONFIGS; i++)
        is_quantised = is_quantised || from->sides[i].object;
    if (!from->weights ||
        (kind && !has_other_parts && !is_quantised && llm->float_bytes && !from->checkpoint)) {
        llm->is_text_part = has_other_parts;
        return is_quantised ? t4_llm_read_format(root, from->sides, llm, error) : T4_OK;
    }
    if (!from->checkpoint)
        T4_TRY(t4_checkpoint_open(from->weights, &from->checkpoint, error));
    T4_TRY(t4_llm_count_tensors(from->checkpoint, kind, llm, error));
    llm->is_irregular =
        !kind && fabs(llm->counted.matrices / t4_llm_weights_by_sizes(llm).matrices - 1) > 0.02;
    return T4_OK;
}

static t4_status read_folder(const char *folder, source *from, t4_error *error)
{
    t4_listing listing;
    T4_TRY(t4_list_folder(folder, &listing, error));
    for (int i = 0; i < listing.count; i++)
        if (t4_ends_with(listing.entries[i]->d_name, ".safetensors"))
            from->weights = folder;
    t4_listing_free(&listing);
    T4_TRY(t4_side_configs_read(folder, from->sides, error));
    t4_pathname config;
    T4_TRY(t4_path_join(folder, "config.json", &config, error));
    return t4_json_read(config.text, &from->root, error);
}

/* The package runs it in bf16, whatever type its plain tensors have. */
static t4_status read_gguf(const char *path, source *from, t4_llm *llm, t4_error *error)
{
    from->weights = path;
    llm->float_bytes = 2;
    T4_TRY(t4_checkpoint_open(path, &from->checkpoint, error));
    t4_status status = t4_gguf_config(from->checkpoint, &from->root, error);
    if (status != T4_OK)
        t4_error_prefix(error, "%s", path);
    return status;
}

t4_status t4_llm_read(const char *path, t4_llm *llm, t4_error *error)
{
    source from = {0};
    *llm = (t4_llm){0};
    t4_escape(llm->name, sizeof llm->name, path);
    t4_status status = t4_is_folder(path)            ? read_folder(path, &from, error)
                       : t4_ends_with(path, ".gguf") ? read_gguf(path, &from, llm, error)
                                                     : t4_json_read(path, &from.root, error);
    if (status == T4_OK && (status = read_model(&from, llm, error)) != T4_OK)
        t4_error_prefix(error, "%s", path);
    t4_checkpoint_close(from.checkpoint);
    json_decref(from.root);
    for (int i = 0; i < T4_SIDE_CONFIGS; i++)
        json_decref(from.sides[i].object);
    return status;
}
