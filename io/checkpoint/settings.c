#include "io/checkpoint/settings.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "base/error.h"
#include "base/util.h"
#include "io/checkpoint/keys.h"
#include "t4twin/weights.h"

enum {
    FILES = 1 + T4_SIDE_CONFIGS,
    CONFIGS = 2 * FILES,
    MAX_WARNINGS = 64
};

/* Objects that describe the same thing, and must agree where several speak. */
typedef struct source {
    t4_config configs[CONFIGS];
    t4_settings *settings;
} source;

void t4_settings_refuse(t4_settings *settings, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    if (settings->refusal.status == T4_OK)
        t4_error_vset(&settings->refusal, T4_ERR_INPUT, format, args);
    va_end(args);
}

#define REFUSE(from, ...) t4_settings_refuse((from)->settings, __VA_ARGS__)

void t4_settings_warn(t4_settings *settings, const char *format, ...)
{
    t4_error warning = {.message = "there are more warnings than these"};
    size_t count = json_array_size(settings->warnings);
    va_list args;
    va_start(args, format);
    if (count < MAX_WARNINGS)
        t4_error_vset(&warning, T4_OK, format, args);
    va_end(args);
    for (size_t i = 0; i < count; i++)
        if (strcmp(json_string_value(json_array_get(settings->warnings, i)), warning.message) == 0)
            return;
    if (!settings->warnings)
        settings->warnings = json_array();
    if (json_array_append_new(settings->warnings, json_string_nocheck(warning.message)) != 0)
        t4_settings_refuse(settings, "out of memory for a warning: %s", warning.message);
}

static json_t *member(const json_t *object, const char *key)
{
    json_t *value = json_object_get(object, key);
    return json_is_null(value) ? NULL : value;
}

static source within(const source *from, const json_t *object)
{
    return (source){{{(json_t *)object, "the config"}}, from->settings};
}

static bool agree(const json_t *a, const json_t *b)
{
    if (json_is_string(a) && json_is_string(b))
        return strcasecmp(json_string_value(a), json_string_value(b)) == 0;
    return json_equal(a, b);
}

/* Keys after the first are other names for it. */
static const json_t *find_any(const source *from, const char *const *keys)
{
    const json_t *found = NULL;
    const char *file = NULL, *name = NULL;
    for (const t4_config *config = from->configs; config < from->configs + CONFIGS; config++) {
        for (const char *const *key = keys; *key; key++) {
            const json_t *value = member(config->object, *key);
            if (value && !found) {
                found = value;
                file = config->file;
                name = *key;
            } else if (value && !agree(found, value) && file == config->file) {
                REFUSE(from, "\"%s\" and \"%s\" disagree in %s", name, *key, file);
            } else if (value && !agree(found, value)) {
                REFUSE(from, "%s and %s disagree about \"%s\"", file, config->file, *keys);
            }
        }
    }
    return found;
}

#define FIND(from, ...) find_any(from, (const char *const[]){__VA_ARGS__, NULL})

static const char *read_text(const source *from, const char *key, const char *alias)
{
    const json_t *value = FIND(from, key, alias);
    if (value && !json_is_string(value))
        REFUSE(from, "the config's \"%s\" must be a string", key);
    return json_is_string(value) ? json_string_value(value) : "";
}

static void read_claim(const source *from, const char *key, t4_claim *claim)
{
    const json_t *value = FIND(from, key);
    if (json_is_boolean(value))
        *claim = json_is_true(value) ? T4_YES : T4_NO;
    else if (value)
        REFUSE(from, "the config's \"%s\" must be true or false", key);
}

static void read_bits(const source *from, const char *key, t4_scheme *scheme)
{
    const json_t *value = FIND(from, key, "w_bit", "wbits");
    if (value && !t4_json_whole(value, 1, 32, &scheme->bits))
        REFUSE(from, "the config's \"%s\" must be a whole number from 1 to 32", key);
}

static void read_group_size(const source *from, t4_scheme *scheme)
{
    const json_t *value = FIND(from, "group_size", "q_group_size");
    if (value && !t4_json_whole(value, T4_WHOLE, T4_WHOLE, &scheme->group_size) &&
        !t4_json_whole(value, 1, T4_MAX_DIMENSION, &scheme->group_size))
        REFUSE(from, "the config's \"group_size\" must be -1 or a whole number from 1 to 2^24");
}

static void read_block(const source *from, const char *key, t4_scheme *scheme)
{
    const json_t *block = FIND(from, key);
    if (block &&
        (json_array_size(block) != 2 ||
         !t4_json_whole(json_array_get(block, 0), 1, T4_MAX_DIMENSION, &scheme->group_rows) ||
         !t4_json_whole(json_array_get(block, 1), 1, T4_MAX_DIMENSION, &scheme->group_size)))
        REFUSE(from, "the config's \"%s\" must be two sizes, such as [128, 128]", key);
}

static void add_scheme(const source *from, const t4_scheme *scheme)
{
    t4_settings *settings = from->settings;
    _Static_assert(sizeof *scheme == 3 * sizeof(int64_t) + 4 * sizeof(t4_claim), "no padding");
    for (int i = 0; i < settings->scheme_count; i++)
        if (memcmp(&settings->schemes[i], scheme, sizeof *scheme) == 0)
            return;
    if (settings->scheme_count == T4_MAX_SCHEMES)
        REFUSE(from, "the config has more than %d different schemes", T4_MAX_SCHEMES);
    else
        settings->schemes[settings->scheme_count++] = *scheme;
}

/* The T4_RELEASE of "7.3", "7.3.4+cu128" or "7.3.4-dev"; 0 for text that is none. */
static int64_t release_number(const char *text)
{
    char *end;
    long major = strtol(text, &end, 10);
    long minor = *end == '.' ? strtol(end + 1, &end, 10) : -1;
    long patch = *end == '.' ? strtol(end + 1, &end, 10) : 0;
    if (t4_min(major, t4_min(minor, patch)) < 0 || t4_max(major, t4_max(minor, patch)) > 999)
        return 0;
    return T4_RELEASE(major, minor, patch) - (strstr(end, "dev") != NULL);
}

static void note_writer(const source *from, const json_t *entry)
{
    static const char prefix[] = "gptqmodel:";
    const char *text = json_string_value(entry);
    if (!text || strncasecmp(text, prefix, strlen(prefix)) != 0)
        return;
    int64_t release = release_number(text + strlen(prefix));
    if (from->settings->gptqmodel && from->settings->gptqmodel != release &&
        json_is_false(FIND(from, "sym")))
        REFUSE(from, "meta.quantizer names two releases of gptqmodel, whose zeros may differ");
    from->settings->gptqmodel = release;
}

static void read_writer(const source *from)
{
    for (int i = 0; i < CONFIGS; i++) {
        const json_t *writers = member(member(from->configs[i].object, "meta"), "quantizer");
        note_writer(from, writers);
        for (size_t j = 0; j < json_array_size(writers); j++)
            note_writer(from, json_array_get(writers, j));
    }
}

static t4_scheme read_integer_scheme(const source *from, t4_scheme scheme)
{
    read_bits(from, "bits", &scheme);
    read_group_size(from, &scheme);
    read_claim(from, "sym", &scheme.symmetric);
    read_claim(from, "desc_act", &scheme.act_order);
    return scheme;
}

/* GPTQModel's "dynamic" and AutoRound's "extra_config" give some layers other settings. */
static void add_with_overrides(const source *from, t4_scheme scheme,
                               t4_scheme (*read)(const source *, t4_scheme))
{
    scheme = read(from, scheme);
    add_scheme(from, &scheme);
    for (int i = 0; i < 2; i++) {
        json_t *all = (json_t *)FIND(from, i ? "extra_config" : "dynamic");
        for (void *at = json_object_iter(all); at; at = json_object_iter_next(all, at)) {
            source entry = within(from, json_object_iter_value(at));
            t4_scheme changed = read(&entry, scheme);
            add_scheme(from, &changed);
        }
    }
}

static void read_gptq(const source *from)
{
    add_with_overrides(from, (t4_scheme){0}, read_integer_scheme);
    const char *layout = read_text(from, "checkpoint_format", "format");
    from->settings->gptq_v2 = strcasecmp(layout, "gptq_v2") == 0;
    if (*layout && !from->settings->gptq_v2 && strcasecmp(layout, "gptq") != 0)
        REFUSE(from, "checkpoint_format '%s' is not supported; gptq and gptq_v2 are", layout);
    read_writer(from);
}

/* Unless zero_point is false, the stored zeros are read as they are. */
static t4_scheme read_awq_scheme(const source *from, t4_scheme scheme)
{
    t4_claim symmetric = scheme.symmetric, zero_point = T4_UNSTATED;
    scheme = read_integer_scheme(from, scheme);
    read_claim(from, "zero_point", &zero_point);
    bool stays = !zero_point && symmetric == T4_YES && scheme.symmetric == T4_YES;
    scheme.symmetric = zero_point == T4_NO || stays ? T4_YES : T4_NO;
    return scheme;
}

static void read_awq(const source *from)
{
    add_with_overrides(from, (t4_scheme){0}, read_awq_scheme);
    if (strcasecmp(read_text(from, "backend", NULL), "llm-awq") == 0)
        REFUSE(from, "AWQ version 'llm-awq' is not supported; gemm is");
    for (int i = 0; i < 3; i++) {
        const char *layout =
            read_text(from, (const char *[]){"version", "format", "checkpoint_format"}[i], NULL);
        if (*layout && strcasecmp(layout, "gemm") != 0)
            REFUSE(from, "AWQ version '%s' is not supported; gemm is", layout);
    }
}

static void read_compressed_weights(const source *from)
{
    t4_scheme scheme = {.symmetric = T4_YES, .act_order = T4_NO};
    read_bits(from, "num_bits", &scheme);
    read_claim(from, "symmetric", &scheme.symmetric);
    const char *type = read_text(from, "type", NULL);
    if (*type)
        scheme.floating = strcasecmp(type, "float") == 0 ? T4_YES : T4_NO;
    const char *order = t4_json_text(from->configs[0].object, "actorder");
    if (json_is_true(FIND(from, "actorder")) || strcasecmp(order, "group") == 0 ||
        strcasecmp(order, "dynamic") == 0)
        scheme.act_order = T4_YES;

    const char *strategy = read_text(from, "strategy", NULL);
    if (strcasecmp(strategy, "tensor") == 0) {
        scheme.group_rows = scheme.group_size = T4_WHOLE;
    } else if (strcasecmp(strategy, "channel") == 0) {
        scheme.group_rows = 1;
        scheme.group_size = T4_WHOLE;
    } else if (strcasecmp(strategy, "block") == 0) {
        read_block(from, "block_structure", &scheme);
    } else {
        read_group_size(from, &scheme);
        scheme.group_rows = scheme.group_size != 0;
    }
    add_scheme(from, &scheme);
}

static void read_compressed(const source *from)
{
    json_t *groups = (json_t *)FIND(from, "config_groups");
    for (void *at = json_object_iter(groups); at; at = json_object_iter_next(groups, at)) {
        source weights = within(from, member(json_object_iter_value(at), "weights"));
        if (weights.configs[0].object)
            read_compressed_weights(&weights);
    }
    const char *version = json_string_value(FIND(from, "version"));
    int64_t release = version ? release_number(version) : 0;
    if (release)
        from->settings->dense_packing = release >= T4_RELEASE(0, 18, 0) - 1 ? T4_YES : T4_NO;
}

/* Only GPTQModel has the two weight_scale keys, and its scales divide even where they are lost. */
static t4_scheme read_fp8_scheme(const source *from, t4_scheme scheme)
{
    const char *method = read_text(from, "weight_scale_method", NULL);
    if (*method || FIND(from, "weight_scale_semantics") || from->settings->gptqmodel)
        scheme.divides = T4_YES;
    if (strcasecmp(method, "row") == 0 || strcasecmp(method, "tensor") == 0) {
        scheme.group_rows = strcasecmp(method, "row") == 0 ? 1 : T4_WHOLE;
        scheme.group_size = T4_WHOLE;
    } else if (*method && strcasecmp(method, "block") != 0) {
        REFUSE(from, "weight_scale_method '%s' is not supported; tensor, row and block are",
               method);
    }
    read_block(from, "weight_block_size", &scheme);
    for (int i = 0; i < 2; i++) {
        const char *type = read_text(from, i ? "format" : "fmt", NULL);
        if (*type && !strcasestr(type, "e4m3") && strcasecmp(type, "fp8") != 0)
            REFUSE(from, "FP8 format '%s' is not supported; e4m3 is", type);
    }
    return scheme;
}

static void read_fp8(const source *from)
{
    read_writer(from);
    add_with_overrides(from, (t4_scheme){.floating = T4_YES, .divides = T4_NO}, read_fp8_scheme);
}

static void read_bnb(const source *from)
{
    const char *type = read_text(from, "bnb_4bit_quant_type", NULL);
    if (strcasecmp(type, "nf4") == 0 || strcasecmp(type, "fp4") == 0)
        from->settings->nf4 = strcasecmp(type, "nf4") == 0 ? T4_YES : T4_NO;
    else if (*type)
        REFUSE(from, "bnb_4bit_quant_type '%s' is not supported; nf4 and fp4 are", type);
    read_claim(from, "bnb_4bit_use_double_quant", &from->settings->nested);
}

/* A mixture names each layer's scheme, which its tensors tell as well. */
static void read_modelopt(const source *from)
{
    const char *algorithm = read_text(from, "quant_algo", NULL);
    bool is_nvfp4 = strcasestr(algorithm, "NVFP4") != NULL;
    t4_scheme scheme = {0};
    if (is_nvfp4 || strcasestr(algorithm, "MXFP4"))
        scheme = (t4_scheme){.bits = 4, .group_size = is_nvfp4 ? 16 : 32, .floating = T4_YES};
    else if (strncasecmp(algorithm, "FP8", 3) == 0)
        scheme = (t4_scheme){.bits = 8, .floating = T4_YES};
    add_scheme(from, &scheme);
}

static void read_mxfp4(const source *from)
{
    add_scheme(from, &(t4_scheme){.bits = 4, .group_size = 32, .floating = T4_YES});
}

static void read_saved(const source *from)
{
    const json_t *value = FIND(from, "version");
    int64_t version;
    if (value && !t4_json_whole(value, T4_SAVED_VERSION, T4_SAVED_VERSION, &version))
        REFUSE(from,
               "the config's \"version\" is not %d, the only one of t4twin's own format that this "
               "release reads",
               T4_SAVED_VERSION);
}

static const struct {
    const char *name;
    t4_method method;
    void (*read)(const source *from);
} methods[] = {
    {"gptq", T4_METHOD_GPTQ, read_gptq},
    {"awq", T4_METHOD_AWQ, read_awq},
    {"compressed-tensors", T4_METHOD_COMPRESSED, read_compressed},
    {"compressed_tensors", T4_METHOD_COMPRESSED, read_compressed},
    {"sparseml", T4_METHOD_COMPRESSED, read_compressed},
    {"fp8", T4_METHOD_FP8, read_fp8},
    {"fbgemm_fp8", T4_METHOD_FP8, read_fp8},
    {"bitsandbytes", T4_METHOD_BNB, read_bnb},
    {"bitsandbytes_4bit", T4_METHOD_BNB, read_bnb},
    {"modelopt", T4_METHOD_MODELOPT, read_modelopt},
    {"modelopt_fp4", T4_METHOD_MODELOPT, read_modelopt},
    {"modelopt_fp8", T4_METHOD_MODELOPT, read_modelopt},
    {"modelopt_mixed", T4_METHOD_MODELOPT, read_modelopt},
    {"mxfp4", T4_METHOD_MXFP4, read_mxfp4},
    {"t4twin", T4_METHOD_T4TWIN, read_saved},
};

/* Early writers named no method, but each had keys of its own. */
static const char *method_name(const source *from)
{
    const char *name = read_text(from, "quant_method", "method");
    if (*name)
        return name;
    if (FIND(from, "quant_algo") || FIND(from, "quantization"))
        return "modelopt";
    if (FIND(from, "w_bit") || FIND(from, "zero_point"))
        return "awq";
    if (FIND(from, "load_in_4bit") || FIND(from, "load_in_8bit"))
        return "bitsandbytes";
    if (FIND(from, "config_groups"))
        return "compressed-tensors";
    return FIND(from, "bits", "wbits") ? "gptq" : "";
}

/* False for a method that we lack, whose keys are of no interest. */
static bool read_method(const source *from)
{
    const char *name = method_name(from);
    snprintf(from->settings->method_name, sizeof from->settings->method_name, "%s", name);
    for (size_t i = 0; i < T4_COUNT(methods); i++) {
        if (strcasecmp(name, methods[i].name) == 0) {
            from->settings->method = methods[i].method;
            methods[i].read(from);
            return true;
        }
    }
    if (*name)
        REFUSE(from,
               "quant_method '%s' is not supported; gptq, awq, compressed-tensors, fp8, "
               "bitsandbytes, modelopt, mxfp4 and t4twin are",
               name);
    return !*name;
}

static bool names_section(const char *key)
{
    return strcmp(key, "quantization_config") == 0 || strcmp(key, "compression_config") == 0;
}

/* A composite model may keep it with one of its parts. */
json_t *t4_settings_section(const json_t *model_config)
{
    json_t *config = (json_t *)model_config, *section = member(config, "quantization_config");
    if (!section)
        section = member(config, "compression_config");
    if (!section && member(config, "text_config"))
        section = t4_settings_section(member(config, "text_config"));
    for (void *at = json_object_iter(config); at && !section;
         at = json_object_iter_next(config, at))
        if (strcmp(json_object_iter_key(at), "text_config") != 0)
            section = t4_settings_section(json_object_iter_value(at));
    return section;
}

/* A refusal counts in whichever section it stands. */
static void check_sections(const json_t *model_config, t4_settings *settings)
{
    json_t *config = (json_t *)model_config;
    for (void *at = json_object_iter(config); at; at = json_object_iter_next(config, at)) {
        if (names_section(json_object_iter_key(at)))
            t4_keys_check(json_object_iter_value(at), "config.json", settings);
        else
            check_sections(json_object_iter_value(at), settings);
    }
}

void t4_settings_read(const json_t *model_config, const t4_config sides[T4_SIDE_CONFIGS],
                      t4_settings *settings)
{
    *settings = (t4_settings){.warnings = settings->warnings};
    source from = {{{t4_settings_section(model_config), "config.json"}, sides[0], sides[1]},
                   settings};
    /* Early compressed-tensors put one section inside another. */
    for (int i = 0; i < FILES; i++)
        from.configs[FILES + i] = (t4_config){member(from.configs[i].object, "quantization_config"),
                                              from.configs[i].file};
    /* Converters to other layouts copy ModelOpt's file along with the rest. */
    const char *stated = method_name(&from);
    t4_config modelopt = sides[T4_MODELOPT_CONFIG];
    if (!*stated || strncasecmp(stated, "modelopt", strlen("modelopt")) == 0) {
        from.configs[FILES - 1] = modelopt;
        from.configs[CONFIGS - 1] =
            (t4_config){member(modelopt.object, "quantization"), modelopt.file};
    }
    if (read_method(&from)) {
        check_sections(model_config, settings);
        for (const t4_config *side = from.configs + 1; side < from.configs + FILES; side++)
            if (side->object)
                t4_keys_check(side->object, side->file, settings);
    }
    settings->scheme_count = (int)t4_max(settings->scheme_count, 1);
    t4_json_whole(member(model_config, "hidden_size"), 1, T4_MAX_DIMENSION, &settings->hidden_size);
    t4_json_whole(member(model_config, "intermediate_size"), 1, T4_MAX_DIMENSION,
                  &settings->intermediate_size);
}
