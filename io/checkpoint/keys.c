/* Every key that a producer writes into a quantization_config, and what becomes of it.
 *
 * From the sources of GPTQModel 7.0 to 7.7, AutoGPTQ 0.7.1, AutoAWQ 0.2.9, AutoRound 0.16.1,
 * compressed-tensors 0.10 and 0.21 (which writes llm-compressor's), bitsandbytes 0.50.2, ModelOpt
 * and transformers 5.27, with the keys that their earlier releases left in published models. */
#include "io/checkpoint/keys.h"

#include <stdio.h>
#include <string.h>

#include "base/error.h"
#include "base/util.h"

typedef enum place {
    TOP,
    META,
    GROUP,
    WEIGHTS,
    SPARSITY,
    TRANSFORMS,
    TRANSFORM,
    TRANSFORM_USE,
    BNB_STATE,
    LAYER, /* not keys, but the names of tensors under a quantised layer */
} place;

typedef enum verdict {
    APPLIED,  /* settings.c or a reader acts on it, or holds the tensors to it */
    HARMLESS, /* with all that it holds */
    REFUSED,  /* unless it is empty, or its value is one of `allowed` */
    SECTION,  /* an object, with the keys of `inner` */
    SECTIONS, /* an object or an array of such objects */
} verdict;

enum {
    GPTQ = 1 << T4_METHOD_GPTQ,
    AWQ = 1 << T4_METHOD_AWQ,
    COMPRESSED = 1 << T4_METHOD_COMPRESSED,
    FP8 = 1 << T4_METHOD_FP8,
    BNB = 1 << T4_METHOD_BNB,
    T4TWIN = 1 << T4_METHOD_T4TWIN,
    MODELOPT = 1 << T4_METHOD_MODELOPT,
    GPTQMODEL = GPTQ | AWQ | FP8 | BNB, /* what that tool writes */
    ANY = ~0
};

typedef struct row {
    place place;
    int methods;
    verdict verdict;
    place inner;
    const char *keys; /* with a space between them; "*" is any other */
    const char *reason;
    const char *allowed;
} row;

#define ONLINE_ROTATION                                                                            \
    "the model rotates its activations as it runs, and t4twin does not; only rotations that are "  \
    "fused into the weights can be read"

/* The first row that fits decides. */
static const row rows[] = {
    {TOP, ANY, APPLIED, .keys = "quant_method method"},
    {TOP, ANY, SECTION, TOP, .keys = "quantization_config"},

    /* What would change the model's function. */
    {TOP, ANY, REFUSED, .keys = "rotation rotation_config rotation_configs spinquant_config",
     ONLINE_ROTATION},
    {TOP, ANY, REFUSED, .keys = "adapter",
     "it adds an adapter (EoRA or LoRA) to the layers; take the key out, and load that with PEFT"},
    {TOP, ANY, REFUSED, .keys = "moe_sparsity_config", "some of the model's experts are removed"},
    {TOP, ANY, REFUSED, .keys = "load_in_8bit _load_in_8bit",
     "of bitsandbytes' formats, NF4 and FP4 are read, and LLM.int8 is not"},
    {TOP, ANY, REFUSED, .keys = "is_marlin_format", "the layout 'marlin' is not read"},
    {TOP, ANY, SECTION, SPARSITY, .keys = "sparsity_config"},
    {SPARSITY, ANY, REFUSED, .keys = "format", "sparse layouts are not read", "dense"},
    {SPARSITY, ANY, HARMLESS,
     .keys = "targets ignore global_sparsity sparsity_structure registry_requires_subclass"},
    {TOP, ANY, SECTION, TRANSFORMS, .keys = "transform_config"},
    {TRANSFORMS, ANY, SECTIONS, TRANSFORM, .keys = "config_groups"},
    {TRANSFORMS, ANY, REFUSED, .keys = "*", "it may be a rotation of activations"},
    {TRANSFORM, ANY, SECTIONS, TRANSFORM_USE, .keys = "apply"},
    {TRANSFORM, ANY, HARMLESS, .keys = "type randomize randomize_modules head_dim precision"},
    {TRANSFORM, ANY, REFUSED, .keys = "requires_grad", "a trained rotation is not fused"},
    {TRANSFORM_USE, ANY, REFUSED, .keys = "location", ONLINE_ROTATION,
     "weight_input weight_output"},
    {TRANSFORM_USE, ANY, HARMLESS, .keys = "targets ignore inverse"},

    /* How the weights are stored. */
    {TOP, GPTQ | AWQ, APPLIED,
     .keys = "bits w_bit wbits group_size q_group_size sym desc_act format checkpoint_format"},
    {TOP, AWQ, APPLIED, .keys = "zero_point version backend"},
    {TOP, GPTQMODEL, SECTIONS, TOP, .keys = "dynamic extra_config"},
    {TOP, GPTQMODEL, SECTION, META, .keys = "meta"},
    {META, ANY, APPLIED, .keys = "quantizer"},
    {META, ANY, HARMLESS, .keys = "*"}, /* GPTQModel keeps there what no loader needs */
    {TOP, FP8, APPLIED, .keys = "fmt format weight_block_size weight_scale_method"},
    {TOP, FP8, REFUSED, .keys = "weight_scale_semantics", "only \"inverse\" is known", "inverse"},
    {TOP, FP8, REFUSED, .keys = "expert_dtype", "experts are read only as fp8", "fp8"},
    {TOP, BNB, APPLIED, .keys = "load_in_4bit bnb_4bit_quant_type bnb_4bit_use_double_quant"},
    {BNB_STATE, ANY, APPLIED, .keys = "quant_type blocksize shape nested_blocksize nested_offset"},
    {BNB_STATE, ANY, HARMLESS, .keys = "dtype nested_dtype"},
    {TOP, COMPRESSED, APPLIED, .keys = "version"},
    {TOP, COMPRESSED | MODELOPT, SECTIONS, GROUP, .keys = "config_groups"},
#define LAYOUTS                                                                                    \
    "dense pack-quantized int-quantized float-quantized naive-quantized mixed-precision "          \
    "nvfp4-pack-quantized mxfp4-pack-quantized"
#define ONLY_LAYOUTS                                                                               \
    "pack-quantized, int-quantized, float-quantized, naive-quantized, "                            \
    "nvfp4-pack-quantized and mxfp4-pack-quantized are read"
    {TOP, COMPRESSED, REFUSED, .keys = "format", ONLY_LAYOUTS, LAYOUTS " fakequant"},
    {GROUP, ANY, REFUSED, .keys = "format", ONLY_LAYOUTS, LAYOUTS},
    {GROUP, ANY, SECTION, WEIGHTS, .keys = "weights"},
    {WEIGHTS, ANY, APPLIED,
     .keys = "num_bits symmetric group_size strategy block_structure actorder"},
    {WEIGHTS, ANY, REFUSED, .keys = "type", "only int and float weights are read", "int float"},
    {WEIGHTS, ANY, REFUSED, .keys = "sub_block_structure scale_block_structure",
     "blocks within blocks are not read"},
    {TOP, MODELOPT, SECTION, TOP, .keys = "quantization"},
    {TOP, MODELOPT, SECTIONS, TOP, .keys = "quantized_layers"},
    {TOP, MODELOPT, REFUSED, .keys = "quant_algo",
     "of ModelOpt's algorithms, plain NVFP4, MXFP4 and FP8 are read",
     "NVFP4 W4A16_NVFP4 MXFP4 W4A16_MXFP4 W4A8_MXFP4_FP8 FP8 FP8_PER_CHANNEL_PER_TOKEN "
     "MIXED_PRECISION"},
    {TOP, MODELOPT, REFUSED, .keys = "pre_quant_scale has_zero_point lora_rank",
     "it scales or corrects the layers as they run, and t4twin does not"},
    {TOP, T4TWIN, APPLIED, .keys = "version"},

    /* The tensors themselves show these: their types and sizes, and which layers are quantised. */
    {TOP, ANY, HARMLESS,
     .keys = "modules_to_not_convert modules_to_convert ignored_layers ignore lm_head pack_dtype"},
    {TOP, GPTQ | AWQ, HARMLESS,
     .keys = "modules_in_block_to_quantize block_name_to_quantize quant_block_list "
             "to_quant_block_names supported_types data_type scale_dtype static_groups"},
    {TOP, FP8 | BNB, HARMLESS, .keys = "bits group_size desc_act sym checkpoint_format"},
    {TOP, FP8, HARMLESS, .keys = "scale_fmt"},
    {TOP, BNB, HARMLESS,
     .keys = "_load_in_4bit bnb_4bit_quant_storage llm_int8_skip_modules format block_size "
             "compress_statistics"},
    {TOP, COMPRESSED, HARMLESS, .keys = "quantization_status global_compression_ratio"},
    {TOP, MODELOPT, HARMLESS, .keys = "exclude_modules group_size producer quant_library"},
    {GROUP, ANY, HARMLESS, .keys = "targets"},
    {WEIGHTS, ANY, HARMLESS, .keys = "dynamic scale_dtype zp_dtype"},
    {TOP, T4TWIN, HARMLESS, .keys = "format group_size nested keep fused activations"},

    /* How another runtime rounds activations and its KV cache. t4twin leaves them unrounded, which
     * is the function that the rounding approximates. */
    {TOP, ANY, HARMLESS, .keys = "kv_cache_scheme kv_cache_quant_algo"},
    {TOP, FP8, HARMLESS, .keys = "activation_scheme activation_scale_ub"},
    {TOP, GPTQ | AWQ, HARMLESS,
     .keys = "activation act_bits act_data_type act_group_size act_sym act_dynamic "
             "static_kv_dtype static_kv_granularity static_attention_dtype "
             "static_attention_granularity"},
    {GROUP, ANY, HARMLESS, .keys = "input_activations output_activations"},
    {LAYER, ANY, HARMLESS,
     .keys = "input_scale input_zero_point input_global_scale input_scale_ub output_scale "
             "output_zero_point output_global_scale activation_scale activation_global_scale_bits "
             "q_scale k_scale v_scale kv_scale k_bias v_bias"},

    /* How the weights were chosen. */
    {TOP, GPTQ | AWQ, HARMLESS,
     .keys = "damp_percent damp_auto_increment true_sequential act_group_aware mse dataset "
             "tokenizer batch_size model_seqlen pad_token_id cache_block_outputs "
             "module_name_preceding_first_block model_name_or_path model_file_base_name provider "
             "autoround_version amp iters lr minmax_lr nsamples seqlen enable_minmax_tuning "
             "enable_norm_bias_tuning enable_quanted_input gradient_accumulate_steps "
             "low_gpu_mem_usage"},
    {WEIGHTS, ANY, HARMLESS, .keys = "observer observer_kwargs"},

    /* Which of its kernels another runtime takes. */
    {TOP, ANY, HARMLESS, .keys = "dequantize run_compressed use_optimized_inference"},
    {TOP, GPTQ | AWQ, HARMLESS,
     .keys = "backend use_cuda_fp16 use_exllama disable_exllama exllama_config max_input_length "
             "do_fuse fuse_max_seq_len modules_to_fuse"},
    {TOP, BNB, HARMLESS,
     .keys = "bnb_4bit_compute_dtype llm_int8_threshold llm_int8_has_fp16_weight "
             "llm_int8_enable_fp32_cpu_offload"},
};

static bool is_listed(const char *words, const char *word, bool any_case)
{
    size_t length = strlen(word);
    for (const char *at = words; at && *at; at += strspn(at, " ")) {
        if (strcspn(at, " ") == length && (any_case ? strncasecmp : strncmp)(at, word, length) == 0)
            return true;
        at += strcspn(at, " ");
    }
    return false;
}

/* Some loaders fold a key's case, so a refusal does too. */
static const row *find_row(place where, t4_method method, const char *key)
{
    for (const row *at = rows; at < rows + T4_COUNT(rows); at++)
        if (at->place == where && at->methods & 1 << method &&
            (*at->keys == '*' || is_listed(at->keys, key, at->verdict == REFUSED)))
            return at;
    return NULL;
}

static bool is_empty(const json_t *value)
{
    return json_is_null(value) || json_is_false(value) ||
           (!json_is_number(value) && !json_is_true(value) &&
            json_object_size(value) + json_array_size(value) + json_string_length(value) == 0);
}

typedef struct walk {
    t4_settings *settings;
    const char *file;
} walk;

static void check_section(const walk *in, place where, const char *path, const json_t *section);

static void check_value(const walk *in, const row *rule, const char *path, json_t *value)
{
    const char *text = json_string_value(value);
    if (rule->verdict == APPLIED || rule->verdict == HARMLESS || is_empty(value))
        return;
    if (rule->verdict == SECTION) {
        check_section(in, rule->inner, path, value);
    } else if (rule->verdict == SECTIONS && (json_is_object(value) || json_is_array(value))) {
        char each[256];
        snprintf(each, sizeof each, "%.250s.*", path);
        for (size_t i = 0; i < json_array_size(value); i++)
            check_section(in, rule->inner, each, json_array_get(value, i));
        for (void *at = json_object_iter(value); at; at = json_object_iter_next(value, at))
            check_section(in, rule->inner, each, json_object_iter_value(at));
    } else if (rule->verdict == SECTIONS) {
        t4_settings_refuse(in->settings, "\"%s\" in %s must hold objects", path, in->file);
    } else if (!text) {
        t4_settings_refuse(in->settings, "\"%s\" in %s is not supported: %s", path, in->file,
                           rule->reason);
    } else if (!is_listed(rule->allowed, text, true)) {
        t4_settings_refuse(in->settings, "\"%s\" in %s is '%.64s', which is not supported: %s",
                           path, in->file, text, rule->reason);
    }
}

static void check_section(const walk *in, place where, const char *path, const json_t *section)
{
    /* A group may be the name of a preset with a list of targets. */
    if (!json_is_object(section) && !is_empty(section) &&
        !(where == GROUP && json_is_array(section)))
        t4_settings_refuse(in->settings, "\"%s\" in %s must be an object",
                           *path ? path : "quantization_config", in->file);
    json_t *object = (json_t *)section;
    for (void *at = json_object_iter(object); at; at = json_object_iter_next(object, at)) {
        const char *key = json_object_iter_key(at);
        char inner[256];
        snprintf(inner, sizeof inner, "%.127s%s%.127s", path, *path ? "." : "", key);
        const row *rule = find_row(where, in->settings->method, key);
        if (rule)
            check_value(in, rule, inner, json_object_iter_value(at));
        else
            t4_settings_warn(in->settings,
                             "%s has the unknown quantisation key \"%s\"; if it changes what the "
                             "weights mean, they are read wrongly",
                             in->file, inner);
    }
}

void t4_keys_check(const json_t *section, const char *file, t4_settings *settings)
{
    check_section(&(walk){settings, file}, TOP, "", section);
}

bool t4_is_bnb_state_key(const char *key)
{
    return find_row(BNB_STATE, T4_METHOD_BNB, key) != NULL;
}

bool t4_is_harmless_tensor(const char *suffix)
{
    return find_row(LAYER, T4_METHOD_UNSTATED, suffix) != NULL;
}
