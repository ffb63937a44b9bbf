/* The GGUF container:
 *   file   = "GGUF" u32:version u64:tensors u64:keys key* tensor* padding data
 *   key    = string u32:type value
 *   tensor = string u32:rank u64:size* u32:type u64:offset      sizes run innermost first
 *   string = u64:length byte* */
#include <inttypes.h>
#include <stdio.h>

#include "base/error.h"
#include "base/util.h"
#include "io/checkpoint/checkpoint.h"

enum {
    VALUE_STRING = 8,
    VALUE_ARRAY = 9,
    MAX_ARRAY_DEPTH = 16,
    MAX_GGUF_RANK = 4,
    MAX_NAME_BYTES = 4096,
    MAX_TENSORS = 1 << 20,
    MAX_KEPT_KEYS = 4096,
    MAX_SPLITS = 99999,
    DEFAULT_ALIGNMENT = 32,
    BLOCKS_VERSION = 2
};

/* Bytes in a value of each fixed-size type. */
static const uint8_t value_sizes[] = {1, 1, 2, 2, 4, 4, 4, 1, 0, 0, 8, 8, 8};

/* By type number: the name, and the weights and bytes of a block. */
static const struct {
    const char *name;
    int weights;
    int bytes;
} types[] = {
    [0] = {"F32", 1, 4},         [1] = {"F16", 1, 2},         [2] = {"Q4_0", 32, 18},
    [3] = {"Q4_1", 32, 20},      [6] = {"Q5_0", 32, 22},      [7] = {"Q5_1", 32, 24},
    [8] = {"Q8_0", 32, 34},      [9] = {"Q8_1", 32, 36},      [10] = {"Q2_K", 256, 84},
    [11] = {"Q3_K", 256, 110},   [12] = {"Q4_K", 256, 144},   [13] = {"Q5_K", 256, 176},
    [14] = {"Q6_K", 256, 210},   [15] = {"Q8_K", 256, 292},   [16] = {"IQ2_XXS", 256, 66},
    [17] = {"IQ2_XS", 256, 74},  [18] = {"IQ3_XXS", 256, 98}, [19] = {"IQ1_S", 256, 50},
    [20] = {"IQ4_NL", 32, 18},   [21] = {"IQ3_S", 256, 110},  [22] = {"IQ2_S", 256, 82},
    [23] = {"IQ4_XS", 256, 136}, [24] = {"I8", 1, 1},         [25] = {"I16", 1, 2},
    [26] = {"I32", 1, 4},        [27] = {"I64", 1, 8},        [28] = {"F64", 1, 8},
    [29] = {"IQ1_M", 256, 56},   [30] = {"BF16", 1, 2},       [31] = {"Q4_0_4_4", 32, 18},
    [32] = {"Q4_0_4_8", 32, 18}, [33] = {"Q4_0_8_8", 32, 18}, [34] = {"TQ1_0", 256, 54},
    [35] = {"TQ2_0", 256, 66},   [39] = {"MXFP4", 32, 17},    [40] = {"NVFP4", 64, 36},
    [41] = {"Q1_0", 128, 18},
};

typedef struct cursor {
    const t4_file *file;
    size_t at;
    t4_error *error;
} cursor;

typedef struct string {
    const char *text;
    uint64_t length;
} string;

static t4_status skip(cursor *in, uint64_t count, size_t size)
{
    if (count > (in->file->size - in->at) / size)
        return T4_BAD_INPUT(in->error,
                            "the file is truncated: the GGUF header's field at byte %zu runs past "
                            "its end, at %zu",
                            in->at, in->file->size);
    in->at += count * size;
    return T4_OK;
}

static t4_status read_number(cursor *in, size_t size, uint64_t *number)
{
    *number = 0;
    T4_TRY(skip(in, size, 1));
    memcpy(number, in->file->bytes + in->at - size, size);
    return T4_OK;
}

static t4_status read_string(cursor *in, string *out)
{
    T4_TRY(read_number(in, 8, &out->length));
    out->text = (const char *)in->file->bytes + in->at;
    return skip(in, out->length, 1);
}

static bool equals(string key, const char *name)
{
    return key.length == strlen(name) && memcmp(key.text, name, key.length) == 0;
}

static t4_status skip_values(cursor *in, uint64_t type, uint64_t count, int depth)
{
    if (type >= T4_COUNT(value_sizes))
        return T4_BAD_INPUT(in->error, "unknown GGUF value type %" PRIu64 " before byte %zu", type,
                            in->at);
    if (value_sizes[type])
        return skip(in, count, value_sizes[type]);
    if (depth > MAX_ARRAY_DEPTH)
        return T4_BAD_INPUT(in->error, "GGUF arrays nest more than %d deep", MAX_ARRAY_DEPTH);
    for (uint64_t i = 0; i < count; i++) {
        string text;
        uint64_t inner_type, inner_count;
        if (type == VALUE_STRING) {
            T4_TRY(read_string(in, &text));
            continue;
        }
        T4_TRY(read_number(in, 4, &inner_type));
        T4_TRY(read_number(in, 8, &inner_count));
        T4_TRY(skip_values(in, inner_type, inner_count, depth + 1));
    }
    return T4_OK;
}

static bool is_integer(uint64_t type)
{
    return type <= 5 || type == 10 || type == 11;
}

/* Keeps what `t4 model` may ask for. A key that is not UTF-8 is none of that. */
static t4_status keep_key(cursor *in, t4_shard *shard, string key, uint64_t type)
{
    json_t *value;
    if (type == VALUE_STRING && equals(key, "general.architecture")) {
        string text;
        char shown[64];
        T4_TRY(read_string(in, &text));
        snprintf(shown, sizeof shown, "%.*s", (int)t4_min((int64_t)text.length, 63), text.text);
        for (char *at = shown; *at; at++)
            *at = *at >= ' ' && *at <= '~' ? *at : '?';
        value = json_string(shown);
    } else if (is_integer(type) && json_object_size(shard->keys) < MAX_KEPT_KEYS) {
        uint64_t number;
        T4_TRY(read_number(in, value_sizes[type], &number));
        value = json_real((double)number);
    } else {
        return skip_values(in, type, 1, 0);
    }
    shard->keys = shard->keys ? shard->keys : json_object();
    json_object_setn_new(shard->keys, key.text, key.length, value);
    return T4_OK;
}

/* These are all the keys that bear on the tensors; the others describe the model around them. */
static t4_status read_key(cursor *in, t4_shard *shard, int64_t *blocks_version)
{
    const struct {
        const char *name;
        int64_t *value;
        uint64_t limit;
    } keys[] = {
        {"general.alignment", &shard->alignment, INT32_MAX},
        {"general.quantization_version", blocks_version, INT32_MAX},
        {"split.no", &shard->split_index, MAX_SPLITS},
        {"split.count", &shard->split_count, MAX_SPLITS},
        {"split.tensors.count", &shard->split_tensors, INT32_MAX},
    };
    string key;
    uint64_t type, number;
    T4_TRY(read_string(in, &key));
    T4_TRY(read_number(in, 4, &type));
    for (size_t i = 0; i < T4_COUNT(keys); i++) {
        if (!equals(key, keys[i].name))
            continue;
        if (!is_integer(type))
            return T4_BAD_INPUT(in->error, "%s must be an integer", keys[i].name);
        T4_TRY(read_number(in, value_sizes[type], &number));
        if (number > keys[i].limit)
            return T4_BAD_INPUT(in->error, "%s is too large: %" PRIu64, keys[i].name, number);
        *keys[i].value = (int64_t)number;
        return T4_OK;
    }
    return keep_key(in, shard, key, type);
}

static t4_status read_shape_and_type(cursor *in, t4_tensor *tensor)
{
    uint64_t rank, size, type;
    T4_TRY(read_number(in, 4, &rank));
    if (rank > MAX_GGUF_RANK)
        return T4_BAD_INPUT(in->error, "%s has %" PRIu64 " dimensions; GGUF allows %d",
                            tensor->name, rank, MAX_GGUF_RANK);
    tensor->rank = (int)rank;
    for (int i = tensor->rank; i-- > 0;) {
        T4_TRY(read_number(in, 8, &size));
        tensor->shape[i] = (int64_t)size;
    }
    T4_TRY(read_number(in, 4, &type));
    /* A type newer than the table spoils only its own tensor, whose size stays unknown. */
    bool known = type < T4_COUNT(types) && types[type].name;
    if (known)
        snprintf(tensor->type, sizeof tensor->type, "%s", types[type].name);
    else
        snprintf(tensor->type, sizeof tensor->type, "type %" PRIu32, (uint32_t)type);
    T4_TRY(t4_tensor_count(tensor, in->error));
    if (!known)
        return T4_OK;
    if ((rank ? tensor->shape[rank - 1] : 1) % types[type].weights)
        return T4_BAD_INPUT(in->error, "the rows of %s are not whole blocks of %d weights",
                            T4_SHOW(tensor), types[type].weights);
    tensor->bytes = tensor->count / types[type].weights * types[type].bytes;
    return T4_OK;
}

/* The data section's start is not known yet, so `data` is set as if that were the file's start. */
static t4_status read_tensor(cursor *in, t4_checkpoint *checkpoint)
{
    string name;
    T4_TRY(read_string(in, &name));
    if (name.length > MAX_NAME_BYTES || memchr(name.text, '\0', name.length))
        return T4_BAD_INPUT(in->error,
                            "the tensor name before byte %zu holds a NUL or is over %d bytes long",
                            in->at, MAX_NAME_BYTES);
    t4_tensor *tensor;
    uint64_t offset;
    T4_TRY(t4_checkpoint_add_tensor(checkpoint, name.text, name.length, &tensor, in->error));
    T4_TRY(read_shape_and_type(in, tensor));
    T4_TRY(read_number(in, 8, &offset));
    if (offset > in->file->size)
        return T4_BAD_INPUT(in->error, "the file is truncated: %s starts past its end, at byte %zu",
                            tensor->name, in->file->size);
    tensor->data = in->file->bytes + offset;
    return T4_OK;
}

static t4_status place_tensor(const t4_file *file, int64_t start, int64_t alignment,
                              t4_tensor *tensor, t4_error *error)
{
    if ((tensor->data - file->bytes) % alignment)
        return T4_BAD_INPUT(error, "the offset of %s is not a multiple of %" PRId64, tensor->name,
                            alignment);
    if (tensor->data - file->bytes + start + tensor->bytes > (int64_t)file->size)
        return T4_BAD_INPUT(error, "the file is truncated: %s runs past its end, at byte %zu",
                            T4_SHOW(tensor), file->size);
    tensor->data += start;
    return T4_OK;
}

static t4_status read_version(cursor *in)
{
    uint64_t version;
    T4_TRY(skip(in, 4, 1));
    if (memcmp(in->file->bytes, "GGUF", 4) != 0)
        return T4_BAD_INPUT(in->error, "not a GGUF file: it does not start with the magic GGUF");
    T4_TRY(read_number(in, 4, &version));
    if (version && (version & 0xffff) == 0)
        return T4_BAD_INPUT(in->error, "big-endian GGUF is not supported; convert it with "
                                       "gguf-convert-endian");
    if (version != 2 && version != 3)
        return T4_BAD_INPUT(in->error, "GGUF version %" PRIu64 " is not supported; 2 and 3 are",
                            version);
    return T4_OK;
}

/* Whether, so aligned, the tensors from `first` on end where the file does, with or without
 * padding. A type that we lack has no size, and then nothing fits. */
static bool fills_file(const cursor *in, const t4_checkpoint *checkpoint, size_t first,
                       int64_t alignment)
{
    int64_t end = 0;
    for (size_t i = first; i < checkpoint->tensor_count; i++) {
        int64_t offset = checkpoint->tensors[i].data - in->file->bytes;
        if (offset % alignment)
            return false;
        end = t4_max(end, offset + checkpoint->tensors[i].bytes);
    }
    end += t4_round_up((int64_t)in->at, alignment);
    return (int64_t)in->file->size == end || (int64_t)in->file->size == t4_round_up(end, alignment);
}

/* Only the first part need have general.alignment. The gguf package aligns every part by it, but
 * llama.cpp takes the default where the key is absent. So a part's size must show which it was. */
static t4_status settle_alignment(const cursor *in, const t4_checkpoint *checkpoint, size_t first,
                                  int64_t *alignment)
{
    if (*alignment == DEFAULT_ALIGNMENT || first == checkpoint->tensor_count ||
        fills_file(in, checkpoint, first, *alignment))
        return T4_OK;
    if (!fills_file(in, checkpoint, first, DEFAULT_ALIGNMENT))
        return T4_BAD_INPUT(in->error,
                            "the file is truncated or damaged: its size fits neither the "
                            "general.alignment, %" PRId64 ", nor the default, %d",
                            *alignment, DEFAULT_ALIGNMENT);
    *alignment = DEFAULT_ALIGNMENT;
    return T4_OK;
}

t4_status t4_gguf_parse(t4_checkpoint *checkpoint, t4_shard *shard, t4_error *error)
{
    cursor in = {.file = &shard->file, .error = error};
    uint64_t tensors, keys;
    int64_t blocks_version = BLOCKS_VERSION;
    shard->alignment =
        shard == checkpoint->shards ? DEFAULT_ALIGNMENT : checkpoint->shards[0].alignment;
    T4_TRY(read_version(&in));
    T4_TRY(read_number(&in, 8, &tensors));
    T4_TRY(read_number(&in, 8, &keys));
    if (tensors > MAX_TENSORS)
        return T4_BAD_INPUT(error, "the tensor count, %" PRIu64 ", is over the limit of %d",
                            tensors, MAX_TENSORS);
    for (uint64_t i = 0; i < keys; i++)
        T4_TRY(read_key(&in, shard, &blocks_version));
    if (blocks_version != BLOCKS_VERSION)
        t4_settings_refuse(&checkpoint->settings,
                           "general.quantization_version %" PRId64 " is not supported; %d is",
                           blocks_version, BLOCKS_VERSION);
    int64_t alignment = shard->alignment;
    if (alignment == 0 || (alignment & (alignment - 1)))
        return T4_BAD_INPUT(error, "general.alignment must be a power of two, not %" PRId64,
                            alignment);

    size_t first = checkpoint->tensor_count;
    for (uint64_t i = 0; i < tensors; i++)
        T4_TRY(read_tensor(&in, checkpoint));
    if (shard->split_count > 1)
        T4_TRY(settle_alignment(&in, checkpoint, first, &alignment));
    int64_t start = t4_round_up((int64_t)in.at, alignment);
    for (size_t i = first; i < checkpoint->tensor_count; i++)
        T4_TRY(place_tensor(&shard->file, start, alignment, &checkpoint->tensors[i], error));
    return t4_checkpoint_check_extents(checkpoint, first, NULL, error);
}
