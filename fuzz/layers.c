/* Configs, and the layer readers behind them. A container refuses nearly every mutated shape, so
 * this input is text from which tensors of any shape are made:
 *
 *   input  = config newline tensor*          config.json, with optional "side" and "weight_map"
 *   tensor = name type rows columns fill     -1 leaves a dimension out
 *   type   = "U8" | "U8:2:3" | ...           with up to two dimensions of one digit before those
 *
 * The fill is a list of 32-bit words in hex, or JSON; it repeats to the tensor's end. */
#include <stdio.h>
#include <stdlib.h>

#include "fuzz/support/checkpoint.h"

enum {
    MAX_TENSORS = 16,
    MAX_SIZE = 300,
    MAX_LINE = 512
};

static void fill_tensor(uint8_t *data, int64_t bytes, const char *fill)
{
    uint32_t words[MAX_LINE] = {0};
    size_t count = 0;
    for (char *end; *fill != '{'; fill = end, count++) {
        words[count] = (uint32_t)strtoul(fill, &end, 16);
        if (end == fill)
            break;
    }
    const uint8_t *pattern = count ? (const uint8_t *)words : (const uint8_t *)fill;
    int64_t period = (int64_t)(count ? 4 * count : strlen(fill) + !*fill);
    for (int64_t i = 0; i < bytes; i++)
        data[i] = pattern[i % period];
}

static int element_size(const char *type)
{
    static const char *const types[] = {"U8",   "I8",  "F8_E4M3", "F8_E5M2", "F16",
                                        "BF16", "I32", "F32",     "I64"};
    static const int sizes[] = {1, 1, 1, 1, 2, 2, 4, 4, 8};
    for (size_t i = 0; i < sizeof sizes / sizeof *sizes; i++)
        if (strcmp(type, types[i]) == 0)
            return sizes[i];
    return 0;
}

/* Returns the tensor's data, for the caller to free. */
static uint8_t *add_tensor(t4_checkpoint *checkpoint, const char *line)
{
    char name[64], type[16];
    int shape[4] = {-1, -1}, used = 0;
    t4_tensor *tensor;
    if (sscanf(line, "%63s %15s %4d %4d %n", name, type, &shape[2], &shape[3], &used) != 4)
        return NULL;
    char *outer = type + strcspn(type, ":");
    sscanf(outer, ":%1d:%1d", &shape[0], &shape[1]);
    *outer = '\0';
    if (!element_size(type) || shape[2] > MAX_SIZE || shape[3] > MAX_SIZE ||
        t4_checkpoint_add_tensor(checkpoint, name, strlen(name), &tensor, NULL) != T4_OK)
        return NULL;
    memcpy(tensor->type, type, sizeof type);
    for (int i = 0; i < 4; i++)
        if (shape[i] >= 0)
            tensor->shape[tensor->rank++] = shape[i];
    t4_tensor_count(tensor, NULL);
    tensor->bytes = tensor->count * element_size(type);
    uint8_t *data = malloc((size_t)tensor->bytes);
    fill_tensor(data, tensor->bytes, line + used);
    tensor->data = data;
    return data;
}

static size_t line_length(const uint8_t *at, const uint8_t *end)
{
    const uint8_t *newline = memchr(at, '\n', (size_t)(end - at));
    return (size_t)((newline ? newline : end) - at);
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size)
{
    static const uint8_t empty[] = {2, 0, 0, 0, 0, 0, 0, 0, '{', '}'};
    t4_checkpoint *checkpoint;
    if (t4_checkpoint_create("model", &checkpoint, NULL) != T4_OK)
        abort();
    t4_file file = {memcpy(malloc(sizeof empty), empty, sizeof empty), sizeof empty, false};
    if (t4_checkpoint_add_file(checkpoint, "model.safetensors", file, NULL) != T4_OK)
        abort();
    size_t at = line_length(bytes, bytes + size);
    json_t **config = &checkpoint->model_config;
    if (t4_json_parse("config.json", bytes, at, config, NULL) == T4_OK)
        t4_settings_read(*config,
                         (t4_config[T4_SIDE_CONFIGS]){{json_object_get(*config, "side"), "side"}},
                         &checkpoint->settings);

    uint8_t *data[MAX_TENSORS] = {0};
    for (int i = 0; i < MAX_TENSORS && ++at < size; i++) {
        char line[MAX_LINE] = "";
        size_t length = line_length(bytes + at, bytes + size);
        memcpy(line, bytes + at, length < sizeof line ? length : sizeof line - 1);
        data[i] = add_tensor(checkpoint, line);
        at += length;
    }
    if (t4_checkpoint_index(checkpoint, json_object_get(*config, "weight_map"), NULL) == T4_OK)
        fuzz_load_layers(checkpoint);
    t4_checkpoint_close(checkpoint);
    for (int i = 0; i < MAX_TENSORS; i++)
        free(data[i]);
    return 0;
}
