/* A transformer's sizes, its presets, and the parameters that the sizes give. */
#include <stdio.h>
#include <string.h>
#include <strings.h>

#include "base/environment.h"
#include "base/path.h"
#include "lib/check.h"
#include "predict/model.h"

#define GEMMA 1, 1, true, .gated = true
#define SLIDES(layers, tokens) .sliding_layers = (layers), .window = (tokens)

/* clang-format off */
static const t4_llm presets[] = {
    {"smollm2-135m",   30, 576,  9,  3,  64,  1536,  49152,  1, 1, true,  .gated = true},
    {"tinyllama-1.1b", 22, 2048, 32, 4,  64,  5632,  32000,  1, 1, false, .gated = true},
    {"llama-2-7b",     32, 4096, 32, 32, 128, 11008, 32000,  1, 1, false, .gated = true},
    {"llama-2-13b",    40, 5120, 40, 40, 128, 13824, 32000,  1, 1, false, .gated = true},
    {"llama-3-8b",     32, 4096, 32, 8,  128, 14336, 128256, 1, 1, false, .gated = true},
    {"llama-3-70b",    80, 8192, 64, 8,  128, 28672, 128256, 1, 1, false, .gated = true},
    {"mistral-7b",     32, 4096, 32, 8,  128, 14336, 32768,  1, 1, false, .gated = true},
    {"mixtral-8x7b",   32, 4096, 32, 8,  128, 14336, 32000,  8, 2, false, .gated = true},
    {"qwen2.5-3b",     36, 2048, 16, 2,  128, 11008, 151936, 1, 1, true,  .gated = true},
    {"qwen2.5-7b",     28, 3584, 28, 4,  128, 18944, 152064, 1, 1, false, .gated = true},
    {"qwen3-8b",       36, 4096, 32, 8,  128, 12288, 151936, 1, 1, false, .gated = true},
    {"qwen3-14b",      40, 5120, 40, 8,  128, 17408, 151936, 1, 1, false, .gated = true},
    {"qwen3-30b-a3b",  48, 2048, 32, 4,  128, 768,   151936, 128, 8, false, .gated = true},
    {"gpt-oss-20b",    24, 2880, 64, 8,  64,  2880,  201088, 32, 4, false, .gated = true, SLIDES(12, 128),
     .format = "mxfp4", .attention_format = "f16"},
    {"gemma-2-9b",     42, 3584, 16, 8,  256, 14336, 256000, GEMMA, SLIDES(21, 4096), .is_foreign = true},
    {"gemma-3-270m",   18, 640,  4,  1,  256, 2048,  262144, GEMMA, SLIDES(15, 512)},
    {"gemma-3-1b",     26, 1152, 4,  1,  256, 6912,  262144, GEMMA, SLIDES(22, 512)},
    {"gemma-3-4b",     34, 2560, 8,  4,  256, 10240, 262208, GEMMA, SLIDES(29, 1024), .is_text_part = true},
    {"gemma-3-12b",    48, 3840, 16, 8,  256, 15360, 262208, GEMMA, SLIDES(40, 1024), .is_text_part = true},
    {"gemma-3-27b",    62, 5376, 32, 16, 128, 21504, 262208, GEMMA, SLIDES(52, 1024), .is_text_part = true},
};
/* clang-format on */

bool t4_llm_name_is_tied(const char *name, int64_t hidden)
{
    return strcasestr(name, "gemma") || strcasestr(name, "smollm") ||
           strcasestr(name, "llama-3.2") || strcasestr(name, "llama3.2") ||
           (strcasestr(name, "qwen") && hidden < 3584);
}

t4_status t4_llm_check(const t4_llm *llm, t4_error *error)
{
    const struct {
        const char *name;
        int64_t value;
    } sizes[] = {
        {"the number of layers", llm->layers}, {"the hidden size", llm->hidden},
        {"the number of heads", llm->heads},   {"the number of key-value heads", llm->kv_heads},
        {"a head's size", llm->head_dim},      {"the MLP's size", llm->ffn},
        {"the vocabulary", llm->vocab},        {"the number of experts", llm->experts}};
    for (size_t i = 0; i < T4_COUNT(sizes); i++)
        T4_TRY(t4_check_range(sizes[i].name, sizes[i].value, 1, T4_MODEL_MAX_SIZE, error));
    T4_TRY(t4_check_range("the heads' width", llm->heads * llm->head_dim, 1, T4_MODEL_MAX_SIZE,
                          error));
    T4_TRY(t4_check_range("the number of key-value heads", llm->kv_heads, 1, llm->heads, error));
    T4_TRY(
        t4_check_range("the number of sliding layers", llm->sliding_layers, 0, llm->layers, error));
    T4_TRY(t4_check_range("the window", llm->window, llm->sliding_layers > 0, T4_MODEL_MAX_SIZE,
                          error));
    return t4_check_range("the experts a token", llm->active_experts, 1, llm->experts, error);
}

int t4_llm_projections(const t4_llm *llm, t4_projection projections[T4_PROJECTIONS])
{
    int64_t h = llm->hidden, q = llm->heads * llm->head_dim, kv = llm->kv_heads * llm->head_dim;
    const t4_projection all[T4_PROJECTIONS] = {
        {q, h, false, true},       {kv, h, false, false},      {kv, h, false, true},
        {h, q, false, false},      {llm->ffn, h, true, false}, {h, llm->ffn, true, false},
        {llm->ffn, h, true, false}};
    memcpy(projections, all, sizeof all);
    return T4_PROJECTIONS - !llm->gated;
}

t4_llm_weights t4_llm_weights_by_sizes(const t4_llm *llm)
{
    t4_projection matrices[T4_PROJECTIONS];
    double hidden = (double)llm->hidden, layers = (double)llm->layers, layer = 0;
    for (int i = t4_llm_projections(llm, matrices); i-- > 0;)
        layer += (double)(matrices[i].n * matrices[i].k) *
                 (double)(matrices[i].is_expert ? llm->experts : 1);
    return (t4_llm_weights){
        layers * layer,
        hidden * ((double)llm->vocab * (llm->tied ? 1 : 2) + (double)llm->positions),
        hidden * (1 + layers * (double)(2 + (llm->experts > 1 ? llm->experts : 0)))};
}

t4_llm_weights t4_llm_weights_of(const t4_llm *llm)
{
    return llm->counted.matrices > 0 ? llm->counted : t4_llm_weights_by_sizes(llm);
}

double t4_llm_parameters(const t4_llm *llm)
{
    t4_llm_weights weights = t4_llm_weights_of(llm);
    return weights.matrices + weights.tables + weights.others;
}

const char *t4_llm_format(const t4_llm *llm, const char *chosen)
{
    return chosen ? chosen : *llm->format ? llm->format : llm->float_bytes == 4 ? "f32" : "f16";
}

void t4_llm_cast(t4_llm *llm, t4_dtype dtype)
{
    T4_DEFAULT_ENVIRONMENT();
    int bytes = dtype == T4_F32 ? 4 : 2, growth = bytes - (llm->float_bytes == 4 ? 4 : 2);
    llm->float_bytes = bytes;
    if (llm->counted.matrices > 0) {
        llm->weight_bytes += growth * llm->in_floats.matrices / llm->counted.matrices;
        llm->table_bytes += growth * llm->in_floats.tables / llm->counted.tables;
    }
}

bool t4_llm_is_own(const t4_llm *llm, const char *chosen)
{
    return !chosen || strcmp(chosen, llm->format) == 0;
}

const char *t4_llm_attention_format(const t4_llm *llm, const char *chosen)
{
    return t4_llm_is_own(llm, chosen) && *llm->attention_format ? llm->attention_format
                                                                : t4_llm_format(llm, chosen);
}

t4_status t4_llm_load(const char *name, t4_llm *llm, t4_error *error)
{
    T4_DEFAULT_ENVIRONMENT();
    char names[2 * T4_MODEL_TEXT] = "";
    for (size_t i = 0, used = 0; i < T4_COUNT(presets) && !t4_path_exists(name); i++) {
        *llm = presets[i];
        if (strcasecmp(name, llm->name) == 0)
            return T4_OK;
        used += (size_t)snprintf(names + used, sizeof names - used, " %s", llm->name);
    }
    if (*names)
        return T4_BAD_INPUT(error, "'%s' is no file, folder or preset. The presets are:%s", name,
                            names);
    return t4_llm_read(name, llm, error);
}
