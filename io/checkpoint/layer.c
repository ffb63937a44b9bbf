/* Gathers tensors into layers, and finds layers by name. */
#include <stdio.h>
#include <stdlib.h>

#include "base/error.h"
#include "base/util.h"
#include "io/checkpoint/checkpoint.h"
#include "io/checkpoint/keys.h"

enum {
    SUGGESTIONS = 3,
    COMPARED_LENGTH = 255
};

const char *t4_part_suffix(t4_part part)
{
#define T4_PART_SUFFIX(part, suffix) [part] = (suffix),
    static const char *const suffixes[T4_PART_COUNT] = {[T4_UNSUFFIXED] = "",
                                                        T4_PARTS(T4_PART_SUFFIX)};
#undef T4_PART_SUFFIX
    return suffixes[part];
}

const t4_tensor *t4_checkpoint_find_tensor(const t4_checkpoint *checkpoint, const char *name)
{
    t4_tensor key = {.name = (char *)name};
    if (checkpoint->tensor_count == 0)
        return NULL;
    return bsearch(&key, checkpoint->tensors, checkpoint->tensor_count, sizeof key,
                   t4_tensor_order);
}

/* gpt-oss has NAME_blocks, NAME_scales and NAME_bias. Elsewhere, such names are plain tensors'. */
static bool is_of_stack(const t4_checkpoint *checkpoint, const char *name, size_t stem,
                        t4_part part)
{
    char codes[1024];
    if (name[stem] != '_' || (part != T4_BLOCKS && part != T4_SCALES && part != T4_BIAS) ||
        stem + sizeof "_blocks" > sizeof codes)
        return false;
    snprintf(codes, sizeof codes, "%.*s_blocks", (int)stem, name);
    const t4_tensor *found = t4_checkpoint_find_tensor(checkpoint, codes);
    if (found)
        return t4_tensor_is(found, "U8");
    return part == T4_SCALES && checkpoint->settings.method == T4_METHOD_MXFP4;
}

/* A module saved by itself has bare suffixes for names, and is the layer "". */
static t4_part split_name(const t4_checkpoint *checkpoint, const char *name, size_t *stem)
{
    size_t length = strlen(name);
    for (t4_part part = 0; part < T4_UNSUFFIXED; part++) {
        size_t suffix = strlen(t4_part_suffix(part));
        if (length < suffix || strcmp(name + length - suffix, t4_part_suffix(part)) != 0)
            continue;
        *stem = length > suffix ? length - suffix - 1 : 0;
        bool is_dotted = length == suffix || (*stem > 0 && name[*stem] == '.');
        if (is_dotted ? part != T4_BLOCKS && (part != T4_GGUF_SCALE || checkpoint->gguf)
                      : is_of_stack(checkpoint, name, *stem, part))
            return part;
    }
    *stem = length;
    return T4_UNSUFFIXED;
}

static int compare_layers(const void *a, const void *b)
{
    return strverscmp(((const t4_stored_layer *)a)->name, ((const t4_stored_layer *)b)->name);
}

/* Folds each run of one-tensor layers with the same name into its first. */
static void merge_layers(t4_checkpoint *checkpoint)
{
    t4_stored_layer *layers = checkpoint->layers;
    size_t kept = 0;
    for (size_t i = 0; i < checkpoint->layer_count; i++) {
        t4_stored_layer layer = layers[i];
        if (kept == 0 || strcmp(layers[kept - 1].name, layer.name) != 0) {
            layers[kept++] = layer;
            continue;
        }
        for (t4_part part = 0; part < T4_PART_COUNT; part++)
            if (layer.parts[part])
                layers[kept - 1].parts[part] = layer.parts[part];
        free(layer.name);
    }
    checkpoint->layer_count = kept;
}

static t4_stored_layer *search(const t4_checkpoint *checkpoint, const char *name)
{
    t4_stored_layer key = {.name = (char *)name};
    return bsearch(&key, checkpoint->layers, checkpoint->layer_count, sizeof key, compare_layers);
}

/* Tells each layer whose name begins this one's of it. `tensor` is NULL for one that is absent. */
static t4_status note_under_layers(t4_checkpoint *checkpoint, const char *name,
                                   const t4_tensor *tensor, t4_error *error)
{
    size_t stem;
    t4_part part = split_name(checkpoint, name, &stem);
    char *prefix = strdup(name);
    if (!prefix)
        return T4_NO_MEMORY(error, "a layer's name");
    if (!tensor && name[stem] == '_') {
        prefix[stem] = '\0';
        t4_stored_layer *stack = search(checkpoint, prefix);
        prefix[stem] = '_';
        if (stack)
            stack->absent = name;
    }
    for (const char *suffix = name; suffix;) {
        size_t length = suffix == name ? 0 : (size_t)(suffix - name - 1);
        prefix[length] = '\0';
        t4_stored_layer *layer = search(checkpoint, prefix);
        prefix[length] = name[length];
        if (layer && !t4_is_harmless_tensor(suffix)) {
            if (!tensor)
                layer->absent = name;
            else if (layer->parts[part] != tensor)
                layer->stranger = tensor;
        }
        suffix = strchr(suffix, '.');
        suffix = suffix ? suffix + 1 : NULL;
    }
    free(prefix);
    return T4_OK;
}

t4_status t4_checkpoint_find_layers(t4_checkpoint *checkpoint, t4_error *error)
{
    checkpoint->layers = calloc(checkpoint->tensor_count + 1, sizeof *checkpoint->layers);
    if (!checkpoint->layers)
        return T4_NO_MEMORY(error, "the list of layers");
    for (size_t i = 0; i < checkpoint->tensor_count; i++) {
        const t4_tensor *tensor = &checkpoint->tensors[i];
        t4_stored_layer *layer = &checkpoint->layers[checkpoint->layer_count++];
        size_t stem;
        layer->parts[split_name(checkpoint, tensor->name, &stem)] = tensor;
        layer->name = strndup(tensor->name, stem);
        if (!layer->name)
            return T4_NO_MEMORY(error, "a layer's name");
    }
    qsort(checkpoint->layers, checkpoint->layer_count, sizeof(t4_stored_layer), compare_layers);
    merge_layers(checkpoint);
    for (size_t i = 0; i < checkpoint->tensor_count; i++)
        T4_TRY(note_under_layers(checkpoint, checkpoint->tensors[i].name, &checkpoint->tensors[i],
                                 error));
    json_t *absent = checkpoint->elsewhere;
    for (void *at = json_object_iter(absent); at; at = json_object_iter_next(absent, at))
        T4_TRY(note_under_layers(checkpoint, json_object_iter_key(at), NULL, error));
    return T4_OK;
}

/* Levenshtein's distance, except that the candidate's first characters cost a quarter to leave
 * out: people drop "model." more often than they mistype. */
static int distance(const char *typed, const char *candidate)
{
    int length = (int)strnlen(candidate, COMPARED_LENGTH), row[COMPARED_LENGTH + 1];
    for (int j = 0; j <= length; j++)
        row[j] = j;
    for (int i = 0; i < COMPARED_LENGTH && typed[i]; i++) {
        int diagonal = row[0];
        row[0] += 4;
        for (int j = 1; j <= length; j++) {
            int changed = diagonal + 4 * (typed[i] != candidate[j - 1]);
            diagonal = row[j];
            row[j] = (int)t4_min(changed, t4_min(row[j], row[j - 1]) + 4);
        }
    }
    return row[length];
}

static t4_status report_missing(const t4_checkpoint *checkpoint, const char *name, t4_error *error)
{
    struct {
        const char *name;
        int distance;
    } best[SUGGESTIONS + 1] = {{0}};
    for (size_t i = 0; i < checkpoint->layer_count; i++) {
        int found = distance(name, checkpoint->layers[i].name), at = SUGGESTIONS;
        for (; at > 0 && (!best[at - 1].name || best[at - 1].distance > found); at--)
            best[at] = best[at - 1];
        best[at].name = checkpoint->layers[i].name;
        best[at].distance = found;
    }
    char list[1024] = "";
    for (int i = 0; i < SUGGESTIONS && best[i].name; i++)
        snprintf(list + strlen(list), sizeof list - strlen(list), "%s'%.256s'",
                 i ? ", " : "; nearest: ", best[i].name);
    return T4_BAD_INPUT(error, "%s has no layer '%.256s'%s", checkpoint->path, name,
                        *list ? list : ", nor any other");
}

t4_status t4_stored_layer_find(const t4_checkpoint *checkpoint, const char *name,
                               const t4_stored_layer **layer, int64_t *expert, t4_error *error)
{
    *layer = search(checkpoint, name);
    *expert = -1;
    size_t length;
    t4_part part = split_name(checkpoint, name, &length);
    const char *dot = strrchr(name, '.');
    if (!*layer && dot && dot[1] && !dot[1 + strspn(dot + 1, "0123456789")]) {
        *expert = strtoll(dot + 1, NULL, 10);
        length = (size_t)(dot - name);
    }
    if (!*layer && (*expert >= 0 || part == T4_WEIGHT || part == T4_QWEIGHT || part == T4_PACKED)) {
        char *stem = strndup(name, length);
        if (!stem)
            return T4_NO_MEMORY(error, "a layer's name");
        *layer = search(checkpoint, stem);
        free(stem);
    }
    return *layer ? T4_OK : report_missing(checkpoint, name, error);
}
