/* Holds a layer to the config, and unpacks it. */
#include <inttypes.h>
#include <math.h>

#include "base/environment.h"
#include "base/error.h"
#include "base/path.h"
#include "io/checkpoint/checkpoint.h"
#include "io/checkpoint/keys.h"

static t4_status check_bias(t4_reading *reading)
{
    const t4_tensor *bias = reading->layer->parts[T4_BIAS];
    if (!bias)
        return T4_OK;
    T4_TRY(t4_expect_floats(bias, reading->error));
    int64_t experts = reading->info.experts;
    if (bias->count != reading->info.n || (experts > 1 && bias->shape[0] % experts))
        return T4_BAD_INPUT(reading->error, "%s does not fit %s, which has %" PRId64 " outputs",
                            T4_SHOW(bias), T4_SHOW(reading->codes), reading->info.n);
    return T4_OK;
}

/* A weight with one scale fits that scale either way round, but the model's sizes can tell. */
static t4_status check_orientation(const t4_reading *reading)
{
    const char *name = reading->layer->name;
    bool down = t4_ends_with(name, ".mlp.down_proj");
    if (!down && !t4_ends_with(name, ".mlp.up_proj") && !t4_ends_with(name, ".mlp.gate_proj"))
        return T4_OK;
    int64_t hidden = reading->settings->hidden_size, inner = reading->settings->intermediate_size;
    int64_t n = down ? hidden : inner, k = down ? inner : hidden;
    if (n != k && reading->info.n == k && reading->info.k == n)
        return T4_BAD_INPUT(reading->error,
                            "%s is transposed: by the config's hidden_size and intermediate_size "
                            "the layer has %" PRId64 " outputs and %" PRId64 " inputs",
                            T4_SHOW(reading->codes), n, k);
    return T4_OK;
}

/* Whether two readings give the same weights. A g_idx decides the groups by itself. */
static bool read_alike(const t4_reading *a, const t4_reading *b)
{
    return t4_format_bits(a->info.format) == t4_format_bits(b->info.format) &&
           a->info.k == b->info.k && a->group_rows == b->group_rows &&
           a->scheme->divides == b->scheme->divides &&
           (a->info.group_size == b->info.group_size || a->info.act_order || b->info.act_order);
}

/* If no scheme fits, the fault is that of the first to get as far as the groups, or else of the
 * first. */
static t4_status fit_scheme(const t4_reader *reader, t4_reading *reading)
{
    const t4_reading start = *reading;
    t4_status status = T4_ERR_INPUT;
    int furthest = -1;
    for (int i = 0; i < start.settings->scheme_count; i++) {
        t4_error fault;
        t4_reading attempt = start;
        attempt.scheme = &start.settings->schemes[i];
        attempt.error = &fault;
        t4_status outcome = reader->describe(&attempt);
        if (outcome == T4_OK && reading->scheme && !read_alike(reading, &attempt))
            return T4_BAD_INPUT(start.error,
                                "%s fits two of the config's schemes, which read it differently, "
                                "and t4twin does not evaluate the patterns that choose one",
                                T4_SHOW(start.codes));
        int progress = outcome == T4_OK ? 2 : attempt.info.group_size > 0;
        if (progress <= furthest)
            continue;
        furthest = progress;
        status = outcome;
        attempt.error = start.error;
        if (outcome == T4_OK)
            *reading = attempt;
        else if (start.error)
            *start.error = fault;
    }
    return status;
}

static t4_status check_tensors_known(const t4_reader *reader, const t4_reading *reading)
{
    const t4_tensor *stranger = reading->layer->stranger;
    for (t4_part part = 0; part < T4_PART_COUNT; part++) {
        const t4_tensor *tensor = reading->layer->parts[part];
        bool is_bare_weight = part == T4_UNSUFFIXED && tensor == reading->codes;
        if (tensor && !is_bare_weight && part != T4_BIAS && !(reader->parts & T4_PART(part)) &&
            !t4_is_harmless_tensor(t4_part_suffix(part)))
            stranger = tensor;
    }
    if (stranger == reading->codes)
        return T4_BAD_INPUT(reading->error, "%s is a second set of codes in a %s layer",
                            T4_SHOW(stranger), reading->info.storage);
    if (stranger)
        return T4_BAD_INPUT(reading->error,
                            "%s is unknown in a %s layer, and may change what %s means, as an "
                            "adapter, a rotation or a further scale would",
                            T4_SHOW(stranger), reading->info.storage, reading->codes->name);
    return T4_OK;
}

static t4_status describe_quantized(const t4_reader *reader, t4_reading *reading)
{
    const t4_settings *settings = reading->settings;
    if (reader->storage)
        reading->info.storage = reader->storage;
    if (reading->layer->absent)
        return T4_BAD_INPUT(reading->error,
                            "%s goes with %s, but is in another shard; name the model's folder",
                            reading->layer->absent, reading->codes->name);
    if (settings->refusal.status != T4_OK)
        return T4_BAD_INPUT(reading->error, "%s: %s", reading->codes->name,
                            settings->refusal.message);
    if (settings->method != T4_METHOD_UNSTATED && !(reader->methods >> settings->method & 1))
        return T4_BAD_INPUT(reading->error, "%s is not a layer of the config's quant_method, '%s'",
                            T4_SHOW(reading->codes), settings->method_name);
    T4_TRY(fit_scheme(reader, reading));
    T4_TRY(check_tensors_known(reader, reading));
    T4_TRY(check_bias(reading));
    T4_TRY(check_orientation(reading));
    reading->info.kind = T4_LAYER_QUANTIZED;
    return T4_OK;
}

/* Starts as a plain tensor would be listed. */
static t4_reading begin(const t4_checkpoint *checkpoint, const t4_stored_layer *layer,
                        t4_error *error)
{
    const t4_tensor *codes = t4_main_tensor(layer);
    t4_layer_info info = {.name = layer->name, .kind = T4_LAYER_PLAIN, .storage = codes->type};
    info.k = codes->rank ? codes->shape[codes->rank - 1] : 1;
    info.n = info.k ? codes->count / info.k : 0;
    info.has_bias = layer->parts[T4_BIAS] && layer->parts[T4_BIAS] != codes;
    for (t4_part part = 0; part < T4_PART_COUNT; part++)
        info.bytes += layer->parts[part] ? layer->parts[part]->bytes : 0;
    return (t4_reading){.layer = layer,
                        .codes = codes,
                        .settings = &checkpoint->settings,
                        .info = info,
                        .error = error};
}

size_t t4_checkpoint_layer_count(const t4_checkpoint *checkpoint)
{
    return checkpoint ? checkpoint->layer_count : 0;
}

t4_status t4_checkpoint_describe(const t4_checkpoint *checkpoint, size_t index, t4_layer_info *info,
                                 t4_error *error)
{
    T4_DEFAULT_ENVIRONMENT();
    if (!info || index >= t4_checkpoint_layer_count(checkpoint))
        return T4_BAD_INPUT(error, "there is no layer number %zu to describe", index);
    t4_reading reading = begin(checkpoint, &checkpoint->layers[index], error);
    const t4_reader *reader = t4_choose_reader(checkpoint, reading.layer);
    if (reader && describe_quantized(reader, &reading) != T4_OK) {
        reading.info.kind = T4_LAYER_REFUSED;
        if (!checkpoint->gguf)
            reading.info.n = reading.info.k = 0;
    }
    *info = reading.info;
    return T4_OK;
}

/* Names the tensor at fault, which t4_weights_check cannot. */
static t4_status check_finite(const t4_stored_layer *layer, t4_error *error)
{
    static const t4_part parts[] = {
        T4_SCALES,    T4_SCALE, T4_SCALE_INV,    T4_ABSMAX,  T4_NESTED_ABSMAX, T4_NESTED_MAP,
        T4_SCALE_MAP, T4_MINS,  T4_SCALE_OFFSET, T4_SCALE_2, T4_GLOBAL_SCALE,  T4_GGUF_SCALE};
    for (size_t i = 0; i < sizeof parts / sizeof *parts; i++) {
        const t4_tensor *tensor = layer->parts[parts[i]];
        t4_dtype dtype;
        if (!tensor || !t4_tensor_float_type(tensor, &dtype))
            continue;
        for (int64_t j = 0; j < tensor->count; j++)
            if (!isfinite(t4_load_float(tensor->data, dtype, j)))
                return T4_BAD_INPUT(error, "element %" PRId64 " of %s is not finite", j,
                                    T4_SHOW(tensor));
    }
    return T4_OK;
}

/* One expert, as a stack of one. */
typedef struct slice {
    t4_stored_layer layer;
    t4_tensor tensors[T4_PART_COUNT];
} slice;

static t4_status cut_expert(const t4_reading *stack, int64_t expert, slice *out)
{
    int64_t experts = stack->info.experts;
    if (expert >= experts)
        return T4_BAD_INPUT(stack->error, "%s has %" PRId64 " experts, and so no number %" PRId64,
                            T4_SHOW(stack->codes), experts, expert);
    out->layer = *stack->layer;
    for (t4_part part = 0; part < T4_PART_COUNT; part++) {
        const t4_tensor *whole = stack->layer->parts[part];
        if (!whole || whole->rank == 0 || whole->count == 1 || whole->shape[0] % experts)
            continue;
        t4_tensor *tensor = &out->tensors[part];
        *tensor = *whole;
        tensor->shape[0] /= experts;
        tensor->count /= experts;
        tensor->bytes /= experts;
        tensor->data += expert * tensor->bytes;
        out->layer.parts[part] = tensor;
    }
    return T4_OK;
}

t4_status t4_checkpoint_load(const t4_checkpoint *checkpoint, const char *name,
                             t4_weights **weights, t4_error *error)
{
    T4_DEFAULT_ENVIRONMENT();
    if (!checkpoint || !name || !weights)
        return T4_BAD_INPUT(error, "t4_checkpoint_load needs a checkpoint, a layer's name and a "
                                   "place for its result");
    *weights = NULL;
    const t4_stored_layer *layer;
    int64_t expert;
    T4_TRY(t4_stored_layer_find(checkpoint, name, &layer, &expert, error));
    t4_reading reading = begin(checkpoint, layer, error);
    const t4_reader *reader = t4_choose_reader(checkpoint, layer);
    if (!reader)
        return T4_BAD_INPUT(error, "%s is not quantised%s", T4_SHOW(reading.codes),
                            checkpoint->gguf ? "" : "; t4 quantize makes a checkpoint that is");
    T4_TRY(describe_quantized(reader, &reading));
    slice one;
    if (expert >= 0) {
        T4_TRY(cut_expert(&reading, expert, &one));
        layer = &one.layer;
        reading = begin(checkpoint, layer, error);
        T4_TRY(describe_quantized(reader, &reading));
    }

    T4_TRY(t4_check_scale_codes(&reading));
    t4_unpacked *out;
    T4_TRY(t4_unpacked_create(&reading.info, &out, error));
    reader->unpack(&reading, out);
    if (out->bias)
        t4_tensor_floats(layer->parts[T4_BIAS], out->bias);
    t4_status status = t4_weights_check(&out->weights, error);
    if (status == T4_OK) {
        *weights = &out->weights;
        return T4_OK;
    }
    if (check_finite(layer, error) == T4_OK)
        t4_error_prefix(error, "%s", reading.codes->name);
    t4_weights_free(&out->weights);
    return status;
}
