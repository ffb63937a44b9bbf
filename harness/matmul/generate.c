#include "harness/matmul/generate.h"

#include "base/error.h"
#include "base/parallel.h"
#include "base/util.h"
#include "lib/weights.h"
#include "ref/element.h"
#include "ref/weights.h"

typedef struct generator {
    const t4_layer_recipe *recipe;
    t4_draws *draws;
    t4_weights *weights;
    bool nested;
    bool reordered;
} generator;

static bool sometimes(const generator *make, int odds)
{
    return !make->recipe->typical && t4_draw_one_in(make->draws, odds);
}

static bool at_times_wild(const generator *make)
{
    return !make->recipe->tame && sometimes(make, 4);
}

static void draw_blocks(generator *make)
{
    t4_weights *weights = make->weights;
    weights->group_size = make->recipe->typical ? 64 : 32 << t4_draw_range(make->draws, 0, 7);
    make->nested = sometimes(make, 2);
    if (make->recipe->unusual) {
        if (weights->k % weights->group_size == 0 && !(make->nested && weights->group_size == 32))
            weights->k += make->recipe->whole_vec8s ? 8 : 1;
        return;
    }
    while (weights->group_size > t4_max(weights->k, 32))
        weights->group_size /= 2;
    make->nested &= weights->group_size > 32;
    weights->k = t4_round_up(weights->k, weights->group_size);
}

static void draw_shape(generator *make)
{
    static const int64_t sizes[] = {32, 64, 128, 128, 256, 16, 96, T4_MAX_DIMENSION, 1, 20};
    t4_weights *weights = make->weights;
    if (t4_is_block_format(weights->format)) {
        weights->group_size = t4_formats[weights->format].usual_group;
        weights->k = t4_round_up(weights->k, weights->group_size);
    } else if (t4_formats[weights->format].flat) {
        draw_blocks(make);
    } else {
        /* The last two multiply the columns, which a long row cannot afford. */
        int64_t last = (int64_t)T4_COUNT(sizes) - (weights->k > 200 ? 3 : 1);
        weights->group_size =
            make->recipe->typical ? 128 : sizes[t4_draw_range(make->draws, 0, last)];
        if (make->recipe->group_size)
            weights->group_size = make->recipe->group_size;
        bool must_scatter = make->recipe->scattered && weights->k % 8 == 0;
        make->reordered = must_scatter || (!make->recipe->whole_vec8s && sometimes(make, 4));
    }
}

static void fill_bytes(t4_draws *draws, uint8_t *bytes, size_t count, int bits)
{
    size_t drawn = draws->size < count ? draws->size : count;
    for (size_t i = 0; i < drawn; i++)
        bytes[i] = (uint8_t)t4_draw_bits(draws, bits);
    uint64_t seed = t4_random_bits(&draws->random);
    uint64_t mask = ((UINT64_C(1) << bits) - 1) * UINT64_C(0x0101010101010101);
    T4_PARALLEL_FOR(count > 1 << 22)
    for (size_t i = drawn; i < count; i += 8) {
        uint64_t eight = t4_random_bits(&(t4_random){seed + i}) & mask;
        memcpy(bytes + i, &eight, count - i < 8 ? count - i : 8);
    }
}

/* One NaN code would hide its whole row, so only a few layers keep a few. */
static void thin_out_nans(const generator *make, uint8_t *codes, size_t count)
{
    T4_PARALLEL_FOR(count > 1 << 22)
    for (size_t i = 0; i < count; i++)
        codes[i] -= (codes[i] & 0x7f) == 0x7f;
    while (at_times_wild(make))
        codes[t4_draw_range(make->draws, 0, (int64_t)count - 1)] |= 0x7f;
}

/* About how many binades the largest weight lies above its f16 or f32 scale. */
static int reach_of(const t4_meaning *format)
{
    if (!format->f16_scales)
        return format->range;
    return (format->codes == T4_CODES_IQ4 ? 7 : format->bits - (format->offset != 0)) +
           (format->sub_group ? format->sub_bits - !format->mins : 0);
}

static void fill_scales(const generator *make, float *scales, size_t count)
{
    t4_draws *draws = make->draws;
    t4_format format = make->weights->format;
    bool must_be_f16 = t4_formats[format].f16_scales;
    bool full_precision = !must_be_f16 && (make->recipe->unusual || t4_formats[format].max_group);
    /* Far from 1, to reach both ends of the rows' exponents; or spread out, to lose weights. */
    int centre = -3 - reach_of(&t4_formats[format]), spread = 1;
    /* In real files a min is about half of the codes' span. */
    if (scales == make->weights->mins)
        centre += sometimes(make, 2) ? (int)t4_draw_range(draws, -3, 5) : 3;
    if (at_times_wild(make))
        centre = (int)(must_be_f16 ? t4_draw_range(draws, -24, 12)
                                   : t4_draw_range(draws, full_precision ? -140 : -80, 90));
    if (at_times_wild(make))
        spread = full_precision || must_be_f16 ? 40 : 8;
    bool any_sign = at_times_wild(make);
    for (size_t i = 0; i < count; i++) {
        uint32_t fraction = t4_draw_bits(draws, 23) & (full_precision ? ~0u : ~0x1fffu);
        /* With few bits, weights land on bf16's ties. The first keeps a row's decoder as it is. */
        if (make->recipe->tame && i && t4_draw_one_in(draws, 2))
            fraction &= ~0x7fffu;
        float scale = ldexpf(t4_f32_from_bits(0x3f800000 | fraction),
                             centre - (int)t4_draw_range(draws, 0, spread));
        if (any_sign)
            scale *= (float)t4_draw_range(draws, -1, 1);
        scales[i] = must_be_f16 ? t4_f16_to_f32(t4_f32_to_f16(scale)) : scale;
    }
}

/* NVFP4's rows multiply, divide, or do both. */
static void fill_divisors(const generator *make, float *pairs)
{
    for (int64_t n = 0; n < make->weights->n; n++, pairs += 2) {
        int64_t way = make->recipe->typical ? 0 : t4_draw_range(make->draws, 0, 2);
        pairs[1] = t4_f32_from_bits(0x3f800000 | (way ? t4_draw_bits(make->draws, 23) : 0));
        if (way == 1 && fabsf(pairs[0]) > 0x1p-100f) {
            pairs[1] /= pairs[0];
            pairs[0] = 1;
        }
    }
}

/* Scale codes that are the scales themselves: of one size unless wild, as other scales are. */
static void narrow_scale_codes(const generator *make, uint8_t *codes, size_t count)
{
    bool is_e8m0 = t4_formats[make->weights->format].scaling == T4_SCALING_E8M0;
    int top = is_e8m0 ? 127 - 5 : 0x7e, spread = is_e8m0 ? 2 : 16;
    if (at_times_wild(make))
        top = (int)t4_draw_range(make->draws, 0, 255);
    if (at_times_wild(make))
        spread = t4_draw_one_in(make->draws, 2) ? 32 : 256;
    for (size_t i = 0; i < count; i++)
        codes[i] = (uint8_t)(top - (codes[i] & (spread - 1)));
}

/* A shuffle, as act-order makes, or now and then groups of any size. */
static void fill_group_index(const generator *make, int32_t *index)
{
    const t4_weights *weights = make->weights;
    int64_t groups = t4_ceil_div(weights->k, weights->group_size);
    bool irregular = sometimes(make, 4);
    for (int64_t k = 0; k < weights->k; k++) {
        int64_t other = t4_draw_range(make->draws, 0, k);
        index[k] = index[other];
        index[other] = (int32_t)(irregular ? t4_draw_range(make->draws, 0, groups - 1)
                                           : k / weights->group_size);
    }
}

static void fill_array(const generator *make, const t4_weights_array *array, void *data)
{
    const t4_weights *weights = make->weights;
    if (data == weights->scales || data == weights->mins)
        fill_scales(make, data, array->count);
    else if (data == weights->group_index)
        fill_group_index(make, data);
    else if (data == weights->scale_map)
        t4_draw_values(make->draws, T4_VALUES_NORMAL, T4_F32, data, (int64_t)array->count);
    else if (data == weights->bias)
        t4_draw_values(make->draws, (t4_values)t4_draw_range(make->draws, 0, T4_VALUES_KINDS - 1),
                       T4_F32, data, weights->n);
    else if (data == weights->codes || data == weights->zeros)
        fill_bytes(make->draws, data, array->count, t4_formats[weights->format].bits);
    else
        fill_bytes(make->draws, data, array->count,
                   make->nested ? 8 : t4_formats[weights->format].sub_bits);
    if (data == weights->codes && t4_formats[weights->format].codes == T4_CODES_E4M3 &&
        !make->recipe->many_nans)
        thin_out_nans(make, data, array->count);
    t4_scaling scaling = t4_formats[weights->format].scaling;
    if (data == weights->scales && scaling == T4_SCALING_E4M3)
        fill_divisors(make, data);
    if (data == weights->scale_codes && scaling != T4_SCALING_FLOAT)
        narrow_scale_codes(make, data, array->count);
}

t4_status t4_generate_weights(const t4_layer_recipe *recipe, t4_draws *draws, t4_case *owner,
                              t4_weights *weights, t4_error *error)
{
    *weights = (t4_weights){.format = recipe->format, .n = recipe->n, .k = recipe->k};
    generator make = {.recipe = recipe, .draws = draws, .weights = weights};
    draw_shape(&make);
    bool has_bias = sometimes(&make, 2);
    t4_weights_array arrays[T4_WEIGHTS_ARRAYS];
    t4_weights_list_arrays(weights, make.nested, arrays);
    /* Backwards, so that a fuzzer's bytes reach the small arrays before the codes use them up. */
    for (int i = T4_WEIGHTS_ARRAYS - 1; i >= 0; i--) {
        const t4_weights_array *array = &arrays[i];
        bool wanted = array->data == (const void **)&weights->bias
                          ? has_bias
                          : !array->optional || make.reordered;
        if (!array->count || !wanted)
            continue;
        void *data = t4_case_alloc(owner, array->count * array->element_size);
        if (!data)
            return T4_NO_MEMORY(error, "a generated layer");
        *array->data = data;
        fill_array(&make, array, data);
    }
    weights->scale_offset = make.nested ? weights->scales[0] / 3 : 0;
    return t4_weights_check(weights, error);
}

t4_status t4_read_known_weights(const t4_kat *kat, t4_case *owner, t4_weights *weights,
                                t4_error *error)
{
    enum {
        LARGEST = 8192
    };
    char format[T4_KAT_TEXT];
    *weights = (t4_weights){0};
    T4_TRY(t4_kat_text(kat, "format", format, error));
    T4_TRY(t4_format_parse(format, &weights->format, error));
    T4_TRY(t4_kat_number(kat, "n", LARGEST / 8, &weights->n, error));
    T4_TRY(t4_kat_number(kat, "k", LARGEST, &weights->k, error));
    T4_TRY(t4_kat_number(kat, "group_size", LARGEST, &weights->group_size, error));
    T4_TRY(t4_weights_check_shape(weights, error));
    bool nested = t4_kat_has(kat, "scale_offset");
    if (nested)
        T4_TRY(t4_kat_hex(kat, "scale_offset", sizeof(float), 1, &weights->scale_offset, error));
    t4_weights_array arrays[T4_WEIGHTS_ARRAYS];
    t4_weights_list_arrays(weights, nested, arrays);
    for (const t4_weights_array *array = arrays; array < arrays + T4_WEIGHTS_ARRAYS; array++) {
        if (!array->count || (array->optional && !t4_kat_has(kat, array->name)))
            continue;
        void *data = t4_case_alloc(owner, array->count * array->element_size);
        if (!data)
            return T4_NO_MEMORY(error, "a known answer");
        T4_TRY(t4_kat_hex(kat, array->name, array->element_size, array->count, data, error));
        *array->data = data;
    }
    return t4_weights_check(weights, error);
}

t4_status t4_mirror_weights(const t4_weights *first, t4_case *owner, t4_weights *second,
                            t4_error *error)
{
    *second = *first;
    second->scale_offset = first->scale_offset / 2;
    t4_weights_array arrays[T4_WEIGHTS_ARRAYS];
    t4_weights_list_arrays(second, first->scale_codes != NULL, arrays);
    for (const t4_weights_array *array = arrays; array < arrays + T4_WEIGHTS_ARRAYS; array++) {
        const uint8_t *from = *array->data;
        if (!from || *array->data == first->group_index)
            continue;
        const t4_meaning *format = &t4_formats[first->format];
        bool are_scales = *array->data == first->scales;
        /* A multiplier and its divisor stay together. */
        size_t run = are_scales && format->scaling == T4_SCALING_E4M3 ? 2 : 1;
        size_t size = run * array->element_size, count = array->count / run;
        uint8_t *to = t4_case_alloc(owner, count * size);
        if (!to)
            return T4_NO_MEMORY(error, "a generated layer");
        for (size_t i = 0; i < count; i++)
            memcpy(to + i * size, from + (count - 1 - i) * size, size);
        for (size_t i = 0; are_scales && i < count; i++) {
            float *scale = (float *)to + run * i;
            *scale = format->f16_scales ? t4_f16_to_f32(t4_f32_to_f16(*scale / 2)) : *scale / 2;
        }
        *array->data = to;
    }
    return T4_OK;
}
