/* A checkpoint does not say which matrices are linear layers, so their names must. */
#include <fnmatch.h>
#include <stdio.h>

#include "base/error.h"
#include "io/quantize/plan.h"

/* Matched against a name's last component. */
static const char lookup_tables[] = "*emb*,wte,wpe,shared,relative_attention_bias";
static const char output_heads[] = "lm_head,classifier,score";
static const char routers[] = "gate,router,shared_expert_gate";
static const char conv1d_layers[] = "c_attn,q_attn,c_proj,c_fc";

/* Matched against a whole name. */
static const char expert_holders[] = "experts,*_moe,moe";

/* These models' linear layers are transformers' Conv1D, which stores the transpose. */
static const char conv1d_models[] = "gpt2,gpt-sw3,openai-gpt,imagegpt,decision_transformer,clvp";

/* One glob of a list, without the spaces around it. */
typedef struct pattern {
    const char *text;
    int length;
} pattern;

/* Moves `list` on; false at its end. */
static bool next_pattern(const char **list, pattern *glob)
{
    if (!*list)
        return false;
    const char *at = *list + strspn(*list, ", \t\r\n");
    size_t length = strcspn(at, ",");
    *list = at + length;
    while (length && strchr(" \t\r\n", at[length - 1]))
        length--;
    *glob = (pattern){at, (int)length};
    return length > 0;
}

/* A glob may stand for any run of a name's components. */
static bool pattern_matches(pattern glob, const char *name)
{
    for (int form = 0; form < 4; form++) {
        char text[1024];
        int length = snprintf(text, sizeof text, "%s%.*s%s", form & 1 ? "*." : "", glob.length,
                              glob.text, form & 2 ? ".*" : "");
        if (length < (int)sizeof text && fnmatch(text, name, 0) == 0)
            return true;
    }
    return false;
}

static bool matches(const char *patterns, const char *name)
{
    for (pattern glob; next_pattern(&patterns, &glob);)
        if (pattern_matches(glob, name))
            return true;
    return false;
}

const char *t4_name_in_block(const char *layer)
{
    for (const char *at = layer, *dot; (dot = strchr(at, '.')); at = dot + 1)
        if (dot > at && strspn(at, "0123456789") == (size_t)(dot - at))
            return dot + 1;
    return NULL;
}

static const char *last_component(const char *layer)
{
    const char *dot = strrchr(layer, '.');
    return dot ? dot + 1 : layer;
}

static const t4_tensor *weight_of(const t4_stored_layer *layer)
{
    return layer->parts[layer->parts[T4_WEIGHT] ? T4_WEIGHT : T4_UNSUFFIXED];
}

static bool is_stack(const t4_stored_layer *layer)
{
    const t4_tensor *tensor = weight_of(layer);
    return tensor && tensor->rank == 3 && matches(expert_holders, layer->name);
}

/* The shape of the stack that goes by this name beside that one; or NULL. */
static const int64_t *shape_beside(const t4_checkpoint *source, const char *stack, const char *leaf)
{
    size_t length = (size_t)(last_component(stack) - stack);
    for (const t4_stored_layer *layer = source->layers;
         layer < source->layers + source->layer_count; layer++)
        if (strncmp(layer->name, stack, length) == 0 && strcmp(layer->name + length, leaf) == 0 &&
            !layer->parts[T4_WEIGHT] && is_stack(layer))
            return weight_of(layer)->shape;
    return NULL;
}

/* Gate and up have twice as many outputs as down has inputs, which shows how both are stored. */
static void orient_stack(const t4_checkpoint *source, t4_choice *choice)
{
    const int64_t *up = shape_beside(source, choice->layer, "gate_up_proj"),
                  *down = shape_beside(source, choice->layer, "down_proj");
    bool is_pair = up && down && matches("gate_up_proj,down_proj", last_component(choice->layer));
    choice->transposed = is_pair && up[2] == 2 * down[1] && up[1] == down[2];
    if (!choice->transposed && !(is_pair && up[1] == 2 * down[2] && up[2] == down[1]))
        choice->kept = "experts whose layout is not known";
}

static const char *reason_to_keep(const t4_quantize_job *job, const t4_stored_layer *layer,
                                  bool has_blocks)
{
    const char *last = last_component(layer->name);
    if (matches(job->keep, layer->name))
        return "as asked";
    if (job->only)
        return matches(job->only, layer->name) ? NULL : "as asked";
    if (!layer->parts[T4_WEIGHT] && !is_stack(layer))
        return "not named .weight";
    if (matches(lookup_tables, last))
        return "an embedding";
    if (matches(output_heads, last))
        return "the output head";
    if (matches(routers, last))
        return "a router";
    return has_blocks && !t4_name_in_block(layer->name) ? "outside the model's blocks" : NULL;
}

/* Whether this is a transformers model of numbered blocks, which is all that GPTQ loaders swap. */
static bool has_blocks(const t4_checkpoint *source)
{
    for (size_t i = 0; i < source->layer_count; i++)
        if (t4_name_in_block(source->layers[i].name))
            return *t4_json_text(source->model_config, "model_type") != '\0';
    return false;
}

static t4_status check_unquantized(const t4_checkpoint *source, t4_error *error)
{
    if (source->gguf)
        return T4_BAD_INPUT(error, "%s is GGUF; quantise its safetensors original", source->path);
    if (source->elsewhere)
        return T4_BAD_INPUT(
            error, "%s is one shard of several, and would pass for a whole model; name its folder",
            source->path);
    for (size_t i = 0; i < source->layer_count; i++) {
        t4_layer_info info;
        T4_TRY(t4_checkpoint_describe(source, i, &info, error));
        if (info.kind != T4_LAYER_PLAIN)
            return T4_BAD_INPUT(error, "%s is already quantised: %s is %s", source->path, info.name,
                                info.storage);
    }
    if (t4_settings_section(source->model_config))
        return T4_BAD_INPUT(error, "the config.json of %s already has a quantization_config",
                            source->path);
    if (source->settings.refusal.status != T4_OK)
        return T4_BAD_INPUT(error, "%s: %s", source->path, source->settings.refusal.message);
    return T4_OK;
}

static const t4_tensor *float_matrix(const t4_stored_layer *layer, t4_dtype *dtype)
{
    const t4_tensor *tensor = weight_of(layer);
    if (!tensor || (tensor->rank != 2 && !is_stack(layer)) || tensor->count == 0)
        return NULL;
    if (t4_tensor_float_type(tensor, dtype))
        return tensor;
    *dtype = T4_F64;
    return t4_tensor_is(tensor, "F64") ? tensor : NULL;
}

/* Such a head has no tensor of its own. */
static bool may_have_tied_head(const t4_checkpoint *source)
{
    if (json_is_false(json_object_get(source->model_config, "tie_word_embeddings")))
        return false;
    for (size_t i = 0; i < source->layer_count; i++)
        if (matches(lookup_tables, last_component(source->layers[i].name)))
            return true;
    return false;
}

/* A pattern that picks nothing is mistyped, and the output would not be what was asked for. */
static t4_status check_patterns(const t4_checkpoint *source, const char *option,
                                const char *patterns, bool of_matrices, t4_error *error)
{
    for (pattern glob; next_pattern(&patterns, &glob);) {
        bool found = pattern_matches(glob, "lm_head") && may_have_tied_head(source);
        t4_dtype dtype;
        for (size_t i = 0; i < source->layer_count && !found; i++)
            found = pattern_matches(glob, source->layers[i].name) &&
                    (!of_matrices || float_matrix(&source->layers[i], &dtype));
        if (!found)
            return T4_BAD_INPUT(
                error, "%s '%.*s' matches no %s of %s; t4 inspect lists their names", option,
                glob.length, glob.text, of_matrices ? "matrix" : "layer", source->path);
    }
    return T4_OK;
}

/* Of the model, or of one of its parts, such as a decoder. */
static bool has_conv1d(json_t *config)
{
    bool found = matches(conv1d_models, t4_json_text(config, "model_type"));
    for (void *at = json_object_iter(config); at && !found; at = json_object_iter_next(config, at))
        found = has_conv1d(json_object_iter_value(at));
    return found;
}

static t4_status check_choice(const t4_stored_layer *layer, const t4_tensor *tensor,
                              const t4_choice *choice, t4_format format, t4_error *error)
{
    const t4_tensor *bias = layer->parts[T4_BIAS];
    if (choice->transposed && format == T4_FORMAT_FP8)
        return T4_BAD_INPUT(error,
                            "%s is a Conv1D layer, for which there is no FP8 checkpoint format; "
                            "choose GPTQ, nf4 or fp4",
                            layer->name);
    if (bias && bias->count != tensor->shape[choice->transposed])
        return T4_BAD_INPUT(
            error,
            "%s does not fit %s; if that is a Conv1D layer, the model's config.json "
            "must be beside it, or else --keep it",
            T4_SHOW(bias), T4_SHOW(tensor));
    if (layer->stranger)
        return T4_BAD_INPUT(
            error,
            "%s is unknown in a linear layer, and may change what %s means; --keep the layer",
            T4_SHOW(layer->stranger), tensor->name);
    return T4_OK;
}

t4_status t4_choose_layers(const t4_checkpoint *source, const t4_quantize_job *job,
                           t4_choice *choices, t4_error *error)
{
    T4_TRY(check_unquantized(source, error));
    T4_TRY(check_patterns(source, "--keep", job->keep, false, error));
    T4_TRY(check_patterns(source, "--only", job->only, true, error));
    bool blocks = has_blocks(source), any = false;
    bool conv1d = has_conv1d(source->model_config);
    const t4_choice *example = NULL;
    for (size_t i = 0; i < source->layer_count; i++) {
        const t4_stored_layer *layer = &source->layers[i];
        t4_dtype dtype;
        const t4_tensor *tensor = float_matrix(layer, &dtype);
        if (!tensor)
            continue;
        t4_choice *choice = &choices[tensor - source->tensors];
        *choice = (t4_choice){layer->name, reason_to_keep(job, layer, blocks), dtype,
                              conv1d && matches(conv1d_layers, last_component(layer->name)),
                              is_stack(layer)};
        if (!choice->kept && choice->is_stack)
            orient_stack(source, choice);
        else if (!choice->kept)
            T4_TRY(check_choice(layer, tensor, choice, job->options.format, error));
        any |= !choice->kept;
        example = choice;
    }
    if (!example)
        return T4_BAD_INPUT(error, "%s has no matrix of floats to quantise", source->path);
    if (!any)
        return T4_BAD_INPUT(error,
                            "every matrix of %s would be kept, such as %s (%s); name those to "
                            "quantise with --only",
                            source->path, example->layer, example->kept);
    return T4_OK;
}
