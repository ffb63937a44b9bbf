/* Tells from a layer's tensors which reader it is for. */
#include "base/error.h"
#include "io/checkpoint/checkpoint.h"

const t4_tensor *t4_main_tensor(const t4_stored_layer *layer)
{
    static const t4_part order[] = {T4_QWEIGHT, T4_PACKED, T4_BLOCKS, T4_WEIGHT, T4_UNSUFFIXED};
    for (size_t i = 0; i < sizeof order / sizeof *order; i++)
        if (layer->parts[order[i]])
            return layer->parts[order[i]];
    t4_part part = T4_UNSUFFIXED;
    while (!layer->parts[part])
        part--;
    return layer->parts[part];
}

/* GPTQ and AWQ use the same names. Only AWQ has fewer columns of codes than of scales. */
static const t4_reader *gptq_or_awq(const t4_stored_layer *layer, t4_method method)
{
    const t4_tensor *codes = layer->parts[T4_QWEIGHT], *scales = layer->parts[T4_SCALES];
    if (method == T4_METHOD_UNSTATED && codes && scales && codes->rank == 2 && scales->rank == 2)
        return codes->shape[1] * 8 == scales->shape[1] && !layer->parts[T4_G_IDX] ? &t4_awq_reader
                                                                                  : &t4_gptq_reader;
    return method == T4_METHOD_AWQ ? &t4_awq_reader : &t4_gptq_reader;
}

static bool is_floating(const t4_tensor *tensor)
{
    return tensor->type[0] == 'F' || t4_tensor_is(tensor, "BF16");
}

/* AWQ divides some activation functions' outputs by these, and scales the next layer to match. */
static bool scales_activations(const t4_settings *settings, const t4_stored_layer *layer)
{
    const t4_tensor *scales = layer->parts[T4_SCALES];
    t4_dtype dtype;
    if (settings->method != T4_METHOD_AWQ || !scales || !t4_tensor_float_type(scales, &dtype))
        return false;
    for (int64_t i = 0; i < scales->count; i++)
        if (t4_load_float(scales->data, dtype, i) != 1)
            return true;
    return false;
}

/* What no reader takes, but would be wrong if it were taken for a plain tensor. */
static bool is_unread(const t4_settings *settings, const t4_stored_layer *layer)
{
    const t4_tensor *tensor = t4_main_tensor(layer);
    t4_dtype dtype;
    if (is_floating(tensor) ? !t4_tensor_float_type(tensor, &dtype) && !t4_tensor_is(tensor, "F64")
                            : settings->refusal.status != T4_OK)
        return true;
    return scales_activations(settings, layer) ||
           (settings->method == T4_METHOD_MXFP4 && t4_tensor_is(tensor, "U8"));
}

static t4_status refuse_unread(t4_reading *reading)
{
    if (scales_activations(reading->settings, reading->layer))
        return T4_BAD_INPUT(reading->error,
                            "%s is not supported: AWQ divides the activations by it as the model "
                            "runs, and t4twin does not",
                            T4_SHOW(reading->layer->parts[T4_SCALES]));
    return T4_BAD_INPUT(reading->error,
                        "%s is not supported: such a type is read only as a layer's weight, with "
                        "its weight_scale",
                        T4_SHOW(reading->codes));
}

static const t4_reader unread = {.methods = ~(1u << T4_METHOD_MXFP4), .describe = refuse_unread};

const t4_reader *t4_choose_reader(const t4_checkpoint *checkpoint, const t4_stored_layer *layer)
{
    const t4_tensor *const *parts = layer->parts;
    const t4_tensor *tensor = t4_main_tensor(layer);
    bool floating = is_floating(tensor);
    if (checkpoint->gguf)
        return floating || (tensor->type[0] == 'I' && tensor->type[1] != 'Q') ? NULL
                                                                              : &t4_gguf_reader;
    if (parts[T4_LAYOUT] ||
        (checkpoint->settings.method == T4_METHOD_T4TWIN && parts[T4_SCALE_OFFSET]))
        return &t4_saved_reader;
    if (parts[T4_QWEIGHT] || parts[T4_QZEROS])
        return gptq_or_awq(layer, checkpoint->settings.method);
    if (parts[T4_BLOCKS] || (checkpoint->settings.method == T4_METHOD_MXFP4 && parts[T4_SCALES]))
        return &t4_gpt_oss_reader;
    if (parts[T4_PACKED] && t4_tensor_is(tensor, "U8"))
        return &t4_packed_e2m1_reader;
    if (parts[T4_PACKED] || (parts[T4_SHAPE] && !parts[T4_WEIGHT]))
        return &t4_packed_reader;
    if (parts[T4_STATE_NF4] || parts[T4_STATE_FP4] || parts[T4_ABSMAX] || parts[T4_QUANT_MAP])
        return &t4_bnb_reader;
    /* Scales beside floats have not been applied to them, or not been rounded to. */
    bool scaled = parts[T4_SCALE] || parts[T4_SCALE_INV] || parts[T4_SCALE_2];
    if (strncmp(tensor->type, "F8_", 3) == 0 ? parts[T4_WEIGHT] || scaled : floating && scaled)
        return &t4_fp8_reader;
    if (parts[T4_WEIGHT] && t4_tensor_is(tensor, "U8") && (parts[T4_SCALE] || parts[T4_SCALE_2]))
        return &t4_modelopt_reader;
    if (parts[T4_WEIGHT] && !floating)
        return &t4_int8_reader;
    return is_unread(&checkpoint->settings, layer) ? &unread : NULL;
}

bool t4_checkpoint_is_plain(const t4_checkpoint *checkpoint)
{
    for (size_t i = 0; i < checkpoint->layer_count; i++)
        if (t4_choose_reader(checkpoint, &checkpoint->layers[i]))
            return false;
    return true;
}
