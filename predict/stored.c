/* How a checkpoint holds a model's weights: as its quantization_config says, or as the headers of
 * its tensors show. */
#include <stdio.h>
#include <string.h>

#include "base/text.h"
#include "io/checkpoint/checkpoint.h"
#include "lib/matmul/pack.h"
#include "predict/model.h"
#include "ref/formats.h"

/* A group size of 0 is the usual one, and T4_WHOLE a whole row. */
static double bytes_a_weight(t4_format format, int64_t group_size, bool is_nested)
{
    double codes = t4_format_bits(format) / 8.0, usual = t4_formats[format].usual_group;
    double a_group = is_nested ? 1 + 4 / 256.0 : (t4_packed_bytes_a_weight(format) - codes) * usual;
    return group_size == T4_WHOLE ? codes
                                  : codes + a_group / (group_size ? (double)group_size : usual);
}

static void name_format(t4_format format, bool is_nested, char name[16])
{
    snprintf(name, 16, "%s%s", t4_format_name(format), is_nested ? "-nested" : "");
}

bool t4_weights_are_quantised(const char *name)
{
    return strcmp(name, "f16") != 0 && strcmp(name, "f32") != 0;
}

t4_status t4_weights_parse(const char *name, const char **kernel_format, double *bytes,
                           t4_error *error)
{
    bool is_nested = strcmp(name, "nf4-nested") == 0 || strcmp(name, "fp4-nested") == 0;
    *kernel_format = !is_nested ? name : *name == 'n' ? "nf4" : "fp4";
    *bytes = strcmp(name, "f32") == 0 ? 4 : 2;
    t4_format format;
    if (!t4_weights_are_quantised(name))
        return T4_OK;
    if (t4_format_parse(*kernel_format, &format, error) != T4_OK) {
        t4_error_prefix(error, "the weights are f16, f32, nf4-nested, fp4-nested, or a format");
        return T4_ERR_INPUT;
    }
    *bytes = bytes_a_weight(format, 0, is_nested);
    return T4_OK;
}

double t4_padded_weights(int64_t n, int64_t k)
{
    return (double)t4_round_up(n, T4_TILE_ROWS) * (double)t4_round_up(k, 2 * T4_STEP_COLUMNS);
}

/* bitsandbytes keeps nested scales as they are. Our packing does so only for blocks of 32. */
static bool stays_nested(bool nested, bool is_ours, int64_t group_size)
{
    return nested && (!is_ours || group_size == 32);
}

static bool mentions(const char *name, const char *const *words)
{
    for (; *words; words++)
        if (strstr(name, *words))
            return true;
    return false;
}
#define MENTIONS(name, ...) mentions(name, (const char *const[]){__VA_ARGS__, NULL})

/* ---- From the config ---- */

/* Whether a pattern stands for something that is counted as f16 anyway, or is not counted. */
static bool is_outside_layers(const char *pattern)
{
    return MENTIONS(pattern, "lm_head", "embed", "norm", "router", "visual", "vision",
                    "projector") ||
           t4_ends_with(pattern, "gate") || t4_ends_with(pattern, "gate$");
}

/* The key, if any, by which the config may quantise more or less than every layer's matrices. */
static const char *key_that_chooses_layers(json_t *section)
{
    static const char *const keeping[] = {
        "modules_to_not_convert", "llm_int8_skip_modules", "ignored_layers", "ignore", "keep",
        "exclude_modules"};
    static const char *const choosing[] = {"modules_in_block_to_quantize", "modules_to_convert",
                                           "dynamic", "extra_config", "lm_head"};
    for (size_t i = 0; i < T4_COUNT(keeping); i++) {
        const json_t *list = json_object_get(section, keeping[i]);
        if (json_string_length(list))
            return keeping[i];
        for (size_t j = 0; j < json_array_size(list); j++) {
            const char *pattern = json_string_value(json_array_get(list, j));
            if (!pattern || !is_outside_layers(pattern))
                return keeping[i];
        }
    }
    for (size_t i = 0; i < T4_COUNT(choosing); i++)
        if (t4_config_is_set(json_object_get(section, choosing[i])))
            return choosing[i];
    json_t *groups = json_object_get(section, "config_groups");
    for (void *at = json_object_iter(groups); at; at = json_object_iter_next(groups, at)) {
        const json_t *targets = json_object_get(json_object_iter_value(at), "targets");
        const char *first = json_string_value(json_array_get(targets, 0));
        if (targets && (json_array_size(targets) != 1 || !first || strcmp(first, "Linear") != 0))
            return "targets";
    }
    return NULL;
}

static t4_status read_our_format(const json_t *section, t4_format *format, int64_t *group_size,
                                 bool *nested, t4_error *error)
{
    const json_t *size = json_object_get(section, "group_size");
    if (!*t4_json_text(section, "format"))
        return T4_BAD_INPUT(error, "its quantization_config has no `format`" T4_NEEDS_TENSORS);
    if (size && !json_is_null(size) && !t4_json_whole(size, -1, T4_MODEL_MAX_SIZE, group_size))
        return T4_BAD_INPUT(error, "`group_size` must be -1 or a whole number from 1 to 2^24");
    *nested = json_is_true(json_object_get(section, "nested"));
    return t4_format_parse(t4_json_text(section, "format"), format, error);
}

static t4_status read_scheme(const t4_settings *settings, t4_format *format, t4_error *error)
{
    const t4_scheme *scheme = &settings->schemes[0];
    char name[32];
    if (settings->method == T4_METHOD_BNB)
        snprintf(name, sizeof name, "%s", settings->nf4 == T4_YES ? "nf4" : "fp4");
    else if (scheme->floating == T4_YES && scheme->bits == 4 &&
             (scheme->group_size == 16 || scheme->group_size == 32))
        snprintf(name, sizeof name, "%s", scheme->group_size == 16 ? "nvfp4" : "mxfp4");
    else if (scheme->floating == T4_YES)
        snprintf(name, sizeof name, "fp%d", scheme->bits ? (int)scheme->bits : 8);
    else if (scheme->bits)
        snprintf(name, sizeof name, "%c%d", scheme->symmetric == T4_NO ? 'u' : 's',
                 (int)scheme->bits);
    else
        return T4_BAD_INPUT(error, "its quantization_config gives no bits" T4_NEEDS_TENSORS);
    if (t4_format_parse(name, format, NULL) != T4_OK ||
        t4_formats[*format].flat != (settings->method == T4_METHOD_BNB))
        return T4_BAD_INPUT(error, "%s with %d bits is not supported", settings->method_name,
                            (int)scheme->bits);
    return T4_OK;
}

static t4_status apply_settings(const t4_settings *settings, json_t *section, t4_llm *llm,
                                t4_error *error)
{
    bool is_ours = settings->method == T4_METHOD_T4TWIN, nested = settings->nested == T4_YES;
    if (settings->refusal.status != T4_OK)
        return T4_BAD_INPUT(error, "%s", settings->refusal.message);
    if (settings->method == T4_METHOD_UNSTATED)
        return T4_BAD_INPUT(error, "its quantization_config has no `quant_method`");
    /* gpt-oss's method quantises the experts alone, whatever else its config lists. */
    bool only_experts = strcmp(settings->method_name, "mxfp4") == 0;
    if (only_experts)
        strcpy(llm->attention_format, "f16");
    const char *key = only_experts ? NULL : key_that_chooses_layers(section);
    if (key || settings->scheme_count > 1)
        return T4_BAD_INPUT(error, "`%s` treats some layers otherwise" T4_NEEDS_TENSORS,
                            key ? key : "config_groups");
    if (strcmp(t4_json_text(section, "format"), "dense") == 0)
        return T4_BAD_INPUT(error, "its weights are not stored compressed" T4_NEEDS_TENSORS);
    /* These may have quantised nn.Linear alone, which transformers' experts no longer are. */
    if (llm->experts > 1 && (is_ours || settings->method == T4_METHOD_BNB))
        return T4_BAD_INPUT(error, "%s may leave the experts as floats" T4_NEEDS_TENSORS,
                            settings->method_name);
    t4_format format;
    int64_t group_size = settings->schemes[0].group_size;
    T4_TRY(is_ours ? read_our_format(section, &format, &group_size, &nested, error)
                   : read_scheme(settings, &format, error));
    nested = stays_nested(nested, is_ours, group_size);
    name_format(format, nested, llm->format);
    llm->weight_bytes = bytes_a_weight(format, group_size, nested);
    return T4_OK;
}

t4_status t4_llm_read_format(const json_t *config, const t4_config sides[T4_SIDE_CONFIGS],
                             t4_llm *llm, t4_error *error)
{
    t4_settings settings = {0};
    t4_settings_read(config, sides, &settings);
    json_t *section = t4_settings_section(config);
    for (int i = 0; !section && i < T4_SIDE_CONFIGS; i++)
        section = sides[i].object;
    t4_status status = apply_settings(&settings, section, llm, error);
    json_decref(settings.warnings);
    return status;
}

/* ---- From the tensors ---- */

typedef enum part {
    ATTENTION,
    MLP,
    HEAD,
    EMBEDDING,
    PARTS
} part;

typedef struct census {
    t4_llm *llm;
    bool is_known; /* whether its architecture is */
    double matrix_bytes, table_bytes;
    double head_weights; /* of an output head in floats */
    double in_floats[PARTS], by_format[PARTS][T4_FORMAT_COUNT][2];
} census;

/* Older checkpoints hold attention masks and position numbers, which are no parameters. */
static bool is_buffer(const t4_layer_info *layer)
{
    return MENTIONS(layer->storage, "I64", "BOOL") ||
           (layer->n == layer->k &&
            (t4_ends_with(layer->name, ".attn") || t4_ends_with(layer->name, ".attention")));
}

/* The transformer's own layers are numbered. */
static bool is_embedding(const t4_layer_info *layer, const t4_llm *llm)
{
    return MENTIONS(layer->name, "embed", "wpe") ||
           (layer->n == llm->vocab && !strpbrk(layer->name, "0123456789"));
}

static bool is_expert(const char *name)
{
    return MENTIONS(name, "expert", "_exps");
}

static bool is_router(const t4_layer_info *layer, const t4_llm *llm)
{
    return llm->experts > 1 && layer->n == llm->experts && MENTIONS(layer->name, "gate", "router");
}

static double stored_bytes(const t4_layer_info *layer, part place, census *all)
{
    double weights = (double)layer->n * (double)layer->k;
    if (layer->kind != T4_LAYER_QUANTIZED) {
        all->in_floats[place] += weights;
        return all->llm->float_bytes * weights;
    }
    bool nested =
        stays_nested(layer->nested, strcmp(layer->storage, "t4twin") == 0, layer->group_size);
    all->by_format[place][layer->format][nested] += weights;
    return (nested ? weights : t4_padded_weights(layer->n, layer->k)) *
           bytes_a_weight(layer->format, layer->group_size, nested);
}

static t4_status count_layer(const t4_layer_info *layer, census *all, t4_error *error)
{
    t4_llm *llm = all->llm;
    t4_llm_weights *counted = &llm->counted;
    double weights = (double)layer->n * (double)layer->k;
    bool is_plain = layer->kind == T4_LAYER_PLAIN;
    if (is_plain && is_buffer(layer))
        return T4_OK;
    if (is_plain && layer->n > 1 && !MENTIONS(layer->storage, "F16", "F32", "F64"))
        return T4_BAD_INPUT(error, "%s is %s, and in no quantised layer that can be read",
                            layer->name, layer->storage);
    counted->others += layer->has_bias ? (double)layer->n : 0;
    bool is_head = MENTIONS(layer->name, "lm_head", "embed_out");
    if (layer->n == 1 ||
        (is_plain && (is_router(layer, llm) || t4_ends_with(layer->name, "bias")))) {
        counted->others += weights;
    } else if (is_head && is_plain) {
        all->head_weights += weights;
    } else if (is_head || is_embedding(layer, llm)) {
        bool multiplies = is_head || llm->tied || strcmp(layer->name, "output") == 0;
        counted->tables += weights;
        all->table_bytes += stored_bytes(layer, multiplies ? HEAD : EMBEDDING, all);
    } else {
        counted->matrices += weights;
        all->matrix_bytes +=
            stored_bytes(layer, MENTIONS(layer->name, "attn", "attention") ? ATTENTION : MLP, all);
        if (is_plain && !all->is_known && is_expert(layer->name))
            llm->unquantisable += weights;
    }
    return T4_OK;
}

/* The format of most of the quantised weights in these parts. Returns how many have it. */
static double name_commonest(const census *all, part first, part last, char name[16])
{
    double most = 0;
    for (int format = 0; format < T4_FORMAT_COUNT; format++)
        for (int nested = 0; nested < 2; nested++) {
            double weights = 0;
            for (part place = first; place <= last; place++)
                weights += all->by_format[place][format][nested];
            if (weights > most)
                name_format((t4_format)format, nested, name);
            most = fmax(most, weights);
        }
    return most;
}

/* The loader takes the type of the first float tensor, and rounds only matrices and experts. */
static void look_at_tensors(const t4_checkpoint *checkpoint, t4_llm *llm)
{
    for (size_t i = 0; i < checkpoint->tensor_count; i++) {
        const t4_tensor *tensor = &checkpoint->tensors[i];
        if (!MENTIONS(tensor->type, "F16", "F32") || t4_ends_with(tensor->name, "bias"))
            continue;
        if (!llm->float_bytes)
            llm->float_bytes = MENTIONS(tensor->type, "F32") ? 4 : 2;
        if (tensor->rank > 2 && !is_expert(tensor->name) && !MENTIONS(tensor->name, "embed"))
            llm->unquantisable += (double)tensor->count;
    }
    llm->float_bytes = llm->float_bytes ? llm->float_bytes : 2;
}

t4_status t4_llm_count_tensors(const t4_checkpoint *checkpoint, bool is_known, t4_llm *llm,
                               t4_error *error)
{
    census all = {llm, .is_known = is_known};
    look_at_tensors(checkpoint, llm);
    for (size_t i = 0; i < t4_checkpoint_layer_count(checkpoint); i++) {
        t4_layer_info layer;
        T4_TRY(t4_checkpoint_describe(checkpoint, i, &layer, error));
        if (layer.kind == T4_LAYER_REFUSED)
            return T4_ERR_INPUT;
        T4_TRY(count_layer(&layer, &all, error));
    }
    t4_llm_weights *counted = &llm->counted;
    /* A tied head may be stored beside the embeddings, or in their place. */
    if (!llm->tied || counted->tables < all.head_weights) {
        counted->tables += all.head_weights;
        all.table_bytes += llm->float_bytes * all.head_weights;
        all.in_floats[HEAD] += all.head_weights;
    }
    if (counted->matrices == 0 || counted->tables == 0)
        return T4_BAD_INPUT(error, "its tensors are not a whole model: there are no %s",
                            counted->tables == 0 ? "embeddings" : "layers");
    llm->unquantisable = fmin(llm->unquantisable, counted->matrices);
    llm->weight_bytes = all.matrix_bytes / counted->matrices;
    llm->table_bytes = all.table_bytes / counted->tables;
    llm->in_floats =
        (t4_llm_weights){all.in_floats[ATTENTION] + all.in_floats[MLP],
                         all.in_floats[HEAD] + all.in_floats[EMBEDDING], counted->others};
    name_commonest(&all, HEAD, HEAD, llm->head_format);
    if (name_commonest(&all, ATTENTION, MLP, llm->format) > 0 &&
        name_commonest(&all, ATTENTION, ATTENTION, llm->attention_format) <
            all.in_floats[ATTENTION])
        strcpy(llm->attention_format, "f16");
    return T4_OK;
}
